//! The mounts inside a project, which come and go without an event and may raise none.

use std::path::{Path, PathBuf};

use crate::{
    model::RepoPath,
    platform::sys::mounts::{Mount, MountAlarm, eventless_filesystem},
    scan::capture::Dirty,
};

pub struct InnerMounts {
    alarm: MountAlarm,
    mounts: Vec<Mount>,
    /// Those that can change without an event.
    blind_spots: Vec<PathBuf>,
}

impl InnerMounts {
    pub fn of(root: &Path) -> Self {
        // The alarm is set first, so that no mount falls between it and the listing.
        let mut inner = Self { alarm: MountAlarm::new(), mounts: Vec::new(), blind_spots: Vec::new() };
        inner.list(root);
        inner
    }

    /// Whether something has been mounted or unmounted in the project since the last call.
    pub fn have_changed(&mut self, root: &Path) -> bool {
        self.alarm.has_rung() && self.list(root)
    }

    pub fn has_blind_spots(&self) -> bool {
        !self.blind_spots.is_empty()
    }

    pub fn add_blind_spots(&self, root: &Path, dirty: &mut Dirty) {
        self.blind_spots.iter().filter_map(|point| RepoPath::within(root, point)).for_each(|path| dirty.insert(&path));
    }

    fn list(&mut self, root: &Path) -> bool {
        let mut mounts = Mount::all();
        mounts.retain(|mount| mount.point.starts_with(root));
        if mounts == self.mounts {
            return false;
        }
        // A write to a single mounted file is reported to the folder that it really lies in.
        let is_blind = |point: &PathBuf| !point.is_dir() || eventless_filesystem(point).is_some();
        self.blind_spots = mounts.iter().map(|mount| mount.point.clone()).filter(is_blind).collect();
        self.mounts = mounts;
        true
    }
}
