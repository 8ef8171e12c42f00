//! Finding the precious files among what a capture has left out.

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    fs::{self, Metadata},
    path::{Path, PathBuf},
    time::Instant,
};

use crate::{
    model::{Location, NoCopyReason, RepoPath, SkipReason},
    platform::sys::{bytes, identity::birth, stamp::Stamp},
    scan::capture::{Index, JUNK_MARKERS, Observer, Rebuildable, Skipped, existed_by},
    storage::{
        git::Repository,
        saved::{Entries, Entry, entries_within},
        settings::Settings,
    },
};

/// A folder with more entries, or with more bytes to copy, is too big to follow.
pub const MAX_FOLLOWED_ENTRIES: usize = 20_000;
const MAX_FOLLOWED_BYTES: u64 = 2 << 30;

/// An entry as it is on the disk.
#[derive(Clone, Copy)]
pub struct Found {
    pub stamp: Stamp,
    /// When it came to be, or an earlier time that it claims for itself.
    pub born: i64,
    pub existed_by: i64,
    pub reason: Option<SkipReason>,
    pub is_tracked: bool,
    /// Why a folder was not looked through.
    pub gap: Option<NoCopyReason>,
}

pub type Findings = BTreeMap<Location, Found>;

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
    pub entering: &'a dyn Fn(&Location, Stamp),
}

impl Found {
    pub fn is_file(&self) -> bool {
        !self.stamp.is_dir()
    }

    fn of(metadata: &Metadata, reason: Option<SkipReason>) -> Option<Self> {
        let stamp = Stamp::of(metadata);
        let born = birth(metadata).unwrap_or(stamp.mtime).min(stamp.mtime);
        let holds_data = metadata.is_file() || metadata.is_dir() || metadata.is_symlink();
        holds_data.then_some(Self {
            stamp,
            born,
            existed_by: existed_by(metadata),
            reason,
            is_tracked: false,
            gap: None,
        })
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

    /// What is at `at`, which snapshots leave out for this reason.
    pub fn look_at(&self, at: &Location, reason: Option<SkipReason>) -> Option<Found> {
        Found::of(&at.on_disk(&self.root).ok()?.symlink_metadata().ok()?, reason)
    }

    /// Whether a file is too large to be copied before it goes.
    pub fn is_large(&self, stamp: Stamp) -> bool {
        stamp.size > self.settings.rescue_file_bytes && !stamp.is_symlink()
    }

    pub fn is_precious(&self, skipped: &Skipped) -> bool {
        !matches!(skipped.reason, SkipReason::Junk | SkipReason::Special)
            && self.rebuildable().is_precious(&skipped.path, skipped.reason, Some(skipped.is_dir))
    }

    /// Adds the empty folders and the precious entries in `region` to `findings`, and has `observer` follow their folders.
    pub fn follow(
        &self,
        region: &RepoPath,
        index: &mut Index,
        known: &Entries,
        observer: &dyn Observer,
        findings: &mut Findings,
    ) {
        for at in index.empty_folders(region).into_iter().map(Location::from) {
            findings.extend(self.look_at(&at, None).filter(|found| !found.is_file()).map(|found| (at, found)));
        }
        for top in index.skipped_around(region).into_iter().filter(|skipped| self.is_precious(skipped)) {
            // Thousands of files that ran away from a folder with tracked ones are not followed one by one.
            if top.reason == SkipReason::Runaway && !top.is_dir {
                continue;
            }
            let at = Location::from(top.path.clone());
            let Some(found) = self.look_at(&at, Some(top.reason)) else { continue };
            let is_inner = region.len() > top.path.len();
            let is_still_too_big =
                |entry: &Entry| entry.is_unfollowed() && (is_inner || entry.stamp() == Some(found.stamp));
            let is_too_big = top.reason == SkipReason::Runaway || known.get(&at).is_some_and(is_still_too_big);

            let start = if is_inner { region } else { &top.path };
            match (!is_too_big).then(|| self.follow_from(start, &top, known, observer)).flatten() {
                Some(inner) => findings.extend(inner),
                None => _ = findings.insert(at, Found { gap: Some(NoCopyReason::Unfollowed), ..found }),
            }
        }
    }

    /// `None` if there is too much to follow.
    fn follow_from(
        &self,
        start: &RepoPath,
        top: &Skipped,
        known: &Entries,
        observer: &dyn Observer,
    ) -> Option<Vec<(Location, Found)>> {
        let (is_top, at) = (*start == *top.path, Location::from(start));
        let is_followed = is_top || known.contains_key(&start.parent().into());
        let Some(found) = is_followed.then(|| self.look_at(&at, Some(top.reason))).flatten() else {
            return Some(Vec::new());
        };

        let entering = |dir: &Location, stamp: Stamp| {
            let is_known =
                |entry: &Entry| entry.stamp().is_some_and(|it| it.inode == stamp.inode) && !entry.is_unfollowed();
            dir.on_disk(&self.root)
                .iter()
                .for_each(|path| observer.entering(path, !known.get(dir).is_some_and(is_known)));
        };
        let is_addition = !is_top && !known.contains_key(&at);
        let others = if is_addition { entries_within(known, &top.path.clone().into()).count() } else { 0 };
        let entries = MAX_FOLLOWED_ENTRIES.saturating_sub(others);
        let mut bounds = Bounds { entries, bytes: MAX_FOLLOWED_BYTES, deadline: None, entering: &entering };

        let mut inner = Vec::new();
        if self.walk(&at, Found { is_tracked: top.tracked && !top.is_dir, ..found }, &mut bounds, &mut inner) {
            return Some(inner);
        }
        let folders = inner.iter().filter(|(_, found)| found.stamp.is_dir());
        folders.flat_map(|(dir, _)| dir.on_disk(&self.root)).for_each(|path| observer.leaving(&path));
        None
    }

    /// Adds the entry at `at` and all beneath it that is precious. Returns false if it gave up.
    pub fn walk(
        &self,
        at: &Location,
        found: Found,
        bounds: &mut Bounds,
        findings: &mut impl Extend<(Location, Found)>,
    ) -> bool {
        let mut pending = vec![(at.clone(), found)];
        while let Some((at, mut found)) = pending.pop() {
            if self.is_passed_over(&at, found.stamp) {
                continue;
            }
            if !bounds.take(if self.is_large(found.stamp) { 0 } else { found.stamp.size }) {
                return false;
            }
            if found.stamp.is_dir() {
                (bounds.entering)(&at, found.stamp);
                let inner = |entry: fs::DirEntry| {
                    Some((
                        at.join(bytes::of_name(entry.file_name())),
                        Found::of(&entry.metadata().ok()?, found.reason)?,
                    ))
                };
                match at.on_disk(&self.root).and_then(fs::read_dir) {
                    Ok(listing) => {
                        pending.extend(listing.flatten().filter_map(inner).take(bounds.entries.saturating_add(1)))
                    }
                    Err(error) => found.gap = Some(error.into()),
                }
            }
            findings.extend([(at, found)]);
        }
        true
    }

    fn is_passed_over(&self, at: &Location, stamp: Stamp) -> bool {
        let is_rebuildable = match at.in_project() {
            Some(path) => !is_in_dot_git(path) && self.rebuildable().covers(path, stamp.is_dir()),
            // Outside a project, a `bin` or a `Library` is anything but a build's output.
            None => stamp.is_dir() && ["node_modules", "__pycache__", ".cache"].iter().any(|name| at.name() == *name),
        };
        is_rebuildable
            || (stamp.is_dir() && at.on_disk(&self.root).is_ok_and(|dir| self.is_not_ours(&dir, at.is_outside())))
    }

    /// Whether a folder is a tool's, or has a timeline of its own that gives it back.
    fn is_not_ours(&self, dir: &Path, is_outside: bool) -> bool {
        let is_of_this_repository =
            |it: &Repository| Repository::at(&self.root).is_some_and(|own| own.common_dir == it.common_dir);
        dir == self.own_dir
            || dir == self.root
            || JUNK_MARKERS.iter().any(|marker| dir.join(marker).exists())
            || Repository::at(dir)
                .is_some_and(|it| it.is_linked_worktree() && (!is_outside || is_of_this_repository(&it)))
    }
}

impl Bounds<'_> {
    /// Counts one entry with so many bytes to copy, if there is room and time for it.
    fn take(&mut self, bytes: u64) -> bool {
        let has_time = self.deadline.is_none_or(|deadline| Instant::now() < deadline);
        let fits = has_time && self.entries > 0 && self.bytes >= bytes;
        if fits {
            self.entries -= 1;
            self.bytes -= bytes;
        }
        fits
    }
}

fn is_in_dot_git(path: &RepoPath) -> bool {
    path.parent().components().any(|name| name == b".git")
}
