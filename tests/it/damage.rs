//! Damaged stores and full disks.

use std::{fs, path::PathBuf};

use crate::support::{
    Project, Run, Sandbox, Via,
    agent::{Agent, shell_call},
    assert_contains, column, disk, noise,
};

/// Snapshots that were reported as taken, each with the disk as it was then.
#[derive(Default)]
pub struct Acknowledged(Vec<(String, disk::Tree)>);

impl Acknowledged {
    #[track_caller]
    pub fn snapshot(&mut self, project: &Project) {
        self.0.push((project.snapshot(), project.disk()));
    }

    #[cfg(any(debug_assertions, feature = "failpoints"))]
    pub fn keep_last(&mut self, count: usize) {
        self.0.drain(..self.0.len() - count);
    }

    #[track_caller]
    pub fn check(&self, project: &Project) {
        project.assert_store_is_sound();
        let listed = project.ids();
        for (id, tree) in &self.0 {
            assert!(listed.contains(id), "{id} is gone");
            assert_eq!(&project.files_of(id), tree);
        }
    }
}

fn with_history() -> (Project, Acknowledged) {
    let (project, mut acknowledged) = (Project::seeded(), Acknowledged::default());
    for content in ["two\n", "three\n", "four\n"] {
        project.write("a.txt", content);
        acknowledged.snapshot(&project);
    }
    project.sandbox.settle();
    (project, acknowledged)
}

fn loose_object(project: &Project, name: &str) -> PathBuf {
    let id = project.store_git(&format!("rev-parse {name}")).stdout;
    project.store().join("objects").join(&id[..2]).join(id[2..].trim())
}

fn overwrite(path: &std::path::Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::remove_file(path).unwrap();
    fs::write(path, bytes).unwrap();
}

#[test]
fn zeroed_or_missing_bookkeeping_heals_unaided() {
    let (project, mut acknowledged) = with_history();
    project.sh("wipsnap list; wipsnap lost");
    let store = project.store();
    let bookkeeping =
        [disk::descendants(&store.join("wipsnap")), vec![store.join("config"), store.join("HEAD")]].concat();
    for (number, path) in bookkeeping.iter().enumerate() {
        for is_removed in [false, true] {
            eprintln!("{} is {}", path.display(), if is_removed { "removed" } else { "zeroed" });
            if is_removed {
                let _ = fs::remove_file(path);
            } else if path.exists() {
                overwrite(path, |bytes| bytes.fill(0));
            }
            project.write("a.txt", format!("{number} {is_removed}"));
            acknowledged.snapshot(&project);
        }
    }
    acknowledged.check(&project);
}

#[test]
fn a_damaged_ref_is_written_again() {
    let (project, mut acknowledged) = with_history();
    overwrite(&disk::descendants(&project.store().join("refs"))[1], |bytes| bytes.fill(0));
    project.write("a.txt", "five\n");
    acknowledged.snapshot(&project);
    acknowledged.check(&project);
}

#[test]
fn a_truncated_object_is_never_reused() {
    let (project, mut acknowledged) = with_history();
    overwrite(&loose_object(&project, &format!("{}:a.txt", acknowledged.0[1].0)), |bytes| bytes.truncate(10));
    project.write("a.txt", "three\n");
    acknowledged.snapshot(&project);
    acknowledged.check(&project);
}

#[test]
fn verify_names_damage_restore_refuses_it_and_repair_keeps_the_rest() {
    let (project, acknowledged) = with_history();
    let damaged = &acknowledged.0[1].0;
    overwrite(&loose_object(&project, &format!("{damaged}:a.txt")), |bytes| bytes[12] ^= 0xff);
    assert!(column(&project.wipsnap("--json verify").exits(1).json()["damage"], "id").contains(&damaged.as_str()));
    project.write("src/lib.rs", "unrecorded\n");
    let before = project.disk();
    project.wipsnap(&format!("restore {damaged}")).exits(1);
    assert_eq!(project.disk(), before);

    project.wipsnap("verify --repair").finish();
    project.assert_store_is_sound();
    assert_eq!(project.files_of(&acknowledged.0[0].0), acknowledged.0[0].1);
}

#[test]
fn undoing_a_repaired_step_removes_no_file_that_was_there_before_it() {
    for damaged in [":src/lib.rs", ":src", "^{tree}"] {
        let project = Project::seeded();
        project.snapshot();
        project.write("src/lib.rs", "earlier\n");
        let earlier = project.snapshot();
        project.sh("echo later > src/lib.rs; echo new > new");
        project.snapshot();
        project.sandbox.settle();
        fs::remove_file(loose_object(&project, &format!("{earlier}{damaged}"))).unwrap();
        project.wipsnap("verify --repair").finish();
        project.assert_store_is_sound();
        project.wipsnap("undo latest").finish();
        assert_eq!(project.read("src/lib.rs"), "later\n", "{damaged}");
        assert_eq!(project.root.join("new").exists(), damaged == "^{tree}");
    }
}

#[test]
fn a_damaged_pack_is_mended_from_the_disk() {
    let (project, mut acknowledged) = (Project::seeded(), Acknowledged::default());
    (0..150).for_each(|number| project.write(format!("many/{number}"), noise(number, 2000)));
    acknowledged.snapshot(&project);
    project.sandbox.settle();
    let packs = disk::children(&project.store().join("objects/pack"));
    let pack = packs.iter().find(|path| path.extension().is_some_and(|suffix| suffix == "pack")).unwrap();
    overwrite(pack, |bytes| bytes[150_000..150_100].fill(0));
    assert_eq!(column(&project.wipsnap("--json status --check").exits(3).json()["at_risk"], "reason")[0], "damage");
    project.wipsnap("verify --repair").finish();
    acknowledged.check(&project);
}

#[test]
fn restore_does_not_overwrite_a_file_whose_only_copy_is_damaged() {
    let (project, acknowledged) = with_history();
    project.write("b.txt", "a newer step\n");
    project.snapshot();
    project.sandbox.settle();
    overwrite(&loose_object(&project, &format!("{}:a.txt", acknowledged.0[2].0)), |bytes| bytes[12] ^= 0xff);
    project.run(&format!("restore {}", acknowledged.0[0].0));
    project.run("undo");
    assert_eq!(project.read("a.txt"), "four\n");
}

#[test]
fn a_store_of_a_newer_format_is_refused_and_left_alone() {
    let (project, _) = with_history();
    let store = project.store();
    disk::write(&store.join("wipsnap/format"), "3\n");
    let before = disk::read_with_git(&store);
    project.write("a.txt", "five\n");
    for command in ["snapshot", "list", "restore latest"] {
        assert_contains!(project.wipsnap(command).exits(1).stderr, "upgrade");
    }
    project.wipsnap("prune").env("WIPSNAP_NOW", "2099-01-01T00:00:00Z").finish();
    assert_eq!(disk::read_with_git(&store), before);
}

/// The store lies on a 4 MB filesystem, which exists only in a mount namespace of its own.
#[test]
fn a_really_full_filesystem_does_no_damage_and_snapshots_resume() {
    let project = Sandbox::new().folder("project");
    if !project.sandbox.can_mount() {
        return;
    }
    project.write("../random", noise(1, 1 << 20));
    project.write(
        "../script",
        r#"export WIPSNAP_HOME=$HOME/small WIPSNAP_MIN_FREE_MB=0
        mkdir $WIPSNAP_HOME; mount -t tmpfs -o size=4m tmpfs $WIPSNAP_HOME
        echo first > a.txt; wipsnap checkpoint first
        for room in 0 4 8 12 16 20 24 28 32 64; do
            cat /dev/zero > $WIPSNAP_HOME/filler 2>/dev/null || true; truncate -s -${room}K $WIPSNAP_HOME/filler
            echo $room > a.txt; head -c ${room}K ../random > b.bin
            if wipsnap snapshot; then test "$(wipsnap cat latest a.txt)" = $room; fi
            test "$(wipsnap cat first a.txt)" = first
            wipsnap prune || true
        done
        rm $WIPSNAP_HOME/filler
        wipsnap snapshot; wipsnap verify; wipsnap cat latest b.bin | cmp - b.bin
        git --git-dir $WIPSNAP_HOME/stores/*.git fsck --strict"#,
    );
    assert_contains!(project.shell("unshare -rm sh -e ../script").ok().stderr, "No space left");
}

#[test]
fn doctor_says_how_to_mend_what_it_finds() {
    let project = Project::seeded();
    project.sh("wipsnap install claude");
    let _watcher = project.begin(Via::Watcher);
    assert!(!column(&project.json("doctor"), "status").contains(&"problem"));
    project.sandbox.configure("min_free_mb = 1000000000");
    let checks = project.wipsnap("--json doctor").exits(3).json();
    let disk_check = crate::support::items(&checks).iter().find(|check| check["check"] == "disk").unwrap();
    assert_eq!((disk_check["status"].as_str(), disk_check["hint"].is_string()), (Some("problem"), true));
}

#[test]
fn a_long_timeline_keeps_its_open_call_and_gets_lost_refs_back() {
    let project = Project::seeded();
    project.snapshot();
    let agent = Agent::new(&project, "s");
    let call = agent.begin(shell_call("sh long"));
    project.sh("for n in $(seq 530); do echo $n > a.txt; wipsnap snapshot; done");
    agent.end(&call);
    let row = &project.json("list -n 1")[0];
    assert_eq!((&row["kind"], &row["approximate"]), (&"tool".into(), &false.into()));

    project.run("prune");
    let all = || project.run("list --all --oneline").stdout;
    for (sequence, mender) in [(520, "snapshot"), (2, "prune")] {
        let (before, packed) = (all(), project.store().join("packed-refs"));
        let lines = fs::read_to_string(&packed).unwrap();
        let others = lines.split_inclusive('\n').filter(|line| !line.ends_with(&format!("/{sequence:010}\n")));
        fs::write(&packed, others.collect::<String>()).unwrap();
        assert_ne!(all(), before);
        project.run(mender);
        assert_eq!(all(), before, "{mender}");
    }
}
