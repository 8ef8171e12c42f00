//! Gemini CLI resumes a cut copy of a transcript, in the folder that it keeps for the directory.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Cut, Forked, change, new_id, read_rows, write_rows};
use crate::{
    agents::profiles::transcript::{time, typed_text},
    platform::{
        base::{clock, files, paths},
        sys::bytes,
    },
};

/// It holds the path of the directory that a folder is for.
const OWNER_FILE: &str = ".project_root";

pub fn fork(cut: &Cut) -> Result<Forked> {
    let (original, id) = (cut.transcript()?, new_id());
    let mut rows = read_rows(original)?;
    rows.truncate(cut.find(&rows, typed)?);
    if rows.iter().all(|row| row["type"] != "gemini") {
        return Ok(Forked::afresh("gemini"));
    }
    for row in &mut rows {
        ["/sessionId", "/$set/sessionId"].iter().for_each(|place| change(row, place, &*id));
    }
    let own = original.ancestors().nth(2).context("its transcript is in no project's folder")?;
    let folder = if cut.has_moved() { folder_for(cut.dir, own.parent().unwrap_or(own))? } else { own.to_owned() };
    let transcript = folder.join(format!("chats/session-{}-{}.jsonl", clock::now().strftime("%FT%H-%M"), &id[..8]));
    write_rows(&transcript, &rows)?;
    Ok(Forked::of(id, Some(transcript), &["gemini", "--resume"]))
}

fn typed(row: &Value) -> Option<(jiff::Timestamp, &str)> {
    time(row).zip(typed_text(&row["content"])).filter(|_| row["type"] == "user")
}

/// The folder among those in `all` that is for `dir`, which is made if there is none.
fn folder_for(dir: &Path, all: &Path) -> Result<PathBuf> {
    let is_its_own =
        |folder: &PathBuf| fs::read(folder.join(OWNER_FILE)).is_ok_and(|it| it.trim_ascii() == bytes::of_path(dir));
    if let Some(known) = files::children(all).into_iter().find(is_its_own) {
        return Ok(known);
    }
    let folder = all.join(format!("rewind-{}", paths::key(dir)));
    files::create_private_dir(&folder)?;
    files::replace(&folder.join(OWNER_FILE), &bytes::of_path(dir), files::Durability::Synced)?;
    Ok(folder)
}
