//! `wipsnap bisect`

use std::ffi::OsString;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    Done,
    context::Context,
    output::{BOLD, YELLOW, paint, say},
};
use crate::{model::Snapshot, platform::base::text, service::ops::bisect};

/// Find the first step at which a command fails
///
/// The command exits 0 for good, 125 to skip a step, and up to 127 for bad. It runs in a scratch folder that
/// also has copies of what snapshots leave out, and links to installed packages. The project is not changed.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap bisect -- npm test\n  wipsnap bisect --good 2h -- pytest -x tests/test_api.py"
)]
pub struct Args {
    /// A snapshot at which it passes; by default, the oldest
    #[arg(long, value_name = "ID")]
    good: Option<String>,
    /// A later one at which it fails; by default, the disk
    #[arg(long, value_name = "ID")]
    bad: Option<String>,
    /// Run it in the project itself, whose files are put back afterwards
    #[arg(long)]
    in_place: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let Self { good, bad, in_place, command } = self;
        let bar = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{bar:20} run {pos} of {len}  {wide_msg}")?);
        let progress = |step: &Snapshot, done: usize, total: usize| {
            bar.update(|state| state.set_len(total.max(done + 1) as u64));
            bar.set_position(done as u64 + 1);
            bar.set_message(format!("{} {}", step.id.short(), step.subject));
        };
        let found = bisect::Request { good, bad, in_place, command }.run(&context.caller, &progress);
        bar.finish_and_clear();
        let reply = found?;
        context.print(&reply, || print(&reply, &context.command(&reply.project)))?;
        Ok(Done::unless(!reply.skipped.is_empty()))
    }
}

fn print(reply: &bisect::Reply, command: &str) -> Result<()> {
    let (step, runs) = (&reply.step.snapshot, text::count(reply.runs, "run"));
    say!("It first fails at {} {}, as {runs} showed.", paint(YELLOW, step.id.short()), step.subject);
    if let Some(prompt) = step.prompt() {
        say!("{}", paint(BOLD, format_args!("» {}", text::printable(prompt))));
    }
    if !reply.skipped.is_empty() {
        let ids: Vec<_> = reply.skipped.iter().map(|id| id.short()).collect();
        say!("It may be one of those just before, which had to be skipped: {}", ids.join(" "));
    }
    say!("To take it back: {command} undo {}   (add -p to pick hunks)", step.id.short());
    Ok(())
}
