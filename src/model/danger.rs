//! What a call that is about to run may destroy.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::platform::base::paths;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Danger {
    /// Absolute. A folder stands for what is in it.
    #[serde(with = "paths::serde_path")]
    pub path: PathBuf,
    pub harm: Harm,
    pub extent: Extent,
    pub certainty: Certainty,
}

/// How sure the harm is for each entry that a danger covers. All of them are saved, whichever it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Certainty {
    Certain,
    /// Git leaves the others alone, unless they are in its way.
    IfTracked,
    /// The command has patterns for some that it leaves alone.
    UnlessExcluded,
    /// As when one folder is copied over another, or a path is only partly known. This never stops a call.
    Possible,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Harm {
    /// Its name is taken away or given to another file, and its bytes are left alone.
    Remove,
    /// Its content is replaced in place.
    Write,
    /// A part of it is changed in place.
    Edit,
    /// It goes on to exist at this path.
    Move(#[serde(with = "paths::serde_path")] PathBuf),
}

/// How much of a folder is meant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Extent {
    All,
    /// Entries whose name matches this glob, and whatever is beneath them.
    Named(BString),
    /// All but what git ignores.
    Unignored,
    /// Something in it that could not be worked out.
    Unknown,
}

impl Danger {
    pub fn new(path: PathBuf, harm: Harm) -> Self {
        Self { path, harm, extent: Extent::All, certainty: Certainty::Certain }
    }

    pub fn possible(path: PathBuf, harm: Harm) -> Self {
        Self { certainty: Certainty::Possible, ..Self::new(path, harm) }
    }

    /// Whether nothing more is known than that it might lose its name.
    pub fn is_a_guess(&self) -> bool {
        self.harm == Harm::Remove && self.certainty == Certainty::Possible
    }

    pub fn is_likely_to_destroy(&self) -> bool {
        matches!(self.harm, Harm::Remove | Harm::Write) && self.certainty != Certainty::Possible
    }

    /// Whether it may reach the entry at `path`.
    pub fn covers(&self, path: &Path) -> bool {
        let is_match = |glob: &BString, name: &OsStr| {
            gix::glob::wildmatch(glob.as_ref(), name.as_encoded_bytes().into(), gix::glob::wildmatch::Mode::IGNORE_CASE)
        };
        path.strip_prefix(&self.path).is_ok_and(|below| match &self.extent {
            Extent::Named(glob) => self.path.file_name().into_iter().chain(below).any(|name| is_match(glob, name)),
            _ => true,
        })
    }
}
