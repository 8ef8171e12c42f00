//! `WIPSNAP_LOG` explains decisions, and gives away no content.

use std::fs;

use serde_json::json;

use crate::support::{Project, Run, assert_contains, items, noise, text};

fn log_of(project: &Project, command: &str) -> String {
    project.wipsnap(command).env("WIPSNAP_LOG", "debug").ok().stderr
}

fn log_file(project: &Project) -> String {
    fs::read_to_string(project.sandbox.data().join("logs/wipsnap.log")).unwrap()
}

#[test]
fn each_path_that_is_left_out_is_named_with_its_rule() {
    let project = Project::with(&[(".gitignore", "# built\nout/\n"), (".wipsnap.toml", "exclude = ['*.tmp']")]);
    project.sh("mkdir out node_modules; touch out/a x.tmp; echo TOKEN=hunter2 > .env; mkfifo pipe");
    project.write("big.bin", noise(1, 3 << 20));
    let log = log_of(&project, "snapshot");
    for line in [
        &format!("out is left out: {}/.gitignore:2 ignores it", project.root.display()),
        "x.tmp is left out: `exclude` has *.tmp",
        ".env is left out: its name is that of a secret",
        "node_modules is left out: its name is that of junk",
        "big.bin is left out: it is larger than max_file_kb",
        "pipe is left out: it is no file, folder or symlink",
    ] {
        assert_contains!(log, line);
    }
    assert!(!log.contains("hunter2"));
    assert_eq!(project.run("snapshot").stderr, "");
}

#[test]
fn a_hook_says_whose_change_it_was_in_the_file_that_doctor_names() {
    let project = Project::seeded();
    let send = |event: &str| {
        let payload = json!({"event": event, "session": "s", "call": "1", "tool": "Write", "paths": ["a.txt"]});
        let hook = project.wipsnap("hook").env("WIPSNAP_LOG", "debug").feed(payload.to_string().as_bytes());
        assert_eq!(hook.expect(0).said(), "");
    };
    send("before-tool");
    project.sh("echo private words | tee a.txt > other.txt");
    send("after-tool");
    project.sandbox.settle();

    let log = log_file(&project);
    assert_contains!(log, r#"a.txt changed tool="Write" by=ThisCall"#);
    assert_contains!(log, r#"other.txt changed tool="Write" by=SomeoneElse"#);
    assert!(!log.contains("private words"));
    let findings = project.json("doctor");
    let finding = items(&findings).iter().find(|finding| finding["check"] == "log").unwrap();
    assert_contains!(text(&finding["message"]), "wipsnap/logs/wipsnap.log");
}

#[test]
fn every_deletion_is_logged() {
    let project = Project::seeded();
    let ids = ["1", "2", "3"].map(|content| {
        project.write("a.txt", content);
        project.snapshot()
    });
    let log = log_of(&project, "prune --keep 1");
    assert_contains!(log, "deleting what=Snapshots count=2 reason=Requested");
    let is_named = |id: &String| log.contains(&format!("deleting a snapshot id={}", &id[..8]));
    assert_eq!(ids.each_ref().map(is_named), [true, true, false]);
}

#[test]
fn the_file_stays_small() {
    let project = Project::with(&[(".gitignore", "*.o\n")]);
    project.sh("seq -f '%g.o' 3000 | xargs touch");
    for _ in 0..6 {
        project.wipsnap("hook").env("WIPSNAP_LOG", "debug").ok();
        project.sandbox.settle();
    }
    let sizes = ["log", "old"]
        .map(|end| project.sandbox.data().join("logs/wipsnap").with_extension(end).metadata().unwrap().len());
    assert!(sizes.iter().all(|size| *size < 1_100_000), "{sizes:?}");
}

#[test]
fn a_level_that_does_not_exist_is_refused_but_stops_no_hook() {
    let project = Project::seeded();
    assert_contains!(project.wipsnap("list").env("WIPSNAP_LOG", "loud").ok().said(), "use debug");
    project.wipsnap("hook").env("WIPSNAP_LOG", "loud").ok();
    assert_eq!(project.ids().len(), 1);
}

#[test]
fn no_word_of_a_command_is_logged() {
    let project = Project::seeded();
    let payload = br#"{"event": "before-tool", "tool": "Bash", "command": "curl -H 'key: hunter2' $URL"}"#;
    project.wipsnap("hook").env("WIPSNAP_LOG", "debug").feed(payload).expect(0);
    project.sandbox.settle();
    let log = std::fs::read_to_string(project.sandbox.data().join("logs/wipsnap.log")).unwrap();
    assert!(log.contains("captured") && !log.contains("hunter2"), "{log}");
}
