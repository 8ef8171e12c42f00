//! A setting's list of patterns.

use bstr::{BString, ByteSlice};
use ignore::gitignore::{Gitignore, GitignoreBuilder, Glob};

use crate::{model::RepoPath, platform::sys::bytes};

/// Patterns in gitignore syntax.
pub struct Patterns {
    /// In the order of their patterns.
    matchers: Vec<Gitignore>,
    /// The components of each pattern that names a directory to start from.
    anchored: Vec<Vec<BString>>,
}

impl Patterns {
    pub fn new(patterns: &[String], any_case: bool) -> Self {
        let anchored =
            patterns.iter().filter(|pattern| !pattern.starts_with('!') && pattern.trim_end_matches('/').contains('/'));
        Self {
            matchers: if patterns.is_empty() { Vec::new() } else { compile(patterns, any_case) },
            anchored: anchored
                .map(|pattern| RepoPath::new(pattern).components().map(BString::from).collect())
                .collect(),
        }
    }

    pub fn matches(&self, path: &RepoPath, is_dir: bool) -> bool {
        self.matching(path, is_dir).is_some()
    }

    /// The pattern that takes in `path` or a folder above it, unless a later one takes it back.
    pub fn matching(&self, path: &RepoPath, is_dir: bool) -> Option<&str> {
        self.last_match(path, is_dir).filter(|glob| !glob.is_whitelist()).map(Glob::original)
    }

    /// Whether `path` is taken in or taken back, if any pattern speaks of it.
    pub fn verdict(&self, path: &RepoPath, is_dir: bool) -> Option<bool> {
        Some(!self.last_match(path, is_dir)?.is_whitelist())
    }

    fn last_match(&self, path: &RepoPath, is_dir: bool) -> Option<&Glob> {
        if self.matchers.is_empty() {
            return None;
        }
        let last_match = |path: &RepoPath, is_dir| {
            let mut last_first = self.matchers.iter().rev();
            last_first.find_map(|matcher| matcher.matched(bytes::as_path(path), is_dir).inner().copied())
        };
        last_match(path, is_dir).or_else(|| path.parents().rev().find_map(|dir| last_match(dir, true)))
    }

    /// Whether a pattern spells a way into `dir`. A bare name does not, or `*.log` would send every
    /// walk through all of `node_modules`.
    pub fn may_match_within(&self, dir: &RepoPath) -> bool {
        self.anchored.iter().any(|pattern| {
            let mut parts = pattern.iter();
            for name in dir.components() {
                match parts.next() {
                    Some(part) if part == "**" => return true,
                    Some(part)
                        if gix::glob::wildmatch(
                            part.as_bstr(),
                            name.as_bstr(),
                            gix::glob::wildmatch::Mode::empty(),
                        ) => {}
                    _ => return false,
                }
            }
            true
        })
    }
}

/// A matcher has a limit on its size, so a list that is too long for one is halved until its parts fit.
fn compile(patterns: &[String], any_case: bool) -> Vec<Gitignore> {
    const MAX_IN_ONE: usize = 1000;
    let build = || {
        // With this root, none is stripped from each path.
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(any_case).ok()?;
        // The settings loader has already rejected patterns that do not parse or could not fit alone.
        patterns.iter().for_each(|pattern| drop(builder.add_line(None, pattern)));
        builder.build().ok()
    };
    match (patterns.len() <= MAX_IN_ONE).then(build).flatten() {
        None if patterns.len() > 1 => {
            patterns.chunks(patterns.len().div_ceil(2)).flat_map(|half| compile(half, any_case)).collect()
        }
        matcher => Vec::from_iter(matcher),
    }
}
