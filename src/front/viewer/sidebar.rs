//! The left side: sessions, their turns, and each turn's calls, oldest at the top.

use anyhow::Result;
use bstr::ByteSlice;
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    address::{Address, PAGE_ROWS},
    files::line_counts,
    rebuilt::{self, Rebuilt},
    request::Request,
};
use crate::{
    model::{Kind, Location, Selection, SessionId, Snapshot},
    platform::base::text,
    service::{
        ops::{Counter, Step},
        types::{LostCount, Pickaxe, Row, Transcript, Turn},
    },
};

/// The figures of a step with more files are fetched after the page.
const QUICK_FILES: usize = 50;

/// A turn with its calls, or a run of steps outside any turn.
enum Block<'a> {
    Recorded(Vec<Row<'a>>),
    Rebuilt(&'a Transcript, &'a Turn),
}

struct Sidebar<'a> {
    request: &'a Request<'a>,
    counter: Counter<'a>,
    shown: &'a Address,
}

/// `shown` is what the right side has, if the request's own location does not say.
pub fn render(request: &Request, shown: Option<&Address>) -> Result<Markup> {
    let (location, history) = (&request.location, request.history());
    let (filter, shown) = (location.filter(), shown.unwrap_or(location));
    let is_wanted = |row: &Row| filter.as_ref().is_none_or(|text| mentions(request, row.snapshot, text));
    let mut later =
        history.rows(false).skip_while(|row| location.before.is_some_and(|end| row.snapshot.sequence >= end));
    let rows: Vec<_> = later.by_ref().filter(is_wanted).take(PAGE_ROWS).collect();
    let earliest = rows.last().map(|row| row.snapshot).filter(|step| step.sequence > 0 && later.next().is_some());

    let transcripts = Rebuilt::find(request, request.is_hurried);
    let end = location.before.and_then(|end| history.newest_first().find(|(_, step)| step.sequence <= end));
    let is_on_page = |turn: &Turn| {
        let time = rebuilt::time_of(turn);
        let words =
            || turn.calls.iter().map(|call| rebuilt::subject_of(call, request.root())).chain(turn.prompt.clone());
        earliest.is_none_or(|earliest| time >= earliest.time)
            && end.is_none_or(|(_, end)| time < end.time)
            && filter.as_ref().is_none_or(|text| words().any(|words| words.to_lowercase().contains(text)))
    };
    let mut blocks = group(rows);
    for (transcript, turn) in transcripts.turns().filter(|(_, turn)| is_on_page(turn)) {
        let place = blocks.iter().position(|block| block.time() > rebuilt::time_of(turn));
        blocks.insert(place.unwrap_or(blocks.len()), Block::Rebuilt(transcript, turn));
    }

    let mut sidebar = Sidebar { request, counter: request.review.counter(), shown };
    let mut session = None;
    Ok(html! {
        nav #timeline aria-label="Timeline" data-load=[transcripts.is_partial.then(|| shown.at("/sidebar"))] {
            @for unreadable in transcripts.unreadable() {
                p.aside {
                    "The " (unreadable.agent.name()) " transcript " (text::printable(text::short_id(&unreadable.session)))
                    " is in a format that this version cannot read."
                }
            }
            @if let Some(earliest) = earliest {
                a.more href=(Address { before: Some(earliest.sequence), ..shown.clone() }.href()) { "Earlier" }
            }
            @for block in &blocks {
                @if let Some(now) = block.session().filter(|now| session.replace(*now) != Some(*now)) {
                    (sidebar.session_heading(now, matches!(block, Block::Recorded(_))))
                }
                (sidebar.block(block))
            }
            @if blocks.is_empty() { p.aside { @if filter.is_some() { "Nothing matches." } @else { "Nothing yet." } } }
            @if location.before.is_some() {
                a.more href=(Address { before: None, ..shown.clone() }.href()) { "Back to the newest" }
            }
        }
    })
}

/// The figures of the request's step.
pub fn figures_of_step(request: &Request) -> Result<Markup> {
    let step = request.history().resolve(request.location.step.as_deref().unwrap_or_default())?;
    let mut sidebar = Sidebar { request, counter: request.review.counter(), shown: &request.location };
    Ok(sidebar.figures(&request.history().row_of(&step)))
}

fn mentions(request: &Request, step: &Snapshot, text: &str) -> bool {
    let has_text = |at: &Location| at.as_bytes().to_lowercase().contains_str(text);
    let in_paths = || request.review.changed_paths(step).iter().flatten().any(has_text);
    [Some(step.subject.as_str()), step.prompt()].into_iter().flatten().any(|words| words.to_lowercase().contains(text))
        || (step.kind() != Kind::Baseline
            && (in_paths()
                || request.history().has_listed_changes(
                    step,
                    &Selection::default(),
                    Some(&Pickaxe::Text(text.to_owned())),
                )))
}

/// Puts `rows`, which come newest first, in the order that they happened, each turn's together.
fn group(rows: Vec<Row>) -> Vec<Block> {
    let turn = |row: &Row| row.snapshot.turn_key().map(|(session, turn)| (session.clone(), turn.clone()));
    let turns: Vec<_> = rows.iter().map(turn).collect();
    let mut groups: Vec<Vec<Row>> = Vec::new();
    for (newer, row) in rows.into_iter().enumerate().rev() {
        // A step between two calls of a turn is shown between them.
        let goes_on = |group: &Vec<Row>| turn(&group[0]).is_none() || turns[..newer].contains(&turn(&group[0]));
        let place = match turn(&row) {
            None => groups.len().checked_sub(1).filter(|last| goes_on(&groups[*last])),
            own => groups.iter().position(|group| turn(&group[0]) == own),
        };
        match place {
            Some(place) => groups[place].push(row),
            None => groups.push(vec![row]),
        }
    }
    groups.into_iter().map(Block::Recorded).collect()
}

impl<'a> Block<'a> {
    fn time(&self) -> Timestamp {
        match self {
            Self::Recorded(rows) => rows[0].snapshot.time,
            Self::Rebuilt(_, turn) => rebuilt::time_of(turn),
        }
    }

    /// Its agent and session.
    fn session(&self) -> Option<(&'a str, &'a str)> {
        match self {
            Self::Recorded(rows) => rows[0].snapshot.author().map(|author| (author.agent.as_str(), &*author.session)),
            Self::Rebuilt(transcript, _) => Some((transcript.agent.name(), &transcript.session)),
        }
    }
}

impl Sidebar<'_> {
    fn session_heading(&self, (agent, id): (&str, &str), has_snapshots: bool) -> Markup {
        let name = html! { b { (text::printable(agent)) } " session " code { (text::printable(text::short_id(id))) } };
        let target = Address { session: Some(SessionId(id.to_owned())), ..self.shown.home() };
        html! { h2 { @if has_snapshots { (self.link("session", &target, &name)) } @else { span.session { (name) } } } }
    }

    fn block(&mut self, block: &Block) -> Markup {
        let home = self.shown.home();
        let prompt = |prompt: Option<&str>| text::printable(prompt.unwrap_or("(no prompt recorded)"));
        match block {
            Block::Recorded(rows) => {
                let first = rows[0].snapshot;
                let newest = rows.iter().rfind(|row| row.snapshot.turn().is_some());
                let is_seen = newest.is_some_and(|row| self.request.seen.has_step(row.snapshot));
                html! { section.turn[first.turn().is_some()].seen[is_seen] {
                    @if first.turn().is_some() {
                        (self.link("prompt", &home.of_turn(first), &html! { (prompt(first.prompt())) }))
                    }
                    @for row in rows { (self.entry(row)) }
                } }
            }
            Block::Rebuilt(_, turn) => {
                let whole = Address { rebuilt: Some(turn.id.clone()), ..home };
                html! { section.turn {
                    (self.link("prompt", &whole, &html! { (prompt(turn.prompt.as_deref())) " " span.badge.reconstructed { "reconstructed" } }))
                    @for (number, call) in turn.calls.iter().enumerate() {
                        (self.link("entry", &Address { call: Some(number), ..whole.clone() }, &html! {
                            span.subject { (rebuilt::subject_of(call, self.request.root())) }
                            span.meta { @if let Some(time) = call.time { (clock(time)) } }
                        }))
                    }
                } }
            }
        }
    }

    fn entry(&mut self, row: &Row) -> Markup {
        let step = row.snapshot;
        let target = self.shown.of_step(step.id.short());
        let files = || match self.request.history().known_stat(step) {
            Some(stat) => Some(stat.files),
            None => Some(self.request.review.changed_paths(step).ok()?.len()),
        };
        let is_quick = step.kind() == Kind::Baseline
            || (!self.request.is_out_of_time() && files().is_none_or(|files| files <= QUICK_FILES));
        let content = html! {
            span.subject { (step.subject) }
            span.meta {
                code { (step.id.short()) } (clock(step.time))
                @if step.kind() != Kind::Tool { span.badge.(step.kind()) { (step.kind()) } }
                @if step.is_approximate() { span.badge { "approximate" } }
                @if is_quick { (self.figures(row)) } @else { span.figures data-load=(target.at("/figures")) { "…" } }
            }
        };
        self.link("entry", &target, &content)
    }

    fn figures(&mut self, row: &Row) -> Markup {
        let Step { stat, lost: LostCount { files: lost, .. }, .. } = self.counter.step(row);
        let recover = format!("{} recover {}", text::command_in(self.request.root()), row.snapshot.id.short());
        html! { span.figures {
            @if lost > 0 { span.badge.loss title=(recover) { "lost " (text::count(lost, "file")) } }
            @match stat {
                Some(stat) if stat.files == 0 => {},
                Some(stat) => span title=(text::count(stat.files, "file")) { (line_counts(stat)) },
                None => span.badge.loss { "damaged" },
            }
        } }
    }

    fn link(&self, class: &str, target: &Address, content: &Markup) -> Markup {
        html! { a class=(class) href=(target.href()) aria-current=[self.shown.has_subject_of(target).then_some("page")] { (content) } }
    }
}

fn clock(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (text::clock(time)) } }
}
