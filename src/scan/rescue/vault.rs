//! Content by its hash. A small file is one chunk, and a larger one a list of chunks.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{Read, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;

use super::kept::{Digest, Ticket};
use crate::{
    platform::{
        base::{
            error::{IfPresent, damage},
            files::{self, Durability},
            lock::{Access, Lock},
        },
        sys::{file, stamp::Stamp},
    },
    storage::store::Store,
};

const DIGEST_BYTES: usize = 32;

/// The content of one repository's rescued files.
#[derive(Clone, Debug)]
pub struct Vault {
    pub dir: PathBuf,
}

impl Vault {
    pub fn beside(store: &Store) -> Self {
        Self { dir: store.journal.data_dir().join("rescue").join(store.folder.file_name().unwrap_or_default()) }
    }

    /// Writers share this lock until their records name what they stored. Deleting takes it alone.
    pub fn lock(&self, access: Access, patience: Duration) -> Result<Lock> {
        if !self.dir.is_dir() {
            files::create_private_dir(&self.dir)?;
            files::hide_from_git(&self.dir)?;
        }
        Lock::acquire(&self.dir.join("lock"), access, patience)
    }

    pub fn try_lock_alone(&self, patience: Duration) -> Result<Option<Lock>> {
        Lock::try_for(&self.dir.join("lock"), Access::Exclusive, patience)
    }

    pub fn chunk_file(&self, digest: Digest) -> PathBuf {
        self.dir.join("chunks").join(digest.to_string())
    }

    pub fn list_file(&self, digest: Digest) -> PathBuf {
        self.dir.join("lists").join(digest.to_string())
    }

    /// A hard link or clone of that version, or a symlink that names its digest, or an empty file that is
    /// locked until it becomes such a symlink.
    pub fn parked_file(&self, ticket: Ticket) -> PathBuf {
        self.dir.join("parked").join(ticket.to_string())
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

    /// Writes the content to `out`. If that is not what was stored, this fails at the end.
    pub fn read_into(&self, digest: Digest, out: &mut dyn Write) -> Result<()> {
        let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; 64 << 10]);
        let damaged = || damage("its copy in the rescue store is damaged");
        for chunk in self.chunks_of(digest)? {
            let mut source = File::open(self.chunk_file(chunk)).if_present()?.ok_or_else(damaged)?;
            while let count @ 1.. = source.read(&mut buffer)? {
                hasher.update(&buffer[..count]);
                out.write_all(&buffer[..count])?;
            }
        }
        if hasher.finalize() == digest.0 { Ok(()) } else { Err(damaged()) }
    }

    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.read_into(digest, &mut content).map(|()| content)
    }

    /// The bytes that it took when they were last counted, and those that writers have added since.
    pub fn usage(&self) -> u64 {
        files::read_json(&self.dir.join("usage")).unwrap_or(0)
    }

    /// A figure that is lost or off is put right by the next retention.
    pub fn set_usage(&self, bytes: u64) {
        let _ = files::write_json(&self.dir.join("usage"), &bytes, Durability::Cached);
    }

    /// The bytes that deleting it would free. A file that also has a name elsewhere takes none.
    pub fn count_usage(&self) -> u64 {
        let all = files::descendants(&self.dir).filter_map(|entry| entry.metadata().ok());
        let mut names_here = HashMap::new();
        let is_last_name = |metadata: &fs::Metadata| {
            let count = names_here.entry(Stamp::of(metadata).inode).and_modify(|count| *count += 1).or_insert(1);
            *count == file::link_count(metadata)
        };
        all.filter(is_last_name).map(|metadata| file::bytes_on_disk(&metadata)).sum()
    }
}
