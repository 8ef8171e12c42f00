//! What a timeline is of, and whether that directory is still there.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    model::TimelineId,
    platform::{
        base::{files, paths, place::Place},
        sys::{identity::DirId, metadata, mounts::is_mount_point, owner::Owner, process},
    },
    storage::git::Repository,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct About {
    #[serde(with = "paths::serde_path")]
    pub project: PathBuf,
    pub host: String,
    /// The top of the filesystem that the project is on. Without an `identity`, only this tells an
    /// unmounted drive from a deletion.
    #[serde(default, with = "paths::serde_path")]
    pub mount_point: PathBuf,
    /// When the directory was first found to be missing.
    pub gone_since: Option<Timestamp>,
    /// When it was last fetched, if it is another machine's.
    pub fetched: Option<Timestamp>,
    /// `None` if it was fetched, or has not been used since its record was lost or lacked one.
    pub identity: Option<Identity>,
    /// Where the directory was before it was moved, oldest first.
    #[serde(default)]
    pub former_paths: Vec<StoredPath>,
    /// The sequence numbers of the snapshots after which it was removed and made again.
    #[serde(default)]
    pub remade_after: BTreeSet<u64>,
    /// The timeline of another directory that had this path before.
    pub predecessor: Option<TimelineId>,
    /// The git directory that it shares with other worktrees, which it no longer names once it is removed.
    #[serde(default)]
    pub shared_git_dir: Option<StoredPath>,
}

/// What sets a directory apart from another that has, or had, the same path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub dir: DirId,
    pub place: Place,
    pub owner: Owner,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredPath(#[serde(with = "paths::serde_path")] pub PathBuf);

/// What can be said of a timeline's directory from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    Present,
    /// The place where it was can be seen, and nothing is there.
    Gone,
    /// It is on a drive that is not mounted here, or that cannot be read.
    OutOfReach,
    /// It is on another machine, in a container that may be gone, or under another name.
    Elsewhere,
}

impl Identity {
    /// `None` if there is no directory at `root`.
    pub fn of(root: &Path) -> Option<Self> {
        Some(Self { dir: DirId::of(root)?, place: Place::of(root), owner: Owner::of(&metadata::at(root).ok()?) })
    }
}

impl About {
    /// This record, for a directory that is now at `root`.
    pub fn settled_at(mut self, root: &Path, identity: Identity) -> Self {
        if self.project != root && !self.project.as_os_str().is_empty() {
            self.former_paths.push(StoredPath(self.project));
            self.former_paths.retain(|former| former.0 != root);
        }
        let mount_point = root.ancestors().find(|dir| is_mount_point(dir)).unwrap_or(root).to_owned();
        Self {
            project: root.to_owned(),
            host: process::host_name(),
            mount_point,
            identity: Some(identity),
            gone_since: None,
            shared_git_dir: Repository::at(root)
                .filter(Repository::is_linked_worktree)
                .map(|it| StoredPath(it.common_dir)),
            ..self
        }
    }

    /// Every path that the directory has had.
    pub fn into_paths(self) -> Vec<PathBuf> {
        self.former_paths.into_iter().map(|former| former.0).chain([self.project]).collect()
    }

    /// Whether the directory is on this machine and there to be seen.
    pub fn exists(&self) -> bool {
        self.whereabouts() == Whereabouts::Present
    }

    pub fn whereabouts(&self) -> Whereabouts {
        if self.fetched.is_some() {
            return Whereabouts::Elsewhere;
        }
        let found = self.project.symlink_metadata();
        let is_missing = found.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        match &self.identity {
            Some(identity) if DirId::of(&self.project) == Some(identity.dir) => Whereabouts::Present,
            Some(Identity { place, .. }) if *place != Place::of(&self.project) => {
                if place.is_transient {
                    Whereabouts::Elsewhere
                } else {
                    Whereabouts::OutOfReach
                }
            }
            _ if self.project.is_dir() => Whereabouts::Present,
            Some(_) if is_missing && self.moved_to().is_some() => Whereabouts::Elsewhere,
            None if !is_mount_point(&self.mount_point) => Whereabouts::OutOfReach,
            _ if is_missing => Whereabouts::Gone,
            _ => Whereabouts::OutOfReach,
        }
    }

    /// Where the directory is, if it or a folder above it was renamed, or it was moved one folder up or
    /// down, and wipsnap has not run in it since.
    pub fn moved_to(&self) -> Option<PathBuf> {
        let dir = self.identity.as_ref()?.dir;
        if dir.born.is_none() || DirId::of(&self.project) == Some(dir) {
            return None;
        }
        let (top, name) = (self.project.ancestors().skip(1).find(|above| above.is_dir())?, self.project.file_name()?);
        let below_renamed: PathBuf = self.project.strip_prefix(top).ok()?.iter().skip(1).collect();
        let guesses = |child: PathBuf| [paths::normalized(&child.join(&below_renamed)), child.join(name)];
        let moved_up = top.parent().map(|above| above.join(name));
        let found =
            files::children(top).into_iter().flat_map(guesses).chain(moved_up).find(|it| DirId::of(it) == Some(dir));
        found.map(|found| paths::canonical(&found))
    }
}
