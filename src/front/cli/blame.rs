//! `wipsnap blame`

use std::{ops::RangeInclusive, path::PathBuf};

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{DIM, YELLOW, paint, say},
};
use crate::{
    model::{Oid, Whitespace},
    platform::base::text,
    service::ops::{blame, blame::LineOrigin},
};

/// Show which call and prompt wrote each line of a file
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap blame src/parser.rs\n  wipsnap blame src/parser.rs -L 40,60")]
pub struct Args {
    /// The file, as it is on the disk
    #[arg(value_name = "FILE")]
    path: PathBuf,
    /// Only these lines, as 40,60 or 40,+5
    #[arg(short = 'L', value_name = "A,B", value_parser = lines)]
    lines: Option<RangeInclusive<usize>>,
    /// Pass over the steps that changed only a line's whitespace
    #[arg(short = 'w')]
    ignores_whitespace: bool,
}

fn lines(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let (first, last) = text.split_once(',').unwrap_or((text, ""));
    let range = || {
        let first: usize = first.parse().ok().filter(|first| *first > 0)?;
        let last = match last.strip_prefix('+') {
            _ if last.is_empty() => usize::MAX,
            Some(count) => first.checked_add(count.parse().ok()?)? - 1,
            None => last.parse().ok()?,
        };
        Some(first..=last).filter(|range| !range.is_empty())
    };
    range().ok_or("write the first and last line, as in 40,60, or a count, as in 40,+5")
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let lines = blame::Request {
            path: self.path,
            lines: self.lines,
            whitespace: Whitespace::ignored_if(self.ignores_whitespace),
        }
        .run(&context.caller)?;
        context.print(&lines, || print(&lines))?;
        Ok(Done::Fully)
    }
}

fn print(lines: &[blame::Line]) -> Result<()> {
    const WHY_CHARS: usize = 32;
    let digits = lines.last().map_or(1, |last| last.line.to_string().len());
    for line in lines {
        let why = match line.origin {
            LineOrigin::Older => "(older than the timeline)",
            LineOrigin::Pruned => "(its step was pruned)",
            LineOrigin::Unrecorded => "(not recorded yet)",
            LineOrigin::Step => {
                line.prompt.as_deref().or(line.subject.as_deref()).unwrap_or("(someone else, during a call)")
            }
        };
        let id = paint(YELLOW, format_args!("{:8}", line.id.map(Oid::short).unwrap_or_default()));
        let about = format!(
            "{:>8}  {:WHY_CHARS$}  {:>digits$}",
            line.time.map(text::age).unwrap_or_default(),
            text::one_line(why, WHY_CHARS),
            line.line
        );
        say!("{id} {}  {}", paint(DIM, about), text::printable_lines(&line.text));
    }
    Ok(())
}
