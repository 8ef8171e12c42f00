//! Finding rows by the paths that they changed, and by their text, as git's `-S` and `-G` do.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use anyhow::Result;
use bstr::ByteSlice;
use rayon::prelude::*;
use regex_lite::Regex;
use similar::DiffTag;

use super::{
    History, Row,
    change_index::{ChangeIndex, Indexed, Sought},
    contents::Contents,
};
use crate::model::{
    Change, ContentId, Kind, Location, Ownership, Selection, Snapshot, State, Version, database, diff_lines, is_binary,
    split_lines,
};

/// So many steps are searched at once, on all cores.
const BATCH: usize = 8192;

#[derive(Clone)]
pub enum Pickaxe {
    /// The step changed how often a file has this.
    Count(Vec<u8>),
    /// It added or removed a line that matches.
    Line(Regex),
    /// The same for a line that has this lower-case text, in any case.
    Text(String),
}

pub enum LastChange<'a> {
    /// It has been recovered, and has not changed since.
    Recovery,
    /// The step, and the state before it.
    By(&'a Snapshot, State),
}

impl Pickaxe {
    /// Whether `change` is one that is looked for.
    pub fn matches(&self, change: &Change, contents: &Contents) -> Result<bool> {
        let Some([old, new]) = contents.sides(change)? else { return Ok(false) };
        let in_changed_lines = |is_match: &dyn Fn(&[u8]) -> bool| {
            let [old, new] = [&old, &new].map(|content| split_lines(content));
            let has_any = old.iter().chain(&new).any(|line| is_match(line));
            let edits = has_any
                .then(|| diff_lines(&old, &new))
                .into_iter()
                .flatten()
                .filter(|edit| edit.tag() != DiffTag::Equal);
            edits.flat_map(|edit| old[edit.old_range()].iter().chain(&new[edit.new_range()])).any(|line| is_match(line))
        };
        Ok(match self {
            Self::Count(text) => old.find_iter(text).count() != new.find_iter(text).count(),
            _ if is_binary(&old) || is_binary(&new) => false,
            _ => in_changed_lines(&|line| self.is_in_line(line)),
        })
    }

    fn is_in_line(&self, line: &[u8]) -> bool {
        match self {
            Self::Count(text) => line.contains_str(text),
            Self::Line(regex) => regex.is_match(&line.trim_end_with(|c| c == '\n').to_str_lossy()),
            Self::Text(text) => line.to_lowercase().contains_str(text),
        }
    }

    /// How much of what is looked for `version` has.
    fn measure(&self, version: Version, contents: &Contents) -> usize {
        let bytes = contents.skim(version);
        match self {
            Self::Count(text) => bytes.find_iter(text).count(),
            _ => usize::from(bytes.lines_with_terminator().any(|line| self.is_in_line(line))),
        }
    }

    /// False if a change between versions of these measures is surely not looked for.
    fn may_match(&self, [before, after]: [usize; 2]) -> bool {
        if let Self::Count(_) = self { before != after } else { before + after > 0 }
    }
}

impl History {
    /// Whether some snapshot has anything at or beneath `at`.
    pub fn has_ever_had(&self, at: &Location) -> Result<bool> {
        let (only, mut searched) = (Selection::only(at), HashSet::new());
        for state in self.newest_first().flat_map(|(_, step)| [step.state, step.base.state]) {
            if searched.insert((state.files, state.record)) && !self.contents.all_in(&state, &only)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The files among `selection` for whose sake `step` is listed.
    pub fn listed_changes(
        &self,
        step: &Snapshot,
        selection: &Selection,
        pickaxe: Option<&Pickaxe>,
    ) -> Result<Vec<Change>> {
        let mut changes = self.contents.files_changed_by(step, selection)?;
        changes.retain(|change| pickaxe.is_none_or(|it| it.matches(change, &self.contents).unwrap_or(false)));
        Ok(changes)
    }

    /// Whether `step` is where the selected changes that `pickaxe` finds are listed.
    pub fn has_listed_changes(&self, step: &Snapshot, selection: &Selection, pickaxe: Option<&Pickaxe>) -> bool {
        let changes = self.listed_changes(step, selection, pickaxe).unwrap_or_default();
        changes.iter().any(|change| !self.is_in_another_row(step, change))
    }

    /// The rows that changed one of `selection`, newest first, each with the paths as they were called then.
    pub fn rows_changing(&self, mut selection: Selection, all: bool) -> impl Iterator<Item = (Row<'_>, Selection)> {
        let (mut sought, mut position) = (Sought::of(&selection), self.pins.len());
        std::iter::from_fn(move || {
            loop {
                position = self.change_index().candidate_before(position, &sought)?;
                if let Some(found) = self.row_changing(position, &mut selection, &mut sought, all) {
                    return Some(found);
                }
            }
        })
    }

    /// The row at `position`, if it changed one of `selection`. That and `sought` then get the names from before it.
    fn row_changing(
        &self,
        position: usize,
        selection: &mut Selection,
        sought: &mut Sought,
        all: bool,
    ) -> Option<(Row<'_>, Selection)> {
        let mut indexed = self.change_index().look_up(position, sought)?;
        if let Some(Indexed { commit, .. }) = &mut indexed {
            let (objects, id) = (&self.contents.objects, self.pins[position].id);
            objects.remember_commit(id, std::mem::take(commit).into());
            self.at(position);
            objects.forget_preview(id);
        }
        let row = self.row_at(position, all)?;
        let step = row.snapshot;
        let is_edit = |(at, sides): &(Location, [Option<Version>; 2])| {
            selection.contains(at) && sides[0].is_some() && step.ownership_of(at) != Ownership::Concurrent
        };
        // Most steps only edit the file, and then the index says it all.
        if let Some(Ok([only])) = indexed.map(|indexed| <[_; 1]>::try_from(indexed.files))
            && is_edit(&only)
        {
            return Some((Row { sole_file: Some(only.0), ..row }, selection.clone()));
        }
        let mut changes = self.changes(step, selection).ok()?;
        let mut then = selection.clone();
        for added in changes.iter().filter(|it| it.before.is_absent() && it.after.file().is_some()) {
            if let Some(path) = selection.paths.iter_mut().find(|path| **path == added.at)
                && let Ok(Some(former)) = self.contents.former_name(&step.base.state, &step.state, &added.at)
            {
                then.paths.push(former.clone());
                *path = former;
                *sought = Sought::of(selection);
            }
        }
        changes.retain(|change| {
            (change.is_of_file() || change.before.git_item().is_some()) && !self.is_in_another_row(step, change)
        });
        (!changes.is_empty()).then_some((row, then))
    }

    /// The last change to any of `selection` that replaced something. A restore's counts only if it undid a recovery.
    pub fn last_change(&self, selection: &Selection) -> Result<Option<LastChange<'_>>> {
        let (index, sought) = (self.change_index(), Sought::of(selection));
        let mut is_newest = true;
        for position in (0..=self.pins.len()).rev().filter(|position| index.may_have(*position, &sought)) {
            let Some((step, before)) = self.at(position).zip(self.state_before(position)) else { continue };
            let changes = self.contents.changes(&before, &step.state, selection)?;
            if changes.is_empty() {
                continue;
            }
            if std::mem::take(&mut is_newest) && step.is_recovery() {
                return Ok(Some(LastChange::Recovery));
            }
            if !self.may_take_work(step) {
                continue;
            }
            // A new log changes its database.
            let has_replaced = |change: &Change| {
                let is_new_log = change.after.file().is_some() && database::owner_of(&change.at).is_some();
                change.before.file().is_some() || is_new_log
            };
            if let Some(change) = changes.into_iter().find(has_replaced) {
                // What a watcher saw in the middle of a call is no version to go back to.
                let call = self.maker_of(position, &change.at).filter(|maker| maker.call().is_some());
                let has_it = |state: &State| self.contents.at(state, &change.at).is_ok_and(|it| it.file().is_some());
                let call = call.filter(|call| has_it(&call.base.state));
                return Ok(Some(LastChange::By(call.unwrap_or(step), call.map_or(before, |call| call.base.state))));
            }
        }
        Ok(None)
    }

    /// A baseline takes nothing, and what a restore takes is meant, unless it takes recovered work away again.
    pub fn may_take_work(&self, step: &Snapshot) -> bool {
        let Some(restoration) = step.restoration() else { return step.kind() != Kind::Baseline };
        let undone = restoration.undoes.iter().chain(&restoration.undoes_in_part);
        undone.filter_map(|id| self.resolve(&id.to_string()).ok()).any(|undone| undone.is_recovery())
    }

    /// What the file that was at `at` after the snapshot `sequence` is called now, if it has been renamed.
    pub fn later_name(&self, at: &Location, sequence: u64) -> Result<Option<Location>> {
        let (mut name, mut sought) = (at.clone(), Sought::of(&Selection::only(at)));
        for position in self.position_from(sequence + 1)..=self.pins.len() {
            if !self.change_index().may_have(position, &sought) {
                continue;
            }
            let Some((step, before)) = self.at(position).zip(self.state_before(position)) else { continue };
            if self.contents.at(&step.state, &name)?.is_absent() {
                let changes = self.contents.files_changed_between(&before, &step.state, &Selection::default())?;
                name = changes
                    .into_iter()
                    .find(|change| change.from.as_ref() == Some(&name))
                    .map_or(name, |change| change.at);
                sought = Sought::of(&Selection::only(&name));
            }
        }
        Ok((name != *at).then_some(name))
    }

    /// What the file that was last at `at` is called in the newest snapshot.
    pub fn present_name(&self, at: &Location) -> Result<Location> {
        let is_there =
            self.newest().map_or(Ok(true), |newest| self.contents.at(&newest.state, at).map(|it| !it.is_absent()))?;
        let departure = (!is_there).then(|| self.rows_changing(Selection::only(at), true).next()).flatten();
        let renamed = departure.map(|(row, _)| self.later_name(at, row.snapshot.base.sequence.unwrap_or(0)));
        Ok(renamed.transpose()?.flatten().unwrap_or_else(|| at.clone()))
    }

    /// The rows in which `pickaxe` finds something, newest first.
    pub fn rows_matching<'a>(&'a self, pickaxe: &'a Pickaxe, all: bool) -> impl Iterator<Item = Row<'a>> {
        let mut search = Search {
            pickaxe,
            index: self.change_index(),
            measures: HashMap::new(),
            readers: (0..rayon::current_num_threads()).map(|_| self.contents.fork()).collect(),
        };
        let batches = (0..self.pins.len()).rev().step_by(BATCH).map(|last| last.saturating_sub(BATCH - 1)..last + 1);
        let rows =
            batches.flat_map(move |batch| search.candidates_in(batch)).filter_map(move |at| self.row_at(at, all));
        rows.filter(|row| self.has_listed_changes(row.snapshot, &Selection::default(), Some(pickaxe)))
    }
}

/// Reads each version once, however many steps have it on one of their sides.
struct Search<'a> {
    pickaxe: &'a Pickaxe,
    index: &'a ChangeIndex,
    measures: HashMap<ContentId, usize>,
    /// One for each core. They last from batch to batch, for the sake of what they have unpacked.
    readers: Vec<Contents>,
}

impl Search<'_> {
    /// The positions at which the pickaxe may find something, newest first.
    fn candidates_in(&mut self, batch: Range<usize>) -> Vec<usize> {
        let steps = Vec::from_iter(batch.rev().map(|position| (position, self.index.step(position))));
        let files = steps.iter().filter_map(|(_, step)| step.as_ref()).flat_map(|step| &step.files);
        let mut unread =
            Vec::from_iter(files.flat_map(|(at, sides)| sides.iter().rev().flatten().map(move |it| (at, *it))));
        let mut listed = HashSet::new();
        unread.retain(|(_, version)| !self.measures.contains_key(&version.id()) && listed.insert(version.id()));
        // The versions of one file are stored as differences from each other.
        unread.sort_by_key(|(at, _)| *at);

        let pickaxe = self.pickaxe;
        let shares = unread.par_chunks(unread.len().div_ceil(self.readers.len()).max(1)).zip(&mut self.readers);
        let measured = shares
            .map(|(share, reader)| Vec::from_iter(share.iter().map(|(_, it)| (it.id(), pickaxe.measure(*it, reader)))));
        self.measures.extend(measured.flatten_iter().collect::<Vec<_>>());

        let may_match = |(_, sides): &(_, [Option<Version>; 2])| {
            pickaxe.may_match(sides.map(|side| side.map_or(0, |version| self.measures[&version.id()])))
        };
        let candidates =
            steps.iter().filter(|(_, step)| step.as_ref().is_none_or(|step| step.files.iter().any(may_match)));
        candidates.map(|(position, _)| *position).collect()
    }
}
