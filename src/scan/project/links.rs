//! The pointers in `projects/`, by which a hook reaches its timeline without opening anything else.
//!
//! Each is named after a hash of something that a directory is known by. The stores are the truth, and a
//! lost link is made again.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{
    platform::{
        base::{
            files,
            lock::{Access, LOCK_TIMEOUT, Lock},
            paths,
            place::Place,
            scratch,
        },
        sys::{identity::DirId, pointer},
    },
    storage::{
        settings::{Dirs, StoreKind},
        timeline::About,
    },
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
pub struct Link(PathBuf);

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
        self.named().filter(|target| target.is_dir())
    }

    fn named(&self) -> Option<PathBuf> {
        Some(paths::normalized(&self.0.parent()?.join(pointer::read(&self.0).ok()?)))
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
    let is_dangling = |link: &Link| link.named().is_some_and(|dir| dir.try_exists().is_ok_and(|exists| !exists));
    let links = files::children(&dirs.data.join("projects")).into_iter().map(Link);
    Ok(links.filter(is_dangling).try_for_each(|link| scratch::discard(&link.0))?)
}

/// Creating, moving and removing timelines and stores exclude each other.
pub fn lock_registry(dirs: &Dirs) -> Result<Lock> {
    dirs.create("projects")?;
    Lock::acquire(&dirs.data.join("lock"), Access::Exclusive, LOCK_TIMEOUT)
}

/// Whether some timeline is, or was, of the directory at `root`. It costs next to nothing.
pub(super) fn has_timeline(dirs: &Dirs, root: &Path) -> bool {
    let is_linked = |key| StoreKind::ALL.into_iter().any(|kind| Link::new(dirs, key, kind).target().is_some());
    is_linked(Key::Path(root)) || DirId::of(root).is_some_and(|dir| is_linked(Key::Dir(dir, root)))
}

/// The paths that the directory at `root` had before it was moved.
pub(super) fn former_roots(dirs: &Dirs, root: &Path) -> Vec<PathBuf> {
    let key = DirId::of(root).map_or(Key::Path(root), |dir| Key::Dir(dir, root));
    let record = |kind| files::read_json::<About>(&Link::new(dirs, key, kind).target()?.join("about.json"));
    let mut roots: Vec<_> = StoreKind::ALL.into_iter().filter_map(record).flat_map(About::into_paths).collect();
    roots.retain(|former| former != root);
    roots
}
