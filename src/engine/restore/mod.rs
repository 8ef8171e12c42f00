//! Putting files back: `restore`, `undo` and `recover`.
//!
//! Each works out a [`Goal`] from the timeline, turns it into a [`Plan`] by looking at the disk, and
//! applies that. The invariant: no byte is overwritten or removed unless a synced snapshot or the
//! rescue store holds it.

mod apply;
mod checkout;
mod disk;
mod goal;
mod in_place;
mod plan;
mod recover;
mod report;
mod repository;
mod request;
mod revival;
mod revive;
mod staged;
mod steps;
mod trash;
mod undo;

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;

use self::{
    apply::Source,
    disk::create_root,
    goal::{Goal, Merged},
    in_place::in_place,
    plan::Plan,
    report::Report,
    request::{Resolved, goal_for, resolve},
    revive::carry_out,
    staged::restore_index,
    steps::is_reversible,
};
pub use self::{
    checkout::Checkout,
    recover::Wanted,
    report::{Conclusion, Refusal, RefusalReason},
    request::{Options, Request},
    steps::Steps,
    undo::Undoing,
};
use crate::{
    engine::{
        history::{History, Hunk, Run, own_runs},
        loss::Unsaved,
    },
    model::{Selection, Snapshot, State},
    platform::base::error::problem,
    scan::{
        capture::{Observer, Rebuildable},
        project::{Project, Survey},
    },
    storage::objects::Objects,
};

pub fn run(project: &Project, request: Request, options: &Options, observer: &dyn Observer) -> Result<Report> {
    let to = options.to.as_deref().filter(|to| *to != project.root);
    if to.is_some_and(|to| to.components().any(|name| name.as_os_str().eq_ignore_ascii_case(".git"))) {
        return Err(problem(
            "--to names a place inside a .git, where wipsnap never writes",
            "choose another directory",
        ));
    }
    let own = History::of_project(project)?;
    if let (Some(_), Request::Index { .. }) = (to, &request) {
        return Err(problem("another directory has no index to restore", "leave out --to or --staged"));
    }
    let history = match &request {
        Request::Restore { timeline: Some(other), .. } if to.is_none() && other.store.git_dir != own.store.git_dir => {
            return Err(problem(
                "that timeline is in another project's store",
                "add --to DIR to write its files somewhere else",
            ));
        }
        Request::Restore { timeline: Some(other), .. } => History::of(other)?,
        _ => own,
    };
    let resolved = resolve(request, &history)?;
    if let Resolved::Index { target, selection } = resolved {
        return restore_index(project, *target, &selection, options.dry_run, observer);
    }
    match to {
        None if !options.dry_run => in_place(project, &resolved, options, observer),
        _ => without_recording(project, history, &resolved, to, options, observer),
    }
}

/// The precious entries that `snapshot` knew of and did not hold.
fn left_out_of(
    snapshot: &Snapshot,
    objects: &Objects,
    project: &Project,
    selection: &Selection,
) -> Result<Vec<Unsaved>> {
    let rebuildable = Rebuildable::new(project.settings());
    let skips = objects.skip_differences(&State::empty(objects.hash), &snapshot.state)?.into_iter();
    let left_out = skips.filter_map(|it| Some((it.after.skip_reason()?, it.path)));
    let precious =
        left_out.filter(|(reason, path)| selection.reaches(path) && rebuildable.is_precious(path, *reason, None));
    Ok(precious.map(|(reason, path)| Unsaved::skipped(path, reason)).collect())
}

/// A dry run, or a restore to another directory. Neither touches the project or its timeline.
fn without_recording(
    project: &Project,
    mut history: History,
    resolved: &Resolved,
    to: Option<&Path>,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Report> {
    let empty = State::empty(history.store.hash);
    let disk = if project.root.is_dir() && to.is_none() {
        project.check_capturable()?;
        let mut survey = Survey::readable_through(project, &history.objects, observer)?;
        history.add_unrecorded(Some(&mut survey))?;
        Some(survey.state)
    } else if project.root.exists() {
        None
    } else {
        history.add_unrecorded(None)?;
        Some(empty)
    };
    let root = to.unwrap_or(&project.root);
    let held = disk.filter(|_| to.is_none()).unwrap_or(empty);
    let mut goal = goal_for(resolved, &mut history, project, disk, held)?;
    if !options.force {
        goal.spare_moved_in(&history, &held, &BTreeSet::new())?;
    }
    if let (Some(_), Resolved::Restore { target, selection, .. }) = (to, resolved) {
        goal.confine_to_project_files();
        let mut left_out = left_out_of(target, &history.objects, project, selection)?;
        left_out.retain(|it| !goal.revivals.contains_key(&it.path));
        let destroyed = std::mem::take(&mut goal.conclusion.unrecoverable);
        goal.conclusion.left_out = [left_out, destroyed].concat();
    }
    let plan = Plan::new(&goal, root, &history, &held, options.force)?;
    let source = Source::new(&history.store, &goal);
    source.check(&plan)?;
    if options.dry_run {
        let has_patch = matches!(resolved, Resolved::Undo { .. } | Resolved::Recover(_));
        let patch = if has_patch { plan.patch(&goal, &history.objects)? } else { Vec::new() };
        return Ok(Report { patch, fingerprint: Some(plan.fingerprint()), ..plan.report(goal) });
    }
    create_root(root, None)?;
    Ok(carry_out(plan, root, &source, project, history.rescue())?.report(goal))
}

/// The hunks of `steps` that undoing would still change, or that conflict.
pub fn hunks_left(
    project: &Project,
    steps: Steps,
    selection: &Selection,
    observer: &dyn Observer,
) -> Result<(History, Vec<Hunk>)> {
    project.check_capturable()?;
    let history = History::of_project(project)?;
    let (steps, objects) = (steps.resolve(&history)?, &history.objects);
    let disk = Survey::readable_through(project, objects, observer)?.state;
    let mut hunks = Vec::new();
    for Run { difference, .. } in
        own_runs(&Vec::from_iter(&steps), objects, selection)?.iter().filter(|it| is_reversible(&it.difference))
    {
        let ours = objects.slot(&disk, &difference.path)?.file();
        let is_left = |hunk: &Hunk| {
            let mut trial = Goal::default();
            let wanted = trial.difference_of(&[hunk], objects).map(|it| it.before.file());
            wanted
                .and_then(|it| trial.merge(objects, &difference.path, difference.after.file(), ours, it))
                .is_ok_and(|it| it != Merged::AlreadySo)
        };
        for mut hunk in Hunk::all_in(difference, objects)?.into_iter().filter(is_left) {
            hunk.edits = hunk.split().into_iter().filter(is_left).flat_map(|part| part.edits).collect();
            hunks.push(hunk);
        }
    }
    Ok((history, hunks))
}
