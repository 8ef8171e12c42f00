//! `wipsnap restore`, `wipsnap undo` and `wipsnap recover`

use std::{io, path::PathBuf};

use anyhow::Result;

use super::{
    Done,
    context::{Context, TimelineArg},
    diff::StepSetArg,
    offers::pick_offer,
    output::note,
    patches::print_patch,
    pick::pick,
    put_back::report,
};
use crate::{
    model::Location,
    platform::base::{paths, text},
    service::{
        ops::{
            OfferedStep,
            put_back::{self, Restore, Undo},
            recover::Recover,
        },
        types::{Options, Steps, WayBack},
    },
};

/// Put files back as one snapshot has them, whoever has changed them since
///
/// Newer files stay unless you add --exact, and ignored or large ones go back only with that or by name. `undo` takes it back. `restore latest` also brings back what was just lost.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wipsnap restore before-rewrite --exact   the project, as a checkpoint has it
  wipsnap restore 10m src/parser.rs        one file, as it was ten minutes ago
  wipsnap restore 2h --to ../earlier       a copy of the project, as it was")]
pub struct RestoreArgs {
    /// An id, latest, latest~N, a time like 10m, or a checkpoint's name
    id: String,
    /// Only these files or folders
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also remove captured files that the snapshot lacks, and put back the project's saved files, but for logs and likely outputs
    #[arg(long)]
    exact: bool,
    /// Put git's index back as it was then, and leave the files alone
    #[arg(long, conflicts_with_all = ["exact", "to", "force", "timeline"])]
    staged: bool,
    /// Write the files into DIR, and leave the project alone
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Move files that are in the way, and that no snapshot holds, to a trash folder
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    timeline: TimelineArg,
}

/// Take back the edits of one step, prompt or session, and keep what came after
///
/// Without an id it takes back the newest step that still stands, so repeating it walks back.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap undo\n  wipsnap undo 1a2b3c4d -p\n  wipsnap undo --turn latest -- src/")]
pub struct UndoArgs {
    /// The step; undoing an undo redoes it
    #[arg(conflicts_with_all = ["turn", "session"])]
    id: Option<String>,
    #[command(flatten)]
    steps: StepSetArg,
    /// Pick the hunks to take back
    #[arg(short, long)]
    patch: bool,
    /// Write conflict markers where a later edit overlaps, instead of refusing
    #[arg(long)]
    merge: bool,
    /// Show the patch, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Only these files or folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

/// Bring back what was deleted or overwritten, and leave later work alone
///
/// By itself it takes the most recent loss, or else offers the latest steps that deleted or replaced anything.
/// It exits 3 if some of that cannot come back, and says why.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap recover\n  wipsnap recover 1a2b3c4d\n  wipsnap recover docs/plan.md")]
pub struct RecoverArgs {
    /// A step's id, then the files or folders to take; without an id, each file as it was lost or before its last change
    #[arg(value_name = "ID|PATH")]
    words: Vec<PathBuf>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl RestoreArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        // Not relative to -C, which may name the very directory that was deleted.
        let to = self.to.map(|to| paths::canonical(&context.shell_dir.join(to)));
        let options = Options { dry_run: self.dry_run, force: self.force, to: to.clone(), ..Options::default() };
        let request = Restore {
            id: self.id,
            timeline: self.timeline.timeline,
            paths: self.paths,
            exact: self.exact,
            staged: self.staged,
            options,
        };
        let reply = request.run(&context.caller)?;
        let done = report(context, &reply, self.dry_run, to.as_deref())?;
        if let Some(names) = text::first_and_more(reply.differing.iter()) {
            note(&format!("the snapshot has a version of {names} that was not written; add --exact, or name the file"));
        }
        if reply.refused.iter().any(|refusal| refusal.can_be_forced) {
            note("--force moves what is in the way to a trash folder first");
        }
        Ok(done)
    }
}

impl UndoArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let steps = self.steps.into_set().map(Steps::Set).or(self.id.map(Steps::One)).unwrap_or(Steps::Next);
        let mut request = Undo { paths: self.paths, merge: self.merge, dry_run: self.dry_run, ..Undo::of(steps) };
        if self.patch {
            let (history, hunks) = request.hunks(&context.caller)?;
            request.hunks = Some(pick(hunks, &history)?);
        }
        let reply = request.run(&context.caller)?;
        if !context.json {
            print_patch(&reply.patch)?;
        }
        report(context, &reply, self.dry_run, None)
    }
}

impl RecoverArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let request = Recover { words: self.words, dry_run: self.dry_run, expected: None, reaches_elsewhere: true };
        let reply = request.run(&context.caller)?;
        let done = report(context, &reply, self.dry_run, None)?;
        let may_ask = reply.id.is_none() && done == Done::Fully && !self.dry_run && !context.json;
        match may_ask.then(|| pick_offer(&reply.offered)).transpose()?.flatten() {
            Some(step) => take_up(step, &reply, context),
            None => Ok(done),
        }
    }
}

/// Does what the command of `step` would.
fn take_up(step: &OfferedStep, offering: &put_back::Reply, context: &Context) -> Result<Done> {
    let paths = |places: &[Location]| {
        places.iter().map(|at| at.on_disk(&offering.project.root)).collect::<io::Result<Vec<_>>>()
    };
    let recover =
        |words| Recover { words, dry_run: false, expected: None, reaches_elsewhere: false }.run(&context.caller);
    let reply = match &step.way_back {
        None => return Ok(Done::Fully),
        Some(WayBack::Recover(id)) => recover(vec![id.to_string().into()])?,
        Some(WayBack::RecoverPaths(places)) => recover(paths(places)?)?,
        Some(WayBack::Restore(id, places)) => {
            let id = format!("{id}^");
            Restore {
                id,
                timeline: None,
                paths: paths(places)?,
                exact: false,
                staged: false,
                options: Options::default(),
            }
            .run(&context.caller)?
        }
        Some(WayBack::Undo(id, places)) => {
            Undo { paths: paths(places)?, ..Undo::of(Steps::One(id.to_string())) }.run(&context.caller)?
        }
    };
    report(context, &reply, false, None)
}
