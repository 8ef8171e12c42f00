//! Which directories a watcher should cover right now.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::storage::git::Repository;

/// How far beneath a `--discover` folder repositories are looked for.
const MAX_DEPTH: usize = 8;

pub struct Coverage {
    /// Covered whether or not they exist at the moment.
    named: Vec<PathBuf>,
    discover: Vec<PathBuf>,
    discovered: Vec<PathBuf>,
    next_search: Instant,
    /// Remembered, so that a repository's worktrees stay covered when the one that was named goes.
    repositories: Vec<Repository>,
    /// Remembered too, since a worktree whose repository is deleted holds the only copy of its files.
    worktrees: BTreeSet<PathBuf>,
}

impl Coverage {
    pub fn new(named: Vec<PathBuf>, discover: Vec<PathBuf>) -> Self {
        Self {
            named,
            discover,
            discovered: Vec::new(),
            next_search: Instant::now(),
            repositories: Vec::new(),
            worktrees: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, root: PathBuf) {
        self.named.push(root);
    }

    pub fn wanted(&mut self) -> BTreeSet<PathBuf> {
        if !self.discover.is_empty() && Instant::now() >= self.next_search {
            let started = Instant::now();
            self.discovered.clear();
            self.discover.iter().for_each(|root| search(root, 0, &mut self.discovered));
            // Searching takes at most a hundredth of a core.
            self.next_search = Instant::now() + (started.elapsed() * 100).min(Duration::from_secs(60));
        }
        self.repositories.retain(|repository| repository.common_dir.exists());
        for repository in self.named.iter().chain(&self.discovered).filter_map(|top| Repository::at(top)) {
            if !self.repositories.iter().any(|known| known.common_dir == repository.common_dir) {
                self.repositories.push(repository);
            }
        }
        self.worktrees.retain(|top| top.join(".git").is_file());
        self.worktrees.extend(self.repositories.iter().flat_map(Repository::worktrees));
        let discovered = self.discovered.iter().filter(|top| top.is_dir());
        self.named.iter().chain(discovered).chain(&self.worktrees).cloned().collect()
    }
}

fn search(dir: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    if Repository::at(dir).is_some() {
        found.push(dir.to_owned());
    } else if depth < MAX_DEPTH && !dir.ends_with("node_modules") && !dir.join("HEAD").is_file() {
        let subdirectories = fs::read_dir(dir)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        subdirectories.for_each(|entry| search(&entry.path(), depth + 1, found));
    }
}
