//! The viewer while things change, in a real browser and without a reload.

use serde_json::json;

use crate::{
    reviewing::{ENTER, ESCAPE, act, numbered},
    support::{
        Project, Run,
        agent::{Agent, shell_call},
        assert_contains,
        browser::Browser,
        has_program, wait_until,
    },
    viewer::{browse, browse_with, serve},
};

const ARROW_DOWN: char = '\u{e015}';

fn close(browser: &Browser) {
    browser.click("dialog button", "Close");
    browser.settle();
}

#[track_caller]
fn wait_for_visible(browser: &Browser, selector: &str, expected: &[&str]) {
    wait_until(&format!("{selector} to be {expected:?}"), || browser.visible(selector) == expected);
}

#[test]
fn a_history_and_a_comparison_keep_to_the_snapshots_that_they_opened_on() {
    let project = Project::with(&[("f", &numbered(60))]);
    let (baseline, agent) = (project.snapshot(), Agent::new(&project, "s"));
    agent.shell("sed -i 's/line 30/first/' f");
    let (_server, url) = serve(&project, "");
    let Some(browser) = Browser::open(&project.sandbox, &url) else { return };
    for (query, word) in [("history=f".to_owned(), "LATER"), (format!("from={baseline}"), "LAST")] {
        browser.visit(&format!("{url}&{query}"));
        browser.see("td.added", "first");
        agent.shell(&format!("sed -i '1,20s/$/ {word}/' f"));
        browser.see("#news:not([hidden])", "1 new step");
        let folds = browser.texts("[data-expand]").len();
        browser.click("[data-expand]", "");
        wait_until("the lines", || browser.texts("[data-expand]").len() < folds);
        assert!(!browser.texts("main")[0].contains(word), "{query}");
    }
}

#[test]
fn the_entry_that_is_being_read_stays_in_a_long_list() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    (0..122).for_each(|number| agent.write(&format!("f{number}."), "x"));
    browse(&project, |browser| {
        browser.click("a.entry", "f3.");
        browser.see("h1", "f3.");
        (0..5).for_each(|number| agent.write(&format!("g{number}"), "x"));
        browser.see("#news:not([hidden])", "5 new steps");
        for next in ["f4.", "f5."] {
            browser.settle();
            browser.press("j");
            browser.see("h1", next);
        }
    });
}

#[test]
fn a_loss_goes_from_its_own_page_when_it_is_recovered_or_dismissed() {
    let project = Project::seeded();
    project.sh("seq 9 > work; seq 19 > more");
    let agent = Agent::new(&project, "s");
    agent.shell("rm work");
    browse_with(&project, "--allow-undo", |browser| {
        browser.click("#losses a", "What went");
        act(browser, ".report button", "Recover", "work");
        browser.expect("!document.querySelector('.report, .entry .loss') && document.querySelector('#losses').hidden");

        act(browser, "dialog button", "Take this back", "remove");
        close(browser);
        browser.see("#losses:not([hidden])", "Missing again: work");
        act(browser, "#losses button", "Bring it back", "work");
        assert!(project.has("work"));
        close(browser);

        agent.shell("rm more");
        browser.see("#losses:not([hidden])", "Lost: more");
        browser.click("#missing", "");
        act(browser, ".report button", "It was meant", "more");
        browser.see("#report", "No loss stands");
        assert_eq!(project.lost(), [""; 0]);
    });
}

#[test]
fn comments_outlive_the_viewer_and_are_copied_with_the_numbers_on_the_disk() {
    let project = Project::with(&[("f", &numbered(30)), ("g", "one\n")]);
    let (ann, bob) = (Agent::new(&project, "ann"), Agent::new(&project, "bob"));
    bob.shell("echo two >> g");
    ann.shell(r"sed -i 's/line 20/odd\r/; s/line 25/doomed/' f");
    browse(&project, |browser| {
        for (number, text) in [("21", "why?"), ("26", "and this")] {
            browser.click("th.added", number);
            browser.press(&format!("{text}{ESCAPE}"));
        }
        browser.settle();
        browser.click("a.entry", "echo two");
        browser.see("h1", "echo two");
        browser.click("th.added", "2");
        browser.press(&format!("for bob{ESCAPE}"));
        browser.see("#comments", "1 comment as a prompt for bob");
    });
    ann.shell("sed -i '1,3d; /doomed/d' f; mv f h");
    browse(&project, |browser| {
        browser.expect("document.querySelector('[data-path=h] textarea')?.value == 'why?'");
        project.sh("sed -i '1i unrecorded' h");
        browser.click("#comments button", "2 comments as a prompt for ann");
        browser
            .see("#copied", "h:19\n> odd\nwhy?\n\nh, a line that is no longer there, near line 24\n> doomed\nand this");
        wait_for_visible(browser, "#comments button", &["Copy 1 comment as a prompt"]);
        browser.expect("!document.querySelector('textarea')");
    });
}

#[test]
fn what_is_not_marked_stays_new_and_all_files_stand_for_their_turn() {
    let project = Project::seeded();
    let (ann, bob) = (Agent::new(&project, "ann"), Agent::new(&project, "bob"));
    ann.prompt("first");
    ann.shell("echo 1 > a1; echo 2 > a2");
    browse_with(&project, "--allow-undo", |browser| {
        for file in ["a1", "a2"] {
            browser.click(&format!("[data-path={file}] .seen"), "");
            browser.settle();
        }
        browser.expect("document.querySelector('#seen').checked");
        bob.write("b", numbered(30));
        ann.write("a3", "3\n");
        browser.expect("!document.querySelector('.turn.seen')");
        browser.click("a.prompt", "first");
        browser.see(".file", "a3");
        browser.click("#seen", "");
        browser.see(".turn.seen", "first");

        browser.click(".brand", "");
        browser.see("h1", "New since you last looked");
        assert_eq!(browser.texts(".file .path"), ["b"]);
        browser.click("#seen", "");
        browser.settle();
        act(browser, ".file button", "Undo file", "-line 7");
        assert!(!project.has("b") && project.has("a3"));
    });
}

#[test]
fn what_is_undone_says_so_and_is_not_offered_again() {
    let project = Project::with(&[("f", &numbered(30))]);
    let agent = Agent::new(&project, "s");
    agent.shell("sed -i 's/line 3$/bad/; s/line 25/good/' f; chmod +x f; echo g > g");
    browse_with(&project, "--allow-undo", |browser| {
        agent.write("later", "meanwhile\n");
        act(browser, ".hunk", "", "-bad");
        assert_eq!((project.read("f"), project.mode("f") & 0o100), (numbered(30).replace("line 25", "good"), 0o100));
        close(browser);
        wait_for_visible(browser, "tr.undone td.added", &["bad"]);
        assert_eq!(browser.visible(".hunk").len(), 1);

        act(browser, "[data-path=g] button", "Undo file", "-g");
        close(browser);
        wait_for_visible(browser, ".file:has(.if-undone):is(.undone) .path", &["g"]);
        assert_eq!(browser.visible(".file .undo").len(), 1);

        act(browser, ".tools button", "Undo this turn", "-good");
        close(browser);
        wait_for_visible(browser, "main :is(.undo, .hunk)", &[]);
        assert_eq!((browser.visible("h1 .if-undone").len(), browser.texts(".entry .undone").len()), (1, 2));
        assert_eq!(project.git("status --short"), "");

        project.run("undo latest");
        wait_for_visible(browser, ".tools .undo", &["Undo this turn…"]);
    });
}

#[test]
fn a_loss_that_nothing_has_recorded_shows_as_it_does_in_lost() {
    let project = Project::with(&[(".gitignore", "data\n")]);
    project.sh("git clone -q . ../origin; seq 9 > work; seq 19 > data; wipsnap snapshot");
    browse_with(&project, "--allow-undo", |browser| {
        for script in ["git clean -qfdx", "cd ..; rm -rf project; git clone -q origin project"] {
            project.sh(script);
            browser.see("#losses:not([hidden])", &format!("Lost: {}", project.lost()[0]));
            act(browser, "#losses button", "Recover", "work");
            assert_eq!(project.read("data").lines().count(), 19);
            close(browser);
            browser.expect("document.querySelector('#losses').hidden");
        }
    });
}

#[test]
fn later_work_in_a_lost_files_place_can_be_replaced() {
    let project = Project::with(&[(".gitignore", "*.db\n")]);
    project.sh("seq 99 > dev.db; seq 9 > work");
    Agent::new(&project, "s").shell("git clean -qfdx");
    project.write("dev.db", "made by the app\n");
    browse_with(&project, "--allow-undo", |browser| {
        browser.click("#losses button", "Recover");
        browser.see("dialog[open] .said", &format!("`wipsnap -C {} restore", project.root.display()));
        act(browser, "dialog button", "Replace", "-made by the app");
        assert_eq!([project.read("dev.db").lines().count(), project.read("work").lines().count()], [99, 9]);
    });
}

#[test]
fn a_deleted_project_is_led_to_from_any_folder() {
    let project = Project::seeded();
    Agent::new(&project, "s").write("work", "only here\n");
    project.sh("cd ..; rm -rf project");
    browse_with(&project.sandbox.folder("elsewhere"), "--allow-undo", |browser| {
        browser.click("main a", "deleted");
        act(browser, ".report button", "Recover", "work");
        assert_eq!(project.read("work"), "only here\n");
    });
}

#[test]
fn every_kind_of_change_can_be_seen() {
    let minified = |first, second| format!("{0}{first}{0}{second}{0}\n", "[0, 1], ".repeat(2000));
    let project =
        Project::with(&[(".gitignore", ".env\n*.db\nnotes\n"), ("min.js", &minified("a1", "b1")), ("ends", "a\n")]);
    project.write("../min.js", minified("a2", "b2"));
    project.sh("echo K=1 > .env; echo old > notes");
    let has_database = has_program("sqlite3");
    let sql = |statements: &str| if has_database { format!("sqlite3 dev.db '{statements}'") } else { ":".to_owned() };
    project.sh(&sql("create table orders(x); insert into orders values (1), (2)"));
    let agent = Agent::new(&project, "s");
    agent.prompt("change it all");
    agent.write(".env", "K=hunter2\n");
    browse(&project, |browser| {
        browser.see("[data-path='.env']", "secret");
        agent.shell(&format!(
            r"cp ../min.js .; printf 'b\r\n' >> ends; echo new > notes; echo : > run; chmod +x run; {}",
            sql("delete from orders")
        ));
        agent.shell("git add -A; git commit -qm 'All of it'");
        browser.see("a.entry:has(.commit)", "All of it");
        browser.click("a.prompt", "1 change it all");
        wait_for_visible(browser, "[data-path='min.js'] .added mark", &["a2", "b2"]);
        assert_eq!(browser.texts("[data-path=ends] td.added .badge"), ["CRLF"]);
        browser.see("[data-path=run] h2", "executable");
        browser.see("[data-path=notes] td.added", "new");
        if has_database {
            browser.see(".tables", "orders: 2 → 0 rows");
        }
        assert!(!browser.texts("body")[0].contains("hunter2"));
    });
}

#[test]
fn history_and_blame_follow_a_rename() {
    let project = Project::with(&[("old", &numbered(10))]);
    let agent = Agent::new(&project, "s");
    agent.shell("echo first >> old");
    browse(&project, |browser| {
        browser.see(".file .path", "old");
        agent.shell("mv old new");
        agent.shell("echo second >> new");
        browser.click(".file a", "Blame");
        browser.see("h1", "blame new");
        browser.see("tbody:has(a.call)", "first");
        browser.click(".tools a", "History");
        browser.see("h1", "file history");
        assert_eq!(browser.texts(".file .path"), ["new", "old → new", "old", "old"]);
    });
}

#[test]
fn a_search_goes_to_its_hit_and_marks_it() {
    let project = Project::with(&[("ancient.md", "from the Start\n")]);
    let agent = Agent::new(&project, "s");
    agent.write("long", numbered(1500).replace("line 1300", "a Needle"));
    agent.end_turn();
    agent.write("other", "other\n");
    browse(&project, |browser| {
        browser.press(&format!("/needle{ENTER}"));
        browser.see("h1", "[Write] long");
        browser.see(".diff .hit", "Needle");
        browser.expect(
            "(it => it.top > 0 && it.bottom < innerHeight)(document.querySelector('.hit').getBoundingClientRect())",
        );
        for (words, hit) in [("ancient", ".path .hit"), ("the start", ".diff .hit")] {
            browser.click(".brand", "");
            browser.see("h1", "turn");
            browser.press(&format!("/{words}{ENTER}"));
            browser.see("h1", "Baseline");
            wait_until("the hit", || browser.texts(hit).concat().to_lowercase() == words);
        }
    });
}

#[test]
fn one_long_call_is_one_new_step() {
    let project = Project::seeded();
    let (_watcher, agent) = (project.watch_with(&[("WIPSNAP_IDLE_MS", "20")]), Agent::new(&project, "s"));
    browse(&project, |browser| {
        let call = agent.begin(shell_call("./long"));
        for name in ["one", "two", "three"] {
            project.write(name, name);
            browser.see(".subject", name);
            assert_eq!(browser.visible("#news"), ["1 new step"]);
        }
        agent.end(&call);
        browser.see(".subject", "./long");
        assert_eq!(browser.visible("#news"), ["1 new step"]);
    });
}

#[test]
fn a_prompt_is_rewound_to_here_or_into_a_worktree() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    for (prompt, script) in [("one", "echo 1 > f"), ("only ask", "true"), ("three", "echo 3 >> f")] {
        agent.prompt(prompt);
        agent.shell(script);
        agent.end_turn();
    }
    browse(&project, |browser| {
        assert_eq!(browser.texts("a.prompt"), ["1 one", "2 only ask", "3 three"]);
        browser.click("#rewind", "copy");
        browser.see("#copied", " rewind 3 --session s");
    });
    browse_with(&project, "--allow-undo", |browser| {
        browser.click("a.prompt", "only ask");
        browser.see("h1", "prompt 2");
        act(browser, ".tools button", "into a worktree", "Nothing changes here");
        assert_eq!([project.read("../project-before-2/f"), project.read("f")], ["1\n", "1\n3\n"]);
        close(browser);

        browser.click("#rewind", "");
        browser.see("dialog[open] .said", "-3");
        agent.shell("echo 4 > g");
        browser.click("dialog .primary", "");
        browser.see("dialog .notice", "the disk has changed since that preview");
        close(browser);
        act(browser, "#rewind", "", "-4");
        assert_eq!((project.read("f"), project.has("g")), ("1\n".to_owned(), false));
        browser.see("dialog .notice", "the conversation cannot go back");
    });
}

#[test]
fn a_rewind_gives_the_command_that_goes_on_from_there() {
    let project = Project::seeded();
    let transcript = project.sandbox.home().join(".claude/projects/here/s.jsonl");
    let row = |id, parent: Option<&str>| {
        format!("{}\n", json!({"type": "user", "uuid": id, "promptId": id, "parentUuid": parent}))
    };
    project.write(&transcript, row("first", None) + &row("second", Some("first")));
    for id in ["first", "second"] {
        let payload = json!({"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt_id": id, "prompt": id, "transcript_path": transcript});
        project.wipsnap("hook claude").feed(payload.to_string().as_bytes()).expect(0);
    }
    browse_with(&project, "--allow-undo", |browser| {
        browser.click("a.prompt", "second");
        browser.see("h1", "prompt 2");
        act(browser, "#rewind", "", "A new conversation");
        let session = crate::support::text(&project.json("rewind 2 --session s")["session"]);
        assert_eq!(
            browser.texts("dialog .command code"),
            [format!("cd {} && claude --resume {session}", project.root.display())]
        );
    });
}

#[test]
fn a_whole_review_is_done_from_the_keyboard_and_fits_a_phone() {
    for width in [1440, 420] {
        let project = Project::with(&[("f", &numbered(40)), ("z", &numbered(40_000))]);
        let agent = Agent::new(&project, "s");
        agent.write("first", "first\n");
        browse_with(&project, "--allow-undo", |browser| {
            browser.resize(width, 800);
            browser.expect(&format!("!!document.querySelector('#unified[aria-current]') == {}", width < 800));
            browser.settle();
            browser.press("V");
            browser.see(".turn.seen", "");
            agent.end_turn();
            agent.prompt("a prompt that is much longer than four letters");
            agent.shell("sed -i 's/line 3$/bad/; s/line 30$/odd/' f z");
            browser.press("g");
            browser.see("h1", "New since you last looked");
            browser.settle();

            browser.press("]u");
            browser.see("dialog[open] .said", "-bad");
            browser.press(&ENTER.to_string());
            browser.see("dialog[open] h2", "Done");
            browser.press(ESCAPE);
            browser.see("tr.undone", "bad");
            browser.press(&format!(
                "]{}{ENTER}why?{ESCAPE}",
                if width < 800 { ARROW_DOWN.to_string() } else { String::new() }
            ));
            browser.see("#comments", "1 comment");
            browser.press("y");
            browser.see("#copied", "f:31\n> odd\nwhy?");
            browser.press("v");
            browser.expect("document.querySelector('[data-path=f] .seen').checked");
            browser.see("[data-path=z] td.added", "bad");
            assert_eq!(project.read("f"), numbered(40).replace("line 30", "odd"));

            let fits = |selector: &str| {
                let edges = format!("document.querySelector('{selector}').getBoundingClientRect()");
                browser.expect(&format!("(it => it.left >= 0 && it.right <= {width} && it.width > 150)({edges})"));
            };
            assert_eq!(browser.texts(".diff.split").is_empty(), width < 800);
            browser.press(ESCAPE);
            browser.click("#compare summary", "");
            fits("#compare form");
            browser.evaluate("document.querySelector('[data-path=f] a[href*=blame]').click()");
            fits("td.origin");
            browser.expect(&format!("document.documentElement.scrollWidth <= {width}"));
        });
    }
}

#[test]
fn lists_names_and_a_stopped_server_are_told_plainly() {
    let project = Project::seeded();
    project.write("größe", "alt\n");
    project.snapshot();
    let payload =
        json!({"event": "after-tool", "agent": "mute", "session": "promptless", "tool": "Bash", "cwd": project.root});
    project.sh("for n in $(seq 60); do echo $n > new$n; done; echo neu > größe");
    project.wipsnap("hook").feed(payload.to_string().as_bytes()).expect(0);
    let (server, url) = serve(&project, "--allow-undo");
    let Some(browser) = Browser::open(&project.sandbox, &url) else { return };
    browser.see("#timeline h2", "mute session promptle");
    browser.see(".hint", "number to comment");
    browser.click(".tools button", "Undo this call");
    browser.see("dialog[open] .names", "and 10 more");
    assert_contains!(browser.texts(".patch .heading").join(" "), "größe");
    close(&browser);

    drop(server);
    browser.see("#offline:not([hidden])", "stopped");
    browser.click(".tools button", "Undo this call");
    browser.see("dialog[open] .notice", "The viewer has stopped");
}

#[test]
fn a_loss_of_two_calls_is_not_put_down_to_one() {
    let project = Project::seeded();
    project.sh("seq 50 > notes; seq 90 > plan");
    let agent = Agent::new(&project, "s");
    ["rm notes", "rm plan"].iter().for_each(|script| agent.shell(script));
    assert_contains!(project.run("lost").stdout, "[Bash] rm plan (and steps just before)");
    browse(&project, |browser| {
        browser.click("#losses a", "What went");
        browser.see(".report h2", "lost here, in more than one step");
    });
}

#[test]
fn a_history_is_listed_in_the_order_of_time_and_has_a_databases_tables() {
    if !has_program("sqlite3") {
        return;
    }
    let project = Project::with(&[(".gitignore", "*.db\n"), ("a", &numbered(60))]);
    project.sh("sqlite3 d.db 'create table u(x); insert into u values (1)'");
    let agent = Agent::new(&project, "s");
    for script in ["echo 1 >> a", "mv a z", "echo 2 >> z", "sqlite3 d.db 'insert into u values (2)'"] {
        agent.shell(script);
    }
    let (_server, url) = serve(&project, "");
    let Some(browser) = Browser::open(&project.sandbox, &format!("{url}&history=z")) else { return };
    assert_eq!(browser.texts(".tree .status"), ["M", "R", "M", "A"]);
    browser.visit(&format!("{url}&history=d.db"));
    browser.see(".file .tables", "1 → 2 rows");
}

#[test]
fn a_comment_goes_to_the_session_that_wrote_its_line() {
    let project = Project::with(&[("f", &numbered(60))]);
    Agent::new(&project, "first").shell("echo start > g");
    browse(&project, |browser| {
        browser.click("#seen", "");
        browser.settle();
        Agent::new(&project, "ann").shell("sed -i 's/line 5$/by ann/' f");
        Agent::new(&project, "bob").shell("sed -i 's/line 50$/by bob/' f");
        browser.press("g");
        browser.see("td.added", "by bob");
        for number in ["6", "51"] {
            browser.click("th.added", number);
            browser.press(&format!("why?{ESCAPE}"));
        }
        browser.see("#comments", "1 comment as a prompt for ann");
        browser.see("#comments", "1 comment as a prompt for bob");
    });
}

#[test]
fn a_step_that_was_undone_when_its_turn_was_seen_is_new_when_it_is_back() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    agent.shell("echo hidden >> a.txt");
    let hidden = project.snapshot();
    agent.shell("echo shown > b");
    let undo = crate::support::text(&project.json(&format!("undo {hidden}"))["id"]);
    browse(&project, |browser| {
        browser.see("td.added", "shown");
        browser.click("#seen", "");
        browser.settle();
        project.run(&format!("undo {undo}"));
        browser.press("g");
        browser.see("td.added", "hidden");
        browser.expect("!document.querySelector('#seen').checked");
    });
}

#[test]
fn a_hunk_that_is_undone_in_a_file_that_has_been_renamed_is_marked() {
    let project = Project::with(&[("f", &numbered(60))]);
    let agent = Agent::new(&project, "s");
    agent.shell("sed -i 's/line 5$/five/; s/line 50$/fifty/' f");
    agent.shell("mv f g");
    browse_with(&project, "--allow-undo", |browser| {
        browser.click("a.entry", "fifty");
        browser.see("h1", "fifty");
        act(browser, "button.hunk", "", "five");
        close(browser);
        browser.see("tr.undone", "five");
    });
}

#[test]
fn previews_show_the_later_work_and_the_rows_that_would_go() {
    let project = Project::with(&[(".gitignore", "dev.db\n")]);
    project.sh("sqlite3 dev.db 'create table t(a); insert into t values (1)'");
    let agent = Agent::new(&project, "s");
    agent.shell("sqlite3 dev.db 'insert into t values (2), (3)'");
    browse_with(&project, "--allow-undo", |browser| {
        act(browser, ".tools button", "Undo this", "t: 3 → 1 row");
        close(browser);
    });
    let project = Project::with(&[("b", "committed\n")]);
    let agent = Agent::new(&project, "s");
    ["rm b", "echo fresh work > b"].iter().for_each(|script| agent.shell(script));
    browse_with(&project, "--allow-undo", |browser| {
        browser.click("#missing", "");
        act(browser, "#report button", "Bring it back", "-fresh work");
    });
}

#[test]
fn a_loss_that_has_grown_since_its_preview_is_not_dismissed() {
    let project = Project::seeded();
    project.sh("seq 30 > one; seq 40 > two");
    let agent = Agent::new(&project, "s");
    agent.shell("rm one");
    browse_with(&project, "--allow-undo", |browser| {
        browser.click("#losses a", "What went");
        browser.click(".report button", "It was meant");
        browser.see("dialog", "one");
        agent.shell("rm two");
        browser.click("dialog button", "Dismiss");
        browser.see("dialog", "has changed since the preview");
    });
    assert_eq!(project.lost(), ["one", "two"]);
}
