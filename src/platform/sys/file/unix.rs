use std::{
    fs::{self, File, OpenOptions, Permissions, TryLockError},
    io::{self, Read},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};
pub use std::{
    fs::{remove_file, rename},
    os::unix::fs::{FileExt as FileAt, symlink},
};

use super::Bytes;
use crate::platform::sys::metadata::Metadata;

/// No other program can tell that a file is being kept open.
pub const CAN_HOLD_UNNOTICED: bool = true;

/// Opens a regular file for reading without following a final symlink or blocking on a FIFO.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    open_regular_with(path, libc::O_NOFOLLOW)
}

/// All of a file that is only ever replaced or added to. A large one is mapped, which spares copying it.
pub fn bytes_of(mut opened: &File) -> io::Result<Bytes> {
    if opened.metadata()?.len() < 256 << 10 {
        let mut bytes = Vec::new();
        return opened.read_to_end(&mut bytes).map(|_| Box::new(bytes) as Bytes);
    }
    // SAFETY: the bytes that such a file has now never change, and it never gets shorter.
    Ok(Box::new(unsafe { memmap2::Mmap::map(opened)? }))
}

/// As [`open_regular`], but a symlink is followed.
pub fn open_regular_target(path: &Path) -> io::Result<(File, Metadata)> {
    open_regular_with(path, 0)
}

/// Fills `buffer` with at most `limit` bytes of a file. If it still has its `expected` size, that is one system call.
pub fn read_up_to(file: &File, expected: u64, limit: u64, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.clear();
    // With room for one more byte, a read that stops at the expected size has met the end.
    buffer.reserve(expected.min(limit) as usize + 1);
    let count = rustix::io::retry_on_intr(|| rustix::io::read(file, rustix::buffer::spare_capacity(buffer)))? as u64;
    if count != expected {
        file.take(limit.saturating_sub(count)).read_to_end(buffer)?;
    }
    buffer.truncate(usize::try_from(limit).unwrap_or(usize::MAX));
    Ok(())
}

/// Options under which a new file gets these permission bits, less the umask.
pub fn options_with_mode(mode: u32) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(mode);
    options
}

/// The same for a temporary file or folder.
pub fn temporary_with_mode(mode: u32) -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(mode));
    builder
}

pub fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

pub fn set_mode_at(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Opens a file or a folder so that its mode and its time can be set.
pub fn open_for_stamping(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// Opens a file so that nobody else can, which only Windows allows.
pub fn open_alone(_: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A lock stops only those who ask for one too. Anybody can read and write the file.
pub fn try_lock(file: &File, is_shared: bool) -> Result<(), TryLockError> {
    if is_shared { file.try_lock_shared() } else { file.try_lock() }
}

pub fn unlock(file: &File) -> io::Result<()> {
    file.unlock()
}

/// Fails if this user may not write to `path`.
pub fn check_write_access(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

fn open_regular_with(path: &Path, flags: i32) -> io::Result<(File, Metadata)> {
    let file = OpenOptions::new().read(true).custom_flags(flags | libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(io::Error::other("it is not a regular file")) }
}

/// The bytes that an unprivileged user can still write to the filesystem that holds `path`.
pub fn free_space(path: &Path) -> Option<u64> {
    let stats = path.ancestors().find_map(|dir| rustix::fs::statvfs(dir).ok())?;
    // Some network and FUSE filesystems report no size at all.
    (stats.f_blocks > 0).then(|| stats.f_bavail.saturating_mul(stats.f_frsize))
}

/// The size of the filesystem that holds `path`.
pub fn total_space(path: &Path) -> Option<u64> {
    let stats = path.ancestors().find_map(|dir| rustix::fs::statvfs(dir).ok())?;
    Some(stats.f_blocks.saturating_mul(stats.f_frsize))
}

/// Gives the space of a part of `file` back, where the filesystem can. That part then reads as zeroes.
pub fn free_range(file: &File, range: std::ops::Range<u64>) {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{FallocateFlags, fallocate};
        let _ = fallocate(
            file,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            range.start,
            range.end - range.start,
        );
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, range);
}
