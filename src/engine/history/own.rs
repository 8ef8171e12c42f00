//! What a turn or a session changed by itself. `diff`, `undo` and the viewer all go by this.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use similar::{DiffOp, DiffTag};

use super::changes::Change;
use crate::{
    model::{
        Difference, FileKind, RepoPathBuf, Selection, Slot, Snapshot, Version, diff_lines, is_binary, split_lines,
    },
    storage::objects::Objects,
};

/// Changes to one file by some of the steps, with nobody else's in between.
pub struct Run<'a> {
    pub difference: Difference,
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
pub fn own_runs<'a>(steps: &[&'a Snapshot], objects: &Objects, selection: &Selection) -> Result<Vec<Run<'a>>> {
    let (mut runs, mut open) = (Vec::<Run>::new(), HashMap::<RepoPathBuf, usize>::new());
    for step in steps {
        for difference in objects.own_differences(step, selection)? {
            // What happened to a file out of the snapshots' sight has to be looked at step by step.
            let is_plain = difference.before.skip_reason().or(difference.after.skip_reason()).is_none()
                && !step.moved_in.contains(&difference.path);
            match open
                .get(&difference.path)
                .map(|at| &mut runs[*at].difference)
                .filter(|later| is_plain && later.before == difference.after)
            {
                Some(later) => later.before = difference.before,
                None => {
                    _ = if is_plain {
                        open.insert(difference.path.clone(), runs.len())
                    } else {
                        open.remove(&difference.path)
                    };
                    runs.push(Run { difference, step });
                }
            }
        }
    }
    runs.retain(|run| run.difference.before != run.difference.after);
    Ok(runs)
}

/// The net change of `steps`, which come newest first. New content is made readable through `objects`.
pub fn own_changes(steps: &[&Snapshot], objects: &Objects, selection: &Selection) -> Result<Vec<Change>> {
    let mut by_path = BTreeMap::<_, Vec<_>>::new();
    for Run { difference, .. } in own_runs(steps, objects, selection)?.into_iter().rev() {
        by_path.entry(difference.path).or_default().push((difference.before, difference.after));
    }
    let mut shared: HashSet<_> =
        steps.iter().filter_map(|step| step.call()).flat_map(|call| call.shared.iter().cloned()).collect();
    let mut differences = Vec::new();
    for (path, runs) in by_path {
        let (before, last) = (runs[0].0, runs[runs.len() - 1].1);
        let (after, is_tangled) = match runs.len() {
            1 => (last, false),
            _ => replay(&runs, objects)?.unwrap_or((last, true)),
        };
        shared.extend(is_tangled.then(|| path.clone()));
        differences.extend((before != after).then_some(Difference { path, before, after }));
    }
    let mut changes = Change::all_in(differences, objects)?;
    changes.iter_mut().for_each(|change| change.shared = shared.contains(&change.path));
    Ok(changes)
}

/// The file with only these runs' edits, and whether they were tangled with others. `None` if it is no text.
fn replay(runs: &[(Slot, Slot)], objects: &Objects) -> Result<Option<(Slot, bool)>> {
    let mut weave = Weave::default();
    for (number, slot) in runs.iter().flat_map(|(before, after)| [before, after]).enumerate() {
        let content = match slot {
            Slot::Absent => Vec::new(),
            Slot::File(version) if version.kind != FileKind::Symlink => objects.blob(version.blob)?,
            _ => return Ok(None),
        };
        if is_binary(&content) {
            return Ok(None);
        }
        // What was there at first belongs to both.
        weave.advance(&content, number == 0 || number % 2 == 1);
    }
    let Some(version) = runs.last().and_then(|(_, last)| last.file()) else {
        return Ok(Some((Slot::Absent, weave.is_tangled)));
    };
    let blob = objects.preview_blob(&weave.own_content())?;
    Ok(Some((Slot::File(Version { blob, ..version }), weave.is_tangled)))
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
