//! The stamp that tells whether a file has changed.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::metadata::{self, Metadata};

const NANOS: i64 = 1_000_000_000;

/// What `stat` says about a file. An equal stamp means equal content, unless it [is racy](Self::is_racy).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    #[serde(with = "postcard::fixint::le")]
    pub mtime: i64,
    #[serde(with = "postcard::fixint::le")]
    pub ctime: i64,
    pub inode: FileId,
    pub mode: u32,
}

/// Tells a file from the others on its filesystem. Some systems need 128 bits for that.
///
/// It is in two halves so that a stamp needs no padding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "u128", into = "u128")]
pub struct FileId([u64; 2]);

/// A file's id, its size and the time of its last write.
pub type Identity = (FileId, u64, i64);

impl From<u128> for FileId {
    fn from(number: u128) -> Self {
        Self([(number >> 64) as u64, number as u64])
    }
}

impl From<FileId> for u128 {
    fn from(FileId([high, low]): FileId) -> Self {
        Self::from(high) << 64 | Self::from(low)
    }
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let [mtime, ctime] = metadata::times(metadata);
        let (inode, mode) = (metadata::number(metadata).into(), metadata::mode(metadata));
        Self { size: metadata.len(), mtime, ctime, inode, mode }
    }

    /// The stamp of whatever `path` leads to, if anything.
    pub fn at(path: &Path) -> Option<Self> {
        metadata::at(path).ok().as_ref().map(Self::of)
    }

    /// Whether a write at `floor` or later could leave this stamp as it is.
    pub fn is_racy(&self, floor: i64) -> bool {
        // Whole seconds betray a filesystem with coarse times; FAT's steps are two seconds.
        let granularity = if self.ctime % NANOS == 0 { 2 * NANOS } else { 0 };
        self.ctime.saturating_add(granularity) >= floor
    }

    /// What stays the same when a file is renamed or linked, and not when it is written.
    pub fn identity(&self) -> Identity {
        (self.inode, self.size, self.mtime)
    }

    /// The stamp of what is at `path` itself, if anything is.
    pub fn of_entry(path: &Path) -> Option<Self> {
        metadata::of_entry(path).ok().as_ref().map(Self::of)
    }

    pub fn modified(&self) -> std::time::SystemTime {
        let distance = std::time::Duration::from_nanos(self.mtime.unsigned_abs());
        if self.mtime < 0 { std::time::UNIX_EPOCH - distance } else { std::time::UNIX_EPOCH + distance }
    }

    /// The stamp of a directory that was not looked at.
    pub fn of_any_dir() -> Self {
        Self { mode: 0o040_000, ..Self::default() }
    }

    pub fn is_dir(&self) -> bool {
        self.mode & 0o170_000 == 0o040_000
    }

    pub fn is_regular(&self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }

    pub fn is_symlink(&self) -> bool {
        self.mode & 0o170_000 == 0o120_000
    }
}
