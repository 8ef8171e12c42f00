//! Changing the user's settings file, and nothing else in it.

use std::fs;

use anyhow::{Context, Result};
use toml_edit::DocumentMut;

use super::dirs::Dirs;
use crate::platform::base::{
    error::{IfPresent, problem},
    files::{self, Durability},
    paths,
};

/// Sets the top-level `key`.
pub fn set_flag(dirs: &Dirs, key: &str, is_on: bool) -> Result<()> {
    let file = paths::canonical(dirs.settings_file.as_deref().context("there is no HOME to keep settings in")?);
    let text = fs::read_to_string(&file).if_present().with_context(|| format!("cannot read {}", file.display()))?;
    let mut document: DocumentMut = text
        .unwrap_or_default()
        .parse()
        .map_err(|error| problem(format!("{} is not TOML: {error}", file.display()), "mend it, and run this again"))?;
    document[key] = toml_edit::value(is_on);
    files::create_private_dir(file.parent().unwrap_or(&file))?;
    files::replace(&file, document.to_string().as_bytes(), Durability::Synced)
}
