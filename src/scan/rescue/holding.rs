//! Keeping a file without reading it, by holding it open. No program can notice that, but on Windows, where nothing is held.

use std::{
    collections::HashMap,
    io,
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use tracing::debug;

use crate::{
    model::{FileVersionKey, Location, NoCopyReason, SavedVersion},
    platform::sys::{file, metadata, resources::descriptor_limit, stamp::Stamp},
    storage::saved::{ChunkStore, OpenVersion},
};

/// A file on a filesystem that may be unmounted is held for this long after the project was last active.
const REMOVABLE_HOLD: Duration = Duration::from_secs(30);

/// How many files all the projects of this process hold.
static HELD_COUNT: AtomicU64 = AtomicU64::new(0);

/// A version that is open, and that counts against the limit on descriptors.
pub struct Descriptor(OpenVersion);

/// Files that are kept open, so that they outlive their names.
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
    is_removable: bool,
}

impl Descriptor {
    pub fn hold(version: OpenVersion) -> Option<Self> {
        file::CAN_HOLD_UNNOTICED.then(|| Self::hold_to_copy(version))?
    }

    /// A promise to copy it out takes another, and a third of them is left for everything else.
    pub fn hold_to_copy(version: OpenVersion) -> Option<Self> {
        let has_room = HELD_COUNT.load(Relaxed) < descriptor_limit().saturating_sub(32) / 3;
        has_room.then(|| {
            HELD_COUNT.fetch_add(1, Relaxed);
            Self(version)
        })
    }
}

impl std::ops::Deref for Descriptor {
    type Target = OpenVersion;

    fn deref(&self) -> &OpenVersion {
        &self.0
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

    pub fn has(&self, key: FileVersionKey) -> bool {
        self.files.contains_key(&key)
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
        if let Some(known) = self.files.get_mut(&key).filter(|known| known.descriptor.key.file == version.stamp.inode) {
            known.at = at.clone();
            return;
        }
        let opened = at.on_disk(root).and_then(|path| OpenVersion::open(&path, version)).ok().flatten();
        let Some(descriptor) = opened.and_then(Descriptor::hold) else { return };
        let device = |metadata: io::Result<metadata::Metadata>| metadata.ok().map(|it| metadata::device(&it));
        // The watcher keeps the store's filesystem busy in any case, and the system's is never unmounted.
        let is_on = |other: &Path| device(metadata::at(other)) == device(metadata::of(&descriptor.file));
        let is_removable = !is_on(&chunks.dir) && !is_on(Path::new("/"));
        self.files.insert(key, HeldFile { descriptor, at: at.clone(), is_removable });
    }

    /// Holds a file for as long as a call runs, which keeps its filesystem busy in any case.
    pub fn hold_for_call(&mut self, at: Location, descriptor: Descriptor) {
        self.files.insert(descriptor.key, HeldFile { descriptor, at, is_removable: false });
    }

    /// Lets go of each file that was written, or that `is_wanted` no more. Returns those that have gone.
    pub fn tend(
        &mut self,
        root: &Path,
        chunks: &ChunkStore,
        is_wanted: impl Fn(&Location, FileVersionKey) -> bool,
    ) -> Vec<Descriptor> {
        let may_rest = self.last_activity.is_none_or(|time| time.elapsed() > REMOVABLE_HOLD);
        let mut gone = Vec::new();
        for (key, held) in std::mem::take(&mut self.files) {
            let Ok(metadata) = metadata::of(&held.descriptor.file) else { continue };
            if !held.descriptor.is_intact() {
                let _ =
                    (metadata::link_count(&metadata) == 0).then(|| chunks.note_failure(key, NoCopyReason::Overtaken));
                continue;
            }
            let is_in_place = || {
                let there = held.at.on_disk(root).ok().and_then(|path| Stamp::of_entry(&path));
                there.is_some_and(|it| it.inode == key.file)
            };
            // One that still has a name, and that no scan has missed yet, may only have been renamed.
            if metadata::link_count(&metadata) == 0 || (!is_wanted(&held.at, key) && !is_in_place()) {
                debug!("{} has gone", held.at);
                gone.push(held.descriptor);
            } else if held.is_removable && may_rest {
                self.is_resting = true;
            } else if is_wanted(&held.at, key) {
                self.files.insert(key, held);
            }
        }
        gone
    }
}
