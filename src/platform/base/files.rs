//! Owner-only files, atomic replacement, and listing folders.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    error::{IfPresent, damage},
    scratch,
};
use crate::platform::sys::{
    file::{self, open_regular_target, options_with_mode},
    metadata, owner, pointer,
    stamp::Stamp,
    sync,
};

/// Files that something was derived from, as they were just before it was.
#[derive(Clone, Default)]
pub struct Sources(Vec<(PathBuf, Option<Stamp>)>);

impl Sources {
    /// Call this before reading `path`, so that a change in between counts as a change.
    pub fn note(&mut self, path: &Path) {
        self.0.push((path.to_owned(), Stamp::at(path)));
    }

    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, stamp)| Stamp::at(path) != *stamp)
    }
}

/// Reads a regular file of at most `limit` bytes, following symlinks.
pub fn read_limited(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (file, metadata) = open_regular_target(path)?;
    if metadata.len() > limit {
        return Err(io::Error::other(format!("it is larger than {limit} bytes")));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn create_private_dir(path: &Path) -> Result<()> {
    let finish = |new: &Path| owner::close_to_others(new).and_then(|()| owner::inherit(new));
    owner::create_dirs(path, 0o700, &finish).with_context(|| format!("cannot create {}", path.display()))
}

/// Keeps `git add` and `git clean`, unless it has `-x`, out of `dir` if that lies in a worktree.
pub fn hide_from_git(dir: &Path) -> Result<()> {
    let ignore_file = dir.join(".gitignore");
    if ignore_file.exists() { Ok(()) } else { replace(&ignore_file, b"*\n", Durability::Cached) }
}

/// Makes `link` a pointer to `target`, in one step.
pub fn point_link(link: &Path, target: &Path) -> Result<()> {
    if pointer::read(link).is_ok_and(|present| present == target) {
        return Ok(());
    }
    let name = super::random_hex(8)?;
    let point = || {
        let temporary = scratch::folder_in(link.parent().unwrap_or(link))?.join(name);
        pointer::create(&temporary, target)?;
        owner::inherit(&temporary)?;
        file::rename(temporary, link)
    };
    point().with_context(|| format!("cannot create {}", link.display()))
}

/// Opens an owner-only file for reading and writing in place, creating it if need be.
pub fn open_private(path: &Path) -> Result<File> {
    let open = |create| options_with_mode(0o600).read(true).write(true).create(create).open(path);
    let opened = open(false).if_present().and_then(|present| match present {
        Some(file) => Ok(file),
        None => open(true).and_then(|file| owner::inherit(path).map(|()| file)),
    });
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// Whether a write must have reached the disk when it returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Cached,
    Synced,
}

/// Replaces `path` in one step with an owner-only file that holds `bytes`.
pub fn replace(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    let write = || -> io::Result<()> {
        let dir = path.parent().unwrap_or(Path::new("."));
        let mut file = scratch::file_for(dir)?;
        file.write_all(bytes)?;
        if durability == Durability::Synced {
            sync::file(file.as_file())?;
        }
        file::persist(file.into_temp_path(), path)?;
        if durability == Durability::Synced {
            sync::path(dir)?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The JSON value in `path`, or `None` if it is missing or damaged.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    // Only the first value counts: a file rewritten in place may trail bytes of a longer one.
    serde_json::Deserializer::from_slice(&fs::read(path).ok()?).into_iter().next()?.ok()
}

pub fn write_json(path: &Path, value: &impl Serialize, durability: Durability) -> Result<()> {
    replace(path, &serde_json::to_vec(value)?, durability)
}

/// The value that [`write_packed`] left in `path`, or `None` if there is no such file.
pub fn read_packed<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = fs::read(path).if_present().with_context(|| format!("cannot read {}", path.display()))?;
    let decode = |bytes: Vec<u8>| {
        let (body, checksum) = bytes.split_last_chunk()?;
        (blake3::hash(body) == *checksum).then(|| postcard::from_bytes(body).ok())?
    };
    bytes.map(|bytes| decode(bytes).ok_or_else(|| damage(format!("{} is damaged", path.display())))).transpose()
}

/// Writes `value` in postcard's encoding, followed by its blake3 hash.
pub fn write_packed(path: &Path, value: &impl Serialize, durability: Durability) -> Result<()> {
    let mut bytes = postcard::to_stdvec(value)?;
    bytes.extend(blake3::hash(&bytes).as_bytes());
    replace(path, &bytes, durability)
}

/// The paths in `dir`, sorted; none if it cannot be listed.
pub fn children(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// As [`children`], for deciding what to delete: only a folder that is missing counts as empty.
pub fn children_for_certain(dir: &Path) -> Result<Vec<PathBuf>> {
    let list = || fs::read_dir(dir).if_present()?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect();
    let listed: io::Result<Vec<_>> = list();
    listed.with_context(|| format!("cannot list {}", dir.display()))
}

/// Everything but directories beneath `dir`. Symlinks are not followed.
pub fn descendants(dir: &Path) -> impl Iterator<Item = walkdir::DirEntry> + use<> {
    walkdir::WalkDir::new(dir).into_iter().flatten().filter(|entry| !entry.file_type().is_dir())
}

/// The bytes that the files beneath `dir` take on disk.
pub fn disk_usage(dir: &Path) -> u64 {
    descendants(dir)
        .filter_map(|entry| metadata::of_entry(entry.path()).ok())
        .map(|metadata| metadata::bytes_on_disk(&metadata))
        .sum()
}
