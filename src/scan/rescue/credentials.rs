//! Recognizing secrets by where they are, and taking credentials out of git's own files.

use bstr::ByteSlice;

use crate::{
    model::{Location, RepoPath},
    scan::capture::Scanner,
};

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

/// Whether its name, its folder or a setting makes the file at `at` a secret.
pub fn is_secret(at: &Location, scanner: &Scanner) -> bool {
    let relative = at.as_bytes().strip_prefix(b"/").unwrap_or(at.as_bytes());
    let rooted = [b"/", relative].concat();
    scanner.is_secret(RepoPath::new(relative)) || SECRET_PLACES.iter().any(|place| rooted.contains_str(place))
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
