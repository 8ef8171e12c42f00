//! What snapshots leave out comes back too: ignored and large files, databases, and files beside the project.

use std::{fs, io::Write, os::unix::fs::MetadataExt, path::Path, process::Stdio};

use crate::support::{
    Project, Run, Via,
    agent::{Agent, shell_call},
    assert_contains, column, disk, has_program, items, noise, text, wait_until, with_and_without_watcher,
};

with_and_without_watcher!(
    precious_files_come_back_whoever_destroyed_them,
    a_large_file_comes_back_after_a_command_that_names_it,
    files_beside_the_project_come_back_after_a_call,
    builds_and_renames_raise_no_alarm,
    a_changed_file_goes_back_to_the_version_before,
);

/// A project with precious files of every kind. Those over 4 MB count as large.
pub fn precious_project() -> Project {
    let project =
        Project::with(&[(".gitignore", "notes/\n*.db*\ndata/\n.env\ntarget/\nnode_modules/\n"), ("a.txt", "one\n")]);
    project.sandbox.configure("rescue_file_mb = 4\nhook_timeout_ms = 60000");
    project.write("video.mp4", noise(1, 3 << 20));
    project.sh("mkdir -p notes/deep notes/empty; seq -f 'thought %g' 50 > notes/ideas.md; echo run > notes/deep/run.sh
        ln -s ideas.md notes/link; chmod 750 notes/deep/run.sh; chmod 700 notes/deep
        touch -d '2020-02-02 02:02:02' notes/ideas.md notes/deep/run.sh video.mp4");
    project
}

/// Its `data/set.bin` is over half of the budget, and so gets no copy in the background.
fn project_with_uncopied_file() -> Project {
    let project = precious_project();
    project.sandbox.configure("rescue_file_mb = 4\nrescue_max_mb = 9\nhook_timeout_ms = 60000");
    project.write("data/set.bin", noise(2, 5 << 20));
    project
}

/// The contents, modes and times of the files below `dir`.
fn exactly(dir: &Path) -> (disk::Tree, Vec<(u32, i64)>) {
    let files = disk::read(dir);
    let plain = files.keys().map(|path| dir.join(disk::path_of(path))).filter(|path| !path.is_symlink());
    let stamps = plain.map(|path| path.metadata().unwrap()).map(|it| (it.mode(), it.mtime())).collect();
    (files, stamps)
}

fn precious_files_come_back_whoever_destroyed_them(via: Via) {
    let scripts = [
        "git clean -qfdX",
        "git clean -qfdx",
        "rm -r notes video.mp4",
        ": > notes/ideas.md; echo x > video.mp4",
        "rm -rf \"$PWD\"",
    ];
    for (script, is_by_agent) in scripts.into_iter().flat_map(|script| [(script, true), (script, false)]) {
        let project = precious_project();
        let _watcher = project.begin(via);
        let (before, notes) = (project.disk(), exactly(&project.path("notes")));
        if is_by_agent && !script.contains("PWD") {
            Agent::new(&project, "s").shell(script)
        } else {
            drop(project.sh(script))
        }
        assert!(project.lost().contains(&"notes/ideas.md".to_owned()), "{script}");
        let rehearsed = project.json("recover --dry-run");
        assert_eq!(project.json("recover")["written"], rehearsed["written"], "{script}");
        assert!(project.disk() == before && exactly(&project.path("notes")) == notes, "{script}");
        assert_eq!((project.mode("notes/deep"), project.has("notes/empty")), (0o700, true));
        assert_eq!(project.lost(), [""; 0], "{script}");
        project.write("notes/ideas.md", "another thought\n".repeat(50));
        project.snapshot();
        assert_eq!(project.lost(), [""; 0], "what has come back and is edited is not lost again: {script}");
        assert!(!project.store_holds("thought"));
    }
}

fn a_large_file_comes_back_after_a_command_that_names_it(via: Via) {
    let scripts = [
        "rm -rf data",
        "cd data && rm *.bin",
        "echo x > data/set.bin",
        "mv a.txt data/set.bin",
        "sh -c 'find data -name \"*.bin\" -delete'",
    ];
    for script in scripts {
        let project = project_with_uncopied_file();
        let _watcher = project.begin(via);
        let agent = Agent::new(&project, "s");
        agent.shell("ls data; test -e nothing && rm -rf data || true");

        assert!(
            disk::usage(&project.sandbox.data().join("rescue")) < 4 << 20,
            "the large file was copied, or stayed linked"
        );
        agent.shell(script);
        project.run("recover");
        assert!(fs::read(project.path("data/set.bin")).unwrap() == noise(2, 5 << 20), "{script}");
    }
}

#[test]
fn a_watcher_saves_a_large_file_that_anyone_deletes_or_replaces_and_lets_go_of_it() {
    for script in ["rm data/set.bin", "echo x > new; mv new data/set.bin", "rm -rf \"$PWD\""] {
        let project = precious_project();
        project.write("data/set.bin", noise(2, 5 << 20));
        let watcher = project.begin(Via::Watcher).unwrap();
        assert_eq!(project.json("status")["rescue"]["held_files"], 1);
        project.sh(script);
        project.run("recover");
        assert!(fs::read(project.path("data/set.bin")).unwrap() == noise(2, 5 << 20), "{script}");
        let descriptors = || disk::children(Path::new(&format!("/proc/{}/fd", watcher.pid())));
        let is_deleted =
            |link: &std::path::PathBuf| fs::read_link(link).is_ok_and(|it| it.ends_with("set.bin (deleted)"));
        wait_until("the deleted file's space to be freed", || !descriptors().iter().any(is_deleted));
    }
}

#[test]
fn a_large_file_that_nobody_saw_go_is_named() {
    let project = project_with_uncopied_file();
    project.snapshot();
    assert_contains!(project.run("status").stdout, "1 large file with no copy: lost unless the command");
    project.sh("rm -r data notes");
    assert_contains!(project.run("lost").stdout, "data/set.bin: it is larger than rescue_file_mb");
    let done = project.wipsnap("--json recover").exits(3).json();
    assert_eq!((column(&done["unrecoverable"], "path"), project.has("notes/ideas.md")), (vec!["data/set.bin"], true));
}

fn files_beside_the_project_come_back_after_a_call(via: Via) {
    let project = precious_project();
    let (other, home) = (project.sandbox.repository("other", &[("code", "theirs\n")]), project.sandbox.home());
    other.sh("echo more >> code; mkdir -p ~/Documents/tax; echo 42 > ~/Documents/tax/form; printf 'alias a=b\\nalias c=d\\n' > ~/.zshrc");
    let _watcher = project.begin(via);
    let everything =
        || (exactly(&other.root), exactly(&home.join("Documents")), fs::read(home.join(".zshrc")).unwrap());
    let (before, agent) = (everything(), Agent::new(&project, "s"));
    for script in ["rm -rf ../other", "echo 'export A=1' > ~/.zshrc", "rm -rf ~/Documents/*"] {
        agent.shell(script);
        assert!(project.lost().iter().all(|path| path.starts_with('/')));
        project.run("recover");
        assert!(everything() == before, "{script}");
    }
    other.git("fsck --strict");
    agent.shell("echo 'export B=2' >> ~/.zshrc; mv ~/Documents/tax ~/Documents/taxes");
    assert_eq!(project.lost(), [""; 0]);

    // What is in the way is saved first.
    agent.shell("rm ~/.zshrc");
    project.sh("echo retyped > ~/.zshrc");
    let recovery = text(&project.json("recover ../home/.zshrc")["id"]);
    assert_contains!(project.sh("cat ~/.zshrc"), "export B=2");
    project.run(&format!("undo {recovery}"));
    assert_eq!(project.sh("cat ~/.zshrc"), "retyped\n");
    assert_contains!(project.wipsnap("recover ../other/code2").exits(1).stderr, "outside the project");
}

fn builds_and_renames_raise_no_alarm(via: Via) {
    let project = precious_project();
    let _watcher = project.begin(via);
    let (agent, rescued) = (Agent::new(&project, "s"), || disk::usage(&project.sandbox.data().join("rescue")));
    let before = rescued();
    agent.prompt("build it");
    agent.shell("mkdir -p target node_modules/x; touch target/CACHEDIR.TAG; head -c 900000 /dev/urandom | tee target/app node_modules/x/i.js > notes/run.o");
    agent.shell("rm -rf target node_modules notes/run.o");
    assert!(rescued() < before + 100_000);
    assert!(!column(&project.json("list"), "kind").contains(&"tool"));
    agent.shell("mv notes/ideas.md notes/plans.md; mv video.mp4 film.mp4; echo more >> notes/deep/run.sh");
    agent.shell("echo scratch > notes/try.txt");
    agent.shell("rm notes/try.txt");
    agent.shell("cp notes/plans.md notes/copy.md");
    agent.end_turn();
    project.sh("rm notes/plans.md");
    assert_contains!(project.run("lost").stdout, "No loss stands");
}

fn a_changed_file_goes_back_to_the_version_before(via: Via) {
    let project = precious_project();
    let _watcher = project.begin(via);
    let (agent, first, baseline) = (Agent::new(&project, "s"), project.read("notes/ideas.md"), project.snapshot());
    let second = first.replace("thought 7", "idea");
    agent.write("notes/ideas.md", &second);
    let shown = project.json("show latest");
    assert_eq!((column(&shown["rescued"], "path"), project.lost().len()), (vec!["notes/ideas.md"], 0));
    assert_eq!(project.run(&format!("cat {baseline} notes/ideas.md")).stdout, first);
    project.run("undo");
    assert_eq!(project.read("notes/ideas.md"), first);
    project.run("recover notes/ideas.md");
    assert_eq!(project.read("notes/ideas.md"), first, "an undo is no change to recover from");
    project.write("notes/ideas.md", &second);
    project.run(&format!("restore {baseline} notes/ideas.md"));
    assert_eq!(project.read("notes/ideas.md"), first);

    let rows = project.subjects().len();
    agent.shell("awk 'BEGIN { print \"more\" >> \"notes/ideas.md\" }'");
    assert_eq!(project.subjects().len(), rows + 1);
    agent.write("notes/new.md", "new\n");
    project.run("undo");
    assert!(!project.has("notes/new.md"));
}

#[test]
fn later_work_in_a_lost_files_place_gives_way_only_by_name() {
    let project = precious_project();
    let (first, _) = (project.read("notes/ideas.md"), project.snapshot());
    project.sh("rm notes/ideas.md; wipsnap snapshot; echo retyped > notes/ideas.md");
    assert_contains!(project.wipsnap("recover").exits(3).stderr, "notes/ideas.md` saves that work");
    assert_eq!(project.read("notes/ideas.md"), "retyped\n");
    project.run("recover notes/ideas.md");
    assert_eq!(project.read("notes/ideas.md"), first);
    project.run("undo");
    assert_eq!(project.read("notes/ideas.md"), "retyped\n");
}

#[test]
fn a_folder_too_big_to_follow_is_saved_for_a_command_that_would_take_it() {
    let project = precious_project();
    project.sh("mkdir data; cd data; seq 20010 | xargs touch; echo kept > 7");
    project.snapshot();
    assert_eq!(column(&project.json("status")["rescue"]["uncovered"], "path"), ["data"]);
    Agent::new(&project, "s").shell("git clean -qfdX");
    project.run("recover");
    assert_eq!((project.read("data/7"), disk::children(&project.path("data")).len()), ("kept\n".to_owned(), 20010));
    assert_eq!(project.lost(), [""; 0]);
    assert_eq!(column(&project.json("recover")["offers"], "subject"), [""; 0]);
}

#[test]
fn a_database_comes_back_with_the_rows_in_its_log() {
    if !has_program("sqlite3") {
        return;
    }
    for is_ignored in [true, false] {
        let project = if is_ignored { precious_project() } else { Project::seeded() };
        let mut server = project.shell("sqlite3 dev.db").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let fill = "pragma journal_mode = wal; pragma wal_autocheckpoint = 0; create table t(x);
            insert into t select randomblob(1000) from generate_series(1, 2800);\n.shell touch filled\n";
        server.stdin.as_mut().unwrap().write_all(fill.as_bytes()).unwrap();
        wait_until("the rows", || project.has("filled"));
        assert!(project.path("dev.db-wal").metadata().unwrap().len() > 2 << 20);
        Agent::new(&project, "s").shell("rm dev.db*");
        drop(server.stdin.take());
        server.wait().unwrap();
        project.run("recover");
        assert_eq!(project.sh("sqlite3 dev.db 'select count(*) from t; pragma integrity_check'"), "2800\nok\n");
    }
}

#[test]
fn a_dropped_table_comes_back_by_the_databases_path_and_no_later_log_is_applied_to_it() {
    if !has_program("sqlite3") {
        return;
    }
    let project = precious_project();
    project.sh("sqlite3 dev.db 'pragma journal_mode = wal; create table t(x); insert into t values (7)'");
    let agent = Agent::new(&project, "s");
    let call = agent.begin(shell_call("./migrate"));
    project.sh("sqlite3 dev.db '.dbconfig no_ckpt_on_close on' 'drop table t'; test -s dev.db-wal");
    agent.end(&call);
    assert_eq!(items(&project.json("recover dev.db")["removed"]), ["dev.db-wal"]);
    assert_eq!(project.sh("sqlite3 dev.db 'select x from t'"), "7\n");
}

#[test]
fn what_was_moved_over_a_lost_file_goes_back_too() {
    for (from, to) in [("x", "y"), ("notes/x", "notes/y"), ("x", "notes/y"), ("notes/x", "y")] {
        let project = precious_project();
        project.sh(&format!("seq 1000 > {from}; seq 2000 3000 > {to}"));
        let (before, _) = (project.disk(), project.snapshot());
        Agent::new(&project, "s").shell(&format!("mv {from} {to}"));
        project.run("recover");
        assert!(project.disk() == before, "{from} {to}");
    }
}

#[test]
fn a_move_out_of_the_project_is_no_loss_and_a_database_that_is_made_anew_is_one() {
    let project = precious_project();
    project.sh("mkdir -p drafts/deep; seq 9 > draft; seq 99 > drafts/deep/d; head -c 9000 /dev/urandom > dev.db");
    let (agent, _) = (Agent::new(&project, "s"), project.snapshot());
    agent.shell("mv draft drafts ..");
    assert_eq!(project.lost(), [""; 0]);
    agent.shell("rm dev.db && head -c 8000 /dev/zero > new && mv new dev.db");
    assert_eq!(project.lost(), ["dev.db"]);
}

#[test]
fn a_name_that_builds_use_does_not_make_work_rebuildable() {
    let project =
        Project::with(&[(".gitignore", "notes/\n"), ("src/bin/main.rs", "main\n"), ("build/make.sh", "make\n")]);
    let paths = ["bin/deploy.sh", "build/make.sh", "build/new.sh", "src/bin/main.rs", "notes/out/result"];
    project.sh(&format!(
        "mkdir -p bin notes/out; for f in {}; do seq -f \"$f %g\" 9 >> $f; done; wipsnap snapshot",
        paths.join(" ")
    ));
    for path in paths {
        Agent::new(&project, "s").shell(&format!("rm {path}"));
        assert_eq!((project.lost(), &project.json("lost")[0]["tidied"]), (vec![path.to_owned()], &false.into()));
        project.run("recover");
    }
}

#[test]
fn a_large_copy_survives_its_other_names_and_a_second_deletion() {
    let project = precious_project();
    project.write("data/set.bin", noise(2, 5 << 20));
    project.sh("ln data/set.bin ../other-name");
    Agent::new(&project, "s").shell("rm data/set.bin");
    project.sandbox.settle();
    project.sh("echo x >> ../other-name; wipsnap recover; rm data/set.bin; wipsnap recover");
    assert!(fs::read(project.path("data/set.bin")).unwrap() == noise(2, 5 << 20));
}

#[test]
fn recovering_a_path_that_is_back_already_says_nothing_of_the_others() {
    let project = Project::with(&[(".gitignore", "*.db\n")]);
    project.sh("echo rows > dev.db; echo K=1 > .env; wipsnap snapshot; rm dev.db .env; wipsnap snapshot; wipsnap recover dev.db");
    assert_eq!(project.run("recover dev.db").stdout, "Nothing of that is missing, so nothing was changed.\n");
}
