//! What a reviewer has marked as seen. It is kept beside the timeline, so that it outlives the viewer's port.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    engine::history::{History, Undone},
    model::{Change, SessionId, Snapshot, TurnId},
    platform::base::{
        files::{self, Durability},
        fingerprint,
    },
};

const MAX_MARKS: usize = 5000;
/// What is new is looked for among so many of the newest steps.
const MAX_NEW_STEPS: usize = 5000;
/// So far back a turn is followed from one of its steps.
const MAX_EARLIER_STEPS: u64 = 500;

#[derive(Default, Hash, Serialize, Deserialize)]
pub struct Seen {
    /// Each with the newest of its steps that was seen. Oldest mark first.
    turns: Vec<(SessionId, Option<TurnId>, u64)>,
    changes: Vec<u64>,
    /// The turns that ended up to this snapshot are from before reviewing began.
    since: Option<u64>,
    /// The steps that were undone when their turns were marked, so that no page showed them.
    #[serde(default)]
    unshown: BTreeSet<u64>,
    /// Those of them that stand again.
    #[serde(skip)]
    revived: BTreeSet<u64>,
}

impl Seen {
    pub fn of(history: &History) -> Self {
        let stored = history.timeline.as_ref().and_then(|timeline| files::read_json(&timeline.state("seen")));
        let seen: Self = stored.unwrap_or_default();
        let undone = seen.unshown.first().into_iter().flat_map(|oldest| undone_from(history, *oldest));
        let revived = &seen.unshown - &undone.map(|step| step.sequence).collect();
        Self { revived, since: seen.since.or(seen.turns.iter().map(|(.., newest)| *newest).min()), ..seen }
    }

    pub fn has_step(&self, step: &Snapshot) -> bool {
        self.turns.iter().any(|mark| is_of(mark, step) && step.sequence <= mark.2)
            && !self.revived.contains(&step.sequence)
    }

    /// A file that changes again is unseen again.
    pub fn has_change(&self, change: &Change) -> bool {
        self.changes.contains(&key(change))
    }

    /// The agents' steps that stand and have no mark, newest first.
    pub fn new_steps<'a>(&self, history: &'a History) -> Vec<&'a Snapshot> {
        let Some(since) = self.since else { return Vec::new() };
        let recent = history.newest_first().map(|(_, step)| step).take(MAX_NEW_STEPS);
        let (mut new, mut turns, mut undone) = (Vec::new(), HashSet::new(), Undone::default());
        for step in recent.take_while(|step| step.sequence + MAX_EARLIER_STEPS > since) {
            if !undone.stands(step) || step.session().is_none() || self.has_step(step) {
                continue;
            }
            if step.sequence > since {
                turns.extend(step.turn_key());
            }
            if step.sequence > since || step.turn_key().is_some_and(|turn| turns.contains(&turn)) {
                new.push(step);
            }
        }
        new
    }

    /// `steps` come newest first.
    pub fn mark_steps(&mut self, history: &History, steps: &[&Snapshot], is_seen: bool) {
        let oldest = steps.last().map_or(u64::MAX, |step| step.sequence.saturating_sub(MAX_EARLIER_STEPS));
        let is_of_them = |other: &&Snapshot| steps.iter().any(|step| step.turn_key() == other.turn_key());
        self.unshown.retain(|sequence| steps.iter().all(|step| step.sequence != *sequence));
        self.unshown.extend(undone_from(history, oldest).filter(is_of_them).map(|step| step.sequence));
        for (step, session) in steps.iter().rev().filter_map(|step| Some((step, step.session()?))) {
            let known = self.turns.iter().position(|mark| is_of(mark, step)).map(|place| self.turns.remove(place).2);
            let newest = match is_seen {
                true => Some(known.unwrap_or(0).max(step.sequence)),
                false => known.map(|known| known.min(step.sequence - 1)),
            };
            self.turns.extend(newest.map(|newest| (session.clone(), step.turn().cloned(), newest)));
            self.since.get_or_insert(step.sequence - 1);
        }
        self.turns.drain(..self.turns.len().saturating_sub(MAX_MARKS));
    }

    pub fn mark_change(&mut self, change: &Change, is_seen: bool) {
        self.changes.retain(|known| *known != key(change));
        self.changes.extend(is_seen.then(|| key(change)));
        self.changes.drain(..self.changes.len().saturating_sub(MAX_MARKS));
    }

    pub fn save(&self, history: &History) -> Result<()> {
        history
            .timeline
            .as_ref()
            .map_or(Ok(()), |timeline| files::write_json(&timeline.state("seen"), self, Durability::Synced))
    }
}

/// The agents' steps from the snapshot `sequence` on that have been undone.
fn undone_from(history: &History, sequence: u64) -> impl Iterator<Item = &Snapshot> {
    let steps = history.newest_first().map(|(_, step)| step).take_while(move |step| step.sequence >= sequence);
    let mut undone = Undone::default();
    steps.filter(move |step| !undone.stands(step) && step.session().is_some())
}

fn is_of((session, turn, _): &(SessionId, Option<TurnId>, u64), step: &Snapshot) -> bool {
    step.session() == Some(session) && step.turn() == turn.as_ref()
}

fn key(change: &Change) -> u64 {
    fingerprint(&(&change.at, change.before.file(), change.after.file()))
}
