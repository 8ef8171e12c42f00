//! Reaching a remote as the project's own git would.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::{BString, ByteSlice};

use crate::{
    platform::{
        base::{
            error::{IfPresent, problem},
            paths,
        },
        sys::{metadata, owner::Owner},
    },
    scan::project::Project,
    storage::git::{Git, Repository},
};

/// The sections and keys of git's configuration that say how to reach a remote.
const TRANSPORT_KEYS: [&str; 8] =
    ["core.sshcommand", "core.askpass", "core.gitproxy", "credential.", "http.", "protocol.", "ssh.", "url."];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Push,
    Fetch,
}

pub struct Remote {
    pub(super) url: String,
    /// What the project's configuration adds to the user's.
    settings: Vec<(BString, BString)>,
    /// Where git runs, since a setting may name a file by a relative path.
    dir: PathBuf,
    direction: Direction,
    /// About how much one push may send.
    pub(super) max_push_bytes: u64,
}

impl Remote {
    /// The remote that the user named: by URL, by a path from `relative_to`, or as one of the project's.
    pub fn named(project: &Project, name: &str, relative_to: &Path, direction: Direction) -> Self {
        let in_project = project.repository().map(|_| configuration(Git::in_dir(&project.root))).unwrap_or_default();
        let value_of = |key: &str| {
            let key = format!("remote.{name}.{key}");
            in_project.iter().find(|(found, _)| *found == key).map(|(_, url)| url.to_str_lossy().into_owned())
        };
        let configured = value_of("pushurl").filter(|_| direction == Direction::Push).or_else(|| value_of("url"));
        let (url, base) = configured.map_or((name.to_owned(), relative_to), |url| (url, &project.root));
        let is_path = url.split('/').next().is_some_and(|start| !start.contains(':'));

        let everywhere = configuration(Git::in_dir(Path::new("/")));
        let mut settings = in_project.clone();
        settings.retain(|(key, _)| TRANSPORT_KEYS.iter().any(|start| key.starts_with(start.as_bytes())));
        // Git reads the user's own settings by itself, and would send a repeated header twice.
        for known in &everywhere {
            if let Some(position) = settings.iter().position(|setting| setting == known) {
                settings.remove(position);
            }
        }
        Self {
            url: if is_path { paths::canonical(&base.join(url)).to_string_lossy().into_owned() } else { url },
            settings,
            dir: project.root.clone(),
            direction,
            max_push_bytes: project.settings().max_push_bytes,
        }
    }

    /// Where it is, if it is on this machine.
    pub(super) fn local_git_dir(&self) -> Option<PathBuf> {
        let path = Path::new(self.url.strip_prefix("file://").unwrap_or(&self.url));
        let repository = Repository::at(path).or_else(|| Repository::in_git_dir(path));
        repository.filter(|_| path.is_absolute()).map(|repository| repository.common_dir)
    }

    /// The URL as it may be shown and logged.
    pub fn shown(&self) -> String {
        let Some((scheme, rest)) = self.url.split_once("://") else { return self.url.clone() };
        let credentials_end = rest.split('/').next().and_then(|authority| authority.rfind('@'));
        format!("{scheme}://{}", &rest[credentials_end.map_or(0, |at| at + 1)..])
    }

    pub(super) fn prepare(&self, git: Git) -> Git {
        let git = git.configured(&self.settings);
        if self.dir.is_dir() { git.current_dir(&self.dir) } else { git }
    }

    /// Runs `git`, and puts its failure in words that give away no password.
    pub(super) fn run(&self, git: Git) -> Result<Vec<u8>> {
        git.run().map_err(|error| {
            let verb = if self.direction == Direction::Push { "push to" } else { "fetch from" };
            // Git's message is copied, since as a cause it would keep the password.
            let (shown, cause) = (self.shown(), format!("{error:#}"));
            // Git has no exit code for this, and runs here in the C locale.
            let hint = if cause.contains("hash algorithm") || cause.contains("mismatched algorithms") {
                "the remote and the store name their objects differently; use a remote that was made with the store's \
     `git init --object-format`, which for a shadow store is sha1"
            } else if cause.contains("exceeds maximum allowed size") {
                "set max_push_mb below the remote's limit; nothing here is lost"
            } else {
                "check that `git ls-remote` reaches it; nothing here is lost, and the next try catches up"
            };
            problem(format!("cannot {verb} {shown}: {}", cause.replace(&self.url, &shown)), hint)
        })
    }
}

/// Every setting that `git` sees, in order. A configuration that it chokes on adds nothing.
fn configuration(git: Git) -> Vec<(BString, BString)> {
    let listing = git.args(["config", "--list", "--null"]).run().unwrap_or_default();
    let setting = |entry: &[u8]| {
        let (key, value) = entry.split_once_str("\n").unwrap_or((entry, b"true"));
        (key.into(), value.into())
    };
    listing.split_str("\0").filter(|entry| !entry.is_empty()).map(setting).collect()
}

/// Gives what root's git has written in `git_dir` to its owner. That git needed root's own credentials, so it
/// could not run as the owner.
pub(super) fn hand_back(git_dir: &Path) -> Result<()> {
    let Some(owner) = Owner::served_at(git_dir) else { return Ok(()) };
    for entry in walkdir::WalkDir::new(git_dir).into_iter().flatten() {
        if metadata::of_entry(entry.path()).is_ok_and(|metadata| Owner::of(&metadata).is_this_user()) {
            owner.give(entry.path()).if_present()?;
        }
    }
    Ok(())
}
