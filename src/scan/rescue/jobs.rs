//! The rescue store's slow work, which must not hold up a request.

use std::{fs::File, path::PathBuf};

use anyhow::{Result, anyhow};

use super::{holding::Descriptor, space::Space};
use crate::{
    model::{FileVersionKey, NoCopyReason, Secrecy, StoredCopy},
    platform::{
        base::{lock::Lock, scratch},
        sys::resources::raise_descriptor_limit,
    },
    storage::saved::{ChunkStore, ChunkWriter, KeyedCopy, OpenVersion},
};

/// So many jobs share their syncs.
const BATCH: usize = 512;

pub enum CopyJob {
    /// Until this is done, the descriptor may be the only copy.
    CopyOut { source: Descriptor, _promise: Lock },
    /// Puts a sealed copy in the place of a hard link that is the last name of its file.
    Seal(FileVersionKey, Secrecy),
    /// Notes the digest of a hard link or clone.
    Hash(FileVersionKey),
    /// Copies a file of git's objects.
    Mirror { source: File, to: PathBuf },
}

pub struct CopyJobs {
    pub(super) space: Space,
    pub(super) jobs: Vec<CopyJob>,
}

impl CopyJobs {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// One job's failure does not stop the rest. The first is returned.
    pub fn run(self) -> Result<()> {
        let (mut jobs, mut result) = (self.jobs.into_iter().peekable(), Ok(()));
        while jobs.peek().is_some() {
            result = result.and(run_batch(&self.space, &Vec::from_iter(jobs.by_ref().take(BATCH))));
        }
        result
    }
}

fn run_batch(space: &Space, jobs: &[CopyJob]) -> Result<()> {
    space.make_room_for(jobs.iter().filter_map(CopyJob::size).map(|size| [size; 2]));
    let mut writer = space.writer_for_last_copies()?;
    let (mut copies, mut failure) = (Vec::new(), None);
    for job in jobs {
        match job.run(&mut writer) {
            Ok(copy) => copies.extend(copy),
            Err(why) => {
                failure = failure.or(Some(why));
                if let CopyJob::CopyOut { source, .. } = job {
                    // The disk may be too full even for this.
                    let _ = space.chunks.note_failure(source.key, why);
                }
            }
        }
    }
    writer.commit()?;
    space.chunks.file_under_keys(&copies)?;
    failure.map_or(Ok(()), |why| Err(anyhow!("a file could not be saved: {}", why.explanation())))
}

impl CopyJob {
    /// From now on, readers wait for the copy. `None` if it has one already.
    pub(super) fn copying_out(source: Descriptor, chunks: &ChunkStore) -> Option<Self> {
        Some(Self::CopyOut { _promise: chunks.promise_copy(source.key).ok()??, source })
    }

    /// Takes away the hard link that `parked` was opened by. One that cannot be held keeps it, since being noticed is
    /// better than being lost.
    pub(super) fn in_place_of_link(parked: OpenVersion, chunks: &ChunkStore) -> Result<Option<Self>> {
        raise_descriptor_limit();
        let Some(source) = Descriptor::hold_to_copy(parked) else { return Ok(None) };
        scratch::discard(&chunks.keyed_file(source.key))?;
        Ok(Self::copying_out(source, chunks))
    }

    /// What is to be done with a hard link that has become the only name of its file.
    pub(super) fn for_last_name(key: FileVersionKey, secrecy: Secrecy) -> Self {
        if secrecy == Secrecy::None { Self::Hash(key) } else { Self::Seal(key, secrecy) }
    }

    /// How much it may add to the store.
    fn size(&self) -> Option<u64> {
        match self {
            Self::CopyOut { source, .. } => Some(source.key.size),
            Self::Seal(key, _) => Some(key.size),
            Self::Mirror { source, .. } => Some(source.metadata().ok()?.len()),
            Self::Hash(_) => None,
        }
    }

    /// Returns the copy that is to be filed, if it makes one.
    fn run(&self, writer: &mut ChunkWriter) -> Result<Option<(FileVersionKey, StoredCopy)>, NoCopyReason> {
        let chunks = writer.chunks.clone();
        let parked = |key| if let Some(KeyedCopy::File(parked)) = chunks.copy_under(key) { Some(parked) } else { None };
        match self {
            Self::CopyOut { source, .. } => return Ok(Some((source.key, writer.store_version(source)?))),
            Self::Seal(key, secrecy) if let Some(parked) = parked(*key) => {
                return Ok(Some((*key, writer.store_version(&OpenVersion { secrecy: *secrecy, ..parked })?)));
            }
            Self::Hash(key) if let Some(parked) = parked(*key) => {
                chunks.note_hash(&parked).map_err(|_| NoCopyReason::Unreadable)?
            }
            Self::Mirror { source, to } if !to.exists() => writer.copy_to(source.try_clone()?, to.clone())?,
            _ => {}
        }
        Ok(None)
    }
}
