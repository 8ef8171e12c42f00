//! Named checkpoints, and the store inside the repository.

use serde_json::json;

use crate::{
    restore::in_both_stores,
    support::{Project, Run, assert_contains, column, disk, items},
};

#[test]
fn a_checkpoint_holds_untracked_files_and_is_found_by_name() {
    in_both_stores(|project| {
        project.run("checkpoint clean");
        project.sh("echo staged > a.txt; git add a.txt; echo new > new.txt");
        let (wanted, status) = (project.disk(), project.git("status --short"));
        project.run("checkpoint 'before: the ~big~ rewrite' --unit AUTH-1");
        assert_eq!(project.git("status --short"), status);
        project.run("restore clean --exact");
        assert_eq!((project.read("a.txt").as_str(), project.has("new.txt")), ("one\n", false));
        project.run("restore 'AUTH-1/before: the ~big~ rewrite'");
        assert_eq!(project.disk(), wanted);
        assert_eq!(column(&project.json("list --unit AUTH-1"), "name"), ["before: the ~big~ rewrite"]);
    });
}

#[test]
fn a_name_is_reused_only_with_force_and_must_not_read_as_another_id() {
    let project = Project::seeded();
    project.run("checkpoint mark");
    project.write("a.txt", "two\n");
    assert_contains!(project.wipsnap("checkpoint mark").exits(1).stderr, "--force");
    project.run("checkpoint mark --force");
    assert_eq!(project.run("cat mark a.txt").stdout, "two\n");
    for name in ["latest", "latest~2", "10m", "2026-03-01", "abcdef12", "''"] {
        assert_ne!(project.wipsnap(&format!("checkpoint {name}")).finish().code, 0, "{name}");
    }
    project.run("checkpoint mark --delete");
    project.wipsnap("show mark").exits(1);
}

#[test]
fn a_unit_keeps_its_last_checkpoints() {
    in_both_stores(|project| {
        project.run("checkpoint other");
        for number in 1..=4 {
            project.write("a.txt", number.to_string());
            project.run(&format!("checkpoint step{number} --unit work --auto"));
        }
        project.run("prune --unit work --keep 2");
        assert_eq!(column(&project.json("list --unit work"), "name"), ["step4", "step3"]);
        project.run("show other");
    });
}

fn with_repo_store() -> Project {
    let project = Project::seeded();
    project.sandbox.configure("store = 'repo'");
    project
}

#[test]
fn the_repo_store_adds_only_objects_and_its_own_refs() {
    let project = with_repo_store();
    assert_eq!(project.json("snapshot")["created"], false);
    assert_eq!(project.git("for-each-ref refs/wip-snapshots"), "");
    project.write("new.txt", "new\n");
    let before = disk::read_with_git(&project.root);
    let id = project.snapshot();
    let mut after = disk::read_with_git(&project.root);
    let own = [".git/objects/", ".git/refs/wip-snapshots/", ".git/wipsnap/"];
    after.retain(|path, _| before.contains_key(path) || !own.iter().any(|own| path.starts_with(own.as_bytes())));
    assert_eq!(after, before);
    assert_eq!(project.git(&format!("rev-parse {id}^")), project.git("rev-parse HEAD"));

    project.sh("rm new.txt; git reflog expire --expire=now --all; git gc -q --prune=now");
    project.run(&format!("restore {id}"));
    assert_eq!(project.read("new.txt"), "new\n");
    assert_contains!(project.wipsnap("doctor").finish().stdout, "--mirror");
}

#[test]
fn a_skipped_tracked_file_keeps_heads_entry_in_the_repo_store() {
    let project = with_repo_store();
    project.write(".env", "committed\n");
    project.commit();
    project.sh("echo hidden > .env; echo two > a.txt");
    let id = project.snapshot();
    assert_eq!(project.git(&format!("diff --name-only HEAD {id}")), "a.txt\n");
    assert!(!project.store_holds("hidden"));
    project.run(&format!("restore {id} --exact"));
    assert_eq!(project.read(".env"), "hidden\n");
}

#[test]
fn refs_that_other_tools_left_are_listed_restored_and_never_pruned() {
    let project = with_repo_store();
    project.sh("echo auto > a.txt; git update-ref refs/wip-snapshots/1700000000 $(git stash create)
         echo fspec > a.txt; git update-ref refs/fspec-checkpoints/AUTH-1/green $(git stash create); echo own > a.txt");
    project.snapshot();
    project.run("prune --keep 1 --force");
    let rows = project.json("list");
    let foreign: Vec<_> = items(&rows).iter().filter(|row| row["kind"] == "foreign").map(|row| &row["name"]).collect();
    assert_eq!(foreign, [&json!("green"), &json!(null)]);
    project.run("restore AUTH-1/green");
    assert_eq!(project.read("a.txt"), "fspec\n");
    project.run(&format!("restore {}", project.git("rev-parse refs/wip-snapshots/1700000000")));
    assert_eq!(project.read("a.txt"), "auto\n");
}

#[test]
fn reading_says_when_the_other_store_holds_snapshots_too() {
    let project = with_repo_store();
    project.write("a.txt", "two\n");
    project.snapshot();
    project.wipsnap("snapshot").env("WIPSNAP_STORE", "shadow").ok();
    assert_contains!(project.run("list").stderr, "shadow");
}

#[test]
fn the_repo_store_finds_its_repository_again_without_its_link() {
    let project = with_repo_store();
    project.write("a.txt", "two\n");
    let id = project.snapshot();
    std::fs::remove_file(project.sandbox.stores()[0].join("wipsnap/repository")).unwrap();
    assert_eq!(project.snapshot(), id);
}
