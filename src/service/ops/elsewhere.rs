//! Losses that a project's own timeline knows nothing of.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::json;
use crate::{
    engine::{
        history::History,
        loss::{Loss, Losses},
    },
    platform::base::{error::problem, files},
    scan::project::Project,
    storage::{
        git::Repository,
        settings::StoreKind,
        store::Store,
        timeline::{About, Timeline, Whereabouts},
    },
};

/// A worktree of this repository that is gone, and of which work is lost.
#[derive(Serialize)]
pub struct RemovedWorktree {
    #[serde(serialize_with = "json::lossy")]
    pub project: PathBuf,
    pub lost_files: usize,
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
