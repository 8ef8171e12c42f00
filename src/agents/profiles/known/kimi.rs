//! Kimi Code CLI.

use crate::{
    agents::profiles::profile::{Answer, Format, Layout, Profile, Tools, hook_specific_output},
    model::Action,
};

pub const PROFILE: Profile = Profile {
    name: "kimi",
    recognizes: |fields| fields.has("client_type") || fields.has("tool_call_id"),
    runs_claude_hooks: false,
    workspace_variable: None,
    amend: |fields, event| {
        // It numbers its turns afresh in each session, and only on some events.
        event.turn = None;
        if fields.text(&["hook_event_name"]).as_deref() == Some("Stop") {
            event.action = Action::SomeTurnEnd;
        }
    },
    restate: None,
    tools: Tools {
        read_only: "Read ReadMediaFile Glob Grep FetchURL WebSearch ReadFile AskUserQuestion EnterPlanMode ExitPlanMode \
                    TodoList Skill TaskList",
        one_file: "Write Edit WriteFile StrReplaceFile",
        alone: "",
        delegating: "Agent AgentSwarm",
    },
    answer: |answer| match answer {
        Answer::Notice { text, .. } => text.to_owned(),
        Answer::Veto { .. } => hook_specific_output(answer, "deny"),
    },
    hears_after_calls: false,
    fork: None,
    layout: Layout {
        home_variable: Some(("KIMI_CODE_HOME", "")),
        home: ".kimi-code",
        sign: ".kimi",
        project_files: &[],
        user_file: "config.toml",
        events: "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure Stop StopFailure Interrupt \
                 SessionEnd",
        format: Format::Toml,
        server_file: |_, home| home.join("mcp.json"),
        next_steps: [Some("Kimi has no project settings, so its hooks apply in every project."), None],
    },
};
