use std::{
    io,
    path::{Path, PathBuf},
};

pub fn create(pointer: &Path, target: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, pointer)
}

pub fn read(pointer: &Path) -> io::Result<PathBuf> {
    pointer.read_link()
}
