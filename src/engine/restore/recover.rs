//! Choosing which lost work to bring back.

use std::collections::HashSet;

use anyhow::Result;
use jiff::SignedDuration;

use super::goal::Goal;
use crate::{
    engine::{
        history::History,
        loss::{How, Loss, Losses, Offers, find_loss},
    },
    model::{Kind, Location, Oid, Selection, Snapshot},
    platform::base::{clock, error::problem},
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
            self.recover_step(&mut all, outstanding, id, &selection)?;
        } else if !selection.is_everything() {
            self.recover_paths(&mut all, outstanding, &selection)?;
        } else {
            self.recover_latest(&mut all, outstanding)?;
        }
        self.conclusion.unjudged_steps = all.unjudged();
        self.conclusion.is_selective = wanted.id.is_some() || !wanted.selection.is_everything();
        Ok(())
    }

    /// The loss that `id` names. Of any other step, what it deleted or replaced.
    fn recover_step(&mut self, all: &mut Losses, outstanding: Vec<Loss>, id: Oid, selection: &Selection) -> Result<()> {
        let (step, loss) = (self.history.resolve(&id.to_string())?, find_loss(all, outstanding, id)?);
        let is_its_step = step.kind() == Kind::Baseline || loss.as_ref().is_some_and(|loss| loss.is_named_by(id));
        let harm = (!is_its_step).then(|| all.harm_of(&step)).transpose()?;
        // The id of the snapshot that holds a loss names that too, unless its own step destroyed something.
        match loss.filter(|_| harm.iter().flat_map(|it| &it.items).all(|it| it.how == How::Edited)) {
            Some(mut loss) => self.bring_back(all, &mut loss, selection)?,
            None => self.bring_back_items(Vec::new(), Vec::from_iter(harm), selection)?,
        }
        self.note_left_over(&step, selection)?;
        let dropped = self.history.dropped_by(&step)?;
        let is_answered = |path: &Location| {
            let mut places = self
                .wishes()
                .map(|(at, _)| at)
                .chain(self.refused.keys())
                .chain(self.conclusion.unrecoverable.iter().map(|it| &it.at));
            places.any(|at| at.is_within(path) || path.is_within(at))
                || dropped.iter().any(|item| item.location() == *path)
                || self.held(path).is_ok_and(|held| !held.is_absent())
        };
        selection.paths.iter().find(|path| !is_answered(path)).map_or(Ok(()), |path| Err(not_lost(path)))
    }

    fn recover_latest(&mut self, all: &mut Losses, mut outstanding: Vec<Loss>) -> Result<()> {
        // In a project that is gone, nothing else can be meant.
        outstanding.splice(..0, all.dismissed_removal()?);
        let (tidy_up, mut taken) = (all.newest_tidy_up()?, 0);
        // A loss whose changes have all been made again by hand is no reason to stop.
        while !self.has_anything_to_say() && taken < outstanding.len() {
            self.bring_back(all, &mut outstanding[taken], &Selection::default())?;
            taken += 1;
        }
        let mut since =
            outstanding[..taken].last().filter(|_| self.has_anything_to_say()).map_or(0, Loss::newest_sequence);
        if let Some(mut tidy_up) = tidy_up.filter(|_| !self.has_anything_to_say()) {
            self.bring_back(all, &mut tidy_up, &Selection::default())?;
            since = u64::MAX;
        }
        self.add_offers(all.offers(&outstanding, since)?);
        self.conclusion.other_losses.extend(outstanding.into_iter().skip(taken));
        Ok(())
    }

    /// They follow the edits that the steps of a loss made besides.
    fn add_offers(&mut self, mut offers: Offers) {
        offers.expect_writes(|at| self.wish_for(at).is_some());
        offers.steps.splice(..0, self.conclusion.offers.take().into_iter().flat_map(|edits| edits.steps));
        self.conclusion.offers = Some(offers);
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
            self.go_back_one_change(all, path)?;
        }
        if let Some(glob) = selection.globs.first().filter(|_| !losses.iter().any(|loss| loss.touches(selection))) {
            return Err(not_lost(glob));
        }
        for (loss, selection) in losses.iter_mut().zip(chosen).filter(|(loss, selection)| loss.touches(selection)) {
            // A file that was lost twice would otherwise go back further each time that it is asked for.
            let (recovered, mut besides) = (self.recovered_since(loss.newest_sequence())?, all.harm_in(loss)?);
            for items in besides.iter_mut().map(|step| &mut step.items).chain([&mut loss.items]) {
                items.retain(|item| !recovered.contains(&item.at));
            }
            self.bring_back_items(std::mem::take(&mut loss.items), besides, selection)?;
            let history = self.history;
            for step in loss.steps.iter().filter_map(|step| history.at(history.position_from(step.sequence))) {
                self.note_left_over(step, selection)?;
            }
        }
        self.conclusion.offers = None;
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
            self.bring_back(&all, &mut losses.remove(0), selection)?;
        } else if losses.is_empty() && self.wishes().next().is_none() {
            self.add_offers(all.offers(&losses, 0)?);
        }
        // What the snapshot itself brings back is not missing any more.
        losses.retain(|loss| {
            loss.id.is_some() || loss.items.iter().any(|item| !item.content.is_captured() && item.is_lost())
        });
        self.conclusion.other_losses = losses;
        self.conclusion.unjudged_steps = all.unjudged();
        Ok(())
    }

    /// The files that a recovery has written since the snapshot `sequence`, and that are still as it left them.
    fn recovered_since(&self, sequence: u64) -> Result<HashSet<Location>> {
        let later = self.history.newest_first().map(|(_, step)| step).take_while(|step| step.sequence > sequence);
        let mut recovered = HashSet::new();
        for recovery in later.filter(|step| step.is_recovery()) {
            for change in self.contents.changes_of(recovery, &Selection::default())? {
                if change.after.file().is_some() && self.contents.are_the_same(&change.after, &self.held(&change.at)?) {
                    recovered.insert(change.at);
                }
            }
        }
        Ok(recovered)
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
