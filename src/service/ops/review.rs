//! A timeline that is open for reading, for a front end that asks many small questions of it.

use anyhow::{Context, Result};
use serde::Serialize;

use super::{json, step::Step};
use crate::{
    engine::{
        history::{DatabaseChange, History, Hunk, PatchStyle, Row, Stat},
        loss::{Loss, Losses},
    },
    model::{
        Change, Content, FileKind, Location, RepoPath, Secrecy, Selection, SkipReason, Snapshot, State, TableChanges,
        TimelineId, Version, looks_secret,
    },
    platform::base::error::problem,
    scan::project::Project,
    storage::{timeline::Timeline, upgrade},
};

/// Two states to compare.
#[derive(Clone, Copy)]
pub enum Comparison<'a> {
    /// A snapshot with its base.
    Step(&'a Snapshot),
    /// What these steps, newest first, did together.
    Net(&'a [&'a Snapshot]),
    States(&'a State, &'a State),
}

/// What became of the tables of one database.
#[derive(Serialize)]
pub struct DatabaseSummary {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: Location,
    pub tables: TableChanges,
}

/// What has been taken back of one file's change.
#[derive(Default)]
pub struct UndoneParts {
    pub is_whole: bool,
    /// The line at which each starts, from 0.
    pub hunks: Vec<usize>,
}

pub struct Review {
    history: History,
}

impl Review {
    pub(super) fn new(history: History) -> Self {
        Self { history }
    }

    /// The timeline with this id, else the project's own.
    pub fn open(project: &Project, timeline: Option<TimelineId>) -> Result<Self> {
        let Some(id) = timeline else { return History::of_project(project).map(Self::new) };
        let found = Timeline::all(&project.dirs).into_iter().find(|timeline| timeline.id == id);
        Self::of(
            &found.ok_or_else(|| problem("that timeline is gone", "`wipsnap projects` lists those that are left"))?,
        )
    }

    pub fn of(timeline: &Timeline) -> Result<Self> {
        upgrade::ensure(&timeline.store)?;
        History::of(timeline).map(Self::new)
    }

    /// The same, without what came after the snapshot `sequence`.
    pub fn until(&self, sequence: u64) -> Self {
        Self::new(self.history.until(sequence))
    }

    /// Its snapshots, rows and ids.
    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn changes(&self, comparison: Comparison, selection: &Selection) -> Result<Vec<Change>> {
        let contents = &self.history.contents;
        match comparison {
            Comparison::Step(step) => contents.files_changed_by(step, selection),
            Comparison::Net(steps) => self.history.net_change(steps, selection),
            Comparison::States(from, to) => contents.files_changed_between(from, to, selection),
        }
    }

    /// The databases among `changes`, which are those of `comparison`, as far as they may be shown.
    pub fn databases(&self, comparison: Comparison, changes: &[Change]) -> Vec<DatabaseSummary> {
        let contents = &self.history.contents;
        let states = match comparison {
            Comparison::Step(step) | Comparison::Net(&[step]) => [&step.base.state, &step.state],
            Comparison::Net([newest, .., oldest]) => [&oldest.base.state, &newest.state],
            Comparison::Net([]) => return Vec::new(),
            Comparison::States(from, to) => [from, to],
        };
        let summary = |change: DatabaseChange| {
            let is_secret =
                [change.before, change.after].iter().any(|it| contents.secrecy_of(it.file) == Secrecy::Secret);
            Some(DatabaseSummary { tables: (!is_secret).then(|| contents.table_changes(&change))??, path: change.at })
        };
        contents.database_changes(changes, states).into_iter().filter_map(summary).collect()
    }

    /// The files that `step` changed, which takes no look for renames.
    pub fn changed_paths(&self, step: &Snapshot) -> Result<Vec<Location>> {
        let changes = self.history.contents.changes_of(step, &Selection::default())?;
        Ok(changes.into_iter().filter(Change::is_of_file).map(|change| change.at).collect())
    }

    pub fn stat(&self, change: &Change) -> Result<Stat> {
        self.history.contents.stat(change)
    }

    /// The bytes before and after. Fails if they are withheld.
    pub fn sides(&self, change: &Change) -> Result<[Vec<u8>; 2]> {
        self.history.contents.sides(change)?.with_context(|| format!("{} cannot be shown", change.at))
    }

    pub fn why_withheld(&self, change: &Change) -> Option<&'static str> {
        self.history.contents.why_withheld(change)
    }

    /// How many bytes its two sides have, which takes no reading.
    pub fn size(&self, change: &Change) -> u64 {
        [&change.before, &change.after]
            .iter()
            .filter_map(|side| side.file())
            .map(|it| self.history.contents.size(it))
            .sum()
    }

    pub fn patch(&self, change: &Change, style: PatchStyle) -> Result<Vec<u8>> {
        self.history.contents.patch(change, style)
    }

    /// A side of a change that no snapshot has, readable like any other. What a snapshot would have left
    /// out as a secret is left out here too.
    pub fn preview(&self, at: &Location, content: Option<&[u8]>) -> Result<Content> {
        let Some(content) = content else { return Ok(Content::Absent) };
        if looks_secret(RepoPath::new(at.as_bytes()), content) {
            return Ok(Content::Unseen(Some(SkipReason::Secret)));
        }
        let blob = self.history.contents.objects.preview_blob(content)?;
        Ok(Content::File(Version::of_blob(blob, FileKind::Regular.usual_mode(false))))
    }

    /// How much of `change`, which had been made by the snapshot `sequence`, is left after `undos`, oldest first.
    pub fn undone_of(&self, change: &Change, sequence: u64, undos: &[&Snapshot]) -> Result<UndoneParts> {
        /// Each is merged by itself.
        const MAX_HUNKS: usize = 300;
        let contents = &self.history.contents;
        let name_before = |undo: &Snapshot| {
            let renamed = self.history.until(undo.sequence - 1).later_name(&change.at, sequence);
            renamed.ok().flatten().unwrap_or_else(|| change.at.clone())
        };
        let has_touched = |(undo, at): &(&&Snapshot, Location)| {
            contents.at(&undo.base.state, at).ok() != contents.at(&undo.state, at).ok()
        };
        let Some((undo, at)) = undos.iter().map(|undo| (undo, name_before(undo))).rfind(has_touched) else {
            return Ok(UndoneParts::default());
        };
        let left = match contents.at(&undo.state, &at)? {
            renamed @ Content::File(_) if at != change.at => renamed,
            _ => contents.at(&undo.state, change.from.as_ref().unwrap_or(&change.at))?,
        };
        let text = left.file().and_then(|version| contents.read_text(version)).unwrap_or_default();

        let all = Vec::from_iter(
            Hunk::all_in(change, contents)?.iter().flat_map(Hunk::split).filter(|it| it.start().is_some()),
        );
        let is_gone = |hunk: &&Hunk| hunk.is_gone_from(&text, contents).unwrap_or(false);
        let hunks = Vec::from_iter(all.iter().take(MAX_HUNKS).filter(is_gone).filter_map(Hunk::start));
        let has_old_mode = left.file().zip(change.before.file()).is_some_and(|(left, old)| left.has_mode_of(&old));
        let is_whole = contents.are_the_same(&left, &change.before)
            || (has_old_mode && !all.is_empty() && hunks.len() == all.len());
        Ok(UndoneParts { is_whole, hunks })
    }

    /// What the snapshots show to be lost and still missing, newest first. `lost` looks at the disk too.
    pub fn losses(&self) -> Result<Vec<Loss>> {
        Losses::of(&self.history)?.outstanding()
    }

    pub fn counter(&self) -> Counter<'_> {
        Counter { history: &self.history, losses: Losses::of(&self.history).ok() }
    }
}

/// Works out rows' figures, and remembers what they share.
pub struct Counter<'a> {
    history: &'a History,
    losses: Option<Losses<'a>>,
}

impl Counter<'_> {
    /// A damaged snapshot gets no figures, so that it does not hide the sound ones around it.
    pub fn step(&mut self, row: &Row) -> Step {
        let lost = self.losses.as_mut().and_then(|losses| losses.count_in(row).ok()).unwrap_or_default();
        Step {
            snapshot: row.snapshot.clone(),
            stat: self.history.stat(row.snapshot).ok(),
            lost,
            prompt_number: self.history.prompt_number(row.snapshot),
            sole_file: row.sole_file.clone(),
        }
    }
}
