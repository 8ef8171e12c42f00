//! What every command starts from: where it runs, and how it prints.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::output::{Terminal, print_json};
use crate::{
    platform::base::{
        clock,
        error::{hint_for, problem, with_hint},
        paths, text,
    },
    service::{
        ops::Caller,
        types::{Dirs, Project},
    },
};

pub struct Context {
    pub caller: Caller,
    /// Where the user's shell is.
    pub shell_dir: PathBuf,

    pub json: bool,
    is_redirected: bool,
}

/// The option that picks a timeline other than the project's own.
#[derive(clap::Args)]
pub struct TimelineArg {
    /// Read this timeline, such as a fetched one (`wipsnap projects` has the ids)
    #[arg(long, value_name = "ID")]
    pub timeline: Option<String>,
}

impl Context {
    pub fn new(directory: Option<PathBuf>, json: bool) -> Result<Self> {
        clock::replacement()?;
        let shell_dir = shell_dir().or_else(|| directory.clone().filter(|dir| dir.is_absolute()));
        let shell_dir = shell_dir
            .ok_or_else(|| problem("the current directory is gone", "name the project with -C and its full path"))?;
        let dir = paths::canonical(&shell_dir.join(directory.as_deref().unwrap_or(Path::new(""))));
        let caller = Caller { dirs: Dirs::from_environment()?, dir, audience: Box::new(Terminal::new()) };
        Ok(Self { caller, shell_dir, json, is_redirected: directory.is_some() })
    }

    /// Prints `reply` as JSON if that was asked for, else through `as_text`.
    pub fn print(&self, reply: &impl Serialize, as_text: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.json { print_json(reply) } else { as_text() }
    }

    /// `text` with each command in it made to run from the user's shell. They are written for the project's top.
    pub fn pasteable(&self, text: &str) -> String {
        self.pasteable_for(&Project::around(&self.caller.dirs, &self.caller.dir), text)
    }

    /// The same for a text about `project`, which a loss may have reached from this one.
    pub fn pasteable_for(&self, Project { root, .. }: &Project, text: &str) -> String {
        if *root == self.shell_dir && root.exists() { text.to_owned() } else { text::with_commands_in(root, text) }
    }

    pub fn with_pasteable_hint(&self, error: anyhow::Error) -> anyhow::Error {
        match hint_for(&error) {
            Some(hint) => with_hint(error, self.pasteable(&hint)),
            None => error,
        }
    }

    /// The start of a command that the user can paste to act on the same project.
    pub fn command(&self, project: &Project) -> String {
        if self.is_redirected || !project.root.exists() || !self.shell_dir.starts_with(&project.root) {
            text::command_in(&project.root)
        } else {
            "wipsnap".to_owned()
        }
    }
}

/// The current directory. If that has been deleted, the shell still knows what it was called.
pub fn shell_dir() -> Option<PathBuf> {
    std::env::current_dir()
        .ok()
        .or_else(|| Some(PathBuf::from(std::env::var_os("PWD")?)).filter(|dir| dir.is_absolute()))
}
