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
        history::{History, LastChange, nearest_path},
        loss::{How, Loss, Losses, LostItem, Offer, Offers, find_loss},
    },
    model::{Content, Kind, Location, NoCopyReason, Oid, Selection, Snapshot, State, Version, sqlite},
    platform::base::{clock, error::problem, text},
};

/// `restore latest` also recovers a loss that is this recent.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

/// So many snapshots are searched for why a path has no version.
const MAX_SEARCHED: usize = 200;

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
        let is_answered = |path: &Location| {
            let mut places = self
                .wishes()
                .map(|(at, _)| at)
                .chain(self.refused.keys())
                .chain(self.conclusion.unrecoverable.iter().map(|it| &it.at));
            places.any(|at| at.is_within(path) || path.is_within(at))
                || self.held(path).is_ok_and(|held| !held.is_absent())
        };
        selection.paths.iter().find(|path| !is_answered(path)).map_or(Ok(()), |path| Err(not_lost(path)))
    }

    fn recover_latest(&mut self, all: &mut Losses, mut outstanding: Vec<Loss>) -> Result<()> {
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
        }
        self.conclusion.offers = None;
        Ok(())
    }

    /// Has what is at `at` be as it was before its last change that no restore made.
    fn go_back_one_change(&mut self, all: &Losses, at: &Location) -> Result<()> {
        let with_logs = if at.is_root() { Selection::only(at) } else { Selection::of(sqlite::set_of(at).into()) };
        let (step, state) = match self.history.last_change(&with_logs)? {
            Some(LastChange::By(step, state)) => (step, state),
            Some(LastChange::Recovery) => return Ok(()),
            None => return Err(self.nothing_earlier(at)?),
        };
        let earlier = self.contents.at(&state, at)?;
        let versions = match earlier.file() {
            Some(_) => vec![(at.clone(), earlier)],
            None => {
                let mut items = all.harm_of(step)?.items;
                items.retain(|item| item.at.is_within(at) || at.is_root());
                items.into_iter().map(|item| (item.at, item.content)).collect()
            }
        };
        for (at, earlier) in versions {
            // Even if it is there, its log may have to go.
            if !self.contents.are_the_same(&self.held(&at)?, &earlier) || self.contents.check(&earlier).is_ok() {
                self.want(&at, earlier, Some(Moment { state, reversed: None }));
            }
            self.conclusion.recovered.insert(at);
        }
        let holder = step.base.sequence.and_then(|sequence| self.history.position_of(sequence).ok());
        self.recovers.extend(holder.map(|position| self.history.pins()[position].id).or(Some(step.id)));
        Ok(())
    }

    /// Says what is known of a path that has no earlier version.
    fn nothing_earlier(&self, at: &Location) -> Result<anyhow::Error> {
        let (only, path) = (Selection::only(at), text::path_argument(at));
        let mut states = self.history.newest_first().map(|(_, step)| step.state).take(MAX_SEARCHED);
        let left_out = states.find_map(|state| self.contents.at(&state, at).ok().filter(Content::is_unseen));
        Ok(match left_out {
            _ if at.parents().chain([at.clone()]).any(|part| part.name() == ".git") => problem(
                format!("no loss that stands has {at}, and what is git's comes back only with its step"),
                "`wipsnap lost` offers the latest steps that took anything away",
            ),
            Some(Content::Unseen(reason)) if !self.history.has_ever_had(at)? => problem(
                format!("no version of {at} was kept: {}", NoCopyReason::Unseen(reason).explanation()),
                "`wipsnap status` says what is kept",
            ),
            _ if self.history.has_ever_had(at)? || self.history.rows_changing(only, true).next().is_some() => problem(
                format!("{at} has no earlier version: no step that is still kept has changed or removed it"),
                format!("`wipsnap list -- {path}` shows what is known of it"),
            ),
            _ => problem(
                format!("no snapshot that is still kept has anything at {at}"),
                match nearest_path(&self.disk, at, self.contents) {
                    Some(near) => format!("did you mean {near}?"),
                    None => "`wipsnap lost` lists what is missing".to_owned(),
                },
            ),
        })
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

    /// Merges into what is there the selected part of `loss`, and of all else that its steps destroyed. The loss is left
    /// with no items.
    fn bring_back(&mut self, all: &Losses, loss: &mut Loss, selection: &Selection) -> Result<()> {
        let besides = all.harm_in(loss)?;
        self.bring_back_items(std::mem::take(&mut loss.items), besides, selection)
    }

    /// What `steps` only edited stays, and is offered.
    fn bring_back_items(&mut self, mut items: Vec<LostItem>, steps: Vec<Offer>, selection: &Selection) -> Result<()> {
        // A database is worthless without its log.
        let selection =
            Selection { paths: selection.paths.iter().flat_map(sqlite::set_of).collect(), ..selection.clone() };
        let mut known = HashSet::new();
        let left = steps.first().map(|step| step.left);
        for mut step in steps {
            step.items.retain(|item| !known.contains(&item.at));
            let is_destroyed =
                |item: &mut LostItem| item.how != How::Edited && !step.committed_since.contains(&item.at);
            items.extend(step.items.extract_if(.., is_destroyed).inspect(|it| _ = known.insert(it.at.clone())));
            if !step.items.is_empty() {
                self.conclusion.offers.get_or_insert_default().steps.push(step);
            }
        }
        let mut cleared = HashSet::new();
        // Of a path that was lost several times, the newest loss has been taken.
        let taken = HashSet::<_>::from_iter(self.wishes().map(|(at, _)| at).chain(self.refused.keys()).cloned());
        for item in items.iter().filter(|item| item.is_selected(&selection) && !taken.contains(&item.at)) {
            match (&item.content, item.as_no_copy()) {
                (_, Some(no_copy)) => self.conclusion.unrecoverable.push(no_copy),
                (Content::File(version), _) => {
                    left.iter().try_for_each(|left| self.clear_way_to(&item.at, left, &mut cleared))?;
                    self.bring_back_file(item, *version, selection.paths.contains(&item.at))?;
                }
                (Content::Folder(_), _) if !self.present(&item.at)?.is_absent() => {}
                (content, _) => self.want(&item.at, content.clone(), None),
            }
        }
        Ok(())
    }

    /// Has what a step put in the way of the file at `at` go, if it is still as the step `left` it.
    fn clear_way_to(&mut self, at: &Location, left: &State, cleared: &mut HashSet<Location>) -> Result<()> {
        let mut obstacles =
            Vec::from_iter(at.parents().filter(|folder| !at.is_outside() && cleared.insert(folder.clone())));
        if at.on_disk(self.root).is_ok_and(|path| path.symlink_metadata().is_ok_and(|it| it.is_dir())) {
            obstacles
                .extend(self.contents.all_in(&self.disk, &Selection::only(at))?.into_iter().map(|(inner, _)| inner));
        }
        for obstacle in obstacles {
            let held = self.held(&obstacle)?;
            if held.file().is_some() && self.contents.are_the_same(&held, &self.contents.at(left, &obstacle)?) {
                self.want(&obstacle, Content::Absent, None);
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
            Merged::Conflict if !item.is_lost() && (version.is_empty() || item.how == How::Mode) => return Ok(()),
            // What is in the way is saved first, so `undo` brings it back.
            Merged::Conflict if is_named || ours.is_some_and(|it| it.is_empty()) => item.content.clone(),
            Merged::Conflict => {
                let (id, path) = (self.name_of_holder(item), text::path_argument(at));
                let way_to_it = if version.is_secret() {
                    String::new()
                } else {
                    format!("the lost version is `wipsnap cat {id} {path}`, and ")
                };
                let detail = format!(
                    "later work is in its place; {way_to_it}`wipsnap restore {id} {path}` saves that work and replaces it"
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

    /// What commands call the state that has `item`. That may be a step's base, which no snapshot needs to have.
    fn name_of_holder(&self, item: &LostItem) -> String {
        let has_it = |state: &State| self.contents.at(state, &item.at).is_ok_and(|then| then == item.content);
        let position = self.history.position_of(item.holder.sequence).unwrap_or_else(|place| place);
        let mut steps = (position..=position + 1)
            .filter_map(|position| self.history.at(position))
            .filter(|step| !step.is_pending());
        match steps.find(|step| has_it(&step.state) || has_it(&step.base.state)) {
            Some(step) if !has_it(&step.state) => text::shell_word(step.id.short() + "^"),
            _ => item.holder.id.short(),
        }
    }

    /// The files that a recovery has written since the snapshot `sequence`, and that are still as it left them.
    fn recovered_since(&self, sequence: u64) -> Result<HashSet<Location>> {
        let later = self.history.newest_first().map(|(_, step)| step).take_while(|step| step.sequence > sequence);
        let mut recovered = HashSet::new();
        for recovery in later.filter(|step| step.restoration().is_some_and(|it| !it.recovers.is_empty())) {
            for change in self.contents.changes_of(recovery, &Selection::default())? {
                if change.after.file().is_some() && self.contents.are_the_same(&change.after, &self.held(&change.at)?) {
                    recovered.insert(change.at);
                }
            }
        }
        Ok(recovered)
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
