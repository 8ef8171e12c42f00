//! Reversing steps on top of all that came after.

use std::path::Path;

use anyhow::Result;

use super::{
    disk::{Entry, Root},
    goal::{Goal, Merged},
    report::RefusalReason,
    steps::{Steps, is_reversible},
};
use crate::{
    engine::history::{Change, History, Hunk, Run, own_runs},
    model::{Difference, Kind, ObjectKind, Oid, Selection, Slot, Snapshot, State, Version},
    platform::base::{error::problem, text},
    scan::rescue::{Dropped, GitTurnover, Look},
    storage::objects::Objects,
};

/// Past so many conflicts, the later step of each is not looked for.
const MAX_EXPLAINED: usize = 20;

/// What `undo` was asked for.
#[derive(Clone)]
pub struct Undoing {
    pub steps: Steps,
    pub selection: Selection,
    /// Only these, if they were picked.
    pub hunks: Option<Vec<Hunk>>,
    pub marks_conflicts: bool,
}

impl Undoing {
    /// Taking back only the new name of a renamed file would leave it nowhere, so the old name comes too.
    fn with_former_names(&self, steps: &[Snapshot], objects: &Objects) -> Result<Self> {
        let mut wider = self.clone();
        for step in steps.iter().filter(|_| self.hunks.is_some() || !self.selection.is_everything()) {
            for Change { path, old_path, before, .. } in Change::all_of(step, objects, &Selection::default())? {
                let is_picked = |hunks: &Vec<Hunk>| {
                    hunks.iter().any(|it| it.difference.path == path && it.difference.before == Slot::Absent)
                };
                let is_meant = wider.selection.contains(&path) && wider.hunks.as_ref().is_none_or(is_picked);
                let Some(old_path) = old_path.filter(|_| is_meant) else { continue };
                if !wider.selection.contains(&old_path) {
                    wider.selection.paths.push(old_path.clone());
                }
                let removal = Difference { path: old_path, before, after: Slot::Absent };
                wider
                    .hunks
                    .iter_mut()
                    .for_each(|hunks| hunks.push(Hunk { difference: removal.clone(), edits: Vec::new() }));
            }
        }
        Ok(wider)
    }
}

impl Goal {
    /// Reverses `steps`, which come newest first, in the project at `root` whose state is `disk`.
    pub fn undoing(
        history: &History,
        steps: &[Snapshot],
        undoing: &Undoing,
        root: &Path,
        disk: &State,
    ) -> Result<Self> {
        let reversing = |undoing: &Undoing| {
            let mut goal =
                Self { marks_conflicts: undoing.marks_conflicts, is_all_or_nothing: true, ..Self::default() };
            goal.undo(history, steps, undoing, &mut Root::open(root, history.objects.hash)?, disk).map(|()| goal)
        };
        let undoing = &undoing.with_former_names(steps, &history.objects)?;
        let mut goal = reversing(undoing)?;
        if undoing.hunks.is_some() || !undoing.selection.is_everything() {
            // The last part that is taken back completes the undoing.
            let whole = reversing(&Undoing { selection: Selection::default(), hunks: None, ..undoing.clone() })?;
            goal.is_partial =
                whole.edits != goal.edits || whole.revivals.len() > goal.revivals.len() || !whole.refused.is_empty();
        }
        let undone: Vec<_> = steps.iter().filter(|step| goal.undoes.contains(&step.id)).collect();
        let verb = if goal.is_partial { "Undo part of" } else { "Undo" };
        goal.subject = match undone.as_slice() {
            [step] => format!("{verb} {}: {}", step.id.short(), step.subject),
            _ => format!("{verb} {}", text::count(undone.len(), "step")),
        };
        goal.conclusion.source = undone.first().copied().or(steps.first()).cloned();
        (goal.conclusion.steps_undone, goal.conclusion.is_partial) = (undone.len(), goal.is_partial);
        Ok(goal)
    }

    fn undo(
        &mut self,
        history: &History,
        steps: &[Snapshot],
        undoing: &Undoing,
        root: &mut Root,
        disk: &State,
    ) -> Result<()> {
        let (objects, Undoing { selection, hunks, .. }) = (&history.objects, undoing);
        let by_id = matches!(undoing.steps, Steps::One(_));
        let (steps, doubtful): (Vec<_>, Vec<_>) = steps.iter().partition(|step| by_id || !step.is_approximate());
        for Run { difference, step } in own_runs(&doubtful, objects, selection)? {
            let detail = format!("its step is approximate; take that back with `wipsnap undo {}`", step.id.short());
            self.refuse(&difference.path, RefusalReason::Approximate, detail);
        }
        self.undoes = steps.iter().map(|step| step.id).collect();
        let runs = own_runs(&steps, objects, selection)?;
        let mut has_matched = selection.is_everything() || !runs.is_empty() || !self.refused.is_empty();
        for mut run in runs {
            if let Some(hunks) = hunks {
                let picked: Vec<_> = hunks.iter().filter(|hunk| hunk.difference == run.difference).collect();
                if picked.is_empty() {
                    continue;
                }
                run.difference = self.difference_of(&picked, objects)?;
            }
            self.undo_run(history, &run, root, disk)?;
        }
        for step in steps.into_iter().filter(|_| hunks.is_none()) {
            for path in step.restoration().iter().flat_map(|it| &it.trashed).filter(|path| selection.contains(path)) {
                let reason = RefusalReason::unheld(objects.slot(&step.base.state, path)?);
                self.refuse(
                    path,
                    reason,
                    "no snapshot holds what was there; --force moved that to wipsnap's trash folder".to_owned(),
                );
            }
            let mut turnovers = history.turnovers_of(step)?;
            turnovers.retain(|it| selection.contains(&it.path));
            has_matched |= !turnovers.is_empty();
            if let Some(rescue) = history.rescue() {
                self.revive_before(&rescue, turnovers);
            }
            if by_id && step.kind() != Kind::Restore && selection.is_everything() {
                self.give_back_to_git(history.looks_of_row(step)?);
            }
        }
        has_matched.then_some(()).ok_or_else(|| {
            problem("none of those paths was changed there", "`wipsnap show ID --stat` lists the files of a step")
        })
    }

    /// The change that `hunks` made by themselves.
    pub fn difference_of(&mut self, hunks: &[&Hunk], objects: &Objects) -> Result<Difference> {
        let mut difference = hunks[0].difference.clone();
        if let Some((content, version)) = Hunk::content_without(hunks, objects)?.zip(difference.after.file()) {
            let blob = Oid::of(objects.hash, ObjectKind::Blob, &content)?;
            self.merged.insert(blob, content);
            difference.before = Slot::File(Version { blob, ..version });
        }
        Ok(difference)
    }

    fn undo_run(&mut self, history: &History, run: &Run, root: &mut Root, disk: &State) -> Result<()> {
        let (objects, Run { difference, step }) = (&history.objects, run);
        let path = &difference.path;
        if step.moved_in.contains(path)
            && is_reversible(difference)
            && self.present(objects, disk, path)? != Slot::Absent
        {
            // Some filesystems renumber a file that is renamed, so content has to tell that it is no stranger.
            let all = objects.own_differences(step, &Selection::default())?;
            let has_departed = |blob| all.iter().any(|it| it.before.file().is_some_and(|it| it.blob == blob));
            if difference.after.file().is_some_and(|after| !has_departed(after.blob)) {
                self.refuse_as_moved_in(path);
                return Ok(());
            }
        }
        match (step.kind(), difference.before, difference.after) {
            // A restore that brings back other rules uncovers files without touching them.
            (Kind::Restore, Slot::Skipped(_), _) => Ok(()),
            // Those rules may also hide that it removed a file, or put a folder in its place.
            (Kind::Restore, Slot::File(before), Slot::Skipped(_)) if !matches!(root.glance(path)?, Entry::File(..)) => {
                self.merge(objects, path, None, None, Some(before)).map(drop)
            }
            _ => self.reverse(history, run, root, disk),
        }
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

    fn reverse(&mut self, history: &History, run: &Run, root: &mut Root, disk: &State) -> Result<()> {
        let (objects, difference) = (&history.objects, &run.difference);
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
            let would_merge_help = || {
                let mut trial = Goal { merged: self.merged.clone(), marks_conflicts: true, ..Goal::default() };
                trial.merge(objects, path, after.file(), ours, before.file()).is_ok_and(|it| it != Merged::Conflict)
            };
            let is_explained = self.refused.len() < MAX_EXPLAINED;
            let mut detail = "a later edit overlaps the change".to_owned();
            if let Some(later) = is_explained.then(|| overlapping_step(history, run, self)).flatten() {
                let id = later.id.short();
                detail += &format!(", in {id} ({}); run `wipsnap undo {id}` first", later.subject);
            }
            if is_explained && would_merge_help() {
                detail += "; --merge writes conflict markers instead";
            }
            self.refuse(path, RefusalReason::Conflict, detail);
        }
        Ok(())
    }
}

/// The first later step after which `run` could no longer be reversed.
fn overlapping_step<'a>(history: &'a History, Run { difference, step }: &Run, goal: &Goal) -> Option<&'a Snapshot> {
    let rows = history.rows_changing(Selection::only(&difference.path), false).map(|(row, _)| row.snapshot);
    let later: Vec<_> = rows.take_while(|later| later.sequence > step.sequence).collect();
    let mut trial = Goal { merged: goal.merged.clone(), ..Goal::default() };
    later.into_iter().rev().filter(|later| !goal.undoes.contains(&later.id)).find(|later| {
        let then = history.objects.slot(&later.state, &difference.path).ok().and_then(Slot::file);
        let merged =
            trial.merge(&history.objects, &difference.path, difference.after.file(), then, difference.before.file());
        merged.is_ok_and(|merged| merged == Merged::Conflict)
    })
}
