//! Adding wipsnap's hooks to agents' settings.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::{caller::Caller, json, status};
use crate::{
    agents::profiles::{
        Agent,
        install::{self, Edit, Effect, Features},
    },
    model::{RepoPath, Trigger},
    platform::base::error::{self, problem},
    scan::project::Project,
    service::daemon,
    storage::settings,
};

/// Whose settings to change.
pub struct Target {
    /// By default, every agent that is found.
    pub agents: Vec<Agent>,
    /// The user's own, and not the project's.
    pub user: bool,
    pub dry_run: bool,
}

pub struct Install {
    pub target: Target,
    pub features: Features,
    /// What to set `keep_secrets` to in the user's settings.
    pub keeps_secrets: Option<bool>,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Reply {
    pub files: Vec<SettingsFile>,
    /// How things stand after the first snapshot, if this is a project to take one of.
    #[serde(skip)]
    pub status: Option<status::Reply>,
    /// One agent's broken settings do not stop the others.
    #[serde(skip)]
    pub errors: Vec<anyhow::Error>,
    /// The path that the hooks run, if `wipsnap` is not on the PATH.
    #[serde(skip)]
    pub full_path: Option<String>,
    /// What holds now that hooks are installed.
    #[serde(skip)]
    pub keeps_secrets: Option<bool>,
}

#[derive(Serialize)]
pub struct SettingsFile {
    pub agent: Agent,
    #[serde(serialize_with = "json::lossy")]
    pub path: PathBuf,
    pub action: Effect,
    pub next_step: Option<&'static str>,
}

impl Install {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let (project, target) = (caller.project(), &self.target);
        if !target.user {
            project.check_capturable()?;
        }
        let (agents, scope) = (self.agents(caller, &project)?, target.scope(&project));
        let edits = agents.iter().flat_map(|agent| match Edit::install(*agent, &scope, self.features) {
            Ok(edits) => edits.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        let mut reply = target.carry_out(caller, &project, edits);
        for files in reply.files.chunk_by_mut(|a, b| a.agent == b.agent) {
            files[0].next_step = install::next_step(files[0].agent, &scope);
        }
        reply.full_path = Some(install::program()?).filter(|program| program != "wipsnap");
        if target.dry_run || reply.files.is_empty() {
            return Ok(reply);
        }
        if let Some(is_on) = self.keeps_secrets {
            settings::set_flag(&caller.dirs, "keep_secrets", is_on)?;
        }
        let project = Project::at(&caller.dirs, &project.root);
        reply.keeps_secrets = Some(project.settings().keep_secrets && project.settings().rescue);
        if !target.user || (project.repository().is_some() && !project.is_refused()) {
            match daemon::record_durably(&project, &Trigger::Idle, &*caller.audience)
                .and_then(|_| status::Request { check: false }.run(caller))
            {
                Ok(status) => reply.status = Some(status),
                Err(cause) => {
                    caller.audience.warn(&format!("no first snapshot was taken: {}", error::describe(&cause)))
                }
            }
        }
        Ok(reply)
    }

    fn agents(&self, caller: &Caller, project: &Project) -> Result<Vec<Agent>> {
        if !self.target.agents.is_empty() {
            return Ok(self.target.agents.clone());
        }
        let mut agents: Vec<_> = Agent::ALL.into_iter().filter(|it| install::is_in_use(*it, &project.root)).collect();
        if !self.target.user && agents.contains(&Agent::Kimi) {
            agents.retain(|agent| *agent != Agent::Kimi);
            caller
                .audience
                .note("Kimi has no project settings; `wipsnap install kimi` adds its hooks for every project");
        }
        if agents.is_empty() {
            return Err(problem(
                "no coding agent was found for this project",
                "name one, as in `wipsnap install claude`, or use `wipsnap watch` with any tool",
            ));
        }
        Ok(agents)
    }
}

impl Target {
    pub(super) fn scope<'a>(&self, project: &'a Project) -> install::Scope<'a> {
        if self.user { install::Scope::User } else { install::Scope::Project(&project.root) }
    }

    pub(super) fn carry_out(
        &self,
        caller: &Caller,
        project: &Project,
        edits: impl Iterator<Item = Result<Edit>>,
    ) -> Reply {
        let apply = |edit: Edit| {
            if !self.dry_run {
                edit.apply(&caller.dirs)?;
                if let Some((repository, path)) =
                    project.repository().zip(RepoPath::within(&project.root, &edit.path)).filter(|_| !self.user)
                {
                    install::set_excluded(&repository, &project.root, &path, edit.is_all_ours())?;
                }
            }
            Ok(SettingsFile { agent: edit.agent, action: edit.effect(), path: edit.path, next_step: None })
        };
        let mut reply =
            Reply { files: Vec::new(), status: None, errors: Vec::new(), full_path: None, keeps_secrets: None };
        for edit in edits {
            match edit.and_then(apply) {
                Ok(file) => reply.files.push(file),
                Err(error) => reply.errors.push(error),
            }
        }
        reply
    }
}
