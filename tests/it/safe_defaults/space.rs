//! Old versions give way, and what wipsnap says of its size is true.

use super::run_unread;
use crate::support::{Project, Run, agent::Agent, assert_contains, disk, noise};

fn project_with_budget(megabytes: u32) -> Project {
    let project = Project::with(&[(".gitignore", "data/\n"), ("a.txt", "one\n")]);
    project.sandbox.configure(&format!("rescue_max_mb = {megabytes}"));
    project.sh("mkdir data");
    project
}

fn used(project: &Project) -> u64 {
    project.sandbox.settle();
    disk::usage(&project.sandbox.data())
}

#[test]
fn a_churning_file_never_stops_snapshots() {
    let project = Project::seeded();
    let script = r#"mkdir ../disk; mount -t tmpfs -o size=40m tmpfs ../disk; cd ../disk
        export WIPSNAP_HOME=$PWD/stores WIPSNAP_MIN_FREE_MB=20
        git init -q project; cd project; echo data > .gitignore; wipsnap snapshot
        hook() { echo '{"event":"'$1'-tool","tool":"Bash","call":"'$n'","command":"./make"}' | wipsnap hook; }
        for n in $(seq 15); do
            hook before; head -c 2M /dev/urandom > data; echo $n > source; hook after
            test $(wipsnap cat latest source) = $n; wipsnap cat latest data | cmp - data
        done
        head -c 15M /dev/zero > ../filler; echo last > source; wipsnap snapshot; test $(wipsnap cat latest source) = last
        sum=$(cksum < data); rm data; wipsnap recover data; test "$(cksum < data)" = "$sum"; wipsnap verify"#;
    if project.sandbox.can_mount() {
        project.sandbox.command("unshare").args(["-rm", "sh", "-ec", script]).current_dir(&project.root).ok();
    }
}

#[test]
fn old_versions_give_way_to_a_file_that_is_about_to_go_but_lost_work_and_checkpoints_do_not() {
    let project = project_with_budget(20);
    let agent = Agent::new(&project, "s");
    project.write("data/state", noise(1, 2_000_000));
    project.write("data/lost", noise(2, 2_000_000));
    project.run("checkpoint safe");
    project.write("data/lost", noise(3, 2_000_000));
    agent.shell("rm data/lost");
    for _ in 0..8 {
        run_unread(&agent, &project, "head -c 2000000 /dev/urandom > data/state");
    }
    project.write("../beside", noise(4, 7_000_000));
    agent.end_turn();
    agent.shell("cp /dev/null ../beside");
    assert!(used(&project) < 22 << 20);

    project.run("recover ../beside data/lost");
    let read = |path| std::fs::read(project.path(path)).unwrap();
    assert!(read("../beside") == noise(4, 7_000_000) && read("data/lost") == noise(3, 2_000_000));
    assert!(project.run("cat safe data/state").bytes == noise(1, 2_000_000));
    let said =
        Vec::from_iter(project.ids().iter().map(|id| project.wipsnap(&format!("cat {id} data/state")).finish().stderr));
    assert_contains!(said.concat(), "has expired");
    project.assert_store_is_sound();
}

#[test]
fn a_dismissed_loss_gives_its_space_back_and_all_space_is_counted() {
    let project = project_with_budget(100);
    project.write("data/big", noise(1, 8_000_000));
    project.snapshot();
    Agent::new(&project, "s").shell("rm data/big");
    project.run("prune");
    for reported in [&project.json("status")["bytes"], &project.json("projects")[0]["bytes"]] {
        assert!(reported.as_u64().unwrap().abs_diff(used(&project)) < 100_000, "{reported}");
    }
    assert!(used(&project) > 8_000_000);
    project.run("lost --dismiss all");
    assert_contains!(project.run("prune --dry-run").stdout, "would erase 1 saved version");
    assert!(project.json("prune")["bytes_freed"].as_u64().unwrap() >= 8_000_000);
    assert!(used(&project) < 1_000_000);
    project.assert_store_is_sound();
}

#[test]
fn dismissing_a_backup_leaves_the_past_of_the_file_that_it_was_made_from() {
    for scripts in [&["sed -i.bak 3d data/x"][..], &["mv data/x data/x.bak", "sed 3d data/x.bak > data/x"]] {
        let project = project_with_budget(100);
        project.sh("mkdir -p data; seq 100 > data/x");
        let (start, agent) = (project.snapshot(), Agent::new(&project, "s"));
        scripts.iter().chain(&["rm data/x.bak"]).for_each(|script| agent.shell(script));
        project.sh(&format!(
            "wipsnap lost --dismiss all; wipsnap prune; wipsnap restore {start} data/x; seq 100 | cmp - data/x"
        ));
    }
}

#[test]
fn a_dismissed_file_gives_its_space_back_though_it_was_recovered_before() {
    let project = project_with_budget(100);
    project.write("data/big", noise(1, 4_000_000));
    project.sh("wipsnap snapshot; rm data/big; wipsnap recover; rm data/big; wipsnap lost --dismiss all");
    assert!(project.json("prune")["bytes_freed"].as_u64().unwrap() >= 4_000_000);
}

#[test]
#[cfg(any(debug_assertions, feature = "failpoints"))]
fn what_killed_commands_leave_is_cleared_away_by_the_next() {
    let project = project_with_budget(100);
    project.snapshot();
    project.write("data/big", noise(1, 3_000_000));
    let kill_at = |command: &str, point: &str| {
        drop(project.wipsnap(command).env("PAUSE_AT", point).start().wait_for_line("reached"))
    };
    (0..3).for_each(|_| kill_at("snapshot", "rescue-before-rename"));
    project.snapshot();
    project.sh("rm data/big");
    (0..3).for_each(|_| kill_at("recover", "restore-before-rename"));
    project.run("recover");
    assert!(used(&project) < 4_000_000);
    assert_eq!(project.sh("ls -A data"), "big\n");
}
