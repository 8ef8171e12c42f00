//! GitHub Copilot CLI, in its own dialect and in Claude Code's.

use serde_json::json;

use crate::{
    agents::profiles::{
        fork,
        profile::{Answer, Format, Layout, Profile, TIMEOUT_SECONDS, Tools},
    },
    model::SessionId,
    platform::sys::platform::is_windows,
};

pub const PROFILE: Profile = Profile {
    name: "copilot",
    recognizes: |fields| fields.has("sessionId") || (fields.has("timestamp") && !fields.has("tool_use_id")),
    runs_claude_hooks: true,
    workspace_variable: None,
    // A subagent has a session id of its own.
    amend: |fields, event| {
        let parent = fields.identifier(&["parentAgentId", "parent_agent_id"]);
        event.subagent = parent.map(|parent| std::mem::replace(&mut event.session, SessionId(parent)).0);
    },
    restate: None,
    tools: Tools {
        read_only: "view grep rg glob web_fetch web_search ask_user update_todo skill list_bash list_agents \
                    fetch_copilot_cli_documentation Read Glob Grep WebFetch WebSearch TodoWrite AskUserQuestion",
        one_file: "create edit str_replace_editor Write Edit",
        alone: "",
        delegating: "task Task Agent",
    },
    answer: |answer| match answer {
        Answer::Notice { text, .. } => json!({"additionalContext": text}).to_string(),
        Answer::Veto { reason } => json!({"permissionDecision": "ask", "permissionDecisionReason": reason}).to_string(),
    },
    hears_after_calls: true,
    fork: Some(fork::copilot::fork),
    layout: Layout {
        home_variable: Some(("COPILOT_HOME", "")),
        home: ".copilot",
        sign: ".github/copilot",
        project_files: &[".github/hooks/wipsnap.json"],
        user_file: "hooks/wipsnap.json",
        events: "sessionStart userPromptSubmitted preToolUse postToolUse postToolUseFailure agentStop sessionEnd",
        format: Format::Json {
            // Its payloads do not name their event.
            entry: |line, event| {
                let (shell, line) =
                    (if is_windows() { "powershell" } else { "bash" }, line.for_powershell_or_shell(Some(event)));
                json!({"type": "command", shell: line, "timeoutSec": TIMEOUT_SECONDS})
            },
            needs_version: true,
        },
        server_file: |project, home| project.map_or(home.join("mcp-config.json"), |root| root.join(".github/mcp.json")),
        next_steps: [Some("Copilot runs these hooks only in a trusted folder."), None],
    },
};
