//! Which snapshots give way when a store is over its budget. This is pure.
//!
//! A snapshot pins the files of the one before it as its base, so space comes free only with a run of
//! them. History is therefore cut into ever wider stretches, of which each keeps its first snapshot.

use crate::{model::Oid, storage::store::Space};

/// A narrower stretch would free next to nothing.
const NARROWEST_STRETCH: u64 = 4;
/// When the budget cannot be met anyway, a snapshot that frees less is not worth its loss.
const WORTHWHILE_BYTES: u64 = 64 << 10;

/// A snapshot that may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub sequence: u64,
    pub id: Oid,
}

/// The snapshots to delete in order to free `excess` bytes, or as much of that as is worth it.
/// `timelines` has each timeline's candidates, oldest first, and all are held in `space`.
pub fn choose(space: &mut Space, timelines: &[Vec<Candidate>], excess: u64) -> Vec<Oid> {
    let mut meeting = |demand| Some(attempt(space, timelines, excess, demand)).filter(|it| it.freed >= excess);
    let Some(at_any_price) = meeting(0) else { return attempt(space, timelines, excess, WORTHWHILE_BYTES).deleted };
    // The most that each snapshot can be asked to free, while the budget is still met.
    let mut halvings = std::iter::successors(Some(excess), |bytes| Some(bytes / 2).filter(|half| *half > 0));
    let Some((demand, strictest)) = halvings.find_map(|demand| Some((demand, meeting(demand)?))) else {
        return at_any_price.deleted;
    };
    // A narrow stretch frees less for each snapshot than a wide one, and is to be preferred.
    meeting(demand / 4).unwrap_or(strictest).deleted
}

#[derive(Default)]
struct Outcome {
    deleted: Vec<Oid>,
    freed: u64,
}

/// Thins until `excess` is freed, taking only snapshots that free `demand` bytes each. Leaves `space` as it was.
fn attempt(space: &mut Space, timelines: &[Vec<Candidate>], excess: u64, demand: u64) -> Outcome {
    let mut thinnings: Vec<_> = timelines.iter().map(|candidates| Thinning::new(space, candidates)).collect();
    let mut outcome = Outcome::default();
    while outcome.freed < excess
        && let Some(heaviest) = thinnings.iter_mut().filter(|it| !it.is_done()).max_by_key(|it| it.bytes)
    {
        let Division { taken, spared, freed } = take_if_worth_it(space, heaviest.next_run(), demand);
        heaviest.bytes = heaviest.bytes.saturating_sub(freed);
        heaviest.spared.extend(spared);
        outcome.deleted.extend(taken);
        outcome.freed += freed;
    }
    outcome.deleted.iter().for_each(|id| _ = space.hold(*id));
    outcome
}

#[derive(Default)]
struct Division {
    taken: Vec<Oid>,
    spared: Vec<Candidate>,
    freed: u64,
}

/// Releases those of `run` that are needed to free its space, if they free `demand` bytes each.
fn take_if_worth_it(space: &mut Space, run: Vec<Candidate>, demand: u64) -> Division {
    let freed = run.iter().map(|candidate| space.release(candidate.id)).sum();
    let mut division = Division { freed, ..Division::default() };
    for candidate in &run {
        let cost = space.hold(candidate.id);
        if cost < demand {
            division.freed -= cost;
            division.spared.push(*candidate);
        } else {
            space.release(candidate.id);
            division.taken.push(candidate.id);
        }
    }
    if division.freed < demand.saturating_mul(division.taken.len() as u64) {
        division.taken.iter().for_each(|id| _ = space.hold(*id));
        return Division { spared: run, ..Division::default() };
    }
    division
}

/// One timeline's way through ever wider stretches.
struct Thinning {
    /// What its candidates still hold.
    bytes: u64,
    /// `None` once a single stretch has covered everything, after which its first snapshot may go too.
    width: Option<u64>,
    ahead: std::collections::VecDeque<Candidate>,
    /// Those that the pass at this width has left.
    spared: Vec<Candidate>,
}

impl Thinning {
    fn new(space: &mut Space, candidates: &[Candidate]) -> Self {
        let bytes = candidates.iter().map(|candidate| space.release(candidate.id)).sum();
        candidates.iter().for_each(|candidate| _ = space.hold(candidate.id));
        Self { bytes, width: Some(NARROWEST_STRETCH), ahead: candidates.iter().copied().collect(), spared: Vec::new() }
    }

    fn is_done(&self) -> bool {
        self.ahead.is_empty() && (self.width.is_none() || self.spared.is_empty())
    }

    /// The next snapshots that may go together.
    fn next_run(&mut self) -> Vec<Candidate> {
        if self.ahead.is_empty() {
            self.ahead = std::mem::take(&mut self.spared).into();
            let last = self.ahead.back().map_or(0, |last| last.sequence);
            self.width = self.width.filter(|width| *width <= last).and_then(|width| width.checked_mul(2));
        }
        let Some(width) = self.width else { return self.ahead.drain(..).collect() };
        // Stretches go by sequence numbers, so that the next prune does not thin again what this one left.
        let Some(first) = self.ahead.pop_front() else { return Vec::new() };
        self.spared.push(first);
        let length = self.ahead.partition_point(|candidate| candidate.sequence / width == first.sequence / width);
        self.ahead.drain(..length).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{HashKind, ObjectKind};

    const MB: u64 = 1 << 20;

    fn id(name: String) -> Oid {
        Oid::of(HashKind::Sha1, ObjectKind::Blob, name.as_bytes()).unwrap()
    }

    /// A timeline whose nth snapshot writes `sizes[n]` bytes, and pins what the one before wrote too.
    fn timeline(space: &mut Space, name: &str, sizes: &[u64]) -> Vec<Candidate> {
        let blob = |number: usize| id(format!("{name} blob {number}"));
        let add = |(number, size): (usize, &u64)| {
            let commit = id(format!("{name} {number}"));
            space.add(blob(number), *size, std::iter::empty());
            space.add(commit, 300, [blob(number), blob(number.saturating_sub(1))].into_iter());
            space.hold(commit);
            Candidate { sequence: number as u64 + 1, id: commit }
        };
        let mut all: Vec<_> = sizes.iter().enumerate().map(add).collect();
        all.pop();
        all
    }

    fn left(candidates: &[Candidate], deleted: &[Oid]) -> Vec<u64> {
        candidates.iter().filter(|it| !deleted.contains(&it.id)).map(|it| it.sequence).collect()
    }

    #[test]
    fn history_is_thinned_before_it_is_shortened() {
        let mut space = Space::default();
        let busy = timeline(&mut space, "busy", &[MB; 33]);
        let deleted = choose(&mut space, std::slice::from_ref(&busy), 23 * MB);
        assert_eq!(left(&busy, &deleted), [1, 8, 16, 24, 32]);
    }

    #[test]
    fn the_heavy_snapshots_of_the_heavy_timeline_give_way() {
        let mut space = Space::default();
        let quiet = timeline(&mut space, "quiet", &[100; 40]);
        let busy = timeline(&mut space, "busy", &[[100; 20], [2 * MB; 20]].concat());
        for excess in [MB, 20 * MB, 500 * MB] {
            let deleted = choose(&mut space, &[quiet.clone(), busy.clone()], excess);
            assert_eq!(left(&quiet, &deleted).len(), quiet.len());
            assert!(left(&busy, &deleted).starts_with(&Vec::from_iter(1..=20)) && !deleted.is_empty());
        }
    }

    #[test]
    fn nothing_goes_when_nothing_would_come_of_it() {
        let mut space = Space::default();
        let small = timeline(&mut space, "small", &[100; 6]);
        assert_eq!(choose(&mut space, &[small], MB / 2), []);
    }

    proptest! {
        #![proptest_config(crate::platform::base::seeded_cases())]

        #[test]
        fn a_budget_that_can_be_met_is_met(
            sizes in prop::collection::vec(prop_oneof![0..2000_u64, 0..2 * MB], 2..40),
            percent in 1..=100_u64,
        ) {
            let mut space = Space::default();
            let all = timeline(&mut space, "any", &sizes);
            let excess = (Thinning::new(&mut space, &all).bytes * percent / 100).max(1);
            let deleted = choose(&mut space, &[all], excess);
            prop_assert!(deleted.iter().map(|id| space.release(*id)).sum::<u64>() >= excess);
        }
    }
}
