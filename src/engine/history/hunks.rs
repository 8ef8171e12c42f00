//! A change, cut into the pieces that can be taken back one by one.

use std::ops::Range;

use anyhow::Result;
use similar::DiffTag;

use super::{contents::Contents, patch::PatchStyle};
use crate::model::{Change, Content, Version, diff_lines, is_binary, merge_lines, split_lines};

/// As in git, edits with at most twice so many lines between them are one hunk.
const CONTEXT_LINES: usize = 3;

/// Lines that replaced others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LineEdit {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

impl LineEdit {
    /// It replaces no line, and stands for a change of the file's mode.
    const OF_MODE: Self = Self { old: 0..0, new: 0..0 };
}

#[derive(Clone, Debug)]
pub struct Hunk {
    pub change: Change,
    /// None at all if it is the whole change, as for a new file or one that is not text.
    pub edits: Vec<LineEdit>,
}

impl Hunk {
    pub fn all_in(change: &Change, contents: &Contents) -> Result<Vec<Self>> {
        let hunk = |edits: &[LineEdit]| Self { change: change.clone(), edits: edits.to_vec() };
        let Some([old, new]) = text_sides(change, contents)? else { return Ok(vec![hunk(&[])]) };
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
        let has_new_mode =
            change.before.file().zip(change.after.file()).is_some_and(|(old, new)| !old.has_mode_of(&new));
        let of_lines = edits.chunk_by(|a, b| b.new.start - a.new.end <= 2 * CONTEXT_LINES).map(hunk);
        Ok(has_new_mode.then(|| hunk(&[LineEdit::OF_MODE])).into_iter().chain(of_lines).collect())
    }

    /// The line of the new side at which it starts, from 0. `None` if it is not about lines.
    pub fn start(&self) -> Option<usize> {
        Some(self.edits.first().filter(|edit| **edit != LineEdit::OF_MODE)?.new.start)
    }

    /// Whether `present`, a later content of the file, is already without it.
    pub fn is_gone_from(&self, present: &[u8], contents: &Contents) -> Result<bool> {
        let sides = Self::content_without(&[self], contents)?.zip(text_sides(&self.change, contents)?);
        Ok(sides
            .is_some_and(|(without, [_, with])| merge_lines(&with, present, &without).is_some_and(|it| it == present)))
    }

    /// One hunk for each of its edits.
    pub fn split(&self) -> Vec<Self> {
        self.edits.iter().map(|edit| Self { change: self.change.clone(), edits: vec![edit.clone()] }).collect()
    }

    /// The file as the change left it, but without `hunks`, which are all of one change.
    /// `None` if they are the whole change.
    fn content_without(hunks: &[&Self], contents: &Contents) -> Result<Option<Vec<u8>>> {
        let mut edits: Vec<_> = hunks.iter().flat_map(|hunk| &hunk.edits).collect();
        edits.sort_by_key(|edit| (edit.new.start, **edit != LineEdit::OF_MODE));
        let Some([old, new]) = hunks.first().map(|it| text_sides(&it.change, contents)).transpose()?.flatten() else {
            return Ok(None);
        };
        let (old, mut lines) = (split_lines(&old), split_lines(&new));
        for edit in edits.into_iter().rev() {
            lines.splice(edit.new.clone(), old[edit.old.clone()].iter().copied());
        }
        Ok(Some(lines.concat()))
    }

    /// The lines that its edits took out, and those that they put in.
    pub fn text(&self, contents: &Contents) -> Result<[Vec<u8>; 2]> {
        let [old, new] = text_sides(&self.change, contents)?.unwrap_or_default();
        let (old, new) = (split_lines(&old), split_lines(&new));
        let removed = self.edits.iter().flat_map(|edit| old[edit.old.clone()].concat());
        Ok([removed.collect(), self.edits.iter().flat_map(|edit| new[edit.new.clone()].concat()).collect()])
    }

    /// Whether it is a part of `change`.
    pub fn is_of(&self, change: &Change) -> bool {
        (&self.change.at, &self.change.before, &self.change.after) == (&change.at, &change.before, &change.after)
    }

    /// The change that `hunks`, which are all of one change, made by themselves.
    pub fn change_of(hunks: &[&Self], contents: &Contents) -> Result<Change> {
        let mut change = hunks[0].change.clone();
        if let Some((bytes, version)) = Self::content_without(hunks, contents)?.zip(change.after.file()) {
            let has_mode = hunks.iter().any(|hunk| hunk.edits.contains(&LineEdit::OF_MODE));
            let like = change.before.file().filter(|_| has_mode).map_or(version, |old| version.with_mode_of(&old));
            change.before = Content::File(contents.preview(like, &bytes)?);
        }
        Ok(change)
    }

    /// As a patch, in the direction in which it was made.
    pub fn patch(&self, contents: &Contents) -> Result<Vec<u8>> {
        contents.patch(&Self::change_of(&[self], contents)?, PatchStyle::default())
    }
}

/// `None` unless both sides are text files.
fn text_sides(change: &Change, contents: &Contents) -> Result<Option<[Vec<u8>; 2]>> {
    let is_edit = |(old, new): (Version, Version)| !old.is_symlink() && !new.is_symlink();
    if !change.before.file().zip(change.after.file()).is_some_and(is_edit) {
        return Ok(None);
    }
    Ok(contents.sides(change)?.filter(|sides| !sides.iter().any(|side| is_binary(side))))
}
