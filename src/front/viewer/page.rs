//! The frame of every page.

use anyhow::Result;
use maud::{DOCTYPE, Markup, html};

use super::{
    address::Address,
    blame, files, heading,
    now::{Marks, Pieces},
    request::Request,
    view::View,
};
use crate::{
    platform::base::{error, text},
    service::{ops::projects, types::About},
};

/// The page's modules, which tell each other of things through events.
pub const SCRIPTS: [(&str, &str); 5] = [
    ("/place.js", include_str!("scripts/place.js")),
    ("/actions.js", include_str!("scripts/actions.js")),
    ("/comments.js", include_str!("scripts/comments.js")),
    ("/cursor.js", include_str!("scripts/cursor.js")),
    ("/now.js", include_str!("scripts/now.js")),
];

const KEYS: [(&str, &str); 16] = [
    ("g", "go to what is new"),
    ("j k", "next and previous entry"),
    ("n p", "next and previous file"),
    ("] [", "next and previous change"),
    ("↓ ↑", "next and previous line, from there"),
    ("Enter", "comment on that line"),
    ("u", "undo that change, or else the file"),
    ("v V", "mark the file as seen, or a whole prompt"),
    ("y", "copy the comments"),
    ("r", "recover what is lost"),
    ("w", "rewind to this prompt"),
    ("c", "copy the first command"),
    ("s", "split or unified"),
    ("f", "compact or full"),
    ("/", "search"),
    ("t", "light or dark"),
];

pub fn render(request: &Request, view: &Result<View>) -> Result<Markup> {
    let location = &request.location;
    let asset = |route| Address { token: location.token.clone(), ..Address::default() }.at(route);
    let failure = |cause: &anyhow::Error| html! { p.notice { (text::printable(error::describe(cause))) } };
    let now = Pieces::of(request, view.as_ref().ok());
    let main = html! { @match view {
        Ok(view) => {
            (heading::render(request, view, &now.report))
            @match view.items.first().filter(|_| view.location.blame.is_some()) {
                Some(item) => (blame::render(request, view, item).unwrap_or_else(|cause| failure(&cause))),
                None => (files::render(request, view)),
            }
            @if request.history().pins().is_empty() { (other_projects(request)) }
        }
        Err(cause) => { h1 { "This cannot be shown" } (failure(cause)) (now.report) }
    } };
    let pinned = view.as_ref().map_or_else(|_| location.whole(), |view| view.pinned.clone());
    let present = Address { upto: Some(request.upto()), after: now.first_listed, ..pinned }.at("/now");
    let marks = serde_json::to_string(&view.as_ref().map(|view| Marks::of(request, view)).unwrap_or_default())?;
    Ok(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { @if let Ok(view) = view { (text::printable(&view.title)) " · " } "wipsnap" }
                link rel="icon" href=(asset("/icon.svg"));
                link rel="stylesheet" href=(asset("/viewer.css"));
                script src=(asset("/viewer.js")) {}
                @for (route, _) in SCRIPTS { script type="module" src=(asset(route)) {} }
            }
            body data-now=(present) data-marks=(marks) data-following[location.is_following()]
                data-shown=[view.as_ref().ok().map(|view| view.location.href())] data-empty[request.history().pins().is_empty()] {
                (top_bar(request, &now.comments)) (now.timeline) main tabindex="-1" { (main) }
                (now.banner) (now.news)
                output #copied {}
                dialog #dialog {}
            }
        }
    })
}

fn top_bar(request: &Request, comments: &Markup) -> Markup {
    let location = &request.location;
    let kept = html! {
        input type="hidden" name="token" value=(location.token);
        @if let Some(id) = &location.timeline { input type="hidden" name="timeline" value=(id); }
    };
    html! { header {
        a.brand href=(location.start().href()) title="Go to what is new" { "wipsnap" }
        details.menu #projects {
            summary { (text::path(request.root().file_name().unwrap_or_default().as_ref())) }
            div { @for (_, link) in projects(request) { (link) } }
        }
        @if request.is_gone() { span #gone.badge.loss title=(text::path(request.root())) { "deleted" } }
        form role="search" action="/" {
            (kept)
            input #filter type="search" name="q" value=[&location.q] placeholder="Search paths, prompts and changes" aria-label="Search";
        }
        (comments)
        span #offline.badge.loss hidden { "The viewer has stopped" }
        a.button #missing href=(location.of_losses().href()) { "Missing something?" }
        details.menu.right #compare {
            summary { "Compare" }
            form action="/" {
                (kept)
                label { "From" input name="from" required value=[location.from.as_ref().or(location.step.as_ref())] placeholder="an id, 10m, a checkpoint"; }
                label { "To" input name="to" value=[&location.to] placeholder="latest"; }
                button { "Compare" }
            }
        }
        details.menu.right #keys {
            summary { "Keys" }
            dl { @for (keys, effect) in KEYS { dt { @for key in keys.split(' ') { kbd { (key) } } } dd { (effect) } } }
        }
        button #theme title="Light or dark" aria-label="Light or dark" { "◐" }
    } }
}

/// A link to each, with whether it has been deleted.
fn projects(request: &Request) -> Vec<(bool, Markup)> {
    let link = |(id, about): (_, About)| {
        let is_gone = about.fetched.is_none() && !about.exists();
        let start = if is_gone { request.location.of_losses() } else { request.location.start() };
        let link = html! { a href=(Address { timeline: Some(id), ..start }.href()) {
            (text::path(&about.project)) " "
            @if about.fetched.is_some() { span.badge { "from " (text::printable(&about.host)) } }
            @if is_gone { span.badge.loss { "deleted" } }
        } };
        (is_gone, link)
    };
    projects::directories(&request.site.project.dirs).into_iter().map(link).collect()
}

/// Whoever opens the viewer where nothing is recorded may be looking for a project that has gone.
fn other_projects(request: &Request) -> Markup {
    let (gone, others): (Vec<_>, Vec<_>) = projects(request).into_iter().partition(|(is_gone, _)| *is_gone);
    html! { @for (heading, all) in [("Deleted projects that can come back", gone), ("Other projects", others)] {
        @if !all.is_empty() { h2 { (heading) } ul.names.projects { @for (_, link) in all { li { (link) } } } }
    } }
}
