//! How much of a timeline is known to be whole on the disk.
//!
//! A small file says up to which snapshot everything has been synced. It is written after the sync
//! and never synced itself, so it can only understate.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Timeline;
use crate::platform::{
    base::{clock, files, scratch},
    sys::{file::FileAt, identity},
};

#[derive(Serialize, Deserialize)]
pub struct SyncMarker {
    pub sequence: u64,
    /// Differs after a restart of the machine, which may have been a power cut.
    boot: String,
    /// When a recorder last relied on the timeline, even if it found nothing new to record.
    used: Timestamp,
}

impl SyncMarker {
    pub fn is_from_before_restart(&self) -> bool {
        self.boot != identity::boot_id()
    }
}

impl Timeline {
    pub fn sync_marker(&self) -> Option<SyncMarker> {
        files::read_json(&self.state("synced"))
    }

    pub fn mark_synced(&self, sequence: u64) -> Result<()> {
        let marker = serde_json::to_vec(&SyncMarker { sequence, boot: identity::boot_id(), used: clock::now() })?;
        Ok(files::open_private(&self.state("synced"))?.write_all_at(&marker, 0)?)
    }

    pub fn last_synced(&self) -> u64 {
        self.sync_marker().map_or(0, |marker| marker.sequence)
    }

    pub fn last_used(&self) -> Option<Timestamp> {
        self.sync_marker().map(|marker| marker.used)
    }

    /// Has whoever records next check everything that it builds on.
    pub fn request_full_check(&self) {
        let _ = files::open_private(&self.run("needs_check"));
    }

    /// Whether a full check was requested. The request is then withdrawn, and the caller must do the check.
    pub fn take_full_check_request(&self) -> bool {
        let request = self.run("needs_check");
        request.exists() && scratch::discard(&request).is_ok()
    }
}
