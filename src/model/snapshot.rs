//! A snapshot, and what is known of why it was taken.

use std::{collections::BTreeSet, path::PathBuf};

use bstr::BString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    change::Ownership,
    digest::Digest,
    ids::{CallId, SessionId, TimelineId, TurnId},
    location::Location,
    oid::Oid,
    path::RepoPathBuf,
    state::State,
};

/// The layout that this version writes; see `docs/store-format.md`.
pub const FORMAT_VERSION: u32 = 2;

pub const DEFAULT_UNIT: &str = "default";

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub id: Oid,
    /// Orders a timeline. It is 0 for a foreign snapshot.
    pub sequence: u64,
    pub cause: Cause,
    pub subject: String,
    pub time: Timestamp,
    pub state: State,
    pub base: Base,
    /// The sequence number of the snapshot that was the newest when this one was taken.
    pub previous: Option<u64>,
    /// What git had checked out. `None` outside git.
    pub checkout: Option<Head>,
    /// The tip of the branch that this step switched away from.
    pub left_tip: Option<Oid>,
    pub origin: Origin,
    /// Files that were on the disk before this step, somewhere that no snapshot saw.
    pub moved_in: BTreeSet<RepoPathBuf>,
    /// Files that changed during its call or turn, but not by it.
    pub concurrent: BTreeSet<Location>,
    /// Its [`super::StepNotes`], which stay on this machine.
    pub notes: Option<Digest>,
    /// Nobody asked for it, and it has only what programs write all the time, or what was saved for a call.
    pub is_quiet: bool,
    /// A call was still running, which may turn out to have made its changes.
    pub is_during_call: bool,
    /// That of its commit, which never changes.
    pub format: u32,
}

/// Why a snapshot was taken, with what only that kind of snapshot has.
#[derive(Clone, Debug, PartialEq, strum::EnumDiscriminants)]
#[strum_discriminants(name(Kind), derive(Serialize, strum::Display, strum::EnumString))]
#[strum_discriminants(serde(rename_all = "kebab-case"), strum(serialize_all = "kebab-case"))]
pub enum Cause {
    /// The first of a timeline. Its totals would take seconds to count from the store.
    Baseline {
        has_message: bool,
        totals: Option<Totals>,
    },
    /// With `has_message`, the subject is the user's own words.
    Manual {
        has_message: bool,
    },
    Idle,
    Tool(Box<ToolCall>),
    /// The end of an agent's turn. What an agent that reports its calls has left besides them may be anyone's.
    Turn {
        author: Box<Author>,
        is_approximate: bool,
    },
    Checkpoint(Checkpoint),
    /// This commit was made in the project's repository. It changes no file.
    Commit(Oid),
    /// What was on the disk, unrecorded, when a restore began.
    PreRestore,
    Restore(Box<Restoration>),
    /// Another tool made it.
    Foreign(Option<Checkpoint>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Totals {
    pub files: usize,
    pub lines: usize,
}

/// The agent behind a step.
#[derive(Clone, Debug, PartialEq)]
pub struct Author {
    pub agent: String,
    pub session: SessionId,
    pub turn: Option<TurnId>,
    pub prompt: Option<String>,
    pub model: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub author: Author,
    pub tool: String,
    pub id: Option<CallId>,
    /// Its start or its end was not seen, so it may hold changes that others made.
    pub is_approximate: bool,
    /// It ran one of git's commands that throw work away.
    pub discards_with_git: bool,
    /// Paths that it may have changed, or a call that overlapped it.
    pub shared: BTreeSet<RepoPathBuf>,
}

/// What a restore, an undo or a recovery did besides writing files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Restoration {
    /// The steps that it took back, newest first.
    pub undoes: Vec<Oid>,
    /// The steps of which it took back only a part.
    pub undoes_in_part: Vec<Oid>,
    /// The snapshots from which it brought back lost files.
    pub recovers: Vec<Oid>,
    /// Files that it created in a directory that its base had left out whole.
    pub created: BTreeSet<RepoPathBuf>,
    /// Files that it moved to the trash, since no snapshot held them.
    pub trashed: BTreeSet<RepoPathBuf>,
    /// It is a move of its own, which a bare `undo` takes back, and no step of walking back.
    pub is_rewind: bool,
}

/// The state that a snapshot's changes are measured from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub state: State,
    /// The snapshot that had this state, if any did.
    pub sequence: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub timeline: TimelineId,
    pub project: PathBuf,
    pub host: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub unit: String,
    pub name: String,
    pub auto: bool,
}

/// What a worktree has checked out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub branch: Option<BString>,
    pub commit: Option<Oid>,
}

impl Checkpoint {
    /// How it is named on the command line.
    pub fn label(&self) -> String {
        if self.unit == DEFAULT_UNIT { self.name.clone() } else { format!("{}/{}", self.unit, self.name) }
    }
}

impl Snapshot {
    /// A snapshot with nothing but the essentials. It has no id until it is written.
    pub fn new(cause: Cause, time: Timestamp, state: State, base: Base) -> Self {
        Self {
            id: Oid(gix::ObjectId::null(state.files.hash_kind())),
            sequence: 0,
            cause,
            subject: String::new(),
            time,
            state,
            base,
            previous: None,
            checkout: None,
            left_tip: None,
            origin: Origin::default(),
            moved_in: BTreeSet::new(),
            concurrent: BTreeSet::new(),
            notes: None,
            is_quiet: false,
            is_during_call: false,
            format: FORMAT_VERSION,
        }
    }

    pub fn kind(&self) -> Kind {
        Kind::from(&self.cause)
    }

    pub fn head(&self) -> Option<Oid> {
        self.checkout.as_ref()?.commit
    }

    pub fn branch(&self) -> Option<&BString> {
        self.checkout.as_ref()?.branch.as_ref()
    }

    /// Whether this stands for changes on disk that have not been recorded.
    pub fn is_pending(&self) -> bool {
        self.id.0.is_null()
    }

    /// Its state, as the base of a later snapshot.
    pub fn as_base(&self) -> Base {
        Base { state: self.state, sequence: Some(self.sequence) }
    }

    pub fn author(&self) -> Option<&Author> {
        match &self.cause {
            Cause::Tool(call) => Some(&call.author),
            Cause::Turn { author, .. } => Some(author),
            _ => None,
        }
    }

    pub fn session(&self) -> Option<&SessionId> {
        Some(&self.author()?.session)
    }

    pub fn turn(&self) -> Option<&TurnId> {
        self.author()?.turn.as_ref()
    }

    /// Its session and turn. Two sessions may give their turns the same ids.
    pub fn turn_key(&self) -> Option<(&SessionId, &TurnId)> {
        self.session().zip(self.turn())
    }

    pub fn prompt(&self) -> Option<&str> {
        self.author()?.prompt.as_deref()
    }

    pub fn call(&self) -> Option<&ToolCall> {
        if let Cause::Tool(call) = &self.cause { Some(call) } else { None }
    }

    pub fn is_approximate(&self) -> bool {
        self.call().is_some_and(|call| call.is_approximate)
            || matches!(self.cause, Cause::Turn { is_approximate: true, .. })
    }

    /// Whose change to the file at `at` is, of those since its base.
    pub fn ownership_of(&self, at: &Location) -> Ownership {
        match self.call().zip(at.in_project()) {
            _ if self.concurrent.contains(at) => Ownership::Concurrent,
            Some((call, path)) if call.shared.contains(path) => Ownership::Shared,
            _ => Ownership::Own,
        }
    }

    pub fn has_moved_in(&self, at: &Location) -> bool {
        at.in_project().is_some_and(|path| self.moved_in.contains(path))
    }

    /// Whether it is a call that was running when the snapshot with this number was taken.
    pub fn ran_during(&self, sequence: u64) -> bool {
        self.call().is_some() && self.base.sequence < Some(sequence) && sequence < self.sequence
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        match &self.cause {
            Cause::Checkpoint(checkpoint) | Cause::Foreign(Some(checkpoint)) => Some(checkpoint),
            _ => None,
        }
    }

    /// The project's commit that it stands for.
    pub fn commit(&self) -> Option<Oid> {
        if let Cause::Commit(id) = self.cause { Some(id) } else { None }
    }

    /// Whether it has edits that were made while no agent's call ran.
    pub fn is_by_hand(&self) -> bool {
        self.cause == Cause::Idle && !self.is_during_call && !self.is_quiet
    }

    pub fn restoration(&self) -> Option<&Restoration> {
        if let Cause::Restore(restoration) = &self.cause { Some(restoration) } else { None }
    }

    pub fn is_recovery(&self) -> bool {
        self.restoration().is_some_and(|it| !it.recovers.is_empty())
    }

    /// The steps that it took back, newest first.
    pub fn undoes(&self) -> &[Oid] {
        self.restoration().map_or(&[], |restoration| &restoration.undoes)
    }

    /// Whether nothing but the moment speaks for it, so that a tool call's row may stand in for it.
    pub fn is_unclaimed(&self) -> bool {
        matches!(self.cause, Cause::Idle | Cause::Manual { has_message: false })
    }
}
