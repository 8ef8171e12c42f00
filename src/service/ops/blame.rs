//! Which step, call and prompt each line of a file comes from.

use std::{ops::RangeInclusive, path::PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use jiff::Timestamp;
use serde::Serialize;

use super::caller::Caller;
use crate::{
    engine::history::{History, Provenance, missing_file},
    model::{CallId, ObjectKind, Oid, RepoPath, SessionId, Slot, Snapshot, TurnId, is_binary},
    platform::{
        base::{error::with_hint, files, text},
        sys::file,
    },
    scan::capture::secret_paths,
};

pub struct Request {
    pub path: PathBuf,
    /// Counted from 1.
    pub lines: Option<RangeInclusive<usize>>,
}

#[derive(Serialize)]
pub struct Line {
    pub line: usize,
    pub text: String,
    /// `step`, or why there is none: `older`, `pruned` or `unrecorded`.
    pub origin: &'static str,
    pub id: Option<Oid>,
    pub time: Option<Timestamp>,
    pub subject: Option<String>,
    pub agent: Option<String>,
    pub session: Option<SessionId>,
    pub turn: Option<TurnId>,
    pub prompt: Option<String>,
    pub call: Option<CallId>,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Vec<Line>> {
        let project = caller.project();
        let (history, path) = (caller.history(&project, None)?, caller.project_path(&project, &self.path)?);
        let newest = history.resolve("latest")?;
        let slot = history.objects.slot(&newest.state, &path)?;
        let on_disk = path.on_disk(&project.root);
        if slot.skip_reason().is_some() || (slot == Slot::Absent && !on_disk.is_file()) {
            return Err(missing_file(&newest, &path, slot, &history.objects));
        }
        let gone = |error| {
            with_hint(error, format!("`wipsnap cat latest {}` has its last version", text::path_argument(&path)))
        };
        let read = || {
            anyhow::Ok(
                file::open_regular(&on_disk)
                    .and_then(|_| files::read_limited(&on_disk, project.settings().max_file_bytes))?,
            )
        };
        let content = read().with_context(|| format!("cannot read {path}")).map_err(gone)?;
        ensure!(!secret_paths(&project.root, &project.dirs.data, project.settings())(&path), "{path} is a secret");
        // Nothing is shown that no snapshot holds or would take, such as what a symlink leads to.
        let blob = Oid::of(history.objects.hash, ObjectKind::Blob, &content)?;
        if slot.file().is_none_or(|recorded| recorded.blob != blob) {
            let now = history.objects.slot(&caller.state_on_disk(&project, &history)?, &path)?;
            ensure!(now.file().is_some(), "{path} is not among the files that snapshots take");
        }
        let mut lines = lines_of(&history, &path, &content)?;
        if let Some(range) = self.lines {
            ensure!(*range.start() <= lines.len(), "{path} has only {}", text::count(lines.len(), "line"));
            lines.retain(|line| range.contains(&line.line));
        }
        Ok(lines)
    }
}

pub fn lines_of(history: &History, path: &RepoPath, content: &[u8]) -> Result<Vec<Line>> {
    ensure!(!is_binary(content), "{path} is not text");
    let describe = |(number, (text, provenance)): (usize, (&[u8], Provenance))| {
        let (origin, step) = match provenance {
            Provenance::Step(step) => ("step", Some(step)),
            Provenance::Older => ("older", None),
            Provenance::Pruned => ("pruned", None),
            Provenance::Unrecorded => ("unrecorded", None),
        };
        let own = step.filter(|step| !step.is_concurrent(path));
        let author = own.and_then(Snapshot::author);
        Line {
            line: number + 1,
            text: text.to_str_lossy().into_owned(),
            origin,
            id: step.map(|step| step.id),
            time: step.map(|step| step.time),
            subject: own.map(|step| step.subject.clone()),
            agent: author.map(|it| it.agent.clone()),
            session: author.map(|it| it.session.clone()),
            turn: author.and_then(|it| it.turn.clone()),
            prompt: author.and_then(|it| it.prompt.clone()),
            call: own.and_then(|step| step.call()?.id.clone()),
        }
    };
    Ok(content.lines().zip(history.blame(path, content)?).enumerate().map(describe).collect())
}
