//! Deciding by its path whether an entry is captured.

use std::{fmt, path::Path, sync::Arc};

use bstr::{BStr, ByteSlice};

use super::{
    git_rules::{GitRules, IgnoreFile, IgnoreLine},
    names::{self, EntryKind},
    patterns::Patterns,
};
use crate::{
    model::{RepoPath, RepoPathBuf, SkipReason, database, has_secret_name},
    platform::base::{fingerprint, text},
    storage::settings::{OWN_ENTRIES, Settings},
};

/// The rules that hold throughout a project: wipsnap's own and the user's settings.
pub struct Rules {
    pub settings: Settings,
    pub fingerprint: u64,
    /// wipsnap's own folders, if they lie in the project.
    own_dirs: Vec<RepoPathBuf>,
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
pub enum Ruling {
    Capture,
    /// The `include` setting asks for it.
    Included,
    /// Git tracks it, or something in it. Otherwise it would be left out for this reason.
    Tracked(SkipReason),
    /// A directory that is left out for this reason, but may hold something included.
    HoldsExceptions(SkipReason),
    Skip(SkipReason),
}

/// What leaves an entry out.
#[derive(Clone, Copy)]
enum Rule<'a> {
    OwnFile,
    SecretName,
    SecretSetting(&'a str),
    ExcludeSetting(&'a str),
    JunkName,
    Ignore(IgnoreLine<'a>),
    /// The folder that it is in is left out for this reason.
    Inherited(SkipReason),
    GitForbids,
}

impl Rules {
    pub fn new(root: &Path, own_dir: &Path, settings: &Settings) -> Self {
        let own_dirs = match RepoPath::within(root, own_dir) {
            Some(path) if path.is_root() => OWN_ENTRIES.map(|name| path.join(name)).into(),
            path => Vec::from_iter(path),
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

    pub fn judge(&self, scope: &Scope, path: &RepoPath, kind: EntryKind) -> Ruling {
        let is_dir = kind == EntryKind::Dir;
        let leave_out = |rule: Rule, exceptions: Option<&Patterns>| {
            log_left_out(path, rule);
            match exceptions {
                Some(patterns) if is_dir && patterns.may_match_within(path) => Ruling::HoldsExceptions(rule.reason()),
                _ => Ruling::Skip(rule.reason()),
            }
        };
        if self.own_dirs.iter().any(|own| **own == *path) || names::is_restore_temporary(path.name()) {
            return leave_out(Rule::OwnFile, None);
        }
        if let Some(rule) = self.secret_rule(path, is_dir) {
            return leave_out(rule, Some(&self.trusted_include));
        }
        let verdict = if self.includes(path, is_dir) {
            Ruling::Included
        } else if let Some(pattern) = self.exclude.matching(path, is_dir) {
            return leave_out(Rule::ExcludeSetting(pattern), Some(&self.include));
        } else {
            match scope.rule_for(path, is_dir) {
                None => Ruling::Capture,
                Some(rule) if scope.git.tracks(path, is_dir) => Ruling::Tracked(rule.reason()),
                Some(rule) => return leave_out(rule, Some(&self.include)),
            }
        };
        if names::is_representable(path.name(), kind) { verdict } else { leave_out(Rule::GitForbids, None) }
    }

    /// Whether a directory that turns out to be junk has to be entered all the same.
    pub fn has_exceptions_within(&self, scope: &Scope, dir: &RepoPath) -> bool {
        self.includes(dir, true) || self.include.may_match_within(dir) || scope.git.tracks(dir, true)
    }

    /// Whether the user has asked for `path` even if it is a secret.
    pub fn allows_secret(&self, path: &RepoPath, is_dir: bool) -> bool {
        self.trusted_include.matches(path, is_dir)
    }

    fn includes(&self, path: &RepoPath, is_dir: bool) -> bool {
        self.include.matches(path, is_dir)
    }

    pub fn is_secret(&self, path: &RepoPath, is_dir: bool) -> bool {
        self.secret_rule(path, is_dir).is_some()
    }

    fn secret_rule(&self, path: &RepoPath, is_dir: bool) -> Option<Rule<'_>> {
        let rule = if !is_dir && has_secret_name(path) {
            Rule::SecretName
        } else {
            Rule::SecretSetting(self.secrets.iter().find_map(|patterns| patterns.matching(path, is_dir))?)
        };
        (!self.allows_secret(path, is_dir)).then_some(rule)
    }
}

impl Scope<'_> {
    /// What leaves `path` out here, unless git tracks it.
    fn rule_for(&self, path: &RepoPath, is_dir: bool) -> Option<Rule<'_>> {
        if let Some(reason) = self.inherited {
            return Some(Rule::Inherited(reason));
        }
        if is_junk(path.name(), is_dir) {
            return Some(Rule::JunkName);
        }
        let nearest_first = std::iter::successors(self.ignore_files, |chain| chain.outer).map(|chain| &chain.file);
        let mut files = nearest_first.chain(self.git.exclude_files.iter().flatten());
        let line = files.find_map(|file| file.last_match(path, is_dir, &self.git))?;
        (!line.takes_back).then_some(Rule::Ignore(line))
    }
}

impl Rule<'_> {
    fn reason(self) -> SkipReason {
        match self {
            Self::OwnFile | Self::JunkName => SkipReason::Junk,
            Self::SecretName | Self::SecretSetting(_) => SkipReason::Secret,
            Self::ExcludeSetting(_) | Self::Ignore(_) => SkipReason::Ignored,
            Self::Inherited(reason) => reason,
            Self::GitForbids => SkipReason::Unrepresentable,
        }
    }
}

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OwnFile => write!(f, "it is wipsnap's own"),
            Self::SecretName => write!(f, "its name is that of a secret"),
            Self::SecretSetting(pattern) => write!(f, "`secrets` has {}", text::printable(pattern)),
            Self::ExcludeSetting(pattern) => write!(f, "`exclude` has {}", text::printable(pattern)),
            Self::JunkName => write!(f, "its name is that of junk"),
            Self::Ignore(line) => write!(f, "{}:{} ignores it", text::path(line.file), line.number),
            Self::Inherited(reason) => write!(f, "its folder is {}", reason.name()),
            Self::GitForbids => write!(f, "git forbids its name"),
        }
    }
}

pub fn log_left_out(path: &RepoPath, why: impl fmt::Display) {
    tracing::debug!("{path} is left out: {why}");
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
        || database::is_log_index(name)
}
