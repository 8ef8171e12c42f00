//! The records of the snapshots whose commits are older than records, and so cannot name them.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Timeline;
use crate::{
    model::{Digest, RecordId, Snapshot},
    platform::base::{
        error::is_damage,
        files::{self, Durability},
    },
};

pub const FIRST_FORMAT_WITH_RECORDS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Records {
    pub state: RecordId,
    pub base: RecordId,
    pub notes: Option<Digest>,
}

/// Each holds from its sequence number until the next one's.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct AddedRecords(pub Vec<(u64, Records)>);

impl AddedRecords {
    /// If they are damaged, the snapshots still give what they hold themselves.
    pub(super) fn of(timeline: &Timeline) -> Result<Self> {
        match Self::read(timeline) {
            Err(error) if is_damage(&error) => Ok(Self::default()),
            read => read,
        }
    }

    pub fn read(timeline: &Timeline) -> Result<Self> {
        Ok(files::read_packed(&timeline.state("records"))?.unwrap_or_default())
    }

    pub fn save(&self, timeline: &Timeline) -> Result<()> {
        files::write_packed(&timeline.state("records"), self, Durability::Synced)
    }

    pub(super) fn attach_to(&self, snapshot: &mut Snapshot) {
        if let Some((_, records)) = self.0[..self.0.partition_point(|(first, _)| *first <= snapshot.sequence)].last() {
            snapshot.state.record = Some(records.state);
            snapshot.base.state.record = Some(records.base);
            snapshot.notes = records.notes;
        }
    }
}
