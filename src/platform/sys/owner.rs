//! Keeping files their owner's when wipsnap runs as root.
//!
//! The rule: what root creates takes the owner of the folder that it is created in.

use std::{
    fs::{self, DirBuilder, Metadata},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, lchown},
    path::Path,
    sync::LazyLock,
};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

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

/// Applies the rule to `path`, which was just created.
pub fn inherit(path: &Path) -> io::Result<()> {
    path.parent().and_then(Owner::served_at).map_or(Ok(()), |owner| owner.give(path))
}

/// Creates `dir` and the folders above it, and calls `finish` on each new one.
pub fn create_dirs(dir: &Path, mode: u32, finish: &dyn Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    let create = || DirBuilder::new().mode(mode).create(dir);
    let created = match (create(), dir.parent()) {
        (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => {
            create_dirs(parent, mode, finish).and_then(|()| create())
        }
        (created, _) => created,
    };
    match created {
        // A folder that cannot be handed over would lock its owner out.
        Ok(()) => finish(dir).inspect_err(|_| drop(fs::remove_dir(dir))),
        Err(_) if dir.is_dir() => Ok(()),
        Err(error) => Err(error),
    }
}
