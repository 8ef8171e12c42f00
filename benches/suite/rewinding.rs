//! What a rewind costs, beside what it stands for.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    lab::{Lab, Source, Tree, timed},
    samples::{Samples, table, time},
};

const TURNS: usize = 20;
const CALLS_IN_TURN: usize = 200;
const ROUNDS: usize = 9;

pub fn run() -> Result<()> {
    let lab = Lab::new()?;
    let tree = lab.plant("project", &Source::Generated(5000))?;
    fs::write(tree.root.join(".gitignore"), "data/\n")?;
    tree.commit_all()?;
    tree.sh(
        "git gc -q; mkdir data; head -c 50000000 /dev/urandom > data/large; seq 100000 | split -l 1000 - data/part",
    )?;
    let (files, watcher) = (tree.editable_files()?, tree.watch()?);
    let before = tree.sh("git diff | cksum")?;
    work(&tree, &files)?;
    drop(watcher);
    tree.json(&["prune"])?;

    let [mut rewind, mut undo, mut worktree, mut git]: [Samples; 4] = Default::default();
    for round in 0..ROUNDS {
        let commands = [(&mut rewind, ["rewind", "1", "--files-only"]), (&mut undo, ["undo", "--session", "long"])];
        for (samples, command) in commands {
            // Either would pay for what was written before it.
            tree.sh("sync")?;
            samples.add(timed(&mut tree.wipsnap(&command))?);
            ensure!(tree.sh("git diff | cksum")? == before, "`{}` left something", command[0]);
            tree.json(&["undo", "latest"])?;
        }
        let ours = format!("../ours-{round}");
        tree.sh("sync")?;
        worktree.add(timed(&mut tree.wipsnap(&["rewind", "10", "--files-only", "--worktree", &ours]))?);
        tree.sh(&format!("diff -r data {ours}/data; sync"))?;
        git.add(timed(&mut tree.shell(&format!("git worktree add -q ../git-{round}; cp -a data ../git-{round}")))?);
    }

    println!("\n## Rewinding {TURNS} turns of {CALLS_IN_TURN} calls, on 5,000 files and 50 MB of data");
    table(&["Command", "Median of 9", "Beside", "Median of 9", "Ratio"]);
    let rows = [
        ("`rewind`", rewind, "`undo --session`", undo),
        ("`rewind --worktree`", worktree, "`git worktree add` and `cp -a`", git),
    ];
    for (name, ours, other, theirs) in rows {
        println!(
            "| {name} | {} | {other} | {} | {:.2} |",
            time(ours.median()),
            time(theirs.median()),
            ours.times(&theirs)
        );
    }
    Ok(())
}

fn work(tree: &Tree, files: &[String]) -> Result<()> {
    for call in 0..TURNS * CALLS_IN_TURN {
        let send = |event: &str| {
            let payload =
                json!({"event": event, "session": "long", "cwd": tree.root, "tool": "Bash", "call": call.to_string()});
            timed(&mut tree.hook_with(&[], &payload)?)
        };
        if call % CALLS_IN_TURN == 0 {
            send("prompt")?;
        }
        send("before-tool")?;
        tree.edit(&files[call % 500])?;
        send("after-tool")?;
    }
    Ok(())
}
