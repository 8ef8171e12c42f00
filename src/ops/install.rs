//! Adding wipsnap's hooks to agents' settings, and removing them.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::{caller::Caller, json};
use crate::{
    agent::{
        Agent,
        install::{self, Edit, Effect, HookCommand},
    },
    base::error::problem,
    capture::{Leeway, Unobserved},
    model::{RepoPathBuf, SkipReason},
    objects::Preview,
    project::{Project, Survey},
    settings,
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
    pub starts_watcher: bool,
    /// Also sets `keep_secrets` in the user's settings.
    pub keeps_secrets: bool,
}

pub struct Uninstall(pub Target);

#[derive(Serialize)]
#[serde(transparent)]
pub struct Reply {
    pub files: Vec<SettingsFile>,
    /// The project's secrets, if nothing keeps them.
    #[serde(skip)]
    pub unprotected_secrets: Vec<RepoPathBuf>,
    /// One agent's broken settings do not stop the others.
    #[serde(skip)]
    pub errors: Vec<anyhow::Error>,
    /// The path that the hooks run, if `wipsnap` is not on the PATH.
    #[serde(skip)]
    pub full_path: Option<String>,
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
        let command = HookCommand::new(self.starts_watcher)?;
        let edits = agents.iter().map(|agent| Edit::install(*agent, &scope, &command));
        let mut reply = target.carry_out(caller, edits);
        reply.files.iter_mut().for_each(|file| file.next_step = install::next_step(file.agent, &scope));
        reply.full_path = Some(command.program).filter(|program| program != "wipsnap");
        if self.keeps_secrets && !target.dry_run {
            settings::switch_on(&caller.dirs, "keep_secrets")?;
        } else if !self.keeps_secrets && !project.settings().keep_secrets {
            reply.unprotected_secrets = secrets_in(&project).unwrap_or_default();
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

impl Uninstall {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let (project, Self(target)) = (caller.project(), self);
        let is_meant = |agent: &Agent| match target.agents.as_slice() {
            [] => target.user || *agent != Agent::Kimi,
            named => named.contains(agent),
        };
        let mut edits = Vec::new();
        for agent in Agent::ALL.into_iter().filter(is_meant) {
            let files = install::settings_files(agent, &target.scope(&project))?;
            edits.extend(files.iter().map(|path| Edit::uninstall(agent, path, &caller.dirs)));
        }
        edits.retain(|edit| !edit.as_ref().is_ok_and(|edit| edit.effect() == Effect::Unchanged));
        Ok(target.carry_out(caller, edits.into_iter()))
    }
}

impl Target {
    fn scope<'a>(&self, project: &'a Project) -> install::Scope<'a> {
        if self.user { install::Scope::User } else { install::Scope::Project(&project.root) }
    }

    fn carry_out(&self, caller: &Caller, edits: impl Iterator<Item = Result<Edit>>) -> Reply {
        let apply = |edit: Edit| {
            if !self.dry_run {
                edit.apply(&caller.dirs)?;
            }
            Ok(SettingsFile { agent: edit.agent, action: edit.effect(), path: edit.path, next_step: None })
        };
        let mut reply =
            Reply { files: Vec::new(), unprotected_secrets: Vec::new(), errors: Vec::new(), full_path: None };
        for edit in edits {
            match edit.and_then(apply) {
                Ok(file) => reply.files.push(file),
                Err(error) => reply.errors.push(error),
            }
        }
        reply
    }
}

/// The secrets that a capture meets, ignored or not. Only a repository is looked through.
fn secrets_in(project: &Project) -> Option<Vec<RepoPathBuf>> {
    project.repository().and(project.check_capturable().ok())?;
    let preview = Preview::of_names(project.store().ok()?.hash);
    let mut survey = Survey::take(project, Leeway::default(), &preview, &Unobserved).ok()?;
    let skipped = survey.all_skipped().into_iter().filter(|it| !it.is_dir && !it.tracked);
    Some(
        skipped
            .filter(|it| it.reason == SkipReason::Secret || survey.scanner.is_secret(&it.path))
            .map(|it| it.path)
            .collect(),
    )
}
