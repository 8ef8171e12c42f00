//! `wipsnap cat`

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::Result;
use bstr::ByteSlice;

use super::{
    Done,
    context::{Context, TimelineArg},
};
use crate::{base::text, ops::show::Cat};

/// Print one file as a snapshot has it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap cat 10m src/main.rs\n  wipsnap cat latest~2 notes.md > notes-old.md")]
pub struct Args {
    /// An id, latest, latest~N, a time like 10m, or a checkpoint's name
    id: String,
    /// The file
    path: PathBuf,
    #[command(flatten)]
    timeline: TimelineArg,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let content = Cat { id: self.id, path: self.path, timeline: self.timeline.timeline }.run(&context.caller)?;
        let mut stdout = io::stdout().lock();
        if stdout.is_terminal() {
            let mut bytes = Vec::new();
            content.write_to(&mut bytes)?;
            stdout.write_all(text::printable_lines(bytes.replace("\r\n", "\n")).as_bytes())?;
        } else {
            content.write_to(&mut stdout)?;
        }
        stdout.flush()?;
        Ok(Done::Fully)
    }
}
