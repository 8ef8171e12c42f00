//! Deciding what one step discarded, of all that it changed.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashSet},
};

use anyhow::Result;
use jiff::SignedDuration;

use super::{
    context::{Earlier, LossContext},
    file_work::FileJudge,
    git_work::{self, Whereabouts},
    item::{Discarded, LostItem, SnapshotRef, Standing},
    rule::How,
    step::Step,
    table_work::judge_databases,
    tidy::is_tidy,
    upkeep::Upkeep,
};
use crate::{
    engine::history::{Contents, History},
    model::{Change, Content, GitItem, GitPart, Kind, Location, RepoPath, SkipReason, Snapshot},
    platform::base::error::damage,
};

/// The deletion of a worktree is taken to span at most this many steps.
const MAX_STEPS_OF_REMOVAL: usize = 100;

/// Steps that are closer together than this can belong to one loss.
pub const SAME_LOSS: SignedDuration = SignedDuration::from_secs(30);

pub struct Judge<'a> {
    history: &'a History,
    contents: &'a Contents,
    context: &'a LossContext,
    earlier: Earlier<'a>,
}

impl<'a> Judge<'a> {
    /// `first` is the first sequence number that will be judged.
    pub fn new(history: &'a History, context: &'a LossContext, first: u64) -> Self {
        Self { history, contents: &history.contents, context, earlier: Earlier::than(first, context) }
    }

    /// `None` if the step at `position` discarded nothing, or is a restore. That is a decision, and `undo` takes it back.
    pub fn judge(&self, position: usize) -> Result<Option<Discarded>> {
        let after = self.history.at(position).ok_or_else(|| damage("a snapshot cannot be read"))?;
        if matches!(after.kind(), Kind::Restore | Kind::Baseline) {
            return Ok(None);
        }
        let step = Step::at(position, self.history)?;
        let has_lost_git = step.before.checkout.is_some() && after.checkout.is_none();
        let is_removal = has_lost_git || (after.checkout.is_none() && self.follows_removal(step.before)?);

        let mut items = self.discarded_files(&step, is_removal)?;
        if has_lost_git {
            items.extend(self.deleted_on_the_way_to(&step)?);
        }
        items.extend(self.gone_unseen(&step)?);
        items.extend(self.dropped_from_git(&step));

        let mut discarded = Discarded { items, is_removal, ..Discarded::nothing_by(after) };
        discarded.is_tidy = !is_removal && !discarded.is_empty() && is_tidy(&step, &discarded.items, &self.earlier)?;
        Ok(Some(discarded).filter(|it| !it.is_empty()))
    }

    fn discarded_files(&self, step: &Step, is_removal: bool) -> Result<Vec<LostItem>> {
        let files = FileJudge {
            step,
            context: self.context,
            earlier: &self.earlier,
            is_removal,
            elsewhere: OnceCell::new(),
            upkeep: Upkeep::of(&step.changes, &step.after.state, self.contents),
        };
        let mut items = Vec::new();
        for change in &step.changes {
            let Some((how, standing)) = files.judge(change)? else { continue };
            tracing::debug!(%how, ?standing, "{} was discarded", change.at);
            let item = LostItem::deleted(change.at.clone(), change.before.clone(), standing, step.holder());
            items.push(LostItem { how, replacement: change.after.file(), ..item });
        }
        self.find_twins(step, &mut items)?;
        items.extend(self.moved_over(step, &items));
        judge_databases(step, &self.earlier, &mut items)?;
        Ok(items)
    }

    /// Marks the lost files whose very content is still somewhere in the project.
    fn find_twins(&self, step: &Step, items: &mut [LostItem]) -> Result<()> {
        let id_of =
            |item: &LostItem| Some(item.content.file().filter(|_| item.is_lost() && !item.at.is_outside())?.id());
        let present =
            self.contents.present_among(&step.after.state, BTreeSet::from_iter(items.iter().filter_map(id_of)))?;
        for item in items.iter_mut().filter(|item| id_of(item).is_some_and(|id| present.contains(&id))) {
            item.standing = Standing::Along;
        }
        Ok(())
    }

    /// What was moved over one of `items` has to go back to where it came from.
    fn moved_over(&self, step: &Step, items: &[LostItem]) -> Vec<LostItem> {
        let replaced =
            HashSet::<_>::from_iter(items.iter().filter(|item| item.replacement.is_some()).map(|item| &item.at));
        let has_replaced_one = |change: &&Change| {
            let departed = change.before.file().filter(|_| change.after.is_absent());
            departed.is_some_and(|version| step.arrivals_of(version).any(|at| replaced.contains(at)))
        };
        let moved = step.changes.iter().filter(|_| !replaced.is_empty()).filter(has_replaced_one);
        moved.map(|it| LostItem::deleted(it.at.clone(), it.before.clone(), Standing::Along, step.holder())).collect()
    }

    /// Whether the worktree's `.git` went a moment before `snapshot`, or in it.
    fn follows_removal(&self, snapshot: &Snapshot) -> Result<bool> {
        let Some(previous) = snapshot.previous.filter(|_| self.context.in_git(RepoPath::root()).is_some()) else {
            return Ok(false);
        };
        let earlier = self.earlier.history()?.newest_first().map(|(_, step)| step);
        Ok(earlier.skip_while(|it| it.sequence > previous).take(MAX_STEPS_OF_REMOVAL).any(|it| it.checkout.is_some()))
    }

    /// A worktree that is being deleted loses its files and its `.git` in any order, over any number of steps.
    /// These are the files that the steps just before the loss of `.git` deleted, and that git had then.
    fn deleted_on_the_way_to(&self, last: &Step) -> Result<Vec<LostItem>> {
        let (history, mut later, mut items) = (self.earlier.history()?, last.after, Vec::new());
        for (step, changes) in self.earlier.steps_before(last.after.sequence)?.take(MAX_STEPS_OF_REMOVAL) {
            let Some(before) = history.position_of(step.sequence).and_then(|position| history.before(position)) else {
                break;
            };
            // Nobody saw when a directory went that was found missing later. A watcher's last step is the best guess.
            let is_unseen = later.kind() == Kind::PreRestore && step.kind() == Kind::Idle;
            let is_soon_before = later.time.duration_since(step.time).abs() < SAME_LOSS;
            let has_moved_head = step.head().is_some_and(|head| before.head() != Some(head));
            let deleted = || changes.iter().filter(|change| change.after.is_absent() && !change.at.is_outside());
            if !(is_soon_before || is_unseen) || has_moved_head || step.checkout.is_none() || deleted().next().is_none()
            {
                break;
            }
            // The other files were lost in their own steps, unless git had them.
            let may_be_in_git = |change: &&Change| change.before.file().is_some_and(|it| it.git_blob().is_some());
            for Change { at, before: content, .. } in deleted().filter(may_be_in_git) {
                let standing =
                    if content.file().is_some_and(|it| it.is_empty()) { Standing::Along } else { Standing::Lost };
                items.push(LostItem::deleted(at.clone(), content.clone(), standing, SnapshotRef::of(before)));
            }
            later = step;
        }
        Ok(items)
    }

    /// What went of which nothing was known, unless it is rebuildable or only has another name now.
    fn gone_unseen(&self, step: &Step) -> Result<Vec<LostItem>> {
        let is_precious = |change: &Change, reason| {
            // A record has an entry for each ignored place that is work.
            let is_known_not_to_be = reason == SkipReason::Ignored && step.began_with.record.is_some();
            !is_known_not_to_be
                && change.at.in_project().is_some_and(|path| self.context.classes().looks_like_work(path, reason))
        };
        let changes = self.contents.unseen_changes(&step.began_with, &step.after.state)?;
        let mut arrivals = Vec::from_iter(changes.iter().filter(|change| change.before.is_absent()));

        let mut items = Vec::new();
        for change in changes.iter().filter(|change| change.after.is_absent()) {
            let Some((path, reason)) = change.at.in_project().zip(change.before.skip_reason()) else { continue };
            if !is_precious(change, reason) {
                continue;
            }
            let is_new_name = |new: &&Change| {
                let is_near =
                    new.at.in_project().is_some_and(|it| it.name() == path.name() || it.parent() == path.parent());
                is_near && new.after == change.before && is_precious(new, reason)
            };
            if let Some(position) = arrivals.iter().position(is_new_name) {
                arrivals.swap_remove(position);
                continue;
            }
            let is_committed =
                self.context.in_git(path).is_some_and(|it| !it.git.blobs_at(&step.commits_in(&it), it.path).is_empty());
            let is_worktree = || reason == SkipReason::Ignored && self.context.has_own_timeline(path);
            if !is_committed && !is_worktree() {
                items.push(LostItem::deleted(change.at.clone(), change.before.clone(), Standing::Lost, step.holder()));
            }
        }
        Ok(items)
    }

    /// Whether `step` has moved a hook to a folder such as `.githooks`.
    fn is_now_a_project_file(&self, item: &GitItem, step: &Step) -> bool {
        let Some(had) = item.settings().and_then(|file| self.contents.git_file(file.had).ok()) else { return false };
        let mut made =
            step.changes.iter().filter(|change| change.before.is_absent()).filter_map(|change| change.after.file());
        made.any(|new| self.contents.size(new) == had.len() as u64 && self.contents.read(new).is_ok_and(|it| it == had))
    }

    fn dropped_from_git(&self, step: &Step) -> Vec<LostItem> {
        let as_left = |at: &Location| match self.contents.at(&step.after.state, at).ok()? {
            Content::File(version) if self.contents.is_readable(version) => self.contents.read(version).ok(),
            Content::Absent => None,
            _ => self.context.read_from_disk(at),
        };
        // A clone inside the project, with all its branches on a remote, can be cloned again.
        let is_only_a_copy = |item: &&GitItem| {
            !item.place.top.is_root()
                && matches!(&item.part, GitPart::Repository(state) if !state.has_own_work)
                && self.context.is_missing(&item.place.dot_git())
        };
        let copies = Vec::from_iter(step.notes.dropped.iter().filter(is_only_a_copy).map(|item| &item.place));

        let mut items = Vec::new();
        for item in &step.notes.dropped {
            let (standing, work) = match git_work::whereabouts(item, self.contents, self.context, &as_left) {
                _ if copies.contains(&&item.place) => (Standing::Along, Vec::new()),
                Whereabouts::Nowhere(_) if self.is_now_a_project_file(item, step) => continue,
                Whereabouts::Nowhere(work) => (Standing::Lost, work),
                Whereabouts::Elsewhere if matches!(item.part, GitPart::Repository(_) | GitPart::Ref { .. }) => {
                    (Standing::Along, Vec::new())
                }
                Whereabouts::Elsewhere | Whereabouts::Back => continue,
            };
            let content = Content::Git(item.clone().into());
            items.push(LostItem {
                how: if let GitPart::Settings(file) = &item.part { How::of_settings(file) } else { How::Deleted },
                work: work.into(),
                ..LostItem::deleted(item.location(), content, standing, step.holder())
            });
        }
        items
    }
}
