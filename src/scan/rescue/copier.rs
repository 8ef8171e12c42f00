//! Deciding how each version that was found is kept, and keeping it.

use std::{collections::HashMap, fs, path::PathBuf};

use anyhow::Result;
use tracing::debug;

use super::{
    intake::Intake,
    kept::{Backing, Gap},
    search::{Found, Search},
    secrets::{encrypt, is_in_secret_place, may_hold_credentials, without_credentials},
};
use crate::{
    model::{Harm, RepoPath},
    platform::{
        base::files,
        sys::{bytes, file, stamp::Stamp},
    },
    scan::capture::Scanner,
    storage::git::{Committed, Repository},
};

/// Before a call, so many files of up to `SMALL_BYTES` are copied though a link would do. A copy survives
/// whatever else the call does.
const COPIES_BEFORE_LINKS: usize = 256;
const SMALL_BYTES: u64 = 1 << 20;

pub struct Copier<'a> {
    search: &'a Search,
    scanner: &'a Scanner,
    pub intake: &'a mut Intake,
    repositories: HashMap<PathBuf, Committed>,
    copies: usize,
}

impl<'a> Copier<'a> {
    pub fn new(search: &'a Search, scanner: &'a Scanner, intake: &'a mut Intake) -> Self {
        Self { search, scanner, intake, repositories: HashMap::new(), copies: 0 }
    }

    /// Keeps a version that nothing is about to destroy. A large one is not read.
    pub fn keep(&mut self, path: &RepoPath, found: &Found, is_first: bool) -> Backing {
        match self.without_copy(path, found) {
            Some(backing) => backing,
            None if self.is_large(found.stamp) => Backing::Parked,
            None if self.intake.is_late() => Backing::Missing(Gap::Pending),
            None => {
                // One that has been begun is finished, or a slow one would never be.
                let deadline = self.intake.deadline.take();
                let backing = self.copy(path, found.stamp, is_first);
                self.intake.deadline = deadline;
                backing
            }
        }
    }

    /// Saves a version that a call is about to do `harm` to.
    pub fn save(&mut self, path: &RepoPath, found: &Found, harm: &Harm) -> Backing {
        if let Some(backing) = self.without_copy(path, found) {
            return backing;
        }
        let stamp = found.stamp;
        if self.intake.is_late() {
            return Backing::Missing(Gap::Late);
        }
        self.copies += 1;
        let is_worth_a_copy = self.copies <= COPIES_BEFORE_LINKS && stamp.size <= SMALL_BYTES;
        if is_worth_a_copy
            || stamp.is_symlink()
            || stamp.size == 0
            || self.is_secret(path)
            || self.needs_scrubbing(path)
        {
            return self.copy(path, stamp, true);
        }
        match self.intake.park(&path.on_disk(&self.search.root), stamp, *harm != Harm::Remove) {
            Ok(()) => Backing::Parked,
            Err(_) => self.copy(path, stamp, true),
        }
    }

    fn is_large(&self, stamp: Stamp) -> bool {
        stamp.size > self.search.settings.rescue_file_bytes && !stamp.is_symlink()
    }

    fn is_secret(&self, path: &RepoPath) -> bool {
        let relative = RepoPath::new(path.strip_prefix(b"/").unwrap_or(path));
        self.scanner.is_secret(relative) || is_in_secret_place(relative)
    }

    /// Whether it is a repository's configuration or reflog, bare or not.
    fn needs_scrubbing(&self, path: &RepoPath) -> bool {
        let is_git_dir = |dir: &&RepoPath| {
            ["HEAD", "objects", "refs"].iter().all(|name| dir.join(name).on_disk(&self.search.root).exists())
        };
        may_hold_credentials(path)
            && path.parents().rfind(is_git_dir).is_some_and(|dir| may_hold_credentials(path.below(dir)))
    }

    /// How a version is kept that needs no copy, or may have none.
    fn without_copy(&mut self, path: &RepoPath, found: &Found) -> Option<Backing> {
        let may_be_encrypted = self.search.settings.keep_secrets && !self.is_large(found.stamp);
        match found.gap {
            Some(gap) => Some(Backing::Missing(gap)),
            None if found.stamp.is_dir() => Some(Backing::Folder),
            None if found.is_tracked
                && let Some(backing) = self.in_git(path, found.stamp) =>
            {
                Some(backing)
            }
            None => (self.is_secret(path) && !may_be_encrypted).then_some(Backing::Missing(Gap::Secret)),
        }
    }

    fn in_git(&mut self, path: &RepoPath, stamp: Stamp) -> Option<Backing> {
        let on_disk = path.on_disk(&self.search.root);
        let (top, repository) = on_disk.ancestors().skip(1).find_map(|dir| Some((dir, Repository::at(dir)?)))?;
        let git = self.repositories.entry(top.to_owned()).or_insert_with(|| Committed::open(repository));
        let blob = git.staged_as(RepoPath::within(top, &on_disk)?, stamp)?;
        match git.size(blob)? {
            size if size == stamp.size => Some(Backing::InGit(blob)),
            size => (size < 1024 && stamp.size > SMALL_BYTES).then_some(Backing::Missing(Gap::Filtered)),
        }
    }

    fn copy(&mut self, path: &RepoPath, stamp: Stamp, is_first: bool) -> Backing {
        let backing = self.try_copy(path, stamp, is_first).unwrap_or_else(Backing::Missing);
        debug!(?backing, "{path} is precious");
        backing
    }

    fn try_copy(&mut self, path: &RepoPath, stamp: Stamp, is_first: bool) -> Result<Backing, Gap> {
        let on_disk = path.on_disk(&self.search.root);
        if stamp.is_symlink() {
            return self.intake.store_bytes(bytes::of_path(&fs::read_link(on_disk)?)).map(Backing::Stored);
        }
        let (source, metadata) = file::open_regular(&on_disk)?;
        if metadata.len() < stamp.size || Stamp::of(&metadata).inode != stamp.inode {
            return Err(Gap::Pending);
        }
        let read = || files::read_limited(&on_disk, self.search.settings.rescue_file_bytes);
        let stored = match path {
            _ if self.is_secret(path) => Err(Gap::Secret),
            _ if self.needs_scrubbing(path) => self.intake.store_bytes(&without_credentials(&read()?)),
            _ => self.intake.store_file(&source, stamp.size, is_first),
        };
        match stored {
            Err(Gap::Secret) if self.search.settings.keep_secrets && !self.is_large(stamp) => {
                let encrypted =
                    encrypt(&read()?).inspect_err(|error| tracing::warn!("{error:#}")).map_err(|_| Gap::Secret)?;
                self.intake.store_bytes(&encrypted).map(Backing::Encrypted)
            }
            stored => stored.map(Backing::Stored),
        }
    }
}
