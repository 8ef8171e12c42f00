//! `wipsnap ui`

use std::process::{Command, Stdio};

use anyhow::Result;

use super::{
    Done,
    context::{Context, TimelineArg},
    output::{note, say},
};
use crate::{front::viewer::Viewer, platform::sys::process::URL_OPENER};

/// Replay an agent's work, call by call, in the browser
///
/// It listens on this machine only, needs the token in its URL, and changes no project unless you allow it.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap ui\n  wipsnap ui --port 7420 --no-open   then: ssh -L 7420:127.0.0.1:7420 host"
)]
pub struct Args {
    /// By default, any free port
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the URL
    #[arg(long)]
    no_open: bool,
    /// Add buttons that undo, recover and rewind, each after a preview
    #[arg(long)]
    allow_undo: bool,
    #[command(flatten)]
    timeline: TimelineArg,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.caller.project();
        let timeline = context.caller.history(&project, self.timeline.timeline.as_deref())?.timeline;
        let viewer = Viewer::bind(project, timeline, self.port.unwrap_or(0), self.allow_undo)?;
        say!("{}", viewer.url());
        if !self.no_open {
            match Command::new(URL_OPENER)
                .arg(viewer.url())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
            {
                Ok(mut child) => drop(std::thread::spawn(move || child.wait())),
                Err(_) => note("open that URL in a browser; Ctrl-C stops the viewer"),
            }
        }
        viewer.serve()?;
        Ok(Done::Fully)
    }
}
