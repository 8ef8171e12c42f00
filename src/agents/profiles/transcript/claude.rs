//! Claude Code's transcripts.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{EditCall, FileEdit, Turn, rows, text, time};
use crate::{
    agents::profiles::{Agent, redact},
    platform::base::files,
};

/// A longer name of a folder is cut, and ends in a hash.
const MAX_NAME_UNITS: usize = 200;

fn dashed(name: &str) -> String {
    let dash = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from);
    name.encode_utf16().take(MAX_NAME_UNITS).map(dash).collect()
}

/// The name of the folder for the transcripts of sessions in `dir`.
pub fn folder_name(dir: &Path) -> Result<String> {
    let path = dir.to_string_lossy();
    ensure!(path.encode_utf16().count() <= MAX_NAME_UNITS, "that directory's path is too long for wipsnap to place it");
    Ok(dashed(&path))
}

pub fn find(root: &Path) -> Vec<PathBuf> {
    let Ok(home) = Agent::Claude.user_dir() else { return Vec::new() };
    // A folder's name only narrows the search, since many directories have the same.
    let prefix = dashed(&root.to_string_lossy());
    let is_candidate =
        |dir: &PathBuf| dir.file_name().is_some_and(|name| dashed(&name.to_string_lossy()).starts_with(&prefix));
    let ran_here = |path: &PathBuf| match rows(path).take(50).find_map(|row| text(&row["cwd"])) {
        Some(cwd) => Path::new(&cwd).starts_with(root),
        None => path.parent().and_then(Path::file_name).is_some_and(|name| dashed(&name.to_string_lossy()) == prefix),
    };
    let candidates =
        files::children(&home.join("projects")).into_iter().filter(is_candidate).flat_map(|dir| files::children(&dir));
    candidates.filter(|path| path.extension().is_some_and(|suffix| suffix == "jsonl")).filter(ran_here).collect()
}

pub fn read(path: &Path) -> (Option<String>, Option<Vec<Turn>>) {
    let (mut turns, mut is_known) = (Vec::<Turn>::new(), false);
    let mut pending = HashMap::new();
    for row in rows(path) {
        is_known |= matches!(row["type"].as_str(), Some("user" | "assistant" | "queue-operation" | "summary"));
        let id = text(&row["promptId"]);
        if let Some(prompt) =
            prompt_in(&row).filter(|_| id.is_none() || turns.last().map(|turn| &turn.id) != id.as_ref())
        {
            let id = id.or_else(|| text(&row["uuid"])).unwrap_or_else(|| turns.len().to_string());
            turns.push(Turn { id, prompt: Some(redact::first_line(prompt)), time: time(&row), calls: Vec::new() });
        }
        if let (Some(call), Some(turn)) = (finished_call(&row, &mut pending), turns.last_mut()) {
            turn.calls.push(call);
        }
    }
    for subagent in files::children(&path.with_extension("").join("subagents")) {
        for call in rows(&subagent).filter_map(|row| finished_call(&row, &mut pending)) {
            if let Some(turn) = turns.iter_mut().rfind(|turn| turn.time <= call.time) {
                turn.calls.insert(turn.calls.partition_point(|earlier| earlier.time <= call.time), call);
            }
        }
    }
    (None, is_known.then_some(turns))
}

fn prompt_in(row: &Value) -> Option<&str> {
    let content = &row["message"]["content"];
    let is_typed = row["type"] == "user" && row["isMeta"] != true && content[0]["type"] != "tool_result";
    super::typed_text(content).filter(|_| is_typed)
}

/// Notes the edits that `row` asks for, and returns the one that it reports as done.
fn finished_call(row: &Value, pending: &mut HashMap<String, Value>) -> Option<EditCall> {
    let mut finished = None;
    for block in row["message"]["content"].as_array()? {
        if block["type"] == "tool_use" && matches!(block["name"].as_str(), Some("Write" | "Edit" | "MultiEdit")) {
            pending.insert(text(&block["id"])?, block.clone());
        } else if let Some(call) = block["tool_use_id"].as_str().and_then(|id| pending.remove(id)) {
            let result = &row["toolUseResult"];
            if block["is_error"] != true && !result.is_string() {
                finished = Some(EditCall {
                    tool: text(&call["name"])?,
                    time: time(row),
                    files: vec![file_edit(&call["input"], result, row)?],
                });
            }
        }
    }
    finished
}

fn file_edit(input: &Value, result: &Value, row: &Value) -> Option<FileEdit> {
    let path = Path::new(row["cwd"].as_str().unwrap_or_default())
        .join(result["filePath"].as_str().or(input["file_path"].as_str())?);
    let original = text(&result["originalFile"]);
    if let Some(content) = text(&input["content"]) {
        return Some(FileEdit { path, moved_to: None, before: original, after: Some(content), is_excerpt: false });
    }
    let edits = input["edits"].as_array().map_or(std::slice::from_ref(input), Vec::as_slice);
    let apply = |content: String, edit: &Value| {
        let (old, new) = (edit["old_string"].as_str()?, edit["new_string"].as_str()?);
        content
            .contains(old)
            .then(|| content.replacen(old, new, if edit["replace_all"] == true { usize::MAX } else { 1 }))
    };
    if let Some(after) = original.clone().and_then(|original| edits.iter().try_fold(original, apply)) {
        return Some(FileEdit { path, moved_to: None, before: original, after: Some(after), is_excerpt: false });
    }
    let side =
        |name: &str| Some(edits.iter().filter_map(|edit| edit[name].as_str()).collect::<Vec<_>>().join("\n⋯\n") + "\n");
    Some(FileEdit { path, moved_to: None, before: side("old_string"), after: side("new_string"), is_excerpt: true })
}
