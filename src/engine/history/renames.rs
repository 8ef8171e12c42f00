//! Recognizing a deleted file in an added one.

use std::collections::HashMap;

use anyhow::Result;
use bstr::ByteSlice;

use super::contents::Contents;
use crate::model::{Change, Content, ContentId, Location, Selection, State, Version};

/// Edited renames are looked for only while there are at most this many pairs to compare, of files up to this size.
const MAX_PAIRS: usize = 2500;
const MAX_BYTES: u64 = 2 << 20;

/// A version, with the position of its change.
type Candidate = (usize, Version);

impl Contents {
    /// Those of `changes` that are of files, with each one that turned up under another name paired as a rename.
    pub fn with_renames(&self, mut changes: Vec<Change>) -> Result<Vec<Change>> {
        changes.retain(Change::is_of_file);
        let mut pairs = Vec::new();
        // A patch may have only the captured files, so a move between the two kinds is a deletion and an addition.
        for is_captured in [true, false] {
            let (mut deleted, mut added) = (Vec::new(), Vec::new());
            for (position, change) in changes.iter().enumerate().filter(|(_, it)| it.is_captured() == is_captured) {
                match (&change.before, &change.after) {
                    (Content::File(old), Content::Absent) if !old.is_empty() => deleted.push((position, *old)),
                    (Content::Absent, Content::File(new)) => added.push((position, *new)),
                    _ => {}
                }
            }
            pairs.extend(take_equal(&mut deleted, &mut added));
            pairs.extend(self.similar(deleted, added)?);
        }

        let mut changes = Vec::from_iter(changes.into_iter().map(Some));
        for (from, to) in pairs {
            if let (Some(old), Some(new)) = (changes[from].take(), &mut changes[to]) {
                new.from = Some(old.at);
                new.before = old.before;
            }
        }
        Ok(changes.into_iter().flatten().collect())
    }

    /// What the file at `at` in `after` was called in `before`, if it was renamed.
    pub fn former_name(&self, before: &State, after: &State, at: &Location) -> Result<Option<Location>> {
        if *before == State::empty(self.objects.hash) {
            return Ok(None);
        }
        let mut changes = self.changes(before, after, &Selection::default())?;
        changes.retain(|change| change.after.is_absent() || change.at == *at);
        // Unlike a patch, a file's own history goes on when it is moved into an ignored folder, or out of one.
        let arrived = self.at(after, at)?.file().filter(|version| !version.is_empty());
        let is_it = |change: &&Change| {
            change.at != *at
                && change.before.file().zip(arrived).is_some_and(|(old, new)| self.have_same_bytes(old, new))
        };
        if let Some(departure) = changes.iter().find(is_it) {
            return Ok(Some(departure.at.clone()));
        }
        Ok(self.with_renames(changes)?.into_iter().find_map(|change| change.from))
    }

    fn similar(&self, mut deleted: Vec<Candidate>, mut added: Vec<Candidate>) -> Result<Vec<(usize, usize)>> {
        if !(1..=MAX_PAIRS).contains(&(deleted.len() * added.len())) {
            return Ok(Vec::new());
        }
        for candidates in [&mut deleted, &mut added] {
            candidates.retain(|(_, it)| it.is_captured() || (self.size(*it) <= MAX_BYTES && self.is_comparable(*it)));
        }
        let profile = |&(position, version): &Candidate| anyhow::Ok((position, LineProfile::of(&self.read(version)?)));
        let mut added = added.iter().map(profile).collect::<Result<Vec<_>>>()?;

        let mut pairs = Vec::new();
        for old in &deleted {
            let (from, old) = profile(old)?;
            let scores = added.iter().enumerate().map(|(candidate, (_, new))| (old.percent_shared(new), candidate));
            if let Some((50.., best)) = scores.max() {
                pairs.push((from, added.swap_remove(best).0));
            }
        }
        Ok(pairs)
    }
}

/// Takes out the deleted and added versions that are equal, and returns their positions.
fn take_equal(deleted: &mut Vec<Candidate>, added: &mut Vec<Candidate>) -> Vec<(usize, usize)> {
    let mut by_id = HashMap::<ContentId, Vec<Candidate>>::new();
    deleted.drain(..).for_each(|old| by_id.entry(old.1.id()).or_default().push(old));

    let mut pairs = Vec::new();
    for (to, version) in std::mem::take(added) {
        match by_id.get_mut(&version.id()).and_then(Vec::pop) {
            Some((from, _)) => pairs.push((from, to)),
            None => added.push((to, version)),
        }
    }
    deleted.extend(by_id.into_values().flatten());
    deleted.sort_by_key(|(position, _)| *position);
    pairs
}

/// How many bytes each distinct line accounts for.
struct LineProfile {
    bytes_by_line: HashMap<u32, usize>,
    size: usize,
}

impl LineProfile {
    fn of(content: &[u8]) -> Self {
        let mut bytes_by_line = HashMap::new();
        for line in content.lines_with_terminator() {
            *bytes_by_line.entry(crc32fast::hash(line)).or_default() += line.len();
        }
        Self { bytes_by_line, size: content.len() }
    }

    fn percent_shared(&self, other: &Self) -> usize {
        let shared: usize = self
            .bytes_by_line
            .iter()
            .filter_map(|(line, bytes)| Some(*bytes.min(other.bytes_by_line.get(line)?)))
            .sum();
        shared * 100 / self.size.max(other.size).max(1)
    }
}
