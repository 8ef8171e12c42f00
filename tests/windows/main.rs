//! What is particular to Windows. `.ci/windows` runs these under Wine.

#![cfg(windows)]
#![expect(clippy::disallowed_methods, reason = "tests destroy things on purpose")]

mod machine;

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    net::TcpStream,
    os::windows::{fs::OpenOptionsExt, process::CommandExt},
    path::Path,
    process::Stdio,
};

use serde_json::{Value, json};

use self::machine::{Machine, Running, is_wine, remove, wait_until};

macro_rules! not_under_wine {
    ($why:literal) => {
        if is_wine() {
            return eprintln!("skipped under Wine: {}", $why);
        }
    };
}

fn lines(count: usize) -> String {
    (0..count).map(|number| format!("line {number}\r\n")).collect()
}

fn rows(database: &Path) -> i64 {
    rusqlite::Connection::open(database).unwrap().query_row("select count(*) from t", [], |row| row.get(0)).unwrap()
}

fn with_database(machine: &Machine) -> rusqlite::Connection {
    let database = rusqlite::Connection::open(machine.project.join("dev.db")).unwrap();
    database.execute_batch("create table t(a); insert into t values (1), (2), (3)").unwrap();
    database
}

#[test]
fn one_recover_brings_back_edits_a_database_a_secret_and_a_folder_outside() {
    for has_watcher in [false, true] {
        let machine = Machine::new();
        machine.write("src/main.c", lines(40));
        machine.write(".env", "KEY=hush\r\n");
        machine.write("../Mes notes/été/plan.txt", lines(30));
        drop(with_database(&machine));
        let (before, _watcher) = (machine.disk(), has_watcher.then(|| machine.watch()));

        // Wine does not say how a name is really spelled.
        let notes = if is_wine() { "Mes notes" } else { "MES NOTES" };
        let command = &format!(r#"git reset --hard; git clean -fdx; Remove-Item -Recurse "$env:USERPROFILE\{notes}""#);
        machine.call("PowerShell", command, || {
            if is_wine() {
                // Wine has no PowerShell.
                machine.cmd("git reset --hard && git clean -fdx");
                fs::remove_dir_all(machine.home.join("Mes notes")).unwrap();
            } else {
                machine.command("powershell").args(["-NoProfile", "-Command", command]).status().unwrap();
            }
        });
        assert_eq!(machine.disk().len(), before.len() - 3);
        machine.wipsnap(&["recover"], 0);
        assert_eq!((machine.disk(), rows(&machine.project.join("dev.db"))), (before, 3));
    }
}

#[test]
fn a_deleted_project_comes_back_with_its_git() {
    let machine = Machine::new();
    machine.write("notes.txt", lines(30));
    let (before, status, _watcher) = (machine.disk(), machine.cmd("git status -sb && git log"), machine.watch());
    machine.call("cmd", r#"rd /s /q "..\my café""#, || remove(&machine.project).unwrap());
    machine.wipsnap(&["-C", machine.project.to_str().unwrap(), "recover"], 0);
    assert_eq!((machine.disk(), machine.cmd("git status -sb && git log")), (before, status));
    machine.cmd("git fsck");
}

#[test]
fn a_watched_project_can_be_renamed_and_its_large_files_opened_alone() {
    let machine = Machine::new();
    machine.write("large.db", vec![7; 3 << 20]);
    let _watcher = machine.watch();
    let alone = || File::options().write(true).share_mode(0).open(machine.project.join("large.db"));
    wait_until("the file to be free", || alone().is_ok());
    wait_until("the project to be free", || fs::rename(&machine.project, machine.home.join("moved")).is_ok());
}

#[test]
fn paths_are_understood_as_git_bash_writes_them() {
    let machine = Machine::new();
    machine.write("../other/a.txt", lines(30));
    let (before, other) = (machine.disk(), machine.home.join("other"));
    let (drive, rest) = other.to_str().unwrap().split_once(':').unwrap();
    let command = format!("rm -rf '/{}{}'", drive.to_lowercase(), rest.replace('\\', "/"));
    machine.call("Bash", &command, || fs::remove_dir_all(&other).unwrap());
    machine.wipsnap(&["recover", r"..\other\a.txt"], 0);
    assert_eq!(machine.disk(), before);
}

/// The command is only announced, and never run.
#[test]
fn a_quoting_mistake_that_would_wipe_the_drive_is_stopped() {
    let machine = Machine::new();
    machine.wipsnap(&["snapshot"], 0);
    let answer = machine.hook(&machine.before("PowerShell", r#"cmd /c "rd /s /q \"old build\"""#));
    assert!(answer.contains("refusal"), "{answer}");
    let home = machine.home.display();
    for harmless in [
        &format!("del old.txt; cd \"{home}\""),
        r#"rm -rf "$HOME"/old"#,
        "cat > a <<E\nrd /s /q ..\nE",
        "sc a @'\nrm -rf ..\n'@",
    ] {
        assert_eq!(machine.hook(&machine.before("shell", harmless)), "", "{harmless}");
    }
}

#[test]
fn a_file_that_another_program_has_to_itself_is_named_and_taken_later() {
    let machine = Machine::new();
    machine.write("held.txt", "mine\r\n");
    let held = File::options().write(true).share_mode(0).open(machine.project.join("held.txt")).unwrap();
    machine.wipsnap(&["snapshot"], 0);
    assert_eq!(machine.json("status")["skipped"][0]["path"], "held.txt");
    drop(held);
    machine.wipsnap(&["snapshot"], 0);
    assert_eq!(machine.wipsnap(&["cat", "latest", "held.txt"], 0), "mine\r\n");

    machine.write("held.txt", "changed\r\n");
    let _held = File::options().read(true).share_mode(1).open(machine.project.join("held.txt")).unwrap();
    assert!(machine.wipsnap(&["restore", "latest", "held.txt"], 3).contains("held.txt"));
    assert_eq!(fs::read(machine.project.join("held.txt")).unwrap(), b"changed\r\n");
}

#[test]
fn a_database_that_is_open_gets_its_rows_back() {
    let machine = Machine::new();
    let database = with_database(&machine);
    machine.call("cmd", r#"sqlite3 dev.db "drop table t""#, || database.execute_batch("drop table t").unwrap());
    machine.wipsnap(&["recover"], 0);
    assert_eq!(database.query_row("select count(*) from t", [], |row| row.get(0)), Ok(3));
}

#[test]
fn long_paths_read_only_files_and_another_case_come_back() {
    let machine = Machine::new();
    machine.write(&format!("{}deep.txt", "a folder with a rather long name/".repeat(10)), lines(30));
    machine.write("Read Me.txt", lines(20));
    machine.cmd(r#"attrib +r "Read Me.txt""#);
    let before = machine.disk();
    machine.call("cmd", "a script", || {
        fs::remove_dir_all(machine.project.join("a folder with a rather long name")).unwrap();
        machine.cmd(r#"attrib -r "Read Me.txt" && del "Read Me.txt" && echo other > "READ ME.TXT""#);
    });
    machine.wipsnap(&["undo"], 0);
    assert_eq!(machine.disk(), before);
}

#[test]
fn the_installed_line_runs_in_cmd_and_is_taken_out_again() {
    let machine = Machine::new();
    for agent in ["codex", "gemini", "copilot", "cline"] {
        machine.wipsnap(&["install", agent, "--no-watcher"], 0);
    }
    let settings: Value =
        serde_json::from_slice(&fs::read(machine.project.join(".codex/hooks.json")).unwrap()).unwrap();
    let line = settings["hooks"]["SessionStart"][0]["hooks"][0]["command"].as_str().unwrap();
    let mut hook = machine.command("cmd").arg("/c").raw_arg(line).stdin(Stdio::piped()).spawn().unwrap();
    let payload = json!({"hook_event_name": "SessionStart", "session_id": "s", "cwd": machine.project});
    hook.stdin.take().unwrap().write_all(payload.to_string().as_bytes()).unwrap();
    assert!(hook.wait().unwrap().success());
    assert_eq!(machine.wipsnap(&["cat", "latest", "src/main.c"], 0), "int main() {}\r\n");

    machine.wipsnap(&["uninstall"], 0);
    assert_eq!(machine.cmd("git status --porcelain --ignored"), "");
}

#[test]
fn a_hook_returns_while_the_watcher_that_it_started_goes_on() {
    let machine = Machine::new();
    machine.cmd("wipsnap hook --start-watcher <nul");
    wait_until("the watcher to answer", || machine.json("snapshot")["via"] == "watcher");
    machine.wipsnap(&["uninstall"], 0);
    assert_eq!(machine.json("status")["watching"], false);
}

#[test]
fn work_that_outlasts_a_hooks_deadline_goes_on_without_it() {
    let machine = Machine::new();
    machine.wipsnap(&["snapshot"], 0);
    let status = machine.json("status");
    let [store, timeline] = ["store", "timeline"].map(|field| status[field].as_str().unwrap());
    let lock = File::open(format!("{store}/wipsnap/timelines/{timeline}/run/lock")).unwrap();
    lock.lock().unwrap();
    machine.write("src/main.c", "later");
    machine.cmd("set WIPSNAP_HOOK_TIMEOUT_MS=500&& wipsnap hook <nul");
    drop(lock);
    wait_until("the snapshot", || machine.wipsnap(&["cat", "latest", "src/main.c"], 0) == "later");
    assert_eq!(machine.json("status")["failures"][0]["late"], true);
}

#[test]
fn run_records_around_a_batch_file_and_passes_on_its_exit_code() {
    let machine = Machine::new();
    machine.write("tool.cmd", "@echo made>made.txt\r\n@exit /b 7\r\n");
    machine.wipsnap(&["run", "--", "cmd", "/c", "tool"], 7);
    assert_eq!(machine.wipsnap(&["cat", "latest", "made.txt"], 0), "made\r\n");
}

#[test]
fn a_rewind_into_a_worktree_has_that_moment() {
    let machine = Machine::new();
    machine.write(".env", "KEY=1");
    machine.write("src/main.c", lines(5));
    machine.hook(&json!({"event": "prompt", "session": "s", "prompt": "go", "cwd": machine.project}));
    machine.call("cmd", "del .env src\\main.c", || _ = machine.cmd("del .env src\\main.c"));
    machine.wipsnap(&["rewind", "--files-only", "--worktree", r"..\another try"], 0);
    assert_eq!(machine.cmd(r#"cd "..\another try" && git status --short && type .env"#), " M src/main.c\nKEY=1");
    assert!(!machine.project.join(".env").exists());
}

#[test]
fn the_viewer_and_mcp_answer() {
    let machine = Machine::new();
    machine.call("cmd", "echo new> café.txt", || machine.write("café.txt", "brand new"));
    let start = |arguments: &[&str]| {
        let mut command = machine.command(env!("CARGO_BIN_EXE_wipsnap"));
        let mut child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let printed = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        (Running(child), printed)
    };

    let (_viewer, mut printed) = start(&["ui", "--no-open"]);
    let url = printed.next().unwrap();
    let (host, query) = url.trim_start_matches("http://").split_once('/').unwrap();
    let mut page = TcpStream::connect(host).unwrap();
    write!(page, "GET /{query} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    assert!(io::read_to_string(page).unwrap().contains("brand new"));

    let (mut server, mut printed) = start(&["mcp"]);
    let client =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    for message in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "list", "arguments": {}}}),
    ] {
        writeln!(server.0.stdin.as_mut().unwrap(), "{message}").unwrap();
    }
    assert!(printed.nth(1).unwrap().contains("café.txt"));
}

#[test]
fn the_self_test_passes() {
    Machine::new().wipsnap(&["doctor", "--self-test"], 0);
}

#[test]
fn a_junction_is_kept_as_a_link_and_never_followed() {
    not_under_wine!("it cannot make junctions");
    let machine = Machine::new();
    machine.write("../target/kept.txt", lines(30));
    let before = machine.disk();
    machine.call("cmd", r"mklink /j link ..\target", || _ = machine.cmd(r"mklink /j link ..\target"));
    machine.wipsnap(&["cat", "latest", "link/kept.txt"], 1);
    machine.wipsnap(&["undo"], 0);
    assert!(!machine.project.join("link").exists());
    assert_eq!(machine.disk(), before);
    machine.wipsnap(&["undo", "latest"], 0);
    assert!(machine.project.join("link").is_symlink() && machine.project.join("link/kept.txt").exists());
}

#[test]
fn a_name_that_windows_reserves_is_named() {
    not_under_wine!("it cannot make such a file");
    let machine = Machine::new();
    let file = format!(r"\\?\{}\nul", machine.project.display());
    fs::write(&file, "text").unwrap();
    machine.wipsnap(&["snapshot"], 0);
    assert_eq!(machine.json("status")["skipped"][0]["path"], "nul");
    fs::remove_file(file).unwrap();
}

#[test]
fn the_stores_are_closed_to_other_users() {
    not_under_wine!("it keeps no access lists");
    let machine = Machine::new();
    machine.wipsnap(&["snapshot"], 0);
    let listed = machine.cmd(r#"icacls "%LOCALAPPDATA%\wipsnap\stores""#);
    assert_eq!(listed.matches(":(").count(), 2, "{listed}");
}

#[test]
fn a_watcher_gets_events_from_folders_that_are_older_than_it() {
    not_under_wine!("no such events come, and so the watcher polls");
    let machine = Machine::new();
    let _watcher = machine.watch();
    assert!(!machine.wipsnap(&["status"], 0).contains("polling"));
    machine.write("src/main.c", "changed");
    wait_until("an idle snapshot", || machine.wipsnap(&["cat", "latest", "src/main.c"], 0) == "changed");
}
