//! What a repository has, as it is recorded. These types are stored, so their order is format.

use std::collections::{BTreeMap, BTreeSet};

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::{
    StoredCopy,
    digest::Digest,
    location::Location,
    oid::Oid,
    path::{RepoPath, RepoPathBuf},
    saved::NoCopyReason,
};
use crate::platform::sys::stamp::Stamp;

/// The file in a git directory that names the repositories whose objects it borrows.
pub const ALTERNATES: &str = "objects/info/alternates";

/// The folder in a git directory in which LFS keeps its files, two levels down.
pub const LFS_OBJECTS: &str = "lfs/objects";
/// A mirror is a folder of objects. It has what never changes elsewhere in the git directory in this subfolder.
const BESIDE_OBJECTS: &str = "beside";

/// Where a repository is, as seen from the project.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitPlace {
    pub top: RepoPathBuf,
    pub git_dir: Location,
    pub common_dir: Location,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitState {
    pub place: GitPlace,
    /// The content of `.git`, if that is a file.
    pub pointer: Option<BString>,
    /// By their paths in the common directory, which is itself the first. A folder has no copy, and that of a symlink
    /// is its target.
    pub entries: BTreeMap<RepoPathBuf, (Stamp, Option<StoredCopy>)>,
    /// The folders that were mirrored, as they were then, by their paths in the mirror.
    pub mirrored: BTreeMap<BString, Stamp>,
    /// The files in its folders of packs, likewise. The mirror may have others, of earlier times. Format 1 did not say.
    pub packs: Option<BTreeSet<RepoPathBuf>>,
    /// If it was lost to a program that rewrote its objects, the other files that this changed, as it left them.
    pub rewritten: BTreeMap<RepoPathBuf, Stamp>,
    pub branch: Option<BString>,
    pub head: Option<Oid>,
    /// Branches, tags and notes.
    pub refs: BTreeMap<BString, Oid>,
    pub stashes: Vec<Stash>,
    /// Some branch or stash is not known to be on a remote.
    pub has_own_work: bool,
    /// Why it could not be kept whole.
    pub gap: Option<NoCopyReason>,
    /// Whatever has changed at or after this time may have changed again under the same stamp.
    pub read_at: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stash {
    pub id: Oid,
    pub message: BString,
}

/// Something that a repository had, and then lacked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GitItem {
    pub place: GitPlace,
    pub part: GitPart,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GitPart {
    /// It is gone, or git can no longer work in it.
    Repository(Box<GitState>),
    /// A branch or tag was deleted, or a branch was set back.
    Ref {
        name: BString,
        tip: Oid,
    },
    Stash(Stash),
    /// It was staged, and has been neither committed nor staged again.
    Staged {
        path: RepoPathBuf,
        blob: Oid,
        is_executable: bool,
        committed: Option<Oid>,
    },
    Settings(Box<SettingsFile>),
}

/// A hook, or a file of settings or patterns, that has lost some of what it had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingsFile {
    /// In the common directory.
    pub path: RepoPathBuf,
    pub stamp: Stamp,
    pub had: StoredCopy,
    pub left: Left,
    /// It was edited or has a twin, as opposed to being lost by deletion or replaced by an older one or by that of another repository.
    pub is_edit: bool,
    /// It was asked for by name.
    #[serde(skip)]
    pub replaces_later_work: bool,
}

/// What a step left of a [`SettingsFile`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Left {
    Nothing,
    File(StoredCopy),
    /// What is there now, since the step has not been recorded.
    Present,
}

impl GitPlace {
    pub fn is_linked_worktree(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// Where the worktree's own files are in the common directory.
    pub fn own_dir(&self) -> &RepoPath {
        self.git_dir.below(&self.common_dir).unwrap_or(RepoPath::root())
    }

    pub fn dot_git(&self) -> Location {
        self.top.join(".git").into()
    }
}

impl GitState {
    /// Whether some of its objects are in another repository.
    pub fn borrows_objects(&self) -> bool {
        self.entries.contains_key(RepoPath::new(ALTERNATES))
    }

    /// Whether it had the file of its mirror that belongs at `path` in its git directory.
    pub fn had(&self, path: &RepoPath) -> bool {
        match &self.packs {
            Some(packs) if path.parent().name() == "pack" => packs.contains(&in_mirror(path)),
            _ => self.mirrored.contains_key(in_mirror(path.parent()).as_bstr()),
        }
    }

    /// What its branches, tags, stashes and `HEAD` point at.
    pub fn tips(&self) -> impl Iterator<Item = Oid> {
        self.refs.values().copied().chain(self.head).chain(self.stashes.iter().map(|stash| stash.id))
    }

    pub fn index(&self) -> Option<Digest> {
        Some(self.own_file("index")?.digest)
    }

    /// The copy of a file that each worktree has for itself.
    pub fn own_file(&self, name: &str) -> Option<StoredCopy> {
        self.entries.get(&self.place.own_dir().join(name))?.1
    }
}

impl GitItem {
    /// The place in the project that stands for it.
    pub fn location(&self) -> Location {
        match &self.part {
            GitPart::Repository(_) => self.place.dot_git(),
            GitPart::Ref { name, .. } => self.place.dot_git().join(name),
            GitPart::Stash(_) => self.place.dot_git().join("refs/stash"),
            GitPart::Staged { path, .. } => self.place.top.join(path).into(),
            GitPart::Settings(file) => self.place.dot_git().join(&file.path),
        }
    }

    /// Itself, if it is to come back in place of whatever has been set since.
    pub fn over_later_settings(&self) -> Self {
        let mut item = self.clone();
        if let GitPart::Settings(file) = &mut item.part {
            file.replaces_later_work = true;
        }
        item
    }

    pub fn is_repository(&self) -> bool {
        matches!(self.part, GitPart::Repository(_))
    }

    /// Whether it is a repository that has some of its objects in another.
    pub fn borrows_objects(&self) -> bool {
        matches!(&self.part, GitPart::Repository(state) if state.borrows_objects())
    }

    pub fn is_staged(&self) -> bool {
        matches!(self.part, GitPart::Staged { .. })
    }

    pub fn settings(&self) -> Option<&SettingsFile> {
        if let GitPart::Settings(file) = &self.part { Some(file) } else { None }
    }

    pub fn is_settings(&self) -> bool {
        self.settings().is_some()
    }

    /// Whether it is a file of settings that is still there.
    pub fn has_changed_settings(&self) -> bool {
        self.settings().is_some_and(|file| file.left != Left::Nothing)
    }

    /// The object without which it cannot come back.
    pub fn object(&self) -> Option<Oid> {
        match &self.part {
            GitPart::Repository(state) => state.head,
            GitPart::Ref { tip, .. } => Some(*tip),
            GitPart::Stash(stash) => Some(stash.id),
            GitPart::Staged { blob, .. } => Some(*blob),
            GitPart::Settings(_) => None,
        }
    }
}

impl SettingsFile {
    pub fn copies(&self) -> impl Iterator<Item = StoredCopy> {
        std::iter::once(self.had).chain(if let Left::File(copy) = self.left { Some(copy) } else { None })
    }
}

/// Where a mirror has what a git directory has at `path`.
pub fn in_mirror(path: &RepoPath) -> RepoPathBuf {
    let objects = RepoPath::new("objects");
    if path.is_within(objects) { path.below(objects).to_owned() } else { RepoPath::new(BESIDE_OBJECTS).join(path) }
}

/// Where a git directory has what its mirror has at `path`.
pub fn in_git_dir(path: &RepoPath) -> RepoPathBuf {
    let beside = RepoPath::new(BESIDE_OBJECTS);
    if path.is_within(beside) { path.below(beside).to_owned() } else { RepoPath::new("objects").join(path) }
}

/// Where a git directory has the LFS file with this SHA-256 hash.
pub fn lfs_path(hash: Digest) -> RepoPathBuf {
    let hex = hash.to_string();
    RepoPath::new(LFS_OBJECTS).join(&hex[..2]).join(&hex[2..4]).join(&hex)
}
