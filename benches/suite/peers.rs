//! wipsnap beside its peers, on one tree.

use std::{
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    chart,
    lab::{self, Lab, Source, Tree, timed, wait_until},
    rivals::{self, KEPT_INDEX, Rival},
    samples::{Samples, megabytes, table, time},
};

const ROUNDS: usize = 300;
/// A slow contender sits out rounds, evenly, so as to take about this long in all.
const BUDGET: Duration = Duration::from_secs(12);
const LARGE_STEP: usize = 5000;
const TRUE: &str = "`true`";
const HOOK: &str = "wipsnap hook, watcher";

/// Edits the given file in the given round, takes a snapshot and checks it.
type Turn<'a> = Box<dyn Fn(&str, usize) -> Result<Duration> + 'a>;

pub fn run(source: &Source, without: &[String], chart: Option<&Path>) -> Result<()> {
    let lab = Lab::new()?;
    let (shared, watched) = (lab.plant("shared", source)?, lab.plant("watched", source)?);
    shared.commit_all()?;
    shared.sh("cp -R .git ../watched/; git -C ../watched status; sync")?;
    let files = shared.editable_files()?;
    println!("\n## {} files, {}", shared.sh("git ls-files")?.lines().count(), megabytes(lab::size(&shared.root).0));

    first_snapshot(&lab, &shared)?;
    // With no watcher, a hook on a huge tree can outlast its deadline, and it is the work that is timed.
    fs::write(shared.root.join(".wipsnap.toml"), "hook_timeout_ms = 300000\n")?;
    shared.json(&["snapshot"])?;
    let (rivals, _watchman) = rivals::gather(&lab, source, &shared, without)?;
    let watcher = watched.watch()?;
    let timings = {
        // It does for a request what a watcher on macOS does, and nothing in between.
        let polled = shared.with_home(lab.path("polled"));
        polled.sh("mkdir -p ~/.config/wipsnap; printf 'poll = true\\nidle_ms = 3600000\\nmax_wait_ms = 3600000\\n' > ~/.config/wipsnap/config.toml")?;
        let _watcher = polled.watch()?;
        wait_until(|| {
            Ok(polled.json(&["status"])?["self_contained"] == true
                && watched.json(&["status"])?["self_contained"] == true)
        })?;
        shared.sh("sync")?;
        one_edit([&watched, &polled, &shared], &rivals, &files)?
    };
    if let Some(path) = chart {
        fs::write(path, chart::draw(timings.iter().map(|(name, samples)| (*name, samples.median()))))?;
    }
    table(&["Watcher", ""]);
    println!("| Anonymous memory | {} |", megabytes(lab::memory(watcher.0.id(), "RssAnon")));
    drop(watcher);
    let started = Instant::now();
    let watcher = watched.watch()?;
    println!("| Ready after a restart | {} |", time(started.elapsed()));
    large_step(&watched, &rivals[0], &files)?;
    let memory = || megabytes(lab::memory(watcher.0.id(), "RssAnon"));
    table(&["The watcher afterwards", ""]);
    println!("| Anonymous memory at once | {} |", memory());
    println!("| CPU in 10 idle seconds | {} |", time(idle_cpu(watcher.0.id())));
    println!("| Anonymous memory at rest | {} |", memory());
    Ok(())
}

fn first_snapshot(lab: &Lab, tree: &Tree) -> Result<()> {
    let (home, mut own, mut peak) = (lab.path("first"), Samples::default(), 0);
    let mut by_git = Samples::default();
    for round in 0..3 {
        let _ = fs::remove_dir_all(&home);
        tree.sh("sync")?;
        let started = Instant::now();
        let mut child = tree.wipsnap(&["snapshot"]).env("WIPSNAP_HOME", &home).stdout(Stdio::null()).spawn()?;
        while child.try_wait()?.is_none() {
            peak = peak.max(lab::memory(child.id(), "RssAnon"));
            std::thread::sleep(Duration::from_millis(2));
        }
        own.add(started.elapsed());
        ensure!(child.wait()?.success(), "the first snapshot failed");
        if round == 0 || by_git.median() < BUDGET {
            tree.sh("git init -q --bare ../empty.git; sync")?;
            by_git.add(timed(&mut tree.shell("git --git-dir ../empty.git --work-tree . add -A"))?);
            tree.sh("rm -rf ../empty.git")?;
        }
    }
    let (stored, sources) = (lab::size(&home.join("stores")).1, lab::size(&tree.root).0);
    table(&["First snapshot", "`git add -A`", "Faster by", "Peak anonymous memory", "Store", "Of the sources"]);
    let (ratio, share) = (by_git.times(&own), stored as f64 / sources as f64);
    let (own, by_git) = (time(own.median()), time(by_git.median()));
    println!("| {own} | {by_git} | {ratio:.1}× | {} | {} | {share:.2} |", megabytes(peak), megabytes(stored));
    Ok(fs::remove_dir_all(&home)?)
}

fn one_edit(
    [watched, polled, shared]: [&Tree; 3],
    rivals: &[Rival],
    files: &[String],
) -> Result<Vec<(&'static str, Samples)>> {
    let nothing = watched.find("true").context("`true` is not installed")?;
    let snapshot = |tree: &Tree, path: &str, via: &str| {
        let line = tree.edit(path)?;
        let report = tree.root.with_extension("json");
        let mut command = tree.wipsnap(&["snapshot", "--json"]);
        command.stdout(fs::File::create(&report)?);
        let started = Instant::now();
        command.status()?;
        let elapsed = started.elapsed();
        let report: serde_json::Value = serde_json::from_slice(&fs::read(report)?)?;
        ensure!(report["via"] == via && (via == "scan" || report["files_hashed"] == 1), "unexpected: {report}");
        tree.check_newest_holds(path, &line).map(|()| elapsed)
    };
    let mut turns: Vec<(&str, Turn)> = vec![
        (TRUE, Box::new(|_, _| timed(&mut watched.command(&nothing)))),
        ("wipsnap hook, nothing changed", Box::new(|path, round| Ok(watched.call(path, 2 * round)?[0]))),
        (HOOK, Box::new(|path, round| Ok(watched.call(path, 2 * round + 1)?[1]))),
        ("wipsnap snapshot, watcher", Box::new(|path, _| snapshot(watched, path, "watcher"))),
        ("wipsnap hook, polling watcher", Box::new(|path, round| Ok(polled.call(path, round)?[1]))),
        ("wipsnap hook, no watcher", Box::new(|path, round| Ok(shared.call(path, round)?[1]))),
    ];
    for rival in rivals {
        let turn = |path: &str, _| {
            // Others edit the same tree, and a rival is timed on one edit only.
            rival.snapshot()?;
            let line = rival.tree.edit(path)?;
            let elapsed = rival.snapshot()?;
            rival.check_holds(path, &line).map(|()| elapsed)
        };
        turns.push((rival.name, Box::new(turn)));
    }

    let stride = |turn: &Turn| Ok((turn(&files[0], ROUNDS)?.div_duration_f64(BUDGET) * ROUNDS as f64) as usize + 1);
    let strides = turns.iter().map(|(_, turn)| stride(turn)).collect::<Result<Vec<_>>>()?;
    let mut timings: Vec<_> = turns.iter().map(|(name, _)| (*name, Samples::default())).collect();
    let (mut random, mut order) = (fastrand::Rng::with_seed(1), Vec::from_iter(0..turns.len()));
    for round in 0..ROUNDS {
        let path = &files[random.usize(..files.len())];
        random.shuffle(&mut order);
        for &index in order.iter().filter(|&&index| round.is_multiple_of(strides[index].min(ROUNDS / 3))) {
            timings[index].1.add(turns[index].1(path, round)?);
        }
    }

    let of = |name: &str| &timings.iter().find(|(other, _)| *other == name).expect("it always runs").1;
    table(&["One edit", "Median", "p99", "Runs", "× `true`", "× the hook", "Kept index ÷ this"]);
    for (name, samples) in &timings {
        let (median, p99, runs) = (time(samples.median()), time(samples.percentile(99)), samples.count());
        let (to_true, to_hook, lead) =
            (samples.times(of(TRUE)), samples.times(of(HOOK)), of(KEPT_INDEX).times(samples));
        println!("| {name} | {median} | {p99} | {runs} | {to_true:.1} | {to_hook:.1} | {lead:.1} |");
    }
    Ok(timings)
}

/// Changes many files, records that, and takes it back.
fn large_step(watched: &Tree, recipe: &Rival, files: &[String]) -> Result<()> {
    let chosen: Vec<_> = files.iter().step_by((files.len() / LARGE_STEP).max(1)).take(LARGE_STEP).collect();
    let edit_all = |tree: &Tree| chosen.iter().try_fold(String::new(), |_, path| tree.edit(path));
    let last = chosen.last().context("the tree is empty")?;
    let [mut hook, mut by_recipe, mut restore, mut checkout] = Default::default();
    let add = |samples: &mut Samples, sample| samples.add(sample);
    recipe.tree.sh("git checkout -q -- .")?;
    for round in 0..5 {
        let before = watched.json(&["snapshot"])?["id"].as_str().context("no id")?.to_owned();
        watched.sh("sync")?;
        timed(&mut watched.hook("PreToolUse", 10 * ROUNDS + round)?)?;
        let line = edit_all(watched)?;
        add(&mut hook, timed(&mut watched.hook("PostToolUse", 10 * ROUNDS + round)?)?);
        watched.check_newest_holds(last, &line)?;
        watched.sh("sync")?;
        add(&mut restore, timed(&mut watched.wipsnap(&["restore", &before]))?);
        ensure!(!fs::read(watched.root.join(last))?.ends_with(line.as_bytes()), "the restore missed {last}");

        recipe.snapshot()?;
        watched.sh("sync")?;
        let line = edit_all(&recipe.tree)?;
        add(&mut by_recipe, recipe.snapshot()?);
        recipe.check_holds(last, &line)?;
        watched.sh("sync")?;
        add(&mut checkout, timed(&mut recipe.tree.shell("git checkout -q -- ."))?);
    }
    table(&[&format!("{} files", chosen.len()), "wipsnap", "git", "Faster by"]);
    for (name, own, git) in [("Recording the step", hook, by_recipe), ("Restoring them", restore, checkout)] {
        println!("| {name} | {} | {} | {:.1}× |", time(own.median()), time(git.median()), git.times(&own));
    }
    Ok(())
}

fn idle_cpu(pid: u32) -> Duration {
    let of_thread = |task: fs::DirEntry| {
        fs::read_to_string(task.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    let used =
        || fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().filter_map(of_thread).sum::<u64>();
    // The last snapshot's sync and saved index are not idleness, and their threads take ten seconds to end.
    std::thread::sleep(Duration::from_secs(35));
    let before = used();
    std::thread::sleep(Duration::from_secs(10));
    Duration::from_nanos(used().saturating_sub(before))
}
