//! Choosing which lost work to bring back, and merging it into what is there now.

use std::collections::HashSet;

use anyhow::Result;
use jiff::SignedDuration;

use super::{
    goal::{Goal, Merged},
    report::RefusalReason,
};
use crate::{
    engine::{
        history::History,
        loss::{Loss, Losses, find_loss},
    },
    model::{Oid, RepoPath, RepoPathBuf, Selection, Snapshot, State},
    platform::base::{clock, error::problem, text},
    scan::rescue::sqlite,
    storage::objects::Objects,
};

/// `restore latest` also recovers a loss that is this recent.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

/// What `recover` was asked for.
#[derive(Clone, Default)]
pub struct Wanted {
    /// The snapshot that the first word names, and what that word is as a path.
    pub id: Option<(Oid, Option<RepoPathBuf>)>,
    pub selection: Selection,
}

impl Goal {
    pub fn recover(&mut self, history: &History, disk: &State, wanted: &Wanted) -> Result<()> {
        let mut all = Losses::of(history)?;
        let (outstanding, mut selection) = (all.outstanding()?, wanted.selection.clone());
        let mut id = wanted.id.as_ref().map(|(id, _)| *id);
        if let Some((_, Some(path))) = &wanted.id
            && outstanding.iter().any(|loss| loss.touches(&Selection::only(path)))
        {
            selection.paths.push(path.clone());
            id = None;
        }

        if let Some(id) = id {
            let loss = find_loss(&mut all, outstanding, id)?;
            check_selection(&loss, &selection)?;
            self.bring_back(&history.objects, disk, &loss, &selection)?;
        } else if !selection.is_everything() {
            self.recover_paths(history, disk, &mut all, outstanding, &selection)?;
        } else {
            self.recover_latest(history, disk, &mut all, outstanding)?;
        }
        self.conclusion.unjudged_steps = all.unjudged();

        Ok(())
    }

    fn recover_latest(
        &mut self,
        history: &History,
        disk: &State,
        all: &mut Losses,
        outstanding: Vec<Loss>,
    ) -> Result<()> {
        let (tidy_up, mut older) = (all.newest_tidy_up()?, outstanding.into_iter());
        // A loss whose changes have all been made again by hand is no reason to stop.
        while !self.has_anything_to_say()
            && let Some(loss) = older.next()
        {
            self.bring_back(&history.objects, disk, &loss, &Selection::default())?;
        }
        self.conclusion.other_losses.extend(older);
        match tidy_up {
            Some(tidy_up) if self.has_anything_to_say() => self.conclusion.other_losses.insert(0, tidy_up),
            Some(tidy_up) => self.bring_back(&history.objects, disk, &tidy_up, &Selection::default())?,
            None if self.has_anything_to_say() => {}
            None => self.conclusion.large_removal = all.last_large_removal().cloned(),
        }
        Ok(())
    }

    /// Each path comes back in the version that was lost last. A tidy-up gives only what no loss does.
    fn recover_paths(
        &mut self,
        history: &History,
        disk: &State,
        all: &mut Losses,
        mut losses: Vec<Loss>,
        selection: &Selection,
    ) -> Result<()> {
        let is_covered = |path: &RepoPathBuf| losses.iter().any(|loss| loss.touches(&Selection::only(path)));
        let uncovered = Selection::of(selection.paths.iter().filter(|path| !is_covered(path)).cloned().collect());
        let mut chosen: Vec<_> = losses.iter().map(|_| selection).collect();
        if !uncovered.paths.is_empty() {
            for loss in all.quiet() {
                losses.extend(Some(loss?).filter(|loss| loss.touches(&uncovered)));
            }
        }
        chosen.resize(losses.len(), &uncovered);
        for path in
            uncovered.paths.iter().filter(|path| !losses.iter().any(|loss| loss.touches(&Selection::only(path))))
        {
            if !history.rescue().map_or(Ok(false), |rescue| self.revive_previous(&rescue, path))? {
                return Err(not_lost(path));
            }
        }
        if let Some(glob) = selection.globs.first().filter(|_| !losses.iter().any(|loss| loss.touches(selection))) {
            return Err(not_lost(glob));
        }
        let mut taken = HashSet::new();
        for (mut loss, selection) in losses.into_iter().zip(chosen) {
            loss.retain(|path, _| !taken.contains(path));
            taken.extend(loss.paths());
            self.bring_back(&history.objects, disk, &loss, selection)?;
        }
        Ok(())
    }

    /// Adds the loss that `recover` would take to a restore of the newest snapshot, if that loss is recent.
    pub fn recover_if_recent(&mut self, history: &History, target: &Snapshot, selection: &Selection) -> Result<()> {
        let mut all = Losses::of(history)?;
        let mut losses = all.outstanding()?;
        if losses.is_empty() {
            losses.extend(all.newest_tidy_up()?);
        }
        let is_taken = |loss: &Loss| is_recent(history, target, loss) && !all.is_older_than_a_recovery(loss);
        if losses.first().is_some_and(is_taken) {
            self.bring_back(&history.objects, &target.state, &losses.remove(0), selection)?;
        } else if losses.is_empty() && self.edits.is_empty() {
            self.conclusion.large_removal = all.last_large_removal().cloned();
        }
        // What the snapshot itself brings back is not missing any more.
        losses.retain(|loss| loss.id.is_some() || !loss.unsaved.is_empty());
        self.conclusion.other_losses = losses;
        self.conclusion.unjudged_steps = all.unjudged();
        Ok(())
    }

    fn has_anything_to_say(&self) -> bool {
        let has_goal = !self.edits.is_empty() || !self.revivals.is_empty() || !self.in_git.is_empty();
        has_goal || !self.refused.is_empty() || !self.conclusion.unrecoverable.is_empty()
    }

    /// Merges the selected files of `loss` into `state`.
    fn bring_back(&mut self, objects: &Objects, state: &State, loss: &Loss, selection: &Selection) -> Result<()> {
        // A database is worthless without its log.
        let selection = &Selection {
            paths: selection.paths.iter().flat_map(|path| sqlite::set_of(path)).collect(),
            ..selection.clone()
        };
        self.revive_from(loss, selection);
        let is_selected =
            |path: &RepoPath| selection.contains(path) || selection.paths.iter().any(|it| it.is_within(path));
        let unsaved = loss.unsaved.iter().filter(|unsaved| is_selected(&unsaved.path));
        self.conclusion.unrecoverable.extend(unsaved.cloned());
        let files = loss.files.iter().map(|file| (file, true)).chain(loss.along.iter().map(|file| (file, false)));
        for (file, is_lost) in files.filter(|(file, _)| selection.contains(&file.path)) {
            let ours = self.present(objects, state, &file.path)?.file();
            // Where a file is missing or left out, there is no later edit to keep.
            match self.merge(objects, &file.path, ours.and(file.replacement), ours, Some(file.version))? {
                Merged::Edited => {
                    self.recovers.insert(file.holder.id);
                    self.conclusion.recovered.insert(file.path.clone());
                }
                Merged::Conflict if is_lost => {
                    let command = format!("wipsnap cat {} {}", file.holder.id.short(), text::path_argument(&file.path));
                    let detail = format!("later work is in its place; the lost version is `{command}`");
                    self.refuse(&file.path, RefusalReason::Conflict, detail);
                }
                Merged::Conflict | Merged::AlreadySo => {}
            }
        }
        Ok(())
    }
}

fn check_selection(loss: &Loss, selection: &Selection) -> Result<()> {
    selection.paths.iter().find(|path| !loss.touches(&Selection::only(path))).map_or(Ok(()), |path| Err(not_lost(path)))
}

fn not_lost(path: &RepoPath) -> anyhow::Error {
    problem(
        format!("{path} is not among the lost files"),
        "`wipsnap lost` lists what is missing, and `wipsnap restore ID PATH` takes any snapshot's file",
    )
}

/// Whether `loss` is in the newest row, in the last turn, or only minutes old.
fn is_recent(history: &History, newest: &Snapshot, loss: &Loss) -> bool {
    let sequence = loss.newest_sequence();
    let is_in_last_turn = || {
        let steps = || history.newest_first().map(|(_, step)| step);
        let Some(last) = steps().take_while(|step| step.sequence >= sequence).find(|step| step.turn().is_some()) else {
            return false;
        };
        steps().any(|step| step.turn_key() == last.turn_key() && step.base.sequence.unwrap_or(0) < sequence)
    };
    sequence > newest.base.sequence.unwrap_or(0)
        || sequence == newest.sequence
        || clock::now().duration_since(loss.time) <= RECENT
        || is_in_last_turn()
}
