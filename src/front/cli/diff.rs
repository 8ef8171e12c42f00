//! `wipsnap show` and `wipsnap diff`

use std::path::PathBuf;

use anyhow::Result;
use bstr::ByteSlice;

use super::{
    Done,
    cat::print_file,
    context::{Context, TimelineArg},
    output::{DIM, YELLOW, note, paint, say},
    patches::{print_patch, print_stats},
};
use crate::{
    model::{SessionId, Snapshot, TurnId},
    platform::base::text,
    service::{
        ops::show::{self, Between, Cat, Changes, Diff, RescuedChange, RescuedStatus, Show},
        types::StepSet,
    },
};

/// Show what one snapshot changed
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap show latest\n  wipsnap show 10m --stat\n  wipsnap show 1a2b3c4d -- src/ | \
                  git apply"
)]
pub struct ShowArgs {
    /// An id, latest, latest~N, a time like 10m, or a checkpoint's name; ID:path prints that file
    #[arg(default_value = "latest")]
    id: String,
    /// Only these files or folders
    #[arg(value_name = "PATH")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    common: Common,
}

/// Compare two snapshots, or one with the disk, or show a turn's or session's net change
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap diff 1h                 from an hour ago to the disk\n  wipsnap diff \
                  latest~3 latest --stat\n  wipsnap diff --turn 5007d005")]
pub struct DiffArgs {
    /// The earlier snapshot, or A..B; by default, the newest
    #[arg(value_name = "A", conflicts_with_all = ["turn", "session"])]
    from: Option<String>,
    /// The later snapshot; by default, the disk
    #[arg(value_name = "B")]
    to: Option<String>,
    #[command(flatten)]
    steps: StepSetArg,
    /// Also put ignored files, and files outside the project, in the patch
    #[arg(long)]
    ignored: bool,
    #[command(flatten)]
    common: Common,
}

/// The options that name an agent's turn or session.
#[derive(clap::Args)]
pub struct StepSetArg {
    /// All that this turn did; the start of its id, or latest, will do
    #[arg(long, value_name = "ID")]
    turn: Option<TurnId>,
    /// All that this agent session did; the start of its id, or latest, will do
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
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
    pub fn into_set(self) -> Option<StepSet> {
        match self.turn {
            Some(turn) => Some(StepSet::Turn(turn, self.session)),
            None => self.session.map(StepSet::Session),
        }
    }
}

impl Common {
    fn scope(&self) -> show::Scope {
        show::Scope { timeline: self.timeline.timeline.clone(), paths: self.paths.clone() }
    }
}

impl ShowArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let mut scope = self.common.scope();
        if let Some(file) =
            self.id.contains(':').then(|| Cat::of_spec(&self.id, scope.timeline.clone(), &context.caller)).flatten()
        {
            return print_file(file, context);
        }
        scope.paths.extend(self.files);
        let shown = Show { id: self.id, scope }.run(&context.caller)?;
        context.print(&shown, || {
            let counted = shown.changes.counted()?;
            print_heading(&shown.step.snapshot)?;
            print_stats(&counted)?;
            print_databases(&shown.changes)?;
            print_rescued(&shown.rescued)?;
            if !self.common.stat {
                say!("");
                print_patches(&shown.changes)?;
            }
            Ok(())
        })?;
        Ok(Done::Fully)
    }
}

impl DiffArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let snapshots = Between::Snapshots { from: self.from.unwrap_or("latest".to_owned()), to: self.to };
        let between = self.steps.into_set().map_or(snapshots, Between::Ends);
        let changes = Diff { between, with_ignored: self.ignored, scope: self.common.scope() }.run(&context.caller)?;
        context.print(&changes, || {
            if self.common.stat {
                print_stats(&changes.counted()?)?;
                return print_databases(&changes);
            }
            print_patches(&changes)?;
            changes.databases.iter().for_each(|it| note(&format!("{}  {}", it.path, it.tables)));
            for shared in changes.files.iter().filter(|change| change.is_shared()) {
                note(&format!("the changes to {} cannot be told apart from someone else's", shared.at));
            }
            for (change, why) in changes.withheld() {
                note(&format!("{} is not in the patch: {why}", change.at));
            }
            if let Some(names) = text::first_and_more(changes.held_back.iter()) {
                note(&format!("the patch leaves out {names}, which git does not see; add --ignored, or name the file"));
            }
            Ok(())
        })?;
        Ok(Done::Fully)
    }
}

fn print_heading(snapshot: &Snapshot) -> Result<()> {
    say!(
        "{} ({}{})",
        paint(YELLOW, format_args!("snapshot {}", snapshot.id)),
        snapshot.kind(),
        if snapshot.is_approximate() { ", approximate" } else { "" }
    );
    let fields = [
        (
            "Time",
            Some(format!("{} ({})", text::local_time(snapshot.time, "%Y-%m-%d %H:%M:%S"), text::age(snapshot.time))),
        ),
        ("Branch", snapshot.branch().map(|branch| branch.to_str_lossy().into_owned())),
        ("Agent", snapshot.author().map(|author| author.agent.clone())),
        ("Model", snapshot.author().and_then(|author| author.model.clone())),
        ("Session", snapshot.session().map(|id| id.0.clone())),
        ("Turn", snapshot.turn().map(|id| id.0.clone())),
        ("Prompt", snapshot.prompt().map(str::to_owned)),
    ];
    for (label, value) in fields {
        if let Some(value) = value {
            say!("{:<9}{}", format!("{label}:"), text::printable(value));
        }
    }
    say!("\n    {}\n", snapshot.subject);
    Ok(())
}

fn print_databases(changes: &Changes) -> Result<()> {
    for database in &changes.databases {
        say!(" {}  {}", database.path, database.tables);
    }
    Ok(())
}

fn print_rescued(changes: &[RescuedChange]) -> Result<()> {
    // The files that have copies are in the figures like any other.
    let notable =
        Vec::from_iter(changes.iter().filter(|it| it.saved != Some(true) && it.status != RescuedStatus::Added));
    if !notable.is_empty() {
        say!("\n Beyond what snapshots hold:");
    }
    for RescuedChange { path, status, saved } in notable {
        say!(" {status:<8}  {path}{}", paint(DIM, if saved.is_some() { "  no copy" } else { "" }));
    }
    Ok(())
}

fn print_patches(changes: &Changes) -> Result<()> {
    changes.patches().try_for_each(|patch| print_patch(&patch?))
}
