//! The one history: a timeline's snapshots in order, what each state has, and what each step changed.
//!
//! Nothing here writes, but for caches.

mod blame;
mod change_index;
mod changes;
mod contents;
mod databases;
mod disk;
mod foreign;
mod git_objects;
mod git_settings;
mod hunks;
mod id;
mod own;
mod patch;
mod prompts;
mod renames;
mod rows;
mod search;
mod sets;
mod versions;

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;

use self::change_index::ChangeIndex;
pub use self::{
    blame::Provenance,
    changes::{Stat, missing_file, nearest_path},
    contents::Contents,
    databases::{Database, DatabaseChange, DatabaseFolders},
    disk::last_scanned,
    hunks::Hunk,
    id::{check_checkpoint_name, parse_time},
    own::{Run, own_runs},
    patch::PatchStyle,
    prompts::numbered_prompt,
    rows::Row,
    search::{LastChange, Pickaxe},
    sets::{StepSet, Undone},
    versions::MAX_READ_BYTES,
};
use crate::{
    model::{Checkpoint, Conversation, Kind, SessionId, Snapshot},
    platform::sys::resources,
    scan::project::Project,
    storage::{
        settings::StoreKind,
        store::Store,
        timeline::{About, Memo, Pin, Timeline},
    },
};

/// One timeline's snapshots at one moment. Each is read when it is first needed.
pub struct History {
    pub store: Store,
    pub contents: Contents,
    /// `None` before the first snapshot.
    pub timeline: Option<Timeline>,
    /// Snapshots with a lower sequence number were not listed.
    first: u64,
    pins: Vec<Pin>,
    /// By position, oldest first. `None` is one that cannot be read.
    snapshots: Vec<OnceCell<Box<Option<Snapshot>>>>,
    foreign: OnceCell<Vec<Snapshot>>,
    about: OnceCell<Option<About>>,
    stat_memo: OnceCell<Memo>,
    change_index: OnceCell<ChangeIndex>,
    conversations: RefCell<HashMap<SessionId, Option<Arc<Conversation>>>>,
}

impl History {
    pub fn of(timeline: &Timeline) -> Result<Self> {
        Ok(Self::new(timeline.store.clone(), Some(timeline.clone()), timeline.pins()?))
    }

    pub fn of_project(project: &Project) -> Result<Self> {
        project
            .find_timeline()?
            .map_or_else(|| Ok(Self::new(project.store()?, None, Vec::new())), |timeline| Self::of(&timeline))
    }

    /// The snapshots from the sequence number `first` on. This costs the same however many came before.
    pub fn since(timeline: &Timeline, first: u64) -> Result<Self> {
        let (pins, _) = timeline.pins_and_damage(first)?;
        Ok(Self { first, ..Self::new(timeline.store.clone(), Some(timeline.clone()), pins) })
    }

    /// The same timeline, as it was when the snapshot `sequence` was its newest.
    pub fn until(&self, sequence: u64) -> Self {
        Self::new(
            self.store.clone(),
            self.timeline.clone(),
            self.pins[..self.position_from(sequence.saturating_add(1))].to_vec(),
        )
    }

    /// The end of a long timeline, if that holds the newest `count` rows and all that they refer to.
    pub fn with_rows(timeline: &Timeline, count: usize, all: bool) -> Option<Self> {
        let from = timeline.last_synced().checked_sub((count as u64).saturating_mul(2).saturating_add(16))?;
        let end = Self::since(timeline, from).ok()?;
        let is_whole = |row: &Row| row.snapshot.base.sequence.is_some_and(|base| base >= from);
        (end.rows(all).take(count).filter(is_whole).count() == count).then_some(end)
    }

    /// How many snapshots of `project` the store of this kind has, other tools' included.
    pub fn count_in(project: &Project, kind: StoreKind) -> Option<usize> {
        let store = project.store_of_kind(kind).ok().filter(|store| store.kind == kind)?;
        let timeline = if store.folder.exists() { project.linked_timeline(kind).ok()? } else { None };
        let own = timeline.and_then(|timeline| timeline.pins().ok()).unwrap_or_default();
        Some(own.len() + foreign::all_in(&store, &store.objects()).len())
    }

    fn new(store: Store, timeline: Option<Timeline>, pins: Vec<Pin>) -> Self {
        let mut snapshots = Vec::new();
        resources::reserve_mapped(&mut snapshots, pins.len());
        snapshots.resize_with(pins.len(), OnceCell::new);
        Self {
            contents: Contents::of(&store),
            store,
            timeline,
            snapshots,
            first: 0,
            pins,
            foreign: OnceCell::new(),
            about: OnceCell::new(),
            stat_memo: OnceCell::new(),
            change_index: OnceCell::new(),
            conversations: RefCell::default(),
        }
    }

    pub fn about(&self) -> Option<&About> {
        self.about.get_or_init(|| self.timeline.as_ref()?.about()).as_ref()
    }

    /// Whether the project's directory was removed and made again between the snapshot before `step` and that.
    pub fn was_remade_in(&self, step: &Snapshot) -> bool {
        step.previous.is_some_and(|previous| self.about().is_some_and(|about| about.remade_after.contains(&previous)))
    }

    /// The worktree that `step` was taken in, if that is another one on this machine.
    pub fn other_worktree_of(&self, step: &Snapshot) -> Option<PathBuf> {
        let is_own = self.timeline.as_ref().is_some_and(|own| own.id == step.origin.timeline);
        let theirs = (!is_own).then(|| Timeline::new(&self.store, step.origin.timeline).about()).flatten()?;
        let has_same_path = self.about().is_some_and(|own| own.project == theirs.project);
        (theirs.identity.is_some() && theirs.fetched.is_none() && !has_same_path).then_some(theirs.project)
    }

    pub(super) fn stat_memo(&self) -> &Memo {
        self.stat_memo.get_or_init(|| Memo::open(self.timeline.as_ref(), "stats"))
    }

    fn change_index(&self) -> &ChangeIndex {
        self.change_index.get_or_init(|| ChangeIndex::of(self))
    }

    pub fn pins(&self) -> &[Pin] {
        &self.pins
    }

    pub fn at(&self, position: usize) -> Option<&Snapshot> {
        let read = || self.timeline.as_ref()?.read(&self.pins[position], &self.contents.objects).ok();
        self.snapshots.get(position)?.get_or_init(|| Box::new(read())).as_ref().as_ref()
    }

    /// Whether it has every snapshot from this sequence number on.
    pub fn reaches(&self, sequence: u64) -> bool {
        self.first <= sequence
    }

    pub fn position_of(&self, sequence: u64) -> Option<usize> {
        self.pins.binary_search_by_key(&sequence, |pin| pin.sequence).ok()
    }

    /// The position of the first snapshot whose sequence number is this one or a later one.
    pub fn position_from(&self, sequence: u64) -> usize {
        self.pins.partition_point(|pin| pin.sequence < sequence)
    }

    /// The snapshot with this sequence number, unless it has been pruned or cannot be read.
    pub fn numbered(&self, sequence: u64) -> Option<&Snapshot> {
        self.at(self.position_of(sequence)?)
    }

    /// The step that stands for the disk, with its position, if one was added.
    pub fn pending(&self) -> Option<(usize, &Snapshot)> {
        Some((self.pins.len(), self.at(self.pins.len())?))
    }

    /// Every step that can be read, a pending one included, with its position.
    pub fn newest_first(&self) -> impl Iterator<Item = (usize, &Snapshot)> {
        (0..self.snapshots.len()).rev().filter_map(|position| Some((position, self.at(position)?)))
    }

    /// The newest snapshot that is stored.
    pub fn newest(&self) -> Option<&Snapshot> {
        (0..self.pins.len()).rev().find_map(|position| self.at(position))
    }

    /// How many of the snapshots that were looked at could not be read.
    pub fn unreadable(&self) -> usize {
        self.snapshots.iter().filter(|snapshot| snapshot.get().is_some_and(|read| read.is_none())).count()
    }

    /// The snapshot that the step at `position` started from, if it has not been pruned.
    pub fn before(&self, position: usize) -> Option<&Snapshot> {
        let previous = self.at(position)?.previous?;
        self.numbered(previous)
    }

    /// The checkpoints, newest first, other tools' last.
    pub fn checkpoints(&self) -> impl Iterator<Item = (&Snapshot, &Checkpoint)> {
        let positions = (0..self.pins.len()).rev().filter(|position| self.pins[*position].is_checkpoint);
        let snapshots = positions.filter_map(|position| self.at(position)).chain(self.foreign());
        snapshots.filter_map(|snapshot| Some((snapshot, snapshot.checkpoint()?)))
    }

    /// What other tools left in the project's repository, newest first.
    pub fn foreign(&self) -> &[Snapshot] {
        self.foreign.get_or_init(|| foreign::all_in(&self.store, &self.contents.objects))
    }

    /// wipsnap's own checkpoint of this name.
    pub fn checkpoint(&self, unit: &str, name: &str) -> Option<Snapshot> {
        let is_meant = |(snapshot, found): &(&Snapshot, &Checkpoint)| {
            snapshot.kind() == Kind::Checkpoint && found.unit == unit && found.name == name
        };
        self.checkpoints().find(is_meant).map(|(snapshot, _)| snapshot.clone())
    }
}
