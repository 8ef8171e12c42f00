//! Keeping one timeline's records true. Whoever changes them holds the timeline's lock.

use std::{
    collections::BTreeSet,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    copier::Copier,
    git_state::{GitState, is_sound},
    git_turnover::GitTurnover,
    intake::{Intake, Limits},
    kept::{Backing, Fate, Gap, Kept, Ticket, Turnover},
    mirror::update_mirror,
    notice::{Comparer, Occasion, Update, carry_over_renames},
    parking::{Errand, Held, Parked},
    records::{Catalogue, Look, Notes, Rescue, entries_within},
    search::{Findings, Found, Search},
    sqlite,
};
use crate::{
    model::{RepoPath, RepoPathBuf},
    platform::{
        base::{
            error::is_damage,
            fail,
            files::{self, Durability},
            text,
        },
        sys::{file, stamp::Stamp},
    },
    scan::capture::{Dirty, Index, Observer, Scanner, Unobserved},
    storage::{git::Repository, settings::Settings, timeline::Timeline},
};

/// A look copies for this long, and leaves the rest to the next.
const COPYING_TIME: Duration = Duration::from_millis(700);

pub struct Keeper {
    pub(super) rescue: Rescue,
    pub(super) search: Search,
    pub(super) catalogue: Catalogue,
    pub(super) notes: Notes,
    /// The stamps that those two had when they were read or written, since other processes write them too.
    stamps: Option<[Option<Stamp>; 2]>,
    /// The files whose turn to be copied has not come. `None` until everything has been looked at.
    pending: Option<BTreeSet<RepoPathBuf>>,
    /// Only a watcher holds files.
    held: Option<Held>,
    pub(super) errands: Vec<Errand>,
    /// A repository that is the store needs no mirror, and could not come back from one.
    has_mirror: bool,
}

/// A capture that has just been made.
pub struct Visit<'a> {
    pub scanner: &'a mut Scanner,
    pub dirty: &'a Dirty,
    pub observer: &'a dyn Observer,
    pub occasions: &'a [Occasion<'a>],
    /// The number of the next snapshot.
    pub step: u64,
    /// The capture calls for that snapshot by itself.
    pub is_at_step: bool,
}

/// Which records have to be written.
#[derive(Clone, Copy, Default)]
pub(super) struct Changed {
    pub catalogue: bool,
    pub notes: bool,
}

impl Keeper {
    pub fn new(timeline: &Timeline, root: &Path, settings: &Settings) -> Self {
        Self {
            rescue: Rescue::of(timeline),
            search: Search::new(root, timeline.store.journal.data_dir(), settings),
            catalogue: Catalogue::new(),
            notes: Notes::default(),
            stamps: None,
            pending: None,
            held: None,
            errands: Vec::new(),
            has_mirror: !timeline.store.is_guest(),
        }
    }

    pub fn start_holding_files(&mut self) {
        self.held = Some(Held::default());
    }

    pub fn held_count(&self) -> usize {
        self.held.as_ref().map_or(0, Held::count)
    }

    pub fn apply_settings(&mut self, settings: &Settings) {
        self.search = Search::new(
            &self.search.root,
            self.rescue.vault.dir.ancestors().nth(2).unwrap_or(&self.rescue.dir),
            settings,
        );
        self.start_over();
    }

    /// Forgets all that is not on the disk, as after a failure.
    pub fn start_over(&mut self) {
        (self.stamps, self.pending) = (None, None);
    }

    pub(super) fn is_on(&self) -> bool {
        self.search.settings.rescue
    }

    pub(super) fn limits(&self) -> Limits {
        Limits::of(&self.search.settings)
    }

    fn stamps_on_disk(&self) -> [Option<Stamp>; 2] {
        [self.rescue.catalogue_file(), self.rescue.notes_file()].map(|file| Stamp::at(&file))
    }

    /// Reads the records if they have changed. What is damaged is made again from the disk.
    fn load(&mut self) -> Result<()> {
        fn or_empty<T: Default>(read: Result<T>) -> Result<T> {
            read.or_else(|error| if is_damage(&error) { Ok(T::default()) } else { Err(error) })
        }
        let stamps = self.stamps_on_disk();
        if self.stamps.is_none_or(|known| known[0] != stamps[0]) {
            (self.catalogue, self.pending) = (or_empty(self.rescue.catalogue())?, None);
        }
        if self.stamps.is_none_or(|known| known[1] != stamps[1]) {
            self.notes = or_empty(self.rescue.notes())?;
        }
        self.stamps = Some(stamps);
        Ok(())
    }

    /// Writes content, then what has ended, then what is there now, so that a crash leaves nothing unnamed.
    pub(super) fn save(&mut self, intake: &mut Intake, look: Option<&Look>, changed: Changed) -> Result<()> {
        intake.commit()?;
        files::create_private_dir(&self.rescue.dir)?;
        look.filter(|it| !it.files.is_empty() || !it.git.is_empty()).map(|it| self.rescue.add_look(it)).transpose()?;
        fail::point("rescue-before-catalogue");
        if changed.catalogue {
            files::write_packed(&self.rescue.catalogue_file(), &self.catalogue, Durability::Synced)?;
        }
        if changed.notes {
            files::write_packed(&self.rescue.notes_file(), &self.notes, Durability::Cached)?;
        }
        self.stamps = Some(self.stamps_on_disk());
        Ok(())
    }

    /// Brings the records up to date, and returns the paths for whose sake a snapshot is due.
    pub fn look(&mut self, mut visit: Visit) -> Result<Vec<RepoPathBuf>> {
        if !self.is_on() {
            return Ok(Vec::new());
        }
        self.load()?;
        let is_whole = self.pending.is_none() || visit.dirty.is_everything();
        let regions = match self.pending.replace(BTreeSet::new()).filter(|_| !is_whole) {
            Some(pending) => visit.dirty.paths().into_iter().chain(pending).collect(),
            None => vec![RepoPathBuf::default()],
        };
        let mut updates = self.compare(&regions, &mut visit);
        let stale = self.stale_repositories(&visit.scanner.nested_repositories(), is_whole);

        let (mut look, mut notable) = (Look::new(visit.step), Vec::new());
        if !updates.is_empty() || !stale.is_empty() {
            let mut intake = Intake::open(&self.rescue.vault, self.limits())?;
            let mut changed = Changed { catalogue: false, notes: !stale.is_empty() };
            if self.notes.known_since == 0 {
                self.notes.known_since = visit.step;
            }
            look.git = self.read_repositories(stale, &mut intake)?;
            intake.deadline = Some(Instant::now() + COPYING_TIME);
            self.copy(&mut updates, visit.scanner, &mut intake);
            look.files = self.comparer(&visit).turnovers(&updates, &mut visit.scanner.index);
            changed.notes |= self.keep_links_of(&look.files, &mut intake);
            for Update { path, before, after, .. } in updates.iter().filter(|it| it.before != it.after) {
                changed.catalogue |= before.map(|it| (it.stamp, it.backing, it.is_racy))
                    != after.map(|it| (it.stamp, it.backing, it.is_racy));
                match after {
                    Some(after) => self.catalogue.insert(path.clone(), *after),
                    None => self.catalogue.remove(path),
                };
            }
            notable = look.notable_paths();
            look.is_at_step = visit.is_at_step || !notable.is_empty();
            if let Some(subject) = text::first_and_more(notable.iter()) {
                (self.notes.due, changed.notes) = (Some((visit.step, subject)), true);
            }
            self.save(&mut intake, Some(&look), changed)?;
        }
        self.hold_large_files(&regions);
        Ok(notable)
    }

    /// What a look would find, with nothing read or written. Without a scanner, the project is gone.
    pub fn unrecorded(mut self, scanner: Option<&mut Scanner>, step: u64) -> Result<Look> {
        let mut look = Look::new(step);
        if !self.is_on() {
            return Ok(look);
        }
        self.load()?;
        let (mut findings, everything, mut empty) = (Findings::new(), [RepoPathBuf::default()], Index::default());
        let index = scanner.map_or(&mut empty, |scanner| &mut scanner.index);
        self.search.follow(RepoPath::root(), index, &self.catalogue, &Unobserved, &mut findings);
        let comparer = Comparer::new(&self.search, &self.catalogue, &[], step);
        look.files = comparer.turnovers(&comparer.updates(&everything, findings), index);
        for before in self.notes.repositories.into_iter().filter(|it| !it.is_current(&self.search.root, false)) {
            look.git.extend(match Repository::at(&before.place.top.on_disk(&self.search.root)).filter(is_sound) {
                Some(repository) => {
                    let now = GitState::of_refs(before.place.clone(), &repository);
                    GitTurnover::between(&before, &now, &repository, &self.rescue.vault)
                }
                None => Some(GitTurnover::of_removal(before)),
            });
        }
        Ok(look)
    }

    fn comparer<'a>(&'a self, visit: &Visit<'a>) -> Comparer<'a> {
        Comparer::new(&self.search, &self.catalogue, visit.occasions, visit.step)
    }

    fn compare(&self, regions: &[RepoPathBuf], visit: &mut Visit) -> Vec<Update> {
        let mut findings = Findings::new();
        for region in regions {
            self.search.follow(region, &mut visit.scanner.index, &self.catalogue, visit.observer, &mut findings);
        }
        self.comparer(visit).updates(regions, findings)
    }

    fn copy(&mut self, updates: &mut Vec<Update>, scanner: &Scanner, intake: &mut Intake) {
        carry_over_renames(updates);
        let mut copier = Copier::new(&self.search, scanner, intake);
        for update in updates.iter_mut() {
            if let (Some(found), Some(after @ Kept { backing: Backing::Missing(Gap::Pending), .. })) =
                (&update.found, &mut update.after)
            {
                after.backing = copier.keep(&update.path, found, update.before.is_none());
            }
        }

        // A database that was written while it was read has no one state, so its last copy stands.
        let root = &self.search.root;
        let has_moved_on = |update: &&Update| {
            let is_other = |found: Found| {
                Stamp::of_entry(&update.path.on_disk(root)).is_none_or(|it| it.identity() != found.stamp.identity())
            };
            update.found.is_some_and(is_other)
        };
        let sets = updates.iter().filter(has_moved_on).map(|update| sqlite::set_of(&update.path));
        let torn: BTreeSet<_> = sets.filter(|set| sqlite::is_database(&set[0].on_disk(root))).flatten().collect();
        updates.retain(|update| !torn.contains(&update.path));
        let waiting =
            updates.iter().filter(|it| it.after.is_some_and(|after| after.backing == Backing::Missing(Gap::Pending)));
        self.pending = Some(waiting.map(|it| it.path.clone()).filter(|path| !path.is_outside()).chain(torn).collect());
    }

    /// Has each link that was made for a call stay if its file has gone. Says whether there were any.
    fn keep_links_of(&mut self, turnovers: &[Turnover], intake: &mut Intake) -> bool {
        let count = self.notes.linked.len();
        for before in turnovers.iter().filter(|it| it.fate != Fate::Moved).filter_map(|it| it.before) {
            if let Some(Parked::File(parked)) =
                self.rescue.vault.parked(before.stamp).filter(|_| before.backing == Backing::Parked)
                && self.notes.linked.remove(&Ticket::of(before.stamp)).is_some()
            {
                match parked.metadata() {
                    Ok(found) if file::link_count(&found) > 1 => {
                        self.errands.push(Errand::detaching(&self.rescue.vault, self.limits(), parked, before.stamp));
                    }
                    found => intake.adopt(found.map_or(0, |it| file::bytes_on_disk(&it))),
                }
            }
        }
        self.notes.linked.len() < count
    }

    /// The tops of the repositories that are new, or are not as they were last seen.
    fn stale_repositories(&self, nested: &[RepoPathBuf], is_whole: bool) -> BTreeSet<RepoPathBuf> {
        let (root, known) = (&self.search.root, &self.notes.repositories);
        let is_new = |top: &RepoPathBuf| {
            known.iter().all(|it| it.place.top != *top) && Repository::at(&top.on_disk(root)).is_some()
        };
        let changed = known.iter().filter(|it| !it.is_current(root, is_whole)).map(|it| it.place.top.clone());
        nested.iter().cloned().chain([RepoPathBuf::default()]).filter(is_new).chain(changed).collect()
    }

    fn read_repositories(&mut self, tops: BTreeSet<RepoPathBuf>, intake: &mut Intake) -> Result<Vec<GitTurnover>> {
        let (root, limits) = (&self.search.root, self.limits());
        let (mut turnovers, mut removed) = (Vec::new(), Vec::new());
        for top in tops {
            let before = self.notes.repositories.extract_if(.., |it| it.place.top == top).next();
            let Some(repository) = Repository::at(&top.on_disk(root)).filter(is_sound) else {
                removed.extend(before);
                continue;
            };
            let mut now = GitState::read(root, &top, &repository, before.as_ref(), intake);
            if self.has_mirror {
                self.errands.extend(update_mirror(&mut now, before.as_ref(), &repository, intake, limits)?);
            }
            turnovers
                .extend(before.and_then(|before| GitTurnover::between(&before, &now, &repository, &self.rescue.vault)));
            self.notes.repositories.push(now);
        }
        let config = |state: &GitState| Some(state.entries.get(RepoPath::new("config"))?.0.identity());
        removed.retain(|before| self.notes.repositories.iter().all(|moved| config(moved) != config(before)));
        turnovers.extend(removed.into_iter().map(GitTurnover::of_removal));
        Ok(turnovers)
    }

    fn hold_large_files(&mut self, regions: &[RepoPathBuf]) {
        let Some(held) = self.held.as_mut().filter(|_| !regions.is_empty()) else { return };
        let everything = [RepoPathBuf::default()];
        let regions = if held.is_resting { &everything } else { regions };
        held.note_activity();
        for (path, kept) in regions.iter().flat_map(|region| entries_within(&self.catalogue, region)) {
            if kept.backing == Backing::Parked && kept.stamp.size > self.search.settings.rescue_file_bytes {
                held.hold(&self.search.root, path, kept.stamp, &self.rescue.vault);
            }
        }
        if regions.iter().any(|region| held.may_have_lost_one_in(region)) {
            self.tend_held_files();
        }
    }

    /// Sees to the held files that have gone. This needs no lock, and works when the whole project has.
    pub fn tend_held_files(&mut self) {
        let (limits, is_on) = (self.limits(), self.is_on());
        let is_wanted =
            |path: &RepoPath| is_on && self.catalogue.get(path).is_some_and(|it| it.backing == Backing::Parked);
        if let Some(held) = &mut self.held {
            self.errands.extend(held.tend(&self.search.root, &self.rescue.vault, limits, is_wanted));
        }
    }

    pub fn take_errands(&mut self) -> Vec<Errand> {
        std::mem::take(&mut self.errands)
    }

    pub fn files_to_copy(&self) -> usize {
        self.pending.as_ref().map_or(0, BTreeSet::len)
    }

    /// Whether a look would find something that no file event tells of.
    pub fn has_news(&self) -> bool {
        self.is_on()
            && (self.files_to_copy() > 0
                || self.notes.repositories.iter().any(|it| !it.is_current(&self.search.root, false)))
    }

    /// Whether a look has called for a snapshot after the one with this number.
    pub fn has_called_since(&self, sequence: u64) -> bool {
        self.notes.due.as_ref().is_some_and(|(due, _)| *due > sequence)
    }

    /// A subject for the snapshot `step`, if a look has called for it.
    pub fn due_subject(&self, step: u64) -> Option<&str> {
        self.notes.due.as_ref().filter(|(due, _)| *due == step).map(|(_, subject)| subject.as_str())
    }
}
