//! `wipsnap show` and `wipsnap diff`

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::Result;
use bstr::ByteSlice;
use serde_json::{Value, json};

use super::{
    Context, Done,
    context::{TimelineArg, state_on_disk},
    json,
    output::{BOLD, CYAN, DIM, GREEN, PURPLE, RED, YELLOW, diffstat, line_counts, note, paint, print_json, say},
};
use crate::{
    base::text,
    store::Objects,
    timeline::{Change, ChangeStatus, LossFinder, Snapshot, Stat, StepSet, net_differences, write_patch},
};

/// Show what one snapshot changed
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap show latest\n  wipsnap show 10m --stat\n  wipsnap show 1a2b3c4d -- src/ | \
                  git apply"
)]
pub struct ShowArgs {
    /// An id, latest, latest~N, a time like 10m, or a checkpoint's name
    #[arg(default_value = "latest")]
    id: String,
    #[command(flatten)]
    common: Common,
}

/// Compare two snapshots, or one with the disk, or show a turn's or session's net change
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap diff 1h                 from an hour ago to the disk\n  wipsnap diff \
                  latest~3 latest --stat\n  wipsnap diff --turn 5007d005")]
pub struct DiffArgs {
    /// The earlier snapshot
    #[arg(value_name = "A", required_unless_present_any = ["turn", "session"], conflicts_with_all = ["turn", "session"])]
    from: Option<String>,
    /// The later snapshot; by default, the disk
    #[arg(value_name = "B")]
    to: Option<String>,
    #[command(flatten)]
    steps: StepSetArg,
    #[command(flatten)]
    common: Common,
}

/// The options that name an agent's turn or session.
#[derive(clap::Args)]
pub struct StepSetArg {
    /// All that this turn did; the start of its id will do
    #[arg(long, value_name = "ID", conflicts_with = "session")]
    turn: Option<String>,
    /// All that this agent session did; the start of its id will do
    #[arg(long, value_name = "ID")]
    session: Option<String>,
}

#[derive(clap::Args)]
struct Common {
    /// List the files with their line counts, and leave out the patch
    #[arg(long)]
    stat: bool,
    #[command(flatten)]
    timeline: TimelineArg,
    /// Only these files or folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl StepSetArg {
    pub fn get(&self) -> Option<StepSet<'_>> {
        self.turn.as_deref().map(StepSet::Turn).or(self.session.as_deref().map(StepSet::Session))
    }
}

impl ShowArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project();
        let history = context.history(&project, &self.common.timeline)?;
        let snapshot = history.resolve(&self.id)?;
        let changes = snapshot.changes(&history.objects, &context.selection(&project, &self.common.paths)?)?;
        let stats = stats_of(&changes, &history.objects)?;
        if context.json {
            let row =
                [false, true].into_iter().find_map(|all| history.rows(all).find(|row| row.snapshot.id == snapshot.id));
            let lost_files = row.map_or(Ok(0), |row| LossFinder::new(&history).count_in(&row))?;
            let mut value = json::snapshot(&snapshot, Some(history.stat(&snapshot)?), lost_files);
            value["changes"] = changes_as_json(&changes, &stats);
            print_json(&value)?;
            return Ok(Done::Fully);
        }
        print_heading(&snapshot)?;
        print_stats(&changes, &stats)?;
        if !self.common.stat {
            say!("");
            print_patch(&changes, &history.objects)?;
        }
        Ok(Done::Fully)
    }
}

impl DiffArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project();
        let history = context.history(&project, &self.common.timeline)?;
        let (objects, selection) = (&history.objects, context.selection(&project, &self.common.paths)?);
        let differences = match self.steps.get() {
            Some(set) => net_differences(&history.steps_of(set)?, objects, &selection)?,
            None => {
                let from = history.resolve(self.from.as_deref().unwrap_or_default())?.state;
                let to = self
                    .to
                    .as_ref()
                    .map_or_else(|| state_on_disk(&project, &history), |id| Ok(history.resolve(id)?.state))?;
                objects.differences(&from, &to, &selection)?
            }
        };
        let changes = Change::all_in(differences, objects)?;
        if context.json {
            print_json(&json!({"changes": changes_as_json(&changes, &stats_of(&changes, objects)?)}))?;
        } else if self.common.stat {
            print_stats(&changes, &stats_of(&changes, objects)?)?;
        } else {
            print_patch(&changes, objects)?;
            for skipped in changes.iter().filter(|change| change.status() == ChangeStatus::Skipped) {
                note(&format!(
                    "{} is not in the patch: {}",
                    text::printable(&skipped.path),
                    skipped.remark().unwrap_or_default()
                ));
            }
        }
        Ok(Done::Fully)
    }
}

fn stats_of(changes: &[Change], objects: &Objects) -> Result<Vec<Stat>> {
    changes.iter().map(|change| change.stat(objects)).collect()
}

fn changes_as_json(changes: &[Change], stats: &[Stat]) -> Value {
    changes.iter().zip(stats).map(|(change, stat)| json::change(change, *stat)).collect()
}

fn print_heading(snapshot: &Snapshot) -> Result<()> {
    let details = &snapshot.details;
    say!(
        "{} ({}{})",
        paint(YELLOW, format_args!("snapshot {}", snapshot.id)),
        snapshot.kind.name(),
        if details.approximate { ", approximate" } else { "" }
    );
    let fields = [
        (
            "Time",
            Some(format!("{} ({})", text::local_time(snapshot.time, "%Y-%m-%d %H:%M:%S"), text::age(snapshot.time))),
        ),
        ("Branch", snapshot.branch().map(|branch| branch.to_str_lossy().into_owned())),
        ("Agent", details.agent.clone()),
        ("Session", details.session.clone()),
        ("Turn", details.turn.clone()),
        ("Prompt", details.prompt.clone()),
    ];
    for (label, value) in fields {
        if let Some(value) = value {
            say!("{:<9}{}", format!("{label}:"), text::printable(value));
        }
    }
    say!("\n    {}\n", snapshot.subject);
    Ok(())
}

fn print_stats(changes: &[Change], stats: &[Stat]) -> Result<()> {
    let name = |change: &Change| match &change.old_path {
        Some(old) => format!("{} → {}", text::printable(old), text::printable(&change.path)),
        None => text::printable(&change.path),
    };
    let width = changes.iter().map(|change| name(change).chars().count()).max().unwrap_or(0).min(60);
    for (change, stat) in changes.iter().zip(stats) {
        let mut notes = vec![if stat.binary { "binary".to_owned() } else { line_counts(*stat) }];
        if change.status() == ChangeStatus::Skipped {
            notes.clear();
        }
        notes.extend(change.remark().map(|remark| paint(DIM, remark)));
        notes.extend(change.concurrent.then(|| paint(PURPLE, "● concurrent")));
        say!(" {:<8}  {:<width$}  {}", change.status().name(), name(change), notes.join("  "));
    }
    say!(" {}", diffstat(stats.iter().copied().sum()));
    Ok(())
}

/// A pipe gets the exact bytes. A terminal gets colours, and no control code from any file.
fn print_patch(changes: &[Change], objects: &Objects) -> Result<()> {
    let mut patch = Vec::new();
    for change in changes {
        patch.clear();
        write_patch(&mut patch, change, objects)?;
        if !io::stdout().is_terminal() {
            io::stdout().write_all(&patch)?;
            continue;
        }
        let mut in_header = true;
        for line in patch.lines() {
            in_header &= !line.starts_with(b"@@");
            let style = match line {
                b"GIT binary patch" if in_header => {
                    say!("Binary file changed");
                    break;
                }
                _ if in_header => BOLD,
                [b'@', ..] => CYAN,
                [b'+', ..] => GREEN,
                [b'-', ..] => RED,
                _ => anstyle::Style::new(),
            };
            say!("{}", paint(style, text::printable_lines(line)));
        }
    }
    Ok(io::stdout().flush()?)
}
