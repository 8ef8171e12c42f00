//! Choosing which lost work to bring back, and merging it into what is there now.

use std::collections::HashSet;

use anyhow::Result;
use jiff::SignedDuration;

use super::{
    goal::{Goal, Merged, Moment},
    report::RefusalReason,
};
use crate::{
    engine::{
        history::History,
        loss::{Loss, Losses, LostItem, find_loss},
    },
    model::{Content, Location, Oid, Selection, Snapshot, Version, sqlite},
    platform::base::{clock, error::problem, text},
};

/// `restore latest` also recovers a loss that is this recent.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

/// What `recover` was asked for.
#[derive(Clone, Default)]
pub struct Wanted {
    /// The snapshot that the first word names, and what that word is as a path.
    pub id: Option<(Oid, Option<Location>)>,
    pub selection: Selection,
}

impl Goal<'_> {
    pub fn recover(&mut self, wanted: &Wanted) -> Result<()> {
        let mut all = Losses::of(self.history)?;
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
            if let Some(path) = selection.paths.iter().find(|path| !loss.touches(&Selection::only(path))) {
                return Err(not_lost(path));
            }
            self.bring_back(&loss, &selection)?;
        } else if !selection.is_everything() {
            self.recover_paths(&mut all, outstanding, &selection)?;
        } else {
            self.recover_latest(&mut all, outstanding)?;
        }
        self.conclusion.unjudged_steps = all.unjudged();
        self.conclusion.is_selective = !wanted.selection.is_everything();
        Ok(())
    }

    fn recover_latest(&mut self, all: &mut Losses, outstanding: Vec<Loss>) -> Result<()> {
        let (tidy_up, mut older) = (all.newest_tidy_up()?, outstanding.into_iter());
        // A loss whose changes have all been made again by hand is no reason to stop.
        while !self.has_anything_to_say()
            && let Some(loss) = older.next()
        {
            self.bring_back(&loss, &Selection::default())?;
        }
        self.conclusion.other_losses.extend(older);
        match tidy_up {
            Some(tidy_up) if self.has_anything_to_say() => self.conclusion.other_losses.insert(0, tidy_up),
            Some(tidy_up) => self.bring_back(&tidy_up, &Selection::default())?,
            None if self.has_anything_to_say() => {}
            None => self.conclusion.large_removal = all.last_large_removal().cloned(),
        }
        Ok(())
    }

    /// Each path comes back in the version that was lost last. A tidy-up gives only what no loss does, and a path that
    /// neither has goes back to before its last change.
    fn recover_paths(&mut self, all: &mut Losses, mut losses: Vec<Loss>, selection: &Selection) -> Result<()> {
        let is_among =
            |losses: &[Loss], path: &Location| losses.iter().any(|loss| loss.touches(&Selection::only(path)));
        let uncovered =
            Selection::of(selection.paths.iter().filter(|path| !is_among(&losses, path)).cloned().collect());
        let mut chosen = vec![selection; losses.len()];
        if !uncovered.paths.is_empty() {
            for loss in all.quiet() {
                losses.extend(Some(loss?).filter(|loss| loss.touches(&uncovered)));
            }
        }
        chosen.resize(losses.len(), &uncovered);

        for path in uncovered.paths.iter().filter(|path| !is_among(&losses, path)) {
            self.go_back_one_change(path)?;
        }
        if let Some(glob) = selection.globs.first().filter(|_| !losses.iter().any(|loss| loss.touches(selection))) {
            return Err(not_lost(glob));
        }
        let mut taken = HashSet::new();
        for (mut loss, selection) in losses.into_iter().zip(chosen) {
            loss.items.retain(|item| !taken.contains(&item.at));
            taken.extend(loss.items.iter().map(|item| item.at.clone()));
            self.bring_back(&loss, selection)?;
        }
        Ok(())
    }

    /// Has the file at `at` be as it was before its last change that no restore made.
    fn go_back_one_change(&mut self, at: &Location) -> Result<()> {
        let state =
            self.history.before_last_change(&Selection::of(sqlite::set_of(at).into()))?.ok_or_else(|| not_lost(at))?;
        let earlier = self.contents.at(&state, at)?;
        if earlier.file().is_none() {
            return Err(not_lost(at));
        }
        // Even if it is there, its log may have to go.
        let moment = Some(Moment { state, reversed: None });
        match self.held(at)? {
            held if self.contents.are_the_same(&held, &earlier) && self.contents.check(&earlier).is_err() => {}
            _ => self.want(at, earlier, moment),
        }
        self.conclusion.recovered.insert(at.clone());
        Ok(())
    }

    /// Adds the loss that `recover` would take to a restore of the newest snapshot, if that loss is recent.
    pub fn recover_if_recent(&mut self, target: &Snapshot, selection: &Selection) -> Result<()> {
        let mut all = Losses::of(self.history)?;
        let mut losses = all.outstanding()?;
        if losses.is_empty() {
            losses.extend(all.newest_tidy_up()?);
        }
        let is_taken = |loss: &Loss| is_recent(self.history, target, loss) && !all.is_older_than_a_recovery(loss);
        if losses.first().is_some_and(is_taken) {
            self.bring_back(&losses.remove(0), selection)?;
        } else if losses.is_empty() && self.wishes().next().is_none() {
            self.conclusion.large_removal = all.last_large_removal().cloned();
        }
        // What the snapshot itself brings back is not missing any more.
        losses.retain(|loss| {
            loss.id.is_some() || loss.items.iter().any(|item| !item.content.is_captured() && item.is_lost())
        });
        self.conclusion.other_losses = losses;
        self.conclusion.unjudged_steps = all.unjudged();
        Ok(())
    }

    /// Merges the selected part of `loss` into what is there.
    fn bring_back(&mut self, loss: &Loss, selection: &Selection) -> Result<()> {
        // A database is worthless without its log.
        let selection =
            Selection { paths: selection.paths.iter().flat_map(sqlite::set_of).collect(), ..selection.clone() };
        let mut loss = loss.clone();
        loss.narrow_to(&selection);
        for item in &loss.items {
            match (&item.content, item.as_no_copy()) {
                (_, Some(no_copy)) => self.conclusion.unrecoverable.push(no_copy),
                (Content::File(version), _) => {
                    self.bring_back_file(item, *version, selection.paths.contains(&item.at))?
                }
                (Content::Folder(_), _) if !self.present(&item.at)?.is_absent() => {}
                (content, _) => self.want(&item.at, content.clone(), None),
            }
        }
        Ok(())
    }

    fn bring_back_file(&mut self, item: &LostItem, version: Version, is_named: bool) -> Result<()> {
        let (at, ours) = (&item.at, self.present(&item.at)?.file());
        // Where a file is missing or left out, there is no later edit to keep.
        let wanted = match self.merge(at, [ours.and(item.replacement), ours, Some(version)])? {
            Merged::Into(merged) => Content::of_file(merged),
            Merged::AlreadySo => return Ok(()),
            Merged::Conflict if !item.is_lost() => return Ok(()),
            // What is in the way is saved first, so `undo` brings it back.
            Merged::Conflict if is_named || at.is_outside() || ours.is_some_and(|it| it.is_empty()) => {
                item.content.clone()
            }
            Merged::Conflict => {
                let (id, path) = (item.holder.id.short(), text::path_argument(at));
                let way_to_it = if version.is_secret() {
                    String::new()
                } else {
                    format!("the lost version is `wipsnap cat {id} {path}`, and ")
                };
                let detail = format!(
                    "later work is in its place; {way_to_it}`wipsnap recover {path}` saves that work and replaces it"
                );
                self.refuse(
                    at,
                    if version.is_captured() { RefusalReason::Conflict } else { RefusalReason::Exists },
                    detail,
                );
                return Ok(());
            }
        };
        self.want(at, wanted, self.moment_of(item));
        self.recovers.insert(item.holder.id);
        self.conclusion.recovered.insert(at.clone());
        Ok(())
    }

    /// The state that the step which discarded `item` began with.
    fn moment_of(&self, item: &LostItem) -> Option<Moment> {
        let holder = self.history.position_of(item.holder.sequence).ok()?;
        let state = self.history.state_before(holder + 1)?;
        (self.contents.at(&state, &item.at).ok()? == item.content).then_some(Moment { state, reversed: None })
    }
}

fn not_lost(at: &Location) -> anyhow::Error {
    problem(
        format!("{at} is not among the lost files"),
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
