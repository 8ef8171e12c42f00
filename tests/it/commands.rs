//! The command line: ids, patches, settings, mistakes and help.

use serde_json::json;

use crate::support::{
    Project, Run, Sandbox,
    agent::{Agent, shell_call},
    assert_contains, column, disk, items, noise, text,
};

#[test]
fn every_form_of_id_finds_its_snapshot() {
    let project = Project::seeded();
    let at = |time: &str, command: &str| {
        project.wipsnap(&format!("--json {command}")).env("WIPSNAP_NOW", format!("2030-03-01T{time}:00Z")).ok().json()
    };
    // The third is taken after the clock was set back.
    let ids = ["12:00", "14:00", "13:00", "15:00"].map(|time| {
        project.write("a.txt", time);
        text(&at(time, "snapshot")["id"])
    });
    assert_eq!(project.ids(), ids);
    for (form, position) in
        [("latest", 3), ("latest~2", 1), ("10m", 3), ("3h", 0), ("'2030-03-01 12:59'", 0), (&ids[1][..7], 1)]
    {
        assert_eq!(at("15:30", &format!("show {form}"))["id"], ids[position], "{form}");
    }
    assert_eq!(items(&at("15:30", "list --since 45m")).len(), 1);
    for missing in ["latest~4", "'2001-01-01 00:00'", "abcdef0", "nothing", "99999999999999999999d"] {
        let failure = project.wipsnap(&format!("--json show {missing}")).exits(1).json();
        assert!(failure["error"].is_string() && failure["hint"].is_string(), "{failure}");
    }
}

#[test]
fn git_apply_accepts_every_kind_of_patch() {
    let lines = (0..40).map(|line| format!("line {line}\n")).collect::<String>();
    let project = Project::with(&[
        ("edited", &lines),
        ("renamed", &lines.repeat(2)),
        ("gone", "x\n"),
        ("tool", "t"),
        ("link", "l"),
    ]);
    let before = project.snapshot();
    project.write("edited", lines.replace("line 7\n", "seven\r\n").trim_end());
    project.write("binary", noise(1, 3000));
    project.write("odd \"näme\"\t", "odd\n");
    project
        .sh("mv renamed 'new name'; echo more >> 'new name'; rm gone link; chmod +x tool; ln -s tool link; : > empty");
    let wanted = project.disk();
    let against_disk = project.run(&format!("diff {before}")).bytes;
    let after = project.snapshot();
    assert_contains!(project.changes(&after).join(","), "renamed new name");
    for patch in [against_disk, project.run(&format!("diff {before} {after}")).bytes, project.run("show latest").bytes]
    {
        project.sh("git reset -q --hard; git clean -qfd");
        project.shell("git apply").feed(&patch).expect(0);
        assert_eq!(project.disk(), wanted);
    }
    assert_eq!(column(&project.json("show latest -- edited")["changes"], "path"), ["edited"]);
}

#[test]
fn list_has_the_documented_fields_and_filters_by_path() {
    let project = Project::seeded();
    project.snapshot();
    project.write("a.txt", "two\nthree\n");
    project.run("snapshot -m 'before the refactor'");
    project.write("src/lib.rs", "");
    project.snapshot();
    let rows = project.json("list -- a.txt");
    assert_eq!(column(&rows, "subject"), ["before the refactor", "Baseline"]);
    let expected = json!({
        "id": rows[0]["id"], "time": rows[0]["time"], "kind": "manual", "subject": "before the refactor", "branch": "main",
        "head": project.git("rev-parse HEAD").trim(), "files_changed": 1, "added": 2, "removed": 1, "agent": null, "model": null,
        "session": null, "turn": null, "prompt": null, "tool": null, "call": null, "approximate": null, "loss": false,
        "undoes": null, "unit": null, "name": null, "auto": null, "prompt_number": null, "commit": null,
    });
    assert_eq!(rows[0], expected);
    text(&rows[0]["time"]).parse::<jiff::Timestamp>().unwrap();
}

#[test]
fn a_bad_setting_names_the_file_the_line_and_the_nearest_key_and_hooks_go_on() {
    let project = Project::seeded();
    project.sandbox.configure("\u{feff}# mine\r\nkeep_days = 3\r\nmax_flie_kb = 5\r\n");
    let refusal = project.wipsnap("snapshot").exits(1).stderr;
    for part in ["config.toml, line 3", "max_flie_kb", "max_file_kb"] {
        assert_contains!(refusal, part);
    }
    project.run("hook");
    assert_eq!(project.subjects(), ["Baseline"]);
    project.sandbox.configure("");
    assert_contains!(project.wipsnap("snapshot").env("WIPSNAP_IDLE_MS", "soon").exits(1).stderr, "WIPSNAP_IDLE_MS");
    assert_contains!(project.wipsnap("list").env("WIPSNAP_IDEL_MS", "5").ok().stderr, "WIPSNAP_IDLE_MS");
}

#[test]
fn later_layers_of_settings_win_and_a_projects_file_is_not_trusted() {
    let project = Project::seeded();
    project.write("data", vec![b'x'; 5000]);
    let is_captured = |variables: &[(&str, &str)]| {
        let taken = project.wipsnap("--json snapshot").envs(variables.iter().copied()).ok().json();
        project.files_of(&text(&taken["id"])).contains_key(b"data".as_slice())
    };
    project.sandbox.configure("max_file_kb = 1");
    assert!(!is_captured(&[]));
    project.sandbox.configure(&format!("max_file_kb = 1\n[project.'{}']\nmax_file_kb = 10", project.root.display()));
    assert!(is_captured(&[]));
    project.write(".wipsnap.toml", "max_file_kb = 2");
    assert!(!is_captured(&[]));
    assert!(is_captured(&[("WIPSNAP_MAX_FILE_KB", "20")]));

    project.write(".wipsnap.toml", "remote = 'git://127.0.0.1:1/theirs'");
    assert_contains!(project.wipsnap("push").exits(1).stderr, ".wipsnap.toml");
}

#[test]
fn every_command_has_help_with_an_example_and_wrong_usage_exits_2() {
    let sandbox = Sandbox::new();
    let overview = sandbox.wipsnap("").ok().stdout;
    let listed = overview.lines().take_while(|line| *line != "Options:");
    let commands: Vec<_> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert_eq!(commands.len(), 31);
    for command in commands {
        assert_contains!(sandbox.wipsnap(&format!("{command} --help")).ok().stdout, format!("  wipsnap {command}"));
        if !["hook", "run"].contains(&command) {
            assert!(sandbox.wipsnap(&format!("--json {command} --no-such-flag")).exits(2).json()["error"].is_string());
        }
    }
    assert_contains!(sandbox.wipsnap("completions bash").ok().stdout, "checkpoint");
}

#[test]
fn reading_commands_create_nothing_where_nothing_was_recorded() {
    let project = Project::seeded();
    assert_eq!(
        [project.json("list"), project.json("lost"), project.json("projects")],
        [json!([]), json!([]), json!([])]
    );
    assert_eq!(project.json("status")["watching"], false);
    for command in ["show latest", "restore latest", "undo", "cat latest a.txt"] {
        assert_contains!(project.wipsnap(command).exits(1).stderr, "wipsnap ");
    }
    assert_eq!(project.sandbox.stores(), disk::children(&project.path("none")));
}

#[test]
fn the_command_reference_is_what_the_program_prints() {
    let printed = Sandbox::new().wipsnap("manual").ok().stdout;
    assert!(printed == include_str!("../../docs/commands.md"), "run `cargo run -- manual > docs/commands.md`");
}

#[test]
fn list_with_a_limit_shows_the_same_rows_as_the_whole_list() {
    let project = Project::seeded();
    let _watcher = project.watch();
    let agent = Agent::new(&project, "s");
    let edit = |number: usize| project.sh(&format!("echo {number} > a.txt; wipsnap snapshot"));
    (0..25).for_each(|number| drop(edit(number)));
    let long_call = agent.begin(shell_call("make"));
    project.sh("git checkout -q a.txt; wipsnap snapshot");
    (25..55).for_each(|number| drop(edit(number)));
    agent.end(&long_call);
    project.sh("echo x > doomed; wipsnap snapshot; rm doomed; wipsnap checkpoint end");
    for flags in ["", "--all"] {
        let whole = project.json(&format!("list {flags}"));
        for count in 1..6 {
            assert_eq!(items(&project.json(&format!("list {flags} -n {count}"))), &items(&whole)[..count]);
        }
    }
}
