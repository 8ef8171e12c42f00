//! Putting files back: restore, undo and recover.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::{caller::Caller, json};
use crate::{
    daemon,
    history::{History, StepSet},
    loss::Unsaved,
    model::{Oid, RepoPathBuf},
    project::Project,
    restore::{self, Conclusion, Refusal, RefusalReason, Wanted},
};

pub struct Restore {
    pub id: String,
    pub timeline: Option<String>,
    pub paths: Vec<PathBuf>,
    /// Captured files that the snapshot lacks are removed.
    pub exact: bool,
    /// Git's index is restored, and no file.
    pub staged: bool,
    pub options: restore::Options,
}

pub struct Undo {
    pub steps: Steps,
    pub dry_run: bool,
}

pub enum Steps {
    /// The newest that still stands.
    Next,
    One(String),
    Set(StepSet),
}

pub struct Recover {
    /// The first may be a loss's id. A word that names a lost or existing path is a path.
    pub words: Vec<PathBuf>,
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct Reply {
    /// The snapshot that records this. Undoing it takes this back.
    pub id: Option<Oid>,
    pub from: Option<Oid>,
    #[serde(serialize_with = "json::names")]
    pub written: Vec<RepoPathBuf>,
    #[serde(serialize_with = "json::names")]
    pub removed: Vec<RepoPathBuf>,
    /// The repositories, refs and stashes that came back.
    #[serde(serialize_with = "json::names")]
    pub git: Vec<RepoPathBuf>,
    #[serde(serialize_with = "json::names")]
    pub staged: Vec<RepoPathBuf>,
    pub refused: Vec<Refused>,
    #[serde(serialize_with = "json::names")]
    pub recovered: Vec<RepoPathBuf>,
    #[serde(serialize_with = "json::names")]
    pub trashed: Vec<RepoPathBuf>,
    #[serde(serialize_with = "json::optional_lossy")]
    pub trash: Option<PathBuf>,
    pub unrecoverable: Vec<Unrecoverable>,
    #[serde(skip)]
    pub conclusion: Conclusion,
    #[serde(skip)]
    pub project: Project,
}

#[derive(Serialize)]
pub struct Refused {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: RepoPathBuf,
    #[serde(serialize_with = "json::display")]
    pub reason: RefusalReason,
    pub detail: String,
    #[serde(skip)]
    pub can_be_forced: bool,
}

#[derive(Serialize)]
pub struct Unrecoverable {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: RepoPathBuf,
    pub reason: &'static str,
    pub detail: &'static str,
}

impl From<&Unsaved> for Unrecoverable {
    fn from(unsaved: &Unsaved) -> Self {
        Self { path: unsaved.path.clone(), reason: unsaved.reason_name(), detail: unsaved.explanation() }
    }
}

impl Restore {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        let timeline = self.timeline.map(|id| caller.timeline(&id)).transpose()?;
        let selection = caller.selection_anywhere(&project, &self.paths)?;
        let request = match self.staged {
            true => restore::Request::Index { id: self.id, selection },
            false => restore::Request::Restore { id: self.id, timeline, selection, exact: self.exact },
        };
        carry_out(caller, project, request, &self.options)
    }
}

impl Undo {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let request = match self.steps {
            Steps::Next => restore::Request::Undo(None),
            Steps::One(id) => restore::Request::Undo(Some(id)),
            Steps::Set(set) => restore::Request::UndoAll(set),
        };
        carry_out(caller, caller.project(), request, &restore::Options { dry_run: self.dry_run, ..Default::default() })
    }
}

impl Recover {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        caller.mention_predecessor(&project, project.find_timeline()?.as_ref());
        let request = restore::Request::Recover(self.wanted(caller, &project)?);
        carry_out(caller, project, request, &restore::Options { dry_run: self.dry_run, ..Default::default() })
    }

    fn wanted(&self, caller: &Caller, project: &Project) -> Result<Wanted> {
        if let [first, rest @ ..] = self.words.as_slice()
            && caller.dir.join(first).symlink_metadata().is_err()
            && let Some(word) = first.to_str()
            && let Ok(snapshot) = History::of_project(project)?.resolve(word)
        {
            let id = Some((snapshot.id, caller.project_path(project, first).ok()));
            return Ok(Wanted { id, selection: caller.selection_anywhere(project, rest)? });
        }
        Ok(Wanted { id: None, selection: caller.selection_anywhere(project, &self.words)? })
    }
}

fn carry_out(
    caller: &Caller,
    project: Project,
    request: restore::Request,
    options: &restore::Options,
) -> Result<Reply> {
    caller.mention_other_store(&project, project.store()?.kind);
    daemon::secure_held_files(&project);
    let report = restore::run(&project, request, options, &*caller.audience)?;
    let refused = |Refusal { path, reason, detail, can_be_forced }| Refused { path, reason, detail, can_be_forced };
    Ok(Reply {
        id: report.recorded,
        from: report.conclusion.source.as_ref().map(|source| source.id),
        written: report.written,
        removed: report.removed,
        git: report.in_git,
        staged: report.staged,
        refused: report.refused.into_iter().map(refused).collect(),
        recovered: report.conclusion.recovered.iter().cloned().collect(),
        trashed: report.trashed,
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
    })
}
