//! The frame of every page, and the heading of its right side.

use anyhow::Result;
use maud::{DOCTYPE, Markup, html};

use super::{
    files,
    location::{Context, Layout, Location},
    request::Request,
    sidebar,
    view::View,
};
use crate::{
    base::{error, text},
    ops::projects,
};

const KEYS: [(&str, &str); 7] = [
    ("j k", "next and previous entry"),
    ("n p", "next and previous file"),
    ("s", "split or unified"),
    ("f", "compact or full"),
    ("c", "copy the first command"),
    ("/", "filter"),
    ("t", "light or dark"),
];

pub fn render(request: &Request, view: &Result<View>) -> Result<Markup> {
    let location = &request.location;
    let asset = |route| Location { token: location.token.clone(), ..Location::default() }.at(route);
    let sidebar = sidebar::render(request, view.as_ref().ok().map(|view| &view.location))?;
    let main = match view {
        Ok(view) => html! { (heading(view)) (files::render(request, view)) },
        Err(error) => html! { h1 { "This cannot be shown" } p.notice { (text::printable(error::describe(error))) } },
    };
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
            }
            body data-pulse=(request.pulse()) data-pulse-url=(location.home().at("/pulse")) data-following[location.is_following()] {
                (top_bar(request))
                (sidebar)
                main { (main) }
            }
        }
    })
}

fn top_bar(request: &Request) -> Markup {
    let location = &request.location;
    let start = Location { q: None, before: None, ..location.home() };
    let kept = html! {
        input type="hidden" name="token" value=(location.token);
        @if let Some(id) = &location.timeline { input type="hidden" name="timeline" value=(id); }
    };
    html! { header {
        a.brand href=(start.href()) title="Follow the newest turn" { "wipsnap" }
        details.menu #projects {
            summary { (text::path(request.root().file_name().unwrap_or_default().as_ref())) }
            div { (projects(request, &start)) }
        }
        form role="search" action="/" {
            (kept)
            input #filter type="search" name="q" value=[&location.q] placeholder="Filter by path or text" aria-label="Filter by path or text";
        }
        span #offline.badge.loss hidden { "disconnected" }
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

fn projects(request: &Request, start: &Location) -> Markup {
    html! {
        @for (id, about) in projects::directories(&request.site.project.dirs) {
        a href=(Location { timeline: Some(id), ..start.clone() }.href()) {
            (text::path(&about.project)) " "
            @if about.fetched.is_some() { span.badge { "from " (text::printable(&about.host)) } }
            @else if !about.exists() { span.badge.loss { "deleted" } }
        }
    } }
}

fn heading(view: &View) -> Markup {
    let at = &view.location;
    let choice = |name: &str, target: Location| {
        html! { a id=(name.to_lowercase()) href=(target.href()) aria-current=[(target == *at).then_some("true")] { (name) } }
    };
    html! {
        h1 {
            @if !view.label.is_empty() { span.badge.reconstructed[at.rebuilt.is_some()] { (text::printable(&view.label)) } " " }
            (text::printable(&view.title))
        }
        dl.facts { @for fact in &view.facts { div {
            dt { (fact.name) }
            dd { @if let Some(link) = &fact.link { a href=(link.href()) { (fact.value) } } @else { (fact.value) } }
        } } }
        @if let Some(notice) = view.notice { p.notice { (notice) } }
        div.tools {
            @for (label, command) in &view.commands { button data-copy=(command) title=(command) { (label) } }
            @for (label, target) in &view.links { a.button href=(target.href()) { (label) } }
            span.switch.first {
                (choice("Split", Location { layout: None, ..at.clone() }))
                (choice("Unified", Location { layout: Some(Layout::Unified), ..at.clone() }))
            }
            span.switch {
                (choice("Compact", Location { context: None, ..at.clone() }))
                (choice("Full", Location { context: Some(Context::Full), ..at.clone() }))
            }
        }
        output #copied {}
    }
}
