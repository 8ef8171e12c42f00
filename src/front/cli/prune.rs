//! `wipsnap prune`

use std::path::PathBuf;

use anyhow::Result;

use super::{
    Done,
    context::Context,
    output::{note, say, warn},
};
use crate::{
    platform::base::text,
    service::{ops::prune, types::Chore},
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
    /// Keep this timeline's newest N snapshots, its checkpoints and its lost work
    #[arg(long, value_name = "N")]
    keep: Option<u64>,
    /// With --keep: prune only this unit's checkpoints
    #[arg(long, requires = "keep")]
    unit: Option<String>,
    /// Drop every snapshot of this timeline that holds or removes PATH, checkpoints included. Of a saved file, erase only the copies
    #[arg(long = "path", value_name = "PATH", conflicts_with = "keep")]
    paths: Vec<PathBuf>,
    /// Say what would go, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// With --keep or --path: also drop the only copy of lost work
    #[arg(long)]
    force: bool,
    #[arg(long, hide = true)]
    pub background: bool,
    #[arg(long, hide = true)]
    only_pack: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        if self.background {
            let chore = if self.only_pack { Chore::Packing } else { Chore::Retention };
            prune::run_in_background(&context.caller.dirs, chore);
            return Ok(Done::Fully);
        }
        let Self { keep, unit, paths, dry_run, force, .. } = self;
        let reply = prune::Request { keep, unit, paths, dry_run, drop_lost_work: force }.run(&context.caller)?;
        context.print(&reply, || print(&reply, dry_run))?;
        reply.problems.iter().for_each(|problem| warn(problem));
        for overrun in &reply.overruns {
            let (store, excess) = (text::path(&overrun.store), overrun.describe());
            warn(&format!("{store}: {excess}; no more may go, or it would free too little"));
        }
        if reply.spared > 0 {
            let spared = text::count(reply.spared, "snapshot");
            note(&format!("{spared} stayed for the sake of lost work (see `wipsnap lost`); --force drops that too"));
        }
        Ok(Done::unless(!reply.problems.is_empty()))
    }
}

fn print(reply: &prune::Reply, dry_run: bool) -> Result<()> {
    let deleted = text::count(reply.deleted.len(), "snapshot");
    if dry_run {
        for id in &reply.deleted {
            say!("would delete {}", id.short());
        }
        say!("This would delete {deleted}.");
    } else {
        say!("Deleted {deleted} and freed {}.", text::size(reply.bytes_freed));
    }
    if !reply.deleted_checkpoints.is_empty() {
        let labels: Vec<_> = reply.deleted_checkpoints.iter().map(|gone| text::printable(gone.label())).collect();
        say!("Checkpoints among them: {}.", labels.join(", "));
    }
    if let Some(paths) = text::some_and_more(12, reply.dismissed_paths.iter()) {
        let verb = if dry_run { "would erase" } else { "erased" };
        say!("It {verb} {} whose loss you dismissed: {paths}.", text::count(reply.dismissed_copies, "saved version"));
        say!("Earlier versions stay; `wipsnap prune --path PATH` erases all that a file has had.");
    }
    if reply.kept > 0 {
        let reasons: Vec<_> =
            reply.kept_because.iter().map(|(reason, count)| format!("{count} {}", reason.explanation())).collect();
        let scope = if reply.is_of_all_projects { " in all projects" } else { "" };
        say!("Kept {}{scope}: {}.", text::count(reply.kept, "snapshot"), reasons.join(", "));
    }
    Ok(())
}
