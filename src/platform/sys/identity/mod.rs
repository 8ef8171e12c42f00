//! Telling directories apart by more than their paths.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::{path::Path, time::UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub use self::system::*;
use super::metadata::{self, Metadata};

/// One directory, under whatever name. It survives a rename, but not a copy or a rebuild.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirId {
    /// It may change when the filesystem is mounted again.
    pub device: u64,
    pub inode: u64,
    /// Tells it from an earlier one with the same number. Without this, the id proves nothing at another path.
    pub born: Option<i64>,
}

impl DirId {
    /// `None` if there is no directory at `path`.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = metadata::of_entry(path).ok().filter(|it| it.is_dir())?;
        let number = metadata::number(&metadata);
        let inode = number as u64 ^ (number >> 64) as u64;
        Some(Self { device: metadata::device(&metadata), inode, born: system::generation(&metadata) })
    }

    /// Whether this is `other`, or would be if its filesystem had kept its device number.
    pub fn is_same_but_for_device(self, other: Self) -> bool {
        self.born.is_some() && !self.is_other_than(other)
    }

    /// Whether this cannot be `other`, whatever has become of the device's number.
    pub fn is_other_than(self, other: Self) -> bool {
        (self.inode, self.born) != (other.inode, other.born)
    }
}

/// When a file was created, in nanoseconds since 1970, if its filesystem keeps that.
pub fn birth(metadata: &Metadata) -> Option<i64> {
    let since_1970 = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    i64::try_from(since_1970.as_nanos()).ok().filter(|nanos| *nanos > 0)
}
