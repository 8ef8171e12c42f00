//! The `watch` process: one worker for each project, and the manners that a service manager expects.

use std::{
    collections::{BTreeMap, HashMap},
    io::Read,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    coverage::Coverage,
    metrics::{self, Watched},
    note::{self, Log, Note},
    pools::ThreadPools,
    pusher::Pusher,
    server,
    shared::{Event, Shared},
    worker::Message,
    worker_loop::{self, Handle},
};
use crate::{
    platform::{
        base::error,
        sys::{
            resources::{keep_heaps_small, raise_descriptor_limit},
            service,
            signals::{self, Demand},
        },
    },
    scan::{
        project::{Project, failures},
        watch::Hubs,
    },
    storage::settings::Dirs,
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
    let on_signal = events.clone();
    signals::listen(move |demand| {
        let _ = on_signal.send(match demand {
            Demand::Stop => Event::Stop,
            Demand::Reload => Event::Reload,
        });
    })?;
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
        is_leashed: options.role == Role::Leashed,
        log,
        pools: ThreadPools::start()?,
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
    let tick = service::watchdog_interval().map_or(TICK, |interval| TICK.min(interval / 3));
    let mut has_said_ready = false;
    while started.is_ok() && supervisor.reconcile() && !(options.role == Role::Background && supervisor.is_idle()) {
        let healths: Vec<_> = supervisor.workers.values().map(|worker| worker.health.lock().clone()).collect();
        if !has_said_ready && healths.iter().all(|health| health.info.is_ready) {
            has_said_ready = true;
            service::announce_ready();
        }
        if healths.iter().all(|health| health.heartbeat.elapsed() < HUNG_AFTER) {
            service::announce_alive();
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
    service::announce_stopping();
    supervisor.stop();
    started
}

impl Supervisor {
    fn start(&mut self, project: Project) -> Result<()> {
        let root = project.root.clone();
        if !self.workers.contains_key(&root) {
            let worker = worker_loop::start(project, &self.shared)?;
            self.watched.lock().insert(root.clone(), worker.health.clone());
            self.refusals.remove(&root);
            self.workers.insert(root, worker);
        }
        Ok(())
    }

    /// Starts and stops workers as directories come and go. Returns false if it is time to exit.
    fn reconcile(&mut self) -> bool {
        let wanted = self.coverage.wanted();
        let ended: Vec<_> = self.workers.extract_if(.., |_, worker| worker.has_ended()).collect();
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
            failures::report(project, failures::Source::Watcher, &error::describe(error));
        }
    }

    fn is_idle(&self) -> bool {
        let last_used = self.workers.values().map(|worker| worker.health.lock().last_used).max();
        last_used.is_none_or(|last_used| Instant::now().duration_since(last_used) > IDLE_EXIT)
    }

    /// Has every worker take a final snapshot, and pushes once more.
    fn stop(self) {
        self.workers.values().for_each(|worker| drop(worker.messages.send(Message::Stop)));
        self.workers.into_values().for_each(Handle::wait);
        self.shared.pusher.finish();
    }

    fn say(&self, root: &Path, note: Note) {
        note::say(self.shared.log.as_ref(), root, note);
    }
}
