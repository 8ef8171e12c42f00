//! `wipsnap run`

use std::{ffi::OsString, io};

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{failure, note, warn},
};
use crate::{
    model::Trigger,
    platform::{
        base::{
            error::{self, problem},
            text,
        },
        sys::{child, interception, signals},
    },
    service::{
        daemon::{self, Everywhere},
        ops::{self, Caller},
        types::{Project, redacted_line},
    },
};

/// Run a command under a watcher, with a snapshot before and after
///
/// The command gets this terminal and any signal, and its exit code is passed on.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap run -- aider\n  wipsnap run -- ./codemod.sh src/\n  wipsnap run --everywhere -- claude"
)]
pub struct Args {
    /// Keep each file, anywhere on the disk, before a process of the command deletes, replaces or writes it
    ///
    /// This needs Linux. The kernel then refuses `sudo` to the command and all that it starts.
    #[arg(long)]
    everywhere: bool,
    #[arg(long = daemon::STAND_IN_FLAG, hide = true)]
    is_stand_in: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", required_unless_present = "is_stand_in", trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        if self.is_stand_in {
            return Ok(interception::stand_in().map(|()| Done::Fully)?);
        }
        let caller = &context.caller;
        caller.check_dir_exists()?;
        let project = caller.project();
        project.check_capturable()?;
        protect(caller, &project, &Trigger::Idle);
        let everywhere = self.everywhere.then(|| Everywhere::start(&project)).transpose()?;
        if self.everywhere {
            note("files are kept everywhere until the command ends; sudo will not work under it");
        }
        // Beside another watcher, it stands by in case that one ends first.
        let mut watcher = daemon::spawn_leashed_watcher(&project)?;
        let mut command = child::program(&self.command[0]);
        command.args(&self.command[1..]).current_dir(&caller.dir);
        let status = signals::run_forwarding(|| match &everywhere {
            Some(everywhere) => everywhere.spawn(command),
            None => command.spawn(),
        });
        everywhere.iter().flat_map(|it| it.finish(&project)).for_each(|gap| warn(&gap));
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        protect(
            caller,
            &project,
            &Trigger::Manual { message: Some(format!("[run] {}", redacted_line(&words.join(" ")))) },
        );
        // Waiting closes its standard input, which is what stops it.
        if !watcher.wait().is_ok_and(|status| status.success()) {
            warn(
                "no watcher ran to the end, so there may be snapshots only from before and after the command; see `wipsnap status`",
            );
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
