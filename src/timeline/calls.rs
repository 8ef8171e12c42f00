//! What each agent event records, and which changes belong to which call.

use std::collections::{BTreeSet, HashMap, VecDeque};

use anyhow::Result;
use bstr::BString;
use jiff::SignedDuration;

use super::{
    Action, AgentEvent, Call, Draft, Kind, Session, Snapshot,
    ledger::{Actor, Ledger, OpenCall, RecordedCall, Turn},
    snapshot::{Base, Details},
};
use crate::{
    base::{clock, paths::Selection, random_hex},
    store::Slot,
};

/// A file edit that has been open for longer belongs to an agent that died, and claims nothing.
const CLAIM_LIFETIME: SignedDuration = SignedDuration::from_mins(10);
/// These keep the ledger small, since every hook rewrites it.
const MAX_OPEN_CALLS: usize = 128;
const MAX_RECORDED_CALLS: usize = 2048;
const MAX_TURNS: usize = 32;
const MAX_NONCES: usize = 32;

impl Session<'_> {
    /// Records what `event` calls for. The disk has just been captured.
    pub(super) fn apply_event(&mut self, event: &AgentEvent) -> Result<()> {
        if self.known.ledger.nonces.contains(&event.nonce) {
            return self.record_pending();
        }
        push_bounded(&mut self.known.ledger.nonces, event.nonce, MAX_NONCES);
        let actor =
            Actor { agent: event.agent.clone(), session: event.session.clone(), subagent: event.subagent.clone() };
        let (turn, prompt) = self.known.ledger.turn(&actor, event.turn.as_ref());
        let opened = |call: &Call, base, approximate| OpenCall {
            actor: actor.clone(),
            turn: turn.clone(),
            prompt: prompt.clone(),
            call: call.clone(),
            base,
            began: clock::now(),
            began_on_disk: clock::file_time_floor(),
            moved_in: BTreeSet::new(),
            approximate,
            superseded: false,
        };
        let is_call = |open: &OpenCall, key: &String| open.actor.is_same_session(&actor) && open.call.key == *key;
        match &event.action {
            Action::SessionStart => self.close_calls(|open| open.actor.is_same_session(&actor))?,
            Action::Prompt(text) => self.begin_turn(&actor, event.turn.clone(), text.clone())?,
            Action::BeforeCall(call)
                if call.id.is_some()
                    && self.known.ledger.open.iter().any(|open| is_call(open, &call.key) && !open.superseded) => {}
            Action::BeforeCall(call) => {
                self.known.ledger.open.retain(|open| !(open.superseded && is_call(open, &call.key)));
                let base = self.make_way_for_call(&actor, call)?;
                let is_late = clock::real_nanos() > event.deadline;
                push_bounded(&mut self.known.ledger.open, opened(call, base, is_late), MAX_OPEN_CALLS);
            }
            Action::AfterCall(call) => {
                let open = self.known.ledger.take_open(|open| is_call(open, &call.key));
                let open = open.unwrap_or(opened(call, self.newest_base()?, true));
                self.record_call(&open)?;
                self.close_calls(|open| call.parent.as_ref().is_some_and(|parent| is_call(open, parent)))?;
            }
            Action::CallsEnded(keys) => self.close_calls(|open| keys.iter().any(|key| is_call(open, key)))?,
            // A subagent's leftovers belong to the call that started it.
            Action::TurnEnd if actor.subagent.is_some() => self.close_calls(|open| open.actor == actor)?,
            Action::TurnEnd | Action::SessionEnd => {
                // Subagents in the background outlive the turn, but not the session.
                self.close_calls(|open| {
                    open.actor == actor || (event.action == Action::SessionEnd && open.actor.is_same_session(&actor))
                })?;
                // What changed between a turn's end and the session's is not the agent's doing.
                if !self.known.ledger.end_turn(&actor) || event.action == Action::TurnEnd {
                    self.commit_if_changed(Draft {
                        details: actor.details(turn.clone(), prompt.clone()),
                        ..Draft::new(Kind::Turn)
                    })?;
                }
            }
        }
        self.record_pending()?;
        let Ledger { open, recorded, .. } = &mut self.known.ledger;
        recorded.retain(|recorded| open.iter().any(|open| open.base.sequence < Some(recorded.sequence)));
        self.save_ledger()
    }

    fn record_pending(&mut self) -> Result<()> {
        self.commit_if_changed(Draft::new(Kind::Idle))
    }

    fn begin_turn(&mut self, actor: &Actor, id: Option<String>, prompt: Option<String>) -> Result<()> {
        // A notice in the middle of a turn comes as a prompt with that turn's id.
        if self.known.ledger.turns.iter().any(|turn| turn.actor.is_same_session(actor) && Some(&turn.id) == id.as_ref())
        {
            return Ok(());
        }
        self.close_calls(|open| open.actor == *actor)?;
        let turn = Turn { actor: actor.clone(), id: id.map_or_else(|| random_hex(6), Ok)?, prompt, has_ended: false };
        self.known.ledger.turns.retain(|turn| turn.actor != *actor);
        push_bounded(&mut self.known.ledger.turns, turn, MAX_TURNS);
        Ok(())
    }

    /// Records all that happened before `call`, so that it is not charged with it. Returns its base.
    fn make_way_for_call(&mut self, actor: &Actor, call: &Call) -> Result<Base> {
        let is_over =
            |open: &OpenCall| open.actor == *actor && open.call.runs_alone && !open.superseded && call.parent.is_none();
        let mut superseded = Vec::new();
        while let Some(open) = self.known.ledger.take_open(is_over) {
            self.record_call(&OpenCall { approximate: true, ..open.clone() })?;
            superseded.push(open);
        }
        self.record_pending()?;
        let base = self.newest_base()?;
        self.known.ledger.open.extend(superseded.into_iter().map(|open| OpenCall { base, superseded: true, ..open }));
        Ok(base)
    }

    /// Closes calls whose after-event never came.
    fn close_calls(&mut self, is_over: impl Fn(&OpenCall) -> bool) -> Result<()> {
        // Newest first, so that a subagent's call gets only what its children left.
        while let Some(position) = self.known.ledger.open.iter().rposition(&is_over) {
            if let Some(open) = self.known.ledger.open.remove(position).filter(|open| !open.superseded) {
                self.record_call(&OpenCall { approximate: true, ..open })?;
            }
        }
        Ok(())
    }

    /// Records a call that has ended, unless none of the changes in its window is its own.
    fn record_call(&mut self, open: &OpenCall) -> Result<()> {
        if self.needs_baseline() || !open.base.state.differs_from(&self.state) {
            return Ok(());
        }
        let concurrent = if open.call.targets.is_none()
            && self.known.ledger.open.is_empty()
            && self.known.ledger.recorded.is_empty()
        {
            BTreeSet::new()
        } else {
            let differences = self.objects().differences(&open.base.state, &self.state, &Selection::default())?;
            let (count, recorded) = (differences.len(), self.recorded_since(open)?);
            let now = clock::now();
            let rivals: Vec<_> = self
                .known
                .ledger
                .open
                .iter()
                .filter(|other| !other.superseded && now.duration_since(other.began) < CLAIM_LIFETIME)
                .collect();
            let is_anothers = |path: &BString, after: Slot| match open.call.targets {
                _ if recorded.get(path).is_some_and(|(left, _)| *left == after) => true,
                Some(_) => !open.declares(path),
                None => {
                    rivals.iter().any(|other| other.declares(path))
                        || recorded.get(path).is_some_and(|(_, declared)| *declared)
                }
            };
            let concurrent: BTreeSet<_> = differences
                .into_iter()
                .filter(|found| is_anothers(&found.path, found.after))
                .map(|found| found.path)
                .collect();
            if concurrent.len() == count {
                return Ok(());
            }
            concurrent
        };
        let details = Details {
            tool: Some(open.call.tool.clone()),
            call: open.call.id.clone(),
            approximate: open.approximate,
            concurrent,
            moved_in: open.moved_in.clone(),
            ..open.actor.details(open.turn.clone(), open.prompt.clone())
        };
        let snapshot = self.commit(Draft {
            kind: Kind::Tool,
            subject: Some(open.call.subject.clone()),
            base: Some(open.base),
            details,
        })?;
        let recorded = RecordedCall {
            sequence: snapshot.sequence,
            id: snapshot.id,
            declared_targets: open.call.targets.is_some(),
        };
        push_bounded(&mut self.known.ledger.recorded, recorded, MAX_RECORDED_CALLS);
        Ok(())
    }

    /// The paths that other calls recorded during `open`, each with what the call left there and
    /// whether it had declared its targets.
    fn recorded_since(&self, open: &OpenCall) -> Result<HashMap<BString, (Slot, bool)>> {
        let mut owned = HashMap::new();
        for recorded in
            self.known.ledger.recorded.iter().filter(|recorded| Some(recorded.sequence) > open.base.sequence)
        {
            let snapshot = Snapshot::decode(recorded.id, &self.objects().commit(recorded.id)?)?;
            for difference in snapshot.own_differences(self.objects(), &Selection::default())? {
                owned.insert(difference.path, (difference.after, recorded.declared_targets));
            }
        }
        Ok(owned)
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    queue.push_back(item);
    queue.drain(..queue.len().saturating_sub(limit));
}
