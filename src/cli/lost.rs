//! `wipsnap lost`

use anyhow::Result;

use super::{
    Done,
    context::{Context, TimelineArg},
    output::{BOLD, DIM, YELLOW, paint, say},
};
use crate::{base::text, loss::Loss, ops::lost};

/// List uncommitted work that was deleted or reverted and is still missing
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap lost\n  wipsnap lost -C ../removed-worktree")]
pub struct Args {
    #[command(flatten)]
    timeline: TimelineArg,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let reply = lost::Request { timeline: self.timeline.timeline }.run(&context.caller)?;
        context.print(&reply, || print(&reply.losses, &context.command(&reply.project)))?;
        Ok(Done::Fully)
    }
}

fn print(losses: &[Loss], command: &str) -> Result<()> {
    for loss in losses {
        say!("{}", paint(BOLD, format_args!("Lost {}:", text::age(loss.time))));
        for file in &loss.files {
            let how = if file.replacement.is_some() { "reverted" } else { "deleted " };
            say!("  {}  {}  {}", paint(YELLOW, file.holder.short()), paint(DIM, how), file.path);
        }
    }
    match losses.len() {
        0 => say!("Nothing is lost."),
        1 => say!("`{command} recover` brings this back."),
        _ => say!("`{command} recover` brings back the most recent loss, and `{command} recover PATH` any file."),
    }
    Ok(())
}
