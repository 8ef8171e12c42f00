//! What is kept, what goes, and the limits that protect the disk.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    Project, Run, Sandbox, Via,
    agent::{Agent, shell_call},
    assert_contains, column, disk, items, noise, text, wait_until, with_and_without_watcher,
};

with_and_without_watcher!(
    pruning_frees_the_space_and_no_cache_points_at_what_went,
    a_runaway_folder_is_left_out_until_it_shrinks,
    a_runaway_with_no_folder_to_blame_suspends_snapshots_until_it_is_gone,
    the_free_space_floor_stops_writing_and_says_so,
);

/// Runs a command some days from now.
#[track_caller]
fn in_days(project: &Project, days: i64, arguments: &str) -> Value {
    let then = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * days);
    project.wipsnap(&format!("--json {arguments}")).env("WIPSNAP_NOW", then.to_string()).ok().json()
}

fn edit(project: &Project, content: impl AsRef<[u8]>) -> String {
    project.write("a.txt", content);
    project.snapshot()
}

fn pruning_frees_the_space_and_no_cache_points_at_what_went(via: Via) {
    let project = Project::seeded();
    let _watcher = project.begin(via);
    let ids: Vec<_> = (0..30).map(|version| edit(&project, noise(version, 1_000_000))).collect();
    let before = disk::usage(&project.store());
    assert_eq!(items(&project.json("prune --keep 3 --dry-run")["deleted"]).len(), 28);
    assert_eq!(project.ids().len(), 31);
    let report = project.json("prune --keep 3");
    assert_eq!((&report["kept"], project.ids()), (&json!(3), ids[27..].to_vec()));
    // The oldest that stays keeps its diff, and with it the version before.
    assert!(before - disk::usage(&project.store()) > 26_000_000);
    assert!(report["bytes_freed"].as_u64() > Some(26_000_000));
    assert_eq!(project.changes(&ids[27]), ["modified a.txt"]);

    project.write("a.txt", noise(0, 1_000_000));
    assert_eq!(project.captured(via), project.disk());
    project.assert_store_is_sound();
}

#[test]
fn old_snapshots_go_but_not_the_newest_nor_checkpoints_nor_lost_work() {
    let project = Project::seeded();
    project.sandbox.configure("keep_last = 2");
    project.write("lost.txt", "the only copy\n");
    project.snapshot();
    project.sh("rm lost.txt");
    edit(&project, "2");
    let named = text(&project.json("checkpoint named")["id"]);
    edit(&project, "3");
    project.run("checkpoint automatic --auto");
    let newest = [edit(&project, "4"), edit(&project, "5")];

    assert_eq!(in_days(&project, 6, "prune")["deleted"], json!([]));
    in_days(&project, 8, "prune");
    let left = project.ids();
    assert!(newest.iter().chain([&named]).all(|id| left.contains(id)));
    assert!(!project.subjects().contains(&"Checkpoint automatic".to_owned()));
    assert_eq!(project.lost(), ["lost.txt"]);
    project.wipsnap("prune --keep 1").finish();
    project.run("recover lost.txt");
    assert_eq!(project.read("lost.txt"), "the only copy\n");
}

#[test]
fn an_open_calls_base_survives_pruning() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    let call = agent.begin(shell_call("long"));
    for content in ["2", "3", "4"] {
        edit(&project, content);
    }
    project.run("prune --keep 1 --force");
    agent.end(&call);
    assert_contains!(project.run("show latest").stdout, "-one\n+4");
    project.assert_store_is_sound();
}

#[test]
fn an_untouched_project_goes_after_a_month_unless_it_is_watched_or_has_a_checkpoint() {
    let sandbox = Sandbox::new();
    let [idle, watched, marked] = ["idle", "watched", "marked"].map(|name| sandbox.repository(name, &[("a", "a")]));
    idle.snapshot();
    marked.run("checkpoint keep");
    let _watcher = watched.watch();
    in_days(&marked, 29, "prune");
    assert_eq!(sandbox.stores().len(), 3);
    in_days(&marked, 31, "prune");
    assert_eq!(sandbox.stores().len(), 2);
    assert_eq!((watched.ids().len(), marked.json("show keep")["name"].as_str()), (1, Some("keep")));
    idle.snapshot();
    idle.assert_store_is_sound();
}

#[test]
fn a_vanished_project_gets_a_week_from_when_that_is_noticed() {
    let project = Project::seeded();
    project.snapshot();
    project.sandbox.settle();
    fs::remove_dir_all(&project.root).unwrap();
    for (day, stores) in [(10, 1), (16, 1), (18, 0)] {
        in_days(&project, day, "prune");
        assert_eq!(project.sandbox.stores().len(), stores, "on day {day}");
    }
}

#[test]
fn nothing_is_deleted_for_an_unmounted_drive_or_a_damaged_record() {
    let damaged = Project::seeded();
    let (sandbox, id) = (&damaged.sandbox, damaged.snapshot());
    if sandbox.can_mount() {
        let on_a_drive =
            "mount -t tmpfs tmpfs $PWD; mkdir $PWD/work; echo a > $PWD/work/a; wipsnap -C $PWD/work snapshot";
        sandbox.folder("drive").sh(&format!("unshare -rm sh -ec '{on_a_drive}'"));
    }
    sandbox.settle();
    let stores = sandbox.stores();
    fs::write(damaged.timeline_dir().join("about.json"), [0; 40]).unwrap();
    for day in [1, 10] {
        in_days(&damaged, day, "prune");
    }
    assert_eq!((sandbox.stores(), damaged.snapshot()), (stores, id));
}

#[test]
fn past_the_budget_history_is_thinned() {
    let project = Project::seeded();
    let ids: Vec<_> = (0..10).map(|version| edit(&project, noise(version, 1 << 20))).collect();
    project.sandbox.configure("max_store_mb = 5");
    project.run("prune");
    let left = project.ids();
    assert_eq!((left.first(), left.last()), (ids.first(), ids.last()));
    assert!(disk::usage(&project.store()) <= 5 << 20);
}

#[test]
fn retention_runs_by_itself_after_a_hook() {
    let project = Project::seeded();
    project.sandbox.configure("keep_last = 1");
    for content in ["1", "2", "3"] {
        edit(&project, content);
    }
    project.sandbox.settle();
    project.write("a.txt", "4");
    for (day, left) in [(10, 4), (11, 1)] {
        let later = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * day);
        project.wipsnap("hook").env("WIPSNAP_NOW", later.to_string()).ok();
        project.sandbox.settle();
        assert_eq!(project.ids().len(), left, "on day {day}");
    }
    assert_contains!(project.run("status").stdout, "Removed   3 snapshots");
}

#[test]
fn prune_path_removes_a_secret_that_slipped_in() {
    let project = Project::seeded();
    let clean = project.snapshot();
    project.write("token.txt", "slipped in\n");
    project.snapshot();
    edit(&project, "2");
    project.sh("rm token.txt");
    edit(&project, "3");
    project.run("prune --path token.txt --force");
    assert!(!project.store_holds("slipped in"));
    assert_eq!(project.ids()[0], clean);
    assert_eq!(project.captured(Via::Scan), project.disk());
    project.assert_store_is_sound();
}

#[test]
fn prune_path_asks_before_it_takes_other_lost_work_along() {
    let project = Project::seeded();
    project.sh(
        "echo slipped > token.txt; echo work > work.txt; wipsnap snapshot; rm token.txt work.txt; wipsnap snapshot",
    );
    assert_contains!(project.wipsnap("prune --path token.txt").exits(1).stderr, "--force");
    assert!(project.lost().contains(&"work.txt".to_owned()));
    project.run("prune --path token.txt --force");
    assert!(!project.store_holds("slipped"));
}

#[test]
fn compaction_is_safe_beside_writers_and_readers() {
    let main = Project::seeded();
    let worktrees = [main.add_worktree("one"), main.add_worktree("two")];
    main.snapshot();
    std::thread::scope(|scope| {
        let write = |project: &Project| {
            // The same few contents again and again, so that objects are reused just as they are being removed.
            for round in 0..40 {
                let content = format!("{}\n", round % 3);
                project.sh(&format!("printf '{content}' > a.txt; wipsnap checkpoint now --force"));
                assert_eq!(project.run("cat now a.txt").stdout, content);
            }
        };
        let writers = worktrees.each_ref().map(|project| scope.spawn(move || write(project)));
        while !writers.iter().all(|writer| writer.is_finished()) {
            worktrees.iter().for_each(|project| drop(project.wipsnap("prune --keep 1 --force").finish()));
        }
    });
    main.assert_store_is_sound();
}

fn a_runaway_folder_is_left_out_until_it_shrinks(via: Via) {
    let project = Project::seeded();
    project.sandbox.configure("max_changed_files = 20");
    project.sh("mkdir tracked; for n in $(seq 30); do echo $n > tracked/$n; done; git add tracked");
    let watcher = project.begin(via);
    project.sh("mkdir -p out/gen; for n in $(seq 30); do echo $n > out/gen/$n; done; echo two > a.txt");
    project.snapshot_via(via);
    assert_eq!(project.run("cat latest a.txt").stdout, "two\n");
    assert_eq!(project.run("cat latest tracked/30").stdout, "30\n");
    assert_eq!(column(&project.json("status")["skipped"], "reason"), ["runaway"]);
    if let Some(watcher) = &watcher {
        watcher.wait_for_line("left out as a runaway");
    }

    project.sh("rm out/gen/1* out/gen/2*");
    wait_until("the folder to be captured", || project.files_of(&project.snapshot()) == project.disk());
    assert_eq!(project.skipped(), [""; 0]);
}

fn a_runaway_with_no_folder_to_blame_suspends_snapshots_until_it_is_gone(via: Via) {
    let project = Project::seeded();
    project.sandbox.configure("max_changed_files = 20");
    let _watcher = project.begin(via);
    let id = edit(&project, "work\n");
    project.sh("for n in $(seq 30); do echo $n > flood$n; done");
    assert_contains!(project.wipsnap("snapshot").exits(1).stderr, "max_changed_files");
    assert_eq!(project.json("status")["suspended"], true);
    project.sh("rm a.txt");
    project.run(&format!("restore {id} a.txt"));
    assert_eq!(project.read("a.txt"), "work\n");

    project.sh("rm flood1* flood2*");
    assert_eq!(project.captured(via), project.disk());
    assert_eq!(project.json("status")["suspended"], false);
}

fn the_free_space_floor_stops_writing_and_says_so(via: Via) {
    let project = Project::seeded();
    let watcher = project.begin(via);
    let configure = |settings: &str, reloads: usize| {
        project.sandbox.configure(settings);
        if let Some(watcher) = &watcher {
            watcher.signal(rustix::process::Signal::HUP);
            watcher.wait_for_lines("reloading the settings", reloads);
        }
    };
    configure("min_free_mb = 1000000000", 1);
    project.write("a.txt", "two\n");
    assert_contains!(project.wipsnap("snapshot").exits(1).stderr, "the disk is nearly full");
    assert_contains!(project.run("status").stdout, "the disk is nearly full");
    configure("", 2);
    assert_eq!(project.captured(via), project.disk());
    assert_eq!(project.json("status")["suspended"], false);
}

#[test]
fn a_restore_that_changes_nothing_leaves_no_cache_pointing_at_unpinned_objects() {
    let project = Project::seeded();
    project.snapshot();
    edit(&project, "2");
    project.write("a.txt", "stored by the restore, and pinned by nothing");
    project.sh("wipsnap restore latest src; wipsnap prune --keep 1");
    assert_eq!(project.captured(Via::Scan), project.disk());
    project.assert_store_is_sound();
}

#[test]
fn a_timeline_that_was_just_found_up_to_date_does_not_expire() {
    let project = Sandbox::new().folder("project");
    project.write("a.txt", "the only copy");
    let id = project.snapshot();
    assert_eq!(in_days(&project, 40, "status --check")["safe_to_delete"], true);
    project.sandbox.settle();
    in_days(&project, 41, "prune");
    assert_eq!(project.ids(), [id]);
}

#[test]
fn a_project_that_came_back_and_vanished_again_gets_a_new_week() {
    let project = Project::seeded();
    project.snapshot();
    project.sandbox.settle();
    fs::rename(&project.root, project.sandbox.path("away")).unwrap();
    in_days(&project, 1, "prune");
    fs::rename(project.sandbox.path("away"), &project.root).unwrap();
    // Without its marker, retention does not start by itself and notice the return.
    fs::remove_file(project.sandbox.data().join("maintained")).unwrap();
    in_days(&project, 9, "snapshot");
    fs::remove_dir_all(&project.root).unwrap();
    in_days(&project, 10, "prune");
    assert_eq!(project.ids().len(), 1);
}

#[test]
fn no_prune_takes_the_only_copy_of_what_has_gone_since_the_newest_snapshot() {
    let project = Project::seeded();
    project.sh("seq 30 > keys.json; seq 40 > notes; wipsnap checkpoint one --unit u; rm keys.json notes");
    assert_contains!(project.wipsnap("prune --path keys.json").exits(1).stderr, "--force");
    project.sh("wipsnap prune --unit u --keep 0; wipsnap recover; seq 40 | cmp - notes");
}

#[test]
fn an_output_that_went_with_a_dismissed_loss_is_not_erased_with_it() {
    let project = Project::with(&[(".gitignore", "out/\n*.db\n")]);
    project.sh("mkdir out; seq 9 > out/results.csv; seq 40 > a.db");
    let id = project.snapshot();
    project.sh("git clean -qfdx; wipsnap snapshot; wipsnap lost --dismiss all; wipsnap prune");
    project.wipsnap(&format!("cat {id} a.db")).exits(1);
    project.sh(&format!("wipsnap restore {id} out/results.csv; seq 9 | cmp - out/results.csv"));
}
