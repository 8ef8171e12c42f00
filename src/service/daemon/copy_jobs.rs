//! Running the rescue store's slow work where no request waits for it.

use std::thread::{self, JoinHandle};

use crate::{
    platform::base::error,
    scan::{
        project::{Project, failures},
        rescue::CopyJob,
    },
};

#[derive(Default)]
pub struct CopyJobs(Vec<JoinHandle<()>>);

impl CopyJobs {
    pub fn start(&mut self, project: &Project, jobs: Vec<CopyJob>) {
        self.0.retain(|thread| !thread.is_finished());
        if !jobs.is_empty() {
            let project = project.clone();
            let spawned = thread::Builder::new().name("copy jobs".into()).spawn(move || run_jobs(&project, jobs));
            self.0.extend(spawned);
        }
    }

    /// Waits for them all, since each may have the only copy of a file.
    pub fn finish(self) {
        self.0.into_iter().for_each(|thread| _ = thread.join());
    }
}

pub fn run_jobs(project: &Project, jobs: Vec<CopyJob>) {
    for error in jobs.into_iter().filter_map(|job| job.run().err()) {
        failures::report(project, failures::Source::Rescue, &error::describe(&error));
    }
}
