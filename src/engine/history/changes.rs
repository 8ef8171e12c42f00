//! Changes as people read them: their two sides, and their counts of lines.

use anyhow::Result;
use bstr::ByteSlice;
use similar::DiffOp;

use super::{History, contents::Contents};
use crate::{
    model::{
        Cause, Change, ChangeKind, Content, Location, NoCopyReason, Selection, Snapshot, State, Whitespace,
        count_lines, is_binary, split_lines,
    },
    platform::base::{error::problem, text},
};

/// How much changed, in one file or in many.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stat {
    pub files: usize,
    pub added: usize,
    pub removed: usize,
    pub binary: bool,
}

impl Contents {
    /// The files in which `step` differs from its base, with renames.
    pub fn files_changed_by(&self, step: &Snapshot, selection: &Selection) -> Result<Vec<Change>> {
        self.with_renames(self.changes_of(step, selection)?)
    }

    /// The files in which two states differ, with renames.
    pub fn files_changed_between(&self, before: &State, after: &State, selection: &Selection) -> Result<Vec<Change>> {
        self.with_renames(self.changes(before, after, selection)?)
    }

    /// The bytes before and after, if they may be shown. A side that is no file is empty.
    pub fn sides(&self, change: &Change) -> Result<Option<[Vec<u8>; 2]>> {
        if self.why_withheld(change).is_some() { Ok(None) } else { self.read_sides(change) }
    }

    /// The same, if they may be compared.
    fn read_sides(&self, change: &Change) -> Result<Option<[Vec<u8>; 2]>> {
        if self.why_incomparable(change).is_some() {
            return Ok(None);
        }
        let read = |side: &Content| side.file().map_or(Ok(Vec::new()), |version| self.read(version));
        Ok(Some([read(&change.before)?, read(&change.after)?]))
    }

    /// Why its two sides cannot be shown, if they cannot.
    pub fn why_withheld(&self, change: &Change) -> Option<&'static str> {
        let mut versions = [&change.before, &change.after].into_iter().filter_map(Content::file);
        versions.find_map(|version| self.why_hidden(&change.at, version)).or_else(|| self.why_incomparable(change))
    }

    fn why_incomparable(&self, change: &Change) -> Option<&'static str> {
        let versions = || [&change.before, &change.after].into_iter().filter_map(Content::file);
        if change.is_secret()
            && change.kind() != ChangeKind::Skipped
            && (!change.after.is_captured() || change.before.file().is_some())
        {
            return Some("it is a secret");
        }
        if change.kind() == ChangeKind::Skipped {
            return Some(NoCopyReason::Unseen(change.skip_reason()).explanation());
        }
        if let Some(reason) = versions().find_map(|version| self.check(&Content::File(version)).err()) {
            return Some(reason.explanation());
        }
        versions().any(|version| !self.is_comparable(version)).then_some("it is too large to show")
    }

    pub fn stat(&self, change: &Change) -> Result<Stat> {
        self.stat_where(Whitespace::Counts, change)
    }

    pub fn stat_where(&self, whitespace: Whitespace, change: &Change) -> Result<Stat> {
        let mut stat = Stat { files: 1, ..Stat::default() };
        let Some([before, after]) = self.read_sides(change)? else {
            let mut versions = [&change.before, &change.after].into_iter().filter_map(Content::file);
            return Ok(Stat { binary: !change.is_secret() && versions.any(|version| self.is_binary(version)), ..stat });
        };
        if is_binary(&before) || is_binary(&after) {
            return Ok(Stat { binary: true, ..stat });
        }
        if before.is_empty() || after.is_empty() {
            return Ok(Stat { added: count_lines(&after), removed: count_lines(&before), ..stat });
        }
        for operation in whitespace.diff(&split_lines(&before), &split_lines(&after)) {
            if !matches!(operation, DiffOp::Equal { .. }) {
                stat.added += operation.new_range().len();
                stat.removed += operation.old_range().len();
            }
        }
        Ok(stat)
    }
}

impl std::iter::Sum for Stat {
    fn sum<I: Iterator<Item = Self>>(stats: I) -> Self {
        stats.fold(Self::default(), |a, b| Self {
            files: a.files + b.files,
            added: a.added + b.added,
            removed: a.removed + b.removed,
            binary: false,
        })
    }
}

/// The file in `state` that `at` is most likely a slip for: one of that name elsewhere, or one spelled like it.
pub fn nearest_path(state: &State, at: &Location, contents: &Contents) -> Option<Location> {
    let (own, most) = (at.as_bytes(), (at.as_bytes().len() / 4).min(2));
    let distance = |other: &Location| match other.as_bytes() {
        _ if other.name() == at.name() => 1,
        others if others.len().abs_diff(own.len()) > most => usize::MAX,
        others => strsim::generic_damerau_levenshtein(others.as_bytes(), own.as_bytes()),
    };
    let files = contents.all_in(state, &Selection::default()).ok()?.into_iter().filter(|(_, it)| it.file().is_some());
    let near =
        files.map(|(other, _)| (distance(&other), other)).filter(|(distance, other)| *distance <= most && other != at);
    near.min().map(|(_, other)| other)
}

/// The error for a file that was asked of `snapshot`, which cannot give it.
pub fn missing_file(snapshot: &Snapshot, at: &Location, contents: &Contents) -> anyhow::Error {
    let (id, path) = (snapshot.id.short(), text::path_argument(at));
    let content = match contents.at(&snapshot.state, at) {
        Ok(content) => content,
        Err(error) => return error,
    };
    let hint = match content.is_absent().then(|| nearest_path(&snapshot.state, at, contents)).flatten() {
        Some(near) => format!("did you mean {near}?"),
        None => format!("`wipsnap list -- {path}` shows the snapshots in which it changed"),
    };
    match (&content, contents.check(&content)) {
        (Content::Unseen(Some(reason)), _) => problem(format!("{at} was left out of {id} ({})", reason.name()), hint),
        (_, Err(reason)) => problem(format!("{id} has no copy of {at}: {}", reason.explanation()), hint),
        (Content::File(version), _) if let Some(why) = contents.why_hidden(at, *version) => {
            problem(format!("{at} is not printed: {why}"), format!("`wipsnap restore {id} {path}` writes it back"))
        }
        _ => problem(format!("{id} has no file at {at}"), hint),
    }
}

impl History {
    /// A snapshot's totals, if they need not be worked out.
    pub fn known_stat(&self, snapshot: &Snapshot) -> Option<Stat> {
        let [files, added, removed] = match snapshot.cause {
            Cause::Baseline { totals: Some(totals), .. } => [totals.files, totals.lines, 0],
            _ => self.stat_memo().get(snapshot)?.map(|number| number as usize),
        };
        Some(Stat { files, added, removed, binary: false })
    }

    /// A snapshot's totals, which are remembered on disk.
    pub fn stat(&self, snapshot: &Snapshot) -> Result<Stat> {
        if let Some(stat) = self.known_stat(snapshot) {
            return Ok(stat);
        }
        let changes = self.contents.files_changed_by(snapshot, &Selection::default())?;
        let stat: Stat = changes.iter().map(|change| self.contents.stat(change)).sum::<Result<_>>()?;
        self.stat_memo().set(
            snapshot,
            [stat.files, stat.added, stat.removed].map(|number| u32::try_from(number).unwrap_or(u32::MAX)),
        );
        Ok(stat)
    }
}
