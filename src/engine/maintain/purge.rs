//! Deleting all that is kept, for someone who is leaving.

use std::{fs, time::Duration};

use anyhow::Result;

use super::delete::Deleter;
use crate::{
    engine::room::GivenUp,
    platform::base::{error::problem, files, lock::LOCK_TIMEOUT, scratch, text},
    storage::{
        settings::Dirs,
        store::{Deleted, Deletion, Grounds, Journal},
        timeline::Timeline,
        upgrade,
    },
};

/// Deletes their snapshots, checkpoints and saved files. Other timelines in the same stores keep theirs.
pub fn timelines(dirs: &Dirs, timelines: &[Timeline]) -> Result<()> {
    if let Some(watched) = timelines.iter().find(|timeline| timeline.is_watched()) {
        let project = text::path(&watched.about().unwrap_or_default().project);
        return Err(problem(format!("{project} is being watched, so nothing was deleted"), "stop that watcher first"));
    }
    // The snapshots of a `repo` store that is out of reach are in a repository that is not.
    for timeline in timelines.iter().filter(|timeline| timeline.store.is_within_reach()) {
        let store = &timeline.store;
        upgrade::ensure(store)?;
        let deleter = Deleter::new(store, store.maintenance(LOCK_TIMEOUT)?)?;
        let lock = timeline.lock_for_deleting(LOCK_TIMEOUT)?;
        deleter.delete_snapshots(timeline, &Vec::from_iter(&timeline.pins()?), Grounds::Requested, &[])?;
        drop(lock);
        deleter.delete_if_empty(dirs, timeline)?;
        if store.folder.exists() {
            deleter.compact_thoroughly()?;
            deleter.collector()?.map_or(Ok(()), |it| it.collect(GivenUp::Nothing, Grounds::Requested))?;
        }
    }
    Ok(())
}

/// Deletes the trash, the logs, the key and whatever else is wipsnap's in its folders. Its settings stay.
pub fn all_else(dirs: &Dirs) -> Result<()> {
    let journal = Journal::in_data_dir(&dirs.data);
    let warrant = journal.warrant(&Deletion::new(&dirs.data, Deleted::Store, 1, Grounds::Requested))?;
    for entry in dirs.own_entries().into_iter().filter(|entry| !entry.ends_with(scratch::FOLDER)) {
        if entry.is_dir() { warrant.remove_folder(&entry)? } else { warrant.remove_file(&entry)? }
    }
    for folder in dirs.state.iter().chain([&dirs.data]) {
        scratch::sweep(folder, Duration::ZERO);
        let _ = fs::remove_dir(folder.join(scratch::FOLDER));
        // The user may share the folder with us.
        if files::children(folder) == [folder.join(".gitignore")] {
            warrant.remove_file(&folder.join(".gitignore"))?;
        }
        let _ = fs::remove_dir(folder);
    }
    Ok(())
}
