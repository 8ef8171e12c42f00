//! A small entry that holds a path: a symlink, or on Windows, where those need a privilege, a file.
//!
//! Either form is read on every system, so that a store can move between them.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use super::{bytes, file, sync};

/// Tells such a file from a user's, which may have the same place in a store.
const MARK: &[u8] = b"\0wipsnap pointer\0";
const MAX_BYTES: u64 = 32 << 10;

/// Its content is on the disk as soon as its folder is.
pub fn create(pointer: &Path, target: &Path) -> io::Result<()> {
    if cfg!(unix) {
        return file::symlink(target, pointer);
    }
    let mut created = File::create_new(pointer)?;
    created.write_all(&[MARK, &bytes::of_path(target)].concat())?;
    sync::file(&created)
}

pub fn read(pointer: &Path) -> io::Result<PathBuf> {
    match pointer.read_link() {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            let mut content = Vec::new();
            file::open_regular(pointer)?.0.take(MAX_BYTES).read_to_end(&mut content)?;
            content.strip_prefix(MARK).map(|target| bytes::as_path(target).to_owned()).ok_or(error)
        }
        read => read,
    }
}
