//! What differs on macOS, with other versions of git and on other hosts, as far as that can be run here.

#[cfg(target_os = "linux")]
use crate::support::wait_until;
use crate::support::{Project, Run, Via, assert_contains, column, disk, noise, text};

#[cfg(any(debug_assertions, feature = "failpoints"))]
const LIKE_MACOS: (&str, &str) = ("LIKE_MACOS", "1");

#[test]
fn a_snapshot_flushes_the_drive_once_for_its_objects_and_once_for_its_ref() {
    let project = Project::seeded();
    project.snapshot();
    (0..30).for_each(|number| project.write(format!("dir{number}/file"), number.to_string()));
    let log = project.wipsnap("snapshot").env("WIPSNAP_LOG", "debug").ok().stderr;
    assert_eq!(log.matches("flushing the drive").count(), 2, "{log}");
}

#[test]
#[cfg(any(debug_assertions, feature = "failpoints"))]
fn under_one_recursive_watch_a_build_in_an_ignored_folder_delays_no_snapshot() {
    let project = Project::with(&[(".gitignore", "target/\n")]);
    project.write("target/debug/out", "");
    let watcher = project.watch_with(&[LIKE_MACOS, ("WIPSNAP_IDLE_MS", "700"), ("WIPSNAP_MAX_WAIT_MS", "600000")]);
    let _build = project.shell("while :; do echo > target/debug/out; echo > target/log; sleep 0.01; done").start();
    project.write("work.txt", "work\n");
    watcher.wait_for_line("work.txt");
}

#[test]
#[cfg(all(target_os = "linux", any(debug_assertions, feature = "failpoints")))]
fn names_are_composed_as_git_on_macos_composes_them() {
    let (composed, decomposed) = ("caf\u{e9}", "cafe\u{301}");
    let project =
        Project::with(&[(&format!("{composed}.out"), "tracked\n"), (&format!("{composed}.txt"), "committed\n")]);
    project.write(".git/info/exclude", format!("*.out\n{composed}.cache\n"));
    project.sh(&format!(
        "git config core.precomposeUnicode true; for end in out txt; do mv {composed}.$end {decomposed}.$end; done"
    ));
    project.write(format!("{decomposed}.cache"), "ignored\n");
    let run = |arguments: &str| project.wipsnap(arguments).envs([LIKE_MACOS]).ok();
    run("snapshot");
    let held = project.files_of(&project.ids()[0]);
    assert_eq!(disk::names(&held), [format!("{decomposed}.out"), format!("{decomposed}.txt")]);

    // Git has this file, so deleting it loses nothing.
    project.sh(&format!("rm {decomposed}.txt"));
    run("snapshot");
    assert_eq!(run("lost --json").stdout.trim(), "[]");
}

/// Has the sandbox's git say that it is of another version.
fn pretend_git_is(project: &Project, version: &str) {
    let real = project.sh("PATH=${PATH#*:} command -v git");
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *--version) echo git version {version};; *) exec {} \"$@\";; esac\n",
        real.trim()
    );
    project.write("../git", script);
    project.sh("cp ../git ../bin/git; chmod +x ../bin/git");
}

#[test]
fn a_git_that_cannot_sync_refs_is_not_let_pack_them_and_one_too_old_is_named() {
    let project = Project::seeded();
    project.snapshot();
    pretend_git_is(&project, "2.34.1");
    project.run("prune");
    assert!(!project.store().join("packed-refs").exists());
    assert!(!project.run("doctor").stdout.contains("too old"));
    pretend_git_is(&project, "2.30.2");
    assert_contains!(project.run("doctor").stdout, "install git 2.34 or newer");
    pretend_git_is(&project, "2.36.0");
    project.run("prune");
    assert!(project.store().join("packed-refs").exists());
}

#[test]
fn a_symbolic_branch_has_the_head_of_the_one_that_it_names() {
    let project = Project::seeded();
    project.sh("git symbolic-ref refs/heads/trunk refs/heads/main; git symbolic-ref HEAD refs/heads/trunk");
    let shown = project.json(&format!("show {}", project.snapshot()));
    assert_eq!([&shown["head"], &shown["branch"]], [project.git("rev-parse HEAD").trim(), "main"]);
}

#[test]
fn a_worktree_is_watched_once_it_is_checked_out_whatever_its_lock_says() {
    let project = Project::seeded();
    project.sh("git worktree add -q --lock --no-checkout ../early; echo initialisiere > .git/worktrees/early/locked");
    project.sh("git worktree add -q --lock ../ready; echo initializing > .git/worktrees/ready/locked");
    let watcher = project.watch();
    watcher.wait_for_line(r#"/ready","message":"ready""#);
    assert!(!watcher.lines().iter().any(|line| line.contains("/early")));
    project.git("-C ../early reset -q --hard");
    watcher.wait_for_line(r#"/early","message":"ready""#);
}

#[test]
#[cfg(target_os = "linux")]
fn a_service_manager_is_reached_on_an_abstract_socket() {
    use std::os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    };
    let project = Project::seeded();
    let name = project.root.to_str().unwrap();
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    socket.set_nonblocking(true).unwrap();
    let _watcher = project.watch_with(&[("NOTIFY_SOCKET", &format!("@{name}"))]);
    let mut notice = [0; 64];
    wait_until("a notice", || socket.recv(&mut notice).is_ok() && notice.starts_with(b"READY=1"));
}

#[test]
fn a_remote_of_another_hash_is_named_as_the_cause() {
    let project = Project::seeded();
    project.snapshot();
    project.git("init -q --bare --object-format=sha256 ../remote.git");
    assert_contains!(project.wipsnap("push ../remote.git").exits(1).stderr, "--object-format");
}

#[test]
fn a_snapshot_that_is_too_large_for_one_push_goes_in_several() {
    let project = Project::seeded();
    project.sh("git init -q --bare ../remote.git; cd ../remote.git; git config receive.fsckObjects true");
    project.git("-C ../remote.git config receive.maxInputSize 1200000");
    let add_files = |seeds: std::ops::Range<u64>| {
        seeds.for_each(|seed| project.write(format!("data/{seed}"), noise(seed, 300_000)));
        project.snapshot()
    };
    add_files(0..10);
    project.wipsnap("push ../remote.git").exits(1);
    project.sandbox.configure("max_push_mb = 1");
    project.run("push ../remote.git");
    add_files(10..20);
    project.run("push ../remote.git");
    // A prune starts a new chain, which must not send it all again.
    project.run("prune --keep 1");
    project.run("push ../remote.git");
    let id = add_files(20..21);
    project.run("push ../remote.git");

    let other = Project::seeded();
    other.run(&format!("fetch {}", project.sandbox.path("remote.git").display()));
    other.run(&format!("restore {id} --to ../back"));
    assert_eq!(disk::read(&other.sandbox.path("back")), project.disk());
}

#[test]
fn the_self_test_reports_each_part_and_leaves_no_trace() {
    let project = Project::seeded();
    project.write("a.txt", "uncommitted\n");
    project.sh("mkdir -p ~/.config/git; echo 'n*.txt' | tee ~/.config/git/ignore > ~/ignore; git config --global core.excludesFile ~/ignore");
    let _watcher = project.watch_with(&[("WIPSNAP_IDLE_MS", "20")]);
    let before = (project.disk(), project.ids(), project.sandbox.stores());
    let findings = project.json("doctor --self-test");
    assert_eq!(column(&findings, "check"), ["capture", "watching", "recovery", "rescue"]);
    assert_eq!(column(&findings, "status"), ["ok"; 4]);
    project.snapshot_via(Via::Watcher);
    assert_eq!((project.disk(), project.ids(), project.sandbox.stores()), before);
    assert_eq!(project.sh("ls -A"), ".git\na.txt\nsrc\n");
}

#[test]
fn the_self_test_fails_when_work_does_not_come_back() {
    let project = Project::seeded();
    let real = project.sh("command -v git");
    // This git takes the scratch store with it.
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *clean*) rm -rf \"$HOME\"/.local/share/wipsnap/.wipsnap-tmp/.tmp*/*;; esac\nexec {} \"$@\"\n",
        real.trim()
    );
    project.write("../git", script);
    project.sh("cp ../git ../bin/git; chmod +x ../bin/git");
    let findings = project.wipsnap("doctor --self-test --json").exits(3).json();
    assert_eq!(column(&findings, "status"), ["ok", "ok", "problem", "problem"]);
}

#[test]
#[cfg(target_os = "linux")]
fn idle_projects_take_no_threads_of_their_own() {
    let sandbox = crate::support::Sandbox::new();
    sandbox.folder("many").sh("for n in $(seq 150); do git init -q --template= $n; echo $n > $n/file; done");
    let watcher = sandbox.wipsnap("watch --json --discover many").start();
    watcher.wait_for_lines(r#""message":"ready""#, 150);
    let threads = || disk::children(format!("/proc/{}/task", watcher.pid()).as_ref()).len();
    wait_until("fewer than 200 threads", || threads() < 200);
}

#[test]
fn a_store_that_linux_wrote_opens_on_windows_and_the_reverse() {
    if !crate::support::is_under_wine() {
        return eprintln!("skipped: this needs the Windows build, which .ci/windows makes");
    }
    let sandbox = crate::support::Sandbox::new();
    let [linux, windows] = [env!("CARGO_BIN_EXE_wipsnap"), "wipsnap"];
    for (name, writer, reader) in [("one", linux, windows), ("two", windows, linux)] {
        let project = sandbox.repository(name, &[(".gitignore", "data\n.env\n"), ("src/café.txt", "one\r\n")]);
        project.sh(&format!("seq 9000 > data; echo KEY=1 > .env; {writer} snapshot; seq 5 > data; {writer} snapshot"));
        let json = |command: &str| project.shell(&format!("{writer} --json {command}")).ok().json();
        let (timeline, first) = (text(&json("status")["timeline"]), text(&json("list --all")[1]["id"]));
        let there = sandbox.folder("elsewhere");
        there.sh(&format!("{reader} restore {first} --timeline {timeline} --exact --to {name}; {reader} prune"));
        there.sh(&format!("seq 9000 | cmp - {name}/data; cmp ../{name}/src/café.txt {name}/src/café.txt"));
        project.sh(&format!("rm .env; {writer} verify; {writer} recover .env; grep KEY=1 .env"));
    }

    let odd = ["aux.c", "a:b", r"a\b", "what?", "dot.", "folder /inner"];
    let project = sandbox.repository("odd", &Vec::from_iter(odd.iter().chain(&["plain"]).map(|name| (*name, "text"))));
    let timeline =
        text(&project.shell(&format!("{linux} snapshot >&2; {linux} --json status")).ok().json()["timeline"]);
    let restored =
        project.wipsnap(&format!("--json restore latest --timeline {timeline} --to ../copy")).exits(3).json();
    let refused = crate::support::items(&restored["refused"]);
    assert!(refused.iter().all(|it| text(&it["detail"]).contains("Windows cannot hold this name")), "{restored}");
    assert_eq!((refused.len(), disk::names(&disk::read(&sandbox.path("copy")))), (odd.len(), vec!["plain".to_owned()]));
}
