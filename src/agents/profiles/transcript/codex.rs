//! Codex's transcripts.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{EditCall, FileEdit, Turn, rows, sides, text, time};
use crate::{
    agents::profiles::{Agent, redact},
    platform::base::files,
};

pub fn find(root: &Path) -> Vec<PathBuf> {
    let Ok(home) = Agent::Codex.user_dir() else { return Vec::new() };
    let ran_here = |path: &PathBuf| {
        rows(path)
            .next()
            .and_then(|row| text(&row["payload"]["cwd"]))
            .is_some_and(|cwd| Path::new(&cwd).starts_with(root))
    };
    let all = files::descendants(&home.join("sessions")).map(walkdir::DirEntry::into_path);
    all.filter(|path| path.extension().is_some_and(|suffix| suffix == "jsonl")).filter(ran_here).collect()
}

pub fn read(path: &Path) -> (Option<String>, Option<Vec<Turn>>) {
    let (mut session, mut cwd, mut turns, mut count) = (None, PathBuf::new(), Vec::<Turn>::new(), 0);
    let mut patches = HashMap::new();
    for row in rows(path) {
        count += 1;
        let (payload, item) = (&row["payload"], &row["payload"]["item"]);
        if row["type"] == "session_meta" {
            session = text(&payload["session_id"]).or_else(|| text(&payload["id"]));
            cwd = text(&payload["cwd"]).unwrap_or_default().into();
        } else if payload["type"] == "custom_tool_call" && payload["name"] == "apply_patch" {
            patches.extend(text(&payload["call_id"]).zip(text(&payload["input"])));
        } else if let Some(id) = text(&payload["turn_id"]).filter(|_| payload["type"] == "item_completed") {
            if turns.last().is_none_or(|turn| turn.id != id) {
                turns.push(Turn { id, prompt: None, time: time(&row), calls: Vec::new() });
            }
            let Some(turn) = turns.last_mut() else { continue };
            if item["type"] == "UserMessage" && turn.prompt.is_none() {
                turn.prompt = super::typed_text(&item["content"]).map(redact::first_line);
            } else if item["type"] == "FileChange" && item["status"] == "completed" {
                let patch = item["id"].as_str().and_then(|id| patches.remove(id));
                let files =
                    patch.map_or_else(|| edits_in_changes(&item["changes"]), |patch| edits_in_patch(&patch, &cwd));
                turn.calls.push(EditCall { tool: "apply_patch".to_owned(), time: time(&row), files });
            }
        }
    }
    (session, (!turns.is_empty() || count <= 1).then_some(turns))
}

fn edits_in_patch(patch: &str, cwd: &Path) -> Vec<FileEdit> {
    let edit = |section: &str| {
        let (header, body) = section.split_once('\n').unwrap_or((section, ""));
        let (action, path) = header.split_once(" File: ")?;
        let (before, after) = sides(body.lines());
        Some(FileEdit {
            path: cwd.join(path.trim()),
            moved_to: body
                .lines()
                .next()
                .and_then(|line| line.strip_prefix("Move to: "))
                .map(|path| cwd.join(path.trim())),
            before: (action != "Add").then_some(before),
            after: (action != "Delete").then_some(after),
            is_excerpt: action != "Add",
        })
    };
    patch.replace("\n*** Move to: ", "\nMove to: ").split("\n*** ").filter_map(edit).collect()
}

/// A patch that a script applied has no call of its own in the transcript, only its result.
fn edits_in_changes(changes: &Value) -> Vec<FileEdit> {
    let edit = |(path, change): (&String, &Value)| {
        let content = text(&change["content"]).unwrap_or_default();
        let (before, after) = match change["type"].as_str() {
            Some("add") => (None, Some(content)),
            Some("delete") => (Some(content), None),
            _ => {
                let (before, after) = sides(
                    change["unified_diff"]
                        .as_str()
                        .unwrap_or_default()
                        .lines()
                        .skip_while(|line| !line.starts_with("@@")),
                );
                (Some(before), Some(after))
            }
        };
        FileEdit {
            path: path.into(),
            moved_to: text(&change["move_path"]).map(PathBuf::from),
            is_excerpt: before.is_some() && after.is_some(),
            before,
            after,
        }
    };
    changes.as_object().into_iter().flatten().map(edit).collect()
}
