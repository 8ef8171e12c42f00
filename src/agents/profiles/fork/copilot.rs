//! Copilot CLI resumes a cut copy of a session's events.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Cut, Forked, change, new_id, read_rows, write_rows};
use crate::{
    agents::profiles::{Agent, transcript::time},
    model::RepoPath,
};

pub fn fork(cut: &Cut) -> Result<Forked> {
    let (sessions, id, old_id) =
        (Agent::Copilot.user_dir()?.join("session-state"), new_id(), &cut.conversation.session);
    ensure!(RepoPath::new(&old_id.0).name() == old_id.0, "its id is no folder's name");
    let mut rows = read_rows(&sessions.join(&old_id.0).join("events.jsonl"))?;
    rows.truncate(cut.find(&rows, typed)?);
    if rows.iter().all(|row| typed(row).is_none()) {
        return Ok(Forked::afresh("copilot"));
    }
    let dir = cut.dir.to_string_lossy();
    for row in rows.iter_mut().filter(|row| row["type"].as_str().is_some_and(|kind| kind.starts_with("session."))) {
        change(row, "/data/sessionId", &*id);
        change(row, "/data/context/cwd", &*dir);
    }
    write_rows(&sessions.join(&id).join("events.jsonl"), &rows)?;
    // Without `-C`, its tools would run where the original's did.
    let resume = ["copilot", "-C", &dir, &format!("--resume={id}")].map(str::to_owned).into();
    Ok(Forked { resume, ..Forked::of(id, None, &[]) })
}

fn typed(row: &Value) -> Option<(jiff::Timestamp, &str)> {
    time(row).zip(row["data"]["content"].as_str()).filter(|_| row["type"] == "user.message")
}
