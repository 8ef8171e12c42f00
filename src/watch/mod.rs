//! From file events to a dirty set. Events only say where to look; the disk says what is true.
//!
//! Nothing here knows about git objects.

mod hub;
mod inbox;
mod mounts;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use notify::{PathOp, RecursiveMode, WatchPathConfig};

pub use self::hub::Hubs;
use self::{hub::Hub, inbox::Inbox, mounts::InnerMounts};
use crate::capture::{Dirty, Observer};

/// inotify has a barrier and a watch for each directory. FSEvents has neither.
const IS_INOTIFY: bool = cfg!(target_os = "linux");

/// One project's subscription to file events.
pub struct Watch {
    root: PathBuf,
    inbox: Arc<Inbox>,
    /// `None` while polling from the start.
    hub: Option<Arc<Hub>>,
    mounts: InnerMounts,
}

/// What has happened since the dirty set was last taken.
#[derive(Clone, Copy)]
pub struct Activity {
    pub first: Instant,
    pub last: Instant,
}

impl Watch {
    /// Subscribes to `root`. `wake` is called, shortly after, when a clean project becomes dirty.
    pub fn start(hubs: &Hubs, root: &Path, always_poll: bool, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let inbox = Arc::new(Inbox::new(root, Box::new(wake)));
        let hub = match eventless_filesystem(root) {
            _ if always_poll => Err("the `poll` setting is on".to_owned()),
            Some(name) => Err(format!("{name} mounts do not report every change")),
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

    /// Where to look, and the observer that keeps the watches in step with the walk. If `is_complete`,
    /// that covers every write that finished before this call, and not just those reported so far.
    pub fn take<'a>(
        &'a self,
        is_complete: bool,
        progress: &'a (dyn Fn(usize, usize) + Sync),
    ) -> (Dirty, impl Observer + use<'a>) {
        let can_trust_events = self.polling_reason().is_none()
            && (!is_complete || (IS_INOTIFY && self.hub.as_ref().is_some_and(|hub| hub.barrier())));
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
        let mode = if IS_INOTIFY { RecursiveMode::NonRecursive } else { RecursiveMode::Recursive };
        let is_due = if IS_INOTIFY { is_new || self.renew } else { dir == root && (is_new || self.renew) };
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

    fn progress(&self, done: usize, total: usize) {
        (self.progress)(done, total);
    }

    fn leaving(&self, dir: &Path) {
        if let Some(hub) = self.watch.hub.as_ref().filter(|_| IS_INOTIFY) {
            let _ = hub.update(PathOp::unwatch(dir));
        }
    }
}

/// The kind of filesystem at `dir`, if it is one that others can change without an event here.
#[cfg(target_os = "linux")]
pub fn eventless_filesystem(dir: &Path) -> Option<&'static str> {
    match rustix::fs::statfs(dir).ok()?.f_type as u32 {
        0x6969 => Some("NFS"),
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => Some("SMB"),
        0x0102_1997 => Some("9p"),
        0x6573_5546 => Some("FUSE"),
        0x00c3_6400 => Some("Ceph"),
        0x786f_4256 => Some("VirtualBox"),
        0x0bd0_0bd0 => Some("Lustre"),
        0x5346_414f | 0x6b41_4653 => Some("AFS"),
        _ => None,
    }
}

#[cfg(target_os = "macos")]
pub fn eventless_filesystem(dir: &Path) -> Option<&'static str> {
    (rustix::fs::statfs(dir).ok()?.f_flags & libc::MNT_LOCAL as u32 == 0).then_some("network")
}
