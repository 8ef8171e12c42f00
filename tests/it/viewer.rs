//! The timeline viewer, in a real browser.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    agents::{recorded_project, replay},
    support::{
        Project, Run, Running,
        agent::{Agent, write_call},
        assert_contains,
        browser::Browser,
        disk, http, wait_until,
    },
};

const ENTER: char = '\u{e007}';
const ONE_PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

pub fn serve(project: &Project, options: &str) -> (Running, String) {
    let server = project.wipsnap(&format!("ui --no-open {options}")).start();
    let url = server.wait_for_line("http://127.0.0.1:");
    (server, url)
}

pub fn browse(project: &Project, check: impl FnOnce(&Browser)) {
    browse_with(project, "", check);
}

pub fn browse_with(project: &Project, options: &str, check: impl FnOnce(&Browser)) {
    let (_server, url) = serve(project, options);
    if let Some(browser) = Browser::open(&project.sandbox, &url) {
        check(&browser);
    }
}

#[test]
fn a_recorded_session_is_read_call_by_call() {
    let project = recorded_project();
    replay(&project, "claude");
    browse(&project, |browser| {
        browser.see("h1", "MAIN go");
        assert_eq!(browser.texts("section.file").len(), 9);
        assert_eq!(browser.texts(".subject"), project.subjects());

        browser.click("a.entry", "[Edit] seed.txt");
        browser.see("h1", "[Edit] seed.txt");
        assert_eq!(browser.texts(".diff.split tr:has(td.removed) td"), ["one", "two"]);
        browser.see(".tree a", "+1 −1");
        browser.press("c");
        browser.see("#copied", &format!("undo {}", &project.ids()[4][..8]));
        browser.press("s");
        browser.see(".diff.unified td.added", "two");
        browser.press("j");
        browser.see("h1", "[Write] p1.txt");
        browser.click(".file h2 a", "History");
        browser.see("h1", "file history");
        browser.click("a.session", "claude");
        browser.see("h1", "All that session");

        browser.press(&format!("/child{ENTER}"));
        wait_until("the filter", || browser.texts(".subject") == ["[Write] child.txt"]);
        let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
        let light = background();
        browser.press("t");
        assert_ne!(background(), light);
    });
}

#[test]
fn folds_expand_words_are_marked_and_concurrent_files_carry_the_dot() {
    let source: String = (0..60).map(|line| format!("const LINE_{line}: u8 = 1;\n")).collect();
    let project = Project::with(&[("lib.rs", &source), ("old name.txt", "the same\n")]);
    let agent = Agent::new(&project, "s");
    let call = agent.begin(write_call("lib.rs"));
    project.write("lib.rs", source.replace("LINE_30: u8", "LINE_30: u64"));
    project.write("by a person.txt", "meanwhile\n");
    agent.end(&call);
    project.write("pixel.png", STANDARD.decode(ONE_PIXEL).unwrap());
    project.sh("mv 'old name.txt' 'new name.txt'; printf '\\0\\1' > data.bin; echo s > .env; rm 'by a person.txt'");
    project.snapshot();
    browse(&project, |browser| {
        browser.click("a.entry", "[Write] lib.rs");
        browser.see(".added mark", "u64");
        browser.see(".diff .keyword", "const");
        assert_eq!(browser.texts(".file h2:has(.concurrent) .path"), ["by a person.txt"]);
        let dot = browser.evaluate("getComputedStyle(document.querySelector('.concurrent')).backgroundColor");
        assert_eq!(dot, "rgb(138, 69, 224)");

        let shows = |line: &str| browser.texts(".diff td").iter().any(|text| text.contains(line));
        assert!(!shows("LINE_0:") && !shows("LINE_59:"));
        browser.click("tr.fold button", "");
        browser.see(".diff td", "LINE_0:");
        assert!(!shows("LINE_59:"));
        browser.click("#full", "");
        browser.see(".diff td", "LINE_59:");

        browser.click("a.entry:has(.loss)", "lost 1 file");
        browser.see(".file h2", "old name.txt → new name.txt");
        browser.see(".file p.aside", "it is a secret");
        browser.see("figcaption", "binary");
        wait_until("the picture", || browser.evaluate("document.querySelector('.pictures img').naturalWidth") == 1);
    });
}

#[test]
fn new_snapshots_appear_live_and_deleted_projects_can_be_chosen() {
    let project = Project::seeded();
    let gone = project.add_worktree("gone");
    Agent::new(&gone, "s").write("left behind.txt", "left\n");
    project.git("worktree remove --force ../gone");
    browse(&project, |browser| {
        browser.see("h1", "No snapshots yet");
        let agent = Agent::new(&project, "s");
        agent.prompt("while you watch");
        agent.write("live.txt", "fresh\n");
        browser.click("a.entry", "[Write] live.txt");
        browser.see("td.added", "fresh");

        browser.click("#projects summary", "");
        browser.click("#projects a", "deleted");
        browser.see(".subject", "left behind.txt");
        browser.see("#gone", "deleted");
        browser.see("#losses", "left behind.txt");
    });
}

#[test]
fn a_large_step_is_paged_and_a_large_file_is_loaded_on_demand() {
    let project = Project::seeded();
    project.snapshot();
    project.write("0-large.txt", (0..60_000).map(|line| format!("line {line}\n")).collect::<String>());
    project.sh("for n in $(seq 150); do echo $n > f$n; done; wipsnap snapshot");
    browse(&project, |browser| {
        browser.see(".pager", "1–100 of 151");
        browser.see("td.added", "line 0");
        assert!(browser.texts("td.added").len() < 10_000);
        browser.click(".pager a", "Next");
        browser.see(".pager", "101–151 of 151");
    });
}

#[test]
fn hostile_text_stays_text() {
    let hostile = r#""'><img src=x onerror="window.hit=1" class=hit><script>window.hit=1</script>"#;
    let project = Project::seeded();
    let agent = Agent::new(&project, hostile);
    agent.prompt(hostile);
    let call = agent.begin(json!({"tool": hostile, "command": hostile}));
    project.write(hostile.replace('/', "_"), hostile);
    project.write("page.html", hostile);
    project
        .write("image.svg", format!("<svg xmlns='http://www.w3.org/2000/svg' onload='window.hit=1'>{hostile}</svg>"));
    agent.end(&call);
    browse(&project, |browser| {
        for link in ["a.prompt", "a.session", ".turn a.entry", ".file h2 a"] {
            browser.click(link, "");
            browser.see("td.added", "<");
            browser.see("a.prompt", hostile);
            assert_eq!(
                browser.evaluate("[window.hit, document.querySelector('.hit, svg, body script')]"),
                json!([null, null])
            );
        }
        browser.press(&format!("/{hostile}{ENTER}"));
        wait_until("the filter", || browser.evaluate("location.search.includes('q=')") == true);
        assert_eq!(browser.evaluate("[document.querySelector('#filter').value, window.hit]"), json!([hostile, null]));
    });
}

fn write_rows(path: &std::path::Path, rows: &[Value]) {
    disk::write(path, rows.iter().map(|row| format!("{row}\n")).collect::<String>());
}

#[test]
fn a_turn_without_snapshots_is_reconstructed_from_its_transcript() {
    let sandbox = crate::support::Sandbox::new();
    let project = sandbox.repository(&format!("🦀{}", "long".repeat(50)), &[("a.txt", "one\n")]);
    let (root, home) = (&project.root, project.sandbox.home());
    let row = |kind: &str, content: Value, result: Value| {
        json!({
            "type": kind, "cwd": root, "timestamp": "2020-01-01T10:00:00Z", "promptId": "p1",
            "message": {"content": content}, "toolUseResult": result,
        })
    };
    let edit = |id: &str, new: &str| {
        let input = json!({"file_path": "a.txt", "old_string": "zero", "new_string": new});
        row("assistant", json!([{"type": "tool_use", "id": id, "name": "Edit", "input": input}]), Value::Null)
    };
    let claude = home
        .join(".claude/projects")
        .join(format!("{}-1a2b3c", &root.to_str().unwrap().replace('/', "-").replace('🦀', "--")[..200]));
    let prompt = json!([{"type": "image"}, {"type": "text", "text": "<ide_opened_file>x</ide_opened_file>"}, {"type": "text", "text": "an old request"}]);
    let rows = [
        row("user", prompt, Value::Null),
        edit("1", "never applied"),
        row("user", json!([{"type": "tool_result", "tool_use_id": "1", "is_error": true}]), json!("not found")),
        edit("2", "one"),
        row("user", json!([{"type": "tool_result", "tool_use_id": "2"}]), json!({"originalFile": "zero\n"})),
    ];
    write_rows(&claude.join("old.jsonl"), &rows);
    let in_worktree = rows.clone().map(|mut row| {
        (row["cwd"], row["promptId"]) = (json!(root.join(".claude/worktrees/x")), json!("p2"));
        row
    });
    write_rows(&claude.join("worktree.jsonl"), &in_worktree);
    write_rows(&claude.join("future.jsonl"), &[json!({"v": 9}), json!({"v": 9})]);
    let completed = |item: Value| {
        let payload = json!({"type": "item_completed", "turn_id": "t1", "item": item});
        json!({"type": "event_msg", "timestamp": "2020-01-02T10:00:00Z", "payload": payload})
    };
    let patch = "*** Begin Patch\n*** Add File: b.txt\n+by codex\n*** End Patch\n";
    let rows = [
        json!({"type": "session_meta", "payload": {"session_id": "c", "cwd": root}}),
        completed(json!({"type": "UserMessage", "content": [{"text": "another request"}]})),
        json!({"payload": {"type": "custom_tool_call", "name": "apply_patch", "call_id": "c1", "input": patch}}),
        completed(json!({"type": "FileChange", "id": "c1", "status": "completed"})),
    ];
    write_rows(&home.join(".codex/sessions/2020/01/02/rollout-c.jsonl"), &rows);

    browse(&project, |browser| {
        browser.see("#timeline .aside", "cannot read");
        assert_eq!(browser.texts("a.prompt").len(), 2);
        for (prompt, added) in [("an old request", "one"), ("another request", "by codex")] {
            browser.click("a.prompt:has(.reconstructed)", prompt);
            browser.see("h1:has(.reconstructed)", prompt);
            browser.see(".notice", "shell commands are missing");
            assert_eq!(browser.texts("td.added"), [added]);
        }
    });
}

#[test]
fn it_needs_its_token_and_its_own_host_and_changes_nothing() {
    let project = Project::seeded();
    project.snapshot();
    project.write("a.txt", "unrecorded\n");
    let before = (project.disk(), project.ids());
    let (_server, url) = serve(&project, "");
    let page = http::get(&url);
    assert_eq!(page.status, 200);
    assert_contains!(page.headers, "content-security-policy: default-src 'none'");
    assert!(!page.headers.contains("unsafe-inline"));

    let (base, _) = url.split_once('?').unwrap();
    for refused in
        [base.to_owned(), format!("{base}?token="), format!("{url}0"), format!("{base}now"), format!("{base}image")]
    {
        assert_eq!(http::get(&refused).status, 403, "{refused}");
    }
    assert_eq!(http::request("GET", &url, Some("rebound.example"), "").status, 403);
    assert_eq!(http::request("POST", &url, None, "").status, 405);
    assert_eq!((project.disk(), project.ids()), before);
}
