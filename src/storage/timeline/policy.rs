//! Which retention settings are a timeline's own.
//!
//! Retention runs in whatever process finds it due. So a timeline notes the environment that it is
//! recorded under, and is pruned by the settings files as that environment finds them now.

use std::{fs::File, io, path::PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Timeline, about::About};
use crate::{
    platform::base::{
        error::IfPresent,
        files::{self, Durability},
        paths,
        place::Place,
    },
    storage::settings::{Dirs, Environment, LoadedSettings, Retention, Settings},
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Noted {
    environment: Environment,
    /// Where the user's file really was, if there was one.
    settings_place: Option<Place>,
    /// What it all came to.
    retention: Retention,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    last: Noted,
    /// Other users' files that it was recorded under. A visit by root or a container must not void them.
    #[serde(default)]
    others: Vec<Noted>,
}

/// Whose variables count, besides those that a timeline was recorded under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variables {
    Recorded,
    /// The user has asked to prune from within this very project.
    AlsoOurs,
}

impl Timeline {
    /// Notes that it is recorded under this process's environment, which gave `loaded`.
    pub fn note_environment(&self, dirs: &Dirs, loaded: &LoadedSettings) -> Result<()> {
        let environment = Environment::of_this_process(dirs).for_retention();
        let last =
            Noted { settings_place: settings_place(&environment), environment, retention: loaded.settings.retention };
        let before: Option<Record> = files::read_json(&self.environment_file());
        // Settings that were misread say nothing of what the user wants.
        if before.as_ref().is_some_and(|before| before.last == last || loaded.check_own().is_err()) {
            return Ok(());
        }
        let mut others = before.map_or_else(Vec::new, |before| [before.others, vec![before.last]].concat());
        others.retain(|other| other.settings_place.is_some() && !last.is_of_the_same_file(other));
        others.iter_mut().for_each(|other| other.environment.variables.clear());
        files::write_json(&self.environment_file(), &Record { last, others }, Durability::Synced)
    }

    /// The settings to prune by. Where they cannot be known for certain, whatever might be meant is kept.
    pub fn retention(&self, dirs: &Dirs, about: Option<&About>, variables: Variables) -> Result<Retention> {
        let ours = Environment::of_this_process(dirs).for_retention();
        let Some(bytes) = std::fs::read(self.environment_file()).if_present()? else {
            let without_variables = Environment { variables: Default::default(), ..ours.clone() };
            return Ok(match variables {
                Variables::AlsoOurs => load(&ours, about)?,
                Variables::Recorded => load(&ours, about)?.or(load(&without_variables, about)?),
            });
        };
        let damaged = || format!("the record of timeline {}'s settings is damaged, until its next snapshot", self.id);
        let Record { mut last, others } = serde_json::from_slice(&bytes).with_context(damaged)?;
        if variables == Variables::AlsoOurs {
            last.environment.variables.extend(ours.variables);
        }
        others.iter().try_fold(last.retention_now(about)?, |all, other| Ok(all.or(other.retention_now(about)?)))
    }

    /// The settings that it was last recorded under, as far as they can be read from here.
    pub fn settings(&self, about: &About) -> Settings {
        let record: Option<Record> = files::read_json(&self.environment_file());
        let environment = record.map(|record| record.last.environment).unwrap_or_default();
        LoadedSettings::load_in(&environment, Some(&about.project), &about.clone().into_paths()).settings
    }

    fn environment_file(&self) -> PathBuf {
        self.state("environment")
    }
}

impl Noted {
    fn retention_now(&self, about: Option<&About>) -> Result<Retention> {
        let opened = File::open(&self.environment.settings_file);
        if opened.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            return Ok(self.retention);
        }
        // The file may be in another container, and a removed worktree no longer says whose table it shared.
        let has_other_file = self.settings_place.is_some() && self.settings_place != settings_place(&self.environment);
        let needs_check = has_other_file || !about.is_some_and(About::exists);
        let present = load(&self.environment, about)?;
        Ok(if needs_check { present.or(self.retention) } else { present })
    }

    /// Whether it looks where `other`'s file was, even if that has been deleted since.
    fn is_of_the_same_file(&self, other: &Self) -> bool {
        other.settings_place == Some(Place::of(&paths::canonical(&self.environment.settings_file)))
    }
}

fn load(environment: &Environment, about: Option<&About>) -> Result<Retention> {
    let roots = about.cloned().map(About::into_paths).unwrap_or_default();
    let loaded = LoadedSettings::load_in(environment, roots.last().map(PathBuf::as_path), &roots);
    // A typo in `keep_days` must not bring back the default and delete what the user meant to keep.
    loaded.check_own().map(|()| loaded.settings.retention)
}

fn settings_place(environment: &Environment) -> Option<Place> {
    environment.settings_file.exists().then(|| Place::of(&paths::canonical(&environment.settings_file)))
}
