//! Who may read and write what is added to a store.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use super::Store;
use crate::{project::StoreKind, sys::owner};

/// The permissions of new files and folders.
#[derive(Clone, Copy)]
pub(super) struct Modes {
    file: u32,
    dir: u32,
    /// Other users depend on them, so the umask has no say.
    is_binding: bool,
}

impl Store {
    /// A shadow store is its owner's alone. A project's repository stays as open as its `objects`
    /// folder, which is where `core.sharedRepository` shows.
    pub(super) fn modes(&self) -> io::Result<Modes> {
        if self.kind == StoreKind::Shadow {
            return Ok(Modes { file: 0o600, dir: 0o700, is_binding: false });
        }
        let dir = fs::metadata(self.objects_dir())?.mode() & 0o2777;
        Ok(Modes { file: dir & 0o666, dir, is_binding: dir & 0o022 != 0 })
    }
}

impl Modes {
    pub fn create_file(self, path: &Path) -> io::Result<File> {
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(self.file).open(path)?;
        self.finish(path, self.file)?;
        Ok(file)
    }

    pub fn create_dirs(self, dir: &Path) -> io::Result<()> {
        owner::create_dirs(dir, self.dir, &|new| self.finish(new, self.dir))
    }

    fn finish(self, path: &Path, mode: u32) -> io::Result<()> {
        if self.is_binding {
            // Filesystems without modes refuse this, and on them everything is open already.
            let _ = fs::set_permissions(path, Permissions::from_mode(mode));
        }
        owner::inherit(path)
    }
}
