//! A repository's own files, read without git and without its locks.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::Path,
};

use anyhow::Result;
use bstr::{BString, ByteSlice};

use super::secrecy::in_git_dir_secrecy;
use crate::model::{Secrecy, StoredCopy};
use crate::{
    model::{
        ALTERNATES, GitPlace, GitState, Head, Location, NoCopyReason, Oid, RepoPath, RepoPathBuf, Stash, looks_secret,
    },
    platform::{
        base::{error::IfPresent, files},
        sys::{bytes, file_clock, stamp::Stamp},
    },
    storage::{git::Repository, saved::ChunkWriter},
};

/// A larger file in a git directory is some other tool's.
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 50_000;
/// Objects are mirrored, submodules have states of their own, and the rest is made again or is wipsnap's.
const PASSED_OVER: [&str; 6] = ["objects", "modules", "lfs", "FETCH_HEAD", "gc.pid", "gc.log"];

/// The repository that is at `place` now. That of a removed worktree is the one that it was part of.
pub fn repository_of(place: &GitPlace, root: &Path) -> Option<Repository> {
    let shared =
        || place.is_linked_worktree().then(|| Repository::in_git_dir(&place.common_dir.on_disk(root).ok()?))?;
    Repository::at(&place.top.on_disk(root).ok()?).or_else(shared).filter(is_sound)
}

/// Whether git could work in it, as opposed to its being half made or half deleted.
pub fn is_sound(repository: &Repository) -> bool {
    ["objects", "refs", "config"].iter().all(|part| repository.common_dir.join(part).exists())
        && repository.head().commit.is_none_or(|head| repository.objects().contains(head))
}

/// Git renames each new file into place, so the folders' stamps tell. With `files_too`, so do edits by hand.
pub fn is_current(state: &GitState, root: &Path, files_too: bool) -> bool {
    let Ok(common_dir) = state.place.common_dir.on_disk(root) else { return false };
    let is_unchanged = |(path, (stamp, _)): (&RepoPathBuf, &(Stamp, _))| {
        !stamp.is_racy(state.read_at) && Stamp::at(&path.as_listed_in(&common_dir)) == Some(*stamp)
    };
    let packs = || Stamp::at(&common_dir.join("objects/pack"));
    state.entries.iter().filter(|(_, (stamp, _))| files_too || stamp.is_dir()).all(is_unchanged)
        && state.mirrored.get(b"pack".as_bstr()).is_none_or(|stamp| packs() == Some(*stamp))
        && (state.pointer.is_none() || state.place.dot_git().on_disk(root).is_ok_and(|it| it.exists()))
        && (state.gap.is_none() || !files_too)
}

/// Reads the refs of `repository`, and none of its files.
pub fn of_refs(place: GitPlace, repository: &Repository) -> GitState {
    let read_at = file_clock::file_time_floor();
    let refs: BTreeMap<_, _> =
        ["refs/heads/", "refs/tags/"].iter().flat_map(|prefix| repository.refs(prefix)).collect();
    let log = fs::read(repository.common_dir.join("logs/refs/stash")).unwrap_or_default();
    let mut messages = log.lines().map(|line| line.split_once_str("\t").unwrap_or_default().1);
    let stash = |id| Stash { id, message: messages.next().unwrap_or_default().into() };
    let stashes: Vec<_> = repository.stashes().into_iter().map(stash).collect();
    let on_remotes: HashSet<_> = repository.refs("refs/remotes/").into_iter().map(|(_, tip)| tip).collect();
    let is_own = |(name, tip): (&BString, &Oid)| name.starts_with(b"refs/heads/") && !on_remotes.contains(tip);
    let Head { branch, commit: head } = repository.head();
    GitState {
        has_own_work: !stashes.is_empty() || refs.iter().any(is_own),
        place,
        pointer: None,
        entries: BTreeMap::new(),
        mirrored: BTreeMap::new(),
        branch,
        head,
        refs,
        stashes,
        gap: None,
        read_at,
    }
}

/// Reads `repository`, and stores the files that have changed since `before`.
pub fn read(
    root: &Path,
    top: &RepoPath,
    repository: &Repository,
    before: Option<&GitState>,
    writer: &mut ChunkWriter,
) -> GitState {
    let read_at = file_clock::file_time_floor();
    let [git_dir, common_dir] = [&repository.git_dir, &repository.common_dir].map(|dir| Location::of(root, dir));
    let place = GitPlace { top: top.to_owned(), git_dir, common_dir };
    // The files come first, so that a ref which moves meanwhile shows as a change next time.
    let stamps = list(&repository.common_dir, place.own_dir());
    let mut state = GitState { read_at, ..of_refs(place, repository) };
    state.pointer = files::read_limited(&top.as_listed_in(root).join(".git"), 8192).ok().map(BString::from);
    for (path, stamp) in stamps {
        let known =
            before.and_then(|it| it.entries.get(&path).filter(|(then, _)| *then == stamp && !then.is_racy(it.read_at)));
        let digest = match known {
            Some((_, digest)) => Ok(*digest),
            None if stamp.is_dir() => Ok(None),
            None => store(&path, &path.as_listed_in(&repository.common_dir), writer),
        };
        match digest {
            Ok(digest) if digest.is_some() || stamp.is_dir() => _ = state.entries.insert(path, (stamp, digest)),
            Ok(_) => {}
            Err(gap) => state.gap = Some(gap),
        }
    }
    state
}

/// `None` if the file has gone.
fn store(path: &RepoPath, on_disk: &Path, writer: &mut ChunkWriter) -> Result<Option<StoredCopy>, NoCopyReason> {
    let Some(content) = files::read_limited(on_disk, MAX_FILE_BYTES).if_present()? else { return Ok(None) };
    let secrecy = match in_git_dir_secrecy(path) {
        Secrecy::Precaution if !path.starts_with(b"logs/") && looks_secret(path, &content) => Secrecy::Secret,
        secrecy => secrecy,
    };
    match writer.store_bytes(&content, secrecy) {
        Err(NoCopyReason::Secret) => Ok(None),
        stored => stored.map(Some),
    }
}

/// The entries of a common directory that are worth keeping. A linked worktree leaves out the others' own.
fn list(common_dir: &Path, own_dir: &RepoPath) -> Vec<(RepoPathBuf, Stamp)> {
    let is_wanted = |path: &RepoPath| {
        let is_of_a_worktree = path.parent().parent() == RepoPath::new("worktrees");
        let is_near_top = path.parent().is_root() || is_of_a_worktree;
        let is_of_another_worktree =
            path.parent() == RepoPath::new("worktrees") && !own_dir.is_root() && path != own_dir;
        let is_passing =
            [".lock", ".sample"].iter().any(|suffix| path.ends_with_str(suffix)) || path.contains_str("refs/wip");
        !(is_passing || is_of_another_worktree || (is_near_top && PASSED_OVER.iter().any(|name| path.name() == *name)))
    };
    let (mut all, mut pending) = (Vec::new(), vec![RepoPath::new(ALTERNATES).to_owned(), RepoPathBuf::default()]);
    while let Some(path) = pending.pop().filter(|_| all.len() < MAX_ENTRIES) {
        let on_disk = path.as_listed_in(common_dir);
        let Ok(metadata) = on_disk.metadata() else { continue };
        if metadata.is_dir() && (path.is_root() || !on_disk.is_symlink()) {
            let names =
                fs::read_dir(&on_disk).into_iter().flatten().flatten().map(|entry| bytes::of_name(entry.file_name()));
            pending.extend(names.map(|name| path.join(name)).filter(|inner| is_wanted(inner)));
        } else if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            continue;
        }
        all.push((path, Stamp::of(&metadata)));
    }
    all
}
