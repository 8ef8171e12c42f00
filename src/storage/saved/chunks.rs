//! Content by its hash. A small file is one chunk, and a larger one a list of chunks.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io::{Read, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Digest, FileVersionKey, GitPlace},
    platform::{
        base::{
            error::{IfPresent, damage},
            files::{self, Durability},
            lock::{Access, Lock},
            paths,
        },
        sys::{bytes, metadata, stamp::Stamp},
    },
    storage::store::Store,
};

const DIGEST_BYTES: usize = 32;

/// What is left free on the disk even when work would be lost otherwise.
pub const LAST_RESERVE_BYTES: u64 = 8 << 20;

/// The content of one repository's rescued files.
#[derive(Clone, Debug)]
pub struct ChunkStore {
    pub dir: PathBuf,
}

/// The copies that records name, and that were deleted on purpose or were found damaged. Any other that is missing
/// is damage.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Expired {
    pub digests: BTreeSet<Digest>,
    pub keys: BTreeSet<FileVersionKey>,
}

impl ChunkStore {
    pub fn beside(store: &Store) -> Self {
        Self { dir: store.journal.data_dir().join("rescue").join(store.folder.file_name().unwrap_or_default()) }
    }

    /// Writers share this lock until their records name what they stored. Deleting takes it alone.
    pub fn lock(&self, access: Access, timeout: Duration) -> Result<Lock> {
        if !self.dir.is_dir() {
            files::create_private_dir(&self.dir)?;
            files::hide_from_git(&self.dir)?;
        }
        Lock::acquire(&self.dir.join("lock"), access, timeout)
    }

    pub fn try_lock_alone(&self, timeout: Duration) -> Result<Option<Lock>> {
        Lock::try_for(&self.dir.join("lock"), Access::Exclusive, timeout)
    }

    pub fn chunk_file(&self, digest: Digest) -> PathBuf {
        self.dir.join("chunks").join(digest.to_string())
    }

    pub fn list_file(&self, digest: Digest) -> PathBuf {
        self.dir.join("lists").join(digest.to_string())
    }

    pub fn mirrors_folder(&self) -> PathBuf {
        self.dir.join("git")
    }

    /// The folder that mirrors a repository's objects. A project's worktrees share theirs.
    pub fn mirror_of(&self, place: &GitPlace) -> PathBuf {
        self.mirrors_folder().join(paths::key(bytes::as_path(&place.top)))
    }

    pub fn contains(&self, digest: Digest) -> bool {
        self.chunk_file(digest).exists() || self.list_file(digest).exists()
    }

    /// The chunks that make up some content, in order.
    pub fn chunks_of(&self, digest: Digest) -> Result<Vec<Digest>> {
        match fs::read(self.list_file(digest)).if_present()? {
            Some(list) => Ok(list.as_chunks::<DIGEST_BYTES>().0.iter().copied().map(Digest).collect()),
            None => Ok(vec![digest]),
        }
    }

    /// The size of some content, as far as its first chunk tells.
    pub fn rough_size_of(&self, digest: Digest) -> u64 {
        let chunks = self.chunks_of(digest).unwrap_or_default();
        chunks
            .first()
            .and_then(|first| Stamp::at(&self.chunk_file(*first)))
            .map_or(0, |first| first.size * chunks.len() as u64)
    }

    /// Writes the content to `out`. If that is not what was stored, this fails at the end.
    pub fn read_into(&self, digest: Digest, out: &mut dyn Write) -> Result<()> {
        let open = |chunk| File::open(self.chunk_file(chunk)).if_present()?.ok_or_else(damaged_copy);
        copy_checked(self.chunks_of(digest)?.into_iter().map(open), Some(digest), out)
    }

    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.read_into(digest, &mut content).map(|()| content)
    }

    /// Content that is known to be one chunk.
    pub(super) fn read_chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        let content = fs::read(self.chunk_file(digest)).if_present()?;
        content.filter(|it| Digest::of(it) == digest).ok_or_else(|| damage("a record in the rescue store is damaged"))
    }

    pub fn expired(&self) -> Expired {
        files::read_packed(&self.dir.join("expired")).ok().flatten().unwrap_or_default()
    }

    /// The caller holds the lock alone, and has yet to delete those copies.
    pub fn set_expired(&self, expired: &Expired) -> Result<()> {
        if *expired == self.expired() {
            Ok(())
        } else {
            files::write_packed(&self.dir.join("expired"), expired, Durability::Synced)
        }
    }

    /// The bytes that it took when they were last counted, and those that writers have added since.
    pub fn usage(&self) -> u64 {
        files::read_json(&self.dir.join("usage")).unwrap_or(0)
    }

    /// A figure that is lost or off is put right by the next retention.
    pub fn set_usage(&self, bytes: u64) {
        let _ = files::write_json(&self.dir.join("usage"), &bytes, Durability::Cached);
    }

    /// The bytes of incidental files that were added since their old versions were last thinned.
    pub fn incidental_growth(&self) -> u64 {
        files::read_json(&self.dir.join("incidental")).unwrap_or(0)
    }

    pub fn set_incidental_growth(&self, bytes: u64) {
        let _ = files::write_json(&self.dir.join("incidental"), &bytes, Durability::Cached);
    }

    /// The free space that snapshots leave. They may use as much of `min_free_bytes` as this store takes, so that it is
    /// never why they stop.
    pub fn floor_for_snapshots(&self, min_free_bytes: u64) -> u64 {
        min_free_bytes.saturating_sub(self.usage()).max(min_free_bytes.min(LAST_RESERVE_BYTES))
    }

    /// The bytes that deleting it would free. A file that also has a name elsewhere takes none.
    pub fn count_usage(&self) -> u64 {
        let all = files::descendants(&self.dir).filter_map(|entry| metadata::of_entry(entry.path()).ok());
        let mut names_here = HashMap::new();
        let is_last_name = |metadata: &metadata::Metadata| {
            let count = names_here.entry(Stamp::of(metadata).inode).and_modify(|count| *count += 1).or_insert(1);
            *count == metadata::link_count(metadata)
        };
        all.filter(is_last_name).map(|metadata| metadata::bytes_on_disk(&metadata)).sum()
    }
}

pub(super) fn damaged_copy() -> anyhow::Error {
    damage("its copy in the rescue store is damaged")
}

/// Writes all `parts` to `out`. If together they do not have the `expected` digest, this fails at the end.
pub(super) fn copy_checked(
    parts: impl Iterator<Item = Result<impl Read>>,
    expected: Option<Digest>,
    out: &mut dyn Write,
) -> Result<()> {
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; 128 << 10]);
    for part in parts {
        let mut part = part?;
        while let count @ 1.. = part.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            out.write_all(&buffer[..count])?;
        }
    }
    if expected.is_none_or(|digest| hasher.finalize() == digest.0) { Ok(()) } else { Err(damaged_copy()) }
}
