//! `wipsnap watch`

use std::{
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use serde_json::json;

use super::{
    Context, Done, json, list,
    output::{self, DIM, Progress, note, paint, print_json, warn},
};
use crate::{
    base::{clock, error::problem, paths, text},
    daemon::{self, LEASH_FLAG, Note, Options, Role},
    timeline::Project,
};

/// Snapshot whenever files change, and answer hooks in milliseconds
///
/// It covers every worktree of each repository, as they come and go. Ctrl-C or SIGTERM takes a last
/// snapshot and stops it, and SIGHUP reloads the settings.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap watch\n  wipsnap watch --discover /srv/agents --json --metrics 127.0.0.1:9464"
)]
pub struct Args {
    /// The projects to watch; by default, the current one
    #[arg(value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// Also watch every repository that is or appears under ROOT
    #[arg(long, value_name = "ROOT")]
    discover: Vec<PathBuf>,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
    #[arg(long, hide = true)]
    background: bool,
    #[arg(long = LEASH_FLAG, hide = true)]
    leashed: bool,
}

impl Args {
    pub(super) fn run(mut self, context: &Context) -> Result<Done> {
        if self.directories.is_empty() && self.discover.is_empty() {
            self.directories.push(PathBuf::new());
        }
        let existing = |dir: &PathBuf| {
            let dir = paths::canonical(&context.dir.join(dir));
            let shown = text::path(&dir);
            if dir.is_dir() {
                Ok(dir)
            } else {
                Err(problem(format!("there is no directory at {shown}"), "check the path"))
            }
        };
        let projects = self
            .directories
            .iter()
            .map(|dir| Ok(Project::around(&context.dirs, &existing(dir)?)))
            .collect::<Result<Vec<_>>>()?;
        let role = match (self.leashed, self.background) {
            (true, _) => Role::Leashed,
            (_, true) => Role::Background,
            _ => Role::Foreground,
        };
        let logger = Logger {
            json: context.json,
            own_root: Project::around(&context.dirs, &context.shell_dir).root,
            progress: Progress::new(),
        };
        let options = Options {
            projects,
            discover: self.discover.iter().map(existing).collect::<Result<_>>()?,
            role,
            metrics: self.metrics,
        };
        // A closed log is no reason to stop protecting.
        daemon::watch(&context.dirs, options, Arc::new(move |root, note| drop(logger.log(root, note))))?;
        Ok(Done::Fully)
    }
}

struct Logger {
    json: bool,
    /// Lines about this project need not name it.
    own_root: PathBuf,
    progress: Progress,
}

impl Logger {
    fn log(&self, root: &Path, note_to_log: Note) -> Result<()> {
        let shown = text::path(root);
        let is_own = root == self.own_root || shown.is_empty();
        let about = |message: &str| if is_own { message.to_owned() } else { format!("{shown}: {message}") };
        let to_stderr = |event: &str, message: &str| {
            let line = json!({
                "event": event,
                "time": clock::now(),
                "project": (!shown.is_empty()).then(|| json::path(root)),
                "message": message,
            });
            std::io::stderr().write_all(format!("{line}\n").as_bytes())
        };
        match note_to_log {
            Note::Progress { done, total } if is_own && !self.json => self.progress.show(done, total),
            Note::Progress { .. } => {}
            Note::Watching if self.json => to_stderr("watching", "ready")?,
            Note::Info(message) if self.json => to_stderr("info", message)?,
            Note::Warning(message) if self.json => to_stderr("warning", message)?,
            Note::Watching => note(&format!("watching {shown}")),
            Note::Info(message) => note(&about(message)),
            Note::Warning(message) => warn(&about(message)),
            Note::Snapshot { snapshot, history, lost_files } => {
                let stat = history.stat(snapshot).ok();
                let command = if is_own && root.exists() { "wipsnap".to_owned() } else { text::command_in(root) };
                if self.json {
                    let mut line = json::snapshot(snapshot, stat, lost_files);
                    (line["event"], line["project"]) = ("snapshot".into(), json::path(root));
                    line["recover"] = (lost_files > 0).then(|| format!("{command} recover")).into();
                    return print_json(&line);
                }
                let time = paint(DIM, text::local_time(snapshot.time, "%H:%M:%S"));
                output::line(&format!(
                    "{time}  {}",
                    about(&list::describe(snapshot, stat, lost_files, &format!("{command} recover")))
                ))?;
            }
        }
        Ok(())
    }
}
