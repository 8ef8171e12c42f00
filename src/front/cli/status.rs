//! `wipsnap status`

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{BOLD, GREEN, RED, YELLOW, paint, say},
};
use crate::{
    platform::base::text::{self, command_in},
    service::{
        daemon::WatcherInfo,
        ops::{
            Coverage, HooksState, RemovedWorktree,
            status::{self, AtRisk, LastRemoved, Unprotected, WatcherState},
        },
        types::{Failure, Grounds},
    },
};

const MAX_UNCOVERED: usize = 20;

/// Show what is protected, and what is not
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  wipsnap status
  wipsnap status --check -C \"$tree\" && git worktree remove --force \"$tree\"")]
pub struct Args {
    /// Take a snapshot, and exit 3 if deleting this directory would lose any work
    #[arg(long)]
    check: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let status = status::Request { check: self.check }.run(&context.caller)?;
        context.print(&status, || print_summary(&status).and_then(|()| print_sections(&status)))?;
        Ok(Done::unless(status.safe_to_delete == Some(false)))
    }
}

fn print_summary(status: &status::Reply) -> Result<()> {
    let is_gone = !status.exists && status.snapshots > 0;
    let gone = paint(RED, format_args!(" (gone; bring it back with `{} recover`)", command_in(&status.project)));
    say!("Project   {}{}", text::path(&status.project), if is_gone { &gone } else { "" });
    if status.paused {
        say!("Paused    {}", paint(RED, "hooks and watchers record nothing until `wipsnap resume`"));
    }
    say!("Watcher   {}", describe_watcher(&status.watcher));
    for (number, hooks) in status.hooks.iter().enumerate() {
        say!("{:<10}{}", if number == 0 { "Hooks" } else { "" }, describe_hooks(hooks));
    }
    match (status.last_snapshot_id, &status.last_subject, status.last_snapshot) {
        (Some(id), Some(subject), Some(time)) => {
            let behind = if status.has_unrecorded_changes { "; the disk has changed since" } else { "" };
            say!("Latest    {} {subject}, {}{behind}", paint(YELLOW, id.short()), text::age(time));
        }
        _ => say!("Latest    no snapshot yet; take one with `wipsnap snapshot`"),
    }
    let snapshots = text::count(status.snapshots, "snapshot");
    say!("Store     {} ({snapshots}; {} with the rescue store)", text::path(&status.store), text::size(status.bytes));
    if status.is_borrowing {
        say!(
            "          it shares git's packs, by hard links, until a compaction in the background or `wipsnap prune` ends"
        );
    }
    if let Some(overrun) = &status.over_budget {
        say!("          {}", paint(RED, &overrun.description));
    }
    if status.holds_the_stores {
        let danger = "it lies inside the project, so `git clean -x` or deleting the project takes it too";
        say!("          {}", paint(RED, danger));
    }
    say!("Rescue    {}", describe_rescue(&status.rescue));
    if let Some(last) = &status.last_removed {
        say!("Removed   {}, {}, {}", text::count(last.snapshots, "snapshot"), text::age(last.time), why(last));
    }
    if let Some(reason) = &status.suspended_because {
        say!("\n{} {}", paint(RED.bold(), "No snapshot can be taken:"), text::printable(reason));
    }
    Ok(())
}

pub fn print_unprotected(status: &status::Reply) -> Result<()> {
    let skip = |it: &Unprotected| format!("{:<15}  {}{}", it.reason.name(), it.path, if it.is_dir { "/" } else { "" });
    let skipped = status.skipped.iter().filter(|it| !status.rescue.accounts_for(&it.path)).map(skip);
    let uncovered = &status.rescue.uncovered;
    let named = uncovered.iter().take(MAX_UNCOVERED).map(|it| format!("{:<15}  {}: {}", it.reason, it.path, it.detail));
    let more =
        uncovered.len().checked_sub(MAX_UNCOVERED + 1).map(|more| format!("and {} more, which --json lists", more + 1));
    section("Not protected", skipped.chain(named).chain(more))
}

fn print_sections(status: &status::Reply) -> Result<()> {
    print_unprotected(status)?;

    let failure = |it: &Failure| format!("{:>8}  {}: {}", text::age(it.time), it.source, text::printable(&it.error));
    section("Recent failures", status.failures.iter().map(failure))?;

    let way_back = |it: &RemovedWorktree| {
        format!("{}: `{} recover`", text::count(it.lost_files, "lost file"), command_in(&it.project))
    };
    section("Removed worktrees that hold lost work", status.removed_worktrees.iter().map(way_back))?;

    let risk =
        |it: &AtRisk| it.path.iter().map(|path| format!("{path}: ")).collect::<String>() + &text::printable(&it.detail);
    section("Not safe to delete, since this would be lost", status.at_risk.iter().flatten().map(risk))?;
    if status.safe_to_delete == Some(true) {
        say!(
            "\n{}",
            paint(
                GREEN,
                "Safe to delete: nothing that is only here would be lost, but for logs and likely build outputs."
            )
        );
    }
    Ok(())
}

fn describe_hooks(hooks: &HooksState) -> String {
    let (agent, place) = (text::printable(&hooks.agent), hooks.path.as_deref().map(text::path));
    let fired =
        hooks.last_fired.map_or("not yet fired here".to_owned(), |time| format!("last fired {}", text::age(time)));
    match place {
        Some(place) if hooks.was_removed() => {
            paint(RED, format_args!("{agent}: removed from {place}; run `wipsnap install {agent} --user`"))
        }
        Some(place) => format!("{agent}: {fired} ({place})"),
        None => format!("{agent}: {fired}"),
    }
}

pub fn describe_rescue(rescue: &Coverage) -> String {
    if !rescue.enabled {
        return "off, so what snapshots leave out has no copy".to_owned();
    }
    let (files, git) =
        (text::count(rescue.files, "saved file"), if rescue.repositories > 0 { " and git's own state" } else { "" });
    let mut lines = vec![format!("{files}{git} ({} of {})", text::size(rescue.bytes), text::size(rescue.budget))];
    let held = rescue.held_files.min(rescue.large_files);
    let large = [
        (held, "held by the watcher, but lost if a script writes into it or the watcher is killed"),
        (rescue.large_files - held, "lost unless the command that destroys it names it"),
    ];
    lines.extend(
        large
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, how)| format!("{} with no copy: {how}", text::count(*count, "large file"))),
    );
    lines.join("\n          ")
}

fn describe_watcher(watcher: &WatcherState) -> String {
    match watcher {
        WatcherState::None => "none; snapshots scan the project (`wipsnap watch` starts one)".to_owned(),
        WatcherState::Silent => paint(RED, "not answering, so snapshots scan the project"),
        WatcherState::Answering(WatcherInfo { pid, is_ready, polling_reason, is_background, .. }) => {
            match polling_reason {
                _ if !is_ready => format!("taking its first snapshot (pid {pid})"),
                Some(reason) => format!("polling (pid {pid}), because {}", text::printable(reason)),
                None if *is_background => format!("{} (pid {pid}, in the background)", paint(GREEN, "running")),
                None => format!("{} (pid {pid})", paint(GREEN, "running")),
            }
        }
    }
}

fn why(deletion: &LastRemoved) -> String {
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
