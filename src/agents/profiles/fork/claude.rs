//! Claude Code resumes a cut copy of a transcript. Its own way to fork would give all earlier prompts one id.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Cut, Forked, NOT_FOUND, change, new_id, read_rows, write_rows};
use crate::agents::profiles::transcript::claude::folder_name;

pub fn fork(cut: &Cut) -> Result<Forked> {
    let (original, id) = (cut.transcript()?, new_id());
    let mut rows = read_rows(original)?;
    let is_the_prompt = |row: &&Value| row["type"] == "user" && row["promptId"] == *cut.prompt.turn;
    let parent = rows.iter().find(is_the_prompt).context(NOT_FOUND)?["parentUuid"].clone();
    if parent.is_null() {
        return Ok(Forked::afresh("claude"));
    }
    // The rows between the two are a branch that was abandoned, and that would come back.
    let last = rows.iter().position(|row| row["uuid"] == parent).context(NOT_FOUND)?;
    rows.truncate(last + 1);
    rows.retain(|row| row["uuid"].is_string());
    if rows.iter().all(|row| row["type"] != "user") {
        return Ok(Forked::afresh("claude"));
    }
    for row in &mut rows {
        change(row, "/sessionId", &*id);
        change(row, "/cwd", cut.dir.to_string_lossy());
    }
    let folder = original.parent().unwrap_or(original);
    let folder = if cut.has_moved() { folder.with_file_name(folder_name(cut.dir)?) } else { folder.to_owned() };
    let transcript = folder.join(format!("{id}.jsonl"));
    write_rows(&transcript, &rows)?;
    Ok(Forked::of(id, Some(transcript), &["claude", "--resume"]))
}
