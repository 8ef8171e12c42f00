//! `wipsnap checkpoint`

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{YELLOW, paint, say},
};
use crate::{
    model::{Checkpoint, DEFAULT_UNIT, Oid},
    platform::base::text,
    service::ops::snapshot::CheckpointRequest,
};

/// Take a named snapshot, which retention keeps unless it is --auto
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wipsnap checkpoint before-refactor
  wipsnap checkpoint tests-pass --unit AUTH-12 --auto
  wipsnap restore AUTH-12/tests-pass
  wipsnap prune --unit AUTH-12 --keep 5")]
pub struct Args {
    /// Anything that does not read as a time or an id
    name: String,
    /// The piece of work that it belongs to
    #[arg(long, default_value = DEFAULT_UNIT)]
    unit: String,
    /// A tool made it, so retention may remove it
    #[arg(long)]
    auto: bool,
    /// Give up the name; the snapshot stays until retention removes it
    #[arg(long, conflicts_with_all = ["auto", "force"])]
    delete: bool,
    /// Move the name here if it is taken
    #[arg(long)]
    force: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let Self { unit, name, auto, delete, force } = self;
        let request = if delete {
            CheckpointRequest::Delete { unit, name }
        } else {
            CheckpointRequest::Set { checkpoint: Checkpoint { unit, name, auto }, replace: force }
        };
        let reply = request.run(&context.caller)?;
        context.print(&reply, || {
            let verb = if reply.deleted { "Deleted" } else { "Recorded" };
            let id = paint(YELLOW, reply.id.map(Oid::short).unwrap_or_default());
            say!("{verb} the checkpoint {} ({id}).", text::printable(reply.checkpoint.label()));
            Ok(())
        })?;
        Ok(Done::Fully)
    }
}
