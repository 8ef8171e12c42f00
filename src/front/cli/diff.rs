//! `wipsnap show` and `wipsnap diff`

use std::path::PathBuf;

use anyhow::Result;
use bstr::ByteSlice;

use super::{
    Done,
    cat::print_file,
    context::{Context, TimelineArg},
    list::describe,
    output::{self, DIM, YELLOW, note, paint, prompt_line, say},
    pager::is_for_terminal,
    patches::{patch_style, print_name, print_patch, print_stats},
};
use crate::{
    model::{SessionId, TurnId, Whitespace},
    platform::base::text,
    service::{
        ops::{
            Step,
            show::{self, Between, Cat, Changes, Diff, RescuedChange, RescuedStatus, Show, ShowTurn},
        },
        types::{PatchStyle, StepSet},
    },
};

/// Show what one snapshot or one turn changed
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap show latest\n  wipsnap show 10m --stat\n  wipsnap show 1a2b3c4d -- src/ | \
                  git apply"
)]
pub struct ShowArgs {
    /// An id, latest, latest~N, a time like 10m, or a checkpoint's name; ID:path prints that file
    #[arg(default_value = "latest")]
    id: String,
    /// Only these files or folders, which need no `--` before them
    #[arg(value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Show this turn's net change: its prompt's number, the start of its id, or latest (the newest with steps)
    #[arg(long, value_name = "N|ID", conflicts_with = "id")]
    turn: Option<TurnId>,
    /// The session of that turn, if not the latest
    #[arg(long, value_name = "ID", requires = "turn")]
    session: Option<SessionId>,
    #[command(flatten)]
    common: Common,
}

/// Compare two snapshots, or one with the disk, or show a turn's or session's net change
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap diff 1h                 from an hour ago to the disk\n  wipsnap diff \
                  latest~3 latest --stat\n  wipsnap diff --turn 3")]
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
    /// All that this turn did: its prompt's number, the start of its id, or latest (the newest with steps)
    #[arg(long, value_name = "N|ID")]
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
    /// List only the files' names
    #[arg(long, conflicts_with_all = ["stat", "name_status"])]
    name_only: bool,
    /// List the files' names, each after a letter for what became of it
    #[arg(long, conflicts_with = "stat")]
    name_status: bool,
    /// Take lines that differ only in whitespace for the same
    #[arg(short = 'w', long)]
    ignore_all_space: bool,
    #[command(flatten)]
    timeline: TimelineArg,
    /// Only these files or folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl StepSetArg {
    pub fn into_set(self) -> Option<StepSet> {
        match self.turn {
            Some(turn) => Some(StepSet::turn(turn, self.session)),
            None => self.session.map(StepSet::Session),
        }
    }
}

impl Common {
    fn scope(&self) -> show::Scope {
        let style = PatchStyle { whitespace: Whitespace::ignored_if(self.ignore_all_space), ..patch_style() };
        show::Scope { timeline: self.timeline.timeline.clone(), paths: self.paths.clone(), style }
    }

    fn lists_names(&self) -> bool {
        self.name_only || self.name_status
    }

    fn print_names(&self, changes: &Changes) -> Result<()> {
        changes.files.iter().try_for_each(|change| print_name(change, self.name_status))
    }

    /// What follows the heading of a step or a turn.
    fn print_shown(&self, changes: &Changes, rescued: &[RescuedChange]) -> Result<()> {
        if self.lists_names() {
            return self.print_names(changes);
        }
        print_stats(&changes.counted()?)?;
        print_databases(changes)?;
        print_rescued(rescued)?;
        if !self.stat {
            say!("");
            print_patches(changes)?;
        }
        Ok(())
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
        if let Some(turn) = self.turn {
            let shown = ShowTurn { turn: StepSet::turn(turn, self.session), scope }.run(&context.caller)?;
            context.print(&shown, || {
                say!("{}\n", prompt_line(shown.prompt_number, shown.prompt.as_deref(), usize::MAX));
                shown.steps.iter().rev().try_for_each(|step| output::line(&describe(step, "wipsnap recover")))?;
                say!("");
                self.common.print_shown(&shown.changes, &[])
            })?;
            return Ok(Done::Fully);
        }
        let shown = Show { id: self.id, scope }.run(&context.caller)?;
        context.print(&shown, || {
            print_heading(&shown.step)?;
            self.common.print_shown(&shown.changes, &shown.rescued)
        })?;
        Ok(Done::Fully)
    }
}

impl DiffArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let snapshots = Between::Snapshots { from: self.from.unwrap_or("latest".to_owned()), to: self.to };
        let between = self.steps.into_set().map_or(snapshots, Between::Ends);
        let may_be_applied = !(self.common.stat || self.common.lists_names() || context.json || is_for_terminal());
        let request = Diff { between, with_ignored: self.ignored, may_be_applied, scope: self.common.scope() };
        let changes = request.run(&context.caller)?;
        context.print(&changes, || {
            if self.common.lists_names() {
                return self.common.print_names(&changes);
            }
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

fn print_heading(Step { snapshot, prompt_number, .. }: &Step) -> Result<()> {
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
        (
            "Prompt",
            snapshot.prompt().map(|text| prompt_number.map_or(text.to_owned(), |number| format!("{number}. {text}"))),
        ),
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
        say!("\n Taken from git, or changed with no copy of what was there:");
    }
    for RescuedChange { path, status, saved } in notable {
        say!(" {status:<8}  {path}{}", paint(DIM, if saved.is_some() { "  no copy" } else { "" }));
    }
    Ok(())
}

fn print_patches(changes: &Changes) -> Result<()> {
    changes.patches().try_for_each(|patch| print_patch(&patch?))
}
