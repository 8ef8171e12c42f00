//! Making other people's text safe to show, and numbers easy to read.

use std::{fmt::Write, path::Path};

use bstr::ByteSlice;
use jiff::Timestamp;

use crate::platform::sys::{bytes, platform::is_windows};

/// Whether `c` could steer a terminal or reorder the text around it.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

/// `bytes` with control characters and invalid UTF-8 spelled out.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    escape_except(bytes.as_ref(), &[])
}

/// A path as [`printable`] text.
pub fn path(path: &Path) -> String {
    printable(bytes::of_path(path))
}

/// As [`printable`], but tabs and line feeds stay.
pub fn printable_lines(bytes: impl AsRef<[u8]>) -> String {
    escape_except(bytes.as_ref(), &['\t', '\n'])
}

fn escape_except(bytes: &[u8], allowed: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) && !allowed.contains(&c) { text.extend(c.escape_default()) } else { text.push(c) }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// `text` as one line of at most `limit` characters, with nothing unsafe in it.
pub fn one_line(text: &str, limit: usize) -> String {
    let mut chars = text.trim().chars().map(|c| if is_unsafe(c) { ' ' } else { c });
    let mut line: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        line.pop();
        line.push('…');
    }
    line.trim().to_owned()
}

/// `word` as a POSIX shell would have to be given it.
pub fn shell_word(word: impl AsRef<[u8]>) -> String {
    let word = word.as_ref();
    match word.to_str().ok().filter(|text| !text.contains(is_unsafe)).map(shlex::try_quote) {
        Some(Ok(quoted)) if is_windows() => for_every_shell(word).unwrap_or_else(|| quoted.into_owned()),
        Some(Ok(quoted)) => quoted.into_owned(),
        _ => format!("$'{}'", word.escape_ascii()),
    }
}

/// Git Bash, PowerShell and cmd agree only on double quotes, and only around what none of them expands.
fn for_every_shell(word: &[u8]) -> Option<String> {
    let text = word.to_str().ok().filter(|text| !text.contains(['"', '$', '`', '%', '!', '\\']))?;
    let is_plain = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./:".contains(it));
    Some(if is_plain { text.to_owned() } else { format!("\"{text}\"") })
}

/// A relative path as a command's argument, which cannot be taken for an option.
pub fn path_argument(path: &(impl AsRef<[u8]> + ?Sized)) -> String {
    let path = path.as_ref();
    if path.starts_with(b"-") { shell_word([b"./", path].concat()) } else { shell_word(path) }
}

/// The start of a command that acts on the project at `root` from anywhere.
pub fn command_in(root: &Path) -> String {
    format!("wipsnap -C {}", shell_word(bytes::of_path(root)))
}

/// As much of an agent's id as it takes to tell it apart. Some begin with the time, so that is not little.
pub fn short_id(id: &str) -> &str {
    if id.len() == 36 && id.as_bytes()[13] == b'-' { &id[..13] } else { id }
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "5,000".
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// "a and 6 more". `None` if there are no names.
pub fn first_and_more<T: AsRef<[u8]>>(names: impl ExactSizeIterator<Item = T>) -> Option<String> {
    some_and_more(1, names)
}

/// "a, b, c and 4 more".
pub fn some_and_more<T: AsRef<[u8]>>(most: usize, mut names: impl ExactSizeIterator<Item = T>) -> Option<String> {
    let first = Vec::from_iter(names.by_ref().take(most).map(printable));
    match names.len() {
        0 if first.is_empty() => None,
        0 => Some(first.join(", ")),
        more => Some(format!("{} and {more} more", first.join(", "))),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1024 => format!("{bytes} B"),
        1024..1_048_576 => format!("{} KB", bytes / 1024),
        1_048_576..1_073_741_824 => format!("{:.1} MB", bytes as f64 / 1_048_576.0),
        _ => format!("{:.1} GB", bytes as f64 / 1_073_741_824.0),
    }
}

/// "5m ago".
pub fn age(time: Timestamp) -> String {
    match super::clock::now().as_second() - time.as_second() {
        ..=0 => "now".to_owned(),
        seconds @ 1..60 => format!("{seconds}s ago"),
        seconds @ 60..3600 => format!("{}m ago", seconds / 60),
        seconds @ 3600..172_800 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}

/// The time of day, with the date unless that is today's.
pub fn clock(time: Timestamp) -> String {
    let is_today = local_time(time, "%F") == local_time(super::clock::now(), "%F");
    local_time(time, if is_today { "%H:%M:%S" } else { "%b %-d %H:%M" })
}

/// `time` in the user's time zone, in a `strftime` format.
pub fn local_time(time: Timestamp, format: &str) -> String {
    time.to_zoned_datetime(super::clock::zone()).strftime(format).to_string()
}

/// `text`, with each command in it made to run from anywhere. They are written for the top of the project at `root`.
pub fn with_commands_in(root: &Path, text: &str) -> String {
    let start = format!("`{} ", command_in(root));
    let mut parts = text.split("`wipsnap ");
    let before = parts.next().unwrap_or_default().to_owned();
    let needs_no_project = |command: &str| command.starts_with("projects") || command.contains("-C");
    parts.fold(before, |text, part| {
        let command = part.split('`').next().unwrap_or_default();
        text + if needs_no_project(command) { "`wipsnap " } else { &start } + part
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_reaches_the_terminal_as_a_control_code() {
        assert_eq!(printable(b"a\x1b[2J\n\xff\xc2\x9b"), r"a\u{1b}[2J\n\xff\u{9b}");
        assert_eq!(one_line(" a\x1b\nb ", 10), "a  b");
        assert_eq!(one_line("abcdef", 4), "abc…");
    }

    #[test]
    fn shell_words_survive_a_shell() {
        assert_eq!(shell_word("a b"), "'a b'");
        assert_eq!(shell_word(b"a'\n\xff"), r"$'a\'\n\xff'");
    }
}
