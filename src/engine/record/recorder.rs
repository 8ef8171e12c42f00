//! The one way that snapshots are taken, by the watcher, by hooks, by commands and by restore.

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use super::{
    backlog::Backlog,
    locked::{Carried, Draft, LockedTimeline, Outcome},
};
use crate::{
    engine::{history::Contents, room},
    model::{Cause, Danger, Snapshot, Trigger},
    platform::{
        base::{error, text},
        sys::file,
    },
    scan::{
        capture::{Dirty, Observer, Scanner, Skipped},
        project::Project,
        rescue::RescueRecorder,
    },
    storage::{
        saved::{ChunkStore, Keys, LAST_RESERVE_BYTES},
        settings::LoadedSettings,
        store::{ObjectWriter, WriterCache},
        timeline::Timeline,
    },
};

/// Records one project's snapshots, and keeps what it can between them.
pub struct Recorder {
    pub project: Project,
    pub timeline: Timeline,
    carried: Carried,
    backlog: Backlog,
    pub rescue: RescueRecorder,
}

impl Recorder {
    pub fn open(project: Project) -> Result<Self> {
        let timeline = project.open_timeline()?;
        timeline.store.prepare()?;
        if project.settings().key_file.is_none()
            && let Err(cause) = Keys::take_along(&ChunkStore::beside(&timeline.store), &project.dirs)
        {
            tracing::warn!("the key cannot be copied to the stores: {}", error::describe(&cause));
        }
        let mut rescue = RescueRecorder::new(&timeline, &project.root, project.settings());
        let store = timeline.store.clone();
        rescue.set_make_room(Some(Arc::new(move |shortage, max_bytes| room::make_room(&store, shortage, max_bytes))));
        Ok(Self { rescue, carried: Carried::default(), backlog: Backlog::new(&timeline), project, timeline })
    }

    /// Captures the disk and records what `trigger` calls for. `changes` says where to look, and is
    /// asked only once the timeline is ours, so that a failure to get it loses no event.
    pub fn record<O: Observer>(
        &mut self,
        trigger: &Trigger,
        timeout: Duration,
        changes: impl FnOnce() -> (Dirty, O),
    ) -> Result<Outcome> {
        if matches!(trigger, Trigger::Idle | Trigger::Agent(_)) && self.timeline.is_paused() {
            return Ok(Outcome::default());
        }
        let mut replaced = None;
        let is_last_chance =
            matches!(trigger, Trigger::Agent(event) if event.dangers.iter().any(Danger::is_likely_to_destroy));
        let outcome = self.with_lock(timeout, is_last_chance, |locked| {
            let (dirty, observer) = changes();
            locked.capture(dirty, &observer)?;
            let commits = locked.new_commits();
            // What was caught waits for the step that it belongs to.
            if *trigger != Trigger::Idle {
                locked.take_in_caught(&observer)?;
            }
            match trigger {
                Trigger::Idle | Trigger::Inquiry => locked.commit_if_changed(Draft::new(Cause::Idle))?,
                Trigger::Manual { message } => {
                    let cause = Cause::Manual { has_message: message.is_some() };
                    locked.commit_if_changed(Draft { subject: message.clone(), ..Draft::new(cause) })?;
                }
                Trigger::Checkpoint { checkpoint, replace } => replaced = locked.checkpoint(checkpoint, *replace)?,
                Trigger::Agent(event) => locked.apply_event(event)?,
            }
            let outcome = locked.outcome();
            locked.record_commits(commits)?;
            locked.settle_caught(trigger);
            locked.release_guards();
            Ok(outcome)
        })?;
        if !file::CAN_HOLD_UNNOTICED {
            self.close_packs();
        }
        // The name is given up only once its new snapshot is safe.
        if let Some(old) = replaced {
            self.timeline.release_checkpoint(&old)?;
        }
        Ok(outcome)
    }

    /// Has the rescue store catch up with git and with its copying. Says whether that calls for a snapshot.
    pub fn tend(&mut self, timeout: Duration, observer: &dyn Observer) -> Result<bool> {
        if self.timeline.is_paused() {
            return Ok(false);
        }
        self.while_locked(timeout, |locked| locked.scan_between_captures(observer))
    }

    /// Runs `work` with the timeline locked, after mending whatever an unclean stop has left.
    pub fn while_locked<T>(
        &mut self,
        timeout: Duration,
        work: impl FnOnce(&mut LockedTimeline) -> Result<T>,
    ) -> Result<T> {
        self.with_lock(timeout, false, work)
    }

    /// The last chance to record something may use the space that other snapshots leave free.
    fn with_lock<T>(
        &mut self,
        timeout: Duration,
        is_last_chance: bool,
        work: impl FnOnce(&mut LockedTimeline) -> Result<T>,
    ) -> Result<T> {
        let Self { project, timeline, carried, backlog, rescue } = self;
        let _span = tracing::debug_span!("record", project = %text::path(&project.root)).entered();
        let lock = timeline.lock(timeout)?;
        let cache = std::mem::take(&mut carried.writer_cache);
        let floor = rescue.make_way_for_snapshot().min(if is_last_chance { LAST_RESERVE_BYTES } else { u64::MAX });
        let writer = ObjectWriter::open(&timeline.store, floor, cache, timeout)?;

        let request_check = |failure: &anyhow::Error| {
            if error::is_damage(failure) {
                timeline.request_full_check();
            }
        };
        let opened = LockedTimeline::open(project, timeline, backlog, rescue, (lock, writer), std::mem::take(carried));
        let mut locked = opened.inspect_err(request_check)?;
        // The check is asked for before the lock is let go, so that nobody builds on the damage.
        let result = work(&mut locked).inspect_err(request_check);
        locked.hand_over_unsynced();
        let value = result?;
        *carried = locked.close().inspect_err(request_check)?;
        Ok(value)
    }

    /// Takes the work that can wait until the requests so far have been answered.
    pub fn take_backlog(&mut self) -> Backlog {
        let backlog = std::mem::replace(&mut self.backlog, Backlog::new(&self.timeline));
        Backlog { sequence: self.newest().map(|newest| newest.sequence), ..backlog }
    }

    /// The newest snapshot, if this recorder remembers it.
    pub fn newest(&self) -> Option<&Snapshot> {
        self.carried.tip.as_ref()?.newest.as_ref()
    }

    /// The reader that the last snapshot was made with.
    pub fn contents(&self) -> Option<&Contents> {
        self.carried.contents.as_ref()
    }

    pub fn has_unsaved_index(&self) -> bool {
        self.carried.scanner.as_ref().is_some_and(|scanner| scanner.has_unsaved_changes)
    }

    /// Saves the scratch index for the next process, if it has changed.
    pub fn save_index(&mut self) -> Result<()> {
        self.carried.scanner.as_mut().map_or(Ok(()), |scanner| scanner.save_index(&self.timeline.index_file()))
    }

    /// The skips in the last capture that the user should hear of.
    pub fn skipped(&mut self) -> Vec<Skipped> {
        self.carried.scanner.as_mut().map(Scanner::notable_skips).unwrap_or_default()
    }

    /// What has changed without a file event, such as git's index or its ignore settings.
    pub fn unseen_changes(&mut self) -> Dirty {
        let mut dirty = Dirty::default();
        if let Some(scanner) = &mut self.carried.scanner {
            scanner.add_unseen_changes(&mut dirty);
        }
        dirty
    }

    /// Goes on under other settings. The next capture looks at everything.
    pub fn apply_settings(&mut self, loaded: LoadedSettings) {
        self.project.loaded = loaded;
        self.rescue.apply_settings(self.project.settings());
        if let Some(old) = self.carried.scanner.take() {
            let scanner = self.carried.scanner.insert(self.project.scanner(old.index));
            scanner.has_unsaved_changes = old.has_unsaved_changes;
        }
    }

    /// Lets go of packs that a compaction may have deleted, so that their space is freed. Says whether any were open.
    pub fn close_packs(&mut self) -> bool {
        self.carried.writer_cache = WriterCache::default();
        self.carried.contents.take().is_some()
    }
}
