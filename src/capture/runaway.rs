//! Leaving out the folders behind a change set that is too large, before any of it is read.

use anyhow::Result;
use bstr::{BStr, ByteSlice};

use super::{
    git_rules::GitRulesCache,
    index::{Basis, Dir, Entry, File, Node, Skip, Trust},
    rules::Rules,
};
use crate::{
    base::{files::Stamp, paths, text},
    store::SkipReason,
};

/// A runaway change set that no folder can be blamed for.
#[derive(Debug, thiserror::Error)]
#[error(
    "snapshots are suspended: {files} new or changed files ({}) are over the limit, and no folder can be left out in their place; \
     delete or ignore them, or raise max_changed_files or max_changed_mb",
    text::size(*.bytes)
)]
pub struct Suspended {
    files: u64,
    bytes: u64,
}

pub fn runaway_warning(folder: &[u8]) -> String {
    let folder = text::printable(folder);
    format!(
        "{folder}/ is left out as a runaway: too much changed there at once; ignore it, or raise max_changed_files or max_changed_mb"
    )
}

/// The untracked files that wait to be read in one directory and beneath it.
#[derive(Default)]
struct Load {
    files: u64,
    bytes: u64,
    /// Leaving the directory out would take tracked files with it.
    holds_tracked: bool,
    /// Each subdirectory's position and load.
    inner: Vec<(usize, Load)>,
}

pub fn contain(root: &mut Dir, rules: &Rules, git_rules: &GitRulesCache) -> Result<(), Suspended> {
    let limits = &rules.settings;
    // The share of the nearer limit that a load takes up.
    let weight = |load: &Load| {
        f64::max(
            load.files as f64 / limits.max_changed_files as f64,
            load.bytes as f64 / limits.max_changed_bytes as f64,
        )
    };
    // Counting tracked files too is an upper bound that needs no look at git's index.
    if weight(&measure(root, "".into(), None)) <= 1.0 {
        return Ok(());
    }
    let mut load = measure(root, "".into(), Some(git_rules));
    let suspended = Suspended { files: load.files, bytes: load.bytes };
    while weight(&load) > 1.0 {
        let Some((_, route)) = culprit(&load, &weight) else { return Err(suspended) };
        leave_out(root, &mut load, &route);
    }
    Ok(())
}

fn measure(dir: &Dir, path: &BStr, git_rules: Option<&GitRulesCache>) -> Load {
    let is_tracked = |path: &[u8], is_dir| git_rules.is_some_and(|git_rules| git_rules.tracks(path, is_dir));
    let mut load = Load { holds_tracked: is_tracked(path, true), ..Load::default() };
    for (position, Entry { name, node }) in dir.entries.iter().enumerate() {
        match node {
            Node::Dir(inner) if inner.is_touched() => {
                let inner = measure(inner, paths::join(path, name).as_bstr(), git_rules);
                load.files += inner.files;
                load.bytes += inner.bytes;
                load.holds_tracked |= inner.holds_tracked;
                load.inner.push((position, inner));
            }
            Node::File(File { trust: Trust::Stale, stamp, .. })
                if git_rules.is_none() || !is_tracked(&paths::join(path, name), false) =>
            {
                load.files += 1;
                load.bytes += stamp.size;
            }
            _ => {}
        }
    }
    load
}

/// The heaviest folder beneath `load` that can be left out: its weight and the way to it.
fn culprit(load: &Load, weight: &impl Fn(&Load) -> f64) -> Option<(f64, Vec<usize>)> {
    let candidates =
        load.inner.iter().enumerate().filter(|(_, (_, inner))| inner.files > 0).filter_map(|(step, (_, inner))| {
            let (heft, route) = match culprit(inner, weight) {
                // Blame the innermost folder that explains nearly all of it, to spare its neighbours.
                Some(deeper) if inner.holds_tracked || deeper.0 >= 0.75 * weight(inner) => deeper,
                _ if inner.holds_tracked => return None,
                _ => (weight(inner), Vec::new()),
            };
            Some((heft, [vec![step], route].concat()))
        });
    candidates.max_by(|a, b| a.0.total_cmp(&b.0))
}

/// Skips the folder at the end of `route`, and returns the files and bytes that this saves.
fn leave_out(dir: &mut Dir, load: &mut Load, route: &[usize]) -> (u64, u64) {
    let (position, inner_load) = &mut load.inner[route[0]];
    let node = &mut dir.entries[*position].node;
    let saved = match node {
        Node::Dir(inner) if route.len() > 1 => leave_out(inner, inner_load, &route[1..]),
        _ => {
            *node = Node::Skipped(Skip::new(
                SkipReason::Runaway,
                Basis::Nature,
                Stamp { mode: 0o040_000, ..Stamp::default() },
            ));
            let Load { files, bytes, .. } = std::mem::take(inner_load);
            (files, bytes)
        }
    };
    load.files -= saved.0;
    load.bytes -= saved.1;
    saved
}
