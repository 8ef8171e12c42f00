//! What can be said of files' bytes: whether they are text, how they differ, and how they merge.

use std::time::{Duration, Instant};

use bstr::ByteSlice;
use similar::{Algorithm, DiffOp, TextMerge};

/// Git's test: a zero byte near the start.
pub fn is_binary(content: &[u8]) -> bool {
    memchr::memchr(0, &content[..content.len().min(8000)]).is_some()
}

/// The lines that a diff would count in `content`.
pub fn count_lines(content: &[u8]) -> usize {
    if content.is_empty() || is_binary(content) {
        return 0;
    }
    memchr::memchr_iter(b'\n', content).count() + usize::from(!content.ends_with(b"\n"))
}

/// The edits from one list of lines to another. If the shortest takes long to find, a longer one serves.
pub fn diff_lines(before: &[&[u8]], after: &[&[u8]]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(
        Algorithm::Myers,
        before,
        after,
        Some(Instant::now() + Duration::from_millis(500)),
    )
}

/// Whether two lines that differ only in whitespace are different lines.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Whitespace {
    #[default]
    Counts,
    Ignored,
}

impl Whitespace {
    pub fn ignored_if(is_ignored: bool) -> Self {
        if is_ignored { Self::Ignored } else { Self::Counts }
    }

    /// As [`diff_lines`].
    pub fn diff(self, before: &[&[u8]], after: &[&[u8]]) -> Vec<DiffOp> {
        if self == Self::Counts {
            return diff_lines(before, after);
        }
        let bare = |line: &&[u8]| Vec::from_iter(line.iter().copied().filter(|byte| !byte.is_ascii_whitespace()));
        let sides = [before, after].map(|lines| Vec::from_iter(lines.iter().map(bare)));
        let [before, after] = sides.each_ref().map(|lines| Vec::from_iter(lines.iter().map(Vec::as_slice)));
        diff_lines(&before, &after)
    }
}

/// `ours` with the changes from `base` to `theirs`. `None` if the two sides' changes overlap.
pub fn merge_lines(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let (merged, has_conflicts) = merge_with_markers(base, ours, theirs);
    (!has_conflicts).then_some(merged)
}

/// As [`merge_lines`], with git's markers around what overlaps, and whether anything does.
pub fn merge_with_markers(base: &[u8], ours: &[u8], theirs: &[u8]) -> (Vec<u8>, bool) {
    let (mut merge, mut merged) = (TextMerge::from_lines(base, ours, theirs), Vec::new());
    merge
        .labels("after the step", "now", "before the step")
        .to_writer(&mut merged)
        .expect("a vector takes every write");
    (merged, merge.is_conflicted())
}

pub fn split_lines(content: &[u8]) -> Vec<&[u8]> {
    content.lines_with_terminator().collect()
}
