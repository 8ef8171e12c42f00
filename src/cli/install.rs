//! `wipsnap install` and `wipsnap uninstall`

use anyhow::Result;
use serde_json::json;

use super::{
    Context, Done, json,
    output::{BOLD, failure, note, paint, print_json, say},
};
use crate::{
    agent::{
        Agent,
        install::{self, Edit, HookCommand, Scope},
    },
    base::{error::problem, text},
    timeline::Project,
};

/// Add wipsnap's hooks to your coding agents' settings
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap install                 every agent that is found, for this project\n  \
                  wipsnap install claude --user   Claude Code, for all projects")]
pub struct InstallArgs {
    #[command(flatten)]
    common: Common,
    /// Do not have the hooks start a background watcher
    #[arg(long)]
    no_watcher: bool,
}

/// Remove wipsnap's hooks from your coding agents' settings
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap uninstall\n  wipsnap uninstall codex --user")]
pub struct UninstallArgs {
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// By default, every agent that is found
    #[arg(value_name = "AGENT")]
    agents: Vec<Agent>,
    /// Use your own settings, which apply in every project, and not this project's
    #[arg(long)]
    user: bool,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl InstallArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project();
        let scope = self.common.scope(&project);
        if !self.common.user {
            project.check_capturable()?;
        }
        let mut agents = self.common.agents.clone();
        if agents.is_empty() {
            agents.extend(Agent::ALL.into_iter().filter(|agent| install::is_in_use(*agent, &project.root)));
            if !self.common.user && agents.contains(&Agent::Kimi) {
                agents.retain(|agent| *agent != Agent::Kimi);
                note("Kimi has no project settings; `wipsnap install kimi` adds its hooks for every project");
            }
        }
        if agents.is_empty() {
            return Err(problem(
                "no coding agent was found for this project",
                "name one, as in `wipsnap install claude`, or use `wipsnap watch` with any tool",
            ));
        }
        let command = HookCommand::new(!self.no_watcher)?;
        let edits = agents.iter().map(|agent| Edit::install(*agent, &scope, &command));
        let done = self.common.carry_out(context, edits, |agent| install::next_step(agent, &scope))?;
        if command.program != "wipsnap" {
            note(&format!(
                "wipsnap is not on your PATH, so the hooks name {}; install again if you move it",
                command.program
            ));
        }
        if !self.common.user && self.common.agents != [Agent::Kimi] && !context.json {
            note("`git clean` deletes untracked settings files; commit or ignore them, or use --user");
        }
        Ok(done)
    }
}

impl UninstallArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project();
        let is_meant = |agent: &Agent| {
            if self.common.agents.is_empty() {
                self.common.user || *agent != Agent::Kimi
            } else {
                self.common.agents.contains(agent)
            }
        };
        let mut edits = Vec::new();
        for agent in Agent::ALL.into_iter().filter(is_meant) {
            edits.extend(
                install::settings_files(agent, &self.common.scope(&project))?
                    .iter()
                    .map(|path| Edit::uninstall(agent, path, &context.dirs)),
            );
        }
        edits.retain(|edit| edit.as_ref().map_or(true, |edit| edit.action() != "unchanged"));
        if edits.is_empty() && !context.json {
            say!(
                "No hooks of wipsnap's are in {}.",
                if self.common.user { "your settings" } else { "this project's settings (try --user)" }
            );
        }
        self.common.carry_out(context, edits.into_iter(), |_| None)
    }
}

impl Common {
    fn scope<'a>(&self, project: &'a Project) -> Scope<'a> {
        if self.user { Scope::User } else { Scope::Project(&project.root) }
    }

    /// One agent's broken settings do not stop the others.
    fn carry_out(
        &self,
        context: &Context,
        edits: impl Iterator<Item = Result<Edit>>,
        next_step: impl Fn(Agent) -> Option<&'static str>,
    ) -> Result<Done> {
        let (mut rows, mut errors) = (Vec::new(), Vec::new());
        for edit in edits {
            match edit.and_then(|edit| if self.dry_run { Ok(edit) } else { edit.apply(&context.dirs).map(|()| edit) }) {
                Ok(edit) => {
                    rows.push(json!({
                        "agent": edit.agent.name(),
                        "path": json::path(&edit.path),
                        "action": edit.action(),
                        "next_step": next_step(edit.agent),
                    }));
                    if !context.json {
                        let action = if self.dry_run && edit.action() != "unchanged" {
                            format!("would be {}", edit.action())
                        } else {
                            edit.action().to_owned()
                        };
                        say!("{}: {} {action}", paint(BOLD, edit.agent.name()), text::path(&edit.path));
                        next_step(edit.agent).map_or(Ok(()), |step| super::output::line(&format!("  {step}")))?;
                    }
                }
                Err(error) => errors.push(error),
            }
        }
        let last_error = if rows.is_empty() { errors.pop() } else { None };
        errors.iter().for_each(|error| _ = failure(error, false));
        last_error.map_or(Ok(()), Err)?;
        if context.json {
            print_json(&rows)?;
        }
        Ok(if errors.is_empty() { Done::Fully } else { Done::InPart })
    }
}
