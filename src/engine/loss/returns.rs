//! Noticing that something which was lost has come back.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    context::LossContext,
    git_work::{self, Whereabouts},
    item::{Discarded, LostItem, Standing},
    rule::{self, How, Lines},
};
use crate::{
    engine::history::History,
    model::{
        Change, Content, ContentId, GitItem, GitPart, Kind, Location, Selection, Snapshot, State, TableChanges,
        Version, database, merge_lines,
    },
    platform::base::error::is_damage,
};

/// Work that is merged into later work is looked for in so many of the file's next versions.
const MAX_MERGES_TRIED: usize = 8;

/// What some steps brought.
pub struct Returns<'a> {
    pub history: &'a History,
    /// Oldest first.
    by_place: HashMap<Location, Vec<Arrival>>,
    /// The last step that brought each content to any place.
    by_content: HashMap<ContentId, u64>,
    pub searched_to: u64,
}

struct Arrival {
    sequence: u64,
    content: Content,
    by: BroughtBy,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BroughtBy {
    Nothing,
    Edit,
    Restore,
}

impl BroughtBy {
    fn step(step: &Snapshot) -> Self {
        if step.kind() == Kind::Restore { Self::Restore } else { Self::Edit }
    }
}

impl<'a> Returns<'a> {
    /// What no step brought. Git is still asked what it has again.
    pub fn none(history: &'a History) -> Self {
        Self { history, by_place: HashMap::new(), by_content: HashMap::new(), searched_to: 0 }
    }

    /// What the steps after `sequence` brought, a pending one included.
    pub fn after(history: &'a History, sequence: u64) -> Result<Self> {
        let mut returns = Self { searched_to: sequence, ..Self::none(history) };
        let first = history.position_from(sequence + 1);
        for (position, step) in (first..=history.pins().len()).filter_map(|at| Some((at, history.at(at)?))) {
            // Against its neighbour, whatever was pruned between the two.
            let before = position.checked_sub(1).and_then(|at| history.at(at)).map_or(step.base.state, |it| it.state);
            let changes = match history.contents.changes(&before, &step.state, &Selection::with_incidental()) {
                Err(error) if is_damage(&error) => Vec::new(),
                changes => changes?,
            };
            for Change { at, after: content, .. } in
                changes.into_iter().filter(|it| it.after.file().is_some() || it.after.is_folder())
            {
                returns.by_content.extend(content.file().map(|version| (version.id(), step.sequence)));
                // Most places have one, and there may be very many places.
                returns.by_place.entry(at).or_insert_with(|| Vec::with_capacity(1)).push(Arrival {
                    sequence: step.sequence,
                    content,
                    by: BroughtBy::step(step),
                });
            }
            returns.searched_to = step.sequence;
        }
        Ok(returns)
    }

    /// Removes what has come back from `discarded`, and says what brought any.
    pub fn take_off(&self, discarded: &mut Discarded, context: &LossContext) -> BroughtBy {
        let mut by = BroughtBy::Nothing;
        discarded.items.retain_mut(|item| {
            let own = match item.content.clone() {
                Content::Git(git) => self.settle(item, &git, discarded.is_removal, context),
                _ if item.tables.is_some() => self.rows_brought_back(item, discarded.step.sequence),
                _ => match self.brought_back(item, discarded.step.sequence) {
                    BroughtBy::Nothing => self.rows_brought_back(item, discarded.step.sequence),
                    by => by,
                },
            };
            by = by.max(own);
            own == BroughtBy::Nothing
        });
        by
    }

    fn brought_back(&self, item: &LostItem, lost_at: u64) -> BroughtBy {
        let contents = &self.history.contents;
        let later = || self.by_place.get(&item.at).into_iter().flatten().filter(|it| it.sequence > lost_at);
        let Some(lost) = item.content.file() else { return later().next().map_or(BroughtBy::Nothing, |it| it.by) };

        let is_it = |arrival: &&Arrival| match arrival.content.file() {
            Some(version) if item.standing == Standing::OutOfSight => contents.has_copy(version),
            version => version.is_some_and(|it| contents.have_same_bytes(it, lost)),
        };
        let holds_its_work =
            |arrival: &&Arrival| arrival.content.file().and_then(|it| self.holds_work_of(item, it)) == Some(true);
        // A restore merges however many edits have come since.
        let worth_trying =
            later().enumerate().filter(|(rank, it)| *rank < MAX_MERGES_TRIED || it.by == BroughtBy::Restore);
        match later().find(is_it).or_else(|| worth_trying.map(|(_, arrival)| arrival).find(holds_its_work)) {
            Some(arrival) => arrival.by,
            None if item.is_lost() && self.by_content.get(&lost.id()) > Some(&lost_at) => BroughtBy::Edit,
            None => BroughtBy::Nothing,
        }
    }

    /// A database that was open gets its rows back and not its bytes, and a lost table can be filled again.
    fn rows_brought_back(&self, item: &LostItem, lost_at: u64) -> BroughtBy {
        let (history, files) = (self.history, database::set_of(&item.at));
        let mut later = Vec::from_iter(
            files.iter().filter_map(|at| self.by_place.get(at)).flatten().filter(|it| it.sequence > lost_at),
        );
        later.sort_by_key(|arrival| arrival.sequence);
        let newest = later.last().map(|arrival| arrival.sequence).filter(|_| item.tables.is_some());
        later.retain(|arrival| arrival.by == BroughtBy::Restore || Some(arrival.sequence) == newest);

        let tables_in = |state: State| history.contents.tables_of(&history.contents.database_at(&state, &files[0])?);
        let has_them = |arrival: &Arrival| {
            let now = tables_in(history.at(history.position_from(arrival.sequence))?.state)?;
            Some(match &item.tables {
                Some(lost) => lost.are_made_good_by(&now),
                None => {
                    let then = tables_in(history.state_before(history.position_of(lost_at)?)?)?;
                    TableChanges::between(&then, &now).losses(1).is_none()
                }
            })
        };
        later
            .into_iter()
            .find(|arrival| has_them(arrival) == Some(true))
            .map_or(BroughtBy::Nothing, |arrival| arrival.by)
    }

    fn holds_work_of(&self, item: &LostItem, later: Version) -> Option<bool> {
        let contents = &self.history.contents;
        let read = |version| contents.read_text(version);
        let (lost, later) = (read(item.content.file()?)?, read(later)?);
        let base = match item.replacement {
            Some(replacement) => Some(read(replacement)?),
            None => None,
        };
        let is_merged_in = |base: &Vec<u8>| merge_lines(base, &later, &lost).is_some_and(|merged| merged == later);
        let (lost_lines, base_lines, later_lines) =
            (Lines::of(&lost), base.as_deref().map(Lines::of), Lines::of(&later));
        // What overwrote a version was never cut from it.
        let uncut = base_lines.as_ref().filter(|_| item.how != How::Overwritten);
        let lacks_its_cut = uncut.is_some_and(|uncut| rule::lacks_cut_of(&later_lines, &lost_lines, uncut));
        let has_its_lines = !lacks_its_cut && rule::is_held_by(&lost_lines, base_lines.as_ref(), &[later_lines]);
        Some(has_its_lines || base.as_ref().is_some_and(is_merged_in))
    }

    /// Asks git whether it has `git` again, and lets that only come along if its work is somewhere else by now.
    fn settle(&self, item: &mut LostItem, git: &GitItem, is_removal: bool, context: &LossContext) -> BroughtBy {
        let is_still_wanted =
            match git_work::whereabouts(git, &self.history.contents, context, &|at| context.read_from_disk(at)) {
                Whereabouts::Back => false,
                Whereabouts::Elsewhere => {
                    item.standing = Standing::Along;
                    match git.part {
                        GitPart::Repository(_) | GitPart::Settings(_) => true,
                        GitPart::Staged { .. } => false,
                        GitPart::Ref { .. } if !is_removal => true,
                        GitPart::Ref { ref name, .. } => {
                            context.git_at(&git.place).is_none_or(|it| !it.refs().contains_key(name))
                        }
                        GitPart::Stash(_) => context.is_missing(&git.place.dot_git()),
                    }
                }
                Whereabouts::Nowhere(work) => {
                    item.work = work.into();
                    true
                }
            };
        if is_still_wanted {
            BroughtBy::Nothing
        } else {
            self.history.newest().map_or(BroughtBy::Edit, BroughtBy::step)
        }
    }
}
