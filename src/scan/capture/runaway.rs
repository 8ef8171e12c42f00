//! Leaving out the folders behind a change set that is too large, before any of it is read.

use anyhow::Result;

use super::{
    git_rules::GitRulesCache,
    index::{Basis, Dir, Entry, File, Node, Skip, Trust},
    rules::log_left_out,
};
use crate::{
    model::{RepoPath, SkipReason},
    platform::{base::text, sys::stamp::Stamp},
    storage::settings::Settings,
};

/// A runaway change set that no folder can be blamed for.
#[derive(Debug, thiserror::Error)]
#[error(
    "snapshots are suspended: {files} new or changed files ({}) are over the limit, and no folder \
             can be left out in their place; \
     delete or ignore them, or raise max_changed_files or max_changed_mb",
    text::size(*.bytes)
)]
pub struct Suspended {
    files: u64,
    bytes: u64,
}

pub fn runaway_warning(folder: &RepoPath) -> String {
    format!(
        "{folder}/ is left out as a runaway: too much changed there at once; ignore it, or raise max_changed_files \
         or max_changed_mb"
    )
}

/// How far a capture may go past the limits. Getting work back must not wait for a runaway to end.
#[derive(Clone, Copy, Default)]
pub struct Leeway {
    /// Files at the top of the project are left out too, if they are the cause.
    pub never_suspends: bool,
    /// So many more files are expected, since a restore has just written them.
    pub extra_files: u64,
}

/// A number of files and their size.
#[derive(Clone, Copy, Default)]
struct Amount {
    files: u64,
    bytes: u64,
}

/// The untracked files that wait to be read in one directory and beneath it.
#[derive(Default)]
struct Load {
    own: Amount,
    total: Amount,
    /// Leaving the whole directory out would take tracked files with it, so only `own` can go.
    holds_tracked: bool,
    /// Each subdirectory's position and load.
    inner: Vec<(usize, Load)>,
}

pub fn contain(root: &mut Dir, limits: &Settings, leeway: Leeway, git_rules: &GitRulesCache) -> Result<(), Suspended> {
    let max_files = (limits.max_changed_files + leeway.extra_files) as f64;
    let max_bytes = limits.max_changed_bytes as f64 + leeway.extra_files as f64 * limits.max_file_bytes as f64;
    // The share of the nearer limit that an amount takes up.
    let weight = |amount: Amount| f64::max(amount.files as f64 / max_files, amount.bytes as f64 / max_bytes);
    // Counting tracked files too is an upper bound that needs no look at git's index.
    if weight(measure(root, RepoPath::root(), None).total) <= 1.0 {
        return Ok(());
    }
    let mut load = Load { holds_tracked: true, ..measure(root, RepoPath::root(), Some(git_rules)) };
    if weight(load.own) > 1.0 && !leeway.never_suspends {
        return Err(Suspended { files: load.total.files, bytes: load.total.bytes });
    }
    while weight(load.total) > 1.0 {
        let may_blame_top = weight(load.own) > 1.0;
        let route = if may_blame_top { Vec::new() } else { heaviest_beneath(&load, &weight).unwrap_or_default().1 };
        leave_out(root, RepoPath::root(), &mut load, &route, git_rules);
    }
    Ok(())
}

fn measure(dir: &Dir, path: &RepoPath, git_rules: Option<&GitRulesCache>) -> Load {
    let is_tracked = |path: &RepoPath, is_dir| git_rules.is_some_and(|git_rules| git_rules.tracks(path, is_dir));
    let mut load = Load { holds_tracked: is_tracked(path, true), ..Load::default() };
    for (position, Entry { name, node }) in dir.entries.iter().enumerate() {
        match node {
            Node::Dir(inner) if inner.is_touched() => {
                let inner = measure(inner, &path.join(name), git_rules);
                load.total += inner.total;
                load.holds_tracked |= inner.holds_tracked;
                load.inner.push((position, inner));
            }
            Node::File(File { trust: Trust::Stale, stamp, .. })
                if git_rules.is_none() || !is_tracked(&path.join(name), false) =>
            {
                load.own += Amount { files: 1, bytes: stamp.size };
            }
            _ => {}
        }
    }
    load.total += load.own;
    load
}

/// The folder beneath `load` whose leaving out saves most: that weight, and the way to it.
fn heaviest_beneath(load: &Load, weight: &impl Fn(Amount) -> f64) -> Option<(f64, Vec<usize>)> {
    let loaded = load.inner.iter().map(|(_, inner)| inner).enumerate().filter(|(_, inner)| inner.total.files > 0);
    let candidates = loaded.map(|(step, inner)| {
        let itself = weight(if inner.holds_tracked { inner.own } else { inner.total });
        // Blame the innermost folder that explains nearly all of it, to spare its neighbours.
        let deeper = heaviest_beneath(inner, weight).filter(|(deeper, _)| *deeper >= 0.75 * itself);
        let (heft, route) = deeper.unwrap_or((itself, Vec::new()));
        (heft, [vec![step], route].concat())
    });
    candidates.max_by(|a, b| a.0.total_cmp(&b.0))
}

/// Skips the folder at the end of `route`, or just its untracked files, and returns what this saves.
fn leave_out(dir: &mut Dir, path: &RepoPath, load: &mut Load, route: &[usize], git_rules: &GitRulesCache) -> Amount {
    let runaway = |name: &[u8], stamp| {
        log_left_out(&path.join(name), "it is past max_changed_files or max_changed_mb");
        Node::Skipped(Skip::new(SkipReason::Runaway, Basis::Nature, stamp))
    };
    let saved = if let [step, rest @ ..] = route {
        let (position, inner_load) = &mut load.inner[*step];
        let Entry { name, node } = &mut dir.entries[*position];
        match node {
            Node::Dir(inner) if !rest.is_empty() || inner_load.holds_tracked => {
                leave_out(inner, &path.join(name), inner_load, rest, git_rules)
            }
            _ => {
                *node = runaway(name, Stamp::of_any_dir());
                std::mem::take(inner_load).total
            }
        }
    } else {
        for Entry { name, node } in &mut dir.entries {
            if let Node::File(File { trust: Trust::Stale, stamp, .. }) = *node
                && !git_rules.tracks(&path.join(&name), false)
            {
                *node = runaway(name, stamp);
            }
        }
        std::mem::take(&mut load.own)
    };
    load.total = Amount { files: load.total.files - saved.files, bytes: load.total.bytes - saved.bytes };
    saved
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.bytes += other.bytes;
    }
}
