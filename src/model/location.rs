//! Where a file is: in the project, or anywhere else on the machine.

use std::{
    fmt,
    hash::{Hash, Hasher},
    io,
    path::{Path, PathBuf},
};

use bstr::{BStr, BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::path::{RepoPath, RepoPathBuf};
use crate::platform::{base::text, sys::bytes};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Location {
    Project(RepoPathBuf),
    Outside(OutsidePath),
}

/// An absolute path with `/` between its names, such as `/etc/hosts`, `C:/Users` or `//server/share`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OutsidePath(BString);

impl OutsidePath {
    pub fn new(absolute: &[u8]) -> Self {
        Self(absolute.into())
    }

    /// The top of its filesystem, and the way from there. Fails for a path of another kind of system.
    pub fn split(&self) -> io::Result<(&Path, &RepoPath)> {
        let path = bytes::as_path(&self.0);
        let top = path.ancestors().last().filter(|top| top.is_absolute());
        let way = |top: &Path| RepoPath::new(self.0.get(top.as_os_str().len()..).unwrap_or_default());
        top.map(|top| (top, way(top))).ok_or_else(|| {
            io::Error::new(
                io::ErrorKind::InvalidData,
                format!("{} is no path on this system", text::printable(&self.0)),
            )
        })
    }
}

impl Location {
    /// Where the absolute `path` is, as seen from the project at `root`.
    pub fn of(root: &Path, path: &Path) -> Self {
        RepoPath::within(root, path)
            .map_or_else(|| Self::Outside(OutsidePath::new(&bytes::of_path(path))), Self::Project)
    }

    /// The top of the project.
    pub fn root() -> Self {
        Self::Project(RepoPathBuf::default())
    }

    pub fn is_root(&self) -> bool {
        self.in_project().is_some_and(RepoPath::is_root)
    }

    pub fn in_project(&self) -> Option<&RepoPath> {
        match self {
            Self::Project(path) => Some(path),
            Self::Outside(_) => None,
        }
    }

    pub fn is_outside(&self) -> bool {
        self.in_project().is_none()
    }

    /// Where this is, for the project at `root`. Fails if a stored path leads anywhere but where it says.
    pub fn on_disk(&self, root: &Path) -> io::Result<PathBuf> {
        match self {
            Self::Project(path) => path.on_disk(root),
            Self::Outside(path) => path.split().and_then(|(top, way)| way.on_disk(top)),
        }
    }

    /// The same place, which is given for the project at `root`, as the project at `other` knows it.
    pub fn seen_from(&self, root: &Path, other: &Path) -> Self {
        self.on_disk(root).map_or_else(|_| self.clone(), |path| Self::of(other, &path))
    }

    pub fn as_bytes(&self) -> &BStr {
        match self {
            Self::Project(path) => path,
            Self::Outside(path) => path.0.as_bstr(),
        }
    }

    /// Its last component.
    pub fn name(&self) -> &BStr {
        self.as_bytes().rsplit_str("/").next().unwrap_or_default().as_bstr()
    }

    /// A location on the same side of the project's edge, with these bytes.
    pub fn respelled(&self, bytes: &[u8]) -> Self {
        match self {
            Self::Project(_) => RepoPath::new(bytes).into(),
            Self::Outside(_) => Self::Outside(OutsidePath::new(bytes)),
        }
    }

    pub fn join(&self, name: impl AsRef<[u8]>) -> Self {
        let own = self.as_bytes();
        let separator: &[u8] = if own.is_empty() || own.ends_with(b"/") { b"" } else { b"/" };
        self.respelled(&[own, separator, name.as_ref()].concat())
    }

    /// The folders above it, outermost first, without the top.
    pub fn parents(&self) -> impl DoubleEndedIterator<Item = Self> {
        let own = self.as_bytes();
        memchr::memchr_iter(b'/', own).filter(|slash| *slash > 0).map(|slash| self.respelled(&own[..slash]))
    }

    /// The way to it from `dir`, if it is `dir` or lies beneath it.
    pub fn below(&self, dir: &Self) -> Option<&RepoPath> {
        if self.is_outside() != dir.is_outside() {
            return None;
        }
        let top = dir.as_bytes();
        // Comparing with an empty slice is slow on some processors, since it points nowhere.
        if top.is_empty() {
            return Some(RepoPath::new(self.as_bytes()));
        }
        let rest = self.as_bytes().strip_prefix(top.as_bytes())?;
        let is_whole_name = rest.is_empty() || top.ends_with(b"/");
        if is_whole_name { Some(rest) } else { rest.strip_prefix(b"/") }.map(RepoPath::new)
    }

    pub fn is_within(&self, dir: &Self) -> bool {
        self.below(dir).is_some()
    }
}

impl From<RepoPathBuf> for Location {
    fn from(path: RepoPathBuf) -> Self {
        Self::Project(path)
    }
}

impl From<&RepoPath> for Location {
    fn from(path: &RepoPath) -> Self {
        Self::Project(path.to_owned())
    }
}

impl Hash for Location {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl AsRef<[u8]> for Location {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::printable(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_path_cannot_leave_its_root() {
        let root = Path::new("/project");
        for path in ["../x", "a/../../x", "/etc/passwd", "a//b", "./a", "a\0"] {
            assert!(Location::from(RepoPath::new(path)).on_disk(root).is_err(), "{path}");
        }
        assert_eq!(Location::from(RepoPath::new("a/..b")).on_disk(root).unwrap(), Path::new("/project/a/..b"));
    }

    #[test]
    fn a_path_with_a_drive_is_stored_and_leads_nowhere_here() {
        let stored = Location::Outside(OutsidePath::new(b"C:/Users/me"));
        assert_eq!(postcard::from_bytes::<Location>(&postcard::to_stdvec(&stored).unwrap()).unwrap(), stored);
        assert!(stored.on_disk(Path::new("/project")).is_err());
        assert!(!stored.is_within(&Location::root()) && stored.is_within(&stored.respelled(b"C:/")));
    }
}
