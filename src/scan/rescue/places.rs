//! Where on the disk a file is worth keeping, when any program may be about to destroy it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use super::search::Search;
use crate::{
    model::{Class, Location},
    platform::{base::paths, sys::mounts},
};

const MAX_KNOWN_FOLDERS: usize = 20_000;

pub struct Places {
    pub search: Search,
    /// No folder above these is passed over for what it is called.
    homes: Vec<PathBuf>,
    temporary: Vec<PathBuf>,
    caches: Vec<PathBuf>,
    folders: HashMap<PathBuf, Class>,
}

impl Places {
    pub fn new(search: Search) -> Self {
        let home = paths::user_home().map(|home| paths::canonical(&home));
        let caches = home.iter().map(|home| home.join(".npm")).chain(paths::from_variable("XDG_CACHE_HOME"));
        Self {
            caches: caches.chain(mounts::NO_DISK.map(PathBuf::from)).collect(),
            homes: home.into_iter().chain([search.root.clone()]).collect(),
            temporary: [std::env::temp_dir(), "/tmp".into()].iter().map(|dir| paths::canonical(dir)).collect(),
            folders: HashMap::new(),
            search,
        }
    }

    /// Whether it is neither temporary nor a tool's output.
    pub fn has_work_at(&mut self, path: &Path, is_dir: bool) -> bool {
        let Some(parent) = path.parent() else { return false };
        if is_dir {
            return self.class_of_folder(path) == Class::Work;
        }
        let around = self.class_of_folder(parent);
        around == Class::Work
            && self.temporary.iter().all(|dir| dir != parent)
            && self.search.class_of(&Location::of(&self.search.root, path), false, around) == Class::Work
    }

    /// A folder may have got a marker, or lost one.
    pub fn forget(&mut self) {
        self.folders.clear();
    }

    /// It is remembered, since the marker that proves it may be the first thing to go.
    fn class_of_folder(&mut self, dir: &Path) -> Class {
        if let Some(class) = self.folders.get(dir) {
            return *class;
        }
        let class = match dir.parent() {
            _ if self.homes.iter().any(|home| home.starts_with(dir)) => Class::Work,
            _ if self.temporary.iter().chain(&self.caches).any(|it| it == dir) => Class::Rebuildable,
            Some(parent) => match self.class_of_folder(parent) {
                Class::Work => self.search.class_of(&Location::of(&self.search.root, dir), true, Class::Work),
                class => class,
            },
            None => Class::Work,
        };
        if self.folders.len() >= MAX_KNOWN_FOLDERS {
            self.forget();
        }
        self.folders.insert(dir.to_owned(), class);
        class
    }
}
