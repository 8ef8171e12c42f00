//! A repository's own files, read without git and without its locks.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::{
    intake::Intake,
    kept::{Digest, Gap},
    secrets::{may_hold_credentials, without_credentials},
    vault::Vault,
};
use crate::{
    model::{Head, Oid, RepoPath, RepoPathBuf},
    platform::{
        base::{error::IfPresent, files, paths},
        sys::{bytes, file_clock, stamp::Stamp},
    },
    scan::capture::looks_secret,
    storage::git::Repository,
};

/// A larger file in a git directory is some other tool's.
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 50_000;
/// Objects are mirrored, submodules have states of their own, and the rest is made again or is wipsnap's.
const PASSED_OVER: [&str; 6] = ["objects", "modules", "lfs", "FETCH_HEAD", "gc.pid", "gc.log"];
const ALTERNATES: &str = "objects/info/alternates";

/// Where a repository is, as seen from the project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitPlace {
    pub top: RepoPathBuf,
    pub git_dir: RepoPathBuf,
    pub common_dir: RepoPathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitState {
    pub place: GitPlace,
    /// The content of `.git`, if that is a file.
    pub pointer: Option<BString>,
    /// By their paths in the common directory, which is itself the first. A folder has no digest.
    pub entries: BTreeMap<RepoPathBuf, (Stamp, Option<Digest>)>,
    /// The folders in `objects` as they were when they were mirrored.
    pub mirrored: BTreeMap<BString, Stamp>,
    pub branch: Option<BString>,
    pub head: Option<Oid>,
    /// Branches and tags.
    pub refs: BTreeMap<BString, Oid>,
    pub stashes: Vec<Stash>,
    /// Some branch or stash is not known to be on a remote.
    pub has_own_work: bool,
    /// Why it could not be kept whole.
    pub gap: Option<Gap>,
    /// Whatever has changed at or after this time may have changed again under the same stamp.
    pub read_at: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stash {
    pub id: Oid,
    pub message: BString,
}

impl GitPlace {
    pub fn of(root: &Path, top: &RepoPath, repository: &Repository) -> Self {
        let locate = |dir| RepoPath::locating(root, dir).to_owned();
        Self { top: top.to_owned(), git_dir: locate(&repository.git_dir), common_dir: locate(&repository.common_dir) }
    }

    /// The repository that is there now. That of a removed worktree is the one that it was part of.
    pub fn repository(&self, root: &Path) -> Option<Repository> {
        let shared = || Repository::in_git_dir(&self.common_dir.on_disk(root)).filter(|_| self.is_linked_worktree());
        Repository::at(&self.top.on_disk(root)).or_else(shared).filter(is_sound)
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// Where the worktree's own files are in the common directory.
    pub fn own_dir(&self) -> &RepoPath {
        self.git_dir.below(&self.common_dir)
    }

    /// The folder in `vault` that mirrors its objects. A project's worktrees share theirs.
    pub fn mirror(&self, vault: &Vault) -> PathBuf {
        vault.dir.join("git").join(paths::key(bytes::as_path(&self.top)))
    }
}

/// Whether git could work in it, as opposed to its being half made or half deleted.
pub fn is_sound(repository: &Repository) -> bool {
    ["objects", "refs", "config"].iter().all(|part| repository.common_dir.join(part).exists())
        && repository.head().commit.is_none_or(|head| repository.objects().contains(head))
}

impl GitState {
    /// Git renames each new file into place, so the folders' stamps tell. With `files_too`, so do edits by hand.
    pub fn is_current(&self, root: &Path, files_too: bool) -> bool {
        let common_dir = self.place.common_dir.on_disk(root);
        let is_unchanged = |(path, (stamp, _)): (&RepoPathBuf, &(Stamp, _))| {
            !stamp.is_racy(self.read_at) && Stamp::at(&path.on_disk(&common_dir)) == Some(*stamp)
        };
        let packs = || Stamp::at(&common_dir.join("objects/pack"));
        self.entries.iter().filter(|(_, (stamp, _))| files_too || stamp.is_dir()).all(is_unchanged)
            && self.mirrored.get(b"pack".as_bstr()).is_none_or(|stamp| packs() == Some(*stamp))
            && (self.pointer.is_none() || self.place.top.on_disk(root).join(".git").exists())
            && (self.gap.is_none() || !files_too)
    }

    /// Whether some of its objects are in another repository.
    pub fn borrows_objects(&self) -> bool {
        self.entries.contains_key(RepoPath::new(ALTERNATES))
    }

    pub fn index(&self) -> Option<Digest> {
        self.entries.get(&self.place.own_dir().join("index"))?.1
    }

    /// Reads the refs of `repository`, and none of its files.
    pub fn of_refs(place: GitPlace, repository: &Repository) -> Self {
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
        Self {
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
        before: Option<&Self>,
        intake: &mut Intake,
    ) -> Self {
        let (place, read_at) = (GitPlace::of(root, top, repository), file_clock::file_time_floor());
        // The files come first, so that a ref which moves meanwhile shows as a change next time.
        let stamps = list(&repository.common_dir, place.own_dir());
        let mut state = Self { read_at, ..Self::of_refs(place, repository) };
        state.pointer = files::read_limited(&top.on_disk(root).join(".git"), 8192).ok().map(BString::from);
        for (path, stamp) in stamps {
            let known = before
                .and_then(|it| it.entries.get(&path).filter(|(then, _)| *then == stamp && !then.is_racy(it.read_at)));
            let digest = match known {
                Some((_, digest)) => Ok(*digest),
                None if stamp.is_dir() => Ok(None),
                None => store(&path, &path.on_disk(&repository.common_dir), intake),
            };
            match digest {
                Ok(digest) if digest.is_some() || stamp.is_dir() => _ = state.entries.insert(path, (stamp, digest)),
                Ok(_) => {}
                Err(gap) => state.gap = Some(gap),
            }
        }
        state
    }
}

/// `None` if the file has gone.
fn store(path: &RepoPath, on_disk: &Path, intake: &mut Intake) -> Result<Option<Digest>, Gap> {
    let Some(content) = files::read_limited(on_disk, MAX_FILE_BYTES).if_present()? else { return Ok(None) };
    match path {
        _ if may_hold_credentials(path) => intake.store_bytes(&without_credentials(&content)).map(Some),
        _ if !path.starts_with(b"refs/") && looks_secret(path, &content) => Ok(None),
        _ => intake.store_bytes(&content).map(Some),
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
        let on_disk = path.on_disk(common_dir);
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
