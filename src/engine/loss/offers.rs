//! What the latest steps took away that the rule does not call lost, for whoever misses something all the same.

use std::{
    cell::LazyCell,
    collections::{BTreeSet, HashSet},
};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    context::LossContext,
    harm::Harm,
    item::{Discarded, LostItem},
    returns::Returns,
    rule::How,
};
use crate::{
    engine::history::{History, Undone},
    model::{Digest, Location, Oid, RepoPath, Snapshot, State, database, is_binary, merge_lines},
    platform::{base::error::is_damage, sys::stamp::Stamp},
};

/// So many rows are looked at, or so many snapshots if most of them are quiet.
const MAX_ROWS: usize = 20;
const MAX_SNAPSHOTS: usize = 200;
const MAX_OFFERS: usize = 4;
/// Of one row, so many changed files are read to tell an edit from a replacement.
const MAX_READ: usize = 200;
/// A command with more paths is hard to check.
const MAX_NAMED: usize = 8;

/// A step, with what it took away that has not come back.
#[derive(Clone)]
pub struct Offer {
    /// `None` for what has happened since the last snapshot.
    pub id: Option<Oid>,
    pub time: Timestamp,
    pub subject: String,
    pub items: Vec<LostItem>,
    /// Some of it cannot be merged with what has been written since.
    has_conflict: bool,
    /// What the step left.
    pub left: State,
    /// The files that git had, and has since committed as the step left them.
    pub committed_since: HashSet<Location>,
}

/// The command that takes up an offer.
#[derive(Clone)]
pub enum WayBack {
    Recover(Oid),
    /// With no paths, all of it.
    Undo(Oid, Vec<Location>),
    RecoverPaths(Vec<Location>),
    /// The files as they were before the step, in place of later work.
    Restore(Oid, Vec<Location>),
}

/// The offers of the latest steps, and what could not be seen in those steps.
#[derive(Clone, Default)]
pub struct Offers {
    /// Most likely first.
    pub steps: Vec<Offer>,
    /// Tools' outputs, of which nothing is kept.
    pub changed_unseen: Vec<Location>,
    pub gone_unseen: Vec<Location>,
}

impl Offer {
    pub fn of(step: &Snapshot, items: Vec<LostItem>) -> Self {
        Self {
            id: (!step.is_pending()).then_some(step.id),
            time: step.time,
            subject: step.subject.clone(),
            items,
            has_conflict: false,
            left: step.state,
            committed_since: HashSet::new(),
        }
    }

    /// `None` if nothing of it has a copy.
    pub fn way_back(&self) -> Option<WayBack> {
        let places = Vec::from_iter(self.items.iter().filter(|item| item.has_copy()).map(|item| &item.at));
        let has_part_of_git = self.items.iter().any(|item| item.content.git_item().is_some());
        let has_edits = self.items.iter().any(|item| item.has_copy() && item.how == How::Edited);
        let named = if places.len() <= MAX_NAMED { places.iter().copied().cloned().collect() } else { Vec::new() };
        Some(match self.id {
            _ if places.is_empty() => return None,
            None if named.is_empty() => WayBack::RecoverPaths(vec![Location::root()]),
            None => WayBack::RecoverPaths(named),
            Some(id) if self.has_conflict && !named.is_empty() && !has_part_of_git => WayBack::Restore(id, named),
            Some(id) if has_edits => WayBack::Undo(id, named),
            Some(id) => WayBack::Recover(id),
        })
    }

    fn has_destroyed(&self) -> bool {
        self.items
            .iter()
            .any(|item| item.how != How::Edited && !item.content.is_incidental() && !item.content.is_folder())
    }

    fn has_deleted_outputs(&self) -> bool {
        self.items.iter().any(|item| item.how == How::Deleted && item.content.is_incidental())
    }
}

impl Offers {
    /// Those of the steps after the snapshot `since`, but for the rows that are `passed_over`.
    pub fn find(
        history: &History,
        context: &LossContext,
        since: u64,
        passed_over: &dyn Fn(&Snapshot) -> bool,
    ) -> Result<Self> {
        let rows = latest_rows(history, since);
        let returns =
            rows.last().map_or(Ok(Returns::none(history)), |oldest| Returns::after(history, oldest.sequence))?;
        let (mut steps, mut offered, mut offered_settings) = (Vec::new(), HashSet::new(), HashSet::new());
        for step in rows.iter().filter(|step| history.may_take_work(step) && !passed_over(step)) {
            let items = match Harm::of(step, history, context, true).and_then(|harm| harm.items(MAX_READ)) {
                // Steps that cannot be read are counted and reported with the losses.
                Err(error) if is_damage(&error) => continue,
                items => items?,
            };
            let mut items = still_missing(step, items, &returns, context);
            items.retain(|item| item.has_copy() || item.how != How::Edited);
            // A program's own file is offered once, however often it was written.
            items.retain(|item| !step.is_quiet || offered.insert(item.at.clone()));
            // A file of git's that a later step found as it was had come back.
            items.retain(|item| settings_before(item).is_none_or(|version| offered_settings.insert(version)));
            if !items.is_empty() {
                let has_conflict = items.iter().take(MAX_NAMED).any(|item| conflicts(item, step, history));
                steps.push((step.is_quiet, Offer { has_conflict, ..Offer::of(step, items) }));
            }
        }
        let mut offers = Self { steps: most_likely(steps), ..Self::default() };
        offers.add_unseen(history, context, &latest_rows(history, 0))?;
        Ok(offers)
    }

    /// Takes note that other versions are about to be written at some places.
    pub fn expect_writes(&mut self, is_written: impl Fn(&Location) -> bool) {
        // What is not recorded yet is offered by its path, which will soon mean the version that is being written.
        for pending in self.steps.iter_mut().filter(|step| step.id.is_none()) {
            pending.items.retain(|item| !is_written(&item.at));
        }
        self.steps.retain(|step| !step.items.is_empty());
        self.steps.iter_mut().for_each(|step| step.has_conflict |= step.items.iter().any(|item| is_written(&item.at)));
    }

    fn add_unseen(&mut self, history: &History, context: &LossContext, rows: &[&Snapshot]) -> Result<()> {
        let Some(&oldest) = rows.last() else { return Ok(()) };
        let nothing = State::empty(history.store.hash);
        let mut places = BTreeSet::new();
        for states in rows.iter().map(|row| [&row.base.state, &row.state]).chain([[&nothing, &oldest.state]]) {
            match history.contents.unkept_between(states) {
                Err(error) if is_damage(&error) => {}
                unkept => places.extend(unkept?),
            }
        }
        // What is known for a file by its name says least.
        let mut places = Vec::from_iter(places);
        places
            .retain(|at| !at.in_project().is_some_and(|path| context.is_missing(at) && context.has_own_timeline(path)));
        places.retain(|at| !database::is_log_index(at.name()));
        places.sort_by_cached_key(|at| context.classes().looks_like_output(RepoPath::new(at.name()), false));

        let began = history.numbered(oldest.base.sequence.unwrap_or(0)).unwrap_or(oldest);
        let over_budget = LazyCell::new(|| history.contents.over_budget(&rows[0].state).unwrap_or_default());
        let is_over_budget = |at: &Location| over_budget.binary_search(at).is_ok();
        for at in places {
            match context.on_disk(&at).map(|path| Stamp::of_entry(&path)) {
                Some(None) => self.gone_unseen.push(at),
                Some(Some(stamp))
                    if i128::from(stamp.ctime) > began.time.as_nanosecond()
                        && (stamp.is_dir() || is_over_budget(&at)) =>
                {
                    self.changed_unseen.push(at)
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Those of `items`, which `step` took away, that have not come back since.
pub fn still_missing(step: &Snapshot, items: Vec<LostItem>, returns: &Returns, context: &LossContext) -> Vec<LostItem> {
    let mut discarded = Discarded { items, ..Discarded::nothing_by(step) };
    returns.take_off(&mut discarded, context);
    discarded.items.retain(|item| !context.has_back_unseen(item, returns.history));
    discarded.items
}

fn settings_before(item: &LostItem) -> Option<(Location, Digest)> {
    Some((item.at.clone(), item.content.git_item()?.settings()?.had.digest))
}

/// Whether bringing back `item`, which `step` took, would run into later work.
fn conflicts(item: &LostItem, step: &Snapshot, history: &History) -> bool {
    let contents = &history.contents;
    let Some(lost) = item.content.file().filter(|_| item.how != How::Mode) else { return false };
    let now_at = |at: &Location| contents.at(&history.newest_first().next()?.1.state, at).ok()?.file();
    let is_edit = item.how == How::Edited;
    // An edit is undone under the file's later name, but not in a file that has gone.
    let renamed = || now_at(&is_edit.then(|| history.later_name(&item.at, step.sequence).ok()?)??);
    let Some(now) = now_at(&item.at).or_else(renamed) else { return is_edit };
    let Some(left) = item.replacement else { return true };
    let read = |version| contents.read_text(version).filter(|bytes| !is_binary(bytes));
    let merged = || merge_lines(&read(left)?, &read(now)?, &read(lost)?);
    !contents.have_same_bytes(left, now) && merged().is_none()
}

/// The rows that have not been undone, quiet ones and the disk included, newest first.
fn latest_rows(history: &History, since: u64) -> Vec<&Snapshot> {
    let (mut rows, mut undone, mut count) = (Vec::new(), Undone::default(), 0);
    for (position, step) in history.newest_first().take(MAX_SNAPSHOTS) {
        if step.sequence <= since || count == MAX_ROWS {
            break;
        }
        if undone.stands(step) && history.row_at(position, false).is_some() {
            count += usize::from(!step.is_quiet);
            rows.push(step);
        }
    }
    rows
}

/// Deleting and replacing come before editing, and what programs write all the time comes last. The newest step is
/// always among them, and so is the newest that deleted a tool's likely outputs.
/// Each of `newest_first` comes with whether it is quiet.
fn most_likely(newest_first: Vec<(bool, Offer)>) -> Vec<Offer> {
    let newest = newest_first.iter().position(|(is_quiet, _)| !is_quiet);
    let newest_clean = newest_first.iter().position(|(_, offer)| offer.has_deleted_outputs());
    let mut ranked = Vec::from_iter(newest_first.into_iter().enumerate());
    ranked.sort_by_key(|(age, (is_quiet, offer))| {
        if Some(*age) == newest_clean { (false, false, *age) } else { (!offer.has_destroyed(), *is_quiet, *age) }
    });
    let is_shown =
        |(rank, (age, _)): &(usize, (usize, _))| *rank < MAX_OFFERS || [newest, newest_clean].contains(&Some(*age));
    ranked.into_iter().enumerate().filter(is_shown).map(|(_, (_, (_, offer)))| offer).collect()
}
