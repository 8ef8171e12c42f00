//! Names that mean something: to a walk, to a restore, or to `git fsck --strict`.
//!
//! Git guards a few names against every spelling that HFS+ or NTFS would take for them, and checks
//! the content of two. `gix-validate` knows only what a checkout refuses: it lets through a folder called
//! `.gitmodules` or `.gitattributes`, and any content, which fsck rejects.

use bstr::{BStr, ByteSlice};

use super::classes::{CMAKE_MARKER, JUNK_MARKERS};
use crate::{model::RepoPath, platform::base::random_hex, storage::settings::PROJECT_SETTINGS_FILE};

/// A restore writes each file beside its place under such a name, since a rename cannot leave a filesystem.
const RESTORE_TEMPORARY_PREFIX: &str = ".wipsnap-restore-";
const RESTORE_TEMPORARY_BYTES: usize = 6;

pub fn restore_temporary_name() -> anyhow::Result<String> {
    Ok(format!("{RESTORE_TEMPORARY_PREFIX}{}", random_hex(RESTORE_TEMPORARY_BYTES)?))
}

/// A temporary file has this at the end of its name until it is whole. Until then it cannot be anybody's work.
pub const UNFINISHED_SUFFIX: &str = ".part";

pub fn is_restore_temporary(name: &[u8]) -> bool {
    let name = name.strip_suffix(UNFINISHED_SUFFIX.as_bytes()).unwrap_or(name);
    let digits = name.strip_prefix(RESTORE_TEMPORARY_PREFIX.as_bytes());
    digits.is_some_and(|digits| digits.len() == 2 * RESTORE_TEMPORARY_BYTES && digits.iter().all(u8::is_ascii_hexdigit))
}

const MAX_ATTRIBUTES_LINE: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Symlink,
    Dir,
}

pub fn is_representable(name: &BStr, kind: EntryKind) -> bool {
    !is_dot_git(name)
        && (kind == EntryKind::File || !is_gitmodules(name))
        && (kind != EntryKind::Dir || !is_gitattributes(name))
}

/// Whether a path from a tree that anyone may have made stays inside the project and out of `.git`.
pub fn is_safe_to_write(path: &RepoPath) -> bool {
    path.split_str("/").all(|name| !matches!(name, b"" | b"." | b"..") && !is_dot_git(name.as_bstr()))
}

pub fn is_representable_content(path: &RepoPath, content: &[u8]) -> bool {
    let name = path.name();
    if is_gitattributes(name) {
        return content.len() <= 100 << 20 && content.split_str("\n").all(|line| line.len() < MAX_ATTRIBUTES_LINE);
    }
    !is_gitmodules(name) || are_harmless_submodules(content)
}

fn is_dot_git(name: &BStr) -> bool {
    spells(name, |spelling| spelling == ".git" || spelling == "git~1")
}

fn is_gitmodules(name: &BStr) -> bool {
    spells(name, |spelling| spelling == ".gitmodules" || is_short_name(spelling, "gitmod", "gi7eba"))
}

fn is_gitattributes(name: &BStr) -> bool {
    spells(name, |spelling| spelling == ".gitattributes" || is_short_name(spelling, "gitatt", "gi7d29"))
}

/// Whether some filesystem would take `name`, or a part of it, for a name that `is_guarded`.
fn spells(name: &BStr, is_guarded: impl Fn(&str) -> bool) -> bool {
    if name.is_ascii() && !name.contains(&b'~') && !name.windows(4).any(|part| part.eq_ignore_ascii_case(b".git")) {
        return false;
    }
    let is_invisible_to_hfs =
        |c: &char| matches!(u32::from(*c), 0x200c..=0x200f | 0x202a..=0x202e | 0x206a..=0x206f | 0xfeff);
    let visible: String = name.chars().filter(|c| !is_invisible_to_hfs(c)).map(|c| c.to_ascii_lowercase()).collect();
    // Git stops reading a name at its first invalid UTF-8, and NTFS at a colon.
    visible
        .split('\\')
        .any(|part| is_guarded(part.split([':', '\u{fffd}']).next().unwrap_or(part).trim_end_matches([' ', '.'])))
}

/// Whether `name` is one of the 8.3 names that NTFS derives from a long one.
fn is_short_name(name: &str, plain: &str, hashed: &str) -> bool {
    name.split_once('~').is_some_and(|(stem, number)| {
        let is_number = !number.starts_with('0') && number.bytes().all(|byte| byte.is_ascii_digit());
        name.len() == 8 && is_number && (hashed.starts_with(stem) || (stem == plain && number <= "4"))
    })
}

fn are_harmless_submodules(content: &[u8]) -> bool {
    let content = content.to_str_lossy();
    // Line by line, since git also checks whatever precedes a syntax error.
    content.lines().map(str::trim).all(|line| {
        let (header, setting) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", line));
        let name = header.split_once('"').map(|(_, name)| name.trim_end().trim_end_matches('"'));
        let (key, value) = setting.split_once('=').unwrap_or_default();
        let value = value.trim().trim_matches('"');
        name.is_none_or(|name| !name.is_empty() && !name.split(['/', '\\']).any(|part| part == ".."))
            && match key.trim().to_ascii_lowercase().as_str() {
                "url" => is_harmless_url(value),
                "path" => !value.starts_with('-'),
                "update" => !value.starts_with('!'),
                _ => true,
            }
    })
}

fn is_harmless_url(url: &str) -> bool {
    let past_dots = url.trim_start_matches(['.', '/']);
    let escapes_its_base =
        url.starts_with("../") && (past_dots.starts_with(':') || url[..url.len() - past_dots.len()].contains("//"));
    let is_web =
        ["http", "ftp"].iter().any(|scheme| url.starts_with(scheme)) && (url.contains("://") || url.contains("::"));
    let has_host = || {
        gix::url::parse(url.rsplit("::").next().unwrap_or(url))
            .is_ok_and(|url| url.host().is_some_and(|host| !host.is_empty()))
    };
    let has_newline = url.contains("\\n") || url.to_ascii_lowercase().contains("%0a");
    !url.starts_with('-') && !has_newline && !escapes_its_base && (!is_web || has_host())
}

/// Whether an entry of this name can change what else is captured in its directory.
pub fn shapes_its_directory(name: &BStr) -> bool {
    [".gitignore", ".git", PROJECT_SETTINGS_FILE, CMAKE_MARKER]
        .iter()
        .chain(&JUNK_MARKERS)
        .any(|special| name == special)
}
