//! A large checkout's first snapshot leans on git's packs, and is exactly the disk all the same.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

use serde_json::json;

use crate::support::{Project, Run, Sandbox, assert_contains, disk, noise, seeds};

const BORROWED: &str = "borrowed from the repository packs=1";
const FILES: usize = 1100;

fn prose(topic: impl std::fmt::Display) -> String {
    format!("A line about {topic}, with $Id$ in it.\n").repeat(40)
}

/// A packed repository of many files, made with the shell's `preparation`.
fn large(files: &[(&str, &str)], preparation: &str) -> Project {
    let project = Sandbox::new().folder("project");
    project.git("init -q");
    (0..FILES).for_each(|number| project.write(format!("d{}/f{number}.txt", number % 20), prose(number)));
    files.iter().for_each(|(path, content)| project.write(path, content));
    project.sh(preparation);
    project.commit();
    project.git("repack -adq");
    project
}

/// Has git write every file, and then its index at a later moment, as in a checkout that has been there a while.
fn check_out_afresh(project: &Project) {
    project.sh("git ls-files -z | xargs -0 rm; git checkout -q -- .");
    let index = fs::File::open(project.path(".git/index")).unwrap();
    index.set_modified(SystemTime::now() + Duration::from_secs(2)).unwrap();
}

fn first_snapshot_log(project: &Project) -> String {
    project.wipsnap("snapshot").env("WIPSNAP_LOG", "debug").ok().stderr
}

/// Without git, nothing can end the borrowing.
fn hook_without_git(project: &Project, payload: &serde_json::Value) {
    project.wipsnap("hook").env("PATH", "").feed(payload.to_string().as_bytes()).expect(0);
    project.sandbox.settle();
}

#[test]
fn whatever_git_makes_of_a_file_the_snapshot_has_its_bytes() {
    let attributes = "d1/* text eol=crlf\nd2/* ident\nd3/* filter=lfs\n";
    let lfs = "git config filter.lfs.clean 'sed s/line/l/'; git config filter.lfs.smudge 'sed s/l/line/'";

    let tricks = [
        "echo more >> $f",
        "cp -p $f ../was; tr a-z b-za < ../was > $f; touch -r ../was $f",
        "git update-index --assume-unchanged $f; tr a-z b-za < $f > ../new; cat ../new > $f",
        "git update-index --skip-worktree $f; echo other > $f",
        "echo staged >> $f; git add $f",
        "git update-index --cacheinfo 100644,$(git rev-parse HEAD:d0/f0.txt),$f",
        "chmod +x $f",
        "rm $f; ln -s elsewhere $f",
    ];
    for mut random in seeds().take(2) {
        let project = large(&[(".gitattributes", attributes)], lfs);
        check_out_afresh(&project);
        for (trick, number) in tricks.iter().cycle().zip(random.choose_multiple(1..FILES, 24)) {
            project.sh(&format!("f=d{}/f{number}.txt; {trick}", number % 20));
        }
        assert_contains!(first_snapshot_log(&project), BORROWED);
        assert_eq!(project.files_of(&project.snapshot()), project.disk());
        assert_eq!(project.json("status")["self_contained"], true);
        project.assert_store_is_sound();
    }
}

#[test]
fn a_filter_that_keeps_the_size_is_not_believed() {
    let filter = "git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'";
    let attributes = "echo '*.txt filter=rot' >";
    for (place, removal) in [
        ("d1/.gitattributes", "git config --remove-section filter.rot"),
        ("d1/.gitattributes", "git config --remove-section filter.rot; rm d1/.gitattributes"),
        (".git/info/attributes", "git config --remove-section filter.rot"),
        (".git/info/attributes", "rm .git/info/attributes"),
        (".git/info/attributes", "git config --remove-section filter.rot; rm .git/info/attributes"),
    ] {
        let project = large(&[], &format!("{filter}; mkdir -p .git/info; {attributes} {place}"));
        check_out_afresh(&project);
        project.sh(removal);
        assert!(project.files_of(&project.snapshot()) == project.disk(), "{place}: {removal}");
    }
}

#[test]
fn an_encoding_that_keeps_the_size_is_not_believed() {
    // Six characters take eighteen bytes in UTF-8, and as many here with the two escapes.
    let text = prose("plain text") + "\x1b$B$3$s$K$A$O!#\x1b(B\n";
    let project = large(&[(".gitattributes", "jp working-tree-encoding=ISO-2022-JP\n"), ("jp", &text)], "");
    assert_eq!(project.git("cat-file -s HEAD:jp").trim(), text.len().to_string());
    check_out_afresh(&project);
    project.sh("rm .gitattributes");
    assert!(project.files_of(&project.snapshot()) == project.disk());
}

#[test]
fn what_git_changes_without_a_filter_is_not_believed() {
    let replace = "git replace $(git rev-parse HEAD:$f) $(tr a-z b-za < $f | git hash-object -w --stdin)";
    for (attributes, then) in [("", replace), ("*.id ident", "true")] {
        let line = format!("$Id: {} $\n", "0".repeat(40));
        let project = large(&[("small.id", &line.repeat(100)), ("large.id", &line.repeat(60_000))], "");
        project.write(".git/info/attributes", attributes);
        project.sh(&format!("for f in small.id large.id; do {then}; done"));
        check_out_afresh(&project);
        let before = project.disk();
        assert_eq!(project.read("large.id").len(), line.len() * 60_000);
        assert!(!project.read("large.id").starts_with(&line));
        crate::support::agent::Agent::new(&project, "s").shell("rm small.id large.id");
        project.run("undo");
        assert!(project.disk() == before, "{attributes}{then}");
    }
}

#[test]
fn committed_secrets_and_history_do_not_stay_in_the_store() {
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", "MIIEsecret".repeat(200));
    let past = "echo bygone > old; git add old; git commit -qm old; rm old";
    let project = large(&[("deploy", &key), (".env", &prose("a password"))], past);
    check_out_afresh(&project);
    assert_contains!(first_snapshot_log(&project), BORROWED);
    assert_eq!(project.skipped(), [".env secret", "deploy secret"]);
    assert!(!["MIIEsecret", "a password", "bygone"].iter().any(|text| project.store_holds(text)));
    let packs = disk::children(&project.store().join("objects/pack"));
    assert!(packs.iter().all(|pack| pack.metadata().unwrap().nlink() == 1), "{packs:?}");
}

#[test]
fn a_project_that_is_wiped_right_after_its_first_hook_comes_back() {
    let project = large(&[], "");
    check_out_afresh(&project);
    project.sandbox.configure("rescue = false");
    project.sh("echo work >> d1/f1.txt; echo new > new.txt");
    let wanted = project.disk();
    hook_without_git(&project, &json!({"event": "session-start"}));
    assert_eq!(project.json("status")["self_contained"], false);
    assert_contains!(project.run("status").stdout, "shares git's packs");

    fs::remove_dir_all(&project.root).unwrap();
    project.assert_store_is_sound();
    project.run("restore latest --to back");
    assert_eq!(disk::read(&project.sandbox.path("back")), wanted);
    project.sandbox.wipsnap("prune").ok();
    assert_eq!(project.json("status")["self_contained"], true);
    project.assert_store_is_sound();
}

#[test]
fn a_hook_has_the_borrowing_ended_in_the_background_and_a_new_worktree_needs_none() {
    let project = large(&[], "");
    project.sh("wipsnap hook </dev/null");
    project.sandbox.settle();
    assert_eq!(project.json("status")["self_contained"], true);
    let worktree = project.add_worktree("second");
    assert!(!first_snapshot_log(&worktree).contains("borrowed"));
    assert_eq!(worktree.files_of(&worktree.snapshot()), worktree.disk());
}

#[test]
fn a_command_that_writes_into_gits_packs_waits_for_the_stores_own_copy() {
    let project = large(&[], "");
    project.sandbox.configure("hook_timeout_ms = 80000");
    let wanted = project.disk();
    let command = "chmod u+w .git/objects/pack/*; truncate -s 0 .git/objects/pack/*";
    let payload = json!({"event": "before-tool", "tool": "Bash", "command": command});
    project.shell(&format!("wipsnap hook; {command}")).feed(payload.to_string().as_bytes()).expect(0);
    project.sandbox.settle();
    assert_eq!(project.files_of(&project.ids()[0]), wanted);
}

#[test]
fn damage_in_a_borrowed_pack_is_mended_from_the_disk_unasked() {
    let project = large(&[], "");
    check_out_afresh(&project);
    hook_without_git(&project, &json!({"event": "session-start"}));
    let packs = disk::children(&project.path(".git/objects/pack"));
    let pack = packs.iter().find(|path| path.extension().is_some_and(|it| it == "pack")).unwrap();
    project.sh("chmod u+w .git/objects/pack/*");
    let mut bytes = fs::read(pack).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 200].copy_from_slice(&noise(1, 200));
    fs::write(pack, bytes).unwrap();

    project.snapshot();
    assert_eq!(project.json("status")["self_contained"], true);
    assert_eq!(project.files_of(&project.ids()[0]), project.disk());
}

#[test]
fn one_more_ignored_file_among_thousands_costs_little_and_each_is_still_known() {
    let project = Project::with(&[(".gitignore", "*.o\n"), ("out/keep.txt", "kept\n")]);
    let fill =
        |numbers: std::ops::Range<usize>| numbers.for_each(|number| project.write(format!("out/{number}.o"), ""));
    let step = |content: &str| {
        project.write("a.txt", content);
        project.snapshot()
    };
    let object_bytes = || -> u64 {
        let sizes = project.store_git("cat-file --batch-all-objects --batch-check=%(objectsize)").stdout;
        sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum()
    };
    fill(0..900);
    step("few");
    fill(900..5000);
    step("many");
    let before = object_bytes();
    fill(5000..5001);
    step("one more");
    assert!(object_bytes() - before < 10_000, "{} bytes", object_bytes() - before);

    // They were there before this step let them in, so taking it back must not remove them.
    project.write(".gitignore", "");
    project.snapshot();
    project.run("undo");
    assert_eq!(disk::children(&project.path("out")).len(), 5002);
    project.assert_store_is_sound();
}
