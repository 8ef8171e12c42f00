//! Remembering what steps discarded, so that each is judged once.
//!
//! It is a cache. Its one small file lists the steps that have records, so a record that is missing is
//! noticed and made again. Without that file, every step is judged again.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    context::LossContext,
    item::{Discarded, SnapshotRef},
    judge::Judge,
    returns::{BroughtBy, Returns},
};
use crate::{
    engine::history::History,
    platform::base::{
        error::is_damage,
        files::{self, Durability},
        lock::{Access, Lock},
        scratch,
    },
    storage::timeline::Timeline,
};

/// A reader waits this long for another that is judging, and then judges for itself and saves nothing.
const JUDGING_TIMEOUT: Duration = Duration::from_secs(5);
/// In the background, the open records are looked at again after this many steps.
const STEPS_BETWEEN_REVIEWS: u64 = 64;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    judged_to: u64,
    /// Steps up to this one have been searched for lost files that came back.
    reviewed_to: u64,
    /// The steps of which something may still be missing.
    pub open: BTreeSet<u64>,
    pub tidied: BTreeSet<u64>,

    /// The steps that were too damaged to judge. They are tried again each time.
    pub unjudged: BTreeSet<u64>,
    /// The newest step whose loss a restore has brought back.
    pub last_recovered: u64,
}

pub struct LossCache {
    timeline: Timeline,
    pub context: LossContext,
    pub summary: Summary,
    saved: Summary,
    /// Without it, nothing is written.
    lock: Option<Lock>,
    /// The records that could not be written.
    unwritten: BTreeMap<u64, Discarded>,
}

impl LossCache {
    /// Judges whatever steps are new.
    pub fn open(timeline: &Timeline) -> Result<Self> {
        let dir = cache_folder(timeline);
        let can_write = timeline.dir.is_dir() && files::create_private_dir(&dir).is_ok();
        let lock =
            can_write.then(|| Lock::try_for(&dir.join("lock"), Access::Exclusive, JUDGING_TIMEOUT).ok()?).flatten();
        let saved: Summary = files::read_json(&dir.join("summary")).unwrap_or_default();
        let (timeline, context) = (timeline.clone(), LossContext::of(timeline));
        let mut cache = Self { timeline, context, summary: saved.clone(), saved, lock, unwritten: BTreeMap::new() };
        cache.judge_new_steps()?;
        Ok(cache)
    }

    fn judge_new_steps(&mut self) -> Result<()> {
        for sequence in std::mem::take(&mut self.summary.unjudged) {
            self.judge_again(sequence)?;
        }
        let first = self.summary.judged_to + 1;
        let history = History::since(&self.timeline, self.summary.judged_to)?;
        let judge = Judge::new(&history, &self.context, first);
        let new = history.pins().iter().enumerate().filter(|(_, pin)| pin.sequence >= first);
        let judgements: Vec<_> = new.map(|(position, pin)| (pin.sequence, judge.judge(position))).collect();
        for (sequence, judgement) in judgements {
            if self.summary.open.is_empty() {
                self.summary.reviewed_to = sequence;
            }
            self.take(sequence, judgement)?;
            self.summary.judged_to = sequence;
        }
        Ok(())
    }

    fn judge_again(&mut self, sequence: u64) -> Result<Option<Discarded>> {
        let history = History::of(&self.timeline)?;
        let Some(position) = history.position_of(sequence) else { return Ok(None) };
        let judgement = Judge::new(&history, &self.context, sequence).judge(position);
        let record = judgement.as_ref().ok().cloned().flatten();
        self.summary.reviewed_to = self.summary.reviewed_to.min(sequence);
        self.take(sequence, judgement)?;
        Ok(record)
    }

    fn take(&mut self, sequence: u64, judgement: Result<Option<Discarded>>) -> Result<()> {
        let record = match judgement {
            Err(error) if is_damage(&error) => {
                self.summary.unjudged.insert(sequence);
                return Ok(());
            }
            judgement => judgement?,
        };
        if let Some(record) = record {
            if record.is_tidy { &mut self.summary.tidied } else { &mut self.summary.open }.insert(sequence);
            self.write(record);
        }
        Ok(())
    }

    /// The record of a step that the summary lists, without the files whose snapshots have been pruned.
    pub fn record(&mut self, history: &History, sequence: u64) -> Result<Option<Discarded>> {
        let is_salvaged =
            |held: SnapshotRef| history.position_of(held.sequence).is_some_and(|at| history.pins()[at].id != held.id);
        let is_true =
            |record: &Discarded| !is_salvaged(record.step) && !record.items.iter().any(|item| is_salvaged(item.holder));
        let is_pruned = |sequence| {
            history.reaches(sequence) && history.position_of(sequence).is_none() && {
                history.pins().last().is_some_and(|newest| newest.sequence > sequence)
            }
        };
        let stored =
            self.unwritten.get(&sequence).cloned().or_else(|| files::read_packed(&self.file_of(sequence)).ok()?);
        let record = match stored.filter(is_true) {
            _ if is_pruned(sequence) => None,
            None => self.judge_again(sequence)?,
            record => record,
        };
        let Some(mut record) = record else {
            self.forget(sequence);
            return Ok(None);
        };
        record.items.retain(|item| !is_pruned(item.holder.sequence));
        Ok(Some(record))
    }

    /// Whether so much has happened that the open records should be reviewed without being asked for.
    pub fn is_review_due(&self) -> bool {
        self.summary.judged_to >= self.summary.reviewed_to + STEPS_BETWEEN_REVIEWS
    }

    /// Takes the files that have come back since the last review off the open records.
    pub fn review(&mut self) -> Result<()> {
        if self.summary.reviewed_to >= self.summary.judged_to {
            return Ok(());
        }
        let history = History::since(
            &self.timeline,
            self.summary.open.first().map_or(u64::MAX, |it| it.saturating_sub(1)).min(self.summary.reviewed_to),
        )?;
        let returns = Returns::after(&history, self.summary.reviewed_to)?;
        for sequence in self.summary.open.clone() {
            let Some(mut record) = self.record(&history, sequence)? else { continue };
            let count = record.items.len();
            let by = returns.take_off(&mut record, &self.context);
            if by == BroughtBy::Restore {
                self.summary.last_recovered = self.summary.last_recovered.max(sequence);
            }
            if record.is_empty() {
                self.forget(sequence);
            } else if record.items.len() < count {
                self.write(record);
            }
        }
        self.summary.reviewed_to = returns.searched_to.min(self.summary.judged_to);
        Ok(())
    }

    /// Removes the record of a step, if there is one.
    pub fn forget(&mut self, sequence: u64) {
        let Summary { open, tidied, .. } = &mut self.summary;
        let was_listed = open.remove(&sequence) | tidied.remove(&sequence);
        if was_listed && self.lock.is_some() {
            let _ = scratch::discard(&self.file_of(sequence));
        }
    }

    fn write(&mut self, record: Discarded) {
        let sequence = record.step.sequence;
        if self.lock.is_none() || files::write_packed(&self.file_of(sequence), &record, Durability::Cached).is_err() {
            // The summary must not get ahead of a record that is still as it was.
            self.lock = None;
            self.unwritten.insert(sequence, record);
        }
    }

    fn save(&mut self) -> Result<()> {
        if self.lock.is_some() && self.summary != self.saved {
            files::write_json(&cache_folder(&self.timeline).join("summary"), &self.summary, Durability::Cached)?;
            self.saved = self.summary.clone();
        }
        Ok(())
    }

    /// Saves what can be saved, and lets others have the cache. From here on it is only read.
    pub fn release(&mut self) {
        let _ = self.save();
        self.lock = None;
    }

    fn file_of(&self, sequence: u64) -> PathBuf {
        cache_folder(&self.timeline).join(sequence.to_string())
    }
}

impl Drop for LossCache {
    fn drop(&mut self) {
        self.release();
    }
}

pub fn cache_folder(timeline: &Timeline) -> PathBuf {
    timeline.cache("losses")
}
