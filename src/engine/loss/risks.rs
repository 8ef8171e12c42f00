//! What would be gone for good if a project's directory were deleted now.

use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use serde::Serialize;

use crate::{
    model::{Class, Oid, RepoPath, RepoPathBuf, SkipReason, looks_secret},
    platform::{
        base::{files, text},
        sys::bytes,
    },
    scan::{
        capture::{Classes, Leeway, Skipped, Unobserved, is_proved_output, secret_paths},
        project::{Project, Survey},
    },
    storage::{
        git::{Committed, Git, Repository, Tracked},
        objects::Preview,
    },
};

/// A skipped file that is larger is taken to be uncommitted without being read.
const MAX_COMPARED_BYTES: u64 = 256 << 20;
/// No key file is larger.
const MAX_KEY_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RiskKind {
    /// No snapshot could be taken.
    Snapshot,
    Damage,
    Skipped,
    Staged,
    Store,
    Stash,
    Commits,
    Worktree,
}

pub struct Risk {
    pub kind: RiskKind,
    pub path: Option<RepoPathBuf>,
    pub detail: String,
}

/// `check_worktree` is asked about each linked worktree inside the project, and says whether it is safe.
pub fn risks_of_deleting(
    project: &Project,
    check_worktree: &mut dyn FnMut(&Path) -> Result<bool>,
) -> Result<Vec<Risk>> {
    let store = project.store()?;
    let mut survey = Survey::take(project, Leeway::default(), &Preview::of_names(store.hash), &Unobserved)?;
    let mut risks = Vec::new();
    let (mut tops, classes) = (survey.nested_repositories(), Classes::new(&project.root, project.settings()));
    let is_secret_path = secret_paths(&project.root, &project.dirs.data, project.settings());
    let is_secret = |path: &RepoPath| {
        let content = || files::read_limited(&path.as_listed_in(&project.root), MAX_KEY_BYTES).unwrap_or_default();
        is_secret_path(path) || looks_secret(path, &content())
    };
    for skipped in survey.all_skipped() {
        let on_disk = skipped.path.as_listed_in(&project.root);
        if Repository::at(&on_disk).is_some_and(|repository| repository.is_linked_worktree()) {
            continue;
        } else if skipped.reason == SkipReason::Ignored && skipped.is_dir {
            search_ignored_dir(project, &on_disk, &is_secret, &classes, &mut tops, &mut risks);
        } else if is_at_risk(project, &skipped) {
            risks.push(unprotected(skipped.path, skipped.reason));
        } else if skipped.reason == SkipReason::Ignored && !skipped.tracked && is_secret(&skipped.path) {
            risks.push(unprotected(skipped.path, SkipReason::Secret));
        } else if !skipped.tracked && classes.of_skipped(&skipped) == Class::Work {
            risks.push(unprotected(skipped.path, skipped.reason));
        }
    }
    if store.git_dir.starts_with(&project.root) {
        let which = if store.is_guest() { "are in its .git" } else { "are stored inside it" };
        risks.push(Risk {
            kind: RiskKind::Store,
            path: RepoPath::within(&project.root, &store.git_dir),
            detail: format!("the store: the snapshots {which}"),
        });
    }
    for top in std::iter::once(RepoPathBuf::default()).chain(tops) {
        let Some(repository) = Repository::at(&top.as_listed_in(&project.root)) else { continue };
        risks.extend(only_staged(project, &repository, &top)?);
        repository_risks(project, &repository, Some(top).filter(|top| !top.is_empty()), &mut risks)?;
        for worktree in repository
            .worktrees()
            .iter()
            .filter(|worktree| worktree.starts_with(&project.root) && **worktree != project.root)
        {
            if Repository::at(worktree).is_some_and(|inner| inner.is_linked_worktree()) && !check_worktree(worktree)? {
                let path = RepoPath::within(&project.root, worktree);
                risks.push(Risk {
                    kind: RiskKind::Worktree,
                    path,
                    detail: "a worktree that is not safe to delete; check it by itself".to_owned(),
                });
            }
        }
    }
    Ok(risks)
}

fn unprotected(path: RepoPathBuf, reason: SkipReason) -> Risk {
    Risk { kind: RiskKind::Skipped, path: Some(path), detail: format!("{}, so no snapshot holds it", reason.name()) }
}

fn is_at_risk(project: &Project, skipped: &Skipped) -> bool {
    let holds_no_data = skipped.reason == SkipReason::Special;
    let is_unwanted = skipped.reason.is_quiet() && (!skipped.tracked || skipped.is_dir);
    !(holds_no_data || is_unwanted || (skipped.tracked && is_committed(project, &skipped.path)))
}

fn is_committed(project: &Project, path: &RepoPath) -> bool {
    let file = path.as_listed_in(&project.root);
    let compare = || {
        let (top, repository) = file.ancestors().skip(1).find_map(|dir| Some((dir, Repository::at(dir)?)))?;
        let (head, git) = (repository.head().commit?, Committed::open(repository));
        let ids = git.ids_of(&content_of(&file)?).ok()?;
        Some(git.holds(&[head], &RepoPath::within(top, &file)?, &ids))
    };
    compare().unwrap_or(false)
}

/// A capture never enters an ignored directory, but people keep keys, clones and tracked files there.
fn search_ignored_dir(
    project: &Project,
    dir: &Path,
    is_secret: &dyn Fn(&RepoPath) -> bool,
    classes: &Classes,
    tops: &mut Vec<RepoPathBuf>,
    risks: &mut Vec<Risk>,
) {
    let is_worth_entering = |entry: &walkdir::DirEntry| {
        let is_junk = entry.depth() > 0 && ["node_modules", ".git"].iter().any(|name| entry.file_name() == *name);
        !(is_junk || (entry.file_type().is_dir() && is_proved_output(entry.path())))
    };
    if is_proved_output(dir) {
        return;
    }
    let is_output =
        RepoPath::within(&project.root, dir).is_some_and(|top| !classes.looks_like_work(&top, SkipReason::Ignored));
    let tracked = project.repository().and_then(|repository| Tracked::read(&repository)).unwrap_or_default();
    let mut clone: Option<RepoPathBuf> = None;
    for entry in walkdir::WalkDir::new(dir).into_iter().filter_entry(is_worth_entering).flatten() {
        let Some(path) = RepoPath::within(&project.root, entry.path()) else { continue };
        if entry.file_type().is_dir() {
            if Repository::at(entry.path()).is_some() {
                tops.push(path.to_owned());
                clone = Some(path.to_owned());
            }
        } else if let Some(top) = clone.as_ref().filter(|top| path.is_within(top)) {
            // One uncommitted file is enough to name the clone.
            if risks.last().is_none_or(|last| last.path.as_ref() != Some(top)) && !is_committed(project, &path) {
                risks.push(unprotected(top.clone(), SkipReason::Ignored));
            }
        } else if tracked.contains(&path) {
            risks.extend((!is_committed(project, &path)).then(|| unprotected(path.to_owned(), SkipReason::Ignored)));
        } else if is_secret(&path) {
            risks.push(unprotected(path.to_owned(), SkipReason::Secret));
        } else if !is_output && !classes.looks_like_output(&path, false) {
            risks.push(unprotected(path.to_owned(), SkipReason::Ignored));
        }
    }
}

fn content_of(file: &Path) -> Option<Vec<u8>> {
    let target = std::fs::read_link(file).map(|target| bytes::of_path(&target).to_vec());
    target.ok().or_else(|| files::read_limited(file, MAX_COMPARED_BYTES).ok())
}

/// Staged versions that are not on the disk any more. Snapshots never hold git's index.
fn only_staged(project: &Project, repository: &Repository, top: &RepoPath) -> Result<Vec<Risk>> {
    let head = repository.head().commit.unwrap_or(Oid::empty_tree(repository.hash_kind())).to_string();
    let arguments = ["diff-index", "--cached", "-z", "--no-renames", "--ignore-submodules", "--diff-filter=AMT", &head];
    let listing = Git::local(&repository.git_dir).args(arguments).run()?;
    let git = Committed::open(repository.clone());
    let at_risk = |entry: &[&[u8]]| {
        let (staged, path) = (Oid::from_hex(entry[0].fields().nth(3)?)?, top.join(entry[1]));
        let on_disk = content_of(&path.as_listed_in(&project.root)).and_then(|content| git.ids_of(&content).ok());
        let is_elsewhere =
            staged.0.is_null() || staged.0.is_empty_blob() || on_disk.is_some_and(|ids| ids.contains(staged));
        let detail = "its staged version, which is only in git's index".to_owned();
        (!is_elsewhere).then_some(Risk { kind: RiskKind::Staged, path: Some(path), detail })
    };
    Ok(listing.split_str("\0").collect::<Vec<_>>().chunks_exact(2).filter_map(at_risk).collect())
}

fn repository_risks(
    project: &Project,
    repository: &Repository,
    path: Option<RepoPathBuf>,
    risks: &mut Vec<Risk>,
) -> Result<()> {
    // A linked worktree takes its own git directory with it, and any submodule's repository in there.
    let own_git_dir = project.repository().map(|own| own.git_dir);
    let goes_too = repository.common_dir.starts_with(&project.root)
        || own_git_dir.is_some_and(|own| own != repository.common_dir && repository.common_dir.starts_with(own));
    let others =
        repository.worktrees().into_iter().filter(|_| goes_too).filter_map(|top| Repository::at(&top)?.head().commit);
    let heads = repository.head().commit.into_iter().chain(others).map(|id| id.to_string());
    let selection = if goes_too {
        ["--branches", "--tags", "--not", "--remotes"].as_slice()
    } else {
        &["--not", "--branches", "--tags", "--remotes"]
    };
    let count = Git::local(&repository.git_dir).args(["rev-list", "--count"]).args(heads).args(selection).run()?;
    let commits: usize = count.trim().to_str_lossy().parse()?;
    if commits > 0 {
        let place = if goes_too { "on no remote" } else { "on no branch" };
        risks.push(Risk {
            kind: RiskKind::Commits,
            path: path.clone(),
            detail: format!("{} {place}", text::count(commits, "commit")),
        });
    }
    let stashes = repository.stashes().len();
    if goes_too && stashes > 0 {
        risks.push(Risk { kind: RiskKind::Stash, path, detail: format!("the stash, with {stashes} saved") });
    }
    Ok(())
}
