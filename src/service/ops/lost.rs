//! Listing lost work.

use std::{collections::HashSet, path::PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{
    caller::Caller,
    elsewhere::{LossElsewhere, Reach, RemovedWorktree, check_store_survives, losses_elsewhere, removed_worktrees},
    json,
    offers::Offered,
    round_trip::mention_unfinished,
};
use crate::{
    engine::{
        history::History,
        loss::{How, ItemKind, Loss, Losses, LostItem},
    },
    model::{Location, Oid},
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
    pub with_offers: bool,
}

/// In JSON, the files of all losses in one list.
pub struct Reply {
    /// Newest first, and tidy-ups last.
    pub losses: Vec<Loss>,
    /// How many tidy-ups there are that are not listed.
    pub tidy_ups: usize,
    /// What calls from here lost in other projects.
    pub elsewhere: Vec<LossElsewhere>,
    /// What else may be missed.
    pub offered: Offered,
    /// How many steps were too damaged to say what they lost.
    pub unjudged_steps: usize,
    pub has_snapshots: bool,
    pub removed_worktrees: Vec<RemovedWorktree>,
    pub project: Project,
    all: bool,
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
        let is_own = self.timeline.is_none();
        let is_unfiltered = is_own && selection.is_everything() && self.since.is_none();
        let since = losses.first().map_or(0, Loss::newest_sequence);
        let offers = (self.with_offers && is_unfiltered && history.newest().is_some())
            .then(|| all.offers(&losses, since))
            .transpose()?;
        let mut elsewhere = if is_own && selection.is_everything() {
            losses_elsewhere(&project, Reach::Everywhere)
        } else {
            Vec::new()
        };
        elsewhere.retain(|it| self.since.is_none_or(|since| it.time >= since));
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
            elsewhere,
            offered: Offered::of(offers, &project),
            unjudged_steps: all.unjudged(),
            has_snapshots: !history.pins().is_empty(),
            removed_worktrees: if is_own { removed_worktrees(&project, &history.store) } else { Vec::new() },
            all: self.all,
            project,
        })
    }
}

/// The timeline, with the disk as one more step if it is the project's own.
pub(super) fn with_disk(caller: &Caller, project: &Project, timeline: Option<&str>) -> Result<History> {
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
        let others = self.elsewhere.iter().map(|it| (&it.loss, &it.project));
        for (loss, project) in self.losses.iter().map(|loss| (loss, &self.project)).chain(others) {
            let place = |item: &LostItem| item.at.seen_from(&project.root, &self.project.root);
            // Unless all is asked for, a path comes once, in the version that was lost last.
            let is_wanted = |item: &&LostItem| self.all || (item.has_copy() && seen.insert(place(item)));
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
                path: place(item),
            }));
        }
        rows.serialize(serializer)
    }
}
