//! Walking the dirty parts of the disk and bringing the index's entries in line, by `stat` alone.
//! Files that need reading are marked stale and left for later.

mod files;
mod scopes;

use std::{ffi::OsStr, fs, io, path::Path, sync::OnceLock};

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use parking_lot::Mutex;
use rayon::prelude::*;

use self::scopes::source;
use super::{
    arrivals::{Arrival, Traffic},
    dirty::Dirty,
    git_rules::GitRulesCache,
    index::{Basis, Dir, Entry, Index, Node, Skip},
    names::EntryKind,
    observer::Observer,
    rules::{Rules, Ruling, Scope, log_left_out},
};
use crate::{
    model::{RepoPath, RepoPathBuf, SkipReason},
    platform::{
        base::{error::IfPresent, on_all_cores, paths},
        sys::{
            bytes,
            metadata::{self, Metadata},
            platform::is_windows,
            resources::is_exhaustion,
            stamp::Stamp,
        },
    },
};

pub struct Walk<'a> {
    root: &'a Path,
    rules: &'a Rules,
    git_rules: &'a GitRulesCache,
    observer: &'a dyn Observer,
    previous_walk: i64,
    hard_links: Mutex<Vec<RepoPathBuf>>,
    traffic: Traffic,
    exhaustion: OnceLock<io::Error>,
}

pub struct Findings {
    pub found_new_hard_link: bool,
    pub arrivals: Vec<Arrival>,
}

/// What happens to entries that no rule leaves out any more. Deleting an ignore file, or having git put
/// another in its place, must not sweep all that it ignored into the store. Editing one is a decision.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shelter {
    /// Those that were sheltered stay so.
    Keep,
    /// A file of rules has been deleted, so whatever was left out by pattern is sheltered now.
    Start,
    /// This directory was such an entry, so everything in it is.
    All(SkipReason),
    /// A file of rules has appeared, and decides afresh.
    End,
}

/// A directory that is being visited.
struct Site<'a> {
    path: &'a RepoPath,
    scope: Scope<'a>,
    shelter: Shelter,
    /// The entries were judged by these very rules last time.
    has_same_rules: bool,
}

/// A subdirectory that is waiting for its visit.
struct Descent<'a> {
    position: usize,
    stamp: Stamp,
    /// `None` to look at everything.
    dirty: Option<&'a Dirty>,
    inherited: Option<SkipReason>,
    shelter: Shelter,
    /// What it was left out as, if it was.
    skipped_as: Option<SkipReason>,
}

/// What the rules say of a subdirectory.
enum Subdirectory<'a> {
    Descend(Descent<'a>),
    LeaveOut(Skip),
}

/// What a directory turned out to be.
#[derive(Clone, Copy)]
enum Visit {
    Captured { has_changed: bool },
    LeftOut(SkipReason),
    Gone,
}

/// One directory entry as found on disk. It is `Ok(None)` if there is none.
type Found = io::Result<Option<Metadata>>;

impl<'a> Walk<'a> {
    pub fn new(
        root: &'a Path,
        rules: &'a Rules,
        git_rules: &'a GitRulesCache,
        observer: &'a dyn Observer,
        previous_walk: i64,
    ) -> Self {
        Self {
            root,
            rules,
            git_rules,
            observer,
            previous_walk,
            hard_links: Mutex::default(),
            traffic: Traffic::default(),
            exhaustion: OnceLock::new(),
        }
    }

    pub fn run(self, index: &mut Index, dirty: &Dirty) -> Result<Findings> {
        let cannot_list = || format!("cannot list {}", self.root.display());
        let stamp = Stamp::of(&metadata::at(self.root).with_context(cannot_list)?);
        let dirty = Some(dirty).filter(|dirty| !dirty.is_everything());
        let descent = Descent { position: 0, stamp, dirty, inherited: None, shelter: Shelter::Keep, skipped_as: None };
        let mut visit = || self.visit(&mut index.root, RepoPath::root(), &self.root_scope(), &descent);
        let visited = if dirty.is_none() { on_all_cores(visit)? } else { visit() };
        if let Some(error) = self.exhaustion.into_inner() {
            return Err(error).with_context(cannot_list);
        }
        let unfit = match visited {
            Visit::Captured { .. } => None,
            Visit::LeftOut(reason) => Some(reason.name()),
            Visit::Gone => Some("gone"),
        };
        if let Some(what) = unfit {
            return Err(anyhow::anyhow!("it is {what}")).with_context(cannot_list);
        }

        let hard_links = self.hard_links.into_inner();
        let found_new_hard_link = hard_links.iter().any(|path| !index.hard_links.contains(path));
        if dirty.is_none() {
            index.hard_links.clear();
        }
        index.hard_links.extend(hard_links);
        Ok(Findings { found_new_hard_link, arrivals: self.traffic.into_arrivals() })
    }

    /// Brings `dir` in line with the disk.
    fn visit(&self, dir: &mut Dir, path: &RepoPath, outer: &Scope, descent: &Descent) -> Visit {
        let on_disk = path.as_listed_in(self.root);
        let is_same_dir = dir.inode == descent.stamp.inode;
        if let Some(dirty) = descent.dirty.filter(|dirty| is_same_dir && !has_doubtful_spelling(dir, dirty)) {
            let mut chain = None;
            let has = |name: &str| {
                dir.position(name.as_bytes()).is_ok() || (name == ".git" && dir.rule_sources & source::DOT_GIT != 0)
            };
            if let Ok((scope, _)) = self.enter(path, &on_disk, outer, descent.inherited, has, &mut chain)
                && scope.fingerprint == dir.rules
            {
                let site = Site { path, scope, shelter: descent.shelter, has_same_rules: true };
                return Visit::Captured { has_changed: self.visit_dirty_entries(dir, &site, &on_disk, dirty) };
            }
        }
        self.observer.entering(&on_disk, !is_same_dir);
        let listing = match list(&on_disk).if_present() {
            Ok(Some(listing)) => listing,
            Ok(None) => return Visit::Gone,
            Err(error) => return Visit::LeftOut(self.unreadable(path, error)),
        };
        let has = |name: &str| listing.binary_search_by(|(found, _)| found.as_bytes().cmp(name.as_bytes())).is_ok();
        let mut chain = None;
        let (scope, sources) = match self.enter(path, &on_disk, outer, descent.inherited, has, &mut chain) {
            Ok(entered) => entered,
            Err(reason) => return Visit::LeftOut(reason),
        };
        let shelter = match descent.shelter {
            Shelter::All(_) | Shelter::Start => descent.shelter,
            _ if dir.rule_sources & !sources != 0 => Shelter::Start,
            _ if scope.fingerprint != dir.rules && self.has_ignore_file_from_git(dir, &scope, &listing) => {
                Shelter::Start
            }
            _ if sources & !dir.rule_sources & (source::GITIGNORE | source::SETTINGS) != 0 => Shelter::End,
            unchanged => unchanged,
        };
        let site = Site { path, has_same_rules: scope.fingerprint == dir.rules, scope, shelter };
        (dir.inode, dir.rules, dir.rule_sources) = (descent.stamp.inode, site.scope.fingerprint, sources);
        Visit::Captured { has_changed: self.visit_all_entries(dir, &site, listing) }
    }

    /// Whether a git command has just replaced the directory's `.gitignore`, as a switch of branch does.
    fn has_ignore_file_from_git(&self, dir: &Dir, scope: &Scope, listing: &[(BString, Found)]) -> bool {
        let (Ok(position), Some(chain), Some(repository)) =
            (dir.position(b".gitignore"), scope.ignore_files, &scope.git.repository)
        else {
            return false;
        };
        let now =
            listing.iter().find(|(name, _)| name == ".gitignore").and_then(|(_, found)| found.as_ref().ok()?.as_ref());
        let is_new = |now: &Stamp| !matches!(dir.entries[position].node, Node::File(then) if then.stamp == *now);
        now.map(Stamp::of).filter(is_new).is_some_and(|now| repository.checked_out(&chain.file.text, now))
    }

    /// An error that is the machine's, and not the entry's, also fails the walk.
    fn unreadable(&self, path: &RepoPath, error: io::Error) -> SkipReason {
        log_left_out(path, format_args!("it cannot be read: {error}"));
        if is_windows() && error.kind() == io::ErrorKind::InvalidFilename {
            return SkipReason::Unrepresentable;
        }
        if is_exhaustion(&error) {
            let _ = self.exhaustion.set(error);
        }
        SkipReason::Unreadable
    }

    fn visit_dirty_entries(&self, dir: &mut Dir, site: &Site, on_disk: &Path, dirty: &Dirty) -> bool {
        let look = |name: &BString| metadata::of_entry(&on_disk.join(bytes::as_path(name))).if_present();
        let found = Vec::from_iter(dirty.children().iter().map(|(name, dirty)| (name, look(name), dirty)));
        // Temporary files have mostly gone again, and room that is made for them would stay for the watcher's life.
        let new = found.iter().filter(|(name, found, _)| !matches!(found, Ok(None)) && dir.position(name).is_err());
        let new = Vec::from_iter(new.map(|&(name, ..)| Entry { name: name.clone(), node: Node::Absent }));
        if !new.is_empty() {
            dir.entries.reserve_exact(new.len());
            dir.entries.extend(new);
            dir.entries.sort_by(|a, b| a.name.cmp(&b.name));
        }
        let placed =
            found.into_iter().filter_map(|(name, found, dirty)| Some((dir.position(name).ok()?, found, Some(dirty))));
        let placed = Vec::from_iter(placed);
        self.update(dir, site, placed)
    }

    fn visit_all_entries(&self, dir: &mut Dir, site: &Site, mut listing: Vec<(BString, Found)>) -> bool {
        listing.retain(|(name, _)| name != ".git");
        let has_same_names = dir.entries.iter().map(|entry| &entry.name).eq(listing.iter().map(|(name, _)| name));
        if !has_same_names {
            let mut old = std::mem::take(&mut dir.entries).into_iter().peekable();
            dir.entries.reserve_exact(listing.len());
            for (name, _) in &listing {
                while let Some(gone) = old.next_if(|entry| entry.name < *name) {
                    self.traffic.note_departure(&gone.node);
                }
                dir.entries.push(
                    old.next_if(|entry| entry.name == *name)
                        .unwrap_or_else(|| Entry { name: name.clone(), node: Node::Absent }),
                );
            }
            old.for_each(|gone| self.traffic.note_departure(&gone.node));
            dir.touch();
        }
        self.update(dir, site, listing.into_iter().enumerate().map(|(position, (_, found))| (position, found, None)))
            || !has_same_names
    }

    /// Brings the entries at these positions in line with what was found, subdirectories included.
    fn update<'d>(
        &self,
        dir: &mut Dir,
        site: &Site,
        found: impl IntoIterator<Item = (usize, Found, Option<&'d Dirty>)>,
    ) -> bool {
        let mut changed = false;
        let mut descents = Vec::new();
        for (position, found, dirty) in found {
            let Entry { name, node } = &mut dir.entries[position];
            let replacement = match found {
                Ok(None) => Some(Node::Absent),
                Err(error) => {
                    let reason = self.unreadable(&site.path.join(name), error);
                    skip(node, Skip::new(reason, Basis::Nature, Stamp::default()))
                }
                Ok(Some(metadata)) if metadata.is_dir() => {
                    let path = site.path.join(name);
                    match self.plan_descent(node, site, &path, position, Stamp::of(&metadata), dirty) {
                        Subdirectory::Descend(descent) => {
                            descents.push(descent);
                            None
                        }
                        Subdirectory::LeaveOut(left_out) => self.leave(node, &path, left_out),
                    }
                }
                Ok(Some(metadata)) => self.update_file(node, site, name, &metadata, dirty.is_some()),
            };
            if let Some(replacement) = replacement {
                self.traffic.note_departure(&std::mem::replace(node, replacement));
                changed = true;
            }
        }
        changed |= self.descend(dir, site, descents);
        if changed {
            dir.entries.retain(|entry| !matches!(entry.node, Node::Absent));
            dir.touch();
        }
        changed
    }

    fn descend(&self, dir: &mut Dir, site: &Site, descents: Vec<Descent>) -> bool {
        let mut descents = descents.into_iter().peekable();
        let pair = |(position, entry)| Some((entry, descents.next_if(|descent| descent.position == position)?));
        let jobs: Vec<(&mut Entry, Descent)> = dir.entries.iter_mut().enumerate().filter_map(pair).collect();
        let visit = |(Entry { name, node }, descent): (&mut Entry, Descent)| {
            let path = site.path.join(name);
            let (mut inner, is_new) = match std::mem::take(node) {
                Node::Dir(inner) => (inner, false),
                other => {
                    self.traffic.note_departure(&other);
                    (Box::default(), true)
                }
            };
            let visited = self.visit(&mut inner, &path, &site.scope, &descent);
            *node = match visited {
                Visit::Captured { .. } => Node::Dir(inner),
                Visit::Gone => Node::Absent,
                Visit::LeftOut(reason) => {
                    // The directory itself stays watched, to notice when the reason goes away.
                    self.unwatch_within(&inner, &path);
                    Node::Skipped(Skip::new(reason, Basis::Nature, descent.stamp))
                }
            };
            match visited {
                Visit::Captured { has_changed } => has_changed || is_new,
                Visit::Gone => true,
                Visit::LeftOut(reason) => descent.skipped_as != Some(reason),
            }
        };
        if rayon::current_thread_index().is_some() {
            jobs.into_par_iter().with_max_len(1).map(visit).reduce(|| false, |a, b| a | b)
        } else {
            jobs.into_iter().map(visit).fold(false, |a, b| a | b)
        }
    }

    fn plan_descent<'d>(
        &self,
        node: &Node,
        site: &Site,
        path: &RepoPath,
        position: usize,
        stamp: Stamp,
        dirty: Option<&'d Dirty>,
    ) -> Subdirectory<'d> {
        let verdict = self.rules.judge(&site.scope, path, EntryKind::Dir);
        let inherited = match verdict {
            Ruling::Skip(reason) => {
                return Subdirectory::LeaveOut(self.skip_by_pattern(site, path, reason, stamp, true));
            }
            Ruling::Tracked(reason) | Ruling::HoldsExceptions(reason) => Some(reason),
            Ruling::Capture | Ruling::Included => None,
        };
        let old = if let Node::Skipped(old) = node { Some(old) } else { None };
        let shelter = match old {
            Some(old) if old.basis == Basis::Pattern && site.shelter == Shelter::Start => Shelter::All(old.reason),
            _ => site.shelter,
        };
        let dirty = dirty.filter(|dirty| !dirty.is_everything());
        Subdirectory::Descend(Descent {
            position,
            stamp,
            dirty,
            inherited,
            shelter,
            skipped_as: old.map(|old| old.reason),
        })
    }

    /// What the entry for a directory that is left out by name should become.
    fn leave(&self, node: &mut Node, path: &RepoPath, left_out: Skip) -> Option<Node> {
        if let Node::Dir(dir) = node {
            self.observer.leaving(&path.as_listed_in(self.root));
            self.unwatch_within(dir, path);
        }
        skip(node, left_out)
    }

    fn unwatch_within(&self, dir: &Dir, path: &RepoPath) {
        for entry in &dir.entries {
            if let Node::Dir(inner) = &entry.node {
                let path = path.join(&entry.name);
                self.observer.leaving(&path.as_listed_in(self.root));
                self.unwatch_within(inner, &path);
            }
        }
    }
}

/// Whether a new name may be another spelling of a known or new one. Where a filesystem ignores case or
/// Unicode form, both would be found by name, and only a listing says which is there.
fn has_doubtful_spelling(dir: &Dir, dirty: &Dirty) -> bool {
    const MAX_COMPARISONS: usize = 200_000;
    let new: Vec<_> = dirty.children().keys().filter(|name| dir.position(name).is_err()).collect();
    let all = || dir.entries.iter().map(|entry| &entry.name).chain(new.iter().copied());
    new.len() * (dir.entries.len() + new.len()) > MAX_COMPARISONS
        || new.iter().any(|name| all().any(|other| other != *name && paths::may_be_one_name(name, other)))
}

/// The node for `new`, or `None` after updating in place one that no tree could tell from it.
fn skip(node: &mut Node, new: Skip) -> Option<Node> {
    match node {
        // Its new content has to be noted, which is done only where something has changed.
        Node::Skipped(old) if new.reason == SkipReason::Secret && old.stamp != new.stamp => Some(Node::Skipped(new)),
        Node::Skipped(old) if (old.reason, old.tracked) == (new.reason, new.tracked) => {
            *old = new;
            None
        }
        _ => Some(Node::Skipped(new)),
    }
}

/// The entries of `dir` with their metadata, sorted by name.
fn list(dir: &Path) -> io::Result<Vec<(BString, Found)>> {
    let mut entries = fs::read_dir(dir)?
        .map(|entry| entry.map(|entry| (entry.file_name(), entry)))
        .collect::<io::Result<Vec<_>>>()?;
    entries.sort_unstable_by(|a, b| OsStr::cmp(&a.0, &b.0));
    // A rename while the directory is being read can list a name twice.
    entries.dedup_by(|a, b| a.0 == b.0);
    Ok(entries.into_iter().map(|(name, entry)| (bytes::of_name(name), metadata::listed(&entry).if_present())).collect())
}
