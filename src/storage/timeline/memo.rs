//! Three numbers for each snapshot, remembered so that a listing need not work them out again.
//!
//! A record has a fixed place and a checksum, so any process may read or write one at any time, and
//! a damaged file costs only the time to recompute it.

use std::fs::File;

use super::Timeline;
use crate::{
    model::{Oid, Snapshot, TimelineId},
    platform::{base::files, sys::file::FileAt},
};

const RECORD_BYTES: usize = 16;

pub struct Memo {
    /// `None` if the store cannot be written.
    file: Option<File>,
    timeline: TimelineId,
}

impl Memo {
    pub fn open(timeline: Option<&Timeline>, name: &str) -> Self {
        let file = timeline.and_then(|timeline| files::open_private(&timeline.cache(name)).ok());
        Self { file, timeline: timeline.map(|timeline| timeline.id).unwrap_or_default() }
    }

    pub fn get(&self, snapshot: &Snapshot) -> Option<[u32; 3]> {
        let mut record = [0; RECORD_BYTES];
        let (file, offset) = self.place(snapshot)?;
        file.read_exact_at(&mut record, offset).ok()?;
        decode(snapshot.id, &record)
    }

    pub fn set(&self, snapshot: &Snapshot, numbers: [u32; 3]) {
        if let Some((file, offset)) = self.place(snapshot) {
            let _ = file.write_all_at(&encode(snapshot.id, numbers), offset);
        }
    }

    fn place(&self, snapshot: &Snapshot) -> Option<(&File, u64)> {
        let slot = u32::try_from(snapshot.sequence).ok().filter(|_| snapshot.origin.timeline == self.timeline)?;
        Some((self.file.as_ref()?, u64::from(slot) * RECORD_BYTES as u64))
    }
}

fn encode(id: Oid, numbers: [u32; 3]) -> [u8; RECORD_BYTES] {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(id.as_bytes());
    checksum.update(numbers.map(u32::to_le_bytes).as_flattened());
    let fields = [numbers[0], numbers[1], numbers[2], checksum.finalize()].map(u32::to_le_bytes);
    std::array::from_fn(|byte| fields.as_flattened()[byte])
}

fn decode(id: Oid, record: &[u8; RECORD_BYTES]) -> Option<[u32; 3]> {
    let numbers = std::array::from_fn(|field| u32::from_le_bytes(record.as_chunks().0[field]));
    (encode(id, numbers) == *record).then_some(numbers)
}
