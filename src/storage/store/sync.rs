//! Getting written files onto the disk, in batches.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::platform::{
    base::{error::IfPresent, fail},
    sys::sync::{self, Batch},
};

/// Files that would survive a killed process, but not yet a power cut.
#[derive(Default)]
pub struct Unsynced {
    objects: BTreeSet<PathBuf>,
    refs: BTreeSet<PathBuf>,
}

impl Unsynced {
    pub(super) fn add(&mut self, object: PathBuf) {
        self.objects.insert(object);
    }

    pub(super) fn add_ref(&mut self, path: PathBuf) {
        self.refs.insert(path);
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.refs.is_empty()
    }

    pub fn absorb(&mut self, other: Self) {
        self.objects.extend(other.objects);
        self.refs.extend(other.refs);
    }

    /// Syncs objects, then refs. A file that is gone has been packed, and packs are synced.
    pub fn sync(&self) -> Result<()> {
        for path in self.objects.iter().chain(&self.refs) {
            if let Ok(file) = sync::open(path) {
                sync::start_writeback(&file);
            }
        }
        // How many directories above such a file may be as new as the file itself.
        for (files, new_levels) in [(&self.objects, 1), (&self.refs, 2)] {
            let dirs: BTreeSet<&Path> =
                files.iter().flat_map(|path| path.ancestors().skip(1).take(new_levels + 1)).collect();
            let mut batch = Batch::default();
            for path in files.iter().map(PathBuf::as_path).chain(dirs) {
                let synced = sync::open(path).and_then(|file| batch.add(file)).if_present();
                synced.with_context(|| format!("cannot sync {}", path.display()))?;
            }
            batch.finish().context("cannot sync the store")?;
            fail::point("during-sync");
        }
        Ok(())
    }
}
