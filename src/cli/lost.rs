//! `wipsnap lost`

use std::collections::HashSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    Context, Done,
    context::{TimelineArg, mention_predecessor, state_on_disk},
    json,
    output::{BOLD, DIM, YELLOW, paint, print_json, say},
};
use crate::{base::text, timeline::LossFinder};

/// List uncommitted work that was deleted or reverted and is still missing
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap lost\n  wipsnap lost -C ../removed-worktree")]
pub struct Args {
    #[command(flatten)]
    timeline: TimelineArg,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project();
        let mut history = context.history(&project, &self.timeline)?;
        if history.newest().is_some() && self.timeline.find(&context.dirs)?.is_none() {
            history.add_pending(state_on_disk(&project, &history)?, project.repository().as_ref());
        }
        mention_predecessor(&project, history.timeline.as_ref());
        let mut losses = LossFinder::new(&history).losses()?;
        let mut seen = HashSet::new();
        for loss in &mut losses {
            loss.files.retain(|file| !file.has_twin && seen.insert(file.path.clone()));
            loss.files.sort_by(|a, b| a.path.cmp(&b.path));
        }
        losses.retain(|loss| !loss.files.is_empty());
        if context.json {
            let files = losses.iter().flat_map(|loss| &loss.files);
            print_json(
                &files
                    .map(|file| json::with_path("path", &file.path, json!({"id": file.holder, "time": file.time})))
                    .collect::<Value>(),
            )?;
            return Ok(Done::Fully);
        }
        for loss in &losses {
            say!("{}", paint(BOLD, format_args!("Lost {}:", text::age(loss.time))));
            for file in &loss.files {
                let how = if file.replacement.is_some() { "reverted" } else { "deleted " };
                say!("  {}  {}  {}", paint(YELLOW, file.holder.short()), paint(DIM, how), text::printable(&file.path));
            }
        }
        let command = context.command(&project);
        match losses.len() {
            0 => say!("Nothing is lost."),
            1 => say!("`{command} recover` brings this back."),
            _ => say!("`{command} recover` brings back the most recent loss, and `{command} recover PATH` any file."),
        }
        Ok(Done::Fully)
    }
}
