//! The frame of every page, and the heading of its right side.

use anyhow::Result;
use maud::{DOCTYPE, Markup, html};

use super::{
    address::{Action, Address, Context, Layout, Spaces, unspell},
    blame, files, losses,
    request::Request,
    sidebar,
    view::View,
};
use crate::{
    platform::base::{error, text},
    service::ops::projects,
};

const MAX_DROPPED: usize = 100;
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
    let asset = |route| Address { token: location.token.clone(), ..Address::default() }.at(route);
    let sidebar = sidebar::render(request, view.as_ref().ok().map(|view| &view.location))?;
    let main = match view {
        Ok(view) if let Some(path) = &view.location.blame => {
            let lines = blame::render(request, &unspell(path));
            html! { (heading(request, view)) (lines.unwrap_or_else(|cause| html! { p.notice { (text::printable(error::describe(&cause))) } })) }
        }
        Ok(view) => html! { (heading(request, view)) (files::render(request, view)) },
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
                script type="module" src=(asset("/review.js")) {}
            }
            body data-pulse=(request.pulse()) data-pulse-url=(location.home().at("/pulse")) data-following[location.is_following()]
                data-shown=[view.as_ref().ok().map(|view| view.location.href())] data-empty[request.history().pins().is_empty()]
                data-timeline=[request.history().timeline.as_ref().map(|timeline| timeline.id)] {
                (top_bar(request)) (sidebar) main tabindex="-1" { (main) }
                (losses::banner(request))
                a #news href=(Address { q: None, before: None, ..location.home() }.href()) hidden {}
                output #copied {}
                dialog #dialog {}
            }
        }
    })
}

fn top_bar(request: &Request) -> Markup {
    let location = &request.location;
    let start = Address { q: None, before: None, ..location.home() };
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
        @if request.is_gone() { span #gone.badge.loss title=(text::path(request.root())) { "deleted" } }
            form role="search" action="/" {
            (kept)
            input #filter type="search" name="q" value=[&location.q] placeholder="Search paths, prompts and changes" aria-label="Search";
        }
        button #comments hidden {}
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

fn projects(request: &Request, start: &Address) -> Markup {
    html! {
        @for (id, about) in projects::directories(&request.site.project.dirs) {
        a href=(Address { timeline: Some(id), ..start.clone() }.href()) {
            (text::path(&about.project)) " "
            @if about.fetched.is_some() { span.badge { "from " (text::printable(&about.host)) } }
            @else if !about.exists() { span.badge.loss { "deleted" } }
        }
    } }
}

fn heading(request: &Request, view: &View) -> Markup {
    let at = &view.location;
    let pinned = Address { upto: Some(request.upto()), ..at.clone() };
    let step = view.steps.first().filter(|_| at.step.is_some());
    let is_seen = view.steps.first().is_some_and(|newest| request.seen.has_step(newest));
    let in_git =
        view.steps.iter().take(MAX_DROPPED).flat_map(|step| request.history().dropped_by(step).unwrap_or_default());
    let dropped: Vec<_> = in_git.take(MAX_DROPPED).collect();
    let choice = |name: &str, target: Address| {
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
        @if let Some(loss) = step.and_then(|step| losses::of_step(request, step)) { (losses::report(request, loss)) }
        div.tools {
            @if at.step.is_none() && !view.steps.is_empty() {
                label.button { input #seen type="checkbox" checked[is_seen] data-see=(pinned.doing(Action::See).at("/mark")) data-unsee=(pinned.doing(Action::Unsee).at("/mark")); " Seen" }
            }
            @if let Some(noun) = view.undoable {
                button data-preview=(pinned.doing(Action::Undo).at("/preview")) { "Undo this " (noun) "…" }
            }
            @for (label, command) in &view.commands { button data-copy=(command) title=(command) { (label) } }
            @for (label, target) in &view.links { a.button href=(target.href()) { (label) } }
            @if !view.items.is_empty() {
                span.switches {
                    span.switch.layout {
                        (choice("Split", Address { layout: None, ..at.clone() }))
                        (choice("Unified", Address { layout: Some(Layout::Unified), ..at.clone() }))
                    }
                    span.switch {
                        (choice("Compact", Address { context: None, ..at.clone() }))
                        (choice("Full", Address { context: Some(Context::Full), ..at.clone() }))
                    }
                    span.switch {
                        a #spaces aria-current=[at.spaces.map(|_| "true")]
                            href=(Address { spaces: at.spaces.xor(Some(Spaces::Ignore)), ..at.clone() }.href()) { "Hide whitespace" }
                    }
                }
            }
        }
        @if !dropped.is_empty() {
            details.rescued open[step.is_none_or(|step| losses::of_step(request, step).is_none())] {
                summary { "Dropped from git" }
                ul.names {
                    @for item in &dropped {
                        li { span.badge.deleted { @if item.is_staged() { "unstaged" } @else { "dropped" } } code { (item.location()) } }
                    }
                }
            }
        }
    }
}
