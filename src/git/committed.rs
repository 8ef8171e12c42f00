//! Asking a project's own repository whether it has a version of a file.

use std::{cell::OnceCell, fs};

use anyhow::Result;
use bstr::ByteSlice;

use super::repository::Repository;
use crate::{
    model::{ObjectKind, Oid, RepoPath},
    objects::Objects,
};

/// How many commits one step is taken to have made at most.
const MAX_NEW_COMMITS: usize = 32;

pub struct Committed {
    pub repository: Repository,
    objects: Objects,
    safe_commits: OnceCell<Vec<Oid>>,
}

/// The ids that git may have given to one content: as it is, and with its line endings converted.
pub struct BlobIds(Vec<Oid>);

impl BlobIds {
    pub fn contains(&self, id: Oid) -> bool {
        self.0.contains(&id)
    }
}

impl Committed {
    pub fn open(repository: Repository) -> Self {
        Self { objects: repository.objects(), repository, safe_commits: OnceCell::new() }
    }

    pub fn ids_of(&self, content: &[u8]) -> Result<BlobIds> {
        let mut ids = vec![Oid::of(self.objects.hash, ObjectKind::Blob, content)?];
        if content.contains_str("\r\n") {
            ids.push(Oid::of(self.objects.hash, ObjectKind::Blob, &content.replace("\r\n", "\n"))?);
        }
        Ok(BlobIds(ids))
    }

    /// The blob at `path` in `commit`, if that can still be read.
    fn blob_at(&self, commit: Oid, path: &RepoPath) -> Option<Oid> {
        Some(self.objects.entry(self.objects.commit(commit).ok()?.tree, path).ok()??.1)
    }

    /// A shortcut for [`Self::holds`] that needs no content, and so misses converted line endings.
    pub fn has_unchanged(&self, commits: &[Oid], path: &RepoPath, blob: Oid) -> bool {
        commits.iter().any(|commit| self.blob_at(*commit, path) == Some(blob))
    }

    /// Whether one of `commits` has the content at `path`.
    pub fn holds(&self, commits: &[Oid], path: &RepoPath, ids: &BlobIds) -> bool {
        // Git has never seen most uncommitted content, which saves looking through its trees.
        ids.0.iter().any(|id| self.objects.contains(*id))
            && commits.iter().any(|commit| self.blob_at(*commit, path).is_some_and(|id| ids.contains(id)))
    }

    /// The commits that keep content safe right now: `HEAD`, the branches and the stashes.
    pub fn safe_commits(&self) -> &[Oid] {
        self.safe_commits.get_or_init(|| {
            let stashes = self.repository.stashes();
            // A stash's later parents hold what was staged and what was untracked.
            let stash_parts = stashes
                .iter()
                .filter_map(|stash| self.objects.commit(*stash).ok())
                .flat_map(|stash| stash.parents.into_iter().skip(1));
            let branches = self.repository.refs("refs/heads/").into_iter().map(|(_, tip)| tip);
            self.repository
                .head()
                .commit
                .into_iter()
                .chain(stashes.iter().copied())
                .chain(stash_parts)
                .chain(branches)
                .collect()
        })
    }

    /// `tip`, and the commits that lead to it from `start` if a few do.
    pub fn since(&self, start: Option<Oid>, tip: Oid) -> Vec<Oid> {
        let parent = |commit: &Oid| self.objects.commit(*commit).ok()?.parents.first().copied();
        let mut line: Vec<_> = std::iter::successors(Some(tip), parent).take(MAX_NEW_COMMITS).collect();
        line.truncate(line.iter().position(|commit| Some(*commit) == start).unwrap_or(0) + 1);
        line
    }

    /// What `HEAD` was before its last few moves.
    pub fn earlier_heads(&self) -> Vec<Oid> {
        self.reflog().lines().rev().take(4).filter_map(|line| Oid::from_hex(line.split_str(" ").next()?)).collect()
    }

    fn reflog(&self) -> Vec<u8> {
        fs::read(self.repository.git_dir.join("logs/HEAD")).unwrap_or_default()
    }

    /// Whether `HEAD` went from `from` to `to` by a jump, which throws changes away, and not by
    /// committing them. Without a reflog, a commit from before `seconds` can only have been jumped to.
    pub fn jumped(&self, from: Option<Oid>, to: Oid, seconds: i64) -> bool {
        let log = self.reflog();
        let entries = log.lines().rev().filter_map(|line| {
            let mut ids = line.split_str(" ").map(Oid::from_hex);
            Some((ids.next()?, ids.next()??, line.split_once_str("\t")?.1))
        });
        let mut on_the_way = entries.skip_while(|(_, new, _)| *new != to).peekable();
        if on_the_way.peek().is_none() {
            return self.objects.commit(to).is_ok_and(|commit| commit.seconds < seconds);
        }
        let last_move =
            on_the_way.take_while(|(_, new, _)| Some(*new) != from).find(|(old, new, _)| *old != Some(*new));
        last_move.is_some_and(|(_, _, message)| message.starts_with(b"reset:") || message.starts_with(b"checkout:"))
    }
}
