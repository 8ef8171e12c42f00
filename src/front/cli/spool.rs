//! A watcher's output, written on a thread of its own. A terminal that is stopped, or a pipe that nobody
//! reads, then holds up the log and nothing else.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use crossbeam_channel::Sender;

const MAX_WAITING: usize = 4096;
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

pub struct Spool {
    jobs: Sender<Job>,
    dropped: AtomicUsize,
}

impl Spool {
    pub fn start() -> Result<Self> {
        let (jobs, waiting) = crossbeam_channel::bounded::<Job>(MAX_WAITING);
        std::thread::Builder::new().name("log".into()).spawn(move || waiting.iter().for_each(|job| job()))?;
        Ok(Self { jobs, dropped: AtomicUsize::new(0) })
    }

    /// Has `print` run soon, unless too much is waiting already.
    pub fn add(&self, print: impl FnOnce() + Send + 'static) {
        if self.jobs.try_send(Box::new(print)).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// How many lines were dropped, once there is room to say so.
    pub fn take_dropped(&self) -> usize {
        if self.jobs.len() < MAX_WAITING / 2 { self.dropped.swap(0, Relaxed) } else { 0 }
    }

    /// Waits a little for what is left.
    pub fn drain(&self) {
        let (done, waiting) = crossbeam_channel::bounded(1);
        if self.jobs.send_timeout(Box::new(move || _ = done.send(())), LAST_LINES_TIMEOUT).is_ok() {
            let _ = waiting.recv_timeout(LAST_LINES_TIMEOUT);
        }
    }
}
