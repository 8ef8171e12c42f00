//! Finding the precious files among what a capture has left out.

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    fs::{self, Metadata},
    path::{Path, PathBuf},
    time::Instant,
};

use super::{
    kept::{Gap, Kept},
    records::{Catalogue, entries_within},
};
use crate::{
    model::{RepoPath, RepoPathBuf, SkipReason},
    platform::sys::{bytes, identity::birth, stamp::Stamp},
    scan::capture::{Index, JUNK_MARKERS, Observer, Rebuildable, Skipped},
    storage::{git::Repository, settings::Settings},
};

/// A folder with more entries, or with more bytes to copy, is too big to follow.
pub const MAX_FOLLOWED_ENTRIES: usize = 20_000;
const MAX_FOLLOWED_BYTES: u64 = 2 << 30;

/// An entry as it is on the disk.
#[derive(Clone, Copy)]
pub struct Found {
    pub stamp: Stamp,
    pub born: i64,
    pub reason: Option<SkipReason>,
    pub is_tracked: bool,
    /// Why a folder was not looked through.
    pub gap: Option<Gap>,
}

pub type Findings = BTreeMap<RepoPathBuf, Found>;

/// What is precious in one project.
pub struct Search {
    pub root: PathBuf,
    pub settings: Settings,
    own_dir: PathBuf,
    /// Compiled on first use, since many projects leave nothing out.
    rebuildable: OnceCell<Rebuildable>,
}

/// When a walk gives up.
pub struct Bounds<'a> {
    pub entries: usize,
    pub bytes: u64,
    pub deadline: Option<Instant>,
    /// Told of each folder before it is listed.
    pub entering: &'a dyn Fn(&RepoPath, Stamp),
}

impl Found {
    pub fn at(on_disk: &Path, reason: Option<SkipReason>) -> Option<Self> {
        Self::of(&on_disk.symlink_metadata().ok()?, reason)
    }

    fn of(metadata: &Metadata, reason: Option<SkipReason>) -> Option<Self> {
        let stamp = Stamp::of(metadata);
        let born = birth(metadata).unwrap_or(stamp.mtime).min(stamp.mtime);
        let holds_data = metadata.is_file() || metadata.is_dir() || metadata.is_symlink();
        holds_data.then_some(Self { stamp, born, reason, is_tracked: false, gap: None })
    }
}

impl Search {
    pub fn new(root: &Path, own_dir: &Path, settings: &Settings) -> Self {
        Self {
            root: root.to_owned(),
            settings: settings.clone(),
            own_dir: own_dir.to_owned(),
            rebuildable: OnceCell::new(),
        }
    }

    pub fn rebuildable(&self) -> &Rebuildable {
        self.rebuildable.get_or_init(|| Rebuildable::new(&self.settings))
    }

    pub fn is_precious(&self, skipped: &Skipped) -> bool {
        !matches!(skipped.reason, SkipReason::Junk | SkipReason::Special)
            && self.rebuildable().is_precious(&skipped.path, skipped.reason, Some(skipped.is_dir))
    }

    /// Adds the precious entries in `region` to `findings`, and has `observer` follow their folders.
    pub fn follow(
        &self,
        region: &RepoPath,
        index: &mut Index,
        known: &Catalogue,
        observer: &dyn Observer,
        findings: &mut Findings,
    ) {
        for top in index.skipped_around(region).into_iter().filter(|skipped| self.is_precious(skipped)) {
            // Thousands of files that ran away from a folder with tracked ones are not followed one by one.
            if top.reason == SkipReason::Runaway && !top.is_dir {
                continue;
            }
            let Some(found) = Found::at(&top.path.on_disk(&self.root), Some(top.reason)) else { continue };
            let found = Found { is_tracked: top.tracked, ..found };
            let is_inner = region.len() > top.path.len();
            let is_still_too_big = |kept: &Kept| kept.is_unfollowed() && (is_inner || kept.stamp == found.stamp);
            let is_too_big = top.reason == SkipReason::Runaway || known.get(&top.path).is_some_and(is_still_too_big);
            let start = if is_inner { region } else { &top.path };
            match (!is_too_big).then(|| self.follow_from(start, &top, known, observer)).flatten() {
                Some(inner) => findings.extend(inner),
                None => _ = findings.insert(top.path, Found { gap: Some(Gap::Unfollowed), ..found }),
            }
        }
    }

    fn follow_from(
        &self,
        start: &RepoPath,
        top: &Skipped,
        known: &Catalogue,
        observer: &dyn Observer,
    ) -> Option<Findings> {
        let mut findings = Findings::new();
        let is_followed = *start == *top.path || known.contains_key(start.parent());
        let Some(found) = Found::at(&start.on_disk(&self.root), Some(top.reason)).filter(|_| is_followed) else {
            return Some(findings);
        };
        let entering = |dir: &RepoPath, stamp: Stamp| {
            let is_new = known.get(dir).is_none_or(|kept| kept.stamp.inode != stamp.inode || kept.is_unfollowed());
            observer.entering(&dir.on_disk(&self.root), is_new);
        };
        let is_addition = *start != *top.path && !known.contains_key(start);
        let others = if is_addition { entries_within(known, &top.path).count() } else { 0 };
        let entries = MAX_FOLLOWED_ENTRIES.saturating_sub(others);
        let mut bounds = Bounds { entries, bytes: MAX_FOLLOWED_BYTES, deadline: None, entering: &entering };
        let found = Found { is_tracked: top.tracked && !top.is_dir, ..found };
        if self.walk(start, found, &mut bounds, &mut findings) {
            return Some(findings);
        }
        let folders = findings.iter().filter(|(_, found)| found.stamp.is_dir());
        folders.for_each(|(path, _)| observer.leaving(&path.on_disk(&self.root)));
        None
    }

    /// Adds the entry at `path` and all beneath it that is precious. Returns false if it gave up.
    pub fn walk(&self, path: &RepoPath, found: Found, bounds: &mut Bounds, findings: &mut Findings) -> bool {
        let (mut pending, has_time) = (vec![(path.to_owned(), found)], |deadline| Instant::now() < deadline);
        while let Some((path, mut found)) = pending.pop() {
            if self.is_passed_over(&path, found.stamp) {
                continue;
            }
            let copied = Some(found.stamp.size).filter(|size| *size <= self.settings.rescue_file_bytes).unwrap_or(0);
            match (bounds.entries.checked_sub(1), bounds.bytes.checked_sub(copied)) {
                (Some(entries), Some(bytes)) if bounds.deadline.is_none_or(has_time) => {
                    (bounds.entries, bounds.bytes) = (entries, bytes)
                }
                _ => return false,
            }
            if found.stamp.is_dir() {
                (bounds.entering)(&path, found.stamp);
                let inner = |entry: fs::DirEntry| {
                    Some((
                        path.join(bytes::of_name(entry.file_name())),
                        Found::of(&entry.metadata().ok()?, found.reason)?,
                    ))
                };
                match fs::read_dir(path.on_disk(&self.root)) {
                    Ok(listing) => {
                        pending.extend(listing.flatten().filter_map(inner).take(bounds.entries.saturating_add(1)))
                    }
                    Err(error) => found.gap = Some(error.into()),
                }
            }
            findings.insert(path, found);
        }
        true
    }

    fn is_passed_over(&self, path: &RepoPath, stamp: Stamp) -> bool {
        // Outside a project, a `bin` or a `Library` is anything but a build's output.
        let is_rebuildable = if path.is_outside() {
            stamp.is_dir() && ["node_modules", "__pycache__", ".cache"].iter().any(|name| path.name() == *name)
        } else {
            !is_in_dot_git(path) && self.rebuildable().covers(path, stamp.is_dir())
        };
        is_rebuildable
            || (stamp.is_dir() && {
                let dir = path.on_disk(&self.root);
                // It has a timeline of its own, which gives it back as a worktree.
                let is_ours =
                    |it: &Repository| Repository::at(&self.root).is_some_and(|own| own.common_dir == it.common_dir);
                let is_worktree = || {
                    Repository::at(&dir)
                        .is_some_and(|it| it.is_linked_worktree() && (!path.is_outside() || is_ours(&it)))
                };
                dir == self.own_dir
                    || dir == self.root
                    || JUNK_MARKERS.iter().any(|it| dir.join(it).exists())
                    || is_worktree()
            })
    }
}

pub fn is_in_dot_git(path: &RepoPath) -> bool {
    path.parent().components().any(|name| name == b".git")
}
