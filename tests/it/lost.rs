//! Losses are noticed, ordinary git work is not, and one command brings everything back.

use crate::{
    restore::in_both_stores,
    support::{
        Project, Run, Via, agent::Agent, assert_contains, column, disk, items, wait_until, with_and_without_watcher,
    },
};

with_and_without_watcher!(
    restore_latest_reverses_a_wipe,
    recover_leaves_later_work_alone,
    a_dropped_stash_is_a_loss,
    a_removed_worktree_comes_back,
    a_project_that_was_seen_half_deleted_comes_back,
    ordinary_git_work_raises_no_alarm,
);

fn work_in(project: &Project) -> disk::Tree {
    project.sh("echo edited > a.txt; mkdir -p new; echo untracked > new/notes.txt");
    project.snapshot();
    project.disk()
}

fn restore_latest_reverses_a_wipe(via: Via) {
    in_both_stores(|project| {
        let watcher = project.begin(via);
        let wanted = work_in(project);
        project.sh("git reset -q --hard; git clean -qfd");
        project.snapshot_via(via);
        assert_eq!(project.lost(), ["a.txt", "new/notes.txt"]);
        assert_eq!(project.json("list")[0]["loss"], true);
        assert_contains!(project.run("list").stdout, "wipsnap recover");
        if let Some(watcher) = &watcher {
            watcher.wait_for_line(r#""recover":"wipsnap recover""#);
        }

        project.run("restore latest");
        assert_eq!((project.disk(), project.lost()), (wanted.clone(), vec![]));
        let ids = project.ids();
        project.run("restore latest");
        assert_eq!((project.disk(), project.ids()), (wanted, ids));
    });
}

fn recover_leaves_later_work_alone(via: Via) {
    in_both_stores(|project| {
        let _watcher = project.begin(via);
        work_in(project);
        project.git("checkout -q -- .");
        project.snapshot_via(via);
        project.sh("echo later > src/lib.rs; echo later > later.txt");
        project.snapshot_via(via);
        project.write("unrecorded.txt", "later\n");
        project.run("recover");
        let contents = ["a.txt", "src/lib.rs", "later.txt", "unrecorded.txt"].map(|path| project.read(path));
        assert_eq!(contents, ["edited\n", "later\n", "later\n", "later\n"]);
    });
}

fn a_dropped_stash_is_a_loss(via: Via) {
    in_both_stores(|project| {
        let _watcher = project.begin(via);
        let wanted = work_in(project);
        project.git("stash -q -u");
        project.snapshot_via(via);
        assert_eq!(project.lost(), [""; 0]);
        project.git("stash drop -q");
        assert_eq!(project.lost(), ["a.txt", "new/notes.txt"]);
        project.run("restore latest");
        assert_eq!(project.disk(), wanted);
    });
}

fn a_removed_worktree_comes_back(via: Via) {
    in_both_stores(|main| {
        let worktree = main.add_worktree("feature");
        let _watcher = worktree.begin(via);
        worktree.sh("mkdir made; for n in $(seq 300); do echo $n > made/$n; done");
        worktree.snapshot_via(via);
        let wanted = worktree.disk();
        main.git("worktree remove --force ../feature");
        main.git("gc -q --prune=now");
        let removed = &main.json("status")["removed_worktrees"];
        assert_eq!(column(removed, "project"), [worktree.root.to_str().unwrap()]);
        let projects = main.json("projects");
        assert!(
            items(&projects)
                .iter()
                .any(|row| row["project"] == worktree.root.to_str().unwrap() && row["exists"] == false)
        );
        worktree.run("restore latest");
        assert_eq!(worktree.disk(), wanted);
    });
}

fn a_project_that_was_seen_half_deleted_comes_back(via: Via) {
    for first_to_go in [".git src", "src new"] {
        let project = Project::seeded();
        let _watcher = project.begin(via);
        let wanted = work_in(&project);
        project.sh(&format!("rm -rf {first_to_go}"));
        project.snapshot();
        std::fs::remove_dir_all(&project.root).unwrap();

        project.run("restore latest --to copy");
        assert_eq!(disk::read(&project.sandbox.path("copy")), wanted, "{first_to_go} went first");
        project.run("restore latest");
        assert_eq!(project.disk(), wanted, "{first_to_go} went first");
    }
}

fn ordinary_git_work_raises_no_alarm(via: Via) {
    let project = Project::with(&[("a.txt", "1\n2\n3\n4\n5\n6\n7\n8\n"), ("b.txt", "b\n"), ("dos.txt", "x\ny\n")]);
    let _watcher = project.begin(via);
    for step in [
        "git switch -qc topic; echo topic > topic.txt; echo topic > b.txt",
        "git add -A; git commit -qm topic; git switch -q main",
        "echo main > b.txt; git commit -qam main; git switch -q topic",
        "git rebase main || true",
        "git rebase --abort",
        "git rebase -q -X theirs main",
        "echo draft > draft.txt; echo 9 >> a.txt",
        "mv draft.txt renamed.txt",
        "git stash -q -u",
        "(echo 0; cat a.txt) > t; mv t a.txt; git commit -qam zero",
        "git stash pop -q",
        "git add -A; git commit -qm more; git mv a.txt moved.txt",
        "git commit -qm moved; git config core.autocrlf true; rm dos.txt; git checkout -q dos.txt",
        "git config core.autocrlf false; rm dos.txt; git checkout -q dos.txt",
        "git rm -q b.txt",
        "git commit -qm removed; git switch -q --detach main",
    ] {
        project.sh(step);
        project.snapshot_via(via);
        assert_eq!(project.lost(), [""; 0], "after `{step}`");
    }
    assert!(items(&project.json("list")).iter().all(|row| row["loss"] == false));
}

#[test]
fn a_wipe_that_no_snapshot_saw_is_reversed_too() {
    in_both_stores(|project| {
        let wanted = work_in(project);
        project.sh("git reset -q --hard; git clean -qfd");
        assert_eq!(project.lost(), ["a.txt", "new/notes.txt"]);
        project.run("restore latest");
        assert_eq!(project.disk(), wanted);
    });
}

#[test]
fn an_older_loss_is_named_and_recovered_by_path() {
    let project = Project::seeded();
    let at =
        |time: &str, command: &str| project.wipsnap(command).env("WIPSNAP_NOW", format!("2030-01-01T{time}Z")).ok();
    project.sh("echo old > old.txt; echo first > one.txt; echo second > two.txt");
    at("09:00:00", "snapshot");
    for (time, victim) in [("09:01:00", "old.txt"), ("11:00:00", "one.txt"), ("11:00:20", "two.txt")] {
        project.sh(&format!("rm {victim}"));
        at(time, "snapshot");
    }
    assert_contains!(at("11:01:00", "restore latest").said(), "takes that one");
    assert_eq!(["old.txt", "one.txt", "two.txt"].map(|path| project.has(path)), [false, true, true]);
    at("11:02:00", "recover old.txt");
    assert_eq!(project.read("old.txt"), "old\n");
    assert_contains!(at("11:03:00", "lost").said(), "No loss stands.");
}

#[test]
fn a_loss_in_the_last_turn_is_recovered_with_the_turns_later_work() {
    let project = Project::seeded();
    project.write("notes.txt", "mine\n");
    let agent = Agent::new(&project, "s");
    agent.prompt("tidy up");
    agent.shell("git clean -qfd");
    agent.write("a.txt", "the agent went on\n");
    agent.end_turn();
    project.wipsnap("restore latest").env("WIPSNAP_NOW", "2099-01-01T00:00:00Z").ok();
    assert_eq!([project.read("notes.txt"), project.read("a.txt")], ["mine\n", "the agent went on\n"]);
}

#[test]
fn a_recovered_file_does_not_displace_newer_work_in_its_place() {
    let project = Project::seeded();
    project.write("plan", "a file\n");
    project.snapshot();
    project.sh("rm plan");
    project.snapshot();
    project.write("plan/part.txt", "newer\n");
    project.wipsnap("recover").exits(3);
    assert_eq!(project.read("plan/part.txt"), "newer\n");
}

#[test]
fn a_watcher_that_sees_rm_rf_as_it_happens_loses_nothing() {
    let project = Project::seeded();
    // There the watcher polls, and each look at a file is slow.
    let count = if crate::support::is_under_wine() { 4 } else { 40 };
    project
        .sh(&format!("for d in $(seq {count}); do mkdir d$d; for f in $(seq 25); do echo $d.$f > d$d/$f; done; done"));
    project.sh("git add d1*; git commit -qm some");
    let _watcher = project.watch_with(&[("WIPSNAP_IDLE_MS", "1"), ("WIPSNAP_MAX_WAIT_MS", "1")]);
    let wanted = project.disk();
    project.sh("for entry in d* .git *; do rm -rf $entry; done; rmdir $PWD");
    project.run("restore latest");
    assert_eq!(project.disk(), wanted);
    wait_until("the watcher to take up the new directory", || project.json("snapshot")["via"] == "watcher");
}
