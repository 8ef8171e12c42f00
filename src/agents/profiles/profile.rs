//! All that sets one agent apart from the others. Each has a file in `known`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{
    fork::{Cut, Forked},
    payload::Fields,
};
use crate::{
    model::AgentEvent,
    platform::{base::text, sys::platform::is_windows},
};

/// Above the hook's own default deadline, so that the agent never has to kill it.
pub const TIMEOUT_SECONDS: u32 = 10;

pub const AROUND_POWERSHELL_LINE: [&str; 2] = ["try { ", " } catch {}; exit 0"];

pub struct Profile {
    pub name: &'static str,
    /// Whether a payload is this agent's, when the hook's command line does not say.
    pub recognizes: fn(&Fields) -> bool,
    /// It also runs the hooks that were installed for Claude Code.
    pub runs_claude_hooks: bool,
    /// The variable that says where its session started.
    pub workspace_variable: Option<&'static str>,
    /// Corrects what the common reading has made of a payload.
    pub amend: fn(&Fields, &mut AgentEvent),
    /// Turns a payload that the common reading cannot follow into one that it can.
    pub restate: Option<fn(&Fields) -> Option<Value>>,
    pub tools: Tools,
    /// What to print for the agent to take up `answer`.
    pub answer: fn(Answer) -> String,
    /// It waits for the hook after a call, and so can hear a notice then.
    pub hears_after_calls: bool,
    /// Makes a new conversation of the start of another.
    pub fork: Option<fn(&Cut) -> anyhow::Result<Forked>>,
    pub layout: Layout,
}

/// Names, with spaces between them. A tool that is in no list is taken to write anywhere.
pub struct Tools {
    /// Among these are the tools that wait for a person, who may save a file meanwhile.
    pub read_only: &'static str,
    /// Each names the one file that it writes.
    pub one_file: &'static str,
    /// The agent starts no other call while one of these runs.
    pub alone: &'static str,
    /// Each runs subagents, whose calls come while it is open.
    pub delegating: &'static str,
}

/// Where its settings are, and what an entry looks like there.
pub struct Layout {
    /// The variable that moves the user's folder, and the folder's path below that.
    pub home_variable: Option<(&'static str, &'static str)>,
    pub home: &'static str,
    /// The folder in a project that shows the agent to be in use.
    pub sign: &'static str,
    /// The files in a project that may hold hooks. New ones go into the first.
    pub project_files: &'static [&'static str],
    pub user_file: &'static str,
    pub events: &'static str,
    pub format: Format,
    /// The file that lists MCP servers, given the project if it is for one, and the user's folder.
    pub server_file: fn(Option<&Path>, &Path) -> PathBuf,
    /// What the user still has to do before the hooks run, in a project's settings and in their own.
    pub next_steps: [Option<&'static str>; 2],
}

#[derive(Clone, Copy)]
pub enum Format {
    Json {
        /// The entry for an event, given the command's words before and after the event's name would stand.
        entry: fn(&HookLine, &str) -> Value,
        needs_version: bool,
    },
    Toml,
    /// The source of a plugin, into which the command is written.
    Plugin(&'static str),
    /// A script for each event, named for that, beside the file that the layout names.
    Scripts,
}

/// The line that agents run. The same options must always give the same line: Codex asks for approval again
/// when it changes.
pub struct HookLine {
    /// Just the name, which suits a settings file that a team shares, unless that would not be found.
    pub program: String,
    pub agent: &'static str,
    pub options: Vec<&'static str>,
}

/// What a hook has to say.
#[derive(Clone, Copy)]
pub enum Answer<'a> {
    /// For the model's context. The event is named as the agent named it.
    Notice { event: &'a str, text: &'a str },
    /// The call that is about to run should not.
    Veto { reason: &'a str },
}

pub fn is_listed(list: &str, tool: &str) -> bool {
    list.split_whitespace().any(|known| known == tool)
}

impl HookLine {
    pub fn words<'a>(&'a self, event: Option<&'a str>) -> Vec<&'a str> {
        [self.program.as_str(), "hook", self.agent]
            .into_iter()
            .chain(event)
            .chain(self.options.iter().copied())
            .collect()
    }

    /// Without its ending, a missing binary would block every prompt in Gemini and every tool in Copilot.
    /// On Windows it has none, since the shell may be any of three.
    pub fn for_shell(&self, event: Option<&str>) -> String {
        let ending = if is_windows() { "" } else { " 2>/dev/null || true" };
        self.words(event).iter().map(text::shell_word).collect::<Vec<_>>().join(" ") + ending
    }

    /// For an agent whose shell on Windows is always PowerShell.
    pub fn for_powershell_or_shell(&self, event: Option<&str>) -> String {
        let ([before, after], line) = (AROUND_POWERSHELL_LINE, self.for_shell(event));
        if is_windows() { format!("{before}{line}{after}") } else { line }
    }
}

/// An entry as Claude Code has it, which others have taken over.
pub fn grouped_entry(line: &HookLine, _event: &str) -> Value {
    json!({"hooks": [{"type": "command", "command": line.for_shell(None), "timeout": TIMEOUT_SECONDS}]})
}

/// An answer as Claude Code reads it, in which a veto is this `decision`.
pub fn hook_specific_output(answer: Answer, decision: &str) -> String {
    let output = match answer {
        Answer::Notice { event, text } => json!({"hookEventName": event, "additionalContext": text}),
        Answer::Veto { reason } => {
            json!({"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason})
        }
    };
    json!({"hookSpecificOutput": output}).to_string()
}

/// An answer for a harness that speaks the neutral payload.
pub fn neutral_answer(answer: Answer) -> String {
    match answer {
        Answer::Notice { text, .. } => json!({"notice": text}).to_string(),
        Answer::Veto { reason } => json!({"refusal": reason}).to_string(),
    }
}
