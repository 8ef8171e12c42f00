//! Without a watcher, the process that a hook has left behind holds open what the call may remove.

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use super::copy_jobs::report_copying;
use crate::{
    engine::record::Recorder,
    model::{Action, Trigger},
    platform::{
        base::lock::{Access, LOCK_TIMEOUT, Lock},
        sys::stamp::Stamp,
    },
    storage::timeline::{OpenCall, Timeline},
};

const POLL: Duration = Duration::from_millis(20);
/// So often it looks for what has gone while the call is still running.
const TENDING: Duration = Duration::from_secs(1);

pub struct Holder<'a> {
    key: &'a str,
    _lock: Lock,
}

impl<'a> Holder<'a> {
    /// `None` if nothing is held for the call that `trigger` begins.
    pub fn of(trigger: &'a Trigger, recorder: &Recorder) -> Option<Self> {
        let Trigger::Agent(event) = trigger else { return None };
        let (Action::BeforeCall(call), true) = (&event.action, recorder.rescue.holds_files_for_calls()) else {
            return None;
        };
        Some(Self {
            key: &call.key,
            _lock: Lock::acquire(&lock_file(&recorder.timeline), Access::Shared, LOCK_TIMEOUT).ok()?,
        })
    }

    /// Returns when the call is over, and a copy has been promised of all that it removed.
    pub fn stay(self, recorder: &mut Recorder) {
        let (mut ledger, mut tended) = (None, Instant::now());
        loop {
            let is_due = tended.elapsed() > TENDING;
            let before = std::mem::replace(&mut ledger, Stamp::at(&recorder.timeline.ledger_file()));
            if ledger.is_none() || ((is_due || ledger != before) && !self.is_running(&recorder.timeline)) {
                return recorder.rescue.let_go_of_files_held_for_calls();
            }
            if is_due {
                recorder.rescue.tend_held_files();
                report_copying(&recorder.project, recorder.rescue.take_jobs().run());
                tended = Instant::now();
            }
            thread::sleep(POLL);
        }
    }

    fn is_running(&self, timeline: &Timeline) -> bool {
        // The ledger is written in place.
        let Ok(_whole) = timeline.lock(LOCK_TIMEOUT) else { return true };
        timeline.ledger().open.iter().any(|open| open.call.key == self.key && open.is_running())
    }
}

/// Waits for the holders of calls that are over.
pub fn wait_for_holders(timeline: &Timeline, timeout: Duration) {
    if lock_file(timeline).exists() && !timeline.ledger().open.iter().any(OpenCall::is_running) {
        let _ = Lock::try_for(&lock_file(timeline), Access::Exclusive, timeout);
    }
}

fn lock_file(timeline: &Timeline) -> PathBuf {
    timeline.run("holders")
}
