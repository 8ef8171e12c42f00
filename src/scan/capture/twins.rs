//! Files that are secrets because they were copied or renamed from one.

use std::{
    collections::{BTreeMap, VecDeque},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Digest, Location, RepoPath, RepoPathBuf, is_template_name},
    platform::{
        base::{
            clock,
            files::{self, Durability},
        },
        sys::stamp::Stamp,
    },
    storage::timeline::{SecretContents, Timeline},
};

/// So many secrets from outside the project are remembered.
const MAX_OUTSIDE: usize = 512;
/// A larger secret is not looked for under other names.
pub const MAX_COMPARED_BYTES: u64 = 1 << 20;

/// The untracked secrets that earlier captures saw. No look at the disk can tell this again, so it is no cache.
#[derive(Default, Serialize, Deserialize)]
pub struct KnownSecrets {
    named: BTreeMap<RepoPathBuf, Stamp>,
    /// An edit leaves most of the secret in them, and one that is deleted may come back. So their names stay those of secrets.
    twins: BTreeMap<RepoPathBuf, Stamp>,
    /// Those that calls have named, the latest last. One that has gone may live on anywhere under another name.
    outside: VecDeque<(Location, Stamp)>,
    /// A call may change a secret after it has copied it.
    #[serde(skip)]
    pub contents: SecretContents,
    /// When the usual places in the home directory were last looked at.
    home_seen: Option<Timestamp>,
    #[serde(skip)]
    has_changed: bool,
    /// That of the file when it was last read or written.
    #[serde(skip)]
    stamp: Option<Stamp>,
}

/// Tells twins during one capture.
pub struct TwinFinder<'a> {
    root: &'a Path,
    known: &'a KnownSecrets,
    /// Each secret's size now, which is asked only if a file is read.
    sizes: OnceLock<Vec<(u64, PathBuf)>>,
}

impl KnownSecrets {
    /// Takes up what other processes have come to know.
    pub fn refresh(&mut self, timeline: &Timeline) {
        let file = timeline.secrets_file();
        let stamp = Stamp::at(&file);
        if stamp != self.stamp {
            *self = Self { stamp, ..files::read_packed(&file).ok().flatten().unwrap_or_default() };
        }
        self.contents.refresh(&timeline.store);
    }

    /// The timeline must be locked.
    pub fn save(&mut self, timeline: &Timeline) -> Result<()> {
        self.contents.save(&timeline.store)?;
        if std::mem::take(&mut self.has_changed) {
            let file = timeline.secrets_file();
            files::write_packed(&file, self, Durability::Cached)?;
            self.stamp = Stamp::at(&file);
        }
        Ok(())
    }

    pub(super) fn note(&mut self, root: &Path, path: RepoPathBuf, stamp: Stamp) {
        if self.named.get(&path) != Some(&stamp) {
            self.note_content(&path.as_listed_in(root));
            self.named.insert(path, stamp);
        }
    }

    fn note_content(&mut self, file: &Path) {
        self.has_changed = true;
        if let Some(bytes) = files::read_limited(file, MAX_COMPARED_BYTES).ok().filter(|bytes| may_be_secret(bytes)) {
            self.contents.add(&bytes);
        }
    }

    /// Has copies of these files, and the files themselves under any name, taken for secrets.
    pub fn note_outside(&mut self, root: &Path, secrets: Vec<(Location, Stamp)>) {
        for (at, stamp) in secrets {
            let count = self.outside.len();
            self.outside.retain(|(known, then)| (known, then.identity()) != (&at, stamp.identity()));
            if self.outside.len() == count {
                self.note_content(&at.on_disk(root).unwrap_or_default());
            }
            self.outside.push_back((at, stamp));
        }
        self.outside.drain(..self.outside.len().saturating_sub(MAX_OUTSIDE));
    }

    pub fn outside(&self) -> impl Iterator<Item = &(Location, Stamp)> {
        self.outside.iter()
    }

    /// Says yes once an hour.
    pub fn is_time_to_look_at_home(&mut self) -> bool {
        let is_time = self.home_seen.is_none_or(|then| clock::now().duration_since(then).as_hours() != 0);
        if is_time {
            (self.home_seen, self.has_changed) = (Some(clock::now()), true);
        }
        is_time
    }

    /// Takes in the `twins` that a capture found, and forgets what has gone by now.
    pub(super) fn update(&mut self, root: &Path, twins: Vec<(RepoPathBuf, Stamp)>) {
        for (path, stamp) in twins {
            if self.twins.get(&path) != Some(&stamp) {
                self.note_content(&path.as_listed_in(root));
                self.twins.insert(path, stamp);
            }
        }
        self.named.retain(|path, _| path.as_listed_in(root).symlink_metadata().is_ok());
    }

    pub(super) fn finder<'a>(&'a self, root: &'a Path) -> TwinFinder<'a> {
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
        let was_its_content = || self.known.contents.has(stamp.size, || Some(Digest::of(bytes)));
        // A secret often begins as a copy of its template.
        may_be_secret(bytes)
            && !is_template_name(path)
            && (self.known.twins.contains_key(path) || was_renamed() || was_copied() || was_its_content())
    }
}

/// Tools leave `{}` in their files until somebody logs in, and many other files hold just that.
pub fn may_be_secret(bytes: &[u8]) -> bool {
    bytes.iter().any(|byte| !byte.is_ascii_whitespace() && !b"{}[]".contains(byte))
}
