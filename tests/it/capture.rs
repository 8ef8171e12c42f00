//! What a snapshot holds and what it leaves out, with and without a watcher.

use std::fs;

use serde_json::json;

use crate::support::{
    Project, Run, Sandbox, Via, assert_contains, column,
    disk::{self, names},
    not_under_wine, text, wait_until, with_and_without_watcher,
};

with_and_without_watcher!(
    only_changed_files_are_read,
    the_project_and_its_git_folder_are_untouched,
    nested_repositories_are_ordinary_files,
    special_and_unreadable_entries_are_named_and_stop_nothing,
    plain_folders_and_empty_repositories_work,
    unusual_repository_formats_round_trip,
    ignore_rules_are_gits_own,
    deleting_an_ignore_file_does_not_expose_what_it_ignored,
    junk_is_left_out_only_when_untracked,
    secrets_never_reach_the_store,
    a_file_that_becomes_skipped_is_not_shown_as_deleted,
    bytes_are_stored_as_they_are_on_disk,
    a_rewrite_that_keeps_size_and_time_is_seen,
    parallel_snapshots_each_hold_their_write,
    a_deep_folder_that_is_made_and_filled_at_once_is_complete,
    a_store_or_worktree_inside_the_project_is_left_out,
);

const PRIVATE_KEY: &str = concat!(
    "-----BEGIN OPENSSH PRIVATE",
    " KEY-----\nb3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtzc2gtZWhidden\n-----END OPENSSH PRIVATE",
    " KEY-----\n"
);

fn only_changed_files_are_read(via: Via) {
    let project = Project::seeded();
    project.sh("for n in $(seq 50); do echo $n > file$n; done");
    let _watcher = project.begin(via);
    // A file that is as young as the scan that read it is read again, since it may have changed unseen.
    wait_until("the files to age", || project.json("snapshot")["files_hashed"] == 0);
    project.write("src/lib.rs", "edited\n");
    let taken = project.json("snapshot");
    assert_eq!((&taken["created"], &taken["files_hashed"]), (&json!(true), &json!(1)));
    let again = project.json("snapshot");
    assert_eq!((&again["created"], &again["id"]), (&json!(false), &taken["id"]));
    assert_eq!(project.changes("latest"), ["modified src/lib.rs"]);
    assert_eq!(column(&project.json("list"), "kind"), ["manual", "baseline"]);
    project.assert_store_is_sound();
}

fn the_project_and_its_git_folder_are_untouched(via: Via) {
    let project = Project::seeded();
    project.sh("echo staged > a.txt; git add a.txt; echo new > new.txt; echo '* filter=spy' > .gitattributes
         for hook in reference-transaction post-index-change; do
           printf '#!/bin/sh\\ntouch \"$HOME/spied\"' > .git/hooks/$hook; chmod +x .git/hooks/$hook
         done
         git config filter.spy.clean 'touch $HOME/spied'; git config core.fsmonitor 'touch $HOME/spied'");
    let stamps = || {
        let stamp = |path: &std::path::PathBuf| {
            path.ancestors().take(2).map(|it| it.metadata().unwrap().modified().unwrap()).collect()
        };
        disk::descendants(&project.root).iter().map(stamp).collect::<Vec<Vec<_>>>()
    };
    let before = (disk::read_with_git(&project.root), stamps());
    let _watcher = project.begin(via);
    for command in ["checkpoint mark", "hook", "list", "status", "diff latest", "lost", "prune"] {
        project.run(command);
    }
    assert_eq!((disk::read_with_git(&project.root), stamps()), before);
    assert!(!project.sandbox.home().join("spied").exists());
}

fn nested_repositories_are_ordinary_files(via: Via) {
    let project = Project::seeded();
    let library = project.sandbox.repository("library", &[("lib.txt", "library\n"), (".gitignore", "*.o\n")]);
    project.git(&format!("submodule add -q {} vendor", library.root.display()));
    project.commit();
    let _watcher = project.begin(via);
    project.sh("git init -q inner; echo in > inner/in.txt; echo edit > a.txt; echo patched > vendor/lib.txt");
    let wanted = project.disk();
    project.write("vendor/build.o", "ignored by the submodule");
    let id = project.snapshot_via(via);
    assert_eq!(project.files_of(&id), wanted);

    let inner_git = disk::read_with_git(&project.path("inner/.git"));
    project.sh("rm inner/in.txt vendor/build.o; git -C vendor checkout -q .");
    project.wipsnap(&format!("restore {id}")).current_dir(project.path("vendor")).ok();
    assert_eq!(project.disk(), wanted);
    assert_eq!(disk::read_with_git(&project.path("inner/.git")), inner_git);
}

fn special_and_unreadable_entries_are_named_and_stop_nothing(via: Via) {
    not_under_wine!("it needs POSIX permissions");
    let project = Sandbox::unprivileged().folder("project");
    project.sh("mkdir was-dir shut; echo 1 > was-dir/x; echo 2 > locked; echo 3 > shut/y");
    let _watcher = project.begin(via);
    project.sh("mkfifo pipe; chmod 0 locked shut; rm -r was-dir; ln -s /etc was-dir; echo kept > kept.txt");
    let captured = project.captured(via);
    assert_eq!(names(&captured), ["kept.txt", "was-dir"]);
    assert_eq!(captured[b"was-dir".as_slice()], disk::Entry::Link("/etc".into()));
    assert_eq!(project.skipped(), ["locked unreadable", "pipe special", "shut unreadable"]);
    assert!(project.lost().iter().all(|path| path == "was-dir/x"));

    project.sh("chmod 755 shut; chmod 644 locked");
    assert_eq!(names(&project.captured(via)), ["kept.txt", "locked", "shut/y", "was-dir"]);
}

fn plain_folders_and_empty_repositories_work(via: Via) {
    for setup in ["true", "git init -q"] {
        let project = Sandbox::new().folder("project");
        project.sh(setup);
        let _watcher = project.begin(via);
        project.write("deep/notes.txt", "notes\n");
        let id = project.snapshot_via(via);
        let from_below = project.wipsnap("--json list").current_dir(project.path("deep")).ok().json();
        assert_eq!(from_below[0]["id"], id);
        project.sh("rm -r deep");
        project.run(&format!("restore {id}"));
        assert_eq!(project.read("deep/notes.txt"), "notes\n");
        project.assert_store_is_sound();
    }
}

fn unusual_repository_formats_round_trip(via: Via) {
    let formats = [
        ("--ref-format=reftable", "true"),
        ("--object-format=sha256", "true"),
        ("", "git sparse-checkout set --sparse-index in"),
        ("", "git update-index --split-index; git update-index --index-version 4"),
        ("", "git config extensions.worktreeConfig true; git config --worktree core.excludesFile ../none"),
    ];
    for ((init, tweak), store) in formats.into_iter().flat_map(|format| [(format, "shadow"), (format, "repo")]) {
        let project = Sandbox::new().folder("project");
        project.sandbox.configure(&format!("store = '{store}'"));
        if project.shell(&format!("git init -q {init}")).finish().code != 0 {
            eprintln!("skipped: this git has no {init}");
            continue;
        }
        project.sh("mkdir in out; echo 1 > in/a.log; echo 2 > out/b; git add -A; echo '*.log' > .gitignore");
        project.commit();
        project.sh(tweak);
        if store == "repo" && init.contains("reftable") {
            assert_contains!(project.wipsnap("snapshot").exits(1).stderr, "reftable");
            continue;
        }
        let _watcher = project.begin(via);
        project.sh("echo edited > in/a.log; echo new > in/new");
        let wanted = project.disk();
        project.snapshot_via(via);
        project.sh("git reset -q --hard; git clean -qfd");
        project.run("restore latest");
        assert_eq!(project.disk(), wanted, "{store} {init} {tweak}");
        assert_eq!(project.json("list")[0]["branch"], "main", "{store} {init} {tweak}");
        project.assert_store_is_sound();
    }
}

fn ignore_rules_are_gits_own(via: Via) {
    let project = Project::with(&[(".gitignore", "\u{feff}*.log\r\nbuild/\r\n!keep.log\r\n/top\r\n{a,b}.x\r\n")]);
    project.sh("mkdir -p build sub/build sub/deep; for f in x.log keep.log top sub/top a.x '{a,b}.x' build/out \
                build/forced sub/build/y sub/deep/z.tmp sub/local sub/x.log mine everywhere; do echo x > $f; done");
    let _watcher = project.begin(via);
    for change in [
        "true",
        "git add -f build/forced x.log",
        "printf '**/*.tmp\\n!x.log\\nlocal' > sub/.gitignore",
        "echo mine >> .git/info/exclude",
        "mkdir -p ~/.config/git; echo everywhere > ~/.config/git/ignore",
        "echo a.x > ~/rules; git config core.excludesFile '~/rules'",
        "echo top >> ~/rules",
        "git rm -q --cached x.log",
        "echo '*.x' > .gitignore",
    ] {
        project.sh(change);
        let by_git = project.sh("git ls-files --cached --others --exclude-standard | LC_ALL=C sort");
        assert_eq!(names(&project.captured(via)), by_git.lines().collect::<Vec<_>>(), "after `{change}`");
    }
}

fn deleting_an_ignore_file_does_not_expose_what_it_ignored(via: Via) {
    let project = Project::with(&[(".gitignore", "private.txt\ndata/\n")]);
    project.sh("echo hidden > private.txt; mkdir data; echo hidden > data/dump");
    let _watcher = project.begin(via);
    project.sh("rm .gitignore; echo new > new.txt");
    assert_eq!(names(&project.captured(via)), ["new.txt"]);
    assert!(!project.store_holds("hidden"));
    project.write("private.txt", "now it is work\n");
    assert_eq!(names(&project.captured(via)), ["new.txt", "private.txt"]);
}

fn junk_is_left_out_only_when_untracked(via: Via) {
    let project = Project::with(&[("node_modules/vendored/index.js", "tracked\n")]);
    let _watcher = project.begin(via);
    for junk in ["node_modules/x/y.js", "p/__pycache__/m.pyc", "env/pyvenv.cfg", "env/lib", ".DS_Store", ".a.rs.swp"] {
        project.write(junk, "junk");
    }
    project.write("cache/CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55");
    project.write("cache/blob", "junk");
    assert_eq!(names(&project.captured(via)), ["node_modules/vendored/index.js"]);
    assert_eq!(project.skipped(), [""; 0]);

    project.write(".wipsnap.toml", "include = ['/env/']\nexclude = ['.wipsnap.toml']");
    assert_eq!(names(&project.captured(via)), ["env/lib", "env/pyvenv.cfg", "node_modules/vendored/index.js"]);
}

fn secrets_never_reach_the_store(via: Via) {
    let project = Project::with(&[(".env", "tracked but hidden\n"), (".gitignore", "!*.pem\n")]);
    let _watcher = project.begin(via);
    let by_name = [".ENV.local", ".aws/credentials", ".npmrc", "a/Server.PEM", "id_ed25519", "prod.tfstate.backup"];
    by_name.iter().for_each(|name| project.write(name, "hidden\n"));
    project.write("deploy", PRIVATE_KEY);
    project.write("service.json", json!({"type": "account", "key": PRIVATE_KEY}).to_string());
    project.write(".wipsnap.toml", "include = ['.npmrc']\nsecrets = ['*.vault']");
    project.write("team.vault", "hidden\n");
    [".env.example", "id_ed25519.pub"].iter().for_each(|name| project.write(name, "harmless\n"));

    assert_eq!(names(&project.captured(via)), [".env.example", ".gitignore", ".wipsnap.toml", "id_ed25519.pub"]);
    let mut expected: Vec<_> = by_name.into_iter().chain([".env", "deploy", "service.json", "team.vault"]).collect();
    expected.sort();
    assert_eq!(project.skipped(), expected.iter().map(|name| format!("{name} secret")).collect::<Vec<_>>());
    assert!(!project.store_holds("hidden"));
    assert!(project.store_holds("harmless"));
}

fn a_file_that_becomes_skipped_is_not_shown_as_deleted(via: Via) {
    let project = Project::seeded();
    project.sh("echo small > data.bin; echo code > out.o");
    let _watcher = project.begin(via);
    project.write("at-limit", vec![b'x'; 2048 * 1024]);
    project.write("data.bin", vec![b'x'; 2048 * 1024 + 1]);
    project.write(".gitignore", "*.o\n");
    project.snapshot_via(via);
    assert_eq!(project.changes("latest"), ["added .gitignore", "added at-limit", "modified data.bin", "skipped out.o"]);
    assert_eq!(project.skipped(), ["data.bin too-large"]);
    assert_eq!(project.lost(), [""; 0]);
}

fn bytes_are_stored_as_they_are_on_disk(via: Via) {
    not_under_wine!("it needs names, links and modes that Windows lacks");
    let project = Project::with(&[(".gitattributes", "* text=auto\n*.big filter=lfs\n")]);
    project.git("config filter.lfs.clean 'echo pointer'");
    let _watcher = project.begin(via);
    let odd_names =
        ["new\nline", "-rf", " space ", "quo\"te\\", "ünï", "\x1b[31m", "a.b", "a/b", "a-b", "+x", &"n".repeat(255)];
    odd_names.iter().for_each(|name| project.write(name, name));
    if cfg!(target_os = "linux") {
        project.write(disk::path_of(b"latin-\xe9"), b"\xff\x00");
    }
    project.sh("printf 'a\\r\\nb\\r\\n' > dos.txt; echo real > x.big; : > empty; ln -s nowhere dangling
                echo run > tool; chmod +x tool; echo mine > private; chmod 600 private");
    let wanted = project.disk();
    project.sh("ln -s elsewhere .gitmodules");
    let id = project.snapshot_via(via);
    assert_eq!(project.files_of(&id), wanted);
    assert_eq!(project.skipped(), [".gitmodules unrepresentable"]);
    project.assert_store_is_sound();
    assert!(!project.run("show latest --stat").stdout.contains('\x1b'));
    if cfg!(target_os = "linux") {
        assert!(column(&project.json("show latest")["changes"], "path_base64").contains(&"bGF0aW4t6Q=="));
    }

    project.git("clean -qfd");
    project.run(&format!("restore {id}"));
    assert_eq!(project.disk(), wanted);
    assert_eq!(project.mode("private"), 0o600);
}

fn a_rewrite_that_keeps_size_and_time_is_seen(via: Via) {
    let project = Project::seeded();
    let _watcher = project.begin(via);
    let modified = project.path("a.txt").metadata().unwrap().modified().unwrap();
    for round in 0..20 {
        project.write("a.txt", format!("{round:03}\n"));
        fs::File::open(project.path("a.txt")).unwrap().set_modified(modified).unwrap();
        let id = project.snapshot_via(via);
        assert_eq!(project.run(&format!("cat {id} a.txt")).stdout, format!("{round:03}\n"));
    }
}

fn parallel_snapshots_each_hold_their_write(via: Via) {
    let main = Project::seeded();
    let worktrees: Vec<_> = (0..8).map(|number| main.add_worktree(&format!("tree{number}"))).collect();
    let _watcher = main.begin(via);
    for projects in [vec![main.clone(); 8], worktrees] {
        std::thread::scope(|scope| {
            for (number, project) in projects.iter().enumerate() {
                scope.spawn(move || {
                    let content = format!("{} {number}", project.root.display());
                    project.write(format!("writer{number}"), &content);
                    let id = project.snapshot();
                    assert!(project.ids().contains(&id));
                    assert_eq!(project.run(&format!("cat {id} writer{number}")).stdout, content);
                });
            }
        });
    }
    assert_eq!(main.sandbox.stores().len(), 1);
    main.assert_store_is_sound();
}

fn a_deep_folder_that_is_made_and_filled_at_once_is_complete(via: Via) {
    let project = Project::seeded();
    let _watcher = project.begin(via);
    for round in 0..10 {
        project.write(format!("d{round}/a/b/c/d/e/f/g.txt"), "deep");
        assert_eq!(project.captured(via), project.disk());
        fs::rename(project.path(format!("d{round}/a")), project.path(format!("moved{round}"))).unwrap();
        project.write(format!("moved{round}/b/c/after.txt"), "after the move");
        assert_eq!(project.captured(via), project.disk());
    }
}

fn a_store_or_worktree_inside_the_project_is_left_out(via: Via) {
    let project = Project::seeded();
    let wanted = project.disk();
    fs::create_dir_all(project.sandbox.data().parent().unwrap()).unwrap();
    fs::create_dir(project.path("stores")).unwrap();
    std::os::unix::fs::symlink(project.path("stores"), project.sandbox.data()).unwrap();
    let _watcher = project.begin(via);
    let inner = project.add_worktree("project/.trees/inner");
    inner.write("own.txt", "the worktree's own");
    assert!(names(&inner.files_of(&inner.snapshot())).contains(&"own.txt".to_owned()));
    assert_eq!(project.captured(via), wanted);
    assert_eq!(project.ids().len(), 1);
}

#[test]
fn git_variables_and_configuration_change_nothing() {
    let project = Project::seeded();
    let other = project.sandbox.repository("other", &[("other.txt", "other\n")]);
    disk::write(&project.sandbox.home().join(".gitconfig"), "[commit]\ngpgSign = true\n[gpg]\nprogram = false\n");
    let untouched = disk::read_with_git(&other.root);
    let hostile = |arguments: &str| {
        let mut command = project.wipsnap(arguments);
        command.env("GIT_DIR", other.path(".git")).env("GIT_WORK_TREE", &other.root).env("LC_ALL", "tr_TR.UTF-8");
        command.env("GIT_INDEX_FILE", other.path("index")).env("GIT_OBJECT_DIRECTORY", other.path(".git/objects"));
        command.env("GIT_CONFIG_COUNT", "nonsense").ok()
    };
    let id = text(&hostile("--json snapshot").json()["id"]);
    hostile("prune");
    assert_eq!(project.files_of(&id), project.disk());
    assert_eq!(disk::read_with_git(&other.root), untouched);
}

#[test]
fn only_the_owner_can_read_a_store() {
    not_under_wine!("it needs POSIX permissions");
    let project = Project::seeded();
    project.sh("umask 0; wipsnap snapshot");
    let data = Project::new(project.sandbox.clone(), project.sandbox.data());
    assert_eq!(data.mode(".") & 0o077, 0);
    assert_eq!(data.mode(project.store().to_str().unwrap()) & 0o077, 0);
}

#[test]
fn the_home_directory_is_refused_unless_allowed() {
    let sandbox = Sandbox::new();
    for command in ["snapshot", "watch", "-C / snapshot"] {
        assert_contains!(sandbox.wipsnap(command).current_dir(sandbox.home()).exits(1).stderr, "allow_home");
    }
    sandbox.wipsnap("snapshot").current_dir(sandbox.home()).env("WIPSNAP_ALLOW_HOME", "true").ok();
}

#[test]
fn running_out_of_descriptors_fails_a_snapshot_and_never_thins_it() {
    not_under_wine!("Wine itself needs the descriptors");
    let project = Project::seeded();
    project.snapshot();
    let mut failures = 0;
    for limit in 5..24 {
        project.write("src/lib.rs", limit.to_string());
        let attempt = project.shell(&format!("ulimit -n {limit}; exec wipsnap --json snapshot")).finish();
        match attempt.code {
            0 => assert_eq!(project.files_of(&text(&attempt.json()["id"])), project.disk(), "with {limit}"),
            _ => failures += 1,
        }
    }
    assert!((1..19).contains(&failures));
    assert!(project.ids().iter().all(|id| project.files_of(id).len() == 2));
}
