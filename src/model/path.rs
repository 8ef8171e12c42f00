//! Paths inside a project: bytes joined by `/`, as in git.

use std::{
    borrow::Borrow,
    fmt, io,
    ops::Deref,
    path::{Path, PathBuf},
};

use bstr::{BStr, BString, ByteSlice};
use ref_cast::{RefCastCustom, ref_cast_custom};
use serde::{Deserialize, Serialize};

use crate::platform::{
    base::text,
    sys::{bytes, names},
};

/// A path from the top of a project, which is itself the empty path. It is displayed as printable text.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, RefCastCustom)]
#[repr(transparent)]
pub struct RepoPath(BStr);

/// An owned [`RepoPath`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RepoPathBuf(BString);

impl RepoPath {
    pub fn new(bytes: &(impl AsRef<[u8]> + ?Sized)) -> &Self {
        Self::wrap(BStr::new(bytes))
    }

    #[ref_cast_custom]
    const fn wrap(bytes: &BStr) -> &Self;

    pub fn root() -> &'static Self {
        Self::new("")
    }

    /// `path` as seen from the project at `root`, if it lies in there.
    pub fn within(root: &Path, path: &Path) -> Option<RepoPathBuf> {
        Some(RepoPathBuf(bytes::of_path(path.strip_prefix(root).ok()?)))
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// Where this is, in the project at `root`. Fails for a stored path that would lead anywhere else.
    pub fn on_disk(&self, root: &Path) -> io::Result<PathBuf> {
        let is_plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..");
        if self.is_root() || self.0.split_str("/").all(is_plain) {
            return self.components().try_for_each(names::check).map(|()| self.as_listed_in(root));
        }
        Err(io::Error::new(io::ErrorKind::InvalidData, format!("{self} leads out of its folder")))
    }

    /// As [`Self::on_disk`], for a path that was made of the names in folders' listings.
    pub fn as_listed_in(&self, root: &Path) -> PathBuf {
        if self.is_root() { root.to_owned() } else { root.join(bytes::as_path(self)) }
    }

    pub fn join(&self, name: impl AsRef<[u8]>) -> RepoPathBuf {
        let separator: &[u8] = if self.is_root() { b"" } else { b"/" };
        RepoPathBuf([&self.0, separator, name.as_ref()].concat().into())
    }

    /// The directory that it is in.
    pub fn parent(&self) -> &Self {
        self.parents().next_back().unwrap_or(Self::root())
    }

    /// Its last component.
    pub fn name(&self) -> &BStr {
        &self.below(self.parent()).0
    }

    pub fn components(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split_str("/").filter(|name| !name.is_empty())
    }

    /// The directories above it, outermost first, without the root.
    pub fn parents(&self) -> impl DoubleEndedIterator<Item = &Self> {
        memchr::memchr_iter(b'/', self).map(|slash| Self::new(&self.0[..slash]))
    }

    /// Whether it is `dir` or lies beneath it.
    pub fn is_within(&self, dir: &Self) -> bool {
        dir.is_root() || self.0.strip_prefix(dir.0.as_bytes()).is_some_and(|rest| rest.is_empty() || rest[0] == b'/')
    }

    /// This path, which lies beneath `dir`, as seen from there.
    pub fn below(&self, dir: &Self) -> &Self {
        if dir.is_root() { self } else { Self::new(self.0.get(dir.len() + 1..).unwrap_or_default()) }
    }
}

impl Deref for RepoPath {
    type Target = BStr;

    fn deref(&self) -> &BStr {
        &self.0
    }
}

impl Deref for RepoPathBuf {
    type Target = RepoPath;

    fn deref(&self) -> &RepoPath {
        RepoPath::new(&self.0)
    }
}

impl Borrow<RepoPath> for RepoPathBuf {
    fn borrow(&self) -> &RepoPath {
        self
    }
}

impl ToOwned for RepoPath {
    type Owned = RepoPathBuf;

    fn to_owned(&self) -> RepoPathBuf {
        RepoPathBuf(self.0.to_owned())
    }
}

impl From<Vec<u8>> for RepoPathBuf {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl AsRef<[u8]> for RepoPath {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsRef<[u8]> for RepoPathBuf {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::printable(self))
    }
}

impl fmt::Display for RepoPathBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        RepoPath::fmt(self, f)
    }
}
