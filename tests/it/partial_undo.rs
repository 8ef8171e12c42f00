//! Taking back a part of a step.

use crate::support::{Project, Run, agent::Agent, assert_contains, not_under_wine, seeds, text};

fn numbered(count: usize) -> String {
    (0..count).map(|line| format!("line {line}\n")).collect()
}

#[test]
fn undoing_every_hunk_one_by_one_equals_undoing_the_step() {
    for mut random in seeds() {
        let project = Project::with(&[("a", &numbered(60)), ("b", &numbered(30)), ("gone", "gone\n")]);
        let (before, _) = (project.disk(), project.snapshot());
        for name in ["a", "b"] {
            let mut lines = Vec::from_iter(project.read(name).lines().map(str::to_owned));
            for edit in 0..5 {
                let start = random.usize(..lines.len() - 2);
                lines.splice(
                    start..start + random.usize(..3),
                    (0..random.usize(..3)).map(|line| format!("new {edit}.{line}")),
                );
            }
            project.write(name, lines.join("\n") + if random.bool() { "\n" } else { "" });
        }
        project.sh("rm gone; echo new > new");
        let step = project.snapshot();
        for round in 0.. {
            assert!(round < 200, "it does not end");
            // A key that does not apply is asked for again, so each run takes back at most one piece.
            let keys = "s\n".repeat(random.usize(..2)) + &"n\n".repeat(random.usize(..2)) + "y\nq\n";
            if !project
                .wipsnap(&format!("undo {step} -p"))
                .feed(keys.as_bytes())
                .expect(0)
                .stderr
                .contains("Undo this hunk")
            {
                break;
            }
        }
        assert!(project.disk() == before);
        assert_contains!(project.wipsnap("undo").exits(1).stderr, "nothing to undo");
    }
}

#[test]
fn a_part_is_undone_by_path_and_the_rest_is_still_next() {
    let project = Project::seeded();
    let (before, agent) = (project.disk(), Agent::new(&project, "s"));
    agent.shell("echo two > a.txt; echo x > src/x.rs; echo y > y");
    let rehearsed = project.run("undo --dry-run -- a.txt").stdout;
    assert_contains!(rehearsed, "@@ -1 +1 @@\n-two\n+one\n");
    assert_contains!(project.run("undo --turn latest -- 'src/*.rs'").stdout, "Undid part of");
    assert_contains!(project.wipsnap("undo -- other").exits(1).stderr, "none of those paths");
    assert!(project.has("y") && !project.has("src/x.rs"));
    project.run("undo");
    assert!(project.disk() == before);
}

#[test]
fn a_conflict_names_the_later_step_and_merge_marks_it() {
    let project = Project::with(&[("f", &numbered(20))]);
    let agent = Agent::new(&project, "s");
    ["s/line 3$/first/", "s/line 15/apart/", "s/first/second/", "s/line 18/apart too/"]
        .iter()
        .for_each(|edit| agent.shell(&format!("sed -i '{edit}' f")));
    let ids = project.ids();
    assert_contains!(
        project.wipsnap(&format!("undo {}", ids[1])).exits(3).stderr,
        format!("`wipsnap undo {}` first", &ids[3][..8])
    );
    assert_eq!(text(&project.wipsnap(&format!("--json undo {} --merge", ids[1])).exits(3).json()["conflicts"][0]), "f");
    assert_contains!(project.read("f"), "<<<<<<< now\nsecond\n=======\nline 3\n>>>>>>> before the step\n");
}

#[test]
fn a_turn_that_stashes_and_pops_is_undone_without_a_conflict() {
    let project = Project::with(&[("f", "one\n")]);
    project.write("f", "work\n");
    let agent = Agent::new(&project, "s");
    ["git stash -q", "git stash pop -q", "echo a > a"].iter().for_each(|script| agent.shell(script));
    agent.end_turn();
    agent.shell("echo later > f");
    project.run("undo --turn s-turn-1");
    assert_eq!((project.has("a"), project.read("f")), (false, "later\n".to_owned()));
}

#[test]
fn a_session_that_undid_its_own_work_is_not_given_it_back() {
    let project = Project::seeded();
    let (before, agent) = (project.disk(), Agent::new(&project, "s"));
    ["echo new > new", "echo junk >> a.txt", "wipsnap undo"].iter().for_each(|script| agent.shell(script));
    project.run("undo --session s");
    assert_eq!(project.disk(), before);
}

#[test]
fn taking_back_the_new_name_of_a_file_gives_back_the_old_one() {
    for (arguments, keys) in [("undo -- b", ""), ("undo -p", "n\ny\nq\n")] {
        let project = Project::seeded();
        project.write("a", numbered(300));
        Agent::new(&project, "s").shell("mv a b; echo more >> b; echo other > z");
        project.wipsnap(arguments).feed(keys.as_bytes()).expect(0);
        assert_eq!((project.read("a"), project.has("b"), project.has("z")), (numbered(300), false, true));
    }
}

#[test]
fn merge_is_offered_only_where_it_would_help() {
    let project = Project::seeded();
    Agent::new(&project, "s").shell("seq 10 > new");
    let step = project.snapshot();
    project.sh("echo mine >> new");
    assert!(!project.wipsnap(&format!("undo {step}")).exits(3).said().contains("--merge"));
}

#[test]
fn a_sessions_patch_says_when_it_starts_from_what_is_not_staged() {
    let project = Project::with(&[("f", &numbered(20)), ("g", "g\n")]);
    let agent = Agent::new(&project, "s");
    agent.shell("echo more >> g");
    assert_eq!(project.run("diff --session s").stderr, "");
    project.sh("sed -i 's/line 3$/mine/' f");
    agent.shell("sed -i 's/line 5$/theirs/' f");
    assert_contains!(project.run("diff --session s").stderr, "another version of f than");
    project.sh("wipsnap diff --session s | git apply --cached -C0");
    assert_eq!(project.git("diff --cached --numstat"), "1\t1\tf\n1\t0\tg\n");
}

#[test]
fn blame_names_the_call_that_shrank_a_large_file_and_reads_only_what_is_kept() {
    not_under_wine!("Wine follows every symlink");
    let project = Project::with(&[(".gitignore", "local.json\n")]);
    let agent = Agent::new(&project, "s");
    ["seq 900000 > big", "echo small > big"].iter().for_each(|script| agent.shell(script));
    assert_eq!(project.json("blame big")[0]["subject"], "[Bash] echo small > big");

    project.sh("mkdir ../away; echo key > ../away/file; ln -s ../away link; ln -s . self; echo token > local.json");
    for path in [".git/config", "link/file", "self/local.json"] {
        assert_eq!(project.wipsnap(&format!("blame {path}")).exits(1).stdout, "", "{path}");
    }
    project.write("fresh", "not recorded yet\n");
    assert_eq!(project.json("blame fresh")[0]["origin"], "unrecorded");
}

#[test]
fn a_part_that_is_undone_under_a_later_name_is_still_a_part_of_its_prompt() {
    for command in ["rewind 1 --files-only", "undo --session s"] {
        let project = Project::with(&[("a", &numbered(60))]);
        let (before, agent) = (project.disk(), Agent::new(&project, "s"));
        agent.prompt("edit");
        agent.shell("sed -i 's/^line 5$/five/; s/^line 30$/thirty/' a");
        let edit = project.ids().pop().unwrap();
        agent.end_turn();
        agent.prompt("rename");
        agent.shell("mv a c");
        agent.end_turn();
        let picked = project.wipsnap(&format!("undo {edit} -p")).feed(b"y\nq\n");
        assert!(project.read("c").contains("line 5\n") && project.read("c").contains("thirty"), "{}", picked.said());

        for paths in ["", "-- a"] {
            let patch = project.run(&format!("diff --turn 1 {paths}")).stdout;
            assert!(patch.contains("+thirty") && !patch.contains("five") && !patch.contains("b/c"), "{patch}");
        }
        project.run(command);
        assert!(project.disk() == before, "{command}");
    }
}
