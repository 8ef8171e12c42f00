//! Rebuilding an agent's file edits from its transcript, for turns that have no snapshots.
//!
//! The formats are private and change between releases, so whatever is not recognized is passed over.

pub(super) mod claude;
mod codex;

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde_json::Value;

use super::Agent;

/// A longer row is passed over. Rows hold whole files.
const MAX_ROW_BYTES: u64 = 32 << 20;

pub struct Transcript {
    pub agent: Agent,
    pub session: String,
    /// `None` if nothing in the file was recognized.
    pub turns: Option<Vec<Turn>>,
}

pub struct Turn {
    pub id: String,
    /// Its first line, redacted.
    pub prompt: Option<String>,
    pub time: Option<Timestamp>,
    /// The edits that succeeded, in order.
    pub calls: Vec<EditCall>,
}

pub struct EditCall {
    pub tool: String,
    pub time: Option<Timestamp>,
    pub files: Vec<FileEdit>,
}

pub struct FileEdit {
    pub path: PathBuf,
    pub moved_to: Option<PathBuf>,
    /// `None` if there was no file, or if there is none afterwards.
    pub before: Option<String>,
    pub after: Option<String>,
    /// The two sides are only the stretches around the edit, since the transcript has no more.
    pub is_excerpt: bool,
}

/// The transcript files of sessions that ran in the project at `root`.
pub fn find(root: &Path) -> Vec<(Agent, PathBuf)> {
    let claude = claude::find(root).into_iter().map(|path| (Agent::Claude, path));
    claude.chain(codex::find(root).into_iter().map(|path| (Agent::Codex, path))).collect()
}

pub fn read(agent: Agent, path: &Path) -> Transcript {
    let (session, turns) = if agent == Agent::Codex { codex::read(path) } else { claude::read(path) };
    let session = session.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
    Transcript { agent, session, turns }
}

/// The rows of a JSON Lines file that can be parsed.
fn rows(path: &Path) -> impl Iterator<Item = Value> + use<> {
    let mut reader = File::open(path).ok().map(BufReader::new);
    let mut line = Vec::new();
    let next_line = move || {
        line.clear();
        let length = reader.as_mut()?.take(MAX_ROW_BYTES).read_until(b'\n', &mut line).ok()?;
        (length > 0).then(|| serde_json::from_slice(&line).ok())
    };
    std::iter::from_fn(next_line).flatten()
}

/// What the user typed, in a message that is a text or a list of parts.
pub(super) fn typed_text(content: &Value) -> Option<&str> {
    let parts = content.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts).map(super::redact::typed_part).find(|text| !text.is_empty())
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

pub(super) fn time(row: &Value) -> Option<Timestamp> {
    row["timestamp"].as_str()?.parse().ok()
}

/// The two sides of the lines of a diff, each of which starts with a space, `-` or `+`.
fn sides<'a>(lines: impl Iterator<Item = &'a str>) -> (String, String) {
    let (mut before, mut after) = (String::new(), String::new());
    for line in lines {
        let (sides, content): (&mut [&mut String], _) = match line.split_at_checked(1) {
            Some(("-", content)) => (&mut [&mut before], content),
            Some(("+", content)) => (&mut [&mut after], content),
            Some((" ", content)) => (&mut [&mut before, &mut after], content),
            Some(("@", _)) if !before.is_empty() || !after.is_empty() => (&mut [&mut before, &mut after], "⋯"),
            _ => continue,
        };
        sides.iter_mut().for_each(|side| side.extend([content, "\n"]));
    }
    (before, after)
}
