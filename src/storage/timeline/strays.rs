//! Telling a snapshot that was pruned from one that has lost its ref.
//!
//! A timeline numbers its snapshots without gaps, and a prune writes down each number before the ref goes.
//! So any other gap is damage. Its commit is usually still in the store, as a *stray*, and gets its ref back.

use std::collections::{BTreeMap, HashSet, btree_map};

use anyhow::Result;
use rangemap::RangeInclusiveSet;

use super::{Pin, Timeline, commit};
use crate::{
    model::{Snapshot, TimelineId},
    platform::base::{
        error::is_damage,
        files::{self, Durability},
    },
    storage::store::{ObjectWriter, Store},
};

pub type Sequences = RangeInclusiveSet<u64>;

impl Timeline {
    /// The numbers of the snapshots that are known to be gone.
    fn written_off(&self) -> Sequences {
        let ranges: Vec<(u64, u64)> = files::read_json(&self.state("pruned")).unwrap_or_default();
        ranges.into_iter().filter(|(first, last)| first <= last).map(|(first, last)| first..=last).collect()
    }

    pub fn write_off(&self, gone: Sequences) -> Result<()> {
        if gone.is_empty() {
            return Ok(());
        }
        let mut all = self.written_off();
        all.extend(gone);
        let ranges: Vec<_> = all.iter().map(|range| (range.start(), range.end())).collect();
        self.create_folders()?;
        files::write_json(&self.state("pruned"), &ranges, Durability::Synced)
    }

    /// About how many snapshots it has. The limit keeps a damaged number from costing much.
    pub(super) fn likely_length(&self) -> usize {
        let gone = self.written_off().iter().map(|range| (range.end() - range.start()).saturating_add(1)).sum();
        self.last_synced().saturating_sub(gone).min(1 << 17) as usize
    }

    /// The highest number that must not be used again.
    pub fn last_sequence(&self, pins: &[Pin]) -> u64 {
        let last_pruned = self.written_off().last().map_or(0, |range| *range.end());
        pins.last().map_or(0, |pin| pin.sequence).max(self.last_synced()).max(last_pruned)
    }

    /// The numbers up to `synced`, or to the last of `pins`, that are neither pinned nor known to be gone.
    /// `synced` must have been read before `pins` were.
    pub fn gaps(&self, synced: u64, pins: &[Pin]) -> Sequences {
        let last = pins.last().map_or(0, |pin| pin.sequence).max(synced);
        if pins.len() as u64 == last {
            return Sequences::new();
        }
        let mut known = self.written_off();
        for run in pins.chunk_by(|a, b| a.sequence + 1 == b.sequence) {
            known.insert(run[0].sequence..=run[run.len() - 1].sequence);
        }
        known.gaps(&(1..=last.max(1))).collect()
    }

    /// Gives back the refs that the timeline has lost, and returns how many. The caller holds its lock.
    pub fn mend_gaps(&self, writer: &ObjectWriter) -> Result<usize> {
        let gaps = self.gaps(self.last_synced(), &self.pins()?);
        if gaps.is_empty() {
            return Ok(0);
        }
        // In a project's own repository, the user may have deleted them on purpose.
        let mut strays = if !self.store.is_guest() { find(&self.store)? } else { Vec::new() };
        strays.retain(|stray| stray.origin.timeline == self.id && gaps.contains(&stray.sequence));
        reattach(&self.store, &strays, writer)?;
        self.write_off(self.gaps(self.last_synced(), &self.pins()?))?;
        Ok(strays.len())
    }
}

/// Whether a search for strays is called for. It reads the header of every object.
pub fn are_likely(store: &Store) -> Result<bool> {
    let timelines = Timeline::all_in(store)?;
    for timeline in &timelines {
        let (synced, pins) = (timeline.last_synced(), timeline.pins()?);
        if timeline.sync_marker().is_none() || !timeline.gaps(synced, &pins).is_empty() {
            return Ok(true);
        }
    }
    Ok(timelines.is_empty())
}

/// The snapshots in `store` that no ref pins and no prune has deleted.
pub fn find(store: &Store) -> Result<Vec<Snapshot>> {
    let objects = store.objects();
    let commits = objects.all_commits()?;
    let pinned: HashSet<_> = store.refs(&["refs/"])?.into_iter().filter_map(|found| found.target).collect();
    let (mut strays, mut taken) = (BTreeMap::<(TimelineId, u64), Snapshot>::new(), BTreeMap::new());
    for id in commits.into_iter().filter(|id| !pinned.contains(id)) {
        let commit = match objects.commit(id) {
            Err(error) if is_damage(&error) => continue,
            commit => commit?,
        };
        let Ok(snapshot) = commit::decode(id, &commit) else { continue };
        let timeline = snapshot.origin.timeline;
        if let btree_map::Entry::Vacant(numbers) = taken.entry(timeline) {
            let found = Timeline::new(store, timeline);
            let pinned = found.pins()?.into_iter().map(|pin| pin.sequence..=pin.sequence);
            numbers.insert(pinned.chain(found.written_off()).collect::<Sequences>());
        }
        // A snapshot that was killed before its ref leaves its number to a later one.
        let key = (timeline, snapshot.sequence);
        if !taken[&key.0].contains(&key.1) && strays.get(&key).is_none_or(|other| other.time < snapshot.time) {
            strays.insert(key, snapshot);
        }
    }
    Ok(strays.into_values().collect())
}

/// Pins each of `strays`. The caller holds their timelines' locks.
pub fn reattach(store: &Store, strays: &[Snapshot], writer: &ObjectWriter) -> Result<()> {
    for stray in strays {
        writer.pin(&Timeline::new(store, stray.origin.timeline).ref_name(stray.kind(), stray.sequence), stray.id)?;
    }
    Ok(())
}
