//! Reaching into a directory one component at a time, so that no symlink is ever followed.

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};

use crate::{
    model::{HashKind, ObjectKind, Oid, RepoPath, RepoPathBuf, Version},
    platform::{
        base::{error::IfPresent, paths},
        sys::{
            folder::{Folder, Status},
            owner::{self, Owner},
        },
    },
};

/// No snapshot holds a larger file, so it is not worth reading.
const MAX_HASHED_BYTES: u64 = 1 << 30;

/// The directory that is being restored into.
pub struct Root {
    /// `None` if it does not exist yet.
    top: Option<Folder>,
    hash: HashKind,
    /// Paths come sorted, so the last directory is usually the next one too.
    last: Option<(RepoPathBuf, Folder)>,
    listings: HashMap<RepoPathBuf, BTreeSet<BString>>,
}

/// What is at a path.
#[allow(clippy::large_enum_variant, reason = "nearly every entry is a file")]
pub enum Entry {
    Missing,
    /// Something at this path above it is not a directory.
    Blocked(RepoPathBuf),
    Dir,
    /// Anything else, with its version if it can be read.
    File(Option<Version>, Status),
}

/// How far the way to a directory led.
enum Reached<'a> {
    Folder(&'a Folder),
    Missing,
    /// To this path, which is no directory.
    Blocked(RepoPathBuf),
}

impl Root {
    pub fn open(path: &Path, hash: HashKind) -> Result<Self> {
        let top = Folder::open(path).if_present().with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { top, hash, last: None, listings: HashMap::new() })
    }

    pub fn entry(&mut self, path: &RepoPath) -> io::Result<Entry> {
        self.look(path, true)
    }

    /// As [`Self::entry`], without reading the file.
    pub fn glance(&mut self, path: &RepoPath) -> io::Result<Entry> {
        self.look(path, false)
    }

    fn look(&mut self, path: &RepoPath, reads: bool) -> io::Result<Entry> {
        let hash = self.hash;
        let dir = match self.reach(path.parent(), false)? {
            Reached::Folder(dir) => dir,
            Reached::Missing => return Ok(Entry::Missing),
            Reached::Blocked(above) => return Ok(Entry::Blocked(above)),
        };
        Ok(match dir.status(path.name()).if_present()? {
            None => Entry::Missing,
            Some(status) if status.is_dir() => Entry::Dir,
            Some(status) => Entry::File(reads.then(|| version_of(dir, path.name(), &status, hash)).flatten(), status),
        })
    }

    /// The directory at `path`, made along with its parents if `create` is set.
    pub fn dir(&mut self, path: &RepoPath, create: bool) -> io::Result<&Folder> {
        match self.reach(path, create)? {
            Reached::Folder(dir) => Ok(dir),
            _ => Err(io::Error::other("a folder above it is missing or is no longer a folder")),
        }
    }

    fn reach(&mut self, path: &RepoPath, create: bool) -> io::Result<Reached<'_>> {
        let Some(top) = &self.top else { return Ok(Reached::Missing) };
        if self.last.as_ref().is_none_or(|(last, _)| **last != *path) {
            let (mut dir, mut so_far) = (top.try_clone()?, RepoPathBuf::default());
            for name in path.components() {
                so_far = so_far.join(name);
                dir = match if create { enter_or_create(&dir, name) } else { dir.enter(name) } {
                    Ok(inner) => inner,
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Reached::Missing),
                    Err(error) if error.kind() == io::ErrorKind::NotADirectory => return Ok(Reached::Blocked(so_far)),
                    Err(error) => return Err(error),
                };
            }
            self.last = Some((path.to_owned(), dir));
        }
        Ok(self.last.as_ref().map_or(Reached::Missing, |(_, dir)| Reached::Folder(dir)))
    }

    /// `path` with each name that is on the disk spelled as it is there. Where the filesystem ignores case
    /// or Unicode form, that may differ.
    pub fn spelling(&mut self, path: &RepoPath) -> io::Result<RepoPathBuf> {
        let mut spelled = RepoPathBuf::default();
        let mut is_there = true;
        for name in path.components() {
            let asked = spelled.join(name);
            is_there = is_there && !matches!(self.glance(&asked)?, Entry::Missing | Entry::Blocked(_));
            if !is_there {
                spelled = asked;
                continue;
            }
            let names = self.names_in(&spelled)?;
            let other = || names.iter().find(|found| paths::may_be_one_name(found, name));
            spelled = if names.contains(name.as_bstr()) { asked } else { other().map_or(asked, |it| spelled.join(it)) };
        }
        Ok(spelled)
    }

    fn names_in(&mut self, dir: &RepoPath) -> io::Result<&BTreeSet<BString>> {
        if !self.listings.contains_key(dir) {
            let names = self.dir(dir, false)?.names()?;
            self.listings.insert(dir.to_owned(), names);
        }
        Ok(&self.listings[dir])
    }

    /// Gives the file or folder at `path` another spelling of its name.
    pub fn respell(&mut self, path: &RepoPath, new_name: &[u8]) -> io::Result<()> {
        let (parent, name) = (path.parent(), path.name());
        let new_path = parent.join(new_name);
        self.listings.clear();
        // Two names that are both listed are two files, and a rename would destroy one.
        if self.spelling(&new_path)? != self.spelling(path)? {
            return Err(io::Error::other("another file has taken its name"));
        }
        self.dir(parent, false)?.rename(name, new_name)?;
        self.listings.clear();
        // To some filesystems, renaming a file onto itself means doing nothing.
        if self.spelling(&new_path)?.name() != new_name {
            let (dir, detour) = (self.dir(parent, false)?, [new_name, b".renamed-by-wipsnap"].concat());
            if dir.status(&detour).is_ok() {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            dir.rename(name, &detour)?;
            dir.rename(&detour, new_name)?;
        }
        Ok(())
    }

    /// Removes the directory at `path` if it is empty.
    pub fn remove_dir(&mut self, path: &RepoPath) -> io::Result<()> {
        self.dir(path.parent(), false)?.remove_empty_dir(path.name())
    }
}

fn enter_or_create(dir: &Folder, name: &[u8]) -> io::Result<Folder> {
    match dir.enter(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        entered => return entered,
    }
    // Another thread may make it first, so only the second look counts.
    let made = dir.create_dir(name);
    if made.is_ok() {
        dir.hand_over(name, None)?;
    }
    dir.enter(name).map_err(|error| made.err().unwrap_or(error))
}

fn version_of(dir: &Folder, name: &[u8], status: &Status, hash: HashKind) -> Option<Version> {
    let mut content = Vec::new();
    if status.is_symlink() {
        content = dir.read_link(name).ok()?;
    } else if status.is_regular() && status.size() <= MAX_HASHED_BYTES {
        content.reserve(status.size() as usize + 1);
        dir.open_file(name).ok()?.take(MAX_HASHED_BYTES).read_to_end(&mut content).ok()?;
    } else {
        return None;
    }
    Some(Version::of_blob(Oid::of(hash, ObjectKind::Blob, &content).ok()?, status.mode()))
}

/// Root gives it back to `former_owner`, who need not own the folder above.
pub fn create_root(root: &Path, former_owner: Option<Owner>) -> Result<()> {
    let hand_over = |dir: &Path| match former_owner.filter(|_| dir == root && owner::is_root()) {
        Some(owner) => owner.give(dir),
        None => owner::inherit(dir),
    };
    owner::create_dirs(root, 0o777, &hand_over).with_context(|| format!("cannot create {}", root.display()))
}
