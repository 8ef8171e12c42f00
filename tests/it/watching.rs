//! The watcher: when it records, what it survives, and how it stops.

use std::{fs, io::Write};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Project, Run, Sandbox, Via, assert_contains, column, disk, http, not_under_wine, wait_until};

const QUICK: (&str, &str) = ("WIPSNAP_IDLE_MS", "20");

#[test]
fn it_records_when_idle_and_logs_one_object_a_line() {
    let project = Project::seeded();
    let watcher = project.watch_with(&[QUICK]);
    project.write("a.txt", "two\n");
    let line: Value = serde_json::from_str(&watcher.wait_for_line(r#""kind":"idle""#)).unwrap();
    assert_eq!(line["id"], project.json("list")[0]["id"]);
    assert!(watcher.lines().iter().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}

#[test]
fn a_file_that_is_written_without_pause_is_still_recorded() {
    let project = Project::seeded();
    let watcher = project.watch_with(&[("WIPSNAP_IDLE_MS", "600000"), ("WIPSNAP_MAX_WAIT_MS", "50")]);
    let mut log = fs::File::create(project.path("busy.txt")).unwrap();
    wait_until("three snapshots", || {
        log.write_all(b"more\n").unwrap();
        watcher.lines().iter().filter(|line| line.contains("busy.txt")).count() >= 3
    });
}

#[test]
fn a_signal_takes_a_last_snapshot() {
    not_under_wine!("it needs POSIX signals");
    for signal in [Signal::TERM, Signal::INT] {
        let project = Project::seeded();
        let mut watcher = project.watch();
        project.write("a.txt", "last words\n");
        watcher.signal(signal);
        assert_eq!(watcher.wait(), 0);
        assert_eq!(project.run("cat latest a.txt").stdout, "last words\n");
        assert_eq!(project.json("status")["watching"], false);
    }
}

#[test]
fn a_killed_watcher_leaves_no_lock_and_its_successor_catches_up() {
    let project = Project::seeded();
    drop(project.watch());
    project.write("a.txt", "while nobody watched\n");
    let _watcher = project.watch();
    assert_eq!(project.run("cat latest a.txt").stdout, "while nobody watched\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_burst_that_overflows_the_kernels_queue_is_complete() {
    not_under_wine!("it needs inotify");
    let project = Project::seeded();
    let watcher = project.watch();
    project.snapshot_via(Via::Watcher);
    watcher.signal(Signal::STOP);
    let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    // Alternating names keep the kernel from merging the events.
    (0..=queue).for_each(|number| project.write(format!("flood{}", number % 7), "flood"));
    project.sh("echo unseen > src/lib.rs; mkdir -p unseen/deep; echo unseen > unseen/deep/file");
    watcher.signal(Signal::CONT);
    assert_eq!(project.captured(Via::Watcher), project.disk());
    project.write("unseen/deep/file", "and watched from now on");
    assert_eq!(project.captured(Via::Watcher), project.disk());
}

/// How many inotify instances and watches a process has.
#[cfg(target_os = "linux")]
pub fn inotify_use(pid: u32) -> (usize, usize) {
    let descriptors = disk::children(format!("/proc/{pid}/fdinfo").as_ref());
    let watches =
        descriptors.iter().map(|info| fs::read_to_string(info).unwrap_or_default().matches("inotify wd").count());
    let watches: Vec<_> = watches.filter(|&count| count > 0).collect();
    (watches.len(), watches.iter().sum())
}

#[test]
#[cfg(target_os = "linux")]
fn ignored_directories_get_no_watches_and_cause_no_snapshots() {
    not_under_wine!("it needs inotify");
    let project = Project::with(&[(".gitignore", "build/\n")]);
    (0..2000).for_each(|number| fs::create_dir_all(project.path(format!("build/{number}"))).unwrap());
    let watcher = project.watch_with(&[QUICK]);
    project.sh("echo out > build/7/out; mkdir -p node_modules/a/b; grep -r out .");
    project.snapshot_via(Via::Watcher);
    // On macOS one watch covers everything, which its stand-in does with many.
    let is_recursive = std::env::var_os("LIKE_MACOS").is_some();
    assert!(is_recursive || inotify_use(watcher.pid()).1 < 10, "{:?}", inotify_use(watcher.pid()));
    assert_eq!(project.ids().len(), 1);
}

#[test]
fn git_works_undisturbed_beside_it() {
    let project = Project::seeded();
    let _watcher = project.watch_with(&[("WIPSNAP_IDLE_MS", "1")]);
    let commits = project.shell("for n in $(seq 40); do echo $n > a.txt; git add -A; git commit -qm $n; done").ok();
    assert_eq!(commits.stderr, "");
    assert_eq!(project.captured(Via::Watcher), project.disk());
}

#[test]
fn it_follows_a_root_that_is_moved_away_and_made_again() {
    let project = Sandbox::new().folder("parent/project");
    project.write("old.txt", "old\n");
    let _watcher = project.watch_with(&[QUICK]);
    for (number, moved) in ["parent/project", "parent"].into_iter().enumerate() {
        fs::rename(project.sandbox.path(moved), project.sandbox.path(format!("away{number}"))).unwrap();
        project.write(format!("new{number}.txt"), "new\n");
        assert_eq!(project.files_of(&project.snapshot()), project.disk());
        project.write("later.txt", number.to_string());
        wait_until("an idle snapshot", || {
            project.wipsnap("cat latest later.txt").finish().stdout == number.to_string()
        });
    }
}

#[test]
fn it_polls_when_told_to_and_requests_still_miss_nothing() {
    let project = Project::seeded();
    let watcher = project.watch_with(&[QUICK, ("WIPSNAP_POLL", "true")]);
    project.write("polled.txt", "polled\n");
    watcher.wait_for_line("polled.txt");
    project.write("asked.txt", "asked\n");
    assert_eq!(project.captured(Via::Watcher), project.disk());
    assert!(project.json("status")["polling_because"].is_string());
}

#[test]
fn the_sweep_finds_a_write_that_raised_no_event() {
    let project = Project::seeded();
    fs::hard_link(project.path("a.txt"), project.sandbox.path("alias")).unwrap();
    let watcher = project.watch_with(&[QUICK, ("WIPSNAP_SWEEP_MS", "100")]);
    fs::write(project.sandbox.path("alias"), "through a hard link\n").unwrap();
    watcher.wait_for_line(r#""subject":"a.txt""#);
}

#[test]
fn a_write_through_a_new_hard_link_in_an_ignored_folder_is_seen() {
    let project = Project::seeded();
    project.write(".gitignore", "data/\n");
    let _watcher = project.watch();
    project.sh("mkdir data; ln a.txt data/alias; echo through the link >> data/alias");
    assert_eq!(project.captured(Via::Watcher).get("a.txt".as_bytes()), project.disk().get("a.txt".as_bytes()));
}

#[test]
fn sighup_reloads_the_settings_and_bad_ones_keep_the_last_good() {
    not_under_wine!("it needs POSIX signals");
    let project = Project::seeded();
    let watcher = project.watch();
    project.sandbox.configure("exclude = ['*.tmp']");
    watcher.signal(Signal::HUP);
    watcher.wait_for_line("reloading the settings");
    project.write("first.tmp", "x");
    assert_eq!(disk::names(&project.captured(Via::Watcher)), ["a.txt", "src/lib.rs"]);

    project.sandbox.configure("exclude = [");
    watcher.signal(Signal::HUP);
    watcher.wait_for_line("config.toml");
    project.sh("echo x > second.tmp; echo work > work.txt; wipsnap hook </dev/null");
    assert_eq!(project.changes("latest"), ["added work.txt"]);
}

#[test]
fn it_reports_readiness_and_signs_of_life_to_systemd() {
    not_under_wine!("it needs systemd's socket");
    let project = Project::seeded();
    let path = project.sandbox.path("notify");
    let socket = std::os::unix::net::UnixDatagram::bind(&path).unwrap();
    socket.set_nonblocking(true).unwrap();
    let mut command = project.shell("WATCHDOG_PID=$$ exec wipsnap watch");
    let watcher = command.env("NOTIFY_SOCKET", &path).env("WATCHDOG_USEC", "2000000").start();
    let wait_for_notice = |notice: &str| {
        let mut buffer = [0; 512];
        wait_until(notice, || {
            socket.recv(&mut buffer).is_ok_and(|length| buffer[..length].starts_with(notice.as_bytes()))
        });
    };
    wait_for_notice("READY=1");
    assert_eq!(column(&project.json("list"), "kind"), ["baseline"]);
    wait_for_notice("WATCHDOG=1");
    assert_eq!(watcher.stop(), 0);
    wait_for_notice("STOPPING=1");
}

#[test]
fn metrics_are_served() {
    let project = Project::seeded();
    project.write(".env", "x");
    let watcher = project.wipsnap("watch --metrics 127.0.0.1:0").start();
    let url = watcher.wait_for_line("metrics are at").split_whitespace().last().unwrap().to_owned();
    watcher.wait_for_line("watching");
    let skipped = format!("wipsnap_skipped_files{{project=\"{}\"}} 1", project.root.display());
    wait_until("the skipped file to be counted", || http::get(&url).body.contains(&skipped));
    let page = http::get(&url).body;
    for name in ["last_snapshot_age_seconds", "snapshot_latency_seconds", "overflows", "suspended", "store_bytes"] {
        assert_contains!(page, format!("\nwipsnap_{name}"));
    }
}
