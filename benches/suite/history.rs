//! What a long timeline costs.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::{
    lab::{self, Lab, Source, Tree, run_once, timed},
    questions,
    samples::{Samples, megabytes, table, time},
};

/// The calls just before either mark lie between two of the packings that start every 256 snapshots.
const MARKS: [usize; 2] = [3030, 30_110];
/// So many calls are timed before each mark, with a watcher and then without.
const TIMED_CALLS: usize = 100;

pub fn run() -> Result<()> {
    let lab = Lab::new()?;
    let tree = lab.plant("project", &Source::Generated(1000))?;
    tree.commit_all()?;
    let files = tree.editable_files()?;
    let (often, others) = files.split_first().context("there are no files")?;
    let call = |count: usize| {
        timed(&mut tree.hook("PreToolUse", count)?)?;
        tree.edit(if count.is_multiple_of(150) { often } else { &others[count % others.len()] })?;
        timed(&mut tree.hook("PostToolUse", count)?)
    };
    let nothing = tree.find("true").context("`true` is not installed")?;
    let time_calls = |first: usize| {
        let [mut hook, mut start]: [Samples; 2] = Default::default();
        for count in first..first + TIMED_CALLS {
            hook.add(call(count)?);
            start.add(timed(&mut tree.command(&nothing))?);
        }
        anyhow::Ok(format!("{}, {:.1} × `true`", time(hook.median()), hook.times(&start)))
    };

    println!("\n## A long timeline");
    table(&["Snapshots", "Hook", "Watcher's memory", "Hook with no watcher", "`lost`", "`recover`", "Store"]);
    let (mut watcher, mut next) = (tree.watch()?, 1);
    for mark in MARKS {
        let first_timed = mark + 1 - 2 * TIMED_CALLS;
        (next..first_timed).try_for_each(|count| call(count).map(drop))?;
        tree.json(&["prune"])?;
        let watched = time_calls(first_timed)?;
        let memory = megabytes(lab::memory(watcher.0.id(), "RssAnon"));
        drop(watcher);
        let unwatched = time_calls(first_timed + TIMED_CALLS)?;
        (watcher, next) = (tree.watch()?, mark + 1);
        tree.json(&["prune"])?;
        let store = megabytes(lab::size(&tree.store()?).1);
        let [lost, recover] = [after_a_loss(&tree, "lost")?, after_a_loss(&tree, "recover")?];
        println!("| {mark} | {watched} | {memory} | {unwatched} | {lost} | {recover} | {store} |");
    }
    questions::ask(&tree, often)?;
    questions::undo_a_long_session(&tree, others)
}

/// The median time and the peak memory of a command that is run just after a file was lost.
fn after_a_loss(tree: &Tree, command: &str) -> Result<String> {
    let (mut samples, mut peak) = (Samples::default(), 0);
    for _ in 0..9 {
        let (victim, content) = (tree.root.join("victim"), fastrand::u128(..).to_string());
        fs::write(&victim, &content)?;
        tree.json(&["snapshot"])?;
        fs::remove_file(&victim)?;
        tree.json(&["snapshot"])?;
        let (took, memory) = run_once(tree, &[command])?;
        samples.add(took);
        peak = peak.max(memory);
        tree.json(&["recover"])?;
        ensure!(fs::read_to_string(&victim)? == content, "the file did not come back");
    }
    Ok(format!("{}, {}", time(samples.median()), megabytes(peak)))
}
