use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use bstr::BString;

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn of_path(path: &Path) -> BString {
    path.as_os_str().as_bytes().into()
}

pub fn of_name(name: OsString) -> BString {
    name.into_vec().into()
}

/// A path that somebody has written out, in this form.
pub fn with_slashes(path: &[u8]) -> Vec<u8> {
    path.to_vec()
}
