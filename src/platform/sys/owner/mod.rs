//! Keeping files their owner's when wipsnap runs as root.
//!
//! The rule: what root creates takes the owner of the folder that it is created in.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::{fs, io, path::Path};

use serde::{Deserialize, Serialize};

pub use self::system::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

/// Applies the rule to `path`, which was just created.
pub fn inherit(path: &Path) -> io::Result<()> {
    path.parent().and_then(Owner::served_at).map_or(Ok(()), |owner| owner.give(path))
}

/// Creates `dir` and the folders above it, and calls `finish` on each new one.
pub fn create_dirs(dir: &Path, mode: u32, finish: &dyn Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    let create = || system::create_dir(dir, mode);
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
