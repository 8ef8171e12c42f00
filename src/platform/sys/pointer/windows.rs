use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::platform::sys::bytes;

pub fn create(pointer: &Path, target: &Path) -> io::Result<()> {
    fs::write(pointer, &*bytes::of_path(target))
}

pub fn read(pointer: &Path) -> io::Result<PathBuf> {
    fs::read_to_string(pointer).map(PathBuf::from)
}
