//! `restore` destroys nothing, in either kind of store.

use std::fs;

use serde_json::json;

use crate::support::{Project, Run, Sandbox, assert_contains, column, disk, noise, not_under_wine, text};

/// Runs `check` on a seeded repository, once for each kind of store.
fn turn_rescue_off(project: &Project) {
    project.sh("printf '\\nrescue = false\\n' >> ~/.config/wipsnap/config.toml");
}

pub fn in_both_stores(check: impl Fn(&Project)) {
    for store in ["shadow", "repo"] {
        eprintln!("with the {store} store");
        let project = Project::seeded();
        project.sandbox.configure(&format!("store = '{store}'"));
        check(&project);
        project.assert_store_is_sound();
    }
}

#[test]
fn a_newer_edit_comes_back_with_undo() {
    in_both_stores(|project| {
        project.write("a.txt", "older\n");
        let id = project.snapshot();
        project.write("a.txt", "typed by hand, never recorded\n");
        assert_contains!(project.run(&format!("restore {id}")).said(), "wipsnap undo");
        assert_eq!(project.read("a.txt"), "older\n");
        assert_eq!(column(&project.json("list -n 2"), "kind"), ["restore", "pre-restore"]);
        project.run("undo");
        assert_eq!(project.read("a.txt"), "typed by hand, never recorded\n");
    });
}

#[test]
fn newer_files_go_only_with_exact_and_unrecorded_ones_never() {
    in_both_stores(|project| {
        project.write("a.txt", "older\n");
        let id = project.snapshot();
        project.sh("echo '*.log' > .gitignore; echo log > run.log; echo s > .env; mkdir new; echo new > new/file");
        project.write("huge.bin", vec![0; 3 << 20]);
        project.run(&format!("restore {id}"));
        assert!(project.has("new/file"));
        let report = project.json(&format!("restore {id} --exact"));
        assert_eq!(report["removed"], json!([".gitignore", "new/file"]));
        assert_eq!(disk::names(&project.disk()), [".env", "a.txt", "huge.bin", "run.log", "src/lib.rs"]);
        assert!(!project.has("new"));
        project.run(&format!("restore {id} --exact"));
        assert!(project.has("run.log"));
    });
}

#[test]
fn nothing_is_written_through_a_symlink() {
    not_under_wine!("Wine follows every symlink");
    in_both_stores(|project| {
        project.sh("echo inside > src/lib.rs; echo inside > a.txt");
        let (id, wanted) = (project.snapshot(), project.disk());
        let outside = project.sandbox.folder("outside");
        outside.sh("echo outside > lib.rs; echo outside > a.txt");
        let untouched = outside.disk();
        project.sh("rm -r src a.txt; ln -s ../outside src; ln -s ../outside/a.txt a.txt");
        project.run(&format!("restore {id}"));
        assert_eq!((project.disk(), outside.disk()), (wanted, untouched));
    });
}

#[test]
fn types_come_back_and_what_was_in_the_way_comes_back_with_undo() {
    in_both_stores(|project| {
        project.write("a.txt", "a file\n");
        let (id, before) = (project.snapshot(), project.disk());
        project.sh("rm -r a.txt src; mkdir -p a.txt/deep/empty; echo in > a.txt/deep/in; echo flat > src");
        let after = project.disk();
        project.run(&format!("restore {id}"));
        assert_eq!(project.disk(), before);
        project.run("undo");
        assert_eq!(project.disk(), after);
    });
}

#[test]
fn head_the_index_and_the_stash_stay_as_they_are() {
    in_both_stores(|project| {
        project.write("a.txt", "older\n");
        let id = project.snapshot();
        project.commit();
        project.sh("echo stashed > a.txt; git stash -q; echo staged > a.txt; git add a.txt");
        let git_state = || (project.git("rev-parse HEAD stash"), fs::read(project.path(".git/index")).unwrap());
        let before = git_state();
        project.run(&format!("restore {id} --exact"));
        assert_eq!((project.read("a.txt").as_str(), git_state()), ("older\n", before));
    });
}

#[test]
fn latest_in_one_worktree_never_gives_anothers_files() {
    in_both_stores(|project| {
        let other = project.add_worktree("other");
        project.write("a.txt", "main\n");
        project.snapshot();
        other.write("a.txt", "other\n");
        other.snapshot();
        project.write("a.txt", "scribble\n");
        project.run("restore latest");
        assert_eq!(project.read("a.txt"), "main\n");
    });
}

#[test]
fn a_file_that_no_snapshot_holds_is_refused_and_force_moves_it_to_the_trash() {
    in_both_stores(|project| {
        turn_rescue_off(project);
        project.sh("echo small > data.bin; echo older > a.txt");
        let id = project.snapshot();
        let huge = noise(1, 3 << 20);
        project.write("data.bin", &huge);
        project.write("a.txt", "newer\n");
        let report = project.wipsnap(&format!("--json restore {id}")).exits(3).json();
        assert_eq!((&report["written"], column(&report["refused"], "reason")), (&json!(["a.txt"]), vec!["too-large"]));
        assert_eq!(fs::read(project.path("data.bin")).unwrap(), huge);

        let trash = Project::new(
            project.sandbox.clone(),
            text(&project.json(&format!("restore {id} --force"))["trash"]).into(),
        );
        assert_eq!(project.read("data.bin"), "small\n");
        assert_eq!(fs::read(trash.path("data.bin")).unwrap(), huge);
        assert!(trash.mode(".") == 0o700 || crate::support::is_under_wine());
        assert_contains!(project.wipsnap("undo").exits(3).stderr, "trash");
    });
}

#[test]
fn a_path_that_the_snapshot_skipped_is_never_touched() {
    in_both_stores(|project| {
        turn_rescue_off(project);
        project.write("data.bin", vec![0; 3 << 20]);
        project.write("a.txt", "older\n");
        let id = project.snapshot();
        project.write("data.bin", "small now\n");
        project.run(&format!("restore {id} --exact --force"));
        assert_eq!(project.read("data.bin"), "small now\n");
    });
}

#[test]
fn paths_are_relative_to_the_current_directory_and_other_files_keep_their_times() {
    in_both_stores(|project| {
        project.sh("echo 1 > src/lib.rs; echo 1 > src/same.rs; echo 1 > a.txt");
        let id = project.snapshot();
        project.sh("echo 2 > src/lib.rs; echo 2 > a.txt; touch -t 200101010000 src/same.rs");
        let modified = || project.path("src/same.rs").metadata().unwrap().modified().unwrap();
        let before = modified();
        project.wipsnap(&format!("restore {id} .")).current_dir(project.path("src")).ok();
        assert_eq!(
            (project.read("src/lib.rs"), project.read("a.txt"), modified()),
            ("1\n".into(), "2\n".into(), before)
        );
        assert_contains!(project.wipsnap(&format!("restore {id} typo.txt")).exits(1).stderr, "typo.txt");
        project.wipsnap(&format!("restore {id} ../elsewhere")).exits(1);
    });
}

#[test]
fn a_dry_run_changes_and_records_nothing() {
    in_both_stores(|project| {
        project.write("a.txt", "older\n");
        let id = project.snapshot();
        project.sh("echo newer > a.txt; echo new > new.txt");
        let before = (project.disk(), project.ids());
        let report = project.json(&format!("restore {id} --exact --dry-run"));
        assert_eq!((&report["written"], &report["removed"]), (&json!(["a.txt"]), &json!(["new.txt"])));
        assert_eq!((project.disk(), project.ids()), before);
    });
}

#[test]
fn to_fills_another_folder_and_overwrites_nothing_there() {
    in_both_stores(|project| {
        project.write("a.txt", "older\n");
        let (id, wanted) = (project.snapshot(), project.disk());
        project.run(&format!("restore {id} --to ../copy"));
        let copy = project.sandbox.folder("copy");
        assert_eq!(copy.disk(), wanted);
        copy.write("a.txt", "edited in the copy\n");
        project.wipsnap(&format!("restore {id} --to ../copy")).exits(3);
        assert_eq!(copy.read("a.txt"), "edited in the copy\n");
        project.wipsnap(&format!("restore {id} --to .git/hooks")).exits(1);
    });
}

#[test]
fn an_unwritable_folder_is_named_and_the_rest_is_restored() {
    not_under_wine!("it needs POSIX permissions");
    let project = Sandbox::unprivileged().folder("project");
    project.sh("mkdir shut; echo 1 > shut/file; echo 1 > open");
    let id = project.snapshot();
    project.sh("echo 2 > shut/file; echo 2 > open; chmod 555 shut");
    let report = project.wipsnap(&format!("--json restore {id}")).exits(3).json();
    assert_eq!(column(&report["refused"], "path"), ["shut/file"]);
    assert_eq!((project.read("open"), project.read("shut/file")), ("1\n".into(), "2\n".into()));
}

#[test]
fn nothing_changes_if_the_pre_restore_snapshot_cannot_be_taken() {
    not_under_wine!("it needs another user");
    let project = Sandbox::unprivileged().folder("project");
    project.sh("echo 1 > file");
    let id = project.snapshot();
    project.sandbox.settle();
    project.sh(&format!("echo unrecorded > file; chmod -R a-w {}/objects", project.store().display()));
    project.wipsnap(&format!("restore {id}")).exits(1);
    assert_eq!(project.read("file"), "unrecorded\n");
}

#[test]
fn a_watcher_records_one_snapshot_for_a_restore() {
    let project = Project::seeded();
    project.sh("for n in $(seq 300); do echo old > f$n; done");
    let _watcher = project.watch_with(&[("WIPSNAP_IDLE_MS", "1"), ("WIPSNAP_MAX_WAIT_MS", "1")]);
    let id = project.snapshot();
    project.sh("for n in $(seq 300); do echo new > f$n; done");
    let before = project.snapshot();
    project.run(&format!("restore {id}"));
    assert_eq!(project.json("snapshot")["created"], false);
    let rows = project.json("list -n 2");
    assert_eq!(
        (&rows[0]["kind"], &rows[0]["files_changed"], &rows[1]["id"]),
        (&json!("restore"), &json!(300), &json!(before))
    );
}

#[test]
fn a_named_file_that_cannot_be_written_elsewhere_is_no_success() {
    let project = Project::with(&[(".gitignore", "data\n")]);
    project.sh("seq 500 > data");
    let id = project.snapshot();
    project.sh("rm data; wipsnap snapshot; wipsnap lost --dismiss all; wipsnap prune");
    assert_contains!(project.wipsnap(&format!("restore {id} data --to ../other")).exits(3).stderr, "expired");
}

#[test]
fn dismissing_a_loss_gives_up_nothing_else_that_its_step_replaced() {
    let project = Project::with(&[(".gitignore", "data\nother\n")]);
    project.sh("seq 500 > data; seq 900 > other");
    let (id, before) = (project.snapshot(), project.read("other"));
    project.sh("rm data; sed -i 1d other; wipsnap snapshot; wipsnap lost --dismiss all; wipsnap prune");
    assert_eq!(project.run(&format!("cat {id} other")).stdout, before);
}

#[test]
fn an_exact_restore_names_the_likely_outputs_that_it_leaves() {
    let project = Project::with(&[(".gitignore", "out/\n")]);
    project.sh("mkdir out; echo result > out/r; wipsnap checkpoint good; rm -r out");
    assert_eq!(project.json("restore good --exact")["outputs_left"], serde_json::json!(["out/r"]));
    assert_eq!(project.sh("wipsnap restore good out/r >&2; cat out/r"), "result\n");
}
