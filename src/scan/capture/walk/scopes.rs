//! Working out which rules hold inside each directory that a walk enters.

use std::path::Path;

use anyhow::Result;

use super::Walk;
use crate::{
    model::{RepoPath, SkipReason},
    platform::base::fingerprint,
    scan::capture::{
        classes::JUNK_MARKERS,
        git_rules::IgnoreFile,
        names::EntryKind,
        rules::{IgnoreChain, Ruling, Scope, log_left_out},
    },
    storage::{git::Repository, settings::PROJECT_SETTINGS_FILE},
};

/// The bits of a directory's `rule_sources`.
pub(super) mod source {
    pub const GITIGNORE: u8 = 1;
    pub const REPOSITORY: u8 = 1 << 1;
    pub const EXCLUDE_FILES: [u8; 2] = [1 << 2, 1 << 3];
    pub const SETTINGS: u8 = 1 << 4;
    /// Apart from `REPOSITORY`, because a `.git` is there a moment before it is a repository.
    pub const DOT_GIT: u8 = 1 << 5;
}

impl Walk<'_> {
    /// Whether a walk would come to the directory `target` and take in its files.
    pub fn reaches(&self, target: &RepoPath) -> bool {
        self.reaches_from(RepoPath::root(), &self.root_scope(), target)
    }

    fn reaches_from(&self, dir: &RepoPath, outer: &Scope, target: &RepoPath) -> bool {
        let on_disk = dir.as_listed_in(self.root);
        let mut chain = None;
        let Ok((scope, _)) =
            self.enter(dir, &on_disk, outer, outer.inherited, |name| on_disk.join(name).exists(), &mut chain)
        else {
            return false;
        };
        let Some(next) = target.parents().chain([target]).find(|path| path.len() > dir.len()) else {
            return true;
        };
        match self.rules.judge(&scope, next, EntryKind::Dir) {
            Ruling::Skip(_) => false,
            Ruling::Tracked(reason) | Ruling::HoldsExceptions(reason) => {
                self.reaches_from(next, &Scope { inherited: Some(reason), ..scope }, target)
            }
            Ruling::Capture | Ruling::Included => self.reaches_from(next, &scope, target),
        }
    }

    pub(super) fn root_scope(&self) -> Scope<'static> {
        Scope {
            git: self.git_rules.at(self.root, RepoPath::root()),
            ignore_files: None,
            inherited: None,
            fingerprint: self.rules.fingerprint,
        }
    }

    /// Works out the rules inside a directory that `has` certain names, and which files they came
    /// from. Fails if the directory turns out to be one to leave out.
    pub(super) fn enter<'s>(
        &self,
        path: &RepoPath,
        on_disk: &Path,
        outer: &Scope<'s>,
        inherited: Option<SkipReason>,
        has: impl Fn(&str) -> bool,
        chain: &'s mut Option<IgnoreChain<'s>>,
    ) -> Result<(Scope<'s>, u8), SkipReason> {
        let mut scope = Scope { inherited, ..outer.clone() };
        let mut sources = if has(".git") { source::DOT_GIT } else { 0 };
        let is_root = path.is_root();
        let nested = if !is_root && has(".git") { Repository::at(on_disk) } else { None };
        if nested.as_ref().is_some_and(Repository::is_linked_worktree) {
            log_left_out(path, "it is a worktree, with a timeline of its own");
            return Err(SkipReason::Ignored);
        }
        if is_root || nested.is_some() {
            // A submodule that an outer rule happens to match is still a project of its own.
            let inherited = inherited.filter(|_| !outer.git.tracks(path, true));
            scope = Scope { git: self.git_rules.at(self.root, path), ignore_files: None, inherited, ..scope };
            sources |= if scope.git.repository.is_some() { source::REPOSITORY } else { 0 };
            for (file, bit) in scope.git.exclude_files.iter().zip(source::EXCLUDE_FILES) {
                sources |= if file.is_some() { bit } else { 0 };
            }
        } else if JUNK_MARKERS.into_iter().any(&has) {
            if !self.rules.has_exceptions_within(outer, path) {
                log_left_out(path, "it holds a CACHEDIR.TAG or pyvenv.cfg");
                return Err(SkipReason::Junk);
            }
            scope.inherited = Some(SkipReason::Junk);
        }
        if is_root && has(PROJECT_SETTINGS_FILE) {
            sources |= source::SETTINGS;
        }
        if let Some(file) = has(".gitignore").then(|| IgnoreFile::in_dir(on_disk, path)).flatten() {
            sources |= source::GITIGNORE;
            scope.fingerprint = fingerprint(&(scope.fingerprint, path, &file.text));
            scope.ignore_files = Some(chain.insert(IgnoreChain { file, outer: scope.ignore_files }));
        }
        scope.fingerprint = fingerprint(&(scope.fingerprint, scope.git.fingerprint, scope.inherited, sources));
        Ok((scope, sources))
    }
}
