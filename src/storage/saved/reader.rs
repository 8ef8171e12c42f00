//! Reading the rescue store, and what is only on the disk so far as if it were in there.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use parking_lot::RwLock;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    chunks::ChunkStore,
    keyed::KeyedCopy,
    record::{Entries, Entry, GitEntry},
    sealing::Keys,
    tree::{Edits, NodeCache, Put, RecordChange, Tree},
};
use crate::{
    model::{
        ContentId, ContentLocation, Digest, FileVersionKey, GitState, Location, NoCopyReason, RecordId, SavedVersion,
        Secrecy, Selection, StoredCopy, Version, looks_secret_inside,
    },
    platform::{
        base::{
            error::{damage, damage_shown_by},
            files,
        },
        sys::bytes,
    },
};

pub struct SavedReader {
    pub chunks: ChunkStore,
    previewed: Arc<RwLock<HashMap<Digest, Previewed>>>,
    nodes: NodeCache,
    keys: OnceCell<Keys>,
    /// Whether each record that was asked about is on this machine.
    present: RefCell<HashMap<RecordId, bool>>,
}

/// The cause of a failure to read a record whose damage is known, and cannot be mended.
#[derive(Debug, thiserror::Error)]
#[error("it was damaged, and has been written off")]
pub struct WrittenOff;

/// Content that no store has.
enum Previewed {
    Bytes(Vec<u8>),
    OnDisk(PathBuf),
}

impl SavedReader {
    pub fn new(chunks: ChunkStore) -> Self {
        Self {
            chunks,
            previewed: Arc::default(),
            nodes: NodeCache::default(),
            keys: OnceCell::new(),
            present: RefCell::default(),
        }
    }

    /// A reader for another thread, which shares what this one has previewed.
    pub fn fork(&self) -> Self {
        Self { previewed: self.previewed.clone(), ..Self::new(self.chunks.clone()) }
    }

    /// Whether the record can be read here. That of a fetched snapshot stayed where it was taken.
    pub fn has_record(&self, record: RecordId) -> bool {
        let is_here = || record == RecordId::EMPTY || self.has(record.0);
        *self.present.borrow_mut().entry(record).or_insert_with(is_here)
    }

    pub fn entry(&self, record: RecordId, at: &Location) -> Result<Option<Entry>> {
        self.with_tree(|tree| tree.get(record, at))
    }

    pub fn entries(&self, record: RecordId) -> Result<Entries> {
        self.with_tree(|tree| tree.entries(record))
    }

    /// The selected places at which two records differ, in order.
    pub fn changes(&self, records: [RecordId; 2], selection: &Selection) -> Result<Vec<RecordChange>> {
        self.with_tree(|tree| tree.changes(records, selection))
    }

    /// The record that `edits` make of `record`. Its new nodes go to `put`.
    pub fn edit(&self, record: RecordId, edits: &Edits, put: Put) -> Result<RecordId> {
        self.with_tree(|tree| tree.edit(record, edits, put))
    }

    pub fn git_entry(&self, record: RecordId) -> Result<GitEntry> {
        Ok(if let Some(Entry::Git(git)) = self.entry(record, &Location::root())? { git } else { GitEntry::default() })
    }

    pub fn repositories(&self, record: RecordId) -> Result<Vec<GitState>> {
        self.git_entry(record)?.repositories.map_or(Ok(Vec::new()), |digest| self.value(digest))
    }

    pub(super) fn with_tree<T>(&self, work: impl FnOnce(Tree) -> T) -> T {
        let read = |id| match self.previewed.read().get(&id) {
            Some(Previewed::Bytes(bytes)) => Ok(bytes.clone()),
            _ => self
                .chunks
                .read_chunk(id)
                .map_err(|error| if self.chunks.expired().digests.contains(&id) { WrittenOff.into() } else { error }),
        };
        work(Tree { cache: &self.nodes, read: &read })
    }

    /// A value that was stored in postcard's encoding.
    pub fn value<T: DeserializeOwned>(&self, digest: Digest) -> Result<T> {
        postcard::from_bytes(&self.read(digest)?)
            .map_err(|cause| damage_shown_by(cause, format!("{digest} is no record")))
    }

    pub fn has(&self, digest: Digest) -> bool {
        self.previewed.read().contains_key(&digest) || self.chunks.contains(digest)
    }

    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.read_into(digest, &mut content).map(|()| content)
    }

    fn read_into(&self, digest: Digest, out: &mut dyn Write) -> Result<()> {
        match self.previewed.read().get(&digest) {
            Some(Previewed::Bytes(bytes)) => return Ok(out.write_all(bytes)?),
            Some(Previewed::OnDisk(path)) if !self.chunks.contains(digest) => {
                let content = content_on_disk(path, u64::MAX)?;
                ensure!(Digest::of(&content) == digest, "{} has changed meanwhile", path.display());
                return Ok(out.write_all(&content)?);
            }
            _ => {}
        }
        self.chunks.read_into(digest, out)
    }

    /// `version`, with the copy that has been filed under its key since.
    pub fn resolve(&self, version: SavedVersion) -> SavedVersion {
        version.key().and_then(|key| self.chunks.filed_under(key)).map_or(version, |copy| version.with_copy(copy))
    }

    /// Stands for the bytes of `version`, wherever they are by now.
    pub fn id_of(&self, version: SavedVersion) -> ContentId {
        Version::Saved(self.resolve(version)).id()
    }

    /// Fails if the rescue store should have a copy of `version` and has none. This reads none of it.
    pub fn check(&self, version: SavedVersion) -> Result<(), NoCopyReason> {
        match self.resolve(version).location {
            ContentLocation::Stored(digest) if !self.has(digest) => Err(NoCopyReason::Expired),
            ContentLocation::Keyed(key, reason) if self.chunks.copy_under(key).is_none() => {
                let has_expired = self.chunks.expired().keys.contains(&key);
                Err(if has_expired {
                    NoCopyReason::Expired
                } else {
                    self.chunks.failure_of(key).map_or(reason, |(why, _)| why)
                })
            }
            _ => Ok(()),
        }
    }

    /// Writes the bytes of a version that is not git's to `out`. If they are not what was stored, this fails.
    pub fn write_into(&self, version: SavedVersion, out: &mut dyn Write) -> Result<()> {
        let missing = || damage("its copy in the rescue store has gone");
        match version.location {
            ContentLocation::Stored(digest) => self.copy_into(StoredCopy { digest, secrecy: version.secrecy }, out),
            ContentLocation::Keyed(key, _) => match self.chunks.finished_copy_under(key).ok_or_else(missing)? {
                KeyedCopy::Stored(copy) => self.copy_into(copy, out),
                KeyedCopy::File(parked) => self.chunks.read_parked_into(&parked, out),
                KeyedCopy::Coming => Err(missing()),
            },
            ContentLocation::Committed(_) | ContentLocation::InLfs(_) => Err(missing()),
        }
    }

    pub fn copy_into(&self, StoredCopy { digest, secrecy }: StoredCopy, out: &mut dyn Write) -> Result<()> {
        if secrecy == Secrecy::None || self.previewed.read().contains_key(&digest) {
            return self.read_into(digest, out);
        }
        self.keys.get_or_init(|| Keys::of(&self.chunks)).unseal_into(&self.chunks, digest, out)
    }

    /// Makes `content` readable through this reader alone.
    pub fn preview(&self, content: &[u8]) -> Digest {
        let digest = Digest::of(content);
        self.previewed.write().insert(digest, Previewed::Bytes(content.to_vec()));
        digest
    }

    pub fn forget_preview(&self, digest: Digest) {
        self.previewed.write().remove(&digest);
    }

    pub fn preview_value(&self, value: &impl Serialize) -> Result<Digest> {
        Ok(self.preview(&postcard::to_stdvec(value)?))
    }

    /// `version` as it would be recorded, readable through this reader while it stays at `path`.
    pub fn preview_file(&self, path: &Path, version: SavedVersion, max_bytes: u64) -> SavedVersion {
        let without_copy =
            |why| SavedVersion { location: ContentLocation::Keyed(FileVersionKey::of(version.stamp), why), ..version };
        if version.stamp.size > max_bytes {
            return without_copy(NoCopyReason::Large);
        }
        match content_on_disk(path, max_bytes) {
            Err(error) => without_copy(error.into()),
            Ok(content) => {
                let digest = Digest::of(&content);
                self.previewed.write().entry(digest).or_insert_with(|| Previewed::OnDisk(path.to_owned()));
                let secrecy = if looks_secret_inside(&content) { Secrecy::Secret } else { version.secrecy };
                version.with_copy(StoredCopy { digest, secrecy })
            }
        }
    }
}

/// A file's bytes, or a symlink's target.
fn content_on_disk(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    fs::read_link(path).map(|target| bytes::of_path(&target).to_vec()).or_else(|_| files::read_limited(path, max_bytes))
}
