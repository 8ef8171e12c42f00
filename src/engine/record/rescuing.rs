//! Having the rescue store follow each capture. Its failures are reported, and never cost a snapshot.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{
    locked::LockedTimeline,
    occasions::{attribute, occasions_in},
};
use crate::{
    model::{Danger, RepoPath},
    platform::{base::error, sys::file_clock},
    scan::{
        capture::{Dirty, Observer},
        project::failures,
        rescue::{Kept, Occasion, Visit},
    },
};

impl LockedTimeline<'_> {
    /// Has the keeper look where the capture has.
    pub(super) fn look_at_precious(&mut self, dirty: &Dirty, observer: &dyn Observer) -> Result<()> {
        let is_at_step = self.newest_base()?.state.differs_from(&self.state);
        self.look(dirty, observer, is_at_step)
    }

    /// Says whether a snapshot is due.
    pub(super) fn look_between_captures(&mut self, observer: &dyn Observer) -> Result<bool> {
        // An index that has not been brought up to date in this process may know nothing of the disk.
        if !self.scanner.has_walked_everything() {
            return Ok(true);
        }
        self.look(&Dirty::default(), observer, false)?;
        Ok(self.keeper.due_subject(self.tip.last_sequence + 1).is_some())
    }

    fn look(&mut self, dirty: &Dirty, observer: &dyn Observer, is_at_step: bool) -> Result<()> {
        let mut occasions = occasions_in(&self.tip.ledger);
        occasions.push(Occasion { dangers: &self.own_dangers, is_declared: true, turn_began: None });
        let step = self.tip.last_sequence + 1;
        let looked = self.keeper.look(Visit {
            scanner: &mut self.scanner,
            dirty,
            observer,
            occasions: &occasions,
            step,
            is_at_step,
        });
        let notable = self.or_report(looked).unwrap_or_default();
        if attribute(&mut self.tip.ledger, &self.project.root, &notable) { self.save_ledger() } else { Ok(()) }
    }

    /// Saves what is in danger, as far as that can be done before `deadline`, in nanoseconds since 1970.
    pub(super) fn guard(&mut self, dangers: &[Danger], deadline: i64) {
        // The rest of the time is for syncing, and for the answer.
        let left = Duration::from_nanos(deadline.saturating_sub(file_clock::real_nanos()).try_into().unwrap_or(0));
        let deadline = Instant::now().checked_add(left / 5 * 3);
        let guarded = self.keeper.guard(dangers, &mut self.scanner, self.tip.last_sequence + 1, deadline);
        self.or_report(guarded);
    }

    pub(super) fn release_guards(&mut self) {
        let released = self.keeper.release(&occasions_in(&self.tip.ledger));
        self.or_report(released);
    }

    /// Saves the precious files that a restore is about to replace, and has later captures note that it did.
    pub fn declare(&mut self, dangers: Vec<Danger>) {
        self.guard(&dangers, i64::MAX);
        self.own_dangers = dangers;
    }

    /// The version of a precious file that the rescue store last saw.
    pub fn precious(&self, path: &RepoPath) -> Option<Kept> {
        self.keeper.current(path)
    }

    fn or_report<T>(&mut self, result: Result<T>) -> Option<T> {
        let report = |error: &anyhow::Error| {
            self.keeper.start_over();
            failures::report(self.project, failures::Source::Rescue, &error::describe(error));
        };
        result.inspect_err(report).ok()
    }
}
