//! Removing snapshots.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::Result;
use serde::Serialize;

use super::{caller::Caller, snapshot};
use crate::{
    engine::{
        history::History,
        maintain::prune::{Choice, Chore, Overrun, Reason, Run, apply_retention, prune_timeline},
    },
    model::{Checkpoint, Location, Oid, Selection, Trigger},
    platform::{
        base::error::problem,
        sys::{
            descriptors::{self, Inherited},
            resources,
        },
    },
    scan::project::Project,
    storage::{settings::Dirs, timeline::Timeline},
};

/// With neither `keep` nor `paths`, this applies retention in every store.
pub struct Request {
    pub keep: Option<u64>,
    /// With `keep`: only this unit's checkpoints.
    pub unit: Option<String>,
    pub paths: Vec<PathBuf>,
    pub dry_run: bool,
    pub drop_lost_work: bool,
}

#[derive(Serialize)]
pub struct Reply {
    pub deleted: Vec<Oid>,
    pub kept: usize,
    pub bytes_freed: u64,
    pub dismissed_copies: usize,
    pub kept_because: BTreeMap<Reason, usize>,
    #[serde(skip)]
    pub is_of_all_projects: bool,
    #[serde(skip)]
    pub dismissed_paths: BTreeSet<Location>,
    #[serde(skip)]
    pub deleted_checkpoints: Vec<Checkpoint>,
    /// How many snapshots beyond `keep` stayed for the sake of lost work.
    #[serde(skip)]
    pub spared: usize,
    /// One message for each store that could not be pruned.
    #[serde(skip)]
    pub problems: Vec<String>,
    #[serde(skip)]
    pub overruns: Vec<Overrun>,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project_with_sound_settings()?;
        let erased = caller.selection(&project, &self.paths)?;
        let choice = match (self.keep, self.unit) {
            (Some(count), Some(unit)) => Some(Choice::Unit { unit, count }),
            (Some(count), None) => Some(Choice::AllButNewest { count }),
            (None, _) if erased.is_everything() => None,
            (None, _) => Some(Choice::Holding { paths: erased.clone() }),
        };
        let report = match &choice {
            None => {
                let run = if self.dry_run { Run::Dry } else { Run::Requested };
                // A store that cannot be read is reported with the others.
                apply_retention(&caller.dirs, run, project.find_timeline().unwrap_or_default().as_ref())
            }
            Some(choice) => {
                let none = || problem("this project has no snapshots", "`wipsnap projects` lists those that have some");
                prune_timeline(
                    &project,
                    &project.find_timeline()?.ok_or_else(none)?,
                    choice,
                    self.drop_lost_work,
                    self.dry_run,
                )?
            }
        };
        if matches!(choice, Some(Choice::Holding { .. })) && !self.dry_run && !report.deleted.is_empty() {
            protect_the_rest(caller, &project, &erased)?;
        }

        let mut kept_because = BTreeMap::new();
        report.kept.iter().for_each(|(_, reason)| *kept_because.entry(*reason).or_default() += 1);
        let within_count = match &choice {
            Some(Choice::AllButNewest { count, .. }) => *count as usize,
            Some(Choice::Unit { .. }) => 0,
            _ => usize::MAX,
        };
        let beyond_count = report.kept.iter().skip(within_count);
        Ok(Reply {
            spared: beyond_count.filter(|(_, reason)| *reason == Reason::LostWork).count(),
            is_of_all_projects: choice.is_none(),
            deleted: report.deleted,
            kept: report.kept.len(),
            bytes_freed: report.bytes_freed,
            dismissed_copies: report.dismissed_copies.len(),
            dismissed_paths: report.dismissed_copies.iter().map(|path| Location::of(&project.root, path)).collect(),
            kept_because,
            deleted_checkpoints: report.deleted_checkpoints,
            problems: report.problems,
            overruns: report.overruns,
        })
    }
}

/// Does `chore` in a process that was started for it, and that nobody waits for.
pub fn run_in_background(dirs: &Dirs, chore: Chore) {
    descriptors::close_inherited(Inherited::Streams);
    resources::yield_to_other_processes();
    apply_retention(dirs, Run::Background(chore), None);
}

/// The newest snapshot may have gone too, so take another, unless that would store the secret again.
fn protect_the_rest(caller: &Caller, project: &Project, erased: &Selection) -> Result<()> {
    let mut history = History::of_project(project)?;
    if history.store.is_guest() {
        caller.audience.note("the bytes stay in this repository until `git gc --prune=now`");
    }
    if project.settings().remote.is_some() {
        caller.audience.warn("the remote keeps those snapshots until you run `wipsnap push`");
    }
    if Timeline::all_in(&history.store)?.len() > 1 {
        caller
            .audience
            .note("the repository's other worktrees have timelines of their own; prune each that had the file");
    }
    let disk = history.add_disk(project, &*caller.audience)?;
    if history.contents.all_in(&disk, erased)?.iter().any(|(_, content)| content.is_captured()) {
        caller.audience.warn(
            "that path is still on disk, and the next snapshot will hold it again: add it to the `secrets` setting, \
             then run `wipsnap snapshot`",
        );
    } else if project.root.is_dir() {
        snapshot::record(caller, project, &Trigger::Idle)?;
    }
    Ok(())
}
