//! Holding one timeline against a policy, and deleting the refs that it gives up.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Report,
    retention::{self, Facts, Presence, Reason},
};
use crate::{
    base::{
        clock,
        error::{self, IfPresent},
        lock::PATIENCE,
        paths::Selection,
        text,
    },
    project::{Settings, StoreKind},
    store::{Maintenance, State},
    timeline::{About, History, Kind, LossFinder, Pin, Snapshot, Timeline, heal, transfer},
};

/// One timeline's snapshots, newest first, and what is to become of each.
pub struct Plan {
    timeline: Timeline,
    history: History,
    /// The positions of those that can be read. The others are left for `verify`.
    positions: Vec<usize>,
    pub verdicts: Vec<Option<Reason>>,
    deleted: HashSet<usize>,
    last_used: Option<Timestamp>,
}

impl Plan {
    pub fn new(timeline: &Timeline) -> Result<Self> {
        let last_used = heal::last_used(timeline);
        let history = History::of(timeline)?;
        let positions = history.newest_first().map(|(position, _)| position).collect();
        Ok(Self {
            timeline: timeline.clone(),
            history,
            positions,
            verdicts: Vec::new(),
            deleted: HashSet::new(),
            last_used,
        })
    }

    fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.positions.iter().filter_map(|position| self.history.at(*position))
    }

    pub fn facts(&self) -> Result<Vec<Facts>> {
        let open_bases: HashSet<_> = self.timeline.ledger().open_bases().collect();
        let losses = LossFinder::new(&self.history).losses()?;
        let holders: HashSet<_> = losses.iter().flat_map(|loss| &loss.files).map(|file| file.holder).collect();
        // The losing step stays with the holder, since it is what shows the loss.
        let holder_sequences: HashSet<_> = self
            .snapshots()
            .filter(|snapshot| holders.contains(&snapshot.id))
            .map(|snapshot| snapshot.sequence)
            .collect();
        let facts = |snapshot: &Snapshot| Facts {
            time: snapshot.time,
            is_manual_checkpoint: snapshot.details.checkpoint.as_ref().is_some_and(|checkpoint| !checkpoint.auto),
            is_open_base: open_bases.contains(&snapshot.sequence),
            holds_lost_work: holders.contains(&snapshot.id)
                || snapshot.previous.is_some_and(|previous| holder_sequences.contains(&previous)),
        };
        Ok(self.snapshots().map(facts).collect())
    }

    /// Applies the ordinary policy, and says whether the whole timeline has expired.
    pub fn judge_by_age(&mut self, about: Option<About>, settings: &Settings, may_write: bool) -> Result<bool> {
        let now = clock::now();
        let fetched = about.as_ref().and_then(|about| about.fetched);
        let mut presence = Presence::InUse;
        if let Some(about) = about.filter(|_| self.history.unreadable() == 0) {
            // It may have come back and gone again since it was last looked for.
            let noticed = about.gone_since.filter(|since| self.last_used <= Some(*since));
            let gone_since = about.is_gone().then(|| noticed.unwrap_or(now));
            if gone_since != about.gone_since && may_write {
                self.timeline.set_about(&About { gone_since, ..about })?;
            }
            if gone_since.is_some() {
                self.history.add_pending(State::empty(self.history.store.hash), None);
            }
            if !self.timeline.is_watched() {
                presence = gone_since.map_or(Presence::Unwatched, Presence::GoneSince);
            }
        }
        let mut facts = self.facts()?;
        for facts in facts.iter_mut() {
            facts.time = fetched.unwrap_or(facts.time);
            facts.is_manual_checkpoint &= fetched.is_none();
        }
        let created =
            || Timestamp::try_from(fs::metadata(self.timeline.dir.join("about.json")).ok()?.modified().ok()?).ok();
        let last_activity = facts
            .iter()
            .map(|facts| facts.time)
            .chain(self.last_used.filter(|_| fetched.is_none()))
            .max()
            .or_else(created)
            .unwrap_or(now);
        let is_expired = retention::has_expired(presence, last_activity, settings, now);
        self.verdicts = retention::by_age(&facts, is_expired, settings, now);
        Ok(is_expired)
    }

    pub fn by_unit(&self, unit: &str, count: u64) -> Vec<Option<Reason>> {
        let mut seen = 0;
        let judge = |snapshot: &Snapshot| {
            if snapshot.details.checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.unit != unit) {
                return Some(Reason::NotSelected);
            }
            seen += 1;
            (seen <= count).then_some(Reason::AmongNewest)
        };
        self.snapshots().map(judge).collect()
    }

    pub fn by_paths(&self, selection: &Selection) -> Result<Vec<Option<Reason>>> {
        // Only the trees count: a path that is skipped has no bytes in the store.
        let holds = |state: &State| {
            anyhow::Ok(!self.history.objects.files(&State::of_tree(state.files), selection)?.is_empty())
        };
        self.snapshots()
            .map(|snapshot| {
                Ok((!holds(&snapshot.state)? && !holds(&snapshot.base.state)?).then_some(Reason::NotSelected))
            })
            .collect()
    }

    /// Fails if the only copy of lost work would go, other than that of the `erased` paths.
    pub fn refuse_to_drop_lost_work(&self, erased: &Selection) -> Result<()> {
        let doomed: HashSet<_> = self.doomed().into_iter().map(|position| self.history.pins()[position].id).collect();
        let lost = LossFinder::new(&self.history).losses()?.into_iter().flat_map(|loss| loss.files);
        let at_stake =
            lost.filter(|file| !file.has_twin && doomed.contains(&file.holder) && !erased.contains(&file.path));
        match text::first_and_more(at_stake.map(|file| file.path).collect::<BTreeSet<_>>().into_iter()) {
            None => Ok(()),
            Some(names) => Err(error::problem(
                format!("those snapshots also hold the only copy of lost work ({names}), so nothing was deleted"),
                "bring it back first (`wipsnap lost`, `wipsnap recover PATH`), or add --force",
            )),
        }
    }

    /// About how many bytes go with the snapshot: those of the versions that it replaced.
    fn weight(&self, rank: usize) -> u64 {
        let objects = &self.history.objects;
        let differences = self
            .history
            .at(self.positions[rank])
            .and_then(|snapshot| snapshot.own_differences(objects, &Selection::default()).ok());
        1024 + differences
            .iter()
            .flatten()
            .filter_map(|difference| objects.size(difference.before.file()?.blob))
            .sum::<u64>()
    }

    fn doomed(&self) -> Vec<usize> {
        let unkept = self.positions.iter().zip(&self.verdicts).filter(|(_, verdict)| verdict.is_none());
        unkept.map(|(position, _)| *position).filter(|position| !self.deleted.contains(position)).collect()
    }

    /// Deletes what the plan gives up, sparing what a hook has come to depend on since it was made.
    pub fn delete_sparing_dependents(&mut self, maintenance: &Maintenance) -> Result<()> {
        if self.doomed().is_empty() {
            return Ok(());
        }
        {
            let _lock = self.timeline.lock_for_deleting(PATIENCE)?;
            let open_bases: HashSet<_> = self.timeline.ledger().open_bases().collect();
            for (position, verdict) in self.positions.iter().zip(&mut self.verdicts) {
                if open_bases.contains(&self.history.pins()[*position].sequence) {
                    verdict.get_or_insert(Reason::OpenCall);
                }
            }
            // A recorder builds on the newest snapshot, so that goes only while none can run.
            if self.verdicts[0].is_none() {
                let has_grown =
                    self.timeline.pins()?.last().map(|pin| pin.id) != self.history.pins().last().map(|pin| pin.id);
                if has_grown || heal::last_used(&self.timeline) != self.last_used {
                    self.verdicts[0] = Some(Reason::Newest);
                    self.verdicts.iter_mut().for_each(|verdict| _ = verdict.get_or_insert(Reason::Young));
                }
                return self.delete(maintenance);
            }
        }
        // Git takes its time over thousands of refs, and no hook should wait for that.
        self.delete(maintenance)?;
        self.timeline.lock_for_deleting(PATIENCE).map(drop)
    }

    pub fn delete(&mut self, maintenance: &Maintenance) -> Result<()> {
        let doomed = self.doomed();
        let pins: Vec<&Pin> = doomed.iter().map(|position| &self.history.pins()[*position]).collect();
        let both_refs =
            |pin: &&Pin| [Kind::Manual, Kind::Checkpoint].map(|kind| self.timeline.ref_name(kind, pin.sequence));
        let mut names: Vec<_> = pins.iter().flat_map(both_refs).collect();
        if let Some(snapshot) = doomed.first().and_then(|position| self.history.at(*position)) {
            names.extend(transfer::fetched_refs(&self.history.store, &snapshot.origin.timeline)?);
        }
        maintenance.delete_refs(&names)?;
        for pin in pins {
            fs::remove_file(self.timeline.dir.join("dropped").join(pin.id.to_string())).if_present()?;
        }
        self.deleted.extend(doomed);
        Ok(())
    }

    pub fn add_to(&self, report: &mut Report) {
        for (snapshot, verdict) in self.snapshots().zip(&self.verdicts) {
            match verdict {
                Some(reason) => report.kept.push((snapshot.id, *reason)),
                None => {
                    report.deleted.push(snapshot.id);
                    report.deleted_checkpoints.extend(snapshot.details.checkpoint.clone());
                }
            }
        }
    }
}

/// Gives up the oldest snapshots that may go, until they seem to account for `excess` bytes.
/// Returns whether there were any.
pub fn give_way_to_budget(plans: &mut [Plan], excess: u64) -> bool {
    let mut candidates = Vec::new();
    for (number, plan) in
        plans.iter().enumerate().filter(|(_, plan)| excess > 0 && plan.history.store.kind == StoreKind::Shadow)
    {
        let yielding = plan
            .snapshots()
            .zip(&plan.verdicts)
            .enumerate()
            .filter(|(_, (_, verdict))| verdict.is_some_and(Reason::yields_to_budget));
        candidates.extend(yielding.map(|(rank, (snapshot, _))| (snapshot.time, std::cmp::Reverse(rank), number)));
    }
    candidates.sort();
    let mut freed = 0;
    for (_, std::cmp::Reverse(rank), number) in &candidates {
        if freed >= excess {
            break;
        }
        freed += plans[*number].weight(*rank);
        plans[*number].verdicts[*rank] = None;
    }
    !candidates.is_empty()
}
