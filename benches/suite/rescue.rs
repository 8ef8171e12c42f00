//! What the rescue store costs.

use std::{
    fs,
    io::Write,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    built, lab,
    lab::{Lab, Source, Tree, timed, wait_until},
    samples::{Samples, megabytes, table, time},
};

const ROUNDS: usize = 300;

pub fn run() -> Result<()> {
    println!("\n## The rescue store");
    table(&["", "Measured"]);
    ordinary_calls()?;
    many_files()?;
    large_file()
}

fn project(lab: &Lab, name: &str) -> Result<Tree> {
    let tree = lab.plant(name, &Source::Generated(1000))?;
    tree.sh("printf 'data/\\nnotes/\\n*.db*\\n' > .gitignore; mkdir data notes")?;
    tree.commit_all()?;
    Ok(tree)
}

/// The hooks before and after `script`, which is run in between.
fn call(tree: &Tree, number: usize, script: &str) -> Result<[Duration; 2]> {
    let hook = |event| {
        let payload =
            json!({"event": event, "session": "bench", "call": number.to_string(), "tool": "Bash", "command": script});
        timed(&mut tree.hook_with(&[], &payload)?)
    };
    let before = hook("before-tool")?;
    tree.sh(script)?;
    Ok([before, hook("after-tool")?])
}

fn ordinary_calls() -> Result<()> {
    let lab = Lab::new()?;
    let trees = [project(&lab, "none")?, project(&lab, "many")?];
    trees[1].sh("for n in $(seq 20); do truncate -s 1G data/$n; done
        for d in $(seq 50); do mkdir notes/$d; for f in $(seq 100); do seq $d 1$f > notes/$d/$f; done; done")?;
    let compare = |how: &str| {
        let mut samples = [Samples::default(), Samples::default()];
        for round in 0..ROUNDS {
            for (tree, samples) in trees.iter().zip(&mut samples) {
                samples.add(call(tree, fastrand::usize(..), &format!("echo {round} >> edited && ls"))?.iter().sum());
            }
        }
        let [none, many] = &samples;
        let times =
            format!("{} beside {} with none: {:.2} times", time(many.median()), time(none.median()), many.times(none));
        println!("| Both hooks of a call, with 5,000 precious files and 20 GB of large ones, {how} | {times} |");
        anyhow::Ok(())
    };
    let watchers = [trees[0].watch()?, trees[1].watch()?];
    // Half of the budget has room for five of the large ones.
    wait_until(|| Ok(trees[1].json(&["status"])?["rescue"]["files"] == 5005))?;
    compare("and a watcher")?;
    let counters = fs::read_to_string(format!("/proc/{}/io", watchers[1].0.id())).unwrap_or_default();
    if let Some(read) = counters.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()) {
        println!("| All that this watcher has read | {} |", megabytes(read));
    }
    drop(watchers);
    compare("and no watcher")
}

fn many_files() -> Result<()> {
    const CHANGES: u64 = 20;
    let lab = Lab::new()?;
    let tree = project(&lab, "crowded")?;
    tree.sh("echo 'part*/' >> .gitignore")?;
    for number in 0..100_000 {
        let folder = tree.root.join(format!("part{}/{}", number / 10_000, number / 100));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("sample-{number}.csv")), format!("{}\n", number % 1000))?;
    }
    let watcher = tree.watch()?;
    wait_until(|| Ok(tree.json(&["status"])?["rescue"]["files"] == 100_000))?;
    call(&tree, 0, "ls")?;
    let used = || lab::size(&lab.path("home/.local/share/wipsnap/rescue"));
    let before = used();
    for round in 1..=CHANGES {
        let number = fastrand::u32(..100_000);
        call(
            &tree,
            round as usize,
            &format!("echo {round} >> part{}/{}/sample-{number}.csv", number / 10_000, number / 100),
        )?;
    }
    let [bytes, on_disk] = [used().0 - before.0, used().1 - before.1].map(|added| (added / CHANGES) as f64 / 1000.0);
    println!(
        "| What one changed file among 100,000 precious ones adds | {bytes:.1} KB, in {on_disk:.1} KB of blocks |"
    );

    drop(watcher);
    let [mut hook, mut scan]: [Samples; 2] = Default::default();
    for round in 0..15 {
        hook.add(call(&tree, 100 + round, "echo more >> edited")?[1]);
        // This waits for what the hook has left running.
        tree.json(&["snapshot"])?;
        let started = Instant::now();
        ensure!(scan_stamps(&tree.root)? > 100_000, "the scan missed files");
        scan.add(started.elapsed());
    }
    let (own, bare, ratio) = (time(hook.median()), time(scan.median()), hook.times(&scan));
    println!("| A hook among those with no watcher | {own}: {ratio:.2} times a bare scan of their stamps, {bare} |");
    Ok(())
}

/// Looks at all that is in `dir`, on one thread, and counts it.
fn scan_stamps(dir: &Path) -> Result<usize> {
    let count = |entry: fs::DirEntry| if entry.metadata()?.is_dir() { scan_stamps(&entry.path()) } else { Ok(1) };
    fs::read_dir(dir)?.map(|entry| count(entry?)).sum()
}

fn large_file() -> Result<()> {
    let lab = Lab::new()?;
    let tree = project(&lab, "large")?;
    let file = tree.root.join("data/set");
    let (mut out, mut block) = (fs::File::create(&file)?, vec![0; 1 << 20]);
    for _ in 0..5 << 10 {
        fastrand::fill(&mut block);
        out.write_all(&block)?;
    }
    out.sync_all()?;
    drop(out);
    let hash = || anyhow::Ok(blake3::Hasher::new().update_reader(fs::File::open(&file)?)?.finalize());
    let (original, watcher) = (hash()?, tree.watch()?);
    let ordinary = (0..ROUNDS).map(|round| Ok(call(&tree, round, "ls")?[0])).collect::<Result<Samples>>()?;
    let [before, _] = call(&tree, ROUNDS, "rm -rf data")?;
    let ratio = before.div_duration_f64(ordinary.median());
    println!("| The hook before `rm -rf` of a 5 GB file | {}: {ratio:.1} times an ordinary one |", time(before));
    let recover = |how: &str| {
        let (started, mut child, mut peak) =
            (Instant::now(), tree.wipsnap(&["recover"]).stdout(Stdio::null()).spawn()?, 0);
        wait_until(|| {
            peak = peak.max(lab::memory(child.id(), "VmHWM"));
            Ok(child.try_wait()?.is_some())
        })?;
        let (took, watchers) = (time(started.elapsed()), megabytes(lab::memory(watcher.0.id(), "VmHWM")));
        ensure!(hash()? == original, "it did not come back whole");
        println!("| `recover` of it, {how} | {took} and {} at most; the watcher {watchers} |", megabytes(peak));
        Ok(())
    };
    recover("after that call")?;
    tree.sh("rm -r data")?;
    recover("after a person deleted it")
}

/// Each of `against` and this build has a project of its own, and they take turns.
pub fn database(against: Option<&Path>) -> Result<()> {
    println!("\n## A database");
    table(&["200 calls on 51 MB", "Changed pages", "Added to the store", "Both hooks"]);
    ["delete", "wal"].into_iter().try_for_each(|mode| transactions(mode, against))
}

fn transactions(mode: &str, against: Option<&Path>) -> Result<()> {
    let (lab, own) = (Lab::new()?, lab::program());
    let mut contenders = Vec::new();
    for (name, program) in [("own", Path::new(&own))].into_iter().chain(against.map(|other| ("other", other))) {
        let home = lab.path(&format!("{name}-home"));
        let tree = project(&lab, name)?.with_home(home.clone());
        tree.sh(&format!(
            "sqlite3 dev.db 'pragma journal_mode = {mode}; create table t(x); insert into t select randomblob(950) from generate_series(1, 50000)'"
        ))?;
        let watcher = tree.watch_with(program)?;
        contenders.push((tree, program, home, Samples::default(), watcher));
    }
    let (tree, home) = (contenders[0].0.clone(), contenders[0].2.clone());
    let (used, mut pages, mut changed) = (lab::size(&home).1, fs::read(tree.root.join("dev.db"))?, 0);
    for round in 0..200 {
        let row = fastrand::u32(1..50_000);
        let script = format!(
            "sqlite3 dev.db 'update t set x = randomblob(950) where rowid = {row}; insert into t values ({round})'"
        );
        for (tree, program, _, hooks, _) in &mut contenders {
            hooks.add(built::call(tree, program, &script, || tree.sh(&script).map(drop))?);
        }
        let now = fs::read(tree.root.join("dev.db"))?;
        changed += now
            .chunks(4096)
            .zip(pages.chunks(4096).map(Some).chain([None]))
            .filter(|(now, was)| Some(*now) != *was)
            .count();
        pages = now;
    }
    let (added, hooks) = (lab::size(&home).1 - used, &contenders[0].3);
    tree.json(&["recover", "dev.db"])?;
    ensure!(
        tree.sh("sqlite3 dev.db 'select count(*) from t'")? == "50199\n",
        "that is not the version before the last"
    );
    let ratio =
        contenders.get(1).map(|other| format!(", {:.2} times the other's", hooks.times(&other.3))).unwrap_or_default();
    println!(
        "| Journal mode {mode} | {} | {} | {}{ratio} |",
        megabytes(changed as u64 * 4096),
        megabytes(added),
        time(hooks.median())
    );
    Ok(())
}
