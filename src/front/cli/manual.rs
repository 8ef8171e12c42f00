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
        let cli = Cli::command().term_width(100).disable_help_subcommand(true);
        say!(
            "# Commands\n\n`wipsnap manual` prints this page. `wipsnap COMMAND --help` sometimes says more, and\n\
             [Scripting](scripting.md) has the JSON and exit codes. Every command also takes these options:\n"
        );
        print_help(cli.clone().disable_version_flag(true).help_template("{options}"))?;
        // Until `cli` is built, its commands have only their own options.
        for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
            let name = command.get_name();
            say!("\n## {name}\n");
            print_help(command.clone().bin_name(format!("wipsnap {name}")).term_width(100).disable_help_flag(true))?;
        }
        Ok(Done::Fully)
    }
}

fn print_help(mut command: clap::Command) -> Result<()> {
    let help = command.render_help().to_string();
    say!("```\n{}\n```", Vec::from_iter(help.lines().map(str::trim_end)).join("\n"));
    Ok(())
}
