//! The calls and turns that are open, as they are kept on disk between hooks.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Pin, Timeline};
use crate::{
    model::{AgentEvent, Author, Base, Call, Danger, Location, Oid, RepoPathBuf, SessionId, Snapshot, TurnId},
    platform::{
        base::{clock, files},
        sys::file::FileAt,
    },
};

/// A call whose session never comes back is forgotten after this.
const CALL_LIFETIME: SignedDuration = SignedDuration::from_hours(30 * 24);

/// What hooks have to remember between one event and the next.
#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    pub open: VecDeque<OpenCall>,
    /// Calls that were recorded while another was open.
    pub recorded: VecDeque<RecordedCall>,
    /// Recent turns, newest last.
    pub turns: VecDeque<Turn>,
    pub nonces: VecDeque<u64>,
    /// When each agent's hook was last heard from.
    pub fired: BTreeMap<String, Timestamp>,
}

/// Who a call or turn belongs to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    pub agent: String,
    pub session: SessionId,
    pub subagent: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Turn {
    pub actor: Actor,
    pub id: TurnId,
    pub prompt: Option<String>,
    pub has_ended: bool,
    /// Its hooks have told of a call, so that what changes between calls is not the agent's doing.
    pub has_calls: bool,
    /// On the clock of file times.
    pub began_on_disk: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OpenCall {
    pub actor: Actor,
    pub turn: Option<TurnId>,
    pub prompt: Option<String>,
    pub model: Option<String>,
    pub call: Call,
    pub base: Base,
    pub began: Timestamp,
    /// The same on the clock of file times.
    pub began_on_disk: i64,
    /// The files that it has brought into view, and that are older than it.
    pub moved_in: BTreeSet<RepoPathBuf>,
    pub dangers: Vec<Danger>,
    /// A repository has dropped something, or got other settings, while it ran.
    #[serde(rename = "has_dropped_from_git")]
    pub has_changed_git: bool,
    /// As in its event. A call of format 1 does not say.
    #[serde(default)]
    pub allows_links: bool,
    pub approximate: bool,
    /// A later call showed it to be over. It is kept only in case its after-event comes after all.
    pub superseded: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RecordedCall {
    pub sequence: u64,
    pub id: Oid,
}

impl Ledger {
    /// The snapshots that open calls are measured from.
    pub fn open_bases(&self) -> impl Iterator<Item = u64> {
        self.open.iter().filter(|open| open.is_alive()).filter_map(|open| open.base.sequence)
    }

    /// The snapshots that [`Self::reconcile`] looks for.
    pub fn snapshots_in_use(&self) -> impl Iterator<Item = u64> {
        self.open_bases().chain(self.recorded.iter().map(|recorded| recorded.sequence))
    }

    /// Moves calls whose base has been deleted onto the newest snapshot.
    pub fn reconcile(&mut self, pins: &[Pin], newest: Option<&Snapshot>) {
        let is_pinned = |sequence: u64| pins.binary_search_by_key(&sequence, |pin| pin.sequence).is_ok();
        self.recorded.retain(|recorded| is_pinned(recorded.sequence));
        self.open.retain_mut(|open| {
            if open.base.sequence.is_some_and(|sequence| !is_pinned(sequence)) {
                let Some(newest) = newest else { return false };
                (open.base, open.approximate) = (newest.as_base(), true);
            }
            open.is_alive()
        });
    }

    /// Whose event it is. The subagent of a subagent may name only that one as its session.
    pub fn actor_of(&self, event: &AgentEvent) -> Actor {
        let is_its_parent =
            |actor: &&Actor| actor.agent == event.agent && actor.subagent.as_deref() == Some(&event.session);
        let parent = self.open.iter().map(|open| &open.actor).find(is_its_parent).filter(|_| event.subagent.is_some());
        let session = parent.map_or(&event.session, |parent| &parent.session).clone();
        Actor { agent: event.agent.clone(), session, subagent: event.subagent.clone() }
    }

    /// The turn that an event belongs to.
    pub fn turn(&self, actor: &Actor, id: Option<&TurnId>) -> (Option<TurnId>, Option<String>) {
        let is_meant = |turn: &&Turn| {
            turn.actor.is_same_session(actor) && id.map_or(turn.actor.subagent.is_none(), |id| *id == turn.id)
        };
        self.turns
            .iter()
            .rfind(is_meant)
            .map_or((id.cloned(), None), |turn| (Some(turn.id.clone()), turn.prompt.clone()))
    }

    /// Whether a prompt is no news. A notice in the middle of a turn comes with that turn's id, and two hooks may
    /// report one prompt that has none.
    pub fn has_begun(&self, actor: &Actor, id: Option<&TurnId>, prompt: &Option<String>) -> bool {
        self.turns.iter().any(|turn| match id {
            Some(id) => turn.actor.is_same_session(actor) && turn.id == *id,
            None => turn.actor == *actor && turn.prompt == *prompt && !turn.has_ended && !turn.has_calls,
        })
    }

    /// The actor's newest turn.
    pub fn turn_of(&mut self, actor: &Actor) -> Option<&mut Turn> {
        self.turns.iter_mut().rfind(|turn| turn.actor == *actor)
    }

    /// Marks the actor's turn as ended, and says whether it had been already.
    pub fn end_turn(&mut self, actor: &Actor) -> bool {
        self.turn_of(actor).is_some_and(|turn| std::mem::replace(&mut turn.has_ended, true))
    }

    /// The newest match: of two calls without ids that look alike, the older was most likely refused.
    pub fn take_open(&mut self, is_meant: impl Fn(&OpenCall) -> bool) -> Option<OpenCall> {
        self.open.remove(self.open.iter().rposition(is_meant)?)
    }
}

impl Actor {
    pub fn is_same_session(&self, other: &Self) -> bool {
        (&self.agent, &self.session) == (&other.agent, &other.session)
    }

    pub fn in_turn(&self, turn: Option<TurnId>, prompt: Option<String>, model: Option<String>) -> Author {
        Author { agent: self.agent.clone(), session: self.session.clone(), turn, prompt, model }
    }
}

impl OpenCall {
    pub fn is_alive(&self) -> bool {
        clock::now().duration_since(self.began) < CALL_LIFETIME
    }

    /// One that has been open for longer belongs to an agent that died, and destroys nothing any more.
    pub fn is_running(&self) -> bool {
        !self.superseded && clock::now().duration_since(self.began) < SignedDuration::from_hours(1)
    }

    /// Whether its command names this very file.
    pub fn names(&self, at: &Location, root: &Path) -> bool {
        at.on_disk(root).is_ok_and(|path| self.dangers.iter().any(|danger| danger.path == path))
    }

    /// Whether it can have changed the file at `at`, as far as its own words tell of what is outside the project.
    pub fn may_have_changed(&self, at: &Location, root: &Path) -> bool {
        (self.call.targets.is_none() && !at.is_outside()) || self.declares(at, root)
    }

    /// Whether it has said that it writes the file at `at`, or something in that folder.
    pub fn declares(&self, at: &Location, root: &Path) -> bool {
        match at.in_project() {
            Some(path) => self.call.targets.iter().flatten().any(|it| path.is_within(it) || it.is_within(path)),
            None => at.on_disk(root).is_ok_and(|path| self.dangers.iter().any(|danger| danger.covers(&path))),
        }
    }
}

impl Timeline {
    pub fn ledger(&self) -> Ledger {
        files::read_json(&self.ledger_file()).unwrap_or_default()
    }

    /// Writes in place, which is quicker than a rename. A torn ledger only makes calls approximate.
    pub fn save_ledger(&self, ledger: &Ledger) -> Result<()> {
        let path = self.ledger_file();
        let written = files::open_private(&path)?.write_all_at(&serde_json::to_vec(ledger)?, 0);
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Every hook writes it.
    pub fn ledger_file(&self) -> PathBuf {
        self.state("calls")
    }
}
