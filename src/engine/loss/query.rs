//! What is lost now.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{
    cache::LossCache,
    context::{InGit, LossContext},
    dismissed::dismissed_steps,
    harm::Harm,
    item::{Discarded, ItemKind, LostItem, SnapshotRef, Standing},
    judge::Judge,
    missing::Loss,
    offers::{Offer, Offers, still_missing},
    returns::Returns,
    rule::{self, Lines},
};
use crate::{
    engine::history::{History, Row},
    model::{Change, Content, GitPlace, Location, Oid, Selection, SkipReason, Snapshot},
    platform::base::{error::damage, text},
    storage::{git::BlobIds, timeline::Timeline},
};

pub struct Losses<'a> {
    pub(super) history: &'a History,
    /// `None` before the first snapshot.
    pub(super) cache: Option<LossCache>,
    /// What the step that stands for the disk discarded.
    pub(super) pending: Option<Discarded>,
    pub(super) dismissed: BTreeSet<u64>,
}

/// What one row lost that is still missing.
#[derive(Clone, Copy, Default)]
pub struct LostCount {
    pub files: usize,
    pub has_copies: bool,
}

impl<'a> Losses<'a> {
    pub fn of(history: &'a History) -> Result<Self> {
        let Some(timeline) = &history.timeline else {
            return Ok(Self { history, cache: None, pending: None, dismissed: BTreeSet::new() });
        };
        let mut cache = LossCache::open(timeline)?;
        cache.review()?;
        cache.release();
        let judge =
            |(position, step): (usize, &Snapshot)| Judge::new(history, &cache.context, step.sequence).judge(position);
        let pending = history.pending().map(judge).transpose()?.flatten();
        Ok(Self { history, cache: Some(cache), pending, dismissed: dismissed_steps(timeline, history)? })
    }

    /// How many steps were too damaged to say what they lost.
    pub fn unjudged(&self) -> usize {
        self.cache.as_ref().map_or(0, |cache| cache.summary.unjudged.len())
    }

    /// How many files the steps of `row` lost that are still missing.
    pub fn count_in(&mut self, row: &Row) -> Result<LostCount> {
        let (mut paths, mut has_copies) = (HashSet::new(), false);
        for step in row.steps.iter().filter_map(|position| self.history.at(*position)) {
            if self.cache.as_ref().is_some_and(|cache| cache.summary.open.contains(&step.sequence))
                && !self.dismissed.contains(&step.sequence)
                && let Some(loss) = self.load(step.sequence)?.and_then(|record| self.still_missing(record))
            {
                paths.extend(loss.listed().into_iter().map(|it| it.at.clone()));
                has_copies |= loss.has_copies();
            }
        }
        Ok(LostCount { files: paths.len(), has_copies })
    }

    /// Every loss of which something is still missing, newest first. Tidy-ups are not among them.
    pub fn outstanding(&mut self) -> Result<Vec<Loss>> {
        let records = self.open_records()?;
        Ok(self.gather(records, |_| true))
    }

    /// As [`Self::outstanding`], but without the steps after the snapshot `sequence`.
    pub fn outstanding_until(&mut self, sequence: u64) -> Result<Vec<Loss>> {
        let records = self.open_records()?;
        Ok(self.gather(records, |loss| loss.newest_sequence() <= sequence))
    }

    /// Newest first.
    fn open_records(&mut self) -> Result<Vec<Discarded>> {
        let open = self.cache.as_ref().map(|cache| &cache.summary.open - &self.dismissed).unwrap_or_default();
        let on_disk = Returns::after(self.history, self.history.pins().last().map_or(0, |pin| pin.sequence))?;
        let mut records = Vec::from_iter(self.pending.clone().filter(|it| !self.is_quiet(it)));
        for sequence in open.into_iter().rev() {
            if let Some((mut record, cache)) = self.load(sequence)?.zip(self.cache.as_ref()) {
                on_disk.take_off(&mut record, &cache.context);
                records.push(record);
            }
        }
        self.add_files_that_went_unseen(&mut records);
        Ok(records)
    }

    fn gather(&self, mut records: Vec<Discarded>, is_wanted: impl Fn(&Loss) -> bool) -> Vec<Loss> {
        drop_what_files_stand_for(&mut records);

        let mut losses: Vec<Loss> = Vec::new();
        for earlier in records.into_iter().filter_map(|record| self.still_missing(record)).filter(is_wanted) {
            match losses.last_mut().filter(|later| later.goes_back_to(&earlier)) {
                Some(later) => later.absorb(earlier),
                None => losses.push(earlier),
            }
        }
        losses.iter_mut().for_each(Loss::sort);
        losses
    }

    /// What these calls lost that is still missing, newest first.
    pub fn of_calls(&mut self, calls: &[Oid]) -> Result<Vec<Loss>> {
        let records = self.open_records()?;
        let is_theirs = |loss: &Loss| loss.id.is_some_and(|id| calls.contains(&id));
        // A stash that they dropped is reported as the files that an earlier step put into it.
        let of_git = records
            .iter()
            .filter(|it| it.items.iter().any(|item| !item.work.is_empty()))
            .filter_map(|it| self.still_missing(it.clone()));
        let dropped =
            HashSet::<_>::from_iter(of_git.filter(is_theirs).flat_map(|loss| loss.items).flat_map(|item| item.work));
        Ok(self.gather(records, |loss| is_theirs(loss) || lost_blobs(&loss.items).any(|blob| dropped.contains(&blob))))
    }

    /// As [`Self::outstanding`], for deciding what to delete: a step that cannot be judged is an error.
    pub fn outstanding_for_certain(&mut self) -> Result<Vec<Loss>> {
        let losses = self.outstanding()?;
        match self.unjudged() {
            0 => Ok(losses),
            count => Err(damage(format!("{} cannot be judged, so nothing is deleted", text::count(count, "snapshot")))),
        }
    }

    /// Whether a restore has brought back a loss that came after `loss`.
    pub fn is_older_than_a_recovery(&self, loss: &Loss) -> bool {
        self.cache.as_ref().is_some_and(|cache| cache.summary.last_recovered > loss.newest_sequence())
    }

    /// What the steps after the snapshot `since` took away, but for those of the `standing` losses and the dismissed.
    pub fn offers(&self, standing: &[Loss], since: u64) -> Result<Offers> {
        let Some(LossCache { context, .. }) = &self.cache else { return Ok(Offers::default()) };
        let is_told_of = |step: &Snapshot| {
            let mut steps =
                self.history.row_of(step).steps.into_iter().filter_map(|position| self.history.at(position));
            standing.iter().any(|loss| loss.is_named_by(step.id))
                || steps.any(|it| self.dismissed.contains(&it.sequence))
        };
        Offers::find(self.history, context, since, &is_told_of)
    }

    /// All else that each row of `loss` took away and that is still missing, newest first.
    pub fn harm_in(&self, loss: &Loss) -> Result<Vec<Offer>> {
        let history = self.history;
        let position = |step: &SnapshotRef| history.position_from(step.sequence);
        let Some((newest, oldest)) = loss.steps.first().map(position).zip(loss.steps.last().map(position)) else {
            return Ok(Vec::new());
        };
        let mut rows = Vec::<&Snapshot>::new();
        for (position, step) in (oldest..=newest).rev().filter_map(|position| Some((position, history.at(position)?))) {
            let row = history.call_during(position).unwrap_or(step);
            // A watcher cuts one wipe into several steps, of which some take only what git has.
            let is_of_it = loss.is_named_by(step.id) || (row.is_unclaimed() && !row.is_quiet);
            if is_of_it && rows.iter().all(|known| known.id != row.id) {
                rows.push(row);
            }
        }
        let is_anothers =
            |row: &Snapshot| loss.items.iter().any(|item| item.is_lost() && row.concurrent.contains(&item.at));
        let known =
            HashSet::from_iter(loss.items.iter().filter(|item| item.kind() != ItemKind::Staged).map(|item| &item.at));
        rows.into_iter().map(|row| self.harm_besides(&known, row, is_anothers(row))).collect()
    }

    fn harm_besides(&self, known: &HashSet<&Location>, step: &Snapshot, with_concurrent: bool) -> Result<Offer> {
        let Some(LossCache { context, .. }) = &self.cache else { return Ok(Offer::of(step, Vec::new())) };
        let items = Harm::of(step, self.history, context, with_concurrent)?.besides(known).items(usize::MAX)?;
        let mut offer =
            Offer::of(step, still_missing(step, items, &Returns::after(self.history, step.sequence)?, context));
        let head = self.history.newest_first().next().and_then(|(_, newest)| newest.head());
        if let Some((then, now)) = step.head().zip(head).filter(|(then, now)| then != now) {
            let is_in = |item: &LostItem, commit| {
                item.content.file().is_some_and(|it| context.is_in_commit(&item.at, it, commit, &self.history.contents))
            };
            offer
                .committed_since
                .extend(offer.items.iter().filter(|it| is_in(it, then) && !is_in(it, now)).map(|it| it.at.clone()));
        }
        Ok(offer)
    }

    /// All that the row of `step` took away, whether or not it has been back since.
    pub fn harm_of(&self, step: &Snapshot) -> Result<Offer> {
        let harm =
            self.cache.as_ref().map(|cache| Harm::of(step, self.history, &cache.context, true)?.items(usize::MAX));
        Ok(Offer::of(step, harm.transpose()?.unwrap_or_default()))
    }

    pub(super) fn load(&mut self, sequence: u64) -> Result<Option<Discarded>> {
        self.cache.as_mut().map_or(Ok(None), |cache| cache.record(self.history, sequence))
    }

    /// Moves each file whose versions ceased to be kept, and that then left the disk, to the step at which it went.
    fn add_files_that_went_unseen(&self, records: &mut Vec<Discarded>) {
        let Some(LossCache { context, .. }) = &self.cache else { return };
        let has_gone = |item: &mut LostItem| item.standing == Standing::OutOfSight && context.is_missing(&item.at);
        let mut gone = Vec::new();
        for record in records.iter_mut() {
            gone.extend(record.items.extract_if(.., has_gone).map(|item| (record.step, item)));
        }

        for (hidden_at, item) in gone {
            let Some(step) = self.first_without(&item.at, hidden_at.sequence) else { continue };
            if self.has_later_copy(step, &item.at) {
                continue;
            }
            let position =
                records.iter().position(|record| record.step.sequence <= step.sequence).unwrap_or(records.len());
            if records.get(position).is_none_or(|record| record.step.sequence != step.sequence) {
                records.insert(position, Discarded::nothing_by(step));
            }
            // An ignored file is most likely as it was last seen. One that grew too large is not.
            let is_around_it =
                |it: &LostItem| it.content == Content::Unseen(Some(SkipReason::Ignored)) && item.at.is_within(&it.at);
            records[position].items.retain(|it| !is_around_it(it));
            records[position].items.push(LostItem {
                standing: Standing::Lost,
                hidden_at: Some(hidden_at.sequence),
                ..item
            });
        }
    }

    /// Whether the version that `step` took from `at` has got a copy after all, or has only been moved.
    fn has_later_copy(&self, step: &Snapshot, at: &Location) -> bool {
        let contents = &self.history.contents;
        let Some(last) = contents.at(&step.base.state, at).ok().and_then(|content| content.file()) else {
            return false;
        };
        let is_it = |change: &Change| change.after.file().is_some_and(|it| contents.have_same_bytes(it, last));
        contents.has_copy(last)
            || contents.changes_of(step, &Selection::default()).is_ok_and(|all| all.iter().any(is_it))
    }

    /// The first step after `sequence` that knows of nothing at `at`, else the newest.
    fn first_without(&self, at: &Location, sequence: u64) -> Option<&'a Snapshot> {
        let history = self.history;
        let later = Vec::from_iter(history.position_from(sequence)..history.pins().len());
        let has_it = |position: &usize| {
            history
                .at(*position)
                .is_some_and(|step| history.contents.at(&step.state, at).is_ok_and(|it| !it.is_absent()))
        };
        let found = later.get(later.partition_point(has_it)).and_then(|position| history.at(*position));
        found.or_else(|| Some(history.newest_first().next()?.1))
    }

    /// What of `record` is neither on the disk nor in git now.
    pub(super) fn still_missing(&self, record: Discarded) -> Option<Loss> {
        let context = &self.cache.as_ref()?.context;
        let borrowers =
            record.items.iter().filter_map(|item| item.content.git_item()).filter(|it| it.borrows_objects());
        let borrowers = Vec::from_iter(borrowers.map(|it| it.place.clone()));
        let items = Vec::from_iter(
            record.items.into_iter().filter_map(|item| self.as_it_stands(item, record.is_removal, &borrowers, context)),
        );
        let first_lost =
            items.iter().find(|item| item.is_lost() || (record.is_removal && item.content.file().is_some()))?;

        let position = self.history.position_of(record.step.sequence);
        let maker = |position| self.history.maker_of(position, &first_lost.at).filter(|step| step.call().is_some());
        let call = position.and_then(|position| maker(position).or_else(|| self.history.call_during(position)));
        let is_remaking = position.and_then(|it| self.history.at(it)).is_some_and(|it| self.history.was_remade_in(it));
        // The call that made the directory again is only the first to have seen what went with it.
        let cause = call.filter(|call| !(is_remaking && call.is_approximate()));
        Some(Loss {
            id: call.map(|call| call.id).or(record.step.recorded_id()),
            time: record.time,
            call: cause.map(|call| call.subject.clone()),
            made_by: cause.and_then(Snapshot::call).cloned(),
            began_earlier: false,
            ended_later: false,
            is_remaking,
            items,
            is_tidy: record.is_tidy,
            is_dismissed: self.dismissed.contains(&record.step.sequence),
            steps: vec![record.step],
            call_start: call.map_or(u64::MAX, |call| call.base.sequence.unwrap_or(0)),
            first_time: record.time,
        })
    }

    /// `item`, with whether it can come back. `None` if there is no need for that. The objects of `borrowers`
    /// cannot be looked for until those repositories are back.
    fn as_it_stands(
        &self,
        mut item: LostItem,
        is_removal: bool,
        borrowers: &[GitPlace],
        context: &LossContext,
    ) -> Option<LostItem> {
        let contents = &self.history.contents;
        let is_there = |version| context.on_disk(&item.at).is_some_and(|path| contents.is_on_disk(version, &path));
        if context.has_back_unseen(&item, self.history) || item.standing == Standing::OutOfSight {
            return None;
        }
        if let Some(git) = item.content.git_item() {
            item.no_copy = contents.why_no_copy_of(git, context.root()).filter(|_| !borrowers.contains(&git.place));
            return (item.has_copy() || item.is_lost()).then_some(item);
        }
        if let Err(reason) = contents.check(&item.content) {
            // Without a copy, whatever has been put there since is taken to be the remedy.
            let is_as_left = item.replacement.map_or_else(|| !context.is_on_disk(&item.at), is_there);
            return (item.is_lost() && is_as_left).then_some(LostItem { no_copy: Some(reason), ..item });
        }
        if item.is_lost() && item.tables.is_none() && self.is_kept_by_git(context, &item) {
            return is_removal.then_some(LostItem { standing: Standing::Along, ..item });
        }
        Some(item)
    }

    /// Whether git's commits, stashes and index have the file's work.
    fn is_kept_by_git(&self, context: &LossContext, item: &LostItem) -> bool {
        let in_git = item.at.in_project().and_then(|path| context.in_git(path));
        let Some((InGit { git, path, .. }, version)) = in_git.zip(item.content.file()) else { return false };
        let mut blobs = git.blobs_at(git.safe_commits(), path);
        blobs.extend(git.staged(path));
        if version.git_blob().is_some_and(|blob| blobs.contains(&blob)) {
            return true;
        }

        // What snapshots leave out is rarely in git, and may be large.
        let contents = &self.history.contents;
        let Some(bytes) = (version.is_captured() || !blobs.is_empty()).then(|| contents.read(version).ok()).flatten()
        else {
            return false;
        };
        let is_in_history = |ids: BlobIds| {
            let history =
                || Vec::from_iter(git.repository.head().commit.into_iter().flat_map(|head| git.ancestors(head)));
            blobs.iter().any(|blob| ids.contains(*blob))
                || (git.stored(&ids).is_some() && git.holds(&history(), path, &ids))
        };
        if git.ids_of(&bytes).is_ok_and(is_in_history) {
            return true;
        }
        let versions = Vec::from_iter(blobs.iter().filter_map(|blob| Some(Lines::of(&git.content(*blob)?))));
        let replacement = item.replacement.and_then(|it| contents.read(it).ok()).map(|it| Lines::of(&it));
        rule::is_held_by(&Lines::of(&bytes), replacement.as_ref(), &versions)
    }
}

/// What git calls the lost files among `items`.
fn lost_blobs(items: &[LostItem]) -> impl Iterator<Item = Oid> {
    items.iter().filter(|item| item.is_lost()).filter_map(|item| item.content.file()?.git_blob())
}

/// Work that went into a stash or the index, and that snapshots saw before, is reported as its files.
fn drop_what_files_stand_for(records: &mut [Discarded]) {
    let reported = HashSet::<_>::from_iter(records.iter().flat_map(|record| lost_blobs(&record.items)));
    for record in records {
        record.items.retain(|item| {
            let is_uncommitted = matches!(item.kind(), ItemKind::Stash | ItemKind::Staged);
            !is_uncommitted || item.work.is_empty() || !item.work.iter().all(|blob| reported.contains(blob))
        });
    }
}

/// Judges the timeline's new steps while git is still as they left it.
pub fn catch_up(timeline: &Timeline) -> Result<()> {
    let mut cache = LossCache::open(timeline)?;
    if cache.is_review_due() { cache.review() } else { Ok(()) }
}

/// Takes what has come back off the losses now, and not only when that is due.
pub fn review(timeline: &Timeline) -> Result<()> {
    LossCache::open(timeline)?.review()
}

/// Removes the records of steps that have been pruned.
pub fn forget(timeline: &Timeline, sequences: impl Iterator<Item = u64>) -> Result<()> {
    let mut cache = LossCache::open(timeline)?;
    sequences.for_each(|sequence| cache.forget(sequence));
    Ok(())
}
