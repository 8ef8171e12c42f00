//! Everything at once, killed at random. No acknowledged snapshot may be lost, and no command may fail.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{
    lab::{Lab, Source, Tree, output},
    samples::time,
};

const KILLS: usize = 1000;
const WRITERS: usize = 8;

#[derive(Default)]
struct Chaos {
    kills: AtomicUsize,
    has_failed: AtomicBool,
}

/// A snapshot that was reported as taken, and what its writer had put in `path` by then.
struct Acknowledged {
    id: String,
    path: String,
    content: String,
}

pub fn run() -> Result<()> {
    let lab = Lab::new()?;
    let main = lab.plant("main", &Source::Generated(1000))?;
    main.commit_all()?;
    main.sh("git worktree add -q ../pruned")?;
    let (pruned, chaos, started) = (lab.tree("pruned"), Chaos::default(), Instant::now());
    let (main, chaos) = (&main, &chaos);

    let acknowledged = std::thread::scope(|scope| {
        let writers = Vec::from_iter(
            (0..WRITERS).map(|number| scope.spawn(move || chaos.repeat(|round| chaos.write(main, number, round)))),
        );
        let others = [
            scope.spawn(|| chaos.repeat(|_| chaos.run(&mut main.wipsnap(&["watch"]), Some(2000)).map(|_| None))),
            scope.spawn(|| chaos.repeat(|round| chaos.prune(&pruned, round).map(|()| None))),
        ];
        let results = writers.into_iter().chain(others).map(|thread| thread.join().expect("a thread panicked"));
        results.collect::<Result<Vec<_>>>()
    })?;
    let (acknowledged, elapsed) = (Vec::from_iter(acknowledged.into_iter().flatten()), started.elapsed());

    output(&mut main.wipsnap(&["prune"]))?;
    output(&mut main.wipsnap(&["verify"]))?;
    let store = main.store()?;
    output(main.command("git").arg("--git-dir").arg(&store).args(["fsck", "--strict"]))?;
    let listed = output(&mut main.wipsnap(&["--json", "list", "--all"]))?;
    for Acknowledged { id, path, content } in &acknowledged {
        let stored = output(main.command("git").arg("--git-dir").arg(&store).args(["show", &format!("{id}:{path}")]))?;
        ensure!(listed.contains(id) && stored == *content, "snapshot {id} was lost");
    }
    let (kills, count) = (chaos.kills.load(Relaxed), acknowledged.len());
    println!("\n## Stress\n\n{kills} SIGKILLs in {}: all {count} acknowledged snapshots are whole.", time(elapsed));
    Ok(())
}

impl Chaos {
    fn repeat(&self, step: impl Fn(usize) -> Result<Option<Acknowledged>>) -> Result<Vec<Acknowledged>> {
        let rounds = (0..).take_while(|_| self.kills.load(Relaxed) < KILLS && !self.has_failed.load(Relaxed));
        let result: Result<_> = rounds.filter_map(|round| step(round).transpose()).collect();
        result.inspect_err(|_| self.has_failed.store(true, Relaxed))
    }

    /// Runs a command, perhaps to kill it within so many milliseconds. Returns its output if it lived.
    fn run(&self, command: &mut Command, kill_within: Option<u64>) -> Result<Option<Vec<u8>>> {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        if let Some(milliseconds) = kill_within {
            std::thread::sleep(Duration::from_micros(fastrand::u64(..milliseconds * 1000)));
            kill_process(Pid::from_child(&child), Signal::KILL)?;
        }
        let ended = child.wait_with_output()?;
        if ended.status.signal() == Some(libc::SIGKILL) {
            self.kills.fetch_add(1, Relaxed);
            return Ok(None);
        }
        ensure!(ended.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&ended.stderr));
        Ok(Some(ended.stdout))
    }

    fn write(&self, tree: &Tree, writer: usize, round: usize) -> Result<Option<Acknowledged>> {
        // Contents recur, and the pruned worktree has them too, so objects are reused while they are removed.
        let (path, content) = (format!("writer{writer}"), format!("{}\n", round % 50));
        let sometimes = || (fastrand::u8(..4) == 0).then_some(60);
        self.run(&mut tree.hook("PreToolUse", round * WRITERS + writer)?, sometimes())?;
        fs::write(tree.root.join(&path), &content)?;
        let report = self.run(&mut tree.wipsnap(&["--json", "snapshot"]), sometimes())?;
        self.run(&mut tree.hook("PostToolUse", round * WRITERS + writer)?, sometimes())?;
        let Some(report) = report else { return Ok(None) };
        let id = serde_json::from_slice::<Value>(&report)?["id"].as_str().context("no id")?.to_owned();
        Ok(Some(Acknowledged { id, path, content }))
    }

    fn prune(&self, tree: &Tree, round: usize) -> Result<()> {
        fs::write(tree.root.join("churn"), format!("{}\n", round % 50))?;
        self.run(&mut tree.wipsnap(&["snapshot"]), None)?;
        self.run(&mut tree.wipsnap(&["prune", "--keep", "1"]), fastrand::bool().then_some(1500)).map(drop)
    }
}
