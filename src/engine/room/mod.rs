//! Freeing space in a rescue store. Records stay as they are, and the copies that go are said to have expired.

mod named;
mod old_versions;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;

pub use self::named::{GivenUp, gather, note_erased};
use self::old_versions::{OldVersion, Rank};
use crate::{
    model::{ContentId, Digest},
    platform::{
        base::{
            error::{self, damage},
            files::{self, Durability},
            lock::Lock,
            scratch,
        },
        sys::metadata,
    },
    scan::rescue::{Shortage, incidental_budget},
    storage::{
        saved::{ChunkStore, References, SavedReader},
        store::{Deleted, Grounds, Store},
        timeline::strays,
    },
};

/// How long a writer in the rescue store is waited for. One may be copying gigabytes.
const WRITER_TIMEOUT: Duration = Duration::from_secs(3);

/// What is to be freed, besides what nothing names and the old incidental files beyond their budget.
#[derive(Clone, Copy)]
pub struct Demand {
    pub shortage: Option<Shortage>,
    /// It is for work that has no copy, so that even a loss gives up its older versions.
    pub is_urgent: bool,
    pub takes_dismissed: bool,
    /// The store's budget.
    pub max_bytes: u64,
}

/// A rescue store that nobody else is writing to.
pub struct Collector<'a> {
    store: &'a Store,
    reader: SavedReader,
    _alone: Lock,
}

/// Has old versions give way at once. If that fails, whatever needed the room is said to have found none.
pub fn make_room(store: &Store, shortage: Shortage, max_bytes: u64) {
    /// An attempt that took longer, and was in vain, is not repeated for `PAUSE_FACTOR` times as long.
    const SLOW: Duration = Duration::from_millis(250);
    const PAUSE_FACTOR: u32 = 20;
    let (marker, started) = (ChunkStore::beside(store).dir.join("full"), Instant::now());
    let pause = files::read_json::<Duration>(&marker);
    if pause.is_some_and(|pause| !scratch::is_older(&marker, pause)) {
        return;
    }
    // An eighth more spares the next few files from asking again.
    let shortage = Shortage { bytes: shortage.bytes + ChunkStore::beside(store).usage() / 8, ..shortage };
    let demand = Demand { shortage: Some(shortage), is_urgent: true, takes_dismissed: false, max_bytes };
    let attempt = || match Collector::open(store)? {
        // A snapshot that has lost its ref may name what looks like garbage.
        Some(collector) if store.is_guest() || !strays::are_likely(store)? => collector.meet(demand).map(Some),
        _ => Ok(None),
    };
    match attempt() {
        Ok(Some(0)) if started.elapsed() > SLOW => {
            _ = files::write_json(&marker, &(started.elapsed() * PAUSE_FACTOR), Durability::Cached)
        }
        Ok(_) => {}
        Err(cause) => tracing::warn!("no old version could give way: {}", error::describe(&cause)),
    }
}

/// The place of each copy that is there only for a loss that was dismissed.
pub fn dismissed_copies(store: &Store) -> Result<Vec<PathBuf>> {
    let old = old_versions::of(store, &SavedReader::new(ChunkStore::beside(store)))?;
    Ok(old.into_iter().filter(|version| version.rank == Rank::Dismissed).map(|version| version.path).collect())
}

impl<'a> Collector<'a> {
    /// `None` if there is no rescue store, or a writer is at work in it.
    pub fn open(store: &'a Store) -> Result<Option<Self>> {
        let reader = SavedReader::new(ChunkStore::beside(store));
        let alone =
            reader.chunks.dir.is_dir().then(|| reader.chunks.try_lock_alone(WRITER_TIMEOUT)).transpose()?.flatten();
        Ok(alone.map(|alone| Self { store, reader, _alone: alone }))
    }

    /// Frees the copies that no record names, and those that are `given_up`.
    pub fn collect(&self, given_up: GivenUp, reason: Grounds) -> Result<()> {
        self.free_all_but(&self.gather(given_up)?, reason)
    }

    /// Returns how many bytes that has freed.
    pub fn meet(&self, demand: Demand) -> Result<u64> {
        let chunks = &self.reader.chunks;
        let (before, references) = (chunks.count_usage(), self.gather(GivenUp::Nothing)?);
        self.free_all_but(&references, Grounds::Superseded)?;
        let freed = before.saturating_sub(chunks.usage());
        let rest =
            |it: Shortage| Shortage { least: it.least.saturating_sub(freed), bytes: it.bytes.saturating_sub(freed) };
        let old = old_versions::of(self.store, &self.reader)?;
        let chosen =
            Tally::of(chunks, &references)?.choose(&old, Demand { shortage: demand.shortage.map(rest), ..demand })?;
        if !chosen.is_empty() {
            let is_requested = demand.takes_dismissed && demand.shortage.is_none();
            self.collect(GivenUp::Versions(&chosen), if is_requested { Grounds::Requested } else { Grounds::Budget })?;
        }
        Ok(before.saturating_sub(chunks.usage()))
    }

    fn gather(&self, given_up: GivenUp) -> Result<References<'_>> {
        let references = gather(self.store, &self.reader, given_up, Err)?;
        let written_off = self.reader.chunks.expired().digests;
        if references.damaged.iter().any(|part| !written_off.contains(part)) {
            return Err(damage("a record cannot be read, so no rescued file is deleted"));
        }
        Ok(references)
    }

    fn free_all_but(&self, references: &References, reason: Grounds) -> Result<()> {
        let (chunks, garbage) = (&self.reader.chunks, references.garbage()?);
        scratch::sweep(&chunks.dir, Duration::ZERO);
        chunks.set_expired(&references.expired())?;
        self.store.journal.remove_files(&self.store.deletion(Deleted::Rescued, garbage.len(), reason), &garbage)?;
        chunks.set_usage(chunks.count_usage());
        Ok(())
    }
}

/// How many copies have each chunk, which tells what giving one up would free.
struct Tally<'a> {
    chunks: &'a ChunkStore,
    users: HashMap<Digest, usize>,
}

impl<'a> Tally<'a> {
    fn of(chunks: &'a ChunkStore, references: &References) -> Result<Self> {
        let mut users = HashMap::new();
        for digest in references.wanted.digests.keys() {
            chunks.chunks_of(*digest)?.into_iter().for_each(|chunk| *users.entry(chunk).or_default() += 1);
        }
        Ok(Self { chunks, users })
    }

    /// `old` has the least worth first.
    fn choose(mut self, old: &[OldVersion], demand: Demand) -> Result<HashSet<ContentId>> {
        let reach = if demand.is_urgent { Rank::Lost } else { Rank::LastOfItsPlace };
        let wanted = demand.shortage.unwrap_or(Shortage { least: 0, bytes: 0 });
        let (mut weighed, mut total) = (Vec::new(), 0);
        for version in old.iter().take_while(|it| it.rank <= reach) {
            if total >= wanted.bytes && version.rank > Rank::Dismissed {
                break;
            }
            let bytes = self.release(version.id)?;
            weighed.push((version, bytes));
            total += bytes;
        }
        let is_incidental = |version: &OldVersion| version.rank == Rank::Incidental;
        let mut incidental: u64 = weighed.iter().filter(|(it, _)| is_incidental(it)).map(|(_, bytes)| bytes).sum();
        let mut lacking = if total >= wanted.least { wanted.bytes } else { 0 };
        let mut chosen = HashSet::new();
        for (version, bytes) in weighed {
            let is_beyond_budget = is_incidental(version) && incidental > incidental_budget(demand.max_bytes);
            if lacking > 0 || is_beyond_budget || (demand.takes_dismissed && version.rank == Rank::Dismissed) {
                lacking = lacking.saturating_sub(bytes);
                incidental = incidental.saturating_sub(bytes);
                chosen.insert(version.id);
            }
        }
        Ok(chosen)
    }

    /// Returns the bytes that only this copy had.
    fn release(&mut self, id: ContentId) -> Result<u64> {
        let size = |path: PathBuf| {
            metadata::of_entry(&path)
                .ok()
                .filter(|it| metadata::link_count(it) == 1)
                .map_or(0, |it| metadata::bytes_on_disk(&it))
        };
        let digest = match id {
            ContentId::Digest(digest) => digest,
            ContentId::Key(key) => return Ok(size(self.chunks.keyed_file(key))),
            ContentId::Blob(_) | ContentId::Lfs(_) => return Ok(0),
        };
        let is_last_user = |chunk: &Digest| {
            self.users.get_mut(chunk).is_some_and(|users| {
                *users -= 1;
                *users == 0
            })
        };
        Ok(self
            .chunks
            .chunks_of(digest)?
            .into_iter()
            .filter(is_last_user)
            .map(|chunk| size(self.chunks.chunk_file(chunk)))
            .sum())
    }
}
