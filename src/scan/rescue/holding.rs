//! Keeping a large file without reading it, by holding it open in a watcher, and copying it out once it has gone.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use tracing::debug;

use crate::{
    model::{FileVersionKey, Location, SavedVersion},
    platform::{
        base::{
            files,
            lock::{Access, Lock},
        },
        sys::{file, resources::descriptor_limit, stamp::Stamp},
    },
    storage::saved::{ChunkStore, ChunkWriter, Limits},
};

/// A file on a filesystem that may be unmounted is held for this long after the project was last active.
const REMOVABLE_HOLD: Duration = Duration::from_secs(30);

/// How many files all the projects of this process hold.
static HELD_COUNT: AtomicU64 = AtomicU64::new(0);

/// Slow work that must not hold up a request. Until it is run, its descriptor is the only copy.
pub struct CopyJob {
    chunks: ChunkStore,
    limits: Limits,
    work: Work,
}

enum Work {
    CopyOut { source: Descriptor, key: FileVersionKey, _placeholder: Lock },
    Store { source: File, key: FileVersionKey },
    Copy { source: File, to: PathBuf },
    Hash(FileVersionKey),
}

struct Descriptor(File);

/// The large files that a watcher has open, so that they outlive their names.
#[derive(Default)]
pub struct HeldFiles {
    files: HashMap<FileVersionKey, HeldFile>,
    last_activity: Option<Instant>,
    /// Some have been let go of for the sake of an unmount.
    pub is_resting: bool,
}

struct HeldFile {
    descriptor: Descriptor,
    at: Location,
    stamp: Stamp,
    is_removable: bool,
}

impl CopyJob {
    /// Has a plain copy of `source` become the file `to` in the store of `writer`.
    pub fn copying(writer: &ChunkWriter, source: File, to: PathBuf) -> Self {
        Self { chunks: writer.chunks.clone(), limits: writer.limits, work: Work::Copy { source, to } }
    }

    /// Has the content of `source` stored and filed under `key`.
    pub fn storing(writer: &ChunkWriter, source: File, key: FileVersionKey) -> Self {
        Self { chunks: writer.chunks.clone(), limits: writer.limits, work: Work::Store { source, key } }
    }

    /// Has the digest noted of the hard link or clone under `key`.
    pub fn hashing(writer: &ChunkWriter, key: FileVersionKey) -> Self {
        Self { chunks: writer.chunks.clone(), limits: writer.limits, work: Work::Hash(key) }
    }

    pub fn run(self) -> Result<()> {
        let mut writer = ChunkWriter::open(&self.chunks, self.limits)?;
        let done = match self.work {
            Work::CopyOut { source, key, _placeholder } => writer.store_under(key, &source.0)?,
            Work::Store { source, key } => writer.store_under(key, &source)?,
            Work::Hash(key) => Ok(self.chunks.note_hash(key)?),
            Work::Copy { to, .. } if to.exists() => Ok(()),
            Work::Copy { source, to } => writer.copy_to(source, to),
        };
        writer.commit()?;
        done.map_err(|reason| anyhow!("a large file could not be saved: {}", reason.explanation()))
    }
}

impl Descriptor {
    /// Half of the descriptors are left for everything else.
    fn open(path: &Path) -> Option<(Self, Metadata)> {
        let has_room = HELD_COUNT.load(Relaxed) < descriptor_limit().saturating_sub(32) / 2;
        let (opened, metadata) = has_room.then(|| file::open_regular(path).ok())??;
        HELD_COUNT.fetch_add(1, Relaxed);
        Some((Self(opened), metadata))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        HELD_COUNT.fetch_sub(1, Relaxed);
    }
}

impl HeldFiles {
    pub fn count(&self) -> usize {
        self.files.len()
    }

    pub fn may_have_lost_one_in(&self, region: &Location) -> bool {
        self.files.values().any(|held| held.at.is_within(region))
    }

    pub fn note_activity(&mut self) {
        self.last_activity = Some(Instant::now());
        self.is_resting = false;
    }

    pub fn hold(&mut self, root: &Path, at: &Location, version: SavedVersion, chunks: &ChunkStore) {
        let Some(key) = version.key() else { return };
        if let Some(known) = self.files.get_mut(&key).filter(|known| known.stamp.inode == version.stamp.inode) {
            known.at = at.clone();
            return;
        }
        let Some((descriptor, metadata)) = at.on_disk(root).ok().and_then(|path| Descriptor::open(&path)) else {
            return;
        };
        let stamp = Stamp::of(&metadata);
        if stamp.identity() == version.stamp.identity() {
            // The watcher keeps the store's filesystem busy in any case, and the system's is never unmounted.
            let is_on = |other: &Path| other.metadata().is_ok_and(|it| file::device(&it) == file::device(&metadata));
            let is_removable = !is_on(&chunks.dir) && !is_on(Path::new("/"));
            self.files.insert(key, HeldFile { descriptor, at: at.clone(), stamp, is_removable });
        }
    }

    /// Lets go of each file that was written, or that `is_wanted` no more. Those that have gone become jobs.
    pub fn tend(
        &mut self,
        root: &Path,
        chunks: &ChunkStore,
        limits: Limits,
        is_wanted: impl Fn(&Location, FileVersionKey) -> bool,
    ) -> Vec<CopyJob> {
        let may_rest = self.last_activity.is_none_or(|time| time.elapsed() > REMOVABLE_HOLD);
        let mut jobs = Vec::new();
        for (key, held) in std::mem::take(&mut self.files) {
            let is_unwritten = |now: &Metadata| Stamp::of(now).identity() == held.stamp.identity();
            let Some(metadata) = held.descriptor.0.metadata().ok().filter(is_unwritten) else { continue };
            let is_in_place = || {
                let there = held.at.on_disk(root).ok().and_then(|path| Stamp::of_entry(&path));
                there.is_some_and(|it| it.inode == held.stamp.inode)
            };
            // One that still has a name, and that no scan has missed yet, may only have been renamed.
            if file::link_count(&metadata) == 0 || (!is_wanted(&held.at, key) && !is_in_place()) {
                jobs.extend(held.into_job(key, chunks, limits));
            } else if held.is_removable && may_rest {
                self.is_resting = true;
            } else if is_wanted(&held.at, key) {
                self.files.insert(key, held);
            }
        }
        jobs
    }
}

impl HeldFile {
    /// `None` if it has a copy already.
    fn into_job(self, key: FileVersionKey, chunks: &ChunkStore, limits: Limits) -> Option<CopyJob> {
        let place = chunks.keyed_file(key);
        files::create_private_dir(&chunks.keyed_folder()).ok()?;
        if place.symlink_metadata().is_ok() {
            return None;
        }
        let placeholder = Lock::try_for(&place, Access::Exclusive, Duration::ZERO).ok()??;
        debug!("copying out {}, which has gone", self.at);
        let work = Work::CopyOut { source: self.descriptor, key, _placeholder: placeholder };
        Some(CopyJob { chunks: chunks.clone(), limits, work })
    }
}
