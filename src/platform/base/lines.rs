//! Small logs of JSON lines, which any process may add to and which never outgrow a limit.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use serde::{Serialize, de::DeserializeOwned};

use super::{error::IfPresent, files};
use crate::platform::sys::{file::options_with_mode, owner};

/// Adds `entry` to `log`. Past `max_bytes`, the log becomes the `.old` file beside it.
pub fn append(log: &Path, max_bytes: u64, entry: &impl Serialize) -> Result<()> {
    append_bytes(log, max_bytes, (serde_json::to_string(entry)? + "\n").as_bytes())
}

pub fn append_bytes(log: &Path, max_bytes: u64, bytes: &[u8]) -> Result<()> {
    files::create_private_dir(log.parent().unwrap_or(log))?;
    let write = || {
        if log.metadata().is_ok_and(|metadata| metadata.len() > max_bytes) {
            fs::rename(log, log.with_extension("old")).if_present()?;
        }
        let mut file = options_with_mode(0o600).append(true).create(true).open(log)?;
        owner::inherit(log)?;
        file.write_all(bytes)
    };
    write().with_context(|| format!("cannot write {}", log.display()))
}

/// The entries that can be read, oldest first.
pub fn read<T: DeserializeOwned>(log: &Path) -> Vec<T> {
    let parts = [log.with_extension("old"), log.to_owned()].map(|part| fs::read(part).unwrap_or_default());
    parts.iter().flat_map(|part| part.lines()).filter_map(|line| serde_json::from_slice(line).ok()).collect()
}
