//! The rescue store itself: secrets, limits, damage and retention.

use std::fs;

use bstr::ByteSlice;

use crate::{
    rescue::precious_project,
    support::{Project, Run, Via, agent::Agent, assert_contains, column, disk, noise},
};

pub fn stored_anywhere(project: &Project, needle: &str) -> bool {
    let files = disk::descendants(&project.sandbox.data());
    files.iter().any(|file| fs::read(file).is_ok_and(|it| it.contains_str(needle))) || project.store_holds(needle)
}

fn rescued_bytes(project: &Project) -> u64 {
    disk::usage(&project.sandbox.data().join("rescue"))
}

const WRITE_SECRETS: &str = "echo KEY=hunter2 > .env; echo hunter2 > notes/id_rsa; mkdir ~/.aws; echo hunter2 > ~/.aws/config
    (seq 90000; echo '-----BEGIN RSA PRIVATE KEY-----'; yes hunter2hunter2hunter2hunter2hunter2hunter2hunter2hunter2hunter22 | head; echo '-----END RSA PRIVATE KEY-----') > notes/dump";

#[test]
fn secrets_that_are_not_kept_stay_out_and_are_named() {
    let project = precious_project();
    project.sh(WRITE_SECRETS);
    assert_contains!(project.run("install claude --no-secrets").stderr, "are not kept");
    assert_eq!(column(&project.json("status")["rescue"]["uncovered"], "path"), [".env", "notes/dump", "notes/id_rsa"]);

    Agent::new(&project, "s").shell("git clean -qfdx; rm -r ~/.aws");
    assert_contains!(project.wipsnap("recover").exits(3).stderr, ".env cannot be brought back: it is a secret");
    assert!(!stored_anywhere(&project, "hunter2"));
}

#[test]
fn kept_secrets_are_encrypted_and_only_ever_written_back() {
    let project = precious_project();
    project.sh(WRITE_SECRETS);
    project.sh("printf '\\nkeep_secrets = false' >> ~/.config/wipsnap/config.toml");
    assert_contains!(project.run("install claude --keep-secrets").stderr, "are kept, sealed");
    assert_contains!(project.sh("cat ~/.config/wipsnap/config.toml"), "rescue_file_mb = 4");
    let (agent, before, baseline) = (Agent::new(&project, "s"), project.disk(), project.snapshot());
    agent.write(".env", "KEY=placeholder\n");
    assert_eq!(project.lost(), [".env"]);
    project.run("recover");
    agent.shell("git clean -qfdX; rm -r ~/.aws");
    project.git("init -q --bare ../remote.git");
    let commands =
        ["lost --all", "show latest", "--json show latest", "push ../remote.git", "restore latest --to ../copy"];
    for command in commands
        .into_iter()
        .map(str::to_owned)
        .chain([format!("cat {baseline} .env"), format!("restore {baseline} .env --to ../copy")])
    {
        assert!(
            !project.wipsnap(&command).env("WIPSNAP_LOG", "debug").finish().said().contains("hunter2"),
            "{command}"
        );
    }
    project.sh("! grep -r hunter2 ../copy; ! git -C ../remote.git cat-file --batch-all-objects --batch | grep hunter2");
    assert!(!stored_anywhere(&project, "hunter2"));

    project.sh("mv ~/.local/state/wipsnap/secrets.key ~");
    assert_contains!(project.wipsnap("recover .env").exits(3).stderr, "secrets.key");
    project.sh("test $(stat -c %a ~/secrets.key) = 600; mv ~/secrets.key ~/.local/state/wipsnap");
    project.run("recover");
    assert!(project.disk() == before && project.sh("cat ~/.aws/config") == "hunter2\n");
}

#[test]
fn a_file_that_keeps_changing_costs_only_its_changes() {
    let (project, mut content) = (precious_project(), noise(3, 3 << 20));
    project.write("dev.db", &content);
    project.snapshot();
    content[0] ^= 1;
    project.write("dev.db", &content);
    project.snapshot();
    let before = rescued_bytes(&project);
    for round in 1..=10 {
        content[round * 300_000] ^= 1;
        project.write("dev.db", &content);
        project.snapshot();
    }
    assert!(rescued_bytes(&project) - before < 3 << 19);
}

#[test]
fn what_does_not_fit_the_budget_is_named_until_there_is_room() {
    let project = precious_project();
    project.sandbox.configure("rescue_max_mb = 8");
    project.snapshot();
    project.write("dev.db", noise(10, 6 << 20));
    project.snapshot();
    assert_contains!(project.run("status").stdout, "there was no room within rescue_max_mb");
    project.sh("rm video.mp4; wipsnap snapshot; wipsnap lost --dismiss all; wipsnap snapshot; rm dev.db");
    project.run("recover dev.db");
    assert!(fs::read(project.path("dev.db")).unwrap() == noise(10, 6 << 20));
}

#[test]
fn versions_go_after_keep_days_but_not_while_they_are_lost() {
    let project = precious_project();
    project.sandbox.configure("keep_days = 2\nkeep_last = 1");
    project.sh("echo former-version > dev.db; git switch -qc topic; seq 9 > t; git add t; git commit -qm t; git switch -q main");
    project.snapshot();
    project.sh("echo present-version > dev.db; wipsnap snapshot; echo > a.txt; wipsnap snapshot; rm -r notes; git branch -qD topic
        git reflog expire --expire=now --all; git gc -q --prune=now; wipsnap snapshot");
    for day in 0..8 {
        // It is old at the second run, which only gives notice.
        assert_eq!(stored_anywhere(&project, "former-version"), day < 3, "day {day}");
        project.sandbox.skip_hours(25);
        project.sandbox.make_retention_due();
        project.sh(&format!("echo {day} >> a.txt; wipsnap snapshot"));
        project.sandbox.settle();
    }
    project.run("recover");
    project.sh("test -s notes/ideas.md; git show topic:t; git fsck");
    assert_contains!(project.sh("cat ~/.local/share/wipsnap/deletions"), r#""what":"rescued""#);
}

#[test]
fn prune_by_path_empties_it_of_that_path() {
    let project = precious_project();
    project.sh("echo slipped-in > notes/token; wipsnap snapshot; echo slipped-in too > notes/token; wipsnap snapshot");
    project.sh("rm notes/token notes/ideas.md; wipsnap snapshot; wipsnap prune --path notes/token --force");
    assert!(!stored_anywhere(&project, "slipped-in"));
    project.run("recover notes/ideas.md");
    project.run("verify");
}

#[test]
fn a_damaged_copy_is_never_written_and_is_made_again() {
    let project = precious_project();
    project.snapshot();
    project.sh("for f in $(grep -rl -e '^thought' -e '^run' ~/.local/share/wipsnap/rescue); do sed -i s/[ru]/X/ $f; done; rm notes/ideas.md");
    assert_contains!(project.wipsnap("recover").exits(3).stderr, "damaged");
    assert!(!project.has("notes/ideas.md"));
    assert_contains!(project.wipsnap("verify").exits(1).stdout, "notes/deep/run.sh");
    project.sh(
        "wipsnap verify --repair; wipsnap snapshot; rm notes/deep/run.sh; wipsnap recover notes/deep; wipsnap verify",
    );
    assert_eq!(project.read("notes/deep/run.sh"), "run\n");

    // A record that cannot be read may name anything, so nothing is collected.
    project.sh("rm video.mp4; wipsnap snapshot");
    let record = project
        .store_git(&format!("log -1 --format=%(trailers:key=Wipsnap-Base-Record,valueonly) {}", project.snapshot()))
        .stdout;
    project.sh(&format!("echo > $(echo ~/.local/share/wipsnap/rescue/*/chunks/{})", record.trim()));
    let before = rescued_bytes(&project);
    project.wipsnap("prune").finish();
    assert!(rescued_bytes(&project) >= before);
    assert_contains!(project.wipsnap("verify").exits(1).stdout, "record");
    project.sh("wipsnap verify --repair; wipsnap prune; wipsnap verify; wipsnap list; wipsnap lost");
}

#[test]
fn it_works_from_another_filesystem_and_says_when_that_is_full() {
    let project = precious_project();
    if !project.sandbox.can_mount() {
        return;
    }
    project.write("data/set.bin", noise(2, 5 << 20));
    let before = project.disk();
    let call = |script: &str| {
        let hook = |event| {
            format!(r#"echo '{{"event":"{event}","session":"s","tool":"Bash","command":"{script}"}}' | wipsnap hook"#)
        };
        format!("{}; {script}; {}", hook("before-tool"), hook("after-tool"))
    };
    let script = format!(
        "mkdir ../disk; mount -t tmpfs -o size=16m tmpfs ../disk; export WIPSNAP_HOME=$(cd ../disk; pwd) WIPSNAP_MIN_FREE_MB=1
        {}; wipsnap recover; git fsck; head -c 9000000 /dev/urandom > data/big; {}; wipsnap lost",
        call("rm -rf data notes .git"),
        call("rm data/big"),
    );
    let said = project.sandbox.command("unshare").args(["-rm", "sh", "-ec", &script]).current_dir(&project.root).ok();
    assert_contains!(said.stdout, "no copy      data/big");
    assert!(project.disk() == before);
}

#[test]
fn a_watcher_with_few_descriptors_goes_on_and_says_what_it_does_not_hold() {
    let project = precious_project();
    // Only the budget keeps them from getting copies.
    project.sandbox.configure("rescue_file_mb = 4\nrescue_max_mb = 9\nhook_timeout_ms = 60000");
    project.sh("mkdir data; for n in $(seq 100); do truncate -s 5M data/$n; done");
    let watcher = project.shell("ulimit -n 96; exec wipsnap watch --json").start();
    watcher.wait_for_line("ready");
    project.write("a.txt", "two\n");
    project.snapshot_via(Via::Watcher);
    let said = project.run("status").stdout;
    assert_contains!(said, "21 large files with no copy: held by the watcher");
    assert_contains!(said, "79 large files with no copy: lost unless");
    Agent::new(&project, "s").shell("rm -r data");
    project.run("recover");
    assert_eq!(disk::children(&project.path("data")).len(), 100);
}

#[test]
fn it_can_be_switched_off_but_not_by_a_project() {
    let project = precious_project();
    project.write(".wipsnap.toml", "rescue = false\nrebuildable = ['*.mp4']\n");
    project.snapshot();
    assert!(stored_anywhere(&project, "thought 7") && rescued_bytes(&project) < 1 << 20);
    let project = precious_project();
    project.sandbox.configure("rescue = false");
    Agent::new(&project, "s").shell("rm -r notes");
    assert!(!project.sandbox.data().join("rescue").exists());
    project.wipsnap("recover").exits(3);
}
