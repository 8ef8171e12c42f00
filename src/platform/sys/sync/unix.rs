use std::{fs::File, io, path::Path};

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

/// Opens a file or a folder for a [`Batch`](super::Batch).
pub fn open(path: &Path) -> io::Result<File> {
    File::open(path)
}

pub(super) fn hand_to_drive(file: &File) -> io::Result<()> {
    match rustix::io::retry_on_intr(|| rustix::fs::fsync(file)) {
        // Some network filesystems cannot sync a folder, and have it on the server already.
        Err(Errno::INVAL | Errno::NOTSUP) if file.metadata()?.is_dir() => Ok(()),
        synced => Ok(synced?),
    }
}

pub(super) fn flush_drive(_file: &File) -> io::Result<()> {
    #[cfg(target_os = "macos")]
    match rustix::io::retry_on_intr(|| rustix::fs::fcntl_fullfsync(_file)) {
        // On SMB, for one, `fsync` is all that there is.
        Err(Errno::INVAL | Errno::NOTSUP | Errno::NOTTY) => {}
        flushed => flushed?,
    }
    Ok(())
}

/// Past a few hundred files, one call for each filesystem is far quicker, whatever else has to be written.
#[cfg(target_os = "linux")]
pub(super) fn whole_filesystems(files: usize, folders: impl Iterator<Item = File>) -> Option<io::Result<()>> {
    use std::{collections::BTreeSet, os::unix::fs::MetadataExt};
    let mut devices = BTreeSet::new();
    let mut tops = folders.filter(|folder| folder.metadata().is_ok_and(|it| devices.insert(it.dev())));
    (files > 256).then(|| tops.try_for_each(|folder| Ok(rustix::fs::syncfs(folder)?)))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn whole_filesystems(_: usize, _: impl Iterator<Item = File>) -> Option<io::Result<()>> {
    None
}
