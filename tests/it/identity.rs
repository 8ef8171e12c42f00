//! A timeline belongs to a directory, not to a path or a user.

use std::os::unix::process::CommandExt;

use crate::support::{
    Project, Run, Sandbox, Via, agent::Agent, assert_contains, disk, wait_until, with_and_without_watcher,
};

with_and_without_watcher!(a_moved_project_keeps_its_timeline, two_repositories_at_one_path_get_two_timelines);

fn beside(project: &Project, name: &str) -> Project {
    Project::new(project.sandbox.clone(), project.sandbox.path(name))
}

fn a_moved_project_keeps_its_timeline(via: Via) {
    for store in ["shadow", "repo"] {
        let project = Project::seeded();
        project.sandbox.configure(&format!("store = '{store}'"));
        project.write("work.txt", "work\n");
        let _watcher = project.begin(via);
        let ids = project.ids();
        project.sh("cd ..; mv project renamed");

        let moved = beside(&project, "renamed");
        assert_eq!((moved.ids(), moved.lost()), (ids.clone(), vec![]));
        moved.write("work.txt", "more\n");
        moved.snapshot();
        assert!(moved.ids().starts_with(&ids));
        if via == Via::Watcher {
            wait_until("the watcher to follow", || moved.json("snapshot")["via"] == "watcher");
        }
        moved.assert_store_is_sound();
    }
}

#[test]
fn a_copy_and_a_newcomer_at_the_old_path_get_their_own() {
    let project = Project::seeded();
    let id = project.snapshot();
    project.sh("cd ..; cp -a project copy; mv project renamed; wipsnap -C renamed snapshot; mkdir project");
    assert_eq!(
        [beside(&project, "copy").ids(), project.ids(), beside(&project, "renamed").ids()],
        [vec![], vec![], vec![id]]
    );
}

#[test]
fn a_fresh_clone_in_place_goes_on_with_the_timeline() {
    let project = Project::seeded();
    project.write("work.txt", "work\n");
    project.snapshot();
    project.sh("cd ..; git clone -q project upstream; rm -rf project; git clone -q upstream project");
    project.run("recover");
    assert_eq!(project.read("work.txt"), "work\n");
}

fn two_repositories_at_one_path_get_two_timelines(via: Via) {
    let sandbox = Sandbox::new();
    if !sandbox.can_mount() {
        return;
    }
    let [a, b] = ["a", "b"].map(|name| sandbox.repository(name, &[("whose", name)]));
    let workspace = sandbox.folder("workspace").root;
    let in_container = |project: &Project, script: &str| {
        let script = format!("mount --bind . {0}; cd {0}; {script}", workspace.display());
        let mut command = sandbox.command("unshare");
        command.args(["-rm", "sh", "-ec", &script]).current_dir(&project.root);
        command
    };
    let _watcher = (via == Via::Watcher).then(|| {
        let watcher = in_container(&a, "exec wipsnap watch").start();
        watcher.wait_for_line("watching");
        watcher
    });
    in_container(&a, "wipsnap snapshot").ok();
    in_container(&b, "wipsnap snapshot; wipsnap restore latest --exact").ok();
    for (project, name) in [(&a, "a"), (&b, "b")] {
        assert_eq!(in_container(project, "wipsnap cat latest whose").ok().stdout, name);
        assert_eq!(project.read("whose"), name);
    }
}

#[test]
fn root_leaves_everything_to_its_owner() {
    for store in ["shadow", "repo"] {
        let sandbox = Sandbox::unprivileged();
        if !sandbox.has_other_user() {
            return eprintln!("skipped: the tests do not run as root");
        }
        let project = sandbox.folder("project");
        project.sh(
            "git init -q; mkdir src; echo one > src/a; git add .; git commit -qm first; git init -q --bare ../remote",
        );
        let as_root = |script: &str| {
            project.shell(script).env("WIPSNAP_STORE", store).uid(0).gid(0).ok();
            sandbox.settle();
        };
        as_root("wipsnap hook </dev/null");
        project.sh("echo two > src/a");
        as_root("wipsnap snapshot; rm -r src; wipsnap snapshot; wipsnap undo; wipsnap list; wipsnap prune --keep 2");
        assert_eq!(project.sh("find ~ . -user root"), "", "{store}");
        project.sh(&format!("echo three > src/a; git commit -qam more; WIPSNAP_STORE={store} wipsnap snapshot"));
    }
}

#[test]
fn a_write_in_another_repository_is_recorded_there() {
    let outer = Project::with(&[(".gitignore", "vendor/\n")]);
    let inner = outer.sandbox.repository("project/vendor/inner", &[("f", "one\n")]);
    let home = Project::new(outer.sandbox.clone(), outer.sandbox.home());
    for (start, content) in [(&outer, "from the outer project\n"), (&home, "from the home directory\n")] {
        Agent::new(start, content).write(inner.path("f").to_str().unwrap(), content);
        assert_eq!(inner.run("cat latest f").stdout, content);
    }
}

#[test]
fn a_command_that_enters_another_worktree_is_recorded_there() {
    let main = Project::seeded();
    let other = main.add_worktree("other");
    Agent::new(&main, "s").shell("cd ../other && echo a >f");
    assert_eq!(other.changes("latest"), ["added f"]);
    assert_contains!(other.subjects().pop().unwrap(), "cd ../other");
    assert!(!disk::names(&main.files_of(&main.snapshot())).contains(&"f".to_owned()));
}

#[test]
fn a_project_that_is_renamed_aside_keeps_its_timeline_from_a_newcomer() {
    let project = Project::seeded();
    let id = project.snapshot();
    project.sh("cd ..; mv project aside; mkdir project; echo unrelated > project/z");
    project.snapshot();
    assert_eq!((project.ids().len(), project.lost()), (1, vec![]));
    assert_eq!(beside(&project, "aside").ids(), [id]);
}

#[test]
fn an_older_copy_does_not_take_a_deleted_projects_timeline() {
    let project = Project::seeded();
    project.snapshot();
    project.sh("cp -a . ../backup; echo precious > new");
    project.snapshot();
    project.sh("rm -rf \"$PWD\"");
    assert_eq!(beside(&project, "backup").ids(), [""; 0]);
    project.run("restore latest");
    assert_eq!(project.read("new"), "precious\n");
}

#[test]
fn a_watcher_follows_a_rename_unaided() {
    let project = Project::seeded();
    let watcher = project.watch_with(&[("WIPSNAP_IDLE_MS", "10")]);
    project.sh("cd ..; mv project renamed; echo precious > renamed/new");
    watcher.wait_for_line(r#""subject":"new""#);
}

#[test]
fn a_project_that_was_moved_nearby_is_not_taken_for_deleted() {
    for (movement, now_at) in [("mv x y", "y/p"), ("mkdir x/old; mv x/p x/old", "x/old/p"), ("mv x/p .", "p")] {
        let sandbox = Sandbox::new();
        let project = sandbox.repository("x/p", &[("a", "a\n")]);
        let id = project.snapshot();
        sandbox.command("sh").args(["-ec", movement]).ok();
        for _ in 0..2 {
            sandbox.wipsnap("prune").ok();
            sandbox.skip_hours(9 * 24);
        }
        assert_eq!(beside(&project, now_at).ids(), [id], "after `{movement}`");
    }
}

#[test]
fn a_visitor_without_the_owners_settings_does_not_void_them() {
    let project = Project::seeded();
    project.sandbox.configure("keep_days = 365\nrepo_ttl_days = 365");
    let id = project.snapshot();
    project
        .wipsnap("snapshot")
        .env("HOME", project.sandbox.path("visitor"))
        .env("WIPSNAP_HOME", project.sandbox.data())
        .ok();
    project.sandbox.skip_hours(40 * 24);
    project.sandbox.wipsnap("prune").ok();
    assert_eq!(project.ids(), [id]);
}

#[test]
fn settings_behind_a_broken_link_are_not_taken_for_none() {
    let project = Project::seeded();
    project
        .sh("mkdir -p ~/dot ~/.config; echo 'repo_ttl_days = 365' > ~/dot/config.toml; ln -s ~/dot ~/.config/wipsnap");
    let id = project.snapshot();
    project.sh("mv ~/dot ~/moved; wipsnap hook </dev/null");
    assert_contains!(project.wipsnap("snapshot").exits(1).said(), "a link that leads nowhere");
    project.sandbox.settle();
    project.sandbox.skip_hours(40 * 24);
    project.wipsnap("prune --background").ok();
    project.sandbox.skip_hours(48);
    project.wipsnap("prune --background").ok();
    assert_eq!(project.ids(), [id]);
}

#[test]
fn a_file_that_was_moved_in_is_spared_under_any_name() {
    for moves in [["mv build/n n", "mv n kept"], ["ln build/n build/kept", "mv build/n build/kept ."]] {
        let project = Project::with(&[(".gitignore", "build/\n")]);
        project.sh("mkdir build; echo only copy > build/n; touch -d '1 hour ago' build/n");
        let id = project.snapshot();
        wait_until("the file clock to move on", || project.json("snapshot")["files_hashed"] == 0);
        for script in moves {
            Agent::new(&project, "s").shell(script);
        }
        project.wipsnap(&format!("restore --exact {id}")).exits(3);
        assert_eq!(project.read("kept"), "only copy\n");
    }
}
