//! Merging lost work into what is there now.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    goal::{Goal, Merged, Moment},
    report::RefusalReason,
};
use crate::{
    engine::loss::{How, ItemKind, Loss, Losses, LostItem, Offer},
    model::{Content, Location, Selection, Snapshot, State, Version, database},
    platform::base::text,
};

impl Goal<'_> {
    /// Merges into what is there the selected part of `loss`, and of all else that its steps destroyed. The loss is left
    /// with no items.
    pub(super) fn bring_back(&mut self, all: &Losses, loss: &mut Loss, selection: &Selection) -> Result<()> {
        let besides = all.harm_in(loss)?;
        self.bring_back_items(std::mem::take(&mut loss.items), besides, selection)
    }

    /// What `steps` only edited stays, and is offered.
    pub(super) fn bring_back_items(
        &mut self,
        mut items: Vec<LostItem>,
        steps: Vec<Offer>,
        selection: &Selection,
    ) -> Result<()> {
        let selection = selection.with_logs();
        let mut known = HashSet::new();
        let left = steps.first().map(|step| step.left);
        for mut step in steps {
            step.items.retain(|item| !known.contains(&item.at));
            let is_named_setting =
                |item: &LostItem| item.kind() == ItemKind::Settings && selection.paths.contains(&item.at);
            let is_destroyed = |item: &mut LostItem| {
                (item.how != How::Edited && !step.committed_since.contains(&item.at)) || is_named_setting(item)
            };
            items.extend(step.items.extract_if(.., is_destroyed).inspect(|it| _ = known.insert(it.at.clone())));
            // A database may differ in its log alone.
            let is_back = |item: &LostItem| {
                let is_one_file = item.content.file().is_some_and(|it| !self.contents.is_database(it));
                is_one_file && self.held(&item.at).is_ok_and(|held| self.contents.are_the_same(&held, &item.content))
            };
            step.items.retain(|item| !is_back(item));
            if !step.items.is_empty() {
                self.conclusion.offers.get_or_insert_default().steps.push(step);
            }
        }
        // A repository that is mended gets its index back, with all that was staged.
        let mended = Vec::from_iter(
            items.iter().filter(|it| it.kind() == ItemKind::Repository).map(|it| (it.at.clone(), it.holder.sequence)),
        );
        items.retain(|item| {
            let staged = item.content.git_item().filter(|it| it.is_staged());
            staged.is_none_or(|it| !mended.contains(&(it.place.dot_git(), item.holder.sequence)))
        });
        let mut cleared = HashSet::new();
        // Of a path that was lost several times, the newest loss has been taken.
        let taken = HashSet::<_>::from_iter(self.wishes().map(|(at, _)| at).chain(self.refused.keys()).cloned());
        for item in items.iter().filter(|item| item.is_selected(&selection) && !taken.contains(&item.at)) {
            match (&item.content, item.as_no_copy()) {
                (_, Some(no_copy)) => self.conclusion.unrecoverable.push(no_copy),
                (Content::File(version), _) => {
                    left.iter().try_for_each(|left| self.clear_way_to(&item.at, left, &mut cleared))?;
                    self.bring_back_file(item, *version, left, selection.paths.contains(&item.at))?;
                }
                (Content::Folder(_), _) if !self.present(&item.at)?.is_absent() => {}
                (Content::Git(git), _) if selection.paths.contains(&item.at) => {
                    self.want(&item.at, Content::Git(git.over_later_settings().into()), None)
                }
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
        let mut files = Vec::new();
        for obstacle in obstacles {
            let held = self.held(&obstacle)?;
            match held.file() {
                // The file cannot be written then, so nothing is to make way for it.
                Some(_) if !self.contents.are_the_same(&held, &self.contents.at(left, &obstacle)?) => return Ok(()),
                Some(_) => files.push(obstacle),
                None => {}
            }
        }
        files.iter().for_each(|file| self.want(file, Content::Absent, None));
        Ok(())
    }

    fn bring_back_file(
        &mut self,
        item: &LostItem,
        version: Version,
        left: Option<State>,
        is_named: bool,
    ) -> Result<()> {
        let (at, ours) = (&item.at, self.present(&item.at)?.file());
        let moment = self.moment_of(item);
        let is_replaced = ours.is_some() && (item.how == How::Reverted || !self.went_with_directory(item));
        let span = left.zip(moment).filter(|_| is_replaced).map(|(left, moment)| [left, moment.state]);
        let merged = match span.and_then(|span| self.merge_database(at, &[span])) {
            Some(merged) => merged,
            // Where a file is missing or left out, there is no later edit to keep.
            None => self.merge(at, [item.replacement.filter(|_| is_replaced), ours, Some(version)])?,
        };
        let wanted = match merged {
            Merged::Into(merged) => Content::of_file(merged),
            Merged::AlreadySo => return Ok(()),
            Merged::Conflict if !item.is_lost() && (version.is_empty() || item.how == How::Mode) => return Ok(()),
            // What is in the way is saved first, so `undo` brings it back.
            Merged::Conflict if is_named || self.has_nothing_in(at)? => item.content.clone(),
            Merged::Conflict => {
                let (id, path) = (self.name_of_holder(item), text::path_argument(at));
                let way_to_it = if version.is_secret() || self.contents.is_database(version) {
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
        // A log takes its database back too, which may have been written to since.
        let reversed = left.filter(|_| database::owner_of(at).is_some() && !is_named);
        self.want(at, wanted, moment.map(|moment| Moment { reversed, ..moment }));
        self.recovers.insert(item.holder.id);
        self.conclusion.recovered.insert(at.clone());
        Ok(())
    }

    /// Whether the project was removed and made again before the next snapshot, and by no one call. What then seems to
    /// have replaced `item` is later work.
    fn went_with_directory(&self, item: &LostItem) -> bool {
        let position = self.history.position_from(item.holder.sequence + 1);
        self.history.at(position).is_some_and(|step| self.history.was_remade_in(step))
            && !item.at.is_outside()
            && self.history.call_during(position).is_none_or(Snapshot::is_approximate)
    }

    /// Whether the file at `at` is empty, or is a database without a row, as a program makes one that it finds missing.
    fn has_nothing_in(&self, at: &Location) -> Result<bool> {
        let tables = || self.contents.tables_of(&self.held_database(at)?);
        Ok(self.present(at)?.file().is_some_and(|it| it.is_empty())
            || tables().is_some_and(|it| it.values().all(|rows| *rows == 0)))
    }

    /// What commands call the state that has `item`. That may be a step's base, which no snapshot needs to have.
    fn name_of_holder(&self, item: &LostItem) -> String {
        // A database is more than its one file.
        let moment =
            self.moment_of(item).filter(|_| item.content.file().is_some_and(|it| self.contents.is_database(it)));
        let has_it = |state: &State| match moment {
            Some(moment) => (moment.state.files, moment.state.record) == (state.files, state.record),
            None => self.contents.at(state, &item.at).is_ok_and(|then| then == item.content),
        };
        let position = self.history.position_from(item.holder.sequence);
        let mut steps = (position..=position + 1)
            .filter_map(|position| self.history.at(position))
            .filter(|step| !step.is_pending());
        match steps.find(|step| has_it(&step.state) || has_it(&step.base.state)) {
            Some(step) if !has_it(&step.state) => text::shell_word(step.id.short() + "^"),
            _ => item.holder.id.short(),
        }
    }

    /// The state that the step which discarded `item` began with.
    fn moment_of(&self, item: &LostItem) -> Option<Moment> {
        let holder = self.history.position_of(item.holder.sequence)?;
        let state = self.history.state_before(holder + 1)?;
        (self.contents.at(&state, &item.at).ok()? == item.content).then_some(Moment { state, reversed: None })
    }
}
