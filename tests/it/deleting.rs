//! wipsnap's own decisions never destroy a copy.

use std::fs;

use serde_json::json;

use crate::{
    damage::Acknowledged,
    support::{
        Project, Run, Sandbox, Via, agent::Agent, assert_contains, column, disk, items, noise, text, wait_until,
        with_and_without_watcher,
    },
};

with_and_without_watcher!(a_file_that_was_moved_in_from_an_ignored_folder_is_not_undone_away);

fn with_versions(project: &Project, count: u64) -> Acknowledged {
    let mut acknowledged = Acknowledged::default();
    for version in 0..count {
        project.write("a.txt", version.to_string());
        acknowledged.snapshot(project);
    }
    acknowledged
}

/// A hook that finds retention due, and all that it starts.
fn retention_from(project: &Project, variables: &[(&str, &str)]) {
    project.sandbox.make_retention_due();
    project.wipsnap("hook").envs(variables.iter().copied()).ok();
    project.sandbox.settle();
}

#[test]
fn no_projects_name_passes_for_debris() {
    let sandbox = Sandbox::new();
    for name in ["tmp_analysis", ".tmp-x", ".wipsnap-tmp", "x.lock"] {
        let project = sandbox.repository(name, &[("a.txt", "")]);
        let acknowledged = with_versions(&project, 2);
        sandbox.settle();
        project.sh("find ~/.local -exec touch -h -d '2 days ago' {} +");
        retention_from(&project, &[]);
        project.run("prune");
        acknowledged.check(&project);
    }
}

#[test]
fn damage_here_takes_nothing_from_the_remote() {
    for damage in [": > packed-refs", "rm packed-refs", "head -c 150 packed-refs > cut; mv cut packed-refs"] {
        let project = Project::seeded();
        project.git("init -q --bare ../remote.git");
        let acknowledged = with_versions(&project, 4);
        let ids = project.ids();
        project.sh(&format!("wipsnap prune; wipsnap push ../remote.git; cd '{}'; {damage}", project.store().display()));

        assert_contains!(project.wipsnap("push ../remote.git").exits(3).stderr, "verify --repair");
        let on_remote = project.git("-C ../remote.git rev-list --all");
        assert!(ids.iter().all(|id| on_remote.contains(id)), "after `{damage}`");
        project.run("verify --repair");
        acknowledged.check(&project);
    }
}

#[test]
fn one_projects_variables_never_prune_another() {
    let sandbox = Sandbox::new();
    let [quiet, strict] = ["quiet", "strict"].map(|name| sandbox.repository(name, &[("a.txt", "")]));
    let acknowledged = with_versions(&quiet, 3);
    with_versions(&strict, 3);
    let variables = [("WIPSNAP_KEEP_DAYS", "0"), ("WIPSNAP_KEEP_LAST", "1")];
    for _ in 0..2 {
        sandbox.skip_hours(25);
        retention_from(&strict, &variables);
    }
    assert_eq!(strict.ids().len(), 1);
    strict.wipsnap("prune").envs(variables).ok();
    acknowledged.check(&quiet);
}

#[test]
fn one_wrong_clock_deletes_nothing() {
    let sandbox = Sandbox::new();
    let [quiet, busy] = ["quiet", "busy"].map(|name| sandbox.repository(name, &[("a.txt", "")]));
    let acknowledged = with_versions(&quiet, 3);
    for days in [40, -40, 400, -400] {
        sandbox.skip_hours(24 * days);
        retention_from(&busy, &[]);
    }
    acknowledged.check(&quiet);
}

#[test]
fn a_budget_that_cannot_be_met_costs_no_history_and_is_reported() {
    let project = Project::seeded();
    project.sandbox.configure("max_store_mb = 1");
    project.write("big.bin", noise(1, 1_500_000));
    let acknowledged = with_versions(&project, 6);
    assert_contains!(project.run("prune").stderr, "big.bin");
    acknowledged.check(&project);
    assert_eq!(column(&project.json("status")["over_budget"]["paths"], "path"), ["big.bin"]);
    assert_contains!(project.wipsnap("doctor").finish().stdout, "over its budget");
}

#[test]
fn the_budget_takes_from_the_worktree_that_fills_it() {
    let quiet = Project::seeded();
    let busy = quiet.add_worktree("busy");
    let acknowledged = with_versions(&quiet, 6);
    for version in 0..12 {
        busy.write("churn.bin", noise(version, 1_000_000));
        busy.snapshot();
    }
    quiet.sandbox.configure("max_store_mb = 7");
    retention_from(&quiet, &[]);

    acknowledged.check(&quiet);
    assert!(disk::usage(&quiet.store()) <= 7 << 20);
    let last = &busy.json("status")["last_removed"];
    assert_eq!((&last["reason"], &last["paths"]), (&json!("budget"), &json!(["churn.bin"])));
}

#[test]
fn a_file_that_recover_could_not_merge_stays_lost_and_kept() {
    let project = Project::seeded();
    project.sh("echo work > a.txt; echo notes > n; wipsnap snapshot; git checkout -q .; rm n; wipsnap snapshot");
    project.write("a.txt", "later\n");
    project.wipsnap("recover").exits(3);
    for content in ["1", "2"] {
        project.write("other", content);
        project.sh("wipsnap snapshot; wipsnap prune --keep 1");
    }
    let lost = project.json("lost");
    assert_eq!(column(&lost, "path"), ["a.txt"]);
    assert_eq!(project.run(&format!("cat {} a.txt", text(&lost[0]["id"]))).stdout, "work\n");
}

fn a_file_that_was_moved_in_from_an_ignored_folder_is_not_undone_away(via: Via) {
    let project = Project::with(&[(".gitignore", ".next/\n")]);
    project.write(".next/n.md", "the only copy\n");
    let _watcher = project.begin(via);
    let before = project.snapshot();
    // File times move in ticks, and the file has to be older than the call.
    project.sh("until touch ../tick; [ ../tick -nt .next/n.md ]; do :; done");
    Agent::new(&project, "s").shell("mv .next/n.md n.md; echo new > new.txt");

    for command in ["undo".to_owned(), format!("restore {before} --exact")] {
        let refused = &project.wipsnap(&format!("--json {command}")).exits(3).json()["refused"];
        assert_eq!((column(refused, "path"), column(refused, "reason")), (vec!["n.md"], vec!["moved-in"]));
        assert_eq!((project.read("n.md").as_str(), project.has("new.txt")), ("the only copy\n", false));
    }
}

#[test]
fn a_restore_over_a_file_that_a_watcher_saw_move_in_can_be_undone() {
    let project = Project::with(&[(".gitignore", "scratch/\n"), ("n", "first\n")]);
    project.write("scratch/n", "moved in\n");
    let before = project.snapshot();
    wait_until("the file clock to move on", || project.json("snapshot")["files_hashed"] == 0);
    let _watcher = project.watch();
    project.sh(&format!("mv scratch/n n; wipsnap snapshot; wipsnap restore {before}; wipsnap undo"));
    assert_eq!(project.read("n"), "moved in\n");
}

#[test]
fn a_store_inside_the_project_survives_git_clean() {
    let project = Project::seeded();
    let said = project.sh("export WIPSNAP_HOME=$PWD/.wip; echo work > w; wipsnap snapshot; git clean -qfd; \
                           wipsnap recover; wipsnap status");
    assert_contains!(said, "git clean -x");
    assert_eq!(project.git("status --porcelain"), "?? w\n");
}

#[test]
fn the_repo_store_survives_a_loop_of_gc() {
    let project = Project::seeded();
    project.sandbox.configure("store = 'repo'");
    let mut collector = project.shell("while [ ! -e ../stop ]; do git gc -q --prune=now || true; done").start();
    let acknowledged = with_versions(&project, 80);
    project.sh("touch ../stop");
    collector.wait();
    project.sh("git init -q ../other; git -C ../other fetch -q ../project 'refs/*:refs/copy/*'");
    acknowledged.check(&project);
}

#[test]
fn a_shared_repository_stays_writable_for_its_group() {
    let project = Sandbox::new().folder("project");
    project.sandbox.configure("store = 'repo'");
    project.sh("umask 077; git init -q --shared=group; git commit -q --allow-empty -m first; \
                for n in $(seq 30); do echo $n > $n; done; wipsnap snapshot");
    assert_eq!(project.sh("find .git/objects .git/refs -type d ! -perm -g=rwxs -o -type f ! -perm -g=r"), "");
}

#[test]
fn an_empty_id_names_nothing() {
    let project = Project::seeded();
    Agent::new(&project, "only").write("a.txt", "work\n");
    for command in ["undo --session ''", "undo --turn ''", "undo ''", "restore latest --timeline ''"] {
        project.wipsnap(command).exits(1);
    }
    assert_eq!(project.read("a.txt"), "work\n");
}

#[test]
fn every_deletion_is_logged_with_its_reason() {
    let project = Project::seeded();
    with_versions(&project, 3);
    project.run("prune --keep 1");
    let log = fs::read_to_string(project.sandbox.data().join("deletions")).unwrap();
    let first: serde_json::Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    assert_eq!(
        [&first["what"], &first["count"], &first["reason"]],
        [&json!("snapshots"), &json!(2), &json!("requested")]
    );
}

#[test]
fn nothing_is_deleted_that_cannot_be_logged() {
    let project = Project::seeded();
    let acknowledged = with_versions(&project, 3);
    fs::create_dir(project.sandbox.data().join("deletions")).unwrap();
    project.wipsnap("prune --keep 1").exits(1);
    acknowledged.check(&project);
}

#[test]
fn a_mistake_in_the_settings_stops_retention() {
    let project = Project::seeded();
    project.sandbox.configure("keep_last = 1\nkeep_days = 365");
    let ids = (with_versions(&project, 3), project.ids()).1;
    project.sandbox.configure("keep_last = 1\nkeep_day = 365");
    for _ in 0..2 {
        project.sandbox.skip_hours(24 * 10);
        retention_from(&project, &[]);
    }
    assert_eq!(project.ids(), ids);
    assert!(items(&project.json("status")["failures"]).iter().any(|failure| failure["source"] == "retention"));
}
