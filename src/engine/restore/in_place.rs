//! Restoring into the project itself, between two snapshots.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result};

use super::{
    apply::apply,
    copies::Checked,
    disk::{Entry, Root, create_root},
    goal::Goal,
    plan::Plan,
    report::Report,
    request::{Options, Resolved, goal_for},
    trash::Trash,
};
use crate::{
    engine::{
        history::{Contents, History},
        loss,
        record::{Draft, LockedTimeline, Recorder},
    },
    model::{Base, Cause, Oid, RepoPath, Restoration, database},
    platform::{
        base::{
            error::{problem, retrying_after_damage},
            fail, files,
            lock::LOCK_TIMEOUT,
            scratch, text,
        },
        sys::{bytes, resources::release_free_memory},
    },
    scan::{
        capture::{Dirty, Leeway, Observer, UNFINISHED_SUFFIX, Unobserved, is_restore_temporary},
        project::{Project, failures},
    },
    storage::saved::LAST_RESERVE_BYTES,
};

pub fn in_place(project: &Project, resolved: &Resolved, options: &Options, observer: &dyn Observer) -> Result<Report> {
    if project.root.symlink_metadata().is_ok() {
        project.check_capturable()?;
    }
    let mut project = project.clone();
    // A restore may use the space that snapshots leave free, since it is what they are taken for.
    project.loaded.settings.min_free_bytes = project.settings().min_free_bytes.min(LAST_RESERVE_BYTES);
    let mut recorder = Recorder::open(project.clone())?;
    // An old version may be the very one that is asked for.
    recorder.rescue.set_make_room(None);
    // One lock from first look to last record, so that a watcher records nothing in between.
    let report = retrying_after_damage(|| {
        recorder.while_locked(LOCK_TIMEOUT, |locked| restore_in(locked, &project, resolved, options, observer))
    })?;
    recorder.take_backlog().sync()?;
    recorder.save_index()?;
    let _ = recorder.rescue.take_jobs().run();
    release_free_memory();
    // What was only on the disk has become a step, which is judged best while git is as it was.
    let _ = loss::catch_up(&recorder.timeline);
    // Only git can say that it has something again, and later it may have lost it anew.
    if !report.in_git.is_empty() {
        let _ = loss::review(&recorder.timeline);
    }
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
    let mut history = History::of(locked.timeline)?;
    let disk = if existed {
        locked.capture(Dirty::everything(), observer)?;
        history.add_pending(locked.complete_state()?, locked.recorded(), project.repository().as_ref())
    } else {
        history.add_removal()?
    };

    let mut goal = goal_for(resolved, &history, project, &project.root, disk)?;
    if !options.force {
        goal.spare_moved_in(locked.moved_in())?;
    }
    let mut plan = Plan::new(&goal, options.force)?;
    if options.expected.is_some_and(|expected| expected != plan.fingerprint()) {
        return Err(problem(
            "the disk has changed since that preview, so nothing was changed",
            "look at a new preview",
        ));
    }
    let checked = Checked::of(&mut plan, &goal)?;
    remove_debris(locked, project, &history.contents, &plan)?;
    if plan.is_empty() {
        return Ok(plan.report(goal));
    }
    if !existed {
        create_root(&project.root, locked.timeline.about().and_then(|about| Some(about.identity?.owner)))?;
        project.take_over(locked.timeline)?;
        failures::forget(project);
        locked.capture(Dirty::everything(), observer)?;
    }
    locked.commit_if_changed(Draft::new(Cause::PreRestore))?;
    plan.secure(locked, &goal, options.force)?;
    locked.sync()?;
    let base = locked.captured_base()?;
    fail::point("restore-after-pre-restore");

    // The plan has the files now, and there may be very many.
    goal.withdraw(|_, wish| !wish.content.is_folder());
    release_free_memory();
    let done = apply(plan, &goal, &checked, &project.dirs)?;
    drop(checked);
    release_free_memory();
    let recorded = record(locked, base, &goal, &done).with_context(|| {
        match text::first_and_more(done.refused.iter().map(|refusal| &refusal.at)) {
            Some(names) => format!("the files but for {names} were restored, and that could not be recorded"),
            None => "the files were restored, but that could not be recorded".to_owned(),
        }
    })?;
    locked.release_guards();
    Ok(Report { recorded, ..done.report(goal) })
}

fn record(locked: &mut LockedTimeline, base: Base, goal: &Goal, done: &Plan) -> Result<Option<Oid>> {
    if done.is_empty() {
        return Ok(None);
    }
    let has_mended_git = done.edits.iter().any(|edit| edit.after.git_item().is_some());
    let mut dirty = if has_mended_git { Dirty::everything() } else { Dirty::default() };
    done.project_paths().for_each(|path| dirty.insert(path));
    for at in done.reloads.iter().flat_map(|open| database::set_of(&open.edit.at)) {
        at.in_project().into_iter().for_each(|path| dirty.insert(path));
    }
    locked.find_repository();
    locked.allow(Leeway { never_suspends: true, extra_files: done.edits.len() as u64 });
    locked.note_restored(
        done.writes().filter(|(_, it)| !it.is_captured()).map(|(edit, it)| (edit.at.clone(), it)).collect(),
    );
    locked.capture(dirty, &Unobserved)?;

    // What it wrote belongs in the record even where the rules now pass it over, or `undo` could not see it.
    let mut root = Root::open(goal.root, goal.contents.objects.hash)?;
    let written = done.writes().filter_map(|(edit, version)| Some((edit.at.in_project()?, version)));
    locked.include_files(written, goal.contents, |path| root.spelling(path).ok())?;

    let (undoes, undoes_in_part) =
        if goal.conclusion.is_partial { (Vec::new(), goal.undoes.clone()) } else { (goal.undoes.clone(), Vec::new()) };
    let trashed = BTreeSet::from_iter(done.to_trash.iter().cloned());
    let mut created = BTreeSet::new();
    for (edit, _) in done.writes().filter(|(edit, version)| edit.before.is_absent() && version.is_captured()) {
        let path = edit.at.in_project().filter(|path| !trashed.contains(*path));
        if goal.contents.at(&base.state, &edit.at)?.is_unseen() {
            created.extend(path.map(ToOwned::to_owned));
        }
    }
    let details = Restoration {
        undoes,
        undoes_in_part,
        recovers: goal.recovers.iter().copied().collect(),
        created,
        trashed,
        is_rewind: goal.is_rewind,
    };

    fail::point("restore-before-record");
    let draft =
        Draft { subject: Some(goal.subject.clone()), base: Some(base), ..Draft::new(Cause::Restore(details.into())) };
    Ok(Some(locked.commit(draft)?.id))
}

/// Clears away the temporary files of a restore that was killed. One may be what somebody saved at that
/// very moment, so whatever the store does not have goes to the trash.
fn remove_debris(locked: &mut LockedTimeline, project: &Project, contents: &Contents, plan: &Plan) -> Result<()> {
    let skipped = locked.all_skipped().into_iter().filter(|it| !it.is_dir && is_restore_temporary(it.path.name()));
    let mut found = BTreeSet::from_iter(skipped.map(|it| it.path.as_listed_in(&project.root)));
    // No capture lists an ignored folder, or one outside the project.
    let saved = Vec::from_iter(plan.writes().filter(|(_, version)| !version.is_captured()));
    let folders = BTreeSet::from_iter(
        saved.iter().filter_map(|(edit, _)| Some(edit.at.on_disk(&project.root).ok()?.parent()?.to_owned())),
    );
    let is_temporary =
        |path: &PathBuf| path.file_name().is_some_and(|name| is_restore_temporary(name.as_encoded_bytes()));
    found.extend(folders.iter().flat_map(|folder| files::children(folder)).filter(is_temporary));

    let (mut root, mut trash) =
        (Root::open(&project.root, contents.objects.hash)?, Trash::new(&project.dirs, &project.root));
    let (stored, writes_secrets) = (contents.without_previews(), saved.iter().any(|(_, version)| version.is_secret()));
    for debris in found {
        let path = RepoPath::within(&project.root, &debris);
        let has_copy = bytes::of_path(&debris).ends_with(UNFINISHED_SUFFIX.as_bytes())
            || matches!(path.as_deref().map(|path| root.entry(path)), Some(Ok(Entry::File(Some(version), _))) if stored.read_back(version).is_ok())
            || saved.iter().any(|(_, version)| stored.has_copy(*version) && contents.is_on_disk(*version, &debris));
        // What cannot be cleared away now does no harm where it is, and the trash is no place for a secret.
        if has_copy {
            let _ = scratch::discard(&debris);
        } else if let Some(path) = path.filter(|_| !writes_secrets) {
            let _ = trash.take(&path);
        }
    }
    Ok(())
}
