//! Where one project's raw events gather until a snapshot takes them.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use parking_lot::Mutex;

use super::followed::Followed;
use crate::{model::RepoPath, platform::sys::platform::has_one_watch, scan::capture::Dirty};

/// Past this many events, looking at everything is as quick, and takes no memory.
const MAX_EVENTS: usize = 200_000;

pub struct Inbox {
    pub root: PathBuf,
    pub followed: Followed,
    wake: Box<dyn Fn() + Send + Sync>,
    pending: Mutex<Pending>,
    health: Mutex<Health>,
}

/// When things have happened since the dirty set was last taken.
#[derive(Clone, Copy)]
pub struct Activity {
    pub first: Instant,
    /// The newest event that the debouncer has passed on. `None` while only outputs have changed.
    pub last: Option<Instant>,
}

#[derive(Default)]
struct Pending {
    dirty: Dirty,
    events: usize,
    renew_watches: bool,
    activity: Option<Activity>,
}

#[derive(Default)]
struct Health {
    polling_reason: Option<String>,
    overflows: u64,
}

impl Inbox {
    pub fn new(root: &Path, wake: Box<dyn Fn() + Send + Sync>) -> Self {
        let pending = Pending { dirty: Dirty::everything(), renew_watches: true, ..Pending::default() };
        Self {
            root: root.to_owned(),
            followed: Followed::new(),
            wake,
            pending: Mutex::new(pending),
            health: Mutex::default(),
        }
    }

    /// Whether an event at `path` puts off the idle snapshot.
    pub fn is_kept_busy_by(&self, path: &Path) -> bool {
        path.starts_with(&self.root) && self.followed.shows_work(path)
    }

    /// Notes a raw event at `path`.
    pub fn note(&self, path: &Path) {
        let is_output = self.followed.is_output(path);
        let Some(path) = RepoPath::within(&self.root, path).filter(|_| self.followed.sees(path)) else { return };
        let mut pending = self.pending.lock();
        pending.events += 1;
        let path = if pending.events > MAX_EVENTS { RepoPath::root() } else { &path };
        pending.dirty.insert(path);
        // With inotify, whatever an event names may be a directory that has lost its watches.
        pending.renew_watches |= !has_one_watch();
        if is_output {
            pending.activity.get_or_insert(Activity { first: Instant::now(), last: None });
        } else {
            pending.begin_activity();
        }
    }

    /// Notes a batch whose newest event came at `time`, and wakes the project's loop to set its timers.
    /// If a request has taken those events meanwhile, there is nothing left to time.
    pub fn note_batch(&self, time: Instant) {
        let mut pending = self.pending.lock();
        if let Some(activity) = &mut pending.activity {
            activity.last = activity.last.max(Some(time));
            drop(pending);
            (self.wake)();
        }
    }

    /// Notes that events were lost.
    pub fn note_overflow(&self) {
        self.health.lock().overflows += 1;
        self.start_over();
    }

    pub fn add(&self, dirty: Dirty) {
        let mut pending = self.pending.lock();
        pending.dirty.absorb(dirty);
        pending.begin_activity();
    }

    pub fn start_over(&self) {
        let mut pending = self.pending.lock();
        (pending.dirty, pending.renew_watches) = (Dirty::everything(), true);
        pending.begin_activity();
    }

    /// The dirty set, and whether the directories in it need their watches renewed.
    pub fn take(&self) -> (Dirty, bool) {
        let pending = std::mem::take(&mut *self.pending.lock());
        (pending.dirty, pending.renew_watches)
    }

    pub fn activity(&self) -> Option<Activity> {
        self.pending.lock().activity
    }

    pub fn start_polling(&self, reason: String) {
        self.health.lock().polling_reason.get_or_insert(reason);
    }

    pub fn polling_reason(&self) -> Option<String> {
        self.health.lock().polling_reason.clone()
    }

    pub fn overflows(&self) -> u64 {
        self.health.lock().overflows
    }
}

impl Pending {
    /// This does not wait for a batch, since the debouncer may cancel events out that left a change behind.
    fn begin_activity(&mut self) {
        let now = Instant::now();
        self.activity.get_or_insert(Activity { first: now, last: None }).last.get_or_insert(now);
    }
}
