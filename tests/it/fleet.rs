//! Many worktrees under a supervisor, the gate for clean-up scripts, and copies off the machine.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{
    Project, Run, Running, Sandbox, Via, agent::Agent, assert_contains, column, disk, has_program, http, items, noise,
    text, wait_for, wait_until,
};

fn wait_until_watched(project: &Project) -> i64 {
    wait_for("a watcher", || project.json("status")["pid"].as_i64())
}

#[test]
fn one_watcher_covers_worktrees_as_they_come_and_go_and_stores_shared_content_once() {
    let main = Project::seeded();
    main.write("large.bin", noise(1, 1 << 20));
    main.commit();
    let watcher = main.watch();
    let before = disk::usage(&main.store());
    for _ in 0..2 {
        let worktree = main.add_worktree("feature");
        assert_eq!(wait_until_watched(&worktree), i64::from(watcher.pid()));
        worktree.write("own.txt", "own\n");
        assert_eq!(worktree.captured(Via::Watcher), worktree.disk());
        main.sh("git worktree remove --force ../feature; git branch -qD feature");
    }
    assert!(disk::usage(&main.store()) - before < 1 << 19);
    assert_eq!(main.ids().len(), 1);
}

#[test]
fn discover_takes_up_each_repository_that_appears_and_a_broken_one_stops_no_other() {
    let sandbox = Sandbox::new();
    let broken = sandbox.repository("fleet/broken", &[("a", "a")]);
    broken.snapshot();
    sandbox.settle();
    disk::write(&broken.store().join("wipsnap/format"), "999\n");
    let watcher = sandbox.wipsnap("watch --json --discover fleet").start();
    watcher.wait_for_line("999");
    let late = sandbox.repository("fleet/team/late", &[("b", "b")]);
    wait_until_watched(&late);
    late.write("c", "c");
    assert_eq!(late.captured(Via::Watcher), late.disk());
}

#[test]
#[cfg(target_os = "linux")]
fn more_projects_than_inotify_instances_are_all_watched() {
    let sandbox = Sandbox::new();
    let projects: Vec<_> = (0..140).map(|number| sandbox.folder(&format!("p{number}"))).collect();
    let watcher = sandbox.wipsnap("watch --json").args(projects.iter().map(|project| &project.root)).start();
    watcher.wait_for_lines("\"ready\"", projects.len());
    assert!(crate::watching::inotify_use(watcher.pid()).0 <= 64);
    for project in projects.iter().step_by(10) {
        project.write("file", project.root.to_str().unwrap());
        assert_eq!(project.captured(Via::Watcher), project.disk());
    }
    assert!(!watcher.lines().concat().contains("polling"));
}

#[test]
fn under_supervisord_a_killed_watcher_comes_back_and_misses_nothing() {
    if !has_program("supervisord") {
        return;
    }
    let sandbox = Sandbox::new();
    let main = sandbox.repository("agents/main", &[("a.txt", "one\n")]);
    let worktrees: Vec<_> = (0..5).map(|number| main.add_worktree(&format!("agents/tree{number}"))).collect();
    let root = sandbox.path("").display().to_string();
    let program = include_str!("../../packaging/supervisord/wipsnap.conf")
        .replace("user=agent\n", "")
        .replace("/usr/bin/", &format!("{root}bin/"))
        .replace("/srv/", &root)
        .replace("/home/agent", &format!("{root}home"))
        .replace("/var/log/", &root);
    let daemon = format!("[supervisord]\nnodaemon=true\nchildlogdir={root}\n{program}");
    disk::write(&sandbox.path("supervisord.conf"), daemon);
    let supervisor = sandbox.command("supervisord").args(["-c", "supervisord.conf"]).start();

    let first = wait_until_watched(&main);
    assert!(worktrees.iter().all(|worktree| wait_until_watched(worktree) == first));
    kill_process(Pid::from_raw(first.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
    worktrees.iter().for_each(|worktree| worktree.write("a.txt", "while it was down\n"));
    for worktree in &worktrees {
        wait_until("the new watcher", || wait_until_watched(worktree) != first);
        wait_until("it to catch up", || worktree.run("cat latest a.txt").stdout == "while it was down\n");
    }
    worktrees[0].write("a.txt", "just before the shutdown\n");
    assert_eq!(supervisor.stop(), 0);
    assert_eq!(worktrees[0].run("cat latest a.txt").stdout, "just before the shutdown\n");
}

#[test]
fn systemd_accepts_the_units() {
    if !cfg!(target_os = "linux") || !has_program("systemd-analyze") {
        return;
    }
    let sandbox = Sandbox::new();
    for (name, unit) in [
        ("wipsnap@.service", include_str!("../../packaging/systemd/user/wipsnap@.service")),
        ("wipsnap.service", include_str!("../../packaging/systemd/system/wipsnap.service")),
        ("wipsnap-agent@.service", include_str!("../../packaging/systemd/system/wipsnap-agent@.service")),
    ] {
        disk::write(&sandbox.path(name), unit.replace("/usr/bin/", &format!("{}/", sandbox.path("bin").display())));
        let verdict = sandbox.command("systemd-analyze").args(["verify", "--man=no"]).arg(sandbox.path(name)).ok();
        assert!(!verdict.said().contains("wipsnap"), "{}", verdict.said());
    }
}

#[test]
fn check_names_what_deleting_the_directory_would_take() {
    let main = Project::seeded();
    let worktree = main.add_worktree("feature");
    let risks = |project: &Project| {
        let check = project.wipsnap("--json status --check").finish();
        let reasons = column(&check.json()["at_risk"], "reason").join(" ");
        assert_eq!(check.code, if reasons.is_empty() { 0 } else { 3 });
        reasons
    };
    worktree.sh("echo work > work.txt; echo .env > .gitignore");
    assert_eq!(risks(&worktree), "");
    assert_eq!(worktree.run("cat latest work.txt").stdout, "work\n");
    worktree.write(".env", "ignored, and secret");
    assert_eq!(risks(&worktree), "");
    worktree.sandbox.configure("keep_secrets = false");
    worktree.write(".env", "and not kept");
    assert_eq!(risks(&worktree), "skipped");
    worktree.sh("rm .env; git switch -q --detach; git commit -q --allow-empty -m only-here");
    assert_eq!(risks(&worktree), "commits");

    let clone = main.sandbox.folder("clone");
    clone.git("clone -q ../project .");
    assert_eq!(risks(&clone), "");
    clone.sh("echo two > a.txt; git stash -q");
    assert_eq!(risks(&clone), "stash");
    clone.sh("git stash pop -q");
    clone.sandbox.configure("store = 'repo'");
    assert_eq!(risks(&clone), "store");
}

/// A bare repository behind `git daemon` on loopback.
struct Remote {
    repository: Project,
    port: u16,
}

impl Remote {
    fn new() -> Self {
        let repository = Sandbox::new().folder("backup.git");
        repository.sh("git init -q --bare; git config receive.fsckObjects true; git config receive.unpackLimit 1");
        Self { repository, port: http::free_port() }
    }

    fn serve(&self) -> Running {
        // Through `git`, the daemon would be a grandchild, which killing the child leaves running.
        let options = "--verbose --reuseaddr --export-all --enable=receive-pack --base-path=.. --listen=127.0.0.1";
        let daemon = self
            .repository
            .shell(&format!("exec $(git --exec-path)/git-daemon {options} --port={}", self.port))
            .start();
        daemon.wait_for_line("Ready");
        daemon
    }

    fn url(&self) -> String {
        format!("git://127.0.0.1:{}/backup.git", self.port)
    }

    fn pins(&self, id: &str) -> bool {
        self.repository.git("rev-list --all").contains(id)
    }
}

#[test]
fn a_lost_hosts_work_is_restored_on_another() {
    let remote = Remote::new();
    let _daemon = remote.serve();
    let (doomed, survivor) = (Project::seeded(), Project::seeded());
    let agent = Agent::new(&doomed, "s");
    agent.prompt("write the report");
    agent.write("report.md", "the only copy\n");
    let (id, wanted) = (doomed.snapshot(), doomed.disk());
    let own = survivor.snapshot();
    for host in [&doomed, &survivor] {
        host.run(&format!("push {}", remote.url()));
    }
    drop(doomed);

    survivor.run(&format!("fetch {}", remote.url()));
    assert_eq!(survivor.json("show latest")["id"], own);
    let projects = survivor.json("projects");
    let timeline = text(
        &items(&projects).iter().find(|row| row["fetched"] != json!(null) && row["fetched"] != false).unwrap()["timeline"],
    );
    let rows = survivor.json(&format!("list --timeline {timeline}"));
    assert_eq!(
        [&rows[0]["id"], &rows[0]["subject"], &rows[0]["prompt"]],
        [&id, "[Write] report.md", "write the report"]
    );
    survivor.run(&format!("restore {id} --to ../rescued"));
    assert_eq!(survivor.sandbox.folder("rescued").disk(), wanted);
    survivor.assert_store_is_sound();
}

#[test]
fn only_new_objects_travel_and_pruned_snapshots_stop_being_pinned() {
    let remote = Remote::new();
    let _daemon = remote.serve();
    let project = Project::seeded();
    project.write("large.bin", noise(1, 1 << 20));
    let first = project.snapshot();
    project.run(&format!("push {}", remote.url()));
    let before = disk::usage(&remote.repository.root);
    for number in 0..3 {
        project.write("a.txt", number.to_string());
        project.snapshot();
        project.run(&format!("push {}", remote.url()));
    }
    assert!(remote.pins(&first));
    project.run("prune --keep 1");
    project.run(&format!("push {}", remote.url()));
    assert!(!remote.pins(&first) && remote.pins(&project.snapshot()));
    assert!(disk::usage(&remote.repository.root) - before < 1 << 19);
}

#[test]
fn the_watcher_pushes_catches_up_after_an_outage_and_pushes_once_more_at_shutdown() {
    let remote = Remote::new();
    let daemon = remote.serve();
    let project = Project::seeded();
    project.sandbox.configure(&format!("remote = '{}'", remote.url()));
    let watcher = project.watch();
    let baseline = project.snapshot();
    wait_until("the first push", || remote.pins(&baseline));

    drop(daemon);
    project.write("a.txt", "during the outage\n");
    let during = project.snapshot_via(Via::Watcher);
    watcher.wait_for_line(r#""event":"warning""#);
    let _daemon = remote.serve();
    watcher.wait_for_line("pushing has caught up");
    assert!(remote.pins(&during));

    project.write("a.txt", "last words\n");
    assert_eq!(watcher.stop(), 0);
    assert!(remote.pins(&text(&project.json("show latest")["id"])));
}

#[test]
fn a_remote_that_hangs_delays_no_snapshot() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let project = Project::seeded();
    project.sandbox.configure(&format!("remote = 'git://{}/backup.git'", silent.local_addr().unwrap()));
    let _watcher = project.watch();
    let _hanging = silent.accept().unwrap();
    project.write("a.txt", "two\n");
    assert_eq!(project.captured(Via::Watcher), project.disk());
}

#[test]
fn nothing_goes_to_origin_unless_it_is_named() {
    let project = Project::seeded();
    project.sh("git init -q --bare ../origin.git; git remote add origin ../origin.git; wipsnap snapshot");
    assert_contains!(project.wipsnap("push").finish().stderr, "remote");
    assert_eq!(fs::read_dir(project.sandbox.path("origin.git/refs")).unwrap().count(), 2);
    project.run("push origin");
    assert_contains!(project.git("ls-remote origin"), "refs/wipsnap/");
}

#[test]
fn check_looks_into_ignored_places_and_the_index() {
    let key = concat!("-----BEGIN PRIVATE", " KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n");
    for (change, reason) in [
        ("echo harmless > local/run.log; echo staged > a.txt; git add a.txt", ""),
        ("echo rows > local/x.db", ""),
        ("echo edited > data/tracked", ""),
        ("truncate -s 2G local/large", "skipped"),
        ("cp ../key deploy", "skipped"),
        ("echo x > local/team.vault", "skipped"),
        ("git clone -q ../project local/clone", ""),
        ("git clone -q ../project local/clone; echo edited > local/clone/a.txt", "skipped"),
        ("echo staged > a.txt; git add a.txt; echo later > a.txt", "staged"),
        ("git tag only-here $(git commit-tree -m x HEAD^{tree})", "commits"),
        ("git worktree add -q --detach ../tree; git -C ../tree commit -q --allow-empty -m x", "commits"),
    ] {
        let origin = Project::with(&[("a.txt", "a"), ("data/tracked", "t"), (".gitignore", "local/\ndeploy\n")]);
        origin.write("../key", key);
        origin.sandbox.configure("exclude = ['data/']\nsecrets = ['*.vault']\nkeep_secrets = false");
        let clone = origin.sandbox.folder("clone");
        clone.sh(&format!("git clone -q ../project .; mkdir local; {change}"));
        let check = clone.wipsnap("--json status --check").finish().json();
        assert_eq!(column(&check["at_risk"], "reason").join(" "), reason, "{change}");
        clone.wipsnap("status --check -C typo").exits(1);
    }
}

#[test]
fn a_store_that_was_put_back_from_a_backup_overwrites_nothing_and_fetches_the_newer_work() {
    let project = Project::seeded();
    project
        .sh("git init -q --bare ../remote.git; wipsnap snapshot; wipsnap push ../remote.git; cp -a ~/.local ../backup");
    project.write("a.txt", "after the backup\n");
    let newer = project.snapshot();
    project.sh("wipsnap push ../remote.git; rm -rf ~/.local; mv ../backup ~/.local; echo diverged > a.txt");
    let diverged = project.snapshot();
    project.sh("wipsnap push ../remote.git; wipsnap fetch ../remote.git");
    assert_eq!(project.run(&format!("cat {newer} a.txt")).stdout, "after the backup\n");

    let elsewhere = Project::seeded();
    elsewhere.run(&format!("fetch {}", project.sandbox.path("remote.git").display()));
    for (id, content) in [(newer, "after the backup\n"), (diverged, "diverged\n")] {
        assert_eq!(elsewhere.run(&format!("cat {id} a.txt")).stdout, content);
    }
}

#[test]
fn a_worktree_stays_watched_when_its_repository_is_deleted() {
    let main = Project::seeded();
    let worktree = main.add_worktree("feature");
    let watcher = main.watch();
    wait_until_watched(&worktree);
    fs::remove_dir_all(&main.root).unwrap();
    // Between two reloads, the supervisor looks again at what it should cover.
    for reloads in 1..=2 {
        watcher.signal(Signal::HUP);
        watcher.wait_for_lines("reloading the settings", reloads);
    }
    worktree.write("a.txt", "the only copy\n");
    assert_eq!(worktree.captured(Via::Watcher), worktree.disk());
}

#[test]
fn a_repositorys_settings_apply_to_its_worktrees() {
    let main = Project::seeded();
    main.sandbox.configure(&format!("[project.'{}']\nsecrets = ['*.vault']", main.root.display()));
    let worktree = main.add_worktree("feature");
    worktree.write("team.vault", "hidden");
    assert_eq!(disk::names(&worktree.captured(Via::Scan)), ["a.txt", "src/lib.rs"]);
}

#[test]
fn what_a_push_never_had_is_named_with_the_true_reason() {
    let (remote, survivor) = (Remote::new(), Project::seeded());
    let (_daemon, doomed) = (remote.serve(), Project::with(&[(".gitignore", "*.db\n")]));
    doomed.sh("echo KEY=1 > .env; echo rows > x.db");
    let id = doomed.snapshot();
    doomed.run(&format!("push {}", remote.url()));
    survivor.run(&format!("fetch {}", remote.url()));
    let said = survivor.run(&format!("restore {id} --to ../rescued")).stderr;
    assert_eq!(said.matches("on another machine").count(), 2, "{said}");
}
