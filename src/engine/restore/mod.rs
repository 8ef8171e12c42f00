//! Putting files back: `restore`, `undo` and `recover`.
//!
//! Each works out a [`Goal`] from the timeline, turns it into a [`Plan`] by looking at the disk, and
//! applies that. They differ only in how they choose the goal. No byte is overwritten or removed unless a copy of it
//! has been read back.

mod apply;
mod bring_back;
mod checkout;
mod copies;
mod databases;
mod disk;
mod goal;
mod in_place;
mod last_change;
mod left_over;
mod open_databases;
mod plan;
mod rebuild;
mod recover;
mod report;
mod repository;
mod request;

mod staged;
mod steps;
mod to_snapshot;
mod trash;
mod undo;
mod worktree;

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;

use self::{
    apply::{apply, apply_unsynced},
    copies::Checked,
    disk::create_root,
    goal::{Goal, Merged},
    in_place::in_place,
    plan::Plan,
    request::{Resolved, goal_for, resolve},
    staged::restore_index,
    steps::is_reversible,
};
pub use self::{
    checkout::Checkout,
    recover::Wanted,
    report::{Conclusion, Refusal, RefusalReason, Report},
    request::{Options, Request},
    steps::Steps,
    undo::Undoing,
    worktree::Worktree,
};
use crate::{
    engine::history::{Contents, History, Hunk, Run, own_runs},
    model::{Change, Content, NoCopy, NoCopyReason, Selection, Snapshot, State, database},
    platform::base::error::problem,
    scan::{
        capture::{Classes, Observer},
        project::Project,
    },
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

/// The precious entries that `snapshot` knew of and cannot give.
fn left_out_of(
    snapshot: &Snapshot,
    contents: &Contents,
    project: &Project,
    selection: &Selection,
) -> Result<Vec<NoCopy>> {
    let (classes, nothing) = (Classes::new(&project.root, project.settings()), State::empty(contents.objects.hash));
    let is_precious = |change: &Change| {
        let entry = change.at.in_project().zip(change.skip_reason());
        // A database's journal may come and go between the capture and the record.
        selection.reaches(&change.at)
            && database::owner_of(&change.at).is_none()
            && entry.is_some_and(|(path, reason)| classes.looks_like_work(path, reason))
    };
    let unseen =
        contents.unseen_changes(&nothing, &snapshot.state)?.into_iter().filter(is_precious).map(|it| (it.at, it.after));
    let recorded = contents.all_in(&snapshot.state, selection)?.into_iter().filter(|(at, _)| !at.is_outside());
    let has_record = contents.record_of(&snapshot.state).is_some();
    let reason = |content: &Content| {
        contents.check(content).err().map(|why| if has_record { why } else { NoCopyReason::Unrecorded })
    };
    Ok(unseen.chain(recorded).filter_map(|(at, content)| Some(NoCopy::of(&at, &content, reason(&content)?))).collect())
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
    let disk = match to {
        None => history.add_disk(project, observer)?,
        Some(_) if project.root.exists() => State::empty(history.store.hash),
        Some(_) => history.add_removal().map(|_| State::empty(history.store.hash))?,
    };
    let root = to.unwrap_or(&project.root);
    let mut goal = goal_for(resolved, &history, project, root, disk)?;
    if !options.force {
        goal.spare_moved_in(&BTreeSet::new())?;
    }
    if let (Some(_), Resolved::Restore { target, selection, .. }) = (to, resolved) {
        goal.confine_to_project_files(&target.state, selection, options.is_worktree);
        let mut left_out = std::mem::take(&mut goal.conclusion.unrecoverable);
        left_out.extend(left_out_of(target, goal.contents, project, selection)?);
        left_out.sort_by(|a, b| a.at.cmp(&b.at));
        left_out.dedup_by(|a, b| a.at == b.at);
        goal.conclusion.differing.retain(|at| left_out.binary_search_by(|it| it.at.cmp(at)).is_err());
        // A file that was asked for by name and has no copy makes the restore incomplete.
        let is_asked_for = |it: &mut NoCopy| selection.paths.contains(&it.at);
        goal.conclusion.unrecoverable = left_out.extract_if(.., is_asked_for).collect();
        goal.conclusion.left_out = left_out;
    }

    let mut plan = Plan::new(&goal, options.force)?;
    if options.is_worktree && !options.dry_run {
        // It replaces nothing, and is the only copy of nothing. Each file is still checked as it is written.
        return Ok(apply_unsynced(plan, &goal, &Checked::default(), &project.dirs)?.report(goal));
    }
    let fingerprint = Some(plan.fingerprint());
    let checked = Checked::of(&mut plan, &goal)?;
    if options.dry_run {
        let patch = if to.is_none() { plan.patch(goal.contents)? } else { Vec::new() };
        let tables = plan.table_changes(&goal);
        return Ok(Report { patch, tables, fingerprint, ..plan.report(goal) });
    }
    create_root(root, None)?;
    Ok(apply(plan, &goal, &checked, &project.dirs)?.report(goal))
}

/// The hunks of `steps` that undoing would still change, or that conflict.
pub fn hunks_left(
    project: &Project,
    steps: Steps,
    selection: &Selection,
    observer: &dyn Observer,
) -> Result<(History, Vec<Hunk>)> {
    project.check_capturable()?;
    let mut history = History::of_project(project)?;
    let steps = steps.resolve(&history)?;
    let disk = history.add_disk(project, observer)?;
    let (goal, contents) = (Goal::new(&history, &project.root, disk), &history.contents);

    let mut hunks = Vec::new();
    for Run { change, .. } in own_runs(&Vec::from_iter(&steps), &history, selection)? {
        if !change.is_of_file() || !is_reversible(&change) {
            continue;
        }
        let ours = goal.held(&change.at)?.file();
        let is_left = |hunk: &Hunk| {
            let merge = |own: Change| goal.try_merge(&change.at, [change.after.file(), ours, own.before.file()], false);
            Hunk::change_of(&[hunk], contents).and_then(merge).is_ok_and(|merged| merged != Merged::AlreadySo)
        };
        for mut hunk in Hunk::all_in(&change, contents)?.into_iter().filter(is_left) {
            hunk.edits = hunk.split().into_iter().filter(is_left).flat_map(|part| part.edits).collect();
            hunks.push(hunk);
        }
    }
    Ok((history, hunks))
}
