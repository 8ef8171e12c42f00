//! Which step wrote each line of a file.

use std::collections::HashMap;

use anyhow::Result;
use bstr::ByteSlice;
use similar::{DiffOp, DiffTag};

use super::{
    History,
    touched::{Sought, Touched},
};
use crate::{
    model::{Kind, RepoPath, Selection, SkipReason, Slot, Snapshot, diff_lines, split_lines},
    platform::base::error::damage,
};

/// A shorter line turns up again by chance, so it is followed out of the file and back only with more evidence.
const MIN_DISTINCTIVE_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub enum Provenance<'a> {
    /// It is on the disk, and in no snapshot yet.
    Unrecorded,
    /// With the call that the step was part of, if the line is that call's doing.
    Step(&'a Snapshot),
    /// The step that wrote it, if any did, has been pruned.
    Pruned,
    /// It is older than the timeline.
    Older,
}

/// Follows lines back through a file's versions.
struct Tracer<'a> {
    provenances: Vec<Provenance<'a>>,
    /// The version that has been reached, and for each of its lines which of the blamed lines it is.
    content: Vec<u8>,
    traced: Vec<Option<usize>>,
    /// Lines that a step added, and that an earlier one may turn out to have only put aside.
    adrift: HashMap<Vec<u8>, Vec<Adrift>>,
}

struct Adrift {
    line: usize,
    /// The hash of the version that it arrived in.
    version: u32,
    by: Mover,
}

/// How likely a step is to move lines around without writing them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mover {
    Writer,
    Git,
    Restore,
}

impl History {
    /// The provenance of each line of `content`, which is what `path` has after the newest snapshot.
    pub fn blame(&self, path: &RepoPath, content: &[u8]) -> Result<Vec<Provenance<'_>>> {
        let count = split_lines(content).len();
        let (provenances, traced) = (vec![Provenance::Older; count], (0..count).map(Some).collect());
        let mut tracer = Tracer { provenances, content: content.to_vec(), traced, adrift: HashMap::new() };
        let read = |slot: Slot| slot.file().map_or(Ok(Vec::new()), |version| self.objects.blob(version.blob));
        let (touched, mut path) = (Touched::of(self), path.to_owned());
        let mut sought = Sought::of(&Selection::only(&path));
        let mut slot = self.newest().map_or(Ok(Slot::Absent), |newest| self.objects.slot(&newest.state, &path))?;
        tracer.go_back(read(slot)?, Provenance::Unrecorded, Mover::Writer);
        for (position, pin) in self.pins.iter().enumerate().rev() {
            let follows_gap = position.checked_sub(1).map_or(0, |at| self.pins[at].sequence) + 1 != pin.sequence;
            if !follows_gap && !touched.may_have(position, &sought) {
                continue;
            }
            let step = self.at(position).ok_or_else(|| damage("a snapshot cannot be read"))?;
            if step.kind() == Kind::Baseline {
                break;
            }
            let before = self.before(position);
            let earlier = before.map_or(step.base.state, |before| before.state);
            let mut old = self.objects.slot(&earlier, &path)?;
            let author = self.call_during(position).filter(|call| !call.is_concurrent(&path)).unwrap_or(step);
            if old == Slot::Absent
                && slot != old
                && let Some(name) = self.former_name(&earlier, &step.state, &path)?
            {
                (old, sought) = (self.objects.slot(&earlier, &name)?, Sought::of(&Selection::only(&name)));
                path = name;
            }
            // A file that was too large has come into view by being written.
            if old.skip_reason().is_some_and(|reason| reason != SkipReason::TooLarge || author.call().is_none()) {
                // It came into view with its lines, which nobody saw written.
                break;
            }
            if std::mem::replace(&mut slot, old) != old {
                tracer.go_back(read(old)?, Provenance::Step(author), Mover::of(author, before, step));
            }
            if before.is_none() && step.previous.is_some() {
                let neighbour = position.checked_sub(1).and_then(|at| self.at(at));
                slot = neighbour.map_or(Ok(Slot::Absent), |it| self.objects.slot(&it.state, &path))?;
                tracer.go_back(read(slot)?, Provenance::Pruned, Mover::Writer);
            }
        }
        Ok(tracer.provenances)
    }
}

impl Mover {
    fn of(author: &Snapshot, before: Option<&Snapshot>, step: &Snapshot) -> Self {
        let has_moved_head = before.is_some_and(|before| before.checkout != step.checkout);
        match author.kind() {
            Kind::Restore => Self::Restore,
            _ if has_moved_head || author.call().is_some_and(|call| call.discards_with_git) => Self::Git,
            _ => Self::Writer,
        }
    }
}

impl<'a> Tracer<'a> {
    /// Steps back to `earlier`. What that lacks was written `by` this step, unless it is found again.
    fn go_back(&mut self, earlier: Vec<u8>, by: Provenance<'a>, mover: Mover) {
        let (old, new) = (split_lines(&earlier), split_lines(&self.content));
        let [old_version, new_version] = [&earlier, &self.content].map(|content| crc32fast::hash(content));
        let (mut traced, mut arrivals) = (vec![None; old.len()], Vec::new());
        for (tag, removed, added) in diff_lines(&old, &new).iter().map(DiffOp::as_tag_tuple) {
            if tag == DiffTag::Equal {
                traced[removed].copy_from_slice(&self.traced[added]);
                continue;
            }
            arrivals.extend(added.filter_map(|at| Some((new[at], self.traced[at]?))));
            for at in removed {
                let was_put_aside = |it: &Adrift| match (mover, it.by) {
                    (Mover::Restore | Mover::Git, Mover::Git) | (_, Mover::Restore) => true,
                    (Mover::Restore | Mover::Git, _) if old[at].trim().len() >= MIN_DISTINCTIVE_BYTES => true,
                    _ => it.version == old_version,
                };
                if let Some(alike) = self.adrift.get_mut(old[at])
                    && let Some(found) = alike.iter().position(was_put_aside)
                {
                    let line = alike.remove(found).line;
                    (traced[at], self.provenances[line]) = (Some(line), Provenance::Older);
                }
            }
        }
        for (text, line) in arrivals {
            self.provenances[line] = by;
            self.adrift.entry(text.to_vec()).or_default().push(Adrift { line, version: new_version, by: mover });
        }
        (self.content, self.traced) = (earlier, traced);
    }
}
