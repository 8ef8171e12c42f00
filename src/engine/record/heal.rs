//! Making sure of a timeline after a killed process or a power cut.
//!
//! Whatever is newer than the last sync is checked before anything builds on it, and is synced by whoever
//! checked it.

use anyhow::Result;

use super::head;
use crate::{
    model::{Cause, ObjectKind, Oid, RepoPath, Snapshot, State},
    scan::{
        capture::{Dirty, Index, Unobserved},
        project::Project,
    },
    storage::{
        objects::{Checker, Objects},
        store::{Deleted, Grounds, ObjectWriter},
        timeline::{
            Ledger, Pin, Timeline,
            commit::{self, AlsoPinned},
        },
    },
};

/// The newest snapshot is looked at even if it was synced, up to this many objects.
const SPOT_CHECK_OBJECTS: usize = 64;

/// An audit of a timeline's end goes back so far beyond what is in use, which takes it into the packed refs.
const MARGIN: u64 = 512;

pub struct Audit {
    /// Oldest first. They may start anywhere before the snapshots that are in use.
    pub pins: Vec<Pin>,
    /// The newest snapshot that is fit to build on.
    pub newest: Option<Snapshot>,
    /// No sequence number up to this one may be used again.
    pub last_sequence: u64,
    pub found_damage: bool,
    /// Damaged snapshots that never were synced.
    cut_short: Vec<Pin>,
}

/// Costs the same however long the timeline is. Nothing builds on the older refs, and `prune` and `verify` check them.
pub fn audit_end(timeline: &Timeline, ledger: &Ledger, writer: &ObjectWriter) -> Result<Audit> {
    let synced = timeline.sync_marker().filter(|it| !it.is_from_before_restart()).map_or(0, |it| it.sequence);
    let first = ledger.snapshots_in_use().fold(synced, u64::min).saturating_sub(MARGIN);
    let end = audit_from(first, timeline, writer)?;
    if end.newest.is_none() && first > 0 { audit_from(0, timeline, writer) } else { Ok(end) }
}

fn audit_from(first: u64, timeline: &Timeline, writer: &ObjectWriter) -> Result<Audit> {
    let marker = timeline.sync_marker();
    let synced = marker.as_ref().map_or(0, |marker| marker.sequence);
    let (pins, damaged_refs) = timeline.pins_and_damage(first)?;
    let objects = timeline.store.objects();
    let first_unsynced = pins.partition_point(|pin| pin.sequence <= synced);
    let mut found_damage = !damaged_refs.is_empty() || timeline.gaps(synced, &pins).overlaps(&(first..=u64::MAX));
    let (mut newest, mut cut_short) = (None, Vec::new());

    // Step back to a synced snapshot that passes a spot check. Nearly always, that is the first tried.
    for position in (0..first_unsynced).rev() {
        newest = timeline
            .read(&pins[position], &objects)
            .ok()
            .filter(|snapshot| passes_spot_check(&objects, snapshot, writer));
        if newest.is_some() {
            break;
        }
        found_damage = true;
        // The project's own git stumbles over a ref whose objects its gc has taken.
        cut_short.extend(timeline.store.is_guest().then(|| pins[position]));
    }
    for pin in &pins[first_unsynced..] {
        let before = newest.as_ref().map_or(State::empty(objects.hash), |newest: &Snapshot| newest.state);
        match timeline
            .read(pin, &objects)
            .ok()
            .filter(|snapshot| is_whole(&objects, snapshot, &before, &mut |id| writer.holds(id) || writer.is_sound(id)))
        {
            Some(snapshot) => newest = Some(snapshot),
            None => cut_short.push(*pin),
        }
        writer.adopt_ref(&timeline.ref_of(pin));
    }
    found_damage |= !cut_short.is_empty();
    if found_damage || marker.is_none_or(|marker| marker.is_from_before_restart()) {
        timeline.store.remove_truncated_files()?;
    }
    timeline.mark_synced(synced)?;
    let last_sequence = timeline.last_sequence(&pins);
    Ok(Audit { pins, newest, last_sequence, found_damage, cut_short })
}

/// Stores each file on disk that the store has lost, which mends every snapshot that shares it.
pub fn store_again(project: &Project, timeline: &Timeline, writer: &ObjectWriter) -> Result<()> {
    if !project.root.is_dir() {
        return Ok(());
    }
    let mut index = Index::load(&timeline.index_file());
    index.forget_missing(|id| writer.holds(id));
    let mut scanner = project.scanner(index);
    scanner.secrets.refresh(timeline);
    scanner.leeway.never_suspends = true;
    let captured = scanner.capture(Dirty::everything(), writer, &Unobserved)?;
    let state = scanner.write_ignored(captured.state, writer)?;
    writer.flush()?;
    head::with_stand_ins(state, &mut scanner.index, project.repository().as_ref(), &timeline.store.objects(), writer)?;
    Ok(())
}

/// Replaces each snapshot that a power cut left incomplete with what is sound in it.
pub fn salvage_unsynced(timeline: &Timeline, writer: &ObjectWriter) -> Result<Audit> {
    timeline.mend_gaps(writer)?;
    let found = audit_from(0, timeline, writer)?;
    let objects = timeline.store.objects();
    let mut checker = Checker::new(&objects, writer);
    for pin in &found.cut_short {
        if let Ok(snapshot) = pin.read(&objects) {
            salvage(snapshot, timeline, pin, &mut checker, &objects, writer)?;
        }
    }
    // A ref whose commit is gone holds nothing, synced or not.
    for pin in found.pins.iter().rev().filter(|pin| !writer.is_sound(pin.id)) {
        if objects.is_lost(pin.id, ObjectKind::Commit)? {
            let store = &timeline.store;
            let deletion = store.deletion(Deleted::Snapshots, 1, Grounds::Damaged).in_timeline(timeline.id);
            let warrant = store.journal.warrant(&deletion)?;
            timeline.write_off([pin.sequence..=pin.sequence].into())?;
            warrant.remove_file(&store.git_dir.join(timeline.ref_of(pin)))?;
        }
    }
    Ok(Audit { last_sequence: found.last_sequence, ..audit_from(0, timeline, writer)? })
}

/// Points `pin` at a copy of `snapshot` without its damaged files. If only a helper commit was
/// missing, the copy is the snapshot itself.
pub fn salvage(
    mut snapshot: Snapshot,
    timeline: &Timeline,
    pin: &Pin,
    checker: &mut Checker,
    objects: &Objects,
    writer: &ObjectWriter,
) -> Result<()> {
    let (store, state) = (writer.destination(), checker.sound_part(&snapshot.state)?);
    let base = checker.sound_base(&snapshot.base.state, &snapshot.state)?;
    if (state.files, base.files) != (snapshot.state.files, snapshot.base.state.files) {
        let deletion = store.deletion(Deleted::Snapshots, 1, Grounds::Damaged).in_timeline(snapshot.origin.timeline);
        store.journal.warrant(&deletion)?;
        snapshot.subject = format!("(incomplete) {}", snapshot.subject);
        if let Cause::Baseline { totals, .. } = &mut snapshot.cause {
            *totals = None;
        }
    }
    (snapshot.state, snapshot.base.state) = (state, base);
    let first_parent =
        snapshot.head().filter(|head| objects.commit(pin.id).is_ok_and(|commit| commit.parents.contains(head)));
    commit::write(&mut snapshot, writer, AlsoPinned { first_parent, tree: None })?;
    writer.pin(&timeline.ref_of(pin), snapshot.id)
}

/// Whether `is_sound` accepts the snapshot's commits, and every object that its base and its state add to `before`.
fn is_whole(objects: &Objects, snapshot: &Snapshot, before: &State, is_sound: &mut dyn FnMut(Oid) -> bool) -> bool {
    let (base, state) = (&snapshot.base.state, &snapshot.state);
    let trees = |from: &State, to: &State| [(from.files, to.files), (from.marks, to.marks), (from.ignored, to.ignored)];
    let mut changes = trees(before, base).into_iter().chain(trees(base, state));
    has_helpers(objects, snapshot, is_sound) && changes.all(|(from, to)| objects.all_added(from, to, is_sound))
}

/// Whether `is_sound` accepts the snapshot's commits, and what only they pin.
pub fn has_helpers(objects: &Objects, snapshot: &Snapshot, is_sound: &mut dyn FnMut(Oid) -> bool) -> bool {
    // The last parent is the base, and the base's parent holds the side trees.
    let mut commit = Some(snapshot.id);
    for depth in 0..3 {
        let Some(id) = commit else { break };
        let (true, Ok(found)) = (is_sound(id), objects.commit(id)) else { return false };
        if (depth == 2 || found.tree.is_empty_tree()) && !is_sound(found.tree) {
            return false;
        }
        if depth == 2 {
            let Ok(captured) = objects.entry(found.tree, RepoPath::new(commit::CAPTURED)) else { return false };
            return captured.is_none_or(|(_, tree)| objects.all_added(snapshot.state.files, tree, is_sound));
        }
        commit = found.parents.last().copied();
    }
    true
}

fn passes_spot_check(objects: &Objects, snapshot: &Snapshot, writer: &ObjectWriter) -> bool {
    let mut budget = SPOT_CHECK_OBJECTS;
    let is_whole = is_whole(objects, snapshot, &snapshot.base.state, &mut |id| {
        budget -= 1;
        budget > 0 && writer.is_sound(id)
    });
    is_whole || budget == 0
}
