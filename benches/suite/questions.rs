//! What the questions about history cost on a long timeline.

use std::{fs, process::Stdio, time::Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    lab::{self, Tree, timed},
    samples::{Samples, megabytes, table, time},
    viewer::first_page,
};

/// `often` has changed 200 times, and `tree` has 30,000 snapshots.
pub fn ask(tree: &Tree, often: &str) -> Result<()> {
    let nothing = tree.find("true").context("`true` is not installed")?;
    let needle = fs::read_to_string(tree.root.join(often))?.lines().last().context("no line")?.to_owned();
    let commits = as_commits(tree)?;

    println!("\n## Questions at 30,000 snapshots");
    table(&["Command", "First run", "Median of 21", "× `true`"]);
    let commands = [
        ("`blame` of a file with 200 changes", tree.wipsnap(&["blame", often])),
        ("`list -- PATH`", tree.wipsnap(&["list", "--", often])),
        ("`list -n 50`", tree.wipsnap(&["list", "-n", "50"])),
        ("`list -S`", tree.wipsnap(&["list", "-S", &needle])),
        ("`git log -S`", commits.shell(&format!("exec git log --oneline -S'{needle}' timeline"))),
    ];
    for (name, mut command) in commands {
        let first = timed(&mut command)?;
        let [mut samples, mut start]: [Samples; 2] = Default::default();
        for _ in 0..21 {
            samples.add(timed(&mut command)?);
            start.add(timed(&mut tree.command(&nothing))?);
        }
        println!("| {name} | {} | {} | {:.1} |", time(first), time(samples.median()), samples.times(&start));
    }
    let pages = (0..5).map(|_| first_page(tree, None)).collect::<Result<Samples>>()?;
    println!("\nThe viewer's first page takes {}.", time(pages.median()));
    Ok(())
}

/// A packed repository in which each snapshot is a commit on the branch `timeline`.
fn as_commits(tree: &Tree) -> Result<Tree> {
    let mut copy = tree.clone();
    copy.root = tree.root.with_extension("git");
    tree.sh(&format!("git clone -q --mirror '{}' '{}'", tree.store()?.display(), copy.root.display()))?;
    let header = "commit refs/heads/timeline%0acommitter %(committer)%0adata 0%0a";
    copy.sh(&format!(
        "git for-each-ref --format='{header}M 040000 %(tree) \"\"' refs/wip-snapshots | git fast-import --quiet
         git for-each-ref --format='delete %(refname)' refs/wip-snapshots | git update-ref --stdin; git gc -q"
    ))?;
    Ok(copy)
}

pub fn undo_a_long_session(tree: &Tree, files: &[String]) -> Result<()> {
    let before = tree.sh("git diff | cksum")?;
    for call in 0..600 {
        let payload = |event| -> Value {
            json!({"event": event, "session": "long", "cwd": tree.root, "tool": "Bash", "call": call.to_string()})
        };
        timed(&mut tree.hook_with(&[], &payload("before-tool"))?)?;
        tree.edit(&files[call % 200])?;
        timed(&mut tree.hook_with(&[], &payload("after-tool"))?)?;
    }
    let (started, mut peak) = (Instant::now(), 0);
    let mut undo = tree.wipsnap(&["undo", "--session", "long"]).stdout(Stdio::null()).spawn()?;
    while undo.try_wait()?.is_none() {
        peak = peak.max(lab::memory(undo.id(), "VmHWM"));
    }
    println!("\n`undo --session` over 600 calls takes {} and {}.", time(started.elapsed()), megabytes(peak));
    ensure!(tree.sh("git diff | cksum")? == before, "the session was not undone");
    Ok(())
}
