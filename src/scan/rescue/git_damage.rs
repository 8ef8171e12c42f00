//! Telling what has become of a repository that was recorded.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use bstr::{BString, ByteSlice};

use super::{
    git_files::{FileCheck, Role},
    git_state,
    mirror::object_files_in,
};
use crate::{
    model::{
        ALTERNATES, Digest, GitState, HashKind, LFS_OBJECTS, ObjectKind, Oid, RepoPath, RepoPathBuf, Secrecy,
        in_git_dir, in_mirror, lfs_path,
    },
    platform::{
        base::{files, paths, text},
        sys::{bytes, stamp::Stamp},
    },
    storage::{
        git::{Git, Repository, packed_lines},
        objects::Objects,
        saved::ChunkStore,
    },
};

/// A repository that git cannot walk in this time is taken to be whole.
const WALKING_TIME: Duration = Duration::from_secs(3);

pub enum Condition {
    /// Git can work in it, though it may have gone on.
    Whole,
    /// Nothing is in its place, or a repository with nothing of its own.
    Gone,
    /// Another repository with commits is in its place.
    Replaced {
        /// Its ruins are the folders of worktrees and submodules, which are of no use without them.
        other: Damage,
        /// What the other cannot be given, in words.
        lack: Option<String>,
    },
    Damaged(Damage),
}

/// Paths are those in the common directory.
pub struct Damage {
    pub repository: Repository,
    /// The files and folders that are missing or of no use.
    pub ruins: BTreeSet<RepoPathBuf>,
    /// If some program has rewritten objects, the other files that it may have changed.
    pub rewritten: BTreeMap<RepoPathBuf, Stamp>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Git is asked only where something has changed as git would not change it.
    Glance,
    Thorough,
}

struct Inspection<'a> {
    recorded: &'a GitState,
    found: &'a Repository,
    chunks: &'a ChunkStore,
    mirror: PathBuf,
    hash: HashKind,
}

impl Condition {
    /// Whether nothing is missing but what comes back by itself: branches, tags, stashes and settings.
    pub fn needs_no_mending(&self) -> bool {
        match self {
            Self::Whole => true,
            Self::Replaced { other, lack } => other.ruins.is_empty() && lack.is_none(),
            Self::Gone | Self::Damaged(_) => false,
        }
    }

    /// Of the repository that was `recorded` in the project at `root`.
    pub fn of(recorded: &GitState, root: &Path, chunks: &ChunkStore, depth: Depth) -> Self {
        let place = &recorded.place;
        let in_place = place.top.on_disk(root).ok().and_then(|top| Repository::at(&top));
        let as_recorded = || {
            let (git_dir, common_dir) = (place.git_dir.on_disk(root).ok()?, place.common_dir.on_disk(root).ok()?);
            git_dir.is_dir().then_some(Repository { git_dir, common_dir })
        };
        let Some(found) = in_place.clone().or_else(as_recorded) else { return Self::Gone };
        let hash = recorded.tips().next().map_or_else(|| found.hash_kind(), |tip| tip.hash_kind());
        let inspection = Inspection { recorded, found: &found, chunks, mirror: chunks.mirror_of(place), hash };
        match inspection.condition(depth) {
            // Only the file that leads to it is missing.
            Self::Whole if in_place.is_none() => {
                Self::Damaged(Damage { repository: found, ruins: BTreeSet::new(), rewritten: BTreeMap::new() })
            }
            condition => condition,
        }
    }
}

impl Inspection<'_> {
    fn condition(&self, depth: Depth) -> Condition {
        let Self { recorded, found, hash, .. } = *self;
        let (objects, mirrored) = (found.objects(), Objects::at(self.mirror.clone(), hash));
        let is_there = |id: Oid| id.hash_kind() == objects.hash && objects.contains(id);
        let exists = |id: Oid| is_there(id) || (id.hash_kind() == hash && mirrored.contains(id));
        let check = FileCheck { repository: found, hash: found.hash_kind(), exists: &exists };

        let (mut changed, mut missing, mut is_the_same) = (BTreeMap::new(), Vec::new(), false);
        for (path, (then, _)) in &recorded.entries {
            match git_state::stamp_of(path, &found.common_dir) {
                None => missing.push(&**path),
                Some(_) if !then.is_regular() => {}
                // A file that wipsnap puts back gets its time again.
                Some(now) if (now.size, now.mtime) == (then.size, then.mtime) => {
                    // Another repository may have been given those of worktrees and submodules.
                    is_the_same |= !["worktrees/", "modules/"].iter().any(|folder| path.starts_with_str(folder))
                }
                Some(now) => _ = changed.insert(path.clone(), now),
            }
        }

        let mut ruins = BTreeSet::from_iter(
            changed.keys().filter(|path| check.is_junk(path, recorded.entries[*path].0.size)).cloned(),
        );
        let rewritten_objects = Vec::from_iter(self.rewritten_objects());
        ruins.extend(rewritten_objects.iter().filter(|path| self.is_damaged(path)).cloned());
        if ruins.is_empty() && !is_the_same {
            let is_blank = || {
                found.head().commit.is_none()
                    && ["refs/heads/", "refs/tags/"].iter().all(|it| found.refs(it).is_empty())
            };
            return match recorded.tips().next() {
                _ if !git_state::is_sound(found) => Condition::Gone,
                Some(_) if is_blank() => Condition::Gone,
                _ if self.has_same_log() && !missing.iter().any(|path| self.is_missed_folder(path)) => Condition::Whole,
                _ => self.replaced(&missing),
            };
        }

        let is_missed = |path: &&&RepoPath| check.is_missed(path) || self.is_missed_folder(path);
        ruins.extend(missing.iter().filter(is_missed).map(|path| (*path).to_owned()));
        let is_table = |path: &RepoPath| path.starts_with(b"reftable/");
        let has_other_tables = changed.keys().any(|path| is_table(path)) || missing.iter().any(|path| is_table(path));
        // Git never changes a table once it has a name.
        let is_rewritten_table = |path: &RepoPathBuf| {
            let recorded = recorded.entries[path]
                .1
                .and_then(|copy| self.chunks.read(copy.digest).ok().filter(|_| copy.secrecy == Secrecy::None));
            is_table(path)
                && path.ends_with(b".ref")
                && recorded.is_some_and(|then| fs::read(self.on_disk(path)).is_ok_and(|now| now != then))
        };
        if has_other_tables
            && !found.common_dir.join("refs/heads").is_dir()
            && (changed.keys().any(is_rewritten_table) || check.has_junk_tables())
        {
            ruins.insert(RepoPath::new("reftable").to_owned());
        }
        ruins.extend(self.lost_lfs_files());

        let bounds = Vec::from_iter(
            missing.iter().filter(|path| ["shallow", ALTERNATES].iter().any(|it| ***path == *RepoPath::new(it))),
        );
        let is_suspect =
            depth == Depth::Thorough || !bounds.is_empty() || self.has_lost_files() || !git_state::is_sound(found);
        let has_lost_a_stash = || found.stashes().into_iter().any(|stash| !is_there(stash) && exists(stash));
        if ruins.is_empty() && is_suspect {
            if !found.common_dir.join("objects").is_dir() || has_lost_a_stash() {
                ruins.insert(RepoPath::new("objects").to_owned());
            } else if self.walk().finds_fault() {
                // A fault that the mirror does not cure is none that was done to what is kept.
                let is_cured = !self.walk().borrowing_objects(std::slice::from_ref(&self.mirror)).finds_fault();
                ruins.extend(is_cured.then(|| RepoPath::new("objects").to_owned()));
                ruins.extend(bounds.into_iter().filter(|_| !is_cured).map(|path| (*path).to_owned()));
            }
        }
        if ruins.is_empty() {
            return Condition::Whole;
        }
        ruins.extend(self.rewritten_caches(&rewritten_objects));

        // A ref or an index that works may be git's own doing, and is never taken back.
        changed.retain(|path, _| match Role::of(path) {
            _ if rewritten_objects.is_empty() => false,
            Role::Head => found.head().commit.is_none() || self.is_on_made_up_branch(),
            Role::Ref | Role::Index | Role::SharedIndex => false,
            Role::Settings | Role::PackedRefs | Role::Other => !is_table(path),
        });
        Condition::Damaged(Damage { repository: found.clone(), ruins, rewritten: changed })
    }

    fn replaced(&self, missing: &[&RepoPath]) -> Condition {
        let ruins = missing.iter().filter(|path| self.is_missed_folder(path)).map(|path| (*path).to_owned()).collect();
        let other = Damage { repository: self.found.clone(), ruins, rewritten: BTreeMap::new() };
        // The main worktree tells of the refs that all share.
        let refs = || self.missing_other_refs().filter(|_| !self.recorded.place.is_linked_worktree());
        Condition::Replaced { other, lack: self.displaced_worktree().or_else(refs) }
    }

    /// Whether `HEAD` has come the same way, as in a copy and never in a clone. With reftables, its log is in those.
    fn has_same_log(&self) -> bool {
        let log = RepoPath::new(if self.found.uses_reftable() { "reftable/tables.list" } else { "logs/HEAD" });
        self.recorded_bytes(log).is_some_and(|then| fs::read(self.on_disk(log)).is_ok_and(|now| now.starts_with(&then)))
    }

    fn missing_other_refs(&self) -> Option<String> {
        let packed = self.recorded_bytes(RepoPath::new("packed-refs")).unwrap_or_default();
        let loose =
            self.recorded.entries.iter().filter(|(_, (_, copy))| copy.is_some()).map(|(path, _)| path.as_bytes());
        let is_other = |name: &&[u8]| {
            name.strip_prefix(b"refs/").is_some_and(|rest| {
                !["heads/", "tags/", "notes/", "prefetch/", "remotes/", "stash"]
                    .iter()
                    .any(|it| rest.starts_with_str(it))
            })
        };
        let names = loose.chain(packed_lines(&packed).map(|(name, _)| name));
        let missing = names.filter(is_other).filter(|name| self.found.resolve(name.as_bstr()).is_none());
        text::first_and_more(Vec::from_iter(missing.map(text::printable)).iter())
    }

    fn displaced_worktree(&self) -> Option<String> {
        let folders = self.recorded.entries.keys().filter(|path| path.parent() == RepoPath::new("worktrees"));
        folders.filter(|folder| self.is_missed_folder(folder)).find_map(|folder| {
            let link = folder.join("gitdir");
            let (then, now) = (self.recorded_bytes(&link)?, fs::read(self.on_disk(&link)).ok()?);
            let top = text::path(bytes::as_path(then.trim_end()).parent()?);
            (then != now).then(|| format!("the worktree {top}, whose name it has given to another"))
        })
    }

    fn recorded_bytes(&self, path: &RepoPath) -> Option<Vec<u8>> {
        git_state::bytes_of(self.recorded.entries.get(path)?.1?, self.chunks).ok()
    }

    /// Whether `path` was the folder of all refs, of a worktree that still exists, or of a submodule with its own objects.
    fn is_missed_folder(&self, path: &RepoPath) -> bool {
        let leads_here = || {
            let copy = self.recorded.entries.get(&path.join("gitdir"))?.1?;
            let admin = path.as_listed_in(&self.found.common_dir);
            let dot_git =
                paths::normalized(&admin.join(bytes::as_path(self.chunks.read(copy.digest).ok()?.trim_end())));
            let target = gix::discover::parse::gitdir(&fs::read(&dot_git).ok()?).ok()?;
            Some(paths::normalized(&dot_git.parent()?.join(target)) == admin)
        };
        let has_loose_objects = || {
            let objects = in_mirror(&path.join("objects"));
            self.recorded.mirrored.keys().map(RepoPath::new).any(|it| it.parent() == &*objects && it.name() != "pack")
        };
        ["refs", "refs/heads"].iter().any(|name| *path == *RepoPath::new(name))
            || (path.parent() == RepoPath::new("worktrees") && leads_here() == Some(true))
            || (path.starts_with(b"modules/")
                && self.recorded.entries.contains_key(&path.join("config"))
                && has_loose_objects())
    }

    /// Whether `HEAD` names a new branch that git has no log of making.
    fn is_on_made_up_branch(&self) -> bool {
        let name = self.found.head().branch.map(|branch| BString::from([b"refs/heads/", branch.as_slice()].concat()));
        name.is_some_and(|name| {
            !self.recorded.refs.contains_key(&name) && self.found.moves_of(name.as_ref()).is_empty()
        })
    }

    fn git(&self) -> Git {
        Git::local(&self.found.git_dir).unattended(WALKING_TIME)
    }

    fn walk(&self) -> Git {
        let is_promised = |file: PathBuf| file.extension() == Some("promisor".as_ref());
        let is_partial = [&self.found.common_dir.join("objects"), &self.mirror]
            .iter()
            .flat_map(|it| object_files_in(&it.join("pack")))
            .any(is_promised);
        self.git()
            .args(["rev-list", "--quiet", "--objects", "--all", "--indexed-objects"])
            .args(is_partial.then_some("--missing=allow-promisor"))
    }

    /// The mirrored folders that have changed since.
    fn changed_folders(&self) -> impl Iterator<Item = RepoPathBuf> {
        let folders = self.recorded.mirrored.iter().map(|(folder, stamp)| (in_git_dir(RepoPath::new(folder)), stamp));
        folders.filter(|(folder, stamp)| Stamp::at(&self.on_disk(folder)) != Some(**stamp)).map(|(folder, _)| folder)
    }

    fn on_disk(&self, path: &RepoPath) -> PathBuf {
        path.as_listed_in(&self.found.common_dir)
    }

    fn mirrored(&self, path: &RepoPath) -> PathBuf {
        in_mirror(path).as_listed_in(&self.mirror)
    }

    fn new_files_in(&self, folder: &RepoPath) -> impl Iterator<Item = RepoPathBuf> + use<'_> {
        object_files_in(&self.on_disk(folder)).filter_map(|file| self.path_if_new(&file))
    }

    fn path_if_new(&self, file: &Path) -> Option<RepoPathBuf> {
        Stamp::at(file).filter(|stamp| stamp.mtime >= self.recorded.read_at)?;
        Some(RepoPath::within(&self.found.common_dir, file)?.to_owned())
    }

    /// Git removes objects when it has packed them, and rarely otherwise.
    fn has_lost_files(&self) -> bool {
        let has_new_file = |folder: &RepoPath| self.new_files_in(folder).next().is_some();
        self.changed_folders().any(|folder| !has_new_file(&folder)) && !has_new_file(RepoPath::new("objects/pack"))
    }

    /// The files that have taken the names of mirrored ones.
    fn rewritten_objects(&self) -> impl Iterator<Item = RepoPathBuf> {
        let is_other_file = |path: &RepoPathBuf| {
            let stamps = Stamp::at(&self.on_disk(path)).zip(Stamp::at(&self.mirrored(path)));
            stamps.is_some_and(|(own, mirrored)| own.inode != mirrored.inode)
        };
        self.changed_folders().flat_map(|folder| self.new_files_in(&folder)).filter(is_other_file)
    }

    /// What git derives from objects to be quick, if it changed along with the `rewritten` ones. Git works without these
    /// files, but not with damaged ones.
    fn rewritten_caches(&self, rewritten: &[RepoPathBuf]) -> Vec<RepoPathBuf> {
        let is_cache = |path: &RepoPathBuf| {
            ["rev", "bitmap"].iter().any(|it| self.on_disk(path).extension() == Some(it.as_ref()))
                || ["commit-graph", "multi-pack-index"].iter().any(|it| path.contains_str(it))
        };
        let object_dirs = BTreeSet::from_iter(rewritten.iter().map(|path| path.parent().parent()));
        let folders =
            object_dirs.into_iter().flat_map(|dir| ["pack", "info"].map(|name| self.on_disk(&dir.join(name))));
        let files = folders.flat_map(|folder| files::descendants(&folder).map(walkdir::DirEntry::into_path));
        files.filter_map(|file| self.path_if_new(&file)).filter(is_cache).collect()
    }

    /// A pack and an LFS file are named for their bytes. A loose object may be compressed in more than one way.
    fn is_damaged(&self, path: &RepoPath) -> bool {
        let file = self.on_disk(path);
        let digest = |path: &Path| File::open(path).and_then(Digest::of_stream).ok();
        let loose = Oid::from_hex(&[path.parent().name().as_bytes(), path.name().as_bytes()].concat());
        let is_sound = |id: Oid| {
            let objects = Objects::at(self.on_disk(path.parent().parent()), id.hash_kind());
            let kinds = [ObjectKind::Blob, ObjectKind::Tree, ObjectKind::Commit, ObjectKind::Tag];
            kinds.into_iter().any(|kind| objects.read_checked(id, kind).is_ok())
        };
        file.extension().is_none_or(|it| it == "pack" || it == "idx")
            && digest(&file) != digest(&self.mirrored(path))
            && !loose.is_some_and(is_sound)
    }

    /// `git lfs prune` spares the files of commits that have not been pushed.
    fn lost_lfs_files(&self) -> Vec<RepoPathBuf> {
        let is_lost = |path: &RepoPathBuf| !self.on_disk(path).exists() && self.mirrored(path).exists();
        let has_lost_one = |folder: RepoPathBuf| {
            folder.is_within(RepoPath::new(LFS_OBJECTS))
                && object_files_in(&self.mirrored(&folder))
                    .any(|file| is_lost(&folder.join(file.file_name().unwrap_or_default().as_encoded_bytes())))
        };
        if !self.changed_folders().any(has_lost_one) {
            return Vec::new();
        }
        let patches =
            ["log", "--format=", "--patch", "--no-textconv", "--no-ext-diff", "--unified=0", "-G^oid sha256:"];
        let unpushed = self.git().args(patches).args(["--branches", "--not", "--remotes"]).run().unwrap_or_default();
        let hashes =
            unpushed.lines().filter_map(|line| line.strip_prefix(b"+oid sha256:")?.to_str().ok()?.parse().ok());
        hashes.map(lfs_path).filter(is_lost).collect()
    }
}
