//! Reversing steps on top of all that came after.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashSet},
    rc::Rc,
};

use anyhow::Result;
use bstr::ByteSlice;

use super::{
    disk::{Entry, Root},
    goal::{Goal, Merged, Moment, Wish},
    report::{Refusal, RefusalReason},
    repository::taken_from_git,
    steps::{Steps, is_reversible},
    to_snapshot::moved_in,
};
use crate::{
    engine::history::{Contents, History, Hunk, Run, Undone, own_runs},
    model::{Change, Content, Kind, Location, NoCopy, Selection, Snapshot, State, Version, database},
    platform::base::{error::problem, text},
};

/// Past so many conflicts, the later step of each is not looked for.
const MAX_EXPLAINED: usize = 20;

/// What `undo` was asked for.
#[derive(Clone)]
pub struct Undoing {
    pub steps: Steps,
    pub selection: Selection,
    /// Only these, if they were picked.
    pub hunks: Option<Vec<Hunk>>,
    pub marks_conflicts: bool,
}

impl Undoing {
    /// Taking back only the new name of a renamed file would leave it nowhere, so the old name comes too.
    fn with_former_names(&self, steps: &[Snapshot], contents: &Contents) -> Result<Self> {
        let mut wider = self.clone();
        for step in steps.iter().filter(|_| self.is_selective()) {
            for Change { at, from, before, .. } in contents.files_changed_by(step, &Selection::default())? {
                let is_picked =
                    |hunks: &Vec<Hunk>| hunks.iter().any(|it| it.change.at == at && it.change.before.is_absent());
                let is_meant = wider.selection.contains(&at) && wider.hunks.as_ref().is_none_or(is_picked);
                let Some(from) = from.filter(|_| is_meant) else { continue };
                if !wider.selection.contains(&from) {
                    wider.selection.paths.push(from.clone());
                }
                if let Some(hunks) = &mut wider.hunks {
                    hunks.push(Hunk { change: Change::new(from, before, Content::Absent), edits: Vec::new() });
                }
            }
        }
        Ok(wider)
    }

    /// What took back a part of `steps` goes with them, or it would pass for a later edit where they renamed the file.
    fn with_partial_undos<'s>(&self, steps: &[&'s Snapshot], history: &'s History) -> Vec<&'s Snapshot> {
        let mut all = steps.to_vec();
        if steps.len() > 1 && self.hunks.is_none() && !self.marks_conflicts {
            let (ids, mut undone) = (HashSet::<_>::from_iter(steps.iter().map(|step| step.id)), Undone::default());
            let is_part_of_them = |undo: &Snapshot| {
                undo.restoration()
                    .is_some_and(|it| it.undoes.is_empty() && it.undoes_in_part.iter().all(|id| ids.contains(id)))
            };
            let undos = history.undos_of(steps).into_iter().rev();
            all.extend(undos.filter(|undo| undone.stands(undo) && is_part_of_them(undo)));
            all.sort_by_key(|step| Reverse(step.sequence));
        }
        all
    }

    fn is_selective(&self) -> bool {
        self.hunks.is_some() || !self.selection.is_everything()
    }
}

impl Goal<'_> {
    /// Reverses `steps`, which come newest first. Those that are `undone` were asked for too.
    pub fn undo(&mut self, steps: &[Snapshot], undone: &[Snapshot], undoing: &Undoing) -> Result<()> {
        let undoing = &undoing.with_former_names(steps, self.contents)?;
        self.is_rewind = matches!(undoing.steps, Steps::From(..));
        self.reverse_steps(steps, undoing)?;
        self.refuse_data_left_by_undoing(&Vec::from_iter(undone))?;
        steps.iter().try_for_each(|step| self.note_left_over(step, &undoing.selection))?;
        if undoing.is_selective() {
            // The last part that is taken back completes the undoing.
            let mut whole = Self::new(self.history, self.root, self.disk);
            whole.reverse_steps(steps, &Undoing { selection: Selection::default(), hunks: None, ..undoing.clone() })?;
            let is_wished_too = |(at, wish): (&Location, &Wish)| {
                let is_of_file =
                    wish.content.file().is_some() || whole.held(at).is_ok_and(|held| held.file().is_some());
                !is_of_file
                    || self.wish_for(at).is_some_and(|own| self.contents.are_the_same(&own.content, &wish.content))
            };
            self.conclusion.is_partial = !whole.wishes().all(is_wished_too) || !whole.refused.is_empty();
        }

        let ids = HashSet::<_>::from_iter(&self.undoes);
        let undone = Vec::from_iter(steps.iter().filter(|step| ids.contains(&step.id)));
        let verb = if self.conclusion.is_partial { "Undo part of" } else { "Undo" };
        self.subject = match (&undoing.steps, undone.as_slice()) {
            (Steps::From(_, number), _) => format!("Rewind to before prompt {number}"),
            (_, [step]) => format!("{verb} {}: {}", step.id.short(), step.subject),
            _ => format!("{verb} {}", text::count(undone.len(), "step")),
        };
        self.conclusion.source = undone.first().copied().or(steps.first()).cloned();
        self.conclusion.steps_undone = undone.len();
        let turns = undone.chunk_by(|a, b| a.turn_key() == b.turn_key()).rev().map(|steps| steps[0]);
        let heading = |step: &Snapshot| Some((self.history.prompt_number(step), step.author()?.clone()));
        self.conclusion.turns = turns.filter(|step| step.turn().is_some()).filter_map(heading).collect();
        Ok(())
    }

    fn reverse_steps(&mut self, steps: &[Snapshot], undoing: &Undoing) -> Result<()> {
        let (contents, Undoing { selection, hunks, .. }) = (self.contents, undoing);
        self.marks_conflicts = undoing.marks_conflicts;
        self.is_all_or_nothing = true;

        let by_id = matches!(undoing.steps, Steps::One(_));
        let (steps, doubtful): (Vec<_>, Vec<_>) = steps.iter().partition(|step| by_id || !step.is_approximate());
        for Run { change, step, .. } in
            own_runs(&doubtful, self.history, selection)?.into_iter().filter(|run| run.change.is_of_file())
        {
            let detail = format!(
                "it may not have been the agent that changed it; take that back with `wipsnap undo {}`",
                step.id.short()
            );
            self.refuse(&change.at, RefusalReason::Approximate, detail);
        }
        self.undoes = steps.iter().map(|step| step.id).collect();

        let mut runs =
            own_runs(&undoing.with_partial_undos(&steps, self.history), self.history, &selection.with_logs())?;
        let taken_from_git = taken_from_git(&steps, selection, self.history)?;
        if runs.is_empty() && taken_from_git.is_empty() && self.refused.is_empty() && !selection.is_everything() {
            return Err(problem(
                "none of those paths was changed there",
                "`wipsnap show ID --stat` lists the files of a step",
            ));
        }
        let databases = if hunks.is_none() { self.databases_among(&runs)? } else { BTreeSet::new() };
        for at in databases {
            if self.reverse_database(&at, &steps)? {
                runs.retain(|run| database::main_file_of(&run.change.at) != at);
            }
        }
        let mut root = Root::open(self.root, contents.objects.hash)?;
        for mut run in runs {
            if let Some(hunks) = hunks {
                let picked = Vec::from_iter(hunks.iter().filter(|hunk| hunk.is_of(&run.change)));
                if picked.is_empty() {
                    continue;
                }
                run.change = Hunk::change_of(&picked, contents)?;
            }
            self.reverse(&run, &mut root)?;
        }

        if hunks.is_none() {
            steps.iter().try_for_each(|step| self.refuse_trashed(step, selection))?;
            taken_from_git.into_iter().for_each(|item| self.want(&item.location(), Content::Git(item.into()), None));
        }
        Ok(())
    }

    fn refuse_trashed(&mut self, step: &Snapshot, selection: &Selection) -> Result<()> {
        let trashed = step.restoration().into_iter().flat_map(|it| &it.trashed).cloned().map(Location::from);
        for at in trashed.filter(|at| selection.contains(at)) {
            let reason = RefusalReason::unheld(&self.contents.at(&step.base.state, &at)?);
            self.conclusion.unrecoverable.retain(|it| it.at != at);
            self.refuse(&at, reason, "no snapshot holds what was there; --force moved that to wipsnap's trash folder");
        }
        Ok(())
    }

    fn reverse(&mut self, run: &Run, root: &mut Root) -> Result<()> {
        let Change { at, before, after, .. } = &run.change;
        match self.refused.get(at) {
            // Earlier steps were about the file that a stranger has replaced.
            Some(refusal) if refusal.reason == RefusalReason::MovedIn => return Ok(()),
            Some(refusal) if refusal.reason == RefusalReason::Conflict && !refusal.cancels_all => {
                self.give_up(self.changed_since(at, &run.first_step.base.state));
                return Ok(());
            }
            _ => {}
        }
        if self.is_stranger(run)? {
            // A restore moves nothing in. It has only brought back rules under which the file is seen.
            if run.step.kind() != Kind::Restore {
                self.refused.entry(at.clone()).or_insert_with(|| moved_in(at));
            }
            return Ok(());
        }

        if let Some(refusal) = self.only_copy_of_a_move(run)? {
            self.give_up(refusal);
            return Ok(());
        }
        let is_a_file =
            |root: &mut Root| at.in_project().is_some_and(|path| matches!(root.glance(path), Ok(Entry::File(..))));
        match (before, after) {
            (Content::Absent, _) if at.is_outside() => {
                if self.present(at)?.file().is_some() {
                    let detail = "wipsnap removes nothing outside the project; delete it to take that back too";
                    self.refuse(at, RefusalReason::Exists, detail);
                }
            }
            (Content::Folder(_), Content::Absent) if self.present(at)?.is_absent() => {
                self.want(at, before.clone(), None)
            }
            (Content::Absent, Content::Folder(_)) if self.present(at)?.is_folder() => {
                self.want(at, Content::Absent, None)
            }
            _ if !run.change.is_of_file() => {}
            // A restore that brings back other rules uncovers files without touching them.
            (Content::Unseen(_), _) if run.step.kind() == Kind::Restore => {}
            // Those rules may also hide that it removed a file, or put a folder in its place.
            (Content::File(_), Content::Unseen(_)) if run.step.kind() == Kind::Restore && !is_a_file(root) => {
                self.want(at, before.clone(), None);
            }
            _ if is_reversible(&run.change) => self.reverse_file(run, root)?,
            _ => {
                if let Some(reason) = before.skip_reason().or(after.skip_reason()).filter(|reason| !reason.is_quiet()) {
                    self.refuse(at, RefusalReason::LeftOut(reason), "no snapshot holds it, so it stays as it is");
                }
            }
        }
        Ok(())
    }

    /// A file that the step moved here stays if it cannot be written back where it came from.
    fn only_copy_of_a_move(&self, Run { change, step, .. }: &Run) -> Result<Option<Refusal>> {
        let Some(arrived) = change.after.file().filter(|it| !it.is_captured() && !it.is_empty()) else {
            return Ok(None);
        };
        let is_its_departure = |other: &&Change| {
            other.at != change.at && other.before.file().is_some_and(|it| self.contents.have_same_bytes(it, arrived))
        };
        let Some(departure) =
            self.departures_without_copies(step)?.iter().find(is_its_departure).map(|it| it.at.clone())
        else {
            return Ok(None);
        };
        let [from, to] = [&change.at, &departure].map(text::path_argument);
        let detail = format!(
            "it was {departure}, of which there is no copy; in the project's top, `mv {from} {to}` takes that back"
        );
        Ok(Some(Refusal::new(&change.at, RefusalReason::MovedIn, detail)))
    }

    fn departures_without_copies(&self, step: &Snapshot) -> Result<Rc<[Change]>> {
        if let Some(known) = self.departures.borrow().get(&step.id) {
            return Ok(known.clone());
        }
        let changes = self.contents.own_changes_of(step, &Selection::default())?.into_iter();
        let found = Rc::<[_]>::from_iter(
            changes.filter(|it| it.before.file().is_some() && self.contents.check(&it.before).is_err()),
        );
        self.departures.borrow_mut().insert(step.id, found.clone());
        Ok(found)
    }

    /// Whether the file of `run` was moved in from a place that the undoing would not put it back to.
    fn is_stranger(&self, Run { change, step, .. }: &Run) -> Result<bool> {
        // What has only gone from one store to the other, or taken a folder's place, looks old to the scan that finds it.
        let has_crossed = change.before.is_folder() || (change.before.is_captured() && !change.after.is_captured());
        let Some(arrived) =
            change.after.file().filter(|_| step.has_moved_in(&change.at) && is_reversible(change) && !has_crossed)
        else {
            return Ok(false);
        };
        // Some filesystems renumber a file that is renamed, so content has to tell that it is no stranger.
        let is_its_departure =
            |other: &Change| other.before.file().is_some_and(|it| self.contents.have_same_bytes(it, arrived));
        Ok(!self.present(&change.at)?.is_absent()
            && !self.contents.own_changes_of(step, &Selection::default())?.iter().any(is_its_departure))
    }

    fn reverse_file(&mut self, run: &Run, root: &mut Root) -> Result<()> {
        let Change { before, after, .. } = &run.change;
        let at = &self.present_name(run)?;
        if self.marks_conflicts && self.has_markers_from(run, at)? {
            return Ok(());
        }
        let ours = match (self.present(at)?, at.in_project()) {
            (Content::Unseen(reason), Some(path)) => match (root.entry(path)?, after.file()) {
                (Entry::Missing | Entry::Blocked(_), _) => None,
                // The rules leave it out, but the step's own snapshot holds it.
                (Entry::File(found, _), Some(left)) if found == Some(left) => {
                    self.know(at, after.clone());
                    found
                }
                _ => {
                    let reason = RefusalReason::unheld(&Content::Unseen(reason));
                    self.refuse(at, reason, "no snapshot holds what is there now, so it stays as it is");
                    return Ok(());
                }
            },
            (present, _) => present.file(),
        };

        let versions = [after.file(), ours, before.file()];
        match self.merge(at, versions)? {
            Merged::AlreadySo => {}
            Merged::Into(version) => {
                let moment = Moment { state: run.first_step.base.state, reversed: Some(run.step.state) };
                self.want(at, Content::of_file(version), Some(moment));
            }
            Merged::Conflict if versions.iter().flatten().all(Version::is_captured) => {
                self.give_up(self.conflict(run, at, versions));
            }
            Merged::Conflict => match self.contents.check(before) {
                Ok(()) => self.give_up(self.changed_since(at, &run.first_step.base.state)),
                Err(why) => self.conclusion.unrecoverable.push(NoCopy::of(at, before, why)),
            },
        }
        Ok(())
    }

    /// The databases that `runs` may have written to, as opposed to moving another file in their place.
    fn databases_among(&self, runs: &[Run]) -> Result<BTreeSet<Location>> {
        let is_one = |Run { change, .. }: &&Run| {
            let sides = change.before.file().zip(change.after.file());
            database::owner_of(&change.at).is_some()
                || sides.is_some_and(|(before, _)| self.contents.is_database(before))
        };
        let (mut databases, mut moved) = (BTreeSet::new(), BTreeSet::new());
        for run in runs.iter().filter(is_one) {
            let is_moved = self.is_stranger(run)? || self.only_copy_of_a_move(run)?.is_some();
            if is_moved { &mut moved } else { &mut databases }.insert(database::main_file_of(&run.change.at));
        }
        Ok(&databases - &moved)
    }

    /// Where the file of `run` is now.
    fn present_name(&self, Run { change, step, first_step }: &Run) -> Result<Location> {
        let has_left =
            change.after.file().is_some() && self.wish_for(&change.at).is_none() && self.held(&change.at)?.is_absent();
        let renamed = if has_left { self.history.later_name(&change.at, step.sequence)? } else { None };
        // It is back where the step took it from, which is no place to remove it from.
        let is_back = |name: &Location| {
            let has_it = |state| self.contents.at(state, name).is_ok_and(|it| it.file().is_some());
            change.before.is_absent() && has_it(&first_step.base.state) && !has_it(&step.state)
        };
        Ok(renamed
            .filter(|name| self.present(name).is_ok_and(|it| it.file().is_some()) && !is_back(name))
            .unwrap_or_else(|| change.at.clone()))
    }

    /// Whether an earlier undo of the same step has left conflict markers in the file at `at` that are still there.
    fn has_markers_from(&self, run: &Run, at: &Location) -> Result<bool> {
        let has_markers = |content: Content| {
            let bytes = content.file().and_then(|it| self.contents.read_text(it));
            bytes.is_some_and(|bytes| bytes.lines().any(|line| line.starts_with(b"<<<<<<< ")))
        };
        let later =
            self.history.newest_first().map(|(_, step)| step).take_while(|step| step.sequence > run.step.sequence);
        let is_its_undo = |step: &&Snapshot| {
            step.restoration().is_some_and(|it| it.undoes.iter().chain(&it.undoes_in_part).any(|id| *id == run.step.id))
        };
        for undo in later.filter(is_its_undo) {
            let [before, after] = [self.contents.at(&undo.base.state, at)?, self.contents.at(&undo.state, at)?];
            if before != after && has_markers(after) {
                return Ok(has_markers(self.present(at)?));
            }
        }
        Ok(false)
    }

    /// Data goes on changing by itself, so that keeps nothing else from being undone.
    pub fn changed_since(&self, at: &Location, wanted: &State) -> Refusal {
        let steps = || self.history.newest_first().map(|(_, step)| step).filter(|step| step.base.state == *wanted);
        let first =
            steps().find(|step| self.undoes.contains(&step.id)).or_else(|| steps().find(|step| !step.is_pending()));
        let has_it = self.contents.at(wanted, at).is_ok_and(|it| it.file().is_some());
        let detail = match first.filter(|_| has_it) {
            Some(step) => {
                let command = format!("wipsnap restore {}^ {}", step.id.short(), text::path_argument(at));
                format!("it has changed since; `{command}` takes it back too, with those later changes")
            }
            None => "it has changed since it was made; delete it to take that back too".to_owned(),
        };
        Refusal { cancels_all: false, ..Refusal::new(at, RefusalReason::Conflict, detail) }
    }

    fn conflict(&self, run: &Run, at: &Location, versions: [Option<Version>; 3]) -> Refusal {
        let mut detail = "a later edit overlaps the change".to_owned();
        if self.refused.len() < MAX_EXPLAINED {
            if let Some(later) = self.overlapping_step(run, at) {
                let id = later.id.short();
                detail += &format!(", in {id} ({}); run `wipsnap undo {id}` first", later.subject);
            }
            if !self.is_rewind && self.try_merge(at, versions, true).is_ok_and(|merged| merged != Merged::Conflict) {
                detail += "; --merge writes conflict markers instead";
            }
        }
        Refusal::new(at, RefusalReason::Conflict, detail)
    }

    /// The first later step after which `run` could no longer be reversed. Its file is at `at` now.
    fn overlapping_step(&self, Run { change, step, .. }: &Run, at: &Location) -> Option<&Snapshot> {
        let rows = self.history.rows_changing(Selection::only(at), false).map(|(row, names)| (row.snapshot, names));
        let (mut later, mut undone) =
            (Vec::from_iter(rows.take_while(|(later, _)| later.sequence > step.sequence)), Undone::default());
        later.retain(|(later, _)| undone.stands(later) && later.undoes().is_empty());
        let overlaps = |(later, names): &(&Snapshot, Selection)| {
            let then = self.contents.at(&later.state, &names.paths[0]).ok().and_then(|content| content.file());
            let merged = self.try_merge(at, [change.after.file(), then, change.before.file()], false);
            !self.undoes.contains(&later.id) && merged.is_ok_and(|it| it == Merged::Conflict)
        };
        Some(later.into_iter().rfind(overlaps)?.0)
    }
}
