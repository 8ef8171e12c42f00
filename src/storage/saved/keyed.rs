//! Copies that are filed under a key, since their versions were recorded before anybody had read them.
//!
//! The file with a key's name is one of three things: a hard link or a clone of that version, a symlink that names
//! its digest, or an empty file that is locked until it becomes such a symlink. Once a hard link or clone is the only
//! copy, its digest is noted beside it.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::{chunks::ChunkStore, writer::ChunkWriter};
use crate::{
    model::{Digest, FileVersionKey, MAX_KEY_BYTES, NoCopyReason, looks_secret_inside},
    platform::{
        base::{error::damage, files, lock::Lock},
        sys::{bytes, file, stamp::Stamp, sync},
    },
};

/// Copying a file out of its descriptor is waited for this long.
const COPY_TIMEOUT: Duration = Duration::from_secs(3600);

pub enum KeyedCopy {
    Stored(Digest),
    File(File),
    /// A watcher is copying it out.
    Coming,
}

impl ChunkStore {
    pub fn keyed_folder(&self) -> PathBuf {
        self.dir.join("parked")
    }

    pub fn keyed_file(&self, key: FileVersionKey) -> PathBuf {
        self.keyed_folder().join(key.to_string())
    }

    pub fn hash_file(&self, key: FileVersionKey) -> PathBuf {
        self.keyed_file(key).with_extension("hash")
    }

    /// The digest of the hard link or clone under `key`, if that has been noted.
    pub fn hash_of_parked(&self, key: FileVersionKey) -> Option<Digest> {
        digest_in_link(&self.hash_file(key))
    }

    /// Reads the hard link or clone under `key`, so that damage to it can be told from then on.
    pub fn note_hash(&self, key: FileVersionKey) -> Result<()> {
        match self.copy_under(key) {
            Some(KeyedCopy::File(parked)) if self.hash_of_parked(key).is_none() => {
                files::point_link(&self.hash_file(key), &Self::link_target(Digest::of_stream(parked)?))
            }
            _ => Ok(()),
        }
    }

    /// Writes the hard link or clone under `key` to `out`. If it is not what was noted, this fails at the end.
    pub fn read_parked_into(&self, key: FileVersionKey, mut parked: File, out: &mut dyn Write) -> Result<()> {
        let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; 1 << 20]);
        while let count @ 1.. = parked.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            out.write_all(&buffer[..count])?;
        }
        match self.hash_of_parked(key) {
            Some(noted) if hasher.finalize() != noted.0 => Err(damage("its copy in the rescue store is damaged")),
            _ => Ok(()),
        }
    }

    pub fn digest_under(&self, key: FileVersionKey) -> Option<Digest> {
        digest_in_link(&self.keyed_file(key))
    }

    pub fn copy_under(&self, key: FileVersionKey) -> Option<KeyedCopy> {
        let place = self.keyed_file(key);
        if Lock::is_held(&place) && place.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0) {
            return Some(KeyedCopy::Coming);
        }
        if let Some(digest) = self.digest_under(key) {
            return Some(KeyedCopy::Stored(digest));
        }
        // A hard link shows every write through the file's other names.
        let (opened, metadata) = file::open_regular(&place).ok()?;
        let found = Stamp::of(&metadata);
        ((found.size, found.mtime) == (key.size, key.mtime)).then_some(KeyedCopy::File(opened))
    }

    /// As [`Self::copy_under`], after waiting for a copy that is being made.
    pub(super) fn finished_copy_under(&self, key: FileVersionKey) -> Option<KeyedCopy> {
        let started = Instant::now();
        while matches!(self.copy_under(key), Some(KeyedCopy::Coming)) && started.elapsed() < COPY_TIMEOUT {
            thread::sleep(Duration::from_millis(20));
        }
        self.copy_under(key)
    }

    /// In hex, it would be too long for an inode, and would take a block.
    pub fn link_target(digest: Digest) -> PathBuf {
        URL_SAFE_NO_PAD.encode(digest.0).into()
    }

    /// Files each digest under its key, in place of whatever is there. The content must be on the disk already.
    pub fn file_under_keys(&self, copies: &[(FileVersionKey, Digest)]) -> Result<()> {
        if copies.is_empty() {
            return Ok(());
        }
        files::create_private_dir(&self.keyed_folder())?;
        for (key, digest) in copies {
            files::point_link(&self.keyed_file(*key), &Self::link_target(*digest))?;
        }
        Ok(sync::path(&self.keyed_folder())?)
    }
}

impl ChunkWriter {
    /// Gives the file a hard link in the store, or clones it. Only a clone `survives_writes`.
    pub fn park(&mut self, on_disk: &Path, key: FileVersionKey, survives_writes: bool) -> Result<(), NoCopyReason> {
        let place = self.chunks.keyed_file(key);
        let (source, metadata) = file::open_regular(on_disk)?;
        if !self.has_budget_for(file::bytes_on_disk(&metadata)) {
            return Err(NoCopyReason::NoRoom);
        }
        let mut start = Vec::new();
        (&source).take(MAX_KEY_BYTES as u64).read_to_end(&mut start)?;
        if looks_secret_inside(&start) {
            return Err(NoCopyReason::Secret);
        }

        files::create_private_dir(&self.chunks.keyed_folder()).map_err(|_| NoCopyReason::NoRoom)?;
        if !survives_writes && (fs::hard_link(on_disk, &place).is_ok() || self.chunks.copy_under(key).is_some()) {
            return Ok(());
        }
        let clone = self.clone_of(&source).ok_or(NoCopyReason::Large)?;
        File::open(&clone)?.set_modified(Stamp::of(&metadata).modified())?;
        self.stage_file(place, clone);
        Ok(())
    }

    /// Stores the content of the version `key`, which from then on is found by its digest.
    pub fn store_under(&mut self, key: FileVersionKey, source: &File) -> Result<Result<(), NoCopyReason>> {
        let digest = match self.store_file(source, key.size, true) {
            Ok(_) if Stamp::of(&source.metadata()?).mtime != key.mtime => return Ok(Err(NoCopyReason::Large)),
            Ok(digest) => digest,
            Err(reason) => return Ok(Err(reason)),
        };
        self.commit()?;
        self.chunks.file_under_keys(&[(key, digest)]).map(Ok)
    }
}

fn digest_in_link(link: &Path) -> Option<Digest> {
    URL_SAFE_NO_PAD.decode(bytes::of_path(&fs::read_link(link).ok()?)).ok()?.try_into().ok().map(Digest)
}
