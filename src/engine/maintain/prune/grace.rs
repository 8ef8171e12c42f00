//! The day's notice that automatic retention gives, so that one wrong clock costs nothing.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

const NOTICE: SignedDuration = SignedDuration::from_hours(24);

/// What the runs so far have found to be past its time, by when each was first found so.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Notices(Vec<(Timestamp, Vec<u64>)>);

impl Notices {
    /// Takes in what this run has found, and returns that part of it which a run found a day ago too.
    /// Whatever this run does not find starts afresh.
    pub fn confirm(&mut self, found: BTreeSet<u64>, now: Timestamp) -> BTreeSet<u64> {
        self.confirm_after(NOTICE, found, now)
    }

    /// As [`Self::confirm`], with a longer notice.
    pub fn confirm_after(&mut self, notice: SignedDuration, mut found: BTreeSet<u64>, now: Timestamp) -> BTreeSet<u64> {
        // A time in the future came from a wrong clock, either that run's or this one's.
        self.0.retain(|(since, _)| *since <= now);
        self.0.iter_mut().for_each(|(_, numbers)| numbers.retain(|number| found.remove(number)));
        self.0.push((now, found.into_iter().collect()));
        self.0.retain(|(_, numbers)| !numbers.is_empty());
        let due = self.0.iter().filter(|(since, _)| now.duration_since(*since) >= notice.max(NOTICE));
        due.flat_map(|(_, numbers)| numbers).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(notices: &mut Notices, hour: i64, found: &[u64]) -> Vec<u64> {
        let now = Timestamp::from_second(hour * 3600).unwrap();
        notices.confirm(found.iter().copied().collect(), now).into_iter().collect()
    }

    #[test]
    fn only_what_two_runs_a_day_apart_have_found_is_due() {
        let notices = &mut Notices::default();
        assert_eq!([run(notices, 0, &[1]), run(notices, 23, &[1, 2])], [[0; 0], []]);
        assert_eq!([run(notices, 24, &[1, 2]), run(notices, 47, &[2, 3])], [[1], [2]]);
    }

    #[test]
    fn a_run_that_disagrees_cancels_the_notice() {
        let notices = &mut Notices::default();
        assert_eq!([run(notices, 1000, &[1]), run(notices, 1, &[]), run(notices, 2000, &[1])], [[0; 0], [], []]);
    }
}
