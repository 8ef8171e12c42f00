//! A repository comes back as it was, in every layout and from every way of ruining it. Git is the judge.

use crate::support::{
    Project, Run, Via, agent::Agent, assert_contains, column, disk, has_program, noise, text, with_and_without_watcher,
};

with_and_without_watcher!(damage_is_a_loss_and_is_mended, what_git_dropped_comes_back_in_every_layout);

const STATE: &str =
    "git status --porcelain -b; git for-each-ref; git stash list --format='%H %gs'; git config --local -l
    git worktree list; git diff --cached; git submodule status; git fsck --no-dangling; git log --oneline -3";
const WORK: &str = "git config user.signingkey own; git switch -qc topic; echo word topic > t; git add t; git commit -qm topic
    git tag -am v1 v1; echo one >> a.txt; git stash -q; echo two >> a.txt; git stash -q
    echo staged > word; git add word; echo more >> word; git update-ref refs/wip/own HEAD~; git update-ref refs/heads/lfs HEAD";
const CLONE_ANEW: &str = "rm -rf .git; git clone -q ../origin ../fresh; mv ../fresh/.git .";
const COLLECT: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";

/// How `../origin` is cloned, and what is done in the clone.
const LAYOUTS: [(&str, &str); 12] = [
    ("", ""),
    ("--depth 1", ""),
    ("--filter=blob:none", ""),
    ("--shared", ""),
    ("--separate-git-dir ../separate", ""),
    ("--ref-format=reftable", ""),
    ("", "git config core.splitIndex true; git update-index --split-index"),
    ("", "git sparse-checkout set --sparse-index src"),
    ("", "git worktree add -q ../linked; git gc -q"),
    (
        "",
        "git submodule -q add ../origin inner/sub; git -C inner/sub commit -q --allow-empty -m own; git commit -qam sub; git submodule -q deinit --all",
    ),
    ("", "rm -r .git/hooks; mkdir tools; echo true > tools/pre-push; ln -s ../tools .git/hooks"),
    (
        "",
        r#"printf '[credential]\n helper = "!f() { echo password=x; \\\n}; f"\n[http]\n sslKey = /k\n' >> .git/config"#,
    ),
];

/// `None` if git is too old for that layout.
fn clone_as(options: &str, then: &str) -> Option<Project> {
    let sandbox = Project::seeded().sandbox;
    let origin = sandbox.repository("origin", &[("a.txt", "one\n"), ("src/lib.rs", "word\n"), ("docs/d", "d\n")]);
    origin.sh("git config uploadpack.allowFilter true; echo two >> docs/d; git commit -qam two");
    let (project, url) = (sandbox.folder("clone"), if options == "--shared" { "" } else { "file://" });
    let cloned = project.shell(&format!("git clone -q {options} {url}{} .", origin.root.display())).finish();
    if cloned.stderr.contains("unknown option") {
        eprintln!("skipped: this git has no {options}");
        return None;
    }
    cloned.expect(0);
    project.sh(then);
    Some(project)
}

#[test]
fn a_repository_comes_back_as_it_was_in_every_layout() {
    for (options, then) in LAYOUTS {
        for ruin in ["rm -rf .git", "rm -rf .git && git init -q", "rm -rf \"$PWD\""] {
            eprintln!("clone {options}; {then}; {ruin}");
            let Some(project) = clone_as(options, then) else { continue };
            project.sh(WORK);
            let (state, files) = (project.sh(STATE), project.disk());
            let hooks_link = std::fs::read_link(project.path(".git/hooks")).ok();
            project.snapshot();
            let agent = Agent::new(&project, "s");
            let call = agent.begin(crate::support::agent::shell_call(ruin));
            project.sh(ruin);
            project.has("").then(|| agent.end(&call));

            assert_eq!(project.run("recover").stderr, "");
            assert_eq!((project.sh(STATE), project.disk()), (state, files));
            assert_eq!(std::fs::read_link(project.path(".git/hooks")).ok(), hooks_link);
            assert_eq!(project.lost(), [""; 0]);
            if then.contains("submodule") {
                project.sh("rm -rf ../origin; git submodule -q update --init; git -C inner/sub fsck");
            } else if then.contains("worktree") {
                assert_eq!(project.git("-C ../linked status --porcelain"), "");
            }
        }
    }
}

fn damage_is_a_loss_and_is_mended(via: Via) {
    let ruins = [
        "find . -type f -exec sed -i s/word/longer/ {} +",
        "find . -type f -exec sed -i s/e/E/g {} +",
        "echo junk > .git/index",
        "echo '[junk' >> .git/config",
        "echo junk > .git/HEAD",
        "rm .git/objects/pack/*",
        "rm -r .git/objects/$(git rev-parse HEAD:t | cut -c-2)",
        "rm -r .git/refs",
        "rm .git/index",
        "rm .git/config",
        ": > .git/config",
        ": > .git/refs/heads/topic",
        "echo junk > .git/packed-refs",
        "rm .git/packed-refs",
        "rm .git/logs/refs/stash",
        "rm -r .git/objects",
        "rm -r .git/refs/*",
        "rm .git/config; git config user.name new",
        "rm -r .git/*",
        "find .git -maxdepth 1 -type f -delete",
        "rm -rf .git; git init -q; git remote add origin ../origin; git fetch -q",
    ];
    for ruin in ruins {
        eprintln!("{ruin}");
        let project = clone_as("", WORK).unwrap();
        let (state, files) = (project.sh(STATE), project.disk());
        let _watcher = project.begin(via);
        Agent::new(&project, "s").shell(ruin);
        assert!(column(&project.json("lost"), "kind").contains(&"repository"));
        let reply = project.json("recover");
        if ruin.contains("junk") {
            assert!(!disk::descendants(text(&reply["trash"]).as_ref()).is_empty());
        }
        if ruin.contains("sed") {
            project.run(&format!("restore {} --exact", project.ids()[0]));
        }
        assert_eq!((project.sh(STATE), project.disk()), (state, files));
        assert_eq!(project.lost(), [""; 0]);
        assert_eq!(project.json("recover")["git"], serde_json::json!([]));
    }
}

#[test]
fn what_git_derives_from_objects_does_not_stay_damaged() {
    for caches in ["git gc -q", "git repack -adbq --write-midx; git commit-graph write --reachable --split"] {
        let project = clone_as("", WORK).unwrap();
        project.sh(&format!("git config pack.writeReverseIndex true; {caches}"));
        let state = project.sh(STATE);
        project.snapshot();
        Agent::new(&project, "s").shell("find .git/objects -type f -exec sed -i '1s/^./x/' {} +");
        project.run("recover");
        let checked = project.shell(STATE).ok();
        assert_eq!((checked.stdout, checked.stderr), (state, String::new()));
    }
}

#[test]
fn a_replacement_that_runs_over_git_is_mended_whatever_git_makes_of_it() {
    let cases = [
        ("", "s/word/another/g", "git status || true"),
        ("", "s/topic/first/g", "true"),
        ("--ref-format=reftable", "s/topic/subject/g", "true"),
    ];
    for (options, replacement, then) in cases {
        let Some(project) = clone_as(options, &format!("{WORK}; git gc -q")) else { continue };
        let state = project.sh(STATE);
        let before = project.snapshot();
        Agent::new(&project, "s").shell(&format!("find . -type f -exec sed -i {replacement} {{}} +; {then}"));
        project.sh(&format!("{then}; wipsnap recover; wipsnap restore {before} --exact"));
        assert_eq!(project.sh(STATE), state, "{replacement}");
    }
}

#[test]
fn a_deleted_hook_comes_back_and_one_that_is_put_aside_is_no_loss() {
    for ruin in ["rm -r .git/hooks", "rm .git/hooks/pre-commit"] {
        let project = clone_as("", "echo mine | tee .git/hooks/pre-commit > .git/hooks/pre-push").unwrap();
        let agent = Agent::new(&project, "s");
        agent.shell("mv .git/hooks/pre-push .git/hooks/pre-push.old");
        assert_eq!(project.lost(), [""; 0]);
        agent.shell(ruin);
        assert_eq!(
            project.sh("wipsnap recover >&2; cat .git/hooks/pre-commit .git/hooks/pre-push.old"),
            "mine\nmine\n"
        );
    }
}

#[test]
fn commits_made_in_a_damaged_or_a_new_repository_stay() {
    for ruin in ["rm -r .git/objects/$(git rev-parse stash | cut -c-2)", "rm -rf .git; git init -q"] {
        let project = Project::seeded();
        project.sh(WORK);
        // No object that a commit needs may share the folder that is removed.
        project.sh("git repack -adq; echo three >> a.txt; git stash -q");
        let agent = Agent::new(&project, "s");
        agent.shell(ruin);
        agent.shell("git switch -qc later; echo later > l; git add l; git commit -qm later");
        // A new repository lacks the old one's settings, and that is said.
        project.wipsnap("recover").exits(if ruin.contains("init") { 3 } else { 0 });
        assert_eq!(
            project.sh("git show later:l topic:t; git stash list | wc -l; git fsck --no-dangling"),
            "later\nword topic\n3\n"
        );
    }
}

fn what_git_dropped_comes_back_in_every_layout(via: Via) {
    let commit = "seq 9 > t; git add t; git commit -qm t";
    let cases = [
        ("seq 9 > t; git stash -qu".to_owned(), "git stash drop -q", "git stash pop >&2; cat t"),
        (
            format!(
                "git switch -qc topic; {commit}; git switch -q main; git commit -q --allow-empty -m m; git switch -q topic"
            ),
            "git reset -q --hard main",
            "git show topic-recovered:t",
        ),
        (
            format!("git switch -q --detach; {commit}"),
            "git switch -q main",
            "git show $(git branch --list 'detached-*'):t",
        ),
        (
            format!("git switch -qc feat; {commit}; git switch -q main"),
            "git branch -qD feat; git branch feat/x",
            "git show feat-recovered:t",
        ),
        (
            format!("git switch -qc feat/x; {commit}; git switch -q main"),
            "git branch -qD feat/x; git branch feat",
            "git show feat-x:t",
        ),
        ("seq 9 > t; git add t; git update-index --force-write-index; rm t".to_owned(), "git reset -q", "cat t"),
    ];
    for (options, then) in [LAYOUTS[5], LAYOUTS[6]] {
        for (prepare, destroy, read) in &cases {
            eprintln!("clone {options}; {then}; {destroy}");
            let Some(project) = clone_as(options, &format!("{then}\n{prepare}")) else { continue };
            let (_watcher, agent) = (project.begin(via), Agent::new(&project, "s"));
            agent.shell(destroy);
            agent.shell(COLLECT);
            project.run("recover");
            assert_eq!(project.sh(&format!("git fsck --no-dangling; {read}")), project.sh("seq 9"));
            assert_eq!(project.lost(), [""; 0]);
        }
    }
}

#[test]
fn lfs_files_that_were_never_pushed_come_back() {
    for ruin in ["rm -rf .git", "rm -rf .git/lfs", "find .git/lfs -type f -delete", "rm -rf \"$PWD\""]
        .into_iter()
        .filter(|_| has_program("git-lfs"))
    {
        let project = Project::seeded();
        project.sh("git lfs install --local; git lfs track '*.bin'");
        for version in 0..2 {
            project.write("large.bin", noise(version, 3 << 20));
            project.write("small.bin", noise(version, 3000));
            project.commit();
        }
        let (state, files) = (project.sh(STATE), project.disk());
        project.snapshot();
        project.sh(ruin);
        project.run("recover");
        assert!((project.sh(STATE), project.disk()) == (state, files), "{ruin}");
        assert_contains!(project.sh("git lfs fsck; git checkout -q HEAD~; git lfs fsck"), "OK");
        assert!(std::fs::read(project.path("large.bin")).unwrap() == noise(0, 3 << 20));
    }
}

#[test]
fn no_number_of_entries_is_too_many() {
    let project = Project::seeded();
    let head = project.git("rev-parse HEAD");
    // Empty files cost the store one copy in all.
    project.sh("mkdir .git/zz; cd .git/zz; seq 50100 | xargs touch");
    project.write(".git/refs/heads/own", &head);
    let state = project.sh(STATE);
    project.snapshot();
    project.sh("rm -rf .git");
    project.run("recover");
    assert_eq!((project.sh(STATE), disk::children(&project.path(".git/zz")).len()), (state, 50_100));
}

#[test]
fn what_is_particular_to_a_layout_is_mended() {
    let cases = [
        (1, "rm .git/shallow"),
        (3, "rm .git/objects/info/alternates"),
        (4, "rm .git"),
        (5, "rm .git/reftable/*.ref"),
        (5, ": > .git/reftable/tables.list"),
        (5, "echo '[user]' > .git/config"),
        (6, "rm .git/sharedindex.*"),
        (8, "rm -r .git/worktrees"),
        (9, "rm -r .git/modules"),
    ];
    for (layout, ruin) in cases {
        eprintln!("{ruin}");
        let Some(project) = clone_as(LAYOUTS[layout].0, LAYOUTS[layout].1) else { continue };
        project.sh(WORK);
        let state = project.sh(STATE);
        Agent::new(&project, "s").shell(ruin);
        assert!(column(&project.json("lost"), "kind").contains(&"repository"));
        project.run("recover");
        assert_eq!((project.sh(STATE), project.lost()), (state, vec![]));
        if ruin.contains("modules") {
            project.sh("rm -rf ../origin; git submodule -q update --init; git -C inner/sub fsck");
        }
    }
}

#[test]
fn mending_takes_back_nothing_that_git_has_done_since() {
    let later =
        "echo later > l; git add l; git commit -qm later; echo five >> a.txt; git stash -q; git remote add more ../x";
    let remove_old_blob =
        "blob=$(git rev-parse topic:t); rm .git/objects/$(echo $blob | cut -c-2)/$(echo $blob | cut -c3-)";
    for ruin in [remove_old_blob, "rm .git/packed-refs"] {
        let [project, twin] =
            [(); 2].map(|()| clone_as("", &format!("{WORK}; git stash -q; git switch -q main")).unwrap());
        let agent = Agent::new(&project, "s");
        agent.shell(ruin);
        agent.shell(later);
        twin.sh(later);
        project.run("recover");
        let outline = "git for-each-ref --format='%(refname) %(subject)' refs/heads refs/remotes; git stash list | wc -l; git remote; git status -sb; git fsck --no-dangling";
        assert_eq!((project.sh(outline), project.lost()), (twin.sh(outline), vec![]), "{ruin}");
    }
}

#[test]
fn what_git_puts_up_with_or_does_itself_is_no_loss() {
    let project = clone_as("", WORK).unwrap();
    project.sh("git init -q --bare remote.git; git push -q remote.git topic; git clone -q ../origin sub; git -C sub commit -q --allow-empty -m own");
    project.sh("git submodule -q add ../origin sub; git commit -qm sub");
    let agent = Agent::new(&project, "s");
    for call in [
        "git -C remote.git gc -q",
        "git submodule -q deinit sub",
        "git gc -q",
        "echo junk > '.git/refs/heads/odd name'; git pack-refs --all || true",
    ] {
        agent.shell(call);
        assert_eq!(project.lost(), [""; 0], "{call}");
    }
}

#[test]
fn a_repository_that_another_has_replaced_is_named_and_can_be_had_whole() {
    let project = clone_as("", WORK).unwrap();
    let state = project.sh(STATE);
    Agent::new(&project, "s").shell("rm -rf .git; git init -q; git commit -q --allow-empty -m new");
    let step = project.ids().pop().unwrap();
    assert_contains!(project.wipsnap("recover").finish().expect(3).stderr, "cannot be given refs/wip/own");
    assert_eq!(project.git("config user.signingkey").trim(), "own");
    assert_eq!(project.git("show topic:t").trim(), "word topic");
    project.sh("mv .git ../new.git");
    project.run(&format!("undo {step}"));
    assert_eq!(project.sh(STATE), state);
}

#[test]
fn a_commit_of_the_call_that_ruined_its_ref_stays_on_its_branch() {
    for ruin in [": > .git/refs/heads/topic", "git gc -q; echo junk >> .git/packed-refs", "rm -r .git/refs"] {
        let project = clone_as("", &format!("{WORK}; git pack-refs --all; git commit -qm loose")).unwrap();
        Agent::new(&project, "s").shell(&format!("git commit -qam later; git branch new; {ruin}"));
        project.run("recover");
        assert_eq!(project.sh("git log -1 --format=%s topic; git log -1 --format=%s new"), "later\nlater\n", "{ruin}");
    }
}

#[test]
fn a_ruined_file_is_not_taken_for_the_one_to_go_back_to() {
    let project = clone_as("", &format!("git submodule -q add ../origin sub; {WORK}")).unwrap();
    let (state, agent) = (project.sh(STATE), Agent::new(&project, "s"));
    for ruins in
        [&["echo '[junk' >> .git/config", "echo '[more]' >> .git/config"][..], &["echo junk > .git/modules/sub/index"]]
    {
        ruins.iter().for_each(|ruin| agent.shell(ruin));
        project.run("recover");
        assert_eq!(project.sh(STATE), state);
    }
}

#[test]
fn a_repository_whose_index_was_given_up_comes_back_without_it_and_says_so() {
    for ruin in ["rm -rf .git", "rm -rf .git; git init -q", CLONE_ANEW] {
        let project = clone_as("", WORK).unwrap();
        Agent::new(&project, "s").shell(ruin);
        let step = project.ids().pop().unwrap();
        project.sh("wipsnap lost --dismiss all; wipsnap prune");
        let said = project.wipsnap(&format!("recover {step}")).exits(3).stderr;
        assert_contains!(said, if ruin == CLONE_ANEW { "in its place" } else { "is back, but it lacks index" });
        assert_eq!(
            project.sh("git status >/dev/null; git fsck --no-dangling; git show topic:t"),
            "word topic
"
        );
    }
}

#[test]
fn without_the_key_no_repository_is_touched_and_with_it_all_comes_back() {
    for (ruin, probe) in [("rm -rf .git", "test ! -e .git"), ("rm -rf .git; git init -q", "git show topic:t")] {
        let project = clone_as("", &format!("{WORK}; git worktree add -q ../linked")).unwrap();
        let (whole, key) =
            (format!("{STATE}; git reflog; git -C ../linked status"), "~/.local/state/wipsnap/secrets.key");
        let state = project.sh(&whole);
        Agent::new(&project, "s").shell(ruin);
        project.sh(&format!("mv {key} ~/away"));
        assert_contains!(project.wipsnap("recover").exits(3).stderr, "the key that it was sealed with is missing");
        project.sh(probe);
        if !project.has(".git") {
            project.sh(&format!("mv ~/away {key}; wipsnap recover"));
            assert_eq!(project.sh(&whole), state);
        }
    }
}

#[test]
fn a_fresh_clone_keeps_what_was_done_in_it_and_gets_the_lost_branches() {
    let project = clone_as("", WORK).unwrap();
    Agent::new(&project, "s").shell(CLONE_ANEW);
    project.sh("git tag -am later later; git remote add up /up; git worktree add -q ../linked");
    assert_contains!(project.wipsnap("recover").exits(3).stderr, "another repository is in its place");
    project.sh("git show later topic:t; git remote get-url up; git -C ../linked diff --quiet HEAD");
}

#[test]
fn a_copy_of_a_repository_is_that_repository_whatever_is_set_in_it() {
    let project = clone_as("", WORK).unwrap();
    let agent = Agent::new(&project, "s");
    for script in ["cp -r .git ../copy; rm -rf .git", "mv ../copy .git", "git config user.signingkey other"] {
        agent.shell(script);
    }
    agent.shell("git remote set-url origin /other; find .git -type f -exec touch {} +");
    assert_eq!(project.lost(), [""; 0]);
}

#[test]
fn emptying_a_submodule_loses_only_what_was_not_committed_in_it() {
    for (work, lost) in [("", vec![]), ("seq 9 > sub/new", vec!["sub/new"])] {
        let project = clone_as("", &format!("git submodule -q add ../origin sub; git commit -qm sub; {work}")).unwrap();
        Agent::new(&project, "s").shell("git submodule -q deinit -f sub");
        assert_eq!(project.lost(), lost);
        if let Some(offered) = project.run("recover").stdout.lines().find(|line| line.starts_with("   wipsnap ")) {
            project.sh(offered);
        }
        assert!(project.has("sub/.git") && project.git("submodule status").starts_with(' '));
        assert_eq!(project.sh("git -C sub status -s"), if lost.is_empty() { "" } else { "?? new\n" });
    }
}

#[test]
fn neither_a_dangling_link_nor_a_symbolic_ref_is_in_the_way() {
    for (ruin, branch) in [
        ("rm -r .git/hooks .git/refs .git/objects; ln -s ../nowhere .git/hooks", "topic"),
        ("git branch -qD topic; git symbolic-ref refs/heads/topic refs/heads/main", "topic-recovered"),
    ] {
        let project =
            clone_as("", "git switch -qc topic; seq 9 > t; git add t; git commit -qm t; git switch -q -").unwrap();
        Agent::new(&project, "s").shell(ruin);
        project.run("recover");
        assert_eq!(project.git(&format!("show {branch}:t")), project.sh("seq 9"), "{ruin}");
    }
}
