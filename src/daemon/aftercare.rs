//! What follows a snapshot once its request has been answered: syncing, noticing losses, logging,
//! and starting retention when that is due.

use std::{
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};

use super::{
    background,
    note::{Log, Note},
    pusher::Pusher,
};
use crate::{
    base::error,
    history::{History, Row},
    loss::{self, Losses},
    maintain::prune,
    model::Snapshot,
    project::{Project, failures},
    record::Backlog,
    sys::resources::{release_free_memory, yield_to_other_threads},
    timeline::Timeline,
};

/// Snapshots that come within this time of the first share one sync.
const BATCH_WINDOW: Duration = Duration::from_millis(300);
const LAST_REVIEW_PATIENCE: Duration = Duration::from_secs(5);
/// A review that takes longer has used enough memory for it to be worth giving back.
const LARGE_REVIEW: Duration = Duration::from_millis(100);

pub fn finish(project: &Project, backlog: &mut Backlog) -> Result<()> {
    let snapshots = sync(project, backlog)?;
    review(project, &backlog.timeline, &snapshots, None)
}

/// Syncs, starts retention if that is due, and returns the snapshots that are now on the disk.
fn sync(project: &Project, backlog: &mut Backlog) -> Result<Vec<Snapshot>> {
    backlog.sync()?;
    if let Some(chore) = prune::chore_due(project, &backlog.timeline.store, &backlog.snapshots) {
        background::spawn_maintenance(chore)?;
    }
    Ok(std::mem::take(&mut backlog.snapshots))
}

/// Notes what each snapshot discarded while the repository is still as it was then, and logs it.
fn review(project: &Project, timeline: &Timeline, snapshots: &[Snapshot], log: Option<&Log>) -> Result<()> {
    if snapshots.is_empty() {
        return Ok(());
    }
    // Whoever asks about losses judges what is left, so a failure here costs nothing.
    let _ = loss::catch_up(timeline);
    let Some(log) = log else { return Ok(()) };
    let history = History::since(timeline, snapshots[0].previous.unwrap_or(0))?;
    let mut losses = Losses::of(&history).ok();
    for snapshot in snapshots {
        let Ok(position) = history.position_of(snapshot.sequence) else { continue };
        let row = Row { snapshot, steps: vec![position] };
        let lost_files = losses.as_mut().and_then(|losses| losses.count_in(&row).ok()).unwrap_or(0);
        log(&project.root, Note::Snapshot { snapshot, stat: history.stat(snapshot).ok(), lost_files });
    }
    Ok(())
}

/// Does a watcher's aftercare on two threads, so that no request waits for a sync, and no sync waits
/// for the review of a large step.
pub struct Aftercare {
    queue: Sender<(Project, Backlog)>,
    syncing: JoinHandle<()>,
    /// Disconnects when the last review is done.
    reviewing: Receiver<()>,
}

impl Aftercare {
    pub fn start(log: Option<Log>, pusher: Pusher) -> Result<Self> {
        let (queue, batches) = crossbeam_channel::unbounded::<(Project, Backlog)>();
        let (to_review, synced) = crossbeam_channel::unbounded::<(Project, Timeline, Vec<Snapshot>)>();
        let sync_log = log.clone();
        let keep_syncing = move || {
            // What could not be synced stays in the batch, so that nothing later is marked as synced before it.
            let mut unsynced: Option<Backlog> = None;
            while let Ok((project, mut batch)) = batches.recv() {
                if let Some(mut earlier) = unsynced.take() {
                    earlier.absorb(batch);
                    batch = earlier;
                }
                let window_end = Instant::now() + BATCH_WINDOW;
                while let Ok((_, later)) = batches.recv_deadline(window_end) {
                    batch.absorb(later);
                }
                pusher.schedule(&project, &batch.timeline.store);
                match sync(&project, &mut batch) {
                    Ok(snapshots) => drop(to_review.send((project, batch.timeline, snapshots))),
                    Err(error) => {
                        report(&project, &batch.timeline, &error, sync_log.as_ref());
                        unsynced = Some(batch);
                    }
                }
            }
        };
        let (alive, reviewing) = crossbeam_channel::bounded(0);
        let keep_reviewing = move || {
            let _alive: Sender<()> = alive;
            yield_to_other_threads();
            while let Ok((project, timeline, mut snapshots)) = synced.recv() {
                snapshots.extend(synced.try_iter().flat_map(|(_, _, later)| later));
                let started = Instant::now();
                if let Err(error) = review(&project, &timeline, &snapshots, log.as_ref()) {
                    report(&project, &timeline, &error, log.as_ref());
                }
                if started.elapsed() > LARGE_REVIEW {
                    release_free_memory();
                }
            }
        };
        let named = |name: &str| thread::Builder::new().name(name.into());
        named("review").spawn(keep_reviewing)?;
        Ok(Self { queue, syncing: named("sync").spawn(keep_syncing)?, reviewing })
    }

    pub fn take(&self, project: &Project, backlog: Backlog) {
        let _ = self.queue.send((project.clone(), backlog));
    }

    /// Returns when everything has been synced, and logged unless nobody reads the log.
    pub fn finish(self) {
        drop(self.queue);
        let _ = self.syncing.join();
        let _ = self.reviewing.recv_timeout(LAST_REVIEW_PATIENCE);
    }
}

fn report(project: &Project, timeline: &Timeline, error: &anyhow::Error, log: Option<&Log>) {
    // The store may have been deleted on purpose.
    if timeline.dir.exists() {
        let message = error::describe(error);
        failures::report(project, failures::Source::Watcher, &message);
        log.iter().for_each(|log| log(&project.root, Note::Warning(&message)));
    }
}
