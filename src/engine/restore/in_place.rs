//! Restoring into the project itself, between two snapshots.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};

use super::{
    apply::Source,
    disk::{Entry, Root, create_root},
    goal::Goal,
    plan::Plan,
    report::Report,
    request::{Options, Resolved, goal_for},
    revive::carry_out,
    trash::Trash,
};
use crate::{
    engine::{
        history::History,
        loss,
        record::{Draft, LockedTimeline, Recorder},
    },
    model::{Base, Cause, Oid, RepoPath, Restoration, State},
    platform::base::{
        error::{problem, retrying_after_damage},
        fail, files,
        lock::PATIENCE,
        scratch,
    },
    scan::{
        capture::{Dirty, Leeway, Observer, Unobserved, is_restore_temporary},
        project::Project,
    },
};

/// A restore may use the space that snapshots leave free, since it is what they are taken for.
const MIN_FREE_BYTES: u64 = 8 << 20;

pub fn in_place(project: &Project, resolved: &Resolved, options: &Options, observer: &dyn Observer) -> Result<Report> {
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
    recorder.keeper.take_errands().into_iter().for_each(|errand| _ = errand.run());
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
    if !existed {
        history.add_unrecorded(None)?;
    }
    let mut goal = goal_for(resolved, &mut history, project, Some(disk), disk)?;
    if !options.force {
        goal.spare_moved_in(&history, &disk, locked.moved_in())?;
    }
    let mut plan = Plan::new(&goal, &project.root, &history, &disk, options.force)?;
    if options.expected.is_some_and(|expected| expected != plan.fingerprint()) {
        return Err(problem(
            "the disk has changed since that preview, so nothing was changed",
            "look at a new preview",
        ));
    }
    let source = Source::new(&history.store, &goal);
    source.check(&plan)?;
    source.check_copies(&plan)?;
    remove_debris(locked, project, &history, &plan)?;
    if plan.is_empty() {
        return Ok(plan.report(goal));
    }
    if !existed {
        create_root(&project.root, locked.timeline.about().and_then(|about| Some(about.identity?.owner)))?;
        project.take_over(locked.timeline)?;
        locked.capture(Dirty::everything(), observer)?;
    }
    locked.commit_if_changed(Draft::new(Cause::PreRestore))?;
    plan.secure(locked, &history, &disk, &project.root);
    locked.sync()?;
    let base = locked.captured_base()?;
    fail::point("restore-after-pre-restore");

    let done = carry_out(plan, &project.root, &source, project, history.rescue())?;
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
    let mut dirty = if done.in_git.is_empty() { Dirty::default() } else { Dirty::everything() };
    done.paths().filter(|path| !path.is_outside()).for_each(|path| dirty.insert(path));
    locked.find_repository();
    locked.allow(Leeway { never_suspends: true, extra_files: (done.writes.len() + done.revivals.len()) as u64 });
    locked.capture(dirty, &Unobserved)?;
    // What it wrote belongs in the record even where the rules now ignore it, or `undo` could not see it.
    for content in done.writes.iter().filter_map(|write| goal.merged.get(&write.version.blob)) {
        locked.store_blob(content)?;
    }
    let mut root = Root::open(root, history.store.hash)?;
    let written = done.writes.iter().map(|write| (write.path.clone(), write.version));
    locked.include_files(written, |path| root.spelling(path).ok())?;
    let mut details = Restoration {
        undoes: if goal.is_partial { Vec::new() } else { goal.undoes.clone() },
        undoes_in_part: if goal.is_partial { goal.undoes.clone() } else { Vec::new() },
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

/// Clears away the temporary files of a restore that was killed. One may be what somebody saved at that
/// very moment, so whatever the store does not have goes to the trash.
fn remove_debris(locked: &mut LockedTimeline, project: &Project, history: &History, plan: &Plan) -> Result<()> {
    let (mut root, mut trash) =
        (Root::open(&project.root, history.store.hash)?, Trash::new(&project.dirs, &project.root));
    let mut paths = BTreeSet::from_iter(locked.all_skipped().into_iter().filter(|it| !it.is_dir).map(|it| it.path));
    // No capture lists an ignored folder.
    for folder in
        BTreeSet::from_iter(plan.revivals.iter().filter(|it| !it.path.is_outside()).map(|it| it.path.parent()))
    {
        let inner = files::children(&folder.on_disk(&project.root));
        paths.extend(inner.iter().filter_map(|it| Some(RepoPath::within(&project.root, it)?.to_owned())));
    }
    let may_be_secret = |debris: &RepoPath| {
        plan.revivals
            .iter()
            .any(|it| it.path.parent() == debris.parent() && it.kept.is_some_and(|kept| kept.is_secret()))
    };
    for debris in paths.into_iter().filter(|it| is_restore_temporary(it.name()) && !may_be_secret(it)) {
        // What cannot be cleared away now does no harm where it is.
        match root.entry(&debris) {
            Ok(Entry::File(Some(version), _)) if history.objects.blob(version.blob).is_ok() => {
                let _ = scratch::discard(&debris.on_disk(&project.root));
            }
            _ => _ = trash.take(&debris),
        }
    }
    Ok(())
}
