//! The folders whose events count. One recursive watch reports on all others too, such as a build's.

use std::{collections::HashSet, path::Path};

use parking_lot::RwLock;

use crate::platform::{base::fingerprint, sys::platform::is_like_macos};

/// It holds a hash of each path, and nothing where each folder has a watch of its own.
pub struct Followed(Option<RwLock<HashSet<u64>>>);

impl Followed {
    pub fn new() -> Self {
        Self(is_like_macos().then(RwLock::default))
    }

    pub fn insert(&self, dir: &Path) {
        self.0.iter().for_each(|dirs| _ = dirs.write().insert(fingerprint(&dir)));
    }

    pub fn remove(&self, dir: &Path) {
        self.0.iter().for_each(|dirs| _ = dirs.write().remove(&fingerprint(&dir)));
    }

    /// Whether `path` is a followed folder, or is directly in one.
    pub fn sees(&self, path: &Path) -> bool {
        self.contains(path) || path.parent().is_some_and(|dir| self.contains(dir))
    }

    /// Whether an event at `path` shows work going on. One that names only a folder that is left out does not.
    pub fn shows_work(&self, path: &Path) -> bool {
        self.contains(path) || (self.sees(path) && !path.is_dir())
    }

    fn contains(&self, dir: &Path) -> bool {
        self.0.as_ref().is_none_or(|dirs| dirs.read().contains(&fingerprint(&dir)))
    }
}
