//! Choosing the steps to take back.

use std::collections::HashSet;

use anyhow::Result;

use super::repository::{Mender, taken_from_git};
use crate::{
    engine::history::{History, StepSet, Undone},
    model::{Change, Content, Conversation, Kind, Selection, Snapshot},
    platform::base::{error::problem, text},
};

#[derive(Clone)]
pub enum Steps {
    /// The newest that still stands.
    Next,
    One(String),
    Set(StepSet),
    /// Those with these sequence numbers, newest first.
    Numbered(Vec<u64>),
    /// All that still stands of a conversation, from the prompt with this number on.
    From(Box<Conversation>, usize),
}

impl Steps {
    /// Newest first.
    pub fn resolve(&self, history: &History) -> Result<Vec<Snapshot>> {
        match self {
            Self::Next => Ok(vec![next_step(history)?]),
            Self::One(id) => Ok(vec![check_undoable(history.resolve(id)?, history)?]),
            Self::Set(set) => some_standing(history, history.steps_of(set)?),
            Self::Numbered(all) => some_standing(history, all.iter().filter_map(|it| history.numbered(*it)).collect()),
            Self::From(conversation, number) => Ok(standing(history, history.steps_from(conversation, *number))),
        }
    }

    /// The steps that a rewind goes back over although they are not `standing`.
    pub fn undone_besides(&self, standing: &[Snapshot], history: &History) -> Vec<Snapshot> {
        let Self::From(conversation, number) = self else { return Vec::new() };
        let standing = HashSet::<_>::from_iter(standing.iter().map(|step| step.id));
        history
            .steps_from(conversation, *number)
            .into_iter()
            .filter(|step| !standing.contains(&step.id))
            .cloned()
            .collect()
    }
}

/// The step that a bare `undo` takes back.
fn next_step(history: &History) -> Result<Snapshot> {
    let mut undone = Undone::default();
    for step in history.rows(false).map(|row| row.snapshot) {
        let is_passed_over = matches!(step.kind(), Kind::Baseline | Kind::PreRestore | Kind::Foreign)
            || step.is_quiet
            || step.restoration().is_some_and(|it| !it.is_rewind && it.undoes.len() + it.undoes_in_part.len() > 0);
        if !undone.stands(step) || is_passed_over {
            continue;
        }
        let mut changes = history.contents.own_changes_of(step, &Selection::default())?;
        changes.retain(|change| is_reversible(change) && (change.is_of_file() || change.before.is_folder()));
        if step.kind() != Kind::Restore && changes.is_empty() && !git_still_lacks_something(step, history)? {
            continue;
        }
        if let Some(first) =
            changes.first().filter(|_| changes.iter().all(|it| history.contents.check(&it.before).is_err()))
        {
            return Err(problem(
                format!(
                    "the next step, {} {}, cannot be taken back: there is no copy of {} as it was",
                    step.id.short(),
                    step.subject,
                    first.at
                ),
                "`wipsnap list` shows the steps before it, and `wipsnap undo ID` takes back any of them",
            ));
        }
        if step.is_approximate() {
            let id = step.id.short();
            return Err(problem(
                format!(
                    "the next step, {id} {}, is approximate: it may hold changes that its agent did not make",
                    step.subject
                ),
                format!("look at it with `wipsnap show {id}`, then take it back with `wipsnap undo {id}`"),
            ));
        }
        return Ok(step.clone());
    }
    Err(problem(
        "there is nothing to undo",
        "`wipsnap list` shows the timeline, and `wipsnap undo ID` takes back any step",
    ))
}

fn git_still_lacks_something(step: &Snapshot, history: &History) -> Result<bool> {
    let Some(about) = history.about() else { return Ok(false) };
    let mender = Mender { history, root: &about.project };
    Ok(taken_from_git(&[step], &Selection::default(), history)?
        .iter()
        .any(|item| !item.is_repository() && mender.plan(item).is_some()))
}

fn some_standing(history: &History, all: Vec<&Snapshot>) -> Result<Vec<Snapshot>> {
    Some(standing(history, all)).filter(|left| !left.is_empty()).ok_or_else(|| {
        problem(
            "all of that has been undone already",
            "to redo it, run `wipsnap undo` with the id of its undo in `wipsnap list`",
        )
    })
}

/// Those of `all` that have not been undone. Both come newest first.
fn standing(history: &History, all: Vec<&Snapshot>) -> Vec<Snapshot> {
    let (mut undone, oldest) = (Undone::default(), all.last().map_or(u64::MAX, |step| step.sequence));
    // An undo that one of these calls ran is among that call's changes, and is taken back with it.
    let is_within_them = |step: &Snapshot| {
        !step.undoes().is_empty()
            && all.iter().any(|call| call.base.sequence < Some(step.sequence) && step.sequence < call.sequence)
    };
    let since = history.newest_first().map(|(_, step)| step).take_while(|step| step.sequence >= oldest);
    let others = since.filter(|step| !is_within_them(step));
    let standing: HashSet<_> = others.filter(|step| undone.stands(step)).map(|step| step.id).collect();
    all.into_iter().filter(|step| standing.contains(&step.id)).cloned().collect()
}

fn check_undoable(step: Snapshot, history: &History) -> Result<Snapshot> {
    if let Some(root) = history.other_worktree_of(&step) {
        let id = step.id.short();
        return Err(problem(
            format!("{id} is a step of another worktree, {}", text::path(&root)),
            format!("`{} undo {id}` takes it back there", text::command_in(&root)),
        ));
    }
    if step.kind() == Kind::Baseline {
        return Err(problem(
            "a baseline is not a step: undoing it would delete the whole project",
            "use `wipsnap restore` to go back to it",
        ));
    }
    Ok(step)
}

/// Whether enough is known of both sides of `change` to take it back.
pub fn is_reversible(change: &Change) -> bool {
    match (&change.before, &change.after) {
        (Content::Unseen(_), _) | (Content::Absent, Content::Unseen(_)) => false,
        (Content::Absent, _) => !change.at.is_outside(),
        (_, Content::Unseen(reason)) => reason.is_some_and(|reason| !reason.is_quiet()),
        _ => true,
    }
}
