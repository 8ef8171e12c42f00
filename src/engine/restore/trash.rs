//! Where `--force` puts files that no snapshot holds. Nothing ever empties it but the user.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    model::RepoPath,
    platform::{
        base::{clock, files, random_hex},
        sys::{file, owner, stamp::Stamp, sync},
    },
    storage::settings::Dirs,
};

pub struct Trash<'a> {
    dirs: &'a Dirs,
    root: &'a Path,
    /// Made on first use.
    folder: Option<PathBuf>,
}

impl<'a> Trash<'a> {
    pub fn new(dirs: &'a Dirs, root: &'a Path) -> Self {
        Self { dirs, root, folder: None }
    }

    pub fn folder(self) -> Option<PathBuf> {
        self.folder
    }

    /// Moves the file at the project path `path` to the same path in the trash.
    pub fn take(&mut self, path: &RepoPath) -> Result<()> {
        let name = format!("{}-{}", clock::now().strftime("%Y%m%dT%H%M%SZ"), random_hex(3)?);
        let folder = self.folder.get_or_insert_with(|| self.dirs.data.join("trash").join(name));
        let (from, to) = (path.on_disk(self.root)?, path.on_disk(folder)?);
        self.dirs.create("trash")?;
        files::create_private_dir(to.parent().unwrap_or(folder))?;
        match fs::rename(&from, &to) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => move_by_copying(&from, &to),
            // Several files may have had the same thing in their way.
            Err(error) if error.kind() == io::ErrorKind::NotFound && to.symlink_metadata().is_ok() => Ok(()),
            moved => moved,
        }
        .context("cannot move it to the trash")
    }
}

#[expect(clippy::disallowed_methods, reason = "the copy has been synced, and the original has not changed since")]
fn move_by_copying(from: &Path, to: &Path) -> io::Result<()> {
    let stamp = || from.symlink_metadata().map(|metadata| Stamp::of(&metadata));
    let before = stamp()?;
    copy(from, to)?;
    owner::inherit(to)?;
    if stamp()? == before { fs::remove_file(from) } else { Err(io::Error::other("it changed while it was copied")) }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_symlink() {
        file::symlink(fs::read_link(from)?, to)?;
    } else {
        let (mut source, metadata) = file::open_regular(from)?;
        let mut copy = fs::File::create_new(to)?;
        copy.set_permissions(metadata.permissions())?;
        io::copy(&mut source, &mut copy)?;
        sync::file(&copy)?;
    }
    sync::path(to.parent().unwrap_or(to))
}
