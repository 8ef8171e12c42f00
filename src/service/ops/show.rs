//! What one snapshot changed, how two differ, and one file as a snapshot has it.

use std::{io, path::PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use serde::{
    Serialize, Serializer,
    ser::{Error as _, SerializeMap},
};

use super::{
    caller::Caller,
    json,
    review::{Comparison, Review},
    step::{CountedChange, Step},
};
use crate::{
    engine::history::{Change, History, StepSet, missing_file},
    model::{RepoPathBuf, Selection, Slot, Snapshot},
    platform::base::{
        error::{self, problem},
        text,
    },
    scan::{
        capture::secret_paths,
        project::Project,
        rescue::{Backing, Dropped, GitTurnover, Kept, Rescue, Turnover},
    },
    storage::git::Committed,
};

/// Which timeline, and which of its files.
pub struct Scope {
    pub timeline: Option<String>,
    pub paths: Vec<PathBuf>,
}

pub struct Show {
    pub id: String,
    pub scope: Scope,
}

pub struct Diff {
    pub between: Between,
    pub scope: Scope,
}

pub enum Between {
    /// Without `to`, the disk. `from` may be a range, `A..B`.
    Snapshots { from: String, to: Option<String> },
    /// The start and the end of a turn or session.
    Ends(StepSet),
}

pub struct Cat {
    pub id: String,
    pub path: PathBuf,
    pub timeline: Option<String>,
}

#[derive(Serialize)]
pub struct Shown {
    #[serde(flatten)]
    pub step: Step,
    #[serde(flatten)]
    pub changes: Changes,
    pub rescued: Vec<RescuedChange>,
}

/// What a step did to something that no snapshot holds.
#[derive(Serialize)]
pub struct RescuedChange {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: RepoPathBuf,
    pub status: &'static str,
    /// Whether there is a copy of what was there before. `None` for git's own state, and for a new file.
    pub saved: Option<bool>,
}

/// One version of a file, which may be too large to hold.
pub enum FileContent {
    Captured(Vec<u8>),
    Rescued { rescue: Box<Rescue>, kept: Kept, on_disk: PathBuf },
}

impl FileContent {
    pub fn write_to(&self, out: &mut dyn io::Write) -> Result<()> {
        match self {
            Self::Captured(content) => Ok(out.write_all(content)?),
            Self::Rescued { rescue, kept, on_disk } => rescue.read_into(kept, on_disk, out),
        }
    }
}

/// Changed files, whose contents are read only when figures or patches are asked for.
pub struct Changes {
    pub files: Vec<Change>,
    review: Review,
}

impl Show {
    pub fn run(self, caller: &Caller) -> Result<Shown> {
        let project = caller.project();
        let review = Review::new(caller.history(&project, self.scope.timeline.as_deref())?);
        let history = review.history();
        let snapshot = history.resolve(&self.id)?;
        let selection = caller.selection_anywhere(&project, &self.scope.paths)?;
        let files = review.changes(Comparison::Step(&snapshot), &selection)?;
        let mut rescued = rescued_changes(history, &snapshot)?;
        rescued.retain(|change| selection.contains(&change.path));
        let step = review.counter().step(&history.row_of(&snapshot));
        Ok(Shown { step, changes: Changes { files, review }, rescued })
    }
}

pub fn rescued_changes(history: &History, step: &Snapshot) -> Result<Vec<RescuedChange>> {
    let Some(rescue) = history.rescue() else { return Ok(Vec::new()) };
    let files = history
        .turnovers_of(step)?
        .into_iter()
        .filter(|it| it.before.is_none_or(|kept| kept.backing != Backing::Folder));
    let files = files.map(|Turnover { path, before, after, .. }| {
        let status = before.map_or("added", |_| after.map_or("deleted", |_| "modified"));
        RescuedChange { path, status, saved: before.map(|kept| rescue.check(&kept).is_ok()) }
    });
    let in_git = history.looks_of_row(step)?.into_iter().flat_map(|look| look.git).flat_map(
        |GitTurnover { place, dropped, .. }| {
            let status =
                |dropped: &Dropped| if matches!(dropped, Dropped::Staged { .. }) { "unstaged" } else { "dropped" };
            dropped.into_iter().map(move |it| RescuedChange { path: it.path(&place), status: status(&it), saved: None })
        },
    );
    Ok(files.chain(in_git).collect())
}

impl Diff {
    pub fn run(self, caller: &Caller) -> Result<Changes> {
        let project = caller.project();
        let review = Review::new(caller.history(&project, self.scope.timeline.as_deref())?);
        let (history, selection) = (review.history(), caller.selection(&project, &self.scope.paths)?);
        let files = match &self.between {
            Between::Ends(set) => {
                let files = review.changes(Comparison::Net(&history.steps_of(set)?), &selection)?;
                mention_unstaged_starts(caller, &project, &files, history);
                files
            }
            Between::Snapshots { from, to: None } if let Some(range) = history.resolve_range(from) => {
                let (from, to) = range?;
                review.changes(Comparison::States(from.state, to.state), &selection)?
            }
            Between::Snapshots { from, to } => {
                let from = history.resolve(from)?.state;
                let to = match to {
                    Some(id) => history.resolve(id)?.state,
                    None => caller.state_on_disk(&project, history)?,
                };
                review.changes(Comparison::States(from, to), &selection)?
            }
        };
        Ok(Changes { files, review })
    }
}

/// Says so if a patch of `changes` starts from versions that git's index lacks, since it may then not apply there.
fn mention_unstaged_starts(caller: &Caller, project: &Project, changes: &[Change], history: &History) {
    let Some(git) = project.repository().map(Committed::open) else { return };
    let is_staged = |path, slot: Slot| match (git.staged(path), slot.file()) {
        (Some(staged), Some(version)) => {
            let is_converted = || {
                history.objects.blob(version.blob).and_then(|it| git.ids_of(&it)).is_ok_and(|ids| ids.contains(staged))
            };
            staged == version.blob || is_converted()
        }
        (staged, version) => staged.is_none() && version.is_none(),
    };
    let unstaged = changes.iter().filter(|it| {
        it.after.file().is_some()
            && !is_staged(it.old_path.as_deref().unwrap_or(&it.path), it.before)
            && !is_staged(&it.path, it.after)
    });
    if let Some(names) = text::first_and_more(Vec::from_iter(unstaged.map(|it| &it.path)).into_iter()) {
        caller.audience.note(&format!(
            "git's index has another version of {names} than this starts from, so `git apply --cached` may need -C0, or refuse"
        ));
    }
}

impl Cat {
    /// Reads `ID:path`, whose path is from the project's top unless it starts with `./`, as in git.
    pub fn of_spec(spec: &str, timeline: Option<String>, caller: &Caller) -> Option<Self> {
        let project = Project::around(&caller.dirs, &caller.dir);
        let history = timeline
            .as_deref()
            .map_or_else(|| History::of_project(&project), |id| History::of(&caller.timeline(id)?))
            .ok()?;
        // A time and a checkpoint's name may have colons of their own.
        let mut splits = spec.rmatch_indices(':').map(|(colon, _)| (&spec[..colon], &spec[colon + 1..]));
        let (id, path) =
            history.resolve(spec).is_err().then(|| splits.find(|(id, _)| history.resolve(id).is_ok()))??;
        let is_relative = path.starts_with("./") || path.starts_with("../");
        Some(Self {
            id: id.to_owned(),
            path: if is_relative { path.into() } else { project.root.join(path) },
            timeline,
        })
    }

    pub fn run(self, caller: &Caller) -> Result<FileContent> {
        let project = caller.project();
        let history = caller.history(&project, self.timeline.as_deref())?;
        let (snapshot, path) = (history.resolve(&self.id)?, caller.any_path(&project, &self.path)?);
        let slot = if path.is_outside() { Slot::Absent } else { history.objects.slot(&snapshot.state, &path)? };
        if let Slot::File(version) = slot {
            return history.objects.blob(version.blob).map(FileContent::Captured);
        }
        let missing = || missing_file(&snapshot, &path, slot, &history.objects);
        let rescue =
            history.rescue().filter(|_| history.pins().iter().any(|pin| pin.id == snapshot.id)).ok_or_else(missing)?;
        match rescue.versions_at(snapshot.sequence, &Selection::only(&path))?.get(&path) {
            Some(kept) if matches!(kept.backing, Backing::Encrypted(_)) => Err(problem(
                format!("{path} is a secret, and is never printed"),
                format!("`wipsnap restore {} {}` writes it back", snapshot.id.short(), text::path_argument(&path)),
            )),
            Some(&kept) if !kept.is_secret() && !kept.stamp.is_dir() && rescue.check(&kept).is_ok() => {
                Ok(FileContent::Rescued { rescue: rescue.into(), kept, on_disk: path.on_disk(&project.root) })
            }
            _ => Err(missing()),
        }
    }
}

impl Changes {
    pub fn counted(&self) -> Result<Vec<CountedChange>> {
        let count = |change: &Change| Ok(CountedChange { stat: self.review.stat(change)?, change: change.clone() });
        self.files.iter().map(count).collect()
    }

    /// The start of the patch, without the files that count as secrets by now, and without binary data.
    pub fn patch_without_secrets(&self, project: &Project, max_bytes: usize) -> Result<String> {
        let (is_secret, mut patch) =
            (secret_paths(&project.root, &project.dirs.data, project.settings()), String::new());
        for change in
            self.files.iter().filter(|it| !is_secret(&it.path) && !it.old_path.as_deref().is_some_and(&is_secret))
        {
            if patch.len() <= max_bytes && !self.review.stat(change)?.binary {
                patch += &self.review.patch(change)?.to_str_lossy();
            }
        }
        Ok(patch)
    }

    /// One for each file.
    pub fn patches(&self) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.files.iter().map(|change| self.review.patch(change))
    }
}

impl Serialize for Changes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let counted = self.counted().map_err(|cause| S::Error::custom(error::describe(&cause)))?;
        let mut fields = serializer.serialize_map(Some(1))?;
        fields.serialize_entry("changes", &counted)?;
        fields.end()
    }
}
