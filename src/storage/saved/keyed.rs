//! Copies that are filed under a key, since their versions were recorded before anybody had read them.
//!
//! The file with a key's name is one of three things: a hard link or a clone of that version, a pointer that names
//! its digest, or an empty file that is locked until it becomes such a pointer. Once a hard link or clone is the only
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
use bstr::BString;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    chunks::{ChunkStore, copy_checked},
    open_version::{Edges, OpenVersion},
    writer::ChunkWriter,
};
use crate::{
    model::{Digest, FileVersionKey, MAX_KEY_BYTES, NoCopyReason, Secrecy, StoredCopy, looks_secret_inside},
    platform::{
        base::{
            files,
            lock::{Access, Lock},
            scratch,
        },
        sys::{
            bytes, file,
            file::FileAt,
            metadata, pointer,
            stamp::{FileId, Stamp},
            sync,
        },
    },
};

/// Copying a file out of its descriptor is waited for this long.
const COPY_TIMEOUT: Duration = Duration::from_secs(3600);

const RECENT_FAILURE: Duration = Duration::from_secs(600);

const HASH: &str = "hash";
const EDGES: &str = "edges";
const FAILURE: &str = "why";
const TURN: &str = "turn";
const NOTES: [&str; 4] = [HASH, EDGES, FAILURE, TURN];

pub enum KeyedCopy {
    Stored(StoredCopy),
    File(OpenVersion),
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

    /// The file under `key`, and those that say something of it.
    pub fn files_of_key(&self, key: FileVersionKey) -> impl Iterator<Item = PathBuf> {
        [self.keyed_file(key)].into_iter().chain(NOTES.map(|kind| self.note_file(key, kind)))
    }

    fn note_file(&self, key: FileVersionKey, kind: &str) -> PathBuf {
        self.keyed_file(key).with_extension(kind)
    }

    /// The digest of the hard link or clone under `key`, if that has been noted.
    pub fn hash_of_parked(&self, key: FileVersionKey) -> Option<Digest> {
        read_link(&self.note_file(key, HASH))
    }

    /// Reads a hard link or clone, so that damage to it can be told from then on.
    pub fn note_hash(&self, parked: &OpenVersion) -> Result<()> {
        let digest = Digest::of_stream((&parked.file).take(parked.key.size))?;
        write_link(&self.note_file(parked.key, HASH), &digest)
    }

    /// Why the last attempt to give `key` a copy has failed, and whether that was a short while ago.
    pub fn failure_of(&self, key: FileVersionKey) -> Option<(NoCopyReason, bool)> {
        let note = self.note_file(key, FAILURE);
        Some((read_link(&note)?, !scratch::is_older(&note, RECENT_FAILURE)))
    }

    pub fn note_failure(&self, key: FileVersionKey, why: NoCopyReason) -> Result<()> {
        let note = self.note_file(key, FAILURE);
        // That there was a copy says more than why there is no new one.
        let why = read_link(&note).filter(|it| *it == NoCopyReason::MovedBack).unwrap_or(why);
        files::create_private_dir(&self.keyed_folder())?;
        scratch::discard(&note)?;
        write_link(&note, &why)
    }

    /// Writes a hard link or clone to `out`. If it is not what was noted, this fails at the end.
    pub fn read_parked_into(&self, parked: &OpenVersion, out: &mut dyn Write) -> Result<()> {
        let whole = [Ok((&parked.file).take(parked.key.size))];
        copy_checked(whole.into_iter(), self.hash_of_parked(parked.key), out)
    }

    /// The copy that has been made of the version `key` since it was recorded.
    pub fn filed_under(&self, key: FileVersionKey) -> Option<StoredCopy> {
        read_link(&self.keyed_file(key))
    }

    /// Says that a copy of `key` is coming, for as long as the lock is held. `None` if it has one.
    pub fn promise_copy(&self, key: FileVersionKey) -> Result<Option<Lock>> {
        if self.copy_under(key).is_some() {
            return Ok(None);
        }
        files::create_private_dir(&self.keyed_folder())?;
        scratch::discard(&self.keyed_file(key))?;
        Lock::try_for(&self.keyed_file(key), Access::Exclusive, Duration::ZERO)
    }

    /// The turn to copy `key` while its file is still at `path`, which promises nothing.
    pub fn turn_to_copy(&self, key: FileVersionKey, path: &Path, timeout: Duration) -> Result<Option<Lock>> {
        files::create_private_dir(&self.keyed_folder())?;
        let turn = Lock::try_for(&self.note_file(key, TURN), Access::Exclusive, timeout)?;
        if let Some(turn) = &turn {
            turn.file().set_len(0)?;
            turn.file().write_all(&postcard::to_stdvec(&(key.file, bytes::of_path(path)))?)?;
        }
        Ok(turn)
    }

    /// Waits for each copy that is being made of a file that has gone meanwhile. Its maker has it open, and finishes.
    pub fn wait_for_copies_of_what_went(&self, deadline: Instant) {
        let has_gone = |turn: &Path| {
            let (file, path): (FileId, BString) = postcard::from_bytes(&fs::read(turn).ok()?).ok()?;
            Some(Stamp::of_entry(bytes::as_path(&path)).is_none_or(|it| it.inode != file))
        };
        let notes = files::children(&self.keyed_folder()).into_iter();
        for turn in notes.filter(|it| it.extension().is_some_and(|kind| kind == TURN)) {
            if Lock::is_held(&turn) && has_gone(&turn) == Some(true) {
                tracing::debug!("waiting for the copy of a large file that has gone");
                let _ = Lock::try_for(&turn, Access::Shared, deadline.saturating_duration_since(Instant::now()));
            }
        }
    }

    pub fn copy_under(&self, key: FileVersionKey) -> Option<KeyedCopy> {
        let place = self.keyed_file(key);
        if Lock::is_held(&place) && place.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0) {
            return Some(KeyedCopy::Coming);
        }
        if let Some(copy) = self.filed_under(key) {
            return Some(KeyedCopy::Stored(copy));
        }
        // A hard link shows every write through the file's other names, and through descriptors that are still open.
        let edges = read_link(&self.note_file(key, EDGES)).map(Edges);
        let parked = OpenVersion { file: file::open_regular(&place).ok()?.0, key, secrecy: Secrecy::None, edges };
        parked.is_intact().then_some(KeyedCopy::File(parked))
    }

    /// As [`Self::copy_under`], after waiting for a copy that is being made.
    pub(super) fn finished_copy_under(&self, key: FileVersionKey) -> Option<KeyedCopy> {
        let started = Instant::now();
        while matches!(self.copy_under(key), Some(KeyedCopy::Coming)) && started.elapsed() < COPY_TIMEOUT {
            thread::sleep(Duration::from_millis(20));
        }
        self.copy_under(key)
    }

    /// Files each copy under its key, in place of whatever is there. The content must be on the disk already.
    pub fn file_under_keys(&self, copies: &[(FileVersionKey, StoredCopy)]) -> Result<()> {
        if copies.is_empty() {
            return Ok(());
        }
        files::create_private_dir(&self.keyed_folder())?;
        for (key, copy) in copies {
            write_link(&self.keyed_file(*key), copy)?;
        }
        Ok(sync::path(&self.keyed_folder())?)
    }
}

impl ChunkWriter {
    /// Gives `version`, which is at `on_disk`, a hard link in the store. Says whether it could.
    pub fn link(&mut self, on_disk: &Path, version: &OpenVersion) -> bool {
        /// A smaller file is not worth a note of its edges.
        const MIN_NOTED_BYTES: u64 = 1 << 20;
        let is_linked = version.secrecy != Secrecy::Secret
            && self.may_park(version)
            && fs::hard_link(on_disk, self.chunks.keyed_file(version.key)).is_ok();
        if let Some(Edges(digest)) = version.edges.filter(|_| is_linked && version.key.size >= MIN_NOTED_BYTES) {
            // Without the note, it is only given up if it is added to.
            let _ = write_link(&self.chunks.note_file(version.key, EDGES), &digest);
        }
        is_linked
    }

    /// Has a file that shares the blocks of `version` be filed under its key at the commit. Says whether it could.
    pub fn clone_under_key(&mut self, version: &OpenVersion) -> bool {
        let may_be_plain = version.secrecy == Secrecy::None && self.may_park(version);
        let Some(clone) = may_be_plain.then(|| self.clone_of(&version.file)).flatten() else { return false };
        let time = Stamp { mtime: version.key.mtime, ..Stamp::default() }.modified();
        let is_done = File::options()
            .write(true)
            .open(&clone)
            .and_then(|it| it.set_len(version.key.size).and_then(|()| it.set_modified(time)))
            .is_ok();
        is_done.then(|| self.stage_file(self.chunks.keyed_file(version.key), clone)).is_some()
    }

    fn may_park(&self, version: &OpenVersion) -> bool {
        let mut start = vec![0; MAX_KEY_BYTES.min(version.key.size as usize)];
        metadata::of(&version.file).is_ok_and(|it| self.has_budget_for(metadata::bytes_on_disk(&it)))
            && version.file.read_exact_at(&mut start, 0).is_ok()
            && !looks_secret_inside(&start)
            && files::create_private_dir(&self.chunks.keyed_folder()).is_ok()
    }
}

/// A short symlink fits an inode, and takes no block.
pub fn write_link(link: &Path, value: &impl Serialize) -> Result<()> {
    files::point_link(link, Path::new(&URL_SAFE_NO_PAD.encode(postcard::to_stdvec(value)?)))
}

fn read_link<T: DeserializeOwned>(link: &Path) -> Option<T> {
    postcard::from_bytes(&URL_SAFE_NO_PAD.decode(bytes::of_path(&pointer::read(link).ok()?)).ok()?).ok()
}
