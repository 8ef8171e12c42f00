//! A filesystem that takes several spellings for one name. `.ci/run` also runs the capture, restore and
//! undo tests on it.

use crate::support::{Project, Run, Sandbox, Via, agent::Agent, disk, with_and_without_watcher};

with_and_without_watcher!(a_change_of_case_is_undone_by_renaming);

fn project() -> Option<Project> {
    let sandbox = Sandbox::new();
    sandbox.mount_exfat("project").then(|| sandbox.repository("project", &[("a.txt", "one\n")]))
}

fn a_change_of_case_is_undone_by_renaming(via: Via) {
    let Some(project) = project() else { return };
    project.sh("mkdir Docs; echo notes > Notes.md; echo plan > Docs/plan.md; echo é > été.md");
    let _watcher = project.begin(via);
    let before = project.disk();
    for script in [
        "mv Notes.md x; mv x NOTES.md",
        "mv Notes.md x; echo more >> x; mv x notes.md",
        "mv Docs x; mv x docs",
        "mv été.md x; mv x ÉTÉ.md",
    ] {
        Agent::new(&project, script).shell(script);
        assert_eq!(project.captured(via), project.disk(), "{script}");
        project.run("undo");
        assert_eq!(project.disk(), before, "{script}");
    }
}

#[test]
fn a_restore_never_removes_a_file_under_its_other_spelling() {
    let Some(project) = project() else { return };
    project.write("Notes.md", "old\n");
    let (id, before) = (project.snapshot(), project.disk());
    for exact in ["", "--exact"] {
        project.sh("rm Notes.md; echo new > x; mv x NOTES.md");
        let later = project.disk();
        project.run(&format!("restore {id} {exact}"));
        assert_eq!(project.disk(), before);
        project.run("undo");
        assert_eq!(project.disk(), later);
    }
}

#[test]
fn two_files_that_the_disk_takes_for_one_do_not_overwrite_each_other() {
    let source = Project::with(&[("README", "upper\n"), ("readme", "lower\n")]);
    if !source.sandbox.mount_exfat("blind") {
        return;
    }
    source.snapshot();
    source.wipsnap("restore latest --to ../blind").exits(3);
    assert_eq!(disk::read(&source.sandbox.path("blind")).len(), 1);
}
