//! What steps did to git's settings on balance. Each snapshot notes only what went since the one before it.

use std::collections::HashSet;

use anyhow::Result;

use super::History;
use crate::model::{GitItem, GitPart, GitState, Left, Snapshot, State, StoredCopy};

/// What a record has of a file.
#[derive(Clone, Copy, PartialEq)]
enum Recorded {
    /// Its repository was gone, damaged or just replaced.
    Unknown,
    Absent,
    File(StoredCopy),
}

impl History {
    /// `dropped` by the snapshots of one row, oldest first, with one item for each file that `step` found there.
    pub(super) fn with_net_settings(&self, dropped: Vec<GitItem>, step: &Snapshot) -> Vec<GitItem> {
        let (settings, others): (Vec<_>, Vec<_>) = dropped.into_iter().partition(GitItem::is_settings);
        others.into_iter().chain(self.net_settings(settings, [&step.base.state, &step.state])).collect()
    }

    /// The settings that `steps` took away, both newest first. Steps count as one for as long as nobody else changed the
    /// file between them.
    pub fn settings_taken_by(&self, steps: &[&Snapshot]) -> Result<Vec<GitItem>> {
        let mut dropped = steps.iter().map(|step| self.dropped_by(step)).collect::<Result<Vec<_>>>()?;
        dropped.iter_mut().for_each(|items| items.retain(GitItem::is_settings));
        let mut taken = Vec::new();
        for file in distinct_files(dropped.iter().flatten()) {
            let steps = Vec::from_iter(steps.iter().zip(&dropped));
            let is_unbroken = |(later, _): &(&&Snapshot, _), (earlier, _): &(&&Snapshot, _)| {
                self.recorded(file, &later.base.state) == self.recorded(file, &earlier.state)
            };
            for run in steps.chunk_by(is_unbroken) {
                let items =
                    run.iter().rev().flat_map(|(_, items)| *items).filter(|it| it.location() == file.location());
                let (first, last) = (run[run.len() - 1].0, run[0].0);
                taken.extend(self.net_settings(items.cloned().collect(), [&first.base.state, &last.state]));
            }
        }
        Ok(taken)
    }

    /// Whether `step` made the file of settings that `item` is of, just as it went, and not by renaming another.
    pub fn has_made(&self, step: &Snapshot, item: &GitItem) -> bool {
        let Some(had) = item.settings().map(|file| file.had) else { return false };
        let is_new = |states: Vec<GitState>| {
            states.iter().flat_map(|it| it.entries.values()).all(|(_, copy)| *copy != Some(had))
        };
        self.recorded(item, &step.base.state) == Recorded::Absent
            && self.recorded(item, &step.state) == Recorded::File(had)
            && self.contents.repositories(&step.base.state).is_ok_and(is_new)
    }

    fn net_settings(&self, oldest_first: Vec<GitItem>, [start, end]: [&State; 2]) -> Vec<GitItem> {
        let net = |first: &GitItem| {
            let parts = oldest_first.iter().filter(|it| it.location() == first.location());
            let files = Vec::from_iter(parts.filter_map(GitItem::settings));
            let mut file = files[0].clone();
            file.is_edit = files.iter().all(|it| it.is_edit);
            file.had = match self.recorded(first, start) {
                Recorded::Absent => return None,
                Recorded::File(copy) => copy,
                Recorded::Unknown => file.had,
            };
            let last = files.last()?.left;
            file.left = match self.recorded(first, end) {
                Recorded::Absent => Left::Nothing,
                Recorded::File(copy) if last != Left::Present => Left::File(copy),
                Recorded::File(_) | Recorded::Unknown => last,
            };
            let item = GitItem { place: first.place.clone(), part: GitPart::Settings(file.into()) };
            item.settings().is_some_and(|it| it.left != Left::File(it.had)).then_some(item)
        };
        distinct_files(oldest_first.iter()).into_iter().filter_map(net).collect()
    }

    fn recorded(&self, item: &GitItem, state: &State) -> Recorded {
        let repository = self.contents.repository_in(state, &item.place).unwrap_or_default();
        let Some((repository, file)) = repository.zip(item.settings()) else {
            return Recorded::Unknown;
        };
        repository.entries.get(&file.path).and_then(|(_, copy)| *copy).map_or(Recorded::Absent, Recorded::File)
    }
}

/// The first of `items` for each file.
fn distinct_files<'a>(items: impl Iterator<Item = &'a GitItem>) -> Vec<&'a GitItem> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.location())).collect()
}
