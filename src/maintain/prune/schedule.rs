//! When retention and packing start by themselves.

use jiff::{SignedDuration, Timestamp};

use crate::{
    base::{
        clock,
        files::{self, Durability},
    },
    model::Snapshot,
    settings::Dirs,
};

/// How often retention runs by itself.
const INTERVAL: SignedDuration = SignedDuration::from_hours(1);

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
pub fn chore_due(dirs: &Dirs, recorded: &[Snapshot]) -> Option<Chore> {
    let (marker, now) = (dirs.data.join("maintained"), clock::now());
    let last: Option<Timestamp> = files::read_json(&marker);
    let is_due = last.map_or_else(|| marker.exists(), |last| now.duration_since(last).abs() >= INTERVAL);
    if is_due || last.is_none() {
        let _ = files::write_json(&marker, &now, Durability::Cached);
    }
    let has_grown = recorded.iter().any(|snapshot| snapshot.sequence.is_multiple_of(SNAPSHOTS_PER_COMPACTION));
    is_due.then_some(Chore::Retention).or(has_grown.then_some(Chore::Packing))
}
