//! `wipsnap checkpoint`

use anyhow::Result;
use serde_json::json;

use super::{
    Context, Done,
    output::{YELLOW, paint, print_json, say},
    snapshot::record,
};
use crate::{
    base::{error::problem, text},
    timeline::{Checkpoint, DEFAULT_UNIT, History, Trigger, check_checkpoint_name},
};

/// Take a named snapshot that retention never removes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wipsnap checkpoint before-refactor
  wipsnap checkpoint tests-pass --unit AUTH-12 --auto
  wipsnap restore AUTH-12/tests-pass
  wipsnap prune --unit AUTH-12 --keep 5")]
pub struct Args {
    /// Anything that does not read as a time or an id
    name: String,
    /// The piece of work that it belongs to
    #[arg(long, default_value = DEFAULT_UNIT)]
    unit: String,
    /// A tool made it, so retention may remove it
    #[arg(long)]
    auto: bool,
    /// Give up the name; the snapshot stays until retention removes it
    #[arg(long, conflicts_with_all = ["auto", "force"])]
    delete: bool,
    /// Move the name here if it is taken
    #[arg(long)]
    force: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project_with_sound_settings()?;
        let mut checkpoint = Checkpoint { unit: self.unit, name: self.name, auto: self.auto };
        let id = if self.delete {
            let history = History::of_project(&project)?;
            let by_label = || checkpoint.name.split_once('/').and_then(|(unit, name)| history.checkpoint(unit, name));
            let (Some(found), Some(timeline)) =
                (history.checkpoint(&checkpoint.unit, &checkpoint.name).or_else(by_label), &history.timeline)
            else {
                return Err(problem(
                    format!("there is no checkpoint {}", text::printable(checkpoint.label())),
                    "`wipsnap list` shows them; give --unit if it has one",
                ));
            };
            timeline.release_checkpoint(&found)?;
            checkpoint = found.details.checkpoint.unwrap_or(checkpoint);
            Some(found.id)
        } else {
            check_checkpoint_name(&checkpoint.unit, &checkpoint.name)?;
            record(&project, &Trigger::Checkpoint { checkpoint: checkpoint.clone(), replace: self.force })?.0.newest
        };
        if context.json {
            print_json(&json!({
                "id": id,
                "unit": checkpoint.unit,
                "name": checkpoint.name,
                "auto": checkpoint.auto,
                "created": !self.delete,
                "deleted": self.delete,
            }))?;
        } else {
            let id = paint(YELLOW, id.map(|id| id.short()).unwrap_or_default());
            say!(
                "{} the checkpoint {} ({id}).",
                if self.delete { "Deleted" } else { "Recorded" },
                text::printable(checkpoint.label())
            );
        }
        Ok(Done::Fully)
    }
}
