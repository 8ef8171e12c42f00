//! OpenAI's Codex CLI.

use crate::{
    agents::profiles::{
        fork,
        profile::{Format, Layout, Profile, Tools, grouped_entry, hook_specific_output},
    },
    model::Action,
};

const APPROVE: &str =
    "Codex skips hooks until you approve them: start it in a trusted project, run /hooks, and approve wipsnap's.";

pub const PROFILE: Profile = Profile {
    name: "codex",
    recognizes: |fields| {
        let has_rollout = fields.text(&["transcript_path"]).is_some_and(|path| path.contains("/rollout-"));
        has_rollout || (fields.has("turn_id") && !fields.has("client_type") && !fields.has("cursor_version"))
    },
    runs_claude_hooks: false,
    workspace_variable: None,
    // A shell call that turns out to be a patch gets no after-event of its own.
    amend: |fields, event| {
        if let Action::BeforeCall(call) | Action::AfterCall(call) = &mut event.action {
            call.parent = fields.identifier(&["parent_tool_use_id"]);
        }
    },
    restate: None,
    tools: Tools {
        read_only: "view_image list_mcp_resources list_mcp_resource_templates read_mcp_resource tool_search web_search \
                    request_user_input update_plan",
        one_file: "",
        alone: "apply_patch",
        delegating: "spawn_agent wait_agent",
    },
    // It rejects "ask".
    answer: |answer| hook_specific_output(answer, "deny"),
    hears_after_calls: true,
    fork: Some(fork::codex::fork),
    layout: Layout {
        home_variable: Some(("CODEX_HOME", "")),
        home: ".codex",
        sign: ".codex",
        project_files: &[".codex/hooks.json"],
        user_file: "hooks.json",
        events: "SessionStart UserPromptSubmit PreToolUse PostToolUse SubagentStop Stop Interrupt SessionEnd",
        format: Format::Json { entry: grouped_entry, needs_version: false },
        server_file: |project, home| project.map_or(home.join("config.toml"), |root| root.join(".codex/config.toml")),
        next_steps: [Some(APPROVE), Some(APPROVE)],
    },
};
