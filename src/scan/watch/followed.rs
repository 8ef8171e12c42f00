//! The folders whose events count. One recursive watch reports on all others too, such as a build's.

use std::{collections::HashSet, path::Path};

use parking_lot::RwLock;

use crate::platform::{base::fingerprint, sys::platform::has_one_watch};

/// It holds a hash of each path.
pub struct Followed {
    /// `None` where each folder has a watch of its own.
    all: Option<RwLock<HashSet<u64>>>,
    /// Those that have a tool's likely outputs.
    outputs: RwLock<HashSet<u64>>,
}

impl Followed {
    pub fn new() -> Self {
        Self { all: has_one_watch().then(RwLock::default), outputs: RwLock::default() }
    }

    pub fn insert(&self, dir: &Path) {
        self.all.iter().for_each(|dirs| _ = dirs.write().insert(fingerprint(&dir)));
        if self.outputs.read().contains(&fingerprint(&dir)) {
            self.outputs.write().remove(&fingerprint(&dir));
        }
    }

    pub fn mark_as_outputs(&self, dir: &Path) {
        self.outputs.write().insert(fingerprint(&dir));
    }

    /// Whether `path` is a folder of outputs, or is directly in one.
    pub fn is_output(&self, path: &Path) -> bool {
        path.ancestors().take(2).any(|dir| self.outputs.read().contains(&fingerprint(&dir)))
    }

    pub fn remove(&self, dir: &Path) {
        self.all.iter().for_each(|dirs| _ = dirs.write().remove(&fingerprint(&dir)));
    }

    /// Whether `path` is a followed folder, or is directly in one.
    pub fn sees(&self, path: &Path) -> bool {
        self.contains(path) || path.parent().is_some_and(|dir| self.contains(dir))
    }

    /// Whether an event at `path` shows work going on. One that names only a folder that is left out does not.
    pub fn shows_work(&self, path: &Path) -> bool {
        !self.is_output(path) && (self.contains(path) || (self.sees(path) && !path.is_dir()))
    }

    fn contains(&self, dir: &Path) -> bool {
        self.all.as_ref().is_none_or(|dirs| dirs.read().contains(&fingerprint(&dir)))
    }
}
