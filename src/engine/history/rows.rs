//! The rows of `list`, and which of them each change is charged to.

use anyhow::Result;

use super::History;
use crate::model::{Change, Content, GitItem, Kind, Location, Selection, Snapshot, State, StepNotes};

/// A call is taken to be over once so many snapshots have been taken without its own.
const MAX_STEPS_IN_CALL: usize = 1024;

/// One line of `list`.
pub struct Row<'a> {
    pub snapshot: &'a Snapshot,
    /// The positions of the steps that it stands for: its own, then those taken while its call ran.
    pub steps: Vec<usize>,
    /// The one file that it changed, if a search has come across that.
    pub sole_file: Option<Location>,
}

impl History {
    /// The rows of `list`, newest first. With `all`, every snapshot has one.
    ///
    /// Otherwise a call stands for the idle snapshots that were taken while it ran, and of the quiet ones only the
    /// newest is shown, so that `latest` is the latest state of all that is not incidental.
    pub fn rows(&self, all: bool) -> impl Iterator<Item = Row<'_>> {
        let (mut open_since, mut is_first) = (u64::MAX, true);
        let stored = self.newest_first().filter(|(_, snapshot)| !snapshot.is_pending());
        let own = stored.filter_map(move |(position, snapshot)| {
            let is_within_call = snapshot.is_unclaimed() && snapshot.sequence > open_since;
            let is_passed_over = snapshot.is_quiet && (!is_first || snapshot.base.state == snapshot.state);
            if !all && (is_within_call || is_passed_over) {
                return None;
            }
            if std::mem::take(&mut is_first) && !all && snapshot.is_quiet && self.adds_only_incidental(position) {
                return None;
            }
            if snapshot.kind() == Kind::Tool {
                open_since = open_since.min(snapshot.base.sequence.unwrap_or(0));
            }
            Some(self.row(position, snapshot, all))
        });
        own.chain(std::iter::once(()).flat_map(|()| self.foreign()).map(|snapshot| Row {
            snapshot,
            steps: Vec::new(),
            sole_file: None,
        }))
    }

    /// Whether the quiet snapshot at `position` differs from the row before it in nothing but tools' likely outputs.
    fn adds_only_incidental(&self, position: usize) -> bool {
        let row = (0..position).rev().filter_map(|earlier| self.at(earlier)).find(|step| !step.is_quiet);
        let changes = row
            .zip(self.at(position))
            .map(|(row, step)| self.contents.changes(&row.state, &step.state, &Selection::default()));
        matches!(changes, Some(Ok(changes)) if changes.iter().all(Change::is_incidental))
    }

    /// The row of the step at `position`, quiet or not, unless a call's row stands for it.
    pub fn row_at(&self, position: usize, all: bool) -> Option<Row<'_>> {
        let snapshot = self.at(position)?;
        let has_own = all || !snapshot.is_unclaimed() || self.calls_during(position).next().is_none();
        has_own.then(|| self.row(position, snapshot, all))
    }

    /// The row that `snapshot` has, with or without `--all`. One from another timeline stands for no step here.
    pub fn row_of<'a>(&'a self, snapshot: &'a Snapshot) -> Row<'a> {
        let position = self.position_of(snapshot.sequence).filter(|at| self.pins[*at].id == snapshot.id);
        position.map_or(Row { snapshot, steps: Vec::new(), sole_file: None }, |position| {
            self.row(position, snapshot, false)
        })
    }

    fn row<'a>(&'a self, position: usize, snapshot: &'a Snapshot, all: bool) -> Row<'a> {
        let began = snapshot.call().filter(|_| !all).map_or(u64::MAX, |_| snapshot.base.sequence.unwrap_or(0));
        let during = (0..position).rev().take_while(|earlier| self.pins[*earlier].sequence > began);
        let during = during.filter(|earlier| self.at(*earlier).is_some_and(Snapshot::is_unclaimed));
        Row { snapshot, steps: std::iter::once(position).chain(during).collect(), sole_file: None }
    }

    /// The calls that were running when the step at `position` was taken and have ended since, in that order.
    fn calls_during(&self, position: usize) -> impl Iterator<Item = &Snapshot> {
        let sequence = self.at(position).map_or(u64::MAX, |step| step.sequence);
        let follows_running_call = move |later: &usize| self.at(later - 1).is_none_or(|step| step.is_during_call);
        let later = (position + 1..self.pins.len()).take(MAX_STEPS_IN_CALL).take_while(follows_running_call);
        later.filter_map(|later| self.at(later)).filter(move |later| later.ran_during(sequence))
    }

    /// The call that the step at `position` is, or that its row is that of.
    pub fn call_during(&self, position: usize) -> Option<&Snapshot> {
        let step = self.at(position)?;
        if step.is_unclaimed() { self.calls_during(position).next() } else { step.call().map(|_| step) }
    }

    /// The step that is charged with the change which the snapshot at `position` was the first to see at `at`.
    /// `None` if no call, turn or restore made it.
    pub fn maker_of(&self, position: usize, at: &Location) -> Option<&Snapshot> {
        let step = self.at(position)?;
        let claims = matches!(step.kind(), Kind::Tool | Kind::Turn | Kind::Restore).then_some(step);
        claims.into_iter().chain(self.calls_during(position)).find(|step| !step.concurrent.contains(at))
    }

    /// The state that the snapshot at `position` follows. Unlike its base, that never spans several steps.
    pub fn state_before(&self, position: usize) -> Option<State> {
        let step = self.at(position)?;
        match self.before(position).filter(|_| step.base.sequence != step.previous) {
            Some(previous) => Some(previous.state),
            None => Some(step.base.state),
        }
    }

    /// Whether a change that `step` has only seen is all in other rows, as their own.
    pub fn is_in_another_row(&self, step: &Snapshot, change: &Change) -> bool {
        let (true, Some(end)) = (change.is_concurrent(), self.position_of(step.sequence)) else { return false };
        let start = self.position_from(step.base.sequence.unwrap_or(0) + 1);
        let has_changed = |position: &usize| {
            let states = self.state_before(*position).zip(self.at(*position));
            states.is_some_and(|(before, step)| {
                self.contents.at(&before, &change.at).ok() != self.contents.at(&step.state, &change.at).ok()
            })
        };
        (start..=end).filter(has_changed).all(|position| self.maker_of(position, &change.at).is_some())
    }

    /// All that `step` changed, with what repositories dropped while it ran.
    pub fn changes(&self, step: &Snapshot, selection: &Selection) -> Result<Vec<Change>> {
        let mut changes = self.contents.changes_of(step, selection)?;
        let dropped = self.dropped_by(step)?.into_iter().map(|item| (item.location(), item));
        let selected = dropped.filter(|(at, _)| selection.contains(at));
        changes.extend(selected.map(|(at, item)| Change::new(at, Content::Git(item.into()), Content::Absent)));
        Ok(changes)
    }

    /// What repositories dropped while `step` ran.
    pub fn dropped_by(&self, step: &Snapshot) -> Result<Vec<GitItem>> {
        Ok(self.notes_of_row(step)?.dropped)
    }

    /// The newest step other than a restore in which a repository dropped something that `is_meant`, and that.
    pub fn last_dropped(&self, is_meant: impl Fn(&GitItem) -> bool) -> Result<Option<(&Snapshot, GitItem)>> {
        for (_, step) in self.newest_first().filter(|(_, step)| step.kind() != Kind::Restore) {
            if let Some(item) = self.dropped_by(step)?.into_iter().rfind(&is_meant) {
                return Ok(Some((step, item)));
            }
        }
        Ok(None)
    }

    /// The notes of `step`, and of the snapshots that were taken while it ran.
    pub fn notes_of_row(&self, step: &Snapshot) -> Result<StepNotes> {
        let during = self.row_of(step).steps.into_iter().skip(1).rev().filter_map(|position| self.at(position));
        let mut notes = StepNotes::default();
        for snapshot in during.chain([step]) {
            notes.absorb(self.contents.notes_of(snapshot)?);
        }
        Ok(StepNotes { dropped: self.with_net_settings(notes.dropped, step), ..notes })
    }
}
