//! The left side: sessions, their turns, and each turn's calls, oldest at the top.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    address::{Address, PAGE_ROWS},
    files::line_counts,
    rebuilt::{self, Rebuilt},
    request::Request,
    search,
    view::View,
};
use crate::{
    model::{Conversation, Kind, Oid, Prompt, SessionId},
    platform::base::text,
    service::{
        ops::{Counter, Step},
        types::{LostCount, Row, Timeline, Transcript, Turn, Undone},
    },
};

/// The figures of a step with more files are fetched after the page.
const QUICK_FILES: usize = 50;
/// So far the list grows to keep what is being read in it.
const MAX_ROWS: usize = 600;
/// So many steps are listed before the one that is shown.
const MARGIN: u64 = 10;

/// A turn with its calls, or a run of steps outside any turn.
enum Block<'a> {
    Recorded(Vec<Row<'a>>),
    /// A prompt that has no steps.
    Bare(&'a Conversation, &'a Prompt),
    Rebuilt(&'a Transcript, &'a Turn),
}

struct Sidebar<'a> {
    request: &'a Request<'a>,
    counter: Counter<'a>,
    shown: &'a Address,
    undone: HashSet<Oid>,
}

/// The rows that are listed, newest first.
struct Window<'a> {
    rows: Vec<Row<'a>>,
    /// They end before this sequence number.
    end: Option<u64>,
    has_earlier: bool,
}

impl<'a> Window<'a> {
    fn around(request: &'a Request, view: Option<&View>) -> Self {
        let (location, review) = (&request.location, request.now());
        let is_listed = |view: &&View| view.location.step.is_some() || view.location.turn.is_some();
        let shown = view.filter(is_listed).and_then(|view| view.steps.first()).map(|step| step.sequence);
        let is_far_back = |shown: &u64| request.upto().saturating_sub(*shown) > (MAX_ROWS - PAGE_ROWS) as u64;
        let end = location.before.or(shown.filter(is_far_back).map(|shown| shown + PAGE_ROWS as u64 / 2));
        let near = |shown: &u64| end.is_none_or(|end| end.saturating_sub(*shown) <= MAX_ROWS as u64);
        let reach = shown.filter(near).map(|it| it.saturating_sub(MARGIN)).into_iter().chain(location.after).min();

        let filter = location.filter();
        let mut later =
            review.history().rows(false).skip_while(|row| end.is_some_and(|end| row.snapshot.sequence >= end));
        let mut rows = Vec::new();
        for row in later
            .by_ref()
            .filter(|row| filter.as_ref().is_none_or(|text| search::is_in_step(text, row.snapshot, review)))
        {
            let has_reached = reach.is_none_or(|reach| row.snapshot.sequence <= reach);
            rows.push(row);
            if rows.len() >= if has_reached { PAGE_ROWS } else { MAX_ROWS } {
                break;
            }
        }
        let has_earlier = rows.last().is_some_and(|row| row.snapshot.sequence > 0) && later.next().is_some();
        Self { rows, end, has_earlier }
    }
}

/// Also returns the sequence number at which it starts.
pub fn render(request: &Request, view: Option<&View>) -> (Markup, Option<u64>) {
    let (history, filter) = (request.now().history(), request.location.filter());
    let shown = &view.map_or_else(|| request.location.whole(), |view| view.location.clone());
    let Window { rows, end: before, has_earlier } = Window::around(request, view);
    let first = rows.last().map(|row| row.snapshot);
    let earliest = first.filter(|_| has_earlier);

    let transcripts = Rebuilt::find(request, request.is_hurried);
    let end = before.and_then(|end| history.newest_first().find(|(_, step)| step.sequence <= end));
    let is_on_page = |time: Timestamp, words: &mut dyn Iterator<Item = String>| {
        earliest.is_none_or(|earliest| time >= earliest.time)
            && end.is_none_or(|(_, end)| time < end.time)
            && filter.as_ref().is_none_or(|text| words.filter(|words| words.to_lowercase().contains(text)).count() > 0)
    };
    let rebuilt = transcripts.turns().filter(|(_, turn)| {
        let subjects = turn.calls.iter().map(|call| rebuilt::subject_of(call, request.root()));
        is_on_page(rebuilt::time_of(turn), &mut subjects.chain(turn.prompt.clone()))
    });
    let conversations = history.timeline.as_ref().map(Timeline::conversations).unwrap_or_default();
    let listed = HashSet::<_>::from_iter(rows.iter().filter_map(|row| row.snapshot.turn_key()));
    let prompts = conversations.iter().flat_map(|it| it.prompts.iter().map(move |prompt| (it, prompt)));
    let bare = prompts.filter(|(conversation, prompt)| {
        prompt.session == conversation.session
            && !listed.contains(&(&prompt.session, &prompt.turn))
            && first.is_none_or(|first| prompt.sequence + 1 >= first.sequence || filter.is_some())
            && is_on_page(prompt.time, &mut prompt.text.iter().cloned())
    });
    let others = Vec::from_iter(
        rebuilt.map(|(it, turn)| Block::Rebuilt(it, turn)).chain(bare.map(|(it, prompt)| Block::Bare(it, prompt))),
    );
    let mut blocks = group(rows);
    for other in others {
        let place = blocks.iter().position(|block| block.time() > other.time());
        blocks.insert(place.unwrap_or(blocks.len()), other);
    }

    let mut undone = Undone::default();
    let since = history
        .newest_first()
        .map(|(_, step)| step)
        .take_while(|step| first.is_some_and(|it| step.sequence >= it.sequence));
    let undone = since.filter(|step| !undone.stands(step)).map(|step| step.id).collect();
    let mut sidebar = Sidebar { request, counter: request.now().counter(), shown, undone };
    let mut session = None;
    let markup = html! {
        nav #timeline aria-label="Timeline" {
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
            @if before.is_some() {
                a.more href=(Address { before: None, ..shown.home() }.href()) { "Back to the newest" }
            }
        }
    };
    (markup, first.map(|step| step.sequence))
}

/// The figures of the request's step.
pub fn figures_of_step(request: &Request) -> Result<Markup> {
    let step = request.history().resolve(request.location.step.as_deref().unwrap_or_default())?;
    let mut sidebar =
        Sidebar { request, counter: request.review.counter(), shown: &request.location, undone: HashSet::new() };
    Ok(sidebar.figures(&request.history().row_of(&step)))
}

/// Puts `rows`, which come newest first, in the order that they happened, each turn's together.
fn group(rows: Vec<Row>) -> Vec<Block> {
    let turn = |row: &Row| row.snapshot.session().map(|session| (session.clone(), row.snapshot.turn().cloned()));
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
            Self::Bare(_, prompt) => prompt.time,
            Self::Rebuilt(_, turn) => rebuilt::time_of(turn),
        }
    }

    /// Its agent and session.
    fn session(&self) -> Option<(&'a str, &'a str)> {
        match self {
            Self::Recorded(rows) => rows[0].snapshot.author().map(|author| (author.agent.as_str(), &*author.session)),
            Self::Bare(conversation, _) => Some((&conversation.agent, &conversation.session)),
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
        let numbered = |number: Option<usize>, text| html! { @if let Some(number) = number { span.number { (number) } " " } (prompt(text)) };
        match block {
            Block::Bare(conversation, bare) => {
                let number = conversation.prompts.iter().position(|it| it.turn == bare.turn).map(|index| index + 1);
                let target = Address { turn: Some(bare.turn.clone()), session: Some(bare.session.clone()), ..home };
                html! { section.turn.bare { (self.link("prompt", &target, &numbered(number, bare.text.as_deref()))) } }
            }
            Block::Recorded(rows) => {
                let first = rows[0].snapshot;
                let newest = rows.iter().rfind(|row| row.snapshot.turn().is_some());
                let is_seen = newest.is_some_and(|row| self.request.seen.has_step(row.snapshot));
                html! { section.turn[first.turn().is_some()].seen[is_seen] {
                    @if first.turn().is_some() {
                        (self.link("prompt", &home.of_turn(first), &numbered(self.request.now().history().prompt_number(first), first.prompt())))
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
        let files = || match self.request.now().history().known_stat(step) {
            Some(stat) => Some(stat.files),
            None => Some(self.request.now().changed_paths(step).ok()?.len()),
        };
        let is_quick = step.kind() == Kind::Baseline
            || (!self.request.is_out_of_time() && files().is_none_or(|files| files <= QUICK_FILES));
        let content = html! {
            span.subject { (step.subject) }
            span.meta {
                code { (step.id.short()) } (clock(step.time))
                @if step.kind() != Kind::Tool { span.badge.(step.kind()) { (step.kind()) } }
                @if self.undone.contains(&step.id) { span.badge.undone { "undone" } }
                @if step.is_approximate() { span.badge { "approximate" } }
                @if is_quick { (self.figures(row)) } @else { span.figures data-load=(target.at("/figures")) { "…" } }
            }
        };
        self.link("entry", &target, &content)
    }

    fn figures(&mut self, row: &Row) -> Markup {
        let Step { stat, lost: LostCount { files: lost, .. }, .. } = self.counter.step(row);
        let recover = self.request.command(&format!("recover {}", row.snapshot.id.short()));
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
