//! What an earlier release stored opens, whole, and stock git can read it too.

use std::{fs, path::Path};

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
        let script = "mount --bind . /mnt; export HOME=/mnt/home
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
