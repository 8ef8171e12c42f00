//! What a process brings to the settings: its variables, and where it looks for the user's file.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::dirs::Dirs;
use crate::platform::base::paths::{self, user_home};

const RETENTION_KEYS: [&str; 6] =
    ["RESCUE_MAX_MB", "REBUILDABLE", "KEEP_DAYS", "KEEP_LAST", "REPO_TTL_DAYS", "MAX_STORE_MB"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// Empty without a home directory, as `home` is.
    #[serde(with = "paths::serde_path")]
    pub settings_file: PathBuf,
    #[serde(with = "paths::serde_path")]
    pub home: PathBuf,
    /// The `WIPSNAP_` variables, without that prefix.
    pub variables: BTreeMap<String, String>,
}

impl Environment {
    pub fn of_this_process(dirs: &Dirs) -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.to_str()?.strip_prefix("WIPSNAP_")?.to_owned(), value.to_string_lossy().into_owned()))
        });
        Self {
            settings_file: dirs.settings_file.clone().unwrap_or_default(),
            home: user_home().unwrap_or_default(),
            variables: variables.filter(|(_, value)| !value.is_empty()).collect(),
        }
    }

    /// Only the variables that retention reads. Others may hold a password, and are never stored.
    pub fn for_retention(mut self) -> Self {
        self.variables.retain(|name, _| RETENTION_KEYS.iter().any(|key| key.eq_ignore_ascii_case(name)));
        self
    }
}
