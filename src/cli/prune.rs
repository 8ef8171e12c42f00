//! `wipsnap prune`

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{
    Context, Done,
    output::{note, print_json, say, warn},
    snapshot::record,
};
use crate::{
    base::{error::problem, paths::Selection, text},
    project::StoreKind,
    sys::descriptors::{Inherited, close_inherited},
    timeline::{
        History, Project, Timeline, Trigger,
        prune::{self, Choice, Chore, Reason, Report, Run},
    },
};

/// Remove old snapshots and free their space
///
/// By itself this applies retention in every store, which also happens hourly without being asked.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wipsnap prune --dry-run
  wipsnap prune --keep 100
  wipsnap prune --path config/keys.json   after a secret slipped in")]
pub struct Args {
    /// Keep just this timeline's newest N snapshots
    #[arg(long, value_name = "N")]
    keep: Option<u64>,
    /// With --keep: prune only this unit's checkpoints
    #[arg(long, requires = "keep")]
    unit: Option<String>,
    /// Drop every snapshot of this timeline that holds PATH, checkpoints included
    #[arg(long = "path", value_name = "PATH", conflicts_with = "keep")]
    paths: Vec<PathBuf>,
    /// Say what would go, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// With --keep or --path: also drop the only copy of lost work
    #[arg(long)]
    force: bool,
    #[arg(long, hide = true)]
    background: bool,
    #[arg(long, hide = true)]
    only_pack: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        if self.background {
            close_inherited(Inherited::Streams);
            let _ = rustix::process::nice(10);
            let chore = if self.only_pack { Chore::Packing } else { Chore::Retention };
            prune::apply_retention(&context.dirs, Run::Background(chore), None);
            return Ok(Done::Fully);
        }
        let project = context.project_with_sound_settings()?;
        let selection = context.selection(&project, &self.paths)?;
        let choice = match (self.keep, self.unit.clone()) {
            (Some(count), Some(unit)) => Some(Choice::Unit { unit, count }),
            (Some(count), None) => Some(Choice::AllButNewest { count, drop_lost_work: self.force }),
            (None, _) => (!selection.is_everything())
                .then(|| Choice::Holding { paths: selection.clone(), drop_lost_work: self.force }),
        };
        let report = match &choice {
            None => {
                let run = if self.dry_run { Run::Dry } else { Run::Requested };
                // A store that cannot be read is reported with the others.
                prune::apply_retention(&context.dirs, run, project.find_timeline().unwrap_or_default().as_ref())
            }
            Some(choice) => {
                let timeline = project.find_timeline()?.ok_or_else(|| {
                    problem("this project has no snapshots", "`wipsnap projects` lists those that have some")
                })?;
                prune::prune_timeline(&timeline, choice, self.dry_run)?
            }
        };
        if matches!(choice, Some(Choice::Holding { .. })) && !self.dry_run && !report.deleted.is_empty() {
            protect_the_rest(&project, &selection)?;
        }
        self.print(context, &report)?;
        report.problems.iter().for_each(|problem| warn(problem));
        for overrun in &report.overruns {
            warn(&format!(
                "{}: {}; no more may go, or it would free too little",
                text::path(&overrun.store),
                overrun.describe()
            ));
        }
        let spared = report
            .kept
            .iter()
            .skip(self.keep.unwrap_or(0) as usize)
            .filter(|(_, reason)| *reason == Reason::LostWork)
            .count();
        if self.keep.is_some() && spared > 0 {
            note(&format!(
                "{} stayed for the sake of lost work (see `wipsnap lost`); --force drops that too",
                text::count(spared, "snapshot")
            ));
        }
        Ok(if report.problems.is_empty() { Done::Fully } else { Done::InPart })
    }

    fn print(&self, context: &Context, report: &Report) -> Result<()> {
        let mut reasons = BTreeMap::<Reason, usize>::new();
        report.kept.iter().for_each(|(_, reason)| *reasons.entry(*reason).or_default() += 1);
        if context.json {
            let reasons: Map<_, _> =
                reasons.iter().map(|(reason, count)| (reason.name().to_owned(), Value::from(*count))).collect();
            return print_json(&json!({
                "deleted": report.deleted,
                "kept": report.kept.len(),
                "bytes_freed": report.bytes_freed,
                "kept_because": reasons,
            }));
        }
        let deleted = text::count(report.deleted.len(), "snapshot");
        if self.dry_run {
            report.deleted.iter().try_for_each(|id| super::output::line(&format!("would delete {}", id.short())))?;
            say!("This would delete {deleted}.");
        } else {
            say!("Deleted {deleted} and freed {}.", text::size(report.bytes_freed));
        }
        if !report.deleted_checkpoints.is_empty() {
            let labels: Vec<_> = report.deleted_checkpoints.iter().map(|gone| text::printable(gone.label())).collect();
            say!("Checkpoints among them: {}.", labels.join(", "));
        }
        if !report.kept.is_empty() {
            let reasons: Vec<_> = reasons.iter().map(|(reason, count)| format!("{count} {}", reason.name())).collect();
            say!("Kept {}: {}.", report.kept.len(), reasons.join(", "));
        }
        Ok(())
    }
}

/// The newest snapshot may have gone too, so take another, unless that would store the secret again.
fn protect_the_rest(project: &Project, erased: &Selection) -> Result<()> {
    let history = History::of_project(project)?;
    if history.store.kind == StoreKind::Repo {
        note("the bytes stay in this repository until `git gc --prune=now`");
    }
    if project.settings().remote.is_some() {
        warn("the remote keeps those snapshots until you run `wipsnap push`");
    }
    if Timeline::all_in(&history.store)?.len() > 1 {
        note("the repository's other worktrees have timelines of their own; prune each that had the file");
    }
    if !history.objects.files(&super::context::state_on_disk(project, &history)?, erased)?.is_empty() {
        warn(
            "that path is still on disk, and the next snapshot will hold it again: add it to the `secrets` setting, \
             then run `wipsnap snapshot`",
        );
    } else if project.root.is_dir() {
        record(project, &Trigger::Idle)?;
    }
    Ok(())
}
