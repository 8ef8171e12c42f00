//! Comparing what was found with the catalogue, and saying what became of each version that has ended.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use tracing::debug;

use super::{
    kept::{Backing, Fate, Gap, Kept, Turnover},
    records::{Catalogue, entries_within},
    search::{Findings, Found, Search},
    sqlite,
};
use crate::{
    model::{Danger, Extent, Harm, RepoPath, RepoPathBuf},
    platform::{
        base::{clock, paths},
        sys::file_clock,
    },
    scan::capture::Index,
};

/// A call that is running, or a restore.
pub struct Occasion<'a> {
    pub dangers: &'a [Danger],
    /// It writes these files and no others.
    pub is_declared: bool,
    /// When its turn began, on the clock of file times. `None` if nothing that it discards is a tidy-up.
    pub turn_began: Option<i64>,
}

/// A path at which the disk is not as the catalogue has it.
pub struct Update {
    pub path: RepoPathBuf,
    pub before: Option<Kept>,
    /// What is there now, and is precious.
    pub after: Option<Kept>,
    pub found: Option<Found>,
}

pub struct Comparer<'a> {
    search: &'a Search,
    catalogue: &'a Catalogue,
    occasions: &'a [Occasion<'a>],
    /// The dangers of all the occasions, by their paths. One call may have thousands.
    dangers: OnceCell<HashMap<&'a Path, Vec<(&'a Occasion<'a>, &'a Danger)>>>,
    step: u64,
}

impl Found {
    /// This version, before anything of it has been kept.
    pub fn to_kept(self, before: Option<&Kept>, step: u64) -> Kept {
        let is_same = before.filter(|before| before.stamp.identity() == self.stamp.identity());
        Kept {
            stamp: self.stamp,
            reason: self.reason,
            backing: Backing::Missing(Gap::Pending),
            born: before.map_or(self.born, |before| before.born.min(self.born)),
            step: is_same.map_or(step, |before| before.step),
            seen: is_same.map_or_else(clock::now, |before| before.seen),
            is_racy: self.stamp.is_racy(file_clock::file_time_floor()),
        }
    }
}

impl<'a> Comparer<'a> {
    pub fn new(search: &'a Search, catalogue: &'a Catalogue, occasions: &'a [Occasion<'a>], step: u64) -> Self {
        Self { search, catalogue, occasions, dangers: OnceCell::new(), step }
    }

    /// Where the catalogue has to change, given all that is precious in `regions`. What the open calls name
    /// is looked at too. No content is read.
    pub fn updates(&self, regions: &[RepoPathBuf], mut findings: Findings) -> Vec<Update> {
        let root = &self.search.root;
        let mut gone = BTreeSet::new();
        for danger in self.occasions.iter().flat_map(|it| it.dangers) {
            let place = RepoPath::locating(root, &danger.path);
            for (path, kept) in entries_within(self.catalogue, place).filter(|(path, _)| !self.is_followed(path)) {
                match Found::at(&path.on_disk(root), kept.reason) {
                    Some(found) if found.stamp.is_dir() && kept.stamp.is_dir() => {}
                    Some(found) => _ = findings.entry(path.clone()).or_insert(found),
                    None => _ = gone.insert(path),
                }
            }
            let is_new =
                place.is_outside() && !self.catalogue.contains_key(place) && !matches!(danger.harm, Harm::Move(_));
            let made = is_new.then(|| Found::at(&danger.path, None)).flatten();
            findings.extend(made.map(|found| (place.to_owned(), found)));
        }
        for (path, _) in regions.iter().flat_map(|region| entries_within(self.catalogue, region)) {
            let is_unfollowed = |top: &RepoPath| findings.get(top).is_some_and(|found| found.gap.is_some());
            if !findings.contains_key(path) && !path.parents().any(is_unfollowed) {
                gone.insert(path);
            }
        }

        let changed = findings.into_iter().filter_map(|(path, found)| {
            let before = self.catalogue.get(&path).copied();
            let after = before
                .is_none_or(|it| !self.is_current(&it, &found))
                .then(|| found.to_kept(before.as_ref(), self.step))?;
            Some(Update { path, before, after: Some(after), found: Some(found) })
        });
        let gone = gone.into_iter().map(|path| Update {
            path: path.clone(),
            before: self.catalogue.get(path).copied(),
            after: None,
            found: None,
        });
        let mut updates: Vec<_> = changed.chain(gone).collect();
        updates.sort_by(|a, b| a.path.cmp(&b.path));
        updates
    }

    fn is_followed(&self, path: &RepoPath) -> bool {
        !path.is_outside() && !path.parents().any(|top| self.catalogue.get(top).is_some_and(Kept::is_unfollowed))
    }

    fn is_current(&self, kept: &Kept, found: &Found) -> bool {
        let (settings, is_same) = (&self.search.settings, kept.stamp.identity() == found.stamp.identity());
        match kept.backing {
            Backing::Folder => {
                found.stamp.is_dir()
                    && found.gap.is_none()
                    && (kept.stamp.inode, kept.stamp.mode) == (found.stamp.inode, found.stamp.mode)
            }
            _ if kept.is_unfollowed() => found.gap == Some(Gap::Unfollowed) && is_same,
            Backing::Missing(Gap::Pending | Gap::NoRoom) => false,
            Backing::Missing(Gap::Secret) if settings.keep_secrets => false,
            // A link to it changes the rest of its stamp.
            Backing::Parked => is_same && kept.stamp.mode == found.stamp.mode,
            _ if found.stamp.size > settings.rescue_file_bytes => is_same,
            _ => kept.stamp == found.stamp && !kept.is_racy,
        }
    }

    /// What became of the versions that `updates` end. `index` has the files that snapshots see.
    pub fn turnovers(&self, updates: &[Update], index: &mut Index) -> Vec<Turnover> {
        let arrived = updates.iter().filter_map(|it| Some((it.after?.stamp.identity(), &it.path)));
        let (arrived, mut captured) = (HashMap::<_, _>::from_iter(arrived), None);
        let mut turnovers = Vec::new();
        for Update { path, before, after, .. } in updates {
            let on_disk = path.on_disk(&self.search.root);
            // What has taken its place may be a file that snapshots see.
            let unkept = || Found::at(&on_disk, before.and_then(|it| it.reason)).map(|it| it.to_kept(None, self.step));
            let after = after.or_else(unkept);
            let fate = match (before, after) {
                (None, _) if !path.is_outside() && self.is_declared(&on_disk) => Fate::Edited,
                // Which of a database's files there were at one moment has to be known later.
                (None, _) if sqlite::database_of(path).is_some() => Fate::Changed,
                (None, _) => continue,
                (Some(before), Some(after)) if before.has_content_of(&after) => {
                    match arrived.contains_key(&after.stamp.identity()) {
                        true => continue,
                        false => Fate::Moved,
                    }
                }
                (Some(before), _) => {
                    let identity = before.stamp.identity();
                    let is_moved = arrived.get(&identity).is_some_and(|new| *new != path)
                        || captured.get_or_insert_with(|| index.identities()).contains(&identity)
                        || self.was_moved_by_name(&on_disk);
                    if is_moved { Fate::Moved } else { self.fate(path, before, after.as_ref()) }
                }
            };
            let is_scratch = before.is_some_and(|before| self.is_scratch(path, &before));
            let before = before.map(|before| self.as_guarded(&on_disk, before));
            debug!(?fate, "{path} has changed");
            turnovers.push(Turnover { path: path.clone(), before, after, fate, is_scratch });
        }
        turnovers
    }

    fn threats_to(&self, on_disk: &Path) -> impl Iterator<Item = (&'a Occasion<'a>, &'a Danger)> {
        let by_path = self.dangers.get_or_init(|| {
            let mut by_path = HashMap::<_, Vec<_>>::new();
            for (occasion, danger) in self.occasions.iter().flat_map(|it| std::iter::repeat(it).zip(it.dangers)) {
                by_path.entry(danger.path.as_path()).or_default().push((occasion, danger));
            }
            by_path
        });
        on_disk
            .ancestors()
            .filter_map(|dir| by_path.get(dir))
            .flatten()
            .copied()
            .filter(move |(_, it)| it.covers(on_disk))
    }

    fn dangers_to(&self, on_disk: &Path) -> impl Iterator<Item = &'a Danger> {
        self.threats_to(on_disk).map(|(_, danger)| danger)
    }

    fn is_declared(&self, on_disk: &Path) -> bool {
        self.threats_to(on_disk).any(|(occasion, danger)| occasion.is_declared && danger.path == on_disk)
    }

    fn was_moved_by_name(&self, on_disk: &Path) -> bool {
        self.dangers_to(on_disk).any(|danger| matches!(&danger.harm, Harm::Move(to) if to.symlink_metadata().is_ok()))
    }

    fn fate(&self, path: &RepoPath, before: &Kept, after: Option<&Kept>) -> Fate {
        let root = &self.search.root;
        let on_disk = path.on_disk(root);
        let named: Vec<_> =
            self.dangers_to(&on_disk).filter(|it| it.extent == Extent::All).map(|it| &it.harm).collect();
        // Git and SQLite remove files of their own all the time.
        let dot_git = path.parents().find(|dir| dir.name() == ".git");
        let owner = dot_git.or(sqlite::database_of(path).filter(|_| named.is_empty()));
        if owner.is_some_and(|owner| owner.on_disk(root).metadata().is_ok_and(|it| it.len() > 0))
            && !self.is_declared(&on_disk)
        {
            return Fate::Changed;
        }
        let is_gits = |kept: &Kept| matches!(kept.backing, Backing::InGit(_) | Backing::Missing(Gap::Filtered));
        match after.filter(|after| after.stamp.is_dir() == before.stamp.is_dir()) {
            None => Fate::Deleted,
            Some(_) if named.contains(&&Harm::Write) => Fate::Replaced,
            Some(_) if named.contains(&&Harm::Remove) => Fate::Remade,
            Some(after) if after.stamp.size <= before.stamp.size / 2 || is_gits(after) || !named.is_empty() => {
                Fate::Edited
            }
            Some(_) => Fate::Changed,
        }
    }

    fn is_scratch(&self, path: &RepoPath, before: &Kept) -> bool {
        let on_disk = path.on_disk(&self.search.root);
        let is_own = |occasion: &Occasion| {
            let may_have_done_it = || !occasion.is_declared || occasion.dangers.iter().any(|it| it.covers(&on_disk));
            occasion.turn_began.is_some_and(|began| before.born > began) && may_have_done_it()
        };
        let is_temporary = |temporary: PathBuf| {
            on_disk.parent() == Some(&temporary)
                || (on_disk.starts_with(&temporary) && !self.search.root.starts_with(&temporary))
        };
        let is_rebuildable = || self.search.rebuildable().covers(RepoPath::new(path.name()), false);
        self.occasions.iter().any(is_own)
            || (path.is_outside() && (is_temporary(paths::canonical(&std::env::temp_dir())) || is_rebuildable()))
    }

    /// A folder that is not followed has been saved whole, if a call named it and the time sufficed.
    fn as_guarded(&self, on_disk: &Path, kept: Kept) -> Kept {
        let is_saved = kept.backing == Backing::Missing(Gap::Unfollowed)
            && self.dangers_to(on_disk).any(|it| it.extent == Extent::All);
        if is_saved { Kept { backing: Backing::Folder, ..kept } } else { kept }
    }
}

/// Gives each version that has only a new name the copy that it had under its old one.
pub fn carry_over_renames(updates: &mut [Update]) {
    let has_copy = |kept: &Kept| {
        matches!(kept.backing, Backing::Stored(_) | Backing::Encrypted(_) | Backing::Parked) && !kept.is_racy
    };
    let departed = updates.iter().filter(|it| it.after.is_none()).filter_map(|it| it.before);
    let departed: HashMap<_, _> = departed.map(|before| (before.stamp.identity(), before)).collect();
    for after in updates.iter_mut().filter_map(|it| it.after.as_mut()) {
        if let Some(before) = departed.get(&after.stamp.identity()) {
            after.born = before.born;
            if has_copy(before) && before.reason == after.reason {
                after.backing = before.backing;
            }
        }
    }
}
