//! `wipsnap snapshot`

use anyhow::Result;
use serde_json::json;

use super::{
    Context, Done,
    output::{Progress, YELLOW, paint, print_json, say, warn},
};
use crate::{
    capture::runaway_warning,
    daemon::{self, Via},
    timeline::{Outcome, Project, Trigger},
};

/// Record the working tree now, if it has changed
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap snapshot\n  wipsnap snapshot -m \"parser works, before the cleanup\"")]
pub struct Args {
    /// What to call the snapshot in `list`
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<String>,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        context.check_dir_exists()?;
        let project = context.project_with_sound_settings()?;
        let (outcome, via) = record(&project, &Trigger::Manual { message: self.message })?;
        if context.json {
            print_json(&json!({
                "created": outcome.created,
                "id": outcome.newest,
                "files_hashed": outcome.files_read,
                "via": via,
            }))?;
            return Ok(Done::Fully);
        }
        match outcome.newest.map(|id| paint(YELLOW, id.short())) {
            Some(id) if outcome.created => say!("Recorded {id}."),
            Some(id) => say!("Nothing has changed since {id}."),
            None => say!("Nothing differs from HEAD."),
        }
        Ok(Done::Fully)
    }
}

/// Takes a snapshot with progress and warnings for the terminal. Also returns `watcher` or `scan`.
pub fn record(project: &Project, trigger: &Trigger) -> Result<(Outcome, &'static str)> {
    Ok(match daemon::record(project, trigger, Progress::new())? {
        (outcome, Via::Watcher) => (outcome, "watcher"),
        (outcome, Via::Scan(runaways)) => {
            runaways.iter().for_each(|folder| warn(&runaway_warning(&folder.path)));
            (outcome, "scan")
        }
    })
}
