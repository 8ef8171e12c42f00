//! `wipsnap watch`

use std::{
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::{
    Done,
    context::Context,
    list,
    output::{self, DIM, Terminal, paint, print_json},
    spool::Spool,
};
use crate::{
    platform::{
        base::{clock, error::problem, paths, text},
        sys::{
            bytes,
            descriptors::{Inherited, close_inherited},
        },
    },
    service::{
        daemon::{self, LEASH_FLAG, Note, Options, Role},
        ops::Step,
        types::Project,
    },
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
    pub background: bool,
    #[arg(long = LEASH_FLAG, hide = true)]
    leashed: bool,
}

impl Args {
    pub(super) fn run(mut self, context: &Context) -> Result<Done> {
        if self.background {
            close_inherited(Inherited::All);
        }
        if self.directories.is_empty() && self.discover.is_empty() {
            self.directories.push(PathBuf::new());
        }
        let existing = |dir: &PathBuf| {
            let dir = paths::canonical(&context.caller.dir.join(dir));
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
            .map(|dir| Ok(Project::around(&context.caller.dirs, &existing(dir)?)))
            .collect::<Result<Vec<_>>>()?;
        let role = match (self.leashed, self.background) {
            (true, _) => Role::Leashed,
            (_, true) => Role::Background,
            _ => Role::Foreground,
        };
        let logger = Arc::new(Logger {
            json: context.json,
            own_root: Project::around(&context.caller.dirs, &context.shell_dir).root,
            progress: Arc::new(Terminal::new()),
            spool: Spool::start()?,
        });
        let options = Options {
            projects,
            discover: self.discover.iter().map(existing).collect::<Result<_>>()?,
            role,
            metrics: self.metrics,
        };
        let log = logger.clone();
        let watched = daemon::watch(&context.caller.dirs, options, Arc::new(move |root, note| log.log(root, note)));
        logger.spool.drain();
        watched.map(|()| Done::Fully)
    }
}

#[derive(Serialize)]
struct SnapshotLine {
    #[serde(flatten)]
    step: Step,
    event: &'static str,
    project: String,
    recover: Option<String>,
}

struct Logger {
    json: bool,
    /// Lines about this project need not name it.
    own_root: PathBuf,
    progress: Arc<Terminal>,
    spool: Spool,
}

impl Logger {
    fn log(&self, root: &Path, note: Note) {
        if let dropped @ 1.. = self.spool.take_dropped() {
            let message = format!("{} of this log were dropped, since nothing read it", text::count(dropped, "line"));
            self.log(Path::new(""), Note::Warning(&message));
        }
        match note {
            Note::Progress { done, total } => {
                if self.is_own(root)
                    && !self.json
                    && (done == total || (done.is_multiple_of(64) && self.spool.is_idle()))
                {
                    let progress = self.progress.clone();
                    self.spool.add(move || progress.show(done, total));
                }
            }
            Note::Watching if self.json => self.event(root, "watching", "ready"),
            Note::Info(message) if self.json => self.event(root, "info", message),
            Note::Warning(message) if self.json => self.event(root, "warning", message),
            Note::Watching => self.print(output::note, format!("watching {}", text::path(root))),
            Note::Info(message) => self.print(output::note, self.about(root, message)),
            Note::Warning(message) => self.print(output::warn, self.about(root, message)),
            Note::Snapshot { snapshot, stat, lost } => {
                let step = Step { snapshot: snapshot.clone(), stat, lost, prompt_number: None, sole_file: None };
                let is_here = self.is_own(root) && root.exists();
                let recover =
                    format!("{} recover", if is_here { "wipsnap".to_owned() } else { text::command_in(root) });
                // A closed log is no reason to stop protecting.
                if self.json {
                    let recover = lost.has_copies.then_some(recover);
                    let line =
                        SnapshotLine { step, event: "snapshot", project: bytes::of_path(root).to_string(), recover };
                    return self.spool.add(move || drop(print_json(&line)));
                }
                let time = paint(DIM, text::local_time(snapshot.time, "%H:%M:%S"));
                let row = self.about(root, &list::describe(&step, &recover));
                self.print(|line| drop(output::line(line)), format!("{time}  {row}"));
            }
        }
    }

    fn is_own(&self, root: &Path) -> bool {
        root == self.own_root || root.as_os_str().is_empty()
    }

    fn about(&self, root: &Path, message: &str) -> String {
        if self.is_own(root) { message.to_owned() } else { format!("{}: {message}", text::path(root)) }
    }

    fn event(&self, root: &Path, event: &str, message: &str) {
        let project = (!root.as_os_str().is_empty()).then(|| bytes::of_path(root).to_string());
        let line = json!({"event": event, "time": clock::now(), "project": project, "message": message});
        self.print(|line| drop(std::io::stderr().write_all(line.as_bytes())), format!("{line}\n"));
    }

    fn print(&self, how: fn(&str), text: String) {
        self.spool.add(move || how(&text));
    }
}
