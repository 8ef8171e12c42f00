//! Which files each step changed, remembered so that a search need not read every commit and tree.
//!
//! The file is only ever added to, in batches with a checksum. Whoever finds it damaged or mostly pruned writes it anew.

use crate::platform::sys::file;
use std::{fs::File, io::Write, ops::Range};

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::History;
use crate::{
    model::{Change, Kind, Location, Selection, Version},
    platform::base::files::{self, Durability},
    storage::timeline::Pin,
};

/// The changes of a larger step are read from its trees each time.
const MAX_CHANGES: usize = 256;

/// The length of what follows, and its checksum.
const BATCH_HEADER_BYTES: usize = 8;

/// The sequence number, the start of the id, and the length of what follows.
const STEP_HEADER_BYTES: usize = 16;

pub struct ChangeIndex {
    bytes: file::Bytes,
    /// Where each position's [`Indexed`] is. It is empty for a step that is too large or cannot be read.
    steps: Vec<Option<Range<u32>>>,
}

#[derive(Serialize, Deserialize)]
pub struct Indexed {
    /// The files in which it differs from its base, with their versions before and after.
    pub files: Vec<(Location, [Option<Version>; 2])>,
    /// The other places at which it differs from its base, or from the snapshot before it.
    others: Vec<Location>,
}

/// The starts of the paths that are looked for.
pub struct Sought(Vec<Finder<'static>>);

impl Sought {
    pub fn of(selection: &Selection) -> Self {
        Self(selection.starts().into_iter().map(|start| Finder::new(start).into_owned()).collect())
    }
}

impl ChangeIndex {
    /// Takes in the steps of `history` that are new.
    pub fn of(history: &History) -> Self {
        let mut index = Self { bytes: Box::new(Vec::new()), steps: vec![None; history.pins.len()] };
        let Some(file) = history.timeline.as_ref().map(|timeline| timeline.cache("changes")) else { return index };
        index.bytes = file::bytes_of(&file).unwrap_or(index.bytes);
        let found = index.find_steps(0, &history.pins);

        let known = index.steps.iter().flatten().count();
        let is_worn = found.is_none_or(|count| count > 2 * known + 1000);
        let mut batch = Vec::new();
        for (position, pin) in history.pins.iter().enumerate() {
            match index.steps[position].clone() {
                Some(place) if is_worn => add_step(&mut batch, pin, index.at(place)),
                Some(_) => {}
                None => work_out(history, position).iter().for_each(|encoded| add_step(&mut batch, pin, encoded)),
            }
        }
        if batch.is_empty() && !is_worn {
            return index;
        }

        let header = [batch.len() as u32, crc32fast::hash(&batch)].map(u32::to_le_bytes);
        batch.splice(..0, header.into_iter().flatten());
        // A store that cannot be written is only slower.
        let start = if is_worn { 0 } else { index.bytes.len() };
        if start == 0 {
            let _ = files::replace(&file, &batch, Durability::Cached);
        } else {
            let _ = File::options().append(true).open(&file).and_then(|mut file| file.write_all(&batch));
        }
        index.bytes = Box::new([&index.bytes[..start], &batch].concat());
        index.find_steps(start, &history.pins);
        index
    }

    /// Reads the batches from `offset` on, and says how many steps they have. `None` if one is damaged.
    fn find_steps(&mut self, mut offset: usize, pins: &[Pin]) -> Option<usize> {
        let (mut count, mut position) = (0, 0);
        while offset < self.bytes.len() {
            let (length, checksum) = (number_at(&self.bytes, offset)?, number_at(&self.bytes, offset + 4)?);
            offset += BATCH_HEADER_BYTES;
            let end = offset + length as usize;
            self.bytes.get(offset..end).filter(|batch| crc32fast::hash(batch) == checksum)?;

            while offset < end {
                let header: &[u8; STEP_HEADER_BYTES] = self.bytes[offset..].first_chunk()?;
                let sequence = u64::from_le_bytes(*header.first_chunk()?);
                let start = offset + STEP_HEADER_BYTES;
                offset = start + number_at(header, 12)? as usize;
                count += 1;

                // Nearly always, it is the step after the last.
                if pins.get(position).is_none_or(|pin| pin.sequence != sequence) {
                    position = pins.partition_point(|pin| pin.sequence < sequence);
                }
                if pins
                    .get(position)
                    .is_some_and(|pin| pin.sequence == sequence && pin.id.as_bytes()[..4] == header[8..12])
                {
                    self.steps[position] = Some(start.try_into().ok()?..offset.try_into().ok()?);
                    position += 1;
                }
            }
        }
        Some(count)
    }

    /// False if the step at `position` surely changed none of `sought`, from its base or from the step before.
    pub fn may_have(&self, position: usize, sought: &Sought) -> bool {
        self.encoded(position).is_none_or(|encoded| sought.0.iter().any(|start| start.find(encoded).is_some()))
    }

    /// `None` if the step's own trees have to tell.
    pub fn step(&self, position: usize) -> Option<Indexed> {
        postcard::from_bytes(self.encoded(position)?).ok()
    }

    fn encoded(&self, position: usize) -> Option<&[u8]> {
        Some(self.at(self.steps.get(position)?.clone()?)).filter(|encoded| !encoded.is_empty())
    }

    fn at(&self, place: Range<u32>) -> &[u8] {
        self.bytes.get(place.start as usize..place.end as usize).unwrap_or_default()
    }
}

fn number_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn add_step(batch: &mut Vec<u8>, pin: &Pin, encoded: &[u8]) {
    batch.extend(pin.sequence.to_le_bytes());
    batch.extend(&pin.id.as_bytes()[..4]);
    batch.extend((encoded.len() as u32).to_le_bytes());
    batch.extend(encoded);
}

/// `None` if the step cannot be read just now.
fn work_out(history: &History, position: usize) -> Option<Vec<u8>> {
    let (step, everything) = (history.at(position)?, Selection::default());
    if step.kind() == Kind::Baseline {
        return Some(Vec::new());
    }
    let (files, mut others): (Vec<_>, Vec<_>) =
        history.changes(step, &everything).ok()?.into_iter().partition(Change::is_of_file);
    if let Some(before) = history.state_before(position).filter(|state| *state != step.base.state) {
        others.extend(history.contents.changes(&before, &step.state, &everything).ok()?);
    }
    if files.len() + others.len() > MAX_CHANGES {
        return Some(Vec::new());
    }
    let indexed = Indexed {
        files: files.into_iter().map(|change| (change.at, [change.before.file(), change.after.file()])).collect(),
        others: others.into_iter().map(|change| change.at).collect(),
    };
    postcard::to_stdvec(&indexed).ok()
}
