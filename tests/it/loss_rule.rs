//! The rule for lost work as a user meets it: what is reported, what is not, and what `recover` then takes.

use serde_json::Value;

use crate::support::{
    Project, Run, Via, agent::Agent, assert_contains, column, items, noise, text, with_and_without_watcher,
};

with_and_without_watcher!(
    every_way_of_discarding_work_is_reported_and_reversed,
    ways_of_keeping_work_raise_no_alarm,
    a_file_that_left_the_snapshots_is_lost_in_its_last_version,
    a_session_of_scratch_files_raises_no_alarm,
);

/// A clone whose origin has moved on, with uncommitted work in `code` and in `notes`.
fn clone_with_work() -> Project {
    let origin = Project::with(&[("code", &"committed line\n".repeat(5)), ("other", "other\n")]);
    origin.git("clone -q . ../clone");
    origin.sh("(echo upstream; cat code) > t; mv t code; git commit -qam upstream");
    let clone = origin.sandbox.folder("clone");
    clone.sh("seq -f 'let work_%g = compute(1, 2);' 300 >> code; seq -f 'a note, number %g' 300 > notes");
    clone
}

fn row<'a>(rows: &'a Value, path: &str) -> &'a Value {
    items(rows).iter().find(|row| row["path"] == path).unwrap_or_else(|| panic!("{path} is not in {rows}"))
}

fn every_way_of_discarding_work_is_reported_and_reversed(via: Via) {
    for (steps, path, how) in [
        (&["git add code", "echo 'let late = 1;' >> code", "git checkout -- code"][..], "code", "reverted"),
        (&["git reset -q --hard && git pull -q"], "code", "reverted"),
        (&["git fetch -q; git checkout -q origin/main -- ."], "code", "reverted"),
        (&["git show HEAD:code > code"], "code", "reverted"),
        (&["cp notes ../old; echo more >> notes", "echo most >> notes", "cp ../old notes"], "notes", "reverted"),
        (&[": > notes"], "notes", "overwritten"),
        (&["echo '// rest of the file unchanged' > code"], "code", "overwritten"),
        (&["mv other notes"], "notes", "reverted"),
        (&["rm notes"], "notes", "deleted"),
    ] {
        let project = clone_with_work();
        let _watcher = project.begin(via);
        let (mut wanted, mut last) = (String::new(), project.snapshot_via(via));
        for step in steps {
            wanted = project.read(path);
            project.sh(step);
            last = project.snapshot_via(via);
        }
        let lost = project.json("lost");
        assert_eq!(column(&lost, "path"), [path], "{steps:?}");
        assert_eq!((text(&lost[0]["how"]), text(&lost[0]["step"])), (how.to_owned(), last), "{steps:?}");
        project.run("recover");
        assert_eq!(project.read(path).trim_start_matches("upstream\n"), wanted, "{steps:?}");
        assert_eq!(project.lost(), [""; 0], "{steps:?}");
    }
}

fn ways_of_keeping_work_raise_no_alarm(via: Via) {
    let project = clone_with_work();
    let _watcher = project.begin(via);
    project.snapshot_via(via);
    for step in [
        "sed 's/(/(\\n    /' code > t; mv t code",
        "tail -n 500 code > moved; head -n 105 code > t; mv t code",
        "cp notes copy",
        "rm notes",
        "git stash -q -u",
        "git pull -q; git stash pop -q",
        "git switch -qc topic; git add -A; git commit -qm work",
        "echo amended >> copy; git commit -qa --amend -m work",
        "git switch -q main; git merge -q --squash topic; git commit -qm squashed",
        "git branch -qD topic",
        "git checkout -q HEAD~ -- code",
        "git checkout -q HEAD -- code",
    ] {
        project.sh(step);
        project.snapshot_via(via);
        assert_eq!(project.lost(), [""; 0], "after `{step}`");
    }
}

fn a_file_that_left_the_snapshots_is_lost_in_its_last_version(via: Via) {
    let grow = "head -c 3000000 /dev/zero >> notes/n.md";
    for (hide, destroy) in [("echo notes/ > .gitignore", "git clean -qfdX"), (grow, "rm -r notes")] {
        let project = Project::seeded();
        project.sandbox.configure("rescue = false");
        let _watcher = project.begin(via);
        for step in ["mkdir notes; echo idea > notes/n.md", hide] {
            project.sh(step);
            project.snapshot_via(via);
            assert_eq!(project.lost(), [""; 0]);
        }
        project.sh(destroy);
        project.snapshot_via(via);
        assert_eq!(project.lost(), ["notes/n.md"]);
        project.wipsnap("recover").exits(if hide == grow { 3 } else { 0 });
        assert_eq!(project.read("notes/n.md"), "idea\n");
    }
}

fn a_session_of_scratch_files_raises_no_alarm(via: Via) {
    let project = Project::seeded();
    let _watcher = project.begin(via);
    let agent = Agent::new(&project, "s");
    agent.prompt("find the fault");
    for round in 0..3 {
        agent.write(&format!("try{round}.py"), format!("print({round})\n"));
        agent.shell(&format!("mkdir out; echo result {round} > out/result"));
        agent.shell(&format!("rm -r out try{round}.py"));
    }
    let said = project.run("lost").stdout;
    assert_contains!(said, "No loss stands");
    assert_contains!(said, "3 steps only tidied");
    assert!(items(&project.json("list")).iter().all(|row| row["loss"] == false));
    assert!(items(&project.json("lost")).iter().all(|row| row["tidied"] == true));

    project.run("recover");
    assert_eq!(["try1.py", "try2.py"].map(|path| project.has(path)), [false, true]);
    project.run("recover try0.py");
    assert_eq!(project.read("try0.py"), "print(0)\n");
}

#[test]
fn what_git_takes_is_no_tidy_up_even_in_the_same_turn() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    agent.prompt("add a parser");
    agent.write("parser.rs", "fn parse() {}\n");
    agent.shell("git clean -qfd");
    assert_eq!(row(&project.json("lost"), "parser.rs")["tidied"], false);
}

#[test]
fn recover_takes_the_real_loss_and_not_a_later_tidy_up() {
    let project = Project::seeded();
    project.write("thesis", "years\n");
    let agent = Agent::new(&project, "s");
    agent.prompt("tidy");
    agent.shell("rm thesis");
    project.sandbox.skip_hours(1);
    agent.write("dbg.py", "print(1)\n");
    agent.shell("rm dbg.py");
    project.run("recover");
    assert_eq!(["thesis", "dbg.py"].map(|path| project.has(path)), [true, false]);
}

#[test]
fn an_approach_that_was_given_up_stays_out_of_the_next_recovery() {
    let project = Project::seeded();
    let at = |minute: u8, script: &str| {
        let script = format!("{script}; wipsnap snapshot");
        project.shell(&script).env("WIPSNAP_NOW", format!("2030-01-01T09:{minute:02}:00Z")).ok()
    };
    at(0, "echo approach A >> a.txt");
    at(1, "git checkout -q -- .");
    at(5, "echo approach B >> src/lib.rs");
    at(7, "git reset -q --hard");
    for _ in 0..2 {
        at(8, "wipsnap restore latest");
        assert_eq!([project.read("a.txt"), project.read("src/lib.rs")], ["one\n", "fn main() {}\napproach B\n"]);
    }
    assert_eq!(project.lost(), ["a.txt"]);
}

#[test]
fn what_has_no_copy_is_named_by_every_command() {
    let project = Project::seeded();
    project.sandbox.configure("rescue = false");
    project.write("video.mp4", noise(1, 3 << 20));
    project.sh("echo KEY=1 > .env; echo draft > draft");
    let whole = project.snapshot();
    project.git("clean -qfdx");
    project.snapshot();

    assert_eq!(project.lost(), ["draft"]);
    assert_eq!(row(&project.json("lost --all"), ".env")["recoverable"], false);
    let said = project.run("lost").stdout;
    assert!(said.contains("video.mp4") && said.contains("max_file_kb"), "{said}");
    for command in ["restore latest", "recover"] {
        let reply = project.wipsnap(&format!("--json {command}")).exits(3).json();
        assert_eq!(column(&reply["unrecoverable"], "path"), [".env", "video.mp4"], "{command}");
    }
    assert_eq!(project.read("draft"), "draft\n");
    assert_contains!(project.run(&format!("restore {whole} --to copy")).said(), "video.mp4");
}

#[test]
fn losses_are_picked_by_id_path_and_time_and_can_be_dismissed() {
    let project = Project::seeded();
    project.sh("mkdir docs; for n in 1 2 3 4 5; do echo page $n > docs/$n; done; echo plan > plan; wipsnap snapshot");
    project.sh("rm -r docs");
    let older = project.snapshot();
    project.sandbox.skip_hours(3);
    project.sh("rm plan");
    let newer = project.snapshot();

    assert_contains!(project.run("lost").stdout, "docs/ (5 files)");
    assert_contains!(project.run("lost --all").stdout, "docs/5");
    assert_eq!(column(&project.json("lost --since 1h"), "path"), ["plan"]);
    assert_eq!(column(&project.json("lost docs/2"), "path"), ["docs/2"]);
    project.run(&format!("recover {older} docs/1"));
    project.run("prune --keep 1");
    assert_eq!(project.lost(), ["plan", "docs/2", "docs/3", "docs/4", "docs/5"]);

    project.run(&format!("lost --dismiss {newer}"));
    project.run("recover");
    assert_eq!((project.lost(), project.has("plan"), project.read("docs/5")), (vec![], false, "page 5\n".to_owned()));
}

#[test]
fn builds_that_replace_their_output_pin_nothing() {
    let project = Project::seeded();
    for build in 0..8 {
        project.sh(&format!("rm -rf dist; mkdir dist; echo build {build} > dist/app.{build}.js; wipsnap snapshot"));
    }
    assert_eq!(project.json("prune --keep 1")["kept"], 1);
}

#[test]
fn with_no_loss_a_removal_is_offered() {
    let project = Project::with(&[("big", &"a committed line\n".repeat(500))]);
    project.snapshot();
    project.sh("rm big");
    let offer = format!("wipsnap recover {}", &project.snapshot()[..8]);
    for command in ["lost", "recover", "restore latest"] {
        assert_contains!(project.run(command).said(), &offer);
    }
}

#[test]
fn a_removed_worktree_has_one_count() {
    let main = Project::seeded();
    let worktree = main.add_worktree("feature");
    worktree.write("zebra", "uncommitted\n");
    worktree.snapshot();
    main.git("worktree remove --force ../feature");
    assert_eq!(main.json("status")["removed_worktrees"][0]["lost_files"], 1);
    assert_eq!(worktree.lost(), ["zebra"]);
}
