//! What is left to do after requests have been answered.

use anyhow::Result;

use crate::{
    model::Snapshot,
    storage::{store::Unsynced, timeline::Timeline},
};

pub struct Backlog {
    pub timeline: Timeline,
    /// The snapshots that nobody has looked at for losses yet.
    pub snapshots: Vec<Snapshot>,
    pub(super) unsynced: Unsynced,
    /// The newest snapshot that `unsynced` completes.
    pub(super) sequence: Option<u64>,
}

impl Backlog {
    pub(super) fn new(timeline: &Timeline) -> Self {
        Self { timeline: timeline.clone(), snapshots: Vec::new(), unsynced: Unsynced::default(), sequence: None }
    }

    pub fn is_empty(&self) -> bool {
        self.snapshots.is_empty() && self.unsynced.is_empty()
    }

    pub fn absorb(&mut self, later: Self) {
        self.snapshots.extend(later.snapshots);
        self.unsynced.absorb(later.unsynced);
        self.sequence = later.sequence.or(self.sequence);
    }

    /// Gets everything onto the disk.
    pub fn sync(&mut self) -> Result<()> {
        self.unsynced.sync()?;
        self.unsynced = Unsynced::default();
        if let Some(sequence) = self.sequence {
            self.timeline.mark_synced(sequence)?;
        }
        self.timeline.store.release_kept_packs()
    }
}
