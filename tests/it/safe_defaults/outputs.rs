//! Likely outputs have no alarm of their own, but no answer passes over them in silence.

use serde_json::json;

use crate::support::{Project, agent::Agent, assert_contains, text};

fn with_outputs() -> Project {
    let project = Project::with(&[(".gitignore", "out/\nnode_modules/\n"), ("package.json", "{}\n")]);
    project.write("out/result.csv", "1,2\n");
    project.write("node_modules/a/index.js", "x\n");
    project.write("notes.txt", "what I found\n");
    project
}

#[test]
fn a_file_that_was_moved_onto_one_comes_back_with_it() {
    let project = with_outputs();
    let files = project.disk();
    Agent::new(&project, "s").shell("mv notes.txt out/result.csv");
    project.run(&format!("recover {}", project.ids().pop().unwrap()));
    assert_eq!(project.disk(), files);
}

#[test]
fn undoing_a_restore_takes_back_the_outputs_that_it_wrote() {
    let project = with_outputs();
    Agent::new(&project, "s").shell("echo 3,4 > out/result.csv");
    let restore = project.json("recover out/result.csv");
    assert_eq!(project.read("out/result.csv"), "1,2\n");
    project.run(&format!("undo {}", text(&restore["id"])));
    assert_eq!(project.read("out/result.csv"), "3,4\n");
}

#[test]
fn taking_back_a_step_names_what_it_leaves() {
    let project = with_outputs();
    Agent::new(&project, "s").shell("rm -r notes.txt node_modules; echo 3,4 > out/result.csv");
    let step = project.ids().pop().unwrap();
    assert_eq!(project.json(&format!("recover {step} --dry-run"))["not_kept"], json!(["node_modules"]));
    let undone = project.json(&format!("undo {step}"));
    assert_eq!((&undone["not_kept"], &undone["outputs_left"]), (&json!(["node_modules"]), &json!(["out/result.csv"])));
}

#[test]
fn one_that_has_no_room_is_named_by_status_and_when_it_changes() {
    let project = with_outputs();
    project.sh("truncate -s 21M out/model.bin");
    project.snapshot();
    assert_contains!(project.run("status").stdout, "out/model.bin");
    Agent::new(&project, "s").shell("truncate -s 22M out/model.bin");
    assert_contains!(text(&project.json("recover")["unseen"]), "out/model.bin, which changed");
}
