//! From the disk to trees: the rules, the scratch index, and the scan that keeps it true.
//!
//! A capture walks where the [`Dirty`] set points, reads the files whose stamp changed, and rewrites
//! the trees above them. It knows nothing of refs or of why it was asked.

mod arrivals;
mod classes;
mod dirty;
mod git_rules;
mod index;
mod names;
mod observer;
mod patterns;
mod read;
mod rules;
mod runaway;

mod trees;
mod twins;
mod walk;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use anyhow::Result;
use parking_lot::Mutex;

pub use self::{
    arrivals::{Arrival, existed_by},
    classes::{Classes, is_proved_output},
    dirty::Dirty,
    index::{Index, Skipped},
    names::{UNFINISHED_SUFFIX, is_restore_temporary, is_safe_to_write, restore_temporary_name},
    observer::{Observer, Unobserved},
    runaway::{Leeway, runaway_warning},
    twins::{MAX_COMPARED_BYTES, may_be_secret},
};
use self::{git_rules::GitRulesCache, read::Reader, rules::Rules, twins::KnownSecrets, walk::Walk};
use crate::{
    model::{Layer, Oid, RepoPath, RepoPathBuf, SkipReason, State},
    platform::{
        base::on_all_cores,
        sys::{file_clock, metadata, stamp::Stamp},
    },
    storage::{databases::Image, objects::Sink, settings::Settings},
};

/// An index of about 5,000 files, which takes longer to read than threads take to start.
const LARGE_INDEX_BYTES: u64 = 400 << 10;

/// One project's scratch index, with the rules that shape it.
pub struct Scanner {
    root: PathBuf,
    rules: Rules,
    git_rules: GitRulesCache,
    /// Until one walk has seen everything, no dirty set can be trusted to be complete.
    has_walked_everything: bool,
    pub leeway: Leeway,
    /// The index is not as it was loaded or saved.
    pub has_unsaved_changes: bool,
    pub index: Index,
    pub secrets: KnownSecrets,
    /// The files that have been read and may be parts of databases, until the rescue scan has taken them.
    pub database_files: Vec<RepoPathBuf>,
}

pub struct Captured {
    /// Its `ignored` tree is empty until [`Scanner::write_ignored`] fills it in.
    pub state: State,
    pub files_read: usize,
    /// Where it looked.
    pub dirty: Dirty,
    pub arrivals: Vec<Arrival>,
    /// When the disk was last looked at before this capture, on the clock of file times.
    pub previous_look: i64,
}

impl Scanner {
    /// `own_dir` is where wipsnap keeps its stores, which are never captured.
    pub fn new(root: &Path, own_dir: &Path, settings: &Settings, index: Index) -> Self {
        Self {
            root: root.to_owned(),
            rules: Rules::new(root, own_dir, settings),
            git_rules: GitRulesCache::default(),
            has_walked_everything: false,
            leeway: Leeway::default(),
            has_unsaved_changes: false,
            index,
            secrets: KnownSecrets::default(),
            database_files: Vec::new(),
        }
    }

    /// Goes on from the index that is saved at `path`.
    pub fn with_index_at(mut self, path: &Path) -> Result<Self> {
        if Stamp::at(path).is_none_or(|it| it.size < LARGE_INDEX_BYTES) {
            return Ok(Self { index: Index::load(path), ..self });
        }
        // A walk would otherwise start by waiting for git's index, on one core.
        let read_gits_index = || self.git_rules.at(&self.root, RepoPath::root()).tracks(RepoPath::root(), true);
        (self.index, _) = on_all_cores(|| rayon::join(|| Index::load(path), read_gits_index))?;
        Ok(self)
    }

    /// Brings the index up to date with the disk. After an error, the index must be dropped: it may
    /// name objects that were never stored.
    pub fn capture(&mut self, mut dirty: Dirty, sink: &dyn Sink, observer: &dyn Observer) -> Result<Captured> {
        if !self.has_walked_everything {
            dirty = Dirty::everything();
        }
        self.add_unseen_changes(&mut dirty);

        let (mut files_read, mut arrivals) = (0, Vec::new());
        let previous_look = self.index.walked_at - file_clock::FILE_TIME_LAG;
        if !dirty.is_empty() {
            let findings = self.walk(&dirty, observer)?;
            arrivals = findings.arrivals;
            if findings.found_new_hard_link && !dirty.is_everything() {
                // The file's other names got no event, and only a look at everything finds them.
                arrivals.extend(self.walk(&Dirty::everything(), observer)?.arrivals);
            }
            self.has_walked_everything = true;
        }
        if self.index.root.is_touched() {
            self.has_unsaved_changes = true;
            runaway::contain(&mut self.index.root, &self.rules.settings, self.leeway, &self.git_rules)?;
            files_read = self.read_stale(&[], sink, observer)?;
        }
        Ok(Captured { state: self.write_trees(sink)?, dirty, files_read, arrivals, previous_look })
    }

    /// Has the last capture take these for the contents of files that it has.
    pub fn substitute(&mut self, files: &[(RepoPathBuf, Image)], sink: &dyn Sink) -> Result<State> {
        files.iter().for_each(|(path, _)| self.index.mark_stale(path));
        self.has_unsaved_changes = true;
        self.read_stale(files, sink, &Unobserved)?;
        self.write_trees(sink)
    }

    fn read_stale(
        &mut self,
        substitutes: &[(RepoPathBuf, Image)],
        sink: &dyn Sink,
        observer: &dyn Observer,
    ) -> Result<usize> {
        let Self { root, rules, git_rules, index, secrets, .. } = self;
        let database_files = Mutex::default();
        let reader = Reader { root, rules, git_rules, sink, substitutes, database_files: &database_files };
        let count = reader.read_stale(&mut index.root, secrets, observer)?;
        self.database_files = database_files.into_inner();
        Ok(count)
    }

    fn write_trees(&mut self, sink: &dyn Sink) -> Result<State> {
        let [files, marks] = [Layer::Files, Layer::Marks].map(|layer| trees::write(&mut self.index.root, layer, sink));
        Ok(State { files: files?, marks: marks?, ignored: Oid::empty_tree(sink.hash()), record: None })
    }

    /// Completes a captured state. This waits until a snapshot is certain, so that a build that
    /// only churns ignored files writes nothing.
    pub fn write_ignored(&mut self, state: State, sink: &dyn Sink) -> Result<State> {
        Ok(State { ignored: trees::write(&mut self.index.root, Layer::Ignored, sink)?, ..state })
    }

    /// Saves the index at `path` for the next process, if it has changed.
    pub fn save_index(&mut self, path: &Path) -> Result<()> {
        if !std::mem::take(&mut self.has_unsaved_changes) {
            return Ok(());
        }
        read::trust_unchanged(&self.root, &mut self.index.root);
        self.index.save(path)
    }

    /// The skips in the last capture that the user should hear of.
    pub fn notable_skips(&mut self) -> Vec<Skipped> {
        let mut runaway_folders = HashSet::new();
        let notable = |skipped: Skipped| match skipped.reason {
            // Tens of thousands of files are told of as their folder.
            SkipReason::Runaway if !skipped.is_dir => {
                let path = skipped.path.parent().to_owned();
                runaway_folders.insert(path.clone()).then_some(Skipped { path, is_dir: true, ..skipped })
            }
            reason => (!reason.is_quiet()).then_some(skipped),
        };
        self.index.marked_skipped().into_iter().filter_map(notable).collect()
    }

    pub fn has_walked_everything(&self) -> bool {
        self.has_walked_everything
    }

    /// Whether its name or a setting makes the file at `path` a secret.
    pub fn is_secret(&self, path: &RepoPath) -> bool {
        self.rules.is_secret(path, false)
    }

    /// Has copies of the file at `path` taken for secrets if it is one by its name, though no capture goes there.
    pub fn note_if_secret(&mut self, path: &RepoPath, stamp: Stamp) {
        if stamp.is_regular() && self.is_secret(path) && !self.git_rules.tracks(path, false) {
            self.secrets.note(&self.root, path.to_owned(), stamp);
        }
    }

    /// The project paths of the repositories nested in it.
    pub fn nested_repositories(&self) -> Vec<RepoPathBuf> {
        self.git_rules.tops().into_iter().filter(|top| !top.is_empty()).collect()
    }

    /// Adds what changes without a file event in the project: git's index and configuration, and
    /// files that were written through another hard link.
    pub fn add_unseen_changes(&mut self, dirty: &mut Dirty) {
        self.git_rules.refresh(&self.root, dirty);
        if dirty.is_everything() {
            return;
        }
        for path in &self.index.hard_links {
            let on_disk = metadata::of_entry(&path.as_listed_in(&self.root)).ok();
            if !self.index.is_settled(path, on_disk.as_ref().map(Stamp::of)) {
                dirty.insert(path);
            }
        }
    }

    fn walk(&mut self, dirty: &Dirty, observer: &dyn Observer) -> Result<walk::Findings> {
        let started = file_clock::real_nanos();
        let walk = Walk::new(&self.root, &self.rules, &self.git_rules, observer, self.index.walked_at);
        let findings = walk.run(&mut self.index, dirty)?;
        self.index.walked_at = started;
        Ok(findings)
    }
}

/// Says whether a file's path makes it a secret in the project at `root`.
pub fn secret_paths(root: &Path, own_dir: &Path, settings: &Settings) -> impl Fn(&RepoPath) -> bool + use<> {
    let rules = Rules::new(root, own_dir, settings);
    move |path| rules.is_secret(path, false) || path.parents().any(|dir| rules.is_secret(dir, true))
}

/// Whether a capture of the project at `root` would take in the directory `dir`.
pub fn captures_dir(root: &Path, own_dir: &Path, settings: &Settings, dir: &RepoPath) -> bool {
    let (rules, git_rules) = (Rules::new(root, own_dir, settings), GitRulesCache::default());
    Walk::new(root, &rules, &git_rules, &Unobserved, 0).reaches(dir)
}
