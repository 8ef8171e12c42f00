//! Finding the steps that changed a path without reading the others.
//!
//! Each step has a small Bloom filter of the files that it changed and their folders, remembered on disk.

use std::collections::HashSet;

use anyhow::Result;

use super::{History, Row, changes::Change};
use crate::{
    model::{Difference, Kind, RepoPath, RepoPathBuf, Selection, Slot, State},
    storage::timeline::Memo,
};

type Filter = [u32; 3];

const EVERYTHING: Filter = [u32::MAX; 3];

/// Which steps may have changed which paths.
pub struct Touched<'a> {
    history: &'a History,
    memo: Memo,
    known: Vec<Option<Filter>>,
}

/// The paths that are looked for.
pub struct Sought(Vec<Filter>);

impl Sought {
    pub fn of(selection: &Selection) -> Self {
        let is_open_ended =
            !selection.globs.is_empty() || selection.is_everything() || selection.paths.iter().any(|it| it.is_root());
        Self(if is_open_ended { vec![[0; 3]] } else { selection.paths.iter().map(|path| filter_of(path)).collect() })
    }
}

impl<'a> Touched<'a> {
    pub fn of(history: &'a History) -> Self {
        let memo = Memo::open(history.timeline.as_ref(), "touched");
        Self { known: memo.get_all(history.pins().iter().map(|pin| (pin.sequence, pin.id))), history, memo }
    }

    /// False if the step at `position` surely changed none of `sought`, from its base or from the step before.
    pub fn may_have(&self, position: usize, sought: &Sought) -> bool {
        let filter =
            self.known.get(position).copied().flatten().or_else(|| self.work_out(position)).unwrap_or(EVERYTHING);
        sought.0.iter().any(|bits| bits.iter().zip(filter).all(|(bits, word)| bits & word == *bits))
    }

    fn work_out(&self, position: usize) -> Option<Filter> {
        let (step, mut filter) = (self.history.at(position)?, [0; 3]);
        let before = self.history.before(position).map(|it| it.state).filter(|state| *state != step.base.state);
        for earlier in before.into_iter().chain([step.base.state]).filter(|_| step.kind() != Kind::Baseline) {
            for Difference { path, .. } in
                self.history.objects.differences(&earlier, &step.state, &Selection::default()).ok()?
            {
                for bits in path.parents().chain([&*path]).map(filter_of) {
                    filter = std::array::from_fn(|word| filter[word] | bits[word]);
                }
            }
        }
        let filter = if step.kind() == Kind::Baseline { EVERYTHING } else { filter };
        self.memo.set(step, filter);
        Some(filter)
    }
}

/// One bit in each word.
fn filter_of(path: &RepoPath) -> Filter {
    let hash = blake3::hash(path);
    std::array::from_fn(|word| 1 << (hash.as_bytes()[word] % 32))
}

impl History {
    /// The rows that changed one of `selection`, newest first, each with the paths as they were called then.
    pub fn rows_changing(&self, mut selection: Selection, all: bool) -> impl Iterator<Item = (Row<'_>, Selection)> {
        let (touched, mut sought) = (Touched::of(self), Sought::of(&selection));
        let look_files = self.rescue().and_then(|rescue| rescue.look_files().ok()).unwrap_or_default();
        let positions = look_files.iter().filter(|it| it.is_notable).filter_map(|it| self.position_of(it.step).ok());
        let with_rescues: HashSet<_> =
            positions.filter_map(|at| Some(self.call_during(at).or(self.at(at))?.sequence)).collect();
        (0..self.pins.len()).rev().filter_map(move |position| {
            let has_rescues = with_rescues.contains(&self.pins[position].sequence);
            let row = (has_rescues || touched.may_have(position, &sought)).then(|| self.row_at(position, all))??;
            let (step, then) = (row.snapshot, selection.clone());
            let differences = self.objects.differences(&step.base.state, &step.state, &selection).ok()?;
            for added in differences.iter().filter(|it| it.before == Slot::Absent && then.paths.contains(&it.path)) {
                if let Ok(Some(old)) = self.former_name(&step.base.state, &step.state, &added.path) {
                    selection.paths.iter_mut().filter(|path| **path == added.path).for_each(|path| *path = old.clone());
                    sought = Sought::of(&selection);
                }
            }
            let is_rescued = || self.turnovers_of(step).is_ok_and(|all| all.iter().any(|it| then.contains(&it.path)));
            let is_wanted = !differences.is_empty() || (has_rescues && is_rescued());
            is_wanted.then(|| (row, Selection { paths: [then.paths, selection.paths.clone()].concat(), ..then }))
        })
    }

    /// What the file at `path` in `after` was called in `before`, if it was renamed.
    pub fn former_name(&self, before: &State, after: &State, path: &RepoPath) -> Result<Option<RepoPathBuf>> {
        if before.files.is_empty_tree() {
            return Ok(None);
        }
        let mut differences = self.objects.differences(before, after, &Selection::default())?;
        differences.retain(|it| it.after == Slot::Absent || *it.path == *path);
        Ok(Change::all_in(differences, &self.objects)?.into_iter().find_map(|change| change.old_path))
    }
}
