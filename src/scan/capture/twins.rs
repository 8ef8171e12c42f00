//! Files that are secrets because they were copied or renamed from one.

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use serde::{Deserialize, Serialize};

use crate::{
    model::{Location, RepoPath, RepoPathBuf, is_template_name},
    platform::{base::files, sys::stamp::Stamp},
};

/// So many secrets from outside the project are remembered.
const MAX_OUTSIDE: usize = 256;

/// The untracked secrets that earlier captures saw.
#[derive(Default, Serialize, Deserialize)]
pub struct KnownSecrets {
    named: BTreeMap<RepoPathBuf, Stamp>,
    /// An edit leaves most of the secret in them, and one that is deleted may come back. So their names stay those of secrets.
    twins: BTreeMap<RepoPathBuf, Stamp>,
    /// Those that calls have named, the latest last. One that has gone may live on anywhere under another name.
    outside: VecDeque<(Location, Stamp)>,
}

/// Tells twins during one capture.
pub struct TwinFinder<'a> {
    root: &'a Path,
    known: &'a KnownSecrets,
    /// Each secret's size now, which is asked only if a file is read.
    sizes: OnceLock<Vec<(u64, PathBuf)>>,
}

impl KnownSecrets {
    pub fn note(&mut self, path: RepoPathBuf, stamp: Stamp) {
        self.named.insert(path, stamp);
    }

    /// Says whether it is new.
    pub(super) fn note_outside(&mut self, at: Location, stamp: Stamp) -> bool {
        let count = self.outside.len();
        self.outside.retain(|(known, then)| (known, then.identity()) != (&at, stamp.identity()));
        let is_new = self.outside.len() == count;
        self.outside.push_back((at, stamp));
        self.outside.drain(..self.outside.len().saturating_sub(MAX_OUTSIDE));
        is_new
    }

    pub(super) fn outside(&self) -> impl Iterator<Item = &(Location, Stamp)> {
        self.outside.iter()
    }

    /// Takes in the `twins` that a capture found, and forgets what has gone by now.
    pub fn update(&mut self, root: &Path, twins: Vec<(RepoPathBuf, Stamp)>) {
        self.twins.extend(twins);
        self.named.retain(|path, _| path.as_listed_in(root).exists());
    }

    pub fn finder<'a>(&'a self, root: &'a Path) -> TwinFinder<'a> {
        TwinFinder { root, known: self, sizes: OnceLock::new() }
    }

    fn all(&self) -> impl Iterator<Item = (&RepoPathBuf, &Stamp)> {
        self.named.iter().chain(&self.twins)
    }
}

impl TwinFinder<'_> {
    /// Whether the file at `path` has come from a secret. It holds `bytes`.
    pub fn is_twin(&self, path: &RepoPath, stamp: Stamp, bytes: &[u8]) -> bool {
        let others = || self.known.all().filter(|(other, _)| ***other != *path);
        let stamps = || others().map(|(_, then)| then).chain(self.known.outside().map(|(_, then)| then));
        let was_renamed = || stamps().any(|then| then.identity() == stamp.identity());
        let was_copied = || {
            let size_of = |file: PathBuf| Some((Stamp::at(&file)?.size, file));
            let inside = self.known.all().map(|(it, _)| it.as_listed_in(self.root));
            let outside = self.known.outside().filter_map(|(at, _)| at.on_disk(self.root).ok());
            let sizes = self.sizes.get_or_init(|| inside.chain(outside).filter_map(size_of).collect());
            let mut alike =
                sizes.iter().filter(|(size, file)| *size == stamp.size && *file != path.as_listed_in(self.root));
            alike.any(|(size, file)| files::read_limited(file, *size).is_ok_and(|it| it == bytes))
        };
        // A secret often begins as a copy of its template.
        !bytes.trim_ascii().is_empty()
            && !is_template_name(path)
            && (self.known.twins.contains_key(path) || was_renamed() || was_copied())
    }
}
