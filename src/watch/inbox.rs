//! Where one project's raw events gather until a snapshot takes them.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use bstr::ByteSlice;
use parking_lot::Mutex;

use super::Activity;
use crate::{base::paths, capture::Dirty};

/// Past this many events, looking at everything is as quick, and takes no memory.
const MAX_EVENTS: usize = 200_000;

pub struct Inbox {
    pub root: PathBuf,
    pub wake: Box<dyn Fn() + Send + Sync>,
    pending: Mutex<Pending>,
    health: Mutex<Health>,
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
        Self { root: root.to_owned(), wake, pending: Mutex::new(pending), health: Mutex::default() }
    }

    /// Notes an event at `path`, and says whether it is the first since the last snapshot.
    pub fn note(&self, path: &Path) -> bool {
        let Some(path) = paths::relative_to(&self.root, path) else { return false };
        // Only a recursive watch sees these.
        if path.starts_with(b".git/") || path.contains_str("/.git/") {
            return false;
        }
        let mut pending = self.pending.lock();
        pending.events += 1;
        let path = if pending.events > MAX_EVENTS { "".into() } else { path };
        pending.dirty.insert(path);
        // With inotify, whatever an event names may be a directory that has lost its watches.
        pending.renew_watches |= super::IS_INOTIFY;
        pending.stir()
    }

    /// Notes that events were lost, and says whether that is the first news since the last snapshot.
    pub fn note_overflow(&self) -> bool {
        self.health.lock().overflows += 1;
        self.start_over()
    }

    pub fn add(&self, dirty: Dirty) {
        let mut pending = self.pending.lock();
        pending.dirty.absorb(dirty);
        pending.stir();
    }

    pub fn start_over(&self) -> bool {
        let mut pending = self.pending.lock();
        (pending.dirty, pending.renew_watches) = (Dirty::everything(), true);
        pending.stir()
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
    fn stir(&mut self) -> bool {
        let now = Instant::now();
        let earlier =
            self.activity.replace(Activity { first: self.activity.map_or(now, |activity| activity.first), last: now });
        earlier.is_none()
    }
}
