//! Paths as the bytes that they are.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use bstr::{BStr, BString, ByteSlice};

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn of_path(path: &Path) -> &BStr {
    path.as_os_str().as_bytes().as_bstr()
}

pub fn of_name(name: OsString) -> BString {
    name.into_vec().into()
}
