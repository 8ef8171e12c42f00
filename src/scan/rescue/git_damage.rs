//! Telling whether the repository that was recorded is still there, and whether git can still work in it.

use bstr::ByteSlice;
use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use gix::config::{File as Config, Source};

use super::{git_state, mirror::object_files_in};
use crate::model::Head;
use crate::{
    model::{Digest, GitState, LFS_OBJECTS, ObjectKind, Oid, RepoPath, RepoPathBuf, in_git_dir},
    platform::sys::stamp::Stamp,
    storage::git::{Git, Repository},
};

/// A repository that git cannot walk in this time is taken to be whole.
const WALKING_TIME: Duration = Duration::from_secs(3);

/// Holds what is in the place of a recorded repository against that.
pub struct Inspection<'a> {
    pub recorded: &'a GitState,
    pub found: &'a Repository,
    pub mirror: &'a Path,
}

/// Whether the project at `root` has a repository in the place of `recorded` that is worth no less.
pub fn stands(recorded: &GitState, root: &Path, mirror: &Path) -> bool {
    let found = recorded.place.top.on_disk(root).ok().and_then(|top| Repository::at(&top));
    found.is_some_and(|found| !Inspection { recorded, found: &found, mirror }.finds_it_ruined())
}

impl Inspection<'_> {
    /// Whether it is damaged, or is a new repository with no commit in the place of one that had some.
    pub fn finds_it_ruined(&self) -> bool {
        !git_state::is_sound(self.found)
            || self.is_blank()
            || has_damaged_files(self.found)
            || self.has_damaged_objects()
    }

    /// As [`Self::finds_it_ruined`], for a scan. It looks closely only where something has changed as git would not change it.
    pub fn finds_it_just_ruined(&self) -> bool {
        let is_new = |name: &str| {
            let path = if name == "config" {
                RepoPath::new(name).to_owned()
            } else {
                self.recorded.place.own_dir().join(name)
            };
            self.recorded.entries.get(&path).map(|(stamp, _)| *stamp)
                != git_state::stamp_of(&path, &self.found.common_dir)
        };
        let has_lost_its_head = self.recorded.head.is_some() && self.found.head().commit.is_none();
        !git_state::is_sound(self.found)
            || ((is_new("index") || is_new("config")) && has_damaged_files(self.found))
            || ((has_lost_its_head || self.has_lost_files() || self.rewritten().next().is_some())
                && self.finds_it_ruined())
    }

    fn is_blank(&self) -> bool {
        let mut tips = self.recorded.refs.values().copied().chain(self.recorded.head).peekable();
        let (objects, had_commits) = (self.found.objects(), tips.peek().is_some());
        had_commits
            && self.found.head().commit.is_none()
            && !tips.any(|tip| objects.contains(tip))
            && self.found.refs("refs/").is_empty()
    }

    /// The objects of a linked worktree are its main worktree's to mend.
    fn has_damaged_objects(&self) -> bool {
        let walk = || {
            let git = Git::local(&self.found.git_dir).unattended(WALKING_TIME);
            let is_partial = object_files_in(&self.found.common_dir.join("objects/pack"))
                .any(|it| it.extension() == Some("promisor".as_ref()));
            git.args(["rev-list", "--quiet", "--objects", "--all", "--indexed-objects"])
                .args(is_partial.then_some("--missing=allow-promisor"))
        };
        let has_lost_a_stash = || self.found.stashes().into_iter().any(|stash| !self.found.objects().contains(stash));
        let has_no_head = matches!(self.found.head(), Head { branch: None, commit: None });
        has_no_head
            || (!self.found.is_linked_worktree()
                && (self.rewritten().any(|(path, mirrored)| self.is_damaged(&path, &mirrored))
                    || self.has_lost_lfs()
                    || has_lost_a_stash()
                    || walk().finds_fault()))
    }

    /// The mirrored folders that have changed since, each with its place in the mirror.
    fn changed_folders(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        self.recorded.mirrored.iter().filter_map(|(folder, stamp)| {
            let folder = RepoPath::new(folder);
            let on_disk = in_git_dir(folder).as_listed_in(&self.found.common_dir);
            (Stamp::at(&on_disk) != Some(*stamp)).then(|| (on_disk, folder.as_listed_in(self.mirror)))
        })
    }

    fn is_new_since(&self, file: &Path) -> bool {
        Stamp::at(file).is_some_and(|stamp| stamp.mtime >= self.recorded.read_at)
    }

    /// Git removes objects when it has packed them, and rarely otherwise.
    fn has_lost_files(&self) -> bool {
        let has_new_file = |folder: &Path| object_files_in(folder).any(|file| self.is_new_since(&file));
        self.changed_folders().any(|(folder, _)| !has_new_file(&folder))
            && !has_new_file(&self.found.common_dir.join("objects/pack"))
    }

    /// The files that have taken the names of mirrored ones, each with the mirror's.
    fn rewritten(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let files = self.changed_folders().flat_map(|(folder, mirrored)| {
            object_files_in(&folder).map(move |file| (mirrored.join(file.file_name().unwrap_or_default()), file))
        });
        let is_other_file =
            |a: &Path, b: &Path| Stamp::at(a).zip(Stamp::at(b)).is_some_and(|(a, b)| a.inode != b.inode);
        files
            .filter(move |(mirrored, file)| self.is_new_since(file) && is_other_file(file, mirrored))
            .map(|(mirrored, file)| (file, mirrored))
    }

    /// A pack and an LFS file are named for their bytes. A loose object may be compressed in more than one way.
    fn is_damaged(&self, file: &Path, mirrored: &Path) -> bool {
        let digest = |path| File::open(path).and_then(Digest::of_stream).ok();
        let path = RepoPath::within(&self.found.common_dir.join("objects"), file);
        let loose = path.and_then(|path| Oid::from_hex(&path.replace("/", "")));
        let is_sound = |id| {
            let (objects, kinds) =
                (self.found.objects(), [ObjectKind::Blob, ObjectKind::Tree, ObjectKind::Commit, ObjectKind::Tag]);
            kinds.into_iter().any(|kind| objects.read_checked(id, kind).is_ok())
        };
        file.extension().is_none_or(|it| it == "pack" || it == "idx")
            && digest(file) != digest(mirrored)
            && !loose.is_some_and(is_sound)
    }

    /// `git lfs prune` leaves the folder, and spares what has not been pushed.
    fn has_lost_lfs(&self) -> bool {
        let Self { recorded, found, .. } = self;
        let is_of_lfs = |folder| in_git_dir(RepoPath::new(folder)).is_within(RepoPath::new(LFS_OBJECTS));
        let is_untouched = |(path, (stamp, _)): (&RepoPathBuf, &(Stamp, _))| {
            stamp.is_regular() && git_state::stamp_of(path, &found.common_dir) == Some(*stamp)
        };

        recorded.has_own_work
            && recorded.mirrored.keys().any(is_of_lfs)
            && !found.common_dir.join(LFS_OBJECTS).exists()
            && recorded.entries.iter().any(is_untouched)
    }
}

/// Whether git would refuse the settings or the index.
pub fn has_damaged_files(repository: &Repository) -> bool {
    let is_sound_index = |bytes: Vec<u8>| {
        let kind = repository.hash_kind();
        let (body, checksum) = bytes.split_at(bytes.len().saturating_sub(kind.len_in_bytes()));
        let mut hasher = gix::hash::hasher(kind);
        hasher.update(body);
        // `index.skipHash` leaves the checksum out.
        body.starts_with(b"DIRC")
            && (checksum == kind.null().as_bytes() || hasher.try_finalize().is_ok_and(|it| it.as_bytes() == checksum))
    };
    let is_refused = || Git::local(&repository.git_dir).args(["config", "--local", "--list"]).finds_fault();
    std::fs::read(repository.git_dir.join("index")).is_ok_and(|bytes| !is_sound_index(bytes))
        || (Config::from_path_no_includes(repository.common_dir.join("config"), Source::Local).is_err() && is_refused())
}
