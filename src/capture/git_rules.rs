//! What git ignores and tracks, in the project and in each repository nested in it.

use std::{
    collections::BTreeMap,
    io::Read,
    path::Path,
    sync::{Arc, OnceLock},
};

use bstr::{BStr, BString, ByteSlice};
use gix::glob::{Pattern, pattern::Case, wildmatch};
use parking_lot::Mutex;

use super::{Dirty, rules::fingerprint};
use crate::{
    base::{
        files::{self, Sources},
        paths,
        system::release_free_memory,
    },
    project::{IgnoreSettings, Repository, Tracked},
};

/// Git passes over larger ignore files too.
const MAX_IGNORE_FILE_BYTES: u64 = 100 << 20;

/// One file of ignore patterns.
pub struct IgnoreFile {
    /// The project path of the directory that its patterns start from.
    base: BString,
    pub text: Vec<u8>,
    /// Parsed on first use, since an unchanged directory needs only the text's fingerprint.
    patterns: OnceLock<Vec<Pattern>>,
}

impl IgnoreFile {
    /// The `.gitignore` in `dir`. Like git, this does not follow a symlink.
    pub fn in_dir(dir: &Path, base: &BStr) -> Option<Self> {
        let (file, _) = files::open_regular(&dir.join(".gitignore")).ok()?;
        let mut text = Vec::with_capacity(4096);
        file.take(MAX_IGNORE_FILE_BYTES).read_to_end(&mut text).ok()?;
        Some(Self::new(base, text))
    }

    fn new(base: &BStr, text: Vec<u8>) -> Self {
        Self { base: base.to_owned(), text, patterns: OnceLock::new() }
    }

    /// Whether the last pattern that matches `path` ignores it. `None` if none matches.
    pub fn ignores(&self, path: &[u8], is_dir: bool, case: Case) -> Option<bool> {
        let patterns =
            self.patterns.get_or_init(|| gix::ignore::parse(&self.text, false).map(|(pattern, ..)| pattern).collect());
        let path = below(&self.base, path).as_bstr();
        let name_start = path.rfind_byte(b'/').map(|slash| slash + 1);
        let matches = |pattern: &&Pattern| {
            pattern.matches_repo_relative_path(
                path,
                name_start,
                Some(is_dir),
                case,
                wildmatch::Mode::NO_MATCH_SLASH_LITERAL,
            )
        };
        patterns.iter().rev().find(matches).map(|pattern| !pattern.is_negative())
    }
}

/// The rules that come with one worktree's repository, or with a plain folder's user.
pub struct GitRules {
    top: BString,
    pub repository: Option<Repository>,
    /// `info/exclude` and `core.excludesFile`, where they exist.
    pub exclude_files: [Option<IgnoreFile>; 2],
    pub case: Case,
    pub fingerprint: u64,
    sources: Sources,
    /// Read on first use, since a project that ignores nothing never needs it.
    tracked: OnceLock<(Option<Tracked>, Sources)>,
}

impl GitRules {
    fn read(root: &Path, top: &BStr) -> Self {
        let dir = paths::on_disk(root, top);
        let repository = Repository::at(&dir);
        let mut sources = Sources::default();
        let settings = IgnoreSettings::read(&dir, repository.as_ref(), &mut sources);
        let read = |path: &Path| Some(IgnoreFile::new(top, files::read_limited(path, MAX_IGNORE_FILE_BYTES).ok()?));
        let exclude_files = settings.exclude_files.map(|path| read(&path?));
        let texts = exclude_files.each_ref().map(|file| file.as_ref().map(|file| &file.text));
        Self {
            fingerprint: fingerprint(&(texts, settings.ignore_case, repository.is_some())),
            top: top.to_owned(),
            repository,
            exclude_files,
            case: if settings.ignore_case { Case::Fold } else { Case::Sensitive },
            sources,
            tracked: OnceLock::new(),
        }
    }

    /// Whether git tracks the file at `path`, or any file in the directory there.
    pub fn tracks(&self, path: &[u8], is_dir: bool) -> bool {
        let path = below(&self.top, path);
        let tracked = self.tracked.get_or_init(|| self.read_tracked()).0.as_ref();
        tracked.is_some_and(|tracked| if is_dir { tracked.contains_within(path) } else { tracked.contains(path) })
    }

    fn read_tracked(&self) -> (Option<Tracked>, Sources) {
        let mut sources = Sources::default();
        let Some(repository) = &self.repository else { return (None, sources) };
        sources.note(&repository.git_dir.join("index"));
        (Tracked::read(repository), sources)
    }

    /// The rules as they are now if they have changed, marking what the change may affect as dirty.
    fn refreshed(&self, root: &Path, dirty: &mut Dirty) -> Option<Self> {
        let index_changed = self.tracked.get().is_some_and(|(_, sources)| sources.have_changed());
        let repository = Repository::at(&paths::on_disk(root, &self.top));
        if !index_changed && !self.sources.have_changed() && repository == self.repository {
            return None;
        }
        let fresh = Self::read(root, self.top.as_bstr());
        if fresh.fingerprint != self.fingerprint {
            dirty.insert(&self.top);
        }
        if let Some((before, _)) = self.tracked.get() {
            match (before, &fresh.tracked.get_or_init(|| fresh.read_tracked()).0) {
                (Some(before), Some(now)) => {
                    before.differences(now).into_iter().for_each(|path| dirty.insert(&paths::join(&self.top, path)))
                }
                (None, None) => {}
                _ => dirty.insert(&self.top),
            }
            release_free_memory();
        }
        Some(fresh)
    }
}

/// The rules of every worktree that a walk has come to, by the project path of its top.
#[derive(Default)]
pub struct GitRulesCache(Mutex<BTreeMap<BString, Arc<GitRules>>>);

impl GitRulesCache {
    pub fn at(&self, root: &Path, top: &BStr) -> Arc<GitRules> {
        self.0.lock().entry(top.to_owned()).or_insert_with(|| Arc::new(GitRules::read(root, top))).clone()
    }

    /// Whether the innermost repository around `path` tracks it.
    pub fn tracks(&self, path: &[u8], is_dir: bool) -> bool {
        let rules = {
            let all = self.0.lock();
            paths::parents(path).rev().find_map(|top| all.get(top)).or(all.get(BStr::new(""))).cloned()
        };
        rules.is_some_and(|rules| rules.tracks(path, is_dir))
    }

    pub fn tops(&self) -> Vec<BString> {
        self.0.lock().keys().cloned().collect()
    }

    pub fn refresh(&mut self, root: &Path, dirty: &mut Dirty) {
        self.0.get_mut().retain(|top, rules| {
            if let Some(fresh) = rules.refreshed(root, dirty) {
                *rules = Arc::new(fresh);
            }
            top.is_empty() || rules.repository.is_some()
        });
    }
}

/// `path`, which lies beneath `dir`, as seen from there.
fn below<'a>(dir: &[u8], path: &'a [u8]) -> &'a [u8] {
    if dir.is_empty() { path } else { path.get(dir.len() + 1..).unwrap_or_default() }
}
