//! What is set in a repository comes back like a file. Git's own listing is the judge.

use crate::support::{Project, Run, Via, agent::Agent, assert_contains, with_and_without_watcher};

with_and_without_watcher!(
    what_a_copy_or_a_clone_in_the_place_of_git_lacks_comes_back,
    settings_that_a_call_took_away_are_offered_and_are_no_loss
);

const SET: &str = r#"git remote add up https://me:hunter2@host.example/up; git config --add remote.up.fetch +refs/x:refs/x
    git config user.signingkey new; git config alias.odd '!echo "a;b" \\ # c'; printf '[rerere]\n\tenabled\n' >> .git/config
    printf 'mine/\n!mine/shown\n' >> .git/info/exclude; echo 'exit 0' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push"#;
const SETTINGS: &str = "git config --local -l | grep -v -e ^rerere -e ^branch | sort; git config --bool rerere.enabled
    grep -v '^#' .git/info/exclude; cat .git/hooks/pre-push; test -x .git/hooks/pre-push";

/// A clone of `../origin`, with a backup of its `.git` from before `SET`.
fn project_with_settings() -> Project {
    let project = Project::seeded();
    project.sh("git clone -q --bare . ../origin; git remote add origin ../origin; git config user.signingkey old");
    project.sh(&format!("mkdir -p .git/info .git/hooks; cp -a .git ../backup; {SET}"));
    project
}

/// Runs `recover`, and then the first command that it offers.
fn recover_or_take_offer(project: &Project) -> String {
    let done = project.wipsnap("recover").finish();
    if let Some(offered) = done.stdout.lines().find(|line| line.starts_with("   wipsnap ")) {
        project.sh(offered);
    }
    done.stdout + &done.stderr
}

/// Runs the commands that wipsnap has `said` replace later work.
fn replace_later_work(project: &Project, said: &str) {
    for rest in said.split("later work in it stays; `").skip(1) {
        project.sh(rest.split('`').next().unwrap());
    }
}

fn what_a_copy_or_a_clone_in_the_place_of_git_lacks_comes_back(via: Via) {
    let clone = "git clone -q -o origin ../origin ../fresh; git -C ../fresh remote set-url origin ../origin; mv ../fresh/.git .";
    for put in ["cp -a ../backup .git", "cp -r ../backup .git", clone] {
        let project = project_with_settings();
        let (settings, _watcher) = (project.sh(SETTINGS), project.begin(via));
        Agent::new(&project, "s").shell(&format!("rm -rf .git; {put}"));
        assert!(project.lost().contains(&".git/hooks/pre-push".to_owned()), "{put}");
        let said = recover_or_take_offer(&project);
        assert!(!said.contains("hunter2"), "{said}");
        // A watcher may have seen no repository at all, and then the other key is later work.
        replace_later_work(&project, &said);
        assert_eq!(project.sh(SETTINGS), settings, "{put}: {said}");
        assert_eq!(project.lost(), [""; 0], "{put}");
    }
}

fn settings_that_a_call_took_away_are_offered_and_are_no_loss(via: Via) {
    for script in [
        "git remote remove up",
        "git config --unset rerere.enabled; git config --unset alias.odd; git config user.signingkey other",
        "git config --replace-all remote.up.fetch +refs/y:refs/y",
        "echo > .git/info/exclude",
        "echo 'exit 1' > .git/hooks/pre-push",
        "mv .git/hooks/pre-push .git/hooks/pre-push.off",
        "mkdir .githooks; mv .git/hooks/pre-push .githooks",
    ] {
        let project = project_with_settings();
        let (settings, _watcher) = (project.sh(SETTINGS), project.begin(via));
        Agent::new(&project, "s").shell(script);
        assert_eq!(project.lost(), [""; 0], "{script}");
        assert_contains!(recover_or_take_offer(&project), "      .git/");
        assert_eq!(project.sh(SETTINGS), settings, "{script}");
        assert!(!project.run("lost").stdout.contains(".git/"), "{script}");
    }
}

#[test]
fn what_was_set_later_stays_unless_the_file_is_named() {
    let project = project_with_settings();
    let agent = Agent::new(&project, "s");
    project.run("snapshot");
    agent.shell("rm -rf .git");
    agent.shell("cp -a ../backup .git; git config user.signingkey later; git remote add more /more; echo x >> .git/info/exclude");
    assert_contains!(project.wipsnap("recover").exits(3).stderr, "later work in it stays");
    let now = "git config user.signingkey; git remote; grep -v '^#' .git/info/exclude";
    assert_eq!(project.sh(now), "later\nmore\norigin\nup\nx\nmine/\n!mine/shown\n");
    assert_eq!(project.lost(), [""; 0]);
    assert_contains!(project.run("lost").stdout, ".git/config");
    for _ in 0..2 {
        project.run("recover .git/config");
        assert_eq!(project.sh(now), "new\nmore\norigin\nup\nx\nmine/\n!mine/shown\n");
    }
}

#[test]
fn how_a_repository_is_laid_out_and_what_git_tidies_are_not_taken_back() {
    let project = project_with_settings();
    let agent = Agent::new(&project, "s");
    project.sh("git fetch -q origin; git branch -q --track t $(git branch -r --format='%(refname)' | tail -1); git sparse-checkout set src");
    agent.shell("git branch -d t; git sparse-checkout disable; git config core.filemode false");
    assert!(!project.run("lost").stdout.contains(".git/config"));
}

#[test]
fn a_clone_that_lacks_nothing_is_no_loss() {
    for calls in [&["rm -rf .git; mv ../fresh/.git ."][..], &["rm -rf .git", "mv ../fresh/.git ."]] {
        let project = Project::seeded();
        project.sh("git clone -q . ../fresh; cp ../fresh/.git/config .git/config");
        let agent = Agent::new(&project, "s");
        calls.iter().for_each(|script| agent.shell(script));
        assert_contains!(project.run("recover").stdout, "No loss stands");
    }
}

#[test]
fn a_branch_that_was_set_back_is_not_offered_as_deleted() {
    let project = Project::seeded();
    project.sh("git commit -q --allow-empty -m more");
    Agent::new(&project, "s").shell("git reset -q --hard HEAD~");
    assert_contains!(recover_or_take_offer(&project), "reverted     .git/refs/heads/");
    assert_contains!(project.git("log --branches --format=%s"), "more");
}

#[test]
fn the_command_that_a_conflict_prints_takes_back_that_step_and_no_other() {
    let (project, script) = (project_with_settings(), "git remote remove origin; echo 1 > .git/hooks/pre-push");
    let agent = Agent::new(&project, "s");
    agent.shell(script);
    let step = project.ids().pop().unwrap();
    agent.shell("git remote add origin /new; echo 2 > .git/hooks/pre-push");
    agent.shell("git config user.signingkey later");
    let said = project.wipsnap(&format!("undo {step}")).exits(3).stderr;
    let now = "git remote get-url origin; git config user.signingkey; cat .git/hooks/pre-push";
    assert_eq!(project.sh(now), "/new\nlater\n2\n");
    for _ in 0..2 {
        replace_later_work(&project, &said);
        assert_eq!(project.sh(now), "../origin\nlater\nexit 0\n");
    }
    project.run("undo");
    assert_ne!(project.sh(now), "../origin\nlater\nexit 0\n");
}

#[test]
fn a_bare_undo_takes_back_a_step_that_only_took_from_git() {
    for script in [
        "git remote remove up",
        "git branch -qD t",
        "git stash drop -q",
        "git stash pop -q",
        "git branch -qd merged; git tag -d light",
        "sed -i '1i exit 1' .git/hooks/pre-push",
    ] {
        let project = project_with_settings();
        project.sh("git tag light; git branch merged; git config branch.merged.description old");
        project.sh("git branch t $(git commit-tree -m t -p HEAD HEAD^{tree}); git config branch.t.description mine; git config branch.t.remote up; echo s > a.txt; git stash -q");
        let state = format!("{SETTINGS}; git config --get-regexp ^branch | sort; git for-each-ref");
        let (before, agent) = (project.sh(&state), Agent::new(&project, "s"));
        agent.shell("echo good > good");
        agent.shell(script);
        project.run("undo");
        assert_eq!((project.sh(&state), project.has("good")), (before, true), "{script}");
        project.run("undo");
        assert!(!project.has("good"), "{script}");
    }
}

#[test]
fn a_hook_that_came_back_is_offered_only_for_what_happened_to_it_since() {
    let project = project_with_settings();
    let agent = Agent::new(&project, "s");
    agent.shell("rm -r .git/hooks");
    project.run("recover");
    agent.shell("echo other > .git/hooks/pre-push");
    assert_eq!(project.run("lost").stdout.matches("       .git/hooks/pre-push").count(), 1);
}

#[test]
fn undoing_a_turn_gives_git_what_it_had_at_its_start() {
    let project = project_with_settings();
    project
        .sh("printf '[include]\n\tpath = more\n' >> .git/config; printf '[user]\n\tsigningkey = more\n' > .git/more");
    let state = format!("{SETTINGS}; ls .git/hooks; git for-each-ref; git stash list; git status -s");
    let (before, agent) = (project.sh(&state), Agent::new(&project, "s"));
    agent.prompt("tidy");
    for script in [
        "git config core.hooksPath /dev/null; git remote add temporary /t; echo 'exit 1' > .git/hooks/pre-commit",
        "git config --unset core.hooksPath; git remote remove temporary; rm .git/hooks/pre-commit",
        "git remote remove origin",
        "git remote add origin /other",
        "git config --remove-section user",
        "git config alias.odd other",
        r#"git config alias.odd '!echo "a;b" \\ # c'"#,
        "sed -i '/^mine/d' .git/info/exclude",
        "git branch temporary; echo more >> a.txt; git stash -q",
        "git branch -qD temporary; git stash pop -q",
    ] {
        agent.shell(script);
    }
    project.run("undo --turn latest");
    assert_eq!(project.sh("git config user.signingkey; grep -rl hunter2 ~ | grep -v project || true"), "more\n");
    assert_eq!(project.sh(&state), before);
}

#[test]
fn undoing_a_call_gives_back_nothing_that_was_seen_in_the_middle_of_it() {
    let project = project_with_settings();
    let (settings, _watcher) = (project.sh(SETTINGS), project.begin(Via::Watcher));
    Agent::new(&project, "s").shell(
        "git config user.signingkey one; git config core.hooksPath /dev/null; git remote set-url origin /one; wipsnap snapshot
        git config user.signingkey two; git config --unset core.hooksPath; git remote set-url origin ../origin",
    );
    project.run("undo");
    assert_eq!(project.sh(SETTINGS), settings);
}

#[test]
fn a_fresh_clone_gets_the_notes_and_worktrees_of_the_repository_that_it_replaced() {
    for (work, read) in [
        ("git notes add -m mine", "git notes show"),
        ("git worktree add -q ../side; cd ../side; echo mine > new; git add new", "git -C ../side show :new"),
        (
            "git worktree add -q ../side; git config extensions.worktreeConfig true; git -C ../side config --worktree a.b mine",
            "git -C ../side config a.b",
        ),
    ] {
        let project = Project::seeded();
        project.sh(&format!("git clone -q . ../fresh; {work}"));
        Agent::new(&project, "s").shell("rm -rf .git; mv ../fresh/.git .");
        project.run("recover");
        assert_eq!(project.sh(&format!("git fsck --no-dangling; {read}")), "mine\n");
    }
}

#[test]
fn a_tag_that_was_moved_comes_back_under_another_name() {
    let project = Project::seeded();
    project.sh("git tag v1; git commit -q --allow-empty -m more");
    Agent::new(&project, "s").shell("git tag -f v1");
    project.run("undo");
    assert_eq!(project.git("rev-parse v1-recovered v1"), project.git("rev-parse HEAD~ HEAD"));
}

#[test]
fn a_worktree_whose_branch_or_name_a_fresh_clone_has_is_detached_or_named() {
    let project = Project::seeded();
    project.sh("git clone -q . ../fresh; git switch -qc dev; git worktree add -q ../side main; git -C ../side commit -q --allow-empty -m own");
    project.sh("git worktree add -q ../third; git config user.signingkey own");
    let agent = Agent::new(&project, "s");
    agent.shell("rm -rf .git; cp -r ../fresh/.git .");
    project.run("recover");
    assert_eq!(project.git("config user.signingkey"), "own\n");
    assert_eq!(project.sh("cd ../side; git status -sb; git log -1 --format=%s"), "## HEAD (no branch)\nown\n");
    agent.shell("rm -rf .git; git clone -q ../fresh ../again; mv ../again/.git .; git worktree add -q ../other/side");
    for command in ["recover --dry-run", "recover"] {
        assert_eq!(
            project.wipsnap(command).exits(3).stderr.matches("side, whose name it has given to another").count(),
            1
        );
    }
    project.sh("git -C ../third diff --quiet HEAD");
}

#[test]
fn a_setting_that_a_person_has_removed_since_stays_removed() {
    let project = project_with_settings();
    Agent::new(&project, "s").shell("git remote set-url origin /other");
    let step = project.ids().pop().unwrap();
    project.sh("git remote remove origin");
    for option in ["--dry-run", ""] {
        assert_eq!(project.wipsnap(&format!("undo {step} {option}")).exits(3).stderr.matches("later work").count(), 1);
    }
    assert_eq!(project.git("remote"), "up\n");
}

#[test]
fn a_hook_that_one_turn_made_and_deleted_is_no_loss() {
    let project = project_with_settings();
    let agent = Agent::new(&project, "s");
    agent.prompt("work");
    agent.shell("echo 'exit 1' | tee .git/hooks/pre-commit >> .git/hooks/pre-push");
    agent.shell("rm .git/hooks/pre-commit");
    ["cp .git/hooks/pre-push .git/hooks/pre-push.bak", "rm .git/hooks/pre-push.bak"]
        .iter()
        .for_each(|script| agent.shell(script));
    assert_contains!(project.run("lost").stdout, "No loss stands");
    ["mv .git/hooks/pre-push .git/hooks/pre-push.off", "rm .git/hooks/pre-push.off"]
        .iter()
        .for_each(|script| agent.shell(script));
    assert_contains!(project.run("lost").stdout, "  deleted      .git/hooks/pre-push.off\n  To bring it back");
}

#[test]
fn no_hook_is_written_through_a_link_to_a_shared_folder() {
    let project = project_with_settings();
    project.sh("mkdir ../team-hooks; echo shared > ../team-hooks/pre-push; touch -d yesterday ../team-hooks/pre-push");
    Agent::new(&project, "s").shell("rm -r .git/hooks; ln -s ../../team-hooks .git/hooks");
    project.wipsnap("recover --dry-run").exits(3);
    let said = project.wipsnap("recover").exits(3).stderr;
    project.sh(&format!("rm .git/hooks; {}", said.split('`').nth(1).unwrap()));
    assert_eq!(project.sh("cat ../team-hooks/pre-push .git/hooks/pre-push"), "shared\nexit 0\n");
}
