//! Qwen Code.

use serde_json::json;

use crate::agents::profiles::profile::{Format, Layout, Profile, Tools, grouped_entry, hook_specific_output};

pub const PROFILE: Profile = Profile {
    name: "qwen",
    recognizes: |_| false,
    runs_claude_hooks: false,
    workspace_variable: Some("QWEN_PROJECT_DIR"),
    // The ids of a session's turns differ only at their ends.
    amend: |_, event| event.turn = None,
    // A tool's result is submitted as a prompt too.
    restate: Some(|fields| {
        let is_prompt = fields.text(&["hook_event_name"])? == "UserPromptSubmit";
        let is_typed = fields.text(&["submitted_prompt", "prompt"]).is_some();
        (is_prompt && !is_typed).then(|| json!({"event": "tool-result", "cwd": fields.text(&["cwd"])}))
    }),
    tools: Tools {
        read_only: "read_file read_many_files list_directory glob grep_search web_fetch web_search todo_write skill \
                    ask_user_question enter_plan_mode exit_plan_mode tool_search",
        one_file: "write_file edit notebook_edit",
        alone: "",
        delegating: "agent task",
    },
    answer: |answer| hook_specific_output(answer, "deny"),
    hears_after_calls: true,
    fork: None,
    layout: Layout {
        home_variable: Some(("QWEN_HOME", "")),
        home: ".qwen",
        sign: ".qwen",
        project_files: &[".qwen/settings.json"],
        user_file: "settings.json",
        events: "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure Stop SessionEnd",
        format: Format::Json { entry: grouped_entry, needs_version: false },
        server_file: |project, home| {
            project.map_or(home.join("settings.json"), |root| root.join(".qwen/settings.json"))
        },
        next_steps: [None, None],
    },
};
