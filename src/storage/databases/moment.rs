//! Reading an SQLite database as it was at one moment, while another process writes to it.
//!
//! SQLite's own backup takes a lock, at which a writer with no busy timeout fails. This takes none. A block that
//! is the same in two passes over the file was so in between. The few that keep changing are read together between
//! the passes, along with the log. That gives what a crash at that instant would have left, which SQLite is made to open.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read},
    path::Path,
    time::{Duration, Instant},
};

use super::pages::LOG_HEADER_BYTES;
use crate::{
    model::database::{JOURNAL, LOG},
    platform::{
        base::{error::IfPresent, paths},
        sys::{
            file::{self, FileAt},
            metadata,
            stamp::Stamp,
        },
    },
};

const BLOCK_BYTES: usize = 4096;
/// New rows go into the last blocks, so those are always taken to be changing.
const LAST_BLOCKS: usize = 16;
/// More could not be read twice between two writes.
const MAX_HOT_BLOCKS: usize = 1024;
const PATIENCE: Duration = Duration::from_millis(400);
const PAUSE: Duration = Duration::from_micros(200);

pub struct Image {
    pub stamp: Stamp,
    pub bytes: Vec<u8>,
}

/// No transaction is half written at such a moment, so it needs no rollback journal.
pub struct Moment {
    /// `None` if it is still the one that is known.
    pub database: Option<Image>,
    pub log: Option<Image>,
}

pub struct Reading<'a> {
    pub path: &'a Path,
    /// The stamp of a version of the database file that need not be read.
    pub known: Option<Stamp>,
    pub may_have_log: bool,
    pub max_bytes: u64,
}

/// The logs could not be read as they were at one time, or a transaction is half written.
struct InMotion;

impl Reading<'_> {
    /// `None` if the database is too large, or has not held still.
    pub fn moment(&self) -> io::Result<Option<Moment>> {
        let (file, _) = file::open_regular(self.path)?;
        let stamp = || metadata::of(&file).map(|it| Stamp::of(&it));
        if let Some(known) = self.known
            && let Ok(log) = self.log()?
            && stamp()? == known
        {
            return Ok(Some(Moment { database: None, log }));
        }
        if stamp()?.size > self.max_bytes {
            return Ok(None);
        }

        let (mut image, mut hot) = (Vec::with_capacity(stamp()?.size as usize), BTreeSet::new());
        refresh(&file, &mut image)?;
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let then = stamp()?;
            let last = (image.len().min(then.size as usize) / BLOCK_BYTES).saturating_sub(LAST_BLOCKS);
            let wanted = || hot.iter().copied().chain(last..(then.size as usize).div_ceil(BLOCK_BYTES));
            let blocks = read_blocks(&file, wanted())?;
            let log = match self.log()? {
                Ok(log) if read_blocks(&file, wanted())? == blocks && stamp()?.size == then.size => log,
                _ => {
                    std::thread::sleep(PAUSE);
                    continue;
                }
            };

            let changed = refresh(&file, &mut image)?;
            if changed.iter().all(|block| *block >= last || blocks.contains_key(block)) {
                image.resize(then.size as usize, 0);
                for (place, bytes) in image
                    .chunks_mut(BLOCK_BYTES)
                    .enumerate()
                    .filter_map(|(block, place)| Some((place, blocks.get(&block)?)))
                {
                    place.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
                }
                return Ok(Some(Moment { database: Some(Image { stamp: then, bytes: image }), log }));
            }
            hot.extend(changed);
            if hot.len() > MAX_HOT_BLOCKS {
                hot.clear();
            }
        }
        Ok(None)
    }

    /// The write-ahead log. It is only added to until it begins again, which changes its header.
    fn log(&self) -> io::Result<Result<Option<Image>, InMotion>> {
        let open = |suffix| file::open_regular(&paths::with_suffix(self.path, suffix)).if_present();
        // A journal counts from when its first byte is written.
        let mut first = [0];
        if let Some((journal, _)) = open(JOURNAL)?
            && journal.read_at(&mut first, 0)? > 0
            && first != [0]
        {
            return Ok(Err(InMotion));
        }
        let Some((log, found)) = open(LOG)?.filter(|(_, found)| found.len() > 0) else { return Ok(Ok(None)) };
        if !self.may_have_log || found.len() > self.max_bytes {
            return Ok(Err(InMotion));
        }
        let (mut bytes, mut header) = (Vec::with_capacity(found.len() as usize), [0; LOG_HEADER_BYTES]);
        (&log).take(self.max_bytes).read_to_end(&mut bytes)?;
        let is_whole = log.read_exact_at(&mut header, 0).is_ok() && bytes.starts_with(&header);
        let stamp = Stamp { size: bytes.len() as u64, ..Stamp::of(&found) };
        Ok(if is_whole { Ok(Some(Image { stamp, bytes })) } else { Err(InMotion) })
    }
}

fn read_blocks(file: &File, numbers: impl Iterator<Item = usize>) -> io::Result<BTreeMap<usize, Vec<u8>>> {
    let read = |number| {
        let mut bytes = vec![0; BLOCK_BYTES];
        let count = file.read_at(&mut bytes, (number * BLOCK_BYTES) as u64)?;
        bytes.truncate(count);
        Ok((number, bytes))
    };
    numbers.map(read).collect()
}

/// Makes `image` what the file has now, and returns those of its blocks that were otherwise.
fn refresh(file: &File, image: &mut Vec<u8>) -> io::Result<Vec<usize>> {
    let (mut changed, mut offset, mut buffer) = (Vec::new(), 0, vec![0; 64 * BLOCK_BYTES]);
    loop {
        let count = file.read_at(&mut buffer, offset as u64)?;
        for block in buffer[..count].chunks(BLOCK_BYTES) {
            match image.get_mut(offset..offset + block.len()) {
                Some(known) if known == block => {}
                Some(known) => {
                    known.copy_from_slice(block);
                    changed.push(offset / BLOCK_BYTES);
                }
                None => {
                    image.truncate(offset);
                    image.extend(block);
                }
            }
            offset += block.len();
        }
        if count < buffer.len() {
            changed.extend(offset / BLOCK_BYTES..image.len() / BLOCK_BYTES);
            image.truncate(offset);
            return Ok(changed);
        }
    }
}
