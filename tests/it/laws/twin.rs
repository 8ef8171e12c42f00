//! Law 5: a sandbox without wipsnap, in which each command is tried first.

use super::oracle::{Copy, copy_of, differences};
use crate::support::{Finished, Project, Run, Sandbox};

pub struct Twin(Project);

/// What a command did in the twin.
pub struct Expected {
    said: Finished,
    files: Copy,
}

/// Many commands fail, since a file that they need has gone.
pub fn run(project: &Project, script: &str) -> Finished {
    project.sh("mkdir -p src data/deep");
    project.shell(script).finish()
}

impl Twin {
    pub fn new() -> Self {
        Self(Sandbox::new().folder("project"))
    }

    /// Makes the twin's files those of `project`, and runs `script` on them.
    pub fn run(&self, project: &Project, script: &str) -> Expected {
        let there = self.0.sandbox.path("");
        project.sh(&format!("rsync -aI --delete ../project ../beside '{}'", there.display()));
        // The copies have other inodes than git's index says.
        self.0.shell("git update-index -q --refresh").finish();
        Expected { said: run(&self.0, script), files: copy_of(&self.0) }
    }
}

impl Expected {
    pub fn assert_met_by(&self, project: &Project, script: &str) {
        let said = run(project, script);
        assert_eq!(
            (said.code, said.said()),
            (self.said.code, self.said.said()),
            "`{script}` can tell that wipsnap is there"
        );
        let different = differences(&self.files, &copy_of(project));
        assert!(different.is_empty(), "`{script}` leaves {different:?} otherwise than without wipsnap");
    }
}
