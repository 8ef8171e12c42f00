//! Finding the call that broke a command.

use rustix::process::Signal;

use crate::support::{Project, Run, agent::Agent, assert_contains, column, disk, wait_until};

/// It needs a dependency, a secret and a data file, none of which a snapshot has, and writes to the last.
const TEST: &str =
    "sh -c '. ./.env; test $KEY = 1 && . node_modules/dep && echo ran >> data/db && ! grep -q bug src/lib.rs'";

/// The 41st of 60 calls breaks `TEST` in one of its two hunks.
fn broken_project() -> Project {
    let project = Project::with(&[
        (".gitignore", "data/\n.env\nnode_modules/\n"),
        ("src/lib.rs", &String::from_iter((0..20).map(|it| format!("line {it}\n")))),
    ]);
    project.sh("mkdir data node_modules; echo true > node_modules/dep; echo KEY=1 > .env; echo rows > data/db");
    let agent = Agent::new(&project, "s");
    for call in 1..=60 {
        agent.prompt(&format!("prompt {call}"));
        agent.shell(&if call == 41 {
            "sed -i '1s/.*/bug/; 20s/.*/good/' src/lib.rs".to_owned()
        } else {
            format!("mkdir -p d{0}; echo {call} > d{0}/f", call % 7)
        });
        agent.end_turn();
    }
    project
}

#[test]
fn bisect_names_the_call_undo_takes_its_bad_hunk_and_blame_gives_the_prompt_of_the_rest() {
    let project = broken_project();
    let (before, ids) = (disk::read_with_git(&project.root), project.ids());
    let found = project.json(&format!("bisect -- {TEST}"));
    assert_eq!((&found["id"], &found["prompt"]), (&ids[41].as_str().into(), &"prompt 41".into()));
    assert!(found["runs"].as_u64() <= Some(8) && disk::read_with_git(&project.root) == before && project.ids() == ids);

    let skipping = "sh -c 'grep -qx 40 d5/f && ! grep -q bug src/lib.rs && exit 125; ! grep -q bug src/lib.rs'";
    assert_eq!(
        project.wipsnap(&format!("--json bisect --good {} -- {skipping}", ids[30])).exits(3).json()["skipped"][0],
        ids[40]
    );
    assert_contains!(project.wipsnap("bisect -- true").exits(1).stderr, "does not fail at the bad end");
    assert_contains!(project.wipsnap("bisect -- sh -c 'echo why; false'").exits(1).stderr, ":\nwhy");

    project.wipsnap(&format!("undo {} -p", ids[41])).feed(b"y\nn\n").expect(0);
    project.sh(TEST);
    let blamed = project.json("blame src/lib.rs");
    assert_eq!(column(&blamed, "prompt"), [vec!["(null)"; 19], vec!["prompt 41"]].concat());
}

#[test]
fn in_place_puts_the_disk_back_after_its_end_an_interruption_and_a_kill() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    ["echo 1 > one", "echo bug > a.txt", "echo data/ > .gitignore; mkdir data; echo mine > data/x", "echo 2 > two"]
        .iter()
        .for_each(|it| agent.shell(it));
    let before = project.disk();
    let test = format!("sh -c 'test $PWD = {} && ! grep -q bug a.txt'", project.root.display());
    assert_eq!(project.json(&format!("bisect --in-place -- {test}"))["subject"], "[Bash] echo bug > a.txt");
    assert!(project.disk() == before);
    for signal in [Signal::TERM, Signal::KILL] {
        project.sh("rm -f ../waiting ../go");
        let waiting = "sh -c 'grep -q bug a.txt && exit 1; touch ../waiting; until [ -e ../go ]; do sleep 0.01; done'";
        let mut running = project.wipsnap(&format!("bisect --in-place -- {waiting}")).start();
        wait_until("the good end", || project.has("../waiting"));
        running.signal(signal);
        running.wait();
        project.sh("touch ../go");
        if signal == Signal::KILL {
            assert_contains!(
                project.wipsnap("bisect --in-place -- false").exits(1).stderr,
                "restore before-bisect --exact"
            );
            for command in ["status", "lost", "recover"] {
                assert_contains!(project.wipsnap(command).finish().stderr, "restore before-bisect --exact");
            }
            project.run("restore before-bisect --exact");
            assert_eq!(project.run("lost").stderr, "");
        }
        assert!(project.disk() == before, "{signal:?}");
        project.sandbox.settle();
    }
}

/// The second of three calls puts a bug into `lib/f`.
fn three_calls() -> Project {
    let project = Project::with(&[(".gitignore", ".env\nnode_modules/\n"), ("lib/f", "ok\n")]);
    project.sh("echo KEY=real > .env; mkdir -p node_modules/dep node_modules/@own; echo x > node_modules/dep/x");
    project.sh("ln -s ../../lib node_modules/@own/lib");
    let agent = Agent::new(&project, "s");
    ["echo a > g; chmod 640 g", "echo bug > lib/f", "echo b > h"].iter().for_each(|script| agent.shell(script));
    project
}

#[test]
fn a_command_in_the_scratch_folder_reaches_no_secret_and_sees_each_version_of_a_workspace() {
    let project = three_calls();
    let before = disk::read_with_git(&project.root);
    let found = project.json("bisect -- sh -c 'echo KEY=test > .env; grep -q ok node_modules/@own/lib/f'");
    assert_eq!(found["subject"], "[Bash] echo bug > lib/f");
    project.run("bisect -- sh -c 'rm -rf node_modules/*; grep -q ok lib/f'");
    assert!(disk::read_with_git(&project.root) == before);
}

#[test]
fn an_in_place_bisect_leaves_no_steps_of_its_own_and_keeps_what_is_written_meanwhile() {
    let project = three_calls();
    for _ in 0..2 {
        assert_eq!(project.json("bisect --in-place -- grep -q ok lib/f")["subject"], "[Bash] echo bug > lib/f");
    }
    assert_eq!(project.mode("g"), 0o640);
    assert_eq!(project.json("undo")["removed"][0], "h");

    let at_good_end =
        "sh -c 'grep -q ok lib/f || exit 1; test -e g || { echo new > feature; echo edit >> .gitignore; }'";
    let said = project.run(&format!("bisect --in-place -- {at_good_end}")).stderr;
    assert_eq!(project.read("feature"), "new\n");
    let command = said.split('`').find(|part| part.starts_with("wipsnap show")).unwrap();
    assert_contains!(project.sh(command), "+edit");
}
