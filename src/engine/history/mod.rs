//! Reading a timeline: its snapshots in order, the rows that `list` makes of them, ids and diffs.
//!
//! Nothing here writes, but for a cache of line counts.

mod blame;
mod changes;
mod foreign;
mod hunks;
mod id;
mod looks;
mod own;
mod patch;
mod search;
mod sets;
mod touched;

use std::cell::OnceCell;

use anyhow::Result;

pub use self::{
    blame::Provenance,
    changes::{Change, ChangeStatus, Stat, missing_file, nearest_path},
    hunks::Hunk,
    id::{check_checkpoint_name, parse_time},
    own::{Run, own_changes, own_runs},
    patch::write_patch,
    search::Pickaxe,
    sets::StepSet,
};
use crate::{
    model::{Cause, Checkpoint, Kind, Snapshot, State},
    platform::base::clock,
    scan::{
        project::Project,
        rescue::{Look, LookFile},
    },
    storage::{
        git::Repository,
        objects::Objects,
        settings::StoreKind,
        store::Store,
        timeline::{Memo, Pin, Timeline},
    },
};

/// One timeline's snapshots at one moment. Each is read when it is first needed.
pub struct History {
    pub store: Store,
    pub objects: Objects,
    /// `None` before the first snapshot.
    pub timeline: Option<Timeline>,
    /// Snapshots with a lower sequence number were not listed.
    first: u64,
    pins: Vec<Pin>,
    /// By position, oldest first. `None` is one that cannot be read.
    snapshots: Vec<OnceCell<Option<Box<Snapshot>>>>,
    foreign: OnceCell<Vec<Snapshot>>,
    stat_memo: OnceCell<Memo>,
    /// What the rescue store has yet to notice. It belongs to the pending step.
    unrecorded: Option<Look>,
    look_files: OnceCell<Vec<LookFile>>,
}

/// One line of `list`.
pub struct Row<'a> {
    pub snapshot: &'a Snapshot,
    /// The positions of the steps that it stands for: its own, then those taken while its call ran.
    pub steps: Vec<usize>,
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
        let own = project.linked_timeline(kind).ok()?.and_then(|timeline| timeline.pins().ok()).unwrap_or_default();
        Some(own.len() + foreign::all_in(&store, &store.objects()).len())
    }

    fn new(store: Store, timeline: Option<Timeline>, pins: Vec<Pin>) -> Self {
        Self {
            objects: store.objects(),
            store,
            timeline,
            snapshots: pins.iter().map(|_| OnceCell::new()).collect(),
            first: 0,
            pins,
            foreign: OnceCell::new(),
            stat_memo: OnceCell::new(),
            unrecorded: None,
            look_files: OnceCell::new(),
        }
    }

    /// Adds the disk's present state as one more step, so that unrecorded losses can be seen.
    pub fn add_pending(&mut self, state: State, repository: Option<&Repository>) {
        let Some(newest) = self.newest() else { return };
        let checkout = repository.map(Repository::head);
        let pending = Snapshot {
            sequence: newest.sequence + 1,
            previous: Some(newest.sequence),
            left_tip: repository.and_then(|it| it.tip_if_left(newest.checkout.as_ref()?, checkout.as_ref()?)),
            checkout,
            ..Snapshot::new(Cause::PreRestore, clock::now(), state, newest.as_base())
        };
        self.snapshots.push(OnceCell::from(Some(Box::new(pending))));
    }

    pub(super) fn stat_memo(&self) -> &Memo {
        self.stat_memo.get_or_init(|| Memo::open(self.timeline.as_ref(), "stats"))
    }

    pub fn pins(&self) -> &[Pin] {
        &self.pins
    }

    pub fn at(&self, position: usize) -> Option<&Snapshot> {
        self.snapshots
            .get(position)?
            .get_or_init(|| self.pins[position].read(&self.objects).ok().map(Box::new))
            .as_deref()
    }

    /// Whether it has every snapshot from this sequence number on.
    pub fn reaches(&self, sequence: u64) -> bool {
        self.first <= sequence
    }

    /// Where the snapshot with this sequence number is, or would be.
    pub fn position_of(&self, sequence: u64) -> Result<usize, usize> {
        self.pins.binary_search_by_key(&sequence, |pin| pin.sequence)
    }

    /// The step that stands for the disk, with its position, if one was added.
    pub fn pending(&self) -> Option<(usize, &Snapshot)> {
        Some((self.pins.len(), self.at(self.pins.len())?))
    }

    /// The tool call that the step at `position` is, or that ran while it was taken and has ended since.
    pub fn call_during(&self, position: usize) -> Option<&Snapshot> {
        const MAX_STEPS_IN_CALL: usize = 256;
        let step = self.at(position)?;
        if !step.is_incidental() {
            return step.call().map(|_| step);
        }
        let mut later = (position + 1..self.pins.len()).take(MAX_STEPS_IN_CALL).filter_map(|later| self.at(later));
        let next_call = later.find(|later| later.call().is_some())?;
        (next_call.base.sequence < Some(step.sequence)).then_some(next_call)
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
        self.snapshots.iter().filter(|snapshot| matches!(snapshot.get(), Some(None))).count()
    }

    /// The snapshot that the step at `position` started from, if it has not been pruned.
    pub fn before(&self, position: usize) -> Option<&Snapshot> {
        let previous = self.at(position)?.previous?;
        self.at(self.position_of(previous).ok()?)
    }

    /// The rows of `list`, newest first. With `all`, snapshots taken during a call have their own.
    pub fn rows(&self, all: bool) -> impl Iterator<Item = Row<'_>> {
        let mut open_since = u64::MAX;
        let own = self.newest_first().filter(|(_, snapshot)| !snapshot.is_pending()).filter_map(
            move |(position, snapshot)| {
                if !all && snapshot.is_incidental() && snapshot.sequence > open_since {
                    return None;
                }
                if snapshot.kind() == Kind::Tool {
                    open_since = open_since.min(snapshot.base.sequence.unwrap_or(0));
                }
                Some(self.row(position, snapshot, all))
            },
        );
        own.chain(std::iter::once(()).flat_map(|()| self.foreign()).map(|snapshot| Row { snapshot, steps: Vec::new() }))
    }

    /// The row of the step at `position`, unless a call's row stands for it.
    pub fn row_at(&self, position: usize, all: bool) -> Option<Row<'_>> {
        let snapshot = self.at(position)?;
        (all || !snapshot.is_incidental() || self.call_during(position).is_none())
            .then(|| self.row(position, snapshot, all))
    }

    fn row<'a>(&'a self, position: usize, snapshot: &'a Snapshot, all: bool) -> Row<'a> {
        let began = snapshot.call().filter(|_| !all).map_or(u64::MAX, |_| snapshot.base.sequence.unwrap_or(0));
        let during = (0..position).rev().take_while(|earlier| self.pins[*earlier].sequence > began);
        let during = during.filter(|earlier| self.at(*earlier).is_some_and(Snapshot::is_incidental));
        Row { snapshot, steps: std::iter::once(position).chain(during).collect() }
    }

    /// The row that `snapshot` has, with or without `--all`. One from another timeline stands for no step here.
    pub fn row_of<'a>(&'a self, snapshot: &'a Snapshot) -> Row<'a> {
        let position = self.position_of(snapshot.sequence).ok().filter(|at| self.pins[*at].id == snapshot.id);
        position.map_or(Row { snapshot, steps: Vec::new() }, |position| self.row(position, snapshot, false))
    }

    /// The checkpoints, newest first, other tools' last.
    pub fn checkpoints(&self) -> impl Iterator<Item = (&Snapshot, &Checkpoint)> {
        let positions = (0..self.pins.len()).rev().filter(|position| self.pins[*position].is_checkpoint());
        let snapshots = positions.filter_map(|position| self.at(position)).chain(self.foreign());
        snapshots.filter_map(|snapshot| Some((snapshot, snapshot.checkpoint()?)))
    }

    /// What other tools left in the project's repository, newest first.
    pub fn foreign(&self) -> &[Snapshot] {
        self.foreign.get_or_init(|| foreign::all_in(&self.store, &self.objects))
    }

    /// wipsnap's own checkpoint of this name.
    pub fn checkpoint(&self, unit: &str, name: &str) -> Option<Snapshot> {
        let is_meant = |(snapshot, found): &(&Snapshot, &Checkpoint)| {
            snapshot.kind() == Kind::Checkpoint && found.unit == unit && found.name == name
        };
        self.checkpoints().find(is_meant).map(|(snapshot, _)| snapshot.clone())
    }
}
