//! What the user has set, and where wipsnap keeps its own files.

mod dirs;
mod edit;
mod environment;
mod load;
mod sources;
mod values;

pub use self::{
    dirs::{Dirs, FORMER_KEYS, OWN_ENTRIES},
    edit::set_flag,
    environment::Environment,
    values::{LoadedSettings, PROJECT_SETTINGS_FILE, Retention, Settings, StoreKind},
};
