//! Putting content into the rescue store. A chunk gets its name only once it is synced, so one that exists is whole.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io::{self, BufRead, Read, Seek, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde::Serialize;
use tempfile::TempPath;

use super::{chunks::ChunkStore, open_version::OpenVersion, sealing::Key};
use crate::{
    model::{
        Digest, MAX_KEY_BYTES, NoCopyReason, Secrecy, StoredCopy, database, database::Engine, looks_secret_inside,
    },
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

/// How much a store may take, and how it treats secrets.
#[derive(Clone)]
pub struct Terms {
    pub max_bytes: u64,
    pub min_free_bytes: u64,
    pub keeps_secrets: bool,
    pub key_file: Option<PathBuf>,
}

/// Fails if the content that it is given a piece of must not be stored.
type Inspect<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), NoCopyReason>;

/// One batch of writes. Nothing of it exists until it is committed.
pub struct ChunkWriter {
    pub chunks: ChunkStore,
    terms: Terms,
    /// It is read when the first chunk has to be sealed.
    key: Option<Arc<Key>>,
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

impl Terms {
    pub fn of(settings: &Settings) -> Self {
        Self {
            max_bytes: settings.retention.rescue_max_bytes,
            min_free_bytes: settings.min_free_bytes,
            keeps_secrets: settings.keep_secrets,
            key_file: settings.key_file.clone(),
        }
    }

    /// What is left of the budget, and what of the disk.
    pub fn room_in(&self, chunks: &ChunkStore) -> [u64; 2] {
        let free = file::free_space(&chunks.dir).unwrap_or(u64::MAX);
        [self.max_bytes.saturating_sub(chunks.usage()), free.saturating_sub(self.min_free_bytes)]
    }
}

impl ChunkWriter {
    pub fn open(chunks: &ChunkStore, terms: &Terms) -> Result<Self> {
        // With no other writer, whatever is temporary was left by one that was killed.
        if !scratch::is_empty(&chunks.dir)
            && let Some(_alone) = chunks.try_lock_alone(Duration::ZERO)?
        {
            scratch::sweep(&chunks.dir, Duration::ZERO);
        }
        let lock = chunks.lock(Access::Shared, LOCK_TIMEOUT)?;
        let [budget, free] = terms.room_in(chunks);
        Ok(Self {
            chunks: chunks.clone(),
            terms: terms.clone(),
            key: None,
            is_mending: false,
            deadline: None,
            budget,
            free,
            added: 0,
            staged: HashMap::new(),
            _lock: lock,
        })
    }

    /// The file of the key, if anything has been sealed.
    pub fn key_file(&self) -> Option<&Path> {
        Some(&self.key.as_ref()?.file)
    }

    /// The bytes that have been added since the last commit.
    pub fn added(&self) -> u64 {
        self.added
    }

    pub fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    /// Whether the budget has room for `bytes` that are on the disk already.
    pub fn has_budget_for(&self, bytes: u64) -> bool {
        self.added + bytes <= self.budget
    }

    /// Whether the budget and the disk have room for `bytes` that would be written.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.added + bytes <= self.budget.min(self.free)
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

    pub fn store_bytes(&mut self, content: &[u8], secrecy: Secrecy) -> Result<StoredCopy, NoCopyReason> {
        self.store_stream(content, content.len() as u64, secrecy, &mut |_| Ok(()))
    }

    /// As [`Self::store_bytes`], for the content of a file, which may turn out to be a secret.
    pub fn store_content(&mut self, content: &[u8], secrecy: Secrecy) -> Result<StoredCopy, NoCopyReason> {
        self.store_bytes(content, if looks_secret_inside(content) { Secrecy::Secret } else { secrecy })
    }

    /// Stores one node of a record. The budget is for copies, and a record must be able to say that one did not fit.
    pub fn store_record(&mut self, node: &[u8]) -> io::Result<Digest> {
        self.beyond_limits(node)
    }

    /// Stores `value` in postcard's encoding, as a part of a record.
    pub fn store_value(&mut self, value: &impl Serialize) -> io::Result<Digest> {
        let encoded = postcard::to_stdvec(value).map_err(io::Error::other)?;
        self.beyond_limits(&encoded)
    }

    fn beyond_limits(&mut self, content: &[u8]) -> io::Result<Digest> {
        let limits = (self.budget, self.free, self.deadline);
        (self.budget, self.free, self.deadline) = (u64::MAX, u64::MAX, None);
        let stored = self.store_bytes(content, Secrecy::None).map(|copy| copy.digest);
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

    /// Stores the first `size` bytes of a file. The first version of a file shares its blocks if it can, and later ones
    /// share their chunks with each other.
    pub fn store_file(
        &mut self,
        source: &File,
        size: u64,
        secrecy: Secrecy,
        is_first: bool,
    ) -> Result<StoredCopy, NoCopyReason> {
        self.store_while(source, size, secrecy, is_first, &|| true)
    }

    /// As [`Self::store_file`], unless the file is changed meanwhile.
    pub fn store_version(&mut self, version: &OpenVersion) -> Result<StoredCopy, NoCopyReason> {
        self.store_while(&version.file, version.key.size, version.secrecy, true, &|| version.is_intact())
    }

    /// As [`Self::store_content`], for `size` bytes that `open` gives from their start each time.
    pub fn store_from<R: Read>(
        &mut self,
        open: impl Fn() -> R,
        size: u64,
        secrecy: Secrecy,
    ) -> Result<StoredCopy, NoCopyReason> {
        let mut search = KeySearch::default();
        let mut inspect = |piece: &[u8]| search.refuse_unless(secrecy, piece);
        match self.store_stream(open(), size, secrecy, &mut inspect) {
            Err(NoCopyReason::Secret) if secrecy != Secrecy::Secret => self.store_from(open, size, Secrecy::Secret),
            stored => stored,
        }
    }

    fn store_while(
        &mut self,
        mut source: &File,
        size: u64,
        secrecy: Secrecy,
        is_first: bool,
        is_intact: &dyn Fn() -> bool,
    ) -> Result<StoredCopy, NoCopyReason> {
        let mut search = KeySearch::default();
        let mut inspect = |piece: &[u8]| {
            if !is_intact() {
                return Err(NoCopyReason::Overtaken);
            }
            search.refuse_unless(secrecy, piece)
        };
        let may_clone = is_first && !self.is_mending && secrecy == Secrecy::None && size >= MIN_CLONED_BYTES;
        let stored = match may_clone.then(|| self.clone_of(source)).flatten() {
            Some(clone) => self.store_clone(clone, size, &mut inspect).map(StoredCopy::plain),
            None => {
                source.rewind()?;
                self.store_stream(source.take(size), size, secrecy, &mut inspect)
            }
        };
        match stored {
            Err(NoCopyReason::Secret) if secrecy != Secrecy::Secret => {
                self.store_while(source, size, Secrecy::Secret, is_first, is_intact)
            }
            Ok(_) if !is_intact() => Err(NoCopyReason::Overtaken),
            stored => stored,
        }
    }

    /// A temporary file that shares the blocks of `source`, if the filesystem can do that.
    pub fn clone_of(&self, source: &File) -> Option<TempPath> {
        let path = scratch::folder_in(&self.chunks.dir).ok()?.join(random_hex(8).ok()?);
        reflink_copy::reflink_file_to_path(source, &path).ok()?;
        let clone = TempPath::try_from_path(path).ok()?;
        file::set_mode_at(&clone, 0o600).and_then(|()| owner::inherit(&clone)).ok()?;
        Some(clone)
    }

    fn store_clone(&mut self, clone: TempPath, size: u64, inspect: Inspect) -> Result<Digest, NoCopyReason> {
        let mut source = File::options().read(true).write(true).open(&clone)?;
        source.set_len(size)?;
        let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; COARSE_CHUNK_BYTES]);
        while let count @ 1.. = source.read(&mut buffer)? {
            inspect(&buffer[..count])?;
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
        secrecy: Secrecy,
        inspect: Inspect,
    ) -> Result<StoredCopy, NoCopyReason> {
        let (key, added, mut own) = (self.key_for(secrecy)?, self.added, HashMap::new());
        let stored = self.stage_chunks(source, size, key.as_deref(), inspect, &mut own);
        match stored {
            Ok(_) => self.staged.extend(own),
            Err(_) => self.added = added,
        }
        stored.map(|digest| StoredCopy { digest, secrecy })
    }

    fn key_for(&mut self, secrecy: Secrecy) -> Result<Option<Arc<Key>>, NoCopyReason> {
        match secrecy {
            Secrecy::None => return Ok(None),
            Secrecy::Secret if !self.terms.keeps_secrets => return Err(NoCopyReason::Secret),
            _ if self.key.is_some() => {}
            _ => {
                let key = Key::for_sealing(&self.chunks, self.terms.key_file.as_deref());
                self.key =
                    Some(key.inspect_err(|error| tracing::warn!("{error:#}")).map_err(|_| NoCopyReason::NoKey)?.into());
            }
        }
        Ok(self.key.clone())
    }

    fn stage_chunks(
        &mut self,
        source: impl Read,
        size: u64,
        key: Option<&Key>,
        inspect: Inspect,
        own: &mut HashMap<PathBuf, TempPath>,
    ) -> Result<Digest, NoCopyReason> {
        let average = if size < COARSE_FROM_BYTES { FINE_CHUNK_BYTES } else { COARSE_CHUNK_BYTES };
        let (mut whole, mut list) = (blake3::Hasher::new(), Vec::new());
        // The pages of a database never shift, so it is spared the search for places to cut.
        let mut source = io::BufReader::with_capacity(database::START_BYTES, source);
        let is_paged = Engine::may_have_size(size) && Engine::of(source.fill_buf()?).is_some();
        let (least, most) = if is_paged { (average, average) } else { (average / 2, average * 4) };
        for chunk in fastcdc::v2020::StreamCDC::new(source, least, average, most) {
            let chunk = chunk.map_err(io::Error::from)?.data;
            inspect(&chunk)?;
            if !list.is_empty() && self.is_late() {
                return Err(NoCopyReason::Late);
            }
            let chunk = key.map(|key| key.seal(&chunk)).unwrap_or(chunk);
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
            file::persist(temporary, &place)?;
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
    /// Fails at a key, unless the content is being stored as a secret.
    fn refuse_unless(&mut self, secrecy: Secrecy, piece: &[u8]) -> Result<(), NoCopyReason> {
        if secrecy != Secrecy::Secret && self.finds_one_in(piece) { Err(NoCopyReason::Secret) } else { Ok(()) }
    }

    fn finds_one_in(&mut self, piece: &[u8]) -> bool {
        self.window.drain(..self.window.len().saturating_sub(MAX_KEY_BYTES));
        self.window.extend(piece);
        looks_secret_inside(&self.window)
    }
}
