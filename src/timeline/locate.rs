//! Deciding which project a directory belongs to.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::registry::{former_roots, has_timeline};
use crate::{
    base::{error::problem, paths, text},
    capture,
    project::{Dirs, Environment, LoadedSettings, Repository, Settings, user_home},
};

/// A directory whose work is protected as one, and the settings that apply to it.
#[derive(Clone)]
pub struct Project {
    pub dirs: Dirs,
    /// Canonical. It may have been deleted.
    pub root: PathBuf,
    pub loaded: LoadedSettings,
}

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
            match (Repository::at(dir), has_timeline(dirs, dir)) {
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

    pub fn at(dirs: &Dirs, root: &Path) -> Self {
        let environment = Environment::of_this_process(dirs);
        let mut loaded = LoadedSettings::load_in(&environment, Some(root), &[]);
        // What the user set for a project moves with it.
        let former = if loaded.has_other_projects { former_roots(dirs, root) } else { Vec::new() };
        if !former.is_empty() {
            loaded = LoadedSettings::load_in(&environment, Some(root), &former);
        }
        Self { dirs: dirs.clone(), root: root.to_owned(), loaded }
    }

    pub fn settings(&self) -> &Settings {
        &self.loaded.settings
    }

    pub fn repository(&self) -> Option<Repository> {
        Repository::at(&self.root)
    }

    pub fn has_timeline(&self) -> bool {
        has_timeline(&self.dirs, &self.root)
    }

    /// Fails unless the directory is there and is one that may be captured.
    pub fn check_capturable(&self) -> Result<()> {
        let shown = text::path(&self.root);
        if !self.root.is_dir() {
            let hint = if self.has_timeline() {
                "bring it back with `wipsnap restore latest -C` and that path"
            } else {
                "check the path"
            };
            return Err(problem(format!("there is no directory at {shown}"), hint));
        }
        if self.is_refused() {
            return Err(problem(
                format!(
                    "{shown} is your home directory or the root of the system, which is too much to take for one \
                     project"
                ),
                "go into a project first, or set allow_home = true (WIPSNAP_ALLOW_HOME=true)",
            ));
        }
        Ok(())
    }

    /// Whether it is the home directory or `/`, and the settings do not allow that.
    pub fn is_refused(&self) -> bool {
        let is_home =
            || self.root.parent().is_none() || user_home().is_some_and(|home| paths::canonical(&home) == self.root);
        !self.settings().allow_home && is_home()
    }

    /// The nearest project above `dir` that has a timeline, if that one captures `dir`.
    fn capturing(dirs: &Dirs, dir: &Path) -> Option<Self> {
        let outer = dir.ancestors().skip(1).find(|outer| has_timeline(dirs, outer))?;
        Some(Self::at(dirs, outer)).filter(|outer| outer.captures(dir))
    }

    fn captures(&self, dir: &Path) -> bool {
        let captures = |path: &bstr::BStr| capture::captures_dir(&self.root, &self.dirs.data, self.settings(), path);
        !self.is_refused() && paths::relative_to(&self.root, dir).is_some_and(captures)
    }

    fn was_a_worktree(&self) -> bool {
        let oldest = || {
            let timeline = self.find_timeline().ok()??;
            super::Snapshot::read(&timeline.store.objects(), timeline.pins().ok()?.first()?).ok()
        };
        self.root.ancestors().skip(1).any(|outer| Repository::at(outer).is_some())
            && oldest().is_some_and(|oldest| oldest.checkout.is_some())
    }
}
