//! Claude Code.

use crate::agents::profiles::{
    fork,
    profile::{Format, Layout, Profile, Tools, grouped_entry, hook_specific_output},
};

pub const PROFILE: Profile = Profile {
    name: "claude",
    // A payload that is nobody else's is taken for this one's.
    recognizes: |_| false,
    runs_claude_hooks: true,
    workspace_variable: Some("CLAUDE_PROJECT_DIR"),
    amend: |_, _| {},
    restate: None,
    tools: Tools {
        read_only: "Read Glob Grep WebFetch WebSearch ToolSearch TodoWrite TaskCreate TaskGet TaskUpdate TaskList \
                    AskUserQuestion EnterPlanMode ExitPlanMode",
        one_file: "Write Edit MultiEdit NotebookEdit",
        alone: "Write Edit MultiEdit NotebookEdit Bash",
        delegating: "Agent Task Workflow",
    },
    answer: |answer| hook_specific_output(answer, "ask"),
    hears_after_calls: true,
    fork: Some(fork::claude::fork),
    layout: Layout {
        home_variable: Some(("CLAUDE_CONFIG_DIR", "")),
        home: ".claude",
        sign: ".claude",
        // The local file also applies in subfolders and in worktrees, which the shared one does not.
        project_files: &[".claude/settings.local.json", ".claude/settings.json"],
        user_file: "settings.json",
        // `WorktreeCreate` must never be one: a hook there replaces the making of the worktree.
        events: "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure PostToolBatch SubagentStop \
                 Stop StopFailure Interrupt SessionEnd",
        format: Format::Json { entry: grouped_entry, needs_version: false },
        server_file: |project, home| match project {
            Some(root) => root.join(".mcp.json"),
            None if std::env::var_os("CLAUDE_CONFIG_DIR").is_some_and(|dir| !dir.is_empty()) => {
                home.join(".claude.json")
            }
            None => home.with_file_name(".claude.json"),
        },
        next_steps: [None, None],
    },
};
