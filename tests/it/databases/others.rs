//! Databases that wipsnap cannot open: they go back whole, or not at all.

use crate::support::{
    Project, Run, Running, Via, agent::Agent, assert_contains, column, has_program, noise, with_and_without_watcher,
};

with_and_without_watcher!(a_leveldb_comes_back_whole);

/// Debian's `plyvel` is for the system's own Python.
const PYTHON: &str = "/usr/bin/python3";
const OPEN: &str = "import plyvel, sys; db = plyvel.DB('data/db', create_if_missing=True)";

fn has_leveldb() -> bool {
    let has_it =
        has_program(PYTHON) && std::process::Command::new(PYTHON).args(["-c", "import plyvel"]).finish().code == 0;
    assert!(has_it || std::env::var_os("TESTS_SKIP_NOTHING").is_none(), "plyvel is not installed");
    has_it
}

fn put(keys: &str) -> String {
    format!("mkdir -p data; {PYTHON} -c \"{OPEN}; [db.put(b'%d' % key, b'v' * 99) for key in range({keys})]\"")
}

fn keys(project: &Project) -> String {
    project.sh(&format!("cp -r data ../copy; mkdir ../in; mv ../copy ../in/data; cd ../in; {PYTHON} -c \"{OPEN}; print(len(list(db)), end='')\"; rm -r ../in"))
}

fn hold(project: &Project, code: &str) -> Running {
    let running = project.shell(&format!("exec {PYTHON} -uc \"{code}; print('open'); input()\"")).start();
    running.wait_for_line("open");
    running
}

fn a_leveldb_comes_back_whole(via: Via) {
    for ignored in ["data/\n", "*.log\n"].into_iter().filter(|_| has_leveldb()) {
        let project = Project::with(&[(".gitignore", ignored)]);
        project.sh(&format!("{}; {}", put("300"), put("300, 500")));
        let (_watcher, agent) = (project.begin(via), Agent::new(&project, "s"));
        agent.shell("rm -rf data");
        project.run("recover");
        assert_eq!(keys(&project), "500");

        // Each opening makes new files and removes old ones.
        project.run("checkpoint safe");
        let files = project.disk();
        agent.shell(&format!("{}; {}", put("500, 600"), put("600, 700")));
        assert_eq!(project.lost(), [""; 0]);

        // Otherwise it compacts in the background, and changes its own files.
        let server = hold(&project, &format!("{OPEN}; db.compact_range()"));
        let open = project.disk();
        let refused = project.wipsnap("--json restore safe data/db/CURRENT").exits(3).json();
        assert_eq!((column(&refused["refused"], "reason"), project.disk()), (vec!["open"], open));
        assert_contains!(refused.to_string(), format!("process {}", server.pid()));
        drop(server);
        project.run("restore safe data/db/CURRENT");
        assert_eq!((keys(&project), project.disk()), ("500".into(), files));

        agent.shell("rm -rf data");
        agent.shell(&put("900, 901"));
        project.wipsnap("recover").exits(3);
        assert_eq!(keys(&project), "1", "the files of two databases were mixed");
    }
}

#[test]
fn a_file_with_a_log_goes_back_with_it_unless_it_is_open() {
    let project = Project::with(&[(".gitignore", "*.duckdb*\n")]);
    let database = |seed| [b"12345678DUCK".as_slice(), &noise(seed, 12_288 - 12)].concat();
    project.write("a.duckdb", database(1));
    project.write("a.duckdb.wal", noise(2, 700));
    let files = project.disk();
    project.run("checkpoint safe");
    Agent::new(&project, "s").shell("rm a.duckdb*");
    project.run("recover a.duckdb");
    assert_eq!(project.disk(), files);

    project.write("a.duckdb.wal", noise(3, 900));
    let server = project.shell("exec 3<> a.duckdb; echo open; read line").start();
    server.wait_for_line("open");
    assert_contains!(project.wipsnap("restore safe a.duckdb").exits(3).stderr, "has this database open");
    drop(server);
    project.run("restore safe a.duckdb");
    assert_eq!(project.disk(), files);
}

#[test]
fn a_log_that_the_database_did_not_remove_itself_is_a_loss() {
    if !has_leveldb() {
        return;
    }
    let project = Project::with(&[(".gitignore", "data/\n")]);
    project.sh(&put("50"));
    let (files, agent) = (project.disk(), Agent::new(&project, "s"));
    agent.shell(&format!("{PYTHON} -c \"import glob, os; [os.remove(it) for it in glob.glob('data/db/*.log')]\""));
    assert_eq!(project.lost().len(), 1);
    project.run("recover");
    assert_eq!(project.disk(), files);
}
