//! The record of one timeline's disk as it was last seen, which the next snapshot will name.
//!
//! It only saves work. Without it, the newest snapshot's record is compared with the disk again.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use bstr::BString;
use serde::{Deserialize, Serialize};

use super::spool::Deed;
use crate::{
    model::{Digest, FileVersionKey, Location, RecordId},
    platform::{
        base::{
            error::is_damage,
            files::{self, Durability},
        },
        sys::stamp::Identity,
    },
    storage::timeline::Timeline,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Present {
    /// `None` until the disk has been looked at.
    pub record: Option<RecordId>,
    /// The record of the snapshot that was the newest when this was written.
    pub since: Option<RecordId>,
    pub awaited: Option<Awaited>,
    /// The files that have a hard link in the store for as long as a call runs.
    pub linked: BTreeMap<FileVersionKey, Location>,
    /// The files that `run --everywhere` has kept and that may still change, each as it was then.
    pub caught: BTreeMap<Location, (Deed, Identity)>,
    /// Copies have been deleted that the record may name.
    pub needs_check: bool,
    /// The path of the key that its files were last sealed with, and what was there.
    pub key: Option<(BString, Identity)>,
}

/// What the next snapshot has to be told.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Awaited {
    pub sequence: u64,
    /// The record before the first change that no snapshot has.
    pub base: Option<RecordId>,
    pub notes: Option<Digest>,
    pub urgency: Urgency,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Urgency {
    /// Nothing calls for a snapshot.
    #[default]
    None,
    /// Files have changed as programs change them all the time.
    Quiet,
    /// Something was destroyed.
    Notable,
}

impl Present {
    pub fn file_of(timeline: &Timeline) -> PathBuf {
        timeline.cache("present")
    }

    /// One that is missing or damaged knows nothing.
    pub fn of(timeline: &Timeline) -> Result<Self> {
        match files::read_packed(&Self::file_of(timeline)) {
            Err(error) if is_damage(&error) => Ok(Self::default()),
            read => read.map(Option::unwrap_or_default),
        }
    }

    /// The caller holds the timeline's lock.
    pub fn save(&self, timeline: &Timeline) -> Result<()> {
        files::write_packed(&Self::file_of(timeline), self, Durability::Cached)
    }

    /// Has the next scan copy again what is on the disk and has lost its copy. The caller holds the timeline's lock.
    pub fn request_check(timeline: &Timeline) -> Result<()> {
        let present = Self::of(timeline)?;
        if present.record.is_none() { Ok(()) } else { Self { needs_check: true, ..present }.save(timeline) }
    }

    /// Whether it is what came of `newest`, the record of the newest snapshot. A power cut can leave it behind.
    pub fn follows(&self, newest: Option<RecordId>) -> bool {
        newest.is_none() || self.record == newest || self.since == newest
    }
}
