//! `wipsnap projects`

use std::collections::HashSet;

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{CYAN, DIM, RED, YELLOW, note, paint, say},
};
use crate::{
    platform::base::text,
    service::{ops::projects, types::Whereabouts},
};

/// List every timeline on this machine, those of deleted directories too
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap projects\n  wipsnap recover -C /the/path/that/is/gone")]
pub struct Args {}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let rows = projects::Request.run(&context.caller);
        context.print(&rows, || print(&rows))?;
        Ok(Done::Fully)
    }
}

fn print(rows: &[projects::Row]) -> Result<()> {
    for row in rows {
        let remark = match row.whereabouts {
            _ if row.fetched.is_some() => paint(CYAN, format_args!("  fetched from {}", text::printable(&row.host))),
            Whereabouts::Present => String::new(),
            Whereabouts::Gone => paint(RED, "  gone"),
            Whereabouts::OutOfReach => paint(YELLOW, "  out of reach"),
            Whereabouts::Elsewhere => paint(YELLOW, "  moved, or in another container"),
        };
        let age = row.last_snapshot.map_or("never".to_owned(), text::age);
        let figures = format!("{age:>8}  {:>15}  {:>8}", text::count(row.snapshots, "snapshot"), text::size(row.bytes));
        say!("{}  {}  {}{remark}", paint(YELLOW, row.timeline.short()), paint(DIM, figures), text::path(&row.project));
    }
    let stores: HashSet<_> = rows.iter().map(|row| &row.store).collect();
    if rows.is_empty() {
        note("no project has snapshots yet");
    } else if stores.len() < rows.len() {
        note("worktrees of one repository share a store, and each shows its whole size");
    }
    Ok(())
}
