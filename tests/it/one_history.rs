//! A file that snapshots leave out has the same history as any other, and its past never moves.

use std::{
    io::Write,
    os::{fd::AsRawFd, unix::net::UnixStream},
};

use serde_json::json;

use crate::support::{
    Project, Run, Via,
    agent::{Agent, shell_call, write_call},
    assert_contains, column, disk, has_program, items, text, wait_for, wait_until,
};

fn project() -> Project {
    Project::with(&[(".gitignore", "*.db\n*.local\ndata/\n"), ("a.txt", "a\n"), ("b.txt", "b\n")])
}

/// Runs `scenario` with hooks that scan, and again beside a watcher.
pub fn both_ways(scenario: impl Fn(&Project, &dyn Fn())) {
    for via in [Via::Scan, Via::Watcher] {
        let (project, watcher) = (project(), std::cell::OnceCell::new());
        scenario(&project, &|| _ = watcher.set(project.begin(via)));
    }
}

fn make_database(project: &Project) {
    project.sh("sqlite3 dev.db 'create table t (x); insert into t values (1), (2), (3)'");
}

fn rows(project: &Project) -> String {
    project.sh("sqlite3 dev.db 'select count(*) from t'").trim().to_owned()
}

fn blamed_call(project: &Project, path: &str) -> String {
    text(&items(&project.json(&format!("blame {path}"))).last().unwrap()["call"])
}

#[test]
fn a_checkpoint_keeps_the_database_that_it_was_taken_of() {
    if !has_program("sqlite3") {
        return;
    }
    both_ways(|project, begin| {
        make_database(project);
        begin();
        let agent = Agent::new(project, "s");
        project.run("checkpoint safe");
        project.write("empty.sh", "sqlite3 dev.db 'delete from t'");
        agent.shell("sh empty.sh");
        project.sh("sqlite3 dev.db 'pragma user_version = 1'");
        agent.prompt("Go on");
        project.run("recover dev.db");
        project.run("restore safe dev.db");
        assert_eq!(rows(project), "3");
    });
}

#[test]
fn a_call_that_changes_only_a_saved_file_is_a_step_of_its_turn() {
    both_ways(|project, begin| {
        project.sh("mkdir data; seq 1000 > data/x.csv; echo 'seq 600 > data/x.csv' > cut.sh");
        begin();
        let agent = Agent::new(project, "s");
        agent.prompt("Edit");
        agent.write("a.txt", "edited\n");
        agent.end_turn();
        agent.prompt("Cut");
        agent.shell("sh cut.sh");
        agent.end_turn();
        let row = project.json("list")[0].clone();
        assert_eq!([&row["prompt"], &row["files_changed"], &row["removed"]], [&json!("Cut"), &json!(1), &json!(400)]);
        project.run("undo --turn latest");
        assert_eq!((project.read("data/x.csv").lines().count(), project.read("a.txt")), (1000, "edited\n".to_owned()));
    });
}

#[test]
fn saved_text_has_patches_blame_search_and_undo_by_hunk() {
    both_ways(|project, begin| {
        let original = project.sh("seq 30 | tee notes.local");
        begin();
        Agent::new(project, "s").write("notes.local", format!("first\n{original}needle\n"));
        assert_contains!(project.run("show").stdout, "+needle");
        assert_eq!(blamed_call(project, "notes.local"), "s-call-1");
        assert_eq!(column(&project.json("list -S needle"), "call"), ["s-call-1"]);
        assert_eq!(project.json("list -- notes.local")[0]["call"], "s-call-1");

        let plain = project.run("diff latest~1 latest");
        assert_eq!(plain.stdout, "");
        assert_contains!(plain.stderr, "--ignored");
        assert_contains!(project.run("diff latest~1 latest --stat").stdout, "notes.local");
        for arguments in ["--ignored", "-- notes.local"] {
            project.sh(&format!("wipsnap diff latest~1 latest {arguments} | git apply --check -R"));
        }
        project.wipsnap("undo -p").feed(b"y\nn\n").expect(0);
        assert_eq!(project.read("notes.local"), format!("{original}needle\n"));
    });
}

#[test]
fn an_exact_restore_puts_saved_files_back_and_a_plain_one_names_them() {
    if !has_program("sqlite3") {
        return;
    }
    both_ways(|project, begin| {
        make_database(project);
        begin();
        let before = project.snapshot();
        Agent::new(project, "s")
            .shell("sqlite3 dev.db 'delete from t where x > 1'; echo b > a.txt; echo new > new.local");
        assert_contains!(project.run(&format!("restore {before}")).stderr, "dev.db");
        assert_eq!(rows(project), "1");
        project.run(&format!("restore {before} --exact"));
        assert_eq!([rows(project), project.read("new.local")], ["3", "new\n"]);
    });
}

#[test]
fn an_undo_leaves_a_data_file_that_has_changed_since_and_says_how_to_take_it_back() {
    if !has_program("sqlite3") {
        return;
    }
    both_ways(|project, begin| {
        make_database(project);
        begin();
        Agent::new(project, "s").shell("sqlite3 dev.db 'delete from t'; echo migrated > a.txt");
        project.sh("sqlite3 dev.db 'insert into t values (9)'");
        let said = project.wipsnap("undo --turn latest").exits(3).stderr;
        assert_eq!([rows(project), project.read("a.txt")], ["1", "a\n"]);
        project.sh(said.split('`').nth(1).unwrap());
        assert_eq!(rows(project), "3");
    });
}

#[test]
fn overlapping_calls_each_get_their_own_lines() {
    for second in [write_call("b.txt"), shell_call("./generate")] {
        both_ways(|project, begin| {
            begin();
            let (one, two) = (Agent::new(project, "one"), Agent::new(project, "two"));
            two.prompt("Generate");
            let ends_second = two.begin(second.clone());
            project.write("b.txt", "b\nby two\n");
            one.write("a.txt", "a\nby one\n");
            two.end(&ends_second);
            for (path, call) in [("a.txt", "one-call-1"), ("b.txt", "two-call-1")] {
                assert_eq!(blamed_call(project, path), call);
                assert_eq!(project.json(&format!("list -- {path}"))[0]["call"], call);
            }
            assert_eq!(project.json("blame b.txt")[1]["prompt"], "Generate");
        });
    }
}

#[test]
fn what_a_program_writes_between_calls_is_recorded_and_is_no_calls_and_does_not_flood_the_list() {
    both_ways(|project, begin| {
        project.write("data/state", "state 0\n");
        begin();
        let agent = Agent::new(project, "s");
        for round in 1..=5 {
            project.write("data/state", format!("state {round}\n"));
            agent.write("a.txt", format!("{round}\n"));
        }
        let listed = project.json("list");
        assert_eq!(column(&listed, "kind"), ["tool", "tool", "tool", "tool", "tool", "baseline"]);
        assert!(items(&listed)[..5].iter().all(|row| row["files_changed"] == 1));
        assert_eq!(project.run("cat latest~2 data/state").stdout, "state 3\n");
    });
}

#[test]
fn a_secret_shows_as_changed_and_its_content_never_does() {
    let project = project();
    project.sandbox.configure("keep_secrets = true");
    project.write(".env", "KEY=first-value\n");
    project.snapshot();
    Agent::new(&project, "s").write(".env", "KEY=second-value\n");
    assert_contains!(project.run("show").stdout, "secret, changed");
    for command in ["show", "diff latest~1 --ignored", "list -p", "blame .env", "cat latest .env", "undo --dry-run"] {
        assert!(!project.wipsnap(command).finish().said().contains("-value"), "{command}");
    }
    assert_eq!(project.json("list -S second-value"), json!([]));
}

#[test]
fn bisect_finds_the_call_that_broke_a_saved_file() {
    let project = project();
    project.write("config.local", "good\n");
    project.snapshot();
    let agent = Agent::new(&project, "s");
    agent.write("a.txt", "1\n");
    agent.write("config.local", "bad\n");
    agent.write("a.txt", "2\n");
    assert_eq!(project.json("bisect -- grep good config.local")["call"], "s-call-2");
}

#[test]
fn no_cache_holds_a_decision_or_a_version() {
    let project = project();
    project.sh("seq 30 > draft; seq 40 > plan.local; wipsnap snapshot; rm draft; wipsnap snapshot");
    project.sh("wipsnap lost --dismiss latest; rm plan.local; wipsnap snapshot");
    let answers = || ["lost", "lost --all", "list --all"].map(|command| project.json(command));
    let before = answers();
    assert_eq!(project.lost().len(), 1);
    for folder in ["cache", "run"] {
        assert!(!disk::children(&project.timeline_dir().join(folder)).is_empty());
        std::fs::remove_dir_all(project.timeline_dir().join(folder)).unwrap();
    }
    assert_eq!(answers(), before);
    project.sh("wipsnap prune; wipsnap recover; seq 40 | cmp - plan.local");
}

#[test]
fn a_background_watcher_of_another_build_is_replaced() {
    let project = project();
    let start = || {
        project
            .wipsnap("hook --start-watcher")
            .feed(br#"{"event": "session-start", "agent": "loop", "session": "s"}"#)
            .expect(0)
    };
    let pid = || project.json("status")["pid"].as_u64();
    start();
    let first = wait_for("a watcher", pid);
    let socket = project.timeline_dir().join("run");
    // A socket's path has to be short.
    let folder = std::fs::File::open(&socket).unwrap();
    let mut stream = UnixStream::connect(format!("/proc/self/fd/{}/socket", folder.as_raw_fd())).unwrap();
    stream.write_all(b"[\"9.9.9/9\", {\"Unheard\": 1}]\n").unwrap();
    wait_until("it to make way", || std::fs::File::open(socket.join("watcher")).unwrap().try_lock_shared().is_ok());
    start();
    assert_ne!(wait_for("another watcher", pid), first);
}

#[test]
fn a_move_out_of_an_ignored_folder_is_undone_at_both_ends() {
    both_ways(|project, begin| {
        project.sh("mkdir -p data empty.local; echo only > data/n; touch -d '1 hour ago' data/n");
        begin();
        let before = project.disk();
        Agent::new(project, "s").shell("mv data/n n; rmdir empty.local");
        assert_eq!(project.json("lost --all"), json!([]));
        project.run("undo");
        assert!(project.disk() == before && project.has("empty.local"));
    });
}

#[test]
fn undoing_a_rename_never_removes_a_file_that_cannot_go_back() {
    both_ways(|project, begin| {
        project.sandbox.configure("rescue_file_mb = 1\nrescue_max_mb = 5\nkeep_secrets = false");
        project.sh("mkdir data; head -c 3000000 /dev/urandom > data/big; echo KEY=hunter2 > .env");
        begin();
        let before = project.disk();
        Agent::new(project, "s").shell("mv data/big data/renamed; mv .env env.local; echo b > a.txt");
        assert!(!project.run("show").said().contains("hunter2"));
        let said = project.wipsnap("undo").exits(3).stderr;
        said.split('`').filter(|part| part.starts_with("mv ")).for_each(|command| drop(project.sh(command)));
        assert!(project.disk() == before, "{said}");
    });
}

#[test]
fn a_database_that_changed_only_in_its_log_goes_back() {
    if !has_program("sqlite3") {
        return;
    }
    for command in ["restore safe --exact", "restore safe dev.db", "undo"] {
        let project = project();
        make_database(&project);
        project.sh("sqlite3 dev.db 'pragma journal_mode = wal'; wipsnap checkpoint safe");
        Agent::new(&project, "s")
            .shell("sqlite3 dev.db '.dbconfig no_ckpt_on_close on' 'delete from t'; test -s dev.db-wal");
        if command == "undo" {
            let id = project.snapshot();
            assert_eq!(rows(&project), "0");
            project.run(&format!("undo {id}"));
        } else {
            project.run(command);
        }
        assert_eq!(rows(&project), "3", "{command}");
    }
}

#[test]
fn undoing_a_call_keeps_what_another_wrote_in_the_same_file_meanwhile() {
    for (path, other) in [("a.txt", shell_call("./other")), ("notes.local", write_call("notes.local"))] {
        both_ways(|project, begin| {
            let original = project.sh(&format!("seq 10 | tee {path}"));
            begin();
            let (one, two) = (Agent::new(project, "one"), Agent::new(project, "two"));
            let (outer, inner) = (one.begin(shell_call("./tool")), two.begin(other.clone()));
            project.sh(&format!("echo two >> {path}"));
            two.end(&inner);
            project.sh(&format!("sed -i '1s/.*/one/' {path}"));
            one.end(&outer);
            assert!(!project.run("diff --session one --ignored").stdout.contains("+two"));
            project.run("undo --session one");
            assert_eq!(project.read(path), format!("{original}two\n"));
        });
    }
}

#[test]
fn an_undo_takes_back_all_of_a_step_whatever_kinds_of_thing_it_changed() {
    let scripts = [
        "seq 400000 >> a.txt",
        "rm -r data; echo x > data",
        "rm -r data; ln -s ../other data",
        "echo x >> a.txt; git branch -D topic",
    ];
    for script in scripts {
        both_ways(|project, begin| {
            project.sh("git switch -qc topic; echo t > t; git add t; git commit -qm t; git switch -q main");
            project.sh("mkdir data ../other; seq 3 > data/f; echo other > ../other/f; touch -d '1 hour ago' a.txt");
            begin();
            let before = project.disk();
            Agent::new(project, "s").shell(script);
            project.run("undo");
            assert!(project.disk() == before, "{script}");
            project.sh("git show topic:t; grep -x other ../other/f");
        });
    }
}

#[test]
fn a_bare_undo_does_not_pass_over_a_step_that_it_cannot_take_back() {
    let project = project();
    project.sandbox.configure("keep_secrets = false");
    project.sh("echo KEY=1 > .env; wipsnap snapshot");
    let agent = Agent::new(&project, "s");
    ["echo good >> a.txt", "echo KEY=22 > .env"].iter().for_each(|script| agent.shell(script));
    assert_contains!(project.wipsnap("undo").exits(1).stderr, "no copy of .env");
    assert_eq!(project.read("a.txt"), "a\ngood\n");
}
