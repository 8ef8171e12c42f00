//! Editing TOML settings as text, so that every byte that the user wrote stays.

use std::ops::Range;

use anyhow::Result;
use toml_edit::{Document, Item};

use super::{
    command::{is_our_server, is_ours},
    line_at, line_ending, malformed,
};
use crate::agents::profiles::profile::TIMEOUT_SECONDS;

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

/// Lists wipsnap among the MCP servers, unless it is there.
pub fn add_server(text: &str, program: &str) -> Result<String> {
    if parse(text)?.get("mcp_servers").is_some_and(|servers| servers.get("wipsnap").is_some()) {
        return Ok(text.to_owned());
    }
    let table = format!("\n[mcp_servers.wipsnap]\ncommand = {}\nargs = [\"mcp\"]\n", toml_edit::Value::from(program));
    let text = text.to_owned() + &table.replace('\n', line_ending(text));
    parse(&text)?;
    Ok(text)
}

pub fn remove_server(text: &str) -> Result<String> {
    let document = parse(text)?;
    let table = document.get("mcp_servers").and_then(|servers| servers.get("wipsnap")?.as_table());
    let is_ours = |table: &&toml_edit::Table| {
        let arguments = table.get("args").and_then(Item::as_array).into_iter().flatten().map(toml_edit::Value::as_str);
        is_our_server(table.len(), table.get("command").and_then(Item::as_str), &Vec::from_iter(arguments))
    };
    Ok(without(text, table.filter(is_ours).and_then(span_of).into_iter()))
}

pub fn remove(text: &str) -> Result<String> {
    Ok(without(text, our_tables(text)?.into_iter().map(|(table, _)| table)))
}

fn span_of(table: &toml_edit::Table) -> Option<Range<usize>> {
    Some(table.span()?.start..table.iter().filter_map(|(_, value)| Some(value.span()?.end)).max()?)
}

fn without(text: &str, tables: impl DoubleEndedIterator<Item = Range<usize>>) -> String {
    let mut text = text.to_owned();
    for table in tables.rev() {
        let end = text[table.end..].find('\n').map_or(text.len(), |offset| table.end + offset + 1);
        let before = &text[..table.start];
        let shorter = before
            .strip_suffix(line_ending(&text))
            .filter(|shorter| end == text.len() || shorter.is_empty() || shorter.ends_with('\n'));
        text.replace_range(shorter.unwrap_or(before).len()..end, "");
    }
    text
}

/// Where each of our `[[hooks]]` tables is, and its command.
fn our_tables(text: &str) -> Result<Vec<(Range<usize>, String)>> {
    let document = parse(text)?;
    let tables = document.get("hooks").and_then(Item::as_array_of_tables).into_iter().flatten();
    let ours = tables.filter_map(|table| {
        let command = table.get("command")?.as_str().filter(|command| is_ours(command))?;
        Some((span_of(table)?, command.to_owned()))
    });
    Ok(ours.collect())
}

fn parse(text: &str) -> Result<Document<&str>> {
    Document::parse(text)
        .map_err(|error| malformed(line_at(text, error.span().map_or(0, |span| span.start)), error.message()))
}
