//! Pushing in the background. Each busy store has a thread of its own, so a dead remote delays nothing else.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use super::note::{self, Log, Note};
use crate::{
    engine::maintain::transfer::{self, Direction, Remote},
    platform::base::error,
    scan::project::{Project, failures},
    storage::store::Store,
};

/// The pause before a push, in which more snapshots gather. It doubles with each failure.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// GitHub asks for at most six pushes a minute to one repository.
const TIME_PER_PUSH: Duration = Duration::from_secs(10);
/// A store's thread ends when it has had nothing to push for this long.
const IDLE_EXIT: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const PUSH_LIMIT: Duration = Duration::from_secs(1800);
/// Supervisors wait only so long after SIGTERM.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(20);

/// The thread for one store and remote, and the way to tell it that there is something to push.
type Lane = (Sender<()>, JoinHandle<()>);

#[derive(Clone)]
pub struct Pusher {
    log: Option<Log>,
    lanes: Arc<Mutex<HashMap<(PathBuf, String), Lane>>>,
}

impl Pusher {
    pub fn new(log: Option<Log>) -> Self {
        Self { log, lanes: Arc::default() }
    }

    /// Has `store` pushed soon, if the project has a remote.
    pub fn schedule(&self, project: &Project, store: &Store) {
        let Some(remote) = project.settings().remote.clone() else { return };
        let mut lanes = self.lanes.lock();
        lanes.retain(|_, (_, thread)| !thread.is_finished());
        let (wake, _) = lanes.entry((store.folder.clone(), remote.clone())).or_insert_with(|| {
            let (wake, woken) = crossbeam_channel::bounded(1);
            let (project, store, pusher) = (project.clone(), store.clone(), self.clone());
            (wake, thread::spawn(move || push_when_woken(&project, &store, &remote, &woken, &pusher)))
        });
        let _ = wake.try_send(());
    }

    /// Waits for something to push, and closes the lane if nothing comes.
    fn wait_for_work(&self, store: &Store, remote: &str, woken: &Receiver<()>) -> bool {
        woken.recv_timeout(IDLE_EXIT).is_ok() || {
            let mut lanes = self.lanes.lock();
            let has_work = woken.try_recv().is_ok();
            if !has_work {
                lanes.remove(&(store.folder.clone(), remote.to_owned()));
            }
            has_work
        }
    }

    /// Pushes what is left, waiting a limited time.
    pub fn finish(&self) {
        let threads: Vec<_> = self.lanes.lock().drain().map(|(_, (_, thread))| thread).collect();
        let give_up = Instant::now() + SHUTDOWN_LIMIT + Duration::from_secs(1);
        while Instant::now() < give_up && !threads.iter().all(JoinHandle::is_finished) {
            thread::sleep(Duration::from_millis(20));
        }
    }
}

fn push_when_woken(project: &Project, store: &Store, remote: &str, woken: &Receiver<()>, pusher: &Pusher) {
    let say = |note: Note| note::say(pusher.log.as_ref(), &project.root, note);
    let (mut pause, mut not_before) = (FIRST_PAUSE, Instant::now());
    let has_failed = |pause| pause > FIRST_PAUSE;
    while (has_failed(pause) || pusher.wait_for_work(store, remote, woken)) && store.folder.exists() {
        let due = not_before.max(Instant::now() + pause);
        let is_last = std::iter::repeat_with(|| woken.recv_deadline(due)).find_map(Result::err)
            == Some(RecvTimeoutError::Disconnected);
        // The user may have taken the remote out of the settings since.
        if Project::at(&project.dirs, &project.root).settings().remote.as_deref() != Some(remote) {
            return;
        }
        let remote = Remote::named(project, remote, &project.root, Direction::Push);
        let pushed = transfer::push(store, &remote, Some(if is_last { SHUTDOWN_LIMIT } else { PUSH_LIMIT }));
        not_before = Instant::now() + TIME_PER_PUSH * pushed.as_ref().map_or(1, |pushed| pushed.pushes);
        for problem in pushed.iter().flat_map(|pushed| &pushed.problems) {
            failures::report(project, failures::Source::Push, problem);
            say(Note::Warning(problem));
        }
        match pushed {
            Ok(_) if has_failed(std::mem::replace(&mut pause, FIRST_PAUSE)) => say(Note::Info("pushing has caught up")),
            Ok(_) => {}
            Err(error) => {
                let message = error::describe(&error);
                failures::report(project, failures::Source::Push, &message);
                say(Note::Warning(&message));
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
        if is_last {
            return;
        }
    }
}
