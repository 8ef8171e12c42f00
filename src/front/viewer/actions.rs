//! What the buttons do: undoing and recovering after a preview, and marking as seen.

use std::{io, path::PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use bstr::ByteSlice;
use maud::{Markup, html};

use super::{
    address::{Action, Address, name_of, unspell},
    paint::visible_part,
    request::Request,
    view::View,
};
use crate::{
    platform::base::{error, text},
    service::{
        ops::{Caller, Remarks, Seen, put_back, recover::Recover},
        types::{History, Hunk, StepSet, Steps, Timeline},
    },
};

const MAX_PATCH_LINES: usize = 600;
const MAX_NAMES: usize = 50;

/// What the request's action would change, and the button that does exactly that.
pub fn preview(request: &Request) -> Markup {
    let verb = if request.location.action == Some(Action::Recover) { "Recover" } else { "Undo" };
    in_dialog(carry_out(request, None).map(|reply| {
        let apply = Address { expected: reply.fingerprint, ..request.location.clone() }.at("/apply");
        let has_changes = changed_count(&reply) > 0;
        let body = html! {
            h2 { @if has_changes { "This will change" } @else { "This would change nothing" } }
            (outcome(&reply))
            (patch(&reply.patch))
        };
        (body, html! { @if has_changes { button.primary data-apply=(apply) { (verb) } } })
    }))
}

/// Does what was previewed, and offers to take it back.
pub fn apply(request: &Request) -> Markup {
    let expected = request.location.expected.ok_or_else(|| anyhow!("nothing is changed without a preview"));
    in_dialog(expected.and_then(|expected| carry_out(request, Some(expected))).map(|reply| {
        let way_back = reply.id.filter(|_| changed_count(&reply) > reply.git.len());
        let way_back = way_back.map(|id| request.location.of_step(id).doing(Action::Undo).at("/preview"));
        let body =
            html! { h2 { @if changed_count(&reply) > 0 { "Done" } @else { "Nothing was changed" } } (outcome(&reply)) };
        (body, html! { @if let Some(url) = way_back { button data-preview=(url) { "Take this back…" } } })
    }))
}

/// Marks the request's file, or else its turns.
pub fn mark(request: &Request) -> Result<()> {
    let (view, mut seen) = (View::of(request)?, Seen::of(request.history()));
    let is_seen = request.location.action == Some(Action::See);
    match request.location.path {
        Some(_) => seen.mark_change(&view.item(&request.location)?.1.change, is_seen),
        None => seen.mark_steps(&Vec::from_iter(&view.steps), is_seen),
    }
    seen.save(request.history())
}

/// Without a fingerprint, it is a dry run.
fn carry_out(request: &Request, expected: Option<u64>) -> Result<put_back::Reply> {
    let (location, dry_run) = (&request.location, expected.is_none());
    let caller = Caller {
        dirs: request.site.project.dirs.clone(),
        dir: request.root().to_owned(),
        audience: Box::new(Remarks::default()),
    };
    let id_of = |timeline: Option<&Timeline>| timeline.map(|timeline| timeline.id);
    let is_its_timeline =
        id_of(caller.project().find_timeline()?.as_ref()) == id_of(request.history().timeline.as_ref());
    ensure!(is_its_timeline, "another directory is at this timeline's path now");
    if location.action == Some(Action::Recover) {
        return Recover {
            words: location.step.iter().map(PathBuf::from).collect(),
            dry_run,
            expected,
            reaches_elsewhere: false,
        }
        .run(&caller);
    }
    let steps = match (location.step.clone(), location.turn.clone(), location.session.clone()) {
        (Some(id), ..) => Steps::One(id),
        (_, Some(turn), session) => Steps::Set(StepSet::Turn(turn, session)),
        (_, _, session) => Steps::Set(StepSet::Session(session.context("that is no step, turn or session")?)),
    };
    let paths = location
        .path
        .iter()
        .chain(&location.former)
        .map(|path| unspell(path).on_disk(request.root()))
        .collect::<io::Result<_>>()?;
    let mut undo = put_back::Undo { paths, dry_run, expected, ..put_back::Undo::of(steps) };
    if let Some(line) = location.hunk {
        undo.hunks = Some(vec![hunk_at(line, request, undo.hunks(&caller)?)?]);
    }
    undo.run(&caller)
}

/// The one of `left` that the page showed at `line`.
fn hunk_at(line: usize, request: &Request, (history, left): (History, Vec<Hunk>)) -> Result<Hunk> {
    let is_meant = |hunk: &Hunk| {
        let blob = hunk.change.after.file().map(name_of);
        hunk.edits[0].new.start == line && blob == request.location.blob
    };
    let mut left: Vec<_> = left.iter().flat_map(Hunk::split).collect();
    if let Some(position) = left.iter().position(is_meant) {
        return Ok(left.swap_remove(position));
    }
    // Where another's edits came in between, the page shows a version that never was, so its text has to tell.
    let (view, contents) = (View::of(request)?, &request.history().contents);
    let shown =
        Hunk::all_in(&view.item(&request.location)?.1.change, contents)?.iter().flat_map(Hunk::split).find(is_meant);
    let text = shown.map(|hunk| hunk.text(contents)).transpose()?;
    left.retain(|hunk| hunk.text(&history.contents).is_ok_and(|it| Some(it) == text));
    let only = <[Hunk; 1]>::try_from(left).ok().map(|[hunk]| hunk);
    only.context("that hunk has been undone already, or can be undone only in its own call")
}

fn changed_count(reply: &put_back::Reply) -> usize {
    reply.written.len() + reply.removed.len() + reply.git.len()
}

fn in_dialog(parts: Result<(Markup, Markup)>) -> Markup {
    let refusal = |cause| {
        (html! { h2 { "Nothing was changed" } p.notice { (text::printable(error::describe(&cause))) } }, html! {})
    };
    let (body, buttons) = parts.unwrap_or_else(refusal);
    html! { div.said { (body) } div.buttons { button data-close { "Close" } (buttons) } }
}

fn outcome(reply: &put_back::Reply) -> Markup {
    let lists =
        [("write", "added", &reply.written), ("remove", "deleted", &reply.removed), ("create", "added", &reply.git)];
    html! {
        ul.names {
            @for (verb, class, paths) in lists {
                @for path in paths.iter().take(MAX_NAMES) { li { span.badge.(class) { (verb) } code { (path) } } }
                @if paths.len() > MAX_NAMES { li { "and " (paths.len() - MAX_NAMES) " more" } }
            }
            @for it in reply.refused.iter().take(MAX_NAMES) { li { span.badge.skipped { "stays" } code { (it.path) } (text::printable(&it.detail)) } }
            @for it in reply.unrecoverable.iter().take(MAX_NAMES) { li { span.badge.loss { "no copy" } code { (it.path) } (it.detail) } }
        }
    }
}

fn patch(patch: &[u8]) -> Markup {
    let mut in_hunk = false;
    let lines = patch.lines().filter_map(|line| {
        in_hunk = line.starts_with(b"@@") || (in_hunk && !line.starts_with(b"diff --git "));
        match line {
            _ if !in_hunk => line
                .starts_with(b"diff --git ")
                .then(|| ("heading", line.rsplit_once_str(" b/").map_or(line, |(_, name)| name))),
            [b'+', ..] => Some(("added", line)),
            [b'-', ..] => Some(("removed", line)),
            [b'@', ..] => Some(("comment", line)),
            _ => Some(("same", line)),
        }
    });
    let lines: Vec<_> = lines.collect();
    html! {
        @if !lines.is_empty() {
            div.patch { @for (class, line) in lines.iter().take(MAX_PATCH_LINES) { div class=(class) { (text::printable_lines(visible_part(line).as_bytes())) } } }
        }
        @if lines.len() > MAX_PATCH_LINES { p.aside { "and " (lines.len() - MAX_PATCH_LINES) " more lines" } }
    }
}
