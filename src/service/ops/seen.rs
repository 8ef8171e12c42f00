//! What a reviewer has marked as seen. It is kept beside the timeline, so that it outlives the viewer's port.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    engine::history::History,
    model::{Change, SessionId, Snapshot, TurnId},
    platform::base::{
        files::{self, Durability},
        fingerprint,
    },
};

const MAX_MARKS: usize = 5000;
/// What is new is looked for among so many of the newest steps.
const MAX_NEW_STEPS: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    /// Each with the newest of its steps that was seen. Oldest mark first.
    turns: Vec<(SessionId, TurnId, u64)>,
    changes: Vec<u64>,
}

impl Seen {
    pub fn of(history: &History) -> Self {
        history.timeline.as_ref().and_then(|timeline| files::read_json(&timeline.state("seen"))).unwrap_or_default()
    }

    pub fn has_step(&self, step: &Snapshot) -> bool {
        self.turns
            .iter()
            .any(|(session, turn, newest)| step.turn_key() == Some((session, turn)) && step.sequence <= *newest)
    }

    /// A file that changes again is unseen again.
    pub fn has_change(&self, change: &Change) -> bool {
        self.changes.contains(&key(change))
    }

    /// The agents' steps that came after the first mark and have none, newest first.
    pub fn new_steps<'a>(&self, history: &'a History, up_to: u64) -> Vec<&'a Snapshot> {
        let first_mark = self.turns.iter().map(|(.., newest)| *newest).min().unwrap_or(u64::MAX);
        let later = history
            .newest_first()
            .map(|(_, step)| step)
            .take_while(|step| step.sequence > first_mark)
            .take(MAX_NEW_STEPS);
        later.filter(|step| step.sequence <= up_to && step.turn().is_some() && !self.has_step(step)).collect()
    }

    /// `steps` come newest first.
    pub fn mark_steps(&mut self, steps: &[&Snapshot], is_seen: bool) {
        for (step, (session, turn)) in steps.iter().rev().filter_map(|step| Some((step, step.turn_key()?))) {
            self.turns.retain(|known| (&known.0, &known.1) != (session, turn));
            self.turns.extend(is_seen.then(|| (session.clone(), turn.clone(), step.sequence)));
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
            .map_or(Ok(()), |timeline| files::write_json(&timeline.state("seen"), self, Durability::Cached))
    }
}

fn key(change: &Change) -> u64 {
    fingerprint(&(&change.at, change.before.file(), change.after.file()))
}
