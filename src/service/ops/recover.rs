//! Bringing back lost work, in the project and wherever else its calls reached.

use std::path::PathBuf;

use anyhow::Result;

use super::{
    caller::Caller,
    elsewhere::{LossElsewhere, Reach, check_store_survives, losses_elsewhere, removed_worktrees},
    lost::with_disk,
    put_back::{Reply, carry_out},
    round_trip::mention_unfinished,
};
use crate::{
    engine::{
        history::History,
        loss::{Loss, Losses},
        restore::{self, Wanted},
    },
    model::{Location, Oid, Selection},
    platform::base::{error::problem, paths, text},
    scan::project::Project,
    service::daemon,
};

pub struct Recover {
    /// The first may be a step's id. A word that names a lost or existing path is a path.
    pub words: Vec<PathBuf>,
    pub dry_run: bool,
    /// The fingerprint of a dry run, which the plan must still have.
    pub expected: Option<u64>,
    /// What the same call lost in other projects comes back too.
    pub reaches_elsewhere: bool,
}

impl Recover {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let was_gone = !caller.dir.exists();
        let mut reply = self.run_once(caller)?;
        // What went along with the project could not be recorded until that was back.
        if was_gone && self.words.is_empty() && daemon::has_caught_files(&reply.project) {
            reply.offered = Default::default();
            reply.elsewhere.push(self.run_once(caller)?);
        }
        Ok(reply)
    }

    fn run_once(&self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        caller.mention_predecessor(&project, project.find_timeline()?.as_ref());
        let others = if self.reaches_elsewhere { losses_elsewhere(&project, Reach::Everywhere) } else { Vec::new() };
        if others.is_empty() {
            return self.run_in_own(caller, project);
        }
        if let Some((other, wanted)) = self.paths_in_another(caller, &others) {
            return self.carry_out(caller, other.project.clone(), wanted);
        }
        let (is_own_too, parts) = self.parts_of_the_call(caller, &project, &others)?;
        let mut replies = Vec::new();
        if is_own_too {
            replies.push(self.run_in_own(caller, project)?);
        }
        for part in &parts {
            let id = part.loss.id.filter(|_| !part.is_removal).map(|id| (id, None));
            replies.push(self.carry_out(
                caller,
                part.project.clone(),
                Wanted { id, selection: Selection::default() },
            )?);
        }
        if let Some(other) = others.iter().find(|other| parts.iter().all(|part| part.call != other.call)) {
            let place = text::path(&other.project.root);
            caller.audience.note(&format!("something else is lost in {place}; see `wipsnap lost`"));
        }
        let elsewhere = replies.split_off(1);
        Ok(Reply { elsewhere, ..replies.swap_remove(0) })
    }

    fn run_in_own(&self, caller: &Caller, project: Project) -> Result<Reply> {
        if let Some((root, id)) = self.step_of_another_worktree(caller, &project) {
            if self.words.len() > 1 {
                let (id, command) = (id.short(), text::command_in(&root));
                return Err(problem(
                    format!("{id} is a step of another worktree, {}", text::path(&root)),
                    format!("`{command} recover {id} PATH` brings a file back there"),
                ));
            }
            let wanted = Wanted { id: Some((id, None)), selection: Selection::default() };
            return self.carry_out(caller, Project::at(&caller.dirs, &root), wanted);
        }
        let own = self.wanted(caller, &project).and_then(|wanted| self.carry_out(caller, project.clone(), wanted));
        if !own.as_ref().is_ok_and(has_found_a_loss)
            && let Ok(history) = History::of_project(&project)
        {
            mention_unfinished(caller, &history);
        }
        if !self.words.is_empty() || own.as_ref().map_or(project.has_timeline(), has_found_a_loss) {
            return own;
        }
        check_store_survives(&project)?;
        let Some(removed) = removed_worktrees(&project, &project.store()?).into_iter().next() else { return own };
        caller.audience.note(&format!("what is lost went with the worktree {}", text::path(&removed.project)));
        let reply = self.carry_out(caller, Project::at(&caller.dirs, &removed.project), Wanted::default())?;
        // What is missed may still be here.
        Ok(if let Ok(own) = own { Reply { offered: own.offered, ..reply } } else { reply })
    }

    /// Whether the loss that is meant has a part in `project`, and its parts among `others`. It has some part.
    fn parts_of_the_call<'a>(
        &self,
        caller: &Caller,
        project: &Project,
        others: &'a [LossElsewhere],
    ) -> Result<(bool, Vec<&'a LossElsewhere>)> {
        let history = with_disk(caller, project, None)?;
        let own = Losses::of(&history)?.outstanding()?;
        let call_of = |loss: &Loss| loss.made_by.as_ref().map(|call| (call.author.session.clone(), call.id.clone()));
        let call = match self.words.as_slice() {
            [] if own.first().is_some_and(|own| own.time > others[0].time) => call_of(&own[0]),
            [] => Some(others[0].call.clone()),
            [word] => {
                let is_named = |loss: &Loss| word.to_str().is_some_and(|word| loss.has_id(word));
                own.iter()
                    .find(|loss| is_named(loss))
                    .and_then(call_of)
                    .or_else(|| Some(others.iter().find(|it| is_named(&it.loss))?.call.clone()))
            }
            _ => None,
        };
        let mut parts = Vec::from_iter(others.iter().filter(|other| Some(&other.call) == call.as_ref()));
        // Calls without ids cannot be told apart, so only each project's newest loss is taken.
        parts.dedup_by(|a, b| a.project.root == b.project.root);
        let named_step = || history.resolve(self.words.first()?.to_str()?).ok();
        let is_own_id = || named_step().is_some_and(|step| history.other_worktree_of(&step).is_none());
        let is_own_too =
            if self.words.is_empty() { own.first().is_some_and(|it| call_of(it) == call) } else { is_own_id() };
        Ok((is_own_too || parts.is_empty(), parts))
    }

    /// The step that the first word names, with its worktree, if that is not `project`.
    fn step_of_another_worktree(&self, caller: &Caller, project: &Project) -> Option<(PathBuf, Oid)> {
        let word = self.words.first()?;
        let history = caller.dir.join(word).symlink_metadata().is_err().then(|| History::of_project(project))?.ok()?;
        let step = history.resolve(word.to_str()?).ok()?;
        Some((history.other_worktree_of(&step)?, step.id))
    }

    /// The other project that all the words are paths of lost files in.
    fn paths_in_another<'a>(
        &self,
        caller: &Caller,
        others: &'a [LossElsewhere],
    ) -> Option<(&'a LossElsewhere, Wanted)> {
        others.iter().filter(|_| !self.words.is_empty()).find_map(|other| {
            let places = self
                .words
                .iter()
                .map(|word| Location::of(&other.project.root, &paths::canonical(&caller.dir.join(word))));
            let selection = Selection::of(places.collect());
            let is_its_own = selection.paths.iter().all(|at| !at.is_outside()) && other.loss.touches(&selection);
            is_its_own.then_some((other, Wanted { id: None, selection }))
        })
    }

    fn wanted(&self, caller: &Caller, project: &Project) -> Result<Wanted> {
        if let [first, rest @ ..] = self.words.as_slice()
            && caller.dir.join(first).symlink_metadata().is_err()
            && let Some(word) = first.to_str()
            && let Ok(snapshot) = History::of_project(project)?.resolve(word)
        {
            let id = Some((snapshot.id, caller.location(project, first).ok()));
            return Ok(Wanted { id, selection: caller.selection(project, rest)? });
        }
        Ok(Wanted { id: None, selection: caller.selection(project, &self.words)? })
    }

    fn carry_out(&self, caller: &Caller, project: Project, wanted: Wanted) -> Result<Reply> {
        let options = restore::Options { dry_run: self.dry_run, expected: self.expected, ..Default::default() };
        carry_out(caller, project, restore::Request::Recover(wanted), &options)
    }
}

fn has_found_a_loss(reply: &Reply) -> bool {
    !(reply.written.is_empty()
        && reply.folders.is_empty()
        && reply.git.is_empty()
        && reply.refused.is_empty()
        && reply.unrecoverable.is_empty())
}
