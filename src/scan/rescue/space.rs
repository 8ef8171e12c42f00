//! Opening the rescue store for writing, once there is room for what is coming.

use std::sync::Arc;

use anyhow::Result;

use crate::storage::saved::{ChunkStore, ChunkWriter, LAST_RESERVE_BYTES, Terms};

/// How many bytes are lacking.
#[derive(Clone, Copy)]
pub struct Shortage {
    /// Freeing less is of no use.
    pub least: u64,
    pub bytes: u64,
}

/// Has old versions give way in a store with this budget. Which of them may is for a higher layer to say.
pub type MakeRoom = Arc<dyn Fn(Shortage, u64) + Send + Sync>;

#[derive(Clone)]
pub struct Space {
    pub chunks: ChunkStore,
    pub terms: Terms,
    pub make_room: Option<MakeRoom>,
}

impl Space {
    /// A writer for files of these sizes, which take less if they share chunks.
    pub fn writer_for(&self, sizes: impl Iterator<Item = u64>) -> Result<ChunkWriter> {
        self.make_room_for(sizes.map(|size| [size; 2]));
        ChunkWriter::open(&self.chunks, &self.terms)
    }

    /// A writer for what is about to go, or has gone. That may use the space that all else leaves free, since a full disk
    /// is just when files are deleted.
    pub fn writer_for_last_copies(&self) -> Result<ChunkWriter> {
        let min_free_bytes = self.terms.min_free_bytes.min(LAST_RESERVE_BYTES);
        ChunkWriter::open(&self.chunks, &Terms { min_free_bytes, ..self.terms.clone() })
    }

    /// Each file comes with what it takes of the budget, and what of the disk.
    pub fn make_room_for(&self, files: impl Iterator<Item = [u64; 2]>) {
        /// Chunks are rounded up to whole blocks.
        const OVERHEAD_SHARE: u64 = 12;
        let mut files = Vec::from_iter(files.filter(|[size, _]| *size <= self.terms.max_bytes));
        let Some(make_room) = self.make_room.as_ref().filter(|_| !files.is_empty()) else { return };
        files.sort_unstable();
        let (room, mut taken) = (self.terms.room_in(&self.chunks), [0; 2]);
        let mut lacking = files.into_iter().filter_map(|sizes| {
            taken = [0, 1].map(|side| taken[side] + sizes[side] + sizes[side] / OVERHEAD_SHARE);
            [0, 1].into_iter().map(|side| taken[side].saturating_sub(room[side])).max().filter(|bytes| *bytes > 0)
        });
        if let Some(least) = lacking.next() {
            make_room(Shortage { least, bytes: lacking.last().unwrap_or(least) }, self.terms.max_bytes);
        }
    }
}
