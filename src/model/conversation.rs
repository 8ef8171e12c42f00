//! An agent's session, as the prompts that it was given.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    ids::{SessionId, TimelineId, TurnId},
    oid::Oid,
    snapshot::Snapshot,
};

/// Snapshots know only the prompts that changed something. This has them all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conversation {
    pub agent: String,
    pub session: SessionId,
    pub home: ConversationHome,
    /// Oldest first. They are numbered from 1.
    pub prompts: Vec<Prompt>,
    pub fork: Option<Fork>,
}

/// Where an agent says that a conversation is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConversationHome {
    /// Where it was started.
    pub dir: Option<PathBuf>,
    pub transcript: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prompt {
    /// The session that it was given in. A fork inherits the earlier prompts of another.
    pub session: SessionId,
    pub turn: TurnId,
    /// Its first line, redacted.
    pub text: Option<String>,
    pub time: Timestamp,
    pub timeline: TimelineId,
    /// The snapshot that has the files as it found them. It is 0 if there was none yet.
    pub sequence: u64,
    pub head: Option<Oid>,
    pub branch: Option<String>,
}

/// How a rewind made a conversation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fork {
    pub of: SessionId,
    pub before: TurnId,
    /// The words of the command that resumes it.
    pub resume: Vec<String>,
}

impl Conversation {
    pub fn prompt(&self, number: usize) -> Option<&Prompt> {
        self.prompts.get(number.checked_sub(1)?)
    }

    /// The number of the prompt that `step` answers.
    pub fn number_of(&self, step: &Snapshot) -> Option<usize> {
        self.prompts.iter().rposition(|prompt| prompt.has(step)).map(|index| index + 1)
    }

    /// Whether `step` was taken for the prompt with this number or a later one. A turn that no prompt was seen to begin
    /// goes by when it ran.
    pub fn has_from(&self, number: usize, step: &Snapshot) -> bool {
        let is_later = || self.prompt(number).is_some_and(|prompt| step.sequence > prompt.sequence);
        self.number_of(step).map_or_else(|| step.session() == Some(&self.session) && is_later(), |own| own >= number)
    }

    /// Whether it has gone on since it was forked.
    pub fn has_own_prompts(&self) -> bool {
        self.prompts.last().is_some_and(|last| last.session == self.session)
    }
}

impl Prompt {
    pub fn has(&self, step: &Snapshot) -> bool {
        step.turn_key() == Some((&self.session, &self.turn))
    }
}
