//! Which step, call and prompt each line of a file comes from.

use std::{ops::RangeInclusive, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bstr::ByteSlice;
use jiff::Timestamp;
use serde::Serialize;

use super::caller::Caller;
use crate::{
    engine::history::{History, Provenance, missing_file},
    model::{CallId, Content, Location, Oid, SessionId, Snapshot, TurnId, Version, Whitespace, is_binary},
    platform::{
        base::{
            error::{problem, with_hint},
            text,
        },
        sys::file,
    },
    scan::capture::secret_paths,
};

pub struct Request {
    pub path: PathBuf,
    /// Counted from 1.
    pub lines: Option<RangeInclusive<usize>>,
    pub whitespace: Whitespace,
}

#[derive(Serialize)]
pub struct Line {
    pub line: usize,
    pub text: String,
    pub origin: LineOrigin,
    pub id: Option<Oid>,
    pub time: Option<Timestamp>,
    pub subject: Option<String>,
    pub agent: Option<String>,
    pub session: Option<SessionId>,
    pub turn: Option<TurnId>,
    pub prompt: Option<String>,
    pub call: Option<CallId>,
}

/// Whether a step is known to have written a line, and else why not.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LineOrigin {
    Step,
    Older,
    Pruned,
    Unrecorded,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Vec<Line>> {
        let project = caller.project();
        let (mut history, path) = (caller.history(&project, None)?, caller.location(&project, &self.path)?);
        caller.reveal(std::slice::from_ref(&path), &mut history);
        let (newest, on_disk) = (history.resolve("latest")?, path.on_disk(&project.root)?);
        let recorded = history.contents.at(&newest.state, &path)?.file();
        if recorded.is_none() && !on_disk.is_file() {
            return Err(missing_file(&newest, &path, &history.contents));
        }
        let gone = |error| {
            with_hint(error, format!("`wipsnap cat latest {}` has its last version", text::path_argument(&path)))
        };
        file::open_regular(&on_disk).with_context(|| format!("cannot read {path}")).map_err(gone)?;
        // Nothing is shown that the history has not, or would not take.
        let now = match recorded.filter(|version| history.contents.is_on_disk(*version, &on_disk)) {
            Some(version) => Content::File(version),
            None if path.is_outside() => {
                let hint = format!("`wipsnap cat latest {}` has it as it was", text::path_argument(&path));
                return Err(problem(
                    format!("{path} is outside the project, and has changed since a call named it"),
                    hint,
                ));
            }
            None => history.add_disk(&project, &*caller.audience).and_then(|disk| history.contents.at(&disk, &path))?,
        };
        let is_secret = secret_paths(&project.root, &project.dirs.data, project.settings());
        ensure!(!now.is_secret() && !path.in_project().is_some_and(is_secret), "{path} is a secret");
        let version = now.file().ok_or_else(|| missing_file(&newest, &path, &history.contents))?;
        let mut lines = lines_of(&history, &path, &text_of(&history, &path, version)?, self.whitespace)?;
        if let Some(range) = self.lines {
            ensure!(*range.start() <= lines.len(), "{path} has only {}", text::count(lines.len(), "line"));
            lines.retain(|line| range.contains(&line.line));
        }
        Ok(lines)
    }
}

/// The bytes of `version`, if they can be blamed.
pub fn text_of(history: &History, at: &Location, version: Version) -> Result<Vec<u8>> {
    if let Some(why) = history.contents.why_hidden(at, version) {
        bail!("{at} is not shown: {why}");
    }
    history
        .contents
        .check(&Content::File(version))
        .map_err(|why| anyhow!("there is no copy of {at}: {}", why.explanation()))?;
    ensure!(history.contents.is_comparable(version), "{at} is not text, or is too large");
    let content = history.contents.read(version)?;
    ensure!(!is_binary(&content), "{at} is not text");
    Ok(content)
}

pub fn lines_of(history: &History, path: &Location, content: &[u8], whitespace: Whitespace) -> Result<Vec<Line>> {
    let describe = |(number, (text, provenance)): (usize, (&[u8], Provenance))| {
        let (origin, step) = match provenance {
            Provenance::Step(step) => (LineOrigin::Step, Some(step)),
            Provenance::Older => (LineOrigin::Older, None),
            Provenance::Pruned => (LineOrigin::Pruned, None),
            Provenance::Unrecorded => (LineOrigin::Unrecorded, None),
        };
        let own = step.filter(|step| !step.concurrent.contains(path));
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
    Ok(content.lines().zip(history.blame(path, content, whitespace)?).enumerate().map(describe).collect())
}
