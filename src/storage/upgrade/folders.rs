//! Sorting the small files of a timeline of format 1 into `state/`, `cache/` and `run/`.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    model::RecordId,
    platform::{
        base::{
            error::{IfPresent, problem},
            files::{self, Durability},
            lock::Lock,
            scratch,
        },
        sys::sync,
    },
    storage::timeline::Timeline,
};

const WATCHER_TIMEOUT: Duration = Duration::from_secs(20);
const STATE: [&str; 7] = ["pruned", "synced", "calls", "environment", "notices", "seen", "told"];
const OBSOLETE: [&str; 4] = ["stats", "touched", "told.lock", "socket"];

pub fn has_old_watcher(timeline: &Timeline) -> bool {
    Lock::is_held(&timeline.dir.join("watcher"))
}

/// A watcher of format 1 ends once its file has left its place.
pub fn stop_old_watcher(timeline: &Timeline) -> Result<()> {
    let aside = timeline.dir.join("old-watcher");
    move_if_present(&timeline.dir.join("watcher"), &aside)?;
    let started = Instant::now();
    while Lock::is_held(&aside) {
        if started.elapsed() > WATCHER_TIMEOUT {
            return Err(problem("a watcher of an older version is still running", "stop it"));
        }
        thread::sleep(Duration::from_millis(20));
    }
    scratch::discard(&aside).if_present()?;
    Ok(())
}

/// It stays the same file, so an older program that holds it is waited for.
pub fn move_lock(timeline: &Timeline) -> Result<()> {
    timeline.create_folders()?;
    move_if_present(&timeline.dir.join("lock"), &timeline.run("lock"))
}

pub fn sort_files(timeline: &Timeline) -> Result<()> {
    STATE.iter().try_for_each(|name| move_if_present(&timeline.dir.join(name), &timeline.state(name)))?;
    move_if_present(&timeline.dir.join("index"), &timeline.index_file())?;
    move_if_present(&timeline.dir.join("doubt"), &timeline.run("needs_check"))?;
    sync::path(&timeline.state(""))?;
    convert_losses(timeline)?;
    OBSOLETE.iter().try_for_each(|name| scratch::discard(&timeline.dir.join(name)).if_present().map(drop))?;
    Ok(())
}

fn convert_losses(timeline: &Timeline) -> Result<()> {
    let old = timeline.dir.join("losses");
    let mut summary: serde_json::Map<_, _> = files::read_json(&old.join("summary")).unwrap_or_default();
    let mut take = |name| summary.remove(name).and_then(|it| serde_json::from_value::<BTreeSet<u64>>(it).ok());
    if let Some((dismissed, open)) = take("dismissed").zip(take("open")) {
        files::write_json(&timeline.dismissed_file(), &dismissed, Durability::Synced)?;
        summary.insert("open".to_owned(), json!(&open | &dismissed));
        files::write_json(&old.join("summary"), &summary, Durability::Cached)?;
    }
    let mut records = files::children(&old);
    records.retain(|file| file.is_file() && !file.ends_with("summary"));
    records.iter().try_for_each(|file| scratch::discard(file))?;
    move_if_present(&old, &timeline.cache("losses"))
}

/// The calls that are open go on, and are measured from `record`.
pub fn convert_ledger(timeline: &Timeline, record: Option<RecordId>) -> Result<()> {
    let file = timeline.state("calls");
    let Some(mut ledger) = files::read_json::<Value>(&file) else { return Ok(()) };
    for turn in objects_in(&mut ledger, "turns") {
        turn.entry("has_calls").or_insert(json!(true));
        // Where its start is not known, no file counts as the turn's own.
        let began = turn.get("began_on_disk").and_then(Value::as_i64).unwrap_or(i64::MAX);
        turn.insert("began_on_disk".to_owned(), json!(began));
    }
    for call in objects_in(&mut ledger, "open") {
        let has_dropped = call.remove("has_rescues").unwrap_or(json!(false));
        call.entry("has_dropped_from_git").or_insert(has_dropped);
        if let Some(Value::Object(state)) = call.get_mut("base").and_then(|base| base.get_mut("state")) {
            state.entry("record").or_insert(json!(record));
        }
    }
    files::write_json(&file, &ledger, Durability::Synced)
}

fn objects_in<'a>(
    value: &'a mut Value,
    list: &str,
) -> impl Iterator<Item = &'a mut serde_json::Map<String, Value>> + use<'a> {
    value.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

fn move_if_present(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).if_present().map(drop).with_context(|| format!("cannot move {}", from.display()))
}
