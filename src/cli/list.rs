//! `wipsnap list`

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Done,
    context::{Context, TimelineArg},
    output::{BOLD, CYAN, DIM, RED, YELLOW, diffstat, note, paint, say, warn},
};
use crate::{
    base::text,
    history::parse_time,
    model::{Author, Kind, SessionId},
    ops::{Step, list},
};

/// Show the timeline, newest first
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wipsnap list -n 20\n  wipsnap list --since 2h -- src/parser.rs")]
pub struct Args {
    /// Show at most N rows
    #[arg(short = 'n', long = "max-count", value_name = "N")]
    limit: Option<usize>,
    /// Only rows since this time, such as 10m, 2h or "2026-03-01 14:05"
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only this agent session's rows; the start of its id will do
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Only this work unit's checkpoints
    #[arg(long)]
    unit: Option<String>,
    /// Also show the snapshots that were taken while a tool call ran
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    timeline: TimelineArg,
    /// Only rows that changed one of these files or folders
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    parse_time(text).ok_or("write an age like 10m, 2h or 3d, or a time like \"2026-03-01 14:05\"")
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let Self { limit, since, session, unit, all, timeline: TimelineArg { timeline }, paths } = self;
        let reply = list::Request { limit, since, session, unit, all, timeline, paths }.run(&context.caller)?;
        context.print(&reply, || print(context, &reply))?;
        reply.warnings()?.iter().for_each(|message| warn(message));
        Ok(Done::Fully)
    }
}

fn print(context: &Context, reply: &list::Reply) -> Result<()> {
    let (mut turn, mut is_empty) = (None, true);
    for step in reply.steps() {
        let snapshot = &step.snapshot;
        is_empty = false;
        if let Some(author) = snapshot.author().filter(|author| author.turn.is_some() && author.turn != turn) {
            turn.clone_from(&author.turn);
            say!("{}", turn_heading(author));
        }
        let recover = format!("{} recover {}", context.command(&reply.project), snapshot.id.short());
        say!("{}  {}", paint(DIM, format_args!("{:>8}", text::age(snapshot.time))), describe(&step, &recover));
    }
    if is_empty && reply.has_snapshots() {
        note("no snapshot matches");
    } else if is_empty {
        note("no snapshots yet; take one with `wipsnap snapshot`, or run `wipsnap watch`");
    }
    Ok(())
}

fn turn_heading(author: &Author) -> String {
    let short = |id: &str| text::printable(text::short_id(id));
    let (agent, turn) = (text::printable(&author.agent), short(author.turn.as_deref().unwrap_or_default()));
    let prompt = author.prompt.as_ref().map_or("(no prompt recorded)".to_owned(), text::printable);
    let ids = format!("({agent}, session {}, turn {turn})", short(&author.session));
    format!("{} {}", paint(BOLD, format_args!("» {prompt}")), paint(DIM, ids))
}

/// One snapshot on one line, as `list` and `watch` show it.
pub fn describe(Step { snapshot, stat, lost_files }: &Step, recover_command: &str) -> String {
    let mut parts = vec![paint(YELLOW, snapshot.id.short())];
    parts.extend(snapshot.branch().map(|branch| paint(CYAN, text::printable(branch))));
    let tagged = |tag: &str| format!("{} {}", snapshot.subject, paint(DIM, format_args!("({tag})")));
    parts.push(match snapshot.kind() {
        Kind::Tool if snapshot.is_approximate() => tagged("approximate"),
        Kind::Turn => tagged("turn's end"),
        kind @ (Kind::PreRestore | Kind::Foreign) => tagged(&kind.to_string()),
        _ => snapshot.subject.clone(),
    });
    parts.push(stat.map_or(paint(RED, "damaged"), diffstat));
    if *lost_files > 0 {
        parts.push(paint(RED.bold(), format_args!("lost {}: {recover_command}", text::count(*lost_files, "file"))));
    }
    parts.join("  ")
}
