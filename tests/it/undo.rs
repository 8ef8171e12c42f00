//! `undo` takes back one step, turn or session, and nothing else.

use serde_json::json;

use crate::{
    restore::in_both_stores,
    support::{
        Project, Run,
        agent::{Agent, shell_call, write_call},
        assert_contains, column, text,
    },
};

#[test]
fn one_call_goes_and_what_others_did_later_stays() {
    in_both_stores(|project| {
        project.write("shared.txt", "1\n2\n3\n4\n5\n6\n7\n8\n9\n");
        let (first, second) = (Agent::new(project, "first"), Agent::new(project, "second"));
        first.shell("printf 'ONE\\n2\\n3\\n4\\n5\\n6\\n7\\n8\\n9\\n' > shared.txt; echo x > made.txt; rm a.txt");
        let call = project.snapshot();
        second.write("shared.txt", "ONE\n2\n3\n4\n5\n6\n7\n8\nNINE\n");
        project.write("src/lib.rs", "by a person\n");
        let modified = || project.path("src/lib.rs").metadata().unwrap().modified().unwrap();
        let before = modified();

        let report = project.json(&format!("undo {call}"));
        assert_eq!((&report["written"], &report["removed"]), (&json!(["a.txt", "shared.txt"]), &json!(["made.txt"])));
        assert_eq!(project.read("shared.txt"), "1\n2\n3\n4\n5\n6\n7\n8\nNINE\n");
        assert_eq!((project.read("src/lib.rs").as_str(), modified()), ("by a person\n", before));
        assert_eq!(project.json("list")[0]["undoes"], call);
    });
}

#[test]
fn a_conflict_is_named_and_changes_nothing() {
    in_both_stores(|project| {
        Agent::new(project, "s").shell("echo agent > a.txt; echo x > made.txt");
        let call = project.snapshot();
        project.write("a.txt", "a person, on the same line\n");
        let before = project.disk();
        let refused = &project.wipsnap(&format!("--json undo {call}")).exits(3).json()["refused"];
        assert_eq!((column(refused, "path"), column(refused, "reason")), (vec!["a.txt"], vec!["conflict"]));
        assert_eq!(project.disk(), before);
    });
}

#[test]
fn bare_undo_walks_back_and_undoing_an_undo_is_a_redo() {
    in_both_stores(|project| {
        let agent = Agent::new(project, "s");
        ["two\n", "three\n", "four\n"].iter().for_each(|content| agent.write("a.txt", content));
        let mut last_undo = String::new();
        for expected in ["three\n", "two\n", "one\n"] {
            last_undo = text(&project.json("undo")["id"]);
            assert_eq!(project.read("a.txt"), expected);
        }
        assert_contains!(project.wipsnap("undo").exits(1).stderr, "nothing");
        project.run(&format!("undo {last_undo}"));
        assert_eq!(project.read("a.txt"), "two\n");
    });
}

#[test]
fn a_turn_or_a_session_goes_as_a_whole() {
    in_both_stores(|project| {
        let (agent, other) = (Agent::new(project, "mine"), Agent::new(project, "theirs"));
        agent.prompt("first");
        agent.write("first.txt", "first\n");
        agent.end_turn();
        agent.prompt("second");
        let second_turn = agent.turn();
        agent.write("a.txt", "two\n");
        other.write("theirs.txt", "theirs\n");
        agent.write("a.txt", "three\n");
        agent.end_turn();

        assert_eq!(project.json(&format!("undo --turn {second_turn} --dry-run"))["written"], json!(["a.txt"]));
        assert_eq!(project.read("a.txt"), "three\n");
        project.run(&format!("undo --turn {second_turn}"));
        assert_eq!((project.read("a.txt").as_str(), project.has("first.txt")), ("one\n", true));
        project.run("undo --session mine");
        assert_eq!((project.has("first.txt"), project.has("theirs.txt")), (false, true));
    });
}

#[test]
fn concurrent_files_stay() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    let call = agent.begin(write_call("a.txt"));
    project.sh("echo agent > a.txt; echo person > src/lib.rs");
    agent.end(&call);
    project.run("undo");
    assert_eq!([project.read("a.txt"), project.read("src/lib.rs")], ["one\n", "person\n"]);
}

#[test]
fn an_approximate_call_is_taken_only_by_id() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    agent.begin(shell_call("interrupted"));
    project.write("a.txt", "whose?\n");
    agent.end_turn();
    assert_contains!(project.wipsnap("undo").exits(1).stderr, "approximate");
    project.run(&format!("undo {}", project.snapshot()));
    assert_eq!(project.read("a.txt"), "one\n");
}

#[test]
fn a_file_that_was_ignored_a_moment_before_the_step_is_not_the_steps_own() {
    let project = Project::with(&[(".gitignore", "*.csv\n"), ("out/keep.c", "kept\n")]);
    let _watcher = project.watch();
    for round in 0..10 {
        project.sh(&format!("echo rows > out/{round}.csv; wipsnap hook </dev/null; : > .gitignore; wipsnap snapshot"));
        project.wipsnap("undo latest").finish();
        assert!(project.has(&format!("out/{round}.csv")) && project.read(".gitignore") == "*.csv\n");
    }
}
