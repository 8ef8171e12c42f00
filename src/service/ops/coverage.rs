//! What the rescue store covers, and what nothing does.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

use super::json;
use crate::{
    engine::loss::{How, Unsaved},
    model::{RepoPath, RepoPathBuf},
    platform::sys::stamp::Stamp,
    scan::{
        project::Project,
        rescue::{Backing, Gap, Rescue},
    },
    storage::timeline::Timeline,
};

#[derive(Default, Serialize)]
pub struct Coverage {
    pub enabled: bool,
    /// How many precious files have a copy.
    pub files: usize,
    /// How many are too large for one, and are saved when they are about to go or have gone.
    pub large_files: usize,
    /// How many of those a watcher holds open.
    pub held_files: usize,
    /// How many repositories could be brought back.
    pub repositories: usize,
    pub bytes: u64,
    pub budget: u64,
    pub uncovered: Vec<Uncovered>,
    #[serde(skip)]
    covered: HashSet<RepoPathBuf>,
}

#[derive(Serialize)]
pub struct Uncovered {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: RepoPathBuf,
    pub reason: &'static str,
    pub detail: &'static str,
}

impl Coverage {
    /// As of the last look, less what has gone since.
    pub fn of(project: &Project, timeline: Option<&Timeline>, held_files: usize) -> Result<Self> {
        let settings = project.settings();
        let mut coverage = Self {
            enabled: settings.rescue,
            held_files,
            budget: settings.retention.rescue_max_bytes,
            ..Self::default()
        };
        let Some(timeline) = timeline.filter(|_| settings.rescue) else { return Ok(coverage) };
        let rescue = Rescue::of(timeline);
        coverage.bytes = rescue.vault.usage();
        for (path, kept) in rescue.catalogue()?.into_iter().filter(|(path, _)| !path.is_outside()) {
            let Some(stamp) = Stamp::of_entry(&path.on_disk(&project.root)) else { continue };
            match kept.backing {
                Backing::Folder => {}
                Backing::Parked => coverage.large_files += 1,
                Backing::Stored(_) | Backing::Encrypted(_) | Backing::InGit(_) | Backing::Missing(Gap::Filtered) => {
                    coverage.files += 1
                }
                Backing::Missing(gap) => coverage.add_uncovered(Unsaved::of_version(&path, How::Deleted, &kept, gap)),
            }
            if kept.is_like(stamp) {
                coverage.covered.insert(path);
            }
        }
        for state in rescue.notes()?.repositories.into_iter().filter(|_| !timeline.store.is_guest()) {
            match state.gap {
                None => coverage.repositories += 1,
                gap => coverage.add_uncovered(Unsaved {
                    path: state.place.top.join(".git"),
                    how: How::Deleted,
                    reason: None,
                    gap,
                }),
            }
        }
        Ok(coverage)
    }

    /// Whether it has a copy of the file at `path`, or says why not.
    pub fn accounts_for(&self, path: &RepoPath) -> bool {
        self.covered.contains(path)
    }

    fn add_uncovered(&mut self, unsaved: Unsaved) {
        self.uncovered.push(Uncovered {
            reason: unsaved.reason_name(),
            detail: unsaved.explanation(),
            path: unsaved.path,
        });
    }
}
