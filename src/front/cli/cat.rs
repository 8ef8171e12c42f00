//! `wipsnap cat`

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use bstr::ByteSlice;

use super::{
    Done,
    context::{Context, TimelineArg},
    pager::is_for_terminal,
};
use crate::{
    platform::base::{error::problem, text},
    service::ops::show::Cat,
};

/// Print one file as a snapshot has it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap cat 10m src/main.rs\n  wipsnap cat latest~2 notes.md > notes-old.md")]
pub struct Args {
    /// An id, latest, latest~N, a time like 10m, or a checkpoint's name
    id: String,
    /// The file, unless it is given as ID:path
    path: Option<PathBuf>,
    #[command(flatten)]
    timeline: TimelineArg,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let (id, timeline) = (self.id, self.timeline.timeline);
        let request = match self.path {
            Some(path) => Some(Cat { id, path, timeline }),
            None => Cat::of_spec(&id, timeline, &context.caller),
        };
        let unclear =
            || problem("that names no file of a snapshot", "write `wipsnap cat ID PATH` or `wipsnap cat ID:PATH`");
        print_file(request.ok_or_else(unclear)?, context)
    }
}

pub fn print_file(request: Cat, context: &Context) -> Result<Done> {
    let (content, mut stdout) = (request.run(&context.caller)?, io::stdout().lock());
    if is_for_terminal() {
        let mut bytes = Vec::new();
        content.write_to(&mut bytes)?;
        stdout.write_all(text::printable_lines(bytes.replace("\r\n", "\n")).as_bytes())?;
    } else {
        content.write_to(&mut stdout)?;
    }
    stdout.flush()?;
    Ok(Done::Fully)
}
