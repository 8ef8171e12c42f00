//! What a long timeline costs.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use crate::{
    lab::{self, Daemon, Lab, Source, Tree, timed},
    samples::{Samples, megabytes, table, time},
};

pub fn run() -> Result<()> {
    let lab = Lab::new()?;
    let tree = lab.plant("project", &Source::Generated(5000))?;
    tree.commit_all()?;
    let (files, nothing) = (tree.editable_files()?, tree.find("true").context("`true` is not installed")?);
    let watcher = tree.watch()?;
    let (store, mut random) = (tree.store()?, fastrand::Rng::with_seed(1));
    let at_first = lab::size(&store).1;

    println!("\n## A long timeline, on 5,000 files");
    table(&["Snapshots", "Hook", "× `true`", "`list -n 20`", "× `true`", "Watcher's memory"]);
    let [mut hook, mut list, mut start]: [Samples; 3] = Default::default();
    for count in 1..=10_000usize {
        let path = &files[random.usize(..files.len())];
        let Some(mark) = [100, 1000, 10_000].into_iter().find(|mark| (mark - 99..=*mark).contains(&count)) else {
            timed(&mut tree.hook("PreToolUse", count)?)?;
            tree.edit(path)?;
            timed(&mut tree.hook("PostToolUse", count)?)?;
            continue;
        };
        hook.add(tree.call(path, count)?[1]);
        list.add(timed(&mut tree.wipsnap(&["list", "-n", "20"]))?);
        start.add(timed(&mut tree.command(&nothing))?);
        if count == mark {
            let [hook, list, start] = [&mut hook, &mut list, &mut start].map(std::mem::take);
            let [hook, list] =
                [hook, list].map(|samples| format!("{} | {:.1}", time(samples.median()), samples.times(&start)));
            println!("| {count} | {hook} | {list} | {} |", megabytes(lab::memory(watcher.0.id(), "RssAnon")));
        }
    }
    ensure!(tree.json(&["prune"])?["kept"] == 10_001, "a snapshot is missing");
    println!("\nAfter compaction a snapshot takes {} bytes of disk.", (lab::size(&store).1 - at_first) / 10_000);
    viewer(&tree, &files)
}

fn viewer(tree: &Tree, files: &[String]) -> Result<()> {
    table(&["Viewer's first page, from a new server", "Median of 5"]);
    let measure = |name: &str| -> Result<()> {
        let id = tree.json(&["snapshot"])?["id"].as_str().context("no id")?.to_owned();
        let samples = (0..5).map(|_| first_page(tree, Some(&id))).collect::<Result<Samples>>()?;
        println!("| {name} | {} |", time(samples.median()));
        Ok(())
    };
    measure("A one-line step, at 10,000 snapshots")?;
    files.iter().try_for_each(|path| tree.edit(path).map(drop))?;
    measure("A step of 5,000 files")?;
    for changed in [0, 1] {
        let line = |line: usize| format!("pub const VALUE_{line:05}: usize = {:06};\n", line + changed * (line % 2));
        fs::write(tree.root.join("large.rs"), (0..52_000).map(line).collect::<String>())?;
        measure(["A new 2 MB file", "Every other line of it changed"][changed])?;
    }
    Ok(())
}

/// With no `step`, the page that the viewer opens on.
pub fn first_page(tree: &Tree, step: Option<&str>) -> Result<std::time::Duration> {
    let mut server = Daemon(tree.wipsnap(&["ui", "--no-open"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    let mut url = String::new();
    BufReader::new(server.0.stdout.as_mut().context("no output")?).read_line(&mut url)?;
    let (address, query) = url.trim().trim_start_matches("http://").split_once('/').context("no URL")?;
    let (started, mut page) = (Instant::now(), String::new());
    let mut stream = TcpStream::connect(address)?;
    let step = step.map(|id| format!("&step={id}")).unwrap_or_default();
    stream.write_all(format!("GET /{query}{step} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut page)?;
    ensure!(page.contains(" 200 OK") && page.contains("class=\"file"), "the page shows no file");
    Ok(started.elapsed())
}
