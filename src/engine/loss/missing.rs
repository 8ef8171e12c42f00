//! One loss: all that went together, and is still missing.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{
    item::{ItemKind, LostItem, SnapshotRef},
    judge::SAME_LOSS,
};
use crate::model::{Content, Location, Oid, Selection, ToolCall};

/// What went in one call, or in steps close together, and is still missing.
#[derive(Clone)]
pub struct Loss {
    /// Its last step, which is `None` if that has not been recorded.
    pub id: Option<Oid>,
    pub time: Timestamp,
    /// The subject of the call that did it.
    pub call: Option<String>,
    pub made_by: Option<ToolCall>,
    /// Some of it went before that call began.
    pub began_earlier: bool,
    /// Some went after it had ended.
    pub(super) ended_later: bool,
    /// The project's directory was made again in its last step.
    pub(super) is_remaking: bool,
    /// What is git's comes first, then the rest by path.
    pub items: Vec<LostItem>,
    pub is_tidy: bool,
    pub is_dismissed: bool,
    /// Its steps, newest first.
    pub steps: Vec<SnapshotRef>,
    /// Where its earliest call began.
    pub(super) call_start: u64,
    pub(super) first_time: Timestamp,
}

impl Loss {
    /// Whether `id` is that of one of its steps, or of the call that they were part of.
    pub fn is_named_by(&self, id: Oid) -> bool {
        self.id == Some(id) || self.steps.iter().any(|step| step.id == id)
    }

    /// Whether some of it went since the last snapshot.
    pub fn has_pending_step(&self) -> bool {
        self.steps.iter().any(|step| step.recorded_id().is_none())
    }

    /// The call that did it, in words.
    pub fn cause(&self) -> Option<String> {
        let others = match (self.began_earlier, self.ended_later) {
            (false, false) => "",
            (true, false) => " (and steps just before)",
            (false, true) => " (and steps just after)",
            (true, true) => " (and steps just before and after)",
        };
        Some(format!("{}{others}", self.call.as_ref()?))
    }

    /// Whether `word` is its id, or a start of it that is too long to be meant otherwise.
    pub fn has_id(&self, word: &str) -> bool {
        word.len() >= 7 && self.id.is_some_and(|id| id.to_string().starts_with(word))
    }

    /// The files that are no loss by themselves, and come back with the others.
    pub fn along(&self) -> impl Iterator<Item = &LostItem> {
        self.items.iter().filter(|item| !item.is_lost() && item.content.file().is_some())
    }

    pub fn touches(&self, selection: &Selection) -> bool {
        // A folder that only comes along says nothing of what was in it.
        let has_selected = |item: &LostItem| {
            (item.is_lost() || !item.content.is_folder()) && selection.paths.iter().any(|it| it.is_within(&item.at))
        };
        self.items.iter().any(|item| selection.contains(&item.at) || has_selected(item))
    }

    /// Keeps what is selected, and the folders around that.
    pub fn narrow_to(&mut self, selection: &Selection) {
        self.items.retain(|item| item.is_selected(selection));
    }

    /// Whether any of it can come back.
    pub fn has_copies(&self) -> bool {
        self.items.iter().any(|item| item.has_copy() && !item.content.is_folder())
    }

    /// The sequence numbers of the snapshots that hold it or show it.
    pub fn needed_snapshots(&self) -> impl Iterator<Item = u64> {
        let steps = self.steps.iter().filter(|_| self.has_copies());
        let held = self.items.iter().filter(|item| item.has_copy() && !item.content.is_folder());
        steps
            .map(|step| step.sequence)
            .chain(held.flat_map(|item| item.hidden_at.into_iter().chain([item.holder.sequence])))
    }

    /// What is missing, without what only comes along. A repository stands for its refs and stashes, and a file for
    /// what was staged of it.
    pub fn listed(&self) -> Vec<&LostItem> {
        let lost = || self.items.iter().filter(|item| item.is_lost());
        let repositories = Vec::from_iter(
            lost().filter(|it| it.kind() == ItemKind::Repository).filter_map(|it| it.content.git_item()),
        );
        let has_own_line = |item: &&LostItem| match item.content.git_item().filter(|_| item.has_copy()) {
            None => true,
            Some(git) if git.is_repository() => true,
            Some(git) if git.is_staged() && lost().any(|it| it.at == item.at && it.content.file().is_some()) => false,
            Some(git) => repositories.iter().all(|repository| repository.place != git.place),
        };
        lost().filter(has_own_line).collect()
    }

    /// How many things are missing.
    pub fn count(&self) -> usize {
        self.listed().len()
    }

    pub fn newest_sequence(&self) -> u64 {
        self.steps.first().map_or(0, |step| step.sequence)
    }

    /// Whether `earlier` belongs to it. A file that went twice was worked on in between, unless one step
    /// only tells of what another took.
    pub(super) fn goes_back_to(&self, earlier: &Self) -> bool {
        let is_in_same_call = earlier.newest_sequence() > self.call_start;
        let is_soon_before = self.first_time.duration_since(earlier.time).abs() < SAME_LOSS && !earlier.is_remaking;
        let own = HashMap::<_, _>::from_iter(self.lost_files());
        let went_twice = || earlier.lost_files().any(|(at, content)| own.get(at).is_some_and(|it| *it != content));
        let prompt =
            |loss: &Self| loss.made_by.as_ref().map(|call| (call.author.session.clone(), call.author.turn.clone()));
        let spans_prompts = prompt(self).zip(prompt(earlier)).is_some_and(|(own, others)| own != others);
        // A database can lose tables twice with the same main file, and a repository has no version to compare.
        let is_of_several_files = |item: &&LostItem| item.tables.is_some() || item.kind() == ItemKind::Repository;
        let is_hit_again = |item: &LostItem| self.items.iter().filter(is_of_several_files).any(|it| it.at == item.at);
        let was_hit_before = earlier.items.iter().filter(is_of_several_files).any(is_hit_again);
        (is_in_same_call || is_soon_before) && !spans_prompts && !went_twice() && !was_hit_before
    }

    fn lost_files(&self) -> impl Iterator<Item = (&Location, &Content)> {
        let files = self.items.iter().filter(|item| item.is_lost() && item.has_copy() && item.content.file().is_some());
        files.map(|item| (&item.at, &item.content))
    }

    pub(super) fn absorb(&mut self, earlier: Self) {
        self.began_earlier |= self.call.is_some() && earlier.newest_sequence() <= self.call_start;
        self.ended_later |= self.call.is_none() && earlier.call.is_some();
        self.items.extend(earlier.items);
        self.steps.extend(earlier.steps);
        self.call = self.call.take().or(earlier.call);
        self.made_by = self.made_by.take().or(earlier.made_by);
        self.call_start = earlier.call_start;
        self.first_time = earlier.first_time;
    }

    /// Leaves each file once with a copy and once without, in the version that was lost last.
    pub(super) fn sort(&mut self) {
        self.items.sort_by_key(|item| !item.is_lost());
        let mut seen = HashSet::new();
        self.items.retain(|item| item.content.git_item().is_some() || seen.insert((item.at.clone(), item.has_copy())));
        self.items.sort_by(|a, b| match (a.content.git_item(), b.content.git_item()) {
            (Some(a), Some(b)) => (!a.is_repository(), a.place.top.len()).cmp(&(!b.is_repository(), b.place.top.len())),
            (Some(_), None) => std::cmp::Ordering::Less,
            (None, Some(_)) => std::cmp::Ordering::Greater,
            (None, None) => a.at.cmp(&b.at),
        });
    }
}
