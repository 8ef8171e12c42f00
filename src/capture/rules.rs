//! Deciding by its path whether an entry is captured.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
    sync::Arc,
};

use bstr::{BStr, BString, ByteSlice};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{
    git_rules::{GitRules, IgnoreFile},
    names, secrets,
};
use crate::{
    base::paths,
    project::{OWN_ENTRIES, PROJECT_SETTINGS_FILE, Settings},
    store::SkipReason,
};

/// Files that mark the directory they are in as junk.
pub const JUNK_MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

/// Whether an entry of this name can change what else is captured in its directory.
pub fn shapes_its_directory(name: &BStr) -> bool {
    [".gitignore", ".git", PROJECT_SETTINGS_FILE].iter().chain(&JUNK_MARKERS).any(|special| name == special)
}

/// A short hash, to notice that rules have changed. It need not be stable between versions.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The rules that hold throughout a project: wipsnap's own and the user's settings.
pub struct Rules {
    pub settings: Settings,
    pub fingerprint: u64,
    /// wipsnap's own folders, if they lie in the project.
    own_dirs: Vec<BString>,
    exclude: Patterns,
    include: Patterns,
    trusted_include: Patterns,
    secrets: Vec<Patterns>,
}

/// The rules that hold in one directory because of where it is.
#[derive(Clone)]
pub struct Scope<'a> {
    pub git: Arc<GitRules>,
    pub ignore_files: Option<&'a IgnoreChain<'a>>,
    /// The directory is itself ignored or junk, and was entered only for its exceptions.
    pub inherited: Option<SkipReason>,
    pub fingerprint: u64,
}

/// The `.gitignore` files from a directory up to the top of its worktree.
pub struct IgnoreChain<'a> {
    pub file: IgnoreFile,
    pub outer: Option<&'a IgnoreChain<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Capture,
    /// The `include` setting asks for it.
    Included,
    /// Git tracks it, or something in it. Otherwise it would be left out for this reason.
    Tracked(SkipReason),
    /// A directory that is left out for this reason, but may hold something included.
    HoldsExceptions(SkipReason),
    Skip(SkipReason),
}

impl Rules {
    pub fn new(root: &Path, own_dir: &Path, settings: &Settings) -> Self {
        let own_dirs = match paths::relative_to(root, own_dir) {
            Some(path) if path.is_empty() => OWN_ENTRIES.map(BString::from).into(),
            path => Vec::from_iter(path.map(BStr::to_owned)),
        };
        let Settings { exclude, include, trusted_include, secrets, .. } = settings;
        Self {
            fingerprint: fingerprint(&(
                env!("CARGO_PKG_VERSION"),
                &own_dirs,
                exclude,
                include,
                trusted_include,
                secrets,
            )),
            own_dirs,
            exclude: Patterns::new(exclude, false),
            include: Patterns::new(include, false),
            trusted_include: Patterns::new(trusted_include, false),
            secrets: secrets.iter().map(|patterns| Patterns::new(patterns, true)).collect(),
            settings: settings.clone(),
        }
    }

    pub fn judge(&self, scope: &Scope, path: &BStr, kind: names::EntryKind) -> Verdict {
        let is_dir = kind == names::EntryKind::Dir;
        let name = paths::split(path).1;
        if self.own_dirs.iter().any(|own| own == path) || names::is_restore_temporary(name) {
            return Verdict::Skip(SkipReason::Junk);
        }
        let left_out = if self.is_secret(path, is_dir) {
            if is_dir && self.trusted_include.may_match_within(path) {
                return Verdict::HoldsExceptions(SkipReason::Secret);
            }
            return Verdict::Skip(SkipReason::Secret);
        } else if self.includes(path, is_dir) {
            Err(Verdict::Included)
        } else if self.exclude.matches(path, is_dir) {
            Ok(SkipReason::Ignored)
        } else {
            match scope.inherited.or_else(|| scope.reason_to_leave_out(path, name, is_dir)) {
                Some(reason) if scope.git.tracks(path, is_dir) => Err(Verdict::Tracked(reason)),
                reason => reason.ok_or(Verdict::Capture),
            }
        };
        match left_out {
            Ok(reason) if is_dir && self.include.may_match_within(path) => Verdict::HoldsExceptions(reason),
            Ok(reason) => Verdict::Skip(reason),
            Err(_) if !names::is_representable(name, kind) => Verdict::Skip(SkipReason::Unrepresentable),
            Err(verdict) => verdict,
        }
    }

    /// Whether a directory that turns out to be junk has to be entered all the same.
    pub fn has_exceptions_within(&self, scope: &Scope, dir: &BStr) -> bool {
        self.includes(dir, true) || self.include.may_match_within(dir) || scope.git.tracks(dir, true)
    }

    /// Whether the user has asked for `path` even if it is a secret.
    pub fn allows_secret(&self, path: &BStr, is_dir: bool) -> bool {
        self.trusted_include.matches(path, is_dir)
    }

    fn includes(&self, path: &BStr, is_dir: bool) -> bool {
        self.include.matches(path, is_dir)
    }

    pub fn is_secret(&self, path: &BStr, is_dir: bool) -> bool {
        let by_name = !is_dir && secrets::has_secret_name(path);
        (by_name || self.secrets.iter().any(|patterns| patterns.matches(path, is_dir)))
            && !self.allows_secret(path, is_dir)
    }
}

impl Scope<'_> {
    fn reason_to_leave_out(&self, path: &BStr, name: &BStr, is_dir: bool) -> Option<SkipReason> {
        if is_junk(name, is_dir) {
            return Some(SkipReason::Junk);
        }
        let nearest_first = std::iter::successors(self.ignore_files, |chain| chain.outer).map(|chain| &chain.file);
        let mut files = nearest_first.chain(self.git.exclude_files.iter().flatten());
        files.find_map(|file| file.ignores(path, is_dir, self.git.case))?.then_some(SkipReason::Ignored)
    }
}

fn is_junk(name: &BStr, is_dir: bool) -> bool {
    if is_dir {
        return name == "node_modules" || name == "__pycache__";
    }
    let is_vim_swap = name.starts_with(b".") && matches!(name.as_bytes(), [.., b'.', b's', b'w', b'a'..=b'p' | b'x']);
    let is_emacs_lock_or_autosave = name.starts_with(b".#") || matches!(name.as_bytes(), [b'#', _, .., b'#']);
    name == ".DS_Store"
        || is_vim_swap
        || is_emacs_lock_or_autosave
        || name.ends_with(b".swp")
        || name.ends_with(b".kate-swp")
}

/// A setting's list of patterns, in gitignore syntax.
struct Patterns {
    /// In the order of their patterns.
    matchers: Vec<Gitignore>,
    /// The components of each pattern that names a directory to start from.
    anchored: Vec<Vec<BString>>,
}

impl Patterns {
    fn new(patterns: &[String], any_case: bool) -> Self {
        let anchored =
            patterns.iter().filter(|pattern| !pattern.starts_with('!') && pattern.trim_end_matches('/').contains('/'));
        Self {
            matchers: if patterns.is_empty() { Vec::new() } else { compile(patterns, any_case) },
            anchored: anchored
                .map(|pattern| paths::components(pattern.as_bytes()).map(BString::from).collect())
                .collect(),
        }
    }

    fn matches(&self, path: &BStr, is_dir: bool) -> bool {
        let verdict = |path: &[u8], is_dir| {
            let mut last_first = self.matchers.iter().rev().map(|it| it.matched(paths::from_bytes(path), is_dir));
            last_first.find(|found| !found.is_none()).map(|found| found.is_ignore())
        };
        let of_parents = || paths::parents(path).rev().find_map(|dir| verdict(dir, true));
        !self.matchers.is_empty() && verdict(path, is_dir).or_else(of_parents) == Some(true)
    }

    /// Whether a pattern spells a way into `dir`. A bare name does not, or `*.log` would send every
    /// walk through all of `node_modules`.
    fn may_match_within(&self, dir: &BStr) -> bool {
        self.anchored.iter().any(|pattern| {
            let mut parts = pattern.iter();
            for name in paths::components(dir) {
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
        let mut builder = GitignoreBuilder::new("");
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
