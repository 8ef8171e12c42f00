//! What is work, what is incidental, and what is proved rebuildable.

use super::run_unread;
use crate::support::{
    Project, Run, Via, agent::Agent, assert_contains, column, disk, noise, text, with_and_without_watcher,
};

const IGNORED: &str = "out/\nlogs/\n.idea/\ndata/\nnode_modules/\ntarget/\nbuild/\ndist/\n*.o\n";
const LIKELY_OUTPUTS: [&str; 5] =
    ["out/run1/metrics.csv", "logs/train.log", ".idea/shelf/x.patch", "data/1abc.pdb", "target/list.csv"];

with_and_without_watcher!(
    likely_outputs_come_back_with_a_loss,
    likely_outputs_raise_no_alarm_and_are_offered,
    what_an_edit_tool_wrote_is_work_wherever_it_is,
);

fn project_with_outputs() -> Project {
    let project = Project::with(&[(".gitignore", IGNORED), ("a.txt", "one\n")]);
    LIKELY_OUTPUTS.iter().for_each(|path| project.write(path, format!("all of {path}\n")));
    project
}

fn likely_outputs_come_back_with_a_loss(via: Via) {
    let project = project_with_outputs();
    project.write("draft.md", "mine\n");
    let (_watcher, before) = (project.begin(via), project.disk());
    Agent::new(&project, "s").shell("git clean -qfdx");
    assert_eq!(project.lost(), ["draft.md"]);
    project.run("recover");
    assert_eq!(project.disk(), before);
}

fn likely_outputs_raise_no_alarm_and_are_offered(via: Via) {
    let project = project_with_outputs();
    let (_watcher, agent) = (project.begin(via), Agent::new(&project, "s"));
    run_unread(&agent, &project, "echo rebuilt > out/run1/metrics.csv; mkdir dist; echo js > dist/app.js");
    assert_eq!(project.run("cat latest dist/app.js").stdout, "js\n");
    run_unread(&agent, &project, "echo two > a.txt; echo more >> logs/train.log");
    assert_eq!(project.changes("latest"), ["modified a.txt"]);
    let before = project.disk();
    run_unread(&agent, &project, "rm -r out logs/train.log .idea data/1abc.pdb target dist");
    assert_eq!(project.subjects(), ["Baseline", "[Bash] ./tool"]);
    assert_eq!(project.lost(), [""; 0]);

    let offers = project.json("recover")["offers"].clone();
    project.sh(&text(&offers[0]["command"]));
    assert_eq!(project.disk(), before);
}

#[test]
fn an_overwritten_output_comes_back_by_name() {
    let project = project_with_outputs();
    project.snapshot();
    run_unread(&Agent::new(&project, "s"), &project, "echo spoiled > logs/train.log");
    project.run("recover logs/train.log");
    assert_eq!(project.read("logs/train.log"), "all of logs/train.log\n");
}

fn what_an_edit_tool_wrote_is_work_wherever_it_is(via: Via) {
    let project = project_with_outputs();
    project.write("node_modules/theirs/index.js", "as published\n");
    let (_watcher, agent) = (project.begin(via), Agent::new(&project, "s"));
    agent.write("node_modules/mine/index.ts", "export const mine = 1;\n");
    assert_eq!(project.changes("latest"), ["added node_modules/mine/index.ts"]);
    agent.write("node_modules/theirs/index.js", "as published\nand patched\n");
    assert_eq!(project.changes("latest"), ["modified node_modules/theirs/index.js"]);
    agent.end_turn();
    let before = project.disk();
    for _ in 0..2 {
        run_unread(&agent, &project, "rm -r node_modules/mine; echo 'as published' > node_modules/theirs/index.js");
        assert_contains!(project.lost().join(" "), "node_modules/mine/index.ts");
        project.run("recover node_modules/mine/index.ts node_modules/theirs/index.js");
        assert_eq!(project.disk(), before);
    }
}

#[test]
fn only_what_is_proved_rebuildable_has_no_copy_and_it_is_named() {
    let project = Project::with(&[(".gitignore", IGNORED), ("Cargo.toml", "")]);
    let proved = ["target", "build", "data/env", "data/node_modules", "node_modules"];
    for folder in proved {
        project.write("draft.md", "mine\n");
        project.sh(&format!("mkdir -p {folder}; echo made-by-a-tool > {folder}/made"));
        project.sh("test ! -d build || touch build/CMakeCache.txt; test ! -d data/env || touch data/env/pyvenv.cfg");
        project.snapshot();
        Agent::new(&project, folder).shell(&format!("rm -r draft.md {folder}"));
        assert_eq!(project.lost(), ["draft.md"]);
        assert_contains!(project.run("recover").stdout, "which went");
    }
    project.sh("! grep -rq made-by-a-tool ~/.local/share/wipsnap");
    assert_contains!(
        text(&project.json("recover")["unseen"]),
        "does not normally keep build, data/env, data/node_modules, "
    );
}

#[test]
fn a_rebuildable_file_in_an_ignored_folder_is_named_when_it_goes() {
    let project = Project::with(&[(".gitignore", "data/\n")]);
    project.sh("mkdir data; seq 99 > data/rows; echo made-by-a-tool > data/x.o; wipsnap snapshot");
    Agent::new(&project, "s").shell("rm -r data");
    assert_contains!(project.run("recover").stdout, "data/x.o, which went");
    project.sh("seq 99 | cmp - data/rows; ! grep -rq made-by-a-tool ~/.local/share/wipsnap");
}

#[test]
fn a_files_ending_proves_nothing_of_a_folder_or_of_what_a_clone_tracks() {
    let project = Project::with(&[(".gitignore", "data/\n*.o\n*.pyc\n")]);
    for folder in ["data/Acme d.o.o", "data/first.class", "run.o", "x.pyc"] {
        project.write(format!("{folder}/contract"), folder);
    }
    project
        .sh("git init -q data/clone; cd data/clone; mkdir node_modules; echo one | tee blob.o > node_modules/patched");
    project.sh("cd data/clone; git add -f .; git commit -qm one; echo two | tee blob.o > node_modules/patched");
    let before = project.disk();
    Agent::new(&project, "s").shell("git clean -qffdx");
    project.run("recover");
    assert_eq!(disk::names(&project.disk()), disk::names(&before));
    assert_eq!(project.sh("cat data/clone/blob.o data/clone/node_modules/patched"), "two\ntwo\n");
}

#[test]
fn outputs_stay_within_their_budget_and_the_smallest_are_kept() {
    let project = project_with_outputs();
    let agent = Agent::new(&project, "s");
    project.snapshot();
    for build in 0..4 {
        let call = agent.begin(crate::support::agent::shell_call("./build"));
        (0..5).for_each(|part| project.write(format!("dist/{part}.js"), noise(build * 5 + part, 6_000_000)));
        agent.end(&call);
        project.sandbox.settle();
    }
    assert!(disk::usage(&project.sandbox.data()) < 50_000_000);
    assert_eq!(column(&project.json("status")["rescue"]["uncovered"], "path"), ["dist/3.js", "dist/4.js"]);
    agent.shell("git clean -qfdx");
    let reply = project.json("recover");
    assert_contains!(text(&reply["unseen"]), "dist/3.js");
    project.sh(&text(&reply["offers"][0]["command"]));
    assert!(LIKELY_OUTPUTS.iter().all(|path| project.has(path)));
}

#[test]
fn a_crowded_folder_of_outputs_is_saved_for_a_command_that_names_it() {
    let project = project_with_outputs();
    project.sh("cd out; seq 2100 | split -l1 -a3");
    project.snapshot();
    let before = project.disk();
    Agent::new(&project, "s").shell("rm -r out");
    assert_eq!(project.lost(), [""; 0]);
    project.wipsnap("recover out").ok();
    assert!(project.disk() == before);
    assert_eq!(column(&project.json("recover")["offers"], "subject"), [""; 0]);
}

#[test]
fn a_row_that_is_listed_for_a_likely_output_counts_it() {
    let project = project_with_outputs();
    project.sh("echo 1 > out/report; wipsnap snapshot");
    Agent::new(&project, "s").shell("echo 2 > out/report");
    let row = &project.json("list -- out/report")[0];
    assert_eq!([&row["files_changed"], &row["added"], &row["removed"]], [1, 1, 1]);
}
