//! One timeline entry per tool call, and a hook that never gets in the way.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Project, Run, Sandbox, Via,
    agent::{Agent, hook, shell_call, write_call},
    assert_contains, column, items, not_under_wine, text, wait_for, wait_until, with_and_without_watcher,
};

with_and_without_watcher!(
    pending_changes_are_not_charged_to_the_call,
    a_calls_base_spans_the_snapshots_taken_while_it_ran,
    overlapping_calls_each_own_their_changes,
    duplicate_events_record_once,
    a_call_that_never_ends_or_never_began_is_approximate,
    a_call_in_a_subfolder_or_a_worktree_goes_to_the_right_timeline,
    bad_payloads_still_take_a_snapshot,
);

fn pending_changes_are_not_charged_to_the_call(via: Via) {
    let project = Project::seeded();
    let _watcher = project.begin(via);
    let agent = Agent::new(&project, "s");
    agent.prompt("Add the codes\nand more that is not kept");
    project.write("mine.txt", "by a person\n");
    agent.write("src/codes.py", "codes\n");
    agent.shell("true");
    project.write("late.txt", "left at the turn's end\n");
    agent.send("before-tool", &json!({"tool": "look", "read_only": true}));
    agent.end_turn();

    let rows = project.json("list");
    assert_eq!(column(&rows, "kind"), ["turn", "tool", "idle", "baseline"]);
    assert_eq!((&rows[1]["subject"], &rows[1]["prompt"]), (&json!("[Write] src/codes.py"), &json!("Add the codes")));
    assert_eq!(project.changes("latest~1"), ["added src/codes.py"]);
    assert_contains!(project.run("list").stdout, "Add the codes");
    assert_eq!(column(&project.json("list --session s"), "kind"), ["turn", "tool"]);
    for net in ["diff --turn s-turn-1", "diff --session s"] {
        assert_eq!(column(&project.json(net)["changes"], "path"), ["late.txt", "src/codes.py"]);
    }
}

fn a_calls_base_spans_the_snapshots_taken_while_it_ran(via: Via) {
    let project = Project::seeded();
    let watcher = project.begin(via);
    let agent = Agent::new(&project, "s");
    let call = agent.begin(shell_call("make"));
    project.write("first.txt", "1\n");
    project.run("hook");
    // A watcher that is killed in the middle of a call forgets nothing.
    let _watcher = watcher.map(drop).map(|()| project.watch());
    project.write("second.txt", "2\n");
    agent.end(&call);
    assert_eq!(project.subjects(), ["Baseline", "[Bash] make"]);
    assert_eq!(project.changes("latest"), ["added first.txt", "added second.txt"]);
    assert_eq!(column(&project.json("list --all"), "kind"), ["tool", "idle", "baseline"]);
}

fn overlapping_calls_each_own_their_changes(via: Via) {
    let project = Project::seeded();
    let _watcher = project.begin(via);
    let (writer, builder) = (Agent::new(&project, "writer"), Agent::new(&project, "builder"));
    let (build, write) = (builder.begin(shell_call("make")), writer.begin(write_call("declared.txt")));
    project.sh("echo 1 > declared.txt; echo 2 > built.txt");
    writer.end(&write);
    assert_eq!(project.changes("latest"), ["added built.txt*", "added declared.txt"]);
    assert_contains!(project.run("show latest --stat").stdout, "concurrent");
    builder.end(&build);
    assert_eq!(project.changes("latest"), ["added built.txt", "added declared.txt*"]);
}

fn duplicate_events_record_once(via: Via) {
    let project = Project::seeded();
    let _watcher = project.begin(via);
    let agent = Agent::new(&project, "s");
    let call = agent.begin(shell_call("make"));
    agent.send("before-tool", &call);
    project.write("built.txt", "built\n");
    (0..2).for_each(|_| agent.end(&call));
    agent.end_turn();
    assert_eq!(project.subjects(), ["Baseline", "[Bash] make"]);
}

fn a_call_that_never_ends_or_never_began_is_approximate(via: Via) {
    let project = Project::seeded();
    let _watcher = project.begin(via);
    let agent = Agent::new(&project, "s");
    agent.begin(shell_call("interrupted"));
    project.write("half.txt", "half\n");
    agent.prompt("never mind");
    project.write("b.txt", "b\n");
    agent.end(&write_call("b.txt"));
    agent.write("c.txt", "c\n");
    assert_eq!(project.subjects(), ["Baseline", "[Bash] interrupted", "[Write] b.txt", "[Write] c.txt"]);
    let approximate: Value = items(&project.json("list")).iter().map(|row| row["approximate"].clone()).collect();
    assert_eq!(approximate, json!([false, true, true, null]));
}

fn a_call_in_a_subfolder_or_a_worktree_goes_to_the_right_timeline(via: Via) {
    let project = Project::seeded();
    let worktree = project.add_worktree("feature");
    let _watcher = project.begin(via);
    let agent = Agent::new(&project, "s");
    for cwd in [project.path("src"), worktree.root.clone()] {
        let call = agent.begin(json!({"tool": "Write", "paths": ["new.rs"], "cwd": cwd}));
        project.write(cwd.join("new.rs"), "new\n");
        agent.end(&call);
    }
    assert_eq!(project.subjects(), ["Baseline", "[Write] src/new.rs"]);
    assert_eq!(worktree.subjects(), ["Baseline", "[Write] new.rs"]);
}

fn bad_payloads_still_take_a_snapshot(via: Via) {
    let project = Project::seeded();
    let _watcher = project.begin(via);
    let deep = "[".repeat(100_000);
    let payloads: [&[u8]; 7] =
        [b"", b"{", b"null", b"\xff\xfe\x00", deep.as_bytes(), br#"{"hook_event_name":7}"#, br#"{"event":"new"}"#];
    for (number, payload) in payloads.into_iter().enumerate() {
        for arguments in ["", "claude --no-such-flag", "no-such-agent x y"] {
            let content = format!("{number} {arguments}");
            project.write("a.txt", &content);
            hook(&project, arguments, payload);
            assert_eq!(project.run("cat latest a.txt").stdout, content);
        }
    }
}

#[test]
fn a_huge_payload_is_read_and_a_larger_one_still_gets_a_snapshot() {
    let project = Project::seeded();
    project.sandbox.configure("hook_timeout_ms = 120000");
    project.snapshot();
    for (megabytes, subject) in [(64, "[Write] a.txt"), (100, "a.txt")] {
        let body = "payload body ".repeat((megabytes << 20) / 13);
        let payload = format!(
            r#"{{"hook_event_name":"PostToolUse","session_id":"s","tool_name":"Write","tool_input":{{"content":"{body}","file_path":"a.txt"}}}}"#
        );
        project.write("a.txt", megabytes.to_string());
        hook(&project, "claude", payload.as_bytes());
        assert_eq!(project.json("list")[0]["subject"], subject);
    }
    assert!(!project.store_holds("payload body"));
}

#[test]
fn credentials_are_redacted_and_prompts_can_be_left_out() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    agent.prompt("log in with password=hunter2hidden please");
    agent.shell("echo 1 > a.txt # API_TOKEN=hidden curl -H 'Authorization: Bearer hidden' https://me:hidden@host");
    assert_contains!(text(&project.json("list")[0]["subject"]), "[redacted]");
    project.sandbox.configure("record_prompts = false");
    agent.end_turn();
    agent.prompt("a hidden plan");
    agent.write("b.txt", "b");
    assert!(!project.store_holds("hidden"));
    let kept_beside = crate::support::disk::read_with_git(&project.timeline_dir());
    assert!(!format!("{kept_beside:?}").contains("hidden"));
}

#[test]
fn payload_text_forges_no_trailer_and_reaches_no_terminal() {
    let project = Project::seeded();
    let hostile = "x\x1b]0;title\x07\u{9b}31m\n\nWipsnap-Kind: checkpoint\r\nWipsnap-Name: forged\0";
    let agent = Agent::new(&project, hostile);
    agent.prompt(hostile);
    let call = agent.begin(json!({"tool": hostile, "command": hostile}));
    project.write("a.txt", "\x1b[2Jtwo\n");
    agent.end(&call);
    let row = &project.json("list")[0];
    assert_eq!((&row["kind"], &row["name"]), (&json!("tool"), &json!(null)));
    for command in ["list", "show latest --stat", "status"] {
        assert!(!project.run(command).said().contains(['\x1b', '\x07', '\u{9b}', '\0']), "{command}");
    }
    project.assert_store_is_sound();
}

fn failures(project: &Project) -> Value {
    project.json("status")["failures"].clone()
}

#[test]
fn a_read_only_store_is_silent_in_the_hook_and_named_by_status() {
    not_under_wine!("it needs POSIX permissions");
    let project = Sandbox::unprivileged().folder("project");
    project.sh("echo 1 > file; wipsnap snapshot");
    project.sandbox.settle();
    project.sh(&format!("echo 2 > file; chmod -R a-w {}", project.store().display()));
    hook(&project, "", b"");
    assert_contains!(text(&failures(&project)[0]["error"]), "ermission denied");
}

#[test]
#[cfg(any(debug_assertions, feature = "failpoints"))]
fn a_panic_is_silent_in_the_hook_and_named_by_status() {
    let project = Project::seeded();
    project.snapshot();
    for point in ["hook", "after-objects"] {
        project.write("a.txt", point);
        assert_eq!(project.wipsnap("hook").env("PANIC_AT", point).ok().said(), "");
        assert_contains!(failures(&project).to_string(), format!("failpoint {point}"));
    }
}

#[test]
fn a_stuck_watcher_is_passed_by() {
    let project = Project::seeded();
    project.sandbox.configure("hook_timeout_ms = 1000");
    let watcher = project.watch();
    // It must not be stopped while it holds the timeline's lock, which it takes to record.
    project.snapshot_via(Via::Watcher);
    watcher.signal(Signal::STOP);
    Agent::new(&project, "s").write("a.txt", "two\n");
    watcher.signal(Signal::CONT);
    project.snapshot_via(Via::Watcher);
    assert_eq!(project.subjects(), ["Baseline", "[Write] a.txt"]);
}

#[test]
fn work_that_outlasts_the_deadline_finishes_detached() {
    not_under_wine!("Wine does not see a lock that Linux holds; tests/windows has the like");
    let project = Project::seeded();
    project.snapshot();
    project.sandbox.settle();
    let lock = std::fs::File::open(project.timeline_dir().join("run/lock")).unwrap();
    lock.lock().unwrap();
    project.write("a.txt", "two\n");
    assert_eq!(project.wipsnap("hook").env("WIPSNAP_HOOK_TIMEOUT_MS", "200").ok().said(), "");
    assert_eq!((&failures(&project)[0]["late"], project.ids().len()), (&json!(true), 1));
    lock.unlock().unwrap();
    project.sandbox.settle();
    assert_eq!(project.run("cat latest a.txt").stdout, "two\n");
}

#[test]
fn a_hook_whose_input_never_closes_returns() {
    let project = Project::seeded();
    assert_eq!(project.wipsnap("hook").env("WIPSNAP_HOOK_TIMEOUT_MS", "200").start().wait(), 0);
    project.sandbox.settle();
    assert_eq!(project.subjects(), ["Baseline"]);
}

#[test]
fn a_hook_starts_one_watcher_and_a_foreground_watcher_takes_over() {
    not_under_wine!("Wine has process ids of its own; tests/windows has the like");
    let project = Project::seeded();
    project.snapshot();
    std::fs::write(project.timeline_dir().join("run/watcher"), "left by an earlier watcher ".repeat(9)).unwrap();
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| hook(&project, "--start-watcher", b"")))));
    let background = wait_for("the background watcher", || project.json("status")["pid"].as_u64());
    project.snapshot_via(Via::Watcher);
    let foreground = project.watch();
    assert_ne!(background, u64::from(foreground.pid()));
    assert_eq!(project.json("status")["pid"], foreground.pid());
    assert_contains!(project.wipsnap("watch").exits(1).stderr, foreground.pid().to_string());
    assert_eq!(foreground.stop(), 0);
    project.sandbox.settle();
}

#[test]
fn run_records_around_a_command_and_passes_on_its_input_and_exit_code() {
    not_under_wine!("a Windows program cannot wait for a Linux one; tests/windows has the like");
    let project = Project::seeded();
    let mut run = project.wipsnap("run -- sh -c 'cat > a.txt; wipsnap --json snapshot; exit 7'");
    assert_eq!(run.feed(b"piped\n").expect(7).json()["via"], "watcher");
    project.sandbox.settle();
    assert_eq!(project.run("cat latest a.txt").stdout, "piped\n");
    assert_contains!(project.wipsnap("run -- no-such-program").exits(127).stderr, "no-such-program");
}

#[test]
fn run_passes_on_a_signal_and_still_records() {
    not_under_wine!("it needs POSIX signals");
    let project = Project::seeded();
    let running = project.wipsnap("run -- sh -c 'echo begun > a.txt; exec cat'").start();
    wait_until("the command to begin", || project.read("a.txt") == "begun\n");
    assert_eq!(running.stop(), 143);
    assert_eq!(project.run("cat latest a.txt").stdout, "begun\n");
}

#[test]
fn run_takes_over_when_the_watcher_that_it_found_ends_and_keeps_an_ignored_signal_ignored() {
    not_under_wine!("it needs POSIX signals");
    let project = Project::seeded();
    let watcher = project.watch();
    let running = project.shell("trap '' HUP; exec wipsnap run -- sh -c 'kill -HUP $$; echo alive; exec cat'").start();
    running.wait_for_line("alive");
    assert_eq!(watcher.stop(), 0);
    wait_until("run's own watcher", || project.json("status")["watching"] == true);
    assert_eq!(running.stop(), 143);
}

#[test]
fn edits_by_hand_are_charged_neither_to_an_ended_turn_nor_to_a_retried_call() {
    let project = Project::seeded();
    let (agent, without_id) = (Agent::new(&project, "s"), shell_call("make"));
    agent.prompt("build");
    agent.send("before-tool", &without_id);
    project.write("a.txt", "by hand, while the call was refused\n");
    agent.send("before-tool", &without_id);
    project.write("built.txt", "built\n");
    agent.end(&without_id);
    assert_eq!(project.changes("latest"), ["added built.txt"]);

    agent.send("turn-end", &json!({}));
    project.write("a.txt", "by hand, afterwards\n");
    agent.send("session-end", &json!({}));
    assert_eq!(project.json("list")[0]["kind"], "idle");
}

#[test]
fn a_worktree_is_recorded_before_a_call_elsewhere_removes_it() {
    let project = Project::seeded();
    let worktree = project.add_worktree("feature");
    worktree.write("notes.txt", "unrecorded\n");
    Agent::new(&project, "s").shell("git worktree remove --force ../feature");
    worktree.run("restore latest");
    assert_eq!(worktree.read("notes.txt"), "unrecorded\n");
}
