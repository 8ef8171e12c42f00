//! A version that is read some time after it was recorded, while programs may still write to its file.

use std::{fs::File, io, path::Path};

use crate::{
    model::{Digest, FileVersionKey, SavedVersion, Secrecy, is_binary},
    platform::sys::{
        file::{self, FileAt},
        metadata,
        stamp::Stamp,
    },
};

const EDGE_BYTES: u64 = 8000;

pub struct OpenVersion {
    pub file: File,
    pub key: FileVersionKey,
    pub secrecy: Secrecy,
    /// Without them, any write counts as a change.
    pub edges: Option<Edges>,
}

/// The first and the last bytes of a text. A file that still has both and is longer has only been added to, as logs are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Edges(pub Digest);

impl Edges {
    /// Those of the first `size` bytes of `file`. `None` if it is no text.
    fn of(file: &File, size: u64) -> Option<Self> {
        let length = size.min(EDGE_BYTES);
        let mut bytes = vec![0; 2 * length as usize];
        let (first, last) = bytes.split_at_mut(length as usize);
        file.read_exact_at(first, 0).and_then(|()| file.read_exact_at(last, size - length)).ok()?;
        (!is_binary(first) && !is_binary(last)).then(|| Self(Digest::of(&bytes)))
    }
}

impl OpenVersion {
    /// Opens `version`, which was seen at `path` a moment ago.
    pub fn open(path: &Path, version: SavedVersion) -> io::Result<Option<Self>> {
        let (file, metadata) = file::open_regular(path)?;
        let Some(key) = version.key().filter(|_| Stamp::of(&metadata).inode == version.stamp.inode) else {
            return Ok(None);
        };
        let opened = Self { edges: Edges::of(&file, key.size), file, key, secrecy: version.secrecy };
        Ok(opened.is_intact().then_some(opened))
    }

    /// Whether the first `key.size` bytes of the file are still this version.
    pub fn is_intact(&self) -> bool {
        let Ok(now) = metadata::of(&self.file).map(|it| Stamp::of(&it)) else { return false };
        let has_only_grown =
            || now.size > self.key.size && self.edges.is_some() && self.edges == Edges::of(&self.file, self.key.size);
        (now.size, now.mtime) == (self.key.size, self.key.mtime) || has_only_grown()
    }
}
