use std::{collections::BTreeSet, fs::File, io, os::fd::OwnedFd, path::Path};

use bstr::BString;
use rustix::{
    fs::{AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Stat, Uid},
    io::Errno,
};

use super::Rename;
use crate::platform::sys::owner::{self, Owner};

pub struct Folder(OwnedFd);

/// What is known of one entry at one moment.
#[derive(Clone, Copy)]
pub struct Status(Stat);

impl Status {
    /// Its type and permissions, as in `st_mode`.
    #[allow(clippy::useless_conversion, reason = "the field is narrower on macOS")]
    pub fn mode(&self) -> u32 {
        self.0.st_mode.into()
    }

    pub fn size(&self) -> u64 {
        self.0.st_size.unsigned_abs()
    }

    pub fn is_dir(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn is_symlink(&self) -> bool {
        self.kind() == FileType::Symlink
    }

    pub fn is_regular(&self) -> bool {
        self.kind() == FileType::RegularFile
    }

    /// Whether both are of one file, which was not written in between.
    pub fn is_unchanged_from(&self, earlier: &Self) -> bool {
        let identity = |stat: &Stat| (stat.st_ino, stat.st_size, stat.st_mtime, stat.st_mtime_nsec);
        identity(&self.0) == identity(&earlier.0)
    }

    fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.0.st_mode)
    }
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// The directory `name`. Anything else there, a symlink included, gives `NotADirectory`.
    pub fn enter(&self, name: &[u8]) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match rustix::fs::openat(&self.0, name, flags, Mode::empty()) {
            Err(Errno::LOOP) => Err(Errno::NOTDIR.into()),
            opened => Ok(Self(opened?)),
        }
    }

    pub fn names(&self) -> io::Result<BTreeSet<BString>> {
        rustix::fs::Dir::read_from(&self.0)?.map(|entry| Ok(entry?.file_name().to_bytes().into())).collect()
    }

    pub fn status(&self, name: &[u8]) -> io::Result<Status> {
        Ok(Status(rustix::fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    pub fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(&self.0, name, Vec::new())?.into_bytes())
    }

    pub fn open_file(&self, name: &[u8]) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.0, name, flags, Mode::empty())?.into())
    }

    /// Opens a file so that its mode and its time can be set.
    pub fn open_for_stamping(&self, name: &[u8]) -> io::Result<File> {
        self.open_file(name)
    }

    /// Creates a file whose permissions are `mode` less the umask.
    pub fn create_file(&self, name: &[u8], mode: u32) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.0, name, flags, Mode::from_raw_mode(mode as _))?.into())
    }

    pub fn create_link(&self, name: &[u8], target: &[u8]) -> io::Result<()> {
        Ok(rustix::fs::symlinkat(target, &self.0, name)?)
    }

    /// Makes `name` one more name of the file at `original`.
    pub fn link_to(&self, original: &Path, name: &[u8]) -> io::Result<()> {
        Ok(rustix::fs::linkat(rustix::fs::CWD, original, &self.0, name, AtFlags::empty())?)
    }

    pub fn create_dir(&self, name: &[u8]) -> io::Result<()> {
        Ok(rustix::fs::mkdirat(&self.0, name, Mode::from_raw_mode(0o777))?)
    }

    pub fn rename(&self, from: &[u8], to: &[u8]) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.0, from, &self.0, to)?)
    }

    /// Gives `Unsupported` on a filesystem that has only the plain rename.
    pub fn rename_with(&self, from: &[u8], to: &[u8], how: Rename) -> io::Result<()> {
        let flags = match how {
            Rename::NoReplace => RenameFlags::NOREPLACE,
            Rename::Exchange => RenameFlags::EXCHANGE,
        };
        match rustix::fs::renameat_with(&self.0, from, &self.0, to, flags) {
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => Err(io::ErrorKind::Unsupported.into()),
            renamed => Ok(renamed?),
        }
    }

    #[expect(clippy::disallowed_methods, reason = "this method is disallowed in its place")]
    pub fn remove_file(&self, name: &[u8]) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    #[expect(clippy::disallowed_methods, reason = "an empty directory holds no work")]
    pub fn remove_empty_dir(&self, name: &[u8]) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR)?)
    }

    /// Gives the new entry `name` the owner of the file that it replaces, or else that of this folder.
    pub fn hand_over(&self, name: &[u8], replaced: Option<&Status>) -> io::Result<()> {
        let model = match replaced {
            Some(replaced) => *replaced,
            None if owner::is_root() => Status(rustix::fs::fstat(&self.0)?),
            None => return Ok(()),
        };
        let owner = Owner { user: model.0.st_uid, group: model.0.st_gid };
        let new = self.status(name)?.0;
        if new.st_uid == owner.user && (new.st_gid == owner.group || replaced.is_none()) {
            return Ok(());
        }
        let group = Some(Gid::from_raw(owner.group));
        let change = |user| rustix::fs::chownat(&self.0, name, user, group, AtFlags::SYMLINK_NOFOLLOW);
        let changed = change(Some(Uid::from_raw(owner.user)));
        // Only root can give a file away, but its owner can go on using one that its group may write.
        let stays_usable = || model.mode() & 0o002 != 0 || (change(None).is_ok() && model.mode() & 0o020 != 0);
        if changed.is_err() && (new.st_uid == owner.user || stays_usable()) {
            return Ok(());
        }
        owner.explain(changed.map_err(io::Error::from))
    }
}
