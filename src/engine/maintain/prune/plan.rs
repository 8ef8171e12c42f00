//! Holding one timeline against a policy, and deleting the snapshots that it gives up.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    budget::Candidate,
    grace::Notices,
    report::Report,
    rescued::Holdings,
    retention::{self, Facts, Presence, Reason, Verdict},
};
use crate::{
    engine::{
        history::History,
        loss::{self, Losses, LostItem},
        maintain::delete::Deleter,
    },
    model::{Oid, Selection, Snapshot, State},
    platform::base::{
        clock,
        error::{damage, problem},
        files::{self, Durability},
        lock::LOCK_TIMEOUT,
        text,
    },
    scan::{capture::Unobserved, project::Project},
    storage::{
        settings::Retention,
        store::Grounds,
        timeline::{About, Timeline, Whereabouts},
    },
};

/// In a list of sequence numbers, this stands for the timeline itself.
const WHOLE_TIMELINE: u64 = 0;

/// One timeline's snapshots, newest first, and what is to become of each.
pub struct PrunePlan {
    pub timeline: Timeline,
    history: History,
    pub verdicts: Vec<Verdict>,
    /// The timeline as a whole has had its time.
    pub is_expired: bool,
    /// The sequence numbers of lost work that is old enough for the budget to take.
    overdue: BTreeSet<u64>,
    deleted: HashSet<Oid>,
    last_used: Option<Timestamp>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct GivenNotices {
    expired: Notices,
    overdue: Notices,
}

/// How far the budget may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    History,
    OldLostWork,
}

impl PrunePlan {
    /// Fails unless every snapshot can be read, since one that cannot may be what shows a loss.
    pub fn new(timeline: &Timeline) -> Result<Self> {
        let last_used = timeline.last_used();
        let history = History::of(timeline)?;
        if history.newest_first().count() < history.pins().len() {
            let unreadable = text::count(history.unreadable(), "snapshot");
            return Err(damage(format!("{unreadable} cannot be read, so nothing is deleted")));
        }
        Ok(Self {
            timeline: timeline.clone(),
            history,
            verdicts: Vec::new(),
            is_expired: false,
            overdue: BTreeSet::new(),
            deleted: HashSet::new(),
            last_used,
        })
    }

    /// What has been destroyed since the newest snapshot is lost work too.
    pub fn look_at_disk(&mut self, project: &Project) -> Result<()> {
        self.history.add_disk(project, &Unobserved).map(drop)
    }

    fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.history.newest_first().map(|(_, snapshot)| snapshot).filter(|snapshot| !snapshot.is_pending())
    }

    pub fn facts(&self) -> Result<Vec<Facts>> {
        let open_bases: HashSet<_> = self.timeline.ledger().open_bases().collect();
        // The losing step stays with the snapshot that holds the work, since it is what shows the loss.
        let mut showing_losses = HashSet::new();
        for loss in Losses::of(&self.history)?.outstanding_for_certain()? {
            showing_losses.extend(loss.needed_snapshots());
        }
        let facts = |snapshot: &Snapshot| Facts {
            time: snapshot.time,
            is_manual_checkpoint: snapshot.checkpoint().is_some_and(|checkpoint| !checkpoint.auto),
            is_open_base: open_bases.contains(&snapshot.sequence),
            holds_lost_work: showing_losses.contains(&snapshot.sequence),
            is_quiet: snapshot.is_quiet,
        };
        Ok(self.snapshots().map(facts).collect())
    }

    pub fn holdings(&self, settings: &Retention) -> Result<Holdings> {
        let losses = Losses::of(&self.history)?.outstanding_for_certain()?;

        Ok(Holdings {
            timeline: self.timeline.clone(),
            budget: settings.rescue_max_bytes,
            keep: retention::days(settings.keep_days),
            has_lost_objects: losses.iter().flat_map(|loss| &loss.items).any(|item| item.content.git_item().is_some()),
        })
    }

    /// Applies the ordinary policy.
    pub fn judge_by_age(&mut self, about: Option<About>, settings: &Retention, may_write: bool) -> Result<()> {
        let now = clock::now();
        let fetched = about.as_ref().and_then(|about| about.fetched);
        let presence = about.map_or(Ok(Presence::InUse), |about| self.look_for_directory(about, now, may_write))?;
        let mut facts = self.facts()?;
        for facts in facts.iter_mut() {
            facts.time = fetched.unwrap_or(facts.time);
            facts.is_manual_checkpoint &= fetched.is_none();
        }
        retention::correct_times(&mut facts, now);
        let created = || Timestamp::try_from(fs::metadata(self.timeline.about_file()).ok()?.modified().ok()?).ok();
        let last_used = self.last_used.filter(|_| fetched.is_none());
        let last_activity = facts.iter().map(|facts| facts.time).chain(last_used).max().or_else(created).unwrap_or(now);
        self.is_expired = retention::has_expired(presence, last_activity, settings, now);
        self.verdicts = retention::by_age(&facts, self.is_expired, settings, now);
        // A holder is as old as the loss, which the snapshot after it shows.
        let is_overdue = |rank: &usize| retention::is_overdue(facts[rank.saturating_sub(1)].time, settings, now);
        let sequences: Vec<_> = self.snapshots().map(|snapshot| snapshot.sequence).collect();
        let lost_work = (0..facts.len()).filter(|rank| self.verdicts[*rank] == Verdict::Keep(Reason::LostWork));
        self.overdue = lost_work.filter(is_overdue).map(|rank| sequences[rank]).collect();
        Ok(())
    }

    fn look_for_directory(&mut self, about: About, now: Timestamp, may_write: bool) -> Result<Presence> {
        let whereabouts = about.whereabouts();
        // It may have come back and gone again since it was last looked for.
        let noticed = about.gone_since.filter(|since| self.last_used <= Some(*since) && *since <= now);
        let gone_since = (whereabouts == Whereabouts::Gone).then(|| noticed.unwrap_or(now));
        if gone_since != about.gone_since && may_write {
            self.timeline.set_about(&About { gone_since, ..about })?;
        }
        if gone_since.is_some() {
            self.history.add_removal()?;
        }
        if self.timeline.is_watched() || whereabouts == Whereabouts::OutOfReach {
            return Ok(Presence::InUse);
        }
        Ok(gone_since.map_or(Presence::Unwatched, Presence::GoneSince))
    }

    /// Spares whatever a run a day earlier did not find past its time too.
    pub fn give_notice(&mut self) -> Result<()> {
        let (file, now) = (self.timeline.state("notices"), clock::now());
        let before: GivenNotices = files::read_json(&file).unwrap_or_default();
        let mut notices = before.clone();
        let sequences: Vec<_> = self.snapshots().map(|snapshot| snapshot.sequence).collect();
        let doomed = sequences.iter().zip(&self.verdicts).filter(|(_, verdict)| **verdict == Verdict::Delete);
        let found = doomed.map(|(sequence, _)| *sequence).chain(self.is_expired.then_some(WHOLE_TIMELINE));
        let confirmed = notices.expired.confirm(found.collect(), now);
        self.overdue = notices.overdue.confirm(std::mem::take(&mut self.overdue), now);
        if notices != before {
            self.timeline.create_folders()?;
            files::write_json(&file, &notices, Durability::Cached)?;
        }
        self.is_expired = confirmed.contains(&WHOLE_TIMELINE);
        for (sequence, verdict) in sequences.iter().zip(&mut self.verdicts) {
            if *verdict == Verdict::Delete && !confirmed.contains(sequence) {
                *verdict = Verdict::Keep(Reason::OnNotice);
            }
        }
        Ok(())
    }

    pub fn by_unit(&self, unit: &str, count: u64, drop_lost_work: bool) -> Result<Vec<Verdict>> {
        let mut seen = 0;
        let judge = |(snapshot, facts): (&Snapshot, Facts)| {
            if snapshot.checkpoint().is_none_or(|checkpoint| checkpoint.unit != unit) {
                return Verdict::Keep(Reason::NotSelected);
            }
            seen += 1;
            if seen > count && facts.holds_lost_work && !drop_lost_work {
                return Verdict::Keep(Reason::LostWork);
            }
            Verdict::keep_if(seen <= count, Reason::AmongNewest)
        };
        Ok(self.snapshots().zip(self.facts()?).map(judge).collect())
    }

    pub fn by_paths(&self, selection: &Selection) -> Result<Vec<Verdict>> {
        // Only the trees count: a path that is skipped has no bytes in the store.
        let holds = |state: &State| {
            anyhow::Ok(!self.history.contents.objects.files(&State::of_tree(state.files), selection)?.is_empty())
        };
        self.snapshots()
            .map(|snapshot| {
                Ok(Verdict::keep_if(!holds(&snapshot.state)? && !holds(&snapshot.base.state)?, Reason::NotSelected))
            })
            .collect()
    }

    /// Fails if the only copy of lost work would go.
    pub fn refuse_to_drop_lost_work(&self, erased: &Selection) -> Result<()> {
        let doomed: HashSet<_> = self.doomed().collect();
        let losses = Losses::of(&self.history)?.outstanding_for_certain()?;
        let mut at_stake = BTreeSet::new();
        for loss in &losses {
            // Without the snapshot of its step, nothing would show the loss.
            let loses_step = loss.steps.iter().any(|step| doomed.contains(&step.id));
            let goes = |item: &&LostItem| {
                erased.contains(&item.at)
                    || doomed.contains(&item.holder.id)
                    || (loses_step && !item.content.is_captured())
            };
            let kept = loss.listed().into_iter().filter(|item| item.has_copy());
            at_stake.extend(kept.filter(goes).map(|item| &item.at));
        }
        match text::first_and_more(at_stake.into_iter()) {
            None => Ok(()),
            Some(names) => Err(problem(
                format!("that would delete the only copy of lost work ({names}), so nothing was deleted"),
                "bring it back first (`wipsnap lost`, `wipsnap recover PATH`), or add --force",
            )),
        }
    }

    /// The snapshots that the budget may take, oldest first.
    pub fn candidates(&self, reach: Reach) -> Result<Vec<Candidate>> {
        // A timeline that is on notice as a whole still needs its newest snapshot and its lost work.
        let has_notice = self.verdicts.contains(&Verdict::Keep(Reason::OnNotice));
        let unexpired = if has_notice { retention::by_count(&self.facts()?, 0, false) } else { Vec::new() };
        let may_go = |(rank, (snapshot, verdict)): &(usize, (&Snapshot, &Verdict))| match verdict {
            Verdict::Keep(Reason::OnNotice) => unexpired[*rank] == Verdict::Delete,
            Verdict::Keep(Reason::LostWork) => reach == Reach::OldLostWork && self.overdue.contains(&snapshot.sequence),
            Verdict::Keep(reason) => reason.yields_to_budget(),
            Verdict::Delete => false,
        };
        let yielding = self.snapshots().zip(&self.verdicts).enumerate().filter(may_go);
        let mut candidates: Vec<_> =
            yielding.map(|(_, (it, _))| Candidate { sequence: it.sequence, id: it.id }).collect();
        candidates.reverse();
        Ok(candidates)
    }

    pub fn give_up(&mut self, chosen: &HashSet<Oid>) {
        for (pin, verdict) in self.history.pins().iter().rev().zip(&mut self.verdicts) {
            if chosen.contains(&pin.id) {
                *verdict = Verdict::Delete;
            }
        }
    }

    /// The snapshots that are to go and are still there.
    pub fn doomed(&self) -> impl Iterator<Item = Oid> {
        let unkept =
            self.history.pins().iter().rev().zip(&self.verdicts).filter(|(_, verdict)| **verdict == Verdict::Delete);
        unkept.map(|(pin, _)| pin.id).filter(|id| !self.deleted.contains(id))
    }

    /// Deletes what the plan gives up, sparing what a hook has come to depend on since it was made.
    pub fn delete_sparing_dependents(&mut self, deleter: &Deleter, reason: Grounds, paths: &[String]) -> Result<()> {
        if self.doomed().next().is_none() {
            return Ok(());
        }
        {
            let _lock = self.timeline.lock_for_deleting(LOCK_TIMEOUT)?;
            let open_bases: HashSet<_> = self.timeline.ledger().open_bases().collect();
            for (pin, verdict) in self.history.pins().iter().rev().zip(&mut self.verdicts) {
                if open_bases.contains(&pin.sequence) {
                    verdict.spare(Reason::OpenCall);
                }
            }
            // A recorder builds on the newest snapshot, so that goes only while none can run.
            if self.verdicts[0] == Verdict::Delete {
                let has_grown =
                    self.timeline.pins()?.last().map(|pin| pin.id) != self.history.pins().last().map(|pin| pin.id);
                if has_grown || self.timeline.last_used() != self.last_used {
                    self.verdicts[0] = Verdict::Keep(Reason::Newest);
                    self.verdicts.iter_mut().for_each(|verdict| verdict.spare(Reason::Young));
                }
                return self.delete(deleter, reason, paths);
            }
        }
        // Git takes its time over thousands of refs, and no hook should wait for that.
        self.delete(deleter, reason, paths)?;
        self.timeline.lock_for_deleting(LOCK_TIMEOUT).map(drop)
    }

    pub fn delete(&mut self, deleter: &Deleter, reason: Grounds, paths: &[String]) -> Result<()> {
        let doomed: HashSet<_> = self.doomed().collect();
        let pins: Vec<_> = self.history.pins().iter().filter(|pin| doomed.contains(&pin.id)).collect();
        pins.iter().for_each(|pin| tracing::debug!(id = %pin.id.short(), ?reason, "deleting a snapshot"));
        deleter.delete_snapshots(&self.timeline, &pins, reason, paths)?;
        // A record that stays behind is passed over, since its snapshot is gone.
        let _ = loss::forget(&self.timeline, pins.iter().map(|pin| pin.sequence));
        self.deleted.extend(doomed);
        if pins.is_empty() { Ok(()) } else { self.timeline.forget_old_conversations() }
    }

    pub fn add_to(&self, report: &mut Report) {
        for (snapshot, verdict) in self.snapshots().zip(&self.verdicts) {
            match verdict {
                Verdict::Keep(reason) => report.kept.push((snapshot.id, *reason)),
                Verdict::Delete => {
                    report.deleted.push(snapshot.id);
                    report.deleted_checkpoints.extend(snapshot.checkpoint().cloned());
                }
            }
        }
    }
}
