//! The laws of `docs/guarantees.md`, held against random days of work at default settings.
//!
//! The oracle is a plain copy of the disk at each moment and a twin sandbox without wipsnap, and knows none of the
//! program's rules. A failure
//! prints its steps and names its seed; `SEEDS=200` tries more.

mod files;
mod oracle;
mod steps;
mod twin;
mod writer;

use std::time::Duration;

use fastrand::Rng;

use self::{
    files::{Author, LIVE},
    oracle::Oracle,
    steps::Day,
    writer::Writer,
};
use crate::support::{Project, Via, agent::Agent, has_program, is_under_wine, seeds, sqlite};

const STEPS: usize = 24;

#[test]
fn the_laws_hold_through_random_days() {
    if ["sqlite3", "rsync"].into_iter().all(has_program) {
        seeds().for_each(live_a_day);
    }
}

fn live_a_day(mut random: Rng) {
    let project = Project::with(&[(".gitignore", files::IGNORE_FILE)]);
    let mut author = Author::new(random.fork());
    author.furnish(&project);

    let mode = random.choice(sqlite::JOURNAL_MODES).unwrap();
    sqlite::query(&project, LIVE, &format!("pragma journal_mode = {mode}; create table events(what)"));
    let server = sqlite::Server::open(&project, LIVE);
    server.execute("pragma synchronous = off");
    let watcher = random.bool().then(|| project.watch_with(&[]));
    project.begin(Via::Scan);
    let writer = random.bool().then(|| Writer::start(project.path(files::APPENDED)));

    let two_rows = "insert into events values (randomblob(20)), (randomblob(20));";
    // Under Wine, wipsnap cannot tell that a program of Linux's has the database open.
    let has_server = random.bool() && !is_under_wine();
    let server = has_server.then(|| sqlite::Writer::start(server, two_rows, Duration::from_millis(15)));
    let agents = [Agent::new(&project, "one"), Agent::new(&project, "two")];
    let oracle = Oracle::new(&project, random.fork());
    let mut day = Day {
        project: &project,
        agents: &agents,
        random,
        author,
        oracle,
        twin: twin::Twin::new(),
        server: server.as_ref(),
        calls: Vec::new(),
        changed_by_calls: Default::default(),
        caller: None,
    };
    for _ in 0..STEPS {
        day.take_a_step();
    }
    drop(writer);
    // Law 5. Alone with its database, a connection meets no error.
    assert_eq!(server.as_ref().map(|writer| writer.paused(sqlite::Server::errors)).unwrap_or_default(), [""; 0]);
    day.oracle.check_live_database();
    day.oracle.check_the_whole_past();
    day.oracle.check_for_secrets();
    // Git takes a snapshot that is written while it checks for a missing one.
    drop(watcher);
    project.assert_store_is_sound();
}
