//! Copying snapshots to and from a remote.

use anyhow::Result;
use serde::Serialize;

use super::caller::Caller;
use crate::{
    engine::maintain::transfer::{self, Direction, Remote},
    model::TimelineId,
    platform::base::error::problem,
    scan::project::Project,
    storage::{settings::StoreKind, timeline::About},
};

pub struct Request {
    pub direction: Direction,
    /// A URL, a path or the name of one of the project's remotes. By default, the `remote` setting.
    pub remote: Option<String>,
}

#[derive(Serialize)]
pub struct Reply {
    /// Its URL, without any password.
    pub remote: String,
    pub snapshots: usize,
    pub timelines: Vec<TimelineId>,
    pub problems: Vec<String>,
    #[serde(skip)]
    pub directories: Vec<(TimelineId, About)>,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project_with_sound_settings()?;
        let remote = self.remote(caller, &project)?;
        let transferred = match self.direction {
            Direction::Push => {
                let none = || problem("this project has no snapshots to push", "take one with `wipsnap snapshot`");
                transfer::push(&project.find_timeline()?.ok_or_else(none)?.store, &remote, None)?
            }
            // Other people's work never goes into the project's own repository.
            Direction::Fetch => transfer::fetch(&project, &project.store_of_kind(StoreKind::Shadow)?, &remote)?,
        };
        Ok(Reply {
            remote: remote.shown(),
            snapshots: transferred.new_snapshots,
            timelines: transferred.timelines.iter().map(|timeline| timeline.id).collect(),
            problems: transferred.problems,
            directories: transferred.timelines.iter().filter_map(|it| Some((it.id, it.about()?))).collect(),
        })
    }

    fn remote(&self, caller: &Caller, project: &Project) -> Result<Remote> {
        match (&self.remote, &project.settings().remote) {
            (Some(given), _) => Ok(Remote::named(project, given, &caller.dir, self.direction)),
            (None, Some(configured)) => Ok(Remote::named(project, configured, &project.root, self.direction)),
            (None, None) => Err(problem(
                "no remote was named",
                "give a git URL, or set `remote` in your config.toml; `origin` is never used unless you name it",
            )),
        }
    }
}
