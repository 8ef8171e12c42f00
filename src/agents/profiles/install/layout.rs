//! Finding an agent's settings files.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::command::is_on_path;
use crate::{
    agents::profiles::{Agent, profile::Format},
    platform::{
        base::{error::problem, paths::user_home},
        sys::platform::is_windows,
    },
};

pub enum Scope<'a> {
    Project(&'a Path),
    User,
}

/// The files that may hold the agent's hooks. New ones go into the first.
pub fn settings_files(agent: Agent, scope: &Scope) -> Result<Vec<PathBuf>> {
    let layout = &agent.profile().layout;
    let files = match scope {
        Scope::Project(root) if !layout.project_files.is_empty() => {
            layout.project_files.iter().map(|file| root.join(file)).collect()
        }
        _ => vec![agent.user_dir()?.join(layout.user_file)],
    };
    let extension = if is_windows() { "ps1" } else { "sh" };
    let script_for = |event| files[0].with_file_name(format!("{event}.{extension}"));
    Ok(match layout.format {
        Format::Scripts => layout.events.split_whitespace().map(script_for).collect(),
        _ => files,
    })
}

/// The file that lists the agent's MCP servers.
pub fn server_file(agent: Agent, scope: &Scope) -> Result<PathBuf> {
    let project = if let Scope::Project(root) = scope { Some(*root) } else { None };
    Ok((agent.profile().layout.server_file)(project, &agent.user_dir()?))
}

/// The files whose hooks run in the project at `root`. Claude Code's local one is that of the main checkout too.
pub fn files_in_effect(agent: Agent, root: &Path, main_checkout: Option<&Path>) -> Vec<PathBuf> {
    let files = |scope| settings_files(agent, &scope).unwrap_or_default();
    let inherited = main_checkout
        .filter(|_| agent == Agent::Claude)
        .and_then(|main| files(Scope::Project(main)).into_iter().next());
    files(Scope::Project(root)).into_iter().chain(inherited).chain(files(Scope::User)).collect()
}

/// Whether `dir` lies one level inside an agent's own folder.
pub(super) fn is_subfolder(dir: &Path) -> bool {
    ["hooks", "plugins", "extensions"].iter().any(|name| dir.ends_with(name))
}

impl Agent {
    /// The folder in which the agent keeps what belongs to the user.
    pub fn user_dir(self) -> Result<PathBuf> {
        let layout = &self.profile().layout;
        let moved =
            |(name, inner)| Some(PathBuf::from(std::env::var_os(name).filter(|dir| !dir.is_empty())?).join(inner));
        let dir = layout.home_variable.and_then(moved).or_else(|| Some(user_home()?.join(layout.home)));
        dir.ok_or_else(|| problem("there is no home directory to find the agent's settings in", "set HOME"))
    }
}

/// Whether the agent has left any sign of itself, in the project, in the home directory or on `PATH`.
pub fn is_in_use(agent: Agent, root: &Path) -> bool {
    root.join(agent.profile().layout.sign).is_dir()
        || agent.user_dir().is_ok_and(|dir| dir.is_dir())
        || is_on_path(agent.name())
}

/// What the user still has to do before the hooks run.
pub fn next_step(agent: Agent, scope: &Scope) -> Option<&'static str> {
    agent.profile().layout.next_steps[usize::from(matches!(scope, Scope::User))]
}
