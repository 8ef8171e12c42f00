//! What was asked for, and the goal that it comes to.

use std::{collections::BTreeSet, path::PathBuf};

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
    /// The fingerprint that a dry run gave. Nothing is done unless the plan is still that one.
    pub expected: Option<u64>,
}

/// A request whose ids have been looked up, so that no later snapshot can shift what it means.
pub enum Resolved {
    Restore { target: Box<Snapshot>, selection: Selection, exact: bool, with_losses: bool },
    Index { target: Box<Snapshot>, selection: Selection },
    Undo { steps: Vec<Snapshot>, undoing: Undoing },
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
        Request::Undo(undoing) => Resolved::Undo { steps: undoing.steps.resolve(history)?, undoing },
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

/// `disk` is the project's present state, if it was looked at. `held` is the state of the directory that will
/// be written to.
pub fn goal_for(
    request: &Resolved,
    history: &mut History,
    project: &Project,
    disk: Option<State>,
    held: State,
) -> Result<Goal> {
    let mut goal = Goal::default();
    match request {
        Resolved::Restore { target, selection, exact, with_losses } => {
            goal.restore(&history.objects, target, &held, selection, *exact)?;
            if *with_losses {
                if let Some(disk) = disk {
                    history.add_pending(disk, project.repository().as_ref());
                }
                goal.recover_if_recent(history, target, selection)?;
            }
            goal.cover_selection(history, target, selection)?;
        }
        Resolved::Index { .. } => {}
        Resolved::Undo { steps, undoing } => goal = Goal::undoing(history, steps, undoing, &project.root, &held)?,
        Resolved::Visit { target, home, undoes } => {
            goal.visit(&history.objects, target, &held, home)?;
            goal.undoes.clone_from(undoes);
        }
        Resolved::Recover(wanted) => {
            history.add_pending(held, project.repository().as_ref());
            goal.recover(history, &held, wanted)?;
            goal.conclusion.is_selective = !wanted.selection.is_everything();
        }
    }
    if let Some(rescue) = history.rescue() {
        goal.unstage(project, history, &rescue, &held)?;
        goal.complete_databases(&rescue, &project.root)?;
    }
    if matches!(request, Resolved::Recover(_)) {
        let paths = goal
            .edits
            .keys()
            .chain(goal.revivals.keys())
            .cloned()
            .chain(goal.in_git.iter().map(|(place, it)| it.path(place)));
        goal.subject =
            format!("Recover {}", text::first_and_more(BTreeSet::from_iter(paths).iter()).unwrap_or_default());
    }
    Ok(goal)
}
