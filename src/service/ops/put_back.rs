//! Putting files back: restore and undo, and the reply that `recover` shares with them.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::{caller::Caller, json, offers::Offered};
use crate::{
    engine::{
        history::{History, Hunk},
        restore::{self, Conclusion, Refusal, RefusalReason, Report, Steps, Undoing},
    },
    model::{Location, NoCopy, Oid, TableChanges},
    scan::project::Project,
    service::daemon,
};

pub struct Restore {
    pub id: String,
    pub timeline: Option<String>,
    pub paths: Vec<PathBuf>,
    /// Captured files that the snapshot lacks are removed, and saved files go back too.
    pub exact: bool,
    /// Git's index is restored, and no file.
    pub staged: bool,
    pub options: restore::Options,
}

pub struct Undo {
    pub steps: Steps,
    pub paths: Vec<PathBuf>,
    /// Only these, from [`Undo::hunks`].
    pub hunks: Option<Vec<Hunk>>,
    /// What overlaps a later edit gets conflict markers.
    pub merge: bool,
    pub dry_run: bool,
    /// The fingerprint of a dry run, which the plan must still have.
    pub expected: Option<u64>,
}

#[derive(Serialize)]
pub struct Reply {
    /// The snapshot that records this. Undoing it takes this back.
    pub id: Option<Oid>,
    pub from: Option<Oid>,
    #[serde(serialize_with = "json::names")]
    pub written: Vec<Location>,
    #[serde(serialize_with = "json::names")]
    pub removed: Vec<Location>,
    /// The folders that came back with nothing in them.
    #[serde(serialize_with = "json::names")]
    pub folders: Vec<Location>,
    /// The repositories, refs and stashes that came back.
    #[serde(serialize_with = "json::names")]
    pub git: Vec<Location>,
    #[serde(serialize_with = "json::names")]
    pub staged: Vec<Location>,
    pub refused: Vec<Refused>,
    #[serde(serialize_with = "json::names")]
    pub recovered: Vec<Location>,
    #[serde(serialize_with = "json::names")]
    pub trashed: Vec<Location>,
    #[serde(serialize_with = "json::optional_lossy")]
    pub trash: Option<PathBuf>,
    pub unrecoverable: Vec<Unrecoverable>,
    /// The saved files that were left, although the snapshot has other versions.
    #[serde(serialize_with = "json::names")]
    pub differing: Vec<Location>,
    /// What had gone too, and of which nothing is ever kept.
    #[serde(serialize_with = "json::names")]
    pub not_kept: Vec<Location>,
    /// The likely outputs that had changed too, and were left.
    #[serde(serialize_with = "json::names")]
    pub outputs_left: Vec<Location>,
    /// The files that got conflict markers.
    #[serde(serialize_with = "json::names")]
    pub conflicts: Vec<Location>,
    #[serde(flatten)]
    pub offered: Offered,
    /// What came back in other projects, where the same call lost something.
    pub elsewhere: Vec<Reply>,
    #[serde(skip)]
    pub patch: Vec<u8>,
    #[serde(skip)]
    pub tables: Vec<(Location, TableChanges)>,
    #[serde(skip)]
    pub fingerprint: Option<u64>,
    #[serde(skip)]
    pub conclusion: Conclusion,
    /// The paths are relative to it.
    #[serde(flatten, serialize_with = "root_of")]
    pub project: Project,
}

#[derive(Serialize)]
pub struct Refused {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: Location,
    #[serde(serialize_with = "json::display")]
    pub reason: RefusalReason,
    pub detail: String,
    #[serde(skip)]
    pub can_be_forced: bool,
    #[serde(skip)]
    pub cancels_all: bool,
}

#[derive(Serialize)]
pub struct Unrecoverable {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: Location,
    pub reason: &'static str,
    pub detail: &'static str,
}

impl From<&NoCopy> for Unrecoverable {
    fn from(missing: &NoCopy) -> Self {
        Self { path: missing.at.clone(), reason: missing.class(), detail: missing.why.explanation() }
    }
}

impl Restore {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        let timeline = self.timeline.map(|id| caller.timeline(&id)).transpose()?;
        let selection = caller.selection(&project, &self.paths)?;
        let request = match self.staged {
            true => restore::Request::Index { id: self.id, selection },
            false => restore::Request::Restore { id: self.id, timeline, selection, exact: self.exact },
        };
        carry_out(caller, project, request, &self.options)
    }
}

impl Undo {
    /// All of `steps`, for real.
    pub fn of(steps: Steps) -> Self {
        Self { steps, paths: Vec::new(), hunks: None, merge: false, dry_run: false, expected: None }
    }

    /// The hunks that there are to pick from, with the history that they can be read through.
    pub fn hunks(&mut self, caller: &Caller) -> Result<(History, Vec<Hunk>)> {
        let project = caller.project();
        // A snapshot that is taken while they are picked must not change which step is meant.
        let history = History::of_project(&project)?;
        if let ([step], Steps::Next | Steps::One(_)) = (self.steps.resolve(&history)?.as_slice(), &self.steps) {
            self.steps = Steps::One(step.id.to_string());
        }
        restore::hunks_left(&project, self.steps.clone(), &caller.selection(&project, &self.paths)?, &*caller.audience)
    }

    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        let selection = caller.selection(&project, &self.paths)?;
        let undoing = Undoing { steps: self.steps, selection, hunks: self.hunks, marks_conflicts: self.merge };
        let options = restore::Options { dry_run: self.dry_run, expected: self.expected, ..Default::default() };
        carry_out(caller, project, restore::Request::Undo(undoing), &options)
    }
}

pub(super) fn carry_out(
    caller: &Caller,
    project: Project,
    request: restore::Request,
    options: &restore::Options,
) -> Result<Reply> {
    caller.mention_other_store(&project, project.store()?.kind);
    daemon::secure_held_files(&project);
    let report = restore::run(&project, request, options, &*caller.audience)?;
    if report.recorded.is_some() {
        daemon::have_large_files_held(&project, &report.written);
    }
    Ok(Reply::of(report, project))
}

impl Reply {
    pub(super) fn of(mut report: Report, project: Project) -> Self {
        let refused = |Refusal { at, reason, detail, can_be_forced, cancels_all }| Refused {
            path: at,
            reason,
            detail,
            can_be_forced,
            cancels_all,
        };
        Self {
            id: report.recorded,
            offered: Offered::of(report.conclusion.offers.take(), &project),
            elsewhere: Vec::new(),
            from: report.conclusion.source.as_ref().map(|source| source.id),
            written: report.written,
            removed: report.removed,
            folders: report.folders,
            git: report.in_git,
            staged: report.staged,
            refused: report.refused.into_iter().map(refused).collect(),
            recovered: report.conclusion.recovered.iter().cloned().collect(),
            trashed: report.trashed,
            differing: report.conclusion.differing.iter().cloned().collect(),
            not_kept: report.conclusion.not_kept.iter().cloned().collect(),
            outputs_left: report.conclusion.outputs_left.iter().cloned().collect(),
            conflicts: report.conclusion.marked.iter().cloned().collect(),
            patch: report.patch,
            tables: report.tables,
            fingerprint: report.fingerprint,
            trash: report.trash,
            unrecoverable: report
                .conclusion
                .unrecoverable
                .iter()
                .chain(&report.conclusion.left_out)
                .map(Into::into)
                .collect(),
            conclusion: report.conclusion,
            project,
        }
    }

    /// Whether it has changed nothing, or would not.
    pub fn is_idle(&self) -> bool {
        [&self.written, &self.removed, &self.folders, &self.git, &self.staged].iter().all(|paths| paths.is_empty())
    }
}

fn root_of<S: Serializer>(project: &Project, serializer: S) -> Result<S::Ok, S::Error> {
    json::project(&project.root, serializer)
}
