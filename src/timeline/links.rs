//! The symlinks in `projects/`, by which a hook reaches its timeline without opening anything else.
//!
//! Each is named after a hash of something that a directory is known by. The stores are the truth, and a
//! lost link is made again.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    base::{files, paths, scratch},
    project::{Dirs, Place, StoreKind},
    sys::identity::DirId,
};

/// What a directory is known by.
#[derive(Clone, Copy)]
pub enum Key<'a> {
    /// The very directory, which was last seen at this path. A timeline has one such link.
    Dir(DirId, &'a Path),
    Place(&'a Place),
    /// Several directories may have had a path, and the link leads to the last that was recorded.
    Path(&'a Path),
}

/// One link, which may not exist.
#[derive(PartialEq)]
pub struct Link(pub PathBuf);

impl Link {
    pub fn new(dirs: &Dirs, key: Key, kind: StoreKind) -> Self {
        let hash = match key {
            Key::Dir(DirId { device, inode, born: Some(born) }, _) => {
                paths::key(format!("{device} {inode} {born}").as_ref())
            }
            Key::Dir(DirId { device, inode, born: None }, path) => {
                paths::key(&path.join(format!("\0{device} {inode}")))
            }
            Key::Place(place) => place.key(),
            Key::Path(path) => paths::key(path),
        };
        Self(dirs.data.join("projects").join(format!("{hash}.{}", kind.name())))
    }

    /// The folder of the timeline that it leads to.
    pub fn target(&self) -> Option<PathBuf> {
        let target = paths::normalized(&self.0.parent()?.join(fs::read_link(&self.0).ok()?));
        target.is_dir().then_some(target)
    }

    pub fn point_at(&self, dirs: &Dirs, timeline_dir: &Path) -> Result<()> {
        // Relative, so that the whole data folder can be moved or mounted elsewhere.
        files::point_link(&self.0, &Path::new("..").join(timeline_dir.strip_prefix(&dirs.data)?))
    }

    pub fn remove_if_at(&self, timeline_dir: &Path) -> Result<()> {
        if self.target().is_some_and(|target| target == timeline_dir) {
            scratch::discard(&self.0)?;
        }
        Ok(())
    }
}

/// Removes the links of timelines that are gone.
pub fn remove_dangling(dirs: &Dirs) -> Result<()> {
    let links = files::children(&dirs.data.join("projects")).into_iter().filter(|link| link.is_symlink());
    Ok(links
        .filter(|link| link.try_exists().is_ok_and(|exists| !exists))
        .try_for_each(|link| scratch::discard(&link))?)
}
