//! `wipsnap status`

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    Context, Done,
    context::{mention_other_store, mention_predecessor},
    json,
    output::{BOLD, GREEN, Progress, RED, YELLOW, paint, print_json, say},
};
use crate::{
    base::{
        error, paths,
        text::{self, command_in},
    },
    capture::{Leeway, Skipped},
    daemon::{self, WatcherInfo},
    store::{Deletion, Grounds, Preview, State, check_free_space},
    timeline::{
        History, LossFinder, Project, Risk, Survey, Timeline, Trigger, Whereabouts,
        failures::{self, Failure},
        prune::{self, Overrun},
        risks_of_deleting,
    },
};

/// Show what is protected, and what is not
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wipsnap status
  wipsnap status --check -C \"$tree\" && git worktree remove --force \"$tree\"")]
pub struct Args {
    /// Take a snapshot, and exit 3 if deleting this directory would lose anything
    #[arg(long)]
    check: bool,
}

struct Status {
    project: Project,
    history: History,
    watcher: Option<WatcherInfo>,
    /// Why no snapshot could be taken right now.
    suspended: Option<String>,
    skipped: Vec<Skipped>,
    has_unrecorded_changes: bool,
    failures: Vec<Failure>,
    /// Removed worktrees of this repository, each with the number of its files that are lost.
    removed_worktrees: Vec<(PathBuf, usize)>,
    risks: Option<Vec<Risk>>,
    overrun: Option<Overrun>,
    last_removed: Option<Deletion>,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        if self.check {
            context.check_dir_exists()?;
        }
        let project = context.project();
        let risks = if self.check { Some(check(&project)?) } else { None };
        let status = Status::gather(project, risks)?;
        mention_other_store(&status.project, status.history.store.kind);
        mention_predecessor(&status.project, status.history.timeline.as_ref());
        if context.json {
            print_json(&status.as_json())?;
        } else {
            status.print()?;
        }
        Ok(if status.risks.is_some_and(|risks| !risks.is_empty()) { Done::InPart } else { Done::Fully })
    }
}

fn check(project: &Project) -> Result<Vec<Risk>> {
    project.check_capturable()?;
    // Through a scan of its own and synced, since the directory may be gone a moment later.
    if let Err(error) = daemon::record_durably(project, &Trigger::Manual { message: None }, Progress::new()) {
        return Ok(vec![Risk {
            kind: "snapshot",
            path: None,
            detail: format!("all uncommitted work: {}", error::describe(&error)),
        }]);
    }
    risks_of_deleting(project, &mut |worktree: &Path| Ok(check(&Project::at(&project.dirs, worktree))?.is_empty()))
}

impl Status {
    fn gather(project: Project, risks: Option<Vec<Risk>>) -> Result<Self> {
        let history = History::of_project(&project)?;
        let store = &history.store;
        let survey = project
            .check_capturable()
            .and_then(|()| Survey::take(&project, Leeway::default(), &Preview::of_names(store.hash), &Progress::new()));
        let obstacle = check_free_space(&store.git_dir, project.settings().min_free_bytes, 0)
            .and_then(|()| store.check_writable())
            .err();
        let suspended = survey
            .as_ref()
            .err()
            .or(obstacle.as_ref())
            .filter(|_| project.root.exists() || history.timeline.is_none())
            .map(error::describe);
        let mut survey = survey.ok();
        Ok(Self {
            watcher: daemon::ping(&project),
            suspended,
            has_unrecorded_changes: survey
                .as_ref()
                .zip(history.newest())
                .is_some_and(|(survey, newest)| newest.state.differs_from(&survey.state)),
            skipped: survey.as_mut().map(Survey::skipped).unwrap_or_default(),
            failures: failures::recent(&project),
            removed_worktrees: removed_worktrees(&project, &history),
            overrun: Overrun::of(&project.dirs, store).unwrap_or_default(),
            last_removed: history.timeline.as_ref().and_then(prune::last_removed),
            risks,
            project,
            history,
        })
    }

    fn as_json(&self) -> Value {
        let skipped =
            |skipped: &Skipped| json::with_path("path", &skipped.path, json!({"reason": skipped.reason.name()}));
        let risk = |risk: &Risk| {
            let mut fields = json!({"reason": risk.kind, "detail": risk.detail});
            match &risk.path {
                Some(path) => json::with_path("path", path, fields),
                None => {
                    fields["path"] = Value::Null;
                    fields
                }
            }
        };
        let removed = |(root, files): &(PathBuf, usize)| json!({"project": json::path(root), "lost_files": files});
        let (store, newest) = (&self.history.store, self.history.newest());
        json::with_path(
            "project",
            paths::to_bytes(&self.project.root),
            json!({
                "store": json::path(&store.git_dir),
                "watching": self.watcher.as_ref().is_some_and(|watcher| watcher.is_ready),
                "pid": self.watcher.as_ref().map(|watcher| watcher.pid),
                "suspended": self.suspended.is_some(),
                "skipped": self.skipped.iter().map(skipped).collect::<Value>(),
                "suspended_because": self.suspended,
                "polling_because": self.watcher.as_ref().and_then(|watcher| watcher.polling_reason.as_ref()),
                "exists": self.project.root.is_dir(),
                "timeline": self.history.timeline.as_ref().map(|timeline| &timeline.id),
                "snapshots": self.history.pins().len(),
                "last_snapshot": newest.map(|newest| newest.time),
                "last_snapshot_id": newest.map(|newest| newest.id),
                "bytes": store.disk_usage(),
                "over_budget": self.overrun.as_ref().map(|overrun| {
                    let path = |(path, bytes): &(bstr::BString, u64)| json::with_path("path", path, json!({"bytes": bytes}));
                    json!({"budget": overrun.budget, "paths": overrun.paths.iter().map(path).collect::<Value>()})
                }),
                "last_removed": self.last_removed.as_ref().map(|last| {
                    json!({"time": last.time, "snapshots": last.count, "reason": last.reason, "paths": last.paths})
                }),
                "failures": self.failures,
                "settings_problems": self.project.loaded.problems,
                "removed_worktrees": self.removed_worktrees.iter().map(removed).collect::<Value>(),
                "safe_to_delete": self.risks.as_ref().map(Vec::is_empty),
                "at_risk": self.risks.as_ref().map(|risks| risks.iter().map(risk).collect::<Value>()),
            }),
        )
    }

    fn print(&self) -> Result<()> {
        let shown = |path: &Path| text::path(path);
        let (store, root) = (&self.history.store, &self.project.root);
        let gone = format!(" (gone; bring it back with `{} restore latest`)", command_in(root));
        say!(
            "Project   {}{}",
            shown(root),
            if root.exists() || self.history.timeline.is_none() { String::new() } else { paint(RED, gone) }
        );
        say!("Watcher   {}", self.describe_watcher());
        match self.history.newest() {
            Some(newest) => {
                let behind = if self.has_unrecorded_changes { "; the disk has changed since" } else { "" };
                say!(
                    "Latest    {} {}, {}{behind}",
                    paint(YELLOW, newest.id.short()),
                    newest.subject,
                    text::age(newest.time)
                );
            }
            None => say!("Latest    no snapshot yet; take one with `wipsnap snapshot`"),
        }
        say!(
            "Store     {} ({}, {})",
            shown(&store.git_dir),
            text::count(self.history.pins().len(), "snapshot"),
            text::size(store.disk_usage())
        );
        if let Some(overrun) = &self.overrun {
            say!("          {}", paint(RED, overrun.describe()));
        }
        if self.project.dirs.data.starts_with(root) {
            let danger = "it lies inside the project, so `git clean -x` or deleting the project takes it too";
            say!("          {}", paint(RED, danger));
        }
        if let Some(last) = &self.last_removed {
            say!("Removed   {}, {}, {}", text::count(last.count, "snapshot"), text::age(last.time), why(last));
        }
        if let Some(reason) = &self.suspended {
            say!("\n{} {}", paint(RED.bold(), "No snapshot can be taken:"), text::printable(reason));
        }
        section(
            "Not protected",
            self.skipped.iter().map(|skipped| {
                format!(
                    "{:<15}  {}{}",
                    skipped.reason.name(),
                    text::printable(&skipped.path),
                    if skipped.is_dir { "/" } else { "" }
                )
            }),
        )?;
        section(
            "Recent failures",
            self.failures.iter().map(|failure| {
                format!(
                    "{:>8}  {}: {}",
                    text::age(failure.time),
                    text::printable(&failure.source),
                    text::printable(&failure.error)
                )
            }),
        )?;
        let way_back = |(root, files): &(PathBuf, usize)| {
            format!("{}: `{} restore latest`", text::count(*files, "lost file"), command_in(root))
        };
        section("Removed worktrees that hold lost work", self.removed_worktrees.iter().map(way_back))?;
        match &self.risks {
            Some(risks) if risks.is_empty() => {
                say!("\n{}", paint(GREEN, "Safe to delete: nothing that is only here would be lost."))
            }
            Some(risks) => {
                let line = |risk: &Risk| {
                    text::printable(
                        risk.path.as_ref().map_or(risk.detail.clone(), |path| format!("{path}: {}", risk.detail)),
                    )
                };
                section("Not safe to delete, since this would be lost", risks.iter().map(line))?;
            }
            None => {}
        }
        Ok(())
    }

    fn describe_watcher(&self) -> String {
        match &self.watcher {
            Some(WatcherInfo { pid, is_ready: false, .. }) => format!("taking its first snapshot (pid {pid})"),
            Some(WatcherInfo { pid, polling_reason: Some(reason), .. }) => {
                format!("polling (pid {pid}), because {}", text::printable(reason))
            }
            Some(WatcherInfo { pid, is_background, .. }) => format!(
                "{} (pid {pid}{})",
                paint(GREEN, "running"),
                if *is_background { ", in the background" } else { "" }
            ),
            None if self.history.timeline.as_ref().is_some_and(Timeline::is_watched) => {
                paint(RED, "not answering, so snapshots scan the project")
            }
            None => "none; snapshots scan the project (`wipsnap watch` starts one)".to_owned(),
        }
    }
}

fn why(deletion: &Deletion) -> String {
    match deletion.reason {
        Grounds::Budget => {
            format!("for the budget, which was filled by {}", text::printable(deletion.paths.join(", ")))
        }
        Grounds::Expired => "for their age".to_owned(),
        Grounds::Requested => "by `wipsnap prune`".to_owned(),
        Grounds::Damaged | Grounds::Superseded | Grounds::Empty => "as damaged".to_owned(),
    }
}

fn section(heading: &str, lines: impl Iterator<Item = String>) -> Result<()> {
    for (number, line) in lines.enumerate() {
        if number == 0 {
            say!("\n{}", paint(BOLD, format_args!("{heading}:")));
        }
        say!("  {line}");
    }
    Ok(())
}

fn removed_worktrees(project: &Project, own: &History) -> Vec<(PathBuf, usize)> {
    let with_lost_work = |timeline: Timeline| {
        let about = timeline
            .about()
            .filter(|about| about.whereabouts() == Whereabouts::Gone && about.project != project.root)?;
        let mut history = History::of(&timeline).ok()?;
        history.add_pending(State::empty(history.store.hash), None);
        let files = LossFinder::new(&history).count_uncommitted().ok()?;
        (files > 0).then_some((about.project, files))
    };
    Timeline::all_in(&own.store).unwrap_or_default().into_iter().filter_map(with_lost_work).collect()
}
