//! Git's own state comes back: repositories, branches, stashes and what was staged.

use crate::support::{Project, Run, Via, agent::Agent, assert_contains, column, text, with_and_without_watcher};

with_and_without_watcher!(
    a_deleted_repository_comes_back_working,
    what_git_dropped_and_collected_comes_back,
    everyday_git_raises_no_alarm,
    a_staged_selection_is_put_back,
);

const COLLECT: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";
const STATE: &str = "git for-each-ref; git stash list --format='%H %gs'; git status --porcelain -b; git diff --cached
    git config --local -l; git submodule status; git worktree list; git fsck --strict --no-dangling";

fn a_deleted_repository_comes_back_working(via: Via) {
    for (script, is_by_agent) in
        [("rm -rf .git", true), ("rm -rf .git", false), ("rm -rf \"$PWD\"", false), ("rm -rf .git/objects", true)]
    {
        let project = Project::seeded();
        project.sandbox.repository("library", &[("l", "l\n")]);
        project.sh("git submodule -q add ../library; git commit -qm sub; git gc -q; git tag -am v1 v1; git config core.abbrev 9
            (cd library; git switch -qc own; echo own >> l; git commit -qam own)
            git worktree add -q ../linked; git switch -qc topic; echo topic > t; git add t; git commit -qm topic
            echo one >> a.txt; git stash -q; echo two >> a.txt; git stash -q; echo staged > s; git add s; echo more >> s");
        let _watcher = project.begin(via);
        let (before, files) = (project.sh(STATE), project.disk());
        if is_by_agent {
            Agent::new(&project, "s").shell(script)
        } else {
            drop(project.sh(script))
        }
        assert!(column(&project.json("lost"), "kind").contains(&"repository"), "{script}");
        project.run("recover");
        assert_eq!((project.sh(STATE), project.disk()), (before, files), "{script}");
        assert_eq!(
            project.sh("cd library; git fsck --strict; git log -1 --format=%s; cd ../../linked; git status -s"),
            "own\n"
        );
        assert_contains!(project.run("lost").stdout, "No loss stands");
    }
}

fn what_git_dropped_and_collected_comes_back(via: Via) {
    let on_topic = "git switch -qc topic; seq 9 > t; git add t; git commit -qm t; git switch -q main";
    let cases = [
        (on_topic, "git branch -qD topic", "ref", "git show topic:t"),
        ("seq 9 > t; git add t; git commit -qm t", "git reset -q --hard HEAD~", "ref", "git show main-recovered:t"),
        (
            &format!("{on_topic}; git commit -q --allow-empty -m m; git switch -q topic"),
            "git reset -q --hard main",
            "ref",
            "git show topic-recovered:t",
        ),
        (on_topic, "rm -rf .git; git init -q; git commit -q --allow-empty -m new", "ref", "git show topic:t"),
        ("seq 9 > t; git stash -qu", "git stash drop -q", "stash", "git stash pop >&2; cat t"),
        ("seq 9 > t; git add t; rm t", "git reset -q", "staged", "cat t"),
    ];
    for (prepare, destroy, kind, read) in cases {
        let project = Project::seeded();
        project.sh(prepare);
        let _watcher = project.begin(via);
        Agent::new(&project, "s").shell(&format!("{destroy}; {COLLECT}"));
        assert_eq!(column(&project.json("lost"), "kind").first(), Some(&kind), "{destroy}");
        let branches = project.git("for-each-ref refs/heads");
        project.run("recover");
        assert!(branches.lines().all(|line| project.git("for-each-ref").contains(line)), "a ref was moved");
        assert_contains!(project.run("lost").stdout, "No loss stands");
        assert_eq!(project.sh(&format!("git fsck --strict --no-dangling; {read}")), project.sh("seq 9"), "{destroy}");
    }
}

#[test]
fn what_was_only_staged_outlives_the_repository() {
    for is_recovered_in_between in [false, true] {
        let project = Project::seeded();
        project.sh("git switch -qc topic; echo t > t; git add t; git commit -qm t; git switch -q main");
        project.sh("seq 9 >> a.txt; git add a.txt; cp a.txt ../staged; git show HEAD:a.txt > a.txt");
        let agent = Agent::new(&project, "s");
        agent.shell(&format!("git branch -qD topic; git reset -q --hard; {COLLECT}"));
        if is_recovered_in_between {
            project.run("recover");
        }
        agent.shell("rm -rf .git");
        project.run("recover");
        assert_eq!(project.sh("cmp a.txt ../staged; git show topic:t"), "t\n");
        assert_contains!(project.run("lost").stdout, "No loss stands");
    }
}

fn everyday_git_raises_no_alarm(via: Via) {
    let project = Project::seeded();
    let _watcher = project.begin(via);
    let agent = Agent::new(&project, "s");
    let commit = |name: &str| format!("seq -f '{name} %g' 9 > {name}; git add {name}; git commit -qm {name}");
    let scripts = [
        format!("git switch -qc merged; {}; git switch -q main", commit("m")),
        "git merge -q merged; git branch -qd merged".to_owned(),
        format!("git switch -qc squashed; {}; {}; git switch -q main", commit("s"), commit("t")),
        "git merge -q --squash squashed; git commit -qm squash; echo edit > s; git commit -qam edit".to_owned(),
        "git branch -qD squashed".to_owned(),
        format!("git switch -qc rebased HEAD~; {}", commit("r")),
        "git rebase -q main; echo other > r; git commit -qa --amend -m amended".to_owned(),
        "git reset -q --soft HEAD~".to_owned(),
        "git reset -q".to_owned(),
        "git stash -qu".to_owned(),
        "git stash pop -q; git add r; git tag v1".to_owned(),
        format!("git commit -qm again; git tag -d v1; {COLLECT}"),
    ];
    for script in scripts {
        agent.shell(&script);
        assert_eq!(project.lost(), [""; 0], "{script}");
    }
}

fn a_staged_selection_is_put_back(via: Via) {
    let project = Project::seeded();
    project.sh("echo picked >> a.txt; echo new > n; cp a.txt picked; echo unpicked >> a.txt");
    let _watcher = project.begin(via);
    project.sh("git update-index --cacheinfo 100644,$(git hash-object -w picked),a.txt; git add n");
    let (staged, before, files) = (project.git("diff --cached"), project.snapshot(), project.disk());
    Agent::new(&project, "s").shell(&format!("git stash -q; git stash pop -q; {COLLECT}"));
    let unstaged = project.git("diff --cached");
    assert_ne!(unstaged, staged);
    assert_eq!(project.lost(), [""; 0]);
    let said = project.run(&format!("restore {before} --staged")).stdout;
    assert_eq!((project.git("diff --cached"), project.disk()), (staged, files));
    project.sh(said.split_once("To take this back: ").unwrap().1);
    assert_eq!(project.git("diff --cached"), unstaged);
}

#[test]
fn a_removed_worktree_comes_back_as_one() {
    let main = Project::seeded();
    let linked = main.add_worktree("linked");
    linked.sh("seq 9 > t; git add t; git commit -qm t; echo staged > s; git add s; wipsnap snapshot");
    let before = linked.git("status --porcelain -b");
    main.sh(&format!("git branch other; wipsnap -C ../linked snapshot; git branch -qD other; git worktree remove -f ../linked; git branch -qD linked; {COLLECT}"));
    linked.run("recover");
    assert_eq!(linked.sh("git fsck --no-dangling; git status --porcelain -b"), before);
    assert_eq!(main.git("branch --format='%(refname:short)'"), "linked\nmain\n");
}

#[test]
fn recording_leaves_git_alone_and_needs_none_of_its_locks() {
    let project = Project::seeded();
    project
        .sh("git config remote.origin.url https://me:hunter2@example.invalid/r; touch .git/index.lock .git/HEAD.lock");
    let before = crate::support::disk::read_with_git(&project.root);
    project.snapshot();
    assert_eq!(crate::support::disk::read_with_git(&project.root), before);
    project.sh("rm -rf .git; ! grep -r hunter2 ~/.local");
    let id = text(&project.json("recover")["id"]);
    assert_eq!(
        project.sh("git commit -q --allow-empty -m on; git config remote.origin.url"),
        "https://me:hunter2@example.invalid/r\n"
    );
    project.wipsnap(&format!("undo {id}")).ok();
    assert!(project.has(".git/HEAD"));
}

#[test]
fn the_main_checkout_recovers_a_worktree_that_a_call_there_removed() {
    let cases = [
        (".claude/worktrees/x", "git worktree remove -f x"),
        (".wt/x", "rm -rf .wt"),
        ("../x", "git worktree remove -f ../x"),
        ("../x", "rm -rf ../x"),
    ];
    for (place, script) in cases {
        let project = Project::with(&[(".gitignore", ".wt/\n")]);
        project.sh(&format!("git worktree add -q {place}; seq 9 > {place}/work; wipsnap snapshot"));
        Agent::new(&project, "s").shell(script);
        assert_contains!(project.run("lost").stdout, "A removed worktree took 1 file");
        project.run("recover");
        assert_eq!(project.git(&format!("-C {place} status --porcelain -b")), "## x\n?? work\n", "{script}");
    }
}

#[test]
fn commits_that_a_detached_head_leaves_behind_are_lost() {
    let project = Project::seeded();
    project.sh("git switch -q --detach; seq 9 > t; git add t; git commit -qm t; wipsnap snapshot");
    Agent::new(&project, "s").shell("git switch -q main");
    project.sh(&format!("{COLLECT}; wipsnap recover; git show $(git branch --list 'detached-*'):t"));
}

#[test]
fn tokens_in_gits_files_are_sealed_and_come_back() {
    let project = Project::with(&[(".gitignore", "data/\n")]);
    project.sh("git commit -q --allow-empty -m on; git update-ref -m 'pull https://u:hunter2@example.invalid/r main' HEAD HEAD~
        git config remote.o.url 'https://example.invalid/r?private_token=hunter2'; git config openai.key hunter2
        git config alias.tokens status; git config credential.helper '!echo password=$TOKEN'; git config user.signingkey k
        git init -q --bare data/bare.git; git -C data/bare.git remote add o https://u:hunter2@example.invalid/r
        wipsnap snapshot; ! grep -r hunter2 ~/.local; rm -rf .git data; wipsnap recover");
    let kept = project.sh("for key in alias.tokens credential.helper user.signingkey remote.o.url; do git config $key; done; git reflog -1 --format=%gs");
    assert_eq!(
        kept,
        "status\n!echo password=$TOKEN\nk\nhttps://example.invalid/r?private_token=hunter2\npull https://u:hunter2@example.invalid/r main\n"
    );
}

#[test]
fn a_repo_store_that_went_with_its_git_is_not_taken_for_no_loss() {
    let project = Project::seeded();
    project.sandbox.configure("store = 'repo'");
    project.sh("echo work > w; wipsnap snapshot");
    Agent::new(&project, "s").shell("rm -rf .git w");
    ["lost", "recover"]
        .iter()
        .for_each(|command| assert_contains!(project.wipsnap(command).exits(1).stderr, "went with it"));
}
