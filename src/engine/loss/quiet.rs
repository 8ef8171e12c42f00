//! What went without a standing alarm: tidy-ups, and losses that were dismissed.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    item::{Discarded, LostItem},
    missing::Loss,
    query::Losses,
    returns::Returns,
};
use crate::model::Oid;

impl Losses<'_> {
    /// How many steps were tidy-ups, whether or not their files have come back.
    pub fn count_tidy_ups(&self) -> usize {
        let recorded = self.cache.iter().flat_map(|cache| cache.summary.tidied.difference(&self.dismissed));
        let is_pending = self.pending.as_ref().is_some_and(|it| it.is_tidy);
        recorded.filter(|sequence| self.history.position_of(**sequence).is_some()).count() + usize::from(is_pending)
    }

    /// The tidy-ups and the losses that were dismissed, newest first. Each is read when it is asked for.
    pub fn quiet(&mut self) -> impl Iterator<Item = Result<Loss>> {
        let summary = self.cache.as_ref().map(|cache| cache.summary.clone()).unwrap_or_default();
        let pending = self.pending.clone().filter(|record| self.is_quiet(record));
        let pending = pending.and_then(|record| self.still_missing(record));
        let sequences = Vec::from_iter(
            summary.open.intersection(&self.dismissed).chain(&summary.tidied).copied().collect::<BTreeSet<_>>(),
        );
        let load = move |sequence| {
            let Some((mut record, cache)) = self.load(sequence)?.zip(self.cache.as_ref()) else { return Ok(None) };
            let (contents, present) =
                (&self.history.contents, self.history.newest_first().next().map(|(_, step)| step.state));
            let is_there = |item: &LostItem| {
                let there = present.and_then(|present| contents.at(&present, &item.at).ok()?.file());
                there.zip(item.content.file()).is_some_and(|(there, lost)| contents.have_same_bytes(there, lost))
            };
            record.items.retain(|item| item.tables.is_some() || !is_there(item));
            Returns::none(self.history).take_off(&mut record, &cache.context);
            Ok(self.still_missing(record))
        };
        pending.map(Ok).into_iter().chain(sequences.into_iter().rev().map(load).filter_map(Result::transpose))
    }

    pub(super) fn is_quiet(&self, record: &Discarded) -> bool {
        record.is_tidy || self.dismissed.contains(&record.step.sequence)
    }

    /// The tidy-up that the newest step was, if it was one.
    pub fn newest_tidy_up(&mut self) -> Result<Option<Loss>> {
        let history = self.history;
        let is_newest = |loss: &Loss| {
            let newest_row = history.rows(false).map(|row| row.snapshot).find(|row| row.commit().is_none());
            loss.id.is_none() || newest_row.is_some_and(|row| loss.is_named_by(row.id))
        };
        Ok(self.quiet().next().transpose()?.filter(|loss| loss.is_tidy && !loss.is_dismissed && is_newest(loss)))
    }

    /// The removal of the project's directory, if that was dismissed.
    pub fn dismissed_removal(&mut self) -> Result<Option<Loss>> {
        let mut quiet = self.quiet();
        let removal = quiet.next().transpose()?.filter(|loss| loss.is_dismissed && loss.has_pending_step());
        removal.map(|removal| with_steps_dismissed_along(removal, quiet)).transpose()
    }
}

/// The loss that `id` is a step of, else the newest whose files it holds.
pub fn find_loss(all: &mut Losses, outstanding: Vec<Loss>, id: Oid) -> Result<Option<Loss>> {
    let (mut losses, mut by_holder) = (outstanding.into_iter().map(Ok).chain(all.quiet()), None);
    while let Some(loss) = losses.next().transpose()? {
        if loss.is_named_by(id) {
            return with_steps_dismissed_along(loss, losses).map(Some);
        }
        if by_holder.is_none() && loss.listed().iter().any(|item| item.holder_id() == Some(id)) {
            by_holder = Some(loss);
        }
    }
    Ok(by_holder)
}

/// `loss`, with those of the `earlier` steps that belong to it, if it was dismissed.
fn with_steps_dismissed_along(mut loss: Loss, mut earlier: impl Iterator<Item = Result<Loss>>) -> Result<Loss> {
    while loss.is_dismissed
        && let Some(step) = earlier.next().transpose()?.filter(|step| loss.goes_back_to(step))
    {
        if step.is_dismissed {
            loss.absorb(step);
        }
    }
    loss.sort();
    Ok(loss)
}
