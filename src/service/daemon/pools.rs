//! The threads that all of a watcher's projects share, so that an idle project takes none.
//!
//! One thread does the waiting for every project: on sockets, timers and queues. Whatever touches the disk
//! runs on a thread that is started when none is free, and ends when it has been idle for a while.

use anyhow::Result;
use tokio::{
    runtime::{Builder, Handle},
    task::JoinHandle,
};

use crate::platform::{base::DEEP_STACK, sys::resources::yield_to_other_threads};

/// So many projects can be busy before one has to wait for another.
const MAX_WORKERS: usize = 96;
const MAX_REVIEWERS: usize = 8;

#[derive(Clone)]
pub struct ThreadPools {
    main: Handle,
    /// A thread cannot raise its priority again, so those that have lowered theirs are kept apart.
    unhurried: Handle,
}

impl ThreadPools {
    /// It lives as long as the process.
    pub fn start() -> Result<Self> {
        let (mut main, mut unhurried) = (Builder::new_current_thread(), Builder::new_current_thread());
        main.enable_all().thread_name("worker").max_blocking_threads(MAX_WORKERS);
        unhurried.on_thread_start(yield_to_other_threads).thread_name("review").max_blocking_threads(MAX_REVIEWERS);
        let (main, unhurried) = (main.thread_stack_size(DEEP_STACK).build()?, unhurried.build()?);
        let pools = Self { main: main.handle().clone(), unhurried: unhurried.handle().clone() };
        std::thread::Builder::new().name("waiting".into()).spawn(move || {
            let _unhurried = unhurried;
            main.block_on(std::future::pending::<()>());
        })?;
        Ok(pools)
    }

    /// Starts a task that only ever waits.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.main.spawn(task)
    }

    /// Makes something that such a task will wait on.
    pub fn within<T>(&self, make: impl FnOnce() -> T) -> T {
        let _entered = self.main.enter();
        make()
    }

    /// Gives an error if `job` panics.
    pub fn work<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        self.main.spawn_blocking(job)
    }

    /// As [`Self::work`], for what no request waits for.
    pub fn work_unhurried<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        self.unhurried.spawn_blocking(job)
    }
}
