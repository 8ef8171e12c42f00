//! `run --everywhere`, as a user who is not root.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{
    Finished, Project, Run, Running, Sandbox, assert_contains, column,
    disk::{self, Tree},
    has_program, text, wait_until,
};

/// A project in a home that has other work. All of that is older than whatever comes next.
fn at_home() -> Project {
    let project = Sandbox::unprivileged().folder("home/project");
    project.sh("git init -q; echo one > a.txt; git add -A; git commit -qm first
         mkdir -p ../docs/deep ../docs/empty ../.config/editor
         seq 100 > ../docs/thesis.txt; echo only > ../docs/deep/note; ln -s thesis.txt ../docs/link
         head -c 3000000 /dev/urandom > ../docs/video; printf '#!/bin/sh\\n' > ../docs/tool; chmod 755 ../docs/tool
         echo '{\"theme\": \"mine\"}' > ../.config/editor/settings.json");
    project
}

fn work(project: &Project) -> [Tree; 2] {
    ["../docs", "../.config"].map(|folder| disk::read(&project.path(folder)))
}

fn under(project: &Project, script: &str) -> Command {
    let mut command = project.wipsnap("run --everywhere -- sh -ec");
    command.arg(script);
    command
}

/// A script that sends one hook's event, as an agent under the run would.
fn event(name: &str, call: &str) -> String {
    let payload = json!({"event": name, "agent": "loop", "session": "s", "turn": call, "call": call, "tool": "Bash", "command": call});
    format!("echo '{payload}' | wipsnap hook\n")
}

fn call(name: &str, script: &str) -> String {
    format!("{}{script}\n{}", event("before-tool", name), event("after-tool", name))
}

/// A run that takes each line that it is sent for a command.
fn obeying(project: &Project) -> Running {
    let run = under(project, "echo ready; while read -r line; do eval \"$line\"; done").start();
    run.wait_for_line("ready");
    run
}

fn obey(run: &Running, script: &str) {
    let done = format!("done {}", fastrand::u64(..));
    run.send(&format!("{script}; echo {done}"));
    run.wait_for_line(&done);
}

#[track_caller]
fn check_comes_back(project: &Project, script: &str) -> Finished {
    let before = work(project);
    let ran = under(project, script).ok();
    assert!(work(project) != before, "{script} has destroyed nothing");
    let said = project.run("recover").said();
    assert!(work(project) == before, "{script}\n{said}");
    ran
}

#[test]
fn what_any_program_destroys_comes_back() {
    let project = at_home();
    let settings = "../.config/editor/settings.json";
    project.sh(&format!("printf 'clean:\\n\\trm -r ../docs\\n\\techo theirs > {settings}\\n' > Makefile"));
    for (program, script) in [
        (
            "python3",
            "/usr/bin/python3 -c \"import os, shutil; shutil.rmtree(os.path.expanduser('~/docs'))\"".to_owned(),
        ),
        ("node", "node -e 'const fs = require(\"fs\"); fs.rmSync(\"../docs\", {recursive: true})'".to_owned()),
        ("make", "make -s clean".to_owned()),
        ("perl", format!("echo theirs > {settings}.new; mv {settings}.new {settings}")),
        ("perl", "head -c 100 /dev/zero > ../docs/video; truncate -s 0 ../docs/thesis.txt".to_owned()),
        ("perl", "mkdir -p /tmp/$$.d; mv ../docs /tmp/$$.d; mv /tmp/$$.d /tmp/$$.e; rm -r /tmp/$$.e".to_owned()),
        ("perl", "cd ../docs; mv deep/note thesis.txt".to_owned()),
        ("perl", "echo x > ../docs/link".to_owned()),
    ] {
        if has_program(program) {
            assert_contains!(check_comes_back(&project, &script).stderr, "sudo");
        }
    }
    assert!(project.subjects().iter().any(|subject| subject.starts_with("[run] sh -ec make")));
    project.assert_store_is_sound();
}

#[test]
fn a_static_program_and_one_with_its_own_mounts_are_seen() {
    let project = at_home();
    project.sh("echo 'int unlink(const char *); int main() { return unlink(\"../docs/thesis.txt\"); }' | cc -static -xc -o ../wipe -");
    check_comes_back(&project, "../wipe");
    if project.sandbox.can_mount() {
        project.sh("mkdir ../elsewhere");
        check_comes_back(&project, "unshare -rm sh -ec 'mount --bind ../docs ../elsewhere; rm -r ../elsewhere/*'");
    }
}

#[test]
fn a_file_belongs_to_the_call_that_was_running() {
    let project = at_home();
    let before = work(&project);
    let calls = [
        call("first", "echo two >> a.txt; seq 500 > ../docs/thesis.txt; echo new > ../docs/new"),
        call("second", "rm ../docs/deep/note ../docs/thesis.txt"),
        call("third", "echo made > ../docs/scratch; echo again > ../docs/scratch; rm ../docs/scratch"),
    ];
    under(&project, &calls.concat()).ok();

    let home = project.sandbox.home().display().to_string();
    let rows = project.json("list");
    let changes = |row: &Value| project.changes(&text(&row["id"])).join(", ").replace(&home, "~");
    assert_eq!(column(&rows, "subject"), ["[Bash] second", "[Bash] first", "Baseline"]);
    assert_eq!(changes(&rows[1]), "modified a.txt, modified ~/docs/thesis.txt");
    assert_eq!(changes(&rows[0]), "deleted ~/docs/deep/note, deleted ~/docs/thesis.txt");

    project.run("recover");
    assert_eq!(project.read("../docs/thesis.txt").lines().count(), 500);
    project.run(&format!("undo {}", text(&rows[1]["id"])));
    project.sh("rm ../docs/new");
    assert!(work(&project) == before);
}

#[test]
fn what_snapshots_cannot_keep_in_the_project_is_kept_too() {
    let project = at_home();
    project.sandbox.configure("rescue_file_mb = 1\nrescue_max_mb = 10\n");
    project.sh("echo data > .gitignore; head -c 6000000 /dev/urandom > data");
    let before = project.disk();
    under(&project, "echo ruined > data").ok();
    project.run("recover");
    assert!(project.disk() == before);
}

#[test]
fn temporary_and_rebuildable_places_and_upkeep_are_passed_over() {
    let project = at_home();
    project.sh("mkdir -p ../lib/node_modules/x ../.cache/y ../.claude; git init -q ../other
         touch ../other/a; echo x | tee ../lib/node_modules/x/a ../.cache/y/a ../.claude/history ../.claude.json
         git -C ../other add a; cp /bin/sh ../claude");
    let script = "rm -r ../lib/node_modules ../.cache; git -C ../other commit -qm first
        ../claude -c 'echo y > ~/.claude/history; echo y > ~/.claude.json'";
    under(&project, script).ok();
    assert_eq!(project.subjects(), ["Baseline"]);

    under(&project, "rm -r ../.claude").ok();
    project.run("recover");
    assert_eq!(project.read("../.claude/history"), "y\n");
}

#[test]
fn a_whole_home_comes_back_since_the_stores_cannot_be_destroyed() {
    let project = at_home();
    project.sh("echo uncommitted > b.txt");
    let before = (work(&project), project.disk());
    let ran = under(&project, "cd; ! mv .local x; rm -rf .local .config docs project").exits(1);
    assert_contains!(ran.stderr, "kept from destroying");
    project.run("recover");
    assert!((work(&project), project.disk()) == before);
}

#[test]
fn a_secret_is_never_in_the_clear() {
    let project = at_home();
    project.sh("mkdir ../.ssh; echo hunter2-$$ > ../.ssh/key; yes hunter2 | head -c 3000000 > ../docs/.env");
    let is_in_the_clear = || project.shell("grep -rq hunter2 ~/.local").finish().code != 1;
    let (before, run) = (project.read("../.ssh/key"), obeying(&project));
    obey(&run, "rm ../.ssh/key ../docs/.env");
    assert!(!is_in_the_clear());
    project.run("recover");
    assert_eq!(project.read("../.ssh/key"), before);
    assert_eq!(run.end_input(), 0);
    assert!(!is_in_the_clear());
}

#[test]
fn a_database_comes_back_with_the_rows_in_its_log() {
    if !has_program("sqlite3") {
        return;
    }
    let project = at_home();
    project.sh("sqlite3 ../app.db '.dbconfig no_ckpt_on_close on' 'pragma journal_mode = wal' 'create table t(x)' 'insert into t values (1), (2)'");
    under(&project, "sqlite3 ../app.db 'drop table t'").ok();
    project.run("recover");
    assert_eq!(project.sh("sqlite3 ../app.db 'pragma integrity_check' 'select count(*) from t'"), "ok\n2\n");
}

#[test]
fn a_file_that_is_opened_in_one_call_and_written_in_another_comes_back() {
    let project = at_home();
    let calls = [call("open", "exec 5<> ../docs/deep/note"), call("idle", ":"), call("write", "echo ruin >&5")];
    check_comes_back(&project, &calls.concat());
}

#[test]
fn no_program_waits_for_a_locked_store_or_fails_with_a_killed_watcher() {
    let project = at_home();
    let (before, run) = (work(&project), obeying(&project));
    let watcher: Value =
        serde_json::from_slice(&std::fs::read(project.timeline_dir().join("run/watcher")).unwrap()).unwrap();
    let watcher = watcher["pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(watcher as i32).unwrap(), Signal::KILL).unwrap();
    let is_lock = |path: &std::path::PathBuf| path.ends_with("lock") || path.extension().is_some_and(|it| it == "lock");
    let locks = disk::descendants(&project.sandbox.data()).into_iter().filter(is_lock);
    let locks = Vec::from_iter(locks.map(|path| std::fs::File::open(path).unwrap()));
    locks.iter().for_each(|lock| lock.lock().unwrap());
    obey(&run, "rm -r ../docs");
    locks.iter().for_each(|lock| lock.unlock().unwrap());
    assert_eq!(run.end_input(), 0);
    project.run("recover");
    assert!(work(&project) == before);
}

#[test]
fn programs_go_on_when_the_run_is_stopped_or_killed() {
    let project = at_home();
    let run = obeying(&project);
    run.signal(Signal::STOP);
    obey(&run, "rm ../docs/tool");
    run.signal(Signal::CONT);
    assert_eq!(run.end_input(), 0);
    assert_contains!(project.run("status").said(), "went on unseen");

    let (before, run) = (work(&project), obeying(&project));
    obey(&run, "rm -r ../docs");
    run.signal(Signal::KILL);
    obey(&run, "echo more > b.txt; mv b.txt c.txt");
    drop(run);
    project.run("recover");
    assert!(work(&project) == before);
}

#[test]
fn a_server_goes_on_working_after_the_run_has_returned() {
    let project = at_home();
    project.sh("mkfifo ../go");
    let server = "(read go < ../go; echo served > new; mv new served; rm a.txt) > /dev/null 2>&1 < /dev/null &";
    under(&project, &format!("{server} exit 7")).exits(7);
    project.sh("echo > ../go");
    wait_until("the server's work", || !project.has("a.txt"));
    assert_eq!(project.read("served"), "served\n");
    project.sandbox.stop_watchers();
}

#[test]
fn on_a_full_disk_programs_go_on_and_what_has_no_copy_is_named() {
    let project = at_home();
    if !project.sandbox.can_mount() {
        return;
    }
    let script = "mkdir ../small; mount -t tmpfs -o size=40m tmpfs ../small; export WIPSNAP_HOME=$HOME/small/w WIPSNAP_MIN_FREE_MB=1
        wipsnap run --everywhere -- sh -c 'cat /dev/zero > ../small/full; rm ../docs/video && rm ../small/full'
        wipsnap recover";
    let finished =
        project.sandbox.command("unshare").args(["-rm", "sh", "-ec", script]).current_dir(&project.root).finish();
    assert!(!project.has("../docs/video"));
    assert_contains!(finished.expect(3).stderr, "video cannot be brought back: there was no room");
}

#[test]
fn it_refuses_to_start_where_it_cannot_watch() {
    let project = at_home();
    let refused = under(&project, "wipsnap run --everywhere -- touch ran").exits(1);
    assert_contains!(refused.stderr, "another listener");
    assert!(!project.has("ran"));
}

#[test]
fn what_git_reverts_in_another_repository_comes_back() {
    let project = at_home();
    project.sh("cd ../docs; git init -q --separate-git-dir ../docs.git; git add thesis.txt; git commit -qm first");
    project.sh("echo one more line >> ../docs/thesis.txt");
    check_comes_back(&project, "git -C ../docs checkout -q -- thesis.txt");
    check_comes_back(&project, "git -C ../docs reset -q --hard; git -C ../docs clean -qfd");
}

#[test]
fn a_folder_that_took_the_place_of_another_is_not_written_over() {
    let project = at_home();
    project.sh("mkdir ../notes; echo the only notes > ../notes/thesis.txt");
    check_comes_back(&project, "rm -r ../docs; mv ../notes ../docs");
    assert_eq!(project.read("../notes/thesis.txt"), "the only notes\n");
}

#[test]
fn a_secret_that_an_earlier_run_renamed_is_still_one() {
    for [first, second] in [
        ["mv ../docs/.env plain", "rm plain"],
        ["cp ~/.aws/keys plain", "rm plain"],
        ["mv ~/.aws ~/old", "rm -r ~/old"],
        ["mv ../docs/.env ../docs/was", "rm ../docs/was"],
    ] {
        let project = at_home();
        project.sh("mkdir ~/.aws; echo k=hunter$((1+1)) > ~/.aws/keys; echo K=hunter$((1+1)) > ../docs/.env");
        under(&project, first).ok();
        under(&project, second).ok();
        assert!(!project.run("show").said().contains("hunter2") && !project.store_holds("hunter2"), "{first}");
        project.shell("grep -rl hunter2 ~/.local").exits(1);
    }
}

#[test]
fn another_repository_that_changes_its_branch_loses_nothing() {
    let project = at_home();
    project.sh("cd ../docs; git init -q; git add thesis.txt tool; git commit -qm first; git checkout -qb other");
    project.sh("cd ../docs; git rm -q tool; seq 5 > thesis.txt; git commit -qam second");
    for _ in 0..2 {
        under(&project, "git -C ../docs checkout -q -").ok();
        assert_eq!(project.lost(), [""; 0]);
    }
}
