//! Opening and linking files, and asking a filesystem about itself.

pub use std::os::unix::fs::{FileExt as FileAt, symlink};
use std::{
    fs::{File, Metadata, OpenOptions, Permissions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

/// Opens a regular file for reading without following a final symlink or blocking on a FIFO.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    open_regular_with(path, libc::O_NOFOLLOW)
}

/// As [`open_regular`], but a symlink is followed.
pub fn open_regular_target(path: &Path) -> io::Result<(File, Metadata)> {
    open_regular_with(path, 0)
}

/// Options under which a new file gets these permission bits, less the umask.
pub fn options_with_mode(mode: u32) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(mode);
    options
}

pub fn permissions(mode: u32) -> Permissions {
    Permissions::from_mode(mode)
}

/// How many names the file has.
pub fn link_count(metadata: &Metadata) -> u64 {
    metadata.nlink()
}

/// The number of the filesystem that the file is on.
pub fn device(metadata: &Metadata) -> u64 {
    metadata.dev()
}

/// The space that the file takes, which is less than its size if it has holes.
pub fn bytes_on_disk(metadata: &Metadata) -> u64 {
    metadata.blocks() * 512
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
