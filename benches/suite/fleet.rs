//! One watcher over many worktrees that are all being edited, under supervisord.

use std::{
    fs,
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    lab::{self, Daemon, Lab, Source, Tree, timed, wait_until},
    samples::{Samples, megabytes, table, time},
};

const WORKTREES: usize = 50;
/// Each worktree gets a tool call this often.
const CALL_EVERY: Duration = Duration::from_secs(1);

pub fn run() -> Result<()> {
    let lab = Lab::new()?;
    let alone = lab.plant("alone", &Source::Generated(15_000))?;
    if alone.find("supervisord").is_none() {
        println!("\nSkipped the fleet: supervisord is not installed.");
        return Ok(());
    }
    alone.commit_all()?;
    alone.sh(&format!(
        "git clone -q . ../fleet/0; for n in $(seq {}); do git -C ../fleet/0 worktree add -q ../$n; done; sync",
        WORKTREES - 1
    ))?;
    let fleet: Vec<_> = (0..WORKTREES).map(|number| lab.tree(&format!("fleet/{number}"))).collect();
    let (files, single) = (alone.editable_files()?, alone.watch()?);

    let program =
        format!("[program:wipsnap]\ncommand={} watch --json --discover fleet\nautorestart=true\n", lab::program());
    fs::write(lab.path("supervisord.conf"), format!("[supervisord]\nnodaemon=true\nchildlogdir=.\n{program}"))?;
    let started = Instant::now();
    let _supervisor =
        Daemon(lab.tree("").command("supervisord").args(["-c", "supervisord.conf"]).stdout(Stdio::null()).spawn()?);
    let pid = wait_until_covered(&fleet, None)?;
    println!("\n## {WORKTREES} worktrees of 15,000 files");
    table(&["", ""]);
    println!("| First snapshots of all | {} |", time(started.elapsed()));
    let stores = [&fleet[0], &alone].map(|tree| tree.store().map(|store| lab::size(&store).1));
    let [of_fleet, of_one] = stores.map(|size| size.unwrap_or_default());
    println!("| Store, beside that of one worktree | {}, {} |", megabytes(of_fleet), megabytes(of_one));

    let (in_fleet, by_itself) = hooks_under_load(&fleet, &alone, &files)?;
    let (median, single_median) = (time(in_fleet.median()), time(by_itself.median()));
    println!(
        "| Hook, beside a watcher of one worktree | {median}, {single_median}: {:.2}× |",
        in_fleet.times(&by_itself)
    );
    let (of_fleet, of_one) = (lab::memory(pid, "RssAnon"), lab::memory(single.0.id(), "RssAnon"));
    let further = megabytes(of_fleet.saturating_sub(of_one) / (WORKTREES as u64 - 1));
    println!("| Anonymous memory | {}; {further} for each further worktree |", megabytes(of_fleet));

    kill_process(Pid::from_raw(pid.try_into()?).context("no pid")?, Signal::KILL)?;
    let killed = Instant::now();
    let lines = fleet.iter().map(|tree| tree.edit(&files[0])).collect::<Result<Vec<_>>>()?;
    wait_until_covered(&fleet, Some(pid))?;
    let recovery = killed.elapsed();
    fleet.iter().zip(lines).try_for_each(|(tree, line)| tree.check_newest_holds(&files[0], &line))?;
    println!("| From SIGKILL until every edit made meanwhile is recorded | {} |", time(recovery));
    Ok(())
}

/// Returns the watcher's pid.
fn wait_until_covered(fleet: &[Tree], killed: Option<u32>) -> Result<u32> {
    let mut pid = None;
    for tree in fleet {
        wait_until(|| {
            let status = tree.json(&["status"])?;
            pid = status["pid"].as_u64().and_then(|pid| pid.try_into().ok());
            Ok(status["watching"] == true && pid != killed)
        })?;
    }
    pid.context("no watcher")
}

fn hooks_under_load(fleet: &[Tree], alone: &Tree, files: &[String]) -> Result<(Samples, Samples)> {
    let is_done = AtomicBool::new(false);
    let keep_busy = |tree: &Tree| -> Result<()> {
        std::thread::sleep(CALL_EVERY.mul_f64(fastrand::f64()));
        for call in (1_000_000..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            timed(&mut tree.hook("PreToolUse", call)?)?;
            tree.edit(&files[fastrand::usize(..files.len())])?;
            timed(&mut tree.hook("PostToolUse", call)?)?;
            std::thread::sleep(CALL_EVERY);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let agents: Vec<_> = fleet.iter().map(|tree| scope.spawn(|| keep_busy(tree))).collect();
        let pair = |call: usize| {
            let path = &files[fastrand::usize(..files.len())];
            Ok((fleet[call % fleet.len()].call(path, call)?[1], alone.call(path, call)?[1]))
        };
        let pairs: Result<Vec<_>> = (0..1000).map(pair).collect();
        is_done.store(true, Ordering::Relaxed);
        agents.into_iter().try_for_each(|agent| agent.join().expect("an agent panicked"))?;
        let pairs = pairs?;
        Ok((pairs.iter().map(|pair| pair.0).collect(), pairs.iter().map(|pair| pair.1).collect()))
    })
}
