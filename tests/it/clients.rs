//! The agents' real clients, offline, against a scripted model. Opt-in: docs/agents.md has the command.

use std::{
    io::Write,
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use serde_json::{Value, json};

use crate::support::{Project, Run, column, disk, http, items};

const COMMANDS: [&str; 4] =
    ["sed -i s/one/two/ a.txt", "echo x > failed.txt; exit 3", "cat a.txt", "git clean -fd -e '.*'"];

/// A streamed reply.
type Reply = Vec<Value>;

fn client(path: &str) -> PathBuf {
    let interfaces = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(interfaces.lines().count() <= 1, "run this in a network namespace that has only loopback");
    PathBuf::from(std::env::var_os("AGENT_CLIENTS").expect("AGENT_CLIENTS names a node_modules folder")).join(path)
}

/// Installs the hooks, runs the client against `replies`, and checks what every agent's timeline must show.
fn check(agent: &str, project: &Project, replies: Vec<Reply>, tools: [&str; 2], client: impl FnOnce(&str) -> Command) {
    project.run(&format!("install {agent}"));
    project.write("mine.txt", "never committed\n");
    let (listener, is_over) = (TcpListener::bind("127.0.0.1:0").unwrap(), AtomicBool::new(false));
    let address = listener.local_addr().unwrap();
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut replies = replies.into_iter();
            for stream in listener.incoming().flatten().take_while(|_| !is_over.load(Ordering::SeqCst)) {
                answer(stream, &mut replies);
            }
        });
        let ran = client(&format!("http://{address}")).current_dir(&project.root).env("SHELL", "/bin/bash").finish();
        is_over.store(true, Ordering::SeqCst);
        TcpStream::connect(address).unwrap();
        ran
    });
    ran.expect(0);

    let [write, shell] = tools;
    let expected = [COMMANDS[0], COMMANDS[1], COMMANDS[3]].map(|command| format!("[{shell}] {command}"));
    assert_eq!(project.subjects(), [&["Baseline".to_owned(), format!("[{write}] new.txt")], &expected[..]].concat());
    let rows = project.json("list -n 4");
    assert_eq!((column(&rows, "agent"), column(&rows, "prompt")), (vec![agent; 4], vec!["tidy up"; 4]));
    assert!(items(&rows).iter().all(|row| row["approximate"] == false));
    assert_eq!(project.changes("latest~2"), ["modified a.txt"]);
    assert_eq!(project.lost(), ["failed.txt", "mine.txt", "new.txt"]);
    project.run("restore latest");
    assert_eq!([project.read("mine.txt"), project.read("new.txt")], ["never committed\n", "hello\n"]);

    if agent != "gemini" {
        // Without its snapshots, the turn is rebuilt from the transcript that the client really wrote.
        let server = project.wipsnap("ui --no-open").env("WIPSNAP_HOME", project.sandbox.path("empty")).start();
        let url = server.wait_for_line("http://").replace("/?", "/sidebar?");
        crate::support::assert_contains!(http::get(&url).body, format!("[{write}] new.txt"));
    }
}

fn answer(mut stream: TcpStream, replies: &mut impl Iterator<Item = Reply>) {
    let (_, request) = http::read_message(&stream);
    // Clients also ask for titles and token counts. Only the conversation itself offers tools.
    let offers_tools = serde_json::from_str::<Value>(&request).is_ok_and(|request| request["tools"][0].is_object());
    let Some(reply) = offers_tools.then(|| replies.next()).flatten() else {
        return drop(stream.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"));
    };
    let name = |event: &Value| event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    let events: String = reply.iter().map(|event| format!("{}data: {event}\n\n", name(event))).collect();
    let _ = write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n{events}");
}

#[test]
#[ignore = "needs the real client"]
fn claude_code() {
    let project = Project::seeded();
    let reply = |number: usize, block: Value, delta: Value, reason: &str| {
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        let message =
            json!({"id": format!("msg_{number}"), "role": "assistant", "model": "m", "content": [], "usage": usage});
        vec![
            json!({"type": "message_start", "message": message}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
            json!({"type": "message_stop"}),
        ]
    };
    let write = ("Write", json!({"file_path": project.path("new.txt"), "content": "hello\n"}));
    let read = ("Read", json!({"file_path": project.path("a.txt")}));
    let calls = [write, read].into_iter().chain(COMMANDS.map(|command| ("Bash", json!({"command": command}))));
    let call = |(number, (name, input)): (usize, (&str, Value))| {
        let block = json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": name, "input": {}});
        reply(number, block, json!({"type": "input_json_delta", "partial_json": input.to_string()}), "tool_use")
    };
    let done =
        reply(99, json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": "Done."}), "end_turn");
    check("claude", &project, calls.enumerate().map(call).chain([done]).collect(), ["Write", "Bash"], |url| {
        let mut command = project.sandbox.command(client("@anthropic-ai/claude-code-linux-x64/claude"));
        command.args(["-p", "tidy up", "--permission-mode", "acceptEdits", "--allowedTools", "Bash,Write,Read"]);
        command.env("ANTHROPIC_BASE_URL", url).env("ANTHROPIC_API_KEY", "dummy");
        command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("DISABLE_AUTOUPDATER", "1");
        command
    });
}

#[test]
#[ignore = "needs the real client"]
fn codex() {
    let project = Project::seeded();
    let patch = "*** Begin Patch\n*** Add File: new.txt\n+hello\n*** End Patch\n";
    let write = json!({"type": "custom_tool_call", "call_id": "patch", "name": "apply_patch", "input": patch});
    let shell = |(number, command): (usize, &str)| {
        let arguments = json!({"cmd": command}).to_string();
        json!({
            "type": "function_call",
            "call_id": format!("c{number}"),
            "name": "exec_command",
            "arguments": arguments,
        })
    };
    let done = json!({
        "type": "message",
        "role": "assistant",
        "id": "m",
        "content": [{"type": "output_text", "text": "Done."}],
    });
    let reply = |item: Value| {
        let usage = json!({"input_tokens": 1, "output_tokens": 1, "total_tokens": 2});
        vec![
            json!({"type": "response.created", "response": {"id": "r"}}),
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": {"id": "r", "usage": usage}}),
        ]
    };
    let items = [write].into_iter().chain(COMMANDS.into_iter().enumerate().map(shell)).chain([done]);
    check("codex", &project, items.map(reply).collect(), ["apply_patch", "Bash"], |url| {
        let settings = format!(
            "model = 'gpt-5.5'\nmodel_provider = 'mock'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
             projects.'{}'.trust_level = 'trusted'\n\
             [model_providers.mock]\nname = 'mock'\nbase_url = '{url}/v1'\nenv_key = 'MOCK_KEY'\nwire_api = 'responses'\n",
            project.root.display()
        );
        disk::write(&project.sandbox.home().join(".codex/config.toml"), settings);
        let mut command = project.sandbox.command("node");
        command.arg(client("@openai/codex/bin/codex.js")).env("MOCK_KEY", "dummy");
        command.args(["exec", "--dangerously-bypass-hook-trust", "-s", "workspace-write", "tidy up"]);
        command
    });
}

#[test]
#[ignore = "needs the real client"]
fn gemini_cli() {
    let project = Project::seeded();
    let call = |name: &str, arguments: Value| json!({"functionCall": {"name": name, "args": arguments}});
    let write = call("write_file", json!({"file_path": "new.txt", "content": "hello\n"}));
    let read = call("read_file", json!({"file_path": "a.txt"}));
    let shell = COMMANDS.map(|command| call("run_shell_command", json!({"command": command})));
    let reply = |part: Value| {
        vec![json!({
            "candidates": [{"index": 0, "finishReason": "STOP", "content": {"role": "model", "parts": [part]}}],
        })]
    };
    let parts = [write, read].into_iter().chain(shell).chain([json!({"text": "Done."})]);
    check("gemini", &project, parts.map(reply).collect(), ["write_file", "run_shell_command"], |url| {
        let settings = json!({
            "security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false},
            "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        });
        disk::write(&project.sandbox.home().join(".gemini/settings.json"), settings.to_string());
        let mut command = project.sandbox.command("node");
        command.arg(client("@google/gemini-cli/bundle/gemini.js"));
        command.args(["-m", "gemini-2.5-flash", "--approval-mode", "yolo", "-p", "tidy up"]);
        command.env("GEMINI_API_KEY", "dummy").env("GOOGLE_GEMINI_BASE_URL", url);
        command.env("GEMINI_CLI_TRUST_WORKSPACE", "true").env("GEMINI_CLI_NO_RELAUNCH", "true");
        command
    });
}
