//! `wipsnap list`

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Context, Done,
    context::{TimelineArg, mention_other_store},
    json,
    output::{BOLD, CYAN, DIM, RED, YELLOW, diffstat, note, paint, print_json, say, warn},
};
use crate::{
    base::text,
    timeline::{History, Kind, LossFinder, Project, Row, Snapshot, Stat, parse_time},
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
    session: Option<String>,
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

fn time(text: &str) -> Result<Timestamp, &'static str> {
    parse_time(text).ok_or("write an age like 10m, 2h or 3d, or a time like \"2026-03-01 14:05\"")
}

impl Args {
    /// A plain `list -n` costs the same however long the timeline is.
    fn end_of_timeline(&self, project: &Project) -> Option<History> {
        let is_filtered =
            self.since.is_some() || self.session.is_some() || self.unit.is_some() || !self.paths.is_empty();
        let count = self.limit.filter(|_| !is_filtered && !self.timeline.is_given())?;
        let end = History::with_rows(&project.find_timeline().ok()??, count, self.all)?;
        mention_other_store(project, end.store.kind);
        Some(end)
    }

    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let project = context.project();
        let end = self.end_of_timeline(&project);
        let is_whole = end.is_none();
        let history = end.map_or_else(|| context.history(&project, &self.timeline), Ok)?;
        let selection = context.selection(&project, &self.paths)?;
        let has_exact_session = self.session.is_some()
            && history.newest_first().any(|(_, snapshot)| snapshot.details.session == self.session);
        let is_wanted = |Row { snapshot, .. }: &Row| {
            let in_session = |wanted: &String| {
                snapshot
                    .details
                    .session
                    .as_ref()
                    .is_some_and(|id| if has_exact_session { id == wanted } else { id.starts_with(wanted) })
            };
            self.since.is_none_or(|since| snapshot.time >= since)
                && self.session.as_ref().is_none_or(in_session)
                && self.unit.as_ref().is_none_or(|unit| {
                    snapshot.details.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.unit == *unit)
                })
                && (selection.is_everything()
                    || snapshot.changes(&history.objects, &selection).is_ok_and(|changes| !changes.is_empty()))
        };
        let mut losses = LossFinder::new(&history);
        let (mut values, mut turn, mut count) = (Vec::new(), None, 0);
        let mut newest_loss = None;
        for row in history.rows(self.all).filter(is_wanted).take(self.limit.unwrap_or(usize::MAX)) {
            count += 1;
            // A damaged snapshot must not hide the sound ones around it.
            let (snapshot, stat, lost_files) =
                (row.snapshot, history.stat(row.snapshot).ok(), losses.count_in(&row).unwrap_or(0));
            if context.json {
                values.push(json::snapshot(snapshot, stat, lost_files));
                continue;
            }
            if snapshot.details.turn.is_some() && turn != snapshot.details.turn.as_ref() {
                turn = snapshot.details.turn.as_ref();
                say!("{}", turn_heading(snapshot));
            }
            // A bare `recover` reaches only the most recent loss.
            let is_newest_loss = lost_files > 0
                && (snapshot.time.duration_until(*newest_loss.get_or_insert(snapshot.time)).as_secs() < 30);
            let recover = format!("{} recover{}", context.command(&project), if is_newest_loss { "" } else { " PATH" });
            say!(
                "{}  {}",
                paint(DIM, format_args!("{:>8}", text::age(snapshot.time))),
                describe(snapshot, stat, lost_files, &recover)
            );
        }
        if context.json {
            print_json(&values)?;
        } else if count == 0 {
            note(if history.pins().is_empty() {
                "no snapshots yet; take one with `wipsnap snapshot`, or run `wipsnap watch`"
            } else {
                "no snapshot matches"
            });
        }
        if is_whole
            && history.pins().first().is_none_or(|oldest| oldest.sequence > 1)
            && !history.store.has_whole_packed_refs()?
        {
            warn("some of the store's refs cannot be read; run `wipsnap verify --repair`");
        }
        if history.unreadable() > 0 {
            warn(&format!("{} cannot be read; run `wipsnap verify`", text::count(history.unreadable(), "snapshot")));
        }
        Ok(Done::Fully)
    }
}

fn turn_heading(snapshot: &Snapshot) -> String {
    let details = &snapshot.details;
    let field = |value: &Option<String>| text::printable(value.as_deref().unwrap_or_default());
    let ids = format!(
        "{}, session {}, turn {}",
        field(&details.agent),
        text::short_id(&field(&details.session)),
        text::short_id(&field(&details.turn))
    );
    format!(
        "{} {}",
        paint(
            BOLD,
            format_args!("» {}", details.prompt.as_ref().map_or("(no prompt recorded)".to_owned(), text::printable))
        ),
        paint(DIM, format_args!("({ids})"))
    )
}

/// One snapshot on one line, as `list` and `watch` show it.
pub fn describe(snapshot: &Snapshot, stat: Option<Stat>, lost_files: usize, recover_command: &str) -> String {
    let mut parts = vec![paint(YELLOW, snapshot.id.short())];
    parts.extend(snapshot.branch().map(|branch| paint(CYAN, text::printable(branch))));
    let tag = match snapshot.kind {
        Kind::Tool if snapshot.details.approximate => Some("approximate"),
        Kind::Turn => Some("turn's end"),
        Kind::PreRestore | Kind::Foreign => Some(snapshot.kind.name()),
        _ => None,
    };
    parts.push(tag.map_or(snapshot.subject.clone(), |tag| {
        format!("{} {}", snapshot.subject, paint(DIM, format_args!("({tag})")))
    }));
    parts.push(stat.map_or(paint(RED, "damaged"), diffstat));
    if lost_files > 0 {
        parts.push(paint(RED.bold(), format_args!("lost {}: {recover_command}", text::count(lost_files, "file"))));
    }
    parts.join("  ")
}
