//! Nothing stops the protection without a word, and nothing that should stay out gets in.

#[cfg(target_os = "linux")]
use std::os::unix::process::CommandExt;

use crate::support::{
    Project, Run, Via, assert_contains, column, disk, has_program, items, text, wait_until, with_and_without_watcher,
};

with_and_without_watcher!(
    the_last_of_very_many_secrets_patterns_applies,
    an_older_ignore_file_uncovers_nothing,
    gits_own_excludes_apply_however_they_are_configured,
);

/// Runs `script` with a watcher and mounts of its own. In it, `await FILE TEXT` waits for an idle snapshot.
fn with_own_mounts(project: &Project, script: &str) {
    let script = format!(
        "await() {{ timeout 60 sh -c \"until wipsnap cat latest $1 2>&1 | grep -qx $2; do sleep 0.05; done\"; }}
         WIPSNAP_IDLE_MS=20 wipsnap watch & watcher=$!
         trap 'kill $watcher; wait $watcher; umount -l inner' EXIT
         await a.txt one
         {script}"
    );
    project.sh("mkdir inner ../share");
    project.sandbox.command("unshare").args(["-rm", "sh", "-ec", &script]).current_dir(&project.root).ok();
}

#[test]
fn a_mount_made_after_the_watcher_started_is_watched() {
    let project = Project::seeded();
    if project.sandbox.can_mount() {
        with_own_mounts(
            &project,
            "mount -t tmpfs tmpfs inner; for n in 1 2; do echo $n > inner/f; await inner/f $n; done",
        );
    }
}

#[test]
fn a_share_inside_the_project_is_polled() {
    let project = Project::seeded();
    let can_use_fuse = std::fs::File::options().write(true).open("/dev/fuse").is_ok();
    if has_program("bindfs") && can_use_fuse && project.sandbox.can_mount() {
        let script =
            "bindfs --no-allow-other ../share inner; for n in 1 22; do echo $n > ../share/f; await inner/f $n; done";
        with_own_mounts(&project, script);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn without_sockets_a_watcher_still_takes_idle_snapshots() {
    let instruction = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_socket as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let project = Project::seeded();
    let script = "echo brief > f; timeout 60 sh -c 'until wipsnap cat latest f; do sleep 0.05; done'; rm f";
    let mut run = project.wipsnap("run -- sh -ec");
    // SAFETY: `prctl` is allowed between fork and exec, and the filter outlives the call.
    unsafe {
        run.pre_exec(move || {
            let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program);
            Ok(())
        })
    };
    assert_eq!(run.arg(script).ok().stdout, "brief\n");
    assert_contains!(project.run("status").stdout, "cannot listen");
}

#[test]
fn a_log_that_nobody_reads_stops_no_snapshot() {
    let project = Project::seeded();
    let script = "mkfifo ../log; exec 3<>../log; timeout 1 cat /dev/zero >&3 || true; exec wipsnap watch >&3 2>&3";
    let _watcher = project.shell(script).env("WIPSNAP_IDLE_MS", "20").start();
    for (round, settings) in ["", "no_such_key = 1", "nor_this = 1"].into_iter().enumerate() {
        project.sandbox.configure(settings);
        project.write("a.txt", round.to_string());
        wait_until("an idle snapshot", || project.wipsnap("cat latest a.txt").finish().stdout == round.to_string());
    }
}

#[test]
fn a_background_watcher_keeps_no_descriptor_of_the_hook() {
    let project = Project::seeded();
    project.sh("timeout 60 sh -c 'wipsnap hook --start-watcher 3>&1 </dev/null | cat'");
    wait_until("the watcher", || project.json("status")["watching"] == true);
}

fn the_last_of_very_many_secrets_patterns_applies(via: Via) {
    let project = Project::seeded();
    let patterns: String = (0..20_000).map(|number| format!("'**/dir{number}/*.key{number}*',")).collect();
    project.sandbox.configure(&format!("secrets = [{patterns} '*.vault']"));
    project.write("prod.vault", "hunter2\n");
    let _watcher = project.begin(via);
    assert!(!project.store_holds("hunter2"));
}

fn an_older_ignore_file_uncovers_nothing(via: Via) {
    let project = Project::with(&[(".gitignore", "*.log\n")]);
    project.sh("git branch old; echo dev.db >> .gitignore; git commit -qam ignore; echo rows > dev.db");
    let _watcher = project.begin(via);
    project.git("switch -q old");
    assert_eq!(disk::names(&project.captured(via)), [".gitignore"]);
}

fn gits_own_excludes_apply_however_they_are_configured(via: Via) {
    let project = Project::seeded();
    project.sh(r#"git remote add origin https://example.invalid/team/x; echo '*.local' > ~/excludes; echo x > a.local
                  printf '[core]\nexcludesFile = ~/excludes\n' > ~/team
                  printf '[includeIf "hasconfig:remote.*.url:https://example.invalid/**"]\npath = team\n' > ~/elsewhere"#);
    let global = project.sandbox.home().join("elsewhere");
    let variables = [("GIT_CONFIG_GLOBAL", global.to_str().unwrap())];
    let _watcher = (via == Via::Watcher).then(|| project.watch_with(&variables));
    let id = text(&project.wipsnap("--json snapshot").envs(variables).ok().json()["id"]);
    assert_eq!(disk::names(&project.files_of(&id)), ["a.txt", "src/lib.rs"]);
}

#[test]
fn push_reaches_a_remote_as_the_projects_git_does() {
    for configure in [
        "git config core.sshCommand ~/ssh",
        r#"git config -f ~/work core.sshCommand ~/ssh; git config --global "includeIf.gitdir:$PWD/.path" ~/work"#,
    ] {
        let project = Project::seeded();
        // The stand-in for ssh runs git's command here.
        project.sh(r#"printf '#!/bin/sh\nfor last; do :; done; exec sh -c "$last"\n' > ~/ssh; chmod +x ~/ssh
                      git init -q --bare ../remote; git remote add origin host.invalid:$PWD/../remote"#);
        project.sh(configure);
        let id = project.snapshot();
        project.run("push origin");
        assert_contains!(project.git("-C ../remote rev-list --all"), id);
    }
}

#[test]
fn a_suggested_command_runs_as_printed() {
    for name in ["-n.md", "it's $HOME.md"] {
        let project = Project::seeded();
        project.write(name, "lost\n");
        project.snapshot();
        std::fs::remove_file(project.path(name)).unwrap();
        project.snapshot();
        project.write(name, "in its place\n");
        let said = project.shell("cd src; wipsnap recover").exits(3).stderr;
        let command = said.split('`').find(|part| part.contains(" cat ")).unwrap();
        assert_eq!(project.sh(&format!("cd src; {command}")), "lost\n");
        assert_eq!(column(&project.json("lost"), "path"), [name]);
        assert!(items(&project.json("status")["failures"]).is_empty());
    }
}
