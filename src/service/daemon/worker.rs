//! One project's watcher: what it does for each of a closed set of messages, and for a few timers.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use super::{
    after_snapshot::AfterSnapshot,
    copy_jobs::CopyThreads,
    health::SharedHealth,
    note::{self, Note},
    protocol::{self, Response},
    screening::screened,
    shared::{Event, Shared},
};
use crate::{
    engine::record::{Outcome, Recorder},
    model::{RepoPathBuf, SkipReason, Trigger},
    platform::{
        base::{error, text},
        sys::{bytes, identity::DirId, resources::release_free_memory, socket::Stream},
    },
    scan::{
        capture::{Dirty, runaway_warning},
        project::{Project, failures},
        watch::Watch,
    },
    storage::{settings::LoadedSettings, timeline::About},
};

/// How often to look for what raises no event: a replaced root, new settings, a changed git index.
const TICK: Duration = Duration::from_secs(2);
/// The loop must come round now and then, even while a restore or a paused process has the timeline.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// The index is saved once nothing has happened for this long.
const SAVE_AFTER: Duration = Duration::from_secs(20);
/// What follows a snapshot also runs this often without a snapshot, for retention's sake.
const UPKEEP_EVERY: Duration = Duration::from_secs(600);

pub enum Message {
    Begin {
        socket_failure: Option<String>,
    },
    Record(DirId, Trigger, Stream),
    Tend(Stream),
    /// Files have changed, so the timers may be due sooner.
    Wake,
    Reload,
    Stop,
}

pub struct Worker {
    recorder: Recorder,
    watch: Watch,
    copy_jobs: CopyThreads,
    after_snapshot: AfterSnapshot,
    shared: Arc<Shared>,
    health: SharedHealth,
    /// `None` while the root is missing.
    root_identity: Option<DirId>,
    /// The directory now has another timeline, or the timeline another directory.
    is_outdated: bool,
    next_poll: Instant,
    next_tick: Instant,
    next_sweep: Instant,
    next_upkeep: Instant,
    /// After a failure, timers wait until then.
    retry_at: Instant,
    last_failure: Option<String>,
    runaways: BTreeSet<RepoPathBuf>,
}

/// Where a snapshot looks for changes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Where events have pointed so far.
    AtEvents,
    /// Wherever anything was written before now.
    Completely,
    Everywhere,
}

impl Worker {
    pub fn new(recorder: Recorder, watch: Watch, shared: Arc<Shared>, health: SharedHealth) -> Self {
        let now = Instant::now();
        Self {
            recorder,
            watch,
            copy_jobs: CopyThreads::default(),
            after_snapshot: AfterSnapshot::start(&shared),
            shared,
            health,
            root_identity: None,
            is_outdated: false,
            next_poll: now,
            next_tick: now,
            next_sweep: now,
            next_upkeep: now,
            retry_at: now,
            last_failure: None,
            runaways: BTreeSet::new(),
        }
    }

    /// Deals with `message`, and with the timers that are due. Returns false if it is time to end.
    pub fn handle(&mut self, message: Message) -> bool {
        match message {
            Message::Begin { socket_failure } => self.begin(socket_failure),
            // Closing the stream has the client scan for itself.
            Message::Record(dir, ..) if DirId::of(&self.recorder.project.root) != Some(dir) => {}
            Message::Record(_, trigger, stream) => self.answer(&trigger, &stream),
            Message::Tend(stream) => {
                self.tend_held_files();
                let _ = protocol::send(&stream, &Response::Tended);
            }
            Message::Reload => {
                self.reload_settings();
                self.snapshot(&Trigger::Idle, Reach::Everywhere);
            }
            Message::Stop => return false,
            Message::Wake => {}
        }
        self.run_timers()
    }

    fn begin(&mut self, socket_failure: Option<String>) {
        // A sandbox may deny sockets. Hooks then scan for themselves, and the rest works as ever.
        if let Some(failure) = socket_failure {
            self.complain(&format!("{failure}; it still records when idle, and hooks scan the project"));
        }
        self.note_environment();
        self.warn_about_settings(&self.recorder.project.loaded);
        self.snapshot(&Trigger::Idle, Reach::Everywhere);
        self.health.lock().info.is_ready = true;
        self.say(Note::Watching);
        let _ = self.shared.events.send(Event::Ready);
        self.save_index();
    }

    fn answer(&mut self, trigger: &Trigger, client: &Stream) {
        let outcome = self.attempt(trigger, Reach::Completely);
        let outcome = outcome.map(|outcome| screened(outcome, trigger, &self.recorder));
        let _ = protocol::send(client, &outcome.as_ref().map_or(Response::Failed, |it| Response::Recorded(*it)));
        self.health.lock().last_used = Instant::now();
        self.conclude(outcome);
    }

    /// Takes a last snapshot. What it returns has yet to get that onto the disk.
    pub fn end(mut self) -> AfterSnapshot {
        if self.recorder.timeline.dir.exists() && !self.is_outdated {
            self.snapshot(&Trigger::Idle, Reach::Completely);
            self.save_index();
        }
        self.tend_held_files();
        self.copy_jobs.finish();
        self.after_snapshot
    }

    pub fn next_deadline(&self) -> Instant {
        let timers = [self.idle_deadline(), self.poll_deadline()].into_iter().flatten();
        timers.fold(self.next_sweep, Instant::min).max(self.retry_at).min(self.next_tick)
    }

    /// When to look again into mounts that raise no events.
    fn poll_deadline(&self) -> Option<Instant> {
        self.watch.has_blind_spots().then_some(self.next_poll)
    }

    fn idle_deadline(&self) -> Option<Instant> {
        let settings = self.recorder.project.settings();
        let activity = self.watch.activity()?;
        activity.last.map(|last| last + settings.idle).into_iter().chain([activity.first + settings.max_wait]).min()
    }

    /// Does what the timers call for. Returns false if this worker has to be replaced by a new one.
    fn run_timers(&mut self) -> bool {
        let now = Instant::now();
        let mut has_unseen_changes = false;
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            has_unseen_changes =
                self.check_root_and_settings().is_ok() && self.watch.add(self.recorder.unseen_changes());
            self.is_outdated |= !self.recorder.timeline.watcher_file().exists() || !self.has_its_timeline();
            self.tend_rescue_store();
            self.tidy_up(now);
        }
        if self.is_outdated {
            return false;
        }
        if now >= self.retry_at {
            if now >= self.next_sweep {
                self.snapshot(&Trigger::Idle, Reach::Everywhere);
            } else if has_unseen_changes
                || [self.idle_deadline(), self.poll_deadline()].iter().flatten().any(|due| now >= *due)
            {
                self.snapshot(&Trigger::Idle, Reach::AtEvents);
            }
        }
        true
    }

    /// Whether the timeline is still that of the root. If it has followed a move, so does the watcher.
    fn has_its_timeline(&self) -> bool {
        let Recorder { project, timeline, .. } = &self.recorder;
        let new_path = |about: About| {
            let has_followed = about.project != project.root && about.exists();
            if has_followed { Some(about.project) } else { about.moved_to() }
        };
        let moved_to = timeline.about().and_then(new_path);
        let is_kept = match self.root_identity {
            Some(_) => project.find_timeline().map_or(true, |found| found.is_some_and(|it| it.dir == timeline.dir)),
            None => moved_to.is_none(),
        };
        if let Some(root) = moved_to.filter(|_| !is_kept) {
            self.say(Note::Info(&format!("the directory has moved to {}", text::path(&root))));
            let _ = self.shared.events.send(Event::Moved(root));
        }
        is_kept
    }

    fn tend_held_files(&mut self) {
        self.recorder.rescue.tend_held_files();
        self.copy_jobs.start(&self.recorder.project, &mut self.recorder.rescue);
        self.health.lock().info.held_files = self.recorder.rescue.held_count();
    }

    /// Git's own state changes without an event, and a large folder takes several scans to copy.
    fn tend_rescue_store(&mut self) {
        let is_in_order = self.root_identity.is_some() && !self.is_outdated && self.last_failure.is_none();
        if is_in_order
            && self.recorder.rescue.has_news()
            && self.recorder.tend(Duration::ZERO, &self.watch.observer()).unwrap_or(false)
        {
            self.watch.add(Dirty::everything());
        }
        self.tend_held_files();
    }

    fn tidy_up(&mut self, now: Instant) {
        let quiet_for = {
            let mut health = self.health.lock();
            health.heartbeat = now;
            now.duration_since(health.last_used)
        };
        if quiet_for >= TICK && self.recorder.close_packs() {
            release_free_memory();
        }
        if quiet_for >= SAVE_AFTER {
            self.save_index();
        }
        if now >= self.next_upkeep {
            self.next_upkeep = now + UPKEEP_EVERY;
            let backlog = self.recorder.take_backlog();
            self.after_snapshot.take(&self.recorder.project, backlog);
        }
    }

    fn snapshot(&mut self, trigger: &Trigger, reach: Reach) {
        let outcome = self.attempt(trigger, reach);
        self.conclude(outcome);
    }

    fn attempt(&mut self, trigger: &Trigger, reach: Reach) -> Result<Outcome> {
        let started = Instant::now();
        let outcome = self.check_root_and_settings().and_then(|()| {
            let (watch, log, root) = (&self.watch, &self.shared.log, self.recorder.project.root.clone());
            let progress = |done, total| log.iter().for_each(|log| log(&root, Note::Progress { done, total }));
            self.recorder.record(trigger, LOCK_TIMEOUT, || {
                let (dirty, registrar) = watch.take(reach == Reach::Completely, &progress);
                (if reach == Reach::Everywhere { Dirty::everything() } else { dirty }, registrar)
            })
        });
        let (settings, elapsed) = (self.recorder.project.settings(), started.elapsed());
        // Polling takes at most a tenth of a core, unless that would break `max_wait_ms`.
        self.next_poll =
            Instant::now() + settings.idle.max(elapsed * 10).min(settings.max_wait).max(Duration::from_millis(50));
        if self.watch.polling_reason().is_some() {
            self.next_sweep = self.next_poll;
        } else if reach == Reach::Everywhere {
            self.next_sweep = Instant::now() + settings.sweep;
        }
        // A paused recorder leaves the events, which would otherwise be due again at once.
        if outcome.as_ref().is_ok_and(|it| it.newest.is_none()) && self.recorder.timeline.is_paused() {
            self.retry_at = Instant::now() + TICK;
        }
        self.shared.latency.observe(elapsed.as_secs_f64());
        outcome
    }

    /// Everything about an attempt that its client need not wait for.
    fn conclude(&mut self, outcome: Result<Outcome>) {
        self.copy_jobs.start(&self.recorder.project, &mut self.recorder.rescue);
        let backlog = self.recorder.take_backlog();
        let count = backlog.snapshots.len() as u64;
        let marks_changed = backlog.snapshots.iter().any(|snapshot| snapshot.state.marks != snapshot.base.state.marks);
        if !backlog.is_empty() {
            self.after_snapshot.take(&self.recorder.project, backlog);
        }
        let polling_reason = self.watch.polling_reason();
        let before = {
            let mut health = self.health.lock();
            let before = health.info.clone();
            health.snapshots += count;
            health.info.held_files = self.recorder.rescue.held_count();
            health.last_snapshot = self.recorder.newest().map(|newest| newest.time).or(health.last_snapshot);
            health.last_used = if count > 0 { Instant::now() } else { health.last_used };
            (health.overflows, health.is_suspended) = (self.watch.overflows(), outcome.is_err());
            health.info.polling_reason.clone_from(&polling_reason);
            before
        };
        if let Some(reason) = polling_reason.filter(|_| before.polling_reason.is_none()) {
            self.say(Note::Warning(&format!("polling for changes, because {reason}")));
        }
        match outcome {
            Ok(outcome) => {
                if self.last_failure.take().is_some() {
                    self.say(Note::Info("snapshots have resumed"));
                }
                if marks_changed || !before.is_ready {
                    self.review_skips();
                }
                if outcome.files_read > 100 {
                    release_free_memory();
                }
            }
            Err(_) if self.is_outdated => {}
            Err(error) => self.note_failure(&error),
        }
    }

    fn note_failure(&mut self, error: &anyhow::Error) {
        // The dirty set went with the failed attempt.
        self.watch.start_over();
        let is_gone = !self.recorder.project.root.is_dir();
        let message = if is_gone {
            let root = text::shell_word(bytes::of_path(&self.recorder.project.root));
            format!("the directory is gone; if that was a mistake, run `wipsnap recover -C {root}`")
        } else {
            error::describe(error)
        };
        let pause = if self.last_failure.is_some() && !is_gone {
            self.recorder.project.settings().max_wait.min(TICK * 2)
        } else {
            TICK / 4
        };
        self.retry_at = Instant::now() + pause;
        // Figures in the message change from one try to the next, and that is no news.
        let gist: String = message.chars().filter(|c| !c.is_ascii_digit()).collect();
        if self.last_failure.as_ref() != Some(&gist) {
            self.say(Note::Warning(&message));
            if !is_gone {
                failures::report(&self.recorder.project, failures::Source::Watcher, &message);
            }
            self.health.lock().failures += 1;
        }
        self.last_failure = Some(gist);
    }

    fn review_skips(&mut self) {
        let skipped = self.recorder.skipped();
        self.health.lock().skipped = skipped.len();
        let runaways: BTreeSet<_> = skipped
            .into_iter()
            .filter(|skipped| skipped.reason == SkipReason::Runaway)
            .map(|skipped| skipped.path)
            .collect();
        for path in runaways.difference(&self.runaways) {
            self.say(Note::Warning(&runaway_warning(path)));
        }
        self.runaways = runaways;
    }

    /// Notices what no event reports: a root that was moved or replaced, and new settings.
    fn check_root_and_settings(&mut self) -> Result<()> {
        let identity = DirId::of(&self.recorder.project.root);
        if std::mem::replace(&mut self.root_identity, identity) != identity {
            self.watch.start_over();
            self.is_outdated |= !self.has_its_timeline();
        }
        self.watch.check_mounts();
        if self.is_outdated {
            bail!("another directory has taken its place");
        }
        if identity.is_none() {
            bail!("the directory is gone");
        }
        if self.recorder.project.loaded.sources.have_changed() {
            self.reload_settings();
        }
        Ok(())
    }

    fn reload_settings(&mut self) {
        let project = &self.recorder.project;
        let mut loaded = Project::at(&project.dirs, &project.root).loaded;
        self.warn_about_settings(&loaded);
        if !loaded.problems.is_empty() {
            // The last good settings stay, but a secret that was named beside the mistake is one at once.
            let mut settings = project.settings().clone();
            settings.secrets.extend(
                loaded.settings.secrets.into_iter().filter(|patterns| !project.settings().secrets.contains(patterns)),
            );
            loaded.settings = settings;
        }
        self.recorder.apply_settings(loaded);
        self.note_environment();
        self.watch.start_over();
    }

    fn note_environment(&self) {
        if let Err(error) = self.recorder.project.note_environment(&self.recorder.timeline) {
            self.complain(&error::describe(&error));
        }
    }

    /// Warns in the log, and in `status` for those who cannot see the log.
    fn complain(&self, message: &str) {
        self.say(Note::Warning(message));
        failures::report(&self.recorder.project, failures::Source::Watcher, message);
    }

    fn warn_about_settings(&self, loaded: &LoadedSettings) {
        loaded.problems.iter().chain(&loaded.passed_over).for_each(|message| self.say(Note::Warning(message)));
    }

    fn save_index(&mut self) {
        if self.recorder.has_unsaved_index() {
            if let Err(error) = self.recorder.save_index() {
                self.say(Note::Warning(&error::describe(&error)));
            }
            release_free_memory();
        }
    }

    fn say(&self, note: Note) {
        note::say(self.shared.log.as_ref(), &self.recorder.project.root, note);
    }
}
