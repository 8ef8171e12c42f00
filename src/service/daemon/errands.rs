//! Running the rescue store's slow work where no request waits for it.

use std::thread::{self, JoinHandle};

use crate::{
    platform::base::error,
    scan::{
        project::{Project, failures},
        rescue::Errand,
    },
};

#[derive(Default)]
pub struct Errands(Vec<JoinHandle<()>>);

impl Errands {
    pub fn start(&mut self, project: &Project, errands: Vec<Errand>) {
        self.0.retain(|thread| !thread.is_finished());
        if !errands.is_empty() {
            let project = project.clone();
            let spawned = thread::Builder::new().name("errands".into()).spawn(move || run_errands(&project, errands));
            self.0.extend(spawned);
        }
    }

    /// Waits for them all, since each may have the only copy of a file.
    pub fn finish(self) {
        self.0.into_iter().for_each(|thread| _ = thread.join());
    }
}

pub fn run_errands(project: &Project, errands: Vec<Errand>) {
    for error in errands.into_iter().filter_map(|errand| errand.run().err()) {
        failures::report(project, failures::Source::Rescue, &error::describe(&error));
    }
}
