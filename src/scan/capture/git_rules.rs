//! What git ignores and tracks, in the project and in each repository nested in it.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use bstr::ByteSlice;
use gix::glob::{Pattern, pattern::Case, wildmatch};
use parking_lot::Mutex;

use super::dirty::Dirty;
use crate::{
    model::{RepoPath, RepoPathBuf},
    platform::{
        base::{
            files::{self, Sources},
            fingerprint,
        },
        sys::{file, resources::release_free_memory},
    },
    storage::git::{GitSettings, Repository, Spelling, Tracked},
};

/// Git passes over larger ignore files too.
const MAX_IGNORE_FILE_BYTES: u64 = 100 << 20;

/// One file of ignore patterns.
pub struct IgnoreFile {
    /// The project path of the directory that its patterns start from.
    base: RepoPathBuf,
    location: PathBuf,
    pub text: Vec<u8>,
    /// Parsed on first use, since an unchanged directory needs only the text's fingerprint.
    patterns: OnceLock<Vec<(Pattern, usize)>>,
}

/// The line of an ignore file that decides about a path.
#[derive(Clone, Copy)]
pub struct IgnoreLine<'a> {
    pub file: &'a Path,
    pub number: usize,
    /// It starts with `!`.
    pub takes_back: bool,
}

impl IgnoreFile {
    /// The `.gitignore` in `dir`. Like git, this does not follow a symlink.
    pub fn in_dir(dir: &Path, base: &RepoPath) -> Option<Self> {
        let location = dir.join(".gitignore");
        let (opened, _) = file::open_regular(&location).ok()?;
        let mut text = Vec::with_capacity(4096);
        opened.take(MAX_IGNORE_FILE_BYTES).read_to_end(&mut text).ok()?;
        Some(Self::new(base, location, text))
    }

    fn new(base: &RepoPath, location: PathBuf, text: Vec<u8>) -> Self {
        Self { base: base.to_owned(), location, text, patterns: OnceLock::new() }
    }

    /// The last line that matches `path`.
    pub fn last_match(&self, path: &RepoPath, is_dir: bool, git: &GitRules) -> Option<IgnoreLine<'_>> {
        let parse = || gix::ignore::parse(&self.text, false).map(|(pattern, number, _)| (pattern, number)).collect();
        let path = git.spelling.of(path.below(&self.base));
        let name_start = path.rfind_byte(b'/').map(|slash| slash + 1);
        let matches = |(pattern, _): &&(Pattern, usize)| {
            pattern.matches_repo_relative_path(
                &path,
                name_start,
                Some(is_dir),
                git.case,
                wildmatch::Mode::NO_MATCH_SLASH_LITERAL,
            )
        };
        let (pattern, number) = self.patterns.get_or_init(parse).iter().rev().find(matches)?;
        Some(IgnoreLine { file: &self.location, number: *number, takes_back: pattern.is_negative() })
    }
}

/// The rules that come with one worktree's repository, or with a plain folder's user.
pub struct GitRules {
    top: RepoPathBuf,
    pub repository: Option<Repository>,
    /// `info/exclude` and `core.excludesFile`, where they exist.
    pub exclude_files: [Option<IgnoreFile>; 2],
    pub case: Case,
    pub spelling: Spelling,
    pub fingerprint: u64,
    sources: Sources,
    /// Read on first use, since a project that ignores nothing never needs it.
    tracked: OnceLock<(Option<Tracked>, Sources)>,
}

impl GitRules {
    fn read(root: &Path, top: &RepoPath) -> Self {
        let dir = top.as_listed_in(root);
        let repository = Repository::at(&dir);
        let mut sources = Sources::default();
        let settings = GitSettings::read(&dir, repository.as_ref(), &mut sources);
        let read = |path: &Path| {
            Some(IgnoreFile::new(top, path.to_owned(), files::read_limited(path, MAX_IGNORE_FILE_BYTES).ok()?))
        };
        let exclude_files = settings.exclude_files.map(|path| read(&path?));
        let texts = exclude_files.each_ref().map(|file| file.as_ref().map(|file| &file.text));
        Self {
            fingerprint: fingerprint(&(texts, settings.ignore_case, settings.spelling, repository.is_some())),
            spelling: settings.spelling,
            top: top.to_owned(),
            repository,
            exclude_files,
            case: if settings.ignore_case { Case::Fold } else { Case::Sensitive },
            sources,
            tracked: OnceLock::new(),
        }
    }

    /// Whether git tracks the file at `path`, or any file in the directory there.
    pub fn tracks(&self, path: &RepoPath, is_dir: bool) -> bool {
        let path = &*self.spelling.of(path.below(&self.top));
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
        let repository = Repository::at(&self.top.as_listed_in(root));
        if !index_changed && !self.sources.have_changed() && repository == self.repository {
            return None;
        }
        let fresh = Self::read(root, &self.top);
        if fresh.fingerprint != self.fingerprint {
            dirty.insert(&self.top);
        }
        if let Some((before, _)) = self.tracked.get() {
            match (before, &fresh.tracked.get_or_init(|| fresh.read_tracked()).0) {
                (Some(before), Some(now)) => {
                    for path in before.differences(now) {
                        // The disk may spell such a name otherwise, which only a listing shows.
                        let is_doubtful = self.spelling != Spelling::AsFound && !path.is_ascii();
                        dirty.insert(&if is_doubtful { self.top.clone() } else { self.top.join(path) });
                    }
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
pub struct GitRulesCache(Mutex<BTreeMap<RepoPathBuf, Arc<GitRules>>>);

impl GitRulesCache {
    pub fn at(&self, root: &Path, top: &RepoPath) -> Arc<GitRules> {
        self.0.lock().entry(top.to_owned()).or_insert_with(|| Arc::new(GitRules::read(root, top))).clone()
    }

    /// Whether the innermost repository around `path` tracks it.
    pub fn tracks(&self, path: &RepoPath, is_dir: bool) -> bool {
        let rules = {
            let all = self.0.lock();
            path.parents().rev().find_map(|top| all.get(top)).or(all.get(RepoPath::root())).cloned()
        };
        rules.is_some_and(|rules| rules.tracks(path, is_dir))
    }

    pub fn tops(&self) -> Vec<RepoPathBuf> {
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
