//! Reading and using the timeline: blame, search, sessions, and git's habits.

use crate::support::{Project, Run, agent::Agent, assert_contains, column, has_program, items, seeds, text};

#[test]
fn blame_agrees_with_git_blame_on_random_histories() {
    for mut random in seeds() {
        let project = Project::with(&[("f0", &String::from_iter((0..20).map(|it| format!("first line {it}\n"))))]);
        let (mut name, mut lines) = ("f0".to_owned(), Vec::from_iter(project.read("f0").lines().map(str::to_owned)));
        let mut steps = vec![(project.git("rev-parse HEAD"), "(null)".to_owned())];
        project.snapshot();
        for step in 1..25 {
            if random.u8(..6) == 0 {
                project.git(&format!("mv {name} f{step}"));
                name = format!("f{step}");
            }
            let (start, added) = (random.usize(..=lines.len()), random.usize(1..4));
            let end = (start + random.usize(..3)).min(lines.len());
            lines.splice(start..end, (0..added).map(|line| format!("line {step}.{line}")));
            project.write(&name, lines.join("\n") + "\n");
            project.commit();
            steps.push((project.git("rev-parse HEAD"), project.snapshot()));
        }
        let by_git = project.git(&format!("blame --root -l -s {name}"));
        let snapshot_of = |line: &str| &*steps.iter().find(|(commit, _)| line.starts_with(commit.trim())).unwrap().1;
        assert_eq!(
            column(&project.json(&format!("blame {name}")), "id"),
            Vec::from_iter(by_git.lines().map(snapshot_of))
        );
        assert_eq!(items(&project.json(&format!("log -- {name}"))).len(), steps.len(), "its history follows renames");
    }
}

#[test]
fn blame_sees_through_stashes_branches_and_undo_and_does_not_guess_at_what_was_pruned() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    for (prompt, script) in [
        ("first", "echo '}' >> a.txt"),
        ("second", "git switch -qc topic; echo two >> a.txt; git commit -qam two"),
        ("away", "git switch -q main"),
        ("back", "git merge -q topic"),
        ("third", "echo three >> a.txt"),
        ("stash", "git stash -q"),
        ("pop", "git stash pop -q"),
        ("wipe", "rm a.txt"),
    ] {
        agent.prompt(prompt);
        agent.shell(script);
        agent.end_turn();
    }
    project.sh("wipsnap recover; echo four >> a.txt");
    let blamed = project.json("blame a.txt");
    assert_eq!(column(&blamed, "prompt"), ["(null)", "first", "second", "third", "(null)"]);
    assert_eq!(column(&blamed, "origin"), ["older", "step", "step", "step", "unrecorded"]);
    assert_eq!(column(&project.json("blame a.txt -L 2,+2"), "text"), ["}", "two"]);
    project.sh("wipsnap snapshot; wipsnap prune --keep 1");
    assert_eq!(column(&project.json("blame a.txt"), "origin"), ["pruned", "pruned", "pruned", "pruned", "step"]);
    assert_contains!(project.wipsnap("blame lib.rs").exits(1).stderr, "did you mean src/lib.rs?");
}

fn project_with_three_turns() -> Project {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    let turns = [
        ("add a parser", "echo 'fn parse() {}' > p.rs"),
        ("move it", "mv p.rs src/p.rs; echo 2 >> a.txt"),
        ("drop it", "echo > src/p.rs"),
    ];
    for (prompt, script) in turns {
        agent.prompt(prompt);
        agent.shell(script);
        agent.end_turn();
    }
    project
}

#[test]
fn rows_are_found_by_text_prompt_path_and_range() {
    let project = project_with_three_turns();
    let cases: [(&str, &[&str]); 10] = [
        ("-S 'fn parse'", &["drop it", "add a parser"]),
        ("-G '^[0-9]$'", &["move it"]),
        ("-S parse -- a.txt", &[]),
        ("--grep 'it$'", &["drop it", "move it"]),
        ("-2", &["drop it", "move it"]),
        ("--turn latest", &["drop it"]),
        ("src/p.rs", &["drop it", "move it", "add a parser"]),
        ("'*.txt'", &["move it", "(null)"]),
        ("latest~2..latest^", &["move it"]),
        ("--since '1 hour ago' --session latest -1", &["drop it"]),
    ];
    for (arguments, prompts) in cases {
        assert_eq!(column(&project.json(&format!("log {arguments}")), "prompt"), prompts, "{arguments}");
    }
    assert_contains!(project.run("log -p -S parse -1").stdout, "\n-fn parse() {}\n");
    assert_contains!(
        project.run("log --name-only --grep move").stdout,
        "→ a.txt and 2 more  2 files +1 -0\na.txt\nsrc/p.rs\n"
    );
    assert_contains!(project.run("log --stat -1").stdout, " modified  src/p.rs  +1 -1");
    assert_contains!(project.run("log a.tx").stderr, "did you mean a.txt?");
    let sessions = project.json("sessions");
    assert_eq!(
        (column(&sessions[0]["turns"], "prompt"), &sessions[0]["files_changed"]),
        (vec!["add a parser", "move it", "drop it"], &2.into())
    );
}

#[test]
fn snapshots_are_named_as_in_git() {
    let project = project_with_three_turns();
    let ids = project.ids();
    for (name, position) in
        [("latest^".to_owned(), 2), (format!("{}~2", &ids[3][..8]), 1), ("latest~1^^".to_owned(), 0)]
    {
        assert_eq!(project.json(&format!("show {name}"))["id"], ids[position]);
    }
    assert_eq!(
        project.sh("cd src; wipsnap show latest^:src/p.rs; wipsnap cat latest~1:./p.rs"),
        "fn parse() {}\n".repeat(2)
    );
    assert_eq!(column(&project.json("show latest~1 a.txt")["changes"], "path"), ["a.txt"]);
    assert_eq!(project.run("diff latest~3..latest~2").stdout, project.run("diff latest~3 latest~2").stdout);
    project.write("a.txt", "unrecorded\n");
    assert_eq!(column(&project.json("diff")["changes"], "path"), ["a.txt"]);
    assert_contains!(project.wipsnap("show lastest").exits(1).stderr, "did you mean latest?");

    let minute_after = (project.sandbox.now() + jiff::SignedDuration::from_mins(1)).strftime("%H:%M");
    project.sandbox.skip_hours(23);
    assert_eq!(project.json(&format!("show {minute_after}"))["id"], ids[3]);
    assert_contains!(project.wipsnap("show yesterday").exits(1).stderr, "the oldest is");
    project.run("checkpoint yesterday");
    assert_eq!(project.json("show yesterday")["kind"], "checkpoint");
    assert!(!project.run("list").stdout.contains("h ago"));
    project.sh("wipsnap prune --keep 1; wipsnap cat yesterday^ a.txt | grep -x 2");
}

#[test]
fn a_sessions_net_change_holds_its_own_edits_alone() {
    let project = Project::seeded();
    let (ann, bob) = (Agent::new(&project, "ann"), Agent::new(&project, "bob"));
    ann.shell("echo ann 1 >> a.txt; echo ann > both");
    bob.shell("echo bob >> a.txt; echo bob >> both");
    project.sh("echo person >> a.txt");
    ann.shell("echo ann 2 >> a.txt");
    let diff = project.run("diff --session ann");
    project.shell("git apply --cached").feed(&diff.bytes).expect(0);
    assert_eq!((project.git("show :a.txt :both"), diff.stderr), ("one\nann 1\nann 2\nann\n".to_owned(), String::new()));
    ann.shell("sed -i s/bob/changed/ both");
    assert_contains!(project.run("diff --session ann").stderr, "both cannot be told apart");
}

#[test]
fn help_lists_every_command_with_the_everyday_ones_first() {
    let project = Project::seeded();
    let (help, manual) = (project.run("--help").stdout, project.run("manual").stdout);
    manual
        .lines()
        .filter_map(|line| line.strip_prefix("## "))
        .for_each(|name| assert_contains!(help, format!("\n  {name} ")));
    assert!(help.find("\n  recover ") < help.find("\n  list "));
}

#[test]
fn on_a_terminal_rows_fit_and_go_through_a_pager_and_hunks_are_asked_about() {
    if !has_program("script") {
        return;
    }
    let project = Project::seeded();
    Agent::new(&project, "s").shell(&format!("echo two >> a.txt; echo x > b # {}", "long ".repeat(30)));
    let in_terminal = |command: &str, typed: &str| {
        let mut script = project.sandbox.command("script");
        script.args(["-qec", &format!("stty cols 70 rows 20; {command}"), "/dev/null"]).current_dir(&project.root);
        script.env("TERM", "xterm").env("PAGER", "sed s/^/paged:/").feed(typed.as_bytes()).expect(0).stdout
    };
    let paged = in_terminal("wipsnap list", "");
    assert!(
        paged.contains('\u{1b}')
            && paged
                .lines()
                .all(|line| line.starts_with("paged:") && console::measure_text_width(line.trim_end()) <= 76),
        "{paged}"
    );
    assert!(!in_terminal("wipsnap --no-pager list", "").contains("paged:"));
    assert_contains!(in_terminal("wipsnap undo -p", "?\nn\ny\n"), "(2/2) Undo this hunk [y,n,q,a,d,?]?");
    assert_eq!(
        (text(&project.json("list")[0]["subject"]).starts_with("Undo part of"), project.has("b")),
        (true, false)
    );
    assert_eq!(project.read("a.txt"), "one\ntwo\n");
}
