//! Finding a project's timeline by its path, and creating and removing timelines.
//!
//! `projects/` holds a symlink for each, named after a hash of the path, so that a hook reaches its
//! watcher without opening anything else. The stores are the truth; a lost link is made again.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};

use super::{About, Project, Timeline, heal};
use crate::{
    base::{
        error::IfPresent,
        files::{self, TEMPORARY_PREFIX},
        lock::{Access, Lock, PATIENCE},
        paths, random_hex,
    },
    project::{Dirs, StoreKind},
    store::Store,
};

pub(super) fn link(dirs: &Dirs, root: &Path, kind: StoreKind) -> PathBuf {
    dirs.data.join("projects").join(format!("{}.{}", paths::key(root), kind.name()))
}

/// Creating and removing timelines and stores exclude each other.
pub(super) fn lock(dirs: &Dirs) -> Result<Lock> {
    files::create_private_dir(&dirs.data.join("projects"))?;
    Lock::acquire(&dirs.data.join("lock"), Access::Exclusive, PATIENCE)
}

impl Project {
    /// A path that leads into the timeline's folder if there is one. It costs next to nothing.
    pub fn timeline_link(&self) -> PathBuf {
        let preferred = link(&self.dirs, &self.root, self.settings().store);
        if self.settings().store == StoreKind::Shadow || preferred.exists() {
            preferred
        } else {
            link(&self.dirs, &self.root, StoreKind::Shadow)
        }
    }

    /// The store that the timeline is in, or would be.
    pub fn store(&self) -> Result<Store> {
        self.store_of_kind(self.settings().store)
    }

    pub fn store_of_kind(&self, kind: StoreKind) -> Result<Store> {
        match self.linked_timeline(kind)? {
            Some(timeline) => Ok(timeline.store),
            None => Store::for_project(&self.dirs, &self.root, self.repository().as_ref(), kind),
        }
    }

    pub fn find_timeline(&self) -> Result<Option<Timeline>> {
        self.find_timeline_of_kind(self.settings().store)
    }

    fn find_timeline_of_kind(&self, kind: StoreKind) -> Result<Option<Timeline>> {
        if let Some(timeline) = self.linked_timeline(kind)? {
            return Ok(Some(timeline));
        }
        let store = self.store_of_kind(kind)?;
        if store.kind != kind {
            return self.find_timeline_of_kind(store.kind);
        }
        let is_ours = |timeline: &Timeline| {
            timeline.about().is_some_and(|about| about.project == self.root && about.fetched.is_none())
        };
        // A deleted worktree no longer says which repository it belonged to.
        let candidates = if self.root.exists() { Timeline::all_in(&store) } else { Timeline::all(&self.dirs) };
        Ok(candidates.into_iter().filter(|timeline| timeline.store.kind == kind).find(is_ours))
    }

    /// How many snapshots of the project the store of this kind has, other tools' included.
    pub fn snapshots_in(&self, kind: StoreKind) -> Option<usize> {
        let store = self.store_of_kind(kind).ok().filter(|store| store.kind == kind)?;
        let own = self.linked_timeline(kind).ok()?.map_or(0, |timeline| timeline.pins().map_or(0, |pins| pins.len()));
        Some(own + super::History::foreign_in(store))
    }

    /// The project's timeline, made or mended if need be.
    pub fn open_timeline(&self) -> Result<Timeline> {
        if let Some(timeline) = self.linked_timeline(self.settings().store)? {
            return Ok(timeline);
        }
        // A store that is refused must leave nothing behind.
        let store = self.store()?;
        let _registry = lock(&self.dirs)?;
        let timeline = match self.find_timeline()? {
            Some(timeline) => timeline,
            None => Timeline::new(&store, &random_hex(8)?),
        };
        timeline.store.prepare()?;
        if !timeline.dir.join("about.json").exists() {
            timeline.set_about(&About::of_project(&self.root))?;
            heal::mark_synced(&timeline, timeline.pins()?.last().map_or(0, |pin| pin.sequence))?;
        }
        let link = link(&self.dirs, &self.root, timeline.store.kind);
        // Relative, so that the whole data folder can be moved or mounted elsewhere.
        let target = Path::new("..").join(timeline.dir.strip_prefix(&self.dirs.data)?);
        if fs::read_link(&link).ok().as_ref() != Some(&target) {
            fs::remove_file(&link).if_present()?;
            std::os::unix::fs::symlink(target, &link).with_context(|| format!("cannot create {}", link.display()))?;
        }
        Ok(timeline)
    }

    fn linked_timeline(&self, kind: StoreKind) -> Result<Option<Timeline>> {
        let Ok(target) = fs::read_link(link(&self.dirs, &self.root, kind)) else { return Ok(None) };
        let dir = paths::normalized(&self.dirs.data.join("projects").join(target));
        let (true, Some(id), Some(folder)) = (dir.is_dir(), dir.file_name(), dir.ancestors().nth(3)) else {
            return Ok(None);
        };
        let store = match Store::open(folder) {
            // Its link to the repository is missing, and is made again when the timeline is opened.
            Err(_) if kind == StoreKind::Repo => return Ok(None),
            store => store?,
        };
        // The path may since have become a worktree of another repository, or lost its own.
        let is_usable = kind == StoreKind::Shadow
            || self
                .repository()
                .map_or_else(|| store.objects_dir().is_dir(), |repository| repository.common_dir == store.git_dir);
        Ok(is_usable.then(|| Timeline::new(&store, &id.to_string_lossy())))
    }
}

impl Timeline {
    /// Every timeline in every store that can be opened.
    pub fn all(dirs: &Dirs) -> Vec<Self> {
        Store::folders(dirs)
            .iter()
            .filter_map(|folder| Store::open(folder).ok())
            .flat_map(|store| Self::all_in(&store))
            .collect()
    }

    /// Removes the timeline's files if it has no snapshot left and nobody is using it, and its store
    /// if it was the last one there.
    pub(super) fn remove_if_empty(&self, dirs: &Dirs) -> Result<()> {
        let _registry = lock(dirs)?;
        let Ok(_unused) = self.lock(Duration::ZERO) else { return Ok(()) };
        if self.is_watched() || !self.pins()?.is_empty() {
            return Ok(());
        }
        let is_last = Self::all_in(&self.store).len() == 1
            && (self.store.kind == StoreKind::Repo || self.store.refs(&["refs/"])?.is_empty());
        let doomed = if is_last { &self.store.folder } else { &self.dir };
        // Renamed first, so that nobody ever finds half of it.
        let aside = dirs.data.join("stores").join(format!("{TEMPORARY_PREFIX}{}", self.id));
        fs::rename(doomed, &aside)?;
        fs::remove_dir_all(aside)?;
        for dangling in files::children(&dirs.data.join("projects")).into_iter().filter(|link| !link.exists()) {
            fs::remove_file(dangling).if_present()?;
        }
        Ok(())
    }
}
