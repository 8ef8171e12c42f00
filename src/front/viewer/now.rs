//! All that is true now, and may not have been when the page opened. A page starts with it, and keeps asking for it.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde::Serialize;

use super::{address::Address, losses, request::Request, sidebar, view::View};
use crate::{
    model::SessionId,
    platform::{
        base::{fingerprint, text},
        sys::stamp::Stamp,
    },
    service::ops::Shown,
};

/// The parts of the page that are replaced as a whole.
pub struct Pieces {
    pub timeline: Markup,
    pub banner: Markup,
    pub report: Markup,
    pub news: Markup,
    pub comments: Markup,
    /// Where the list of steps starts.
    pub first_listed: Option<u64>,
}

/// What the script marks in the rest.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Marks {
    is_seen: bool,
    is_undone: bool,
    /// By their positions.
    files: BTreeMap<usize, FileMarks>,
}

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct FileMarks {
    is_seen: bool,
    is_undone: bool,
    undone_hunks: Vec<usize>,
    comments: Vec<LineComment>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct LineComment {
    /// From 1.
    line: usize,
    is_old: bool,
    text: String,
}

#[derive(Serialize)]
pub struct Now {
    pulse: String,
    pieces: [String; 5],
    marks: Marks,
}

impl Now {
    /// `None` if the page knows all that already.
    pub fn of(request: &Request) -> Option<Self> {
        let pulse = pulse_of(request);
        if request.location.pulse.as_ref() == Some(&pulse) {
            return None;
        }
        let view = View::of(request).ok();
        let Pieces { timeline, banner, report, news, comments, .. } = Pieces::of(request, view.as_ref());
        Some(Self {
            pulse,
            pieces: [timeline, banner, report, news, comments].map(Markup::into_string),
            marks: view.map(|view| Marks::of(request, &view)).unwrap_or_default(),
        })
    }
}

fn pulse_of(request: &Request) -> String {
    let history = request.now().history();
    // A prompt adds no snapshot.
    let last_hook =
        history.timeline.as_ref().and_then(|timeline| Stamp::at(&timeline.ledger_file())).map(|it| it.identity());
    let steps = (history.pins().len(), history.pins().last().map(|pin| pin.id), last_hook, request.is_gone());
    format!("{:x}", fingerprint(&(steps, request.standing().fingerprint(), &request.seen, &request.comments)))
}

impl Pieces {
    pub fn of(request: &Request, view: Option<&View>) -> Self {
        let (timeline, first_listed) = sidebar::render(request, view);
        Self {
            timeline,
            banner: losses::banner(request),
            report: html! { div #report { @if let Some(view) = view { (losses::on_page_of(request, view)) } } },
            news: news(request),
            comments: comment_buttons(request),
            first_listed,
        }
    }
}

fn news(request: &Request) -> Markup {
    let later =
        request.now().history().rows(false).map(|row| row.snapshot).take_while(|it| it.sequence > request.upto());
    // What a watcher sees of a call that is still running becomes one row in the end.
    let (of_running_call, rows): (Vec<_>, Vec<_>) =
        later.filter(|it| !it.is_quiet).partition(|it| it.is_unclaimed() && it.is_during_call);
    let count = rows.len() + usize::from(!of_running_call.is_empty());
    html! { a #news href=(request.location.start().href()) hidden[count == 0] { (text::count(count, "new step")) } }
}

fn comment_buttons(request: &Request) -> Markup {
    let mut counts = BTreeMap::<Option<&str>, usize>::new();
    request.comments.all().iter().for_each(|comment| *counts.entry(comment.session.as_deref()).or_default() += 1);
    html! { span #comments {
        @for (session, count) in &counts {
            @let theirs = Address { session: session.map(|id| SessionId(id.to_owned())), ..request.location.start() };
            button data-prompt=(theirs.at("/prompt")) data-hand-over=(theirs.at("/hand-over")) {
                "Copy " (text::count(*count, "comment")) " as a prompt"
                @if let Some(session) = session.filter(|_| counts.len() > 1) { " for " code { (text::printable(text::short_id(session))) } }
            }
        }
    } }
}

impl Marks {
    pub fn of(request: &Request, view: &View) -> Self {
        let (history, steps) = (request.history(), Vec::from_iter(&view.steps));
        let undos = request.now().history().undos_of(&steps);
        let newest = steps.first().map_or(0, |step| step.sequence);
        let undone_of = |change| request.now().undone_of(change, newest, &undos).unwrap_or_default();
        let mut files = BTreeMap::new();
        for (number, item) in view.items_on_page() {
            let undone = undone_of(&item.change);
            let mut marks = FileMarks {
                is_seen: request.seen.has_change(&item.change),
                is_undone: undone.is_whole,
                undone_hunks: undone.hunks,
                comments: Vec::new(),
            };
            if !request.comments.all().is_empty()
                && let (Ok(sides), Ok(at)) = (request.review.sides(&item.change), history.present_name(&item.change.at))
            {
                for (content, is_old) in sides.iter().zip([true, false]) {
                    let shown = Shown { at: &at, content };
                    let comments = request.comments.on(history, &shown, !is_old);
                    marks.comments.extend(comments.map(|(line, it)| LineComment {
                        line: line + 1,
                        is_old,
                        text: it.text.clone(),
                    }));
                }
            }
            files.extend((marks != FileMarks::default()).then_some((number, marks)));
        }
        let mut own = view.items.iter().filter(|item| !item.change.is_concurrent());
        Self {
            is_seen: view.is_of_turns() && steps.iter().all(|step| request.seen.has_step(step)),
            is_undone: !undos.is_empty() && own.all(|item| undone_of(&item.change).is_whole),
            files,
        }
    }
}
