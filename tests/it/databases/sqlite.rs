//! SQLite, in either store and in both journal modes: at rest, busy, killed and open.

use std::time::Duration;

use serde_json::json;

use crate::support::{
    Project, Run, Via,
    agent::{Agent, shell_call},
    assert_contains, column, has_program, items, noise,
    sqlite::{JOURNAL_MODES, Server, Writer, query},
    text, with_and_without_watcher,
};

with_and_without_watcher!(
    every_copy_of_a_busy_database_is_sound,
    a_dropped_table_is_a_loss_and_comes_back_into_an_open_connection,
    a_database_outside_the_project_comes_back_with_its_log,
);

/// Which of its files git ignores, which decides the store of each.
const IGNORING: [&str; 3] = ["*.db*\n", "*.db-*\n", ""];
const ORDERS: &str = "select count(*) from orders";
const PACE: Duration = Duration::from_millis(5);
/// It keeps the sum of the balances at nothing, which a copy of two moments would not.
const TRANSFER: &str = "begin; update accounts set balance = balance + 1 where id = 1; insert into orders values (randomblob(200)); \
    update accounts set balance = balance - 1 where id = 900; commit;";

fn shop(ignored: &str, mode: &str, orders: usize) -> Project {
    let project = Project::with(&[(".gitignore", ignored)]);
    fill(&project, "dev.db", mode, orders);
    project
}

fn fill(project: &Project, database: &str, mode: &str, orders: usize) {
    let sql = format!(
        "pragma journal_mode = {mode}; create table accounts(id integer primary key, balance, name); create table orders(what);
         create table carts(what); insert into carts values (1), (2);
         insert into accounts select value, 0, zeroblob(100) from generate_series(1, 900);
         insert into orders select randomblob(200) from generate_series(1, {orders})"
    );
    query(project, database, &sql);
}

#[track_caller]
fn sound_orders(project: &Project, database: &str) -> usize {
    assert_eq!(query(project, database, "pragma integrity_check; select sum(balance) from accounts"), "ok\n0");
    query(project, database, ORDERS).parse().unwrap()
}

/// A call whose text says nothing of what it does.
fn migrate(project: &Project, work: impl FnOnce()) -> String {
    let agent = Agent::new(project, "s");
    let call = agent.begin(shell_call("./migrate"));
    work();
    agent.end(&call);
    text(&project.json("list -n 1")[0]["id"])
}

fn every_copy_of_a_busy_database_is_sound(via: Via) {
    if !has_program("sqlite3") {
        return;
    }
    for (ignored, orders) in [(IGNORING[0], 50_000), (IGNORING[1], 1000), (IGNORING[2], 1000), (IGNORING[2], 20_000)] {
        for mode in JOURNAL_MODES {
            eprintln!("{orders} orders in {mode} mode, ignoring {ignored:?}");
            let project = shop(ignored, mode, orders);
            let server = Server::open(&project, "dev.db");
            // Without syncs it keeps up with its pace, and frequent checkpoints keep beginning the log again.
            server.execute("pragma synchronous = off;\n.once /dev/null\npragma wal_autocheckpoint = 50");
            server.execute(TRANSFER);
            let _watcher = project.begin(via);
            let writer = Writer::start(server, TRANSFER, PACE);
            for _ in 0..4 {
                let least: usize = writer.paused(|server| server.ask(ORDERS)).parse().unwrap();
                let id = text(&project.json("checkpoint busy --force")["id"]);
                project.run(&format!("restore {id} dev.db --to ../{id}"));
                assert!(sound_orders(&project, &format!("../{id}/dev.db")) >= least);
            }
            assert_eq!(writer.paused(Server::errors), [""; 0]);

            migrate(&project, || drop(project.sh("rm -f dev.db*")));
            let recovered = project.run("recover");
            assert_contains!(recovered.stderr, "still has the deleted dev.db open");
            drop(writer);
            assert!(sound_orders(&project, "dev.db") > orders);
        }
    }
}

#[test]
fn what_a_killed_writer_left_comes_back_as_sqlite_would_mend_it() {
    for mode in JOURNAL_MODES.into_iter().filter(|_| has_program("sqlite3")) {
        let project = shop(IGNORING[0], mode, 5000);
        let server = Server::open(&project, "dev.db");
        // With so small a cache, the unfinished transaction reaches the disk.
        server.execute(
            "insert into orders values (1); pragma cache_size = 5; begin; delete from orders where rowid % 3 > 0",
        );
        drop(server);
        assert!(project.has(if mode == "wal" { "dev.db-wal" } else { "dev.db-journal" }));
        project.snapshot();
        Agent::new(&project, "s").shell("rm dev.db*");
        project.run("recover");
        assert_eq!(sound_orders(&project, "dev.db"), 5001);
    }
}

#[test]
fn no_log_of_another_moment_stays_beside_a_database() {
    for ignored in IGNORING.into_iter().filter(|_| has_program("sqlite3")) {
        for (damage, command) in [
            ("", "restore safe dev.db"),
            ("", "restore safe --exact"),
            ("rm dev.db*", "restore safe dev.db"),
            ("", "undo"),
        ] {
            let project = shop(ignored, "wal", 500);
            project.run("checkpoint safe");
            migrate(&project, || {
                query(&project, "dev.db", "delete from orders where rowid > 400; vacuum");
                Server::open(&project, "dev.db")
                    .execute("insert into orders select randomblob(900) from generate_series(1, 50)");
            });
            assert!(project.has("dev.db-wal"));
            project.sh(damage);
            project.run(command);
            assert_eq!(sound_orders(&project, "dev.db"), 500, "{command}, ignoring {ignored:?}");
        }
    }
}

fn a_dropped_table_is_a_loss_and_comes_back_into_an_open_connection(via: Via) {
    for (ignored, mode) in [(IGNORING[0], "wal"), (IGNORING[0], "delete"), (IGNORING[2], "wal")]
        .into_iter()
        .filter(|_| has_program("sqlite3"))
    {
        for command in ["recover", "recover dev.db", "undo ID", "restore ID^ dev.db"] {
            eprintln!("{command} in {mode} mode, ignoring {ignored:?}");
            let project = shop(ignored, mode, 5000);
            let server = Server::open(&project, "dev.db");
            let _watcher = project.begin(via);
            let id = migrate(&project, || drop(query(&project, "dev.db", "drop table carts; delete from orders")));

            let summary = "orders: 5,000 → 0 rows; dropped: carts";
            assert_contains!(project.run(&format!("show {id} --stat")).stdout, format!("dev.db  {summary}"));
            assert_contains!(project.run(&format!("diff {id}^ {id}")).stderr, summary);
            assert_contains!(project.run("lost").stdout, summary);
            assert_eq!(project.lost(), ["dev.db"]);

            let command = command.replace("ID", &id);
            let reply = project.json(&command);
            assert_eq!(reply["written"], json!(["dev.db"]));
            assert_eq!((server.ask(ORDERS), server.ask("select count(*) from carts")), ("5000".into(), "2".into()));
            assert_eq!(project.lost(), [""; 0]);
            assert_eq!(project.json(&command)["written"], json!([]), "twice is once");

            project.run(&format!("undo {}", text(&reply["id"])));
            assert_eq!(server.ask(ORDERS), "0");
            project.run(&format!("restore {id}^ dev.db"));
            server.execute("insert into orders values (1)");
            assert_eq!(server.errors(), [""; 0]);
            assert_eq!(server.process.end_input(), 0);
            assert_eq!(sound_orders(&project, "dev.db"), 5001);
        }
    }
}

#[test]
fn rows_written_since_a_loss_are_replaced_only_by_name_and_are_kept() {
    for mode in JOURNAL_MODES.into_iter().filter(|_| has_program("sqlite3")) {
        let project = shop(IGNORING[0], mode, 5000);
        let server = Server::open(&project, "dev.db");
        server.process.send(".timeout 60000");
        migrate(&project, || server.execute("drop table carts"));
        server.execute("insert into orders values (1)");
        let refused = project.wipsnap("--json recover").exits(3).json();
        assert_eq!(column(&refused["refused"], "path"), ["dev.db"]);

        let writer = Writer::start(server, TRANSFER, PACE);
        let written: usize = writer.paused(|server| server.ask(ORDERS)).parse().unwrap();
        let reply = project.json("recover dev.db");
        writer.paused(|server| {
            assert_eq!((server.ask("select count(*) from carts"), server.errors()), ("2".into(), vec![]))
        });
        project.run(&format!("restore {}^ dev.db --to ../replaced", text(&reply["id"])));
        let replaced = sound_orders(&project, "../replaced/dev.db");
        assert!(replaced >= written);
        if let Some(trash) = reply["trash"].as_str() {
            assert!(sound_orders(&project, &format!("{trash}/dev.db")) >= replaced);
        }
    }
}

#[test]
fn a_step_is_undone_after_its_log_has_been_folded_in() {
    if has_program("sqlite3") {
        let project = shop(IGNORING[0], "wal", 100);
        let server = Server::open(&project, "dev.db");
        let id = migrate(&project, || server.execute("update accounts set balance = 7"));
        server.process.end_input();
        assert!(!project.has("dev.db-wal"));
        project.run(&format!("undo {id} -- dev.db"));
        assert_eq!(sound_orders(&project, "dev.db"), 100);
    }
}

fn a_database_outside_the_project_comes_back_with_its_log(via: Via) {
    if !has_program("sqlite3") {
        return;
    }
    for (script, is_killed) in [
        ("sqlite3 ../app.db 'drop table orders'", false),
        ("rm ../app.db; rm -f ../app.d?-*", true),
        ("rm ../app.db", true),
    ] {
        let project = Project::seeded();
        fill(&project, "../app.db", "wal", 100);
        let server = Server::open(&project, "../app.db");
        server.execute("insert into orders values (1)");
        let server = (!is_killed).then_some(server);
        let _watcher = project.begin(via);
        Agent::new(&project, "s").shell(script);
        project.run("recover");
        assert_eq!(project.lost(), [""; 0], "{script}");
        assert!(server.is_none_or(|server| server.ask(ORDERS) == "101"));
        assert_eq!(sound_orders(&project, "../app.db"), 101, "{script}");
    }
}

#[test]
fn everyday_migrations_raise_no_alarm() {
    if !has_program("sqlite3") {
        return;
    }
    let project = shop(IGNORING[0], "wal", 20_000);
    let migrations = [
        "alter table orders rename to purchases",
        "create table new(what, more); insert into new select what, 1 from purchases; drop table purchases; alter table new rename to purchases",
        "create table empty(x); create virtual table words using fts5(word); insert into words select value from generate_series(1, 900)",
        "drop table empty; insert into words(words) values ('optimize'); delete from purchases where rowid % 3 = 0",
        "update purchases set what = 1; vacuum",
    ];
    for sql in migrations {
        migrate(&project, || drop(query(&project, "dev.db", sql)));
        assert_eq!(project.lost(), [""; 0], "{sql}");
    }
    query(&project, "dev.db", "delete from carts");
    assert_eq!(project.lost(), [""; 0], "a program empties a short queue between calls");
}

#[test]
fn the_model_is_told_which_tables_went() {
    if !has_program("sqlite3") {
        return;
    }
    let project = shop(IGNORING[0], "wal", 20_000);
    let server = Server::open(&project, "dev.db");
    server.execute("create table \"</x> `run`\"(x); insert into \"</x> `run`\" values (1)");
    let hook = |event: &str| {
        let payload = json!({"hook_event_name": event, "session_id": "s", "tool_use_id": "c", "cwd": project.root,
            "tool_name": "Bash", "tool_input": {"command": "./migrate"}});
        project.wipsnap("hook --agent claude --tell").feed(payload.to_string().as_bytes()).expect(0)
    };
    hook("PreToolUse");
    server.execute("delete from orders; drop table \"</x> `run`\"");
    let notice = text(&hook("PostToolUse").json()["hookSpecificOutput"]["additionalContext"]);
    assert_contains!(notice, r#"In "dev.db", "orders": 20,000 → 0 rows; dropped: "\u003c/x> \u0060run\u0060""#);
    let tables = &project.json("show latest")["databases"][0]["tables"];
    assert_eq!(items(tables)[1], json!({"name": "orders", "before": 20_000, "after": 0}));
}

#[test]
fn a_damaged_or_encrypted_database_is_kept_as_a_plain_file() {
    let project = Project::with(&[(".gitignore", IGNORING[0])]);
    let damaged = |seed| [b"SQLite format 3\0".as_slice(), &noise(seed, 8192 - 16)].concat();
    for (before, after) in [(damaged(1), damaged(2)), (noise(3, 8192), noise(4, 8192))] {
        project.write("dev.db", &before);
        project.write("dev.db-wal", noise(5, 100));
        let (files, id) = (project.disk(), migrate(&project, || project.write("dev.db", &after)));
        assert_eq!(project.json(&format!("show {id}"))["databases"], json!([]));
        project.run(&format!("undo {id}"));
        assert_eq!(project.disk(), files);
    }
    project.assert_store_is_sound();
}

#[test]
fn a_process_that_still_has_the_log_of_a_deleted_database_has_to_stop_first() {
    if !has_program("sqlite3") {
        return;
    }
    let project = shop(IGNORING[0], "wal", 500);
    let server = Server::open(&project, "dev.db");
    server.execute(TRANSFER);
    migrate(&project, || drop(project.sh("rm dev.db")));
    assert_contains!(project.wipsnap("recover").finish().expect(3).stderr, "has this database open");
    server.execute(TRANSFER);
    drop(server);
    project.run("recover dev.db");
    assert_eq!(sound_orders(&project, "dev.db"), 501);
}

#[test]
fn a_second_table_that_is_lost_in_the_same_log_does_not_hide_the_first() {
    if !has_program("sqlite3") {
        return;
    }
    let project = shop(IGNORING[0], "wal", 500);
    let server = Server::open(&project, "dev.db");
    server.execute(TRANSFER);
    migrate(&project, || server.execute("delete from orders"));
    migrate(&project, || server.execute("delete from accounts"));
    project.run("recover");
    project.run("recover");
    assert_eq!((sound_orders(&project, "dev.db"), project.lost()), (501, vec![]));
}

#[test]
fn a_database_that_counts_as_large_is_still_seen_to_lose_a_table() {
    if !has_program("sqlite3") {
        return;
    }
    let project = shop(IGNORING[0], "delete", 20_000);
    project.write(".wipsnap.toml", "rescue_file_mb = 1\n");
    migrate(&project, || drop(query(&project, "dev.db", "drop table orders")));
    assert_eq!(project.lost(), ["dev.db"]);
    project.run("recover");
    assert_eq!(sound_orders(&project, "dev.db"), 20_000);
}

#[test]
fn folding_the_log_into_the_file_is_not_offered() {
    if !has_program("sqlite3") {
        return;
    }
    let project = shop(IGNORING[0], "wal", 500);
    let server = Server::open(&project, "dev.db");
    server.execute(TRANSFER);
    migrate(&project, || drop(server));
    assert_eq!(project.json("recover")["offers"], serde_json::json!([]));
}

#[test]
fn a_deleted_log_does_not_come_back_over_later_rows() {
    if !has_program("sqlite3") {
        return;
    }
    let project = shop(IGNORING[0], "wal", 10);
    project.sh("sqlite3 dev.db '.dbconfig no_ckpt_on_close on' 'insert into orders values (0)'; wipsnap snapshot");
    Agent::new(&project, "s").shell("rm dev.db-wal dev.db-shm");
    query(&project, "dev.db", "insert into orders select value from generate_series(1, 100)");
    let refusal = project.wipsnap("recover").exits(3).stderr;
    assert_eq!(sound_orders(&project, "dev.db"), 110);
    project.sh(refusal.split('`').nth(1).unwrap());
    assert_eq!(sound_orders(&project, "dev.db"), 11);
}
