//! The git worktree that a rewind fills.

use std::path::Path;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use crate::{
    engine::history::Contents,
    model::{Location, Oid, RepoPath, State},
    platform::base::{error::problem, files, text},
    storage::git::{Git, GitVersion, Repository},
};

pub struct Worktree<'a> {
    repository: Repository,
    pub dir: &'a Path,
    pub branch: String,
    pub head: Oid,
}

impl<'a> Worktree<'a> {
    /// One that could be made at `dir`, on a new branch at `head`.
    pub fn plan(repository: Option<Repository>, dir: &'a Path, head: Option<Oid>) -> Result<Self> {
        let Some((repository, head)) = repository.zip(head) else {
            return Err(problem(
                "a worktree needs a commit, and the project had none then",
                "`wipsnap restore ID --to DIR` writes a snapshot's files to any folder",
            ));
        };
        if dir.symlink_metadata().is_ok_and(|it| !it.is_dir()) || !files::children(dir).is_empty() {
            return Err(problem(format!("{} exists already", text::path(dir)), "choose another directory"));
        }
        let name = dir.file_name().unwrap_or_default().to_string_lossy();
        let plain = name.replace(|it: char| !it.is_alphanumeric() && it != '_', "-");
        let stem = format!("rewind-{}", plain.trim_matches('-'));
        let taken = repository.refs("refs/heads/");
        let is_free = |name: &String| {
            taken.iter().all(|(it, _)| !RepoPath::new(it).is_within(RepoPath::new(&format!("refs/heads/{name}"))))
        };
        let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
        Ok(Self { branch: names.find(is_free).unwrap_or_default(), repository, dir, head })
    }

    /// Makes it with no files, so that none is written twice. Git writes its index while `fill` writes those.
    pub fn create<T>(&self, fill: impl FnOnce() -> Result<T>) -> Result<T> {
        let git = Git::in_dir(&self.repository.git_dir).args(["worktree", "add", "--quiet", "--no-checkout", "-b"]);
        git.args([&self.branch])
            .args([self.dir])
            .args([self.head.to_string()])
            .run()
            .context("no worktree was made")?;
        let (dir, mut indexed) = (self.dir, Ok(()));
        let filled = std::thread::scope(|scope| {
            scope.spawn(|| indexed = write_index(dir));
            fill()
        });
        indexed.and(filled)
    }

    /// Gives it the committed files that `state` passes over, once it has those of `state`.
    pub fn finish(&self, state: &State, contents: &Contents) -> Result<()> {
        let git = || Git::in_dir(self.dir);
        let mut passed_over = Vec::new();
        for path in git().args(["ls-files", "--deleted", "-z"]).run()?.split_str("\0").filter(|it| !it.is_empty()) {
            if !contents.at(state, &Location::from(RepoPath::new(path)))?.is_absent() {
                passed_over.extend([path, b"\0"].concat());
            }
        }
        if !passed_over.is_empty() {
            git().args(["checkout-index", "--index", "-z", "--stdin"]).input(&passed_over, self.dir)?.run()?;
        }
        Ok(())
    }
}

fn write_index(dir: &Path) -> Result<()> {
    let no_refresh = (GitVersion::installed()? >= GitVersion::REFRESHES_ON_RESET).then_some("--no-refresh");
    Git::in_dir(dir).args(["reset", "--quiet"]).args(no_refresh).run().map(drop)
}
