//! Paths inside a project are bytes joined by `/`, as in git. This converts to and from the system's.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use bstr::{BStr, BString, ByteSlice};
use unicode_normalization::UnicodeNormalization;

const KEY_DIGITS: usize = 24;

/// `name` inside the directory `parent`, which is empty for the project's root.
pub fn join(parent: &[u8], name: &[u8]) -> BString {
    if parent.is_empty() { name.into() } else { [parent, b"/", name].concat().into() }
}

/// The directory and the last component of `path`.
pub fn split(path: &[u8]) -> (&BStr, &BStr) {
    let (parent, name) = path.rsplit_once_str("/").unwrap_or((b"", path));
    (parent.as_bstr(), name.as_bstr())
}

pub fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split_str("/").filter(|name| !name.is_empty())
}

/// The directories above `path`, outermost first, without the root.
pub fn parents(path: &[u8]) -> impl DoubleEndedIterator<Item = &BStr> {
    memchr::memchr_iter(b'/', path).map(|slash| path[..slash].as_bstr())
}

/// Whether `path` is `dir` or lies beneath it.
pub fn is_within(path: &[u8], dir: &[u8]) -> bool {
    dir.is_empty() || path.strip_prefix(dir).is_some_and(|rest| rest.is_empty() || rest[0] == b'/')
}

/// Whether some filesystem takes the two for one name, by ignoring letter case or Unicode form.
pub fn may_be_one_name(a: &[u8], b: &[u8]) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    // Through both cases, so that the two lower-case sigmas meet.
    fn folded(name: &[u8]) -> impl Iterator<Item = char> {
        name.chars().nfd().flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfd()
    }
    folded(a).eq(folded(b))
}

pub fn from_bytes(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn to_bytes(path: &Path) -> &BStr {
    path.as_os_str().as_bytes().as_bstr()
}

/// Where the project path `path` is on disk.
pub fn on_disk(root: &Path, path: &[u8]) -> PathBuf {
    if path.is_empty() { root.to_owned() } else { root.join(from_bytes(path)) }
}

/// `path` as a project path, if it lies in the project at `root`.
pub fn relative_to<'a>(root: &Path, path: &'a Path) -> Option<&'a BStr> {
    path.strip_prefix(root).ok().map(to_bytes)
}

/// The canonical form of an absolute path, of which any tail may have been deleted.
pub fn canonical(path: &Path) -> PathBuf {
    for existing in path.ancestors() {
        if let (Ok(base), Ok(tail)) = (existing.canonicalize(), path.strip_prefix(existing)) {
            return normalized(&base.join(tail));
        }
    }
    normalized(path)
}

/// `path` with `.` and `..` resolved by name alone.
pub fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(result.pop()),
            other => result.push(other),
        }
    }
    result
}

/// A short name that stands for `path` in a file name.
pub fn key(path: &Path) -> String {
    blake3::hash(to_bytes(path)).to_hex()[..KEY_DIGITS].to_owned()
}

pub fn is_key(name: &[u8]) -> bool {
    name.len() == KEY_DIGITS && name.iter().all(u8::is_ascii_hexdigit)
}

/// The paths that a command was limited to. None at all means everything.
#[derive(Clone, Default)]
pub struct Selection(pub Vec<BString>);

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, path: &[u8]) -> bool {
        self.is_everything() || self.0.iter().any(|selected| is_within(path, selected))
    }

    /// Whether anything beneath the directory `dir` is selected.
    pub fn reaches(&self, dir: &[u8]) -> bool {
        self.contains(dir) || self.0.iter().any(|selected| is_within(selected, dir))
    }
}

/// Stores a path as a string if it is UTF-8, else as an array of bytes.
pub mod serde_path {
    use super::{BString, Path, PathBuf};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bytes(super::to_bytes(path)),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(super::from_bytes(&BString::deserialize(deserializer)?).to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_only_in_case_or_unicode_form_may_be_one() {
        for (a, b) in [("Notes.md", "NOTES.md"), ("caf\u{e9}", "CAFE\u{301}"), ("οδος", "ΟΔΟΣ"), ("\u{212a}", "k")]
        {
            assert!(may_be_one_name(a.as_bytes(), b.as_bytes()), "{a} and {b}");
        }
        assert!(!may_be_one_name("caf\u{e9}".as_bytes(), b"cafe"));
    }
}
