//! `wipsnap run`

use std::{ffi::OsString, io, process::Command};

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{failure, warn},
};
use crate::{
    model::Trigger,
    platform::{
        base::{
            error::{self, problem},
            text,
        },
        sys::signals,
    },
    service::{
        daemon,
        ops::{self, Caller},
        types::{Project, redacted_line},
    },
};

/// Run a command under a watcher, with a snapshot before and after
///
/// The command gets this terminal and any signal, and its exit code is passed on.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap run -- aider\n  wipsnap run -- ./codemod.sh src/")]
pub struct Args {
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let caller = &context.caller;
        caller.check_dir_exists()?;
        let project = caller.project();
        project.check_capturable()?;
        protect(caller, &project, &Trigger::Idle);
        // Beside another watcher, it stands by in case that one ends first.
        let mut watcher = daemon::spawn_leashed_watcher(&project)?;
        let status =
            signals::run_forwarding(Command::new(&self.command[0]).args(&self.command[1..]).current_dir(&caller.dir));
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        protect(
            caller,
            &project,
            &Trigger::Manual { message: Some(format!("[run] {}", redacted_line(&words.join(" ")))) },
        );
        // Waiting closes its standard input, which is what stops it.
        if !watcher.wait()?.success() {
            warn("no watcher ran, so there are snapshots only from before and after the command; see `wipsnap status`");
        }
        match status {
            Ok(status) => Ok(Done::With(signals::end_like(status)?)),
            Err(error) => {
                failure(
                    &problem(
                        format!("cannot run {}: {error}", text::printable(&*words[0])),
                        "check its name and your PATH",
                    ),
                    false,
                );
                Ok(Done::With(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
            }
        }
    }
}

/// The user's command runs, and its exit code counts, even if this fails.
fn protect(caller: &Caller, project: &Project, trigger: &Trigger) {
    if let Err(error) = ops::snapshot::record(caller, project, trigger) {
        warn(&format!("no snapshot was taken: {}", error::describe(&error)));
    }
}
