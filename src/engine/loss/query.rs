//! What is lost now.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    judge::{Judge, Judgement},
    missing::Loss,
    present,
    record::{LostFile, Record, Standing},
    register::Register,
    returns::{Returns, settle_git_losses},
    rule::{self, Content},
    surroundings::{InGit, Surroundings},
};
use crate::{
    engine::history::{History, Row},
    model::{Kind, Oid, RepoPath, SkipReason, Slot, Snapshot},
    platform::base::{
        error::{damage, problem},
        text,
    },
    scan::rescue::Dropped,
    storage::{git::BlobIds, timeline::Timeline},
};

pub struct Losses<'a> {
    history: &'a History,
    /// `None` before the first snapshot.
    register: Option<Register>,
    /// What the step that stands for the disk discarded.
    pending: Option<Judgement>,
}

impl<'a> Losses<'a> {
    pub fn of(history: &'a History) -> Result<Self> {
        let Some(timeline) = &history.timeline else { return Ok(Self { history, register: None, pending: None }) };
        let mut register = Register::open(timeline)?;
        register.review()?;
        register.release();
        let judge =
            |(position, step): (usize, &Snapshot)| Judge::new(history, &register.around, step.sequence).judge(position);
        let pending = history.pending().map(judge).transpose()?.flatten();
        Ok(Self { history, register: Some(register), pending })
    }

    /// How many steps were too damaged to say what they lost.
    pub fn unjudged(&self) -> usize {
        self.register.as_ref().map_or(0, |register| register.summary.unjudged.len())
    }

    /// How many files the steps of `row` lost that are still missing.
    pub fn count_in(&mut self, row: &Row) -> Result<usize> {
        let mut paths = HashSet::new();
        for step in row.steps.iter().filter_map(|position| self.history.at(*position)) {
            if self.register.as_ref().is_some_and(|register| register.summary.open.contains(&step.sequence))
                && let Some(loss) = self.load(step.sequence)?.and_then(|record| self.still_missing(record))
            {
                paths.extend(loss.items().into_iter().map(|it| it.path));
            }
        }
        Ok(paths.len())
    }

    /// Every loss of which something is still missing, newest first. Tidy-ups are not among them.
    pub fn outstanding(&mut self) -> Result<Vec<Loss>> {
        let records = self.open_records()?;
        Ok(self.gather(records, |_| true))
    }

    /// Newest first.
    fn open_records(&mut self) -> Result<Vec<Record>> {
        let open = self.register.as_ref().map(|register| register.summary.open.clone()).unwrap_or_default();
        let on_disk = Returns::after(self.history, self.history.pins().last().map_or(0, |pin| pin.sequence))?;
        let mut records = Vec::from_iter(self.pending.iter().map(|it| it.record.clone()).filter(|it| !it.is_tidy));
        for sequence in open.into_iter().rev() {
            if let Some(mut record) = self.load(sequence)? {
                on_disk.take_off(&mut record, &self.history.objects);
                self.register.iter().for_each(|register| settle_git_losses(&mut record, &register.around));
                records.push(record);
            }
        }
        self.add_files_that_went_unseen(&mut records)?;
        Ok(records)
    }

    fn gather(&self, mut records: Vec<Record>, is_wanted: impl Fn(&Loss) -> bool) -> Vec<Loss> {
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
        let in_git = records.iter().filter(|it| !it.in_git.is_empty()).filter_map(|it| self.still_missing(it.clone()));
        let dropped: HashSet<_> =
            in_git.filter(is_theirs).flat_map(|loss| loss.in_git).flat_map(|it| it.work).collect();
        Ok(self
            .gather(records, |loss| is_theirs(loss) || loss.files.iter().any(|it| dropped.contains(&it.version.blob))))
    }

    /// As [`Self::outstanding`], for deciding what to delete: a step that cannot be judged is an error.
    pub fn outstanding_for_certain(&mut self) -> Result<Vec<Loss>> {
        let losses = self.outstanding()?;
        match self.unjudged() {
            0 => Ok(losses),
            count => Err(damage(format!("{} cannot be judged, so nothing is deleted", text::count(count, "snapshot")))),
        }
    }

    /// How many steps were tidy-ups, whether or not their files have come back.
    pub fn count_tidy_ups(&self) -> usize {
        let recorded = self.register.iter().flat_map(|register| &register.summary.tidied);
        let is_pending = self.pending.as_ref().is_some_and(|it| it.record.is_tidy);
        recorded.filter(|sequence| self.history.position_of(**sequence).is_ok()).count() + usize::from(is_pending)
    }

    /// The tidy-ups and the losses that were dismissed, newest first. Each is read when it is asked for.
    pub fn quiet(&mut self) -> impl Iterator<Item = Result<Loss>> {
        let summary = self.register.as_ref().map(|register| register.summary.clone()).unwrap_or_default();
        let pending = self.pending.as_ref().map(|it| it.record.clone()).filter(|record| record.is_tidy);
        let pending = pending.and_then(|record| self.still_missing(record));
        let sequences: Vec<_> = summary.tidied.union(&summary.dismissed).copied().collect();
        let load = move |sequence| {
            let Some(mut record) = self.load(sequence)? else { return Ok(None) };
            let present = self.history.newest_first().next().map(|(_, step)| step.state);
            let is_there = |file: &LostFile| self.history.objects.slot(&present?, &file.path).ok()?.file();
            record.files.retain(|file| is_there(file).is_none_or(|there| there.blob != file.version.blob));
            self.register.iter().for_each(|register| settle_git_losses(&mut record, &register.around));
            let is_dismissed = summary.dismissed.contains(&sequence);
            Ok(self.still_missing(record).map(|loss| Loss { is_dismissed, ..loss }))
        };
        pending.map(Ok).into_iter().chain(sequences.into_iter().rev().map(load).filter_map(Result::transpose))
    }

    /// The tidy-up that the newest step was, if it was one.
    pub fn newest_tidy_up(&mut self) -> Result<Option<Loss>> {
        let history = self.history;
        let is_newest = |loss: &Loss| {
            let newest_row = history.rows(false).next().map(|row| row.snapshot);
            loss.id.is_none() || newest_row.is_some_and(|row| loss.is_named_by(row.id))
        };
        Ok(self.quiet().next().transpose()?.filter(|loss| loss.is_tidy && !loss.is_dismissed && is_newest(loss)))
    }

    /// Whether a restore has brought back a loss that came after `loss`.
    pub fn is_older_than_a_recovery(&self, loss: &Loss) -> bool {
        self.register.as_ref().is_some_and(|register| register.summary.last_recovered > loss.newest_sequence())
    }

    /// The newest step that took much out of the project, or the call that it was part of.
    pub fn last_large_removal(&self) -> Option<&'a Snapshot> {
        if self.pending.as_ref().is_some_and(|pending| pending.has_removed_much && !pending.record.is_tidy) {
            return Some(self.history.pending()?.1);
        }
        let position = self.history.position_of(self.register.as_ref()?.summary.last_large_removal?).ok()?;
        let step = self.history.call_during(position).or_else(|| self.history.at(position))?;
        let mut later = self.history.newest_first().take(200).take_while(|(at, _)| *at > position);
        (!later.any(|(_, later)| later.kind() == Kind::Restore)).then_some(step)
    }

    fn load(&mut self, sequence: u64) -> Result<Option<Record>> {
        self.register.as_mut().map_or(Ok(None), |register| register.record(self.history, sequence))
    }

    /// Moves each file that left the snapshots' sight, and then the disk, to the step at which it went.
    fn add_files_that_went_unseen(&self, records: &mut Vec<Record>) -> Result<()> {
        let Some(Register { around, .. }) = &self.register else { return Ok(()) };
        let has_gone = |file: &mut LostFile| file.standing == Standing::OutOfSight && around.is_missing(&file.path);
        let mut gone = Vec::new();
        for record in records.iter_mut() {
            gone.extend(record.files.extract_if(.., has_gone).map(|file| (record.step, file)));
        }
        // The rescue store has followed it further than snapshots did.
        let rescued =
            records.iter().flat_map(|record| &record.rescued).filter(|it| around.rescue.check(&it.kept).is_ok());
        let rescued: HashSet<_> = rescued.map(|it| &it.path).collect();
        gone.retain(|(_, file)| !rescued.contains(&file.path));
        for (hidden_at, file) in gone {
            let Some(step) = self.first_without(&file.path, hidden_at.sequence) else { continue };
            let position =
                records.iter().position(|record| record.step.sequence <= step.sequence).unwrap_or(records.len());
            if records.get(position).is_none_or(|record| record.step.sequence != step.sequence) {
                records.insert(position, Record::of(step));
            }
            // An ignored file is most likely as it was last seen. One that grew too large is not.
            records[position]
                .unsaved
                .retain(|it| it.reason != Some(SkipReason::Ignored) || !file.path.is_within(&it.path));
            records[position].files.push(LostFile {
                standing: Standing::Lost,
                hidden_at: Some(hidden_at.sequence),
                ..file
            });
        }
        Ok(())
    }

    /// The first step after `sequence` that knows of nothing at `path`, else the newest.
    fn first_without(&self, path: &RepoPath, sequence: u64) -> Option<&'a Snapshot> {
        let history = self.history;
        let later: Vec<_> =
            (history.position_of(sequence).unwrap_or_else(|place| place)..history.pins().len()).collect();
        let has_it = |position: &usize| {
            history
                .at(*position)
                .is_some_and(|step| history.objects.slot(&step.state, path).is_ok_and(|it| it != Slot::Absent))
        };
        let found = later.get(later.partition_point(has_it)).and_then(|position| history.at(*position));
        found.or_else(|| Some(history.newest_first().next()?.1))
    }

    /// What of `record` is neither on the disk nor in git now.
    fn still_missing(&self, mut record: Record) -> Option<Loss> {
        let around = &self.register.as_ref()?.around;
        let (mut files, mut along) = (Vec::new(), Vec::new());
        for file in record.files.into_iter().filter(|file| file.standing != Standing::OutOfSight) {
            match file.standing {
                Standing::Lost if !self.is_kept_by_git(around, &file) => files.push(file),
                Standing::Lost if !record.is_removal => {}
                _ => along.push(file),
            }
        }
        let (rescued, mut unsaved) = present::still_missing(record.rescued, around);
        unsaved.extend(record.unsaved.into_iter().filter(|it| !around.is_on_disk(&it.path)));
        unsaved.extend(present::without_objects(&mut record.in_git, around));
        let mut standings = rescued.iter().map(|it| it.standing).chain(record.in_git.iter().map(|it| it.standing));
        let has_more = standings.any(|it| it == Standing::Lost) || (record.is_removal && !along.is_empty());
        if files.is_empty() && unsaved.is_empty() && !has_more {
            return None;
        }
        let position = self.history.position_of(record.step.sequence).ok();
        let call = position.and_then(|position| self.history.call_during(position));
        Some(Loss {
            id: call.map(|call| call.id).or(record.step.recorded_id()),
            time: record.time,
            call: call.map(|call| call.subject.clone()),
            files,
            along,
            rescued,
            in_git: record.in_git,
            unsaved,
            is_tidy: record.is_tidy,
            is_dismissed: false,
            steps: vec![record.step],
            call_start: call.map_or(u64::MAX, |call| call.base.sequence.unwrap_or(0)),
            first_time: record.time,
        })
    }

    /// Whether git's commits, stashes and index have the file's work.
    fn is_kept_by_git(&self, around: &Surroundings, file: &LostFile) -> bool {
        let Some(InGit { git, path, .. }) = around.in_git(&file.path) else { return false };
        let mut blobs = git.blobs_at(git.safe_commits(), path);
        blobs.extend(git.staged(path));
        if blobs.contains(&file.version.blob) {
            return true;
        }
        let objects = &self.history.objects;
        let Ok(bytes) = objects.blob(file.version.blob) else { return false };
        let is_in_history = |ids: BlobIds| {
            let history =
                || Vec::from_iter(git.repository.head().commit.into_iter().flat_map(|head| git.ancestors(head)));
            blobs.iter().any(|blob| ids.contains(*blob))
                || (git.stored(&ids).is_some() && git.holds(&history(), path, &ids))
        };
        if git.ids_of(&bytes).is_ok_and(is_in_history) {
            return true;
        }
        let versions: Vec<_> = blobs.iter().filter_map(|blob| Some(Content::of(&git.content(*blob)?))).collect();
        let replacement = file.replacement.and_then(|it| objects.blob(it.blob).ok()).map(|it| Content::of(&it));
        rule::is_held_by(&Content::of(&bytes), replacement.as_ref(), &versions)
    }
}

/// Work that went into a stash or the index, and that snapshots saw before, is reported as its files.
fn drop_what_files_stand_for(records: &mut [Record]) {
    let files = records.iter().flat_map(|record| &record.files).filter(|file| file.standing == Standing::Lost);
    let reported: HashSet<_> = files.map(|file| file.version.blob).collect();
    for record in records {
        record.in_git.retain(|loss| {
            let is_uncommitted = matches!(loss.dropped, Dropped::Stash(_) | Dropped::Staged { .. });
            !is_uncommitted || loss.work.is_empty() || !loss.work.iter().all(|blob| reported.contains(blob))
        });
    }
}

/// Judges the timeline's new steps while git is still as they left it.
pub fn catch_up(timeline: &Timeline) -> Result<()> {
    let mut register = Register::open(timeline)?;
    if register.is_review_due() { register.review() } else { Ok(()) }
}

/// Stops reporting `loss`, and keeping its snapshots.
pub fn dismiss(timeline: &Timeline, loss: &Loss) -> Result<()> {
    let hidings = loss.files.iter().filter_map(|file| file.hidden_at);
    Register::open(timeline)?.dismiss(loss.steps.iter().map(|step| step.sequence).chain(hidings))
}

/// Removes the records of steps that have been pruned.
pub fn forget(timeline: &Timeline, sequences: impl Iterator<Item = u64>) -> Result<()> {
    let mut register = Register::open(timeline)?;
    sequences.for_each(|sequence| register.forget(sequence));
    Ok(())
}

/// The loss that `id` is a step of, else the newest whose files it holds.
pub fn find_loss(all: &mut Losses, outstanding: Vec<Loss>, id: Oid) -> Result<Loss> {
    let mut by_holder = None;
    for loss in outstanding.into_iter().map(Ok).chain(all.quiet()) {
        let loss = loss?;
        if loss.is_named_by(id) {
            return Ok(loss);
        }
        if by_holder.is_none() && loss.items().iter().any(|item| item.holder == Some(id)) {
            by_holder = Some(loss);
        }
    }
    let id = id.short();
    let hint = format!("`wipsnap lost` lists what is missing, and `wipsnap undo {id}` takes back any step");
    by_holder.ok_or_else(|| problem(format!("nothing that {id} discarded is still missing"), hint))
}
