//! Making writes survive a power cut.
//!
//! On Linux `fsync` does that. On macOS it only hands a file to the drive, whose cache is emptied by a second,
//! far slower call. That one covers all that was handed over before it, so a batch needs it once.

use std::path::PathBuf;
use std::{collections::BTreeSet, fs::File, io, path::Path};

use rustix::io::Errno;

/// Starts writing `file` out without waiting, so that many files share one journal commit.
pub fn start_writeback(file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: the descriptor is open for the whole call, which takes no pointers.
    unsafe {
        libc::sync_file_range(std::os::fd::AsRawFd::as_raw_fd(file), 0, 0, libc::SYNC_FILE_RANGE_WRITE);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

/// Files and folders on one drive, which are all safe once [`Batch::finish`] has returned.
#[derive(Default)]
#[must_use]
pub struct Batch {
    last: Option<File>,
}

impl Batch {
    pub fn add(&mut self, file: File) -> io::Result<()> {
        match rustix::io::retry_on_intr(|| rustix::fs::fsync(&file)) {
            // Some network filesystems cannot sync a folder, and have it on the server already.
            Err(Errno::INVAL | Errno::NOTSUP) if file.metadata()?.is_dir() => {}
            synced => synced?,
        }
        self.last = Some(file);
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        let Some(_file) = self.last else { return Ok(()) };
        tracing::debug!("flushing the drive");
        #[cfg(target_os = "macos")]
        match rustix::io::retry_on_intr(|| rustix::fs::fcntl_fullfsync(&_file)) {
            // On SMB, for one, `fsync` is all that there is.
            Err(Errno::INVAL | Errno::NOTSUP | Errno::NOTTY) => {}
            flushed => flushed?,
        }
        Ok(())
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
    paths.clone().try_for_each(|path| File::open(path).map(|opened| start_writeback(&opened)))?;
    let mut batch = Batch::default();
    paths.into_iter().try_for_each(|path| batch.add(File::open(path)?))?;
    batch.finish()
}

/// Syncs the files at `paths`, and the folders that have or had them. What is gone, or is no file, is passed over.
pub fn entries(paths: &[PathBuf]) -> io::Result<()> {
    let folders =
        BTreeSet::from_iter(paths.iter().filter_map(|path| path.ancestors().skip(1).find(|dir| dir.is_dir())));
    let folders = || folders.iter().filter_map(|folder| File::open(folder).ok());
    // Past a few hundred, one call for each filesystem is far quicker, whatever else has to be written.
    #[cfg(target_os = "linux")]
    if paths.len() > 256 {
        let mut devices = BTreeSet::new();
        let mut tops =
            folders().filter(|folder| folder.metadata().is_ok_and(|it| devices.insert(super::file::device(&it))));
        return tops.try_for_each(|folder| Ok(rustix::fs::syncfs(folder)?));
    }
    let files = || paths.iter().filter_map(|path| Some(super::file::open_regular(path).ok()?.0));
    files().for_each(|file| start_writeback(&file));
    let mut batch = Batch::default();
    files().chain(folders()).try_for_each(|opened| batch.add(opened))?;
    batch.finish()
}
