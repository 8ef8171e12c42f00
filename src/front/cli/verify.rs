//! `wipsnap verify`

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{GREEN, RED, YELLOW, note, paint, say, warn},
};
use crate::{platform::base::text, service::ops::verify};

/// Read every snapshot in this project's store, and name any damage
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap verify\n  wipsnap verify --repair")]
pub struct Args {
    /// Mend packs and refs, store again what is still on disk, and keep what is sound in the rest
    #[arg(long)]
    repair: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let reply = verify::Request { repair: self.repair }.run(&context.caller)?;
        context.print(&reply, || print(&reply))?;
        if reply.removed > 0 {
            warn(&format!(
                "{} could not be read at all, and had to be removed",
                text::count(reply.removed, "snapshot")
            ));
        }
        if reply.ok {
            return Ok(Done::Fully);
        }
        note("other snapshots still restore; `wipsnap verify --repair` keeps what is sound in these");
        Ok(Done::With(1))
    }
}

fn print(reply: &verify::Reply) -> Result<()> {
    for (label, all) in [(paint(YELLOW, "was damaged"), &reply.former_damage), (paint(RED, "damaged"), &reply.damage)] {
        for damage in all {
            let id = damage.snapshot.map(|id| id.short() + ": ").unwrap_or_default();
            say!("{label} {id}{}", text::printable(&damage.problem));
        }
    }
    if reply.ok {
        say!("{}: {} read, and no damage found.", paint(GREEN, "ok"), text::count(reply.snapshots, "snapshot"));
    }
    Ok(())
}
