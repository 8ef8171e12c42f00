//! Cline's command line.

use serde_json::{Value, json};

use crate::agents::profiles::{
    payload::Fields,
    profile::{Answer, Format, Layout, Profile, Tools},
};

pub const PROFILE: Profile = Profile {
    name: "cline",
    recognizes: |fields| fields.has("hookName") && fields.has("taskId"),
    runs_claude_hooks: false,
    workspace_variable: None,
    amend: |_, _| {},
    restate: Some(restate),
    tools: Tools {
        read_only: "read_files search_codebase fetch_web_content ask_question skills submit_and_exit",
        one_file: "editor",
        alone: "",
        delegating: "spawn_agent",
    },
    answer: |answer| match answer {
        Answer::Notice { text, .. } => json!({"context": text}).to_string(),
        Answer::Veto { reason } => json!({"cancel": true, "errorMessage": reason}).to_string(),
    },
    hears_after_calls: true,
    fork: None,
    layout: Layout {
        home_variable: Some(("CLINE_DIR", "")),
        home: ".cline",
        sign: ".clinerules",
        project_files: &[".cline/hooks/PreToolUse.sh"],
        user_file: "hooks/PreToolUse.sh",
        // Its hook for prompts misses the first, and takes its own reminders for others.
        events: "PreToolUse PostToolUse TaskStart TaskComplete TaskCancel TaskError",
        format: Format::Scripts,
        server_file: |_, home| home.join("data/settings/cline_mcp_settings.json"),
        next_steps: [None, None],
    },
};

fn restate(fields: &Fields) -> Option<Value> {
    let event = match fields.text(&["hookName"])?.as_str() {
        "tool_call" => "before-tool",
        "tool_result" => "after-tool",
        "agent_end" | "agent_abort" | "agent_error" => "turn-end",
        // Cline does not wait for this one, so it may come in the middle of a call.
        _ => "start",
    };
    let call = fields.raw(&["tool_call", "tool_result"]).and_then(Fields::parse).unwrap_or_default();
    let input: Value = call.raw(&["input"]).and_then(|input| serde_json::from_str(input).ok()).unwrap_or_default();
    let commands = Vec::from_iter(input["commands"].as_array().into_iter().flatten().filter_map(Value::as_str));
    let command = match commands.as_slice() {
        [] => input["commands"].as_str().map(str::to_owned),
        [only] => Some((*only).to_owned()),
        // Each starts where the first did.
        several => Some(Vec::from_iter(several.iter().map(|command| format!("({command})"))).join("; ")),
    };
    let roots: Value = serde_json::from_str(fields.raw(&["workspaceRoots"])?).ok()?;
    Some(json!({
        "event": event,
        "cwd": roots[0],
        "session": fields.text(&["taskId"]),
        "call": call.text(&["id"]),
        "tool": call.text(&["name"]),
        "command": command,
        "input": input,
    }))
}
