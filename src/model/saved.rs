//! What is known of the files and folders that snapshots leave out. These types are stored, so their order is format.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::{digest::Digest, oid::Oid, state::SkipReason};
use crate::platform::sys::stamp::{FileId, Stamp};

/// Names one version of a file without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileVersionKey {
    pub file: FileId,
    pub size: u64,
    pub mtime: i64,
    pub ctime: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedVersion {
    pub stamp: Stamp,
    /// Why snapshots leave it out. `None` outside the project.
    pub reason: Option<SkipReason>,
    pub location: ContentLocation,
    pub class: Class,
    /// Unless this is `None`, its copy is sealed.
    pub secrecy: Secrecy,
}

/// How much it takes to make a file again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    #[default]
    Work,
    /// An agent's edit tool wrote it, so it is work wherever it is.
    Written,
    /// It is likely to be a tool's output.
    Incidental,
    /// It is proved to be a tool's output.
    Rebuildable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Secrecy {
    #[default]
    None,
    /// Secrets are often in such files. It is shown to a person who names it.
    Precaution,
    /// It is never shown.
    Secret,
}

/// Content in the rescue store. The digest is that of what is stored, sealed or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredCopy {
    pub digest: Digest,
    pub secrecy: Secrecy,
}

impl StoredCopy {
    pub fn plain(digest: Digest) -> Self {
        Self { digest, secrecy: Secrecy::None }
    }
}

/// Where a saved version's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ContentLocation {
    Stored(Digest),

    /// Git tracks it, and it is unchanged.
    Committed(Oid),
    /// It had no copy when it was recorded, for this reason. One that is made later is filed under the key.
    Keyed(FileVersionKey, NoCopyReason),
    /// Git tracks it through LFS, which has it under this SHA-256 hash.
    InLfs(Digest),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedFolder {
    pub stamp: Stamp,
    /// Why snapshots leave it out. `None` outside the project, and where it is only empty.
    pub reason: Option<SkipReason>,
    pub listing: Listing,
    pub class: Class,
}

/// How much a record knows of what is in a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listing {
    /// Whatever it lacks was not there, or is rebuildable.
    Followed,
    /// It is too big to follow, but all of it was saved for a call that names it.
    SavedForCall,
    /// It knows at most what a call has named, for this reason.
    Missing(NoCopyReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoCopyReason {
    Secret,
    Large,
    /// A folder that is too big to follow.
    Unfollowed,
    /// Its turn had not come.
    Pending,
    /// A call named it, and the hook's deadline came first.
    Late,
    NoRoom,
    Unreadable,
    /// Git tracks it through a filter, and has no copy here that wipsnap could read.
    Filtered,
    Expired,
    /// Git has deleted its objects, and no mirror has them.
    Collected,
    /// There is a copy, but not for the place where it is asked for.
    Confined,
    /// A database that was written while it was read.
    Busy,
    /// It had a hard link while a call threatened it, which went since the call did not remove it.
    Released,
    /// The rescue store does not look at it.
    Unseen(Option<SkipReason>),
    /// It was written to before its copy was finished.
    Overtaken,
    /// It was kept by moving it, and has been moved back.
    MovedBack,
    /// It had to be sealed, and there was no key.
    NoKey,
    /// Its snapshot has no record on this machine.
    Unrecorded,
}

impl FileVersionKey {
    pub fn of(stamp: Stamp) -> Self {
        Self { file: stamp.inode, size: stamp.size, mtime: stamp.mtime, ctime: Some(stamp.ctime) }
    }
}

impl fmt::Display for FileVersionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:x}-{:x}", u128::from(self.file), self.size, self.mtime)?;
        self.ctime.map_or(Ok(()), |ctime| write!(f, "-{ctime:x}"))
    }
}

impl SavedVersion {
    /// A version of which nothing has been kept, for this reason.
    pub fn without_copy(stamp: Stamp, reason: Option<SkipReason>, why: NoCopyReason) -> Self {
        let location = ContentLocation::Keyed(FileVersionKey::of(stamp), why);
        Self { stamp, reason, location, class: Class::Work, secrecy: Secrecy::None }
    }

    pub fn with_copy(self, StoredCopy { digest, secrecy }: StoredCopy) -> Self {
        Self { location: ContentLocation::Stored(digest), secrecy, ..self }
    }

    /// The copy that it had when it was recorded.
    pub fn copy(&self) -> Option<StoredCopy> {
        let ContentLocation::Stored(digest) = self.location else { return None };
        Some(StoredCopy { digest, secrecy: self.secrecy })
    }

    /// Why it had no copy when it was recorded.
    pub fn lacked_copy(&self) -> Option<NoCopyReason> {
        match self.location {
            ContentLocation::Keyed(_, reason) => Some(reason),
            _ => None,
        }
    }

    /// The key that a later copy is filed under, if it had none when it was recorded.
    pub fn key(&self) -> Option<FileVersionKey> {
        if let ContentLocation::Keyed(key, _) = self.location { Some(key) } else { None }
    }

    pub fn is_secret(&self) -> bool {
        self.secrecy == Secrecy::Secret
    }

    /// Whether git tracks it, and has it as it is.
    pub fn is_committed(&self) -> bool {
        use ContentLocation::{Committed, InLfs, Keyed};
        matches!(self.location, Committed(_) | InLfs(_) | Keyed(_, NoCopyReason::Filtered))
    }

    /// Whether the file with this stamp is this version, or a copy of it that was put back.
    pub fn is_like(&self, stamp: Stamp) -> bool {
        (self.stamp.size, self.stamp.mtime) == (stamp.size, stamp.mtime) && !stamp.is_dir()
    }

    /// As far as can be told without reading either.
    pub fn has_content_of(&self, other: &Self) -> bool {
        use ContentLocation::{Committed, Stored};
        match (self.location, other.location) {
            (Stored(_), Stored(_)) | (Committed(_), Committed(_)) => self.location == other.location,
            _ => self.is_like(other.stamp),
        }
    }
}

impl SavedFolder {
    pub fn is_followed(&self) -> bool {
        self.listing == Listing::Followed
    }
}

impl NoCopyReason {
    /// Why there is no copy, and what would have made one.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Secret => "it is a secret, and keep_secrets was off",
            Self::Unseen(Some(SkipReason::Secret)) => "it is a secret, of which the rescue store had no sealed copy",
            Self::Unrecorded => "only a rescue store keeps such files, and that was off or is on another machine",
            Self::Large => "it is larger than rescue_file_mb, and no copy of it was finished in time",
            Self::Unfollowed => "the folder is too big to follow, and is saved only for a command that names it",
            Self::Pending => "it had not been copied yet",
            Self::Late => "it could not be saved within hook_timeout_ms",
            Self::NoRoom => "there was no room within rescue_max_mb and min_free_mb",
            Self::Unreadable => "wipsnap could not read it",
            Self::Filtered => "git keeps it through a filter, so `git checkout` may still have it",
            Self::Expired => "its copy has expired, through `prune` or for lack of room",
            Self::Collected => "git has deleted its objects; the shadow store keeps them for keep_days",
            Self::Confined => "it is only ever written back to its own path",
            Self::Busy => "it is a database that was being written while it was read",
            Self::Released => "it was held only in case a call removed it",
            Self::Unseen(Some(SkipReason::TooLarge)) => "it was larger than max_file_kb",
            Self::Unseen(Some(SkipReason::Junk)) => "it is rebuildable, since only a tool makes such files",
            Self::Unseen(Some(SkipReason::Ignored)) => {
                "it was ignored, with `rescue` off or as a tool's output, which a `!` pattern in `rebuildable` prevents"
            }
            Self::Overtaken => "it was written to before its copy was finished",
            Self::MovedBack => "its copy has expired by being moved back to its place",
            Self::NoKey => "it has to be sealed, and no key could be read or made; set key_file to a place for one",
            Self::Unseen(Some(SkipReason::Runaway)) => "it was past max_changed_files or max_changed_mb",
            Self::Unseen(Some(SkipReason::Unreadable)) => "wipsnap was not allowed to read it",
            Self::Unseen(Some(SkipReason::Special | SkipReason::Unrepresentable)) => "git cannot store it",
            Self::Unseen(None) => {
                "it is outside the project, where a snapshot has only what its own call was seen to edit, replace or remove"
            }
        }
    }
}

impl From<io::Error> for NoCopyReason {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::NoRoom,
            _ if crate::platform::sys::resources::is_exhaustion(&error) => Self::Pending,
            _ => Self::Unreadable,
        }
    }
}
