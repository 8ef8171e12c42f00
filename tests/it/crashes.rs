//! A process is killed at each of its write steps.

use rustix::process::Signal;

use crate::{
    damage::Acknowledged,
    support::{Project, Run, Running, Via, agent::hook, disk, noise, wait_until},
};

/// Runs a command as far as a fail point.
fn pause_at(project: &Project, point: &str, arguments: &str) -> Running {
    let mut running = project.wipsnap(arguments).env("PAUSE_AT", point).start();
    wait_until(point, || {
        assert!(!running.has_ended(), "`{arguments}` never came to {point}");
        running.lines().contains(&"reached".to_owned())
    });
    running
}

fn busy_project() -> (Project, Acknowledged) {
    let (project, mut acknowledged) = (Project::seeded(), Acknowledged::default());
    for round in 0..4 {
        project.write("a.txt", noise(round, 5000));
        // Enough new files for a pack of their own.
        if round % 2 == 0 {
            project.sh(&format!("mkdir -p many; for n in $(seq 120); do echo {round}.$n > many/$n; done"));
        }
        acknowledged.snapshot(&project);
    }
    project.sandbox.settle();
    (project, acknowledged)
}

fn debris(project: &Project) -> Vec<std::path::PathBuf> {
    let mut found = disk::descendants(&project.store());
    found.retain(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        let is_git_lock = name.ends_with(".lock") && !path.parent().unwrap().ends_with("wipsnap");
        let is_half_a_pack =
            name.starts_with("pack-") && !["idx", "pack"].iter().all(|it| path.with_extension(it).exists());
        name.contains("tmp") || is_git_lock || is_half_a_pack
    });
    found
}

#[test]
fn a_killed_snapshot_costs_nothing() {
    let (project, mut acknowledged) = busy_project();
    let points = ["store-before-rename", "after-objects", "before-ref", "after-ref", "during-sync", "before-index"];
    for (point, files) in points.map(|point| (point, 2)).into_iter().chain([("pack-before-rename", 150)]) {
        project.sh(&format!("for n in $(seq {files}); do echo {point}.$n > many/$n; done"));
        drop(pause_at(&project, point, "snapshot"));
        acknowledged.check(&project);
        acknowledged.snapshot(&project);
    }
    project.run("prune");
    acknowledged.check(&project);
    assert_eq!(debris(&project), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn a_killed_first_snapshot_costs_nothing() {
    for point in ["pack-before-rename", "after-objects", "before-ref", "after-ref"] {
        let project = Project::seeded();
        project.sh("for n in $(seq 150); do echo $n > $n; done");
        drop(pause_at(&project, point, "snapshot"));
        assert_eq!(project.captured(Via::Scan), project.disk());
        project.assert_store_is_sound();
    }
}

#[test]
fn prune_frees_what_killed_snapshots_left() {
    let (project, acknowledged) = busy_project();
    for (round, point) in ["after-objects", "before-ref", "pack-before-rename"].into_iter().enumerate() {
        (0..120).for_each(|file| project.write(format!("big/{file}"), noise(round as u64 * 1000 + file, 20_000)));
        drop(pause_at(&project, point, "snapshot"));
    }
    project.sh("rm -r big; wipsnap prune");
    assert!(disk::usage(&project.store()) < 500_000);
    acknowledged.check(&project);
}

#[test]
fn a_killed_prune_or_compaction_costs_nothing_and_its_debris_is_removed() {
    for point in [
        "prune-before-refs",
        "prune-after-refs",
        "compact-after-pack",
        "compact-while-deleting",
        "compact-while-retiring",
        "compact-before-refs",
    ] {
        let (project, mut acknowledged) = busy_project();
        drop(pause_at(&project, point, "prune --keep 2"));
        acknowledged.keep_last(2);
        acknowledged.check(&project);
        // What the pruned snapshots held must be stored anew, not assumed.
        project.write("a.txt", noise(0, 5000));
        acknowledged.snapshot(&project);
        project.run("prune --keep 3");
        acknowledged.check(&project);
        assert_eq!(debris(&project), [""; 0].map(std::path::PathBuf::from), "{point}");
    }
}

#[test]
fn an_interrupted_restore_leaves_whole_files_and_finishes_when_run_again() {
    for point in
        ["restore-after-pre-restore", "restore-after-removal", "restore-before-rename", "restore-before-record"]
    {
        let (project, mut acknowledged) = busy_project();
        let (id, wanted) = (project.snapshot(), project.disk());
        project.sh("echo newer > a.txt; echo newer > many/7; echo extra > extra.txt");
        let newer = project.disk();
        drop(pause_at(&project, point, &format!("restore {id} --exact")));
        let captured = project.captured(Via::Scan);
        assert!(
            captured.iter().all(|(path, entry)| [&wanted, &newer].iter().any(|tree| tree.get(path) == Some(entry)))
        );
        assert!(project.ids().iter().any(|id| project.files_of(id) == newer), "{point}");

        project.run(&format!("restore {id} --exact"));
        assert_eq!(project.disk(), wanted, "{point}");
        acknowledged.snapshot(&project);
        acknowledged.check(&project);
    }
}

#[test]
fn a_paused_writer_keeps_its_lock_and_hooks_still_return() {
    let (project, acknowledged) = busy_project();
    project.sandbox.configure("hook_timeout_ms = 200");
    project.write("a.txt", "the paused writer's\n");
    let writer = pause_at(&project, "before-ref", "snapshot");
    writer.signal(Signal::STOP);
    project.write("a.txt", "the hook's\n");
    hook(&project, "", b"");
    assert_eq!(project.ids().len(), 4);
    drop(writer);
    project.sandbox.settle();
    assert_eq!(project.run("cat latest a.txt").stdout, "the hook's\n");
    acknowledged.check(&project);
}

#[test]
fn a_power_cut_costs_only_what_was_not_synced() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (project, mut acknowledged) = busy_project();
        let (store, marker) = (project.store(), project.timeline_dir().join("state/synced"));
        let synced = disk::read_with_git(&store);
        for round in 0..3 {
            project.write(format!("src/{}", round % 2), noise(100 + round, 3000));
            drop(pause_at(&project, "after-ref", "snapshot"));
        }
        for (path, _) in disk::read_with_git(&store).iter().filter(|(path, entry)| synced.get(*path) != Some(entry)) {
            let path = store.join(disk::path_of(path));
            let bytes = std::fs::read(&path).unwrap();
            std::fs::remove_file(&path).unwrap();
            match random.u8(..5) {
                0 => {}
                1 => disk::write(&path, ""),
                2 => disk::write(&path, &bytes[..bytes.len() / 2]),
                3 => disk::write(&path, vec![0; bytes.len()]),
                _ => disk::write(&path, bytes),
            }
        }
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| "none".to_owned());
        disk::write(&marker, std::fs::read_to_string(&marker).unwrap_or_default().replace(boot.trim(), "earlier"));

        acknowledged.snapshot(&project);
        acknowledged.check(&project);
    }
}

#[test]
fn any_one_object_that_was_not_synced_may_be_missing() {
    let project = Project::seeded();
    project.snapshot();
    project.sandbox.settle();
    let store = project.store();
    let synced = disk::read_with_git(&store);
    for round in 0..3 {
        project.write(format!("src/{}", round % 2), noise(round, 100));
        drop(pause_at(&project, "after-ref", "snapshot"));
    }
    let mut unsynced = disk::read_with_git(&store);
    unsynced.retain(|path, _| path.starts_with(b"objects/") && !synced.contains_key(path));
    assert!(unsynced.len() >= 15);
    project.sh(&format!("cp -a '{}' ../kept", store.display()));
    for path in unsynced.keys() {
        project.sh(&format!("rm -rf '{0}'; cp -a ../kept '{0}'", store.display()));
        std::fs::remove_file(store.join(disk::path_of(path))).unwrap();
        project.snapshot();
        project.sandbox.settle();
        project.assert_store_is_sound();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_hook_whose_snapshot_is_killed_says_so_in_status() {
    use rustix::process::{Pid, kill_process};

    use crate::support::{assert_contains, wait_for};

    let (project, _) = busy_project();
    let mut hook = project.shell("exec wipsnap hook </dev/null");
    let mut hook = hook.env("PAUSE_AT", "after-objects").env("WIPSNAP_HOOK_TIMEOUT_MS", "600000").start();
    let children = format!("/proc/{0}/task/{0}/children", hook.pid());
    let child = wait_for("the hook's child", || std::fs::read_to_string(&children).ok()?.trim().parse().ok());
    kill_process(Pid::from_raw(child).unwrap(), Signal::KILL).unwrap();
    assert_eq!(hook.wait(), 0);
    assert_contains!(project.run("status").stdout, "was killed");
}

#[test]
fn a_kill_while_rescuing_loses_no_version() {
    for point in ["rescue-before-rename", "rescue-before-present", "restore-before-rename"] {
        let project = crate::rescue::precious_project();
        let (before, _) = (project.read("notes/ideas.md"), project.snapshot());
        project.sh("rm notes/ideas.md; echo new > notes/new");
        drop(pause_at(&project, point, "recover"));
        project.sh("wipsnap prune; wipsnap recover; wipsnap verify; rm notes/new; wipsnap recover");
        assert_eq!(
            (project.read("notes/ideas.md"), project.read("notes/new")),
            (before, "new\n".to_owned()),
            "{point}"
        );
        assert_eq!(project.sh("find . -name '.wipsnap-*'"), "", "{point}");
    }
}
