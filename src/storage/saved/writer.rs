//! Putting content into the rescue store. A chunk gets its name only once it is synced, so one that exists is whole.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::PathBuf,
    time::Instant,
};

use anyhow::Result;
use serde::Serialize;
use tempfile::TempPath;

use super::chunks::ChunkStore;
use crate::{
    model::{Digest, MAX_KEY_BYTES, NoCopyReason, looks_secret_inside},
    platform::{
        base::{
            fail, files,
            lock::{Access, LOCK_TIMEOUT, Lock},
            random_hex, scratch,
        },
        sys::{file, owner, sync},
    },
    storage::settings::Settings,
};

/// Chunks average this size, so that a changed page of a database costs little.
const FINE_CHUNK_BYTES: usize = 32 << 10;
/// From this size on they average `COARSE_CHUNK_BYTES`, so that a file does not become millions.
const COARSE_FROM_BYTES: u64 = 256 << 20;
const COARSE_CHUNK_BYTES: usize = 1 << 20;
/// A smaller file is not worth a clone.
const MIN_CLONED_BYTES: u64 = 1 << 20;
/// What a file takes at least.
const BLOCK_BYTES: u64 = 4096;

/// How much a chunks may take.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bytes: u64,
    pub min_free_bytes: u64,
}

/// One batch of writes. Nothing of it exists until it is committed.
pub struct ChunkWriter {
    pub chunks: ChunkStore,
    pub limits: Limits,
    /// Chunks that are there already are read, and are written again if they are damaged.
    pub is_mending: bool,
    /// After this, a file that takes more than a moment is given up.
    pub deadline: Option<Instant>,
    budget: u64,
    free: u64,
    added: u64,
    staged: HashMap<PathBuf, TempPath>,
    _lock: Lock,
}

impl Limits {
    pub fn of(settings: &Settings) -> Self {
        Self { max_bytes: settings.retention.rescue_max_bytes, min_free_bytes: settings.min_free_bytes }
    }
}

impl ChunkWriter {
    pub fn open(chunks: &ChunkStore, limits: Limits) -> Result<Self> {
        Ok(Self {
            _lock: chunks.lock(Access::Shared, LOCK_TIMEOUT)?,
            chunks: chunks.clone(),
            limits,
            is_mending: false,
            deadline: None,
            budget: limits.max_bytes.saturating_sub(chunks.usage()),
            free: file::free_space(&chunks.dir).unwrap_or(u64::MAX).saturating_sub(limits.min_free_bytes),
            added: 0,
            staged: HashMap::new(),
        })
    }

    pub fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    /// Whether the budget has room for `bytes` that are on the disk already.
    pub fn has_budget_for(&self, bytes: u64) -> bool {
        self.added + bytes <= self.budget
    }

    /// Takes room for `bytes` that are about to be written.
    pub fn reserve(&mut self, bytes: u64) -> Result<(), NoCopyReason> {
        let total = self.added + bytes.next_multiple_of(BLOCK_BYTES);
        if total > self.budget.min(self.free) {
            return Err(NoCopyReason::NoRoom);
        }
        self.added = total;
        Ok(())
    }

    /// Counts bytes that have become the store's alone.
    pub fn adopt(&mut self, bytes: u64) {
        (self.added, self.free) = (self.added + bytes, self.free.saturating_add(bytes));
    }

    pub fn store_bytes(&mut self, content: &[u8]) -> Result<Digest, NoCopyReason> {
        self.store_stream(content, content.len() as u64, &mut |_| false)
    }

    /// Stores one node of a record. The budget is for copies, and a record must be able to say that one did not fit.
    pub fn store_record(&mut self, node: &[u8]) -> io::Result<Digest> {
        self.beyond_limits(|this| this.store_bytes(node))
    }

    /// Stores `value` in postcard's encoding, as a part of a record.
    pub fn store_value(&mut self, value: &impl Serialize) -> io::Result<Digest> {
        let encoded = postcard::to_stdvec(value).map_err(io::Error::other)?;
        self.beyond_limits(|this| this.store_bytes(&encoded))
    }

    fn beyond_limits(&mut self, store: impl FnOnce(&mut Self) -> Result<Digest, NoCopyReason>) -> io::Result<Digest> {
        let limits = (self.budget, self.free, self.deadline);
        (self.budget, self.free, self.deadline) = (u64::MAX, u64::MAX, None);
        let stored = store(self);
        (self.budget, self.free, self.deadline) = limits;
        stored.map_err(|reason| io::Error::other(format!("cannot write to the rescue store: {}", reason.explanation())))
    }

    /// Has a plain copy of `source` become `place` at the commit.
    pub fn copy_to(&mut self, mut source: File, place: PathBuf) -> Result<(), NoCopyReason> {
        self.reserve(source.metadata()?.len())?;
        let mut copy = scratch::file_for(&self.chunks.dir)?;
        io::copy(&mut source, copy.as_file_mut())?;
        self.stage_file(place, copy.into_temp_path());
        Ok(())
    }

    /// Stores `size` bytes of a file, unless they hold a private key. The first version of a file shares its
    /// blocks if it can, and later ones share their chunks with each other.
    pub fn store_file(&mut self, mut source: &File, size: u64, is_first: bool) -> Result<Digest, NoCopyReason> {
        if is_first
            && !self.is_mending
            && size >= MIN_CLONED_BYTES
            && let Some(clone) = self.clone_of(source)
        {
            return self.store_clone(clone, size);
        }
        source.rewind()?;
        let mut search = KeySearch::default();
        self.store_stream(source.take(size), size, &mut |chunk| search.finds_one_in(chunk))
    }

    /// A temporary file that shares the blocks of `source`, if the filesystem can do that.
    pub fn clone_of(&self, source: &File) -> Option<TempPath> {
        let path = scratch::folder_in(&self.chunks.dir).ok()?.join(random_hex(8).ok()?);
        reflink_copy::reflink_file_to_path(source, &path).ok()?;
        let clone = TempPath::try_from_path(path).ok()?;
        fs::set_permissions(&clone, file::permissions(0o600)).and_then(|()| owner::inherit(&clone)).ok()?;
        Some(clone)
    }

    fn store_clone(&mut self, clone: TempPath, size: u64) -> Result<Digest, NoCopyReason> {
        let (mut hasher, mut search) = (blake3::Hasher::new(), KeySearch::default());
        let (mut source, mut buffer) = (File::open(&clone)?, vec![0; COARSE_CHUNK_BYTES]);
        while let count @ 1.. = source.read(&mut buffer)? {
            if search.finds_one_in(&buffer[..count]) {
                return Err(NoCopyReason::Secret);
            }
            hasher.update(&buffer[..count]);
        }
        let digest = Digest(hasher.finalize().into());
        if !self.chunks.contains(digest) {
            self.has_budget_for(size).then(|| self.adopt(size)).ok_or(NoCopyReason::NoRoom)?;
            self.staged.insert(self.chunks.chunk_file(digest), clone);
        }
        Ok(digest)
    }

    fn store_stream(
        &mut self,
        source: impl Read,
        size: u64,
        is_secret: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Result<Digest, NoCopyReason> {
        let (added, mut own) = (self.added, HashMap::new());
        let stored = self.stage_chunks(source, size, is_secret, &mut own);
        match stored {
            Ok(_) => self.staged.extend(own),
            Err(_) => self.added = added,
        }
        stored
    }

    fn stage_chunks(
        &mut self,
        source: impl Read,
        size: u64,
        is_secret: &mut dyn FnMut(&[u8]) -> bool,
        own: &mut HashMap<PathBuf, TempPath>,
    ) -> Result<Digest, NoCopyReason> {
        let average = if size < COARSE_FROM_BYTES { FINE_CHUNK_BYTES } else { COARSE_CHUNK_BYTES };
        let (mut whole, mut list) = (blake3::Hasher::new(), Vec::new());
        for chunk in fastcdc::v2020::StreamCDC::new(source, average / 2, average, average * 4) {
            let chunk = chunk.map_err(io::Error::from)?.data;
            if is_secret(&chunk) {
                return Err(NoCopyReason::Secret);
            }
            if !list.is_empty() && self.is_late() {
                return Err(NoCopyReason::Late);
            }
            let digest = Digest::of(&chunk);
            whole.update(&chunk);
            list.extend(digest.0);
            self.stage(self.chunks.chunk_file(digest), &chunk, own)?;
        }
        let digest = Digest(whole.finalize().into());
        if list != digest.0 {
            self.stage(self.chunks.list_file(digest), &list, own)?;
        }
        Ok(digest)
    }

    fn stage(
        &mut self,
        place: PathBuf,
        content: &[u8],
        own: &mut HashMap<PathBuf, TempPath>,
    ) -> Result<(), NoCopyReason> {
        let is_there = || match self.is_mending {
            true => fs::read(&place).is_ok_and(|found| found == content),
            false => place.metadata().is_ok_and(|found| found.len() == content.len() as u64),
        };
        if !own.contains_key(&place) && !self.staged.contains_key(&place) && !is_there() {
            self.reserve(content.len() as u64)?;
            let mut temporary = scratch::file_for(&self.chunks.dir)?;
            temporary.write_all(content)?;
            sync::start_writeback(temporary.as_file());
            own.insert(place, temporary.into_temp_path());
        }
        Ok(())
    }

    /// Has a temporary file become `place` at the commit.
    pub fn stage_file(&mut self, place: PathBuf, temporary: TempPath) {
        self.staged.insert(place, temporary);
    }

    /// Gets everything onto the disk under its name. The lock stays held, for the records to be written.
    pub fn commit(&mut self) -> Result<()> {
        let staged = std::mem::take(&mut self.staged);
        let folders: BTreeSet<_> = staged.keys().filter_map(|place| Some(place.parent()?.to_owned())).collect();
        folders.iter().try_for_each(|folder| files::create_private_dir(folder))?;
        sync::paths(staged.values().map(|temporary| &**temporary))?;
        fail::point("rescue-before-rename");
        for (place, temporary) in staged {
            temporary.persist(place)?;
        }
        sync::paths(folders.iter().map(PathBuf::as_path))?;
        if self.added > 0 {
            self.chunks.set_usage(self.chunks.usage() + self.added);
            (self.budget, self.free) = (self.budget.saturating_sub(self.added), self.free.saturating_sub(self.added));
            self.added = 0;
        }
        Ok(())
    }
}

/// Looks for a private key in content that comes in pieces.
#[derive(Default)]
struct KeySearch {
    /// The end of the last piece, where a key may begin.
    window: Vec<u8>,
}

impl KeySearch {
    fn finds_one_in(&mut self, piece: &[u8]) -> bool {
        self.window.drain(..self.window.len().saturating_sub(MAX_KEY_BYTES));
        self.window.extend(piece);
        looks_secret_inside(&self.window)
    }
}
