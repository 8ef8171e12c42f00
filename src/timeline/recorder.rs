//! The one way that snapshots are taken, by the watcher, by hooks, by commands and by restore.

use std::time::Duration;

use anyhow::Result;

use super::{Details, Draft, Kind, Project, Snapshot, Timeline, Trigger, heal, session::Known, survey::notable_skips};
use crate::{
    base::oid::Oid,
    capture::{Dirty, Observer, Scanner, Skipped},
    project::LoadedSettings,
    store::{Objects, Unsynced, WriterCache},
};

/// Records one project's snapshots, and keeps what it can between them.
pub struct Recorder {
    pub project: Project,
    pub timeline: Timeline,
    pub(super) objects: Objects,
    /// These two are lent to each session, and a session that fails does not give them back.
    pub(super) scanner: Option<Scanner>,
    pub(super) known: Option<Known>,
    pub(super) writer_cache: WriterCache,
    pub(super) unsynced: Unsynced,
    pub(super) recorded: Vec<Snapshot>,
    pub(super) index_is_saved: bool,
}

/// The answer to a request.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Outcome {
    pub created: bool,
    /// The newest snapshot. The `repo` store has none until the tree first differs from `HEAD`.
    pub newest: Option<Oid>,
    pub files_read: usize,
}

/// What is left to do after requests have been answered.
pub struct Unfinished {
    pub timeline: Timeline,
    pub snapshots: Vec<Snapshot>,
    unsynced: Unsynced,
    /// The newest snapshot that `unsynced` completes.
    sequence: Option<u64>,
}

impl Recorder {
    pub fn open(project: Project) -> Result<Self> {
        let timeline = project.open_timeline()?;
        timeline.store.prepare()?;
        Ok(Self {
            objects: timeline.store.objects(),
            project,
            timeline,
            scanner: None,
            known: None,
            writer_cache: WriterCache::default(),
            unsynced: Unsynced::default(),
            recorded: Vec::new(),
            index_is_saved: true,
        })
    }

    /// Captures the disk and records what `trigger` calls for. `changes` says where to look, and is
    /// asked only once the timeline is ours, so that a failure to get it loses no event.
    pub fn record<O: Observer>(
        &mut self,
        trigger: &Trigger,
        patience: Duration,
        changes: impl FnOnce() -> (Dirty, O),
    ) -> Result<Outcome> {
        let mut replaced = None;
        let outcome = self.in_session(patience, |session| {
            let (dirty, observer) = changes();
            session.capture(dirty, &observer)?;
            match trigger {
                Trigger::Idle => session.commit_if_changed(Draft::new(Kind::Idle))?,
                Trigger::Manual { message } => {
                    let details = Details { has_message: message.is_some(), ..Details::default() };
                    session.commit_if_changed(Draft {
                        subject: message.clone(),
                        details,
                        ..Draft::new(Kind::Manual)
                    })?;
                }
                Trigger::Checkpoint { checkpoint, replace } => replaced = session.checkpoint(checkpoint, *replace)?,
                Trigger::Agent(event) => session.apply_event(event)?,
            }
            Ok(session.outcome())
        })?;
        // The name is given up only once its new snapshot is safe.
        replaced.map_or(Ok(()), |old| self.timeline.release_checkpoint(&old))?;
        Ok(outcome)
    }

    /// Takes the work that can wait until the requests so far have been answered.
    pub fn take_unfinished(&mut self) -> Unfinished {
        Unfinished {
            timeline: self.timeline.clone(),
            snapshots: std::mem::take(&mut self.recorded),
            unsynced: std::mem::take(&mut self.unsynced),
            sequence: self.known.as_ref().and_then(|known| Some(known.newest.as_ref()?.sequence)),
        }
    }

    pub fn last_snapshot_time(&self) -> Option<jiff::Timestamp> {
        Some(self.known.as_ref()?.newest.as_ref()?.time)
    }

    pub fn index_is_saved(&self) -> bool {
        self.index_is_saved
    }

    /// Saves the scratch index for the next process, if it has changed.
    pub fn save_index(&mut self) -> Result<()> {
        let was_saved = std::mem::replace(&mut self.index_is_saved, true);
        if let Some(scanner) = self.scanner.as_mut().filter(|_| !was_saved) {
            scanner.settle();
            scanner.index.save(&self.timeline.index_file())?;
        }
        Ok(())
    }

    /// The skips in the last capture that the user should hear of.
    pub fn skipped(&mut self) -> Vec<Skipped> {
        self.scanner.as_mut().map(notable_skips).unwrap_or_default()
    }

    /// What has changed without a file event, such as git's index or its ignore settings.
    pub fn unseen_changes(&mut self) -> Dirty {
        let mut dirty = Dirty::default();
        if let Some(scanner) = &mut self.scanner {
            scanner.add_unseen_changes(&mut dirty);
        }
        dirty
    }

    /// Goes on under other settings. The next capture looks at everything.
    pub fn apply_settings(&mut self, loaded: LoadedSettings) {
        self.project.loaded = loaded;
        self.scanner = self.scanner.take().map(|old| self.project.scanner(old.index));
    }

    /// Lets go of packs that a compaction may have deleted, so that their space is freed.
    pub fn close_packs(&mut self) {
        self.objects.close();
        self.writer_cache = WriterCache::default();
    }
}

impl Unfinished {
    pub fn is_empty(&self) -> bool {
        self.snapshots.is_empty() && self.unsynced.is_empty()
    }

    pub fn absorb(&mut self, later: Self) {
        self.snapshots.extend(later.snapshots);
        self.unsynced.absorb(later.unsynced);
        self.sequence = later.sequence.or(self.sequence);
    }

    /// Gets everything onto the disk.
    pub fn sync(&mut self) -> Result<()> {
        self.unsynced.sync()?;
        self.unsynced = Unsynced::default();
        self.sequence.map_or(Ok(()), |sequence| heal::mark_synced(&self.timeline, sequence))?;
        self.timeline.store.release_kept_packs()
    }
}
