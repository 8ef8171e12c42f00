use std::{
    fs::{self, DirBuilder, Metadata},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, lchown},
    path::Path,
    sync::LazyLock,
};

use super::Owner;

impl Owner {
    pub fn of(metadata: &Metadata) -> Self {
        Self { user: metadata.uid(), group: metadata.gid() }
    }

    /// The owner of `path`, if that is somebody else and this process is root.
    pub fn served_at(path: &Path) -> Option<Self> {
        let metadata = is_root().then(|| fs::metadata(path).ok())??;
        Some(Self::of(&metadata)).filter(|owner| !owner.is_this_user())
    }

    pub fn is_this_user(self) -> bool {
        self.user == this_user()
    }

    /// Hands over what is at `path`, without following a symlink.
    pub fn give(self, path: &Path) -> io::Result<()> {
        self.explain(lchown(path, Some(self.user), Some(self.group)))
    }

    /// Puts the result of a change of owner in words.
    pub fn explain(self, changed: io::Result<()>) -> io::Result<()> {
        match changed {
            // A user namespace has no number for that owner, and its root is not the machine's.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(io::Error::new(
                error.kind(),
                format!("it could not be left to its owner, user {}; run wipsnap as that user", self.user),
            )),
            changed => changed,
        }
    }
}

pub fn is_root() -> bool {
    this_user() == 0
}

fn this_user() -> u32 {
    static USER: LazyLock<u32> = LazyLock::new(|| rustix::process::geteuid().as_raw());
    *USER
}

pub(super) fn create_dir(dir: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().mode(mode).create(dir)
}

/// Closes a new folder, and all that is made in it, to other users. Here its mode has done that.
pub fn close_to_others(_: &Path) -> io::Result<()> {
    Ok(())
}
