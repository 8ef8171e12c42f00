//! What a record says of each place. These types are stored, so their order is format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    model::{Class, Content, Digest, Location, SavedFolder, SavedVersion, SkipReason, Version},
    platform::sys::stamp::Stamp,
};

/// A whole record, in memory.
pub type Entries = BTreeMap<Location, Entry>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    File(SavedFile),
    Folder(SavedFolder),
    /// Nothing is there, in a place that is looked at only while a call names it.
    Gone,
    /// What was saved here is still on the disk, but the rules have come to pass it over.
    PassedOver(Option<SkipReason>),
    /// It stands at the top of the project, where no file can.
    Git(GitEntry),
    /// Something is there of which nothing is kept, and which is named when it goes.
    Unkept(Unkept),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Unkept {
    /// A folder that is proved to be so.
    Rebuildable,
    /// An incidental file that the budget for those has no room for.
    OverBudget(Stamp),
    /// An incidental folder with too many entries to follow, as it was when they were counted.
    TooMany(Stamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedFile {
    pub version: SavedVersion,
    /// When the file came to be, under any name and in any version, on the clock of file times.
    pub born: i64,
    /// It was as new as the moment it was read, so a write may have left the stamp alone.
    pub is_racy: bool,
    /// It is in the record only while a call names it.
    pub is_for_call: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GitEntry {
    /// The states of the project's repositories, as one stored list.
    pub repositories: Option<Digest>,
    /// The index of the project's own.
    pub index: Option<Digest>,
}

impl Entry {
    pub fn content(&self) -> Content {
        match *self {
            Self::File(file) => Content::File(Version::Saved(file.version)),
            Self::Folder(folder) => Content::Folder(folder),
            Self::Gone | Self::Git(_) => Content::Absent,
            Self::PassedOver(reason) => Content::Unseen(reason),
            Self::Unkept(Unkept::Rebuildable) => Content::Unseen(Some(SkipReason::Junk)),
            Self::Unkept(_) => Content::Unseen(Some(SkipReason::Ignored)),
        }
    }

    pub fn file(&self) -> Option<&SavedFile> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    pub fn version(&self) -> Option<SavedVersion> {
        Some(self.file()?.version)
    }

    pub fn stamp(&self) -> Option<Stamp> {
        match self {
            Self::File(file) => Some(file.version.stamp),
            Self::Folder(folder) => Some(folder.stamp),
            Self::Gone | Self::PassedOver(_) | Self::Git(_) | Self::Unkept(_) => None,
        }
    }

    /// Whether it is a folder of which only what a call names is looked at.
    pub fn is_unfollowed(&self) -> bool {
        self.unfollowed_at().is_some()
    }

    /// The stamp of such a folder when it was found to be so.
    pub fn unfollowed_at(&self) -> Option<Stamp> {
        match self {
            Self::Folder(folder) if !folder.is_followed() => Some(folder.stamp),
            Self::Unkept(Unkept::TooMany(stamp)) => Some(*stamp),
            _ => None,
        }
    }

    pub fn class(&self) -> Class {
        self.content().class()
    }
}

/// The files and folders of `entries` at and beneath `top`.
pub fn entries_within<'a>(entries: &'a Entries, top: &'a Location) -> impl Iterator<Item = (&'a Location, &'a Entry)> {
    let alike = entries.range(top..).take_while(|(at, _)| top.is_root() || at.as_bytes().starts_with(top.as_bytes()));
    alike.filter(|(at, _)| at.is_within(top) && !at.is_root())
}
