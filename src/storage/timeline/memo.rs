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
        let file = timeline.and_then(|timeline| files::open_private(&timeline.dir.join(name)).ok());
        Self { file, timeline: timeline.map(|timeline| timeline.id).unwrap_or_default() }
    }

    pub fn get(&self, snapshot: &Snapshot) -> Option<[u32; 3]> {
        let mut record = [0; RECORD_BYTES];
        let (file, offset) = self.place(snapshot)?;
        file.read_exact_at(&mut record, offset).ok()?;
        decode(snapshot.id, &record)
    }

    /// What is remembered of each of the snapshots with these numbers and ids, which come in order.
    pub fn get_all(&self, snapshots: impl Iterator<Item = (u64, Oid)> + Clone) -> Vec<Option<[u32; 3]>> {
        const MAX_READ_AT_ONCE: u64 = 4 << 20;
        let (first, last) =
            snapshots.clone().fold((u64::MAX, 0), |(first, _), (sequence, _)| (first.min(sequence), sequence));
        let mut records = vec![0; (last + 1).saturating_sub(first).min(MAX_READ_AT_ONCE) as usize * RECORD_BYTES];
        // What lies beyond the file's end stays zero, which no checksum fits.
        let _ = self.file.as_ref().map(|file| file.read_at(&mut records, first.saturating_mul(RECORD_BYTES as u64)));
        snapshots.map(|(sequence, id)| decode(id, records.as_chunks().0.get((sequence - first) as usize)?)).collect()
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
