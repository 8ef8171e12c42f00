//! Listing the timeline.

use std::{collections::HashSet, ops::RangeInclusive, path::PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use regex_lite::Regex;
use serde::{Serialize, Serializer};

use super::{caller::Caller, review::Review, step::Step};
use crate::{
    engine::history::{History, Pickaxe, Row, StepSet, nearest_path},
    model::{Change, Location, Oid, Selection, SessionId, Snapshot, TurnId},
    platform::base::text,
    scan::project::Project,
};

#[derive(Default)]
pub struct Request {
    pub limit: Option<usize>,
    pub since: Option<Timestamp>,
    /// An id, or the start of one.
    pub session: Option<SessionId>,
    pub turn: Option<TurnId>,
    pub unit: Option<String>,
    pub pickaxe: Option<Pickaxe>,
    /// What a row's subject or prompt has to match.
    pub grep: Option<Regex>,
    /// Snapshots that were taken while a call ran get rows of their own.
    pub all: bool,
    pub timeline: Option<String>,
    /// The first may be a range, `A..B`.
    pub paths: Vec<PathBuf>,
}

/// The rows come one by one, so that the first can be shown before the last is worked out.
pub struct Reply {
    pub project: Project,
    request: Request,
    selection: Selection,
    review: Review,
    sequences: RangeInclusive<u64>,
    /// The ids of the steps of the turn or session that was asked for.
    members: Option<HashSet<Oid>>,
    /// It has every snapshot, and not just the newest.
    is_whole: bool,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        let end = self.end_of_timeline(caller, &project);
        let is_whole = end.is_none();
        let history = end.map_or_else(|| caller.history(&project, self.timeline.as_deref()), Ok)?;
        let first = self.paths.first().filter(|it| !caller.dir.join(it).exists()).and_then(|it| it.to_str());
        let range = first.and_then(|it| history.resolve_range(it)).and_then(Result::ok);
        let selection = caller.selection(&project, &self.paths[usize::from(range.is_some())..])?;
        let sequences = range.map_or(0..=u64::MAX, |(from, to)| from.sequence + 1..=to.sequence);
        let members = self.members(&history)?;
        Ok(Reply { project, request: self, selection, sequences, members, review: Review::new(history), is_whole })
    }

    fn members(&self, history: &History) -> Result<Option<HashSet<Oid>>> {
        let steps = match (&self.turn, &self.session) {
            (Some(turn), session) => history.steps_of(&StepSet::turn(turn.clone(), session.clone()))?,
            (None, None) => return Ok(None),
            // The start of several sessions' ids lists them all.
            (None, Some(id)) => history.steps_of(&StepSet::Session(id.clone())).unwrap_or_else(|_| {
                history
                    .newest_first()
                    .map(|(_, step)| step)
                    .filter(|step| step.session().is_some_and(|it| it.starts_with(&**id)))
                    .collect()
            }),
        };
        Ok(Some(steps.into_iter().map(|step| step.id).collect()))
    }

    /// The newest few rows cost the same however long the timeline is.
    fn end_of_timeline(&self, caller: &Caller, project: &Project) -> Option<History> {
        let has_author = self.session.is_some() || self.turn.is_some();
        let has_text = self.pickaxe.is_some() || self.grep.is_some();
        let is_filtered =
            self.since.is_some() || has_author || has_text || self.unit.is_some() || !self.paths.is_empty();
        let count = self.limit.filter(|_| !is_filtered && self.timeline.is_none())?;
        let end = History::with_rows(&project.find_timeline().ok()??, count, self.all)?;
        caller.mention_other_store(project, end.store.kind);
        Some(end)
    }
}

impl Reply {
    /// Newest first.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        self.steps_with_paths().map(|(step, _)| step)
    }

    /// Each with the selected paths as they were called at that step.
    pub fn steps_with_paths(&self) -> impl Iterator<Item = (Step, Selection)> {
        let (history, Request { pickaxe, all, .. }) = (self.review.history(), &self.request);
        let unselected = |row| (row, self.selection.clone());
        let rows: Box<dyn Iterator<Item = _>> = match pickaxe {
            _ if !self.selection.is_everything() => {
                let is_found =
                    |(row, paths): &(Row, Selection)| history.has_listed_changes(row.snapshot, paths, pickaxe.as_ref());
                let foreign = std::iter::once(()).flat_map(|()| history.foreign()).map(|step| history.row_of(step));
                let own = history
                    .rows_changing(self.selection.clone(), *all)
                    .filter(move |found| pickaxe.is_none() || is_found(found));
                Box::new(own.chain(foreign.map(unselected).filter(is_found)))
            }
            Some(pickaxe) => Box::new(history.rows_matching(pickaxe, *all).map(unselected)),
            None => Box::new(history.rows(*all).map(unselected)),
        };
        let mut counter = self.review.counter();
        let rows = rows.filter(|(row, _)| self.is_wanted(row.snapshot)).take(self.request.limit.unwrap_or(usize::MAX));
        rows.map(move |(row, paths)| {
            let mut step = counter.step(&row);
            // A row's own figures pass over likely outputs, and it may have been found for nothing else.
            if step.stat.is_some_and(|stat| stat.files == 0) && !paths.is_everything() {
                let count = |changes: Vec<Change>| changes.iter().map(|it| history.contents.stat(it)).sum();
                step.stat = self.changes(row.snapshot, &paths).and_then(count).ok();
            }
            (step, paths)
        })
    }

    pub fn changes(&self, step: &Snapshot, paths: &Selection) -> Result<Vec<Change>> {
        self.review.history().listed_changes(step, paths, self.request.pickaxe.as_ref())
    }

    pub fn review(&self) -> &Review {
        &self.review
    }

    /// A file that the one selected path may be a slip for.
    pub fn nearest_path(&self) -> Option<Location> {
        let (history, [path]) = (self.review.history(), self.selection.paths.as_slice()) else { return None };
        nearest_path(&history.newest()?.state, path, &history.contents)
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

    fn is_wanted(&self, step: &Snapshot) -> bool {
        let Request { since, unit, grep, .. } = &self.request;
        let in_unit = |unit: &String| step.checkpoint().is_some_and(|checkpoint| checkpoint.unit == *unit);
        let is_mentioned =
            |regex: &Regex| regex.is_match(&step.subject) || step.prompt().is_some_and(|prompt| regex.is_match(prompt));
        since.is_none_or(|since| step.time >= since)
            && self.sequences.contains(&step.sequence)
            && self.members.as_ref().is_none_or(|members| members.contains(&step.id))
            && unit.as_ref().is_none_or(in_unit)
            && grep.as_ref().is_none_or(is_mentioned)
    }
}

impl Serialize for Reply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.steps())
    }
}
