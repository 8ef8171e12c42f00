//! `wipsnap lost`

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Done,
    context::{Context, TimelineArg},
    offers::print_offers,
    output::{self, BOLD, DIM, RED, YELLOW, paint, say, warn},
};
use crate::{
    model::Oid,
    platform::base::text,
    service::{
        ops::{
            LossElsewhere, RemovedWorktree,
            dismiss::{Dismiss, Dismissed},
            lost,
        },
        types::{Loss, LostItem},
    },
};

/// Unless all is asked for, a loss shows this many lines, and this many losses are shown.
const MAX_LINES: usize = 12;
const MAX_LOSSES: usize = 20;
/// A folder from which more files went is shown as one line.
const MAX_FILES_OF_A_FOLDER: usize = 3;

/// List uncommitted work that was deleted, reverted or overwritten and is still missing
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap lost\n  wipsnap lost --since 2h notes/\n  wipsnap lost --dismiss 1a2b3c4d"
)]
pub struct Args {
    /// Only these files or folders
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Only losses since this time, such as 10m, 2h or "2026-03-01 14:05"
    #[arg(long, value_name = "TIME", value_parser = super::list::time)]
    since: Option<Timestamp>,
    /// List every file, tidy-ups, and dismissed losses
    #[arg(long)]
    all: bool,
    /// Stop reporting this loss, or all, and let retention remove it
    #[arg(long, value_name = "ID|all", conflicts_with_all = ["paths", "since", "all", "timeline"])]
    dismiss: Option<String>,
    #[command(flatten)]
    timeline: TimelineArg,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let Self { paths, since, all, dismiss, timeline: TimelineArg { timeline } } = self;
        if let Some(id) = dismiss {
            let reply = if id == "all" { Dismiss::All } else { Dismiss::One(id) }.run(&context.caller)?;
            context.print(&reply, || print_dismissed(context, &reply))?;
            return Ok(Done::Fully);
        }
        let is_filtered = since.is_some() || !paths.is_empty();
        let listing = Listing { is_unfolded: all, is_filtered, other_timeline: timeline.clone() };
        let reply =
            lost::Request { timeline, paths, since, all, with_tidy_ups: context.json, with_offers: !context.json }
                .run(&context.caller)?;
        let command = context.command(&reply.project);
        context.print(&reply, || {
            listing.print(&reply, &command).and_then(|()| print_offers(context, &reply.offered, &reply.project))
        })?;
        let unrecoverable = reply.losses.iter().flat_map(Loss::listed).filter(|item| !item.has_copy()).count();
        if context.json && !all && unrecoverable > 0 {
            warn(&format!("{} went of which there is no copy; --all lists them", text::count(unrecoverable, "path")));
        }
        warn_of_unjudged(reply.unjudged_steps, &command);
        Ok(Done::Fully)
    }
}

/// It names every file, since `all` also takes what went after the losses were last listed.
fn print_dismissed(context: &Context, reply: &Dismissed) -> Result<()> {
    if reply.all.is_empty() {
        say!("No loss stands, so none was dismissed.");
        return Ok(());
    }
    let (listing, own) =
        (Listing { is_unfolded: true, is_filtered: false, other_timeline: None }, context.caller.project());
    for (project, loss) in &reply.all {
        if project.root == own.root {
            listing.print_loss(loss, &context.command(project), false)?;
        } else {
            say!("In {}:", text::path(&project.root));
            listing.print_loss(loss, &text::command_in(&project.root), false)?;
        }
    }
    say!("What has a copy can still be brought back, until `wipsnap prune` or retention removes it.");
    Ok(())
}

struct Listing {
    is_unfolded: bool,
    is_filtered: bool,
    other_timeline: Option<String>,
}

impl Listing {
    fn print(&self, reply: &lost::Reply, command: &str) -> Result<()> {
        let shown = if self.is_unfolded { usize::MAX } else { MAX_LOSSES };
        for (rank, loss) in reply.losses.iter().take(shown).enumerate() {
            self.print_loss(loss, command, rank == 0 && !self.is_filtered && reply.elsewhere.is_empty())?;
        }
        if let more @ 1.. = reply.losses.len().saturating_sub(shown) {
            say!("There are {more} older losses, which `{command} lost --all` lists.");
        }
        for LossElsewhere { project, loss, .. } in reply.elsewhere.iter().filter(|it| !it.is_removal) {
            say!("In {}:", text::path(&project.root));
            self.print_loss(loss, command, false)?;
        }
        if reply.losses.is_empty() && reply.elsewhere.iter().all(|it| it.is_removal) {
            say!(
                "{}",
                match reply {
                    _ if !reply.has_snapshots =>
                        "There are no snapshots here, so nothing can be said of what was lost.",
                    _ if reply.unjudged_steps > 0 => "No loss was found, but not every step could be read.",
                    _ if self.is_filtered => "No loss matches.",
                    _ if !reply.removed_worktrees.is_empty() => "No loss was found in this worktree.",
                    _ => "No loss stands.",
                }
            );
        }
        for RemovedWorktree { project, lost_files } in &reply.removed_worktrees {
            say!(
                "A removed worktree took {} with it: {} recover",
                text::count(*lost_files, "file"),
                text::command_in(project)
            );
        }
        if reply.tidy_ups > 0 {
            let steps = text::count(reply.tidy_ups, "step");
            say!(
                "{}",
                paint(
                    DIM,
                    format_args!("{steps} only tidied up scratch or rebuildable files; see `{command} lost --all`.")
                )
            );
        }
        Ok(())
    }

    fn print_loss(&self, loss: &Loss, command: &str, is_newest: bool) -> Result<()> {
        let id = paint(YELLOW, loss.id.map_or("just now".to_owned(), Oid::short));
        let time = if loss.id.is_some() {
            format!("{} ({})", text::clock(loss.time), text::age(loss.time))
        } else {
            "since the last snapshot".to_owned()
        };
        let tag = if loss.is_dismissed {
            "  (dismissed)"
        } else if loss.is_tidy {
            "  (tidy-up)"
        } else {
            ""
        };
        let call = loss.cause().map(|cause| format!("  {cause}")).unwrap_or_default();
        say!("{id}  {}{call}{}", paint(BOLD, time), paint(DIM, tag));

        let (unsaved, others): (Vec<_>, Vec<_>) = loss.listed().into_iter().partition(|item| !item.has_copy());
        for lines in [self.fold(&unsaved), self.fold(&others)] {
            let shown = if self.is_unfolded { lines.len() } else { lines.len().min(MAX_LINES) };
            lines[..shown].iter().try_for_each(|line| output::line(line))?;
            if shown < lines.len() {
                say!("  {}", paint(DIM, format_args!("and {} more", lines.len() - shown)));
            }
        }
        let (outputs, others): (Vec<_>, Vec<_>) = loss.along().partition(|item| item.content.is_incidental());
        if let Some(names) = text::some_and_more(3, outputs.iter().map(|item| &item.at)) {
            say!("  {}", paint(DIM, format_args!("with what is likely a tool's output: {names}")));
        }
        if let count @ 1.. = others.len() {
            say!(
                "  {}",
                paint(DIM, format_args!("with {} that git or another file still has", text::count(count, "file")))
            );
        }
        if loss.has_copies() {
            let way_back =
                match (self.other_timeline.as_ref().zip(loss.items.iter().find(|item| item.has_copy())), loss.id) {
                    (Some((timeline, file)), _) => {
                        format!(
                            "restore {} --timeline {} --to rescued",
                            file.holder.id.short(),
                            text::shell_word(timeline)
                        )
                    }
                    (None, Some(id)) if !is_newest || loss.is_tidy || loss.is_dismissed => {
                        format!("recover {}", id.short())
                    }
                    (None, _) => "recover".to_owned(),
                };
            say!("  To bring it back: {command} {way_back}");
        }
        Ok(())
    }

    /// A line for each of `items`, which are in order, or for the outermost folder that has many of them.
    fn fold(&self, items: &[&LostItem]) -> Vec<String> {
        let line = |item: &LostItem, name: String| {
            let label = match item.no_copy {
                Some(_) => paint(RED, format_args!("{:<11}", "no copy")),
                None => paint(DIM, format_args!("{:<11}", item.how)),
            };
            format!("  {label}  {name}{}", item.remark().map(|why| format!(": {why}")).unwrap_or_default())
        };
        let are_alike = |a: &&LostItem, b: &&LostItem| {
            (a.how, a.remark(), a.at.parents().next()) == (b.how, b.remark(), b.at.parents().next())
        };
        let mut lines = Vec::new();
        for group in items.chunk_by(are_alike) {
            let (first, last) = (&group[0], &group[group.len() - 1]);
            match first.at.parents().rfind(|folder| last.at.is_within(folder)) {
                Some(folder) if group.len() > MAX_FILES_OF_A_FOLDER && !self.is_unfolded => {
                    lines.push(line(first, format!("{folder}/ ({} files)", group.len())));
                }
                _ => lines.extend(group.iter().map(|item| line(item, item.at.to_string()))),
            }
        }
        lines
    }
}

pub fn warn_of_unjudged(steps: usize, command: &str) {
    if steps > 0 {
        warn(&format!("{} cannot be read, and may have lost work; run `{command} verify`", text::count(steps, "step")));
    }
}
