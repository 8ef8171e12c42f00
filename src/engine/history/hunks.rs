//! A change, cut into the pieces that can be taken back one by one.

use std::ops::Range;

use anyhow::Result;
use similar::DiffTag;

use super::{changes::Change, patch::write_patch};
use crate::{
    model::{Difference, FileKind, Slot, Version, diff_lines, is_binary, split_lines},
    storage::objects::Objects,
};

/// As in git, edits with at most twice so many lines between them are one hunk.
const CONTEXT_LINES: usize = 3;

/// Lines that replaced others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LineEdit {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Hunk {
    pub difference: Difference,
    /// None at all if it is the whole change, as for a new file or one that is not text.
    pub edits: Vec<LineEdit>,
}

impl Hunk {
    pub fn all_in(difference: &Difference, objects: &Objects) -> Result<Vec<Self>> {
        let hunk = |edits: &[LineEdit]| Self { difference: difference.clone(), edits: edits.to_vec() };
        let Some([old, new]) = text_sides(difference, objects)? else { return Ok(vec![hunk(&[])]) };
        let mut edits = Vec::<LineEdit>::new();
        let (mut old_at, mut new_at) = (0, 0);
        for edit in diff_lines(&split_lines(&old), &split_lines(&new)) {
            let (old, new) = (old_at..old_at + edit.old_range().len(), new_at..new_at + edit.new_range().len());
            (old_at, new_at) = (old.end, new.end);
            match edits.last_mut().filter(|last| last.new.end == new.start && last.old.end == old.start) {
                _ if edit.tag() == DiffTag::Equal => {}
                Some(last) => (last.old.end, last.new.end) = (old.end, new.end),
                None => edits.push(LineEdit { old, new }),
            }
        }
        Ok(edits.chunk_by(|a, b| b.new.start - a.new.end <= 2 * CONTEXT_LINES).map(hunk).collect())
    }

    /// One hunk for each of its edits.
    pub fn split(&self) -> Vec<Self> {
        self.edits.iter().map(|edit| Self { difference: self.difference.clone(), edits: vec![edit.clone()] }).collect()
    }

    /// The file as the change left it, but without `hunks`, which are all of one change.
    /// `None` if they are the whole change.
    pub fn content_without(hunks: &[&Self], objects: &Objects) -> Result<Option<Vec<u8>>> {
        let mut edits: Vec<_> = hunks.iter().flat_map(|hunk| &hunk.edits).collect();
        edits.sort_by_key(|edit| edit.new.start);
        let Some([old, new]) = hunks.first().map(|it| text_sides(&it.difference, objects)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        let (old, mut lines) = (split_lines(&old), split_lines(&new));
        for edit in edits.into_iter().rev() {
            lines.splice(edit.new.clone(), old[edit.old.clone()].iter().copied());
        }
        Ok(Some(lines.concat()))
    }

    /// The lines that its edits took out, and those that they put in.
    pub fn text(&self, objects: &Objects) -> Result<[Vec<u8>; 2]> {
        let [old, new] = text_sides(&self.difference, objects)?.unwrap_or_default();
        let (old, new) = (split_lines(&old), split_lines(&new));
        let removed = self.edits.iter().flat_map(|edit| old[edit.old.clone()].concat());
        Ok([removed.collect(), self.edits.iter().flat_map(|edit| new[edit.new.clone()].concat()).collect()])
    }

    /// As a patch, in the direction in which it was made.
    pub fn patch(&self, objects: &Objects) -> Result<Vec<u8>> {
        let Difference { path, mut before, after } = self.difference.clone();
        if let Some((content, version)) = Self::content_without(&[self], objects)?.zip(after.file()) {
            before = Slot::File(Version { blob: objects.preview_blob(&content)?, ..version });
        }
        let mut patch = Vec::new();
        write_patch(&mut patch, &Change::of(Difference { path, before, after }), objects)?;
        Ok(patch)
    }
}

/// `None` unless both sides are text files that differ in their lines alone.
fn text_sides(difference: &Difference, objects: &Objects) -> Result<Option<[Vec<u8>; 2]>> {
    let is_edit =
        |(old, new): &(Version, Version)| Version { blob: new.blob, ..*old } == *new && new.kind != FileKind::Symlink;
    let Some((old, new)) = difference.before.file().zip(difference.after.file()).filter(is_edit) else {
        return Ok(None);
    };
    Ok(Some([objects.blob(old.blob)?, objects.blob(new.blob)?])
        .filter(|sides| !sides.iter().any(|side| is_binary(side))))
}
