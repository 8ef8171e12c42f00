//! The top of a view: what it is, and what can be done with it.

use maud::{Markup, html};

use super::{
    address::{Action, Address, Context, Layout, Spaces},
    dialog::bounded,
    losses, paint,
    request::Request,
    rewinding, search,
    view::{Undoable, View},
};
use crate::platform::base::text;

/// Of a longer turn, only the newest steps are asked what git dropped.
const MAX_ASKED_STEPS: usize = 100;

/// `report` is what is lost there.
pub fn render(request: &Request, view: &View, report: &Markup) -> Markup {
    let (at, title) = (&view.location, text::printable(&view.title));
    let steps = view.steps.iter().take(MAX_ASKED_STEPS);
    let dropped = Vec::from_iter(steps.flat_map(|step| request.history().dropped_by(step).unwrap_or_default()));
    html! {
        h1 {
            @if !view.label.is_empty() { span.badge.reconstructed[at.rebuilt.is_some()] { (text::printable(&view.label)) } " " }
            (paint::line(&title, &Vec::new(), &[], &search::hits_in(at.filter().as_deref(), &title)))
            @if view.undoable.is_some() { span.badge.if-undone {} }
        }
        dl.facts { @for fact in &view.facts { div {
            dt { (fact.name) }
            dd title=(fact.value) { @if let Some(link) = &fact.link { a href=(link.href()) { (fact.value) } } @else { (fact.value) } }
        } } }
        @if let Some(notice) = view.notice { p.notice { (notice) } }
        (report)
        div.tools {
            @if view.is_of_turns() {
                label.button {
                    input #seen type="checkbox" data-see=(view.pinned.doing(Action::See).at("/mark")) data-unsee=(view.pinned.doing(Action::Unsee).at("/mark"));
                    " Seen"
                }
            }
            (undoing(request, view))
            (rewinding::buttons(request, view))
            (restoring(request, view))
            @for (label, target) in &view.links { a.button href=(target.href()) { (label) } }
            @if !view.items.is_empty() && at.blame.is_none() { (switches(at)) }
        }
        @if !dropped.is_empty() {
            details.rescued open[losses::of_view(request, view).is_none()] {
                summary { "Dropped from git" }
                @let items = dropped.iter().map(|item| html! {
                    span.badge.deleted { @if item.is_staged() { "unstaged" } @else if item.has_changed_settings() { "modified" } @else { "dropped" } } code { (item.location()) }
                });
                ul.names { (bounded(items, dropped.len())) }
            }
        }
    }
}

fn undoing(request: &Request, view: &View) -> Markup {
    html! { @match &view.undoable {
        Some(Undoable { noun, .. }) if request.can_act() => {
            button.undo data-preview=(view.pinned.doing(Action::Undo).at("/preview")) { "Undo this " (noun) "…" }
        }
        Some(Undoable { noun, arguments: Some(arguments) }) if !request.is_fetched() => {
            @let command = request.command(&format!("undo {arguments}"));
            button.undo data-copy=(command) title=(command) { "Copy the command that undoes this " (noun) }
        }
        _ => {}
    } }
}

fn restoring(request: &Request, view: &View) -> Markup {
    let Some(step) = view.steps.first().filter(|_| view.location.step.is_some()) else { return html! {} };
    let id = step.id.short();
    let (label, command) = match losses::of_view(request, view) {
        _ if request.is_fetched() => (
            "Copy the command that writes its files out",
            format!("wipsnap restore {id} --timeline {} --to rescued", step.origin.timeline),
        ),
        Some(_) => return html! {},
        None => ("Copy the command that puts all files back to here", request.command(&format!("restore {id}"))),
    };
    html! { button data-copy=(command) title=(command) { (label) } }
}

fn switches(at: &Address) -> Markup {
    let choice = |name: &str, target: Address| {
        html! { a id=(name.to_lowercase()) href=(target.href()) aria-current=[(target == *at).then_some("true")] { (name) } }
    };
    html! { span.switches {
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
    } }
}
