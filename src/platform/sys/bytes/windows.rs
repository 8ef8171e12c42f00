use std::{ffi::OsString, path::Path};

use bstr::{BString, ByteSlice};

/// Bytes that are not UTF-8 name no file here, and give a path that every call refuses.
pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(bytes.to_str().unwrap_or("\0"))
}

pub fn of_path(path: &Path) -> BString {
    with_slashes(path.as_os_str().as_encoded_bytes()).into()
}

pub fn of_name(name: OsString) -> BString {
    name.into_encoded_bytes().into()
}

pub fn with_slashes(path: &[u8]) -> Vec<u8> {
    path.replace("\\", "/")
}
