//! All that sets the two kinds of store apart. Other code asks these questions, and never which kind it has.
//!
//! A shadow store is a bare repository of wipsnap's own. A `repo` store is a guest in the project's.

use std::{fs, io, path::Path};

use anyhow::Result;
use bstr::ByteSlice;

use super::{Store, access::Modes};
use crate::{
    platform::{
        base::{
            files::{self, Durability},
            place::Place,
        },
        sys::{metadata, stamp::Stamp},
    },
    storage::{git::Repository, settings::StoreKind},
};

/// What the name of a store's folder ends in.
pub fn folder_suffix(kind: StoreKind) -> &'static str {
    match kind {
        StoreKind::Shadow => "git",
        StoreKind::Repo => "repo",
    }
}

const SHADOW_CONFIG: &str =
    "[core]\n\trepositoryformatversion = 0\n\tbare = true\n\tsharedRepository = 0600\n[gc]\n\tauto = 0\n";

const SHADOW_HEAD: &str = "ref: refs/heads/unused\n";

impl Store {
    /// The kind of the store in `folder`, if it is one.
    pub fn kind_in(folder: &Path) -> Option<StoreKind> {
        StoreKind::ALL.into_iter().find(|kind| folder.extension().is_some_and(|suffix| suffix == folder_suffix(*kind)))
    }

    /// Whether its objects and refs are in the user's repository. There, git's gc may take any object that
    /// no ref pins, the user may delete any ref, and packing, mending and the size are not wipsnap's business.
    pub fn is_guest(&self) -> bool {
        self.kind == StoreKind::Repo
    }

    /// Whether snapshots are measured from `HEAD` and have it as a parent. Such a store needs no baseline.
    pub fn builds_on_head(&self) -> bool {
        self.kind == StoreKind::Repo
    }

    /// The user's repository, if the store is a guest in it and it is still there.
    pub fn host_repository(&self) -> Option<Repository> {
        Repository::in_git_dir(&self.git_dir).filter(|_| self.is_guest())
    }

    /// Whether `git_dir` is the store's here. In another container, its path may lead to another repository.
    pub fn is_within_reach(&self) -> bool {
        let here = || Place::of(Repository::with_git_dir(self.git_dir.clone()).anchor());
        !self.is_guest() || self.place().is_none_or(|place| place == here())
    }

    /// A shadow store is its owner's alone. A project's repository stays as open as its `objects`
    /// folder, which is where `core.sharedRepository` shows.
    pub(super) fn modes(&self) -> io::Result<Modes> {
        Ok(match self.kind {
            StoreKind::Shadow => Modes::PRIVATE,
            StoreKind::Repo => Modes::like_folder(Stamp::of(&metadata::at(&self.objects_dir())?).mode),
        })
    }

    /// Creates what git needs of a shadow store, or the link to a guest's repository.
    pub(super) fn prepare_git_dir(&self) -> Result<()> {
        if self.is_guest() {
            let link = self.own("repository");
            return if link.symlink_metadata().is_ok() { Ok(()) } else { files::point_link(&link, &self.git_dir) };
        }
        for dir in ["objects/pack", "refs"] {
            files::create_private_dir(&self.git_dir.join(dir))?;
        }
        for (name, content, sign_of_health) in
            [("config", SHADOW_CONFIG, "bare = true\n"), ("HEAD", SHADOW_HEAD, "ref: refs/")]
        {
            let path = self.git_dir.join(name);
            if !fs::read(&path).is_ok_and(|bytes| bytes.contains_str(sign_of_health) && !bytes.contains(&0)) {
                files::replace(&path, content.as_bytes(), Durability::Synced)?;
            }
        }
        Ok(())
    }
}
