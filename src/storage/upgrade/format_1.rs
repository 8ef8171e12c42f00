//! A timeline's records in a rescue store of format 1. These types were stored, so their order is format.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use bstr::BString;
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    model::{
        self, Digest, GitItem, GitPart, Location, NoCopyReason, Oid, OutsidePath, RepoPath, RepoPathBuf, SkipReason,
        Stash, StoredCopy,
    },
    platform::{
        base::{error::is_damage, files},
        sys::stamp::Stamp,
    },
};

pub struct Records {
    /// The files as they were last seen.
    pub catalogue: BTreeMap<StoredPath, Kept>,
    pub notes: Notes,
    /// Oldest first.
    pub looks: Vec<Look>,
}

/// One that starts with a slash is outside the project.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct StoredPath(BString);

#[derive(Default, Deserialize)]
pub struct Notes {
    pub repositories: Vec<GitState>,
    _linked: BTreeMap<(u64, u64, i64), StoredPath>,
    _due: Option<(u64, String)>,
    /// What git had at snapshots before this one is not known.
    pub known_since: u64,
}

/// What one scan found to have changed.
#[derive(Deserialize)]
pub struct Look {
    /// The number of the first snapshot after it.
    pub step: u64,
    _time: Timestamp,
    /// That snapshot followed at once.
    pub is_at_step: bool,
    pub files: Vec<Turnover>,
    pub git: Vec<GitTurnover>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Kept {
    pub stamp: Stamp,
    pub reason: Option<SkipReason>,
    pub backing: Backing,
    pub born: i64,
    /// The number of the first snapshot after this version was seen.
    pub step: u64,
    _seen: Timestamp,
    pub is_racy: bool,
}

#[derive(Clone, Copy, Deserialize)]
pub enum Backing {
    Folder,
    Stored(Digest),
    Encrypted(Digest),
    Parked,
    InGit(Oid),
    Missing(NoCopyReason),
}

#[derive(Deserialize)]
pub struct Turnover {
    pub path: StoredPath,
    pub before: Option<Kept>,
    pub after: Option<Kept>,
    pub fate: Fate,
    pub is_scratch: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum Fate {
    Changed,
    Moved,
    Edited,
    Replaced,
    Remade,
    Deleted,
}

#[derive(Deserialize)]
pub struct GitTurnover {
    pub place: GitPlace,
    pub former_index: Option<Digest>,
    dropped: Vec<Dropped>,
}

#[derive(Deserialize)]
enum Dropped {
    Repository(Box<GitState>),
    Ref { name: BString, tip: Oid },
    Stash(Stash),
    Staged { path: RepoPathBuf, blob: Oid, is_executable: bool, committed: Option<Oid> },
}

#[derive(Deserialize)]
pub struct GitPlace {
    pub top: RepoPathBuf,
    git_dir: StoredPath,
    common_dir: StoredPath,
}

#[derive(Deserialize)]
pub struct GitState {
    place: GitPlace,
    pointer: Option<BString>,
    entries: BTreeMap<RepoPathBuf, (Stamp, Option<Digest>)>,
    mirrored: BTreeMap<BString, Stamp>,
    branch: Option<BString>,
    head: Option<Oid>,
    refs: BTreeMap<BString, Oid>,
    stashes: Vec<Stash>,
    has_own_work: bool,
    gap: Option<NoCopyReason>,
    read_at: i64,
}

impl Records {
    pub fn read(folder: &Path) -> Result<Self> {
        let numbers = |file: &Path| {
            let (step, number) = file.file_stem()?.to_str()?.split_once('-')?;
            Option::zip(step.parse::<u64>().ok(), number.parse::<u64>().ok())
        };
        let mut files = files::children_for_certain(&folder.join("looks"))?;
        files.retain(|file| numbers(file).is_some());
        files.sort_by_cached_key(|file| numbers(file));
        Ok(Self {
            catalogue: read_if_sound(&folder.join("catalogue"))?.unwrap_or_default(),
            notes: read_if_sound(&folder.join("notes"))?.unwrap_or_default(),
            looks: files.iter().filter_map(|file| read_if_sound(file).transpose()).collect::<Result<_>>()?,
        })
    }

    /// The looks that came after the snapshot `first` and before the snapshot `last`.
    pub fn looks_between(&self, first: u64, last: u64) -> &[Look] {
        let [start, end] = [first, last].map(|sequence| self.looks.partition_point(|look| look.step <= sequence));
        &self.looks[start.min(end)..end]
    }
}

/// Format 1 could not read a damaged record either.
fn read_if_sound<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    files::read_packed(file).or_else(|error| if is_damage(&error) { Ok(None) } else { Err(error) })
}

impl StoredPath {
    pub fn location(&self) -> Location {
        if self.0.starts_with(b"/") {
            Location::Outside(OutsidePath::new(&self.0))
        } else {
            RepoPath::new(&self.0).into()
        }
    }
}

impl Fate {
    /// Whether format 1 showed it in a row.
    pub fn is_notable(self) -> bool {
        !matches!(self, Self::Changed | Self::Moved)
    }
}

impl GitTurnover {
    pub fn dropped(&self) -> impl Iterator<Item = GitItem> {
        self.dropped.iter().map(|dropped| {
            let part = match *dropped {
                Dropped::Repository(ref state) => GitPart::Repository(state.converted().into()),
                Dropped::Ref { ref name, tip } => GitPart::Ref { name: name.clone(), tip },
                Dropped::Stash(ref stash) => GitPart::Stash(stash.clone()),
                Dropped::Staged { ref path, blob, is_executable, committed } => {
                    GitPart::Staged { path: path.clone(), blob, is_executable, committed }
                }
            };
            GitItem { place: self.place.converted(), part }
        })
    }
}

impl GitPlace {
    fn converted(&self) -> model::GitPlace {
        model::GitPlace {
            top: self.top.clone(),
            git_dir: self.git_dir.location(),
            common_dir: self.common_dir.location(),
        }
    }
}

impl GitState {
    pub fn converted(&self) -> model::GitState {
        model::GitState {
            place: self.place.converted(),
            pointer: self.pointer.clone(),
            entries: self
                .entries
                .iter()
                .map(|(path, (stamp, digest))| (path.clone(), (*stamp, digest.map(StoredCopy::plain))))
                .collect(),
            mirrored: self.mirrored.clone(),
            packs: None,
            rewritten: BTreeMap::new(),
            branch: self.branch.clone(),
            head: self.head,
            refs: self.refs.clone(),
            stashes: self.stashes.clone(),
            has_own_work: self.has_own_work,
            gap: self.gap,
            read_at: self.read_at,
        }
    }
}
