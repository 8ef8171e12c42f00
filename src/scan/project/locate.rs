//! Deciding which project a directory belongs to.

use std::path::Path;

use super::{Project, links};
use crate::{
    model::RepoPath,
    platform::base::paths,
    scan::capture,
    storage::{git::Repository, settings::Dirs},
};

impl Project {
    /// The project that the absolute path `start` belongs to.
    pub fn around(dirs: &Dirs, start: &Path) -> Self {
        let start = paths::canonical(start);
        Self::claiming(dirs, &start).unwrap_or_else(|| Self::at(dirs, &start))
    }

    /// As [`Self::around`] for a canonical path, but `None` outside any worktree or timeline.
    pub fn claiming(dirs: &Dirs, start: &Path) -> Option<Self> {
        let mut plain_folder: Option<&Path> = None;
        for dir in start.ancestors() {
            match (Repository::at(dir), links::has_timeline(dirs, dir)) {
                (Some(repository), has_timeline) => {
                    // A dotfiles repository in the home directory must not swallow the folders in it.
                    if let Some(folder) = plain_folder.filter(|folder| !Self::at(dirs, dir).captures(folder)) {
                        return Some(Self::at(dirs, folder));
                    }
                    let outer = (!has_timeline && !repository.is_linked_worktree()).then(|| Self::capturing(dirs, dir));
                    return Some(outer.flatten().unwrap_or_else(|| Self::at(dirs, dir)));
                }
                // What is left of a removed worktree still names its own timeline, not the checkout around it.
                (None, true) if !dir.exists() || Self::at(dirs, dir).was_a_worktree() => {
                    return Some(Self::at(dirs, plain_folder.unwrap_or(dir)));
                }
                (None, true) => plain_folder = plain_folder.or(Some(dir)),
                (None, false) => {}
            }
        }
        plain_folder.map(|folder| Self::at(dirs, folder))
    }

    /// The nearest project above `dir` that has a timeline, if that one captures `dir`.
    fn capturing(dirs: &Dirs, dir: &Path) -> Option<Self> {
        let outer = dir.ancestors().skip(1).find(|outer| links::has_timeline(dirs, outer))?;
        Some(Self::at(dirs, outer)).filter(|outer| outer.captures(dir))
    }

    fn captures(&self, dir: &Path) -> bool {
        let captures = |path: &RepoPath| capture::captures_dir(&self.root, &self.dirs.data, self.settings(), path);
        !self.is_refused() && RepoPath::within(&self.root, dir).as_deref().is_some_and(captures)
    }

    fn was_a_worktree(&self) -> bool {
        let oldest = || {
            let timeline = self.find_timeline().ok()??;
            timeline.pins().ok()?.first()?.read(&timeline.store.objects()).ok()
        };
        self.root.ancestors().skip(1).any(|outer| Repository::at(outer).is_some())
            && oldest().is_some_and(|oldest| oldest.checkout.is_some())
    }
}
