//! `wipsnap pause` and `wipsnap resume`

use anyhow::Result;

use super::{Done, context::Context, output::say};
use crate::service::ops::pause;

/// Stop hooks and watchers from recording this project
///
/// Its snapshots stay. Commands that you run yourself, such as `snapshot` and `recover`, still record the disk.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap pause")]
pub struct PauseArgs {}

/// Record this project again after a pause
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap resume")]
pub struct ResumeArgs {}

pub(super) fn set_paused(paused: bool, context: &Context) -> Result<Done> {
    let reply = pause::Request { paused }.run(&context.caller)?;
    context.print(&reply, || {
        match (reply.paused, reply.changed) {
            (true, _) => say!("This project is paused. New work in it is not protected until `wipsnap resume`."),
            (false, true) => say!("This project is being recorded again."),
            (false, false) => say!("This project was not paused."),
        }
        Ok(())
    })?;
    Ok(Done::Fully)
}
