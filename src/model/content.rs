//! What is at one place at one moment, wherever its bytes are kept.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Class,
    digest::Digest,
    git_state::GitItem,
    location::Location,
    oid::Oid,
    saved::{ContentLocation, FileVersionKey, NoCopyReason, SavedFolder, SavedVersion},
    state::{BlobVersion, FileKind, SkipReason},
};
use crate::platform::sys::stamp::Stamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Absent,
    File(Version),
    /// Only empty folders, and those that snapshots leave out, are recorded.
    Folder(SavedFolder),
    Git(Arc<GitItem>),
    /// Nothing is known of what is there, for this reason, or because it is outside the project.
    Unseen(Option<SkipReason>),
}

/// One version of one file. Only storage and `history::Contents` tell the two kinds apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    Blob(BlobVersion),
    Saved(SavedVersion),
}

/// Stands for a version's bytes. Equal ids mean equal bytes, though equal bytes may have several ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ContentId {
    Blob(Oid),
    Digest(Digest),
    Key(FileVersionKey),
    Lfs(Digest),
}

impl Content {
    pub fn of_file(version: Option<Version>) -> Self {
        version.map_or(Self::Absent, Self::File)
    }

    pub fn file(&self) -> Option<Version> {
        if let Self::File(version) = self { Some(*version) } else { None }
    }

    pub fn git_item(&self) -> Option<&GitItem> {
        if let Self::Git(item) = self { Some(item) } else { None }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_))
    }

    pub fn is_unseen(&self) -> bool {
        matches!(self, Self::Unseen(_))
    }

    /// Whether it is a file of the kind that a snapshot takes.
    pub fn is_captured(&self) -> bool {
        self.file().is_some_and(|version| version.is_captured())
    }

    pub fn is_secret(&self) -> bool {
        self.skip_reason() == Some(SkipReason::Secret)
    }

    pub fn class(&self) -> Class {
        match self {
            Self::File(version) => version.saved().map_or(Class::Work, |it| it.class),
            Self::Folder(folder) => folder.class,
            Self::Absent | Self::Git(_) | Self::Unseen(_) => Class::Work,
        }
    }

    pub fn is_incidental(&self) -> bool {
        self.class() == Class::Incidental
    }

    /// Why snapshots leave it out, if a rule says so.
    pub fn skip_reason(&self) -> Option<SkipReason> {
        match self {
            Self::File(version) => version.skip_reason(),
            Self::Folder(folder) => folder.reason,
            Self::Unseen(reason) => *reason,
            Self::Absent | Self::Git(_) => None,
        }
    }
}

impl Version {
    /// The version that a snapshot would take of a file with this blob and `st_mode`.
    pub fn of_blob(blob: Oid, mode: u32) -> Self {
        Self::Blob(BlobVersion::of_file(blob, mode))
    }

    pub fn id(&self) -> ContentId {
        match *self {
            Self::Blob(version) => ContentId::Blob(version.blob),
            Self::Saved(version) => match version.location {
                ContentLocation::Stored(digest) => ContentId::Digest(digest),
                ContentLocation::Committed(blob) => ContentId::Blob(blob),
                ContentLocation::Keyed(key, _) => ContentId::Key(key),
                ContentLocation::InLfs(hash) => ContentId::Lfs(hash),
            },
        }
    }

    /// What git calls these bytes, if that is known without reading them.
    pub fn git_blob(&self) -> Option<Oid> {
        if let ContentId::Blob(blob) = self.id() { Some(blob) } else { None }
    }

    pub fn kind(&self) -> FileKind {
        match self {
            Self::Blob(version) => version.kind,
            Self::Saved(version) => FileKind::of_mode(version.stamp.mode),
        }
    }

    pub fn is_symlink(&self) -> bool {
        self.kind() == FileKind::Symlink
    }

    pub fn is_private(&self) -> bool {
        match self {
            Self::Blob(version) => version.private,
            Self::Saved(version) => FileKind::is_private(version.stamp.mode),
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Blob(version) => version.blob.0.is_empty_blob(),
            Self::Saved(version) => version.stamp.size == 0,
        }
    }

    /// Whether the rules take it into snapshots, as opposed to its being ignored, large, secret or outside.
    pub fn is_captured(&self) -> bool {
        matches!(self, Self::Blob(_))
    }

    /// What a snapshot's tree has for it, if it is one that they take.
    pub fn captured(&self) -> Option<BlobVersion> {
        if let Self::Blob(version) = self { Some(*version) } else { None }
    }

    pub fn skip_reason(&self) -> Option<SkipReason> {
        let saved = self.saved()?;
        if saved.is_secret() { Some(SkipReason::Secret) } else { saved.reason }
    }

    pub fn is_secret(&self) -> bool {
        self.skip_reason() == Some(SkipReason::Secret)
    }

    /// Whether git was known to have it as it is when it was recorded.
    pub fn is_committed(&self) -> bool {
        self.saved().is_some_and(SavedVersion::is_committed)
    }

    /// Its size, times and whole mode, where those were recorded.
    pub fn stamp(&self) -> Option<Stamp> {
        Some(self.saved()?.stamp)
    }

    pub fn has_mode_of(&self, other: &Self) -> bool {
        match (self.stamp(), other.stamp()) {
            (Some(own), Some(others)) => own.mode == others.mode,
            _ => (self.kind(), self.is_private()) == (other.kind(), other.is_private()),
        }
    }

    /// These bytes, with the permissions of `other`.
    pub fn with_mode_of(self, other: &Self) -> Self {
        match self {
            _ if self.has_mode_of(other) => self,
            Self::Blob(own) => Self::Blob(BlobVersion { kind: other.kind(), private: other.is_private(), ..own }),
            Self::Saved(own) => {
                let mode = other.stamp().map_or_else(|| other.kind().usual_mode(other.is_private()), |it| it.mode);
                Self::Saved(SavedVersion { stamp: Stamp { mode, ..own.stamp }, ..own })
            }
        }
    }

    /// These bytes, for their owner alone.
    pub fn made_private(self) -> Self {
        match self {
            _ if self.is_symlink() => self,
            Self::Blob(own) => Self::Blob(BlobVersion { private: true, ..own }),
            Self::Saved(own) => {
                Self::Saved(SavedVersion { stamp: Stamp { mode: own.stamp.mode & !0o077, ..own.stamp }, ..own })
            }
        }
    }

    fn saved(&self) -> Option<&SavedVersion> {
        if let Self::Saved(version) = self { Some(version) } else { None }
    }
}

/// A saved version's times and inode are no part of what it is.
impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Blob(version) => version.hash(state),
            Self::Saved(version) if version.is_secret() => version.stamp.identity().hash(state),
            Self::Saved(version) => (self.id(), version.stamp.mode).hash(state),
        }
    }
}

/// Something that is asked for, and of which there is no copy.
#[derive(Clone, Debug)]
pub struct NoCopy {
    pub at: Location,
    /// Why snapshots leave it out. `None` if it is none of their business.
    pub skip_reason: Option<SkipReason>,
    pub why: NoCopyReason,
}

impl NoCopy {
    pub fn of(at: &Location, content: &Content, why: NoCopyReason) -> Self {
        Self { at: at.clone(), skip_reason: content.skip_reason(), why }
    }

    /// What kind of thing it is, in a word.
    pub fn class(&self) -> &'static str {
        self.skip_reason.map_or(if self.at.is_outside() { "outside" } else { "git" }, SkipReason::name)
    }
}
