//! Where a restore puts what is in its way, and that no snapshot holds. Nothing ever empties it but the user.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    model::{Location, RepoPath},
    platform::{
        base::{clock, files, random_hex},
        sys::{file, metadata, owner, stamp::Stamp, sync},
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
        self.take_from(&path.into())
    }

    /// Moves the file or folder at `at` to the trash.
    pub fn take_from(&mut self, at: &Location) -> Result<()> {
        let (from, to) = (at.on_disk(self.root)?, self.place_for(at)?);
        match fs::rename(&from, &to) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => move_by_copying(&from, &to),
            // Several files may have had the same thing in their way.
            Err(error) if error.kind() == io::ErrorKind::NotFound && to.symlink_metadata().is_ok() => Ok(()),
            moved => moved,
        }
        .context("cannot move it to the trash")
    }

    /// Puts a copy of the file at `at`, which is `opened`, in the trash.
    pub fn copy(&mut self, at: &Location, opened: &mut fs::File) -> Result<()> {
        copy_file(opened, &self.place_for(at)?).context("cannot copy it to the trash")
    }

    /// What is outside the project has its whole path there.
    fn place_for(&mut self, at: &Location) -> Result<PathBuf> {
        let name = format!("{}-{}", clock::now().strftime("%Y%m%dT%H%M%SZ"), random_hex(3)?);
        let folder = self.folder.get_or_insert_with(|| self.dirs.data.join("trash").join(name));
        let place = match at {
            Location::Project(path) => path.on_disk(folder)?,
            Location::Outside(path) => path.split()?.1.on_disk(folder)?,
        };
        self.dirs.create("trash")?;
        files::create_private_dir(place.parent().unwrap_or(folder))?;
        Ok(place)
    }
}

#[expect(clippy::disallowed_methods, reason = "the copy has been synced, and the original has not changed since")]
fn move_by_copying(from: &Path, to: &Path) -> io::Result<()> {
    let stamp = || metadata::of_entry(from).map(|metadata| Stamp::of(&metadata));
    let before = stamp()?;
    if before.is_dir() {
        owner::create_dirs(to, 0o700, &owner::inherit)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            move_by_copying(&from.join(&name), &to.join(&name))?;
        }
        return fs::remove_dir(from);
    }
    if before.is_symlink() {
        file::symlink(fs::read_link(from)?, to)?;
        settle(to)?;
    } else {
        copy_file(&mut file::open_regular(from)?.0, to)?;
    }
    if stamp()? == before { fs::remove_file(from) } else { Err(io::Error::other("it changed while it was copied")) }
}

fn copy_file(source: &mut fs::File, to: &Path) -> io::Result<()> {
    let mut copy = fs::File::create_new(to)?;
    copy.set_permissions(source.metadata()?.permissions())?;
    io::copy(source, &mut copy)?;
    sync::file(&copy)?;
    settle(to)
}

fn settle(new: &Path) -> io::Result<()> {
    owner::inherit(new)?;
    sync::path(new.parent().unwrap_or(new))
}
