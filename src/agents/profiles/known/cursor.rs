//! Cursor.

use serde_json::json;

use crate::{
    agents::profiles::profile::{Answer, Format, Layout, Profile, TIMEOUT_SECONDS, Tools},
    platform::sys::platform::is_windows,
};

pub const PROFILE: Profile = Profile {
    name: "cursor",
    recognizes: |fields| fields.has("cursor_version"),
    runs_claude_hooks: true,
    workspace_variable: Some("CURSOR_PROJECT_DIR"),
    amend: |_, _| {},
    restate: None,
    tools: Tools {
        read_only: "Read Grep List ReadLints Fetch WebFetch WebSearch ListMcpResources",
        one_file: "Write Delete",
        alone: "",
        delegating: "Task",
    },
    answer: |answer| match answer {
        Answer::Notice { text, .. } => json!({"additional_context": text}).to_string(),
        Answer::Veto { reason } => {
            json!({"permission": "deny", "user_message": reason, "agent_message": reason}).to_string()
        }
    },
    hears_after_calls: true,
    fork: None,
    layout: Layout {
        home_variable: None,
        home: ".cursor",
        sign: ".cursor",
        project_files: &[".cursor/hooks.json"],
        user_file: "hooks.json",
        events: "sessionStart beforeSubmitPrompt preToolUse postToolUse postToolUseFailure stop sessionEnd",
        format: Format::Json {
            // It may append a here-document, which must reach wipsnap and not `true`.
            entry: |line, _| {
                let line = line.for_shell(None);
                json!({"command": if is_windows() { line } else { format!("{{ {line}; }}") }, "timeout": TIMEOUT_SECONDS})
            },
            needs_version: true,
        },
        server_file: |project, home| project.map_or(home.join("mcp.json"), |root| root.join(".cursor/mcp.json")),
        next_steps: [None, None],
    },
};
