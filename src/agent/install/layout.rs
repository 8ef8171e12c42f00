//! Where each agent keeps its hooks, and what an entry looks like there.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::command::{HookCommand, is_on_path};
use crate::{
    agent::Agent,
    base::{error::problem, paths::user_home},
};

/// Above the hook's own default deadline, so that the agent never has to kill it.
pub(super) const TIMEOUT_SECONDS: u32 = 10;

pub enum Scope<'a> {
    Project(&'a Path),
    User,
}

pub(super) enum Format {
    Json,
    Toml,
    Plugin,
}

pub(super) fn format(agent: Agent) -> Format {
    match agent {
        Agent::Kimi => Format::Toml,
        Agent::Opencode => Format::Plugin,
        _ => Format::Json,
    }
}

/// The files that may hold the agent's hooks. New ones go into the first.
pub fn settings_files(agent: Agent, scope: &Scope) -> Result<Vec<PathBuf>> {
    let (dir, names): (PathBuf, &[&str]) = match (agent, scope) {
        // The local file also applies in subfolders and in worktrees, which the shared one does not.
        (Agent::Claude, Scope::Project(root)) => (root.join(".claude"), &["settings.local.json", "settings.json"]),
        (Agent::Codex, Scope::Project(root)) => (root.join(".codex"), &["hooks.json"]),
        (Agent::Gemini, Scope::Project(root)) => (root.join(".gemini"), &["settings.json"]),
        (Agent::Cursor, Scope::Project(root)) => (root.join(".cursor"), &["hooks.json"]),
        (Agent::Copilot, Scope::Project(root)) => (root.join(".github"), &["hooks/wipsnap.json"]),
        (Agent::Opencode, Scope::Project(root)) => (root.join(".opencode"), &["plugins/wipsnap.js"]),
        (Agent::Claude | Agent::Gemini, Scope::User) => (user_dir(agent)?, &["settings.json"]),
        (Agent::Codex | Agent::Cursor, Scope::User) => (user_dir(agent)?, &["hooks.json"]),
        (Agent::Copilot, Scope::User) => (user_dir(agent)?, &["hooks/wipsnap.json"]),
        (Agent::Opencode, Scope::User) => (user_dir(agent)?, &["plugins/wipsnap.js"]),
        (Agent::Kimi, _) => (user_dir(agent)?, &["config.toml"]),
    };
    Ok(names.iter().map(|name| dir.join(name)).collect())
}

/// Whether `dir` lies one level inside an agent's own folder.
pub(super) fn is_subfolder(dir: &Path) -> bool {
    dir.ends_with("hooks") || dir.ends_with("plugins")
}

fn user_dir(agent: Agent) -> Result<PathBuf> {
    let (variable, default) = match agent {
        Agent::Claude => (Some(("CLAUDE_CONFIG_DIR", "")), ".claude"),
        Agent::Codex => (Some(("CODEX_HOME", "")), ".codex"),
        Agent::Gemini => (None, ".gemini"),
        Agent::Cursor => (None, ".cursor"),
        Agent::Copilot => (Some(("COPILOT_HOME", "")), ".copilot"),
        Agent::Opencode => (Some(("XDG_CONFIG_HOME", "opencode")), ".config/opencode"),
        Agent::Kimi => (Some(("KIMI_CODE_HOME", "")), ".kimi-code"),
    };
    let moved = variable.and_then(|(name, inner)| {
        Some(PathBuf::from(std::env::var_os(name).filter(|dir| !dir.is_empty())?).join(inner))
    });
    moved
        .or_else(|| Some(user_home()?.join(default)))
        .ok_or_else(|| problem("there is no home directory to find the agent's settings in", "set HOME"))
}

impl Agent {
    /// The folder in which the agent keeps what belongs to the user.
    pub fn user_dir(self) -> Result<PathBuf> {
        user_dir(self)
    }
}

/// Whether the agent has left any sign of itself, in the project, in the home directory or on `PATH`.
pub fn is_in_use(agent: Agent, root: &Path) -> bool {
    let in_project =
        if agent == Agent::Copilot { root.join(".github/copilot") } else { root.join(format!(".{}", agent.name())) };
    in_project.is_dir() || user_dir(agent).is_ok_and(|dir| dir.is_dir()) || is_on_path(agent.name())
}

/// What the user still has to do before the hooks run.
pub fn next_step(agent: Agent, scope: &Scope) -> Option<&'static str> {
    match (agent, scope) {
        (Agent::Codex, _) => Some(
            "Codex skips hooks until you approve them: start it in a trusted project, run /hooks, and approve \
             wipsnap's.",
        ),
        (Agent::Gemini, Scope::Project(_)) => {
            Some("Gemini reads this file only when it is started at the top of the project, in a trusted folder.")
        }
        (Agent::Copilot, Scope::Project(_)) => Some("Copilot runs these hooks only in a trusted folder."),
        (Agent::Kimi, Scope::Project(_)) => Some("Kimi has no project settings, so its hooks apply in every project."),
        _ => None,
    }
}

/// The events to register for. Claude Code's `WorktreeCreate` must never be one: a hook there
/// replaces the making of the worktree.
pub(super) fn events(agent: Agent) -> Vec<&'static str> {
    let names = match agent {
        Agent::Claude => {
            "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure PostToolBatch SubagentStop \
             Stop StopFailure Interrupt SessionEnd"
        }
        Agent::Codex => "SessionStart UserPromptSubmit PreToolUse PostToolUse SubagentStop Stop Interrupt SessionEnd",
        Agent::Gemini => "SessionStart BeforeAgent BeforeTool AfterTool AfterAgent SessionEnd",
        Agent::Cursor => "sessionStart beforeSubmitPrompt preToolUse postToolUse postToolUseFailure stop sessionEnd",
        Agent::Copilot => {
            "sessionStart userPromptSubmitted preToolUse postToolUse postToolUseFailure agentStop sessionEnd"
        }
        Agent::Kimi => {
            "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure Stop StopFailure Interrupt \
             SessionEnd"
        }
        Agent::Opencode => "",
    };
    names.split_whitespace().collect()
}

/// Each event with its entry. None has a matcher, since a tool that is not known may write.
pub(super) fn json_entries(agent: Agent, command: &HookCommand) -> Vec<(&'static str, Value)> {
    let entry = |event| {
        let line = command.line(agent, event);
        match agent {
            Agent::Gemini => {
                let milliseconds = TIMEOUT_SECONDS * 1000;
                json!({"hooks": [{"name": "wipsnap", "type": "command", "command": line, "timeout": milliseconds}]})
            }
            Agent::Cursor => json!({"command": line, "timeout": TIMEOUT_SECONDS}),
            Agent::Copilot => json!({"type": "command", "bash": line, "timeoutSec": TIMEOUT_SECONDS}),
            _ => json!({"hooks": [{"type": "command", "command": line, "timeout": TIMEOUT_SECONDS}]}),
        }
    };
    events(agent).into_iter().map(|event| (event, entry(event))).collect()
}
