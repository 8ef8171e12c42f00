//! Encrypting secrets on their way into the rescue store.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use age::{pq, secrecy::ExposeSecret};
use anyhow::{Context, Result, anyhow};

use crate::{
    platform::{
        base::{error::problem, files, scratch},
        sys::sync,
    },
    storage::settings::Dirs,
};

pub fn seal(content: &[u8]) -> Result<Vec<u8>> {
    let file = key_file()?;
    if !file.exists() {
        let folder = file.parent().unwrap_or(&file);
        files::create_private_dir(folder)?;
        let mut new = scratch::file_for(folder)?;
        writeln!(new, "{}", pq::Identity::generate().to_string().expose_secret())?;
        sync::file(new.as_file())?;
        // Another process may have made one meanwhile, which then is the key.
        let _ = new.persist_noclobber(&file);
        sync::path(folder)?;
    }
    Ok(age::encrypt(&read_key(&file)?.to_public(), content)?)
}

pub fn unseal(encrypted: &[u8]) -> Result<Vec<u8>> {
    let file = key_file()?;
    age::decrypt(&read_key(&file)?, encrypted).with_context(|| format!("{} is not the key to it", file.display()))
}

fn key_file() -> Result<PathBuf> {
    let no_place = || problem("the key to secrets has no place outside WIPSNAP_HOME", "set XDG_STATE_HOME to one");
    Dirs::from_environment()?.key_file().ok_or_else(no_place)
}

fn read_key(file: &Path) -> Result<pq::Identity> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read the key {}", file.display()))?;
    text.trim().parse().map_err(|_| anyhow!("{} is not an age key", file.display()))
}
