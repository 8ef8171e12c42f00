//! What a turn or a session changed by itself. `diff`, `undo` and the viewer all go by this.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use similar::{DiffOp, DiffTag};

use super::{History, contents::Contents};
use crate::model::{Change, Content, Location, Ownership, Selection, Snapshot, diff_lines, is_binary, split_lines};

/// Changes to one file by some of the steps, with nobody else's in between.
pub struct Run<'a> {
    pub change: Change,
    /// The oldest of those steps.
    pub first_step: &'a Snapshot,
    /// The newest of those steps.
    pub step: &'a Snapshot,
}

/// A file's lines through time, as they were on the disk and as they would be with one party's edits alone.
#[derive(Default)]
struct Weave {
    lines: Vec<WovenLine>,
    /// That party has changed a line of somebody else's.
    is_tangled: bool,
}

struct WovenLine {
    text: Vec<u8>,
    is_on_disk: bool,
    is_own: bool,
}

/// The runs of `steps`. Both come newest first. A run that ends as it began is left out.
pub fn own_runs<'a>(steps: &[&'a Snapshot], history: &History, selection: &Selection) -> Result<Vec<Run<'a>>> {
    let contents = &history.contents;
    let (mut runs, mut open) = (Vec::<Run>::new(), HashMap::<Location, usize>::new());
    for (step, change) in without_reverted(steps, history, selection)? {
        // What happened to a file out of sight has to be looked at step by step.
        let is_plain = !change.before.is_unseen() && !change.after.is_unseen() && !step.has_moved_in(&change.at);
        let later = open.get(&change.at).map(|position| &mut runs[*position]);
        if let Some(later) =
            later.filter(|later| is_plain && contents.are_the_same(&later.change.before, &change.after))
        {
            later.change.before = change.before;
            later.first_step = step;
            if change.ownership == Ownership::Shared {
                later.change.ownership = Ownership::Shared;
            }
            continue;
        }
        if is_plain {
            open.insert(change.at.clone(), runs.len());
        } else {
            open.remove(&change.at);
        }
        runs.push(Run { change, first_step: step, step });
    }
    runs.retain(|run| !contents.are_the_same(&run.change.before, &run.change.after));
    Ok(runs)
}

/// The changes of `steps`, newest first, but for those that something else had taken back by the time of a later one.
fn without_reverted<'a>(
    steps: &[&'a Snapshot],
    history: &History,
    selection: &Selection,
) -> Result<Vec<(&'a Snapshot, Change)>> {
    let mut all = Vec::new();
    for step in steps {
        all.extend(own_parts_of(step, history, selection)?.into_iter().map(|change| (*step, change)));
    }
    let mut by_place = HashMap::<_, Vec<_>>::new();
    for (position, (_, change)) in all.iter().enumerate().filter(|_| steps.len() > 1) {
        by_place.entry(&change.at).or_default().push((position, change));
    }
    let mut reverted = HashSet::new();
    for mut changes in by_place.values().map(Vec::as_slice) {
        while let [(_, later), earlier @ ..] = changes {
            let is_its_start = |it: &Content| !it.is_unseen() && history.contents.are_the_same(it, &later.before);
            let how_many = |(count, (_, change)): (usize, &(_, &Change))| {
                is_its_start(&change.after)
                    .then_some(count)
                    .or_else(|| is_its_start(&change.before).then_some(count + 1))
            };
            let (between, rest) = earlier.split_at(earlier.iter().enumerate().find_map(how_many).unwrap_or(0));
            reverted.extend(between.iter().map(|(position, _)| *position));
            changes = rest;
        }
    }
    Ok(all.into_iter().enumerate().filter(|(position, _)| !reverted.contains(position)).map(|(_, it)| it).collect())
}

/// The changes of `step`, each cut into the parts around what other calls recorded of that file while it ran. The
/// parts of a file come newest first.
fn own_parts_of(step: &Snapshot, history: &History, selection: &Selection) -> Result<Vec<Change>> {
    let (contents, mut parts) = (&history.contents, Vec::new());
    let first = history.position_from(step.base.sequence.unwrap_or(0) + 1);
    let during = first..history.position_of(step.sequence).unwrap_or(first);
    for mut change in contents.own_changes_of(step, selection)? {
        let others = during.clone().rev().filter(|_| change.is_shared()).filter_map(|position| history.at(position));
        for other in Vec::from_iter(others.filter(|other| other.call().is_some())) {
            let Some(theirs) =
                contents.own_changes_of(other, &Selection::only(&change.at))?.into_iter().find(|it| it.at == change.at)
            else {
                continue;
            };
            let own_before = std::mem::replace(&mut change.before, theirs.after);
            parts.push(change.clone());
            // Of a call that began earlier, only what it did since this one began is known.
            change.after = if other.base.sequence < step.base.sequence { own_before.clone() } else { theirs.before };
            change.before = own_before;
        }
        parts.push(change);
    }
    parts.retain(|part| !contents.are_the_same(&part.before, &part.after));
    Ok(parts)
}

/// The net change of `runs`, which come newest first. New content is made readable through `contents`.
pub fn net_of(runs: Vec<Run>, contents: &Contents) -> Result<Vec<Change>> {
    let mut by_place = BTreeMap::<_, Vec<_>>::new();
    for Run { change, .. } in runs.into_iter().rev() {
        by_place.entry(change.at.clone()).or_default().push(change);
    }

    let mut changes = Vec::new();
    for (at, runs) in by_place {
        let last = || runs[runs.len() - 1].after.clone();
        let (after, is_tangled) = match runs.len() {
            1 => (last(), false),
            _ => replay(&runs, contents)?.unwrap_or_else(|| (last(), true)),
        };
        let is_shared = is_tangled || runs.iter().any(|run| run.ownership == Ownership::Shared);
        let ownership = if is_shared { Ownership::Shared } else { Ownership::Own };
        if !contents.are_the_same(&runs[0].before, &after) {
            changes.push(Change { ownership, ..Change::new(at, runs[0].before.clone(), after) });
        }
    }
    contents.with_renames(changes)
}

/// The file with only these runs' edits, and whether they were tangled with others. `None` if it is no text.
fn replay(runs: &[Change], contents: &Contents) -> Result<Option<(Content, bool)>> {
    let mut weave = Weave::default();
    for (number, side) in runs.iter().flat_map(|run| [&run.before, &run.after]).enumerate() {
        let bytes = match side {
            Content::Absent => Vec::new(),
            Content::File(version) if !version.is_symlink() && contents.is_comparable(*version) => {
                contents.read(*version)?
            }
            _ => return Ok(None),
        };
        if is_binary(&bytes) {
            return Ok(None);
        }
        // What was there at first belongs to both.
        weave.advance(&bytes, number == 0 || number % 2 == 1);
    }
    let last = runs.last().and_then(|run| run.after.file());
    let own = last.map(|version| contents.preview(version, &weave.own_content())).transpose()?;
    Ok(Some((Content::of_file(own), weave.is_tangled)))
}

impl Weave {
    /// Takes in the next content of the disk.
    fn advance(&mut self, content: &[u8], is_own: bool) {
        let new = split_lines(content);
        let old: Vec<_> = self.lines.iter().filter(|line| line.is_on_disk).map(|line| line.text.as_slice()).collect();
        let edits = diff_lines(&old, &new);
        let mut rest = std::mem::take(&mut self.lines).into_iter().peekable();
        for (tag, removed, added) in edits.iter().map(DiffOp::as_tag_tuple) {
            let mut count = removed.len();
            while let Some(mut line) = rest.next_if(|line| count > 0 || !line.is_on_disk) {
                count -= usize::from(line.is_on_disk);
                if line.is_on_disk && tag != DiffTag::Equal {
                    self.is_tangled |= is_own && !line.is_own;
                    (line.is_on_disk, line.is_own) = (false, line.is_own && !is_own);
                }
                self.lines.extend((line.is_on_disk || line.is_own).then_some(line));
            }
            let added = new[added].iter().filter(|_| tag != DiffTag::Equal);
            self.lines.extend(added.map(|text| WovenLine { text: text.to_vec(), is_on_disk: true, is_own }));
        }
        self.lines.extend(rest);
    }

    fn own_content(&self) -> Vec<u8> {
        let mut content = Vec::new();
        for line in self.lines.iter().filter(|line| line.is_own) {
            content.extend(content.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
            content.extend(&line.text);
        }
        content
    }
}
