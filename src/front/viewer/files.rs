//! A view's changed files: the tree, and one section for each.

use anyhow::Result;
use maud::{Markup, html};

use super::{
    address::{Action, Address, PAGE_FILES, name_of, spell},
    paint,
    request::Request,
    rows::Table,
    search,
    view::{Item, View},
};
use crate::{
    model::{ChangeKind, Content, is_binary},
    platform::base::{error, text},
    service::types::Stat,
};

/// A file with more bytes on its two sides is fetched after the page.
const QUICK_BYTES: u64 = 256 << 10;
const CONCURRENT: &str = "Changed while this call ran, but not by it: by another call, a person or a background job. \
                          Undoing the call leaves it alone.";

const SHARED: &str = "Some of this may be someone else's, which cannot be told apart.";

pub fn render(request: &Request, view: &View) -> Markup {
    let (page, items) = (view.page(), Vec::from_iter(view.items_on_page()));
    let databases =
        html! { @for database in &view.databases { p.tables { code { (database.path) } " " (database.tables) } } };
    if items.is_empty() {
        let is_undone = view.is_of_turns() && !request.history().undos_of(&Vec::from_iter(&view.steps)).is_empty();
        let nothing =
            if is_undone { "Its changes had been undone when this page was opened." } else { "No file changed." };
        return html! { (databases) @if !view.label.is_empty() && view.databases.is_empty() { p.aside { (nothing) } } };
    }
    let turn_to = |page| Address { page: Some(page), ..view.location.clone() }.href();
    let pager = html! { p.pager {
        @if view.items.len() <= PAGE_FILES { @if items.len() < view.unfiltered { (items.len()) " of " }
                (text::count(view.unfiltered, if items[0].1.caption.is_some() { "change" } else { "file" })) } @else {
            (items[0].0 + 1) "–" (items[0].0 + items.len()) " of " (view.items.len())
            @if page > 1 { a rel="prev" href=(turn_to(page - 1)) { "Previous" } }
            @if page * PAGE_FILES < view.items.len() { a rel="next" href=(turn_to(page + 1)) { "Next" } }
        }
    } };
    html! { div.files {
        aside.tree { (pager) (tree(request, &items)) }
        div.sections {
            @if items.iter().any(|(_, item)| item.change.is_concurrent()) { p.aside { (dot()) " " (CONCURRENT) } }
            p.aside.hint { "Click a line's number to comment on it." span.keys { " " kbd { "]" } "goes to the next change, and " kbd { "?" } "lists the keys." } }
            (databases)
                @for (number, item) in &items { (section(request, view, *number, item)) }
            @if view.items.len() > PAGE_FILES { (pager) }
        }
    } }
}

/// One file's section, or with `start` some of its rows.
pub fn fragment(request: &Request, view: &View) -> Result<Markup> {
    let (Address { start, end, .. }, (number, item)) = (&request.location, view.item(&request.location)?);
    let Some(start) = *start else { return Ok(section(request, view, number, item)) };
    let sides = request.review.sides(&item.change)?;
    Ok(Table::new(request, item, &sides, view.place_of(number, item), can_undo(request, view)).rows(start, *end))
}

/// The media type of a picture that cannot hold a script. SVG can, so it is shown as text.
pub fn image_type(content: &[u8]) -> Option<&'static str> {
    match content {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

pub fn line_counts(stat: Stat) -> Markup {
    html! { span.counts { @if stat.binary { "binary" } @else { ins { "+" (stat.added) } " " del { "−" (stat.removed) } } } }
}

fn tree(request: &Request, items: &[(usize, &Item)]) -> Markup {
    let folder = |item: &Item| item.change.at.parents().next_back();
    let mut sorted = items.to_vec();
    // The changes of several steps stay in the order of time.
    sorted.sort_by_key(|(_, item)| item.caption.is_none().then(|| (folder(item), item.change.at.name())));
    html! { @for in_folder in sorted.chunk_by(|a, b| folder(a.1) == folder(b.1)) {
        @let name = folder(in_folder[0].1);
        @if let Some(name) = &name { p.folder { (name) "/" } }
        @for (number, Item { change, caption, .. }) in in_folder {
            @let title = caption.as_ref().map_or_else(|| text::printable(&change.at), |(step, _)| step.clone());
            a.nested[name.is_some()] href={ "#file-" (number) } title=(title) {
                span.status.(change.kind().name()) { (change.kind().name()[..1].to_uppercase()) }
                span.name { (text::printable(change.at.name())) }
                @if change.is_concurrent() { (dot()) }
                // The script copies in the counts of a large file when its section arrives.
                span data-counts-of={ "file-" (number) } {
                    @if request.review.size(change) <= QUICK_BYTES && request.review.why_withheld(change).is_none() {
                        @if let Ok(stat) = request.review.stat(change) { (line_counts(stat)) }
                    }
                }
            }
        }
    } }
}

fn section(request: &Request, view: &View, number: usize, item: &Item) -> Markup {
    let change = &item.change;
    let place = view.place_of(number, item);
    let is_put_off = request.is_out_of_time() || (request.is_hurried && request.review.size(change) > QUICK_BYTES);
    let body = if is_put_off {
        Ok((None, html! { p.aside.waiting { "Loading…" } }))
    } else {
        body(request, view, item, &place)
    };
    let (stat, body) = body.unwrap_or_else(|error| (None, html! { p.notice { (error::describe(&error)) } }));
    // Time that ran out half way has left it without some of its colours.
    let load = (is_put_off || request.is_out_of_time()).then(|| place.at("/file"));
    let history = Address { history: Some(spell(&change.at)), before: None, ..view.location.home() };
    let blame = Address { blame: Some(spell(&change.at)), ..view.location.home() };
    let undo = Address { former: change.from.as_ref().map(spell), ..place.doing(Action::Undo) };
    let (sought, name) = (view.location.filter(), text::printable(&change.at));
    let has_hit = sought.as_ref().is_some_and(|text| search::is_in_lines(text, change, &request.review));
    html! { section.file id={ "file-" (number) } data-load=[load] data-path=(change.at) data-comment=(place.at("/comment")) data-has-hit[has_hit] {
        h2 {
            span.path {
                @if let Some(old) = &change.from { (text::printable(old)) " → " }
                (paint::line(&name, &Vec::new(), &[], &search::hits_in(sought.as_deref(), &name)))
            }
            span.badge.if-undone { "undone" }
            @if change.is_concurrent() { (dot()) }
            @if change.kind() != ChangeKind::Modified { span.badge.(change.kind().name()) { (change.kind().name()) } }
            @if let Some(remark) = change.remark() { span.badge { (remark) } }
            @if change.is_shared() { span.badge.shared title=(SHARED) { "shared" } }
                @if item.is_excerpt { span.badge { "excerpt" } }
            @if let Some(stat) = stat { (line_counts(stat)) }
            span.links {
                    @if let Some((caption, target)) = &item.caption { a href=(target.href()) { (caption) } } @else {
                        a href=(history.href()) { "History" }
                        @if change.after.file().is_some() { a href=(blame.href()) { "Blame" } }
                        @if can_undo(request, view) && !change.is_concurrent() { button.undo data-preview=(undo.at("/preview")) { "Undo file…" } }
                        label {
                            input.seen type="checkbox"
                                data-see=(place.doing(Action::See).at("/mark")) data-unsee=(place.doing(Action::Unsee).at("/mark"));
                            " Seen"
                        }
                    }
                }
        }
        @if let Some(tables) = &item.tables { p.tables { (tables) } }
        (body)
    } }
}

fn body(request: &Request, view: &View, item: &Item, place: &Address) -> Result<(Option<Stat>, Markup)> {
    let change = &item.change;
    if let Some(why) = request.review.why_withheld(change) {
        return Ok((None, html! { p.aside { "Its content is not shown: " (why) "." } }));
    }
    let sides = request.review.sides(change)?;
    let side = |name: &str, side: &Content, content: &[u8]| {
        html! { @if let Some(version) = side.file() { figure.(name) {
            @if image_type(content).is_some() {
                img src=(Address { blob: Some(name_of(version)), ..place.clone() }.at("/image")) alt=(name);
            }
            figcaption { (name) ": " @if image_type(content).is_none() { "binary, " } (text::size(content.len() as u64)) }
        } } }
    };
    let body = match &sides {
        [before, after] if before == after => {
            html! { p.aside { @if after.is_empty() { "The file is empty." } @else { "The content is the same." } } }
        }
        [before, after] if is_binary(before) || is_binary(after) => {
            html! { div.pictures { (side("before", &change.before, before)) (side("after", &change.after, after)) } }
        }
        _ => Table::new(request, item, &sides, place.clone(), can_undo(request, view)).whole(),
    };
    Ok((Some(request.review.stat(change)?), body))
}

fn can_undo(request: &Request, view: &View) -> bool {
    request.can_act() && view.undoable.is_some()
}

fn dot() -> Markup {
    html! { span.concurrent role="img" aria-label="concurrent" title=(CONCURRENT) {} }
}
