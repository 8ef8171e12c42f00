//! The line that agents run. It must never change: Codex asks for approval again when it does.

use std::{env, path::Path};

use anyhow::Result;

use crate::{agent::Agent, base::text};

/// Without this, a missing binary would block every prompt in Gemini and every tool in Copilot.
const HARMLESS: &str = " 2>/dev/null || true";

pub struct HookCommand {
    /// Just the name, which suits a settings file that a team shares, unless that would not be found.
    pub program: String,
    starts_watcher: bool,
}

impl HookCommand {
    pub fn new(starts_watcher: bool) -> Result<Self> {
        let program = if is_on_path("wipsnap") {
            "wipsnap".to_owned()
        } else {
            env::current_exe()?.to_string_lossy().into_owned()
        };
        Ok(Self { program, starts_watcher })
    }

    pub(super) fn words(&self, agent: Agent) -> Vec<&str> {
        [self.program.as_str(), "hook", agent.name()]
            .into_iter()
            .chain(self.starts_watcher.then_some("--start-watcher"))
            .collect()
    }

    pub(super) fn line(&self, agent: Agent, event: &str) -> String {
        let mut words = self.words(agent);
        // Copilot's payloads do not name their event.
        if agent == Agent::Copilot {
            words.insert(3, event);
        }
        let line = words.iter().map(text::shell_word).collect::<Vec<_>>().join(" ") + HARMLESS;
        // Cursor may append a here-document, which must reach wipsnap and not `true`.
        if agent == Agent::Cursor { format!("{{ {line}; }}") } else { line }
    }
}

/// Whether `line` runs wipsnap's hook and nothing else. A longer script of the user's is theirs.
pub(super) fn is_ours(line: &str) -> bool {
    let line = line.strip_prefix("{ ").and_then(|line| line.strip_suffix("; }")).unwrap_or(line);
    let line = line.trim_end_matches(" || true").trim_end_matches(" 2>/dev/null");
    let is_plain = |word: &String| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    match shlex::split(line).as_deref() {
        Some([program, hook, rest @ ..]) => {
            Path::new(program).ends_with("wipsnap") && hook == "hook" && rest.iter().all(is_plain)
        }
        _ => false,
    }
}

pub fn is_on_path(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|dir| dir.is_absolute() && dir.join(program).is_file())
}
