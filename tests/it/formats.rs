//! What an earlier release stored opens, whole, and stock git can read it too.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use serde_json::Value;

use crate::support::{Project, Run, Sandbox, disk, items, text};

fn unpacked_fixtures(folder: &str) -> Vec<Sandbox> {
    let mut archives = disk::children(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(folder));
    archives.retain(|path| path.extension().is_some_and(|suffix| suffix == "gz"));
    assert!(!archives.is_empty());
    let unpack = |archive: &std::path::PathBuf| {
        let sandbox = Sandbox::new();
        sandbox.command("tar").args(["--no-same-owner", "-xzpf"]).arg(archive).ok();
        sandbox
    };
    archives.iter().map(unpack).collect()
}

#[test]
fn every_format_version_lists_and_restores_as_it_did() {
    for sandbox in unpacked_fixtures("stores") {
        // The fixture was made under /mnt.
        let link = sandbox.stores()[0].join("wipsnap/repository");
        fs::remove_file(&link).unwrap();
        std::os::unix::fs::symlink(sandbox.path("repo/.git"), link).unwrap();
        let _ = fs::remove_file(sandbox.stores()[0].join("wipsnap/place"));
        let here = sandbox.folder("elsewhere");
        let projects = here.json("projects");
        assert_eq!(items(&projects).len(), 2);
        for project in items(&projects) {
            let (kind, timeline) = (text(&project["project"]).replace("/mnt/", ""), text(&project["timeline"]));
            let expected: Value =
                serde_json::from_slice(&fs::read(sandbox.path(format!("expected/{kind}.json"))).unwrap()).unwrap();
            let listed = here.json(&format!("list --all --timeline {timeline}"));
            assert_eq!(items(&listed).len(), items(&expected).len());
            for (row, expected) in items(&listed).iter().zip(items(&expected)) {
                for (field, value) in expected.as_object().unwrap() {
                    assert_eq!(&row[field], value, "{field} of {row}");
                }
                let id = text(&row["id"]);
                here.run(&format!("restore {id} --timeline {timeline} --to {id}"));
                assert_eq!(disk::read(&here.path(&id)), disk::read(&sandbox.path("expected").join(&id)));
                assert_eq!(here.mode(&format!("{id}/private")), 0o600);
            }
        }
    }
}

#[test]
fn every_format_version_is_built_upon() {
    for sandbox in unpacked_fixtures("stores").into_iter().filter(Sandbox::can_mount) {
        let script = "mount --bind . /mnt; mount -t tmpfs tmpfs /proc; export HOME=/mnt/home
            for kind in shadow repo; do
                cd /mnt/$kind; export WIPSNAP_STORE=$kind
                wipsnap recover; grep -x meanwhile concurrent.txt
                echo newer > a.txt; wipsnap snapshot; wipsnap restore AUTH-1/green; grep -x two a.txt; wipsnap verify
            done";
        sandbox.command("unshare").args(["-rm", "sh", "-ec", script]).ok();
    }
}

#[test]
fn every_format_version_of_the_rescue_store_gives_back_what_was_lost() {
    for sandbox in unpacked_fixtures("rescue").into_iter().filter(Sandbox::can_mount) {
        let script = "mount --bind . /mnt; mount -t tmpfs tmpfs /proc; export HOME=/mnt/home; cd /mnt/project
            wipsnap recover; wipsnap verify; git fsck
            seq 40000 | cmp - data/rows; grep -x KEY=1 .env; grep -x beside /mnt/beside
            git show unpushed:on-branch | grep -x branch; git stash pop; grep -x stashed stashed";
        sandbox.command("unshare").args(["-rm", "sh", "-ec", script]).ok();
    }
}

/// Runs `script` in the project of a fixture from `history/`, as on the machine that made it.
fn in_history_fixture(sandbox: &Sandbox, script: &str) -> Command {
    let mut command = sandbox.command("unshare");
    let start = "mount --bind . /mnt; mount -t tmpfs tmpfs /proc; export HOME=/mnt/home; cd /mnt/project";
    command.args(["-rm", "sh", "-ec", &format!("{start}; {script}")]);
    command
}

/// Holds a fixture from `history/` to what its own release said of it.
fn assert_history_is_whole(sandbox: &Sandbox) {
    let run = |script: &str| in_history_fixture(sandbox, script).ok();
    let expected =
        |name: &str| serde_json::from_slice::<Value>(&fs::read(sandbox.path("expected").join(name)).unwrap()).unwrap();
    let (listed, then) = (run("wipsnap list --all --json").json(), expected("list.json"));
    for expected in items(&then) {
        let row = items(&listed).iter().find(|row| row["id"] == expected["id"]).unwrap();
        // Format 1 left saved files out of a row's figures.
        let fields = expected
            .as_object()
            .unwrap()
            .iter()
            .filter(|(name, _)| !["files_changed", "added", "removed"].contains(&name.as_str()));
        fields.for_each(|(field, value)| assert_eq!(&row[field], value, "{field} of {row}"));
    }
    assert!(items(&listed).len() <= items(&then).len() + 1);
    let rows = |all: Value| BTreeSet::from_iter(items(&all).iter().map(Value::to_string));
    assert_eq!(rows(run("wipsnap lost --all --json").json()), rows(expected("lost.json")));
    run(r#"wipsnap prune
        for copy in $(cd ../expected/files; find * -type f); do
            wipsnap cat ${copy%%/*} ${copy#*/} | cmp - ../expected/files/$copy
        done
        wipsnap recover data/state; grep -x 'third state' data/state
        wipsnap recover $(wipsnap lost --json | grep -o '"step":"[0-9a-f]*' | head -1 | cut -c9-)
        yes large | head -c 3000000 | cmp - data/large; test -d data/empty; test ! -e data/draft
        seq -f 'note %g' 30 | cmp - data/notes; grep -x KEY=1 .env; grep -x beside /mnt/beside
        git show unpushed:on-branch | grep -x branch; git show stash^3:stashed | grep -x stashed
        wipsnap restore safe --staged; git show :a.txt | grep -x staged
        wipsnap restore safe --exact; seq 1000 | cmp - data/rows; grep -x 'first state' data/state
        wipsnap verify; git fsck"#);
}

#[test]
fn every_format_version_has_the_past_that_it_had() {
    unpacked_fixtures("history").iter().filter(|sandbox| sandbox.can_mount()).for_each(assert_history_is_whole);
}

#[test]
fn an_upgrade_can_be_killed_at_any_step() {
    let steps = ["format", "folders", "records", "snapshot", "present", "links", "end"];
    let points =
        steps.map(|step| format!("upgrade-before-{step}")).into_iter().chain(["rescue-before-rename".to_owned()]);
    for point in points {
        let sandbox = unpacked_fixtures("history").swap_remove(0);
        if sandbox.can_mount() {
            let upgrade = in_history_fixture(&sandbox, "exec wipsnap list").env("PAUSE_AT", &point).start();
            upgrade.wait_for_line("reached");
            drop(upgrade);
            assert_history_is_whole(&sandbox);
        }
    }
}

#[test]
fn the_documented_recovery_with_git_alone_gives_back_the_bytes() {
    let project = Project::with(&[(".gitattributes", "* text eol=crlf\n"), ("src/main.rs", "unix\n")]);
    let id = project.snapshot();
    let manual = include_str!("../../docs/store-format.md");
    let recipe = manual.split("```").nth(1).unwrap().trim_start_matches("sh");
    let recipe = recipe.replace("myproject-2d3b7c5615ff.git", project.store().file_name().unwrap().to_str().unwrap());
    let elsewhere = project.sandbox.folder("elsewhere");
    elsewhere.sh(&recipe.replace(" ID", &format!(" {id}")));
    assert_eq!(disk::read(&elsewhere.path("rescued")), project.disk());
}
