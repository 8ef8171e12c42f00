//! The one rule for lost work. It is about content, and is pure.
//!
//! A version's uncommitted work is the lines that it has beyond what git has. A step discards that work if
//! those lines are afterwards nowhere. Whitespace, line endings, the kind of quotes and conflict markers
//! are nobody's work.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
};

use aho_corasick::AhoCorasick;
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::model::is_binary;

/// Fewer uncommitted lines than this are replaced by an ordinary edit.
const MIN_OVERWRITTEN_LINES: usize = 20;
/// Less than this may be in another file by chance.
const MIN_MOVED_BYTES: usize = 40;
/// A shorter line is found within other text by chance.
const MIN_SOUGHT_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum How {
    Deleted,
    Reverted,
    Overwritten,
    /// Some of it was changed or removed. That is never a loss, and nor is the next.
    Edited,
    /// Only its permissions changed.
    Mode,
}

/// What a step left in a version's place.
#[derive(Clone, Copy)]
pub enum After<'a> {
    Nothing,
    /// Lines that somebody wrote.
    Written(&'a Lines),
    /// Lines that git had or made, or that the file had several edits ago.
    Old(&'a Lines),
}

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub version: &'a Lines,
    /// The versions of this file that git has.
    pub in_git: &'a [Lines],
    pub after: After<'a>,
    /// The other files that work may have been moved to.
    pub elsewhere: &'a Lines,
}

/// A file's content, as far as it can be anyone's work.
#[derive(Default)]
pub struct Lines {
    /// The lines without their whitespace, joined. Of a binary file, every byte.
    text: Vec<u8>,
    /// Each distinct line by its hash. A binary file is one line.
    lines: HashMap<u64, Line>,
    is_binary: bool,
}

struct Line {
    place: Range<usize>,
    count: usize,
}

/// An amount of work.
#[derive(Clone, Copy, Default)]
struct Amount {
    lines: usize,
    bytes: usize,
}

/// How the step discarded the version's uncommitted work, if it did.
pub fn judge(case: Case) -> Option<How> {
    let Case { version, in_git, after, elsewhere } = case;
    let replacement = match after {
        After::Nothing => None,
        After::Written(content) | After::Old(content) => Some(content),
    };
    if in_git.iter().chain(replacement).any(|other| other.text == version.text) {
        return None;
    }
    let work = version.beyond(in_git.iter());
    let mut gone = version.beyond(in_git.iter().chain(replacement));
    let left_this_file = amount(&gone);
    gone.retain(|(line, _)| !elsewhere.lines.contains_key(&hash_of(line)));
    let (work, is_most_gone) = (amount(&work), |gone: Amount, of: Amount| 2 * gone.bytes > of.bytes);

    match after {
        After::Nothing => is_most_gone(amount(&not_within(gone, elsewhere)), work).then_some(How::Deleted),
        // An edit that only removed or reordered lines is work too, and old content takes it back.
        After::Old(_) if work.lines == 0 => Some(How::Reverted),
        After::Old(_) => {
            let was_moved = gone.is_empty() && left_this_file.bytes >= MIN_MOVED_BYTES;
            (left_this_file.lines > 0 && !was_moved).then_some(How::Reverted)
        }
        After::Written(new) if new.text.is_empty() => is_most_gone(amount(&gone), work).then_some(How::Overwritten),
        After::Written(new) if version.is_binary => {
            (!gone.is_empty() && new.text.len() * 10 <= version.text.len()).then_some(How::Overwritten)
        }
        After::Written(new) => {
            let is_much = |gone: Amount| {
                let has_shrunk_by_half = new.text.len() * 2 <= version.text.len();
                gone.lines >= MIN_OVERWRITTEN_LINES
                    && gone.lines * 2 >= work.lines
                    && (has_shrunk_by_half || gone.lines * 10 >= work.lines * 9)
            };
            // A formatter breaks and joins lines, which only the slower search sees through.
            let is_overwritten =
                is_much(amount(&gone)) && is_much(amount(&not_within(not_within(gone, new), elsewhere)));
            is_overwritten.then_some(How::Overwritten)
        }
    }
}

/// Whether `new` has taken the place of `old`, as opposed to being an edit of it: most of its words are gone.
pub fn is_replaced(old: &[u8], new: &[u8]) -> bool {
    let (start, end) = shared_ends(old, new);
    if 2 * (start + end) >= old.len() {
        return false;
    }
    if is_binary(old) || is_binary(new) {
        return true;
    }
    let is_break = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric();
    let mut left = HashMap::<_, usize>::new();
    new.split(is_break).for_each(|word| *left.entry(word).or_default() += 1);
    let (mut kept, mut gone) = (0, 0);
    for word in old.split(is_break) {
        match left.get_mut(word) {
            Some(count @ 1..) => {
                *count -= 1;
                kept += word.len();
            }
            _ => gone += word.len(),
        }
    }
    gone > kept
}

/// Whether `new` has each line of `old`, in its order.
pub fn has_only_grown(old: &[u8], new: &[u8]) -> bool {
    let mut later = new.lines_with_terminator();
    new.starts_with(old) || (!is_binary(old) && old.lines_with_terminator().all(|line| later.any(|it| it == line)))
}

/// How many bytes the two have in common at their start, and then at their end.
fn shared_ends(old: &[u8], new: &[u8]) -> (usize, usize) {
    let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    (start, old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count())
}

/// False if [`judge`] is sure not to call it `Overwritten`, whatever git has. This is much quicker.
pub fn could_be_overwritten(old: &[u8], new: &[u8]) -> bool {
    let (start, end) = shared_ends(old, new);
    let touched_lines = old[start..old.len() - end].iter().filter(|byte| matches!(byte, b'\n' | b'\r')).count() + 1;
    touched_lines >= MIN_OVERWRITTEN_LINES || is_binary(old) || is_binary(new) || new.trim_ascii().is_empty()
}

/// Whether `others` together have every line that `version` has beyond `replacement`, and there is any.
pub fn is_held_by(version: &Lines, replacement: Option<&Lines>, others: &[Lines]) -> bool {
    let has_own_lines = !version.beyond(replacement.into_iter()).is_empty();
    others.iter().any(|other| other.text == version.text)
        || (has_own_lines && version.beyond(others.iter().chain(replacement)).is_empty())
}

/// Whether `other` still has a line that `version` had cut from `base`.
pub fn lacks_cut_of(other: &Lines, version: &Lines, base: &Lines) -> bool {
    let count = |lines: &Lines, hash| lines.lines.get(hash).map_or(0, |line| line.count);
    base.lines.iter().any(|(hash, line)| line.count.min(count(other, hash)) > count(version, hash))
}

/// Whether `other` lacks most of what `version` has beyond `base`.
pub fn lacks_work_of(other: &[u8], version: &[u8], base: &[u8]) -> bool {
    is_mostly_beyond(&Lines::of(version), &Lines::of(base), &[Lines::of(other)])
}

/// Whether most of what `version` has beyond `base` is in none of `others`.
pub fn is_mostly_beyond(version: &Lines, base: &Lines, others: &[Lines]) -> bool {
    let work = amount(&version.beyond(std::iter::once(base)));
    others.iter().all(|other| other.text != version.text)
        && 2 * amount(&version.beyond(others.iter().chain([base]))).bytes > work.bytes
}

impl Lines {
    pub fn of(bytes: &[u8]) -> Self {
        let mut content = Self { is_binary: is_binary(bytes), ..Self::default() };
        content.add(bytes);
        content
    }

    /// Takes in one more file.
    pub fn add(&mut self, bytes: &[u8]) {
        if is_binary(bytes) {
            return self.add_line(bytes.iter().copied());
        }
        for line in bytes.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !is_conflict_marker(line)) {
            let with_one_quote = |byte: &u8| if *byte == b'\'' { b'"' } else { *byte };
            self.add_line(without_ident(line).iter().filter(|byte| !byte.is_ascii_whitespace()).map(with_one_quote));
        }
    }

    fn add_line(&mut self, bytes: impl Iterator<Item = u8>) {
        let start = self.text.len();
        self.text.extend(bytes);
        let place = start..self.text.len();
        if !place.is_empty() {
            self.lines.entry(hash_of(&self.text[start..])).or_insert(Line { place, count: 0 }).count += 1;
        }
    }

    pub fn size(&self) -> usize {
        self.text.len()
    }

    /// Each line of which this has more than any of `others`, with how many more.
    fn beyond<'a>(&self, others: impl Iterator<Item = &'a Self> + Clone) -> Vec<(&[u8], usize)> {
        let most = |hash| others.clone().filter_map(|other| Some(other.lines.get(hash)?.count)).max().unwrap_or(0);
        let extra = self
            .lines
            .iter()
            .map(|(hash, line)| (&self.text[line.place.clone()], line.count.saturating_sub(most(hash))));
        extra.filter(|(_, count)| *count > 0).collect()
    }
}

fn amount(lines: &[(&[u8], usize)]) -> Amount {
    let add = |sum: Amount, (line, count): &(&[u8], usize)| Amount {
        lines: sum.lines + count,
        bytes: sum.bytes + line.len() * count,
    };
    lines.iter().fold(Amount::default(), add)
}

/// Those of `lines` that are not in `other`, however that is broken into lines.
fn not_within<'a>(mut lines: Vec<(&'a [u8], usize)>, other: &Lines) -> Vec<(&'a [u8], usize)> {
    /// Searching for a longer line takes more memory than it is worth.
    const MAX_SOUGHT_BYTES: usize = 1000;
    if other.text.is_empty() {
        return lines;
    }
    let mut sought: Vec<_> = lines.iter().map(|(line, _)| *line).collect();
    sought.retain(|line| (MIN_SOUGHT_BYTES..MAX_SOUGHT_BYTES).contains(&line.len()));
    let Ok(finder) = AhoCorasick::new(&sought) else { return lines };
    let found: HashSet<_> = finder.find_overlapping_iter(&other.text).map(|found| sought[found.pattern()]).collect();
    lines.retain(|(line, _)| !found.contains(line));
    lines
}

fn hash_of(line: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    line.hash(&mut hasher);
    hasher.finish()
}

fn is_conflict_marker(line: &[u8]) -> bool {
    line == b"=======" || [b"<<<<<<< ", b">>>>>>> ", b"||||||| "].iter().any(|marker| line.starts_with(*marker))
}

/// `line` as git stores it if the file has the `ident` attribute.
fn without_ident(line: &[u8]) -> Cow<'_, [u8]> {
    let parts = line.split_once_str("$Id:").and_then(|(start, rest)| Some((start, rest.split_once_str("$")?.1)));
    parts.map_or(line.into(), |(start, end)| [start, b"$Id$", end].concat().into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy)]
    enum Left {
        Nothing,
        Written,
        Old,
    }

    fn written(text: &str) -> (Left, &str) {
        (Left::Written, text)
    }

    fn back_to(text: &str) -> (Left, &str) {
        (Left::Old, text)
    }

    fn lines(name: &str, numbers: Range<usize>) -> String {
        numbers.map(|number| format!("let {name}_{number} = compute({number}, \"{name}\");\n")).collect()
    }

    fn verdict(version: &str, in_git: &str, (left, after): (Left, &str), elsewhere: &str) -> Option<How> {
        let [version, in_git, after, elsewhere] =
            [version, in_git, after, elsewhere].map(|it| Lines::of(it.as_bytes()));
        let after = match left {
            Left::Nothing => After::Nothing,
            Left::Written => After::Written(&after),
            Left::Old => After::Old(&after),
        };
        judge(Case { version: &version, in_git: &[in_git], after, elsewhere: &elsewhere })
    }

    #[test]
    fn each_row_of_the_table_gets_its_verdict() {
        let (old, new) = (&lines("old", 0..300), &lines("new", 0..300));
        let (edited, pulled) = (&(old.clone() + &lines("new", 0..3)), &(old.clone() + &lines("theirs", 0..3)));
        let (binary, other_binary, extended) = (&format!("\0{new}"), &format!("\0{old}"), &(edited.clone() + "more"));
        let (gone, none) = ((Left::Nothing, ""), "");
        let (deleted, reverted, overwritten) = (Some(How::Deleted), Some(How::Reverted), Some(How::Overwritten));

        let parts = [0..19, 0..20, 0..140, 0..200, 0..290, 1..300].map(|range| lines("new", range));
        let [nineteen, twenty, under_half, two_thirds, most, all_but_one] = parts.each_ref().map(String::as_str);
        let (shortened, with_crlf) = (&lines("old", 0..100), &old.replace('\n', "\r\n"));
        let (indented, joined, broken) =
            (&new.replace("let", "\t let"), &new.replace(";\n", "; "), &new.replace("(", "(\n"));
        let (rewrapped, partly_rewritten) =
            (&(broken.clone() + "more"), &(under_half.to_owned() + &lines("other", 0..160)));
        let conflicted = &format!("<<<<<<< HEAD\n{old}=======\n>>>>>>> topic\n");

        // What happens, the version, what git has, what is left, what is elsewhere, and the verdict.
        let table: &[(&str, &str, &str, _, &str, _)] = &[
            ("an untracked file is deleted", new, none, gone, none, deleted),
            ("an edited file is deleted", edited, old, gone, none, deleted),
            ("a committed file is deleted", old, old, gone, none, None),
            ("an empty file is deleted", "\n", none, gone, none, None),
            ("a file is renamed and edited", new, none, gone, most, None),
            ("a file is moved and formatted", new, none, gone, joined, None),
            ("only some of a file is moved", new, none, gone, under_half, deleted),
            ("a checkout", edited, old, back_to(old), none, reverted),
            ("a reset and a pull", edited, old, back_to(pulled), none, reverted),
            ("one character is reverted", "timeout = 100", "timeout = 1000", back_to("timeout = 1000"), none, reverted),
            ("a removal is reverted", shortened, old, back_to(old), none, reverted),
            ("a switch of branch", old, old, back_to(pulled), none, None),
            ("the work arrives from upstream", edited, old, back_to(extended), none, None),
            ("the work is moved before a checkout", edited, old, back_to(old), new, None),
            ("a common line is reverted", &(old.clone() + "}"), old, back_to(old), "}", reverted),
            ("line endings are converted", with_crlf, old, back_to(old), none, None),
            ("an ident is expanded", "// $Id: 1f $", "// $Id$", back_to("// other"), none, None),
            ("a conflict is aborted", conflicted, old, back_to(old), none, None),
            ("a file is emptied", "one line", none, written(""), none, overwritten),
            ("a committed file is emptied", old, old, written(""), none, None),
            ("the rest of the file is 'unchanged'", new, none, written("// rest unchanged"), none, overwritten),
            ("twenty lines are replaced", twenty, none, written(old), none, overwritten),
            ("nineteen lines are replaced", nineteen, none, written(old), none, None),
            ("a file shrinks by half", new, none, written(under_half), none, overwritten),
            ("a file shrinks by a third", new, none, written(two_thirds), none, None),
            ("half is rewritten", new, none, written(partly_rewritten), none, None),
            ("a line is removed", new, none, written(all_but_one), none, None),
            ("a few lines go with much that is committed", edited, old, written("gone"), none, None),
            ("a file is indented", new, none, written(indented), none, None),
            ("a file is wrapped anew", new, none, written(rewrapped), none, None),
            ("a file is split in two", new, none, written("mod other;"), most, None),
            ("a binary file shrinks to a tenth", binary, none, written("\0"), none, overwritten),
            ("a binary file is saved again", binary, none, written(other_binary), none, None),
            ("a binary file is deleted", binary, none, gone, new, deleted),
        ];
        for (what, version, in_git, after, elsewhere, expected) in table {
            assert_eq!(verdict(version, in_git, *after, elsewhere), *expected, "{what}");
        }
    }

    proptest! {
        #![proptest_config(crate::platform::base::seeded_cases())]

        #[test]
        fn what_git_has_or_the_file_keeps_is_never_lost(version in "[ab \n]{0,60}", other in "[abc\n]{0,60}") {
            for left in [Left::Nothing, Left::Written, Left::Old] {
                prop_assert_eq!(verdict(&version, &version.replace('\n', " \r\n"), (left, &other), ""), None);
            }
            prop_assert_eq!(verdict(&version, &other, (Left::Written, &format!("{other}\n{version}")), ""), None);
        }

        #[test]
        fn a_line_that_is_nowhere_is_lost_to_any_old_content(old in "[ab\n]{0,60}", other in "[ab\n]{0,60}") {
            prop_assert_eq!(verdict(&format!("{old}\nc"), &old, (Left::Old, &other), &other), Some(How::Reverted));
        }
    }
}
