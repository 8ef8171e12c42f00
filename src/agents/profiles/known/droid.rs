//! Factory's Droid.

use crate::agents::profiles::profile::{Format, Layout, Profile, Tools, grouped_entry, hook_specific_output};

pub const PROFILE: Profile = Profile {
    name: "droid",
    recognizes: |_| false,
    runs_claude_hooks: false,
    workspace_variable: Some("FACTORY_PROJECT_DIR"),
    amend: |_, _| {},
    restate: None,
    tools: Tools {
        read_only: "Read LS Glob Grep FetchUrl WebSearch TodoWrite Skill AskUser ExitSpecMode ToolSearch",
        one_file: "Create Edit",
        // A call that fails gets no after-event, and would go on claiming its file.
        alone: "Create Edit ApplyPatch Execute",
        delegating: "Task",
    },
    answer: |answer| hook_specific_output(answer, "deny"),
    hears_after_calls: true,
    fork: None,
    layout: Layout {
        home_variable: Some(("FACTORY_HOME_OVERRIDE", ".factory")),
        home: ".factory",
        sign: ".factory",
        project_files: &[".factory/settings.json"],
        user_file: "settings.json",
        events: "SessionStart UserPromptSubmit PreToolUse PostToolUse Stop SessionEnd",
        format: Format::Json { entry: grouped_entry, needs_version: false },
        server_file: |project, home| project.map_or(home.join("mcp.json"), |root| root.join(".factory/mcp.json")),
        next_steps: [None, None],
    },
};
