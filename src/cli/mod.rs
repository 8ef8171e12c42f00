//! The command line. Each command has a file, which makes a request of `ops` and prints the reply.

mod cat;
mod checkpoint;
mod context;
mod diff;
mod doctor;
mod hook;
mod install;
mod list;
mod lost;
mod manual;
mod output;
mod projects;
mod prune;
mod restore;
mod run;
mod snapshot;
mod spool;
mod status;
mod transfer;
mod ui;
mod verify;
mod watch;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::context::Context;
use crate::base::log;

/// How a command that did not fail has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Done {
    Fully,
    /// Conflicts, refused files, or a check that said no.
    InPart,
    /// The command has said why, or passes on another program's code.
    With(u8),
}

impl Done {
    fn unless(is_partial: bool) -> Self {
        if is_partial { Self::InPart } else { Self::Fully }
    }
}

/// Keeps invisible git snapshots of your working tree, so that uncommitted work is never the only copy.
#[derive(Parser)]
#[command(
    name = "wipsnap",
    version,
    max_term_width = 100,
    after_help = "\
Start here:
  wipsnap install          snapshot around every tool call of your coding agents
  wipsnap watch            snapshot whenever files change
  wipsnap list             see the timeline
  wipsnap recover          bring back what was lost"
)]
struct Cli {
    /// Run as if started in DIR, which may have been deleted
    #[arg(short = 'C', global = true, value_name = "DIR", display_order = 100)]
    directory: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    Snapshot(snapshot::Args),
    Watch(watch::Args),
    Run(run::Args),
    Hook(hook::Args),
    Install(install::InstallArgs),
    Uninstall(install::UninstallArgs),
    List(list::Args),
    Show(diff::ShowArgs),
    Diff(diff::DiffArgs),
    Cat(cat::Args),
    Restore(restore::RestoreArgs),
    Undo(restore::UndoArgs),
    Checkpoint(checkpoint::Args),
    Lost(lost::Args),
    Recover(restore::RecoverArgs),
    Prune(prune::Args),
    Status(status::Args),
    Projects(projects::Args),
    Verify(verify::Args),
    Doctor(doctor::Args),
    Ui(ui::Args),
    Push(transfer::PushArgs),
    Fetch(transfer::FetchArgs),
    Completions(manual::CompletionsArgs),
    #[command(hide = true)]
    Manual(manual::ManualArgs),
}

pub fn run() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    // A hook never reaches the parser, whose exit code for a mistake would block the agent.
    if let Some(invocation) = hook::Invocation::recognize(&arguments) {
        return invocation.run();
    }
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(error) => return output::usage_error(&error, arguments.iter().any(|argument| argument == "--json")),
    };
    let Some(command) = cli.command else {
        let _ = Cli::command().print_help();
        return ExitCode::SUCCESS;
    };
    let run = |context: Context| command.run(&context).map_err(|error| context.with_pasteable_hint(error));
    match Context::new(cli.directory, cli.json).and_then(run) {
        Ok(Done::Fully) => ExitCode::SUCCESS,
        Ok(Done::InPart) => ExitCode::from(3),
        Ok(Done::With(code)) => ExitCode::from(code),
        Err(error) => output::failure(&error, cli.json),
    }
}

impl Command {
    fn is_in_background(&self) -> bool {
        matches!(
            self,
            Self::Watch(watch::Args { background: true, .. }) | Self::Prune(prune::Args { background: true, .. })
        )
    }

    fn run(self, context: &Context) -> Result<Done> {
        if self.is_in_background() {
            log::to_file(context.caller.dirs.log_file());
        } else if let Err(error) = log::to_stderr() {
            output::warn(&crate::base::error::describe(&error));
        }
        match self {
            Self::Snapshot(args) => args.run(context),
            Self::Watch(args) => args.run(context),
            Self::Run(args) => args.run(context),
            Self::Hook(_) => Ok(Done::Fully),
            Self::Install(args) => args.run(context),
            Self::Uninstall(args) => args.run(context),
            Self::List(args) => args.run(context),
            Self::Show(args) => args.run(context),
            Self::Diff(args) => args.run(context),
            Self::Cat(args) => args.run(context),
            Self::Restore(args) => args.run(context),
            Self::Undo(args) => args.run(context),
            Self::Checkpoint(args) => args.run(context),
            Self::Lost(args) => args.run(context),
            Self::Recover(args) => args.run(context),
            Self::Prune(args) => args.run(context),
            Self::Status(args) => args.run(context),
            Self::Projects(args) => args.run(context),
            Self::Verify(args) => args.run(context),
            Self::Doctor(args) => args.run(context),
            Self::Ui(args) => args.run(context),
            Self::Push(args) => args.run(context),
            Self::Fetch(args) => args.run(context),
            Self::Completions(args) => args.run(),
            Self::Manual(args) => args.run(),
        }
    }
}
