//! Each coding agent's payloads, settings and transcripts, turned into words that belong to none.
//!
//! Nothing here knows about the store.

mod dialect;
mod fork;
pub mod install;
mod known;
mod payload;
mod profile;
mod redact;
mod tools;
pub mod transcript;

use std::path::PathBuf;

use self::profile::{Answer, Profile, neutral_answer};
pub use self::{
    dialect::interpret, fork::Cut, payload::read_payload, redact::redacted_line, tools::replaces_whole_files,
};
use crate::{
    agents::shell::Dialect,
    model::{Action, AgentEvent},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Cursor,
    Copilot,
    Opencode,
    Kimi,
    Qwen,
    Droid,
    Pi,
    Cline,
}

impl Agent {
    pub const ALL: [Self; 11] = [
        Self::Claude,
        Self::Codex,
        Self::Gemini,
        Self::Cursor,
        Self::Copilot,
        Self::Opencode,
        Self::Kimi,
        Self::Qwen,
        Self::Droid,
        Self::Pi,
        Self::Cline,
    ];

    fn profile(self) -> &'static Profile {
        match self {
            Self::Claude => &known::claude::PROFILE,
            Self::Codex => &known::codex::PROFILE,
            Self::Gemini => &known::gemini::PROFILE,
            Self::Cursor => &known::cursor::PROFILE,
            Self::Copilot => &known::copilot::PROFILE,
            Self::Opencode => &known::opencode::PROFILE,
            Self::Kimi => &known::kimi::PROFILE,
            Self::Qwen => &known::qwen::PROFILE,
            Self::Droid => &known::droid::PROFILE,
            Self::Pi => &known::pi::PROFILE,
            Self::Cline => &known::cline::PROFILE,
        }
    }

    pub fn name(self) -> &'static str {
        self.profile().name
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
    /// `None` is a harness that speaks the neutral payload.
    sender: Option<Agent>,
    event_name: String,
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
        command: Option<ShellCommand>,
    },
}

pub struct ShellCommand {
    /// It may hold secrets, and is never stored.
    pub text: String,
    /// The tool's own argument for where to run it.
    pub dir: Option<PathBuf>,
    pub dialects: &'static [Dialect],
}

impl Hook {
    /// What to print for `text` to reach the model.
    pub fn notice(&self, text: &str) -> String {
        self.answer(Answer::Notice { event: &self.event_name, text })
    }

    /// What to print for the call to be stopped.
    pub fn veto(&self, reason: &str) -> String {
        self.answer(Answer::Veto { reason })
    }

    pub fn hears_after_calls(&self) -> bool {
        self.sender.is_none_or(|agent| agent.profile().hears_after_calls)
    }

    fn answer(&self, answer: Answer) -> String {
        self.sender.map_or_else(|| neutral_answer(answer), |agent| (agent.profile().answer)(answer))
    }

    pub fn action(&self) -> Option<&Action> {
        match &self.meaning {
            Meaning::Event { event, .. } => Some(&event.action),
            Meaning::Flush | Meaning::Nothing => None,
        }
    }
}
