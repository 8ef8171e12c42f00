//! Reaching into a directory one component at a time, so that no symlink is ever followed.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use rustix::{
    fs::{AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid},
    io::Errno,
};

use crate::{
    base::{
        error::IfPresent,
        oid::{HashKind, ObjectKind, Oid},
        paths,
    },
    store::Version,
    sys::owner::{self, Owner},
};

/// No snapshot holds a larger file, so it is not worth reading.
const MAX_HASHED_BYTES: u64 = 1 << 30;
const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// The directory that is being restored into.
pub struct Root {
    /// `None` if it does not exist yet.
    top: Option<OwnedFd>,
    hash: HashKind,
    /// Paths come sorted, so the last directory is usually the next one too.
    last: Option<(BString, OwnedFd)>,
    listings: HashMap<BString, BTreeSet<BString>>,
}

/// What is at a path.
pub enum Entry {
    Missing,
    /// Something at this path above it is not a directory.
    Blocked(BString),
    Dir,
    /// Anything else, with its version if it can be read.
    File(Option<Version>, Stat),
}

impl Root {
    pub fn open(path: &Path, hash: HashKind) -> Result<Self> {
        let top = File::open(path).if_present().with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { top: top.map(OwnedFd::from), hash, last: None, listings: HashMap::new() })
    }

    pub fn entry(&mut self, path: &[u8]) -> io::Result<Entry> {
        self.look(path, true)
    }

    /// As [`Self::entry`], without reading the file.
    pub fn glance(&mut self, path: &[u8]) -> io::Result<Entry> {
        self.look(path, false)
    }

    fn look(&mut self, path: &[u8], reads: bool) -> io::Result<Entry> {
        let (hash, (parent, name)) = (self.hash, paths::split(path));
        let dir = match self.reach(parent, false)? {
            Ok(dir) => dir,
            Err(obstacle) => return Ok(obstacle),
        };
        Ok(match rustix::fs::statat(dir, &**name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Entry::Missing,
            Err(error) => return Err(error.into()),
            Ok(stat) if FileType::from_raw_mode(stat.st_mode) == FileType::Directory => Entry::Dir,
            Ok(stat) => Entry::File(reads.then(|| version_of(dir, name, &stat, hash)).flatten(), stat),
        })
    }

    /// The directory at `path`, made along with its parents if `create` is set.
    pub fn dir(&mut self, path: &[u8], create: bool) -> io::Result<BorrowedFd<'_>> {
        self.reach(path, create)?.map_err(|_| io::Error::other("a folder above it is missing or is no longer a folder"))
    }

    fn reach(&mut self, path: &[u8], create: bool) -> io::Result<Result<BorrowedFd<'_>, Entry>> {
        let Some(top) = &self.top else { return Ok(Err(Entry::Missing)) };
        if self.last.as_ref().is_none_or(|(last, _)| last != path) {
            let (mut dir, mut so_far) = (top.try_clone()?, BString::default());
            for name in paths::components(path) {
                so_far = paths::join(&so_far, name);
                let mut opened = rustix::fs::openat(&dir, name, DIRECTORY, Mode::empty());
                if create && matches!(opened, Err(Errno::NOENT)) {
                    // Another thread may make it first, so only the second look counts.
                    let made = rustix::fs::mkdirat(&dir, name, Mode::from_raw_mode(0o777));
                    if made.is_ok() {
                        hand_over(dir.as_fd(), name, None)?;
                    }
                    opened = rustix::fs::openat(&dir, name, DIRECTORY, Mode::empty())
                        .map_err(|error| made.err().unwrap_or(error));
                }
                dir = match opened {
                    Ok(inner) => inner,
                    Err(Errno::NOENT) => return Ok(Err(Entry::Missing)),
                    Err(Errno::NOTDIR | Errno::LOOP) => return Ok(Err(Entry::Blocked(so_far))),
                    Err(error) => return Err(error.into()),
                };
            }
            self.last = Some((path.into(), dir));
        }
        Ok(self.last.as_ref().map(|(_, dir)| dir.as_fd()).ok_or(Entry::Missing))
    }

    /// `path` with each name that is on the disk spelled as it is there. Where the filesystem ignores case
    /// or Unicode form, that may differ.
    pub fn spelling(&mut self, path: &[u8]) -> io::Result<BString> {
        let mut spelled = BString::default();
        for name in paths::components(path) {
            let asked = paths::join(&spelled, name);
            if matches!(self.glance(&asked)?, Entry::Missing | Entry::Blocked(_)) {
                spelled = asked;
                continue;
            }
            let names = self.names_in(&spelled)?;
            let other = || names.iter().find(|found| paths::may_be_one_name(found, name));
            spelled = if names.contains(name.as_bstr()) {
                asked
            } else {
                other().map_or(asked, |it| paths::join(&spelled, it))
            };
        }
        Ok(spelled)
    }

    fn names_in(&mut self, dir: &BString) -> io::Result<&BTreeSet<BString>> {
        if !self.listings.contains_key(dir) {
            let entries = rustix::fs::Dir::read_from(self.dir(dir, false)?)?;
            let names = entries.map(|entry| Ok(entry?.file_name().to_bytes().into())).collect::<io::Result<_>>()?;
            self.listings.insert(dir.clone(), names);
        }
        Ok(&self.listings[dir])
    }

    /// Gives the file or folder at `path` another spelling of its name.
    pub fn respell(&mut self, path: &[u8], new_name: &[u8]) -> io::Result<()> {
        let (parent, name) = paths::split(path);
        let new_path = paths::join(parent, new_name);
        self.listings.clear();
        // Two names that are both listed are two files, and a rename would destroy one.
        if self.spelling(&new_path)? != self.spelling(path)? {
            return Err(io::Error::other("another file has taken its name"));
        }
        let dir = self.dir(parent, false)?;
        rustix::fs::renameat(dir, &**name, dir, new_name)?;
        self.listings.clear();
        // To some filesystems, renaming a file onto itself means doing nothing.
        if paths::split(&self.spelling(&new_path)?).1 != new_name {
            let (dir, detour) = (self.dir(parent, false)?, [new_name, b".renamed-by-wipsnap"].concat());
            if rustix::fs::statat(dir, &*detour, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            rustix::fs::renameat(dir, &**name, dir, &*detour)?;
            rustix::fs::renameat(dir, &*detour, dir, new_name)?;
        }
        Ok(())
    }

    /// Removes the directory at `path` if it is empty.
    #[expect(clippy::disallowed_methods, reason = "an empty directory holds no work")]
    pub fn remove_dir(&mut self, path: &[u8]) -> io::Result<()> {
        let (parent, name) = paths::split(path);
        Ok(rustix::fs::unlinkat(self.dir(parent, false)?, &**name, AtFlags::REMOVEDIR)?)
    }
}

/// Gives the new entry `name` the owner of the file that it replaces, or else that of `dir`.
pub fn hand_over(dir: BorrowedFd, name: &[u8], replaced: Option<&Stat>) -> io::Result<()> {
    let model = match replaced {
        Some(replaced) => *replaced,
        None if owner::is_root() => rustix::fs::fstat(dir)?,
        None => return Ok(()),
    };
    let owner = Owner { user: model.st_uid, group: model.st_gid };
    let new = rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
    if new.st_uid == owner.user && (new.st_gid == owner.group || replaced.is_none()) {
        return Ok(());
    }
    let change =
        |user| rustix::fs::chownat(dir, name, user, Some(Gid::from_raw(owner.group)), AtFlags::SYMLINK_NOFOLLOW);
    let changed = change(Some(Uid::from_raw(owner.user)));
    // Only root can give a file away, but its owner can go on using one that its group may write.
    let stays_usable =
        || permissions(&model) & 0o002 != 0 || (change(None).is_ok() && permissions(&model) & 0o020 != 0);
    if changed.is_err() && (new.st_uid == owner.user || stays_usable()) {
        return Ok(());
    }
    owner.explain(changed.map_err(io::Error::from))
}

fn version_of(dir: BorrowedFd, name: &[u8], stat: &Stat, hash: HashKind) -> Option<Version> {
    let content = match FileType::from_raw_mode(stat.st_mode) {
        FileType::Symlink => rustix::fs::readlinkat(dir, name, Vec::new()).ok()?.into_bytes(),
        FileType::RegularFile if stat.st_size as u64 <= MAX_HASHED_BYTES => {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let mut content = Vec::with_capacity(stat.st_size as usize + 1);
            File::from(rustix::fs::openat(dir, name, flags, Mode::empty()).ok()?)
                .take(MAX_HASHED_BYTES)
                .read_to_end(&mut content)
                .ok()?;
            content
        }
        _ => return None,
    };
    Some(Version::on_disk(Oid::of(hash, ObjectKind::Blob, &content).ok()?, permissions(stat)))
}

/// A file's `st_mode`, which is narrower on macOS.
#[allow(clippy::useless_conversion)]
pub fn permissions(stat: &Stat) -> u32 {
    stat.st_mode.into()
}
