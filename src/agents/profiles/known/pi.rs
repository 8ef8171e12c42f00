//! Pi. It has no command hooks, so an extension speaks the neutral payload for it.

use crate::agents::profiles::profile::{Format, Layout, Profile, Tools, neutral_answer};

pub const PROFILE: Profile = Profile {
    name: "pi",
    recognizes: |_| false,
    runs_claude_hooks: false,
    workspace_variable: None,
    amend: |_, _| {},
    restate: None,
    tools: Tools { read_only: "read grep find ls", one_file: "write edit", alone: "", delegating: "" },
    answer: neutral_answer,
    hears_after_calls: true,
    fork: None,
    layout: Layout {
        home_variable: Some(("PI_CODING_AGENT_DIR", "")),
        home: ".pi/agent",
        sign: ".pi",
        project_files: &[".pi/extensions/wipsnap.js"],
        user_file: "extensions/wipsnap.js",
        events: "",
        format: Format::Plugin(include_str!("../install/pi.js")),
        server_file: |project, home| project.map_or(home.join("mcp.json"), |root| root.join(".pi/mcp.json")),
        next_steps: [Some("Pi loads a project's extensions only once you trust that project."), None],
    },
};
