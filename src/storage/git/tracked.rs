//! The paths that git tracks in a worktree.

use std::{fs, path::Path, time::UNIX_EPOCH};

use gix::index::{decode::Options, entry::Flags};

use super::repository::Repository;
use crate::model::{HashKind, RepoPath};

/// The sorted paths in git's index, packed into one buffer because a watcher keeps them for good.
#[derive(Default)]
pub struct Tracked {
    names: Vec<u8>,
    spans: Vec<(u32, u32)>,
}

impl Tracked {
    /// `None` if the index exists but cannot be read.
    pub fn read(repository: &Repository) -> Option<Self> {
        let index = read_index(repository)?;
        let mut tracked = Self {
            names: Vec::with_capacity(index.path_backing().len()),
            spans: Vec::with_capacity(index.entries().len()),
        };
        // `git add -N` puts nothing of a file into git.
        for entry in index.entries().iter().filter(|entry| !entry.flags.contains(Flags::INTENT_TO_ADD)) {
            let start = u32::try_from(tracked.names.len()).ok()?;
            tracked.names.extend_from_slice(entry.path(&index));
            tracked.spans.push((start, u32::try_from(tracked.names.len()).ok()?));
        }
        Some(tracked)
    }

    pub fn contains(&self, path: &RepoPath) -> bool {
        self.first_from(path).is_some_and(|found| found == path)
    }

    /// Whether `dir` holds a tracked file, or is a submodule.
    pub fn contains_within(&self, dir: &RepoPath) -> bool {
        let prefix = dir.join("");
        self.contains(dir) || self.first_from(&prefix).is_some_and(|found| found.is_within(dir))
    }

    /// The paths that only one of the two has.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a RepoPath> {
        if self.names == other.names && self.spans == other.spans {
            return Vec::new();
        }
        let only = |one: &'a Self, other: &'a Self| {
            one.spans.iter().map(|span| one.path(*span)).filter(|path| !other.contains(path))
        };
        only(self, other).chain(only(other, self)).collect()
    }

    fn first_from(&self, path: &RepoPath) -> Option<&RepoPath> {
        let position = self.spans.partition_point(|span| self.path(*span) < path);
        self.spans.get(position).map(|span| self.path(*span))
    }

    fn path(&self, (start, end): (u32, u32)) -> &RepoPath {
        RepoPath::new(&self.names[start as usize..end as usize])
    }
}

/// `None` if git's index exists but cannot be read.
pub fn read_index(repository: &Repository) -> Option<gix::index::File> {
    read_index_in(&repository.git_dir, repository.hash_kind())
}

fn read_index_in(dir: &Path, hash: HashKind) -> Option<gix::index::File> {
    decode(|options| gix::index::File::at_or_default(dir.join("index"), hash, true, options).ok())
}

/// An index that was read from elsewhere, or `None` if it is damaged. A split index has most of its entries in
/// another file, which `file_beside` gives by its name.
pub fn parse_index(
    bytes: &[u8],
    hash: HashKind,
    file_beside: impl FnOnce(&str) -> Option<Vec<u8>>,
) -> Option<gix::index::State> {
    let (index, _) = decode(|options| gix::index::State::from_bytes(bytes, UNIX_EPOCH.into(), hash, options).ok())?;
    let Some(link) = index.link() else { return Some(index) };
    // gix joins the two halves only as files.
    let (name, dir) = (format!("sharedindex.{}", link.shared_index_checksum), tempfile::tempdir().ok()?);
    fs::write(dir.path().join(&name), file_beside(&name)?)
        .and_then(|()| fs::write(dir.path().join("index"), bytes))
        .ok()?;
    Some(read_index_in(dir.path(), hash)?.into_parts().0)
}

/// The decoder indexes into the file unchecked in places, and a torn index must not stop snapshots.
fn decode<T>(read: impl FnOnce(Options) -> Option<T>) -> Option<T> {
    let options = Options { thread_limit: Some(1), ..Options::default() };
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(options))).ok()?
}
