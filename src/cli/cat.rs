//! `wipsnap cat`

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::Result;
use bstr::ByteSlice;

use super::{Context, Done, context::TimelineArg};
use crate::{base::text, store::Slot};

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
        let project = context.project();
        let history = context.history(&project, &self.timeline)?;
        let (snapshot, path) = (history.resolve(&self.id)?, context.project_path(&project, &self.path)?);
        let mut content = match history.objects.slot(&snapshot.state, &path)? {
            Slot::File(version) => history.objects.blob(version.blob)?,
            slot => return Err(snapshot.lacks(&path, slot)),
        };
        let mut stdout = io::stdout().lock();
        if stdout.is_terminal() {
            content = text::printable_lines(content.replace("\r\n", "\n")).into_bytes();
        }
        stdout.write_all(&content)?;
        stdout.flush()?;
        Ok(Done::Fully)
    }
}
