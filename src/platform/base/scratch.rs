//! Files that hold no work: temporary ones, locks, links and caches.
//!
//! A temporary file is always in a folder of one fixed name. So debris is told by where it is, and
//! never by what it is called.

#![expect(clippy::disallowed_methods, reason = "this is the path for removing what holds no work")]

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use tempfile::NamedTempFile;

use super::error::IfPresent;
use crate::platform::sys::{file, owner};

pub const FOLDER: &str = ".wipsnap-tmp";

/// No live process keeps a temporary file untouched for this long.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// The place for temporary files that are to become files in `dir`, which must exist.
pub fn folder_in(dir: &Path) -> io::Result<PathBuf> {
    let folder = dir.join(FOLDER);
    fs::metadata(dir)?;
    owner::create_dirs(&folder, 0o700, &owner::inherit)?;
    Ok(folder)
}

/// A new owner-only file that can be renamed into `dir`. It is removed if it is dropped.
pub fn file_for(dir: &Path) -> io::Result<NamedTempFile> {
    let file = NamedTempFile::new_in(folder_in(dir)?)?;
    owner::inherit(file.path())?;
    Ok(file)
}

/// Removes a file that holds no work, if it is there.
pub fn discard(path: &Path) -> io::Result<()> {
    file::remove_file(path).if_present().map(drop)
}

/// Whether there is no temporary file for `dir`.
pub fn is_empty(dir: &Path) -> bool {
    fs::read_dir(dir.join(FOLDER)).map_or(true, |mut entries| entries.next().is_none())
}

/// Removes the temporary files for `dir` that are older than `age`. What resists is tried next time.
pub fn sweep(dir: &Path, age: Duration) {
    for entry in fs::read_dir(dir.join(FOLDER)).into_iter().flatten().flatten() {
        let path = entry.path();
        if age.is_zero() || is_older(&path, age) {
            let _ = discard(&path).or_else(|_| fs::remove_dir_all(&path));
        }
    }
}

/// Whether `path` is known to have been left alone for longer than `age`.
pub fn is_older(path: &Path, age: Duration) -> bool {
    let modified = path.symlink_metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|modified| modified.elapsed().is_ok_and(|elapsed| elapsed > age))
}
