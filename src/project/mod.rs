//! What is known about a project without looking at its snapshots: its git repository, its
//! settings, and where wipsnap keeps things. Nothing here writes.

mod dirs;
mod environment;
mod git_config;
mod place;
mod repository;
mod settings;
mod settings_file;
mod tracked;

pub use dirs::{Dirs, OWN_ENTRIES, user_home};
pub use environment::Environment;
pub use git_config::IgnoreSettings;
pub use place::Place;
pub use repository::{Head, Repository, read_packed_refs};
pub use settings::{LoadedSettings, PROJECT_SETTINGS_FILE, Retention, Settings, StoreKind};
pub use tracked::Tracked;
