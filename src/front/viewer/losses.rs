//! What is lost or offered: a banner on every page, a report on the page of its step, and a page of all.

use maud::{Markup, html};

use super::{
    address::{Action, Address},
    dialog::bounded,
    request::Request,
    view::View,
};
use crate::{
    model::Oid,
    platform::base::text,
    service::{
        ops::{LossElsewhere, OfferedStep},
        types::{Loss, LostItem},
    },
};

pub fn banner(request: &Request) -> Markup {
    let (standing, all) = (request.standing(), request.location.of_losses());
    let count = standing.losses.len() + standing.elsewhere.len();
    let first_of = |loss: &Loss| text::first_and_more(loss.listed().iter().map(|item| &item.at)).unwrap_or_default();
    let is_of_restore = |offer: &&OfferedStep| {
        let newest = request.now().history().newest();
        newest.is_some_and(|step| Some(step.id) == offer.id && step.restoration().is_some())
    };
    let content = if let Some(newest) = standing.losses.first() {
        html! {
            b { "Lost: " (first_of(newest)) }
            span.cause { (cause_of(newest)) }
            a href=(newest.id.map_or(all.clone(), |id| all.of_step(id.short())).href()) { "What went" }
            @if count > 1 { a href=(all.href()) { "All " (count) " losses" } }
            (recovery(request, newest))
        }
    } else if let Some(LossElsewhere { project, loss, .. }) = standing.elsewhere.first() {
        html! { b { "Lost: " (first_of(loss)) } span.cause { "in " (text::path(&project.root)) } a href=(all.href()) { "What went" } }
    } else if let Some(offer) = standing.offered.offers.iter().find(is_of_restore) {
        let names = text::first_and_more(offer.files.iter().map(|file| &file.path)).unwrap_or_default();
        html! { b { "Missing again: " (names) } a href=(all.href()) { "What went" } (taking_up(request, offer)) }
    } else if let Some(failure) = &standing.failure {
        html! { b { "What is lost cannot be told" } span title=(failure) { (text::one_line(failure, 160)) } }
    } else {
        html! {}
    };
    let is_hidden = content.0.is_empty() || request.location.lost.is_some();
    html! { aside #losses role="alert" hidden[is_hidden] { (content) } }
}

/// The loss that the view's step is part of.
pub fn of_view<'a>(request: &'a Request, view: &View) -> Option<&'a Loss> {
    let step = view.steps.first().filter(|_| view.location.step.is_some())?;
    request.losses().iter().find(|loss| loss.is_named_by(step.id))
}

pub fn on_page_of(request: &Request, view: &View) -> Markup {
    match of_view(request, view) {
        _ if view.location.lost.is_some() => everything(request),
        Some(loss) => report(
            &html! { "Uncommitted work was lost here" @if loss.began_earlier { ", in more than one step" } (recovery(request, loss)) (dismissal(request, loss)) },
            loss,
        ),
        None => html! {},
    }
}

fn everything(request: &Request) -> Markup {
    let standing = request.standing();
    let step_link = |id: Option<Oid>, words: Markup| {
        html! { @match id {
            Some(id) => a href=(request.location.of_step(id.short()).href()) { (words) },
            None => span { (words) },
        } }
    };
    html! {
        @if let Some(failure) = &standing.failure { p.notice { "What is lost cannot be told: " (text::printable(failure)) } }
        @else if standing.losses.is_empty() && standing.elsewhere.is_empty() { p { "No loss stands." } }
        @for loss in &standing.losses {
            (report(&html! { (step_link(loss.id, cause_of(loss))) (recovery(request, loss)) (dismissal(request, loss)) }, loss))
        }
        @for LossElsewhere { project, loss, .. } in &standing.elsewhere {
            @let timeline = project.find_timeline().ok().flatten().map(|it| it.id);
            (report(&html! { a href=(Address { timeline, ..request.location.of_losses() }.href()) { "In " (text::path(&project.root)) } }, loss))
        }
        @if !standing.offered.offers.is_empty() { p { "These steps deleted or replaced what has not come back:" } }
        @for offer in &standing.offered.offers {
            section.report.offer {
                @let cause = if offer.id.is_some() { html! { (offer.subject) ", " (text::age(offer.time)) } } else { html! { "Since the last snapshot" } };
                h2 { (step_link(offer.id, cause)) (taking_up(request, offer)) }
                ul.names { (bounded(offer.files.iter().map(|file| html! {
                    span.badge.deleted { (file.how) } code { (file.path) } @if let Some(why) = file.detail { "No copy: " (why) }
                }), offer.file_count)) }
                @if offer.replaces_later_work { p.aside { "This also takes back what has been done there since." } }
            }
        }
        @if let Some(unseen) = &standing.offered.unseen { p.aside { (unseen) } }
    }
}

fn cause_of(loss: &Loss) -> Markup {
    html! { @match (loss.cause(), loss.id) {
        (None, None) => "since the last snapshot",
        (Some(call), None) => { (call) ", and since the last snapshot" },
        (Some(call), _) => { (call) ", " (text::age(loss.time)) },
        (None, _) => (text::age(loss.time)),
    } }
}

fn report(heading: &Markup, loss: &Loss) -> Markup {
    let (unsaved, saved): (Vec<_>, Vec<_>) = loss.listed().into_iter().partition(|item| !item.has_copy());
    let line = |item: &&LostItem| html! { span.badge.deleted { (item.how) } code { (item.at) } @if let Some(why) = item.remark() { (why) } };
    html! {
        section.report {
            h2 { (heading) }
            @for (heading, items) in [("Can come back, and later work stays", saved), ("Cannot come back", unsaved)] {
                @if !items.is_empty() { h3 { (heading) } ul.names { (bounded(items.iter().map(line), items.len())) } }
            }
        }
    }
}

fn recovery(request: &Request, loss: &Loss) -> Markup {
    let command = request.command(&format!("recover {}", loss.id.map(Oid::short).unwrap_or_default()));
    let labels = ["Recover…", "Copy the command that recovers it"];
    html! { @if loss.has_copies() { (button(request, Action::Recover, loss.id, &command, labels)) } }
}

fn dismissal(request: &Request, loss: &Loss) -> Markup {
    let dismiss = request.command(&format!("lost --dismiss {}", loss.id.map_or("latest".to_owned(), Oid::short)));
    let command = if loss.id.is_some() { dismiss } else { format!("{} && {dismiss}", request.command("snapshot")) };
    button(request, Action::Dismiss, loss.id, &command, ["It was meant…", "Copy the command that dismisses it"])
}

fn taking_up(request: &Request, offer: &OfferedStep) -> Markup {
    let labels = ["Bring it back…", "Copy the command that brings it back"];
    html! { @if let Some(command) = &offer.command { (button(request, Action::Offer, offer.id, command, labels)) } }
}

/// It previews `action`, or else copies `command`.
fn button(request: &Request, action: Action, step: Option<Oid>, command: &str, [does, copies]: [&str; 2]) -> Markup {
    let preview = Address { step: step.map(Oid::short), ..request.location.start() }.doing(action).at("/preview");
    let is_primary = action != Action::Dismiss;
    html! {
        @if request.can_act() { button.primary[is_primary] data-preview=(preview) { (does) } }
        @else if !request.is_fetched() { button.primary[is_primary] data-copy=(command) title=(command) { (copies) } }
    }
}
