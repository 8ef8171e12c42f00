//! Law 5: a sandbox without wipsnap, in which each command is tried first.

use super::{
    files::LIVE,
    oracle::{Copy, copy_of, differences},
};
use crate::support::{Project, Run, Sandbox};

pub struct Twin(Project);

/// What a command did in the twin.
pub struct Expected {
    /// Its exit code and its output.
    said: (i32, String),
    files: Copy,
}

/// Many commands fail, since a file that they need has gone.
pub fn run(project: &Project, script: &str) -> (i32, String) {
    project.sh("mkdir -p src data/deep");
    let done = project.shell(script).finish();
    (done.code, done.said().replace(project.root.to_str().unwrap(), "."))
}

impl Twin {
    pub fn new() -> Self {
        Self(Sandbox::new().folder("project"))
    }

    /// Makes the twin's files those of `project`, and runs `script` on them.
    pub fn run(&self, project: &Project, script: &str) -> Expected {
        let there = self.0.sandbox.path("");
        project.sh(&format!("rsync -aI --delete --exclude '{LIVE}*' ../project ../beside '{}'", there.display()));
        // The copies have other inodes than git's index says.
        self.0.shell("git update-index -q --refresh").finish();
        Expected { said: run(&self.0, script), files: copy_of(&self.0) }
    }
}

impl Expected {
    pub fn assert_met_by(&self, project: &Project, script: &str) {
        assert_eq!(run(project, script), self.said, "`{script}` can tell that wipsnap is there");
        let different = differences(&self.files, &copy_of(project));
        assert!(different.is_empty(), "`{script}` leaves {different:?} otherwise than without wipsnap");
    }
}
