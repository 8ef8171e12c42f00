//! `wipsnap projects`

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    Context, Done, json,
    output::{CYAN, DIM, RED, YELLOW, note, paint, print_json, say, warn},
};
use crate::{
    base::{error, paths, text},
    store::Store,
    timeline::{History, Timeline},
};

/// List every timeline on this machine, those of deleted directories too
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap projects\n  wipsnap restore latest -C /the/path/that/is/gone")]
pub struct Args {}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        for error in Store::folders(&context.dirs).iter().filter_map(|folder| Store::open(folder).err()) {
            warn(&error::describe(&error));
        }
        let (mut rows, mut sizes) = (Vec::new(), HashMap::new());
        for timeline in Timeline::all(&context.dirs) {
            let (Some(about), Ok(history)) = (timeline.about(), History::of(&timeline)) else { continue };
            let bytes = *sizes.entry(timeline.store.folder.clone()).or_insert_with(|| timeline.store.disk_usage());
            rows.push((history.newest().map(|newest| newest.time), history.pins().len(), bytes, about, timeline));
        }
        rows.sort_by_key(|(last, ..)| std::cmp::Reverse(*last));
        if context.json {
            let values = rows.iter().map(|(last, snapshots, bytes, about, timeline)| {
                let fields = json!({
                    "timeline": timeline.id,
                    "store": json::path(&timeline.store.git_dir),
                    "exists": about.exists(),
                    "host": about.host,
                    "snapshots": snapshots,
                    "bytes": bytes,
                    "last_snapshot": last,
                    "fetched": about.fetched,
                    "watching": timeline.is_watched(),
                });
                json::with_path("project", paths::to_bytes(&about.project), fields)
            });
            print_json(&values.collect::<Value>())?;
            return Ok(Done::Fully);
        }
        for (last, snapshots, bytes, about, timeline) in &rows {
            let remark = match about.fetched {
                Some(_) => paint(CYAN, format_args!("  fetched from {}", text::printable(&about.host))),
                None if !about.exists() => paint(RED, "  gone"),
                None => String::new(),
            };
            let figures = format!(
                "{:>8}  {:>15}  {:>8}",
                last.map_or("never".to_owned(), text::age),
                text::count(*snapshots, "snapshot"),
                text::size(*bytes)
            );
            say!(
                "{}  {}  {}{remark}",
                paint(YELLOW, &timeline.id[..8]),
                paint(DIM, figures),
                text::path(&about.project)
            );
        }
        if rows.is_empty() {
            note("no project has snapshots yet");
        } else if sizes.len() < rows.len() {
            note("worktrees of one repository share a store, and each shows its whole size");
        }
        Ok(Done::Fully)
    }
}
