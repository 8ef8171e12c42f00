//! Reading every copy in a rescue store, and letting go of those that are damaged.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io,
    path::PathBuf,
};

use anyhow::Result;

use crate::{
    model::{RepoPath, RepoPathBuf},
    platform::base::{
        error::is_damage,
        lock::{Access, PATIENCE},
        text,
    },
    scan::rescue::{Digest, References, Rescue, Vault},
    storage::store::{Deleted, Grounds, Store},
};

#[derive(Default)]
pub struct RescueDamage {
    records: Vec<PathBuf>,
    copies: HashMap<Digest, RepoPathBuf>,
}

impl RescueDamage {
    pub fn find(store: &Store) -> Result<Self> {
        let (vault, mut references, mut found) = (Vault::beside(store), References::default(), Self::default());
        if !vault.dir.is_dir() {
            return Ok(found);
        }
        let _nothing_is_collected = vault.lock(Access::Shared, PATIENCE)?;
        for rescue in Rescue::all_of(store)? {
            for (file, error) in rescue.add_references(&mut references)? {
                found.records.push(if is_damage(&error) { file } else { return Err(error) });
            }
        }
        for (digest, path) in references.digests {
            match vault.read_into(digest, &mut io::sink()) {
                Err(error) if is_damage(&error) => _ = found.copies.insert(digest, path),
                read => read?,
            }
        }
        Ok(found)
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let records =
            self.records.iter().map(|file| format!("the rescue store's record {} cannot be read", text::path(file)));
        records.chain(
            BTreeSet::from_iter(self.copies.values())
                .into_iter()
                .map(|path| format!("a rescued copy of {path} is missing or corrupt")),
        )
    }

    /// The next look copies again what is still on the disk. The caller holds every timeline's lock.
    pub fn repair(&self, store: &Store) -> Result<()> {
        let vault = Vault::beside(store);
        let remove = |files: &[PathBuf]| {
            store.journal.remove_files(&store.deletion(Deleted::Rescued, files.len(), Grounds::Damaged), files)
        };
        remove(&self.records)?;
        // A bad chunk would be taken for a good one, and be shared by the next copy.
        let mut bad = Vec::new();
        for &digest in self.copies.keys() {
            let is_bad = |chunk: &Digest| {
                File::open(vault.chunk_file(*chunk)).and_then(Digest::of_stream).is_ok_and(|it| it != *chunk)
            };
            bad.extend(vault.chunks_of(digest)?.into_iter().filter(is_bad).map(|chunk| vault.chunk_file(chunk)));
            bad.push(vault.list_file(digest));
        }
        remove(&bad)?;
        let is_damaged = |_: &RepoPath, digest: Option<Digest>| digest.is_some_and(|it| self.copies.contains_key(&it));
        Rescue::all_of(store)?
            .iter()
            .filter(|_| !self.copies.is_empty())
            .try_for_each(|rescue| rescue.erase(&is_damaged))
    }
}
