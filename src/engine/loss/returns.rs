//! Noticing that a lost file has come back.

use std::{cell::OnceCell, collections::HashMap};

use anyhow::Result;

use super::{
    beyond::MAX_SEARCHED_BYTES,
    git_work,
    record::{LostFile, Record, Standing},
    rule::{self, Content},
    surroundings::Surroundings,
};
use crate::{
    engine::history::History,
    model::{Difference, Kind, Oid, RepoPath, RepoPathBuf, Selection, Slot, Version, merge_lines},
    platform::base::{error::is_damage, files},
    scan::rescue::{Dropped, Kept},
    storage::objects::Objects,
};

/// Work that is merged into later work is looked for in so many of the file's next versions.
const MAX_MERGES_TRIED: usize = 8;

/// The versions that some steps brought.
#[derive(Default)]
pub struct Returns {
    /// Oldest first.
    by_path: HashMap<RepoPathBuf, Vec<Arrival>>,
    /// The last step that brought each blob to any path.
    by_blob: HashMap<Oid, u64>,
    /// The precious versions that later looks saw end, each with the step of its look.
    precious: OnceCell<HashMap<RepoPathBuf, Vec<(u64, Kept)>>>,
    searched_from: u64,
    pub searched_to: u64,
}

struct Arrival {
    sequence: u64,
    blob: Oid,
    by: BroughtBy,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BroughtBy {
    Nothing,
    Edit,
    Restore,
}

impl Returns {
    /// What the steps after `sequence` brought, a pending one included.
    pub fn after(history: &History, sequence: u64) -> Result<Self> {
        let mut returns = Self { searched_from: sequence, searched_to: sequence, ..Self::default() };
        let first = history.position_of(sequence + 1).unwrap_or_else(|place| place);
        for (position, step) in (first..=history.pins().len()).filter_map(|at| Some((at, history.at(at)?))) {
            // Against its neighbour, whatever was pruned between the two.
            let before = position.checked_sub(1).and_then(|at| history.at(at)).map_or(step.base.state, |it| it.state);
            let by = if step.kind() == Kind::Restore { BroughtBy::Restore } else { BroughtBy::Edit };
            let differences = match history.objects.differences(&before, &step.state, &Selection::default()) {
                Err(error) if is_damage(&error) => Vec::new(),
                differences => differences?,
            };
            for Difference { path, after, .. } in differences {
                let Slot::File(Version { blob, .. }) = after else { continue };
                returns.by_path.entry(path).or_default().push(Arrival { sequence: step.sequence, blob, by });
                returns.by_blob.insert(blob, step.sequence);
            }
            returns.searched_to = step.sequence;
        }
        Ok(returns)
    }

    /// Removes the files that came back from `record`, and says what brought any.
    pub fn take_off(&self, record: &mut Record, objects: &Objects) -> BroughtBy {
        let mut by = BroughtBy::Nothing;
        record.files.retain(|file| {
            let own = self.brought_back(file, record.step.sequence, objects);
            by = by.max(own);
            own == BroughtBy::Nothing
        });
        by
    }

    /// As [`Self::take_off`], for what the rescue store had.
    pub fn take_off_rescued(&self, record: &mut Record, history: &History, around: &Surroundings) -> BroughtBy {
        let lost_at = record.step.sequence;
        let mut by = BroughtBy::Nothing;
        record.rescued.retain(|file| {
            let ended = self.precious(around).get(&file.path).into_iter().flatten();
            let mut later = ended
                .filter(|(step, _)| *step > lost_at)
                .map(|(_, kept)| kept)
                .chain(around.catalogue().get(&file.path));
            let Some(back) = later.find(|kept| kept.step > lost_at && kept.has_content_of(&file.kept)) else {
                return true;
            };
            let step = history.position_of(back.step).ok().and_then(|position| history.at(position));
            by = by.max(if step.is_some_and(|it| it.kind() == Kind::Restore) {
                BroughtBy::Restore
            } else {
                BroughtBy::Edit
            });
            false
        });
        let count = record.in_git.len();
        settle_git_losses(record, around);
        let is_restore = || history.newest().is_some_and(|newest| newest.kind() == Kind::Restore);
        if record.in_git.len() < count && is_restore() { BroughtBy::Restore } else { by }
    }

    fn precious(&self, around: &Surroundings) -> &HashMap<RepoPathBuf, Vec<(u64, Kept)>> {
        self.precious.get_or_init(|| {
            let mut ended = HashMap::<_, Vec<_>>::new();
            for look in around.rescue.looks(|look| look.step > self.searched_from).into_iter().flatten() {
                for turnover in look.files {
                    ended.entry(turnover.path).or_default().extend(turnover.before.map(|kept| (look.step, kept)));
                }
            }
            ended
        })
    }

    fn brought_back(&self, file: &LostFile, lost_at: u64, objects: &Objects) -> BroughtBy {
        let later = || self.by_path.get(&file.path).into_iter().flatten().filter(|it| it.sequence > lost_at);
        let is_it = |arrival: &&Arrival| arrival.blob == file.version.blob || file.standing == Standing::OutOfSight;
        let holds_its_work = |arrival: &&Arrival| holds_work_of(file, arrival.blob, objects) == Some(true);
        // A restore merges however many edits have come since.
        let worth_trying =
            || later().enumerate().filter(|(rank, it)| *rank < MAX_MERGES_TRIED || it.by == BroughtBy::Restore);
        match later().find(is_it).or_else(|| worth_trying().map(|(_, arrival)| arrival).find(holds_its_work)) {
            Some(arrival) => arrival.by,
            None if file.standing == Standing::Lost && self.by_blob.get(&file.version.blob) > Some(&lost_at) => {
                BroughtBy::Edit
            }
            None => BroughtBy::Nothing,
        }
    }
}

/// Takes off what git has again, and lets that only come along whose work is somewhere else by now.
pub fn settle_git_losses(record: &mut Record, around: &Surroundings) {
    let on_disk = |path: &RepoPath| files::read_limited(&around.on_disk(path), MAX_SEARCHED_BYTES).ok();
    record.in_git.retain_mut(|loss| match git_work::whereabouts(&loss.place, &loss.dropped, around, &on_disk) {
        git_work::Whereabouts::Back => false,
        git_work::Whereabouts::Elsewhere if matches!(loss.dropped, Dropped::Staged { .. }) => false,
        git_work::Whereabouts::Elsewhere => {
            loss.standing = Standing::Along;
            loss.is_repository()
                || (matches!(loss.dropped, Dropped::Ref { .. }) && !record.is_removal)
                || around.is_missing(&loss.place.top.join(".git"))
        }
        git_work::Whereabouts::Nowhere(work) => {
            loss.work = work;
            true
        }
    });
}

fn holds_work_of(file: &LostFile, blob: Oid, objects: &Objects) -> Option<bool> {
    let (lost, later) = (objects.blob(file.version.blob).ok()?, objects.blob(blob).ok()?);
    let base = file.replacement.map(|it| objects.blob(it.blob)).transpose().ok()?;
    let is_merged_in = |base: &Vec<u8>| merge_lines(base, &later, &lost).is_some_and(|merged| merged == later);
    let has_its_lines =
        rule::is_held_by(&Content::of(&lost), base.as_deref().map(Content::of).as_ref(), &[Content::of(&later)]);
    Some(has_its_lines || base.as_ref().is_some_and(is_merged_in))
}
