//! Which step wrote each line of a file.

use std::collections::HashMap;

use anyhow::Result;
use bstr::ByteSlice;
use similar::{DiffOp, DiffTag};

use super::{History, change_index::Sought};
use crate::{
    model::{Content, Kind, Location, Selection, SkipReason, Snapshot, Whitespace, split_lines},
    platform::base::error::damage,
};

/// A shorter line turns up again by chance, so it is followed out of the file and back only with more evidence.
const MIN_DISTINCTIVE_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub enum Provenance<'a> {
    /// It is on the disk, and in no snapshot yet.
    Unrecorded,
    /// The step that is charged with it, or else the one that first saw it.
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
    whitespace: Whitespace,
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
    /// The provenance of each line of `content`, which is what the file at `at` has after the newest snapshot.
    pub fn blame(&self, at: &Location, content: &[u8], whitespace: Whitespace) -> Result<Vec<Provenance<'_>>> {
        let count = split_lines(content).len();
        let (provenances, traced) = (vec![Provenance::Older; count], (0..count).map(Some).collect());
        let mut tracer = Tracer { provenances, content: content.to_vec(), traced, adrift: HashMap::new(), whitespace };

        let contents = &self.contents;
        let read = |it: &Content| {
            it.file().filter(|it| contents.is_comparable(*it)).map_or(Ok(Vec::new()), |it| contents.read(it))
        };
        let (index, mut at) = (self.change_index(), at.clone());
        let mut sought = Sought::of(&Selection::only(&at));

        let mut later = self.newest().map_or(Ok(Content::Absent), |newest| contents.at(&newest.state, &at))?;
        tracer.go_back(read(&later)?, Provenance::Unrecorded, Mover::Writer);
        for (position, pin) in self.pins.iter().enumerate().rev() {
            let follows_gap = position.checked_sub(1).map_or(0, |at| self.pins[at].sequence) + 1 != pin.sequence;
            if !follows_gap && !index.may_have(position, &sought) {
                continue;
            }
            let (step, earlier) = self
                .at(position)
                .zip(self.state_before(position))
                .ok_or_else(|| damage("a snapshot cannot be read"))?;
            if step.kind() == Kind::Baseline {
                break;
            }

            let (before, author) = (self.before(position), self.maker_of(position, &at).unwrap_or(step));
            let mut old = contents.at(&earlier, &at)?;
            if old.is_absent()
                && !later.is_absent()
                && let Some(name) = contents.former_name(&earlier, &step.state, &at)?
            {
                old = contents.at(&earlier, &name)?;
                sought = Sought::of(&Selection::only(&name));
                at = name;
            }

            if old.file().is_some() && later != old && contents.check(&old).is_err() {
                // Which of its lines were new cannot be told any more.
                tracer.go_back(Vec::new(), Provenance::Pruned, Mover::Writer);
                break;
            }
            // A file that was too large has come into view by being written.
            let is_hidden = old.is_unseen() || old.file().is_some_and(|version| !contents.is_comparable(version));
            if is_hidden && (old.skip_reason() != Some(SkipReason::TooLarge) || author.call().is_none()) {
                // It came into view with its lines, which nobody saw written.
                break;
            }
            // What changed between two steps, as while the rescue store was off, is neither's.
            if let Some(left) = contents.at(&step.state, &at)?.file().filter(|left| Some(*left) != later.file()) {
                tracer.go_back(read(&Content::File(left))?, Provenance::Older, Mover::Writer);
                later = Content::File(left);
            }
            if later != old {
                tracer.go_back(read(&old)?, Provenance::Step(author), Mover::of(author, before, step));
                later = old;
            }
            if before.is_none() && step.previous.is_some() {
                let neighbour = position.checked_sub(1).and_then(|at| self.at(at));
                later = neighbour.map_or(Ok(Content::Absent), |it| contents.at(&it.state, &at))?;
                tracer.go_back(read(&later)?, Provenance::Pruned, Mover::Writer);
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
        for (tag, removed, added) in self.whitespace.diff(&old, &new).iter().map(DiffOp::as_tag_tuple) {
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
