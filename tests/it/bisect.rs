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
            project.run("restore before-bisect --exact");
        }
        assert!(project.disk() == before, "{signal:?}");
        project.sandbox.settle();
    }
}
