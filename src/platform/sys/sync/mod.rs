//! Making writes survive a power cut.
//!
//! On Linux and Windows one call for each file does that. On macOS it only hands a file to the drive, whose cache is emptied by a second,
//! far slower call. That one covers all that was handed over before it, so a batch needs it once.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    path::{Path, PathBuf},
};

pub use self::system::*;
use super::file::open_regular;

/// Files and folders on one drive, which are all safe once [`Batch::finish`] has returned.
#[derive(Default)]
#[must_use]
pub struct Batch {
    last: Option<File>,
}

impl Batch {
    pub fn add(&mut self, file: File) -> io::Result<()> {
        system::hand_to_drive(&file)?;
        self.last = Some(file);
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        let Some(file) = self.last else { return Ok(()) };
        tracing::debug!("flushing the drive");
        system::flush_drive(&file)
    }
}

pub fn file(file: &File) -> io::Result<()> {
    let mut batch = Batch::default();
    batch.add(file.try_clone()?)?;
    batch.finish()
}

pub fn path(path: &Path) -> io::Result<()> {
    paths(std::iter::once(path))
}

pub fn paths<'a>(paths: impl Iterator<Item = &'a Path> + Clone) -> io::Result<()> {
    paths.clone().try_for_each(|path| open(path).map(|opened| start_writeback(&opened)))?;
    let mut batch = Batch::default();
    paths.into_iter().try_for_each(|path| batch.add(open(path)?))?;
    batch.finish()
}

/// Syncs the files at `paths`, and the folders that have or had them. What is gone, or is no file, is passed over.
pub fn entries(paths: &[PathBuf]) -> io::Result<()> {
    let folders =
        BTreeSet::from_iter(paths.iter().filter_map(|path| path.ancestors().skip(1).find(|dir| dir.is_dir())));
    let folders = || folders.iter().filter_map(|folder| open(folder).ok());
    if let Some(synced) = system::whole_filesystems(paths.len(), folders()) {
        return synced;
    }
    let files = || paths.iter().filter_map(|path| Some(open_regular(path).ok()?.0));
    files().for_each(|file| start_writeback(&file));
    let mut batch = Batch::default();
    files().chain(folders()).try_for_each(|opened| batch.add(opened))?;
    batch.finish()
}
