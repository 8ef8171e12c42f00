//! Which retention settings are a timeline's own.
//!
//! Retention runs in whatever process finds it due. So a timeline notes the environment that it is
//! recorded under, and is pruned by the settings files as that environment finds them now.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::{Timeline, about::About};
use crate::{
    base::{
        error::IfPresent,
        files::{self, Durability},
        paths,
        place::Place,
    },
    settings::{Dirs, Environment, LoadedSettings, Retention},
};

#[derive(PartialEq, Serialize, Deserialize)]
struct Noted {
    environment: Environment,
    /// Where the user's file really was, if there was one.
    settings_place: Option<Place>,
    /// What it all came to.
    retention: Retention,
}

/// Whose variables count, besides those that a timeline was recorded under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variables {
    Recorded,
    /// The user has asked to prune from within this very project.
    AlsoOurs,
}

impl Timeline {
    /// Notes that it is recorded under this process's environment.
    pub fn note_environment(&self, dirs: &Dirs, retention: Retention) -> Result<()> {
        let environment = Environment::of_this_process(dirs).for_retention();
        let noted = Noted { settings_place: settings_place(&environment), environment, retention };
        if files::read_json(&self.environment_file()).as_ref() == Some(&noted) {
            return Ok(());
        }
        files::write_json(&self.environment_file(), &noted, Durability::Synced)
    }

    /// The settings to prune by. Where they cannot be known for certain, whatever might be meant is kept.
    pub fn retention(&self, dirs: &Dirs, about: Option<&About>, variables: Variables) -> Result<Retention> {
        let roots = about.cloned().map(About::into_paths).unwrap_or_default();
        let load = |environment: &Environment| {
            let loaded = LoadedSettings::load_in(environment, roots.last().map(PathBuf::as_path), &roots);
            // A typo in `keep_days` must not bring back the default and delete what the user meant to keep.
            loaded.check_own().map(|()| loaded.settings.retention)
        };
        let ours = Environment::of_this_process(dirs).for_retention();
        let Some(bytes) = std::fs::read(self.environment_file()).if_present()? else {
            let without_variables = Environment { variables: Default::default(), ..ours.clone() };
            return Ok(if variables == Variables::AlsoOurs {
                load(&ours)?
            } else {
                load(&ours)?.or(load(&without_variables)?)
            });
        };
        let Noted { mut environment, settings_place: then, retention } =
            serde_json::from_slice(&bytes).map_err(|_| {
                anyhow!("the record of timeline {}'s settings is damaged, until its next snapshot", self.id)
            })?;
        if variables == Variables::AlsoOurs {
            environment.variables.extend(ours.variables);
        }
        // The file may be in another container, and a removed worktree no longer says whose table it shared.
        let has_other_file = then.is_some() && then != settings_place(&environment);
        let is_in_doubt = has_other_file || !about.is_some_and(About::exists);
        let present = load(&environment)?;
        Ok(if is_in_doubt { present.or(retention) } else { present })
    }

    fn environment_file(&self) -> PathBuf {
        self.dir.join("environment")
    }
}

fn settings_place(environment: &Environment) -> Option<Place> {
    environment.settings_file.exists().then(|| Place::of(&paths::canonical(&environment.settings_file)))
}
