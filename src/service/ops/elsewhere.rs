//! Losses that a project's own timeline knows nothing of.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::json;
use crate::{
    engine::{
        history::History,
        loss::{Loss, Losses},
    },
    model::{CallId, SessionId},
    platform::base::{error::problem, files},
    scan::{capture::Unobserved, project::Project},
    storage::{
        git::Repository,
        settings::StoreKind,
        store::Store,
        timeline::{About, Timeline, Visit, Whereabouts},
    },
};

/// A worktree of this repository that is gone, and of which work is lost.
#[derive(Serialize)]
pub struct RemovedWorktree {
    #[serde(serialize_with = "json::lossy")]
    pub project: PathBuf,
    pub lost_files: usize,
}

/// What a call that ran in one project lost in another.
pub struct LossElsewhere {
    pub project: Project,
    pub loss: Loss,
    /// Its session, and its id.
    pub call: (SessionId, Option<CallId>),
    pub time: Timestamp,
    /// The project was a worktree of the same repository, and is gone.
    pub is_removal: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Everywhere,
    RemovedWorktrees,
}

/// Newest first. A project that cannot be read has its own `status` to say so.
pub fn losses_elsewhere(project: &Project, reach: Reach) -> Vec<LossElsewhere> {
    let Ok(Some(own)) = project.find_timeline() else { return Vec::new() };
    let mut by_project = BTreeMap::<_, Vec<_>>::new();
    own.visits().into_iter().for_each(|visit| by_project.entry(visit.project.clone()).or_default().push(visit));
    by_project.retain(|root, _| reach == Reach::Everywhere || !root.exists());
    let of_project =
        |(root, visits): (PathBuf, Vec<Visit>)| losses_in(Project::at(&project.dirs, &root), &visits, &own.store);
    let mut losses = Vec::from_iter(by_project.into_iter().flat_map(of_project).flatten());
    losses.sort_by_key(|it| std::cmp::Reverse(it.time));
    losses
}

fn losses_in(other: Project, visits: &[Visit], own_store: &Store) -> Result<Vec<LossElsewhere>> {
    let (mut history, is_removal) = (History::of_project(&other)?, !other.root.exists());
    if is_removal {
        // Any other project that a call removes is saved as files outside the one where it ran.
        if history.store.folder != own_store.folder {
            return Ok(Vec::new());
        }
        history.add_removal()?;
    } else if visits.iter().any(|it| it.removes) || !Losses::of(&history)?.outstanding()?.is_empty() {
        // It may have come back, or been made anew, since that project's last snapshot.
        history.add_disk(&other, &Unobserved)?;
    }
    let call_of = |visit: &Visit| ((visit.session.clone(), visit.call.clone()), visit.time);
    // A removal is recorded only once the folder is there again, as the first step after its visit.
    let removal_of = |loss: &Loss| {
        let first = loss.steps.last().map_or(u64::MAX, |step| step.sequence);
        let before = history.at(history.position_from(first).checked_sub(1)?)?;
        // A call that only might have removed it has a step of its own there.
        let is_a_calls = loss.made_by.is_some() && history.numbered(first).is_none_or(|it| !history.was_remade_in(it));
        visits.iter().rfind(|it| it.removes && !is_a_calls && (before.time..=loss.time).contains(&it.time))
    };
    let of_a_visit = |(rank, mut loss): (usize, Loss)| {
        let (call, time) = match &loss.made_by {
            _ if is_removal => visits.last().filter(|_| rank == 0).map(call_of)?,
            _ if let Some(visit) = removal_of(&loss) => {
                loss.call = Some("the removal of this worktree".to_owned());
                call_of(visit)
            }
            Some(call) if visits.iter().any(|it| it.session == call.author.session) => {
                ((call.author.session.clone(), call.id.clone()), loss.time)
            }
            _ => return None,
        };
        loss.time = time;
        Some(LossElsewhere { project: other.clone(), loss, call, time, is_removal })
    };
    Ok(Losses::of(&history)?.outstanding()?.into_iter().enumerate().filter_map(of_a_visit).collect())
}

/// The one that was used last comes first.
pub fn removed_worktrees(project: &Project, store: &Store) -> Vec<RemovedWorktree> {
    if files::children(&store.own("timelines")).len() < 2 && project.has_timeline() {
        return Vec::new();
    }
    let with_lost_work = |timeline: Timeline| {
        let is_removed = |about: &About| about.whereabouts() == Whereabouts::Gone && about.project != project.root;
        let about = timeline.about().filter(is_removed)?;
        let mut history = History::of(&timeline).ok()?;
        history.add_removal().ok()?;
        let lost_files = Losses::of(&history).ok()?.outstanding().ok()?.iter().map(Loss::count).sum();
        (lost_files > 0).then_some(RemovedWorktree { project: about.project, lost_files })
    };
    let mut timelines = Timeline::all_in(store).unwrap_or_default();
    timelines.sort_by_cached_key(|timeline| std::cmp::Reverse(timeline.last_used()));
    timelines.into_iter().filter_map(with_lost_work).collect()
}

/// Fails if the project's snapshots were kept in a `.git` that is gone, so that nothing can be said of losses.
pub fn check_store_survives(project: &Project) -> Result<()> {
    if project.settings().store != StoreKind::Repo || project.repository().is_some() {
        return Ok(());
    }
    let former = Repository::with_git_dir(project.root.join(".git"));
    let store = Store::for_project(&project.dirs, &project.root, Some(&former), StoreKind::Repo);
    if !store.is_ok_and(|store| store.folder.exists()) {
        return Ok(());
    }
    Err(problem(
        "this project's snapshots were in its .git and went with it, so what was lost cannot be told or brought back",
        "`wipsnap fetch` has what was pushed; with store = \"shadow\", snapshots survive a deleted .git",
    ))
}
