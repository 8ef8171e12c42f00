//! Files over `rescue_file_mb` get a copy too, and no program can tell how they are kept.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use super::run_unread;
use crate::support::{
    Project, Run, Via,
    agent::{Agent, shell_call},
    assert_contains, not_under_wine, wait_until, with_and_without_watcher,
};

with_and_without_watcher!(
    a_script_rewrites_one_in_place,
    gzip_takes_one_that_is_then_removed,
    one_that_is_added_to_after_its_removal_comes_back,
);

/// `data/big.csv` is large. With a `budget` of under twice its size it gets no copy in the background.
fn project_with_large_file(budget: u32) -> (Project, String) {
    let project = Project::with(&[(".gitignore", "data/\n")]);
    project.sandbox.configure(&format!("rescue_file_mb = 2\nrescue_max_mb = {budget}"));
    let sum = project.sh("mkdir data; seq 1000000 > data/big.csv; cksum < data/big.csv");
    (project, sum)
}

fn a_script_rewrites_one_in_place(via: Via) {
    let (project, sum) = project_with_large_file(100);
    let _watcher = project.begin(via);
    run_unread(&Agent::new(&project, "s"), &project, "seq 5 1200000 > data/big.csv");
    project.run("recover data/big.csv");
    assert_eq!(project.sh("cksum < data/big.csv"), sum);
}

#[test]
fn one_gets_its_copy_with_no_call_and_status_names_one_that_cannot() {
    for via in [Via::Scan, Via::Watcher] {
        let (project, _) = project_with_large_file(100);
        let _watcher = project.begin(via);
        wait_until("the copy", || project.json("status")["rescue"]["files"] == 1);
    }
    let (project, _) = project_with_large_file(12);
    project.snapshot();
    let said = project.run("status").stdout;
    assert_contains!(said, "1 large file with no copy: lost unless");
    assert_contains!(said, "data/big.csv");
}

#[test]
fn git_overwrites_one_that_it_ignores() {
    for command in ["git checkout -q other", "git merge -q other"] {
        let (project, _) = project_with_large_file(12);
        project.sh(
            "git switch -qc other; echo small > data/big.csv; git add -f data; git commit -qm small; git switch -q -",
        );
        let sum = project.sh("mkdir -p data; seq 1000000 > data/big.csv; cksum < data/big.csv");
        project.snapshot();
        Agent::new(&project, "s").shell(command);
        project.run("recover data/big.csv");
        assert_eq!(project.sh("cksum < data/big.csv"), sum);
    }
}

fn gzip_takes_one_that_is_then_removed(via: Via) {
    let (project, sum) = project_with_large_file(12);
    let _watcher = project.begin(via);
    Agent::new(&project, "s").shell("gzip data/big.csv; rm -f data/big.csv");
    assert_eq!(project.sh("zcat data/big.csv.gz | cksum"), sum);
}

#[test]
fn one_that_is_held_for_a_command_that_would_notice_a_link_comes_back() {
    let (project, sum) = project_with_large_file(12);
    project.snapshot();
    Agent::new(&project, "s").shell("test $(stat -c %h data/big.csv) = 1; rm data/big.csv");
    project.run("recover");
    assert_eq!(project.sh("cksum < data/big.csv"), sum);
}

#[test]
fn a_link_for_a_call_that_never_ran_is_gone_before_gzip_runs() {
    let (project, sum) = project_with_large_file(12);
    project.snapshot();
    Agent::new(&project, "denied").begin(shell_call("rm data/big.csv"));
    Agent::new(&project, "s").shell("gzip -k data/big.csv; test $(stat -c %h data/big.csv) = 1");
    assert_eq!(project.sh("zcat data/big.csv.gz | cksum"), sum);
}

#[test]
fn removing_what_is_empty_touches_nothing() {
    let (project, _) = project_with_large_file(100);
    project.sh("mkdir -p ~/d/empty; cd ~/d; seq 300 | split -l1; seq 400000 > big");
    project.snapshot();
    Agent::new(&project, "s").shell("find ~/d -empty -delete; find ~ -type d -empty -delete; gzip -r ~/d");
    assert_eq!(project.sh("ls ~/d | grep -c gz"), "301\n");
    assert_eq!(project.lost(), [""; 0]);
}

fn one_that_is_added_to_after_its_removal_comes_back(via: Via) {
    not_under_wine!("Windows holds no file open");
    let (project, sum) = project_with_large_file(12);
    let (_watcher, agent) = (project.begin(via), Agent::new(&project, "s"));
    let mut still_open = File::options().append(true).open(project.path("data/big.csv")).unwrap();
    let call = agent.begin(shell_call(if via == Via::Scan { "rm data/big.csv" } else { "./tool" }));
    project.sh("rm data/big.csv");
    still_open.write_all(b"one more\n").unwrap();
    agent.end(&call);
    project.run("recover");
    assert_eq!(project.sh("cksum < data/big.csv"), sum);
}

#[test]
fn one_that_was_kept_by_moving_it_comes_back_on_a_full_disk() {
    not_under_wine!("Wine does not see into a mount namespace");
    let project = Project::seeded();
    let script = r#"mkdir ../disk; mount -t tmpfs -o size=30m tmpfs ../disk; cd ../disk
        export WIPSNAP_HOME=$PWD/stores WIPSNAP_MIN_FREE_MB=1 WIPSNAP_RESCUE_FILE_MB=2
        git init -q project; cd project; head -c 20M /dev/urandom > big; sum=$(cksum < big); wipsnap snapshot
        hook() { echo '{"event":"'$1'-tool","tool":"Bash","call":"1","command":"rm big"}' | wipsnap hook; }
        hook before; rm big; hook after
        wipsnap recover; test "$(cksum < big)" = "$sum"; test $(stat -c %h big) = 1; wipsnap verify
        test $(cat ../stores/rescue/*/usage) -lt 1000000
        wipsnap undo; test ! -e big"#;
    if project.sandbox.can_mount() {
        project.sandbox.command("unshare").args(["-rm", "sh", "-ec", script]).current_dir(&project.root).ok();
    }
}

#[test]
fn one_that_has_come_back_is_held_before_recover_returns() {
    not_under_wine!("nothing is held open on Windows");
    let project = Project::seeded();
    project.write(".git/info/exclude", "big\n");
    project.sh("mkdir -p ~/.config/wipsnap; cd ~/.config/wipsnap
        printf 'rescue_file_mb = 1\\nrescue_max_mb = 5\\nidle_ms = 3600000\\nmax_wait_ms = 3600000\\n' > config.toml");
    project.sh("head -c 3M /dev/urandom > big");
    let _watcher = project.watch();
    Agent::new(&project, "s").shell("rm big");
    project.run("recover");
    assert_eq!(project.json("status")["rescue"]["held_files"], 1);
}

#[test]
fn a_nearly_full_disk_still_has_room_for_what_is_about_to_go() {
    not_under_wine!("Wine does not see into a mount namespace");
    let project = Project::seeded();
    let script = r#"mkdir ../disk; mount -t tmpfs -o size=60m tmpfs ../disk; cd ../disk
        export WIPSNAP_HOME=$PWD/stores WIPSNAP_MIN_FREE_MB=50 WIPSNAP_RESCUE_FILE_MB=2
        git init -q project; cd project; wipsnap snapshot
        hook() { echo '{"event":"'$1'-tool","tool":"Bash","call":"'$$"$command"'","command":"'"$command"'"}' | wipsnap hook; }
        for command in 'rm big notes' 'ls -l; rm big notes' 'touch big; echo more >> big; rm big notes'; do
            head -c 12M /dev/urandom > big; echo "$command" > notes; sum=$(cat big notes | cksum)
            hook before; sh -c "$command"; hook after
            wipsnap recover; test "$(cat big notes | cksum)" = "$sum"
        done"#;
    if project.sandbox.can_mount() {
        project.sandbox.command("unshare").args(["-rm", "sh", "-ec", script]).current_dir(&project.root).ok();
    }
}

#[test]
fn no_link_is_left_on_another_name_nor_made_for_what_git_or_a_script_may_run() {
    for command in
        ["git zip; rm -f data/big.csv", "./rm data/big.csv", "cat <<E\n$(gzip data/big.csv)\nE\nrm -f data/big.csv"]
    {
        let (project, sum) = project_with_large_file(12);
        project.sh(
            "git config alias.zip '!gzip data/big.csv'; echo 'gzip $1' > rm; chmod +x rm; ln data/big.csv data/other",
        );
        project.snapshot();
        let agent = Agent::new(&project, "s");
        ["rm data/other", command].iter().for_each(|script| agent.shell(script));
        assert_eq!(project.sh("zcat data/big.csv.gz | cksum"), sum, "{command}");
    }
}

#[test]
fn one_that_is_deleted_while_its_copy_is_being_made_comes_back() {
    not_under_wine!("its locks are not Linux's");
    let (project, sum) = project_with_large_file(100);
    project.snapshot();
    wait_until("the copy", || project.json("status")["rescue"]["files"] == 1);
    // This test stands in for the process that is making the copy, and has not filed it yet.
    let turn = project.sh("ls ~/.local/share/wipsnap/rescue/*/parked/*.turn");
    let (filed, turn) = (turn.trim().trim_end_matches(".turn"), File::open(turn.trim()).unwrap());
    turn.lock().unwrap();
    project.sh(&format!("mv '{filed}' ../unfiled"));
    assert_eq!(project.json("status")["rescue"]["large_files"], 1);

    // While the file is there, nothing waits for the copy or relies on it.
    assert_eq!(project.lost(), [""; 0]);

    project.sh("rm data/big.csv");
    let mut recovery = project
        .wipsnap("recover")
        .env("WIPSNAP_LOG", "debug")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(recovery.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("waiting for the copy")));
    project.sh(&format!("mv ../unfiled '{filed}'"));
    drop(turn);
    log.for_each(drop);
    assert!(recovery.wait().unwrap().success());
    assert_eq!(project.sh("cksum < data/big.csv"), sum);
}
