//! The budget of the files that are only likely to be a tool's outputs.

use std::collections::HashSet;

use super::search::Found;
use crate::{
    model::{Class, Location, NoCopyReason},
    storage::saved::Entries,
};

/// What those on the disk may take. Their old versions may take as much again.
const BUDGET_BYTES: u64 = 20 << 20;
/// What a file takes at least.
const BLOCK_BYTES: u64 = 4096;

/// The budget in a store that may take `max_bytes` in all.
pub fn incidental_budget(max_bytes: u64) -> u64 {
    BUDGET_BYTES.min(max_bytes / 10)
}

/// Marks the incidental files among `findings` that `budget` has no room for. The smallest come first, and the sizes
/// of `others`, which were not looked at, count too.
pub fn ration<'a>(findings: impl Iterator<Item = &'a mut Found>, others: impl FnOnce() -> Vec<u64>, budget: u64) {
    let mut own = Vec::from_iter(findings.filter(|found| found.class == Class::Incidental && found.is_file()));
    if own.is_empty() {
        return;
    }
    own.sort_by_key(|found| found.stamp.size);
    let mut others = others();
    others.sort_unstable();
    let (mut others, mut taken) = (others.into_iter().peekable(), 0_u64);
    for found in own {
        let smaller = std::iter::from_fn(|| others.next_if(|size| *size <= found.stamp.size));
        taken = smaller.chain([found.stamp.size]).fold(taken, |sum, size| sum.saturating_add(size.max(BLOCK_BYTES)));
        found.gap = (taken > budget).then_some(NoCopyReason::NoRoom);
    }
}

/// The sizes of the incidental files of `entries` that lie in none of `regions`.
pub fn sizes_beyond(entries: &Entries, regions: &[Location]) -> Vec<u64> {
    let regions = HashSet::<_>::from_iter(regions);
    let is_in_one = |at: &Location| {
        regions.contains(at) || at.parents().chain([Location::root()]).any(|dir| regions.contains(&dir))
    };
    let sizes = entries
        .iter()
        .filter_map(|(at, entry)| Some((at, entry.version().filter(|it| it.class == Class::Incidental)?)));
    sizes.filter(|(at, _)| !is_in_one(at)).map(|(_, version)| version.stamp.size).collect()
}
