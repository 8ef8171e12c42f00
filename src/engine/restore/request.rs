//! What was asked for, and the goal that it comes to.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{goal::Goal, recover::Wanted, undo::Undoing};
use crate::{
    engine::history::History,
    model::{Kind, Oid, Selection, Snapshot, State},
    platform::base::{error::problem, text},
    scan::project::Project,
    storage::timeline::Timeline,
};

pub enum Request {
    Restore {
        id: String,
        /// The timeline that `id` is looked up on, if not the project's own.
        timeline: Option<Timeline>,
        selection: Selection,
        exact: bool,
    },
    /// Git's index, as it was at a snapshot.
    Index {
        id: String,
        selection: Selection,
    },
    Undo(Undoing),
    Recover(Wanted),
    /// The files as `target` has them, on a round trip that began at `home`.
    Visit {
        target: Box<Snapshot>,
        home: State,
        /// The visits that this one ends.
        undoes: Vec<Oid>,
    },
}

#[derive(Default)]
pub struct Options {
    pub dry_run: bool,
    /// Move files that are in the way, and that no snapshot holds, to the trash.
    pub force: bool,
    /// Write to this directory, and leave the project alone.
    pub to: Option<PathBuf>,
    /// `to` is a new worktree of the project, and so gets its secrets too.
    pub is_worktree: bool,
    /// The fingerprint that a dry run gave. Nothing is done unless the plan is still that one.
    pub expected: Option<u64>,
}

/// A request whose ids have been looked up, so that no later snapshot can shift what it means.
pub enum Resolved {
    Restore { target: Box<Snapshot>, selection: Selection, exact: bool, with_losses: bool },
    Index { target: Box<Snapshot>, selection: Selection },
    Undo { steps: Vec<Snapshot>, undone: Vec<Snapshot>, undoing: Undoing },
    Recover(Wanted),
    Visit { target: Box<Snapshot>, home: State, undoes: Vec<Oid> },
}

pub fn resolve(request: Request, history: &History) -> Result<Resolved> {
    Ok(match request {
        Request::Restore { id, timeline, selection, exact } => {
            let target = Box::new(history.resolve(&id)?);
            Resolved::Restore {
                with_losses: id == "latest" && timeline.is_none() && target.kind() != Kind::Foreign,
                target,
                selection,
                exact,
            }
        }
        Request::Index { id, selection } => Resolved::Index { target: Box::new(history.resolve(&id)?), selection },
        Request::Undo(undoing) => {
            let steps = undoing.steps.resolve(history)?;
            Resolved::Undo { undone: undoing.steps.undone_besides(&steps, history), steps, undoing }
        }
        Request::Visit { target, home, undoes } => Resolved::Visit { target, home, undoes },
        Request::Recover(_) if history.pins().is_empty() => {
            return Err(problem(
                "this project has no snapshots to recover from",
                "`wipsnap projects` lists the projects that have some",
            ));
        }
        Request::Recover(wanted) => Resolved::Recover(wanted),
    })
}

/// The goal of `request` in the directory at `root`, of which `disk` is recorded.
pub fn goal_for<'a>(
    request: &Resolved,
    history: &'a History,
    project: &Project,
    root: &'a Path,
    disk: State,
) -> Result<Goal<'a>> {
    let mut goal = Goal::new(history, root, disk);
    match request {
        Resolved::Restore { target, selection, exact, with_losses } => {
            goal.restore(target, selection, *exact)?;
            if *with_losses {
                goal.recover_if_recent(target, selection)?;
            }
            goal.check_named_paths(target, selection)?;
        }
        Resolved::Index { .. } => {}
        Resolved::Undo { steps, undone, undoing } => goal.undo(steps, undone, undoing)?,
        Resolved::Visit { target, home, undoes } => {
            goal.visit(target, home)?;
            goal.undoes.clone_from(undoes);
        }
        Resolved::Recover(wanted) => goal.recover(wanted)?,
    }
    goal.unstage(project)?;
    // A round trip leaves data alone, and so the logs of the databases that it visits.
    if !matches!(request, Resolved::Visit { .. }) {
        goal.complete_databases()?;
    }
    if matches!(request, Resolved::Recover(_)) {
        let places = BTreeSet::from_iter(goal.wishes().filter(|(_, wish)| !wish.content.is_folder()).map(|(at, _)| at));
        goal.subject = format!("Recover {}", text::first_and_more(places.into_iter()).unwrap_or_default());
    }
    Ok(goal)
}
