//! Finding the precious files among what a capture has left out.

use std::{
    cell::LazyCell,
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    time::Instant,
};

use rayon::prelude::*;

use super::clones::{Clones, NestedRepository};
use crate::{
    model::{Class, Location, NoCopyReason, RepoPath, SavedVersion, SkipReason, database},
    platform::{
        base::on_all_cores,
        sys::{
            bytes,
            identity::birth,
            metadata::{self, Metadata},
            stamp::Stamp,
        },
    },
    scan::capture::{Classes, Index, Observer, Skipped, existed_by, is_proved_output, is_restore_temporary},
    storage::{
        git::Repository,
        saved::{Entries, Entry, Unkept, entries_within},
        settings::Settings,
    },
};

/// A folder with more entries, or with more bytes to copy, is too big to follow.
pub const MAX_FOLLOWED_ENTRIES: usize = 20_000;
const MAX_FOLLOWED_BYTES: u64 = 2 << 30;

/// An incidental folder with more entries is too big to follow. Without a watcher, each hook looks at them all.
const MAX_INCIDENTAL_ENTRIES: usize = 2000;

/// Fewer entries than this are looked at sooner than threads are started.
const PARALLEL_FROM: usize = 2000;

/// An entry as it is on the disk.
#[derive(Clone, Copy)]
pub struct Found {
    pub stamp: Stamp,
    /// When it came to be, or an earlier time that it claims for itself.
    pub born: i64,
    pub existed_by: i64,
    pub reason: Option<SkipReason>,
    pub is_tracked: bool,
    pub has_other_names: bool,
    pub class: Class,
    /// Why a folder was not looked through, or an incidental file is to have no copy.
    pub gap: Option<NoCopyReason>,
}

pub type Findings = BTreeMap<Location, Found>;

/// What is precious in one project.
pub struct Search {
    pub root: PathBuf,
    pub settings: Settings,
    own_dir: PathBuf,
    pub classes: Classes,
    clones: Clones,
}

/// When a walk gives up.
pub struct Bounds<'a> {
    pub entries: usize,
    pub bytes: u64,
    pub deadline: Option<Instant>,
    /// The entries that each incidental folder may have. `None` if they count with the others.
    pub incidental_entries: Option<usize>,
    pub known: &'a Entries,
    /// Told of each folder before it is listed.
    pub observer: &'a dyn Observer,
}

impl Found {
    pub fn is_file(&self) -> bool {
        !self.stamp.is_dir()
    }

    /// Why nothing of it is kept, if that is because of its class.
    pub fn unkept(&self) -> Option<Unkept> {
        match (self.class, self.gap) {
            (Class::Rebuildable, _) => Some(Unkept::Rebuildable),
            (Class::Incidental, Some(_)) if self.is_file() => Some(Unkept::OverBudget(self.stamp)),
            (Class::Incidental, Some(_)) => Some(Unkept::TooMany(self.stamp)),
            _ => None,
        }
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
            has_other_names: metadata.is_file() && metadata::link_count(metadata) > 1,
            class: Class::Work,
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
            classes: Classes::new(root, settings),
            clones: Clones::default(),
        }
    }

    /// What is at `at`, which snapshots leave out for this reason.
    pub fn look_at(&self, at: &Location, reason: Option<SkipReason>) -> Option<Found> {
        Found::of(&metadata::of_entry(&at.on_disk(&self.root).ok()?).ok()?, reason)
    }

    /// What is at the place of a `version` that is known, if that is still a file.
    pub fn look_again(&self, at: &Location, version: SavedVersion) -> Option<Found> {
        Some(Found { class: version.class, ..self.look_at(at, version.reason).filter(Found::is_file)? })
    }

    /// The file at `path`, which an edit tool writes, if snapshots leave it out.
    pub fn look_at_written(&self, path: &RepoPath, index: &mut Index) -> Option<Found> {
        let top = index.skipped_around(path).into_iter().find(|top| path.is_within(&top.path))?;
        let found = self.look_at(&path.into(), Some(top.reason)).filter(Found::is_file)?;
        Some(Found { class: Class::Written, is_tracked: top.tracked && !top.is_dir, ..found })
    }

    /// Whether a file is too large to be copied before it goes.
    pub fn is_large(&self, stamp: Stamp) -> bool {
        stamp.size > self.settings.rescue_file_bytes && !stamp.is_symlink()
    }

    /// The empty folders and the precious entries in `region`. It has `observer` follow their folders.
    pub fn follow(
        &self,
        region: &RepoPath,
        index: &mut Index,
        known: &Entries,
        observer: &dyn Observer,
    ) -> impl Iterator<Item = (Location, Found)> + use<> {
        let if_folder =
            |at: Location| self.look_at(&at, None).filter(|found| !found.is_file()).map(|found| (at, found));
        let empty = Vec::from_iter(index.empty_folders(region).into_iter().map(Location::from).filter_map(if_folder));
        let tops = index.skipped_around(region);
        let follow = |top: &Skipped| self.follow_top(top, region, known, observer);
        let in_parallel = || on_all_cores(|| tops.par_iter().with_max_len(1).map(follow).collect()).ok();
        let is_much = region.is_root() && known.len() >= PARALLEL_FROM;
        let found: Vec<_> = is_much.then(in_parallel).flatten().unwrap_or_else(|| tops.iter().map(follow).collect());
        empty.into_iter().chain(found.into_iter().flatten())
    }

    /// The precious entries of `region` in `top`, which a capture has left out.
    fn follow_top(
        &self,
        top: &Skipped,
        region: &RepoPath,
        known: &Entries,
        observer: &dyn Observer,
    ) -> Vec<(Location, Found)> {
        let class = self.classes.of_skipped(top);
        // Thousands of files that ran away from a folder with tracked ones are not followed one by one.
        if is_restore_temporary(top.path.name())
            || (!top.is_dir && (class == Class::Rebuildable || top.reason == SkipReason::Runaway))
        {
            return Vec::new();
        }
        let at = Location::from(top.path.clone());
        let Some(found) = self.look_at(&at, Some(top.reason)) else { return Vec::new() };
        let found = Found { class, is_tracked: top.tracked && !top.is_dir, ..found };
        if class == Class::Rebuildable {
            return vec![(at, found)];
        }
        let is_inner = region.len() > top.path.len();
        let is_still_too_big = |entry: &Entry| {
            class == Class::Work && entry.unfollowed_at().is_some_and(|then| is_inner || then == found.stamp)
        };
        let is_too_big = top.reason == SkipReason::Runaway || known.get(&at).is_some_and(is_still_too_big);

        let start = if is_inner { region } else { &top.path };
        let inner = (!is_too_big).then(|| self.follow_from(start, (&top.path, found), known, observer)).flatten();
        let mut inner = inner.unwrap_or_else(|| vec![(at, Found { gap: Some(NoCopyReason::Unfollowed), ..found })]);
        // Here it is done on all cores.
        inner.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        inner
    }

    /// What is at and beneath `start`, which lies in `top`. `None` if there is too much to follow.
    fn follow_from(
        &self,
        start: &RepoPath,
        (top, found_top): (&RepoPath, Found),
        known: &Entries,
        observer: &dyn Observer,
    ) -> Option<Vec<(Location, Found)>> {
        let is_unkept = |dir: &&RepoPath| matches!(known.get(&(*dir).into()), Some(Entry::Unkept(_)));
        let start = start.parents().find(is_unkept).unwrap_or(start);
        let at = Location::from(start);
        let inner = || {
            let Some(Entry::Folder(around)) = known.get(&start.parent().into()) else { return None };
            let found = self.look_at(&at, found_top.reason)?;
            Some(Found { class: self.class_of(&at, !found.is_file(), around.class), ..found })
        };
        let Some(found) = (start == top).then_some(found_top).or_else(inner) else { return Some(Vec::new()) };
        let is_addition = start != top && !known.contains_key(&at);
        let counts = |(_, entry): &(_, &Entry)| !matches!(entry, Entry::Unkept(Unkept::Rebuildable));
        let others = if is_addition { entries_within(known, &top.into()).filter(counts).count() } else { 0 };
        let bounds = Bounds {
            entries: MAX_FOLLOWED_ENTRIES.saturating_sub(others),
            bytes: MAX_FOLLOWED_BYTES,
            deadline: None,
            incidental_entries: Some(MAX_INCIDENTAL_ENTRIES),
            known,
            observer,
        };
        self.walk_whole(&at, found, bounds)
    }

    /// As [`Self::walk`], but all or nothing.
    fn walk_whole(&self, at: &Location, found: Found, mut bounds: Bounds) -> Option<Vec<(Location, Found)>> {
        let mut inner = Vec::new();
        if self.walk(at, found, &mut bounds, &mut inner) {
            return Some(inner);
        }
        let folders = inner.iter().filter(|(_, found)| found.stamp.is_dir());
        folders.flat_map(|(dir, _)| dir.on_disk(&self.root)).for_each(|path| bounds.observer.leaving(&path));
        None
    }

    /// Adds the entry at `at` and all beneath it. Returns false if it gave up.
    pub fn walk(
        &self,
        at: &Location,
        found: Found,
        bounds: &mut Bounds,
        findings: &mut impl Extend<(Location, Found)>,
    ) -> bool {
        let mut pending = Vec::from_iter((!self.is_passed_over(at, &found)).then(|| (at.clone(), found)));
        while let Some((at, mut found)) = pending.pop() {
            if let (Class::Incidental, Some(entries), false) = (found.class, bounds.incidental_entries, found.is_file())
            {
                let is_still_too_big = bounds.known.get(&at).and_then(Entry::unfollowed_at) == Some(found.stamp);
                let own = Bounds { entries, bytes: u64::MAX, incidental_entries: None, ..*bounds };
                let inner = (!is_still_too_big).then(|| self.walk_whole(&at, found, own)).flatten();
                findings.extend(
                    inner.unwrap_or_else(|| vec![(at, Found { gap: Some(NoCopyReason::Unfollowed), ..found })]),
                );
                continue;
            }
            if found.class == Class::Rebuildable {
                findings.extend([(at, found)]);
                continue;
            }
            let is_copied = found.class != Class::Incidental && !self.is_large(found.stamp);
            if !bounds.take(if is_copied { found.stamp.size } else { 0 }) {
                return false;
            }
            if found.stamp.is_dir() {
                match self.list(&at, &found, bounds) {
                    Ok(inner) => pending.extend(inner),
                    Err(error) => found.gap = Some(error.into()),
                }
            }
            findings.extend([(at, found)]);
        }
        true
    }

    /// The entries of a folder, or enough of them to exceed `bounds`.
    fn list(&self, dir: &Location, around: &Found, bounds: &Bounds) -> io::Result<Vec<(Location, Found)>> {
        let on_disk = dir.on_disk(&self.root)?;
        let is_known = |entry: &Entry| matches!(entry, Entry::Folder(it) if it.is_followed() && it.stamp.inode == around.stamp.inode);
        let is_new = !bounds.known.get(dir).is_some_and(is_known);
        match around.class {
            Class::Incidental => bounds.observer.entering_outputs(&on_disk, is_new),
            _ => bounds.observer.entering(&on_disk, is_new),
        }
        let nested = LazyCell::new(|| self.clones.around(&self.root, dir.in_project()?));
        let inner = |entry: fs::DirEntry| {
            let (at, is_dir) = (dir.join(bytes::of_name(entry.file_name())), entry.file_type().ok()?.is_dir());
            let class = unless_tracked(self.class_by_name(&at, is_dir, around.class), &at, || nested.as_ref());
            let found = match class {
                // Such files are many, and only their names are wanted.
                Class::Rebuildable if !is_dir => Found { class, stamp: Stamp::default(), ..*around },
                _ => Found { class, ..Found::of(&metadata::listed(&entry).ok()?, around.reason)? },
            };
            (!self.is_passed_over(&at, &found)).then_some((at, found))
        };
        let mut counted = 0;
        let is_needed = |(_, found): &(Location, Found)| {
            let was_within_bounds = counted <= bounds.entries;
            counted += usize::from(found.class != Class::Rebuildable);
            was_within_bounds
        };
        Ok(fs::read_dir(on_disk)?.flatten().filter_map(inner).take_while(is_needed).collect())
    }

    /// The class of what is at `at`, in a folder of the class `around`.
    pub fn class_of(&self, at: &Location, is_dir: bool, around: Class) -> Class {
        let nested = LazyCell::new(|| self.clones.around(&self.root, at.in_project()?.parent()));
        unless_tracked(self.class_by_name(at, is_dir, around), at, || nested.as_ref())
    }

    fn class_by_name(&self, at: &Location, is_dir: bool, around: Class) -> Class {
        if let Some(path) = at.in_project() {
            return self.classes.of_inner(path, is_dir, around);
        }
        // Outside a project, a `bin` or a `Library` is anything but a build's output.
        let has_tools_name = ["node_modules", "__pycache__"].iter().any(|name| at.name() == *name);
        match at.on_disk(&self.root) {
            Ok(dir) if is_dir && (has_tools_name || is_proved_output(&dir)) => Class::Rebuildable,
            _ if !is_dir && database::is_log_index(at.name()) => Class::Rebuildable,
            _ if is_dir && at.name() == ".cache" => Class::Incidental,
            _ => around,
        }
    }

    fn is_passed_over(&self, at: &Location, found: &Found) -> bool {
        if found.is_file() {
            return found.class == Class::Rebuildable && database::is_log_index(at.name());
        }
        at.on_disk(&self.root).is_ok_and(|dir| self.is_not_ours(&dir, at.is_outside()))
    }

    /// Whether a folder is wipsnap's, or has a timeline of its own that gives it back.
    fn is_not_ours(&self, dir: &Path, is_outside: bool) -> bool {
        let is_of_this_repository =
            |it: &Repository| Repository::at(&self.root).is_some_and(|own| own.common_dir == it.common_dir);
        dir == self.own_dir
            || dir == self.root
            || Repository::at(dir)
                .is_some_and(|it| it.is_linked_worktree() && (!is_outside || is_of_this_repository(&it)))
    }
}

/// What any repository tracks is work, whatever it is called.
fn unless_tracked<'a>(class: Class, at: &Location, nested: impl FnOnce() -> Option<&'a NestedRepository<'a>>) -> Class {
    let is_tracked = || nested().zip(at.in_project()).is_some_and(|(repository, path)| repository.tracks(path));
    if class == Class::Rebuildable && is_tracked() { Class::Work } else { class }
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
