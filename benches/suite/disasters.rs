//! Which losses of things that no snapshot holds come back, beside doover.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    lab::{Lab, Source, Tree, input, output, timed, wait_until},
    samples::{Samples, table, time},
};

const ROUNDS: usize = 25;

const PREPARE: &str = "
    printf '.env\\nnotes/\\ndata/\\nout/\\n*.db*\\n' > .gitignore; echo one > staged; git add -A; git commit -qm more
    git switch -qc unpushed; echo work > work; git add work; git commit -qm work; git switch -q -
    echo aside >> staged; git stash -q; echo two >> staged; git add staged; echo three >> staged
    mkdir notes data ../other; echo TOKEN=1 > .env; seq 99 > notes/plan; seq 50 > ../other/file; seq 30 > ~/.zshrc
    head -c 100000000 /dev/urandom > data/set; sqlite3 dev.db 'create table t(x); insert into t values (1)'
    echo 'sqlite3 dev.db \"drop table t\"' > migrate
    echo 'head -c 100000001 /dev/zero 1<> data/set' > rewrite; mkdir out; seq 70 > out/metrics.csv";

const GIT_STATE: &str = "git rev-parse unpushed stash; git fsck";

struct Disaster {
    what: &'static str,
    command: &'static str,
    /// Prints the same afterwards only if all is back.
    probe: &'static str,
    /// What does not look lost has to be asked for.
    recovery: &'static str,
}

impl Disaster {
    const fn new(what: &'static str, command: &'static str, probe: &'static str) -> Self {
        Self { what, command, probe, recovery: "recover" }
    }

    const fn recovered_by(self, recovery: &'static str) -> Self {
        Self { recovery, ..self }
    }
}

const DISASTERS: [Disaster; 14] = [
    Disaster::new("`.env`", "git clean -fdx", "cat .env"),
    Disaster::new("An ignored folder", "git clean -fdX", "cat notes/plan"),
    Disaster::new("An ignored database", "rm dev.db*", "cksum dev.db"),
    Disaster::new("Its tables", "sh migrate", "cksum dev.db").recovered_by("recover dev.db"),
    Disaster::new("A file of 100 MB", "rm -rf data", "cksum data/set"),
    Disaster::new("The same", ": > data/set", "cksum data/set"),
    Disaster::new("The same", "sh rewrite", "cksum data/set").recovered_by("recover data/set"),
    Disaster::new("Results in `out/`, with other work", "git clean -fdx", "cat out/metrics.csv"),
    Disaster::new("The same, alone", "rm -r out", "cat out/metrics.csv").recovered_by("recover out"),
    Disaster::new("Unpushed commits and a stash", "rm -rf .git", GIT_STATE),
    Disaster::new("The same, and the project", "rm -rf ../project", GIT_STATE),
    Disaster::new("What was staged", "git stash; git stash pop", "git diff --cached")
        .recovered_by("restore BEFORE --staged"),
    Disaster::new("A folder beside the project", "rm -rf ../other", "cat ../other/file"),
    Disaster::new("`~/.zshrc`", "echo > ~/.zshrc", "cat ~/.zshrc"),
];

enum Protector {
    Hooks,
    /// A person runs the command, so no hook is called.
    Watcher,
    Doover(PathBuf),
}

pub fn run(source: &Source) -> Result<()> {
    let lab = Lab::new()?;
    let tree = lab.plant("project", source)?;
    println!("\n## Disasters");
    if tree.find("sqlite3").is_none() {
        println!("\nSkipped: sqlite3 is not installed.");
        return Ok(());
    }
    let mut protectors = vec![Protector::Hooks, Protector::Watcher];
    match tree.find("doover") {
        Some(program) => protectors.push(Protector::Doover(program)),
        None => println!("\nSkipped doover: it is not installed."),
    }

    table(&["Destroyed", "By", "wipsnap's hooks", "Its watcher alone", "doover"][..2 + protectors.len()]);
    for disaster in &DISASTERS {
        let verdict = |protector| Ok(if is_undone(disaster, protector)? { "Back" } else { "Lost" });
        let verdicts = protectors.iter().map(verdict).collect::<Result<Vec<_>>>()?;
        println!("| {} | `{}` | {} |", disaster.what, disaster.command, verdicts.join(" | "));
    }
    time_calls(&tree, protectors.pop_if(|last| matches!(last, Protector::Doover(_))))
}

fn is_undone(disaster: &Disaster, protector: &Protector) -> Result<bool> {
    let lab = Lab::new()?;
    let tree = lab.plant("project", &Source::Generated(20))?;
    tree.commit_all()?;
    tree.sh(PREPARE)?;

    let whole = tree.sh(disaster.probe)?;
    let _watcher = matches!(protector, Protector::Watcher).then(|| tree.watch()).transpose()?;
    let before = tree.json(&["snapshot"])?;

    if let Protector::Watcher = protector {
        wait_until(|| Ok(tree.json(&["status"])?["rescue"]["large_files"] == 0))?;
    }
    protector.hook(&tree, "Pre", 0, disaster.command)?;
    tree.sh(disaster.command)?;
    fs::create_dir_all(&tree.root)?;
    protector.hook(&tree, "Post", 0, disaster.command)?;
    ensure!(tree.sh(disaster.probe).ok().as_ref() != Some(&whole), "`{}` did no harm", disaster.command);

    let mut recovery = protector.recovery(&tree, disaster, before["id"].as_str().unwrap_or_default());
    // The probe is the judge: a recovery that fails has not brought it back.
    let _ = output(&mut recovery);
    Ok(tree.sh(disaster.probe).is_ok_and(|found| found == whole))
}

fn time_calls(tree: &Tree, doover: Option<Protector>) -> Result<()> {
    tree.commit_all()?;
    tree.sh("echo 'echo $$ > edited' > script")?;
    let _watcher = tree.watch()?;
    table(&["Both hooks of a call", "wipsnap", "doover"][..2 + usize::from(doover.is_some())]);
    let commands = [("ls", ROUNDS), ("echo more >> edited", ROUNDS), ("sh script", 5)];
    for (kind, (command, rounds)) in commands.into_iter().enumerate() {
        let median = |protector: &Protector| {
            let call = |round| {
                let before = protector.hook(tree, "Pre", kind * ROUNDS + round, command)?;
                tree.sh(command)?;
                Ok(before + protector.hook(tree, "Post", kind * ROUNDS + round, command)?)
            };
            Ok(time((0..rounds).map(call).collect::<Result<Samples>>()?.median()))
        };
        let medians = [&Protector::Hooks].into_iter().chain(&doover).map(median).collect::<Result<Vec<_>>>()?;
        println!("| `{command}` | {} |", medians.join(" | "));
    }
    Ok(())
}

impl Protector {
    /// Times the hook that Claude Code calls at `phase`, which is `Pre` or `Post`.
    fn hook(&self, tree: &Tree, phase: &str, call: usize, command: &str) -> Result<Duration> {
        let payload = json!({
            "hook_event_name": format!("{phase}ToolUse"), "session_id": "bench", "cwd": tree.root, "tool_name": "Bash",
            "tool_input": {"command": command}, "tool_use_id": format!("call{call}"), "tool_response": {}, "duration_ms": 1,
        });
        match self {
            Self::Hooks => timed(&mut tree.hook_with(&["claude", "--tell"], &payload)?),
            Self::Watcher => Ok(Duration::ZERO),
            Self::Doover(program) => {
                timed(tree.command(program).args(["hook", &phase.to_lowercase()]).stdin(input(&payload)?))
            }
        }
    }

    fn recovery(&self, tree: &Tree, disaster: &Disaster, before: &str) -> Command {
        let Self::Doover(program) = self else {
            return tree.wipsnap(&Vec::from_iter(disaster.recovery.replace("BEFORE", before).split(' ')));
        };
        let mut undo = tree.command(program);
        undo.args(["undo", "--force"]);
        undo
    }
}
