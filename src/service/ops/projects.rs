//! Listing every timeline on this machine.

use std::{collections::HashMap, path::PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::{caller::Caller, json};
use crate::{
    engine::history::History,
    model::TimelineId,
    platform::base::error,
    storage::{
        settings::Dirs,
        store::Store,
        timeline::{About, Timeline, Whereabouts},
    },
};

pub struct Request;

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten, serialize_with = "json::project")]
    pub project: PathBuf,
    pub timeline: TimelineId,
    #[serde(serialize_with = "json::lossy")]
    pub store: PathBuf,
    pub exists: bool,
    pub host: String,
    pub snapshots: usize,
    /// The size of its whole store, and of the rescue store beside that.
    pub bytes: u64,
    pub last_snapshot: Option<Timestamp>,
    pub fetched: Option<Timestamp>,
    pub watching: bool,
    #[serde(skip)]
    pub whereabouts: Whereabouts,
}

impl Request {
    /// The most recently used comes first.
    pub fn run(self, caller: &Caller) -> Vec<Row> {
        for error in Store::folders(&caller.dirs).iter().filter_map(|folder| Store::open(folder).err()) {
            caller.audience.warn(&error::describe(&error));
        }
        let (mut rows, mut sizes) = (Vec::new(), HashMap::new());
        for timeline in Timeline::all(&caller.dirs) {
            let (Some(about), Ok(history)) = (timeline.about(), History::of(&timeline)) else { continue };
            rows.push(Row {
                timeline: timeline.id,
                exists: about.exists(),
                whereabouts: about.whereabouts(),
                project: about.project,
                host: about.host,
                snapshots: history.pins().len(),
                bytes: *sizes
                    .entry(timeline.store.folder.clone())
                    .or_insert_with(|| super::status::bytes_of(&timeline.store)),
                last_snapshot: history.newest().map(|newest| newest.time),
                fetched: about.fetched,
                watching: timeline.is_watched(),
                store: timeline.store.git_dir,
            });
        }
        rows.sort_by_key(|row| std::cmp::Reverse(row.last_snapshot));
        rows
    }
}

/// What each timeline is of, by path. This reads no snapshot.
pub fn directories(dirs: &Dirs) -> Vec<(TimelineId, About)> {
    let mut all: Vec<_> = Timeline::all(dirs).iter().filter_map(|it| Some((it.id, it.about()?))).collect();
    all.sort_by(|a, b| a.1.project.cmp(&b.1.project));
    all
}
