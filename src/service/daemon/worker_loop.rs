//! One project's loop: it waits for a message or a timer, and has the project's [`Worker`] deal with it.

use std::sync::Arc;

use anyhow::Result;
use crossbeam_channel::{Receiver, TryRecvError};
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::timeout_at,
};

use super::{
    health::{Health, SharedHealth},
    pools::ThreadPools,
    protocol::{Request, WatcherInfo},
    server::{self, Server},
    shared::{Event, Shared},
    worker::{Message, Worker},
};
use crate::{
    engine::record::Recorder,
    scan::{project::Project, watch::Watch},
};

/// The supervisor's end of a loop.
pub struct Handle {
    pub messages: UnboundedSender<Message>,
    pub health: SharedHealth,
    /// Disconnects when the loop has ended.
    running: Receiver<()>,
}

impl Handle {
    pub fn has_ended(&self) -> bool {
        self.running.try_recv() == Err(TryRecvError::Disconnected)
    }

    pub fn wait(self) {
        let _ = self.running.recv();
    }
}

/// Starts watching `project`, or fails if another watcher has it.
pub fn start(project: Project, shared: &Arc<Shared>) -> Result<Handle> {
    project.check_capturable()?;
    let mut recorder = Recorder::open(project)?;
    recorder.rescue.start_holding_files();
    let info = WatcherInfo {
        pid: std::process::id(),
        is_background: shared.is_background,
        is_leashed: shared.is_leashed,
        ..WatcherInfo::default()
    };
    let lock = server::claim(&recorder.timeline, &info)?;
    let health = Health::shared(info, recorder.timeline.store.folder.clone());
    let (messages, inbox) = mpsc::unbounded_channel();

    let (to_worker, supervisor) = (messages.clone(), shared.clone());
    let server =
        Server::start(&recorder.timeline, &shared.pools, health.clone(), move |request, stream| match request {
            Request::RecordIn(dir, trigger) => drop(to_worker.send(Message::Record(dir, trigger, stream))),
            Request::Tend => drop(to_worker.send(Message::Tend(stream))),
            Request::Yield if supervisor.is_background => drop(supervisor.events.send(Event::Stop)),
            Request::Yield | Request::Ping => {}
        });
    let to_worker = messages.clone();
    let wake = move || drop(to_worker.send(Message::Wake));
    let watch = Watch::start(&shared.hubs, &recorder.project.root, recorder.project.settings().poll, wake);
    let worker = Box::new(Worker::new(recorder, watch, shared.clone(), health.clone()));

    let ((alive, running), pools) = (crossbeam_channel::bounded(0), shared.pools.clone());
    shared.pools.spawn(async move {
        // It fails only after a panic. The supervisor then starts a new loop.
        let _ = run(worker, inbox, server, &pools).await;
        drop((lock, alive));
    });
    Ok(Handle { messages, health, running })
}

async fn run(
    mut worker: Box<Worker>,
    mut inbox: UnboundedReceiver<Message>,
    server: Result<Server>,
    pools: &ThreadPools,
) -> Result<()> {
    let socket_failure = server.as_ref().err().map(|error| format!("{error:#}"));
    let mut first = Some(Message::Begin { socket_failure });
    let mut goes_on = true;
    while goes_on {
        let message = match first.take() {
            Some(message) => message,
            None => {
                timeout_at(worker.next_deadline().into(), inbox.recv()).await.ok().flatten().unwrap_or(Message::Wake)
            }
        };
        (goes_on, worker) = pools.work(move || (worker.handle(message), worker)).await?;
    }
    // From here on clients scan for themselves, and so do those still in the queue.
    drop((server, inbox));
    pools.work(move || worker.end()).await?.finish().await;
    Ok(())
}
