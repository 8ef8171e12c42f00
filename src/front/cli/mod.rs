//! The command line. Each command has a file, which makes a request of `ops` and prints the reply.

mod bisect;
mod blame;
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
mod mcp;
mod offers;
mod output;
mod pager;
mod patches;
mod pause;
mod pick;
mod projects;
mod prune;
mod put_back;
mod restore;
mod rewind;
mod run;
mod sessions;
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

use self::{
    context::Context,
    output::{BOLD, paint},
    pager::Pager,
};
use crate::platform::base::log;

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
  wipsnap install --user   snapshot around every tool call of your coding agents
  wipsnap recover          bring back what was lost"
)]
struct Cli {
    /// Run as if started in DIR, which may have been deleted
    #[arg(short = 'C', global = true, value_name = "DIR", display_order = 100)]
    directory: Option<PathBuf>,
    /// Print the result as JSON, unless it is a file, a script or an address
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// Do not send long results through a pager
    #[arg(long, global = true, display_order = 100)]
    no_pager: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

/// The commands as `--help` lists them.
const GROUPS: [(&str, &str); 5] = [
    ("Getting work back", "recover undo rewind restore lost"),
    ("Reading history", "list show diff blame sessions bisect cat ui"),
    ("Recording", "install uninstall status pause resume watch run snapshot checkpoint"),
    ("Upkeep", "doctor projects prune verify push fetch"),
    ("For other programs", "hook mcp completions"),
];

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
    Blame(blame::Args),
    Sessions(sessions::Args),
    Bisect(bisect::Args),
    Mcp(mcp::Args),
    Restore(restore::RestoreArgs),
    Undo(restore::UndoArgs),
    Rewind(rewind::Args),
    Pause(pause::PauseArgs),
    Resume(pause::ResumeArgs),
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
    let cli = match Cli::try_parse_from(with_counts_spelled_out(&arguments)) {
        Ok(cli) => cli,
        Err(error) if error.kind() == clap::error::ErrorKind::DisplayHelp => {
            let grouped = grouped_command().try_get_matches_from(with_counts_spelled_out(&arguments));
            return output::usage_error(&grouped.err().unwrap_or(error), false);
        }
        Err(error) => return output::usage_error(&error, arguments.iter().any(|argument| argument == "--json")),
    };
    let Some(command) = cli.command else {
        let _ = grouped_command().print_help();
        return ExitCode::SUCCESS;
    };
    let is_long = matches!(
        command,
        Command::List(_) | Command::Show(_) | Command::Diff(_) | Command::Blame(_) | Command::Sessions(_)
    );
    let pager = (is_long && !cli.json && !cli.no_pager).then(Pager::start);
    let run = |context: Context| command.run(&context).map_err(|error| context.with_pasteable_hint(error));
    let ended = Context::new(cli.directory, cli.json).and_then(run);
    drop(pager);
    match ended {
        Ok(Done::Fully) => ExitCode::SUCCESS,
        Ok(Done::InPart) => ExitCode::from(3),
        Ok(Done::With(code)) => ExitCode::from(code),
        Err(error) => output::failure(&error, cli.json),
    }
}

/// The command line, with a help that lists the commands by `GROUPS`.
fn grouped_command() -> clap::Command {
    let (command, mut listing) = (Cli::command(), String::new());
    for (heading, names) in GROUPS {
        listing += &format!("\n{}\n", paint(BOLD.underline(), format_args!("{heading}:")));
        for listed in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            let name = paint(BOLD, format_args!("{:<12}", listed.get_name()));
            listing += &format!("  {name} {}\n", listed.get_about().cloned().unwrap_or_default());
        }
    }
    let options = paint(BOLD.underline(), "Options:");
    command.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n{listing}\n{options}\n{{options}}{{after-help}}"
    ))
}

/// `arguments` with each `-5` after `list` or `log` as `-n5`.
fn with_counts_spelled_out(arguments: &[OsString]) -> Vec<OsString> {
    let mut spelled = arguments.to_vec();
    let is_option_value = |at: usize| ["-C", "-S", "-G", "--grep"].iter().any(|option| arguments[at - 1] == *option);
    let command =
        (1..arguments.len()).find(|at| !arguments[*at].as_encoded_bytes().starts_with(b"-") && !is_option_value(*at));
    let first = command.filter(|at| arguments[*at] == "list" || arguments[*at] == "log").unwrap_or(arguments.len());
    for at in (first..arguments.len()).take_while(|at| arguments[*at] != "--").filter(|at| !is_option_value(*at)) {
        if let Some(count) = arguments[at].to_str().and_then(|it| it.strip_prefix('-')?.parse::<usize>().ok()) {
            spelled[at] = format!("-n{count}").into();
        }
    }
    spelled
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
            output::warn(&crate::platform::base::error::describe(&error));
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
            Self::Blame(args) => args.run(context),
            Self::Sessions(args) => args.run(context),
            Self::Bisect(args) => args.run(context),
            Self::Mcp(args) => args.run(context),
            Self::Restore(args) => args.run(context),
            Self::Undo(args) => args.run(context),
            Self::Rewind(args) => args.run(context),
            Self::Pause(_) => pause::set_paused(true, context),
            Self::Resume(_) => pause::set_paused(false, context),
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
