//! How soon a checkout is protected, and what many projects or many ignored files cost.

use std::{fs, path::Path, process::Stdio, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    lab::{self, Daemon, Lab, Source, Tree, timed, wait_until},
    samples::{Samples, megabytes, table, time},
};

const ROUNDS: usize = 5;
const PROJECTS: usize = 500;
const IGNORED_FILES: usize = 200_000;

pub fn first_hooks(source: &Source) -> Result<()> {
    let lab = Lab::new()?;
    let (main, data) = (lab.plant("main", source)?, lab.path("home/.local/share/wipsnap"));
    main.commit_all()?;
    let file = &main.editable_files()?[0];
    table(&["First hook", "Median", "`git status`", "× `git status`"]);
    for is_worktree in [false, true] {
        let [mut hook, mut status]: [Samples; 2] = Default::default();
        for round in 0..ROUNDS {
            let tree = if is_worktree { lab.tree(&format!("worktree{round}")) } else { main.clone() };
            if is_worktree {
                main.sh(&format!("git worktree add -q '{}'", tree.root.display()))?;
            } else {
                let _ = fs::remove_dir_all(&data);
            }
            let line = tree.edit(file)?;
            tree.sh("sync")?;
            hook.add(timed(&mut tree.hook("PreToolUse", round)?)?);
            tree.check_newest_holds(file, &line)?;
            wait_until(|| Ok(!is_packing(&data) && tree.json(&["status"])?["self_contained"] == true))?;
            // The first run in a new worktree compares contents, and is not the one to beat.
            tree.sh("git status; sync")?;
            status.add(timed(&mut tree.shell("exec git status"))?);
            if is_worktree {
                fs::remove_dir_all(&tree.root)?;
            }
        }
        let name = if is_worktree { "In a new worktree" } else { "In a checkout" };
        println!("| {name} | {} | {} | {:.1} |", time(hook.median()), time(status.median()), hook.times(&status));
    }
    Ok(())
}

/// A store can borrow nothing from a repository that has no packs.
pub fn loose_objects(source: &Source) -> Result<()> {
    let lab = Lab::new()?;
    let (tree, data) = (lab.plant("loose", source)?, lab.path("home/.local/share/wipsnap"));
    tree.sh("git init -q; sync")?;
    let adding = timed(&mut tree.shell("exec git add -A"))?;
    tree.sh("git commit -qm all; git status")?;
    let [mut hook, mut snapshot, mut status]: [Samples; 3] = Default::default();
    for round in 0..3 {
        let mut first_hook = tree.hook("PreToolUse", round)?;
        // It is the work that is timed, and not the deadline.
        first_hook.env("WIPSNAP_HOOK_TIMEOUT_MS", "300000");
        for (samples, mut command) in [(&mut hook, first_hook), (&mut snapshot, tree.wipsnap(&["snapshot"]))] {
            tree.sh("sync")?;
            samples.add(timed(&mut command)?);
            tree.json(&["snapshot"])?;
            wait_until(|| Ok(!is_packing(&data) && fs::remove_dir_all(&data).is_ok()))?;
        }
        tree.sh("sync")?;
        status.add(timed(&mut tree.shell("exec git status"))?);
    }
    println!(
        "| With loose objects | {} | {} | {:.1} |",
        time(hook.median()),
        time(status.median()),
        hook.times(&status)
    );
    let (own, lead) = (time(snapshot.median()), adding.div_duration_f64(snapshot.median()));
    println!(
        "\nThere the whole first snapshot takes {own}, and `git add -A` {}: {lead:.1} times as long.",
        time(adding)
    );
    Ok(())
}

fn is_packing(data: &Path) -> bool {
    let stores = fs::read_dir(data.join("stores")).into_iter().flatten().flatten();
    let mut locks = stores.filter_map(|store| fs::File::open(store.path().join("wipsnap/maintenance.lock")).ok());
    locks.any(|lock| lock.try_lock_shared().is_err())
}

pub fn crowds() -> Result<()> {
    let lab = Lab::new()?;
    table(&["", ""]);
    many_projects(&lab)?;
    many_ignored_files(&lab.plant("ignoring", &Source::Generated(20))?)
}

fn many_projects(lab: &Lab) -> Result<()> {
    let (top, log) = (lab.tree(""), lab.path("log"));
    top.sh(&format!("for n in $(seq {PROJECTS}); do git init -q many/$n; echo $n > many/$n/file; done"))?;
    let watcher = Daemon(
        top.wipsnap(&["watch", "--json", "--discover", "many"])
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log)?)
            .spawn()?,
    );
    wait_until(|| Ok(fs::read_to_string(&log)?.matches(r#""message":"ready""#).count() == PROJECTS))?;
    std::thread::sleep(Duration::from_secs(3));
    let (pid, last) = (watcher.0.id(), lab.tree(&format!("many/{PROJECTS}")));
    let threads = fs::read_dir(format!("/proc/{pid}/task")).map_or(0, Iterator::count);
    println!(
        "| One watcher over {PROJECTS} small projects | {threads} threads, {} |",
        megabytes(lab::memory(pid, "RssAnon"))
    );
    ensure!(last.json(&["snapshot"])?["via"] == "watcher", "the watcher does not answer");
    Ok(())
}

fn many_ignored_files(tree: &Tree) -> Result<()> {
    tree.sh("echo '*.o' > .gitignore; mkdir objects; echo kept > objects/README")?;
    tree.commit_all()?;
    tree.sh(&format!("cd objects; seq -f %g.o {IGNORED_FILES} | xargs touch; cd .."))?;
    let stored_after_a_step = || {
        tree.edit("objects/README")?;
        tree.json(&["snapshot"])?;
        anyhow::Ok(lab::size(&tree.store()?.join("objects")).0)
    };
    let before = stored_after_a_step()?;
    tree.sh("touch objects/another.o")?;
    let added = stored_after_a_step()? - before;
    println!("| A snapshot with one more ignored file in a folder of {IGNORED_FILES} | {} KB |", added.div_ceil(1024));
    Ok(())
}
