//! What is lost: a banner on every page, and a report on the page of its step.

use maud::{Markup, html};

use super::{
    address::{Action, Address},
    request::Request,
};
use crate::{
    model::{Oid, Snapshot},
    platform::base::text,
    service::types::{Loss, LostItem},
};

const MAX_ITEMS: usize = 30;

pub fn banner(request: &Request) -> Markup {
    let losses = request.losses();
    html! {
        aside #losses role="alert" hidden[losses.is_empty()] {
            @if let Some(newest) = losses.first() {
                b { "Lost: " (text::first_and_more(newest.listed().iter().map(|item| &item.at)).unwrap_or_default()) }
                span.cause { @if let Some(call) = &newest.call { (call) ", " } (text::age(newest.time)) }
                @if let Some(id) = newest.id { a href=(request.location.of_step(id.short()).href()) { "What went" } }
                @for (number, id) in losses.iter().skip(1).filter_map(|loss| loss.id).take(5).enumerate() {
                    a href=(request.location.of_step(id.short()).href()) { "Loss " (number + 2) }
                }
                (recovery(request, newest))
            }
        }
    }
}

/// The loss that `step` is part of.
pub fn of_step<'a>(request: &'a Request, step: &Snapshot) -> Option<&'a Loss> {
    request.losses().iter().find(|loss| loss.is_named_by(step.id))
}

pub fn report(request: &Request, loss: &Loss) -> Markup {
    let (unsaved, saved): (Vec<_>, Vec<_>) = loss.listed().into_iter().partition(|item| !item.has_copy());
    let list = |heading: &str, items: &[&LostItem]| {
        html! {
            @if !items.is_empty() {
                h3 { (heading) }
                ul.names {
                    @for item in items.iter().take(MAX_ITEMS) {
                        li {
                            span.badge.deleted { (item.how) }
                            code { (item.at) }
                            @if let Some(why) = item.remark() { (why) }
                        }
                    }
                    @if items.len() > MAX_ITEMS { li { "and " (items.len() - MAX_ITEMS) " more" } }
                }
            }
        }
    };
    html! {
        section.report {
            h2 { "Uncommitted work was lost here" (recovery(request, loss)) }
            (list("Can come back, and later work stays", &saved))
            (list("Cannot come back", &unsaved))
        }
    }
}

fn recovery(request: &Request, loss: &Loss) -> Markup {
    let id = loss.id.map(Oid::short);
    let command = format!("{} recover {}", text::command_in(request.root()), id.as_deref().unwrap_or_default());
    let preview = Address { step: id, ..request.location.home() }.doing(Action::Recover).at("/preview");
    html! {
        @if !loss.has_copies() || request.is_fetched() {}
        @else if request.can_act() { button.primary data-preview=(preview) { "Recover…" } }
        @else { button.primary data-copy=(command.trim_end()) title=(command) { "Copy the command that recovers it" } }
    }
}
