//! The system's paths: their canonical form, short keys for them, and how they are stored.

use std::{
    env,
    path::{Component, Path, PathBuf},
};

use bstr::ByteSlice;
use unicode_normalization::UnicodeNormalization;

use crate::platform::sys::{bytes, names};

const KEY_DIGITS: usize = 24;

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

/// The canonical form of an absolute path, of which any tail may have been deleted.
pub fn canonical(path: &Path) -> PathBuf {
    for existing in path.ancestors() {
        if let (Ok(base), Ok(tail)) = (names::canonicalize(existing), path.strip_prefix(existing)) {
            return normalized(&base.join(tail));
        }
    }
    normalized(path)
}

/// `path`, with `suffix` at the end of its name.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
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
    blake3::hash(&bytes::of_path(path)).to_hex()[..KEY_DIGITS].to_owned()
}

pub fn is_key(name: &[u8]) -> bool {
    name.len() == KEY_DIGITS && name.iter().all(u8::is_ascii_hexdigit)
}

/// Stores a path as a string if it is UTF-8, else as an array of bytes.
pub mod serde_path {
    use std::path::{Path, PathBuf};

    use bstr::BString;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bytes(&crate::platform::sys::bytes::of_path(path)),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(crate::platform::sys::bytes::as_path(&BString::deserialize(deserializer)?).to_owned())
    }
}

pub fn user_home() -> Option<PathBuf> {
    from_variable("HOME").or_else(env::home_dir)
}

/// The path in the environment variable `name`, unless that is empty.
pub fn from_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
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
