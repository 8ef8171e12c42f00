//! Showing the changes in a line that is too long to read, such as that of a minified file.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use bstr::ByteSlice;
use similar::{Algorithm, DiffOp, DiffTag};

use super::paint::{MAX_LINE_BYTES, MAX_PAINTED_BYTES, words_of};

const AROUND_BYTES: usize = 60;
const MAX_CHANGES: usize = 40;
const PATIENCE: Duration = Duration::from_millis(200);

/// The stretches of one line that are shown, and what has changed in them.
#[derive(Default)]
pub struct Excerpt {
    pub text: String,
    pub marks: Vec<Range<usize>>,
    /// How many changes it leaves out.
    pub more: usize,
}

/// `None` if both are short enough to be shown whole.
pub fn excerpts_of(lines: [&[u8]; 2]) -> Option<[Excerpt; 2]> {
    lines.iter().any(|line| line.len() > MAX_PAINTED_BYTES).then_some(())?;
    let lines = lines.map(|line| line.lines().next().unwrap_or_default());
    let words = lines.map(words_of);
    let operations =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &words[0], &words[1], Some(Instant::now() + PATIENCE));

    let (mut changes, mut offsets) = ([Vec::new(), Vec::new()], [0, 0]);
    for (tag, old, new) in operations.iter().map(DiffOp::as_tag_tuple) {
        for (side, range) in [old, new].into_iter().enumerate() {
            let start = offsets[side];
            offsets[side] += words[side][range].iter().map(|word| word.len()).sum::<usize>();
            changes[side].extend((tag != DiffTag::Equal).then_some(start..offsets[side]));
        }
    }
    Some([0, 1].map(|side| Excerpt::of(lines[side], &changes[side])))
}

impl Excerpt {
    fn of(line: &[u8], changes: &[Range<usize>]) -> Self {
        let (mut excerpt, mut end) = (Self { more: changes.len().saturating_sub(MAX_CHANGES), ..Self::default() }, 0);
        for change in changes.iter().take(MAX_CHANGES) {
            excerpt.add_between(&line[end..change.start], if end == 0 { 0 } else { AROUND_BYTES }, AROUND_BYTES);
            let start = excerpt.text.len();
            excerpt.add_between(&line[change.clone()], MAX_LINE_BYTES, AROUND_BYTES);
            excerpt.marks.push(start..excerpt.text.len());
            end = change.end;
        }
        excerpt.add_between(&line[end..], AROUND_BYTES, 0);
        excerpt
    }

    /// Adds so many bytes from the start of `part`, and so many from its end.
    fn add_between(&mut self, part: &[u8], first: usize, last: usize) {
        if part.len() <= first + last + 3 {
            return self.text.push_str(&part.to_str_lossy());
        }
        self.text += part[..first].to_str_lossy().trim_end_matches('\u{fffd}');
        self.text += "…";
        self.text += part[part.len() - last..].to_str_lossy().trim_start_matches('\u{fffd}');
    }
}
