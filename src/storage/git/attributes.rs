//! Whether git's attributes could make a blob differ from its file and still have its size.

use std::path::Path;

use bstr::ByteSlice;

use crate::platform::base::{error::IfPresent, files};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Whether the attributes in `file` name `ident`, an encoding, or a filter other than LFS. Their patterns are not looked at.
/// `None` if there is no such file.
pub fn may_convert(file: &Path) -> Option<bool> {
    let Ok(text) = files::read_limited(file, MAX_FILE_BYTES).if_present() else { return Some(true) };
    let converts = |word: &[u8]| {
        word == b"ident"
            || word.starts_with(b"working-tree-encoding=")
            || word.strip_prefix(b"filter=").is_some_and(|name| name != b"lfs")
    };
    Some(text?.fields().any(converts))
}
