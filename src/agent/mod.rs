//! Each coding agent's payloads, settings and transcripts, turned into words that belong to none.
//!
//! Nothing here knows about the store.

mod dialect;
pub mod install;
mod payload;
mod redact;
mod tools;
pub mod transcript;

use std::path::PathBuf;

pub use self::{dialect::interpret, payload::read_payload, redact::redacted_line, tools::replaces_whole_files};
use crate::model::{Action, AgentEvent};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Cursor,
    Copilot,
    Opencode,
    Kimi,
}

impl Agent {
    pub const ALL: [Self; 7] =
        [Self::Claude, Self::Codex, Self::Gemini, Self::Cursor, Self::Copilot, Self::Opencode, Self::Kimi];

    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Cursor => "cursor",
            Self::Copilot => "copilot",
            Self::Opencode => "opencode",
            Self::Kimi => "kimi",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|agent| agent.name() == name)
    }
}

/// What one run of a hook was told.
#[derive(Default)]
pub struct Hook {
    /// Where the agent is at the moment, which need not be the project's root.
    pub cwd: Option<PathBuf>,
    /// Where the agent's session started, if it says.
    pub workspace: Option<PathBuf>,
    pub meaning: Meaning,
}

#[derive(Default)]
pub enum Meaning {
    /// Nothing is known but that this is a good moment for a snapshot.
    #[default]
    Flush,
    /// It is about a tool that cannot write.
    Nothing,
    Event {
        event: Box<AgentEvent>,
        /// The files that a call declares, as the agent spelled them.
        targets: Option<Vec<PathBuf>>,
        /// A shell call's whole command. It may hold secrets, and is never stored.
        command: Option<String>,
    },
}

impl Hook {
    pub fn action(&self) -> Option<&Action> {
        match &self.meaning {
            Meaning::Event { event, .. } => Some(&event.action),
            Meaning::Flush | Meaning::Nothing => None,
        }
    }
}
