//! A repository's own files, read without git and without its locks.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs, io,
    path::Path,
};

use anyhow::Result;
use bstr::{BString, ByteSlice};

use super::secrecy::in_git_dir_secrecy;
use crate::{
    model::{
        ALTERNATES, GitPlace, GitState, Head, Location, NoCopyReason, Oid, PrivateKey, RepoPath, RepoPathBuf, Secrecy,
        Stash, StoredCopy, find_private_key, has_secret_name, in_git_dir,
    },
    platform::{
        base::{error::IfPresent, files},
        sys::{bytes, file_clock, stamp::Stamp},
    },
    storage::{
        git::Repository,
        saved::{ChunkStore, ChunkWriter, SavedReader},
        store::{CHECKPOINT_REFS, SNAPSHOT_REFS},
    },
};

/// A larger file in a git directory is not kept, which is said.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Objects and LFS files are mirrored, and the rest is made again.
const PASSED_OVER: [&str; 5] = ["objects", "lfs", "FETCH_HEAD", "gc.pid", "gc.log"];

/// The repository that is at `place` now. That of a removed worktree is the one that it was part of, and that of a
/// submodule which is not checked out is where git keeps it.
pub fn repository_of(place: &GitPlace, root: &Path) -> Option<Repository> {
    let shared = || Repository::in_git_dir(&place.common_dir.on_disk(root).ok()?);
    let absorbed = || Repository::at(root)?.submodule(&place.top);
    Repository::at(&place.top.on_disk(root).ok()?).or_else(shared).or_else(absorbed).filter(is_sound)
}

/// Whether git could work in it, as opposed to its being half made or half deleted.
pub fn is_sound(repository: &Repository) -> bool {
    ["objects", "refs", "config"].iter().all(|part| repository.common_dir.join(part).exists())
        && repository.head().commit.is_none_or(|head| repository.objects().contains(head))
}

/// Git renames each new file into place, so the folders' stamps tell. With `files_too`, so do changes by other programs.
pub fn is_current(state: &GitState, root: &Path, files_too: bool) -> bool {
    let Ok(common_dir) = state.place.common_dir.on_disk(root) else { return false };
    let is_unchanged = |(path, (stamp, _)): (&RepoPathBuf, &(Stamp, _))| {
        !stamp.is_racy(state.read_at) && stamp_of(path, &common_dir) == Some(*stamp)
    };
    let is_vital =
        |path: &RepoPath| ["HEAD", "config", "index", "packed-refs"].iter().any(|name| *path == *RepoPath::new(name));
    let is_as_mirrored = |(folder, stamp): (&BString, &Stamp)| {
        Stamp::at(&in_git_dir(RepoPath::new(folder)).as_listed_in(&common_dir)) == Some(*stamp)
    };
    state.entries.iter().filter(|(path, (stamp, _))| files_too || stamp.is_dir() || is_vital(path)).all(is_unchanged)
        && state.mirrored.iter().filter(|(folder, _)| files_too || *folder == "pack").all(is_as_mirrored)
        && (state.pointer.is_none() || state.place.dot_git().on_disk(root).is_ok_and(|it| it.is_file()))
        && (state.gap.is_none_or(|gap| gap == NoCopyReason::Large) || !files_too)
}

/// The git directory itself may be a symlink.
pub fn stamp_of(path: &RepoPath, common_dir: &Path) -> Option<Stamp> {
    if path.is_root() { Stamp::at(common_dir) } else { Stamp::of_entry(&path.as_listed_in(common_dir)) }
}

/// Reads the refs of `repository`, and none of its files.
pub fn of_refs(place: GitPlace, repository: &Repository) -> GitState {
    let read_at = file_clock::file_time_floor();
    let refs: BTreeMap<_, _> =
        ["refs/heads/", "refs/tags/", "refs/notes/"].iter().flat_map(|prefix| repository.refs(prefix)).collect();
    let stashes = repository.moves_of("refs/stash".into()).into_iter();
    let stashes = Vec::from_iter(stashes.map(|it| Stash { id: it.to, message: it.message }));
    let on_remotes: HashSet<_> = repository.refs("refs/remotes/").into_iter().map(|(_, tip)| tip).collect();
    let is_own = |(name, tip): (&BString, &Oid)| name.starts_with(b"refs/heads/") && !on_remotes.contains(tip);
    let Head { branch, commit: head } = repository.head();
    GitState {
        has_own_work: !stashes.is_empty() || refs.iter().any(is_own),
        place,
        pointer: None,
        entries: BTreeMap::new(),
        mirrored: BTreeMap::new(),
        packs: Some(BTreeSet::new()),
        rewritten: BTreeMap::new(),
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
            None if stamp.size > MAX_FILE_BYTES => Err(NoCopyReason::Large),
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

pub fn bytes_of(copy: StoredCopy, chunks: &ChunkStore) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    SavedReader::new(chunks.clone()).copy_into(copy, &mut content).map(|()| content)
}

/// The bytes of a file, or the target of a symlink. `None` if it has gone.
pub fn content_of(on_disk: &Path) -> io::Result<Option<Vec<u8>>> {
    match on_disk.is_symlink() {
        true => fs::read_link(on_disk).map(|target| bytes::of_path(&target).to_vec()).if_present(),
        false => files::read_limited(on_disk, MAX_FILE_BYTES).if_present(),
    }
}

/// `None` if the file has gone.
pub fn store(path: &RepoPath, on_disk: &Path, writer: &mut ChunkWriter) -> Result<Option<StoredCopy>, NoCopyReason> {
    let Some(content) = content_of(on_disk)? else { return Ok(None) };
    // A repository needs its own settings, with their credentials, even where no secrets are kept.
    let is_secret = || has_secret_name(path) || find_private_key(&content) != PrivateKey::None;
    let secrecy = match in_git_dir_secrecy(path) {
        Secrecy::Precaution if !path.starts_with(b"logs/") && is_secret() => Secrecy::Secret,
        secrecy => secrecy,
    };
    match writer.store_bytes(&content, secrecy) {
        Err(NoCopyReason::Secret) => Ok(None),
        stored => stored.map(Some),
    }
}

/// The entries of a common directory that are worth keeping. A linked worktree leaves out the others' own, and a
/// submodule that is checked out has a state of its own.
fn list(common_dir: &Path, own_dir: &RepoPath) -> Vec<(RepoPathBuf, Stamp)> {
    let is_wanted = |path: &RepoPath| {
        let is_near_top = || path.parent().is_root() || path.parent().as_listed_in(common_dir).join("HEAD").is_file();
        let is_passed_over =
            PASSED_OVER.iter().any(|name| path.name() == *name) && !path.contains_str("refs/") && is_near_top();
        let is_of_another_worktree =
            path.parent() == RepoPath::new("worktrees") && !own_dir.is_root() && path != own_dir;
        let is_passing = [".lock", ".sample"].iter().any(|suffix| path.ends_with_str(suffix));
        let is_wipsnaps =
            [SNAPSHOT_REFS, CHECKPOINT_REFS].iter().any(|refs| path.ends_with_str(refs.trim_end_matches('/')));
        !(is_passed_over || is_of_another_worktree || is_passing || is_wipsnaps)
    };
    let (mut all, mut pending) = (Vec::new(), vec![RepoPathBuf::default()]);
    while let Some(path) = pending.pop() {
        let (on_disk, Some(stamp)) = (path.as_listed_in(common_dir), stamp_of(&path, common_dir)) else { continue };
        if stamp.is_dir() {
            let is_module = path.components().any(|name| name == b"modules") && on_disk.join("objects").is_dir();
            if is_module && is_checked_out(&on_disk) {
                continue;
            }
            let names =
                fs::read_dir(&on_disk).into_iter().flatten().flatten().map(|entry| bytes::of_name(entry.file_name()));
            pending.extend(names.map(|name| path.join(name)).filter(|inner| is_wanted(inner)));
            pending.extend((path.is_root() || is_module).then(|| path.join(ALTERNATES)));
        } else if !stamp.is_symlink() && !stamp.is_regular() {
            continue;
        }
        all.push((path, stamp));
    }
    all
}

/// Whether the submodule whose git directory is `module` has a worktree.
fn is_checked_out(module: &Path) -> bool {
    let config = gix::config::File::from_path_no_includes(module.join("config"), gix::config::Source::Local);
    let top = config.ok().and_then(|config| Some(module.join(bytes::as_path(&config.string("core.worktree")?))));
    top.is_some_and(|top| top.join(".git").exists())
}
