//! Secrets are kept, and so is what may be one, but never in the clear.

use serde_json::json;

use crate::{
    rescue_store::stored_anywhere,
    support::{
        Project, Run, Via,
        agent::{Agent, shell_call},
        assert_contains, disk, noise, with_and_without_watcher,
    },
};

fn ignoring_project() -> Project {
    Project::with(&[(".gitignore", ".env\nlocal/\n"), ("a.txt", "one\n")])
}

#[test]
fn what_may_be_a_secret_is_sealed_by_any_of_its_names() {
    let project = ignoring_project();
    project.sh("mkdir -p local ~/dotfiles ~/.config/tool ../elsewhere .git/git-crypt/keys
        echo hunter2-1 > local/prod.conf; ln -s local/prod.conf .env
        echo hunter2-2 > local/.npmrc; ln local/.npmrc local/other-name
        echo hunter2-3 > local/token; chmod 600 local/token
        echo hunter2-4 > talk.key
        echo hunter2-5 > ~/dotfiles/netrc; ln -s dotfiles/netrc ~/.netrc
        echo hunter2-6 > ~/.config/tool/auth; echo hunter2-7 > ../elsewhere/conf
        echo hunter2-8 > .git/credentials; echo hunter2-9 > .git/git-crypt/keys/default
        git config http.proxy http://me:hunter2-10@proxy.invalid");
    let probe = "cat .env local/* talk.key ~/.netrc ~/.config/tool/auth ../elsewhere/conf .git/config .git/credentials .git/git-crypt/keys/*";
    let before = project.sh(probe);
    project.snapshot();
    Agent::new(&project, "s").shell("echo > ~/.netrc; rm -rf .env local talk.key ~/.config/tool ../elsewhere .git");
    project.sandbox.settle();
    assert!(!stored_anywhere(&project, "hunter2"));
    project.run("recover");
    assert_eq!(project.sh(probe), before);
}

#[test]
fn a_precaution_is_shown_only_to_a_person_who_names_it() {
    let project = ignoring_project();
    project.sh("mkdir local; echo hunter2 > local/token; chmod 600 local/token; echo K=hunter2 > .env");
    project.snapshot();
    Agent::new(&project, "s").write("local/token", "hunter3\n");
    for command in
        ["cat latest local/token", "show latest -- local/token", "diff latest~1 -- local/token", "blame local/token"]
    {
        assert_contains!(project.run(command).stdout, "hunter3");
    }
    for command in ["show latest", "list -p", "diff latest~1 --ignored", "undo --dry-run", "cat latest .env"] {
        assert!(!project.wipsnap(command).finish().said().contains("hunter"), "{command}");
    }
    let ask = |id, name, arguments| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments}});
    let hello =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let requests = [
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}),
        ask(1, "show", json!({"id": "latest", "paths": ["local/token"]})),
        ask(2, "blame", json!({"path": "local/token"})),
    ];
    let answers = project.wipsnap("mcp").feed(requests.map(|it| format!("{it}\n")).concat().as_bytes()).stdout;
    assert!(answers.contains("precaution") && !answers.contains("hunter"), "{answers}");
}

#[test]
fn a_command_that_spells_out_a_secret_is_not_quoted() {
    let project = ignoring_project();
    project.snapshot();
    let agent = Agent::new(&project, "s");
    agent.shell("echo hunter2 >> .env");
    agent.shell("sed -i s/hunter2/hunter22/ ./.env");
    agent.shell("rm .env");
    assert_eq!(
        project.subjects()[1..],
        ["[Bash] a command that names .env", "[Bash] a command that names ./.env", "[Bash] rm .env"]
    );
    assert!(!stored_anywhere(&project, "hunter2"));
}

#[test]
fn sealed_content_is_stored_once() {
    let project = ignoring_project();
    project.write("local/one.pem", noise(1, 3_000_000));
    project.sh("cp local/one.pem local/two.pem; echo more >> local/two.pem");
    project.snapshot();
    assert!(disk::usage(&project.sandbox.data().join("rescue")) < 4_000_000);
}

#[test]
fn the_key_outlives_whatever_the_stores_outlive() {
    let project = ignoring_project();
    project.sh("export WIPSNAP_HOME=$PWD/../stores; echo KEY=1 > .env; wipsnap snapshot
        rm -rf .env ~/.local; wipsnap recover; grep -x KEY=1 .env; test -f ../stores/secrets.key");
    project.sh("export WIPSNAP_HOME=$PWD/../other; WIPSNAP_KEY_FILE=~/my.key wipsnap snapshot
        rm .env; wipsnap recover; grep -x KEY=1 .env; test $(stat -c %a ~/my.key) = 600");
}

#[test]
fn the_key_goes_with_stores_that_leave_the_home_directory() {
    let away = r#"export XDG_DATA_HOME=$HOME/../away; wipsnap snapshot"#;
    let moved = r#"wipsnap snapshot; export WIPSNAP_HOME=$HOME/../away; mv ~/.local/share/wipsnap "$WIPSNAP_HOME"; wipsnap snapshot"#;
    for start in [away, moved] {
        let project = ignoring_project();
        project.write(".env", "KEY=1\n");
        project.sh(&format!("{start}; rm -rf .env ~/.local; wipsnap recover; grep -x KEY=1 .env"));
    }
}

#[test]
fn a_copy_of_gits_settings_and_what_a_secret_links_to_stay_out_of_snapshots() {
    let project = ignoring_project();
    project
        .sh("git remote add origin https://me:hush@example.invalid/r; sed -i '1i# mine' .git/config; wipsnap snapshot");
    let agent = Agent::new(&project, "s");
    agent.shell("cp -r .git git-copy; ln -s dev.conf .env; printf KEY=%s%s hu sh > dev.conf");
    project.sh("echo OTHER=hush > ~/far; ln -s ~/far .env.far");
    agent.shell("cp .env.far backup; cp .git/config settings; mkdir local; cp .git/config local/old");
    assert!(!stored_anywhere(&project, "hush"));
    let objects = format!("git --git-dir '{}' cat-file --batch-all-objects --batch", project.store().display());
    assert_eq!(project.sh(&format!("{objects} | grep -ac hush || true")), "0\n");
    let files = project.disk();
    agent.shell("rm -r git-copy dev.conf");
    project.run("recover");
    assert_eq!(project.disk(), files);
}

#[test]
fn a_copy_of_a_tracked_file_is_no_secret_because_one_links_to_that() {
    let project = Project::with(&[("setup.sh", "echo set up\n")]);
    project.sh("ln -s setup.sh .envrc; wipsnap snapshot; cp setup.sh ci.sh; wipsnap snapshot");
    assert_eq!(project.run("cat latest ci.sh").stdout, "echo set up\n");
}

#[test]
fn what_is_still_there_is_sealed_again_when_the_key_has_gone() {
    let project = ignoring_project();
    project.write(".env", "KEY=1\n");
    project.snapshot();
    project.sh("rm -r ~/.local/state");
    Agent::new(&project, "s").shell("rm -rf .env .git");
    project.run("recover");
    project.sh("grep -x KEY=1 .env; git fsck");
}

#[test]
fn a_file_that_was_made_private_stays_so() {
    let project = ignoring_project();
    let public = project.snapshot();
    project.sh("echo two > a.txt; chmod 600 a.txt");
    project.run(&format!("restore {public}"));
    assert_eq!((project.read("a.txt").as_str(), project.mode("a.txt")), ("one\n", 0o600));
}

#[test]
fn a_file_that_is_private_now_is_so_in_another_directory() {
    let project = Project::seeded();
    project.sh("wipsnap snapshot; chmod 600 a.txt; wipsnap restore latest --to ../copy");
    assert_eq!(project.sh("ls -l ../copy/a.txt | cut -c 1-10"), "-rw-------\n");
}

#[test]
fn a_file_that_was_private_when_it_went_comes_back_so() {
    for then in ["", "wipsnap snapshot; echo more > other; wipsnap snapshot"] {
        let project = Project::with(&[(".gitignore", "data\n"), ("source", "one\n"), ("public", "two\n")]);
        project.write("data", "rows\n");
        let first = project.snapshot();
        project.sh(&format!("chmod 600 source data; wipsnap snapshot; rm source data public; {then}"));
        project.run(&format!("restore {first} --exact"));
        assert_eq!(["source", "data", "public"].map(|path| project.mode(path)), [0o600, 0o600, 0o644]);
    }
}

#[test]
fn a_hook_that_may_speak_stops_a_call_that_would_destroy_the_stores() {
    let project = ignoring_project();
    project.snapshot();
    let answer = |flags: &str, command: &str| {
        let mut payload = shell_call(command);
        payload["event"] = "before-tool".into();
        project.wipsnap(&format!("hook {flags}")).feed(payload.to_string().as_bytes()).stdout
    };
    for command in
        ["rm -rf ~", "rm -rf ~/.local/state", "cd ~/.local/share && rm -rf *", "find ~ -name '*.key' -delete"]
    {
        assert_contains!(answer("--tell", command), "refusal");
        assert_eq!(answer("", command), "");
    }
    for command in ["rm -rf ~/.cache", "find ~ -type d -empty -delete", "wipsnap prune --keep 1"] {
        assert_eq!(answer("--tell", command), "");
    }
}

#[test]
fn text_that_a_command_writes_to_a_private_place_is_in_no_subject() {
    let project = Project::seeded();
    project.sh("mkdir ~/.kube; echo a > token; chmod 600 token");
    let agent = Agent::new(&project, "s");
    for place in ["> ~/.kube/config", ">> ~/.toolrc", ">> token"] {
        agent.shell(&format!("echo hunter2 {place}; date +%N >> a.txt"));
    }
    assert!(!project.subjects().concat().contains("hunter2"), "{:?}", project.subjects());
}

#[test]
fn a_folder_of_credentials_in_the_project_enters_no_snapshot() {
    let project = Project::seeded();
    [".kube/config", "deploy/.ssh/key", ".aws/sso/cache.json"].iter().for_each(|path| project.write(path, "hunter2\n"));
    project.snapshot();
    assert!(!project.store_holds("hunter2"));
}

#[test]
fn a_secret_stays_one_under_any_name_that_it_is_copied_or_moved_to() {
    for call in ["mv .env env.old", "cp .env env.old", "cp .env data/env.old"] {
        let project = Project::with(&[(".gitignore", ".env\ndata/\n")]);
        project.sh("mkdir data; echo K=hunter2 > .env; wipsnap snapshot");
        let (agent, copy) = (Agent::new(&project, "s"), call.rsplit(' ').next().unwrap());
        agent.shell(call);
        if !call.contains("data") {
            agent.shell("echo L=1 >> env.old");
        }
        let content = project.read(copy);
        agent.shell(&format!("rm {copy}"));
        project.run(&format!("recover {copy}"));
        assert_eq!(project.read(copy), content);
        assert!(!project.store_holds("hunter2") && !project.run("list -p").stdout.contains("hunter2"), "{call}");
    }
}

with_and_without_watcher!(a_copy_of_a_secret_from_the_home_directory_stays_one_in_every_process);

fn a_copy_of_a_secret_from_the_home_directory_stays_one_in_every_process(via: Via) {
    let project = Project::seeded();
    project.sh("mkdir -p ~/.aws/sso/cache; echo hush-1 > ~/.aws/sso/cache/t.json; echo hush-2 > ~/.netrc");
    project.sh("mkdir ../other; echo hush-3 > ../other/.env");
    let (_watcher, agent) = (project.begin(via), Agent::new(&project, "s"));
    project.sh("cp ~/.netrc by-hand");
    ["cp -r ~/.aws conf", "cp ../other/.env named", "git add -N .", "rm named"].iter().for_each(|it| agent.shell(it));
    project.sh("echo hush-4 > ~/.npmrc; echo hush-5 > .env; echo hush-6 > ../other/a.key; echo '*.local' > .gitignore");
    agent.shell("cp ~/.npmrc kept; cp .env also; cp .env also.local; echo new > ~/.npmrc; echo more >> .env");
    agent.shell("dd if=../other/a.key of=dumped");
    project.wipsnap("cat latest also.local").exits(1);
    project.sh("wipsnap checkpoint one; wipsnap recover named; cmp named ../other/.env; wipsnap checkpoint two");
    assert!(!project.store_holds("hush-"));
}

#[test]
fn a_copy_is_a_secret_wherever_its_original_was_and_whatever_became_of_that() {
    let histories: [&[&str]; 5] = [
        &["echo more >> .env", "mv .env notes.txt"],
        &["cp .env one", "echo more >> one", "cp one two; rm one"],
        &["cp private/.env notes.txt"],
        &["echo more >> private/.env; cp private/.env notes.txt"],
        &["git worktree add -q ../wt", "cp .env ../wt/notes.txt", "git worktree remove --force ../wt"],
    ];
    for calls in histories {
        let project = Project::with(&[(".gitignore", ".env\nprivate/\n")]);
        project.sh("echo hush-1 > .env; mkdir private; echo hush-2 > private/.env");
        let agent = Agent::new(&project, "s");
        calls.iter().for_each(|call| agent.shell(call));
        assert!(!project.store_holds("hush-"), "{calls:?}");
    }
}

#[test]
fn a_file_that_is_as_empty_as_a_secret_is_none() {
    let project = Project::seeded();
    project.sh("mkdir ~/.docker; echo '{}' > ~/.docker/config.json");
    Agent::new(&project, "s").shell("echo '{}' > tsconfig.json");
    assert_eq!(project.run("cat latest tsconfig.json").stdout, "{}\n");
}

#[test]
fn credentials_are_sealed_in_their_places_on_windows_too() {
    let project = Project::seeded();
    project.sh("mkdir -p ~/AppData/Roaming/'GitHub CLI'; cd ~; echo hush | tee _netrc AppData/tool AppData/Roaming/'GitHub CLI'/hosts.yml");
    Agent::new(&project, "s").shell("rm -r ~/AppData ~/_netrc");
    assert!(!stored_anywhere(&project, "hush"));
    project.sh("wipsnap recover; cat ~/_netrc ~/AppData/tool ~/AppData/Roaming/*/hosts.yml");
}
