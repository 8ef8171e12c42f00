pub use std::fs::Metadata;
use std::{
    fs::{DirEntry, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
};

pub fn of(file: &File) -> io::Result<Metadata> {
    file.metadata()
}

/// Of whatever `path` leads to.
pub fn at(path: &Path) -> io::Result<Metadata> {
    path.metadata()
}

/// Of what is at `path` itself, which may be a link.
pub fn of_entry(path: &Path) -> io::Result<Metadata> {
    path.symlink_metadata()
}

/// As [`of_entry`], and quicker.
pub fn listed(entry: &DirEntry) -> io::Result<Metadata> {
    entry.metadata()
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

/// What tells it from the other files on its filesystem.
pub(in crate::platform::sys) fn number(metadata: &Metadata) -> u128 {
    metadata.ino().into()
}

/// Its type and permissions, as in `st_mode`.
pub(in crate::platform::sys) fn mode(metadata: &Metadata) -> u32 {
    metadata.mode()
}

/// When it was last written, and when it was last changed in any way, in nanoseconds since 1970.
pub(in crate::platform::sys) fn times(metadata: &Metadata) -> [i64; 2] {
    let nanos = |seconds: i64, nanos: i64| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
    [nanos(metadata.mtime(), metadata.mtime_nsec()), nanos(metadata.ctime(), metadata.ctime_nsec())]
}
