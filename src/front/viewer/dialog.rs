//! What a preview or an action says.

use anyhow::Result;
use bstr::ByteSlice;
use maud::{Markup, html};

use super::{address::Address, paint::visible_part, request::Request};
use crate::{
    platform::base::{error, text},
    service::ops::put_back,
};

const MAX_PATCH_LINES: usize = 600;
const MAX_NAMES: usize = 50;

pub struct Dialog {
    pub body: Markup,
    pub buttons: Markup,
}

pub fn render(request: &Request, dialog: Result<Dialog>) -> Markup {
    let Dialog { body, buttons } = dialog.unwrap_or_else(|cause| Dialog {
        body: html! { h2 { "Nothing was changed" } p.notice { (sentence(request, &error::describe(&cause))) } },
        buttons: html! {},
    });
    html! { div.said { (body) } div.buttons { button data-close { "Close" } (buttons) } }
}

/// The button that does what the request has previewed.
pub fn confirmation(request: &Request, fingerprint: Option<u64>, label: &str) -> Markup {
    let apply = Address { expected: fingerprint, ..request.location.clone() }.at("/apply");
    html! { button.primary autofocus data-apply=(apply) { (label) } }
}

/// Its commands run from any folder.
pub fn sentence(request: &Request, words: &str) -> String {
    text::printable(text::with_commands_in(request.root(), words))
}

/// The first few of `count` items of a list.
pub fn bounded(items: impl Iterator<Item = Markup>, count: usize) -> Markup {
    html! {
        @for item in items.take(MAX_NAMES) { li { (item) } }
        @if count > MAX_NAMES { li { "and " (count - MAX_NAMES) " more" } }
    }
}

pub fn outcome(request: &Request, reply: &put_back::Reply) -> Markup {
    let lists = [
        ("write", "added", &reply.written),
        ("remove", "deleted", &reply.removed),
        ("create", "added", &reply.folders),
        ("create", "added", &reply.git),
        ("not kept", "skipped", &reply.not_kept),
        ("stays", "skipped", &reply.outputs_left),
    ];
    let refused = reply
        .refused
        .iter()
        .map(|it| html! { span.badge.skipped { "stays" } code { (it.path) } (sentence(request, &it.detail)) });
    let lacking =
        reply.unrecoverable.iter().map(|it| html! { span.badge.loss { "no copy" } code { (it.path) } (it.detail) });
    html! {
        ul.names {
            (bounded(refused, reply.refused.len()))
            (bounded(lacking, reply.unrecoverable.len()))
            @for (verb, class, paths) in lists {
                (bounded(paths.iter().map(|path| html! { span.badge.(class) { (verb) } code { (path) } }), paths.len()))
            }
        }
        @for (path, tables) in &reply.tables { p.tables { code { (path) } " " (tables) } }
        (patch(&reply.patch))
    }
}

fn patch(patch: &[u8]) -> Markup {
    let mut in_hunk = false;
    let lines = patch.lines().filter_map(|line| {
        in_hunk = line.starts_with(b"@@") || (in_hunk && !line.starts_with(b"diff --git "));
        let class = match line {
            b"GIT binary patch" if !in_hunk => return Some(("comment", "Its binary content changes.".to_owned())),
            _ if !in_hunk => return line.starts_with(b"diff --git ").then(|| ("heading", new_name_in(line))),
            [b'+', ..] => "added",
            [b'-', ..] => "removed",
            [b'@', ..] => "comment",
            _ => "same",
        };
        Some((class, text::printable_lines(visible_part(line).as_bytes())))
    });
    let lines: Vec<_> = lines.collect();
    html! {
        @if !lines.is_empty() {
            div.patch { @for (class, line) in lines.iter().take(MAX_PATCH_LINES) { div class=(class) { (line) } } }
        }
        @if lines.len() > MAX_PATCH_LINES { p.aside { "and " (lines.len() - MAX_PATCH_LINES) " more lines" } }
    }
}

fn new_name_in(heading: &[u8]) -> String {
    let quoted = heading.rfind(" \"b/").and_then(|start| gix::quote::ansi_c::undo(heading[start + 1..].as_bstr()).ok());
    let name = quoted
        .as_ref()
        .map(|(name, _)| &name[2..])
        .map(|it| it.as_bytes())
        .or(heading.rsplit_once_str(" b/").map(|(_, name)| name));
    text::printable(name.unwrap_or(heading))
}
