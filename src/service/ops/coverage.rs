//! What the rescue store covers, and what nothing does.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

use super::json;
use crate::{
    engine::history::{Contents, last_scanned},
    model::{Location, NoCopy, NoCopyReason, RepoPath, Selection, SkipReason},
    platform::sys::stamp::Stamp,
    scan::{project::Project, rescue::MAX_BACKUP_BYTES},
    storage::timeline::Timeline,
};

#[derive(Default, Serialize)]
pub struct Coverage {
    pub enabled: bool,
    /// How many precious files have a copy.
    pub files: usize,
    /// How many large ones have none, and are saved when they are about to go or have gone.
    pub large_files: usize,
    /// How many of those a watcher holds open.
    pub held_files: usize,
    /// How many repositories could be brought back.
    pub repositories: usize,
    pub bytes: u64,
    pub budget: u64,
    pub uncovered: Vec<Uncovered>,
    #[serde(skip)]
    covered: HashSet<Location>,
}

#[derive(Serialize)]
pub struct Uncovered {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: Location,
    pub reason: &'static str,
    pub detail: &'static str,
}

impl Coverage {
    /// As of the last scan, less what has gone since.
    pub fn of(project: &Project, timeline: Option<&Timeline>, held_files: usize) -> Result<Self> {
        let settings = project.settings();
        let mut coverage = Self {
            enabled: settings.rescue,
            held_files,
            budget: settings.retention.rescue_max_bytes,
            ..Self::default()
        };
        let Some(timeline) = timeline.filter(|_| settings.rescue) else { return Ok(coverage) };
        let contents = Contents::of(&timeline.store);
        coverage.bytes = contents.saved.chunks.count_usage();
        let state = last_scanned(timeline)?;
        for (at, content) in
            contents.all_in(&state, &Selection::default())?.into_iter().filter(|(at, _)| !at.is_outside())
        {
            let Some(stamp) = Stamp::of_entry(&at.on_disk(&project.root)?) else { continue };
            match contents.check(&content) {
                Ok(()) | Err(NoCopyReason::Filtered) => coverage.files += usize::from(!content.is_folder()),
                Err(NoCopyReason::Large | NoCopyReason::MovedBack) => {
                    coverage.large_files += 1;
                    let detail = if stamp.size > MAX_BACKUP_BYTES {
                        "it is over 1 GB, so it gets no copy until it is about to go"
                    } else {
                        "it gets a copy once it rests, within half of rescue_max_mb"
                    };
                    coverage.uncovered.push(Uncovered {
                        path: at.clone(),
                        reason: SkipReason::TooLarge.name(),
                        detail,
                    });
                }
                Err(why) => coverage.add_uncovered(NoCopy::of(&at, &content, why)),
            }
            let is_as_recorded = |then: Stamp| (then.size, then.mtime) == (stamp.size, stamp.mtime);
            if content.file().map_or(stamp.is_dir(), |version| version.stamp().is_some_and(is_as_recorded)) {
                coverage.covered.insert(at);
            }
        }
        for path in contents.over_budget(&state)?.into_iter().filter(|at| !at.is_outside()) {
            let detail = "it is likely to be a tool's output, and is past the size or the number of entries that is kept of those";
            coverage.uncovered.push(Uncovered { path, reason: SkipReason::Ignored.name(), detail });
        }
        for repository in contents.repositories(&state)?.into_iter().filter(|_| !timeline.store.is_guest()) {
            match repository.gap {
                None => coverage.repositories += 1,
                Some(why) => coverage.add_uncovered(NoCopy { at: repository.place.dot_git(), skip_reason: None, why }),
            }
        }
        Ok(coverage)
    }

    /// Whether it has a copy of the file at `path`, or says why not.
    pub fn accounts_for(&self, path: &RepoPath) -> bool {
        self.covered.contains(&path.into())
    }

    fn add_uncovered(&mut self, missing: NoCopy) {
        self.uncovered.push(Uncovered { reason: missing.class(), detail: missing.why.explanation(), path: missing.at });
    }
}
