//! `wipsnap snapshot`

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{YELLOW, paint, say},
};
use crate::service::ops::snapshot;

/// Record the working tree now, if it has changed
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap snapshot\n  wipsnap snapshot -m \"parser works, before the cleanup\"")]
pub struct Args {
    /// What to call the snapshot in `list`
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<String>,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let reply = snapshot::Request { message: self.message }.run(&context.caller)?;
        context.print(&reply, || {
            match reply.id.map(|id| paint(YELLOW, id.short())) {
                Some(id) if reply.created => say!("Recorded {id}."),
                Some(id) => say!("Nothing has changed since {id}."),
                None => say!("Nothing differs from HEAD."),
            }
            Ok(())
        })?;
        Ok(Done::Fully)
    }
}
