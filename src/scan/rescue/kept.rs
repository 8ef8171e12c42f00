//! One version of a precious file, and what became of it. These types are stored, so their order is format.

use std::{fmt, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Oid, RepoPathBuf, SkipReason},
    platform::sys::stamp::Stamp,
};

/// The blake3 hash of some content.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

/// Names one version of a file without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ticket(u64, u64, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kept {
    pub stamp: Stamp,
    /// Why snapshots leave it out. `None` outside the project.
    pub reason: Option<SkipReason>,
    pub backing: Backing,
    /// When the file came to be, under any name and in any version, on the clock of file times.
    pub born: i64,
    /// The number of the first snapshot after this version was seen.
    pub step: u64,
    pub seen: Timestamp,
    /// It was as new as the moment it was read, so a write may have left the stamp alone.
    pub is_racy: bool,
}

/// Where a version's content is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backing {
    /// A folder has none.
    Folder,
    Stored(Digest),
    Encrypted(Digest),
    /// Under its ticket, if anyone saw to that before it went.
    Parked,
    /// Git tracks it, and it is unchanged.
    InGit(Oid),
    Missing(Gap),
}

/// Why there is no copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gap {
    Secret,
    Large,
    /// A folder that is too big to follow.
    Unfollowed,
    /// Its turn had not come, or it was being written.
    Pending,
    /// A call named it, and the hook's deadline came first.
    Late,
    NoRoom,
    Unreadable,
    /// Git tracks it through a filter, such as LFS.
    Filtered,
    Expired,
    /// Git has deleted its objects, and no mirror has them.
    Collected,
    /// There is a copy, but not for the place where it is asked for.
    Confined,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turnover {
    pub path: RepoPathBuf,
    pub before: Option<Kept>,
    pub after: Option<Kept>,
    pub fate: Fate,
    /// It was made in the turn that ended it, or is a temporary file.
    pub is_scratch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// It changed or went, as files do.
    Changed,
    /// It is still there, under another name or where snapshots see it.
    Moved,
    /// A call edited it by name, or it shrank by half, or git put its own version in its place.
    Edited,
    /// A call wrote it anew by name.
    Replaced,
    /// A call removed it by name, and another file has taken its place. `sed -i` does that too.
    Remade,
    Deleted,
}

impl Digest {
    pub fn of(content: &[u8]) -> Self {
        Self(blake3::hash(content).into())
    }

    pub fn of_stream(source: impl io::Read) -> io::Result<Self> {
        Ok(Self(blake3::Hasher::new().update_reader(source)?.finalize().into()))
    }

    pub fn from_hex(hex: impl AsRef<[u8]>) -> Option<Self> {
        blake3::Hash::from_hex(hex).ok().map(|hash| Self(hash.into()))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl Ticket {
    pub fn of(stamp: Stamp) -> Self {
        Self(stamp.inode, stamp.size, stamp.mtime)
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:x}-{:x}", self.0, self.1, self.2)
    }
}

impl Kept {
    pub fn is_secret(&self) -> bool {
        matches!(self.backing, Backing::Encrypted(_) | Backing::Missing(Gap::Secret))
            || self.reason == Some(SkipReason::Secret)
    }

    /// Whether it is a folder of which only what a call names is looked at.
    pub fn is_unfollowed(&self) -> bool {
        self.stamp.is_dir() && matches!(self.backing, Backing::Missing(Gap::Unfollowed | Gap::Late))
    }

    /// Whether the file with this stamp is this version, or a copy of it that was put back.
    pub fn is_like(&self, stamp: Stamp) -> bool {
        let have_one_time = self.stamp.mtime == stamp.mtime || stamp.is_symlink();
        (self.stamp.is_dir() && stamp.is_dir()) || (self.stamp.size == stamp.size && have_one_time)
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        match (self.backing, other.backing) {
            (Backing::Stored(own), Backing::Stored(others)) => own == others,
            _ => self.is_like(other.stamp),
        }
    }
}

impl Gap {
    /// Why there is no copy, and what would have made one.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Secret => "it is a secret, and those are kept only with keep_secrets",
            Self::Large => "it is larger than rescue_file_mb, and was not held by a watcher or saved for a command",
            Self::Unfollowed => "the folder is too big to follow, and is saved only for a command that names it",
            Self::Pending => "it had not been copied yet",
            Self::Late => "it could not be saved within hook_timeout_ms",
            Self::NoRoom => "there was no room within rescue_max_mb and min_free_mb",
            Self::Unreadable => "wipsnap could not read it",
            Self::Filtered => "git keeps it through a filter such as LFS, so `git checkout` may still have it",
            Self::Expired => "its copy is gone, as after keep_days or `prune --path`",
            Self::Confined => "it is only ever written back to its own path",
            Self::Collected => "git has deleted its objects; the shadow store keeps them for keep_days",
        }
    }
}

impl Fate {
    /// Whether it is worth a snapshot and a row.
    pub fn is_notable(self) -> bool {
        !matches!(self, Self::Changed | Self::Moved)
    }
}
