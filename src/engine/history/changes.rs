//! Differences as people read them: with renames, line counts and who made them.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use bstr::ByteSlice;
use similar::DiffOp;

use super::History;
use crate::{
    model::{
        Cause, Difference, FileKind, Oid, RepoPath, RepoPathBuf, Selection, Slot, Snapshot, State, count_lines,
        diff_lines, is_binary,
    },
    platform::base::{error::problem, text},
    storage::objects::Objects,
};

/// Edited renames are looked for only while there are at most this many pairs to compare.
const MAX_RENAME_PAIRS: usize = 2500;

/// One file's change.
#[derive(Clone, Debug)]
pub struct Change {
    pub path: RepoPathBuf,
    pub old_path: Option<RepoPathBuf>,
    pub before: Slot,
    pub after: Slot,
    /// It happened during a tool call, but not by it.
    pub concurrent: bool,
    /// Some of it may be someone else's: that of an overlapping call, or an edit between a turn's own.
    pub shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeStatus {
    Added,
    Modified,
    Deleted,
    Renamed,
    Skipped,
}

/// How much changed, in one file or in many.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stat {
    pub files: usize,
    pub added: usize,
    pub removed: usize,
    pub binary: bool,
}

impl ChangeStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
            Self::Renamed => "renamed",
            Self::Skipped => "skipped",
        }
    }
}

impl Change {
    pub fn of(Difference { path, before, after }: Difference) -> Self {
        Self { path, old_path: None, before, after, concurrent: false, shared: false }
    }

    /// `differences`, with each deleted file that turned up under another name paired as a rename.
    pub fn all_in(differences: Vec<Difference>, objects: &Objects) -> Result<Vec<Self>> {
        let mut changes: Vec<_> = differences.into_iter().map(Self::of).map(Some).collect();
        for (from, to) in renames(&changes, objects)? {
            if let (Some(old), Some(new)) = (changes[from].take(), &mut changes[to]) {
                (new.old_path, new.before) = (Some(old.path), old.before);
            }
        }
        Ok(changes.into_iter().flatten().collect())
    }

    /// How `step` differs from its base.
    pub fn all_of(step: &Snapshot, objects: &Objects, selection: &Selection) -> Result<Vec<Self>> {
        let mut changes = Self::all_in(objects.differences(&step.base.state, &step.state, selection)?, objects)?;
        for change in &mut changes {
            change.concurrent = step.is_concurrent(&change.path);
            change.shared = step.call().is_some_and(|call| call.shared.contains(&change.path));
        }
        Ok(changes)
    }

    pub fn status(&self) -> ChangeStatus {
        match (self.before, self.after) {
            (_, Slot::Skipped(_)) | (Slot::Skipped(_), Slot::Absent) => ChangeStatus::Skipped,
            _ if self.old_path.is_some() => ChangeStatus::Renamed,
            (Slot::File(_), Slot::File(_)) => ChangeStatus::Modified,
            (_, Slot::File(_)) => ChangeStatus::Added,
            (_, Slot::Absent) => ChangeStatus::Deleted,
        }
    }

    /// What a patch cannot show about it.
    pub fn remark(&self) -> Option<String> {
        match (self.before, self.after) {
            (_, Slot::Skipped(reason)) => Some(reason.name().to_owned()),
            (Slot::Skipped(reason), Slot::Absent) => Some(format!("{}, now gone", reason.name())),
            (Slot::Skipped(reason), _) => Some(format!("no longer {}", reason.name())),
            (Slot::File(before), Slot::File(after)) if before.kind != after.kind => {
                Some(format!("now {}", after.kind.description()))
            }
            (Slot::File(before), Slot::File(after)) if before.private != after.private => {
                Some(if after.private { "now private" } else { "no longer private" }.to_owned())
            }
            (Slot::Absent, Slot::File(after)) if after.kind == FileKind::Symlink => {
                Some(after.kind.description().to_owned())
            }
            _ => None,
        }
    }

    /// The bytes before and after. A side that is absent is empty, and so are both if it is skipped.
    pub fn contents(&self, objects: &Objects) -> Result<[Vec<u8>; 2]> {
        let read = |slot: Slot| {
            slot.file()
                .filter(|_| self.status() != ChangeStatus::Skipped)
                .map_or(Ok(Vec::new()), |version| objects.blob(version.blob))
        };
        Ok([read(self.before)?, read(self.after)?])
    }

    pub fn stat(&self, objects: &Objects) -> Result<Stat> {
        let [before, after] = self.contents(objects)?;
        let mut stat = Stat { files: 1, binary: is_binary(&before) || is_binary(&after), ..Stat::default() };
        if stat.binary {
            return Ok(stat);
        }
        if before.is_empty() || after.is_empty() {
            return Ok(Stat { added: count_lines(&after), removed: count_lines(&before), ..stat });
        }
        let [before, after] = [&before, &after].map(|content| content.lines_with_terminator().collect::<Vec<_>>());
        for operation in
            diff_lines(&before, &after).iter().filter(|operation| !matches!(operation, DiffOp::Equal { .. }))
        {
            stat.added += operation.new_range().len();
            stat.removed += operation.old_range().len();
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

/// The file in `state` that `path` is most likely a slip for: one of that name elsewhere, or one spelled like it.
pub fn nearest_path(state: &State, path: &RepoPath, objects: &Objects) -> Option<RepoPathBuf> {
    let distance = |other: &RepoPathBuf| match other.name() == path.name() {
        true => 1,
        false if other.len().abs_diff(path.len()) > 2 => usize::MAX,
        false => strsim::generic_damerau_levenshtein(other.as_bytes(), path.as_bytes()),
    };
    let files =
        objects.files(state, &Selection::default()).ok()?.into_iter().map(|(other, _)| (distance(&other), other));
    files
        .filter(|(distance, other)| *distance <= (path.len() / 4).min(2) && **other != *path)
        .min()
        .map(|(_, other)| other)
}

/// The error for a file that was asked of `snapshot`, which has only `slot` there.
pub fn missing_file(snapshot: &Snapshot, path: &RepoPath, slot: Slot, objects: &Objects) -> anyhow::Error {
    let id = snapshot.id.short();
    let hint = match nearest_path(&snapshot.state, path, objects).filter(|_| slot == Slot::Absent) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("`wipsnap list -- {}` shows the snapshots in which it changed", text::path_argument(path)),
    };
    match slot {
        Slot::Skipped(reason) => problem(format!("{path} was left out of {id} ({})", reason.name()), hint),
        _ => problem(format!("{id} has no file at {path}"), hint),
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
        let changes = Change::all_of(snapshot, &self.objects, &Selection::default())?;
        let stat: Stat = changes.iter().map(|change| change.stat(&self.objects)).sum::<Result<_>>()?;
        self.stat_memo().set(
            snapshot,
            [stat.files, stat.added, stat.removed].map(|number| u32::try_from(number).unwrap_or(u32::MAX)),
        );
        Ok(stat)
    }
}

/// The positions of deleted files, each with that of the added file that it became.
fn renames(changes: &[Option<Change>], objects: &Objects) -> Result<Vec<(usize, usize)>> {
    let (mut deleted, mut added) = (BTreeMap::<Oid, Vec<usize>>::new(), Vec::new());
    for (position, change) in changes.iter().flatten().enumerate() {
        match (change.before, change.after) {
            (Slot::File(version), Slot::Absent) if !version.blob.0.is_empty_blob() => {
                deleted.entry(version.blob).or_default().push(position)
            }
            (Slot::Absent, Slot::File(version)) => added.push((position, version.blob)),
            _ => {}
        }
    }
    let mut pairs = Vec::new();
    added.retain(|(to, blob)| deleted.get_mut(blob).and_then(Vec::pop).map(|from| pairs.push((from, *to))).is_none());
    let deleted: Vec<_> = deleted
        .into_iter()
        .flat_map(|(blob, positions)| positions.into_iter().map(move |position| (position, blob)))
        .collect();
    if !(1..=MAX_RENAME_PAIRS).contains(&(deleted.len() * added.len())) {
        return Ok(pairs);
    }
    let profile = |&(position, blob): &(usize, Oid)| anyhow::Ok((position, LineProfile::of(&objects.blob(blob)?)));
    let mut added = added.iter().map(profile).collect::<Result<Vec<_>>>()?;
    for old in &deleted {
        let (from, old) = profile(old)?;
        let scores = added.iter().enumerate().map(|(candidate, (_, new))| (old.percent_shared(new), candidate));
        if let Some((50.., best)) = scores.max() {
            pairs.push((from, added.swap_remove(best).0));
        }
    }
    Ok(pairs)
}

/// How many bytes each distinct line accounts for.
struct LineProfile {
    bytes_by_line: HashMap<u32, usize>,
    size: usize,
}

impl LineProfile {
    fn of(content: &[u8]) -> Self {
        let mut bytes_by_line = HashMap::new();
        for line in content.lines_with_terminator() {
            *bytes_by_line.entry(crc32fast::hash(line)).or_default() += line.len();
        }
        Self { bytes_by_line, size: content.len() }
    }

    fn percent_shared(&self, other: &Self) -> usize {
        let shared: usize = self
            .bytes_by_line
            .iter()
            .filter_map(|(line, bytes)| Some(*bytes.min(other.bytes_by_line.get(line)?)))
            .sum();
        shared * 100 / self.size.max(other.size).max(1)
    }
}
