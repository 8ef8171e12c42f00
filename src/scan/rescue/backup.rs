//! Copying large files while they are still on the disk, since neither holding nor linking one survives a write to it.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::space::Space;
use crate::{
    model::{NoCopyReason, SavedVersion},
    platform::sys::file,
    storage::saved::{KeyedCopy, OpenVersion},
};

pub const MAX_BACKUP_BYTES: u64 = 1 << 30;
/// A reader that asks whether a copy is being made takes its turn for less than this.
const GLANCE: Duration = Duration::from_millis(20);

/// What a second copy of a large file leaves free on the disk that has `path`.
pub fn reserve_on_disk(path: &Path) -> u64 {
    file::total_space(path).unwrap_or(0) / 10
}

/// The large files that are to get a copy, smallest first.
pub struct Backups {
    space: Space,
    files: Vec<(PathBuf, SavedVersion)>,
}

impl Backups {
    /// Those of `large` that are within the limits, and have no copy yet. `None` if there are none.
    pub(super) fn among(mut large: Vec<(PathBuf, SavedVersion)>, space: &Space) -> Option<Self> {
        large.sort_by_key(|(_, version)| version.stamp.size);
        let (chunks, mut total) = (&space.chunks, 0);
        large.retain(|(_, version)| {
            total += version.stamp.size;
            let is_within_limits = version.stamp.size <= MAX_BACKUP_BYTES && total <= space.terms.max_bytes / 2;
            let has_just_failed = |key| chunks.failure_of(key).is_some_and(|(_, is_recent)| is_recent);
            is_within_limits
                && version.key().is_some_and(|key| chunks.copy_under(key).is_none() && !has_just_failed(key))
        });
        (!large.is_empty()).then(|| {
            let mut space = space.clone();

            space.terms.min_free_bytes = space.terms.min_free_bytes.max(reserve_on_disk(&space.chunks.dir));
            Self { space, files: large }
        })
    }

    /// Stops where another process is at work, since that goes on in the same order.
    pub fn run(self) -> Result<()> {
        self.run_until(None)
    }

    /// Copies what can be done in a moment, for a call that is about to begin.
    pub(super) fn run_briefly(mut self, deadline: Option<Instant>) -> Result<()> {
        const MAX_BYTES: u64 = 256 << 20;
        const MAX_WAIT: Duration = Duration::from_secs(2);
        self.files.retain(|(_, version)| version.stamp.size <= MAX_BYTES);
        self.run_until(deadline.into_iter().chain([Instant::now() + MAX_WAIT]).min())
    }

    fn run_until(self, deadline: Option<Instant>) -> Result<()> {
        let chunks = &self.space.chunks;
        for (path, version) in &self.files {
            let Some(opened) = OpenVersion::open(path, *version).ok().flatten() else { continue };
            // A file that is being written to is given up at once, and tried again when it rests.
            let opened = OpenVersion { edges: None, ..opened };
            let patience = deadline.map_or(GLANCE, |deadline| deadline.saturating_duration_since(Instant::now()));
            let Some(_turn) = chunks.turn_to_copy(opened.key, path, patience)? else { break };
            if !opened.is_intact() || matches!(chunks.copy_under(opened.key), Some(KeyedCopy::Stored(_))) {
                continue;
            }
            let mut writer = self.space.writer_for([opened.key.size].into_iter())?;
            writer.deadline = deadline;
            match if writer.has_room_for(opened.key.size) {
                writer.store_version(&opened)
            } else {
                Err(NoCopyReason::NoRoom)
            } {
                Ok(copy) => writer.commit().and_then(|()| chunks.file_under_keys(&[(opened.key, copy)]))?,
                Err(NoCopyReason::Late) => break,
                Err(NoCopyReason::Overtaken) => {}
                Err(why) => chunks.note_failure(opened.key, why)?,
            }
        }
        Ok(())
    }
}
