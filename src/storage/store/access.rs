//! Who may read and write what is added to a store.

use std::{fs::File, io, path::Path};

use crate::platform::sys::{
    file::{self, options_with_mode},
    owner,
};

/// The permissions of new files and folders.
#[derive(Clone, Copy)]
pub(super) struct Modes {
    file: u32,
    dir: u32,
    /// Other users depend on them, so the umask has no say.
    is_binding: bool,
}

impl Modes {
    pub const PRIVATE: Self = Self { file: 0o600, dir: 0o700, is_binding: false };

    pub fn like_folder(mode: u32) -> Self {
        Self { file: mode & 0o666, dir: mode & 0o2777, is_binding: mode & 0o022 != 0 }
    }

    pub fn create_file(self, path: &Path) -> io::Result<File> {
        let file = options_with_mode(self.file).read(true).write(true).create_new(true).open(path)?;
        self.finish(path, self.file)?;
        Ok(file)
    }

    pub fn create_dirs(self, dir: &Path) -> io::Result<()> {
        owner::create_dirs(dir, self.dir, &|new| self.finish(new, self.dir))
    }

    fn finish(self, path: &Path, mode: u32) -> io::Result<()> {
        if self.is_binding {
            // Filesystems without modes refuse this, and on them everything is open already.
            let _ = file::set_mode_at(path, mode);
        }
        owner::inherit(path)
    }
}
