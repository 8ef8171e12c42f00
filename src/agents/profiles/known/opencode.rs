//! OpenCode. It has no command hooks, so a plugin speaks the neutral payload for it.

use crate::agents::profiles::{
    fork,
    profile::{Format, Layout, Profile, Tools, neutral_answer},
};

const PROJECT_FILE: &str = ".opencode/plugins/wipsnap.js";
const USER_FILE: &str = "plugins/wipsnap.js";

pub const PROFILE: Profile = Profile {
    name: "opencode",
    recognizes: |_| false,
    runs_claude_hooks: false,
    workspace_variable: None,
    amend: |_, _| {},
    restate: None,
    tools: Tools {
        read_only: "read lsp glob grep webfetch websearch todowrite question skill",
        one_file: "write edit",
        alone: "",
        delegating: "task",
    },
    answer: neutral_answer,
    hears_after_calls: true,
    fork: Some(fork::opencode::fork),
    layout: Layout {
        home_variable: Some(("XDG_CONFIG_HOME", "opencode")),
        home: ".config/opencode",
        sign: ".opencode",
        project_files: &[PROJECT_FILE],
        user_file: USER_FILE,
        events: "",
        format: Format::Plugin(include_str!("../install/opencode.js")),
        server_file: |project, home| project.map_or(home.join(USER_FILE), |root| root.join(PROJECT_FILE)),
        next_steps: [None, None],
    },
};
