//! Saying what a restore, an undo or a recovery did, and what it left.

use std::path::Path;

use anyhow::Result;

use super::{
    Done,
    context::Context,
    lost::warn_of_unjudged,
    offers::print_offers,
    output::{DIM, GREEN, RED, YELLOW, note, paint, prompt_line, say, warn},
};
use crate::{
    model::Snapshot,
    platform::base::text,
    service::{
        ops::put_back::{self, Refused},
        types::{Conclusion, RefusalReason},
    },
};

/// Longer lists of files are cut short, except in a dry run.
const MAX_LISTED: usize = 20;

pub fn report(context: &Context, reply: &put_back::Reply, dry_run: bool, to: Option<&Path>) -> Result<Done> {
    context.print(reply, || {
        for part in std::iter::once(reply).chain(&reply.elsewhere) {
            let is_own = context.caller.dir.starts_with(&part.project.root);
            if !is_own {
                say!("In {}:", text::path(&part.project.root));
            }
            print_turns(&part.conclusion)?;
            print_files(part, dry_run, to, &context.command(&part.project))?;
            print_offers(context, &part.offered, &part.project)?;
        }
        Ok(())
    })?;
    let incomplete = std::iter::once(reply).chain(&reply.elsewhere).filter(|part| warn_of_what_stayed(context, part));
    Ok(Done::unless(incomplete.count() > 0))
}

/// Says whether anything that was asked for is still missing.
pub fn warn_of_what_stayed(context: &Context, reply: &put_back::Reply) -> bool {
    let command = context.command(&reply.project);
    reply.tables.iter().for_each(|(path, tables)| note(&format!("{path}  {tables}")));
    for Refused { path, reason, detail, .. } in &reply.refused {
        let detail = context.pasteable_for(&reply.project, detail);
        warn(&match reason {
            RefusalReason::Incomplete => format!("{path} is back, but {detail}"),
            _ => format!("{path} was left as it is ({reason}): {detail}"),
        });
    }
    let Conclusion { unrecoverable, left_out, other_losses, unjudged_steps, .. } = &reply.conclusion;
    for (all, fate) in [(unrecoverable, "cannot be brought back"), (left_out, "is left out")] {
        for it in all.iter().take(MAX_LISTED) {
            let which = if reply.written.contains(&it.at) { "another version of " } else { "" };
            warn(&format!("{which}{} {fate}: {}", it.at, it.why.explanation()));
        }
        if all.len() > MAX_LISTED {
            warn(&format!("the same goes for {} more", all.len() - MAX_LISTED));
        }
    }
    for loss in other_losses.iter().take(3) {
        let (age, files) = (text::age(loss.time), text::count(loss.count(), "file"));
        let id = loss.id.map(|id| format!(" {}", id.short())).unwrap_or_default();
        note(&format!("another loss{id}, {age}, is still missing {files}; `{command} recover{id}` takes that one"));
    }
    for (path, id) in &reply.conclusion.last_restores {
        let (start, before) = (text::command_in(&reply.project.root), text::shell_word(id.short() + "^"));
        let way_back = format!("{start} restore {before} {}", text::path_argument(path));
        note(&format!("an earlier undo or restore took away a version of {path}; `{way_back}` gives it"));
    }
    let (partly_kept, not_kept): (Vec<_>, Vec<_>) =
        reply.not_kept.iter().partition(|folder| reply.written.iter().any(|file| file.is_within(folder)));
    if let Some(names) = text::some_and_more(5, not_kept.into_iter()) {
        note(&format!("wipsnap does not normally keep {names}, which went too"));
    }
    if let Some(names) = text::some_and_more(5, partly_kept.into_iter()) {
        note(&format!("wipsnap keeps only what a call names in {names}, so other files may be missing there"));
    }
    if let Some(names) = text::some_and_more(5, reply.outputs_left.iter()) {
        note(&format!("likely outputs stay as they are unless they are named: {names}"));
    }
    for (path, opener) in &reply.conclusion.stranded {
        warn(&format!("{opener} still has the deleted {path} open, and sees this one only once it is started again"));
    }
    reply.conflicts.iter().for_each(|path| warn(&format!("{path} has conflict markers; keep the side that you want")));
    warn_of_unjudged(*unjudged_steps, &command);
    !reply.refused.is_empty() || !reply.conflicts.is_empty() || !unrecoverable.is_empty()
}

fn print_turns(Conclusion { turns, .. }: &Conclusion) -> Result<()> {
    for (number, author) in turns.iter().take(MAX_LISTED) {
        say!("{}", prompt_line(*number, author.prompt.as_deref(), usize::MAX));
    }
    Ok(())
}

/// Whose step it is, as the end of a sentence.
fn maker_of(step: &Snapshot) -> String {
    match step.author() {
        Some(author) => format!(" That was {}'s step.", text::printable(&author.agent)),
        None if step.is_by_hand() => " That was an edit of yours or of a program's, and no agent's call.".to_owned(),
        None => String::new(),
    }
}

pub fn print_files(report: &put_back::Reply, dry_run: bool, to: Option<&Path>, command: &str) -> Result<()> {
    let lists = [
        (&report.trashed, YELLOW, "would trash ", "trashed"),
        (&report.removed, RED, "would remove", "removed"),
        (&report.written, GREEN, "would write ", "wrote  "),
        (&report.folders, GREEN, "would create", "created"),
        (&report.git, GREEN, "would revive", "revived"),
        (&report.staged, GREEN, "would stage ", "staged "),
    ];
    for (paths, style, intent, deed) in lists {
        let verb = if dry_run { intent } else { deed };
        let shown = if dry_run { paths.len() } else { paths.len().min(MAX_LISTED) };
        for path in &paths[..shown] {
            say!("{} {}", paint(style, verb), text::printable(path));
        }
        if shown < paths.len() {
            say!("{}", paint(DIM, format_args!("        and {} more", paths.len() - shown)));
        }
    }
    let conclusion = &report.conclusion;
    let source = conclusion
        .source
        .as_ref()
        .map(|source| format!("{} ({}, {})", paint(YELLOW, source.id.short()), source.subject, text::age(source.time)));
    let files = report.written.len() + report.removed.len();
    let parts = [
        (files, "file", ""),
        (report.folders.len(), "empty folder", ""),
        (report.git.len(), "part", " of the repository"),
        (report.staged.len(), "path", " in git's index"),
    ];
    let parts: Vec<_> =
        parts.iter().filter(|part| part.0 > 0).map(|(count, noun, rest)| text::count(*count, noun) + rest).collect();
    let (changed, is_idle) = (parts.join(" and "), parts.is_empty());
    let undid = if conclusion.is_partial { "Undid part of" } else { "Undid" };
    let place = to.map(|to| format!(" into {}", text::path(to))).unwrap_or_default();
    match source {
        _ if is_idle && !report.refused.is_empty() => {
            say!("Nothing was changed.")
        }
        _ if is_idle && !conclusion.unrecoverable.is_empty() => {
            say!("Nothing could be brought back.")
        }
        None if is_idle && conclusion.unjudged_steps > 0 => say!("No loss was found to recover."),
        None if is_idle && conclusion.is_selective && conclusion.offers.iter().any(|it| !it.steps.is_empty()) => {
            say!(
                "Nothing that was deleted or replaced is missing, so nothing was changed. Edits are taken back with `undo`."
            )
        }
        None if is_idle && conclusion.is_selective => say!("Nothing of that is missing, so nothing was changed."),
        None if is_idle => say!("No loss stands, so nothing was changed."),
        Some(source) if is_idle => {
            say!("Nothing to change for {source}.")
        }
        _ if dry_run => say!("This would change {changed}{place}."),
        Some(_) if conclusion.steps_undone > 1 => say!("{undid} {} steps in {changed}.", conclusion.steps_undone),
        Some(source) if conclusion.steps_undone == 1 => {
            say!("{undid} {source} in {changed}.{}", conclusion.source.as_ref().map(maker_of).unwrap_or_default())
        }
        Some(source) if conclusion.recovered.is_empty() => say!("Restored {changed} from {source}{place}."),
        Some(source) => {
            say!("Restored {source} and recovered {}{place}.", text::count(conclusion.recovered.len(), "lost file"))
        }
        None => say!("Recovered {changed}."),
    }

    if let Some(trash) = &report.trash {
        say!("What was in the way is in {}", text::path(trash));
    }
    if let Some(recorded) = report.id.filter(|_| files > 0) {
        let what = if report.git.is_empty() { "this" } else { "the files" };
        let has_outside = report.written.iter().any(|at| at.is_outside());
        let limit = if has_outside { ", though that deletes nothing outside the project" } else { "" };
        say!("To take {what} back{limit}: {command} undo {}", recorded.short());
    }
    if let Some(former) = conclusion.former_index {
        say!("To take this back: {command} restore {} --staged", former.short());
    }
    Ok(())
}
