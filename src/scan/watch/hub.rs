//! The system's watchers, shared out among projects.
//!
//! Each is owned by a debouncer, whose batches say when a project was last busy and wake its loop. So a
//! hook that follows an edit at once finds that loop asleep, and not busy with the same edit.

use std::{
    path::Path,
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use notify::{Config, EventKindMask, PathOp, RecommendedWatcher, Watcher};
use notify_debouncer_full::{DebounceEventResult, DebouncedEvent, Debouncer, NoCache, new_debouncer_opt};
use parking_lot::Mutex;

use super::{
    inbox::Inbox,
    tap::{Inboxes, Tap, TapEnds},
};
use crate::{platform::sys::platform::is_like_macos, scan::capture::Dirty};

/// Each has its own queue, so up to this many projects cannot overflow or delay one another. Each also takes two
/// threads, and one of the 128 inotify instances that Linux allows a user by default.
const MAX_HUBS: usize = 32;
/// How long the debouncer holds an event back.
const BATCH_DELAY: Duration = Duration::from_millis(40);

/// Every hub of one process.
#[derive(Default)]
pub struct Hubs(Mutex<Vec<Weak<Hub>>>);

impl Hubs {
    /// Gives `inbox` a hub of its own if one can be had, else the least busy one.
    pub(super) fn subscribe(&self, inbox: &Arc<Inbox>) -> notify::Result<Arc<Hub>> {
        let mut hubs = self.0.lock();
        hubs.retain(|hub| hub.strong_count() > 0);
        let own =
            if hubs.len() < MAX_HUBS { Hub::new() } else { Err(notify::Error::generic("too many nested projects")) };
        let hub = match own {
            Ok(hub) => {
                let hub = Arc::new(hub);
                hubs.push(Arc::downgrade(&hub));
                hub
            }
            Err(error) => {
                let shareable = hubs.iter().filter_map(Weak::upgrade).filter(|hub| !hub.overlaps(&inbox.root));
                shareable.min_by_key(|hub| hub.inboxes.read().len()).ok_or(error)?
            }
        };
        hub.inboxes.write().push(inbox.clone());
        Ok(hub)
    }
}

/// One of the system's watchers and the projects that it serves, none inside another.
pub struct Hub {
    watcher: Arc<Mutex<RecommendedWatcher>>,
    inboxes: Inboxes,
    _debouncer: Debouncer<Tap, NoCache>,
}

impl Hub {
    fn new() -> notify::Result<Self> {
        // The default mask includes opens, with which one `grep -r` overflows the queue.
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let watching = Config::default().with_follow_symlinks(false).with_event_kinds(kinds);
        let config = notify_debouncer_full::Config::default().with_timeout(BATCH_DELAY).with_notify_config(watching);

        let recipients = Arc::new(OnceLock::<Inboxes>::new());
        let to_wake = recipients.clone();
        let deliver = move |batch: DebounceEventResult| {
            if let Some(inboxes) = to_wake.get() {
                inboxes.read().iter().for_each(|inbox| deliver_batch(inbox, &batch));
            }
        };
        let debouncer = new_debouncer_opt(config, deliver, NoCache)?;
        let TapEnds { watcher, inboxes } = TapEnds::of_newest()?;
        recipients.get_or_init(|| inboxes.clone());
        Ok(Self { watcher, inboxes, _debouncer: debouncer })
    }

    pub fn update(&self, operation: PathOp) -> notify::Result<()> {
        let updated = self.watcher.lock().update_paths(vec![operation]).map_err(|error| error.source);
        let inboxes = self.inboxes.read();
        // FSEvents is started afresh for each change of its paths, and forgets what happened in between.
        if is_like_macos() && inboxes.len() > 1 {
            inboxes.iter().for_each(|inbox| inbox.add(Dirty::everything()));
        }
        updated
    }

    /// Returns true once every event that inotify had queued is in its inbox.
    ///
    /// The first call drains the kernel's queue, but answers before it delivers. The second is
    /// answered by the same thread, after that. notify does not document this, so its version is
    /// pinned and a test holds it to it.
    pub fn barrier(&self) -> bool {
        let mut watcher = self.watcher.lock();
        watcher.update_paths(Vec::new()).is_ok() && watcher.configure(Config::default()).is_ok()
    }

    pub fn unwatch_beneath(&self, root: &Path) {
        let watched = self.watcher.lock().watched_paths().unwrap_or_default();
        for watched in watched.into_iter().filter(|watched| watched.path.starts_with(root)) {
            let _ = self.update(PathOp::unwatch(watched.path));
        }
    }

    pub fn unsubscribe(&self, inbox: &Arc<Inbox>) {
        self.inboxes.write().retain(|other| !Arc::ptr_eq(other, inbox));
        let is_shared = !self.inboxes.read().is_empty();
        if is_shared {
            self.unwatch_beneath(&inbox.root);
        }
    }

    fn overlaps(&self, root: &Path) -> bool {
        self.inboxes.read().iter().any(|inbox| inbox.root.starts_with(root) || root.starts_with(&inbox.root))
    }
}

fn deliver_batch(inbox: &Inbox, batch: &DebounceEventResult) {
    let concerns_it =
        |event: &&DebouncedEvent| event.need_rescan() || event.paths.iter().any(|path| inbox.is_kept_busy_by(path));
    let last_event = match batch {
        Ok(events) => events.iter().filter(concerns_it).map(|event| event.time).max(),
        Err(_) => Some(Instant::now()),
    };
    if let Some(time) = last_event {
        inbox.note_batch(time);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::model::RepoPath;

    fn watched(hubs: &Hubs, root: &Path) -> (Arc<Inbox>, Arc<Hub>) {
        let inbox = Arc::new(Inbox::new(root, Box::new(|| {})));
        let hub = hubs.subscribe(&inbox).unwrap();
        hub.update(PathOp::watch_non_recursive(root)).unwrap();
        inbox.take();
        (inbox, hub)
    }

    fn only(name: &str) -> Dirty {
        let mut dirty = Dirty::default();
        dirty.insert(RepoPath::new(name));
        dirty
    }

    #[test]
    fn the_barrier_delivers_every_write_made_before_it() {
        let dir = tempfile::tempdir().unwrap();
        let (inbox, hub) = watched(&Hubs::default(), dir.path());
        for round in 0..5000 {
            let name = format!("f{round}");
            std::fs::write(dir.path().join(&name), "x").unwrap();
            assert!(hub.barrier());
            // An earlier file may come again: it is closed late if another test starts a process while it is open.
            assert!(inbox.take().0.paths().contains(&RepoPath::new(&name).to_owned()), "round {round}");
        }
    }

    #[test]
    fn projects_past_the_limit_share_a_hub_and_get_only_their_own_events() {
        let hubs = Hubs::default();
        let dirs: Vec<_> = (0..MAX_HUBS + 3).map(|_| tempfile::tempdir().unwrap()).collect();
        let projects: Vec<_> = dirs.iter().map(|dir| watched(&hubs, dir.path())).collect();
        assert!(hubs.0.lock().len() <= MAX_HUBS);
        for (number, dir) in dirs.iter().enumerate() {
            std::fs::write(dir.path().join(number.to_string()), "x").unwrap();
        }
        for (number, (inbox, hub)) in projects.iter().enumerate() {
            assert!(hub.barrier());
            assert_eq!(inbox.take().0, only(&number.to_string()));
        }
    }
}
