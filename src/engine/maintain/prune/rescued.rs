//! Retention in the rescue store.
//!
//! A copy stays for as long as a snapshot names it. A store that is nearly full gives up the copies of the oldest
//! snapshots sooner, so that there is room for what is about to be destroyed. What is still lost goes last, and only
//! once it is past `keep_days`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

use super::grace::Notices;
use crate::{
    engine::maintain::{delete::Deleter, named::GivenUp},
    model::{GitState, Oid},
    platform::base::{
        clock,
        files::{self, Durability},
        fingerprint,
    },
    scan::rescue::is_current,
    storage::{
        saved::{ChunkStore, Present, SavedReader},
        store::{Grounds, Store},
        timeline::{About, Timeline},
    },
};

/// The shares of `rescue_max_mb`, in percent, at which copies begin to give way, and at which they stop.
const CROWDED: u64 = 90;
const ROOMY: u64 = 75;
/// Copies give way in so many portions, after each of which the space is counted.
const PORTIONS: usize = 8;

/// What one timeline has in the rescue store, and the policy for it.
pub struct Holdings {
    pub timeline: Timeline,
    pub budget: u64,
    pub keep: SignedDuration,
    /// The snapshots whose copies may give way.
    pub yielding: Vec<Yielding>,
    pub has_lost_objects: bool,
}

/// A snapshot whose copies may give way. Those that sort first go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Yielding {
    pub holds_lost_work: bool,
    pub time: Timestamp,
    pub id: Oid,
}

pub fn is_crowded(chunks: &ChunkStore, budget: u64) -> bool {
    chunks.usage() > budget / 100 * CROWDED
}

/// Applies the policy to the rescue store of `store`, and returns how many bytes that freed.
pub fn retain(store: &Store, deleter: &Deleter, all: &[Holdings]) -> Result<u64> {
    let reader = SavedReader::new(ChunkStore::beside(store));
    let chunks = &reader.chunks;
    if !chunks.dir.is_dir() {
        return Ok(0);
    }
    let (before, budget) = (chunks.count_usage(), all.iter().map(|it| it.budget).max().unwrap_or(u64::MAX));
    // Worktrees share a mirror.
    let may_trim_mirrors = !all.iter().any(|it| it.has_lost_objects);
    for holdings in all {
        let long_gone = holdings.long_departed_objects(&reader)?;
        deleter.delete_rescued(if may_trim_mirrors { &long_gone } else { &[] }, Grounds::Expired)?;
    }
    deleter.collect_rescued(GivenUp::Nothing, Grounds::Superseded)?;
    if is_crowded(chunks, budget) {
        for holdings in all.iter().filter(|_| may_trim_mirrors) {
            deleter.delete_rescued(&departed_objects(&holdings.timeline, &reader)?, Grounds::Budget)?;
        }
        chunks.set_usage(chunks.count_usage());
        make_room(deleter, chunks, all, budget / 100 * ROOMY)?;
    }
    Ok(before.saturating_sub(chunks.usage()))
}

fn make_room(deleter: &Deleter, chunks: &ChunkStore, all: &[Holdings], target: u64) -> Result<()> {
    let mut yielding = Vec::from_iter(all.iter().flat_map(|it| &it.yielding));
    yielding.sort();
    let classes = yielding.chunk_by(|a, b| a.holds_lost_work == b.holds_lost_work);
    let mut given_up = HashSet::new();
    for portion in classes.flat_map(|class| class.chunks(class.len().div_ceil(PORTIONS))) {
        given_up.extend(portion.iter().map(|snapshot| snapshot.id));
        if chunks.usage() <= target || !deleter.collect_rescued(GivenUp::Snapshots(&given_up), Grounds::Budget)? {
            break;
        }
    }
    Ok(())
}

impl Holdings {
    /// The departed objects that were found so `keep_days` ago.
    fn long_departed_objects(&self, reader: &SavedReader) -> Result<Vec<PathBuf>> {
        let file = self.timeline.state("departed");
        let before: Notices = files::read_json(&file).unwrap_or_default();
        let (mut departed, mut notices) = (departed_objects(&self.timeline, reader)?, before.clone());
        let long_gone = notices.confirm_after(self.keep, departed.iter().map(fingerprint).collect(), clock::now());
        if notices != before {
            files::write_json(&file, &notices, Durability::Cached)?;
        }
        departed.retain(|object| long_gone.contains(&fingerprint(object)));
        Ok(departed)
    }
}

fn repositories_of(timeline: &Timeline, reader: &SavedReader) -> Result<Vec<GitState>> {
    Present::of(timeline)?.record.map_or(Ok(Vec::new()), |record| reader.repositories(record))
}

/// The object folders that fill `mirror`. Each worktree has its own repository for a submodule.
fn users_of(mirror: &Path, store: &Store, reader: &SavedReader) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for timeline in Timeline::all_in(store)? {
        let root = timeline.about().context("a timeline does not say where its project is")?.project;
        for state in repositories_of(&timeline, reader)? {
            if reader.chunks.mirror_of(&state.place) == mirror {
                folders.push(state.place.common_dir.on_disk(&root)?.join("objects"));
            }
        }
    }
    Ok(folders)
}

/// The files in mirrors that git has deleted, where the mirror has all that git put in their place.
fn departed_objects(timeline: &Timeline, reader: &SavedReader) -> Result<Vec<PathBuf>> {
    let Some(about) = timeline.about().filter(About::exists) else { return Ok(Vec::new()) };
    let mut departed = Vec::new();
    for state in repositories_of(timeline, reader)? {
        let mirror = reader.chunks.mirror_of(&state.place);
        let objects = state.place.common_dir.on_disk(&about.project)?.join("objects");
        let is_mirrored = |pack: &PathBuf| {
            pack.extension().is_none_or(|it| it != "pack")
                || pack.strip_prefix(&objects).is_ok_and(|it| mirror.join(it).exists())
        };
        let is_whole = state.gap.is_none() && files::children(&objects.join("pack")).iter().all(is_mirrored);
        if is_whole && is_current(&state, &about.project, false) {
            let lacks =
                |objects: &PathBuf, file: &Path| objects.join(file).try_exists().is_ok_and(|is_there| !is_there);
            let sharers = users_of(&mirror, &timeline.store, reader)?;
            let has_gone = |file: &PathBuf| {
                file.strip_prefix(&mirror).is_ok_and(|it| sharers.iter().all(|objects| lacks(objects, it)))
            };
            departed.extend(files::descendants(&mirror).map(ignore::DirEntry::into_path).filter(has_gone));
        }
    }
    Ok(departed)
}
