//! `install` and `uninstall` edit agents' settings and leave the user's own text alone.

use serde_json::Value;

use crate::support::{Project, Run, assert_contains, column, disk, text, wait_until};

const EVERY_AGENT: &str = "claude codex gemini cursor copilot opencode kimi qwen droid pi cline";
const CLAUDE_SETTINGS: &str = ".claude/settings.local.json";

fn installed_line(project: &Project) -> String {
    let settings: Value = serde_json::from_str(&project.read(CLAUDE_SETTINGS)).unwrap();
    text(&settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"])
}

#[test]
fn installing_twice_changes_nothing_and_uninstalling_leaves_nothing() {
    for scope in ["", "--user"] {
        let project = Project::seeded();
        let everything = || {
            let mut home = disk::read(&project.sandbox.home());
            home.retain(|path, _| !path.starts_with(b".local/share/wipsnap") && !path.ends_with(b"secrets.key"));
            (project.disk(), home)
        };
        let before = everything();
        project.run(&format!("install {EVERY_AGENT} {scope} --dry-run"));
        assert_eq!(everything(), before);
        assert_eq!(column(&project.json(&format!("install {EVERY_AGENT} {scope}")), "action"), ["created"; 16]);
        let installed = everything();
        assert_eq!(column(&project.json(&format!("install {EVERY_AGENT} {scope}")), "action"), ["unchanged"; 16]);
        assert_eq!(everything(), installed);
        project.run(&format!("uninstall {EVERY_AGENT} {scope}"));
        assert_eq!(everything(), before);
    }
}

#[test]
fn the_users_own_settings_stay_byte_for_byte() {
    let own_hook = r#"{"matcher": "Bash", "hooks": [{"type": "command", "command": "./guard.sh"}]}"#;
    let commented = format!(
        "// mine\n{{\n\t\"model\": \"x\", /* why */\n\t\"hooks\": {{\n\t\t\"PreToolUse\": [{own_hook},],\n\t}},\n}}\n"
    );
    let samples = [
        format!("\u{feff}{}", commented.replace('\n', "\r\n")),
        format!(r#"{{"hooks":{{"PreToolUse":[{own_hook}],"Stop":[]}}}}"#),
        commented,
        "{\n    \"hooks\": {}\n}".to_owned(),
        "{}".to_owned(),
        String::new(),
    ];
    for sample in samples {
        let project = Project::seeded();
        project.write(CLAUDE_SETTINGS, &sample);
        project.run("install claude");
        project.run("install claude --no-watcher");
        let installed = project.read(CLAUDE_SETTINGS);
        assert!(installed.contains("hook claude") && !installed.contains("--start-watcher"), "{installed}");
        assert_eq!(installed.contains(own_hook), sample.contains(own_hook));
        assert_eq!(installed.contains("\r\n"), sample.contains("\r\n"));
        project.run("uninstall claude");
        assert_eq!(project.read(CLAUDE_SETTINGS), sample);
    }
}

#[test]
fn toml_settings_stay_byte_for_byte() {
    let project = Project::seeded();
    let path = project.sandbox.home().join(".kimi-code/config.toml");
    let sample = "\u{feff}# mine\r\nmodel = 'k'\r\n\r\n[[hooks]]\r\nevent = \"Stop\"\r\ncommand = \"notify\"";
    disk::write(&path, sample);
    project.run("install kimi");
    assert_contains!(std::fs::read_to_string(&path).unwrap(), "hook kimi");
    project.run("uninstall kimi");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), sample);
}

#[test]
fn malformed_settings_are_left_alone_and_the_line_is_given() {
    let project = Project::seeded();
    let broken = "{\n  \"model\": \"x\",\n  \"hooks\": {oops\n";
    project.write(CLAUDE_SETTINGS, broken);
    let refusal = project.wipsnap("install claude").finish();
    assert_ne!(refusal.code, 0);
    assert_contains!(refusal.stderr, "line 3");
    assert_eq!(project.read(CLAUDE_SETTINGS), broken);
}

#[test]
fn a_symlinked_private_settings_file_stays_so() {
    let project = Project::seeded();
    project
        .sh(&format!("mkdir .claude; echo '{{}}' > ~/dotfile; chmod 600 ~/dotfile; ln -s ~/dotfile {CLAUDE_SETTINGS}"));
    project.run("install claude");
    assert!(project.path(CLAUDE_SETTINGS).is_symlink());
    assert_eq!(project.mode(CLAUDE_SETTINGS), 0o600);
    assert_contains!(project.sh("cat ~/dotfile"), "hook claude");
}

#[test]
fn agents_are_found_by_their_folders_and_codex_names_its_approval() {
    let project = Project::seeded();
    project.sh("mkdir ~/.codex .gemini");
    let only_ours = format!("{}:/usr/bin:/bin", project.sandbox.path("bin").display());
    let report = project.wipsnap("--json install").env("PATH", only_ours).ok().json();
    assert_eq!(column(&report, "agent"), ["codex", "gemini"]);
    assert_contains!(text(&report[0]["next_step"]), "/hooks");
}

#[test]
fn the_installed_line_starts_a_watcher_and_is_harmless_without_the_binary() {
    let project = Project::seeded();
    project.run("install claude");
    let line = installed_line(&project);
    assert_eq!(line, "wipsnap hook claude --start-watcher --tell 2>/dev/null || true");
    assert_eq!(project.shell(&line).env("PATH", "/usr/bin:/bin").feed(b"{}").expect(0).said(), "");
    assert_eq!(project.shell(&line).feed(b"{}").expect(0).said(), "");
    wait_until("a watcher", || project.json("status")["watching"] == true);
}

#[test]
fn the_mcp_server_is_registered_beside_others_and_taken_out_again() {
    let project = Project::seeded();
    project.write(".mcp.json", "{\r\n  // mine\r\n  \"mcpServers\": {\"other\": {\"command\": \"x\"}}\r\n}\r\n");
    project.write(".codex/config.toml", "\u{feff}model = 'm' # mine\r\n[mcp_servers.other]\r\ncommand = 'x'");
    let before = project.disk();
    project.run(&format!("install {EVERY_AGENT} --mcp"));
    assert!(
        column(&project.json(&format!("install {EVERY_AGENT} --mcp")), "action")
            .iter()
            .all(|action| *action == "unchanged")
    );
    for file in [".mcp.json", ".codex/config.toml", ".gemini/settings.json", ".cursor/mcp.json", ".github/mcp.json"] {
        assert_contains!(project.read(file), "\"mcp\"");
    }
    project.run(&format!("uninstall {EVERY_AGENT}"));
    assert_eq!(project.disk(), before);
}

#[test]
fn an_mcp_entry_of_the_users_stays_and_a_file_that_became_theirs_is_no_longer_hidden() {
    let project = Project::seeded();
    project
        .write(".mcp.json", r#"{"mcpServers":{"wipsnap":{"command":"docker","args":["exec","c","wipsnap","mcp"]}}}"#);
    project.write(".codex/config.toml", "[mcp_servers.wipsnap]\ncommand = 'wipsnap'\nargs = ['mcp']\ncwd = '/srv'\n");
    let before = project.disk();
    project.sh("wipsnap install claude codex --mcp; wipsnap uninstall claude codex");
    assert_eq!(project.disk(), before);

    project.sh("rm -r .mcp.json .codex; wipsnap install claude --mcp");
    project.write(".mcp.json", project.read(".mcp.json").replacen("\"wipsnap\"", "\"mine\": {}, \"wipsnap\"", 1));
    project.run("uninstall claude");
    assert_eq!(project.git("status --short"), "?? .mcp.json\n");
}

#[test]
fn of_two_hooks_keys_the_one_that_agents_read_is_edited() {
    let (project, settings) = (Project::seeded(), r#"{"hooks": {"Stop": []}, "hooks": {"Stop": [{"hooks": []}]}}"#);
    project.write(".claude/settings.local.json", settings);
    project.run("install claude");
    let read: serde_json::Value = serde_json::from_str(&project.read(".claude/settings.local.json")).unwrap();
    assert_contains!(read["hooks"]["PreToolUse"].to_string(), "wipsnap hook claude");
    project.run("uninstall");
    assert_eq!(project.read(".claude/settings.local.json"), settings);
}

#[test]
fn the_hooks_that_uninstalling_removes_are_no_lost_work() {
    let project = Project::seeded();
    project.sh("seq 30 > notes; wipsnap install claude --no-watcher; rm notes; wipsnap uninstall claude");
    assert_eq!(project.lost(), ["notes"]);
    project.sh("wipsnap recover; test ! -e .claude/settings.local.json");
}

#[test]
fn uninstalling_ends_the_watchers_that_hooks_started_and_purging_leaves_nothing() {
    let project = Project::seeded();
    let other = project.sandbox.repository("other", &[("f", "one\n")]);
    project.sh("echo KEY=1 > .env; wipsnap install claude --user");
    for each in [&project, &other] {
        each.sh(r#"echo '{"hook_event_name":"SessionStart"}' | wipsnap hook claude --start-watcher"#);
        crate::support::wait_until("it is watched", || each.json("status")["watching"] == true);
    }
    assert_contains!(project.run("uninstall --user").stderr, "ended 2 background watchers");
    assert_eq!([&project, &other].map(|it| it.json("status")["watching"].clone()), [false, false]);
    assert!(!project.wipsnap("doctor").finish().stdout.contains("last fired"));

    project.wipsnap("uninstall --purge").exits(1);
    project.run("uninstall --purge --yes");
    assert_eq!((project.ids().len(), other.ids().len()), (0, 1));
    project.run("uninstall --user --purge --yes");
    assert_eq!(project.sh("find ~ -name '*wipsnap*'"), "");
}

#[test]
fn uninstalling_in_a_project_leaves_the_server_of_an_install_for_the_user() {
    let project = Project::seeded();
    project.run("install cline --user --mcp");
    let before = disk::read(&project.sandbox.home().join(".cline"));
    project.run("install cline --mcp");
    project.run("uninstall cline");
    assert_eq!(disk::read(&project.sandbox.home().join(".cline")), before);
}
