//! Which project a directory belongs to, and which timeline is that project's.

pub mod failures;
pub mod links;
mod locate;
mod registry;
mod survey;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::survey::Survey;
use crate::{
    platform::base::{
        error::problem,
        paths::{self, user_home},
        text,
    },
    scan::capture::{Index, Scanner},
    storage::{
        git::Repository,
        settings::{Dirs, Environment, LoadedSettings, Settings},
        timeline::Timeline,
    },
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
    pub fn at(dirs: &Dirs, root: &Path) -> Self {
        let environment = Environment::of_this_process(dirs);
        let mut loaded = LoadedSettings::load_in(&environment, Some(root), &[]);
        // What the user set for a project moves with it.
        let former = if loaded.has_other_projects { links::former_roots(dirs, root) } else { Vec::new() };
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
        links::has_timeline(&self.dirs, &self.root)
    }

    /// Fails unless the directory is there and is one that may be captured.
    pub fn check_capturable(&self) -> Result<()> {
        let shown = text::path(&self.root);
        if !self.root.is_dir() {
            let hint = if self.has_timeline() {
                "`wipsnap recover -C` with that path brings back what its snapshots have"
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

    pub fn scanner(&self, index: Index) -> Scanner {
        Scanner::new(&self.root, &self.dirs.data, self.settings(), index)
    }

    /// Notes that `timeline` is recorded under this process's environment.
    pub fn note_environment(&self, timeline: &Timeline) -> Result<()> {
        timeline.note_environment(&self.dirs, &self.loaded)
    }
}
