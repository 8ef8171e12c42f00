//! Why a snapshot is asked for, in words that belong to no one agent.

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::{
    conversation::ConversationHome,
    danger::Danger,
    ids::{CallId, SessionId, TurnId},
    path::RepoPathBuf,
    snapshot::Checkpoint,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trigger {
    /// A quiet moment, or a hook that says nothing more.
    Idle,
    /// Somebody is about to ask what is lost, so what `run --everywhere` has kept cannot wait for its step.
    Inquiry,
    Manual {
        message: Option<String>,
    },
    Checkpoint {
        checkpoint: Checkpoint,
        replace: bool,
    },
    Agent(Box<AgentEvent>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentEvent {
    pub agent: String,
    pub session: SessionId,
    pub turn: Option<TurnId>,
    /// The subagent that the event is about, if it is not the session's main agent.
    pub subagent: Option<String>,
    pub model: Option<String>,
    pub action: Action,
    pub home: ConversationHome,
    /// The agent is one whose calls have hooks.
    pub reports_calls: bool,
    /// Its hook will tell the model of a loss, and so wants to know if there may have been one.
    pub tells: bool,
    /// What the call that begins has declared, or its command has named.
    pub dangers: Vec<Danger>,
    /// The paths outside the project that the call's command has, be it only to read them.
    pub mentioned: Vec<BString>,
    /// No program that the call runs would notice a hard link to a file.
    pub allows_links: bool,
    /// The call may take away what no quick look shows, such as a branch or a few rows.
    pub needs_judging: bool,
    /// Unique to one run of a hook, which may be delivered both to a slow watcher and by a scan.
    pub nonce: u64,
    /// When the agent stops waiting for the hook, in nanoseconds since 1970.
    pub deadline: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    SessionStart,
    /// A turn begins. The text is already redacted and cut to one line.
    Prompt(Option<String>),
    BeforeCall(Call),
    AfterCall(Call),
    /// These calls are over, whether or not their after-events came.
    CallsEnded(Vec<String>),
    TurnEnd,
    /// The end of a subagent's turn if a call is waiting for one, and else of the agent's own.
    SomeTurnEnd,
    SessionEnd,
}

/// One use of a tool that may write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// The agent's id for it.
    pub id: Option<CallId>,
    /// Pairs a before-event with its after-event: the id, else a hash of the tool and its input.
    pub key: String,
    pub tool: String,
    pub subject: String,
    /// The project paths that it says it writes. `None` if it declares nothing.
    pub targets: Option<Vec<RepoPathBuf>>,
    /// Its agent starts no other call until this one is over.
    pub runs_alone: bool,
    /// It runs subagents.
    pub delegates: bool,
    /// It runs one of git's commands that throw work away.
    pub discards_with_git: bool,
    /// The call that it runs inside of, and that ends with it.
    pub parent: Option<String>,
}
