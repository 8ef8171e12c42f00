//! The settings and their defaults.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::platform::base::files::Sources;

pub const PROJECT_SETTINGS_FILE: &str = ".wipsnap.toml";

/// Where snapshots are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StoreKind {
    /// A repository of wipsnap's own.
    Shadow,
    /// The project's object store.
    Repo,
}

impl StoreKind {
    pub const ALL: [Self; 2] = [Self::Shadow, Self::Repo];

    pub fn name(self) -> &'static str {
        match self {
            Self::Shadow => "shadow",
            Self::Repo => "repo",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Shadow => Self::Repo,
            Self::Repo => Self::Shadow,
        }
    }
}

/// The settings that apply to one project. `docs/settings.md` explains each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub store: StoreKind,
    pub max_file_bytes: u64,
    pub idle: Duration,
    pub max_wait: Duration,
    pub hook_timeout: Duration,
    pub sweep: Duration,
    pub poll: bool,
    pub exclude: Vec<String>,
    /// From every source.
    pub include: Vec<String>,
    /// The part of `include` that the user wrote, which alone can override a secret.
    pub trusted_include: Vec<String>,
    /// One list a source, so that a `!` in one cannot lift another's pattern.
    pub secrets: Vec<Vec<String>>,
    pub rebuildable: Vec<String>,
    pub rescue: bool,
    pub keep_secrets: bool,
    pub key_file: Option<PathBuf>,
    pub rescue_file_bytes: u64,
    pub record_prompts: bool,
    pub retention: Retention,
    pub max_changed_files: u64,
    pub max_changed_bytes: u64,
    pub min_free_bytes: u64,
    pub remote: Option<String>,
    pub max_push_bytes: u64,
    pub allow_home: bool,
}

/// The settings that decide what is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub keep_days: u64,
    pub keep_last: u64,
    pub repo_ttl_days: u64,
    pub max_store_bytes: u64,
    #[serde(default = "default_rescue_max_bytes")]
    pub rescue_max_bytes: u64,
}

fn default_rescue_max_bytes() -> u64 {
    10_240 << 20
}

impl Retention {
    /// Keeps whatever either would, for when it is not known which applies.
    pub fn or(self, other: Self) -> Self {
        Self {
            keep_days: self.keep_days.max(other.keep_days),
            keep_last: self.keep_last.max(other.keep_last),
            repo_ttl_days: self.repo_ttl_days.max(other.repo_ttl_days),
            max_store_bytes: self.max_store_bytes.max(other.max_store_bytes),
            rescue_max_bytes: self.rescue_max_bytes.max(other.rescue_max_bytes),
        }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            keep_days: 7,
            keep_last: 50,
            repo_ttl_days: 30,
            max_store_bytes: 5120 << 20,
            rescue_max_bytes: default_rescue_max_bytes(),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            store: StoreKind::Shadow,
            max_file_bytes: 2048 << 10,
            idle: Duration::from_secs(1),
            max_wait: Duration::from_secs(10),
            hook_timeout: Duration::from_secs(5),
            sweep: Duration::from_secs(300),
            poll: false,
            exclude: Vec::new(),
            include: Vec::new(),
            trusted_include: Vec::new(),
            secrets: Vec::new(),
            rebuildable: Vec::new(),
            rescue: true,
            keep_secrets: true,
            key_file: None,
            rescue_file_bytes: 64 << 20,
            record_prompts: true,
            retention: Retention::default(),
            max_changed_files: 50_000,
            max_changed_bytes: 1024 << 20,
            min_free_bytes: 256 << 20,
            remote: None,
            max_push_bytes: 1024 << 20,
            allow_home: false,
        }
    }
}

/// Every value that could be read, and a message for each that could not.
#[derive(Clone, Default)]
pub struct LoadedSettings {
    pub settings: Settings,
    pub problems: Vec<String>,
    /// Some of the problems are in the user's own file or environment.
    pub(super) has_own_problems: bool,
    /// Misspelled variables, and keys in the project's file that only the user may set.
    pub passed_over: Vec<String>,
    /// The user's file has a table for some other directory, which may be where this project was.
    pub has_other_projects: bool,
    pub sources: Sources,
}
