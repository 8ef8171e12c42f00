//! The paths that a command was limited to.

use bstr::{BStr, ByteSlice};
use gix::glob::wildmatch;

use super::{database, location::Location, path::RepoPath};

/// None at all means everything.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Selection {
    pub paths: Vec<Location>,
    /// As in git's pathspecs, `*` also matches a slash.
    pub globs: Vec<Location>,
    /// Writes to incidental files count even where no path names them.
    pub has_incidental: bool,
}

impl Selection {
    pub fn of(paths: Vec<Location>) -> Self {
        Self { paths, ..Self::default() }
    }

    /// Everything, and not only what makes a row.
    pub fn with_incidental() -> Self {
        Self { has_incidental: true, ..Self::default() }
    }

    /// Whether a write to the incidental file at `at`, which is selected, counts.
    pub fn takes_incidental(&self, at: &Location) -> bool {
        self.has_incidental
            || !self.globs.is_empty()
            || self.paths.iter().any(|path| !path.is_root() && at.is_within(path))
    }

    pub fn only(at: &Location) -> Self {
        Self::of(vec![at.clone()])
    }

    /// With the other files of each database that it names, since one can change in its log alone.
    pub fn with_logs(&self) -> Self {
        let logs = self.paths.iter().filter(|at| !at.is_root()).flat_map(database::set_of);
        Self { paths: self.paths.iter().cloned().chain(logs).collect(), ..self.clone() }
    }

    pub fn is_everything(&self) -> bool {
        self.paths.is_empty() && self.globs.is_empty()
    }

    pub fn contains(&self, at: &Location) -> bool {
        let matches = |glob: &Location| {
            let is_match = || wildmatch(glob.as_bytes(), at.as_bytes(), wildmatch::Mode::empty());
            glob == at || (glob.is_outside() == at.is_outside() && is_match())
        };
        self.is_everything()
            || self.paths.iter().any(|selected| at.is_within(selected))
            || self.globs.iter().any(matches)
    }

    /// Whether anything beneath the folder `dir` may be selected.
    pub fn reaches(&self, dir: &Location) -> bool {
        let may_match = |glob: &Location| {
            let start = fixed_start(glob);
            start.starts_with(dir.as_bytes()) || dir.as_bytes().starts_with(start)
        };
        self.contains(dir)
            || self.paths.iter().any(|selected| selected.is_within(dir))
            || self.globs.iter().any(may_match)
    }

    /// As [`Self::reaches`], at no cost when everything is selected.
    pub fn reaches_in_project(&self, dir: &RepoPath) -> bool {
        self.is_everything() || self.reaches(&dir.into())
    }

    /// Bytes that every selected path starts with one of.
    pub fn starts(&self) -> Vec<&BStr> {
        if self.is_everything() {
            return vec![BStr::new("")];
        }
        self.paths.iter().map(Location::as_bytes).chain(self.globs.iter().map(fixed_start)).collect()
    }
}

fn fixed_start(glob: &Location) -> &BStr {
    let pattern = glob.as_bytes();
    &pattern[..pattern.find_byteset(b"*?[\\").unwrap_or(pattern.len())]
}
