//! Going back to just before a prompt, here or in a new worktree.

use anyhow::{Context, Result};
use maud::{Markup, html};

use super::{
    actions::way_back,
    address::{Action, Address},
    dialog::{Dialog, bounded, confirmation, outcome, sentence},
    request::Request,
    view::View,
};
use crate::{
    platform::{
        base::{paths, text},
        sys::bytes,
    },
    service::ops::rewind,
};

/// The buttons on the page of a prompt.
pub fn buttons(request: &Request, view: &View) -> Markup {
    let Some((number, session)) = view.prompt.zip(view.location.session.as_ref()).filter(|_| !request.is_fetched())
    else {
        return html! {};
    };
    let (here, worktree) = (view.pinned.doing(Action::Rewind), free_folder(request, number));
    let command = request.command(&format!("rewind {number} --session {}", text::shell_word(session)));
    let elsewhere = format!("{command} --worktree {}", text::shell_word(&worktree));
    html! { @if request.can_act() {
        button #rewind data-preview=(here.at("/preview")) { "Rewind to here…" }
        button data-preview=(Address { worktree: Some(worktree), ..here }.at("/preview")) { "Rewind into a worktree…" }
    } @else {
        button #rewind data-copy=(command) title=(command) { "Rewind to here: copy the command" }
        button data-copy=(elsewhere) title=(elsewhere) { "Rewind into a worktree: copy the command" }
    } }
}

/// A name beside the project.
fn free_folder(request: &Request, number: usize) -> String {
    let suffixes = (1..)
        .map(|attempt| if attempt == 1 { format!("-before-{number}") } else { format!("-before-{number}-{attempt}") });
    let free =
        suffixes.map(|suffix| paths::with_suffix(request.root(), &suffix)).find(|dir| dir.symlink_metadata().is_err());
    bytes::of_path(&free.unwrap_or_default()).to_string()
}

/// Without a fingerprint, it is a preview.
pub fn rewind(request: &Request, expected: Option<u64>) -> Result<Dialog> {
    let (location, is_preview) = (&request.location, expected.is_none());
    let reply = rewind::Request {
        number: Some(View::of(request)?.prompt.context("that turn has no recorded prompt")?),
        session: location.session.clone(),
        worktree: location.worktree.as_ref().map(|dir| paths::canonical(&request.root().join(dir))),
        takes_files: true,
        takes_conversation: true,
        dry_run: is_preview,
        expected,
    }
    .run(&request.caller()?)?;

    let is_cancelled = reply.files.is_idle() && reply.files.refused.iter().any(|it| it.cancels_all);
    let heading =
        match reply.problems.is_empty() && reply.files.refused.is_empty() && reply.files.unrecoverable.is_empty() {
            _ if is_cancelled => "It cannot go back here".to_owned(),
            _ if is_preview => format!("This goes back to before prompt {}", reply.number),
            true => "Done".to_owned(),
            false => "Done, except for what is named here".to_owned(),
        };
    let body = html! {
        h2 { (heading) }
        @for problem in &reply.problems { p.notice { (sentence(request, problem)) } }
        @if let Some(branch) = &reply.former_branch { p.notice { "These are the files of the branch " (text::printable(branch)) ", and another stays checked out." } }
        @if let Some(command) = reply.conversation.command_from(None) {
            p { @if reply.conversation.session.is_some() { "To go on with the conversation from there:" } @else { "To start afresh:" } }
            p.command { code { (command) } button data-copy=(command) autofocus { "Copy" } }
        } @else if is_preview && reply.problems.is_empty() {
            p { "A new conversation will end before that prompt, and you get the command that resumes it. The original stays as it is." }
        }
        @if let Some(worktree) = &reply.worktree {
            p {
                "The worktree " code { (text::path(&worktree.path)) } @if is_preview { " will have " } @else { " has " }
                (text::count(reply.files.written.len(), "file")) ", on the new branch " code { (worktree.branch) } ". Nothing changes here."
            }
            @if let Some(names) = text::some_and_more(5, worktree.to_install.iter()) { p { "This is left to install or build there: " (names) } }
            @let lacking = reply.files.unrecoverable.iter().map(|it| html! { span.badge.loss { "no copy" } code { (it.path) } (it.detail) });
            ul.names { (bounded(lacking, reply.files.unrecoverable.len())) }
        } @else {
            @if !reply.commits.is_empty() {
                p { "HEAD stays where it is, with these commits made since:" }
                @let commits = reply.commits.iter().map(|it| html! { code { (it.id.short()) } (text::printable(&it.subject)) });
                ul.names { (bounded(commits, reply.commits.len())) }
            }
            (outcome(request, &reply.files))
        }
    };
    let buttons = html! {
        @if !is_preview { (way_back(request, &reply.files)) }
        @else if !is_cancelled { (confirmation(request, reply.files.fingerprint, "Rewind")) }
    };
    Ok(Dialog { body, buttons })
}
