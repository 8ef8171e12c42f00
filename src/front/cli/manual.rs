//! `wipsnap completions`, and the hidden `wipsnap manual` that packages and docs are built from.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use clap::CommandFactory;

use super::{Cli, Done, output::say};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(wipsnap completions bash)\n  \
                  wipsnap completions fish > ~/.config/fish/completions/wipsnap.fish")]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

/// Print the command reference as Markdown
#[derive(clap::Args)]
pub struct ManualArgs {
    /// Write man pages into DIR instead
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

impl CompletionsArgs {
    pub(super) fn run(self) -> Result<Done> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "wipsnap", &mut script);
        io::stdout().write_all(&script)?;
        Ok(Done::Fully)
    }
}

impl ManualArgs {
    pub(super) fn run(self) -> Result<Done> {
        if let Some(dir) = self.man {
            fs::create_dir_all(&dir)?;
            clap_mangen::generate_to(Cli::command().disable_help_subcommand(true), dir)?;
            return Ok(Done::Fully);
        }
        let mut cli = Cli::command().term_width(100).disable_help_subcommand(true);
        cli.build();
        say!(
            "# Commands\n\n`wipsnap manual` prints this page, which has each other command's `-h`; `--help` sometimes says more. \
             [Scripting](scripting.md) has the JSON and exit codes."
        );
        for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
            let help = command.clone().render_help().to_string();
            let help: Vec<_> = help.lines().map(str::trim_end).collect();
            say!("\n## {}\n\n```\n{}\n```", command.get_name(), help.join("\n"));
        }
        Ok(Done::Fully)
    }
}
