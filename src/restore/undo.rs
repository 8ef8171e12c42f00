//! Choosing the steps to take back, and reversing each on top of all that came after.

use std::{collections::HashSet, path::Path};

use anyhow::Result;

use super::{
    disk::{Entry, Root},
    goal::{Goal, Merged},
    report::RefusalReason,
};
use crate::{
    base::{error::problem, text},
    history::{History, StepSet},
    model::{Difference, Kind, Oid, Selection, Slot, Snapshot, State},
    objects::Objects,
    rescue::{Backing, Dropped, GitTurnover, Look, Turnover},
};

/// The steps that are undone right now, given `later` steps from newest to oldest.
#[derive(Default)]
struct Undone(HashSet<Oid>);

impl Undone {
    /// Takes in the next older step, and says whether it still stands.
    fn stands(&mut self, step: &Snapshot) -> bool {
        let stands = !self.0.contains(&step.id);
        if stands {
            self.0.extend(step.undoes());
        }
        stands
    }
}

/// The step that a bare `undo` takes back.
pub fn next_step(history: &History) -> Result<Snapshot> {
    let mut undone = Undone::default();
    for step in history.rows(false).map(|row| row.snapshot) {
        let is_passed_over =
            matches!(step.kind(), Kind::Baseline | Kind::PreRestore | Kind::Foreign) || !step.undoes().is_empty();
        let has_changed_files = || {
            let differences = history.objects.own_differences(step, &Selection::default())?;
            anyhow::Ok(differences.iter().any(is_reversible) || history.turnovers_of(step)?.iter().any(has_a_way_back))
        };
        if !undone.stands(step) || is_passed_over || (step.kind() != Kind::Restore && !has_changed_files()?) {
            continue;
        }
        if step.is_approximate() {
            let id = step.id.short();
            return Err(problem(
                format!(
                    "the next step, {id} {}, is approximate: it may hold changes that its call did not make",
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

/// The steps of a turn or session that have not been undone, newest first.
pub fn steps_left(history: &History, set: &StepSet) -> Result<Vec<Snapshot>> {
    let mut undone = Undone::default();
    let standing: HashSet<_> =
        history.newest_first().filter(|(_, step)| undone.stands(step)).map(|(_, step)| step.id).collect();
    let steps: Vec<_> =
        history.steps_of(set)?.into_iter().filter(|step| standing.contains(&step.id)).cloned().collect();
    if steps.is_empty() {
        return Err(problem(
            "all of that has been undone already",
            "to redo it, run `wipsnap undo` with the id of its undo in `wipsnap list`",
        ));
    }
    Ok(steps)
}

pub fn check_undoable(step: Snapshot) -> Result<Snapshot> {
    if step.kind() == Kind::Baseline {
        return Err(problem(
            "a baseline is not a step: undoing it would delete the whole project",
            "use `wipsnap restore` to go back to it",
        ));
    }
    Ok(step)
}

fn has_a_way_back(turnover: &Turnover) -> bool {
    turnover.before.map_or(!turnover.path.is_outside(), |kept| !matches!(kept.backing, Backing::Missing(_)))
}

fn is_reversible(difference: &Difference) -> bool {
    match (difference.before, difference.after) {
        (Slot::Skipped(_), _) | (Slot::Absent, Slot::Skipped(_)) => false,
        (_, after) => after.skip_reason().is_none_or(|reason| !reason.is_quiet()),
    }
}

impl Goal {
    /// Reverses `steps`, which come newest first, in the project at `root` whose state is `disk`.
    pub fn undo(
        &mut self,
        history: &History,
        steps: &[Snapshot],
        by_id: bool,
        root: &Path,
        disk: &State,
    ) -> Result<()> {
        let objects = &history.objects;
        let mut root = Root::open(root, objects.hash)?;
        for step in steps {
            let differences = objects.own_differences(step, &Selection::default())?;
            if step.is_approximate() && !by_id {
                let detail = format!("its step is approximate; take that back with `wipsnap undo {}`", step.id.short());
                differences
                    .iter()
                    .for_each(|difference| self.refuse(&difference.path, RefusalReason::Approximate, detail.clone()));
                continue;
            }
            self.undoes.push(step.id);
            for path in step.restoration().iter().flat_map(|restoration| &restoration.trashed) {
                let reason = RefusalReason::unheld(objects.slot(&step.base.state, path)?);
                let detail = "no snapshot holds what was there; --force moved that to wipsnap's trash folder";
                self.refuse(path, reason, detail.to_owned());
            }
            // Some filesystems renumber a file that is renamed, so content has to tell that it is no stranger.
            let departed: HashSet<_> = differences.iter().filter_map(|it| Some(it.before.file()?.blob)).collect();
            for difference in differences {
                let is_stranger = difference.after.file().is_some_and(|after| !departed.contains(&after.blob));
                let is_still_there = self.present(objects, disk, &difference.path)? != Slot::Absent;
                if is_stranger
                    && is_still_there
                    && is_reversible(&difference)
                    && step.moved_in.contains(&difference.path)
                {
                    self.refuse_as_moved_in(&difference.path);
                    continue;
                }
                match (step.kind(), difference.before, difference.after) {
                    // A restore that brings back other rules uncovers files without touching them.
                    (Kind::Restore, Slot::Skipped(_), _) => {}
                    // Those rules may also hide that it removed a file, or put a folder in its place.
                    (Kind::Restore, Slot::File(before), Slot::Skipped(_))
                        if !matches!(root.glance(&difference.path)?, Entry::File(..)) =>
                    {
                        self.merge(objects, &difference.path, None, None, Some(before))?;
                    }
                    _ => self.reverse(objects, &difference, &mut root, disk)?,
                }
            }
            if let Some(rescue) = history.rescue() {
                self.revive_before(&rescue, history.turnovers_of(step)?);
            }
            if by_id && step.kind() != Kind::Restore {
                self.give_back_to_git(history.looks_of_row(step)?);
            }
        }
        self.is_all_or_nothing = true;
        self.conclusion.steps_undone = self.undoes.len();
        self.conclusion.source = steps.first().cloned();
        self.subject = match steps {
            [step] => format!("Undo {}: {}", step.id.short(), step.subject),
            _ => format!("Undo {}", text::count(self.undoes.len(), "step")),
        };
        Ok(())
    }

    /// A step that changed files too, as `git stash pop` does, gives back only a whole repository.
    fn give_back_to_git(&mut self, looks: Vec<Look>) {
        for GitTurnover { place, mut dropped, .. } in looks.into_iter().flat_map(|look| look.git) {
            dropped.retain(|it| match it {
                Dropped::Repository(_) => true,
                Dropped::Ref { .. } | Dropped::Stash(_) => self.edits.is_empty(),
                Dropped::Staged { .. } => false,
            });
            self.in_git.extend(dropped.into_iter().map(|it| (place.clone(), it)));
        }
    }

    fn reverse(&mut self, objects: &Objects, difference: &Difference, root: &mut Root, disk: &State) -> Result<()> {
        let Difference { path, before, after } = difference;
        // Earlier steps were about the file that a stranger has replaced.
        if self.refused.iter().any(|refusal| *refusal.path == **path && refusal.reason == RefusalReason::MovedIn) {
            return Ok(());
        }
        if !is_reversible(difference) {
            if let Some(reason) = before.skip_reason().or(after.skip_reason()).filter(|reason| !reason.is_quiet()) {
                self.refuse(
                    path,
                    RefusalReason::LeftOut(reason),
                    "no snapshot holds it, so it stays as it is".to_owned(),
                );
            }
            return Ok(());
        }
        let ours = match self.present(objects, disk, path)? {
            Slot::Skipped(reason) => match root.entry(path)? {
                Entry::Missing | Entry::Blocked(_) => None,
                Entry::File(Some(version), _) if Some(version) == after.file() => {
                    self.also_held.insert(path.clone(), version);
                    Some(version)
                }
                _ => {
                    self.refuse(
                        path,
                        RefusalReason::LeftOut(reason),
                        "no snapshot holds what is there now, so it stays as it is".to_owned(),
                    );
                    return Ok(());
                }
            },
            slot => slot.file(),
        };
        if self.merge(objects, path, after.file(), ours, before.file())? == Merged::Conflict {
            self.refused.retain(|refusal| *refusal.path != **path);
            self.refuse(path, RefusalReason::Conflict, "a later edit overlaps the change".to_owned());
        }
        Ok(())
    }
}
