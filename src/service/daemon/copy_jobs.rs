//! Running the rescue store's slow work where no request waits for it.

use std::{
    thread::{self, JoinHandle},
    time::Instant,
};

use anyhow::Result;

use crate::{
    platform::{base::error, sys::resources::yield_to_other_threads},
    scan::{
        project::{Project, failures},
        rescue::RescueRecorder,
    },
};

/// After copying large files, that rests for so many times as long. One may be rewritten all the time.
const REST_FACTOR: u32 = 4;

#[derive(Default)]
pub struct CopyThreads {
    jobs: Vec<JoinHandle<()>>,
    /// It ends when its rest does. Nobody waits for it, since its files are still on the disk.
    backups: Option<JoinHandle<()>>,
}

impl CopyThreads {
    pub fn start(&mut self, project: &Project, rescue: &mut RescueRecorder) {
        self.jobs.retain(|thread| !thread.is_finished());
        let jobs = rescue.take_jobs();
        if !jobs.is_empty() {
            self.jobs.extend(spawn(project, || jobs.run()));
        }
        if self.backups.as_ref().is_none_or(JoinHandle::is_finished)
            && let Some(backups) = rescue.backups()
        {
            self.backups = spawn(project, || {
                let started = Instant::now();
                yield_to_other_threads();
                let result = backups.run();
                thread::sleep(started.elapsed() * REST_FACTOR);
                result
            });
        }
    }

    /// Waits for the jobs, since each may have the only copy of a file.
    pub fn finish(self) {
        self.jobs.into_iter().for_each(|thread| _ = thread.join());
    }
}

fn spawn(project: &Project, work: impl FnOnce() -> Result<()> + Send + 'static) -> Option<JoinHandle<()>> {
    let project = project.clone();
    thread::Builder::new().name("copy jobs".into()).spawn(move || report_copying(&project, work())).ok()
}

pub fn report_copying(project: &Project, result: Result<()>) {
    if let Err(error) = result {
        failures::report(project, failures::Source::Rescue, &error::describe(&error));
    }
}
