//! `wipsnap list`

use std::path::PathBuf;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use regex_lite::Regex;

use super::{
    Done,
    context::{Context, TimelineArg},
    output::{CYAN, DIM, RED, YELLOW, cut, diffstat, note, paint, prompt_line, say, warn},
    pager::{is_for_terminal, terminal_width},
    patches::{patch_style, print_patch, print_stats},
};
use crate::{
    model::{Author, Change, Kind, SessionId, TurnId},
    platform::base::{clock, text},
    service::{
        ops::{CountedChange, Review, Step, list},
        types::{Pickaxe, parse_time},
    },
};

/// Show the timeline, newest first
#[derive(clap::Args)]
#[command(
    visible_alias = "log",
    after_help = "Examples:\n  wipsnap list -20\n  wipsnap list --since 2h -p -- src/parser.rs\n  wipsnap list -S parse_header"
)]
pub struct Args {
    /// Show at most N rows; -5 is -n 5
    #[arg(short = 'n', long = "max-count", value_name = "N")]
    limit: Option<usize>,
    /// Only rows since this time, such as 10m, 2h or "2026-03-01 14:05"
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only this agent session's rows; the start of its id, or latest, will do
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Only this turn's rows: its prompt's number, the start of its id, or latest (the newest with steps)
    #[arg(long, value_name = "N|ID")]
    turn: Option<TurnId>,
    /// Only rows that added or removed TEXT
    #[arg(short = 'S', value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    text: Option<String>,
    /// Only rows that added or removed a line that matches
    #[arg(short = 'G', value_name = "REGEX", allow_hyphen_values = true, conflicts_with = "text")]
    regex: Option<Regex>,
    /// Only rows whose subject or prompt matches
    #[arg(long, value_name = "REGEX")]
    grep: Option<Regex>,
    #[command(flatten)]
    details: Details,
    /// Only this work unit's checkpoints
    #[arg(long)]
    unit: Option<String>,
    /// Also show quiet snapshots, and those that were taken while a tool call ran
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    timeline: TimelineArg,
    /// Only rows that changed one of these files, folders or globs; the first may be a range, A..B
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[derive(clap::Args)]
struct Details {
    /// Show each row's patch
    #[arg(short, long)]
    patch: bool,
    /// Show each row's files with their line counts
    #[arg(long)]
    stat: bool,
    /// Show each row's files
    #[arg(long, conflicts_with_all = ["patch", "stat"])]
    name_only: bool,
    /// Show only each row's id and subject
    #[arg(long)]
    oneline: bool,
}

/// A row that is older gives its clock time.
const RECENT: SignedDuration = SignedDuration::from_hours(2);
/// A subject is cut no shorter than this to fit a terminal.
const MIN_SUBJECT_WIDTH: usize = 20;

pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    parse_time(text)
        .ok_or("write an age like 10m, 2h or \"3 days ago\", or a time like 17:00, yesterday or \"2026-03-01 14:05\"")
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Done> {
        let Self {
            limit,
            since,
            session,
            turn,
            text,
            regex,
            grep,
            details,
            unit,
            all,
            timeline: TimelineArg { timeline },
            paths,
        } = self;
        let pickaxe = text.map(|text| Pickaxe::Count(text.into())).or(regex.map(Pickaxe::Line));
        let reply = list::Request { limit, since, session, turn, unit, pickaxe, grep, all, timeline, paths }
            .run(&context.caller)?;
        context.print(&reply, || print(context, &reply, &details))?;
        reply.warnings()?.iter().for_each(|message| warn(message));
        // The process ends here, and freeing a long timeline piece by piece takes a twentieth of its time.
        std::mem::forget(reply);
        Ok(Done::Fully)
    }
}

fn print(context: &Context, reply: &list::Reply, details: &Details) -> Result<()> {
    let (mut turn, mut is_empty) = (None, true);
    let (command, width) = (context.command(&reply.project), terminal_width().unwrap_or(usize::MAX));
    let has_details = details.patch || details.stat || details.name_only;
    // A person sees each row at once, and a pipe is spared most of the writes.
    let (mut lines, lines_at_once) = (Vec::new(), if has_details || is_for_terminal() { 1 } else { 100 });
    for (step, paths) in reply.steps_with_paths() {
        let snapshot = &step.snapshot;
        is_empty = false;
        if details.oneline {
            lines.push(format!("{} {}", paint(YELLOW, snapshot.id.short()), snapshot.subject));
        } else {
            let own_turn = snapshot.turn_key().map(|(session, turn)| (session.clone(), turn.clone()));
            if let Some(author) = snapshot.author().filter(|_| own_turn.is_some() && own_turn != turn) {
                turn = own_turn;
                lines.push(turn_heading(author, step.prompt_number, width));
            }
            lines.push(row(&step, reply, &command, width));
        }
        if lines.len() >= lines_at_once {
            say!("{}", std::mem::take(&mut lines).join("\n"));
        }
        if has_details {
            print_details(&reply.changes(snapshot, &paths)?, reply.review(), details)?;
        }
    }
    if !lines.is_empty() {
        say!("{}", lines.join("\n"));
    }
    if is_empty && reply.has_snapshots() {
        note(&format!(
            "no snapshot matches{}",
            reply.nearest_path().map(|near| format!("; did you mean {near}?")).unwrap_or_default()
        ));
    } else if is_empty {
        note("no snapshots yet; take one with `wipsnap snapshot`, or run `wipsnap watch`");
    }
    Ok(())
}

fn row(step: &Step, reply: &list::Reply, command: &str, width: usize) -> String {
    let snapshot = &step.snapshot;
    let is_recent = clock::now().duration_since(snapshot.time) < RECENT;
    let time = format!("{:>8}", if is_recent { text::age(snapshot.time) } else { text::clock(snapshot.time) });
    let recover = format!("{command} recover {}", snapshot.id.short());
    let rest = fitted(step, &files_of_call(step, reply), &recover, width - time.len().min(width - 2) - 2);
    format!("{}  {rest}", paint(DIM, &time))
}

fn print_details(changes: &[Change], review: &Review, details: &Details) -> Result<()> {
    if details.stat {
        let count = |change: &Change| Ok(CountedChange { stat: review.stat(change)?, change: change.clone() });
        print_stats(&changes.iter().map(count).collect::<Result<Vec<_>>>()?)?;
    }
    for change in changes {
        if details.name_only {
            say!("{}", change.at);
        } else if details.patch {
            print_patch(&review.patch(change, patch_style())?)?;
        }
    }
    Ok(())
}

/// The files of a call whose subject does not name them.
fn files_of_call(Step { snapshot: step, sole_file, .. }: &Step, reply: &list::Reply) -> String {
    let changed = || sole_file.clone().map(|only| vec![only]).or_else(|| reply.review().changed_paths(step).ok());
    let mut paths = step.call().and_then(|_| changed()).unwrap_or_default();
    paths.retain(|path| !step.concurrent.contains(path));
    let is_named = paths.len() == 1 && step.subject.contains(&paths[0].to_string());
    let names = text::first_and_more(paths.iter()).filter(|names| !is_named && !step.subject.ends_with(names));
    names.map(|names| format!("→ {names}")).unwrap_or_default()
}

fn turn_heading(author: &Author, number: Option<usize>, width: usize) -> String {
    let short = |id: &str| text::printable(text::short_id(id));
    let (agent, turn) = (text::printable(&author.agent), short(author.turn.as_deref().unwrap_or_default()));
    let ids = format!("({agent}, session {}, turn {turn})", short(&author.session));
    let room = width.saturating_sub(ids.len() + 1).max(MIN_SUBJECT_WIDTH);
    format!("{} {}", prompt_line(number, author.prompt.as_deref(), room), paint(DIM, ids))
}

/// One snapshot on one line, as `watch` shows it.
pub fn describe(step: &Step, recover_command: &str) -> String {
    fitted(step, "", recover_command, usize::MAX)
}

/// The subject and the names of `files` give way, for the line to fit in `width`.
fn fitted(Step { snapshot, stat, lost, .. }: &Step, files: &str, recover_command: &str, width: usize) -> String {
    let mut parts = vec![paint(YELLOW, snapshot.id.short())];
    parts.extend(snapshot.branch().map(|branch| paint(CYAN, text::printable(branch))));
    let tagged = |tag: &str| format!("{} {}", snapshot.subject, paint(DIM, format_args!("({tag})")));
    let subject_at = parts.len();
    parts.push(match snapshot.kind() {
        Kind::Tool if snapshot.is_approximate() => tagged("approximate"),
        Kind::Turn => tagged("turn's end"),
        kind @ (Kind::PreRestore | Kind::Foreign) => tagged(&kind.to_string()),
        _ if snapshot.is_by_hand() => tagged("by you or a program"),
        _ => snapshot.subject.clone(),
    });
    parts.extend(snapshot.commit().is_none().then(|| stat.map_or(paint(RED, "damaged"), diffstat)));
    if lost.files > 0 {
        let way_back = if lost.has_copies { recover_command } else { "no copy" };
        parts.push(paint(RED.bold(), format_args!("lost {}: {way_back}", text::count(lost.files, "file"))));
    }
    let others = console::measure_text_width(&parts.join("  ")) - console::measure_text_width(&parts[subject_at]);
    let room = width.saturating_sub(others).max(MIN_SUBJECT_WIDTH);
    let files = if files.is_empty() { String::new() } else { format!(" {}", paint(DIM, cut(files, room / 2))) };
    let subject = cut(&parts[subject_at], room - console::measure_text_width(&files));
    parts[subject_at] = format!("{subject}{files}");
    parts.join("  ")
}
