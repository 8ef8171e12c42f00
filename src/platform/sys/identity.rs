//! Telling directories apart by more than their paths.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::Path,
    time::UNIX_EPOCH,
};

use serde::{Deserialize, Serialize};

/// One directory, under whatever name. It survives a rename, but not a copy or a rebuild.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirId {
    /// It may change when the filesystem is mounted again.
    pub device: u64,
    pub inode: u64,
    /// Inode numbers are used again, so without this the id proves nothing at another path.
    pub born: Option<i64>,
}

impl DirId {
    /// `None` if there is no directory at `path`.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = fs::symlink_metadata(path).ok().filter(Metadata::is_dir)?;
        Some(Self { device: metadata.dev(), inode: metadata.ino(), born: birth(&metadata) })
    }

    /// Whether this is `other`, or would be if its filesystem had kept its device number.
    pub fn is_same_but_for_device(self, other: Self) -> bool {
        self.born.is_some() && (self.inode, self.born) == (other.inode, other.born)
    }
}

/// When a file was created, in nanoseconds since 1970, if its filesystem keeps that.
pub fn birth(metadata: &Metadata) -> Option<i64> {
    let since_1970 = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    i64::try_from(since_1970.as_nanos()).ok().filter(|nanos| *nanos > 0)
}

/// Differs after each start of the machine. It is empty where the system has none.
#[cfg(target_os = "linux")]
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

#[cfg(target_os = "macos")]
pub fn boot_id() -> String {
    let mut id = [0_u8; 64];
    let mut length = id.len();
    // SAFETY: the name ends in a NUL, and the kernel writes at most `length` bytes to `id`.
    unsafe {
        libc::sysctlbyname(
            c"kern.bootsessionuuid".as_ptr(),
            id.as_mut_ptr().cast(),
            &mut length,
            std::ptr::null_mut(),
            0,
        )
    };
    String::from_utf8_lossy(&id).trim_end_matches('\0').to_owned()
}
