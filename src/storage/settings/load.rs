//! The order in which the sources of settings apply.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{
    dirs::Dirs,
    environment::Environment,
    sources,
    values::{LoadedSettings, PROJECT_SETTINGS_FILE},
};
use crate::platform::base::error::problem;

impl LoadedSettings {
    /// The settings of the project at `root`, or those that apply before a project is known.
    pub fn load(dirs: &Dirs, root: Option<&Path>) -> Self {
        Self::load_in(&Environment::of_this_process(dirs), root, &[])
    }

    /// The settings as a process with `environment` finds them. Tables for `former_roots` apply too.
    pub fn load_in(environment: &Environment, root: Option<&Path>, former_roots: &[PathBuf]) -> Self {
        let mut loaded = Self::default();
        sources::apply_user_file(&mut loaded, environment, root, former_roots);
        let own_problems = loaded.problems.len();
        if let Some(root) = root {
            sources::apply_project_file(&mut loaded, &root.join(PROJECT_SETTINGS_FILE));
        }
        let project_problems = loaded.problems.len() - own_problems;
        sources::apply_variables(&mut loaded, environment);
        loaded.has_own_problems = loaded.problems.len() > project_problems;
        loaded
    }

    /// Fails if a setting could not be read that only the user can have made.
    pub fn check_own(&self) -> Result<()> {
        if self.has_own_problems { self.check() } else { Ok(()) }
    }

    /// Fails if any setting could not be read.
    pub fn check(&self) -> Result<()> {
        if self.problems.is_empty() {
            return Ok(());
        }
        Err(problem(self.problems.join("\n"), "correct the setting; `wipsnap doctor` checks them all"))
    }
}
