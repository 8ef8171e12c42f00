//! The viewer as a place to review and to act, in a real browser.

use serde_json::json;

use crate::{
    support::{Project, Run, agent::Agent, browser::Browser, http, text, wait_until},
    viewer::{browse, browse_with, serve},
};

pub const ESCAPE: &str = "\u{e00c}";
const PAGE_DOWN: &str = "\u{e00f}";
pub const ENTER: char = '\u{e007}';
const SCROLL: &str = "document.querySelector('main').scrollTop";

pub fn numbered(count: usize) -> String {
    (0..count).map(|line| format!("line {line}\n")).collect()
}

/// Presses a button, and then the one in its preview.
pub fn act(browser: &Browser, button: &str, label: &str, previewed: &str) {
    browser.click(button, label);
    browser.see("dialog[open] .said", previewed);
    browser.click("dialog .primary", "");
    browser.see("dialog[open] h2", "Done");
}

#[test]
fn a_loss_is_on_every_page_says_what_went_and_offers_recovery_first() {
    let project = Project::with(&[(".gitignore", "notes/\n.env\n")]);
    project.sandbox.configure("keep_secrets = false");
    project.sh("mkdir notes; seq 9 > notes/n; echo K=hunter2 > .env; echo work > work");
    let agent = Agent::new(&project, "s");
    agent.shell("git clean -qfdx");
    agent.end_turn();
    project.sh("for n in $(seq 135); do echo $n > later; wipsnap snapshot; done");
    browse(&project, |browser| {
        browser.click("#losses a", "What went");
        browser.see(".report", "Cannot come back");
        assert_eq!(browser.texts(".report code"), ["notes/n", "work", ".env"]);
        assert!(
            browser.texts("main button").iter().all(|label| !label.contains("back to here"))
                && !browser.texts("body")[0].contains("hunter2")
        );
        browser.press("c");
        browser.see("#copied", " recover ");
    });
    browse_with(&project, "--allow-undo", |browser| {
        act(browser, "#losses button", "Recover", "no copy");
        assert_eq!(
            (project.has("notes/n"), project.read("work"), project.read("later")),
            (true, "work\n".to_owned(), "135\n".to_owned())
        );
    });
}

#[test]
fn a_hunk_a_file_a_call_and_a_turn_are_undone_after_a_preview_and_taken_back() {
    let project = Project::with(&[("f", &numbered(30))]);
    let (agent, began) = (Agent::new(&project, "s"), project.disk());
    agent.shell("sed -i 's/line 3$/bad/; s/line 25/good/' f; echo g > g");
    agent.shell("echo h > h");
    browse_with(&project, "--allow-undo", |browser| {
        act(browser, ".hunk", "", "-bad");
        assert_eq!(project.read("f"), numbered(30).replace("line 25", "good"));
        act(browser, "dialog button", "Take this back", "+bad");
        assert!(project.read("f").contains("bad"));
        browser.click("dialog button", "Close");

        browser.click("[data-path=g] button", "Undo file");
        browser.see("dialog[open] .said", "remove");
        project.sh("rm g");
        browser.click("dialog .primary", "");
        browser.see("dialog .notice", "the disk has changed since that preview");
        browser.click("dialog button", "Close");
        project.write("g", "g\n");
        act(browser, "[data-path=g] button", "Undo file", "-g");
        assert!(!project.has("g") && project.has("h"));
        browser.click("dialog button", "Close");

        browser.click("a.entry", "echo h");
        act(browser, ".tools button", "Undo this call", "-h");
        assert!(!project.has("h"));
        browser.click("dialog button", "Close");
        browser.click("a.prompt", "");
        act(browser, ".tools button", "Undo this turn", "+line 25");
        assert_eq!(project.disk(), began);
    });
}

#[test]
fn only_its_own_pages_may_change_anything_and_only_if_that_was_allowed() {
    let project = Project::seeded();
    Agent::new(&project, "s").write("new", "new\n");
    let (_server, url) = serve(&project, "--allow-undo");
    let (origin, query) = url.split_once("/?").unwrap();
    let preview = http::get(&format!("{origin}/preview?{query}&step=latest&action=undo")).body;
    let apply = preview.split("data-apply=\"").nth(1).unwrap().split('"').next().unwrap().replace("&amp;", "&");
    let post = |url: &str, from: &str| http::request_with("POST", url, None, &format!("Origin: {from}\r\n"), "").status;
    let apply_url = format!("{origin}{apply}");
    for other in ["http://evil.example", "null", "http://127.0.0.1:1"] {
        assert_eq!(post(&apply_url, other), 403);
    }
    assert_eq!((http::request("POST", &apply_url, None, "").status, http::get(&apply_url).status), (403, 405));
    assert_eq!(post(&apply_url.replace("token=", "token=0"), origin), 403);
    post(apply_url.split("&expected").next().unwrap(), origin);
    let (_plain, plain_url) = serve(&project, "");
    let (plain_origin, plain_query) = plain_url.split_once("/?").unwrap();
    assert_eq!(post(&format!("{plain_origin}{}", apply.replace(query, plain_query)), plain_origin), 403);
    if let Some(browser) = Browser::open(&project.sandbox, &plain_url) {
        // A page on another port, which has learnt the token.
        browser.visit(&format!("{plain_origin}/icon.svg?{plain_query}"));
        browser.evaluate(&format!("fetch({}, {{method: 'POST', mode: 'no-cors'}}).catch(() => 0)", json!(apply_url)));
    }
    assert!(project.has("new"));
    assert_eq!((post(&apply_url, origin), project.has("new")), (200, false));
}

#[test]
fn marks_outlive_the_viewer_which_opens_on_what_is_new_and_comments_become_a_prompt() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    agent.shell("echo old > old; echo two >> a.txt");
    agent.end_turn();
    browse(&project, |browser| {
        browser.click("[data-path=old] .seen", "");
        browser.click("#seen", "");
        browser.see(".turn.seen", "");
        browser.click("[data-path='a.txt'] th.added", "2");
        browser.press(&format!("not two{ESCAPE}"));
        browser.settle();
        browser.evaluate("location.reload()");
        browser.expect("document.querySelector('textarea')?.value == 'not two' && document.querySelector('[data-path=old] .seen').checked");
        browser.click("#comments button", "1 comment");
        browser.see("#copied", "a.txt:2\n> two\nnot two");
    });
    for name in ["newer", "newest"] {
        agent.write(name, name);
        agent.end_turn();
    }
    browse(&project, |browser| {
        browser.see("h1", "New since you last looked");
        assert_eq!(
            (browser.texts(".file .path"), browser.texts(".turn.seen").len()),
            (vec!["newer".to_owned(), "newest".to_owned()], 1)
        );
    });
}

#[test]
fn news_is_offered_and_never_moves_or_changes_what_is_being_read() {
    let project = Project::with(&[("f", &numbered(400))]);
    let (ann, bob) = (Agent::new(&project, "ann"), Agent::new(&project, "bob"));
    project.sh("seq 9 > stashed; git stash -qu");
    ann.shell("sed -i 's/line [0-9]*0$/& changed/' f");
    browse(&project, |browser| {
        browser.see("h1", "turn");
        // A busy machine puts off the file, or its colours.
        browser.expect("!document.querySelector('main :is([data-load], [aria-busy])')");
        // A key scrolls smoothly, and would go on moving the page after it has been placed.
        browser.evaluate("document.querySelector('main').addEventListener('scrollend', () => window.hasLanded = true)");
        browser.press(PAGE_DOWN);
        browser.expect(&format!("window.hasLanded === true && {SCROLL} > 300"));
        browser.evaluate(&format!("({SCROLL} = 900, window.reading = document.querySelector('.diff'), document.querySelector('a.entry').focus())"));
        bob.write("other", "by bob\n");
        ann.shell("sed -i 's/line/LINE/' f");
        browser.see("#news:not([hidden])", "2 new steps");
        browser.expect(&format!(
            "{SCROLL} == 900 && window.reading.isConnected && document.activeElement.matches('a.entry')"
        ));
        browser.evaluate("document.querySelectorAll('[data-expand]')[12].click()");
        browser.see(".diff td", "line 125");
        assert!(!browser.texts(".diff td").iter().any(|line| line.contains("LINE")), "another version was spliced in");

        project.sh("git stash drop -q; wipsnap snapshot");
        browser.see("#losses:not([hidden])", "refs/stash");

        browser.click("a.entry", "changed");
        browser.see("h1", "changed");
        browser.expect(&format!("({SCROLL} = 700, {SCROLL} == 700 && !document.querySelector('.waiting'))"));
        browser.click("a.entry", "other");
        browser.see("h1", "other");
        for step in ["history.back()", "location.reload()"] {
            browser.evaluate(step);
            browser.expect(&format!("{SCROLL} == 700"));
        }
        browser.press(&format!("/abc{ESCAPE}"));
        browser.expect("document.activeElement.matches('main')");
    });
}

#[test]
fn a_dropped_stash_shows_without_a_new_snapshot() {
    let project = Project::seeded();
    project.sh("seq 9 > work; wipsnap snapshot; git stash -qu; wipsnap snapshot");
    browse(&project, |browser| {
        browser.expect("document.querySelector('#losses').hidden");
        project.git("stash drop -q");
        browser.see("#losses:not([hidden])", "work");
    });
}

#[test]
fn changes_are_shown_so_that_they_can_be_seen() {
    let long = |number| format!("{}{number}{}\n", "[0, 1], ".repeat(5000), ", [2, 3]".repeat(1600));
    let project = Project::with(&[("one-line.json", &long(41)), ("ends", "a\nb\n"), ("indented", "x\n")]);
    let agent = Agent::new(&project, "s");
    project.write("../long", long(42));
    agent.shell(
        "cp ../long one-line.json; printf 'A\\r\\nB' > ends; echo '  x' > indented; echo 'key = \"v\"' > c.toml; echo 'FROM debian' > Dockerfile
        echo 'interface P { a: string }' > p.tsx; echo '<script>let a</script>' | tee v.vue > v.svelte",
    );
    browse(&project, |browser| {
        browser.see("[data-path='one-line.json'] .added mark", "42");
        assert!(browser.texts("[data-path='one-line.json'] td").iter().all(|line| line.len() < 200));
        assert_eq!(browser.texts("[data-path=ends] td.added .badge"), ["CRLF", "no newline"]);
        for (file, class, word) in [
            ("c.toml", "string", "v"),
            ("Dockerfile", "keyword", "FROM"),
            ("p.tsx", "keyword", "interface"),
            ("v.vue", "keyword", "let"),
            ("v.svelte", "keyword", "let"),
        ] {
            browser.evaluate(&format!("document.querySelector(\"[data-path='{file}']\").scrollIntoView()"));
            browser.see(&format!("[data-path='{file}'] .{class}"), word);
        }
        browser.see(".facts", "+9 −4");
        browser.click("#spaces", "");
        browser.see("[data-path=indented]", "Only whitespace changed");
        browser.press(&format!("/debian{ENTER}"));
        browser.see(".pager", "1 of 8 files");
        browser.see("a.entry", "cp ../long");
        browser.click(".brand", "");
        browser.expect("document.querySelector('.pager')?.textContent.trim() == '8 files'");
        browser.resize(420, 800);
        browser.evaluate("location.reload()");
        browser.expect("!document.querySelector('.diff.split') && document.documentElement.scrollWidth <= 420");
    });
}

#[test]
fn a_file_in_the_list_is_landed_on_and_blame_leads_to_the_call_and_its_prompt() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    agent.prompt("add many");
    agent.shell("for n in $(seq 10 23); do seq 60000 > f$n; done; echo two >> a.txt");
    browse(&project, |browser| {
        for name in ["f20", "f23"] {
            browser.click(".tree a", name);
            browser.see(&format!("[data-path={name}] td.added"), "1");
            let gap = format!(
                "document.querySelector('[data-path={name}]').getBoundingClientRect().top - document.querySelector('main').offsetTop"
            );
            browser.expect(&format!("Math.abs({gap}) < 3"));
        }
        browser.click(".tree a", "a.txt");
        browser.click("[data-path='a.txt'] a", "Blame");
        browser.see("td.origin", "Older than the timeline");
        browser.click("td.origin a", "add many");
        browser.see("h1", "add many");
        browser.evaluate("history.back()");
        browser.click("td.origin a.call", &text(&project.json("list")[0]["id"])[..8]);
        wait_until("the call", || browser.texts("h1")[..].concat().contains("[Bash]"));
    });
}

/// Makes the README's picture, and others to look at. `SCREENSHOTS` names the folder for them.
#[test]
#[ignore = "it only takes pictures"]
fn screenshots() {
    let read = |path: &str| std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let sandbox = crate::support::Sandbox::new();
    let project = sandbox
        .repository("shop", &[(".gitignore", "notes/\n.env\n"), ("src/lock.rs", &read("src/platform/base/lock.rs"))]);
    project.sh("mkdir notes; seq 9 > notes/plan.md; echo K=1 > .env; echo draft > TODO.md");
    let agent = Agent::new(&project, "3f9c2a71");
    agent.prompt("Give up on a lock sooner, and say how long we waited");
    agent.write("src/lock.rs", project.read("src/lock.rs").replace("from_secs(30)", "from_secs(10)"));
    agent.shell("sed -i 's/from_millis(10)/from_millis(25)/; s/try again;/wait and try again;/' src/lock.rs");
    agent.write("wipsnap.toml", "[lock]\npatience = \"10s\"\nretries = 3\n");
    agent.end_turn();
    agent.prompt("Clean up the build folder");
    agent.shell("git clean -fdx");
    agent.end_turn();
    agent.prompt("What did you change?");
    browse_with(&project, "--allow-undo", |browser| {
        let views = [
            ("loss", "#losses a", "What went", ".report"),
            ("review", "a.prompt", "Give up", ".hunk"),
            ("blame", ".file a", "Blame", ".blame"),
            ("missing", "#missing", "", ".report"),
        ];
        for (name, link, label, sign) in views {
            browser.click(link, label);
            browser.see(sign, "");
            for (width, theme) in [(1440, "light"), (1440, "dark"), (420, "light"), (420, "dark")] {
                browser.resize(width, 860);
                browser.evaluate(&format!("(localStorage.setItem('theme', '{theme}'), location.reload())"));
                browser.expect(&format!(
                    "document.documentElement.dataset.theme == '{theme}' && !document.querySelector('main [data-load]')"
                ));
                browser.settle();
                std::fs::write(
                    format!("{}/{name}-{width}-{theme}.png", std::env::var("SCREENSHOTS").unwrap()),
                    browser.screenshot(),
                )
                .unwrap();
            }
            browser.resize(1440, 860);
            browser.evaluate("document.querySelector('#split')?.click()");
            browser.expect("!document.querySelector('#unified[aria-current]')");
        }
    });
    project.wipsnap("verify").ok();
}

#[test]
fn a_hunk_is_undone_in_a_turn_that_another_session_came_between() {
    let project = Project::with(&[("f", &numbered(30))]);
    let (ann, bob) = (Agent::new(&project, "ann"), Agent::new(&project, "bob"));
    ann.shell("sed -i 's/line 5$/bad/' f");
    bob.shell("sed -i 's/line 15$/by bob/' f");
    ann.shell("sed -i 's/line 25$/good/' f");
    browse_with(&project, "--allow-undo", |browser| {
        browser.evaluate(&format!("document.querySelector('a.prompt[href*=\"{}\"]').click()", ann.turn()));
        browser.expect(
            "document.querySelector('.diff') && !document.querySelector('main').textContent.includes('by bob')",
        );
        act(browser, ".hunk", "", "-bad");
        assert_eq!(project.read("f"), numbered(30).replace("line 15", "by bob").replace("line 25", "good"));
    });
}
