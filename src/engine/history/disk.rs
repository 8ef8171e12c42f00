//! The disk as one more step, so that what is not recorded yet can be read like all else.

use std::path::Path;

use anyhow::Result;

use super::History;
use crate::{
    model::{Base, Cause, Snapshot, State},
    platform::base::clock,
    scan::{
        capture::{Observer, Scanner},
        project::{Project, Survey},
        rescue::{End, Recorded, RescueRecorder},
    },
    storage::{
        git::Repository,
        saved::Present,
        timeline::{About, Timeline},
    },
};

impl History {
    /// Adds the project as it is now, and returns its state. Nothing is written. A directory that is gone holds nothing.
    pub fn add_disk(&mut self, project: &Project, observer: &dyn Observer) -> Result<State> {
        if !project.root.exists() {
            return self.add_removal();
        }
        project.check_capturable()?;
        let mut survey = Survey::readable_through(project, &self.contents.objects, observer)?;
        let recorded = self.preview_record(Some(&project.root), Some(&mut survey.scanner))?;
        Ok(self.add_pending(survey.state, recorded, project.repository().as_ref()))
    }

    /// Adds the step in which the project's directory went.
    pub fn add_removal(&mut self) -> Result<State> {
        let recorded = self.preview_record(None, None)?;
        Ok(self.add_pending(State::empty(self.store.hash), recorded, None))
    }

    /// Adds a capture that has not been committed, and returns its state.
    pub fn add_pending(&mut self, captured: State, recorded: Recorded, repository: Option<&Repository>) -> State {
        let state = State { record: recorded.record, ..captured };
        let Some(newest) = self.newest() else { return state };
        let checkout = repository.map(Repository::head);
        let base = Base { state: State { record: recorded.base, ..newest.state }, ..newest.as_base() };
        let pending = Snapshot {
            sequence: newest.sequence + 1,
            previous: Some(newest.sequence),
            left_tip: repository.and_then(|it| it.tip_if_left(newest.checkout.as_ref()?, checkout.as_ref()?)),
            checkout,
            notes: recorded.notes,
            ..Snapshot::new(Cause::PreRestore, clock::now(), state, base)
        };
        self.snapshots.push(Box::new(Some(pending)).into());
        state
    }

    /// Without a `root`, the project is gone.
    fn preview_record(&self, root: Option<&Path>, scanner: Option<&mut Scanner>) -> Result<Recorded> {
        let is_its_own = |about: &About| about.fetched.is_none() && root.is_none_or(|root| root == about.project);
        let Some((timeline, about)) = self.timeline.as_ref().and_then(|it| Some((it, it.about().filter(is_its_own)?)))
        else {
            return Ok(Recorded::default());
        };
        let end = End {
            next_sequence: self.pins.last().map_or(0, |pin| pin.sequence) + 1,
            record: self.newest().and_then(|newest| newest.state.record),
        };
        RescueRecorder::new(timeline, &about.project, &timeline.settings(&about)).preview(
            scanner,
            end,
            &self.contents.saved,
        )
    }
}

/// What snapshots leave out, as the last scan of `timeline` found it. A snapshot may not name that yet.
pub fn last_scanned(timeline: &Timeline) -> Result<State> {
    Ok(State { record: Present::of(timeline)?.record, ..State::empty(timeline.store.hash) })
}
