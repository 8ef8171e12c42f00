//! Having the rescue store follow each capture. Its failures are reported, and never cost a snapshot.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::locked::{Draft, LockedTimeline, OwnCall};
use crate::{
    model::{AgentEvent, Call, Cause, Danger, Location, Trigger, Version},
    platform::{base::error, sys::file_clock},
    scan::{
        capture::{Dirty, Observer},
        project::failures,
        rescue::{CallContext, Coming, End, Recorded, Scanned, Visit},
    },
    storage::{
        saved::Urgency,
        timeline::{Ledger, OpenCall},
    },
};

impl LockedTimeline<'_> {
    /// Has the rescue store scan where a capture has looked.
    pub(super) fn scan_precious(
        &mut self,
        dirty: &Dirty,
        observer: &dyn Observer,
        has_changed_files: bool,
    ) -> Result<Scanned> {
        let (calls, end) = (contexts_of(&self.tip.ledger, &self.own_call), self.end());
        let restored = &self.own_call.written;
        let visit =
            Visit { scanner: &mut self.scanner, dirty, observer, calls: &calls, end, has_changed_files, restored };
        let scanned = self.rescue.scan(visit);
        let scanned = self.or_report(scanned).unwrap_or_default();
        if !scanned.substitutes.is_empty() {
            self.substitute(&scanned.substitutes)?;
        }
        self.state.record = self.rescue.recorded().record;

        if scanned.has_changed_git {
            let shell_calls = self.tip.ledger.open.iter_mut().filter(|open| open.call.targets.is_none());
            shell_calls.for_each(|open| open.has_changed_git = true);
            self.save_ledger()?;
        }
        Ok(scanned)
    }

    /// Says whether a snapshot is due.
    pub(super) fn scan_between_captures(&mut self, observer: &dyn Observer) -> Result<bool> {
        // An index that has not been brought up to date in this process may know nothing of the disk.
        if !self.scanner.has_walked_everything() {
            return Ok(true);
        }
        self.scan_precious(&Dirty::default(), observer, false)?;
        Ok(self.is_due())
    }

    /// Whether the rescue store has seen something that calls for a snapshot.
    pub(super) fn is_due(&self) -> bool {
        self.rescue.recorded().urgency > Urgency::None
    }

    /// What the rescue store has for the next snapshot.
    pub fn recorded(&self) -> Recorded {
        self.rescue.recorded()
    }

    pub(super) fn end(&self) -> End {
        End {
            next_sequence: self.tip.last_sequence + 1,
            record: self.tip.newest.as_ref().and_then(|it| it.state.record),
        }
    }

    /// Saves and records what `call` puts in danger, as far as that can be done before the event's deadline.
    pub(super) fn guard(&mut self, call: &Call, event: &AgentEvent) -> Result<()> {
        // The rest of the time is for syncing, and for the answer.
        let left =
            Duration::from_nanos(event.deadline.saturating_sub(file_clock::real_nanos()).try_into().unwrap_or(0));
        let coming = Coming {
            dangers: &event.dangers,
            targets: call.targets.as_deref(),
            allows_links: event.allows_links && self.rivals().all(|open| open.allows_links),
            deadline: Instant::now().checked_add(left / 5 * 3),
        };
        let guarded = self.rescue.guard(&coming, &mut self.scanner);
        self.record_guarded(guarded)
    }

    /// Records the files that `run --everywhere` has kept, and then looks at what has become of them. The calls that
    /// are open come to have begun with those files.
    pub(super) fn take_in_caught(&mut self, observer: &dyn Observer) -> Result<()> {
        let bases = self.tip.ledger.open.iter_mut().filter_map(|open| open.base.state.record.as_mut());
        let taken = self.rescue.take_in_caught(&self.scanner, bases);
        if self.or_report(taken) != Some(true) {
            return Ok(());
        }
        self.save_ledger()?;
        self.record_guarded(Ok(()))?;
        self.scan_precious(&Dirty::default(), observer, false).map(drop)
    }

    /// Sees to what `run --everywhere` needs once `trigger` has been recorded.
    pub(super) fn settle_caught(&mut self, trigger: &Trigger) {
        let may_write = |open: &OpenCall| open.is_running() && open.call.targets.is_none() && !open.call.delegates;
        let has_running_call = self.tip.ledger.open.iter().any(may_write);
        let is_hook = matches!(trigger, Trigger::Agent(_));
        self.rescue.forget_caught(is_hook && !has_running_call);
        // It tells the files that a call makes by their being younger than the ledger.
        if is_hook && has_running_call && self.rescue.is_catching() {
            file_clock::wait_for_tick();
        }
    }

    /// Saves and records what a restore is about to replace, and has later captures note that it did.
    pub fn declare(&mut self, dangers: Vec<Danger>) -> Result<()> {
        let guarded = self.rescue.guard_for_restore(&dangers, &mut self.scanner);
        self.own_call.dangers = dangers;
        self.record_guarded(guarded)
    }

    /// Copies the files at these places once more, since their copies have turned out to be damaged.
    pub fn save_again(&mut self, places: &[Location]) -> Result<()> {
        let saved = self.rescue.save_again(places, &self.scanner);
        self.record_guarded(saved)
    }

    fn record_guarded(&mut self, guarded: Result<()>) -> Result<()> {
        self.or_report(guarded);
        self.state.record = self.rescue.recorded().record;
        if self.is_due() { self.commit(Draft::new(Cause::Idle)).map(drop) } else { Ok(()) }
    }

    /// Tells the next capture what a restore has written.
    pub fn note_restored(&mut self, written: HashMap<Location, Version>) {
        self.own_call.written = written;
    }

    /// Lets go of what was kept for the sake of calls that are over. A restore is over too.
    pub fn release_guards(&mut self) {
        self.own_call = OwnCall::default();
        let released = self.rescue.release(&contexts_of(&self.tip.ledger, &self.own_call));
        self.or_report(released);
        self.state.record = self.rescue.recorded().record;
    }

    fn or_report<T>(&mut self, result: Result<T>) -> Option<T> {
        let report = |error: &anyhow::Error| {
            self.rescue.start_over();
            failures::report(self.project, failures::Source::Rescue, &error::describe(error));
        };
        result.inspect_err(report).ok()
    }
}

fn contexts_of<'a>(ledger: &'a Ledger, own: &'a OwnCall) -> Vec<CallContext<'a>> {
    let context_of = |open: &'a OpenCall| {
        let turn = ledger
            .turns
            .iter()
            .rfind(|turn| turn.actor.is_same_session(&open.actor) && Some(&turn.id) == open.turn.as_ref());
        CallContext {
            dangers: &open.dangers,
            targets: open.call.targets.as_deref().unwrap_or_default(),
            is_declared: open.call.targets.is_some(),
            turn_began: turn.filter(|_| !open.call.discards_with_git).map(|turn| turn.began_on_disk),
        }
    };
    let own = (!own.dangers.is_empty()).then(|| CallContext::declaring(&own.dangers));
    ledger.open.iter().filter(|open| open.is_running()).map(context_of).chain(own).collect()
}
