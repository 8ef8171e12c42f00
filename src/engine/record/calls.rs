//! What each agent event records, and which changes belong to which call.

use std::collections::{BTreeSet, HashMap, VecDeque};

use anyhow::Result;
use jiff::SignedDuration;
use tracing::debug;

use super::locked::{Draft, LockedTimeline};
use crate::{
    model::{
        Action, AgentEvent, Author, Base, Call, Cause, Change, Content, Location, RepoPathBuf, Selection, ToolCall,
        TurnId,
    },
    platform::{
        base::{clock, error, random_hex},
        sys::file_clock,
    },
    scan::project::failures,
    storage::timeline::{Actor, Ledger, OpenCall, RecordedCall, Turn, commit},
};

/// A file edit that has been open for longer belongs to an agent that died, and claims nothing.
const CLAIM_LIFETIME: SignedDuration = SignedDuration::from_mins(10);
/// These keep the ledger small, since every hook rewrites it.
const MAX_OPEN_CALLS: usize = 128;
const MAX_RECORDED_CALLS: usize = 2048;
const MAX_TURNS: usize = 32;
const MAX_NONCES: usize = 32;
const MAX_AGENTS: usize = 32;

/// Who made a change that was found when a call ended.
#[derive(Debug, PartialEq, Eq)]
enum ChangedBy {
    ThisCall,
    CallThatEnded,
    OpenCallThatDeclaredIt,
    /// It is charged to this one, but nothing tells which.
    ThisOrAnotherCall,
    /// A call that has ended changed it, and it has changed again since.
    ThisAndAnotherCall,
    /// This call declared other files.
    SomeoneElse,
}

/// What changed while a call ran, and is not surely its own.
#[derive(Default)]
struct Others {
    concurrent: BTreeSet<Location>,
    /// It is charged to the call all the same.
    shared: BTreeSet<RepoPathBuf>,
}

impl LockedTimeline<'_> {
    /// Records what `event` calls for. The disk has just been captured.
    pub(super) fn apply_event(&mut self, event: &AgentEvent) -> Result<()> {
        if self.tip.ledger.nonces.contains(&event.nonce) {
            return self.record_pending();
        }
        push_bounded(&mut self.tip.ledger.nonces, event.nonce, MAX_NONCES);
        let Ledger { fired, .. } = &mut self.tip.ledger;
        if fired.len() < MAX_AGENTS || fired.contains_key(&event.agent) {
            fired.insert(event.agent.clone(), clock::now());
        }
        self.rescue.note_secrets_at(&event.mentioned, &mut self.scanner);
        if matches!(event.action, Action::SessionStart | Action::Prompt(_)) {
            self.rescue.note_secrets_at_home(&mut self.scanner);
        }
        self.scanner.secrets.save(self.timeline)?;
        let actor = self.tip.ledger.actor_of(event);
        let awaits_subagent = self.tip.ledger.open.iter().any(|open| open.call.delegates && open.actor == actor);
        let (turn, prompt) = self.tip.ledger.turn(&actor, event.turn.as_ref());
        let opened = |call: &Call, base, approximate| OpenCall {
            actor: actor.clone(),
            turn: turn.clone(),
            prompt: prompt.clone(),
            model: event.model.clone(),
            call: call.clone(),
            base,
            began: clock::now(),
            began_on_disk: file_clock::file_time_floor(),
            moved_in: BTreeSet::new(),
            dangers: event.dangers.clone(),
            has_changed_git: false,
            allows_links: event.allows_links,
            approximate,
            superseded: false,
        };
        if let (Action::BeforeCall(_) | Action::AfterCall(_), Some(turn)) =
            (&event.action, self.tip.ledger.turn_of(&actor))
        {
            turn.has_calls = true;
        }
        let is_call = |open: &OpenCall, key: &String| open.actor.is_same_session(&actor) && open.call.key == *key;
        match &event.action {
            Action::SessionStart => self.close_calls(|open| open.actor.is_same_session(&actor))?,
            Action::Prompt(text) if self.tip.ledger.has_begun(&actor, event.turn.as_ref(), text) => {}
            Action::Prompt(text) => self.begin_turn(&actor, event, text.clone())?,
            Action::BeforeCall(call)
                if call.id.is_some()
                    && self.tip.ledger.open.iter().any(|open| is_call(open, &call.key) && !open.superseded) => {}
            Action::BeforeCall(call) => {
                self.tip.ledger.open.retain(|open| !(open.superseded && is_call(open, &call.key)));
                let base = self.make_way_for_call(&actor, call, event)?;
                let is_late = file_clock::real_nanos() > event.deadline;
                push_bounded(&mut self.tip.ledger.open, opened(call, base, is_late), MAX_OPEN_CALLS);
            }
            Action::AfterCall(call) => {
                let open = self.tip.ledger.take_open(|open| is_call(open, &call.key));
                let open = open.unwrap_or(opened(call, self.newest_base()?, true));
                self.record_call(&open)?;
                self.close_calls(|open| call.parent.as_ref().is_some_and(|parent| is_call(open, parent)))?;
            }
            Action::CallsEnded(keys) => self.close_calls(|open| keys.iter().any(|key| is_call(open, key)))?,
            Action::SomeTurnEnd if awaits_subagent => {}
            // A subagent's leftovers belong to the call that started it.
            Action::TurnEnd if actor.subagent.is_some() => self.close_calls(|open| open.actor == actor)?,
            Action::TurnEnd | Action::SomeTurnEnd | Action::SessionEnd => {
                // Subagents in the background outlive the turn, but not the session.
                self.close_calls(|open| {
                    open.actor == actor || (event.action == Action::SessionEnd && open.actor.is_same_session(&actor))
                })?;
                // What changed between a turn's end and the session's is not the agent's doing.
                if !self.tip.ledger.end_turn(&actor) || event.action != Action::SessionEnd {
                    let author = actor.in_turn(turn.clone(), prompt.clone(), event.model.clone());
                    self.record_end_of_turn(&actor, author, event.reports_calls)?;
                }
            }
        }
        self.record_pending()?;
        let Ledger { open, recorded, .. } = &mut self.tip.ledger;
        recorded.retain(|recorded| open.iter().any(|open| open.base.sequence < Some(recorded.sequence)));
        self.save_ledger()
    }

    fn record_pending(&mut self) -> Result<()> {
        self.commit_if_changed(Draft::new(Cause::Idle))
    }

    fn begin_turn(&mut self, actor: &Actor, event: &AgentEvent, prompt: Option<String>) -> Result<()> {
        self.close_calls(|open| open.actor == *actor)?;
        let turn = Turn {
            actor: actor.clone(),
            id: event.turn.clone().map_or_else(|| random_hex(6).map(TurnId), Ok)?,
            prompt,
            has_ended: false,
            has_calls: false,
            began_on_disk: file_clock::real_nanos(),
        };
        if actor.subagent.is_none() {
            self.record_pending()?;
            // The turn's steps are worth more than its number.
            if let Err(cause) = self.note_prompt(&turn, &event.home) {
                failures::report(self.project, failures::Source::Hook, &error::describe(&cause));
            }
        }
        self.tip.ledger.turns.retain(|turn| turn.actor != *actor);
        push_bounded(&mut self.tip.ledger.turns, turn, MAX_TURNS);
        Ok(())
    }

    /// Records all that happened before `call`, so that it is not charged with it, and saves what it threatens.
    /// Returns its base.
    fn make_way_for_call(&mut self, actor: &Actor, call: &Call, event: &AgentEvent) -> Result<Base> {
        let is_over =
            |open: &OpenCall| open.actor == *actor && open.call.runs_alone && !open.superseded && call.parent.is_none();
        let mut superseded = Vec::new();
        while let Some(open) = self.tip.ledger.take_open(is_over) {
            self.record_call(&OpenCall { approximate: true, ..open.clone() })?;
            superseded.push(open);
        }
        self.record_pending()?;
        self.guard(call, event)?;
        let base = self.newest_base()?;
        self.tip.ledger.open.extend(superseded.into_iter().map(|open| OpenCall {
            base,
            superseded: true,
            has_changed_git: false,
            ..open
        }));
        Ok(base)
    }

    /// Closes calls whose after-event never came.
    fn close_calls(&mut self, is_over: impl Fn(&OpenCall) -> bool) -> Result<()> {
        // Newest first, so that a subagent's call gets only what its children left.
        while let Some(position) = self.tip.ledger.open.iter().rposition(&is_over) {
            if let Some(open) = self.tip.ledger.open.remove(position).filter(|open| !open.superseded) {
                self.record_call(&OpenCall { approximate: true, ..open })?;
            }
        }
        Ok(())
    }

    /// Records what an agent changed without a call, unless all of that is someone else's.
    fn record_end_of_turn(&mut self, actor: &Actor, author: Author, reports_calls: bool) -> Result<()> {
        let has_calls = self.tip.ledger.turn_of(actor).is_some_and(|turn| turn.has_calls);
        let draft = Draft::new(Cause::Turn { author: author.into(), is_approximate: reports_calls || has_calls });
        if self.needs_baseline() {
            return self.commit_if_changed(draft);
        }
        // Programs write data at any time, and an agent whose calls are seen writes it in those.
        let is_of_another = |change: &Change| {
            let is_data = has_calls && !change.before.is_captured() && !change.after.is_captured();
            is_data || self.rivals().any(|other| self.may_have_changed(other, &change.at))
        };
        let (others, own): (Vec<_>, Vec<_>) =
            self.changes_since(&self.newest_base()?)?.into_iter().partition(is_of_another);
        if own.iter().any(|change| change.is_of_file() && !change.is_incidental()) {
            self.commit(Draft { concurrent: others.into_iter().map(|change| change.at).collect(), ..draft })?;
        }
        Ok(())
    }

    /// What is outside the project is seen only where a call names it, or a program was caught at it.
    fn may_have_changed(&self, open: &OpenCall, at: &Location) -> bool {
        (open.call.targets.is_none() && self.rescue.has_caught(at)) || open.may_have_changed(at, &self.project.root)
    }

    /// The open calls that may be writing.
    pub(super) fn rivals(&self) -> impl Iterator<Item = &OpenCall> {
        let now = clock::now();
        self.tip
            .ledger
            .open
            .iter()
            .filter(move |other| !other.superseded && now.duration_since(other.began) < CLAIM_LIFETIME)
    }

    /// Records a call that has ended, unless none of the changes in its window is its own.
    fn record_call(&mut self, open: &OpenCall) -> Result<()> {
        if self.needs_baseline() {
            return Ok(());
        }
        let Some(Others { concurrent, shared }) = self.changes_by_others(open)? else { return Ok(()) };
        let call = ToolCall {
            author: open.actor.in_turn(open.turn.clone(), open.prompt.clone(), open.model.clone()),
            tool: open.call.tool.clone(),
            id: open.call.id.clone(),
            is_approximate: open.approximate,
            discards_with_git: open.call.discards_with_git,
            shared,
        };
        debug!(agent = call.author.agent, tool = call.tool, approximate = open.approximate, "a call made changes");
        let snapshot = self.commit(Draft {
            cause: Cause::Tool(call.into()),
            subject: Some(open.call.subject.clone()),
            base: Some(open.base),
            // A call knows better than a capture what is older than itself.
            moved_in: Some(open.moved_in.clone()),
            concurrent,
        })?;
        let recorded = RecordedCall { sequence: snapshot.sequence, id: snapshot.id };
        push_bounded(&mut self.tip.ledger.recorded, recorded, MAX_RECORDED_CALLS);
        Ok(())
    }

    /// `None` if `open` changed nothing itself.
    fn changes_by_others(&self, open: &OpenCall) -> Result<Option<Others>> {
        let (ledger, root) = (&self.tip.ledger, &self.project.root);
        let ran_alone = open.call.targets.is_none() && ledger.open.is_empty() && ledger.recorded.is_empty();
        if ran_alone && open.base.state.differs_from(&self.state) {
            debug!("every change is the call's own, since it ran alone");
            return Ok(Some(Others::default()));
        }

        let recorded = self.recorded_since(open)?;
        // A call that two hooks report is open twice, and one that only waits for others writes nothing itself.
        let may_write = |other: &&OpenCall| {
            let is_around_it = other.call.delegates || open.call.parent.as_ref() == Some(&other.call.key);
            other.call.targets.is_none() && other.call.key != open.call.key && !is_around_it
        };
        let overlapping = Vec::from_iter(self.rivals().filter(may_write));

        let (mut others, mut has_own) = (Others::default(), open.has_changed_git);
        for change in self.changes_since(&open.base)? {
            let at = &change.at;
            let owner = match recorded.get(at) {
                Some(left) if self.contents.are_the_same(left, &change.after) => ChangedBy::CallThatEnded,
                None if open.declares(at, root) => ChangedBy::ThisCall,
                _ if !self.may_have_changed(open, at) => ChangedBy::SomeoneElse,
                Some(_) if open.declares(at, root) || !self.rivals().any(|other| other.declares(at, root)) => {
                    ChangedBy::ThisAndAnotherCall
                }
                _ if self.rivals().any(|other| other.declares(at, root)) => ChangedBy::OpenCallThatDeclaredIt,
                _ if overlapping.is_empty() || open.names(at, root) => ChangedBy::ThisCall,
                _ if overlapping.iter().any(|other| other.names(at, root)) => ChangedBy::OpenCallThatDeclaredIt,
                _ => ChangedBy::ThisOrAnotherCall,
            };
            debug!(tool = open.call.tool, by = ?owner, "{at} changed");

            let has_gone =
                || change.after.is_absent() && at.on_disk(root).is_ok_and(|path| path.symlink_metadata().is_err());
            let is_work = (change.is_of_file() || has_gone()) && !change.is_incidental();
            match owner {
                ChangedBy::ThisCall => has_own |= is_work,
                ChangedBy::ThisOrAnotherCall | ChangedBy::ThisAndAnotherCall => {
                    has_own |= is_work;
                    others.shared.extend(at.in_project().map(ToOwned::to_owned));
                }
                _ => _ = others.concurrent.insert(change.at),
            }
        }
        Ok(has_own.then_some(others))
    }

    /// The places that other calls recorded during `open`, each with what the call left there.
    fn recorded_since(&self, open: &OpenCall) -> Result<HashMap<Location, Content>> {
        let mut owned = HashMap::new();
        for recorded in self.tip.ledger.recorded.iter().filter(|recorded| Some(recorded.sequence) > open.base.sequence)
        {
            let snapshot = commit::decode(recorded.id, &self.contents.objects.commit(recorded.id)?)?;
            for change in self.contents.own_changes_of(&snapshot, &Selection::default()).unwrap_or_default() {
                owned.insert(change.at, change.after);
            }
        }
        Ok(owned)
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    queue.push_back(item);
    queue.drain(..queue.len().saturating_sub(limit));
}
