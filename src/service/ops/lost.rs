//! Listing lost work, and dismissing it.

use std::{collections::HashSet, path::PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{
    caller::Caller,
    elsewhere::{RemovedWorktree, check_store_survives, removed_worktrees},
    json,
    round_trip::mention_unfinished,
};
use crate::{
    engine::{
        history::History,
        loss::{self, How, ItemKind, Loss, Losses, LostItem, find_loss},
    },
    model::{Location, Oid, Snapshot},
    platform::base::error::problem,
    scan::project::Project,
    service::daemon,
};

pub struct Request {
    pub timeline: Option<String>,
    pub paths: Vec<PathBuf>,
    pub since: Option<Timestamp>,
    /// Dismissed losses too, and in JSON what cannot be recovered.
    pub all: bool,
    /// Tidy-ups are listed, and not only counted.
    pub with_tidy_ups: bool,
}

pub struct Dismiss {
    pub id: String,
}

/// In JSON, the files of all losses in one list.
pub struct Reply {
    /// Newest first, and tidy-ups last.
    pub losses: Vec<Loss>,
    /// How many tidy-ups there are that are not listed.
    pub tidy_ups: usize,
    /// With no loss to show, the newest step that removed much.
    pub large_removal: Option<Snapshot>,
    /// How many steps were too damaged to say what they lost.
    pub unjudged_steps: usize,
    pub has_snapshots: bool,
    pub removed_worktrees: Vec<RemovedWorktree>,
    pub project: Project,
    all: bool,
}

#[derive(Serialize)]
pub struct Dismissed {
    pub dismissed: Oid,
    pub files: usize,
}

#[derive(Serialize)]
struct FileFields {
    #[serde(flatten, serialize_with = "json::path")]
    path: Location,
    /// The snapshot that holds it.
    id: Option<Oid>,
    time: Timestamp,
    how: How,
    step: Option<Oid>,
    tidied: bool,
    recoverable: bool,
    dismissed: bool,
    reason: Option<&'static str>,
    kind: ItemKind,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        let history = with_disk(caller, &project, self.timeline.as_deref())?;
        let selection = caller.selection(&project, &self.paths)?;
        caller.mention_predecessor(&project, history.timeline.as_ref());

        mention_unfinished(caller, &history);
        let mut all = Losses::of(&history)?;
        let mut losses = all.outstanding()?;
        let large_removal = all.last_large_removal().filter(|_| losses.is_empty()).cloned();
        let is_own = self.timeline.is_none();
        if losses.is_empty() && is_own {
            check_store_survives(&project)?;
        }
        let lists_tidy_ups = self.all || self.with_tidy_ups || !selection.is_everything();
        if lists_tidy_ups {
            for loss in all.quiet() {
                losses.extend(Some(loss?).filter(|loss| self.all || !loss.is_dismissed));
            }
        }
        losses.retain(|loss| self.since.is_none_or(|since| loss.time >= since) && loss.touches(&selection));
        losses.iter_mut().for_each(|loss| loss.narrow_to(&selection));
        Ok(Reply {
            losses,
            tidy_ups: if lists_tidy_ups { 0 } else { all.count_tidy_ups() },
            large_removal,
            unjudged_steps: all.unjudged(),
            has_snapshots: !history.pins().is_empty(),
            removed_worktrees: if is_own { removed_worktrees(&project, &history.store) } else { Vec::new() },
            all: self.all,
            project,
        })
    }
}

impl Dismiss {
    pub fn run(self, caller: &Caller) -> Result<Dismissed> {
        let history = with_disk(caller, &caller.project(), None)?;
        let (id, mut all) = (history.resolve(&self.id)?.id, Losses::of(&history)?);
        let outstanding = all.outstanding()?;
        let loss = find_loss(&mut all, outstanding, id)?;
        let (Some(timeline), Some(dismissed)) = (&history.timeline, loss.id) else {
            return Err(problem("that loss has not been recorded yet", "run `wipsnap snapshot`, then `wipsnap lost`"));
        };
        loss::dismiss(timeline, &loss)?;
        Ok(Dismissed { dismissed, files: loss.count() })
    }
}

/// The timeline, with the disk as one more step if it is the project's own.
fn with_disk(caller: &Caller, project: &Project, timeline: Option<&str>) -> Result<History> {
    let mut history = caller.history(project, timeline)?;
    if history.newest().is_some() && timeline.is_none() {
        daemon::secure_held_files(project);
        history.add_disk(project, &*caller.audience)?;
    }
    Ok(history)
}

impl Serialize for Reply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut rows, mut seen) = (Vec::new(), HashSet::new());
        for loss in &self.losses {
            // Unless all is asked for, a path comes once, in the version that was lost last.
            let is_wanted = |item: &&LostItem| self.all || (item.has_copy() && seen.insert(item.at.clone()));
            rows.extend(loss.listed().into_iter().filter(is_wanted).map(|item| FileFields {
                id: item.holder_id(),
                time: loss.time,
                how: item.how,
                step: loss.id,
                tidied: loss.is_tidy,
                recoverable: item.has_copy(),
                dismissed: loss.is_dismissed,
                reason: item.as_no_copy().map(|it| it.class()),
                kind: item.kind(),
                path: item.at.clone(),
            }));
        }
        rows.serialize(serializer)
    }
}
