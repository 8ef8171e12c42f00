//! Keeping secrets out of the vault, or encrypting them on their way in.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use age::{pq, secrecy::ExposeSecret};
use anyhow::{Context, Result, anyhow};
use bstr::ByteSlice;

use crate::{
    model::RepoPath,
    platform::{
        base::{error::problem, files, scratch},
        sys::sync,
    },
    scan::capture::looks_secret,
    storage::settings::Dirs,
};

/// No key's block is longer.
pub const MAX_KEY_BYTES: usize = 16 << 10;

/// Where tools keep credentials in a home directory, under names that do not show it.
const SECRET_PLACES: [&str; 10] = [
    "/.ssh/",
    "/.gnupg/",
    "/.aws/",
    "/.kube/",
    "/.docker/config.json",
    "/.config/gh/hosts.yml",
    "/.config/gcloud/",
    "/.cargo/credentials",
    "/.credentials.json",
    "/.codex/auth.json",
];

/// Looks for a private key in content that comes in pieces.
#[derive(Default)]
pub struct KeySearch {
    /// The end of the last piece, where a key may begin.
    window: Vec<u8>,
}

impl KeySearch {
    pub fn finds_one_in(&mut self, piece: &[u8]) -> bool {
        self.window.drain(..self.window.len().saturating_sub(MAX_KEY_BYTES));
        self.window.extend(piece);
        looks_secret(RepoPath::root(), &self.window)
    }
}

pub fn is_in_secret_place(path: &RepoPath) -> bool {
    let rooted = [b"/", path.as_bytes()].concat();
    SECRET_PLACES.iter().any(|place| rooted.contains_str(place))
}

/// Whether the file at `path` in a git directory can have credentials that [`without_credentials`] takes out.
pub fn may_hold_credentials(path: &RepoPath) -> bool {
    ["config", "config.worktree", "FETCH_HEAD"].iter().any(|name| path.name() == *name)
        || path.components().any(|name| name == b"logs")
}

/// A git configuration or reflog without the passwords and tokens that it may have.
pub fn without_credentials(content: &[u8]) -> Vec<u8> {
    let (mut kept, mut is_alias) = (Vec::new(), false);
    for line in content.lines_with_terminator() {
        if line.trim_start().starts_with(b"[") {
            is_alias = line.trim_start().starts_with(b"[alias");
        }
        if is_alias || !sets_credential(line) {
            kept.extend(line.split_inclusive(u8::is_ascii_whitespace).flat_map(without_url_credentials));
        }
    }
    kept
}

fn sets_credential(line: &[u8]) -> bool {
    let (key, value) = line.split_once_str("=").unwrap_or_default();
    let key = key.trim().to_ascii_lowercase();
    let is_key = key.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-');
    let is_secret = ["extraheader", "pass", "token", "secret", "key"].iter().any(|word| key.contains_str(word));
    let has_password = value
        .split_once_str("password=")
        .is_some_and(|(_, rest)| !rest.trim_start_with(|c| "\\\"'".contains(c)).starts_with(b"$"));
    is_key && (has_password || (is_secret && !["signingkey", "askpass"].iter().any(|it| key == it.as_bytes())))
}

/// `word` without the user and the query, if it is a URL.
fn without_url_credentials(word: &[u8]) -> Vec<u8> {
    let Some((scheme, rest)) = word.split_once_str("://").filter(|(scheme, _)| !scheme.ends_with(b"ssh")) else {
        return word.to_vec();
    };
    let host = rest[..rest.find_byte(b'/').unwrap_or(rest.len())].rfind_byte(b'@').map_or(0, |at| at + 1);
    let end = rest.trim_end_with(|c| c.is_whitespace() || "\"]:".contains(c)).len().max(host);
    let query = rest[host..end].find_byte(b'?').map_or(end, |at| host + at);
    [scheme, b"://", &rest[host..query], &rest[end..]].concat()
}

pub fn encrypt(content: &[u8]) -> Result<Vec<u8>> {
    let file = key_file()?;
    if !file.exists() {
        let folder = file.parent().unwrap_or(&file);
        files::create_private_dir(folder)?;
        let mut new = scratch::file_for(folder)?;
        writeln!(new, "{}", pq::Identity::generate().to_string().expose_secret())?;
        sync::file(new.as_file())?;
        // Another process may have made one meanwhile, which then is the key.
        let _ = new.persist_noclobber(&file);
        sync::path(folder)?;
    }
    Ok(age::encrypt(&read_key(&file)?.to_public(), content)?)
}

pub fn decrypt(encrypted: &[u8]) -> Result<Vec<u8>> {
    let file = key_file()?;
    age::decrypt(&read_key(&file)?, encrypted).with_context(|| format!("{} is not the key to it", file.display()))
}

fn key_file() -> Result<PathBuf> {
    let no_place = || problem("the key to secrets has no place outside WIPSNAP_HOME", "set XDG_STATE_HOME to one");
    Dirs::from_environment()?.key_file().ok_or_else(no_place)
}

fn read_key(file: &Path) -> Result<pq::Identity> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read the key {}", file.display()))?;
    text.trim().parse().map_err(|_| anyhow!("{} is not an age key", file.display()))
}
