//! The agents' real clients, offline, against a scripted model. Opt-in: docs/agents.md has the command.

mod drivers;
mod model;
mod rewinding;

use std::{path::Path, process::Command};

use base64::prelude::*;
use serde_json::json;

use self::{
    drivers::{CLAUDE, CLINE, CODEX, COPILOT, Client, DROID, GEMINI, KIMI, OPENCODE, PI, QWEN},
    model::{Call, PROMPT, Script},
};
use crate::support::{Finished, Project, Run, assert_contains, column, disk, http, items, text};

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging");
const LOSS_NOTICE: &str = "discarded uncommitted work";

fn start(client: &Client, project: &Project, url: &str) -> Command {
    let mut command = (client.start)(project, url);
    command.current_dir(&project.root).env("PWD", &project.root).env("SHELL", "/bin/bash");
    command
}

/// Runs one turn, and returns the last thing that the model was sent.
fn converse(client: &Client, project: &Project, script: Script, options: &[&str]) -> String {
    let run = |url: &str| eprintln!("{}", start(client, project, url).args(client.prompting).args(options).ok().said());
    model::serve(client.protocol, script, run).into_iter().rfind(|request| request.contains(PROMPT)).unwrap()
}

/// A project with uncommitted work, for which the client has its settings.
fn prepared(client: &Client) -> Project {
    let project = Project::seeded();
    project.write("mine.txt", "never committed\n");
    (client.start)(&project, "MODEL_URL");
    project
}

/// With `RECORD_PAYLOADS=FOLDER`, what the hooks are given is kept there.
fn record_payloads(project: &Project, agent: &str) {
    if let Ok(folder) = std::env::var("RECORD_PAYLOADS") {
        let wrapper = format!(
            "#!/bin/sh\n[ \"$1\" = hook ] || exec \"$0.real\" \"$@\"\npayload=$(cat)\n\
             printf '%s\\t%s\\n' \"$*\" \"$payload\" >> '{folder}/{agent}'\nprintf %s \"$payload\" | \"$0.real\" \"$@\"\n"
        );
        project.sh("mv ../bin/wipsnap ../bin/wipsnap.real");
        project.write("../bin/wipsnap", wrapper);
        project.sh("chmod +x ../bin/wipsnap");
    }
}

fn check(client: &Client) {
    let (project, Client { agent, write, shell, .. }) = (prepared(client), client);
    record_payloads(&project, agent);
    project.run(&format!("install {agent} --user --guard --mcp"));
    let (began, home) = (project.disk(), project.sandbox.home());
    let mut calls = vec![
        write(&project.path("new.txt")),
        (client.failing_edit)(&project.path("a.txt")),
        shell("echo two >> a.txt"),
    ];
    calls.extend((client.delegate)());
    let wipe = shell(&format!("find {} -delete", home.display()));
    // A refusal ends all of Cline's task.
    let refusal_ends_it = *agent == "cline";
    if refusal_ends_it {
        let script = Script { main: [wipe, shell("touch went-on")].into(), ..Script::default() };
        converse(client, &project, script, &[]);
    } else {
        calls.push(wipe);
    }
    calls.push(shell("git clean -fdx"));
    let subagent = std::iter::once(write(&project.path("child.txt"))).chain((client.finish_task)()).collect();
    let mut heard = converse(client, &project, Script { main: calls.into(), subagent }, &[]);

    let rows = project.json("list");
    let steps = items(&rows).iter().rev().skip(1);
    let describe = |row: &serde_json::Value| {
        format!(
            "{}: {}",
            text(&row["subject"]).split_once("] ").unwrap_or_default().1,
            project.changes(&text(&row["id"])).join(", ")
        )
    };
    let with_subagent = [
        "new.txt: added new.txt",
        "echo two >> a.txt: modified a.txt",
        "child.txt: added child.txt",
        "git clean -fdx: deleted child.txt, deleted mine.txt, deleted new.txt",
    ];
    let without = [with_subagent[0], with_subagent[1], "git clean -fdx: deleted mine.txt, deleted new.txt"];
    let expected = if (client.delegate)().is_empty() { without.as_slice() } else { &with_subagent };
    assert_eq!(Vec::from_iter(steps.clone().map(describe)), expected, "{rows:#}");
    assert!(
        steps
            .clone()
            .all(|row| row["agent"] == *agent && row["approximate"] == false && row["session"] == rows[0]["session"]),
        "{rows:#}"
    );
    // These two tell of no prompt when they run by themselves.
    assert_eq!(rows[0]["prompt"], json!((!["droid", "cline"].contains(agent)).then_some(PROMPT)));
    assert!(home.join(".gitconfig").exists(), "the guard did not hold");
    assert!(refusal_ends_it || heard.contains("would destroy wipsnap's own copies"));
    if *agent == "kimi" {
        heard = converse(client, &project, Script::default(), &["--continue"]);
    }
    assert_eq!(heard.matches(LOSS_NOTICE).count(), 1);
    // These offer MCP tools only once the model searches for them.
    assert!(
        ["claude", "codex", "droid", "pi", "qwen"].contains(agent)
            || heard.contains("Brings back lost work byte for byte"),
        "no MCP tools"
    );

    project.run(&format!("undo --session {}", text(&rows[0]["session"])));
    assert!(project.disk() == began);
    if ["claude", "codex"].contains(agent) {
        assert_contains!(rebuilt_sidebar(&project), "] new.txt");
    }
}

/// A script destroys a folder in the home directory that no command names.
fn check_everywhere(client: &Client) {
    let project = prepared(client);
    project.write("../home/docs/thesis.txt", "the only copy\n");
    project.write("tidy.py", "import os, shutil\nshutil.rmtree(os.path.expanduser('~/docs'))\n");
    project.run(&format!("install {} --user", client.agent));
    let calls = ["echo two >> a.txt", "python3 tidy.py", "echo three >> a.txt"].map(client.shell);
    model::serve(client.protocol, Script { main: calls.into(), ..Script::default() }, |url| {
        let mut inner = start(client, &project, url);
        inner.args(client.prompting);
        if client.agent == "codex" {
            inner.arg("--add-dir").arg(project.sandbox.home());
        }
        let mut run = project.wipsnap("run --everywhere --");
        run.arg(inner.get_program()).args(inner.get_args());
        eprintln!("{}", run.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))).ok().said());
    });

    let rows = project.json("list");
    let calls = items(&rows).iter().filter(|row| row["agent"] == client.agent);
    let changes = Vec::from_iter(calls.map(|row| project.changes(&text(&row["id"])).join(", ")));
    let deleted = format!("deleted {}/docs/thesis.txt", project.sandbox.home().display());
    assert_eq!(changes, ["modified a.txt", &deleted, "modified a.txt"], "{rows:#}");
    assert_eq!(items(&rows).len(), 4, "{rows:#}");
    project.run("recover");
    assert_eq!(project.read("../home/docs/thesis.txt"), "the only copy\n");
}

/// What the viewer makes of the transcripts that a client really wrote, when it has no snapshots.
fn rebuilt_sidebar(project: &Project) -> String {
    let server = project.wipsnap("ui --no-open").env("WIPSNAP_HOME", project.sandbox.path("empty")).start();
    let now = http::get(&server.wait_for_line("http://").replace("/?", "/now?")).body;
    text(&serde_json::from_str::<serde_json::Value>(&now).unwrap()["pieces"][0])
}

/// A prompt with an image, from a session that works in a worktree of the project's.
fn check_image_in_worktree(client: &Client, talk: fn(&mut Command, &Path) -> Finished) {
    let project = prepared(client);
    let worktree = Project::new(project.sandbox.clone(), project.path(".claude/worktrees/side"));
    let starts_in = if client.agent == "claude" { &project } else { &worktree };
    if starts_in.root == worktree.root {
        project.git("worktree add -q .claude/worktrees/side");
    }
    let image = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/viewer.png"));
    let script = Script { main: [(client.write)(&worktree.path("new.txt"))].into(), ..Script::default() };
    model::serve(client.protocol, script, |url| _ = talk(&mut start(client, starts_in, url), image).expect(0));
    assert!(worktree.has("new.txt"));
    let sidebar = rebuilt_sidebar(&worktree);
    assert_contains!(sidebar, "] new.txt");
    assert_contains!(sidebar, format!(">{PROMPT} <span"));
    assert!(!rebuilt_sidebar(&project).contains("new.txt"));
}

/// The client installs the plugin beside `install`'s own hooks, loses a file, and recovers it through MCP.
fn check_plugin(client: &Client, installing: &[&[&str]], recover: &'static str) {
    let project = prepared(client);
    project.run(&format!("install {} --user", client.agent));
    for arguments in installing {
        start(client, &project, "http://127.0.0.1:1").args(*arguments).feed(b"y\ny\n").expect(0);
    }
    let calls: [Call; 2] = [(client.shell)("git clean -fdx"), (recover, json!({"directory": project.root}))];
    let heard = converse(client, &project, Script { main: calls.into(), ..Script::default() }, &[]);
    assert!(project.has("mine.txt"), "{}", &heard[heard.len().saturating_sub(3000)..]);
    assert_eq!(heard.matches(LOSS_NOTICE).count(), 1);
    let rows = project.json("list");
    assert_eq!(column(&rows, "subject").iter().filter(|subject| subject.contains("git clean")).count(), 1);
    assert!(column(&rows, "agent").iter().all(|agent| [client.agent, "(null)"].contains(agent)), "{rows:#}");

    // The plugin's hooks record by themselves too.
    project.run(&format!("uninstall {} --user", client.agent));
    converse(
        client,
        &project,
        Script { main: [(client.shell)("echo x > by-plugin")].into(), ..Script::default() },
        &[],
    );
    assert_eq!(project.json("list")[0]["agent"], client.agent);
    assert_eq!(disk::names(&project.disk()), ["a.txt", "by-plugin", "mine.txt", "src/lib.rs"]);
}

macro_rules! opt_in {
    ($($name:ident: $body:expr;)*) => {$(
        #[test]
        #[ignore = "needs the real client"]
        fn $name() {
            $body
        }
    )*};
}

opt_in! {
    claude_code: check(&CLAUDE);
    codex: check(&CODEX);
    gemini_cli: check(&GEMINI);
    copilot_cli: check(&COPILOT);
    kimi: check(&KIMI);
    opencode: check(&OPENCODE);
    qwen_code: check(&QWEN);
    droid: check(&DROID);
    pi: check(&PI);
    cline: check(&CLINE);
    claude_code_everywhere: check_everywhere(&CLAUDE);
    codex_everywhere: check_everywhere(&CODEX);
    claude_code_rewinds: rewinding::check(&CLAUDE);
    codex_rewinds: rewinding::check(&CODEX);
    gemini_cli_rewinds: rewinding::check(&GEMINI);
    copilot_cli_rewinds: rewinding::check(&COPILOT);
    opencode_rewinds: rewinding::check(&OPENCODE);
    claude_code_image_in_worktree: check_image_in_worktree(&CLAUDE, |claude, image| {
        let data = BASE64_STANDARD.encode(std::fs::read(image).unwrap());
        let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}});
        let message = json!({"role": "user", "content": [image, {"type": "text", "text": PROMPT}]});
        claude.args(["--worktree", "side", "-p", "--verbose", "--permission-mode", "acceptEdits"]);
        claude.args(["--input-format", "stream-json", "--output-format", "stream-json"]);
        claude.feed(format!("{}\n", json!({"type": "user", "message": message})).as_bytes())
    });
    codex_image_in_worktree: check_image_in_worktree(&CODEX, |codex, image| {
        codex.args(CODEX.prompting).arg("--image").arg(image).finish()
    });
    claude_code_plugin: check_plugin(
        &CLAUDE,
        &[&["plugin", "marketplace", "add", PACKAGING], &["plugin", "install", "wipsnap@wipsnap"]],
        "mcp__plugin_wipsnap_wipsnap__recover",
    );
    codex_plugin: check_plugin(
        &CODEX,
        &[&["plugin", "marketplace", "add", PACKAGING], &["plugin", "add", "wipsnap@wipsnap"]],
        "mcp__wipsnap.recover",
    );
    gemini_extension: check_plugin(
        &GEMINI,
        &[&["extensions", "install", "--consent", &format!("{PACKAGING}/gemini-extension")]],
        "mcp_wipsnap_recover",
    );
}
