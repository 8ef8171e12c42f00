//! Making sure that a recursive watch reports on the folders that were there before it. Under Wine it does not.

use std::{fs, sync::LazyLock, time::Duration};

use anyhow::Result;
use notify::{Event, RecursiveMode, Watcher};

const PATIENCE: Duration = Duration::from_millis(500);

/// It is tried once, in a temporary folder, since nothing may be written into a project.
pub fn events_arrive() -> bool {
    static PROVED: LazyLock<bool> = LazyLock::new(|| try_out().is_ok());
    *PROVED
}

fn try_out() -> Result<()> {
    let top = tempfile::tempdir()?;
    let file = top.path().join("old/older/file");
    fs::create_dir_all(file.with_file_name(""))?;
    let (sender, arrivals) = crossbeam_channel::unbounded();
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
        if event.is_ok_and(|event| event.paths.iter().any(|path| path.ends_with("older/file"))) {
            let _ = sender.send(());
        }
    })?;
    watcher.watch(top.path(), RecursiveMode::Recursive)?;
    fs::write(file, "proof")?;
    Ok(arrivals.recv_timeout(PATIENCE)?)
}
