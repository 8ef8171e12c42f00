//! Listing the timeline.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{
    caller::Caller,
    review::{Comparison, Review},
    step::Step,
};
use crate::{
    base::text,
    history::History,
    model::{Selection, SessionId, Snapshot},
    project::Project,
};

pub struct Request {
    pub limit: Option<usize>,
    pub since: Option<Timestamp>,
    /// An id, or the start of one.
    pub session: Option<SessionId>,
    pub unit: Option<String>,
    /// Snapshots that were taken while a call ran get rows of their own.
    pub all: bool,
    pub timeline: Option<String>,
    pub paths: Vec<PathBuf>,
}

/// The rows come one by one, so that the first can be shown before the last is worked out.
pub struct Reply {
    pub project: Project,
    request: Request,
    selection: Selection,
    review: Review,
    /// It has every snapshot, and not just the newest.
    is_whole: bool,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        let end = self.end_of_timeline(caller, &project);
        let is_whole = end.is_none();
        let history = end.map_or_else(|| caller.history(&project, self.timeline.as_deref()), Ok)?;
        let selection = caller.selection(&project, &self.paths)?;
        Ok(Reply { project, request: self, selection, review: Review::new(history), is_whole })
    }

    /// The newest few rows cost the same however long the timeline is.
    fn end_of_timeline(&self, caller: &Caller, project: &Project) -> Option<History> {
        let is_filtered =
            self.since.is_some() || self.session.is_some() || self.unit.is_some() || !self.paths.is_empty();
        let count = self.limit.filter(|_| !is_filtered && self.timeline.is_none())?;
        let end = History::with_rows(&project.find_timeline().ok()??, count, self.all)?;
        caller.mention_other_store(project, end.store.kind);
        Some(end)
    }
}

impl Reply {
    /// Newest first.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let (history, wanted) = (self.review.history(), self.request.session.as_ref());
        let is_whole_id = wanted.is_some() && history.newest_first().any(|(_, step)| step.session() == wanted);
        let mut counter = self.review.counter();
        let rows = history.rows(self.request.all).filter(move |row| self.is_wanted(row.snapshot, is_whole_id));
        rows.take(self.request.limit.unwrap_or(usize::MAX)).map(move |row| counter.step(&row))
    }

    pub fn has_snapshots(&self) -> bool {
        !self.review.history().pins().is_empty()
    }

    /// What was found to be damaged while [`Self::steps`] were read.
    pub fn warnings(&self) -> Result<Vec<String>> {
        let (history, mut warnings) = (self.review.history(), Vec::new());
        let lacks_oldest = self.is_whole && history.pins().first().is_none_or(|oldest| oldest.sequence > 1);
        if lacks_oldest && !history.store.has_whole_packed_refs()? {
            warnings.push("some of the store's refs cannot be read; run `wipsnap verify --repair`".to_owned());
        }
        if let count @ 1.. = history.unreadable() {
            warnings.push(format!("{} cannot be read; run `wipsnap verify`", text::count(count, "snapshot")));
        }
        Ok(warnings)
    }

    fn is_wanted(&self, step: &Snapshot, has_whole_session_id: bool) -> bool {
        let Request { since, session, unit, .. } = &self.request;
        let in_session = |wanted: &SessionId| {
            step.session().is_some_and(|id| if has_whole_session_id { id == wanted } else { id.starts_with(&**wanted) })
        };
        let in_unit = |unit: &String| step.checkpoint().is_some_and(|checkpoint| checkpoint.unit == *unit);
        let changed_a_path =
            || self.review.changes(Comparison::Step(step), &self.selection).is_ok_and(|changes| !changes.is_empty());
        since.is_none_or(|since| step.time >= since)
            && session.as_ref().is_none_or(in_session)
            && unit.as_ref().is_none_or(in_unit)
            && (self.selection.is_everything() || changed_a_path())
    }
}

impl Serialize for Reply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.steps())
    }
}
