//! `wipsnap restore`, `wipsnap undo` and `wipsnap recover`

use std::path::PathBuf;

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde_json::{Value, json};

use super::{
    Context, Done,
    context::{TimelineArg, mention_other_store, mention_predecessor},
    diff::StepSetArg,
    json,
    output::{DIM, GREEN, Progress, RED, YELLOW, note, paint, print_json, say, warn},
};
use crate::{
    base::{paths, text},
    restore::{self, Options, Report, Request},
    timeline::Project,
};

/// Longer lists of files are cut short, except in a dry run.
const MAX_LISTED: usize = 20;

/// Put files back as a snapshot has them; this can always be undone
///
/// Newer files stay unless you add --exact. `restore latest` also brings back what was just lost.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wipsnap restore latest                   after `git clean` or `git reset --hard`
  wipsnap restore 10m src/parser.rs        one file, as it was ten minutes ago
  wipsnap restore latest -C ../gone-tree   a directory that has been deleted")]
pub struct RestoreArgs {
    /// An id, latest, latest~N, a time like 10m, or a checkpoint's name
    id: String,
    /// Only these files or folders
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also remove captured files that the snapshot lacks
    #[arg(long)]
    exact: bool,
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
#[command(after_help = "Examples:\n  wipsnap undo\n  wipsnap undo 1a2b3c4d --dry-run\n  wipsnap undo --turn 5007d005")]
pub struct UndoArgs {
    /// The step; undoing an undo redoes it
    #[arg(conflicts_with_all = ["turn", "session"])]
    id: Option<String>,
    #[command(flatten)]
    steps: StepSetArg,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// Bring back the most recent loss, and leave later work alone
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap recover\n  wipsnap recover docs/plan.md")]
pub struct RecoverArgs {
    /// Take these files or folders, from any loss
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl RestoreArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project();
        let (timeline, selection) = (self.timeline.find(&context.dirs)?, context.selection(&project, &self.paths)?);
        // Not relative to -C, which may name the very directory that was deleted.
        let to = self.to.map(|to| paths::canonical(&context.shell_dir.join(to)));
        let options = Options { dry_run: self.dry_run, force: self.force, to };
        carry_out(
            context,
            &project,
            Request::Restore { id: &self.id, timeline, selection, exact: self.exact },
            &options,
        )
    }
}

impl UndoArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let request = self.steps.get().map_or(Request::Undo(self.id.as_deref()), Request::UndoAll);
        carry_out(context, &context.project(), request, &Options { dry_run: self.dry_run, ..Options::default() })
    }
}

impl RecoverArgs {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project();
        mention_predecessor(&project, project.find_timeline()?.as_ref());
        let request = Request::Recover(context.selection(&project, &self.paths)?);
        carry_out(context, &project, request, &Options { dry_run: self.dry_run, ..Options::default() })
    }
}

fn carry_out(context: &Context, project: &Project, request: Request, options: &Options) -> Result<Done> {
    mention_other_store(project, project.store()?.kind);
    let (command, can_force) = (context.command(project), matches!(request, Request::Restore { .. }));
    let report = restore::run(project, request, options, &Progress::new())?;
    if context.json {
        print_json(&as_json(&report))?;
    } else {
        print_report(&report, options, &command)?;
    }
    for refusal in &report.refused {
        warn(&format!(
            "{} was left as it is ({}): {}",
            text::printable(&refusal.path),
            refusal.reason,
            context.pasteable(&refusal.detail)
        ));
    }
    if can_force && report.refused.iter().any(|refusal| refusal.detail.starts_with("no snapshot holds")) {
        note("--force moves what is in the way to a trash folder first");
    }
    for (time, files) in report.conclusion.other_losses.iter().take(3) {
        note(&format!(
            "an older loss, {}, is still missing {}; see `{command} lost`",
            text::age(*time),
            text::count(*files, "file")
        ));
    }
    Ok(if report.refused.is_empty() { Done::Fully } else { Done::InPart })
}

fn as_json(report: &Report) -> Value {
    let names = |paths: &mut dyn Iterator<Item = &BString>| {
        paths.map(|path| Value::from(path.to_str_lossy())).collect::<Value>()
    };
    let refusal = |refusal: &restore::Refusal| {
        json::with_path("path", &refusal.path, json!({"reason": refusal.reason, "detail": refusal.detail}))
    };
    json!({
        "id": report.recorded,
        "from": report.conclusion.source.as_ref().map(|source| source.id),
        "written": names(&mut report.written.iter()),
        "removed": names(&mut report.removed.iter()),
        "refused": report.refused.iter().map(refusal).collect::<Value>(),
        "recovered": names(&mut report.conclusion.recovered.iter()),
        "trashed": names(&mut report.trashed.iter()),
        "trash": report.trash.as_deref().map(json::path),
    })
}

fn print_report(report: &Report, options: &Options, command: &str) -> Result<()> {
    let verbs = if options.dry_run {
        ["would trash ", "would remove", "would write "]
    } else {
        ["trashed", "removed", "wrote  "]
    };
    for ((paths, style), verb) in
        [(&report.trashed, YELLOW), (&report.removed, RED), (&report.written, GREEN)].into_iter().zip(verbs)
    {
        let shown = if options.dry_run { paths.len() } else { paths.len().min(MAX_LISTED) };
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
    let changed = text::count(report.written.len() + report.removed.len(), "file");
    let place = options.to.as_ref().map(|to| format!(" into {}", text::path(to))).unwrap_or_default();
    match source {
        _ if report.written.is_empty() && report.removed.is_empty() && !report.refused.is_empty() => {
            say!("Nothing was changed.")
        }
        None if report.written.is_empty() => say!("Nothing is lost, so there is nothing to recover."),
        Some(source) if report.written.is_empty() && report.removed.is_empty() => {
            say!("Nothing to change for {source}.")
        }
        _ if options.dry_run => say!("This would change {changed}{place}."),
        Some(_) if conclusion.steps_undone > 1 => say!("Undid {} steps in {changed}.", conclusion.steps_undone),
        Some(source) if conclusion.steps_undone == 1 => say!("Undid {source} in {changed}."),
        Some(source) if conclusion.recovered.is_empty() => say!("Restored {changed} from {source}{place}."),
        Some(source) => {
            say!("Restored {source} and recovered {}{place}.", text::count(conclusion.recovered.len(), "lost file"))
        }
        None => say!("Recovered {changed}."),
    }
    if let Some(trash) = &report.trash {
        say!("What was in the way is in {}", text::path(trash));
    }
    if let Some(recorded) = report.recorded {
        say!("To take this back: {command} undo {}", recorded.short());
    }
    Ok(())
}
