//! Reading a timeline: its snapshots in order, and the rows that `list` makes of them.

use std::{cell::OnceCell, collections::BTreeSet};

use anyhow::Result;
use bstr::ByteSlice;
use jiff::Timestamp;

use super::{
    CHECKPOINT_REFS, Checkpoint, Kind, Pin, Project, SNAPSHOT_REFS, Snapshot, Timeline, heal,
    memo::Memo,
    snapshot::{Base, Details},
};
use crate::{
    base::{clock, error::problem, oid::Oid, paths::Selection, text},
    project::{Repository, StoreKind},
    store::{Objects, State, Store},
};

const FSPEC_REFS: &str = "refs/fspec-checkpoints/";

/// One timeline's snapshots at one moment. Each is read when it is first needed.
pub struct History {
    pub store: Store,
    pub objects: Objects,
    /// `None` before the first snapshot.
    pub timeline: Option<Timeline>,
    pins: Vec<Pin>,
    /// By position, oldest first. `None` is one that cannot be read.
    snapshots: Vec<OnceCell<Option<Box<Snapshot>>>>,
    foreign: OnceCell<Vec<Snapshot>>,
    stat_memo: OnceCell<Memo>,
}

/// One line of `list`.
pub struct Row<'a> {
    pub snapshot: &'a Snapshot,
    /// The positions of the steps that it stands for: its own, then those taken while its call ran.
    pub steps: Vec<usize>,
}

/// The steps that an agent took in one turn or one session.
#[derive(Clone, Copy)]
pub enum StepSet<'a> {
    Turn(&'a str),
    Session(&'a str),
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

    /// At least `recent`, each with the snapshot before it. Unless their refs have
    /// been packed, this costs the same however long the timeline is.
    pub fn around(timeline: &Timeline, recent: &[Snapshot]) -> Result<Self> {
        let pin = |sequence| {
            let mut names = [Kind::Manual, Kind::Checkpoint].map(|kind| timeline.ref_name(kind, sequence)).into_iter();
            names.find_map(|name| Some(Pin { sequence, id: timeline.store.loose_ref(&name)?, name }))
        };
        let sequences: BTreeSet<_> =
            recent.iter().flat_map(|step| [step.previous, Some(step.sequence)]).flatten().collect();
        match sequences.into_iter().map(pin).collect() {
            Some(pins) => Ok(Self::new(timeline.store.clone(), Some(timeline.clone()), pins)),
            None => Self::of(timeline),
        }
    }

    /// The end of a long timeline, if that holds the newest `count` rows and all that they refer to.
    pub fn with_rows(timeline: &Timeline, count: usize, all: bool) -> Option<Self> {
        let from = heal::last_synced(timeline).checked_sub((count as u64).saturating_mul(2).saturating_add(16))?;
        let (pins, _) = timeline.pins_and_damage(from).ok()?;
        let end = Self::new(timeline.store.clone(), Some(timeline.clone()), pins);
        let is_whole = |row: &Row| row.snapshot.base.sequence.is_some_and(|base| base >= from);
        (end.rows(all).take(count).filter(is_whole).count() == count).then_some(end)
    }

    fn new(store: Store, timeline: Option<Timeline>, pins: Vec<Pin>) -> Self {
        Self {
            objects: store.objects(),
            store,
            timeline,
            snapshots: pins.iter().map(|_| OnceCell::new()).collect(),
            pins,
            foreign: OnceCell::new(),
            stat_memo: OnceCell::new(),
        }
    }

    /// Adds the disk's present state as one more step, so that unrecorded losses can be seen.
    pub fn add_pending(&mut self, state: State, repository: Option<&Repository>) {
        let Some(newest) = self.newest() else { return };
        let checkout = repository.map(Repository::head);
        let pending = Snapshot {
            sequence: newest.sequence + 1,
            previous: Some(newest.sequence),
            left_tip: repository
                .zip(checkout.as_ref())
                .and_then(|(repository, now)| newest.tip_if_left(repository, now)),
            checkout,
            ..Snapshot::new(Kind::PreRestore, clock::now(), state, newest.as_base())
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
            .get_or_init(|| Snapshot::read(&self.objects, &self.pins[position]).ok().map(Box::new))
            .as_deref()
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
    pub(super) fn before(&self, position: usize) -> Option<&Snapshot> {
        let previous = self.at(position)?.previous?;
        self.at(self.pins.binary_search_by_key(&previous, |pin| pin.sequence).ok()?)
    }

    /// The rows of `list`, newest first. With `all`, snapshots taken during a call have their own.
    pub fn rows(&self, all: bool) -> impl Iterator<Item = Row<'_>> {
        let mut open_since = u64::MAX;
        let own = self.newest_first().filter(|(_, snapshot)| !snapshot.is_pending()).filter_map(
            move |(position, snapshot)| {
                if !all && snapshot.is_incidental() && snapshot.sequence > open_since {
                    return None;
                }
                let mut steps = vec![position];
                if snapshot.kind == Kind::Tool {
                    let began = snapshot.base.sequence.unwrap_or(0);
                    open_since = open_since.min(began);
                    let during = (0..position).rev().take_while(|earlier| !all && self.pins[*earlier].sequence > began);
                    steps.extend(during.filter(|earlier| self.at(*earlier).is_some_and(Snapshot::is_incidental)));
                }
                Some(Row { snapshot, steps })
            },
        );
        own.chain(std::iter::once(()).flat_map(|()| self.foreign()).map(|snapshot| Row { snapshot, steps: Vec::new() }))
    }

    /// The checkpoints, newest first, other tools' last.
    pub fn checkpoints(&self) -> impl Iterator<Item = (&Snapshot, &Checkpoint)> {
        let positions =
            (0..self.pins.len()).rev().filter(|position| self.pins[*position].name.starts_with(CHECKPOINT_REFS));
        let snapshots = positions.filter_map(|position| self.at(position)).chain(self.foreign());
        snapshots.filter_map(|snapshot| Some((snapshot, snapshot.details.checkpoint.as_ref()?)))
    }

    /// wipsnap's own checkpoint of this name.
    pub fn checkpoint(&self, unit: &str, name: &str) -> Option<Snapshot> {
        let is_meant = |(snapshot, found): &(&Snapshot, &Checkpoint)| {
            snapshot.kind == Kind::Checkpoint && found.unit == unit && found.name == name
        };
        self.checkpoints().find(is_meant).map(|(snapshot, _)| snapshot.clone())
    }

    /// The calls and turn ends of one turn or session, newest first. A unique start of its id will do.
    pub fn steps_of(&self, set: StepSet) -> Result<Vec<&Snapshot>> {
        let (noun, wanted, id_of): (_, _, fn(&Snapshot) -> Option<&str>) = match set {
            StepSet::Turn(id) => ("turn", id, |snapshot| snapshot.details.turn.as_deref()),
            StepSet::Session(id) => ("session", id, |snapshot| snapshot.details.session.as_deref()),
        };
        // An unset variable in a script must not pass for the start of every id.
        if wanted.is_empty() {
            return Err(problem(format!("the {noun}'s id is empty"), format!("`wipsnap list` shows each {noun}'s id")));
        }
        let mut steps: Vec<_> = self
            .newest_first()
            .map(|(_, snapshot)| snapshot)
            .filter(|step| id_of(step).is_some_and(|id| id.starts_with(wanted)))
            .collect();
        if steps.iter().any(|step| id_of(step) == Some(wanted)) {
            steps.retain(|step| id_of(step) == Some(wanted));
        }
        let (shown, hint) = (text::printable(wanted), format!("`wipsnap list` shows each {noun}'s id"));
        match steps.first() {
            None => Err(problem(format!("no {noun} `{shown}` has changed anything here"), hint)),
            Some(first) if steps.iter().any(|step| id_of(step) != id_of(first)) => {
                Err(problem(format!("several {noun}s start with `{shown}`"), hint))
            }
            Some(_) => Ok(steps),
        }
    }

    /// What auto-snapshot and fspec left in the project's repository, newest first.
    pub fn foreign(&self) -> &[Snapshot] {
        self.foreign.get_or_init(|| {
            let repository = Repository::in_git_dir(&self.store.git_dir).filter(|_| self.store.kind == StoreKind::Repo);
            let refs = repository
                .iter()
                .flat_map(|repository| [SNAPSHOT_REFS, FSPEC_REFS].map(|prefix| repository.refs(prefix)))
                .flatten();
            let mut foreign: Vec<_> =
                refs.filter_map(|(name, id)| self.read_foreign(&name.to_str_lossy(), id)).collect();
            foreign.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.time));
            foreign
        })
    }

    pub(super) fn foreign_in(store: Store) -> usize {
        Self::new(store, None, Vec::new()).foreign().len()
    }

    fn read_foreign(&self, name: &str, id: Oid) -> Option<Snapshot> {
        let (seconds, checkpoint) = match name.strip_prefix(FSPEC_REFS) {
            Some(rest) => (
                None,
                rest.split_once('/').map(|(unit, name)| Checkpoint {
                    unit: unit.into(),
                    name: name.into(),
                    auto: false,
                }),
            ),
            None => (Some(name.strip_prefix(SNAPSHOT_REFS)?.parse().ok()?), None),
        };
        let commit = self.objects.commit(id).ok()?;
        let tree_of =
            |parent: usize| Some(State::of_tree(self.objects.commit(*commit.parents.get(parent)?).ok()?.tree));
        let mut state = State::of_tree(commit.tree);
        // A stash keeps its untracked files in a third parent.
        if let Some(untracked) = tree_of(2) {
            state = self
                .objects
                .imagine_with_files(state, &self.objects.files(&untracked, &Selection::default()).ok()?)
                .ok()?;
        }
        let base = Base { state: tree_of(0).unwrap_or(State::empty(self.objects.hash)), sequence: None };
        Some(Snapshot {
            id,
            subject: text::one_line(&commit.message.lines().next().unwrap_or_default().to_str_lossy(), 200),
            checkout: Some(crate::project::Head { branch: None, commit: commit.parents.first().copied() }),
            details: Details { checkpoint, ..Details::default() },
            ..Snapshot::new(Kind::Foreign, Timestamp::from_second(seconds.unwrap_or(commit.seconds)).ok()?, state, base)
        })
    }
}

impl Snapshot {
    /// Whether nothing but the moment speaks for it, so that a tool call's row may stand in for it.
    fn is_incidental(&self) -> bool {
        matches!(self.kind, Kind::Idle | Kind::Manual) && !self.details.has_message
    }
}
