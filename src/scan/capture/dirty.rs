//! The places where the disk may differ from the index.

use std::collections::BTreeMap;

use bstr::BString;

use super::names::shapes_its_directory;
use crate::model::{RepoPath, RepoPathBuf};

/// A tree of dirty paths. A dirty directory absorbs everything beneath it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Dirty {
    everything: bool,
    children: BTreeMap<BString, Dirty>,
}

impl Dirty {
    pub fn everything() -> Self {
        Self { everything: true, children: BTreeMap::new() }
    }

    pub fn insert(&mut self, path: &RepoPath) {
        let (parent, name) = (path.parent(), path.name());
        let path = if shapes_its_directory(name) { parent } else { path };
        let mut node = self;
        for name in path.components() {
            if node.everything {
                return;
            }
            node = node.children.entry(name.into()).or_default();
        }
        *node = Self::everything();
    }

    pub fn absorb(&mut self, other: Self) {
        if other.everything {
            *self = other;
        } else if !self.everything {
            other.children.into_iter().for_each(|(name, child)| self.children.entry(name).or_default().absorb(child));
        }
    }

    pub fn is_everything(&self) -> bool {
        self.everything
    }

    pub fn is_empty(&self) -> bool {
        !self.everything && self.children.is_empty()
    }

    /// The outermost dirty paths.
    pub fn paths(&self) -> Vec<RepoPathBuf> {
        if self.everything {
            return vec![RepoPathBuf::default()];
        }
        let beneath = |(name, child): (&BString, &Self)| {
            let name = RepoPath::new(name);
            Vec::from_iter(
                child.paths().into_iter().map(|rest| if rest.is_root() { name.to_owned() } else { name.join(rest) }),
            )
        };
        self.children.iter().flat_map(beneath).collect()
    }

    pub(super) fn children(&self) -> &BTreeMap<BString, Self> {
        &self.children
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dirty(paths: &[&str]) -> Dirty {
        let mut dirty = Dirty::default();
        paths.iter().for_each(|path| dirty.insert(RepoPath::new(path)));
        dirty
    }

    #[test]
    fn a_directory_absorbs_its_descendants() {
        assert_eq!(dirty(&["a/b/c", "a", "a/d"]), dirty(&["a"]));
        assert_ne!(dirty(&["a/b"]), dirty(&["a"]));
    }

    #[test]
    fn an_ignore_file_dirties_its_whole_directory() {
        assert_eq!(dirty(&["a/.gitignore"]), dirty(&["a"]));
        assert!(dirty(&[".gitignore"]).is_everything());
    }
}
