//! Finding steps by the text that they changed, as git's `-S` and `-G` do.

use anyhow::Result;
use bstr::ByteSlice;
use rayon::prelude::*;
use regex_lite::Regex;
use similar::DiffTag;

use super::{History, Row, changes::Change};
use crate::{
    model::{Selection, Snapshot, diff_lines, is_binary, split_lines},
    storage::objects::Objects,
};

/// So many steps are searched at once, on all cores.
const BATCH: usize = 2048;

#[derive(Clone)]
pub enum Pickaxe {
    /// The step changed how often a file has this.
    Count(Vec<u8>),
    /// It added or removed a line that matches.
    Line(Regex),
    /// The same for a line that has this lower-case text, in any case.
    Text(String),
}

impl Pickaxe {
    /// Whether `change` is one that is looked for.
    pub fn matches(&self, change: &Change, objects: &Objects) -> Result<bool> {
        let [old, new] = change.contents(objects)?;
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
            Self::Line(regex) => {
                in_changed_lines(&|line| regex.is_match(&line.trim_end_with(|c| c == '\n').to_str_lossy()))
            }
            Self::Text(text) => in_changed_lines(&|line| line.to_lowercase().contains_str(text)),
        })
    }

    pub fn is_in(&self, step: &Snapshot, selection: &Selection, objects: &Objects) -> bool {
        let changes = Change::all_of(step, objects, selection).unwrap_or_default();
        changes.iter().any(|change| self.matches(change, objects).unwrap_or(false))
    }
}

impl History {
    /// The rows in which `pickaxe` finds something, newest first.
    pub fn rows_matching<'a>(&'a self, pickaxe: &'a Pickaxe, all: bool) -> impl Iterator<Item = Row<'a>> {
        let (store, pins) = (&self.store, self.pins.as_slice());
        let search = move |(positions, objects): (&[usize], &mut Objects)| {
            let is_found = |at: &&usize| {
                pins[**at].read(objects).is_ok_and(|step| pickaxe.is_in(&step, &Selection::default(), objects))
            };
            positions.iter().filter(is_found).copied().collect::<Vec<_>>()
        };
        let batches = (0..pins.len())
            .rev()
            .step_by(BATCH)
            .map(|last| Vec::from_iter((last.saturating_sub(BATCH - 1)..=last).rev()));
        // The readers last from batch to batch, for the sake of what they have unpacked.
        let mut readers = Vec::from_iter((0..rayon::current_num_threads()).map(|_| store.objects()));
        let found = batches.flat_map(move |batch| {
            let shares = batch.par_chunks(batch.len().div_ceil(readers.len()));
            shares.zip(&mut readers).flat_map_iter(search).collect::<Vec<_>>()
        });
        found.filter_map(move |position| self.row_at(position, all))
    }
}
