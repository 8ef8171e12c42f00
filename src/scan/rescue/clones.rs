//! What the repositories inside ignored folders track.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{
    model::RepoPath,
    platform::sys::stamp::Stamp,
    storage::git::{Repository, Tracked},
};

/// Each index is read again only when it has changed.
#[derive(Default)]
pub struct Clones(Mutex<HashMap<PathBuf, ReadIndex>>);

/// What an index with this stamp tracks.
type ReadIndex = (Option<Stamp>, Arc<Tracked>);

pub struct NestedRepository<'a> {
    top: &'a RepoPath,
    tracked: Arc<Tracked>,
}

impl Clones {
    /// The repository that has the folder `dir` of the project at `root`, other than the project's own.
    pub fn around<'a>(&self, root: &Path, dir: &'a RepoPath) -> Option<NestedRepository<'a>> {
        let mut folders = std::iter::once(dir).chain(dir.parents().rev()).filter(|folder| !folder.is_root());
        let (top, repository) = folders.find_map(|top| Some((top, Repository::at(&top.as_listed_in(root))?)))?;
        let (stamp, mut known) = (Stamp::at(&repository.git_dir.join("index")), self.0.lock());
        let entry = known.entry(repository.git_dir.clone()).or_default();
        if entry.0 != stamp {
            *entry = (stamp, Tracked::read(&repository).unwrap_or_default().into());
        }
        Some(NestedRepository { top, tracked: entry.1.clone() })
    }
}

impl NestedRepository<'_> {
    /// Whether it tracks the file at `path`, or one in that folder.
    pub fn tracks(&self, path: &RepoPath) -> bool {
        self.tracked.contains_within(path.below(self.top))
    }
}
