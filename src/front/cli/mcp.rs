//! `wipsnap mcp`

use anyhow::Result;

use super::{Done, context::Context};

/// Serve the timeline to a coding agent over MCP, on stdin and stdout
///
/// An agent's sandbox often keeps its shell from the store. `wipsnap install --mcp` registers this.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap install claude --mcp\n  wipsnap mcp                    what an agent then runs"
)]
pub struct Args;

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        crate::front::mcp::serve(context.caller.dirs.clone(), context.caller.dir.clone())?;
        Ok(Done::Fully)
    }
}
