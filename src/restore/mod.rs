//! Putting files back: `restore`, `undo` and `recover`.
//!
//! Each works out a [`Goal`] from the timeline, turns it into a [`Plan`] by looking at the disk, and
//! applies that. The invariant: no byte is overwritten or removed unless a synced snapshot holds it.

mod apply;
mod disk;
mod goal;
mod plan;
mod recover;
mod report;
mod trash;
mod undo;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use self::{
    apply::Source,
    disk::{Entry, Root},
    goal::Goal,
    plan::Plan,
    report::Report,
    trash::Trash,
};
pub use self::{
    recover::Wanted,
    report::{Conclusion, Refusal, RefusalReason},
};
use crate::{
    base::{
        error::{problem, retrying_after_damage},
        fail,
        lock::PATIENCE,
        scratch,
    },
    capture::{Dirty, Leeway, Observer, Rebuildable, Unobserved, is_restore_temporary},
    history::{History, StepSet},
    loss::{self, Unsaved},
    model::{Base, Cause, Kind, Oid, Restoration, Selection, Snapshot, State},
    objects::Objects,
    project::{Project, Survey},
    record::{Draft, LockedTimeline, Recorder},
    sys::owner::{self, Owner},
    timeline::Timeline,
};

/// A restore may use the space that snapshots leave free, since it is what they are taken for.
const MIN_FREE_BYTES: u64 = 8 << 20;

pub enum Request {
    Restore {
        id: String,
        /// The timeline that `id` is looked up on, if not the project's own.
        timeline: Option<Timeline>,
        selection: Selection,
        exact: bool,
    },
    /// The step with this id, else the newest that has not been undone.
    Undo(Option<String>),
    UndoAll(StepSet),
    Recover(Wanted),
}

#[derive(Default)]
pub struct Options {
    pub dry_run: bool,
    /// Move files that are in the way, and that no snapshot holds, to the trash.
    pub force: bool,
    /// Write to this directory, and leave the project alone.
    pub to: Option<PathBuf>,
}

pub fn run(project: &Project, request: Request, options: &Options, observer: &dyn Observer) -> Result<Report> {
    let to = options.to.as_deref().filter(|to| *to != project.root);
    if to.is_some_and(|to| to.components().any(|name| name.as_os_str().eq_ignore_ascii_case(".git"))) {
        return Err(problem(
            "--to names a place inside a .git, where wipsnap never writes",
            "choose another directory",
        ));
    }
    let own = History::of_project(project)?;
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
    match to {
        None if !options.dry_run => in_place(project, &resolved, options, observer),
        _ => without_recording(project, history, &resolved, to, options, observer),
    }
}

fn resolve(request: Request, history: &History) -> Result<Resolved> {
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
        Request::Undo(Some(id)) => {
            Resolved::Undo { steps: vec![undo::check_undoable(history.resolve(&id)?)?], by_id: true }
        }
        Request::Undo(None) => Resolved::Undo { steps: vec![undo::next_step(history)?], by_id: false },
        Request::UndoAll(set) => Resolved::Undo { steps: undo::steps_left(history, &set)?, by_id: false },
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
fn goal_for(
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
            goal.check_selection(&history.objects, target, selection)?;
        }
        Resolved::Undo { steps, by_id } => goal.undo(&history.objects, steps, *by_id, &project.root, &held)?,
        Resolved::Recover(wanted) => {
            history.add_pending(held, project.repository().as_ref());
            goal.recover(history, &held, wanted)?;
        }
    }
    Ok(goal)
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
    let left_out = skips.filter_map(|it| Some(Unsaved { reason: it.after.skip_reason()?, path: it.path }));
    Ok(left_out
        .filter(|it| selection.reaches(&it.path) && rebuildable.is_precious(&it.path, it.reason, None))
        .collect())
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
        Some(Survey::readable_through(project, &history.objects, observer)?.state)
    } else {
        (!project.root.exists()).then_some(empty)
    };
    let root = to.unwrap_or(&project.root);
    let held = disk.filter(|_| to.is_none()).unwrap_or(empty);
    let mut goal = goal_for(resolved, &mut history, project, disk, held)?;
    if !options.force {
        goal.spare_moved_in(&history, &held, &BTreeSet::new())?;
    }
    if let (Some(_), Resolved::Restore { target, selection, .. }) = (to, resolved) {
        let left_out = left_out_of(target, &history.objects, project, selection)?;
        let destroyed = std::mem::take(&mut goal.conclusion.unrecoverable);
        goal.conclusion.left_out = [left_out, destroyed].concat();
    }
    let plan = Plan::new(&goal, root, &history.objects, &held, options.force)?;
    let source = Source::new(&history.store, &goal);
    source.check(&plan)?;
    if options.dry_run {
        return Ok(plan.report(goal));
    }
    create_root(root, None)?;
    Ok(apply::apply(plan, root, &source, &project.dirs)?.report(goal))
}

fn in_place(project: &Project, resolved: &Resolved, options: &Options, observer: &dyn Observer) -> Result<Report> {
    if project.root.symlink_metadata().is_ok() {
        project.check_capturable()?;
    }
    let mut project = project.clone();
    project.loaded.settings.min_free_bytes = project.settings().min_free_bytes.min(MIN_FREE_BYTES);
    let mut recorder = Recorder::open(project.clone())?;
    // One lock from first look to last record, so that a watcher records nothing in between.
    let report = retrying_after_damage(|| {
        recorder.while_locked(PATIENCE, |locked| restore_in(locked, &project, resolved, options, observer))
    })?;
    recorder.take_backlog().sync()?;
    recorder.save_index()?;
    // What was only on the disk has become a step, which is judged best while git is as it was.
    let _ = loss::catch_up(&recorder.timeline);
    Ok(report)
}

fn restore_in(
    locked: &mut LockedTimeline,
    project: &Project,
    resolved: &Resolved,
    options: &Options,
    observer: &dyn Observer,
) -> Result<Report> {
    locked.allow(Leeway { never_suspends: true, extra_files: 0 });
    let existed = project.root.is_dir();
    let disk = if existed {
        locked.capture(Dirty::everything(), observer)?;
        locked.complete_state()?
    } else {
        State::empty(locked.timeline.store.hash)
    };
    let mut history = History::of(locked.timeline)?;
    let mut goal = goal_for(resolved, &mut history, project, Some(disk), disk)?;
    if !options.force {
        goal.spare_moved_in(&history, &disk, locked.moved_in())?;
    }
    let plan = Plan::new(&goal, &project.root, &history.objects, &disk, options.force)?;
    let source = Source::new(&history.store, &goal);
    source.check(&plan)?;
    source.check_copies(&plan)?;
    remove_debris(locked, project, &history)?;
    if plan.is_empty() {
        return Ok(plan.report(goal));
    }
    if !existed {
        create_root(&project.root, locked.timeline.about().and_then(|about| Some(about.identity?.owner)))?;
        project.take_over(locked.timeline)?;
        locked.capture(Dirty::everything(), observer)?;
    }
    locked.commit_if_changed(Draft::new(Cause::PreRestore))?;
    locked.sync()?;
    let base = locked.captured_base()?;
    fail::point("restore-after-pre-restore");

    let done = apply::apply(plan, &project.root, &source, &project.dirs)?;
    let recorded = record(locked, &history, base, &goal, &done, &project.root)
        .context("the files were restored, but that could not be recorded")?;
    Ok(Report { recorded, ..done.report(goal) })
}

fn record(
    locked: &mut LockedTimeline,
    history: &History,
    base: Base,
    goal: &Goal,
    done: &Plan,
    root: &Path,
) -> Result<Option<Oid>> {
    if done.is_empty() {
        return Ok(None);
    }
    let mut dirty = Dirty::default();
    done.paths().for_each(|path| dirty.insert(path));
    locked.allow(Leeway { never_suspends: true, extra_files: done.writes.len() as u64 });
    locked.capture(dirty, &Unobserved)?;
    // What it wrote belongs in the record even where the rules now ignore it, or `undo` could not see it.
    for content in goal.merged.values() {
        locked.store_blob(content)?;
    }
    let mut root = Root::open(root, history.store.hash)?;
    let written = done.writes.iter().map(|write| (write.path.clone(), write.version));
    locked.include_files(written, |path| root.spelling(path).ok())?;
    let mut details = Restoration {
        undoes: goal.undoes.clone(),
        recovers: goal.recovers.iter().copied().collect(),
        trashed: done.to_trash.iter().cloned().collect(),
        created: BTreeSet::new(),
    };
    for write in done.writes.iter().filter(|write| write.replaces.is_none() && !done.to_trash.contains(&write.path)) {
        if history.objects.slot(&base.state, &write.path)?.skip_reason().is_some() {
            details.created.insert(write.path.clone());
        }
    }
    fail::point("restore-before-record");
    let draft = Draft { cause: Cause::Restore(details.into()), subject: Some(goal.subject.clone()), base: Some(base) };
    Ok(Some(locked.commit(draft)?.id))
}

/// Root gives it back to `former_owner`, who need not own the folder above.
fn create_root(root: &Path, former_owner: Option<Owner>) -> Result<()> {
    let hand_over = |dir: &Path| match former_owner.filter(|_| dir == root && owner::is_root()) {
        Some(owner) => owner.give(dir),
        None => owner::inherit(dir),
    };
    owner::create_dirs(root, 0o777, &hand_over).with_context(|| format!("cannot create {}", root.display()))
}

/// Clears away the temporary files of a restore that was killed. One may be what somebody saved at that
/// very moment, so whatever the store does not have goes to the trash.
fn remove_debris(locked: &mut LockedTimeline, project: &Project, history: &History) -> Result<()> {
    let (mut root, mut trash) =
        (Root::open(&project.root, history.store.hash)?, Trash::new(&project.dirs, &project.root));
    for debris in locked.all_skipped().into_iter().filter(|it| !it.is_dir && is_restore_temporary(it.path.name())) {
        // What cannot be cleared away now does no harm where it is.
        match root.entry(&debris.path) {
            Ok(Entry::File(Some(version), _)) if history.objects.blob(version.blob).is_ok() => {
                let _ = scratch::discard(&debris.path.on_disk(&project.root));
            }
            _ => _ = trash.take(&debris.path),
        }
    }
    Ok(())
}

/// A request whose ids have been looked up, so that no later snapshot can shift what it means.
enum Resolved {
    Restore { target: Box<Snapshot>, selection: Selection, exact: bool, with_losses: bool },
    Undo { steps: Vec<Snapshot>, by_id: bool },
    Recover(Wanted),
}
