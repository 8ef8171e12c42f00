use std::{
    fs::File,
    io,
    os::windows::io::{AsRawHandle, HandleOrInvalid, OwnedHandle},
    path::Path,
};

use windows_sys::Win32::{
    Foundation::GENERIC_WRITE,
    Storage::FileSystem::{
        FILE_FLAG_BACKUP_SEMANTICS, FILE_READ_ATTRIBUTES, FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_SHARE_WRITE,
        ReOpenFile,
    },
};

use crate::platform::sys::win32::{self, Links, patiently};

pub fn start_writeback(_: &File) {}

pub fn open(path: &Path) -> io::Result<File> {
    win32::open(path, FILE_READ_ATTRIBUTES, Links::Follow)
}

/// Flushing takes the right to write. A file that is read-only has to go without, and NTFS journals its folders.
#[expect(clippy::disallowed_methods, reason = "this is the place for it")]
pub(super) fn hand_to_drive(file: &File) -> io::Result<()> {
    let metadata = file.metadata()?;
    let flush = || reopen_for_writing(file)?.sync_all();
    if metadata.is_dir() || metadata.permissions().readonly() { flush().or(Ok(())) } else { patiently(flush) }
}

fn reopen_for_writing(file: &File) -> io::Result<File> {
    let sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    // SAFETY: the handle is open, and what comes back is invalid or is a new one that nothing else owns.
    let handle = unsafe {
        let handle = ReOpenFile(file.as_raw_handle(), GENERIC_WRITE, sharing, FILE_FLAG_BACKUP_SEMANTICS);
        HandleOrInvalid::from_raw_handle(handle)
    };
    OwnedHandle::try_from(handle).map(File::from).map_err(|_| io::Error::last_os_error())
}

pub(super) fn flush_drive(_: &File) -> io::Result<()> {
    Ok(())
}

pub(super) fn whole_filesystems(_: usize, _: impl Iterator<Item = File>) -> Option<io::Result<()>> {
    None
}
