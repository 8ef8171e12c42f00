//! Each agent's own payloads give the right timeline.

use serde_json::{Value, json};

use crate::support::{Project, Via, agent::hook, column, items, text, with_and_without_watcher};

with_and_without_watcher!(claude_code, codex, gemini_cli);

/// Plays back a recorded session. Before each hook, the disk gets what the real one had by then.
pub fn replay(project: &Project, agent: &str) {
    let path = format!("{}/tests/fixtures/payloads/{agent}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let recording = std::fs::read_to_string(path).unwrap();
    for line in recording.replace("/project", project.root.to_str().unwrap()).lines() {
        let recorded: Value = serde_json::from_str(line).unwrap();
        for name in items(&recorded["files"]).iter().map(text).filter(|name| !project.has(name)) {
            project.write(&name, format!("{name}\n"));
        }
        // The recording lists only the top level's names, so two changes have to be spelled out.
        let (payload, input) = (&recorded["payload"], &recorded["payload"]["tool_input"]);
        if matches!(payload["hook_event_name"].as_str(), Some("PostToolUse" | "AfterTool")) {
            if input["old_string"] == "one" {
                project.write("seed.txt", "two\n");
            } else if input["command"] == "echo > w.txt" {
                project.write("sub/w.txt", "\n");
            }
        }
        hook(project, agent, payload.to_string().as_bytes());
    }
}

pub fn recorded_project() -> Project {
    Project::with(&[("seed.txt", "one\n"), ("sub/keep.txt", "keep\n")])
}

/// Each step after the baseline, with the files that it owns.
fn timeline_of(agent: &str, via: Via) -> Vec<String> {
    let project = recorded_project();
    let _watcher = project.begin(via);
    replay(&project, agent);
    let describe = |row: &Value| {
        assert_eq!((&row["agent"], &row["prompt"]), (&json!(agent), &json!("MAIN go")), "{row}");
        let mut owned = project.changes(&text(&row["id"]));
        owned.retain(|change| !change.ends_with('*'));
        format!("{}: {}", text(&row["subject"]), owned.join(", "))
    };
    items(&project.json("list")).iter().rev().skip(1).map(describe).collect()
}

fn claude_code(via: Via) {
    let expected = [
        "[Write] a.txt: added a.txt",
        "[Bash] echo x > b.txt: added b.txt",
        "[Bash] echo x > c.txt; exit 3: added c.txt",
        "[Edit] seed.txt: modified seed.txt",
        "[Write] p1.txt: added p1.txt",
        "[Bash] sleep 1; echo > p2.txt: added p2.txt",
        "[Bash] echo > p3.txt: added p3.txt",
        "[Write] child.txt: added child.txt",
        "[Bash] sleep 2: added bg.txt",
    ];
    assert_eq!(timeline_of("claude", via), expected);
}

fn codex(via: Via) {
    let expected = [
        "[apply_patch] a.txt: added a.txt",
        "[Bash] echo x > b.txt: added b.txt",
        "[Bash] echo x > c.txt; exit 3: added c.txt",
        "[Bash] echo > p2.txt: added p2.txt",
        "[Bash] sleep 1; echo > p1.txt: added p1.txt",
        "[apply_patch] p3.txt: added p3.txt",
        "[Bash] echo > w.txt: added sub/w.txt",
        "[apply_patch] h.txt: added h.txt",
        "[Bash] sleep 2; echo > bg.txt: added bg.txt",
    ];
    assert_eq!(timeline_of("codex", via), expected);
}

fn gemini_cli(via: Via) {
    let expected = [
        "[write_file] a.txt: added a.txt",
        "[run_shell_command] echo x > b.txt: added b.txt",
        "[run_shell_command] echo x > c.txt; exit 3: added c.txt",
        "[replace] seed.txt: modified seed.txt",
        "[run_shell_command] echo > p2.txt: added p2.txt",
        "[run_shell_command] sleep 1; echo > p1.txt: added p1.txt",
        "[write_file] p3.txt: added p3.txt",
        "[write_file] p4.txt: added p4.txt",
        "[write_file] child.txt: added child.txt",
    ];
    assert_eq!(timeline_of("gemini", via), expected);
}

/// These were recorded in `clients`. Each call is carried out just before its after-event.
#[test]
fn copilot_kimi_and_opencode_with_a_failed_edit_and_a_subagent() {
    for agent in ["copilot", "kimi", "opencode"] {
        let project = Project::seeded();
        let before = project.disk();
        let recording =
            std::fs::read_to_string(format!("{}/tests/fixtures/payloads/{agent}.jsonl", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        for line in recording.replace("/project", project.root.to_str().unwrap()).lines() {
            let recorded: Value = serde_json::from_str(line).unwrap();
            let (arguments, payload) = (text(&recorded["arguments"]), &recorded["payload"]);
            let input =
                ["toolArgs", "tool_input", "input"].iter().find_map(|name| payload.get(name)).unwrap_or(&Value::Null);
            if arguments.ends_with("postToolUse")
                || payload["hook_event_name"] == "PostToolUse"
                || payload["event"] == "after-tool"
            {
                match (input["command"].as_str(), input["path"].as_str().or(input["filePath"].as_str())) {
                    (Some(command), _) => drop(project.sh(command)),
                    (_, Some(path)) if !path.ends_with("a.txt") => project.write(path, "hello\n"),
                    _ => {}
                }
            }
            hook(&project, &arguments, payload.to_string().as_bytes());
        }
        let subjects = project.subjects();
        let calls = Vec::from_iter(subjects[1..].iter().map(|subject| subject.split_once("] ").unwrap().1));
        assert_eq!(calls, ["new.txt", "sed -i s/one/two/ a.txt", "child.txt", "git clean -fdx"], "{agent}");
        project.run("undo --session latest");
        assert_eq!(project.disk(), before, "{agent}");
    }
}

/// These payloads follow the agents' documentation; they are not recordings.
#[test]
fn cursor_copilot_and_kimi() {
    let project = Project::seeded();
    let root = &project.root;
    let cursor = |event: &str| {
        let payload = json!({
            "hook_event_name": event, "conversation_id": "c", "generation_id": "g", "cursor_version": "2.0",
            "workspace_roots": [root], "tool_name": "Shell", "tool_input": {"command": "make"}, "tool_use_id": "1",
        });
        (String::new(), payload)
    };
    let copilot = |event: &str| {
        let arguments = json!({"path": "a.txt"}).to_string();
        (format!("copilot {event}"), json!({"sessionId": "p", "cwd": root, "toolName": "edit", "toolArgs": arguments}))
    };
    let kimi = |event: &str| {
        let payload = json!({
            "hook_event_name": event, "session_id": "k", "cwd": root, "tool_name": "Write",
            "tool_input": {"path": "a.txt"}, "tool_call_id": "1",
        });
        ("kimi".to_owned(), payload)
    };
    let calls = [
        (cursor("preToolUse"), cursor("postToolUse")),
        (copilot("preToolUse"), copilot("postToolUse")),
        (kimi("PreToolUse"), kimi("PostToolUse")),
    ];
    for (number, (before, after)) in calls.iter().enumerate() {
        hook(&project, &before.0, before.1.to_string().as_bytes());
        project.write("a.txt", number.to_string());
        hook(&project, &after.0, after.1.to_string().as_bytes());
    }
    let rows = project.json("list -n 3");
    assert_eq!(column(&rows, "agent"), ["kimi", "copilot", "cursor"]);
    assert_eq!(column(&rows, "subject"), ["[Write] a.txt", "[edit] a.txt", "[Shell] make"]);
    assert!(items(&rows).iter().all(|row| row["approximate"] == false));
}

#[test]
fn the_opencode_plugin_feeds_the_timeline() {
    if !crate::support::has_program("node") {
        return;
    }
    let project = Project::seeded();
    project.run("install opencode --no-watcher");
    project.sh(
        r#"cp .opencode/plugins/wipsnap.js ../plugin.mjs
        node --input-type=module -e '
          import { writeFileSync } from "node:fs";
          const hooks = await (await import("../plugin.mjs")).Wipsnap({ directory: process.cwd() });
          const call = { tool: "write", sessionID: "s", callID: "1" }, args = { filePath: "a.txt" };
          await hooks["chat.message"]({ sessionID: "s" }, { message: { id: "m" }, parts: [{ type: "text", text: "go" }] });
          await hooks["tool.execute.before"](call, { args });
          writeFileSync("a.txt", "two");
          await hooks["tool.execute.after"]({ ...call, args }, {});
        '"#,
    );
    let row = &project.json("list")[0];
    assert_eq!([&row["agent"], &row["subject"], &row["prompt"]], ["opencode", "[write] a.txt", "go"]);
}

/// Has `send` report a shell call that appends to a file, and a failed edit of that file before it.
fn timeline_from(
    agent: &str,
    send: impl Fn(&Project, bool, &str, Value) -> Value,
    [edit, shell]: [(&str, Value); 2],
) -> Value {
    let project = recorded_project();
    project.snapshot();
    let send = |is_before, (tool, input): &(&str, Value)| {
        hook(&project, agent, send(&project, is_before, tool, input.clone()).to_string().as_bytes())
    };
    send(true, &edit);
    send(true, &shell);
    project.write("seed.txt", "two\n");
    send(false, &shell);
    project.json("list")
}

#[test]
fn droid_and_cline() {
    let droid = |_: &Project, is_before, tool: &str, input| {
        let event = if is_before { "PreToolUse" } else { "PostToolUse" };
        json!({"hook_event_name": event, "session_id": "s", "tool_name": tool, "tool_input": input})
    };
    let rows = timeline_from(
        "droid",
        droid,
        [("Edit", json!({"file_path": "seed.txt"})), ("Execute", json!({"command": "make"}))],
    );
    assert_eq!(column(&rows, "subject"), ["[Execute] make", "Baseline"]);

    let cline = |project: &Project, is_before, tool: &str, input| {
        let event = if is_before { "tool_call" } else { "tool_result" };
        json!({"hookName": event, "taskId": "s", "workspaceRoots": [project.root], event: {"id": tool, "name": tool, "input": input}})
    };
    let calls = [("editor", json!({"path": "other"})), ("run_commands", json!({"commands": ["cd sub", "make"]}))];
    assert_eq!(
        column(&timeline_from("cline", cline, calls), "subject"),
        ["[run_commands] (cd sub); (make)", "Baseline"]
    );
}

#[test]
fn qwen_codes_tool_results_are_no_prompts() {
    let project = recorded_project();
    for prompt in ["go", ""] {
        let payload = json!({"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": prompt});
        hook(&project, "qwen", payload.to_string().as_bytes());
    }
    assert_eq!(column(&project.json("sessions")[0]["turns"], "prompt"), ["go"]);
}
