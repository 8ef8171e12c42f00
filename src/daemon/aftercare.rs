//! What follows a snapshot once its request has been answered: syncing, noticing losses, logging,
//! and starting retention when that is due.

use std::{
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::Sender;

use super::{Log, Note, background, pusher::Pusher};
use crate::{
    base::error,
    timeline::{History, LossFinder, Project, Row, Unfinished, failures, prune},
};

/// Snapshots that come within this time of the first share one sync.
const BATCH_WINDOW: Duration = Duration::from_millis(300);

pub fn finish(project: &Project, unfinished: &mut Unfinished, log: Option<&Log>) -> Result<()> {
    unfinished.sync()?;
    let snapshots = std::mem::take(&mut unfinished.snapshots);
    if prune::is_due(&project.dirs, &snapshots) {
        background::spawn_maintenance()?;
    }
    if snapshots.is_empty() {
        return Ok(());
    }
    let history = History::of(&unfinished.timeline)?;
    let mut losses = LossFinder::new(&history);
    for snapshot in &snapshots {
        let Ok(position) = history.pins().binary_search_by_key(&snapshot.sequence, |pin| pin.sequence) else {
            continue;
        };
        // Losses are worked out again when they are asked for, so a failure here costs nothing.
        let _ = losses.dropped_by(position);
        if let Some(log) = log {
            let lost_files = losses.count_in(&Row { snapshot, steps: vec![position] }).unwrap_or(0);
            log(&project.root, Note::Snapshot { snapshot, history: &history, lost_files });
        }
    }
    Ok(())
}

/// Does a watcher's aftercare on a thread of its own, so that the next request never waits for it.
pub struct Aftercare {
    queue: Sender<(Project, Unfinished)>,
    thread: JoinHandle<()>,
}

impl Aftercare {
    pub fn start(log: Option<Log>, pusher: Pusher) -> Result<Self> {
        let (queue, batches) = crossbeam_channel::unbounded::<(Project, Unfinished)>();
        let work = move || {
            // What could not be synced stays in the batch, so that nothing later is marked as synced before it.
            let mut unsynced: Option<Unfinished> = None;
            while let Ok((project, mut batch)) = batches.recv() {
                if let Some(mut earlier) = unsynced.take() {
                    earlier.absorb(batch);
                    batch = earlier;
                }
                let window_end = Instant::now() + BATCH_WINDOW;
                while let Ok((_, later)) = batches.recv_deadline(window_end) {
                    batch.absorb(later);
                }
                let result = finish(&project, &mut batch, log.as_ref());
                pusher.schedule(&project, &batch.timeline.store);
                if let Err(error) = result
                    && batch.timeline.dir.exists()
                {
                    let message = error::describe(&error);
                    failures::report(&project, "watcher", &message);
                    log.iter().for_each(|log| log(&project.root, Note::Warning(&message)));
                    unsynced = Some(batch);
                }
            }
        };
        Ok(Self { queue, thread: thread::Builder::new().name("aftercare".into()).spawn(work)? })
    }

    pub fn take(&self, project: &Project, unfinished: Unfinished) {
        let _ = self.queue.send((project.clone(), unfinished));
    }

    /// Returns when everything has been synced.
    pub fn finish(self) {
        drop(self.queue);
        let _ = self.thread.join();
    }
}
