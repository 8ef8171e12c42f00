//! How soon the viewer has its first page.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use crate::{
    lab::{Daemon, Lab, Source, Tree},
    samples::{Samples, table, time},
};

pub fn run() -> Result<()> {
    let lab = Lab::new()?;
    let tree = &lab.plant("project", &Source::Generated(5000))?;
    tree.commit_all()?;
    let (files, _watcher) = (tree.editable_files()?, tree.watch()?);

    table(&["Viewer's first page, from a new server", "Median of 5"]);
    let measure = |name: &str| -> Result<()> {
        let id = tree.json(&["snapshot"])?["id"].as_str().context("no id")?.to_owned();
        let samples = (0..5).map(|_| first_page(tree, Some(&id))).collect::<Result<Samples>>()?;
        println!("| {name} | {} |", time(samples.median()));
        Ok(())
    };
    tree.edit(&files[0])?;
    measure("A one-line step")?;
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
