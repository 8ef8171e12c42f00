//! What a command's text tells of the files outside the project.

use serde_json::json;

use crate::support::{
    Project, Run, Via,
    agent::{Agent, hook, shell_call},
    assert_contains,
    disk::{self, Tree},
    has_program, noise, with_and_without_watcher,
};

with_and_without_watcher!(
    a_secret_stays_one_under_any_name,
    what_plain_shell_destroys_comes_back,
    what_a_program_is_given_is_held_and_not_copied
);

/// A project beside the folders `o` and `s`.
fn beside_others() -> Project {
    let project = Project::seeded();
    for name in ["o/a.txt", "o/.hidden", "o/keep.txt", "o/deep/er/b.txt"] {
        project.write(format!("../{name}"), format!("the only copy of {name}\n"));
    }
    project.write("../s/a.txt", "something else altogether\n");
    project.write("tidy.sh", "#!/bin/sh\ncd \"$(dirname \"$0\")\"\nrm -r ../o/deep\n");
    project.write("list", "../o/a.txt\n../o/deep/er/b.txt\n");
    project.sh("tar -cf ../s.tar -C ../s a.txt");
    project
}

fn others(project: &Project) -> Tree {
    disk::read(&project.path("../o"))
}

fn what_plain_shell_destroys_comes_back(via: Via) {
    let project = beside_others();
    let (_watcher, agent, before) = (project.begin(via), Agent::new(&project, "s"), others(&project));
    for (shell, script) in [
        ("bash", "HOME=$TMPDIR true; rm -rf ~/../o"),
        ("bash", "if true; then D=../o; else D=../b; fi; rm -rf $D"),
        ("bash", "rm -rf ../o/$NOT_SET"),
        ("bash", "shopt -s dotglob; rm -rf ../o/*"),
        ("bash", r"find ../o -type f -exec sh -c 'rm {}' \;"),
        ("bash", "find ../o -type f | grep -v keep | xargs rm"),
        ("rsync", "rsync -a --delete ../s/ ../o/ --bwlimit 1000"),
        ("bash", "tar -xf ../s.tar -C ../o"),
        ("zsh", "rm ../o/**/*.txt"),
        ("bash", "sh tidy.sh"),
        ("bash", "xargs rm < list"),
        ("bash", "while read -r f; do rm \"$f\"; done < list"),
        ("python3", "python3 -c \"import shutil; shutil.rmtree('../o')\""),
        ("python3", "python3 - <<END\nopen('../o/a.txt', 'w').write('x')\nEND"),
        ("bash", "perl -MFile::Path -e 'rmtree $ARGV[1]' -- --output ../o"),
    ] {
        if !has_program(shell) {
            continue;
        }
        agent.prompt(script);
        let call = agent.begin(shell_call(script));
        let shell = if shell == "zsh" { shell } else { "bash" };
        project.sandbox.command(shell).args(["-c", script]).current_dir(&project.root).ok();
        agent.end(&call);
        agent.end_turn();
        assert!(others(&project) != before, "{script} has destroyed nothing");
        let said = project.run("recover").said();
        assert!(others(&project) == before, "{script}\n{said}");
    }
}

fn what_a_program_is_given_is_held_and_not_copied(via: Via) {
    let project = Project::seeded();
    for number in 0..300 {
        project.write(format!("../o/small/{number}"), format!("{number}\n"));
    }
    project.write("../o/large", noise(1, 30 << 20));
    let (_watcher, agent, before) = (project.begin(via), Agent::new(&project, "s"), others(&project));

    agent.shell("perl -e 'exit((stat $ARGV[0])[3] - 1)' ../o/large ../o");
    project.run("lost");
    assert!(disk::usage(&project.sandbox.data()) < 10 << 20);
    assert_eq!(project.lost(), [""; 0]);

    agent.shell("perl -MFile::Path -e 'rmtree @ARGV' ../o");
    project.run("recover");
    assert!(others(&project) == before);
}

#[test]
fn a_shell_tools_own_folder_counts() {
    let project = beside_others();
    let before = others(&project);
    project.snapshot();
    for (agent, tool, field) in [
        ("opencode", "bash", "workdir"),
        ("gemini", "run_shell_command", "dir_path"),
        ("kimi", "Shell", "cwd"),
        ("cursor", "Shell", "working_directory"),
    ] {
        let send = |event: &str| {
            let input = json!({"command": "rm -r deep", field: "../o"});
            let payload = json!({"event": event, "agent": agent, "session": agent, "cwd": project.root, "tool": tool, "input": input});
            hook(&project, "", payload.to_string().as_bytes());
        };
        send("before-tool");
        project.sh("rm -r ../o/deep");
        send("after-tool");
        project.run("recover");
        assert!(others(&project) == before, "{agent}");
    }
}

#[test]
fn what_only_may_be_deleted_never_trips_the_guard() {
    let project = Project::with(&[(".gitignore", ".env\n")]);
    project.sandbox.configure("keep_secrets = false\n");
    project.write(".env", "TOKEN=1\n");
    project.snapshot();
    let answer = |command: &str| {
        let payload = json!({"hook_event_name": "PreToolUse", "session_id": "s", "cwd": project.root, "tool_name": "Bash", "tool_input": {"command": command}});
        project.wipsnap("hook --guard").feed(payload.to_string().as_bytes()).expect(0).stdout
    };
    for command in [
        "find . -type d -empty -delete",
        "find . -size +1G -delete",
        "find . | grep -F .tmp | xargs rm",
        "rm -rf ~/$BUILD",
        "packager --output ~",
    ] {
        assert_eq!(answer(command), "", "{command}");
    }
    assert_contains!(answer("find . -type f -delete"), ".env");
    assert_contains!(answer("shopt -s dotglob; rm -rf ~/.l*"), "own copies");
}

fn a_secret_stays_one_under_any_name(via: Via) {
    for scripts in [
        ["mv ~/.aws ~/aws.old", "rm -r ~/aws.old"],
        ["cp -r ~/.aws settings", "rm -r settings"],
        ["cp ~/other/.env ~/other/was", "rm ~/other/.env; true"],
        ["mv ~/other/.env ~/other/was", "rm ~/other/was"],
        ["cp ~/other/.env settings.txt", "rm settings.txt"],
        ["here=$PWD; cd ~/other && cp .env $here/settings.txt", "rm settings.txt"],
        ["cat < ~/other/.env > settings.txt", "rm settings.txt"],
        ["cp -r ~/other copy; mv copy/.env copy/settings", "rm -r copy"],
        ["tar -C ~ -cf - .aws | tar -xf - --transform s/.aws/settings/", "rm -r settings"],
        ["mv ~/other/.env settings.txt", "rm settings.txt"],
    ] {
        let project = Project::seeded();
        project.sh("mkdir ~/.aws ~/other; echo k=hunter$((1+1)) > ~/.aws/keys; echo K=hunter$((1+1)) > ~/other/.env");
        let (_watcher, agent) = (project.begin(via), Agent::new(&project, "s"));
        agent.prompt("go");
        for script in scripts.into_iter().chain(["rm -f ~/other/was"]) {
            agent.shell(script);
            assert!(!project.run("show").said().contains("hunter2"), "{script}");
        }
        assert!(!project.store_holds("hunter2"), "{scripts:?}");
        project.shell("grep -rl hunter2 ~/.local").exits(1);
    }
}

#[test]
fn a_folder_that_took_the_place_of_another_is_not_written_over() {
    for script in ["rm -r ../o && mv ../s ../o", "mv ../o ../old; mv ../s ../o; rm -r ../old"] {
        let project = beside_others();
        let before = [others(&project), disk::read(&project.path("../s"))];
        Agent::new(&project, "s").shell(script);
        let said = project.run("recover").said();
        assert!([others(&project), disk::read(&project.path("../s"))] == before, "{script}\n{said}");
    }
}

#[test]
fn what_is_in_the_place_of_a_folder_is_named() {
    for script in ["rm -r ../o; ln -s s ../o", "rm -r ../o; echo new > ../o"] {
        let project = beside_others();
        let (before, beside) = (others(&project), disk::read(&project.path("../s")));
        Agent::new(&project, "s").shell(script);
        assert_contains!(project.wipsnap("recover").exits(3).said(), "/o is no longer a folder; move that away");
        project.sh("rm ../o");
        project.run("recover");
        assert!(others(&project) == before && disk::read(&project.path("../s")) == beside, "{script}");
    }
}

#[test]
fn what_a_compressor_is_forced_to_replace_comes_back() {
    let project = beside_others();
    project.sh("gzip -k ../o/a.txt; echo later work >> ../o/a.txt");
    let before = project.read("../o/a.txt");
    Agent::new(&project, "s").shell("gunzip -f ../o/a.txt.gz");
    project.run("recover ../o/a.txt");
    assert_eq!(project.read("../o/a.txt"), before);
}

#[test]
fn a_file_that_was_recovered_in_a_turn_is_none_of_its_scratch_files() {
    let project = Project::seeded();
    let agent = Agent::new(&project, "s");
    project.sh("echo mine > ~/notes; touch -d yesterday ~/notes");
    agent.prompt("work");
    agent.shell("rm ~/notes");
    project.run("recover");
    ["echo more >> ~/notes", "rm ~/notes"].iter().for_each(|script| agent.shell(script));
    assert_eq!(project.lost().len(), 1);
}
