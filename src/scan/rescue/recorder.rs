//! Keeping one timeline's present record true. Whoever changes it holds the timeline's lock.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    backup::Backups,
    calls::{CallContext, Threats},
    compare::{Comparer, Update, carry_over_renames, edits_of},
    copier::Copier,
    databases::{self, MAX_GUARDED_BYTES, Settler},
    holding::HeldFiles,
    incidental::{incidental_budget, ration, sizes_beyond},
    jobs::{CopyJob, CopyJobs},
    news::News,
    repositories::Repositories,
    search::{Findings, Search},
    secrecy::Sealing,
    space::{MakeRoom, Shortage, Space},
};
use crate::{
    model::{
        Class, Content, Danger, Digest, Harm, Location, NoCopyReason, RecordId, RepoPathBuf, SavedVersion, Version,
    },
    platform::sys::{file, stamp::Stamp},
    scan::capture::{Dirty, Index, Observer, Scanner},
    storage::{
        databases::Image,
        saved::{Awaited, ChunkStore, ChunkWriter, Deed, Entries, Entry, Present, SavedReader, Terms, Urgency},
        settings::Settings,
        timeline::Timeline,
    },
};

/// A scan copies for this long, and leaves the rest to the next.
const COPYING_TIME: Duration = Duration::from_millis(700);

/// About what a repository adds when it is read again.
const GIT_STATE_BYTES: u64 = 64 << 10;

pub struct RescueRecorder {
    pub(super) timeline: Timeline,
    pub(super) reader: SavedReader,
    pub(super) search: Search,
    pub(super) present: Present,
    /// What the present record says.
    pub(super) entries: Entries,
    pub(super) repositories: Repositories,
    pub(super) end: End,
    /// The stamp of the present's file when it was read or written, since other processes write it too.
    pub(super) loaded: Option<Option<Stamp>>,
    /// Some entries may be there only for the sake of a call.
    pub(super) may_have_guards: bool,
    /// The files whose turn to be copied has not come. `None` until everything has been looked at.
    pub(super) pending: Option<BTreeSet<Location>>,
    /// The large files. Only a watcher holds those.
    pub(super) held: Option<HeldFiles>,
    /// What running calls only may remove.
    pub(super) held_for_calls: HeldFiles,
    pub(super) space: Space,
    pub(super) singled_out: SingledOut,
    pub(super) jobs: Vec<CopyJob>,
}

/// The few entries that are looked at apart from any region.
#[derive(Default)]
pub(super) struct SingledOut {
    written: BTreeSet<Location>,
    secrets: BTreeSet<Location>,
    pub large: BTreeSet<Location>,
}

/// The end of the timeline.
#[derive(Clone, Copy, Default)]
pub struct End {
    pub next_sequence: u64,
    /// That of the newest snapshot.
    pub record: Option<RecordId>,
}

/// A capture that has just been made.
pub struct Visit<'a> {
    pub scanner: &'a mut Scanner,
    pub dirty: &'a Dirty,
    pub observer: &'a dyn Observer,
    pub calls: &'a [CallContext<'a>],
    pub end: End,
    /// The capture calls for a snapshot by itself.
    pub has_changed_files: bool,
    /// What a restore has just written, which needs no second copy.
    pub restored: &'a HashMap<Location, Version>,
}

#[derive(Default)]
pub struct Scanned {
    pub has_changed_git: bool,
    /// A file has turned up that may be another name of a captured one, which then got no event.
    pub found_new_hard_link: bool,
    /// The files that are new to the record, each with a time by which it existed on the disk.
    pub arrivals: Vec<(RepoPathBuf, i64)>,
    /// What the captured files of busy databases are to hold, in place of what the capture has read.
    pub substitutes: Vec<(RepoPathBuf, Image)>,
}

/// What the next snapshot is to name. Nothing, if the rescue store is off or has failed.
#[derive(Clone, Copy, Default)]
pub struct Recorded {
    pub record: Option<RecordId>,
    /// The record that its changes are measured from.
    pub base: Option<RecordId>,
    pub notes: Option<Digest>,
    pub urgency: Urgency,
}

impl SingledOut {
    pub fn note(&mut self, at: &Location, entry: Option<&Entry>) {
        let version = entry.and_then(Entry::version);
        let is = |test: fn(SavedVersion) -> bool| version.is_some_and(test);
        for (places, belongs) in [
            (&mut self.written, is(|it| it.class == Class::Written)),
            (&mut self.secrets, is(|it| it.is_secret())),
            (&mut self.large, !at.is_outside() && is(|it| it.lacked_copy() == Some(NoCopyReason::Large))),
        ] {
            if belongs {
                places.insert(at.clone())
            } else {
                places.remove(at)
            };
        }
    }
}

impl RescueRecorder {
    pub fn new(timeline: &Timeline, root: &Path, settings: &Settings) -> Self {
        Self {
            timeline: timeline.clone(),
            reader: SavedReader::new(ChunkStore::beside(&timeline.store)),
            search: Search::new(root, timeline.store.journal.data_dir(), settings),
            present: Present::default(),
            entries: Entries::new(),
            repositories: Repositories::of(timeline),
            end: End::default(),
            loaded: None,
            may_have_guards: false,
            pending: None,
            held: None,
            held_for_calls: HeldFiles::default(),
            space: Space { chunks: ChunkStore::beside(&timeline.store), terms: Terms::of(settings), make_room: None },
            singled_out: SingledOut::default(),
            jobs: Vec::new(),
        }
    }

    pub fn apply_settings(&mut self, settings: &Settings) {
        self.search = Search::new(&self.search.root, self.timeline.store.journal.data_dir(), settings);
        self.space.terms = Terms::of(settings);
        self.start_over();
    }

    /// Without this, no old version gives way.
    pub fn set_make_room(&mut self, make_room: Option<MakeRoom>) {
        self.space.make_room = make_room;
    }

    /// Has old versions give way to a snapshot, and returns the free space that this is to leave.
    pub fn make_way_for_snapshot(&self) -> u64 {
        let Space { chunks, terms, make_room } = &self.space;
        let lacking = terms.min_free_bytes.saturating_sub(file::free_space(&chunks.dir).unwrap_or(u64::MAX));
        if let Some(make_room) = make_room.as_ref().filter(|_| lacking > 0 && chunks.usage() > 0) {
            make_room(Shortage { least: 1, bytes: lacking }, terms.max_bytes);
        }
        chunks.floor_for_snapshots(terms.min_free_bytes)
    }

    /// Forgets all that is not on the disk, as after a failure.
    pub fn start_over(&mut self) {
        self.loaded = None;
        self.pending = None;
    }

    pub(super) fn is_on(&self) -> bool {
        self.search.settings.rescue
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.is_on() && self.loaded.is_some()
    }

    pub(super) fn comparer(&self) -> Comparer<'_> {
        Comparer { search: &self.search, entries: &self.entries }
    }

    /// It knows the secrets that are recorded, and those among `updates`.
    pub(super) fn sealing<'a>(&'a self, scanner: &'a Scanner, updates: &[Update]) -> Sealing<'a> {
        let files = updates.iter().filter(|it| it.found.is_some_and(|found| found.is_file()));
        Sealing::new(&self.search.root, scanner, self.singled_out.secrets.iter().chain(files.map(|it| &it.at)))
    }

    pub fn recorded(&self) -> Recorded {
        let record = self.present.record.filter(|_| self.is_loaded());
        match self.present.awaited.filter(|_| record.is_some()) {
            Some(Awaited { base, notes, urgency, .. }) => Recorded { record, base: base.or(record), notes, urgency },
            None => Recorded { record, base: record, ..Recorded::default() },
        }
    }

    /// Takes note that the timeline has come to this end.
    pub fn advance_to(&mut self, end: End) {
        self.end = end;
        self.present.awaited.take_if(|awaited| awaited.sequence < end.next_sequence);
    }

    /// Brings the present record up to date.
    pub(super) fn update_record(&mut self, visit: Visit, regions: &[Location], is_whole: bool) -> Result<Scanned> {
        let caught = self.caught_dangers();
        let calls = [visit.calls, &[CallContext::declaring(&caught)]].concat();
        let threats = Threats::of(&calls);
        let restored = visit.restored.iter().filter(|(_, version)| Content::File(**version).class() == Class::Written);
        let written = Vec::from_iter(
            threats.targets().map(|path| Location::from(&**path)).chain(restored.map(|(at, _)| at.clone())),
        );
        let mut updates = self.compare(regions, &written, &mut visit.scanner.index, visit.observer, &threats);
        let stale = self.repositories.stale(
            &self.search.root,
            &visit.scanner.nested_repositories(),
            is_whole || threats.reach_git(&self.search.root),
        );
        let has_changes = visit.has_changed_files || !updates.is_empty();
        let moves = Vec::from_iter(self.comparer().moves(&threats).filter(|_| has_changes));

        let databases = databases::touched_by(&updates, std::mem::take(&mut visit.scanner.database_files));
        let mut scanned = Scanned::default();
        if !updates.is_empty() || !databases.is_empty() || !stale.is_empty() || !moves.is_empty() || self.needs_saving()
        {
            let sizes = updates.iter().filter_map(|update| Some(update.after?.version()?.stamp));
            let sizes = sizes.filter(|stamp| !self.search.is_large(*stamp)).map(|stamp| stamp.size);
            let mut writer = self.space.writer_for(sizes.chain(stale.iter().map(|_| GIT_STATE_BYTES)))?;
            let git = self.repositories.read(&self.search.root, stale, &mut writer, &mut self.jobs)?;
            writer.deadline = Some(Instant::now() + COPYING_TIME);
            self.copy(&mut updates, &visit, &mut writer);
            let max_bytes = self.search.settings.rescue_file_bytes.max(MAX_GUARDED_BYTES);
            let substitutes =
                self.settler(&mut updates, &visit.scanner.index, &mut writer, max_bytes).settle(databases);
            self.note_waiting(&updates);
            self.adopt_links_of_what_went(&updates, &mut writer)?;

            let News { mut urgency, mut notes, mut arrivals } = self.comparer().news(&updates, &threats);
            // A file that a restore has moved back is old, but is no stranger.
            arrivals.retain(|(path, _)| !visit.restored.contains_key(&Location::from(&**path)));
            let found_new_hard_link = updates.iter().any(Update::is_new_hard_link);
            // Undoing a turn has to know which settings were there before it.
            let has_changed_git = !git.dropped.is_empty() || git.has_other_settings;
            scanned = Scanned { has_changed_git, found_new_hard_link, arrivals, substitutes };
            if !git.dropped.is_empty() {
                urgency = Urgency::Notable;
            }
            notes.dropped = git.dropped;
            notes.moves.extend(moves);
            if self.present.record.is_none() {
                scanned.arrivals.clear();
            } else {
                self.await_snapshot(urgency, notes, &mut |notes| Ok(writer.store_value(notes)?))?;
            }

            let mut edits = edits_of(&updates);
            edits.extend(self.repositories.entry_if_changed(&mut writer)?.map(|git| (Location::root(), Some(git))));
            self.save(&edits, &mut writer)?;
        }
        if is_whole || !updates.is_empty() {
            self.tell_of_secrets(visit.scanner);
        }
        Ok(scanned)
    }

    /// Those in folders that snapshots leave out may be copied to where they do not.
    fn tell_of_secrets(&self, scanner: &mut Scanner) {
        for at in &self.singled_out.secrets {
            if let Some((path, stamp)) = at.in_project().zip(self.entries.get(at).and_then(Entry::stamp)) {
                scanner.note_if_secret(path, stamp);
            }
        }
    }

    fn needs_saving(&self) -> bool {
        self.present.record.is_none() || self.present.needs_check
    }

    /// Where to look, and whether that is everywhere.
    pub(super) fn regions_for(&mut self, dirty: &Dirty) -> (Vec<Location>, bool) {
        match self.pending.replace(BTreeSet::new()) {
            Some(pending) if !dirty.is_everything() => {
                (dirty.paths().into_iter().map(Location::from).chain(pending).collect(), false)
            }
            _ => (vec![Location::root()], true),
        }
    }

    /// `written` are the files that an edit tool or a restore of such files may just have written.
    pub(super) fn compare(
        &self,
        regions: &[Location],
        written: &[Location],
        index: &mut Index,
        observer: &dyn Observer,
        threats: &Threats,
    ) -> Vec<Update> {
        let follow = |region| self.search.follow(region, index, &self.entries, observer);
        let mut findings = Findings::from_iter(regions.iter().filter_map(Location::in_project).flat_map(follow));
        // They may be where no event comes from.
        for at in self.singled_out.written.iter().chain(written) {
            findings.extend(
                at.in_project()
                    .and_then(|path| self.search.look_at_written(path, index))
                    .map(|found| (at.clone(), found)),
            );
        }
        ration(
            findings.values_mut(),
            || sizes_beyond(&self.entries, regions),
            incidental_budget(self.space.terms.max_bytes),
        );
        let regions = Vec::from_iter(regions.iter().chain(&self.singled_out.written).cloned());
        let mut updates = self.comparer().updates(&regions, findings, threats);
        carry_over_renames(&mut updates);
        updates
    }

    fn copy(&self, updates: &mut [Update], visit: &Visit, writer: &mut ChunkWriter) {
        for update in updates.iter_mut() {
            let restored = visit.restored.get(&update.at);
            if let Some((after, Version::Saved(restored))) = update.file_after().zip(restored)
                && restored.is_like(after.version.stamp)
            {
                after.version.secrecy = after.version.secrecy.max(restored.secrecy);
                if restored.lacked_copy() == Some(NoCopyReason::Large) {
                    after.version.location = restored.location;
                }
            }
        }
        if !updates.is_empty() {
            let mut copier = Copier::new(&self.search, self.sealing(visit.scanner, updates), writer);
            copier.keep_all(updates);
            if let added @ 1.. = copier.incidental_bytes {
                self.space.chunks.set_incidental_growth(self.space.chunks.incidental_growth() + added);
            }
        }
    }

    /// A database that has been begun is finished, whatever the time.
    pub(super) fn settler<'a>(
        &'a self,
        updates: &'a mut Vec<Update>,
        index: &'a Index,
        writer: &'a mut ChunkWriter,
        max_bytes: u64,
    ) -> Settler<'a> {
        writer.deadline = None;
        Settler { search: &self.search, entries: &self.entries, index, updates, writer, max_bytes }
    }

    fn note_waiting(&mut self, updates: &[Update]) {
        let is_waiting = |update: &&Update| {
            let reason = update.after.and_then(|entry| entry.version()?.lacked_copy());
            matches!(reason, Some(NoCopyReason::Pending | NoCopyReason::Busy)) && !update.at.is_outside()
        };
        self.pending = Some(updates.iter().filter(is_waiting).map(|update| update.at.clone()).collect());
    }

    /// What `run --everywhere` has seen programs do.
    pub(super) fn caught_dangers(&self) -> Vec<Danger> {
        let danger = |(at, (deed, _)): (&Location, &(Deed, _))| {
            let on_disk = |at: &Location| at.on_disk(&self.search.root).ok();
            let harm = match deed {
                Deed::Removed => Harm::Remove,
                Deed::WrittenAnew => Harm::Write,
                Deed::Edited => Harm::Edit,
                Deed::Moved(to) => Harm::Move(on_disk(to)?),
            };
            Some(Danger::new(on_disk(at)?, harm))
        };
        self.present.caught.iter().filter_map(danger).collect()
    }

    pub fn take_jobs(&mut self) -> CopyJobs {
        CopyJobs { space: self.space.clone(), jobs: std::mem::take(&mut self.jobs) }
    }

    /// The large files that are still to get a copy.
    pub fn backups(&self) -> Option<Backups> {
        let with_version =
            |at: &Location| Some((at.on_disk(&self.search.root).ok()?, self.entries.get(at)?.version()?));
        Backups::among(
            self.singled_out.large.iter().filter(|_| self.is_loaded()).filter_map(with_version).collect(),
            &self.space,
        )
    }

    pub fn files_to_copy(&self) -> usize {
        self.pending.as_ref().map_or(0, BTreeSet::len)
    }

    /// Whether a scan would find something that no file event tells of.
    pub fn has_news(&self) -> bool {
        self.is_on()
            && (self.files_to_copy() > 0 || self.repositories.changed(&self.search.root, false).next().is_some())
    }
}
