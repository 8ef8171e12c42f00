//! Retention in the rescue store.
//!
//! A copy stays for as long as a snapshot names it. A store that is nearly full gives up old versions sooner, so that
//! there is room for what is about to be destroyed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::SignedDuration;

use super::grace::Notices;
use crate::{
    engine::{maintain::delete::Deleter, room::Demand},
    model::{GitState, RepoPath, in_git_dir},
    platform::base::{
        clock,
        files::{self, Durability},
        fingerprint,
    },
    scan::rescue::{Shortage, is_current},
    storage::{
        saved::{ChunkStore, Present, SavedReader},
        store::{Grounds, Store},
        timeline::{About, Timeline},
    },
};

/// The shares of `rescue_max_mb`, in percent, at which copies begin to give way, and at which they stop.
const CROWDED: u64 = 90;
const ROOMY: u64 = 75;

/// What one timeline has in the rescue store, and the policy for it.
pub struct Holdings {
    pub timeline: Timeline,
    pub budget: u64,
    pub keep: SignedDuration,

    pub has_lost_objects: bool,
}

pub fn is_crowded(chunks: &ChunkStore, budget: u64) -> bool {
    chunks.usage() > budget / 100 * CROWDED
}

/// Applies the policy to the rescue store of `store`, and returns how many bytes that freed.
pub fn retain(store: &Store, deleter: &Deleter, all: &[Holdings], takes_dismissed: bool) -> Result<u64> {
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
    chunks.set_usage(chunks.count_usage());
    for holdings in all.iter().filter(|_| may_trim_mirrors && is_crowded(chunks, budget)) {
        deleter.delete_rescued(&departed_objects(&holdings.timeline, &reader)?, Grounds::Budget)?;
    }
    let shortage =
        is_crowded(chunks, budget).then(|| Shortage { least: 1, bytes: chunks.usage() - budget / 100 * ROOMY });
    if let Some(collector) = deleter.collector()? {
        collector.meet(Demand { shortage, is_urgent: false, takes_dismissed, max_bytes: budget })?;
    } else if takes_dismissed {
        anyhow::bail!("it is busy, so its copies stay until this is run again");
    }
    Ok(before.saturating_sub(chunks.usage()))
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

/// The git directories that fill `mirror`. Each worktree has its own repository for a submodule.
fn users_of(mirror: &Path, store: &Store, reader: &SavedReader) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for timeline in Timeline::all_in(store)? {
        let root = timeline.about().context("a timeline does not say where its project is")?.project;
        for state in repositories_of(&timeline, reader)? {
            if reader.chunks.mirror_of(&state.place) == mirror {
                folders.push(state.place.common_dir.on_disk(&root)?);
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
            let lacks = |git_dir: &PathBuf, file: &RepoPath| {
                in_git_dir(file).as_listed_in(git_dir).try_exists().is_ok_and(|is_there| !is_there)
            };
            let sharers = users_of(&mirror, &timeline.store, reader)?;
            let has_gone = |file: &PathBuf| {
                RepoPath::within(&mirror, file).is_some_and(|it| sharers.iter().all(|git_dir| lacks(git_dir, &it)))
            };
            departed.extend(files::descendants(&mirror).map(walkdir::DirEntry::into_path).filter(has_gone));
        }
    }
    Ok(departed)
}
