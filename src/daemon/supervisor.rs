//! The `watch` process: one worker for each project, and the manners that a service manager expects.

use std::{
    collections::{BTreeMap, HashMap},
    io::{IsTerminal, Read},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::Sender;
use prometheus_client::metrics::histogram::Histogram;
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{
    Log, Note,
    coverage::Coverage,
    metrics::{self, Watched},
    pusher::Pusher,
    server,
    worker::{self, Handle, Message},
};
use crate::{
    base::{
        error,
        system::{keep_heaps_small, raise_descriptor_limit},
    },
    project::Dirs,
    timeline::{Project, failures},
    watch::Hubs,
};

const TICK: Duration = Duration::from_secs(1);
/// A watcher that a hook started exits after this long without a request or a change.
const IDLE_EXIT: Duration = Duration::from_secs(3600);
/// A worker whose loop has not come round for this long is hung, and the watchdog is left to bark.
const HUNG_AFTER: Duration = Duration::from_secs(900);

pub struct Options {
    pub projects: Vec<Project>,
    pub discover: Vec<PathBuf>,
    pub role: Role,
    pub metrics: Option<SocketAddr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Foreground,
    /// Started by a hook. It says nothing, makes way for a foreground watcher, and exits when idle.
    Background,
    /// As `Background`, but it exits when its standard input closes.
    Leashed,
}

pub enum Event {
    Stop,
    Reload,
    /// A worker has taken its first snapshot.
    Ready,
    /// A directory that was watched has turned up at this path.
    Moved(PathBuf),
}

/// What all workers of one process use.
pub struct Shared {
    pub is_background: bool,
    pub log: Option<Log>,
    pub hubs: Hubs,
    pub pusher: Pusher,
    pub latency: Histogram,
    pub events: Sender<Event>,
}

struct Supervisor {
    dirs: Dirs,
    shared: Arc<Shared>,
    coverage: Coverage,
    workers: BTreeMap<PathBuf, Handle>,
    watched: Watched,
    /// Why a directory could not be watched, so that it is said once.
    refusals: HashMap<PathBuf, String>,
}

/// Watches until a signal says to stop.
pub fn watch(dirs: &Dirs, options: Options, log: Log) -> Result<()> {
    let (events, inbox) = crossbeam_channel::unbounded();
    forward_signals(events.clone())?;
    if options.role == Role::Leashed {
        let events = events.clone();
        thread::Builder::new().spawn(move || {
            let _ = std::io::stdin().read_to_end(&mut Vec::new());
            events.send(Event::Stop)
        })?;
    }
    raise_descriptor_limit();
    keep_heaps_small();
    let is_background = options.role != Role::Foreground;
    let log = (!is_background).then_some(log);
    let pusher = Pusher::new(log.clone());
    let shared = Arc::new(Shared {
        is_background,
        log,
        hubs: Hubs::default(),
        pusher,
        latency: metrics::latency_histogram(),
        events,
    });
    let coverage =
        Coverage::new(options.projects.iter().map(|project| project.root.clone()).collect(), options.discover);
    let mut supervisor = Supervisor {
        dirs: dirs.clone(),
        shared,
        coverage,
        workers: BTreeMap::new(),
        watched: Watched::default(),
        refusals: HashMap::new(),
    };
    if let Some(address) = options.metrics {
        let address = metrics::serve(address, supervisor.watched.clone(), supervisor.shared.latency.clone())?;
        supervisor.say(Path::new(""), Note::Info(&format!("metrics are at http://{address}/metrics")));
    }

    // A leashed watcher starts on each project only once no other has it.
    let mut at_once = options.projects.into_iter().filter(|_| options.role != Role::Leashed);
    let started = at_once.try_for_each(|project| {
        supervisor.start(project.clone()).inspect_err(|error| supervisor.report_unheard(&project, error))
    });
    let tick = sd_notify::watchdog_enabled().map_or(TICK, |interval| TICK.min(interval / 3));
    let mut has_said_ready = false;
    while started.is_ok() && supervisor.reconcile() && !(options.role == Role::Background && supervisor.is_idle()) {
        let healths: Vec<_> = supervisor.workers.values().map(|worker| worker.health.lock().clone()).collect();
        if !has_said_ready && healths.iter().all(|health| health.info.is_ready) {
            has_said_ready = true;
            notify(&[NotifyState::Ready]);
        }
        if healths.iter().all(|health| health.heartbeat.elapsed() < HUNG_AFTER) {
            notify(&[NotifyState::Watchdog]);
        }
        match inbox.recv_timeout(tick) {
            Ok(Event::Stop) => break,
            Ok(Event::Reload) => {
                supervisor.say(Path::new(""), Note::Info("reloading the settings"));
                supervisor.workers.values().for_each(|worker| drop(worker.messages.send(Message::Reload)));
            }
            Ok(Event::Moved(root)) => supervisor.coverage.add(root),
            Ok(Event::Ready) | Err(_) => {}
        }
    }
    notify(&[NotifyState::Stopping]);
    supervisor.stop();
    started
}

impl Supervisor {
    fn start(&mut self, project: Project) -> Result<()> {
        let root = project.root.clone();
        if !self.workers.contains_key(&root) {
            let worker = worker::start(project, &self.shared)?;
            self.watched.lock().insert(root.clone(), worker.health.clone());
            self.refusals.remove(&root);
            self.workers.insert(root, worker);
        }
        Ok(())
    }

    /// Starts and stops workers as directories come and go. Returns false if it is time to exit.
    fn reconcile(&mut self) -> bool {
        let wanted = self.coverage.wanted();
        let ended: Vec<_> = self.workers.extract_if(.., |_, worker| worker.thread.is_finished()).collect();
        for (root, _) in &ended {
            self.watched.lock().remove(root);
            // Its store was deleted or its settings changed. The next hook starts a new watcher if one is wanted.
            if self.shared.is_background && wanted.contains(root) && root.exists() {
                return false;
            }
        }
        for (_, worker) in self.workers.iter().filter(|(root, _)| !wanted.contains(*root)) {
            let _ = worker.messages.send(Message::Stop);
        }
        self.refusals.retain(|root, _| wanted.contains(root));
        for root in wanted {
            if self.workers.contains_key(&root) || !root.is_dir() {
                continue;
            }
            let project = Project::at(&self.dirs, &root);
            if self.is_taken(&project) {
                continue;
            }
            if let Err(error) = self.start(project.clone()) {
                let message = error::describe(&error);
                if self.refusals.insert(root.clone(), message.clone()).as_ref() != Some(&message) {
                    self.say(&root, Note::Warning(&message));
                    self.report_unheard(&project, &error);
                }
            }
        }
        true
    }

    fn is_taken(&self, project: &Project) -> bool {
        let is_taken = |timeline| server::is_taken(&timeline, self.shared.is_background);
        project.has_timeline() && project.find_timeline().ok().flatten().is_some_and(is_taken)
    }

    /// A watcher in the background has no log, so `status` has to say why it does not watch.
    fn report_unheard(&self, project: &Project, error: &anyhow::Error) {
        if self.shared.is_background && !self.is_taken(project) {
            failures::report(project, "watcher", &error::describe(error));
        }
    }

    fn is_idle(&self) -> bool {
        let last_used = self.workers.values().map(|worker| worker.health.lock().last_used).max();
        last_used.is_none_or(|last_used| Instant::now().duration_since(last_used) > IDLE_EXIT)
    }

    /// Has every worker take a final snapshot, and pushes once more.
    fn stop(self) {
        self.workers.values().for_each(|worker| drop(worker.messages.send(Message::Stop)));
        self.workers.into_values().for_each(|worker| drop(worker.thread.join()));
        self.shared.pusher.finish();
    }

    fn say(&self, root: &Path, note: Note) {
        if let Some(log) = &self.shared.log {
            log(root, note);
        }
    }
}

fn forward_signals(events: Sender<Event>) -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        let (mut is_stopping, had_terminal) = (false, std::io::stderr().is_terminal());
        for signal in &mut signals {
            // A second Ctrl-C means now. Every write is atomic, so that damages nothing.
            if signal == SIGINT && is_stopping {
                std::process::exit(130);
            }
            let has_hung_up = had_terminal && !std::io::stderr().is_terminal();
            is_stopping |= signal != SIGHUP || has_hung_up;
            let _ = events.send(if is_stopping { Event::Stop } else { Event::Reload });
        }
    })?;
    Ok(())
}

/// Without systemd this does nothing.
fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}
