//! Whether agents' hooks are in place, and firing.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use super::json;
use crate::{
    agents::profiles::{Agent, install},
    scan::project::Project,
    storage::{git::Repository, timeline::Timeline},
};

#[derive(Serialize)]
pub struct HooksState {
    pub agent: String,
    /// `None` if they fire from somewhere that `install` does not write to, such as a plugin.
    #[serde(serialize_with = "json::optional_lossy")]
    pub path: Option<PathBuf>,
    pub installed: bool,
    pub last_fired: Option<Timestamp>,
}

impl HooksState {
    pub fn was_removed(&self) -> bool {
        self.path.is_some() && !self.installed
    }
}

/// Each agent that has hooks for `project`, had them, or has been heard from on `timeline`.
pub fn hooks_of(project: &Project, timeline: Option<&Timeline>) -> Vec<HooksState> {
    let mut fired = timeline.map(|timeline| timeline.ledger().fired).unwrap_or_default();
    let (written, repository) = (install::written_files(&project.dirs), project.repository());
    let mut all = Vec::new();
    for agent in Agent::ALL {
        let files = install::files_in_effect(agent, &project.root, repository.as_ref().map(Repository::anchor));
        let present = files.iter().find(|path| install::has_hooks(path));
        if let Some(path) = present.or_else(|| files.iter().find(|path| written.contains(*path))) {
            let (agent, installed) = (agent.name().to_owned(), present.is_some());
            all.push(HooksState { last_fired: fired.remove(&agent), agent, path: Some(path.clone()), installed });
        }
    }
    let removals = install::removals(&project.dirs);
    fired.retain(|agent, time| removals.get(agent).is_none_or(|removed| removed < time));
    all.extend(fired.into_iter().map(|(agent, time)| HooksState {
        agent,
        path: None,
        installed: false,
        last_fired: Some(time),
    }));
    all
}
