//! Finding a text in steps, in their files and in a line.

use std::ops::Range;

use bstr::ByteSlice;

use crate::{
    model::{Change, Kind, Location, Selection, Snapshot},
    service::{ops::Review, types::Pickaxe},
};

/// Of a larger baseline, only the paths are searched.
pub const MAX_SEARCHED_FILES: usize = 5000;

/// `text` is in lower case, here and below.
pub fn is_in_step(text: &str, step: &Snapshot, review: &Review) -> bool {
    let history = review.history();
    let is_too_large =
        step.kind() == Kind::Baseline && history.known_stat(step).is_none_or(|it| it.files > MAX_SEARCHED_FILES);
    let pickaxe = Pickaxe::Text(text.to_owned());
    [Some(step.subject.as_str()), step.prompt()].into_iter().flatten().any(|words| words.to_lowercase().contains(text))
        || review.changed_paths(step).iter().flatten().any(|at| is_in_path(text, at))
        || (!is_too_large && history.has_listed_changes(step, &Selection::default(), Some(&pickaxe)))
}

pub fn is_in_path(text: &str, at: &Location) -> bool {
    at.as_bytes().to_lowercase().contains_str(text)
}

pub fn is_in_lines(text: &str, change: &Change, review: &Review) -> bool {
    Pickaxe::Text(text.to_owned()).matches(change, &review.history().contents).unwrap_or(false)
}

pub fn hits_in(text: Option<&str>, line: &str) -> Vec<Range<usize>> {
    let Some(text) = text else { return Vec::new() };
    // A few letters have another length in lower case, and would shift what follows.
    let lower =
        Some(line.to_lowercase()).filter(|it| it.len() == line.len()).unwrap_or_else(|| line.to_ascii_lowercase());
    lower.match_indices(text).map(|(start, _)| start..start + text.len()).collect()
}
