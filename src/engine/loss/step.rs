//! One step, and what git did during it.

use std::cell::OnceCell;

use anyhow::Result;
use bstr::ByteSlice;

use super::{rule::Content, surroundings::InGit};
use crate::{
    model::{Difference, Oid, Snapshot},
    storage::git::Move,
};

/// One step, between two snapshots.
pub struct Step<'a> {
    pub before: &'a Snapshot,
    pub after: &'a Snapshot,
    pub differences: Vec<Difference>,
    /// When `before` was taken, on the clock of file times.
    pub began: i64,
    /// The commits of the project's own repository that it began at, made and ended at.
    pub commits: OnceCell<Vec<Oid>>,
    pub elsewhere: OnceCell<Content>,
}

/// Where the content came from that a step left in a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MadeBy {
    Writing,
    /// With its blob, if that is one which git had before the step.
    Git(Option<Oid>),
}

impl Step<'_> {
    /// Reading so many files to look for moved work would take longer than a false alarm does harm.
    pub fn is_large(&self) -> bool {
        self.differences.iter().filter(|it| it.after.file().is_some()).count() > 5000
    }

    /// Snapshots do not record what a nested repository had checked out, so its last few moves stand in.
    pub fn commits_in(&self, in_git: &InGit) -> Vec<Oid> {
        let git = &in_git.git;
        if in_git.is_nested {
            let earlier = git.recent_moves().iter().take(4).filter_map(|step| step.from);
            return git.repository.head().commit.into_iter().chain(earlier).collect();
        }
        let find = || {
            let (start, tips) = (self.before.head(), self.after.head().into_iter().chain(self.after.left_tip));
            start.into_iter().chain(tips.flat_map(|tip| git.since(start, tip))).collect()
        };
        self.commits.get_or_init(find).clone()
    }

    pub fn made_by_git(
        &self,
        InGit { git, path, .. }: &InGit,
        commits: &[Oid],
        old: &[u8],
        new: &[u8],
    ) -> Result<MadeBy> {
        let ids = git.ids_of(new)?;
        let Some(blob) = git.stored(&ids).filter(|_| !new.is_empty()) else {
            let has_conflict = |content: &[u8]| content.lines().any(|line| line.starts_with(b">>>>>>> "));
            let is_merging = || git.repository.git_dir.join("MERGE_HEAD").exists();
            return Ok(if has_conflict(new) && !has_conflict(old) && is_merging() {
                MadeBy::Git(None)
            } else {
                MadeBy::Writing
            });
        };
        let was_checked_out = || self.before.head().is_some_and(|head| git.blob_at(head, path) == Some(blob));
        if !git.is_newer_than(blob, self.began) || was_checked_out() {
            return Ok(MadeBy::Git(Some(blob).filter(|blob| git.staged(path) == Some(*blob))));
        }
        // It is new to git. Somebody wrote it and then staged or committed it, or else it was fetched or merged.
        let is_written = |step: &Move| {
            let has_changed_it = step.from.and_then(|from| git.blob_at(from, path)) != git.blob_at(step.to, path);
            step.is_commit && git.is_newer_than(step.to, self.began) && has_changed_it
        };
        let is_in_a_commit = || git.holds(commits, path, &ids) || git.holds(git.safe_commits(), path, &ids);
        let is_gits = !git.recent_moves().iter().any(is_written) && is_in_a_commit();
        Ok(if is_gits { MadeBy::Git(None) } else { MadeBy::Writing })
    }
}
