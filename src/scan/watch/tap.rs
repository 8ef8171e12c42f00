//! The system's watcher, with a tap on its raw events.
//!
//! The debouncer owns it and gets every event. But it can drop a path and cannot be flushed, so each event
//! is first noted in the inboxes, where a request finds it at once.

use std::{cell::Cell, path::Path, sync::Arc};

use anyhow::Result;
use notify::{
    Config, Event, EventHandler, PathOp, RecommendedWatcher, RecursiveMode, UpdatePathsError, Watcher, WatcherKind,
};
use parking_lot::{Mutex, RwLock};

use super::{inbox::Inbox, stand_in::like_fsevents};
use crate::platform::sys::platform::Platform;

pub struct Tap(Arc<Mutex<RecommendedWatcher>>);

/// The two ends of a [`Tap`].
pub struct TapEnds {
    /// Watches are set here, since the debouncer's own list of them is quadratic to shorten.
    pub watcher: Arc<Mutex<RecommendedWatcher>>,
    pub inboxes: Inboxes,
}

pub type Inboxes = Arc<RwLock<Vec<Arc<Inbox>>>>;

thread_local! {
    /// The debouncer makes its watcher itself, passes it nothing of ours, and never shows it.
    static NEWEST: Cell<Option<TapEnds>> = const { Cell::new(None) };
}

impl TapEnds {
    /// Those of the tap that a debouncer has just made on this thread.
    pub fn of_newest() -> notify::Result<Self> {
        NEWEST.take().ok_or_else(|| notify::Error::generic("the debouncer made no watcher"))
    }
}

impl Watcher for Tap {
    fn new<F: EventHandler>(mut debouncer: F, config: Config) -> notify::Result<Self> {
        let inboxes = Inboxes::default();
        let to_fill = inboxes.clone();
        let deliver = move |event: notify::Result<Event>| {
            for inbox in to_fill.read().iter() {
                match &event {
                    Ok(event) if !event.need_rescan() => event.paths.iter().for_each(|path| inbox.note(path)),
                    _ => inbox.note_overflow(),
                }
            }
            debouncer.handle_event(event);
        };
        let watcher = match Platform::here() {
            Platform::Linux | Platform::MacOs | Platform::Windows => RecommendedWatcher::new(deliver, config)?,
            Platform::StandIn => RecommendedWatcher::new(like_fsevents(deliver), config)?,
        };
        let watcher = Arc::new(Mutex::new(watcher));
        NEWEST.set(Some(TapEnds { watcher: watcher.clone(), inboxes }));
        Ok(Self(watcher))
    }

    fn watch(&mut self, path: &Path, mode: RecursiveMode) -> notify::Result<()> {
        self.0.lock().watch(path, mode)
    }

    fn unwatch(&mut self, path: &Path) -> notify::Result<()> {
        self.0.lock().unwatch(path)
    }

    fn update_paths(&mut self, operations: Vec<PathOp>) -> Result<(), UpdatePathsError> {
        self.0.lock().update_paths(operations)
    }

    fn configure(&mut self, config: Config) -> notify::Result<bool> {
        self.0.lock().configure(config)
    }

    fn kind() -> WatcherKind {
        RecommendedWatcher::kind()
    }
}
