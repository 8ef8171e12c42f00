//! Getting a snapshot taken: by the watcher if one answers, else by a scan in this process.

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    after_snapshot, background,
    copy_jobs::report_copying,
    holder::{Holder, wait_for_holders},
    protocol::{self, Request, Response, WatcherInfo},
    screening::screened,
};
use crate::{
    engine::{
        maintain::prune,
        record::{Outcome, Recorder},
    },
    model::{Location, SkipReason, Trigger},
    platform::{
        base::{
            error, files,
            lock::{Access, LOCK_TIMEOUT, Lock},
            log,
        },
        sys::{
            identity::DirId,
            process::{self, Detached, Waiter},
            resources::yield_to_other_processes,
            stamp::Stamp,
        },
    },
    scan::{
        capture::{Dirty, Observer, Skipped, Unobserved},
        project::{Project, failures},
    },
    storage::{
        saved::{ChunkStore, Spool},
        settings::Dirs,
        timeline::Timeline,
    },
};

/// A watcher that takes longer is taken to be stuck.
const WATCHER_TIMEOUT: Duration = Duration::from_secs(3);
/// A person's command waits this long for the background copy of a file that has gone meanwhile.
pub const COPY_PATIENCE: Duration = Duration::from_secs(60);
/// How long a hook's detached remainder waits for its turn, as behind a large first snapshot.
const DETACHED_TIMEOUT: Duration = Duration::from_secs(600);

pub enum Via {
    Watcher,
    /// With the folders that were left out as runaways.
    Scan(Vec<Skipped>),
}

/// Records what `trigger` calls for, and returns once it is safe.
pub fn record(project: &Project, trigger: &Trigger, observer: impl Observer) -> Result<(Outcome, Via)> {
    // A checkpoint must not be tried twice, as it would be after a slow watcher.
    if !matches!(trigger, Trigger::Checkpoint { .. })
        && let Some(outcome) = ask_to_record(project, trigger, WATCHER_TIMEOUT)
    {
        return Ok((outcome, Via::Watcher));
    }
    record_durably(project, trigger, observer)
}

/// As [`record`], but by a scan that trusts no event, and synced before it returns.
pub fn record_durably(project: &Project, trigger: &Trigger, observer: impl Observer) -> Result<(Outcome, Via)> {
    let (mut recorder, outcome) = scan(project, trigger, LOCK_TIMEOUT, observer)?;
    // The snapshot is whole without this.
    if let Err(error) = prune::stop_borrowing(&project.dirs, &recorder.timeline.store) {
        failures::report(project, failures::Source::Retention, &error::describe(&error));
    }
    after_snapshot::finish(project, &mut recorder.take_backlog())?;
    save_index(&mut recorder);
    finish_rescuing(&mut recorder);
    if recorder.rescue.backups().is_some() && !recorder.timeline.is_watched() {
        report_copying(project, background::spawn_hook(&project.root));
    }
    let runaways = recorder.skipped().into_iter().filter(|skipped| skipped.reason == SkipReason::Runaway).collect();
    Ok((outcome, Via::Scan(runaways)))
}

/// As [`record`], but it returns by `deadline` whatever happens, and leaves failures for `status`. Says
/// whether a call that has ended is known to have discarded nothing.
pub fn record_for_hook(project: &Project, trigger: &Trigger, deadline: Instant, start_watcher: bool) -> bool {
    // Saving what is in danger takes time, which a scan would only have to spend again.
    let has_dangers = matches!(trigger, Trigger::Agent(event) if !event.dangers.is_empty());
    let timeout = deadline.saturating_duration_since(Instant::now()).mul_f32(if has_dangers { 0.8 } else { 0.5 });
    if let Some(outcome) = ask_to_record(project, trigger, timeout) {
        return !outcome.may_have_discarded;
    }
    let relaunch = || Ok(background::for_hook(protocol::line_of(&(&project.root, trigger, start_watcher))?));
    let detached = process::detach(deadline, relaunch, |waiter| scan_for_hook(project, trigger, start_watcher, waiter));
    match detached {
        Detached::InTime { answer } => return answer,
        Detached::Late => failures::report_late_hook(project),
        Detached::Killed => {
            failures::report(project, failures::Source::Hook, "its snapshot was killed, perhaps for lack of memory")
        }
    }
    false
}

/// Does the work of the hook that has started this process, and has put that on its standard input.
pub fn take_over_from_hook() -> Result<()> {
    let work = protocol::receive::<(PathBuf, Trigger, bool)>(std::io::stdin())?;
    let ((root, trigger, start_watcher), dirs) =
        (work.context("the hook is of another build")?, Dirs::from_environment()?);
    log::to_file(dirs.log_file());
    let project = Project::at(&dirs, &root);
    let blamed = project.clone();
    std::panic::set_hook(Box::new(move |panic| failures::report(&blamed, failures::Source::Hook, &panic.to_string())));
    scan_for_hook(&project, &trigger, start_watcher, Waiter::on_stdout());
    Ok(())
}

/// The hook waits only until the snapshot is taken.
fn scan_for_hook(project: &Project, trigger: &Trigger, start_watcher: bool, mut waiter: Waiter) {
    let report = |error: anyhow::Error| failures::report(project, failures::Source::Hook, &error::describe(&error));
    let (mut recorder, outcome) = match scan(project, trigger, DETACHED_TIMEOUT, Unobserved) {
        Ok(scanned) => scanned,
        Err(error) => return report(error),
    };
    waiter.answer = !screened(outcome, trigger, &recorder).may_have_discarded;
    // The agent need not wait for the index to be saved, but the next hook must.
    let next_must_wait = recorder.timeline.lock(Duration::ZERO);

    if recorder.timeline.is_paused() {
        return;
    }
    if start_watcher && !recorder.timeline.is_watched() {
        background::spawn_watcher(&project.root).unwrap_or_else(report);
    }
    let holder = Holder::of(trigger, &recorder);
    drop(waiter);
    save_index(&mut recorder);
    drop(next_must_wait);
    // The store may have been deleted on purpose in the meantime.
    if let Err(error) = after_snapshot::finish(project, &mut recorder.take_backlog())
        && recorder.timeline.dir.exists()
    {
        report(error);
    }
    if let Some(holder) = holder {
        report_copying(project, recorder.rescue.take_jobs().run());
        holder.stay(&mut recorder);
    }
    if start_watcher {
        report_copying(project, recorder.rescue.take_jobs().run());
    } else {
        finish_rescuing(&mut recorder);
        yield_to_other_processes();
        recorder.rescue.backups().into_iter().for_each(|backups| report_copying(project, backups.run()));
    }
}

/// Has whoever holds or has caught files that have gone begin to save them, since those may be the only copies.
pub fn secure_held_files(project: &Project) {
    secure_held_files_by(project, Instant::now() + COPY_PATIENCE);
}

/// As [`secure_held_files`]. A copy that had been begun before its file went is waited for until `deadline`.
pub fn secure_held_files_by(project: &Project, deadline: Instant) {
    let Ok(Some(timeline)) = project.find_timeline() else { return };
    let _ = protocol::ask(&timeline.dir, &Request::Tend, WATCHER_TIMEOUT);
    wait_for_holders(&timeline, WATCHER_TIMEOUT);
    ChunkStore::beside(&timeline.store).wait_for_copies_of_what_went(deadline);
    if has_caught_files(project) {
        let recorded = record(project, &Trigger::Inquiry, Unobserved);
        report_copying(project, recorded.map(drop));
    }
}

/// A large file that has just come back may have no other copy, so a watcher must not wait for an idle moment to hold it.
pub fn have_large_files_held(project: &Project, written: &[Location]) {
    let size_of = |at: &Location| Some(Stamp::at(&at.on_disk(&project.root).ok()?)?.size);
    if written.iter().filter_map(size_of).any(|size| size > project.settings().rescue_file_bytes) {
        ask_to_record(project, &Trigger::Idle, WATCHER_TIMEOUT);
    }
}

/// Whether `run --everywhere` has kept files that the next snapshot of the project would take in.
pub fn has_caught_files(project: &Project) -> bool {
    let has_any = |timeline: Timeline| Spool::all_of(&timeline).iter().any(Spool::has_news);
    project.root.is_dir() && project.find_timeline().ok().flatten().is_some_and(has_any)
}

/// Does what a watcher would do bit by bit. A file that never rests is left for another time.
fn finish_rescuing(recorder: &mut Recorder) {
    const MAX_ROUNDS: usize = 100;
    for _ in 0..MAX_ROUNDS {
        let waiting = recorder.rescue.files_to_copy();
        if waiting == 0 {
            break;
        }
        // Others get their turn at the lock in between.
        thread::sleep(Duration::from_millis(15));
        if recorder.tend(LOCK_TIMEOUT, &Unobserved).is_err() || recorder.rescue.files_to_copy() >= waiting {
            break;
        }
    }
    report_copying(&recorder.project, recorder.rescue.take_jobs().run());
}

fn ask_to_record(project: &Project, trigger: &Trigger, timeout: Duration) -> Option<Outcome> {
    let dir = DirId::of(&project.root)?;
    match protocol::ask(&project.timeline_dir_of(dir)?, &Request::RecordIn(dir, trigger.clone()), timeout) {
        Ok(Response::Recorded(outcome)) => Some(outcome),
        _ => None,
    }
}

fn scan(
    project: &Project,
    trigger: &Trigger,
    timeout: Duration,
    observer: impl Observer,
) -> Result<(Recorder, Outcome)> {
    project.check_capturable()?;
    let mut recorder = Recorder::open(project.clone())?;
    // Beside a watcher, this process is only a guest on the timeline.
    if !recorder.timeline.is_watched() {
        project.note_environment(&recorder.timeline)?;
    }
    let outcome =
        error::retrying_after_damage(|| recorder.record(trigger, timeout, || (Dirty::everything(), &observer)))?;
    Ok((recorder, outcome))
}

/// The snapshot is safe without it, so a failure here only makes the next scan slower.
fn save_index(recorder: &mut Recorder) {
    if let Err(error) = recorder.save_index() {
        failures::report(&recorder.project, failures::Source::Index, &error::describe(&error));
    }
}

/// Ends the watcher of `timeline` if a hook started it, and waits for that. Says whether one has ended.
pub fn end_background_watcher(timeline: &Timeline) -> bool {
    let holder = files::read_json::<WatcherInfo>(&timeline.watcher_file());
    if !timeline.is_watched() || !holder.is_some_and(|it| it.is_background && !it.is_leashed) {
        return false;
    }
    let _ = protocol::ask(&timeline.dir, &Request::Yield, WATCHER_TIMEOUT);
    Lock::try_for(&timeline.watcher_file(), Access::Shared, LOCK_TIMEOUT).is_ok_and(|lock| lock.is_some())
}
