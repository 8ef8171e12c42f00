//! What would be gone for good if a project's directory were deleted now.

use std::path::Path;

use anyhow::Result;
use bstr::{BStr, BString, ByteSlice};

use super::{Project, Survey, loss::Committed, verify};
use crate::{
    base::{files, git::Git, oid::Oid, paths, text},
    capture::{Leeway, Skipped, Unobserved, looks_secret, secret_paths},
    project::{Repository, StoreKind, Tracked},
    store::{Preview, SkipReason},
};

/// A skipped file that is larger is taken to be uncommitted without being read.
const MAX_COMPARED_BYTES: u64 = 256 << 20;
/// No key file is larger.
const MAX_KEY_BYTES: u64 = 64 << 10;

pub struct Risk {
    /// `snapshot`, `damage`, `skipped`, `staged`, `store`, `stash`, `commits` or `worktree`.
    pub kind: &'static str,
    pub path: Option<BString>,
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
    if let Some(problem) =
        project.find_timeline()?.map(|timeline| verify::check_newest(&timeline)).transpose()?.flatten()
    {
        let detail = format!("what the newest snapshot cannot give back ({problem}); run `wipsnap verify --repair`");
        risks.push(Risk { kind: "damage", path: None, detail });
    }
    let mut tops = survey.nested_repositories();
    let is_secret_path = secret_paths(&project.root, &project.dirs.data, project.settings());
    let is_secret = |path: &BStr| {
        let content = || files::read_limited(&paths::on_disk(&project.root, path), MAX_KEY_BYTES).unwrap_or_default();
        is_secret_path(path) || looks_secret(path, &content())
    };
    for skipped in survey.all_skipped() {
        let on_disk = paths::on_disk(&project.root, &skipped.path);
        if Repository::at(&on_disk).is_some_and(|repository| repository.is_linked_worktree()) {
            continue;
        } else if skipped.reason == SkipReason::Ignored && skipped.is_dir {
            search_ignored_dir(project, &on_disk, &is_secret, &mut tops, &mut risks);
        } else if is_at_risk(project, &skipped) {
            risks.push(unprotected(skipped.path, skipped.reason));
        } else if skipped.reason == SkipReason::Ignored && !skipped.tracked && is_secret(skipped.path.as_bstr()) {
            risks.push(unprotected(skipped.path, SkipReason::Secret));
        }
    }
    if store.git_dir.starts_with(&project.root) {
        let which = if store.kind == StoreKind::Repo { "are in its .git" } else { "are stored inside it" };
        risks.push(Risk {
            kind: "store",
            path: paths::relative_to(&project.root, &store.git_dir).map(BStr::to_owned),
            detail: format!("the store: the snapshots {which}"),
        });
    }
    for top in std::iter::once(BString::default()).chain(tops) {
        let Some(repository) = Repository::at(&paths::on_disk(&project.root, &top)) else { continue };
        risks.extend(only_staged(project, &repository, &top)?);
        repository_risks(project, &repository, Some(top).filter(|top| !top.is_empty()), &mut risks)?;
        for worktree in repository
            .worktrees()
            .iter()
            .filter(|worktree| worktree.starts_with(&project.root) && **worktree != project.root)
        {
            if Repository::at(worktree).is_some_and(|inner| inner.is_linked_worktree()) && !check_worktree(worktree)? {
                let path = paths::relative_to(&project.root, worktree).map(BStr::to_owned);
                risks.push(Risk {
                    kind: "worktree",
                    path,
                    detail: "a worktree that is not safe to delete; check it by itself".to_owned(),
                });
            }
        }
    }
    Ok(risks)
}

fn unprotected(path: BString, reason: SkipReason) -> Risk {
    Risk { kind: "skipped", path: Some(path), detail: format!("{}, so no snapshot holds it", reason.name()) }
}

fn is_at_risk(project: &Project, skipped: &Skipped) -> bool {
    let holds_no_data = skipped.reason == SkipReason::Special;
    let is_unwanted = skipped.reason.is_quiet() && (!skipped.tracked || skipped.is_dir);
    !(holds_no_data || is_unwanted || (skipped.tracked && is_committed(project, &skipped.path)))
}

fn is_committed(project: &Project, path: &[u8]) -> bool {
    let file = paths::on_disk(&project.root, path);
    let compare = || {
        let (top, repository) = file.ancestors().skip(1).find_map(|dir| Some((dir, Repository::at(dir)?)))?;
        let (head, git) = (repository.head().commit?, Committed::open(repository));
        let ids = git.ids_of(&content_of(&file)?).ok()?;
        Some(git.holds(&[head], paths::relative_to(top, &file)?, &ids))
    };
    compare().unwrap_or(false)
}

/// A capture never enters an ignored directory, but people keep keys, clones and tracked files there.
fn search_ignored_dir(
    project: &Project,
    dir: &Path,
    is_secret: &dyn Fn(&BStr) -> bool,
    tops: &mut Vec<BString>,
    risks: &mut Vec<Risk>,
) {
    let is_worth_entering = |entry: &ignore::DirEntry| {
        let is_junk = ["node_modules", ".git"].iter().any(|name| entry.file_name() == *name);
        !is_junk && !["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|marker| entry.path().join(marker).exists())
    };
    if ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|marker| dir.join(marker).exists()) {
        return;
    }
    let tracked = project.repository().and_then(|repository| Tracked::read(&repository)).unwrap_or_default();
    let mut clone: Option<BString> = None;
    for entry in ignore::WalkBuilder::new(dir).standard_filters(false).filter_entry(is_worth_entering).build().flatten()
    {
        let Some(path) = paths::relative_to(&project.root, entry.path()) else { continue };
        if entry.file_type().is_some_and(|kind| kind.is_dir()) {
            if Repository::at(entry.path()).is_some() {
                tops.push(path.to_owned());
                clone = Some(path.to_owned());
            }
        } else if let Some(top) = clone.as_ref().filter(|top| paths::is_within(path, top)) {
            // One uncommitted file is enough to name the clone.
            if risks.last().is_none_or(|last| last.path.as_ref() != Some(top)) && !is_committed(project, path) {
                risks.push(unprotected(top.clone(), SkipReason::Ignored));
            }
        } else if tracked.contains(path) {
            risks.extend((!is_committed(project, path)).then(|| unprotected(path.to_owned(), SkipReason::Ignored)));
        } else if is_secret(path) {
            risks.push(unprotected(path.to_owned(), SkipReason::Secret));
        }
    }
}

fn content_of(file: &Path) -> Option<Vec<u8>> {
    let target = std::fs::read_link(file).map(|target| paths::to_bytes(&target).to_vec());
    target.ok().or_else(|| files::read_limited(file, MAX_COMPARED_BYTES).ok())
}

/// Staged versions that are not on the disk any more. Snapshots never hold git's index.
fn only_staged(project: &Project, repository: &Repository, top: &[u8]) -> Result<Vec<Risk>> {
    let head = repository.head().commit.unwrap_or(Oid::empty_tree(repository.hash_kind())).to_string();
    let arguments = ["diff-index", "--cached", "-z", "--no-renames", "--ignore-submodules", "--diff-filter=AMT", &head];
    let listing = Git::local(&repository.git_dir).args(arguments).run()?;
    let git = Committed::open(repository.clone());
    let at_risk = |entry: &[&[u8]]| {
        let (staged, path) = (Oid::from_hex(entry[0].fields().nth(3)?)?, paths::join(top, entry[1]));
        let on_disk = content_of(&paths::on_disk(&project.root, &path)).and_then(|content| git.ids_of(&content).ok());
        let is_elsewhere =
            staged.0.is_null() || staged.0.is_empty_blob() || on_disk.is_some_and(|ids| ids.contains(staged));
        let detail = "its staged version, which is only in git's index".to_owned();
        (!is_elsewhere).then_some(Risk { kind: "staged", path: Some(path), detail })
    };
    Ok(listing.split_str("\0").collect::<Vec<_>>().chunks_exact(2).filter_map(at_risk).collect())
}

fn repository_risks(
    project: &Project,
    repository: &Repository,
    path: Option<BString>,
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
            kind: "commits",
            path: path.clone(),
            detail: format!("{} {place}", text::count(commits, "commit")),
        });
    }
    let stashes = repository.stashes().len();
    if goes_too && stashes > 0 {
        risks.push(Risk { kind: "stash", path, detail: format!("the stash, with {stashes} saved") });
    }
    Ok(())
}
