//! From file events to a dirty set. Events only say where to look; the disk says what is true.
//!
//! Nothing here knows about git objects.

mod followed;
mod hub;
mod inbox;
mod mounts;
mod proof;
mod stand_in;
mod tap;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use notify::{PathOp, RecursiveMode, WatchPathConfig};

pub use self::hub::Hubs;
use self::{
    hub::Hub,
    inbox::{Activity, Inbox},
    mounts::InnerMounts,
};
use crate::{
    platform::sys::{
        mounts::eventless_filesystem,
        platform::{has_one_watch, is_windows},
    },
    scan::capture::{Dirty, Observer},
};

/// One project's subscription to file events.
pub struct Watch {
    root: PathBuf,
    inbox: Arc<Inbox>,
    /// `None` while polling from the start.
    hub: Option<Arc<Hub>>,
    mounts: InnerMounts,
}

impl Watch {
    /// Subscribes to `root`. `wake` is called for each batch of events that no request has taken.
    pub fn start(hubs: &Hubs, root: &Path, always_poll: bool, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let inbox = Arc::new(Inbox::new(root, Box::new(wake)));
        let hub = match eventless_filesystem(root) {
            _ if always_poll => Err("the `poll` setting is on".to_owned()),
            Some(name) => Err(format!("{name} mounts do not report every change")),
            None if is_windows() && !proof::events_arrive() => {
                Err("file events do not arrive from subfolders".to_owned())
            }
            None => hubs.subscribe(&inbox).map_err(|error| format!("file events are unavailable: {error}")),
        };
        let hub = hub.map_err(|reason| inbox.start_polling(reason)).ok();
        Self { root: root.to_owned(), inbox, hub, mounts: InnerMounts::of(root) }
    }

    /// Starts over if something has been mounted or unmounted in the project.
    pub fn check_mounts(&mut self) {
        if self.mounts.have_changed(&self.root) {
            self.start_over();
        }
    }

    /// Whether some mounts in the project raise no events. Every [`Self::take`] names them.
    pub fn has_blind_spots(&self) -> bool {
        self.mounts.has_blind_spots()
    }

    /// Why events cannot be relied on, if they cannot.
    pub fn polling_reason(&self) -> Option<String> {
        self.inbox.polling_reason()
    }

    pub fn overflows(&self) -> u64 {
        self.inbox.overflows()
    }

    pub fn activity(&self) -> Option<Activity> {
        self.inbox.activity()
    }

    /// Forgets every watch and looks at everything, as after the root was replaced.
    pub fn start_over(&self) {
        self.inbox.start_over();
    }

    /// Adds changes that were found without an event, and says whether there were any.
    pub fn add(&self, dirty: Dirty) -> bool {
        let has_any = !dirty.is_empty();
        if has_any {
            self.inbox.add(dirty);
        }
        has_any
    }

    /// The observer for a look at the disk that takes no events.
    pub fn observer(&self) -> impl Observer + use<'_> {
        Registrar { watch: self, renew: false, progress: &|_, _| {} }
    }

    /// Where to look, and the observer that keeps the watches in step with the walk. If `is_complete`,
    /// that covers every write that finished before this call, and not just those reported so far.
    pub fn take<'a>(
        &'a self,
        is_complete: bool,
        progress: &'a (dyn Fn(usize, usize) + Sync),
    ) -> (Dirty, impl Observer + use<'a>) {
        let can_trust_events = self.polling_reason().is_none()
            && (!is_complete || (!has_one_watch() && self.hub.as_ref().is_some_and(|hub| hub.barrier())));
        let (mut dirty, renew) = self.inbox.take();
        self.mounts.add_blind_spots(&self.root, &mut dirty);
        (if can_trust_events { dirty } else { Dirty::everything() }, Registrar { watch: self, renew, progress })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(hub) = &self.hub {
            hub.unsubscribe(&self.inbox);
        }
    }
}

/// Adds a watch to each directory before it is listed, so that nothing falls between the two.
struct Registrar<'a> {
    watch: &'a Watch,
    /// A directory may have been created, moved or removed, so even one that looks the same may be unwatched.
    renew: bool,
    progress: &'a (dyn Fn(usize, usize) + Sync),
}

impl Observer for Registrar<'_> {
    fn entering(&self, dir: &Path, is_new: bool) {
        let Watch { root, inbox, hub: Some(hub), .. } = self.watch else { return };
        inbox.followed.insert(dir);
        let mode = if has_one_watch() { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive };
        let is_due = (is_new || self.renew) && (mode == RecursiveMode::NonRecursive || dir == root);
        if !is_due || inbox.polling_reason().is_some() {
            return;
        }
        match hub.update(PathOp::Watch(dir.to_owned(), WatchPathConfig::new(mode).with_dereference_symlinks(false))) {
            Ok(()) => {}
            Err(notify::Error { kind: notify::ErrorKind::MaxFilesWatch, .. }) => {
                inbox
                    .start_polling("the system's limit on watches is reached (fs.inotify.max_user_watches)".to_owned());
                // They are of no use now, and the user's editor may need them.
                hub.unwatch_beneath(root);
            }
            // The directory is gone or closed to us, which its parent's watch reports on.
            Err(_) if std::fs::read_dir(dir).is_err() => {}
            Err(notify::Error { kind: notify::ErrorKind::PathNotFound, .. }) => {}
            Err(error) => inbox.start_polling(format!("a directory cannot be watched: {error}")),
        }
    }

    fn entering_outputs(&self, dir: &Path, is_new: bool) {
        self.entering(dir, is_new);
        self.watch.inbox.followed.mark_as_outputs(dir);
    }

    fn progress(&self, done: usize, total: usize) {
        (self.progress)(done, total);
    }

    fn leaving(&self, dir: &Path) {
        self.watch.inbox.followed.remove(dir);
        if let Some(hub) = self.watch.hub.as_ref().filter(|_| !has_one_watch()) {
            let _ = hub.update(PathOp::unwatch(dir));
        }
    }
}
