//! Giving each snapshot of format 1 the records that format 2 would have named.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    format_1::{self, Fate, Look, Turnover},
    versions::Versions,
};
use crate::{
    model::{
        Base, Cause, Digest, FORMAT_VERSION, GitState, Handling, Kind, Location, RecordId, Snapshot, State, StepNotes,
        database,
    },
    platform::base::{clock, fail, lock::LOCK_TIMEOUT},
    storage::{
        saved::{ChunkStore, ChunkWriter, Edits, Entry, GitEntry, Present, SavedReader, Terms},
        settings::Settings,
        store::{ObjectWriter, WriterCache},
        timeline::{
            AddedRecords, Records, Timeline,
            commit::{self, AlsoPinned},
        },
    },
};

/// Later than every snapshot.
const NOW: u64 = u64::MAX - 1;

struct Converter<'a> {
    old: &'a format_1::Records,
    versions: Versions<'a>,
    repositories: Vec<GitState>,
    reader: SavedReader,
    writer: ChunkWriter,
    /// The snapshot that has been reached, and what was there when it was taken.
    reached: Option<u64>,
    record: RecordId,
}

/// Returns the record of the disk as it was last seen. The caller holds the timeline's lock.
pub fn convert(timeline: &Timeline, old: &format_1::Records) -> Result<RecordId> {
    let (chunks, objects) = (ChunkStore::beside(&timeline.store), timeline.store.objects());
    let mut converter = Converter {
        old,
        versions: Versions::of(old),
        repositories: old.notes.repositories.iter().map(format_1::GitState::converted).collect(),
        writer: ChunkWriter::open(&chunks, &Terms::of(&Settings::default()))?,
        reader: SavedReader::new(chunks),
        reached: None,
        record: RecordId::EMPTY,
    };
    let (pins, mut added) = (timeline.pins()?, AddedRecords::default());
    let (mut newest, mut is_ended) = (None, false);
    for snapshot in pins.iter().filter_map(|pin| pin.read(&objects).ok()) {
        is_ended = snapshot.format == FORMAT_VERSION;
        if !is_ended {
            added.0.push((snapshot.sequence, converter.records_of(&snapshot)?));
            newest = Some(snapshot);
        }
    }
    added.0.dedup_by_key(|(_, records)| *records);
    let (end, is_quiet) = converter.records_since(newest.as_ref().map_or(0, |it| it.sequence))?;
    converter.writer.commit()?;
    added.save(timeline)?;
    fail::point("upgrade-before-snapshot");
    if let Some(newest) = newest.filter(|_| !is_ended) {
        append(timeline, newest, timeline.last_sequence(&pins) + 1, end, is_quiet)?;
    }
    fail::point("upgrade-before-present");
    Present { record: Some(end.state), since: Some(end.state), ..Present::default() }.save(timeline)?;
    Ok(end.state)
}

/// Ends the old snapshots with one that has what no snapshot had yet.
fn append(timeline: &Timeline, newest: Snapshot, sequence: u64, records: Records, is_quiet: bool) -> Result<()> {
    let with = |record| State { record: Some(record), ..newest.state };
    let base = Base { state: with(records.base), sequence: Some(newest.sequence) };
    let mut snapshot = Snapshot {
        sequence,
        subject: "Saved before the upgrade".to_owned(),
        previous: Some(newest.sequence),
        notes: records.notes,
        is_quiet,
        is_during_call: true,
        checkout: newest.checkout.clone(),
        origin: newest.origin.clone(),
        ..Snapshot::new(Cause::Idle, clock::now(), with(records.state), base)
    };
    let writer = ObjectWriter::open(&timeline.store, 0, WriterCache::default(), LOCK_TIMEOUT)?;
    commit::write(&mut snapshot, &writer, AlsoPinned::default())?;
    writer.pin(&timeline.ref_name(snapshot.kind(), sequence), snapshot.id)?;
    writer.take_unsynced().sync()
}

impl Converter<'_> {
    /// Its base differs only by what format 1 showed in its row, so that its figures and its undo stay as they were.
    fn records_of(&mut self, snapshot: &Snapshot) -> Result<Records> {
        let sequence = snapshot.sequence;
        self.advance_to(sequence, GitEntry { repositories: None, index: self.index_at(snapshot) })?;
        let next = self.old.looks_between(sequence, sequence + 1).iter().flat_map(|look| &look.files);
        let ahead = next.filter(|_| snapshot.kind() != Kind::Checkpoint).map(|turnover| turnover.path.location());
        let ahead = Edits::from_iter(ahead.map(|at| (at.clone(), self.versions.entry(&at, sequence, true))));
        let state = self.edit(self.record, &ahead)?;
        let first = snapshot.base.sequence.unwrap_or(sequence.saturating_sub(1));
        let base = self.edit(state, &self.reverting(notable_in(self.old.looks_between(first, sequence)), first))?;
        let notes = self.notes_of(self.old.looks_between(sequence.saturating_sub(1), sequence))?;
        Ok(Records { state, base, notes })
    }

    /// The records of what has happened since the snapshot `newest`, and whether that is quiet. The base also has
    /// each file as it was before its last quiet change, which `recover PATH` gives.
    fn records_since(&mut self, newest: u64) -> Result<(Records, bool)> {
        let git =
            GitEntry { repositories: Some(self.writer.store_value(&self.repositories)?), index: self.last_index() };
        self.advance_to(NOW, git)?;
        let looks = self.old.looks_between(newest, NOW);
        let notable = notable_in(looks);
        let is_quiet =
            notable.is_empty() && looks.iter().flat_map(|look| &look.git).all(|git| git.dropped().count() == 0);
        let is_quiet_write = |it: &&Turnover| it.fate == Fate::Changed && it.before.is_some() && it.after.is_some();
        let written = self.versions.last_turnovers().filter(is_quiet_write);
        let edits = self.reverting(notable.into_iter().chain(written).collect(), newest);
        let base = self.edit(self.record, &edits)?;
        Ok((Records { state: self.record, base, notes: self.notes_of(looks)? }, is_quiet))
    }

    fn advance_to(&mut self, sequence: u64, git: GitEntry) -> Result<()> {
        let changed = self.versions.changed_between(self.reached.replace(sequence), sequence);
        let mut edits = Edits::from_iter(changed.map(|at| (at.clone(), self.versions.entry(at, sequence, false))));
        edits.insert(Location::root(), Some(Entry::Git(git)));
        self.record = self.edit(self.record, &edits)?;
        Ok(())
    }

    /// The edits that take back `turnovers`, which come oldest first and began after the snapshot `sequence`.
    fn reverting(&self, turnovers: Vec<&Turnover>, sequence: u64) -> Edits {
        let revert = |turnover: &Turnover| {
            let at = turnover.path.location();
            let entry = self.versions.entry_for(&at, turnover.before, sequence);
            (at, entry)
        };
        turnovers.into_iter().rev().map(revert).collect()
    }

    fn edit(&mut self, record: RecordId, edits: &Edits) -> Result<RecordId> {
        let Self { reader, writer, .. } = self;
        // The next edit reads these nodes before they are committed.
        reader.edit(record, edits, &mut |node| Ok(writer.store_record(node).inspect(|_| _ = reader.preview(node))?))
    }

    fn notes_of(&mut self, looks: &[Look]) -> Result<Option<Digest>> {
        let mut notes = StepNotes::default();
        for turnover in looks.iter().flat_map(|look| &look.files) {
            let at = turnover.path.location();
            let handling = match turnover.fate {
                Fate::Changed | Fate::Moved => continue,
                Fate::Edited => Some(Handling::Edited),
                Fate::Replaced => Some(Handling::WrittenAnew),
                Fate::Remade => Some(Handling::Removed),
                Fate::Deleted => database::owner_of(&at).map(|_| Handling::Removed),
            };
            notes.scratch.extend(turnover.is_scratch.then(|| at.clone()));
            notes.named.extend(handling.map(|handling| (at, handling)));
        }
        notes.dropped.extend(looks.iter().flat_map(|look| &look.git).flat_map(|git| git.dropped()));
        Ok((!notes.is_empty()).then(|| self.writer.store_value(&notes)).transpose()?)
    }

    /// Git's index as format 1 gave it for `snapshot`.
    fn index_at(&self, snapshot: &Snapshot) -> Option<Digest> {
        let is_of_its_moment = matches!(snapshot.kind(), Kind::Checkpoint | Kind::PreRestore | Kind::Restore);
        let counts = |look: &&Look| is_of_its_moment || look.is_at_step || look.step > snapshot.sequence + 1;
        let later = self.old.looks_between(snapshot.sequence, NOW).iter().filter(counts).flat_map(|look| &look.git);
        let former = later.filter(|git| git.place.top.is_root()).find_map(|git| git.former_index);
        former.or_else(|| self.last_index()).filter(|_| snapshot.sequence >= self.old.notes.known_since)
    }

    fn last_index(&self) -> Option<Digest> {
        self.repositories.iter().find(|state| state.place.top.is_root())?.index()
    }
}

/// What format 1 showed of `looks`, and the files that were moved over those.
fn notable_in(looks: &[Look]) -> Vec<&Turnover> {
    let all = || looks.iter().flat_map(|look| &look.files);
    let arrived = HashSet::<_>::from_iter(
        all().filter(|it| it.fate.is_notable()).filter_map(|it| Some(it.after?.stamp.identity())),
    );
    let has_moved_over = |it: &Turnover| {
        it.fate == Fate::Moved && it.before.is_some_and(|kept| arrived.contains(&kept.stamp.identity()))
    };
    all().filter(|it| it.fate.is_notable() || has_moved_over(it)).collect()
}
