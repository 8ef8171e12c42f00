//! Making sure of a timeline after a killed process or a power cut.
//!
//! A small file says up to which snapshot everything has been synced. It is written after the sync
//! and never synced itself, so it can only understate. Whatever is newer is checked before anything
//! builds on it, and is synced by whoever checked it.

use std::os::unix::fs::FileExt;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Pin, Snapshot, Timeline};
use crate::{
    base::{
        clock, files,
        oid::{ObjectKind, Oid},
        scratch,
    },
    project::StoreKind,
    store::{Checker, Deleted, Grounds, ObjectWriter, Objects, State},
    sys::identity::boot_id,
};

/// The newest snapshot is looked at even if it was synced, up to this many objects.
const SPOT_CHECK_OBJECTS: usize = 64;

#[derive(Serialize, Deserialize)]
struct Synced {
    sequence: u64,
    /// Differs after a restart of the machine, which may have been a power cut.
    boot: String,
    /// When a recorder last relied on the timeline, even if it found nothing new to record.
    used: Timestamp,
}

pub struct Audit {
    pub pins: Vec<Pin>,
    /// The newest snapshot that is fit to build on.
    pub newest: Option<Snapshot>,
    /// No sequence number up to this one may be used again.
    pub last_sequence: u64,
    pub found_damage: bool,
    /// Damaged snapshots that never were synced.
    cut_short: Vec<Pin>,
}

pub fn mark_synced(timeline: &Timeline, sequence: u64) -> Result<()> {
    let marker = serde_json::to_vec(&Synced { sequence, boot: boot_id(), used: clock::now() })?;
    Ok(files::open_private(&timeline.dir.join("synced"))?.write_all_at(&marker, 0)?)
}

pub fn last_synced(timeline: &Timeline) -> u64 {
    files::read_json(&timeline.dir.join("synced")).map_or(0, |marker: Synced| marker.sequence)
}

pub fn last_used(timeline: &Timeline) -> Option<Timestamp> {
    files::read_json(&timeline.dir.join("synced")).map(|marker: Synced| marker.used)
}

pub fn has_sync_marker(timeline: &Timeline) -> bool {
    last_boot(timeline).is_some()
}

/// Which start of the machine the timeline was last used in.
pub fn last_boot(timeline: &Timeline) -> Option<String> {
    files::read_json(&timeline.dir.join("synced")).map(|marker: Synced| marker.boot)
}

/// Has whoever records next check everything that it builds on.
pub fn raise_doubt(timeline: &Timeline) {
    let _ = files::open_private(&timeline.dir.join("doubt"));
}

/// Whether a doubt was raised. Asking lays it to rest.
pub fn take_doubt(timeline: &Timeline) -> bool {
    let doubt = timeline.dir.join("doubt");
    doubt.exists() && scratch::discard(&doubt).is_ok()
}

pub fn audit(timeline: &Timeline, writer: &ObjectWriter) -> Result<Audit> {
    let marker: Option<Synced> = files::read_json(&timeline.dir.join("synced"));
    let synced = marker.as_ref().map_or(0, |marker| marker.sequence);
    let (pins, damaged_refs) = timeline.pins_and_damage(0)?;
    let objects = timeline.store.objects();
    let first_unsynced = pins.partition_point(|pin| pin.sequence <= synced);
    let mut found_damage = !damaged_refs.is_empty() || !timeline.gaps(synced, &pins).is_empty();
    let (mut newest, mut cut_short) = (None, Vec::new());

    // Step back to a synced snapshot that passes a spot check. Nearly always, that is the first tried.
    for position in (0..first_unsynced).rev() {
        newest = Snapshot::read(&objects, &pins[position])
            .ok()
            .filter(|snapshot| passes_spot_check(&objects, snapshot, writer));
        if newest.is_some() {
            break;
        }
        found_damage = true;
        // The project's own git stumbles over a ref whose objects its gc has taken.
        cut_short.extend((timeline.store.kind == StoreKind::Repo).then(|| pins[position].clone()));
    }
    for pin in &pins[first_unsynced..] {
        let before = newest.as_ref().map_or(State::empty(objects.hash), |newest: &Snapshot| newest.state);
        match Snapshot::read(&objects, pin)
            .ok()
            .filter(|snapshot| is_whole(&objects, snapshot, &before, &mut |id| writer.holds(id) || writer.is_sound(id)))
        {
            Some(snapshot) => newest = Some(snapshot),
            None => cut_short.push(pin.clone()),
        }
        writer.adopt_ref(&pin.name);
    }
    found_damage |= !cut_short.is_empty();
    if found_damage || marker.is_none_or(|marker| marker.boot != boot_id()) {
        timeline.store.remove_truncated_files()?;
    }
    mark_synced(timeline, synced)?;
    let last_sequence = timeline.last_sequence(&pins);
    Ok(Audit { pins, newest, last_sequence, found_damage, cut_short })
}

/// Replaces each snapshot that a power cut left incomplete with what is sound in it.
pub fn salvage_unsynced(timeline: &Timeline, writer: &ObjectWriter) -> Result<Audit> {
    timeline.mend_gaps(writer)?;
    let found = audit(timeline, writer)?;
    let objects = timeline.store.objects();
    let mut checker = Checker::new(&objects, writer);
    for pin in &found.cut_short {
        if let Ok(snapshot) = Snapshot::read(&objects, pin) {
            salvage(snapshot, pin, &mut checker, &objects, writer)?;
        }
    }
    // A ref whose commit is gone holds nothing, synced or not.
    for pin in found.pins.iter().rev().filter(|pin| !writer.is_sound(pin.id)) {
        if objects.is_lost(pin.id, ObjectKind::Commit)? {
            let store = &timeline.store;
            let deletion = store.deletion(Deleted::Snapshots, 1, Grounds::Damaged).in_timeline(&timeline.id);
            let warrant = store.journal.warrant(&deletion)?;
            timeline.write_off([pin.sequence..=pin.sequence].into())?;
            warrant.remove_file(&store.git_dir.join(&pin.name))?;
        }
    }
    Ok(Audit { last_sequence: found.last_sequence, ..audit(timeline, writer)? })
}

/// Points `pin` at a copy of `snapshot` without its damaged files. If only a helper commit was
/// missing, the copy is the snapshot itself.
pub fn salvage(
    mut snapshot: Snapshot,
    pin: &Pin,
    checker: &mut Checker,
    objects: &Objects,
    writer: &ObjectWriter,
) -> Result<()> {
    let (store, state) = (writer.destination(), checker.sound_part(&snapshot.state)?);
    if state.files != snapshot.state.files {
        let deletion = store.deletion(Deleted::Snapshots, 1, Grounds::Damaged).in_timeline(&snapshot.origin.timeline);
        store.journal.warrant(&deletion)?;
        snapshot.subject = format!("(incomplete) {}", snapshot.subject);
        snapshot.details.totals = None;
    }
    (snapshot.state, snapshot.base.state) = (state, checker.sound_part(&snapshot.base.state)?);
    let first_parent =
        snapshot.head().filter(|head| objects.commit(pin.id).is_ok_and(|commit| commit.parents.contains(head)));
    snapshot.write(writer, first_parent, None)?;
    writer.pin(&pin.name, snapshot.id)
}

/// Whether `is_sound` accepts the snapshot's commits and every object that it adds to `before`.
pub fn is_whole(objects: &Objects, snapshot: &Snapshot, before: &State, is_sound: &mut dyn FnMut(Oid) -> bool) -> bool {
    // The last parent is the base, and the base's parent holds the marks.
    let mut commit = Some(snapshot.id);
    for depth in 0..3 {
        let Some(id) = commit else { break };
        let (true, Ok(found)) = (is_sound(id), objects.commit(id)) else { return false };
        if (depth == 2 || found.tree.is_empty_tree()) && !is_sound(found.tree) {
            return false;
        }
        commit = found.parents.last().copied();
    }
    let State { files, marks, ignored } = snapshot.state;
    [(before.files, files), (before.marks, marks), (before.ignored, ignored)]
        .into_iter()
        .all(|(before, after)| objects.all_added(before, after, is_sound))
}

fn passes_spot_check(objects: &Objects, snapshot: &Snapshot, writer: &ObjectWriter) -> bool {
    let mut budget = SPOT_CHECK_OBJECTS;
    let is_whole = is_whole(objects, snapshot, &snapshot.base.state, &mut |id| {
        budget -= 1;
        budget > 0 && writer.is_sound(id)
    });
    is_whole || budget == 0
}
