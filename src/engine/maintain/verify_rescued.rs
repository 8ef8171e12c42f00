//! Reading every copy in a rescue store, and writing off those that are damaged.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io,
};

use anyhow::Result;

use crate::{
    engine::room::{self, GivenUp},
    model::{Digest, FileVersionKey, Location},
    platform::base::{
        error::is_damage,
        lock::{Access, LOCK_TIMEOUT},
    },
    storage::{
        saved::{ChunkStore, KeyedCopy, Present, SavedReader},
        store::{Deleted, Grounds, Store},
        timeline::Timeline,
    },
};

#[derive(Default)]
pub struct RescueDamage {
    /// Parts of records.
    records: Vec<Digest>,
    copies: HashMap<Digest, Location>,
    parked: HashMap<FileVersionKey, Location>,
}

impl RescueDamage {
    pub fn find(store: &Store) -> Result<Self> {
        let (reader, mut found) = (SavedReader::new(ChunkStore::beside(store)), Self::default());
        let chunks = &reader.chunks;
        if !chunks.dir.is_dir() {
            return Ok(found);
        }
        let _nothing_is_collected = chunks.lock(Access::Shared, LOCK_TIMEOUT)?;
        // A snapshot that cannot be read is reported by itself.
        let references = room::gather(store, &reader, GivenUp::Nothing, |_| Ok(()))?;
        let written_off = chunks.expired().digests;
        found.records.extend(references.damaged.iter().filter(|part| !written_off.contains(part)));
        for (digest, at) in references.wanted.digests {
            match chunks.read_into(digest, &mut io::sink()) {
                Err(_) if written_off.contains(&digest) && !chunks.contains(digest) => {}
                Err(error) if is_damage(&error) => _ = found.copies.insert(digest, at),
                read => read?,
            }
        }
        for (key, at) in references.wanted.keys.into_iter().filter(|(key, _)| chunks.hash_of_parked(*key).is_some()) {
            let is_damaged = match chunks.copy_under(key) {
                Some(KeyedCopy::File(parked)) => {
                    chunks.read_parked_into(&parked, &mut io::sink()).is_err_and(|it| is_damage(&it))
                }
                copy => copy.is_none(),
            };
            found.parked.extend(is_damaged.then_some((key, at)));
        }
        Ok(found)
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let records = self.records.iter().map(|part| format!("the rescue store's record {part} cannot be read"));
        let places = BTreeSet::from_iter(self.copies.values().chain(self.parked.values()));
        records.chain(places.into_iter().map(|at| format!("a rescued copy of {at} is missing or corrupt")))
    }

    /// The next scan copies again what is still on the disk. The caller holds every timeline's lock.
    pub fn repair(&self, store: &Store) -> Result<()> {
        let damaged = Vec::from_iter(self.records.iter().chain(self.copies.keys()).copied());
        if damaged.is_empty() && self.parked.is_empty() {
            return Ok(());
        }
        let chunks = ChunkStore::beside(store);
        let mut expired = chunks.expired();
        expired.digests.extend(&damaged);
        expired.keys.extend(self.parked.keys());
        chunks.set_expired(&expired)?;
        // A bad chunk would be taken for a good one, and be shared by the next copy.
        let is_bad = |chunk: &Digest| {
            File::open(chunks.chunk_file(*chunk)).and_then(Digest::of_stream).is_ok_and(|it| it != *chunk)
        };
        let mut bad = Vec::from_iter(self.parked.keys().flat_map(|key| chunks.files_of_key(*key)));
        for digest in damaged {
            bad.extend(chunks.chunks_of(digest)?.into_iter().filter(is_bad).map(|chunk| chunks.chunk_file(chunk)));
            bad.push(chunks.list_file(digest));
        }
        store.journal.remove_files(&store.deletion(Deleted::Rescued, bad.len(), Grounds::Damaged), &bad)?;
        Timeline::all_in(store)?.iter().try_for_each(Present::request_check)
    }
}
