//! What `hook --tell` says to a model. It states facts, since the user may have asked for what happened.

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    elsewhere::{LossElsewhere, Reach, losses_elsewhere},
    hooks_state::hooks_of,
};
use crate::{
    engine::{
        history::History,
        loss::{Loss, Losses},
    },
    model::{Action, AgentEvent, Change, Content, Kind, Location, Selection, SessionId, Snapshot},
    platform::base::{
        files::{self, Durability},
        lock::{Access, LOCK_TIMEOUT, Lock},
        text,
    },
    scan::project::Project,
};

const MAX_NAMES: usize = 8;
const MAX_NAME_CHARS: usize = 120;
const MAX_SESSIONS: usize = 64;

/// Up to which snapshots one session has been told.
#[derive(Clone, Serialize, Deserialize)]
struct Heard {
    session: SessionId,
    losses: u64,
    restores: u64,
}

/// What is due after `event`, which has just been recorded. With `defers_losses`, those wait for a prompt.
pub fn notice(project: &Project, event: &AgentEvent, defers_losses: bool) -> Result<Option<String>> {
    let is_prompt = match event.action {
        Action::Prompt(_) if event.subagent.is_none() => true,
        Action::AfterCall(_) if !defers_losses => false,
        _ => return Ok(None),
    };
    let Some(timeline) = project.find_timeline()? else { return Ok(None) };
    // A plugin beside an install runs two hooks for one event.
    let lock = Lock::acquire(&timeline.run("told.lock"), Access::Exclusive, LOCK_TIMEOUT)?;
    let file = timeline.state("told");
    let mut all: VecDeque<Heard> = files::read_json(&file).unwrap_or_default();
    let before = all.iter().position(|it| it.session == event.session).and_then(|at| all.remove(at));
    let since = before.as_ref().map_or(timeline.last_synced(), |it| it.restores.min(it.losses));
    let recent = History::since(&timeline, if is_prompt { since } else { timeline.last_synced() })?;
    let steps = || recent.newest_first().map(|(_, step)| step).filter(|step| step.commit().is_none());
    let Some(newest) = steps().next() else { return Ok(None) };
    let session = event.session.clone();
    let mut heard =
        before.unwrap_or(Heard { session, losses: newest.base.sequence.unwrap_or(0), restores: newest.sequence });

    let mut paragraphs = Vec::new();
    if is_prompt {
        paragraphs.extend(of_restores(&recent, &heard, project)?);
        heard.restores = newest.sequence;
    }
    let is_untold = |step: &&Snapshot| {
        step.sequence > heard.losses && step.call().is_some() && step.session() == Some(&event.session)
    };
    let steps = steps().take(if is_prompt { usize::MAX } else { 1 });
    let calls: Vec<_> = steps.filter(is_untold).filter(|_| defers_losses || !is_prompt).map(|step| step.id).collect();
    if !calls.is_empty() {
        let history = History::of(&timeline)?;
        let losses = Losses::of(&history)?.of_calls(&calls)?;
        paragraphs.extend(losses.iter().find_map(|loss| of_loss(loss, project, is_prompt)));
    }
    heard.losses = newest.sequence;
    all.push_back(heard);
    all.drain(..all.len().saturating_sub(MAX_SESSIONS));
    files::write_json(&file, &all, Durability::Cached)?;
    drop(lock);
    Ok((!paragraphs.is_empty()).then(|| paragraphs.join("\n")))
}

/// What went with the worktrees that the call which has just ended removed.
pub fn of_removed_worktrees(project: &Project, event: &AgentEvent) -> Vec<String> {
    let Action::AfterCall(call) = &event.action else { return Vec::new() };
    let is_its_own = |it: &LossElsewhere| it.is_removal && it.call == (event.session.clone(), call.id.clone());
    let removed = losses_elsewhere(project, Reach::RemovedWorktrees).into_iter().filter(is_its_own);
    removed.filter_map(|it| of_loss(&it.loss, &it.project, false)).collect()
}

/// `None` if git has all that went, as with a clean worktree.
fn of_loss(loss: &Loss, project: &Project, is_earlier: bool) -> Option<String> {
    let (unsaved, saved): (Vec<_>, Vec<_>) = loss.listed().into_iter().partition(|item| !item.has_copy());
    let mut text =
        format!("wipsnap: {} discarded uncommitted work.", if is_earlier { "an earlier call" } else { "this call" });
    for (item, tables) in saved.iter().filter_map(|item| Some((item, item.shown_tables()?))).take(MAX_NAMES) {
        text += &format!(" In {}, {}.", quoted(&item.at.to_string()), tables.describe(quoted));
    }
    if !saved.is_empty() {
        let id = loss.id.map(|id| format!(" {}", id.short())).unwrap_or_default();
        let names = names(saved.iter().map(|item| &item.at));
        text += &format!(
            " There are exact copies of {names}, which `{} recover{id}` brings back.",
            text::command_in(&project.root)
        );
    }
    if !unsaved.is_empty() {
        text += &format!(" There is no copy of {}.", names(unsaved.iter().map(|item| &item.at)));
    }
    if hooks_of(project, None).iter().any(|hooks| hooks.was_removed()) {
        text += " wipsnap's own hook settings are gone, so later sessions are not recorded until they are back.";
    }
    (loss.count() > 0).then(|| text + " If that was intended, nothing needs doing.")
}

/// The restores that no call of the session made itself.
fn of_restores(history: &History, heard: &Heard, project: &Project) -> Result<Option<String>> {
    let (mut own_since, mut newest) = (u64::MAX, None);
    // For each file, what the newest restore left and what the oldest found.
    let mut ends = BTreeMap::new();
    for (_, step) in history.newest_first().take_while(|(_, step)| step.sequence > heard.restores) {
        if step.call().is_some() && step.session() == Some(&heard.session) {
            own_since = step.base.sequence.unwrap_or(0);
        } else if step.kind() == Kind::Restore && step.sequence <= own_since {
            for change in
                history.contents.own_changes_of(step, &Selection::default())?.into_iter().filter(Change::is_of_file)
            {
                ends.entry(change.at).or_insert([change.after, Content::Absent])[1] = change.before;
            }
            newest = newest.or(Some(step.id.short()));
        }
    }
    ends.retain(|_, [left, found]| !history.contents.are_the_same(left, found));
    Ok(newest.filter(|_| !ends.is_empty()).map(|id| {
        let (names, command) = (names(ends.keys()), text::command_in(&project.root));
        format!("wipsnap: since your last turn, files were put back to earlier versions: {names}. What you remember of them may be out of date; `{command} show {id}` has the latest such change.")
    }))
}

/// The first few of `paths`.
pub fn names<'a>(paths: impl ExactSizeIterator<Item = &'a Location>) -> String {
    let more = paths.len().saturating_sub(MAX_NAMES);
    let first = Vec::from_iter(paths.take(MAX_NAMES).map(|path| quoted(&path.to_string())));
    first.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

/// So that it cannot pass for anything but a name.
fn quoted(name: &str) -> String {
    let quoted = serde_json::Value::from(text::one_line(name, MAX_NAME_CHARS)).to_string();
    quoted.replace('<', "\\u003c").replace('`', "\\u0060")
}
