//! What follows a snapshot once its request has been answered: syncing, noticing losses, logging,
//! and starting retention when that is due.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    task::JoinHandle,
    time::{timeout, timeout_at},
};

use super::{
    background,
    note::{Log, Note},
    shared::Shared,
};
use crate::{
    engine::{
        history::{History, Row},
        loss::{self, Losses},
        maintain::prune,
        record::Backlog,
    },
    model::Snapshot,
    platform::{base::error, sys::resources::release_free_memory},
    scan::project::{Project, failures},
    storage::timeline::Timeline,
};

/// Snapshots that come within this time of the first share one sync.
const BATCH_WINDOW: Duration = Duration::from_millis(300);
const LAST_REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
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
        let Some(position) = history.position_of(snapshot.sequence) else { continue };
        let row = Row { snapshot, steps: vec![position], sole_file: None };
        let lost = losses.as_mut().and_then(|losses| losses.count_in(&row).ok()).unwrap_or_default();
        log(&project.root, Note::Snapshot { snapshot, stat: history.stat(snapshot).ok(), lost });
    }
    Ok(())
}

/// Does what follows a watcher's snapshots in two stages, so that no request waits for a sync, and no sync waits
/// for the review of a large step.
pub struct AfterSnapshot {
    queue: UnboundedSender<(Project, Backlog)>,
    syncing: JoinHandle<Result<()>>,
    reviewing: JoinHandle<()>,
}

type Synced = (Project, Timeline, Vec<Snapshot>);

impl AfterSnapshot {
    pub fn start(shared: &Arc<Shared>) -> Self {
        let ((queue, batches), (to_review, synced)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        Self {
            queue,
            syncing: shared.pools.spawn(keep_syncing(batches, to_review, shared.clone())),
            reviewing: shared.pools.spawn(keep_reviewing(synced, shared.clone())),
        }
    }

    pub fn take(&self, project: &Project, backlog: Backlog) {
        let _ = self.queue.send((project.clone(), backlog));
    }

    /// Returns when everything has been synced, and logged unless nobody reads the log.
    pub async fn finish(self) {
        drop(self.queue);
        let _ = self.syncing.await;
        let _ = timeout(LAST_REVIEW_TIMEOUT, self.reviewing).await;
    }
}

async fn keep_syncing(
    mut batches: UnboundedReceiver<(Project, Backlog)>,
    to_review: UnboundedSender<Synced>,
    shared: Arc<Shared>,
) -> Result<()> {
    // What could not be synced stays in the batch, so that nothing later is marked as synced before it.
    let mut unsynced: Option<Backlog> = None;
    while let Some((project, mut batch)) = batches.recv().await {
        if let Some(mut earlier) = unsynced.take() {
            earlier.absorb(batch);
            batch = earlier;
        }
        let window_end = Instant::now() + BATCH_WINDOW;
        while let Ok(Some((_, later))) = timeout_at(window_end.into(), batches.recv()).await {
            batch.absorb(later);
        }
        let (log, pusher, to_review) = (shared.log.clone(), shared.pusher.clone(), to_review.clone());
        let job = move || {
            pusher.schedule(&project, &batch.timeline.store);
            match sync(&project, &mut batch) {
                Ok(snapshots) => drop(to_review.send((project, batch.timeline, snapshots))),
                Err(error) => {
                    report(&project, &batch.timeline, &error, log.as_ref());
                    return Some(batch);
                }
            }
            None
        };
        unsynced = shared.pools.work(job).await?;
    }
    Ok(())
}

async fn keep_reviewing(mut synced: UnboundedReceiver<Synced>, shared: Arc<Shared>) {
    while let Some((project, timeline, mut snapshots)) = synced.recv().await {
        while let Ok((_, _, later)) = synced.try_recv() {
            snapshots.extend(later);
        }
        let log = shared.log.clone();
        let job = move || {
            let started = Instant::now();
            if let Err(error) = review(&project, &timeline, &snapshots, log.as_ref()) {
                report(&project, &timeline, &error, log.as_ref());
            }
            if started.elapsed() > LARGE_REVIEW {
                release_free_memory();
            }
        };
        let _ = shared.pools.work_unhurried(job).await;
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
