//! `wipsnap restore`, `wipsnap undo` and `wipsnap recover`

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    Done,
    context::{Context, TimelineArg},
    diff::StepSetArg,
    lost::warn_of_unjudged,
    offers::{pick_offer, print_offers},
    output::{DIM, GREEN, RED, YELLOW, note, paint, say, warn},
    patches::print_patch,
    pick::pick,
};
use crate::{
    model::Location,
    platform::base::{paths, text},
    service::{
        ops::{
            OfferedStep,
            put_back::{self, Refused, Restore, Undo},
            recover::Recover,
        },
        types::{Conclusion, Options, Steps, WayBack},
    },
};

/// Longer lists of files are cut short, except in a dry run.
const MAX_LISTED: usize = 20;

/// Put files back as a snapshot has them; this can always be undone
///
/// Newer files stay unless you add --exact. `restore latest` also brings back what was just lost.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wipsnap restore before-rewrite --exact   everything, as a checkpoint has it
  wipsnap restore 10m src/parser.rs        one file, as it was ten minutes ago
  wipsnap restore 2h --to ../earlier       a copy of the project, as it was")]
pub struct RestoreArgs {
    /// An id, latest, latest~N, a time like 10m, or a checkpoint's name
    id: String,
    /// Only these files or folders
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also remove captured files that the snapshot lacks, and put saved files back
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

/// Take back one step, turn or agent session, and keep what came after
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

/// Bring back lost work, and leave later work alone
///
/// By itself it takes the most recent loss, or else offers the latest steps that deleted or replaced anything.
/// It exits 3 if some of that cannot come back, and says why.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap recover\n  wipsnap recover 1a2b3c4d\n  wipsnap recover docs/plan.md")]
pub struct RecoverArgs {
    /// A step's id, then the files or folders to take; without an id, each as it was lost or before its last change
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
        let options = Options { dry_run: self.dry_run, force: self.force, to: to.clone(), expected: None };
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
            note(&format!("the snapshot has another version of {names}, which stays; add --exact, or name the file"));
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

fn report(context: &Context, reply: &put_back::Reply, dry_run: bool, to: Option<&Path>) -> Result<Done> {
    context.print(reply, || {
        for part in std::iter::once(reply).chain(&reply.elsewhere) {
            let is_own = context.caller.dir.starts_with(&part.project.root);
            if !is_own {
                say!("In {}:", text::path(&part.project.root));
            }
            print(part, dry_run, to, &context.command(&part.project))?;
            print_offers(context, &part.offered, &part.project)?;
        }
        Ok(())
    })?;
    let incomplete = std::iter::once(reply).chain(&reply.elsewhere).filter(|part| warn_of_what_stayed(context, part));
    Ok(Done::unless(incomplete.count() > 0))
}

/// Says whether anything that was asked for is still missing.
fn warn_of_what_stayed(context: &Context, reply: &put_back::Reply) -> bool {
    let command = context.command(&reply.project);
    for Refused { path, reason, detail, .. } in &reply.refused {
        warn(&format!("{path} was left as it is ({reason}): {}", context.pasteable(detail)));
    }
    let Conclusion { unrecoverable, left_out, other_losses, unjudged_steps, .. } = &reply.conclusion;
    for (all, fate) in [(unrecoverable, "cannot be brought back"), (left_out, "is not in the snapshot")] {
        all.iter().take(MAX_LISTED).for_each(|it| warn(&format!("{} {fate}: {}", it.at, it.why.explanation())));
        if all.len() > MAX_LISTED {
            warn(&format!("the same goes for {} more", all.len() - MAX_LISTED));
        }
    }
    for loss in other_losses.iter().take(3) {
        let (age, files) = (text::age(loss.time), text::count(loss.count(), "file"));
        let id = loss.id.map(|id| format!(" {}", id.short())).unwrap_or_default();
        note(&format!("another loss{id}, {age}, is still missing {files}; `{command} recover{id}` takes that one"));
    }
    reply.conflicts.iter().for_each(|path| warn(&format!("{path} has conflict markers; keep the side that you want")));
    warn_of_unjudged(*unjudged_steps, &command);
    !reply.refused.is_empty() || !reply.conflicts.is_empty() || !unrecoverable.is_empty()
}

fn print(report: &put_back::Reply, dry_run: bool, to: Option<&Path>, command: &str) -> Result<()> {
    let lists = [
        (&report.trashed, YELLOW, "would trash ", "trashed"),
        (&report.removed, RED, "would remove", "removed"),
        (&report.written, GREEN, "would write ", "wrote  "),
        (&report.folders, GREEN, "would create", "created"),
        (&report.git, GREEN, "would create", "created"),
        (&report.staged, GREEN, "would stage ", "staged "),
    ];
    for (paths, style, intent, deed) in lists {
        let verb = if dry_run { intent } else { deed };
        let shown = if dry_run { paths.len() } else { paths.len().min(MAX_LISTED) };
        for path in &paths[..shown] {
            say!("{} {}", paint(style, verb), text::printable(path));
        }
        if shown < paths.len() {
            say!("{}", paint(DIM, format_args!("        and {} more", paths.len() - shown)));
        }
    }
    let conclusion = &report.conclusion;
    let source = conclusion
        .source
        .as_ref()
        .map(|source| format!("{} ({}, {})", paint(YELLOW, source.id.short()), source.subject, text::age(source.time)));
    let files = report.written.len() + report.removed.len();
    let parts = [
        (files, "file", ""),
        (report.folders.len(), "empty folder", ""),
        (report.git.len(), "thing", " of git's"),
        (report.staged.len(), "path", " in git's index"),
    ];
    let parts: Vec<_> =
        parts.iter().filter(|part| part.0 > 0).map(|(count, noun, rest)| text::count(*count, noun) + rest).collect();
    let (changed, is_idle) = (parts.join(" and "), parts.is_empty());
    let undid = if conclusion.is_partial { "Undid part of" } else { "Undid" };
    let place = to.map(|to| format!(" into {}", text::path(to))).unwrap_or_default();
    match source {
        _ if is_idle && !report.refused.is_empty() => {
            say!("Nothing was changed.")
        }
        _ if is_idle && !conclusion.unrecoverable.is_empty() => {
            say!("Nothing could be brought back.")
        }
        None if is_idle && conclusion.unjudged_steps > 0 => say!("No loss was found to recover."),
        None if is_idle && conclusion.is_selective => say!("Nothing of that is missing, so nothing was changed."),
        None if is_idle => say!("No loss stands, so nothing was changed."),
        Some(source) if is_idle => {
            say!("Nothing to change for {source}.")
        }
        _ if dry_run => say!("This would change {changed}{place}."),
        Some(_) if conclusion.steps_undone > 1 => say!("{undid} {} steps in {changed}.", conclusion.steps_undone),
        Some(source) if conclusion.steps_undone == 1 => say!("{undid} {source} in {changed}."),
        Some(source) if conclusion.recovered.is_empty() => say!("Restored {changed} from {source}{place}."),
        Some(source) => {
            say!("Restored {source} and recovered {}{place}.", text::count(conclusion.recovered.len(), "lost file"))
        }
        None => say!("Recovered {changed}."),
    }

    if let Some(trash) = &report.trash {
        say!("What was in the way is in {}", text::path(trash));
    }
    if let Some(recorded) = report.id.filter(|_| files > 0) {
        let what = if report.git.is_empty() { "this" } else { "the files" };
        say!("To take {what} back: {command} undo {}", recorded.short());
    }
    if let Some(former) = conclusion.former_index {
        say!("To take this back: {command} restore {} --staged", former.short());
    }
    Ok(())
}
