//! A timeline that is open for reading, for a face that asks many small questions of it.

use anyhow::Result;

use super::step::Step;
use crate::{
    engine::{
        history::{Change, History, Row, Stat, own_changes, write_patch},
        loss::{Loss, Losses},
    },
    model::{FileKind, Oid, RepoPath, RepoPathBuf, Selection, SkipReason, Slot, Snapshot, State, TimelineId, Version},
    platform::base::error::problem,
    scan::{capture::looks_secret, project::Project},
    storage::timeline::Timeline,
};

/// Two states to compare.
pub enum Comparison<'a> {
    /// A snapshot with its base.
    Step(&'a Snapshot),
    /// What these steps, newest first, did together.
    Net(&'a [&'a Snapshot]),
    States(State, State),
}

pub struct Review {
    history: History,
}

impl Review {
    pub(super) fn new(history: History) -> Self {
        Self { history }
    }

    /// The timeline with this id, else the project's own.
    pub fn open(project: &Project, timeline: Option<TimelineId>) -> Result<Self> {
        let Some(id) = timeline else { return History::of_project(project).map(Self::new) };
        let found = Timeline::all(&project.dirs).into_iter().find(|timeline| timeline.id == id);
        Self::of(
            &found.ok_or_else(|| problem("that timeline is gone", "`wipsnap projects` lists those that are left"))?,
        )
    }

    pub fn of(timeline: &Timeline) -> Result<Self> {
        History::of(timeline).map(Self::new)
    }

    /// Its snapshots, rows and ids.
    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn changes(&self, comparison: Comparison, selection: &Selection) -> Result<Vec<Change>> {
        let objects = &self.history.objects;
        match comparison {
            Comparison::Step(step) => Change::all_of(step, objects, selection),
            Comparison::Net(steps) => own_changes(steps, objects, selection),
            Comparison::States(from, to) => Change::all_in(objects.differences(&from, &to, selection)?, objects),
        }
    }

    /// The paths that `step` changed, which takes no look at any content.
    pub fn changed_paths(&self, step: &Snapshot) -> Result<Vec<RepoPathBuf>> {
        let differences = self.history.objects.differences(&step.base.state, &step.state, &Selection::default())?;
        Ok(differences.into_iter().map(|difference| difference.path).collect())
    }

    pub fn stat(&self, change: &Change) -> Result<Stat> {
        change.stat(&self.history.objects)
    }

    /// The bytes before and after.
    pub fn sides(&self, change: &Change) -> Result<[Vec<u8>; 2]> {
        change.contents(&self.history.objects)
    }

    /// How many bytes its two sides have, which takes no reading.
    pub fn size(&self, change: &Change) -> u64 {
        [change.before, change.after].iter().filter_map(|slot| self.history.objects.size(slot.file()?.blob)).sum()
    }

    pub fn patch(&self, change: &Change) -> Result<Vec<u8>> {
        let mut patch = Vec::new();
        write_patch(&mut patch, change, &self.history.objects)?;
        Ok(patch)
    }

    pub fn content(&self, blob: Oid) -> Result<Vec<u8>> {
        self.history.objects.blob(blob)
    }

    /// A side of a change that no snapshot has, readable like any other. What a snapshot would have left
    /// out as a secret is left out here too.
    pub fn preview(&self, path: &RepoPath, content: Option<&[u8]>) -> Result<Slot> {
        let Some(content) = content else { return Ok(Slot::Absent) };
        if looks_secret(path, content) {
            return Ok(Slot::Skipped(SkipReason::Secret));
        }
        let blob = self.history.objects.preview_blob(content)?;
        Ok(Slot::File(Version { blob, kind: FileKind::Regular, private: false }))
    }

    /// Has the timeline end with the removal of its directory, so that what went with that shows as lost.
    pub fn with_removal(mut self) -> Result<Self> {
        self.history.add_removal().map(|()| self)
    }

    /// What is lost and still missing, newest first.
    pub fn losses(&self) -> Result<Vec<Loss>> {
        Losses::of(&self.history)?.outstanding()
    }

    pub fn counter(&self) -> Counter<'_> {
        Counter { history: &self.history, losses: Losses::of(&self.history).ok() }
    }
}

/// Works out rows' figures, and remembers what they share.
pub struct Counter<'a> {
    history: &'a History,
    losses: Option<Losses<'a>>,
}

impl Counter<'_> {
    /// A damaged snapshot gets no figures, so that it does not hide the sound ones around it.
    pub fn step(&mut self, row: &Row) -> Step {
        let lost_files = self.losses.as_mut().and_then(|losses| losses.count_in(row).ok()).unwrap_or(0);
        Step { snapshot: row.snapshot.clone(), stat: self.history.stat(row.snapshot).ok(), lost_files }
    }
}
