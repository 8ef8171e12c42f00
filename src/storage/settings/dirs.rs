//! Where wipsnap's own files live.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::platform::{
    base::{
        error::problem,
        files,
        paths::{self, from_variable, user_home},
        scratch,
    },
    sys::names::{UserFolder, default_folder},
};

const KEY_FILE: &str = "secrets.key";
pub const FORMER_KEYS: &str = "former-keys";

/// All that wipsnap keeps at the top of `$WIPSNAP_HOME`.
pub const OWN_ENTRIES: [&str; 14] = [
    KEY_FILE,
    FORMER_KEYS,
    "stores",
    "rescue",
    "projects",
    "failures",
    "trash",
    "installed",
    "logs",
    "lock",
    "maintained",
    "deletions",
    "deletions.old",
    scratch::FOLDER,
];

/// The folders that the environment assigns to wipsnap.
#[derive(Clone)]
pub struct Dirs {
    /// `$WIPSNAP_HOME`: every store, canonical.
    pub data: PathBuf,
    /// The variable is set, so that `data` may outlive the home directory.
    pub is_chosen: bool,
    pub settings_file: Option<PathBuf>,
    /// A second place for reports of failures, for when `data` cannot be written.
    pub state: Option<PathBuf>,
}

impl Dirs {
    pub fn from_environment() -> Result<Self> {
        let data =
            from_variable("WIPSNAP_HOME").or_else(|| xdg("XDG_DATA_HOME", UserFolder::Data)).ok_or_else(|| {
                problem("there is no home directory to keep snapshots in", "set WIPSNAP_HOME to a folder of your own")
            })?;
        Ok(Self {
            data: paths::canonical(&std::path::absolute(data)?),
            is_chosen: from_variable("WIPSNAP_HOME").is_some(),
            settings_file: xdg("XDG_CONFIG_HOME", UserFolder::Settings).map(|dir| dir.join("config.toml")),
            state: xdg("XDG_STATE_HOME", UserFolder::State),
        })
    }

    /// Where hooks and other processes in the background write their log.
    pub fn log_file(&self) -> PathBuf {
        self.data.join("logs/wipsnap.log")
    }

    /// Where the key to sealed files is if no setting says, the best place first.
    pub fn key_files(&self) -> Vec<PathBuf> {
        let mut folders = Vec::from_iter(self.state.iter().chain([&self.data]));
        if self.is_chosen || self.outlives_state() {
            folders.reverse();
        }
        folders.into_iter().map(|folder| folder.join(KEY_FILE)).collect()
    }

    /// Whether wiping the home directory would take `state` and leave `data`.
    fn outlives_state(&self) -> bool {
        let is_at_home = |dir: &Path, home: &Path| dir.starts_with(home) || dir.starts_with(paths::canonical(home));
        let places = user_home().zip(self.state.as_ref());
        places.is_some_and(|(home, state)| !is_at_home(&self.data, &home) && is_at_home(state, &home))
    }

    /// All that wipsnap has made in its folders.
    pub fn own_entries(&self) -> Vec<PathBuf> {
        let folders = self.state.iter().chain([&self.data]);
        folders.flat_map(|folder| OWN_ENTRIES.map(|name| folder.join(name))).filter(|entry| entry.exists()).collect()
    }

    /// Creates the folder `name` in `$WIPSNAP_HOME`, where `git clean` without `-x` leaves it alone.
    pub fn create(&self, name: &str) -> Result<PathBuf> {
        let dir = self.data.join(name);
        files::create_private_dir(&dir)?;
        let is_own = |path: &PathBuf| OWN_ENTRIES.iter().any(|own| path.ends_with(own));
        // A folder that the user shares with us is not ours to hide.
        files::hide_from_git(if files::children(&self.data).iter().all(is_own) { &self.data } else { &dir })?;
        Ok(dir)
    }
}

fn xdg(name: &str, folder: UserFolder) -> Option<PathBuf> {
    let chosen = from_variable(name).filter(|dir| dir.is_absolute()).map(|base| base.join("wipsnap"));
    chosen.or_else(|| default_folder(folder, user_home()))
}
