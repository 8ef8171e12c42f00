//! When retention and packing start by themselves.

use jiff::{SignedDuration, Timestamp};

use super::rescued::is_crowded;
use crate::{
    model::Snapshot,
    platform::base::{
        clock,
        files::{self, Durability},
    },
    scan::{project::Project, rescue::incidental_budget},
    storage::{saved::ChunkStore, store::Store},
};

/// How often retention runs by itself.
const INTERVAL: SignedDuration = SignedDuration::from_hours(1);

/// How often it runs while a rescue store is nearly full.
const CROWDED_INTERVAL: SignedDuration = SignedDuration::from_mins(2);
/// A store is packed whenever a timeline has grown by this many snapshots.
const SNAPSHOTS_PER_COMPACTION: u64 = 256;

/// Work that starts by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chore {
    Retention,
    /// Judging every snapshot is slow, so this does it only in a store that is over its budget.
    Packing,
}

/// What should start now that `recorded` have been added. It is noted as started, so that no other process starts it too.
pub fn chore_due(project: &Project, store: &Store, recorded: &[Snapshot]) -> Option<Chore> {
    let (marker, now) = (project.dirs.data.join("maintained"), clock::now());
    let (chunks, budget) = (ChunkStore::beside(store), project.settings().retention.rescue_max_bytes);
    if !recorded.is_empty() && chunks.incidental_growth() > incidental_budget(budget) * 2 / 5 {
        chunks.set_incidental_growth(0);
        return Some(Chore::Retention);
    }
    let is_crowded = is_crowded(&chunks, budget);
    let interval = if is_crowded { CROWDED_INTERVAL } else { INTERVAL };
    let last: Option<Timestamp> = files::read_json(&marker);
    let is_due = last.map_or_else(|| marker.exists(), |last| now.duration_since(last).abs() >= interval);
    if is_due || last.is_none() {
        let _ = files::write_json(&marker, &now, Durability::Cached);
    }
    let has_grown = recorded.iter().any(|snapshot| snapshot.sequence.is_multiple_of(SNAPSHOTS_PER_COMPACTION));
    let needs_packing = has_grown || (!recorded.is_empty() && store.is_borrowing());
    is_due.then_some(Chore::Retention).or(needs_packing.then_some(Chore::Packing))
}
