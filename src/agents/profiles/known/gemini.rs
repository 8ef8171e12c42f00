//! Gemini CLI.

use serde_json::json;

use crate::agents::profiles::{
    fork,
    profile::{Answer, Format, Layout, Profile, TIMEOUT_SECONDS, Tools, hook_specific_output},
};

pub const PROFILE: Profile = Profile {
    name: "gemini",
    recognizes: |fields| {
        fields.text(&["hook_event_name"]).is_some_and(|name| name.starts_with("Before") || name.starts_with("After"))
            || fields.text(&["transcript_path"]).is_some_and(|path| path.contains("/.gemini/"))
    },
    runs_claude_hooks: false,
    workspace_variable: Some("GEMINI_PROJECT_DIR"),
    amend: |_, _| {},
    restate: None,
    tools: Tools {
        read_only: "read_file read_many_files list_directory glob grep_search web_fetch google_web_search write_todos \
                    update_topic activate_skill enter_plan_mode exit_plan_mode ask_user list_background_processes \
                    read_background_output complete_task",
        one_file: "write_file replace",
        alone: "",
        delegating: "invoke_agent",
    },
    // Its way of asking is not documented.
    answer: |answer| match answer {
        Answer::Notice { .. } => hook_specific_output(answer, "deny"),
        Answer::Veto { reason } => json!({"decision": "deny", "reason": reason}).to_string(),
    },
    hears_after_calls: true,
    fork: Some(fork::gemini::fork),
    layout: Layout {
        home_variable: Some(("GEMINI_CLI_HOME", ".gemini")),
        home: ".gemini",
        sign: ".gemini",
        project_files: &[".gemini/settings.json"],
        user_file: "settings.json",
        events: "SessionStart BeforeAgent BeforeTool AfterTool AfterAgent SessionEnd",
        format: Format::Json {
            entry: |line, _| {
                let (command, milliseconds) = (line.for_powershell_or_shell(None), TIMEOUT_SECONDS * 1000);
                json!({"hooks": [{"name": "wipsnap", "type": "command", "command": command, "timeout": milliseconds}]})
            },
            needs_version: false,
        },
        server_file: |project, home| {
            project.map_or(home.join("settings.json"), |root| root.join(".gemini/settings.json"))
        },
        next_steps: [
            Some("Gemini reads this file only when it is started at the top of the project, in a trusted folder."),
            None,
        ],
    },
};
