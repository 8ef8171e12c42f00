//! Editing Kimi's TOML settings as text, so that every byte that the user wrote stays.

use std::ops::Range;

use anyhow::Result;
use toml_edit::{Document, Item};

use super::{command::is_ours, layout::TIMEOUT_SECONDS, line_at, line_ending, malformed};

pub fn add(text: &str, events: Vec<&str>, line: &str) -> Result<String> {
    let present = our_tables(text)?;
    if present.len() == events.len() && present.iter().all(|(_, command)| command == line) {
        return Ok(text.to_owned());
    }
    let mut text = remove(text)?;
    if let Some(other) = parse(&text)?.get("hooks").filter(|hooks| !hooks.is_array_of_tables()) {
        return Err(malformed(
            line_at(&text, other.span().map_or(0, |span| span.start)),
            "`hooks` has to be written as [[hooks]] tables",
        ));
    }
    let (newline, line) = (line_ending(&text), toml_edit::Value::from(line));
    for event in events {
        text += &format!("\n[[hooks]]\nevent = \"{event}\"\ncommand = {line}\ntimeout = {TIMEOUT_SECONDS}\n")
            .replace('\n', newline);
    }
    parse(&text)?;
    Ok(text)
}

pub fn remove(text: &str) -> Result<String> {
    let mut text = text.to_owned();
    for (table, _) in our_tables(&text)?.into_iter().rev() {
        let end = text[table.end..].find('\n').map_or(text.len(), |offset| table.end + offset + 1);
        let before = &text[..table.start];
        let shorter = before
            .strip_suffix(line_ending(&text))
            .filter(|shorter| end == text.len() || shorter.is_empty() || shorter.ends_with('\n'));
        text.replace_range(shorter.unwrap_or(before).len()..end, "");
    }
    Ok(text)
}

/// Where each of our `[[hooks]]` tables is, and its command.
fn our_tables(text: &str) -> Result<Vec<(Range<usize>, String)>> {
    let document = parse(text)?;
    let tables = document.get("hooks").and_then(Item::as_array_of_tables).into_iter().flatten();
    let ours = tables.filter_map(|table| {
        let command = table.get("command")?.as_str().filter(|command| is_ours(command))?;
        let end = table.iter().filter_map(|(_, value)| Some(value.span()?.end)).max()?;
        Some((table.span()?.start..end, command.to_owned()))
    });
    Ok(ours.collect())
}

fn parse(text: &str) -> Result<Document<&str>> {
    Document::parse(text)
        .map_err(|error| malformed(line_at(text, error.span().map_or(0, |span| span.start)), error.message()))
}
