//! What large losses cost, and how often ordinary work is called a loss.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    lab::{Lab, Source, Tree, run_once, timed},
    samples::{Samples, megabytes, table, time},
};

fn large_recovery(lab: &Lab) -> Result<()> {
    let tree = lab.plant("wiped", &Source::Generated(10))?;
    tree.commit_all()?;
    tree.sh("for d in $(seq 200); do mkdir d$d; for f in $(seq 100); do echo $d.$f > d$d/$f; done; done")?;
    let _watcher = tree.watch()?;
    for step in 1..=200 {
        fs::remove_dir_all(tree.root.join(format!("d{step}")))?;
        tree.json(&["snapshot"])?;
    }
    ensure!(
        tree.json(&["restore", "latest"])?["written"].as_array().map(Vec::len) == Some(20_000),
        "files are missing"
    );
    let samples = (0..9).map(|_| timed(&mut tree.wipsnap(&["list", "-n", "5"]))).collect::<Result<Samples>>()?;
    println!("\nAfter 200 steps of 100 lost files each are recovered, `list -n 5` takes {}.", time(samples.median()));
    Ok(())
}

/// A call that wipes many files, with the first `lost` after it and its `recover`.
pub fn wipes() -> Result<()> {
    println!("\n## Wiping many files");
    table(&["Files", "The call's hooks", "`lost`", "`recover`", "In all", "Peak memory"]);
    let mut totals = Vec::new();
    for count in [8000, 80_000] {
        let lab = Lab::new()?;
        let tree = lab.plant("wiped", &Source::Generated(10))?;
        tree.commit_all()?;
        tree.sh("mkdir -p ~/.config/wipsnap; printf 'hook_timeout_ms = 600000\\nmax_changed_files = 100000\\n' > ~/.config/wipsnap/config.toml")?;
        for number in 0..count {
            let folder = tree.root.join(format!("work/{}", number / 100));
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(format!("{number}.txt")), format!("file {number}\n").repeat(20))?;
        }
        tree.json(&["snapshot"])?;
        let payload = |event| json!({"event": event, "agent": "bench", "session": "s", "cwd": tree.root, "tool": "Bash", "command": "rm -rf work", "call": "1"});
        let before = timed(&mut tree.hook_with(&[], &payload("before-tool"))?)?;
        tree.sh("rm -rf work")?;
        let hooks = before + timed(&mut tree.hook_with(&[], &payload("after-tool"))?)?;
        let [(lost, first_peak), (recover, second_peak)] =
            [run_once(&tree, &["lost"])?, run_once(&tree, &["recover"])?];
        ensure!(tree.sh("find work -type f")?.lines().count() == count, "files are missing");
        let total = hooks + lost + recover;
        let times = [hooks, lost, recover, total].map(time).join(" | ");
        println!("| {count} | {times} | {} |", megabytes(first_peak.max(second_peak)));
        totals.push(total);
    }
    println!("\nTen times the files take {:.1} times as long.", totals[1].div_duration_f64(totals[0]));
    large_recovery(&Lab::new()?)
}

/// Replays this repository's history as an agent's work, one commit to a turn.
pub fn count_alarms() -> Result<()> {
    let lab = Lab::new()?;
    let tree = lab.plant("replay", &Source::Generated(1))?;
    tree.commit_all()?;
    tree.sh(&format!("git branch -M main; git fetch -q '{}' HEAD", env!("CARGO_MANIFEST_DIR")))?;
    let commits = tree.sh("git rev-list --reverse --first-parent FETCH_HEAD")?;
    let (_watcher, mut calls, mut alarms) = (tree.watch()?, 0, Vec::new());
    for (turn, commit) in commits.lines().enumerate() {
        let changes = tree.sh(&format!("git diff-tree -r --root --no-commit-id --name-status {commit}"))?;
        let edits = changes.lines().filter_map(|line| line.split_once('\t')).map(|(status, path)| match status {
            "D" => format!("rm '{path}'"),
            _ => format!("mkdir -p \"$(dirname '{path}')\"; git cat-file blob '{commit}:{path}' > '{path}'"),
        });
        let format = |from, to| format!("git ls-files -z -mo '*.rs' | xargs -0r sed -i 's/^{from}/{to}/' || true");
        let chores = [
            format!("echo 'print({turn})' > dbg.py; mkdir scratch; seq {turn} 99 > scratch/output"),
            format("    ", "\t"),
            "rm -r dbg.py scratch".to_owned(),
            "git stash -q -u".to_owned(),
            "git stash pop -q".to_owned(),
            format("\t", "    "),
            format!("git switch -qc topic; git add -A; git commit -qm {turn}"),
            format!("git switch -q main; echo {turn} > upstream; git add upstream; git commit -qm upstream"),
            "git rebase -q main topic; git commit -q --amend -m done".to_owned(),
            "git switch -q main; git merge -q topic; git branch -qd topic".to_owned(),
        ];
        for script in edits.chain(chores) {
            calls += 1;
            call(&tree, turn, calls, &script)?;
            let lost = tree.json(&["lost"])?;
            let mut rows = lost.as_array().context("no rows")?.iter();
            if let Some(row) = rows.find(|row| row["tidied"] == false) {
                alarms.push(format!("{} was {} by `{script}`", row["path"], row["how"]));
                tree.json(&["lost", "--dismiss", row["step"].as_str().context("no step")?])?;
            }
        }
    }
    println!("\n## Alarms\n\n{} in {calls} calls over {} commits", alarms.len(), commits.lines().count());
    alarms.iter().for_each(|alarm| println!("- {alarm}"));
    Ok(())
}

fn call(tree: &Tree, turn: usize, number: usize, script: &str) -> Result<()> {
    let payload = |event| -> Value {
        json!({
            "event": event, "agent": "bench", "session": "replay", "turn": turn.to_string(), "cwd": tree.root,
            "tool": "Bash", "command": script, "call": number.to_string(),
        })
    };
    timed(&mut tree.hook_with(&[], &payload("before-tool"))?)?;
    tree.sh(script)?;
    timed(&mut tree.hook_with(&[], &payload("after-tool"))?).map(drop)
}
