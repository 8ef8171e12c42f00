//! Going back to before a prompt, and what else speaks of prompts. A plain copy of the disk and real git are the judges.

use serde_json::json;

use crate::support::{
    Project, Run, Via, agent::Agent, assert_contains, column, items, not_under_wine, text, with_and_without_watcher,
};

with_and_without_watcher!(code_and_data_go_back_and_other_peoples_edits_stay, a_paused_project_records_nothing);

const IGNORED: &str = "dev.db\n.env\nnode_modules/\n";

fn turn(agent: &Agent, prompt: &str, scripts: &[&str]) {
    agent.prompt(prompt);
    scripts.iter().for_each(|script| agent.shell(script));
    agent.end_turn();
}

fn project_with_data() -> Project {
    let project = Project::with(&[(".gitignore", IGNORED), ("code", "one\n"), ("gone", "committed\n")]);
    project.sh("seq 50 > dev.db; echo KEY=1 > .env; mkdir node_modules; echo tool > node_modules/made");
    project
}

fn code_and_data_go_back_and_other_peoples_edits_stay(via: Via) {
    let project = project_with_data();
    let (_watcher, agent) = (project.begin(via), Agent::new(&project, "s"));
    turn(&agent, "first", &["echo two >> code"]);
    turn(&agent, "only a question", &[]);
    project.write("mine", "by hand\n");
    let before = project.disk();
    turn(&agent, "third", &["echo three >> code; seq 9 > dev.db", "rm gone; echo KEY=2 > .env; git commit -qam kept"]);
    project.write("later", "by hand\n");
    turn(&agent, "fourth", &["echo new > new"]);
    let (after, head) = (project.disk(), project.git("rev-parse HEAD"));

    project.run("rewind 3 --files-only --dry-run");
    assert!(project.disk() == after);
    let reply = project.json("rewind 3 --files-only");
    assert_eq!((&reply["prompt"], column(&reply["commits"], "subject")), (&json!("third"), vec!["kept"]));
    assert_eq!(project.json("rewind 3 --files-only")["id"], json!(null));
    assert_eq!((project.read("later").as_str(), project.git("rev-parse HEAD")), ("by hand\n", head));
    project.run("undo");
    assert!(project.disk() == after);
    project.sh("wipsnap rewind 3 --files-only; rm later");
    assert!(project.disk() == before);
}

#[test]
fn a_worktree_has_that_moment_and_nothing_changes_here() {
    not_under_wine!("Linux's git cannot use a worktree that Windows' git has made; tests/windows has the like");
    let project = project_with_data();
    project.sh("git add -f node_modules/made; mkdir .venv; touch .venv/pyvenv.cfg; git commit -qm vendored");
    let agent = Agent::new(&project, "s");
    turn(&agent, "first", &["echo two >> code; rm gone; echo draft > draft"]);
    let (head, status) = (project.git("rev-parse HEAD"), project.git("status --porcelain -uno"));
    let mut before = project.disk();
    turn(&agent, "second", &["seq 9 > dev.db; rm .env draft; git commit -qam later"]);
    let after = project.disk();

    let reply = project.json("rewind --files-only --worktree ../try");
    let side = Project::new(project.sandbox.clone(), project.sandbox.path("try"));
    before.retain(|path, _| !path.starts_with(b".venv"));
    assert!(side.disk() == before && project.disk() == after);
    assert_eq!((side.git("rev-parse HEAD"), side.git("status --porcelain -uno")), (head, status));
    assert_eq!(side.git("branch --show-current"), "rewind-try\n");
    assert_eq!(reply["worktree"]["to_install"], json!([".venv"]));
    project.wipsnap("rewind --files-only --worktree ../try").exits(1);
    assert_eq!(project.json("rewind --files-only --worktree ../other/try")["worktree"]["branch"], "rewind-try-2");
}

#[test]
fn the_files_go_back_when_the_conversation_cannot() {
    for agent in ["loop", "claude"] {
        let project = Project::seeded();
        project.write("../transcript.jsonl", "no rows\n");
        let hook = |mut payload: serde_json::Value| {
            payload["agent"] = agent.into();
            payload["transcript_path"] = json!(project.path("../transcript.jsonl"));
            project.wipsnap("hook").feed(payload.to_string().as_bytes()).expect(0);
        };
        hook(json!({"event": "prompt", "prompt": "go"}));
        hook(json!({"event": "before-tool", "call": "c"}));
        project.write("new", "by the agent\n");
        hook(json!({"event": "after-tool", "call": "c"}));
        assert_contains!(project.wipsnap("rewind").exits(3).stderr, "the conversation cannot go back");
        assert!(!project.has("new"));
    }
}

#[test]
fn what_may_not_have_gone_back_is_said() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    turn(&agent, "first", &["echo 1 > one", "echo 2 > two", "echo 3 > three"]);
    project.sh("echo by hand > three");
    assert_contains!(project.wipsnap("rewind 1").exits(3).stderr, "stays as it is too");
    assert!(project.has("one"));
    agent.prompt("second");
    agent.begin(crate::support::agent::shell_call("./long"));
    assert_contains!(project.wipsnap("rewind 2 --files-only").exits(3).stderr, "has not been seen to end");
    project.run("prune --keep 2");
    assert_contains!(project.wipsnap("rewind 1 --files-only").exits(3).stderr, "have been pruned");
}

#[test]
fn a_short_number_is_a_prompt_and_never_the_start_of_an_id() {
    let project = Project::seeded();
    for (id, file) in [("3abc", "first"), ("9def", ""), ("7aaa", "third")] {
        let hook = |event: &str| {
            let payload = json!({"event": event, "session": "s", "turn": id, "prompt": format!("make {file}")});
            project.wipsnap("hook").feed(payload.to_string().as_bytes()).expect(0);
        };
        hook("prompt");
        project.sh(&format!("test -z '{file}' || echo text > '{file}'"));
        hook("turn-end");
    }
    assert_eq!(
        Vec::from_iter(items(&project.json("sessions")[0]["turns"]).iter().map(|it| it["number"].clone())),
        [1, 2, 3]
    );
    assert_contains!(project.run("list").stdout, "» 3. make third");
    assert_eq!(column(&project.json("show --turn 3")["changes"], "path"), ["third"]);
    assert_contains!(project.run("undo --turn 3").stdout, "» 3. make third");
    assert_eq!((project.has("first"), project.has("third")), (true, false));
    ["2", "4", "3ab"].iter().for_each(|word| _ = project.wipsnap(&format!("undo --turn {word}")).exits(1));
}

#[test]
fn a_commit_is_a_row_and_hides_no_loss() {
    let project = Project::seeded();
    project.sh("seq 40 > draft; wipsnap snapshot; echo by hand >> a.txt; wipsnap hook </dev/null");
    assert_contains!(project.run("list -1").stdout, "by you or a program");
    let agent = Agent::new(&project, "s");
    agent.shell("git commit -qam 'Say more'; git commit -q --allow-empty -m Again; rm draft");
    agent.shell("git switch -q --detach HEAD~");
    let rows = project.json("list");
    assert_eq!(
        format!("{}\n{}\n", text(&rows[0]["commit"]), text(&rows[1]["commit"])),
        project.git("log -2 --format=%H main")
    );
    assert!(text(&rows[1]["subject"]).ends_with(": Say more") && rows[2]["loss"] == true);
    assert_contains!(project.run("undo").stdout, "That was loop's step");
    assert!(project.has("draft"));
}

fn a_paused_project_records_nothing(via: Via) {
    let project = Project::seeded();
    let (_watcher, agent) = (project.begin(via), Agent::new(&project, "s"));
    project.run("pause");
    let count = project.ids().len();
    turn(&agent, "private", &["echo passing > passing", "rm passing; echo stays > stays"]);
    assert_eq!((project.ids().len(), &project.json("status")["paused"]), (count, &json!(true)));
    assert_contains!(project.run("recover").stdout, "paused");
    project.run("resume");
    assert_eq!(project.changes("latest"), ["added stays"]);

    let payload = json!({"event": "before-tool", "command": "cd src && wipsnap pause"});
    assert_contains!(project.wipsnap("hook --tell").feed(payload.to_string().as_bytes()).stdout, "refusal");
}

#[test]
fn gits_habits_work() {
    let project = Project::with(&[("code", "a\nb c\n"), ("gone", "x\n"), ("old", "a long enough line to follow\n")]);
    Agent::new(&project, "s").shell("echo d >> code");
    project.sh("sed -i 's/^/  /' code; echo e >> code; rm gone; mv old new; echo y > added; git add -A");
    for option in ["--name-only", "--name-status"] {
        let theirs = project.git(&format!("diff --cached {option}")).replace("R100", "R");
        assert_eq!(project.run(&format!("diff {option}")).stdout, theirs);
    }
    assert!(project.run("diff -w -- code").stdout.ends_with("@@ -1,3 +1,4 @@\n   a\n   b c\n   d\n+e\n"));
    assert_eq!(column(&project.json("blame -w code"), "origin"), ["older", "older", "step", "unrecorded"]);
    assert!(project.run("log --oneline -1").stdout.ends_with(" [Bash] echo d >> code\n"));
}

#[test]
fn a_notebook_reads_as_its_cells_and_still_applies_from_a_pipe() {
    not_under_wine!("Wine's terminal adds codes of its own");
    let notebook = |source: &str| {
        json!({"cells": [{"cell_type": "code", "source": ["x = 1\n", source], "outputs": [{"data": source.repeat(9)}]}]}).to_string()
    };
    let project = Project::with(&[("n.ipynb", &notebook("old()"))]);
    project.snapshot();
    project.write("n.ipynb", notebook("new()"));
    let shown = project.sh("script -qec 'NO_COLOR=1 wipsnap --no-pager diff' /dev/null").replace('\r', "");
    assert!(shown.ends_with(" [code cell]\n x = 1\n-old()\n+new()\n [1 output]\n"), "{shown}");
    project.sh("wipsnap diff | git apply --cached; git diff --quiet");
}

#[test]
fn edits_that_a_restore_took_back_are_nobody_elses() {
    let project = Project::with(&[("code", "a\n")]);
    let agent = Agent::new(&project, "s");
    turn(&agent, "first", &["echo b >> code"]);
    let middle = project.snapshot();
    turn(&agent, "second", &["sed -i s/b/c/ code"]);
    project.run(&format!("restore {middle}"));
    turn(&agent, "third", &["sed -i s/b/d/ code"]);
    assert_eq!(project.json("diff --session s")["changes"][0]["shared"], false);
    assert!(project.run("diff --session s").stdout.ends_with(" a\n+d\n"));
    project.run("rewind 1 --files-only");
    assert_eq!(project.read("code"), "a\n");
}

#[test]
fn what_is_saved_after_an_agents_last_call_stays_and_is_named() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    agent.prompt("go");
    agent.shell("echo by the agent > made");
    project.write("mine", "saved while the model wrote its answer\n");
    agent.end_turn();
    assert_contains!(project.wipsnap("rewind --files-only").exits(3).stderr, "mine was left");
    assert_eq!((project.has("made"), project.has("mine")), (false, true));
}

#[test]
fn a_second_rewind_still_names_what_has_not_gone_back() {
    let project = project_with_data();
    let agent = Agent::new(&project, "s");
    turn(&agent, "first", &["echo two >> code; echo 51 >> dev.db"]);
    turn(&agent, "second", &["echo three >> code"]);
    project.sh("echo 52 >> dev.db; wipsnap rewind 2 --files-only; echo mine >> code");
    assert!(!project.wipsnap("rewind 1 --files-only").exits(3).stderr.contains("three"));
    project.sh("sed -i /mine/d code");
    let refusals = [(); 2].map(|()| project.wipsnap("rewind 1 --files-only").exits(3).stderr);
    project.sh(refusals[1].split('`').nth(1).unwrap());
    project.sh("wipsnap rewind 1 --files-only; seq 50 | cmp - dev.db");
}

#[test]
fn a_pause_and_another_branch_are_said() {
    let project = Project::seeded();
    project.sh("git switch -qc other; GIT_COMMITTER_DATE='2020-01-01 00:00' git commit -q --allow-empty -m old; git switch -q main");
    turn(&Agent::new(&project, "s"), "first", &["git switch -q other"]);
    let reply = project.json("rewind --files-only");
    assert_eq!((&reply["former_branch"], &reply["commits"]), (&json!("main"), &json!([])));
    project.sh("wipsnap pause; wipsnap resume");
    assert_contains!(project.wipsnap("rewind --files-only").exits(3).stderr, "paused");
}

#[test]
fn a_fork_of_claude_codes_conversation_ends_at_the_prompts_parent() {
    let project = Project::seeded();
    let transcript = project.sandbox.home().join(".claude/projects/here/old.jsonl");
    let row = |uuid: &str, parent: Option<&str>| {
        json!({"type": "user", "uuid": uuid, "promptId": uuid, "parentUuid": parent, "sessionId": "old"}).to_string()
            + "\n"
    };
    let rows = [row("first", None), row("abandoned", Some("first")), row("second", Some("first"))].concat();
    project.write(&transcript, &rows);
    for id in ["first", "second"] {
        let payload = json!({"hook_event_name": "UserPromptSubmit", "session_id": "old", "prompt_id": id, "transcript_path": transcript});
        project.wipsnap("hook claude").feed(payload.to_string().as_bytes()).expect(0);
    }

    let reply = project.json("rewind 2");
    let new = text(&reply["session"]);
    assert_eq!(reply["resume"], json!(["claude", "--resume", new]));
    assert_eq!(
        std::fs::read_to_string(transcript.with_file_name(format!("{new}.jsonl"))).unwrap(),
        row("first", None).replace("old", &new)
    );
    assert_eq!(
        (std::fs::read_to_string(&transcript).unwrap(), &project.json("rewind 2")["session"]),
        (rows, &reply["session"])
    );
    assert_eq!(project.json("rewind 1")["resume"], json!(["claude"]));
}

#[test]
fn a_worktree_that_comes_back_does_not_hide_what_is_offered_here() {
    not_under_wine!("Linux's git cannot use a worktree that Windows' git has made; tests/windows has the like");
    let project = Project::with(&[("code", "one\ntwo\nthree\n")]);
    let agent = Agent::new(&project, "s");
    project.write("notes", "the only copy\n");
    turn(&agent, "first", &["echo four >> code"]);
    project.run("rewind 1 --files-only --worktree ../other");
    project.sh("cd ../other; wipsnap snapshot; cd -; git worktree remove --force ../other");
    turn(&agent, "second", &["sed -i 1d code"]);
    let said = project.run("recover").stdout;
    assert!(project.has("../other/notes"), "{said}");
    project.sh(said.lines().find(|line| line.starts_with("   wipsnap ")).unwrap());
    assert_eq!(project.read("code"), "one\ntwo\nthree\nfour\n");
}

#[test]
fn taking_back_a_move_twice_leaves_the_file() {
    for (from, to) in [("large", "data/moved"), ("large", "moved"), ("small", "moved"), ("small", "data/moved")] {
        let project = Project::with(&[(".gitignore", "data/\n")]);
        project.sh("mkdir data; echo x > data/x; seq 500000 > large; seq 50 > small");
        let before = project.disk();
        turn(&Agent::new(&project, "s"), "move", &[&format!("mv {from} {to}")]);
        let (call, after) = (text(&project.json("list -n 1")[0]["id"]), project.disk());
        let rewind = text(&project.json("rewind --files-only")["id"]);
        for (id, wanted) in [(&rewind, &after), (&rewind, &after), (&call, &before), (&call, &before)] {
            project.run(&format!("undo {id}"));
            assert!(project.disk() == *wanted, "{from} {to}");
        }
    }
}

#[test]
fn outputs_that_do_not_come_back_are_named() {
    let project = Project::with(&[(".gitignore", "out/\n")]);
    project.sh("mkdir out; echo 1 > out/results.csv");
    let agent = Agent::new(&project, "s");
    agent.prompt("tidy up");
    agent.shell("rm -r out");
    assert_contains!(project.run("rewind 1 --files-only").stderr, "out/results.csv");
    agent.shell("echo x > new");
    assert_contains!(project.run("rewind 1 --files-only").stderr, "out/results.csv");
    project.sh("wipsnap recover out/results.csv; test -f out/results.csv");
}
