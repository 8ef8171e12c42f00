use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::windows::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use bstr::BString;

use super::Rename;
use crate::platform::sys::{bytes, file, metadata, names, stamp::Stamp};

/// It is known by its path, since a folder that is open keeps those above it from being renamed.
pub struct Folder(PathBuf);

#[derive(Clone, Copy)]
pub struct Status(Stamp);

impl Status {
    pub fn mode(&self) -> u32 {
        self.0.mode
    }

    pub fn size(&self) -> u64 {
        self.0.size
    }

    pub fn is_dir(&self) -> bool {
        self.0.is_dir()
    }

    pub fn is_symlink(&self) -> bool {
        self.0.is_symlink()
    }

    pub fn is_regular(&self) -> bool {
        self.0.is_regular()
    }

    pub fn is_unchanged_from(&self, earlier: &Self) -> bool {
        self.0.identity() == earlier.0.identity()
    }
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        if fs::metadata(path)?.is_dir() { Ok(Self(path.to_owned())) } else { Err(io::ErrorKind::NotADirectory.into()) }
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(self.0.clone()))
    }

    pub fn enter(&self, name: &[u8]) -> io::Result<Self> {
        if self.status(name)?.is_dir() {
            self.path_of(name).map(Self)
        } else {
            Err(io::ErrorKind::NotADirectory.into())
        }
    }

    pub fn names(&self) -> io::Result<BTreeSet<BString>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(bytes::of_name(entry?.file_name()))).collect()
    }

    pub fn status(&self, name: &[u8]) -> io::Result<Status> {
        Ok(Status(Stamp::of(&metadata::of_entry(&self.path_of(name)?)?)))
    }

    pub fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(bytes::of_path(&self.path_of(name)?.read_link()?).to_vec())
    }

    pub fn open_file(&self, name: &[u8]) -> io::Result<File> {
        Ok(file::open_regular(&self.path_of(name)?)?.0)
    }

    pub fn open_for_stamping(&self, name: &[u8]) -> io::Result<File> {
        file::open_for_stamping(&self.path_of(name)?)
    }

    pub fn create_file(&self, name: &[u8], _: u32) -> io::Result<File> {
        File::create_new(self.path_of(name)?)
    }

    pub fn create_link(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        file::symlink(bytes::as_path(target), self.path_of(name)?)
    }

    pub fn link_to(&self, original: &Path, name: &[u8]) -> io::Result<()> {
        fs::hard_link(original, self.path_of(name)?)
    }

    pub fn create_dir(&self, name: &[u8]) -> io::Result<()> {
        fs::create_dir(self.path_of(name)?)
    }

    pub fn rename(&self, from: &[u8], to: &[u8]) -> io::Result<()> {
        let (from, to) = (self.path_of(from)?, self.path_of(to)?);
        // A file that is read-only cannot be replaced.
        file::while_writable(&to, || file::rename(&from, &to))
    }

    pub fn rename_with(&self, _: &[u8], _: &[u8], _: Rename) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Of a junction or a link to a folder, only the link goes.
    #[expect(clippy::disallowed_methods, reason = "this method is disallowed in its place")]
    pub fn remove_file(&self, name: &[u8]) -> io::Result<()> {
        let path = self.path_of(name)?;
        let is_link_to_dir = path.symlink_metadata()?.file_type().is_symlink_dir();
        if is_link_to_dir { fs::remove_dir(path) } else { file::remove_file(path) }
    }

    pub fn remove_empty_dir(&self, name: &[u8]) -> io::Result<()> {
        fs::remove_dir(self.enter(name)?.0)
    }

    /// A new entry has the access list of this folder.
    pub fn hand_over(&self, _: &[u8], _: Option<&Status>) -> io::Result<()> {
        Ok(())
    }

    fn path_of(&self, name: &[u8]) -> io::Result<PathBuf> {
        names::check(name).map(|()| self.0.join(bytes::as_path(name)))
    }
}
