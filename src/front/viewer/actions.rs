//! Undoing, recovering and dismissing, each after a preview.

use std::{io, path::PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use maud::html;

use super::{
    address::{Action, name_of, unspell},
    dialog::{Dialog, bounded, confirmation, outcome},
    request::Request,
    view::View,
};
use crate::{
    model::{Location, Oid},
    platform::base::fingerprint,
    service::{
        ops::{Caller, dismiss::Dismiss, put_back, recover::Recover, snapshot},
        types::{History, Hunk, Loss, Options, RefusalReason, StepSet, Steps, WayBack},
    },
};

/// What the request's action would change, and the button that does exactly that.
pub fn preview(request: &Request) -> Result<Dialog> {
    let (location, reply) = (&request.location, carry_out(request, None)?);
    let verb = match location.action {
        Some(Action::Undo) => "Undo",
        Some(Action::Replace) => "Replace",
        _ => "Recover",
    };
    let can_replace = location.action == Some(Action::Recover) && !in_the_way(&reply).is_empty();
    Ok(Dialog {
        body: html! { h2 { @if reply.is_idle() { "This would change nothing" } @else { "This will change" } } (outcome(request, &reply)) },
        buttons: html! {
            @if can_replace { button data-preview=(location.doing(Action::Replace).at("/preview")) { "Replace what is in the way…" } }
            @if !reply.is_idle() { (confirmation(request, reply.fingerprint, verb)) }
        },
    })
}

/// Does what was previewed, and offers to take it back.
pub fn apply(request: &Request, expected: u64) -> Result<Dialog> {
    let reply = carry_out(request, Some(expected))?;
    let heading = match reply.refused.is_empty() && reply.unrecoverable.is_empty() {
        _ if reply.is_idle() => "Nothing was changed",
        true => "Done",
        false => "Done, except for what is named here",
    };
    Ok(Dialog { body: html! { h2 { (heading) } (outcome(request, &reply)) }, buttons: way_back(request, &reply) })
}

pub fn way_back(request: &Request, reply: &put_back::Reply) -> maud::Markup {
    let id = reply.id.filter(|_| reply.written.len() + reply.removed.len() > 0);
    html! { @if let Some(id) = id {
        button data-preview=(request.location.of_step(id).doing(Action::Undo).at("/preview")) { "Take this back…" }
    } }
}

/// Without a fingerprint, it only asks.
pub fn dismiss(request: &Request, expected: Option<u64>) -> Result<Dialog> {
    request.site.looks.forget();
    let step = request.location.step.as_ref();
    let is_meant = |loss: &&Loss| {
        step.map_or(loss.id.is_none(), |step| loss.steps.iter().any(|it| it.id.short() == *step) || loss.has_id(step))
    };
    let loss = request.losses().iter().find(is_meant).context("that loss stands no more")?;
    let paths = Vec::from_iter(loss.listed().into_iter().map(|item| &item.at));
    let names = html! { ul.names { (bounded(paths.iter().map(|path| html! { code { (path) } }), paths.len())) } };
    let Some(expected) = expected else {
        let body = html! { h2 { "This loss will raise no more alarm" } p { "`wipsnap prune` then frees its copies." } (names) };
        return Ok(Dialog { body, buttons: confirmation(request, Some(fingerprint(&paths)), "Dismiss") });
    };
    ensure!(expected == fingerprint(&paths), "that loss has changed since the preview");
    let caller = request.caller()?;
    let record = || {
        anyhow::Ok(snapshot::Request { message: None }.run(&caller)?.id.context("nothing was recorded")?.to_string())
    };
    Dismiss::One(loss.id.map_or_else(record, |id| Ok(id.to_string()))?).run(&caller)?;
    Ok(Dialog { body: html! { h2 { "Done" } (names) }, buttons: html! {} })
}

/// Without a fingerprint, it is a dry run.
fn carry_out(request: &Request, expected: Option<u64>) -> Result<put_back::Reply> {
    let (caller, step) = (request.caller()?, request.location.step.as_deref());
    let on_disk =
        |places: &[Location]| places.iter().map(|at| at.on_disk(request.root())).collect::<io::Result<Vec<_>>>();
    let recover = |id: Option<&str>, places: &[Location], expected: Option<u64>| {
        let words = id.map(PathBuf::from).into_iter().chain(on_disk(places)?).collect();
        Recover { words, dry_run: expected.is_none(), expected, reaches_elsewhere: false }.run(&caller)
    };
    let dry_run = expected.is_none();
    match request.location.action {
        Some(Action::Undo) => undo(request, &caller, expected),
        Some(Action::Recover) => recover(step, &[], expected),
        Some(Action::Replace) => {
            let plain = recover(step, &[], None)?;
            recover(step, &[in_the_way(&plain), plain.written, plain.folders, plain.git].concat(), expected)
        }
        Some(Action::Offer) => {
            let offer =
                request.standing().offered.offers.iter().find(|offer| offer.id.map(Oid::short).as_deref() == step);
            match offer.and_then(|offer| offer.way_back.as_ref()).context("that is offered no more")? {
                WayBack::Recover(id) => recover(Some(&id.to_string()), &[], expected),
                WayBack::RecoverPaths(places) => recover(None, places, expected),
                WayBack::Undo(id, places) => put_back::Undo {
                    paths: on_disk(places)?,
                    dry_run,
                    expected,
                    ..put_back::Undo::of(Steps::One(id.to_string()))
                }
                .run(&caller),
                WayBack::Restore(id, places) => {
                    let options = Options { dry_run, expected, ..Options::default() };
                    let (id, paths) = (format!("{id}^"), on_disk(places)?);
                    put_back::Restore { id, paths, timeline: None, exact: false, staged: false, options }.run(&caller)
                }
            }
        }
        _ => bail!("that is no action"),
    }
}

/// The lost files in whose place there is later work.
fn in_the_way(reply: &put_back::Reply) -> Vec<Location> {
    let refused =
        reply.refused.iter().filter(|it| matches!(it.reason, RefusalReason::Exists | RefusalReason::Conflict));
    refused.map(|it| it.path.clone()).collect()
}

fn undo(request: &Request, caller: &Caller, expected: Option<u64>) -> Result<put_back::Reply> {
    let location = &request.location;
    let steps = match (location.step.clone(), location.turn.clone(), location.session.clone()) {
        (Some(id), ..) => Steps::One(id),
        (_, Some(turn), session) if location.path.is_none() => Steps::Set(StepSet::Turn(turn, session)),
        (_, _, Some(session)) if location.path.is_none() => Steps::Set(StepSet::Session(session)),
        // A part is of the steps that the page shows, whatever has come since.
        _ => Steps::Numbered(View::of(request)?.steps.iter().map(|step| step.sequence).collect()),
    };
    let paths = location.path.iter().chain(&location.former).map(|path| unspell(path).on_disk(request.root()));
    let paths = paths.collect::<io::Result<_>>()?;
    let mut undo = put_back::Undo { paths, dry_run: expected.is_none(), expected, ..put_back::Undo::of(steps) };
    if let Some(line) = location.hunk {
        undo.hunks = Some(vec![hunk_at(line, request, undo.hunks(caller)?)?]);
    }
    undo.run(caller)
}

/// The one of `left` that the page showed at `line`.
fn hunk_at(line: usize, request: &Request, (history, left): (History, Vec<Hunk>)) -> Result<Hunk> {
    let is_meant =
        |hunk: &Hunk| hunk.start() == Some(line) && hunk.change.after.file().map(name_of) == request.location.blob;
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
