//! What one snapshot changed, how two differ, and one file as a snapshot has it.

use std::{collections::BTreeSet, io, path::PathBuf, time::Instant};

use anyhow::Result;
use bstr::ByteSlice;
use serde::{
    Serialize, Serializer,
    ser::{Error as _, SerializeMap},
};

use super::{
    caller::Caller,
    json,
    review::{Comparison, DatabaseSummary, Review},
    step::{CountedChange, Step},
};
use crate::{
    engine::history::{Contents, History, PatchStyle, StepSet, missing_file},
    model::{Change, Content, Location, Version},
    platform::base::{error, text},
    scan::{capture::secret_paths, project::Project},
    service::daemon,
    storage::git::Committed,
};

/// Which timeline, which of its files, and how their changes are shown.
pub struct Scope {
    pub timeline: Option<String>,
    pub paths: Vec<PathBuf>,
    pub style: PatchStyle,
}

pub struct Show {
    pub id: String,
    pub scope: Scope,
}

pub struct ShowTurn {
    pub turn: StepSet,
    pub scope: Scope,
}

pub struct Diff {
    pub between: Between,
    /// The patch also has the ignored and outside files that are not named.
    pub with_ignored: bool,
    /// Its patch goes where git may be given it.
    pub may_be_applied: bool,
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

#[derive(Serialize)]
pub struct ShownTurn {
    pub prompt_number: Option<usize>,
    pub prompt: Option<String>,
    /// Newest first.
    pub steps: Vec<Step>,
    #[serde(flatten)]
    pub changes: Changes,
}

/// What a step did to something that no snapshot holds.
#[derive(Serialize)]
pub struct RescuedChange {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: Location,
    pub status: RescuedStatus,
    /// Whether there is a copy of what was there before. `None` for git's own state, and for a new file.
    pub saved: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RescuedStatus {
    Added,
    Modified,
    Deleted,
    Dropped,
    Unstaged,
}

/// One version of a file, which may be too large to hold.
pub struct FileContent {
    contents: Contents,
    version: Version,
}

impl FileContent {
    pub fn write_to(&self, out: &mut dyn io::Write) -> Result<()> {
        self.contents.write_into(self.version, out)
    }
}

/// Changed files, whose contents are read only when figures or patches are asked for.
pub struct Changes {
    pub files: Vec<Change>,
    /// Those of them that the patch leaves out, since `git apply` would not expect them.
    pub held_back: BTreeSet<Location>,
    pub databases: Vec<DatabaseSummary>,
    style: PatchStyle,
    review: Review,
}

impl Show {
    pub fn run(self, caller: &Caller) -> Result<Shown> {
        let project = caller.project();
        let mut history = caller.history(&project, self.scope.timeline.as_deref())?;
        let (snapshot, selection) =
            (history.resolve(&self.id)?, caller.selection(&project, &self.scope.paths)?.with_logs());
        caller.reveal(&selection.paths, &mut history);
        let review = Review::new(history);
        let history = review.history();
        let files = review.changes(Comparison::Step(&snapshot), &selection)?;
        let all = history.changes(&snapshot, &selection)?;
        let rescued = all.iter().filter_map(|change| RescuedChange::of(change, &history.contents)).collect();
        let step = review.counter().step(&history.row_of(&snapshot));
        let databases = review.databases(Comparison::Step(&snapshot), &files);
        Ok(Shown {
            step,
            changes: Changes { files, databases, held_back: BTreeSet::new(), style: self.scope.style, review },
            rescued,
        })
    }
}

impl ShowTurn {
    pub fn run(self, caller: &Caller) -> Result<ShownTurn> {
        let between = Between::Ends(self.turn.clone());
        let changes = Diff { between, with_ignored: true, may_be_applied: false, scope: self.scope }.run(caller)?;
        let (history, mut counter) = (changes.review.history(), changes.review.counter());
        let steps =
            Vec::from_iter(history.steps_of(&self.turn)?.into_iter().map(|step| counter.step(&history.row_of(step))));
        let (prompt_number, prompt) = (steps[0].prompt_number, steps[0].snapshot.prompt().map(str::to_owned));
        drop(counter);
        Ok(ShownTurn { prompt_number, prompt, steps, changes })
    }
}

impl RescuedChange {
    fn of(change: &Change, contents: &Contents) -> Option<Self> {
        let [before, after] = [&change.before, &change.after].map(Content::file);
        let status = match (change.before.git_item(), before, after) {
            (Some(item), ..) if item.is_staged() => RescuedStatus::Unstaged,
            (Some(item), ..) if item.has_changed_settings() => RescuedStatus::Modified,
            (Some(_), ..) => RescuedStatus::Dropped,
            _ if [before, after].iter().flatten().all(Version::is_captured) => return None,
            (_, None, _) => RescuedStatus::Added,
            (_, _, None) => RescuedStatus::Deleted,
            _ => RescuedStatus::Modified,
        };
        Some(Self { path: change.at.clone(), status, saved: before.map(|version| contents.has_copy(version)) })
    }
}

impl Diff {
    pub fn run(self, caller: &Caller) -> Result<Changes> {
        let project = caller.project();
        let mut history = caller.history(&project, self.scope.timeline.as_deref())?;
        let selection = caller.selection(&project, &self.scope.paths)?.with_logs();
        caller.reveal(&selection.paths, &mut history);
        let (files, states) = match &self.between {
            Between::Ends(set) => {
                let steps = history.steps_of(set)?;
                let files = history.net_change(&steps, &selection)?;
                if self.may_be_applied {
                    mention_unstaged_starts(caller, &project, &files, &history.contents);
                }
                (files, [steps[steps.len() - 1].base.state, steps[0].state])
            }
            Between::Snapshots { from, to } => {
                let [from, to] = match (history.resolve_range(from).filter(|_| to.is_none()).transpose()?, to) {
                    (Some((from, to)), _) => [from.state, to.state],
                    (None, Some(to)) => [history.resolve(from)?.state, history.resolve(to)?.state],
                    (None, None) => {
                        if let Some(outside) = selection.paths.iter().find(|at| at.is_outside()) {
                            return Err(error::problem(
                                format!("{outside} is outside the project, and is not compared with the disk"),
                                format!("`wipsnap list -p -- {}` has its changes", text::path_argument(outside)),
                            ));
                        }
                        [history.resolve(from)?.state, history.add_disk(&project, &*caller.audience)?]
                    }
                };
                (history.contents.files_changed_between(&from, &to, &selection)?, [from, to])
            }
        };
        let named = history.contents.named_in(&states, &selection);
        let is_wanted = |at: &Location| self.with_ignored || named.as_ref().is_some_and(|named| named.contains(at));
        let held_back = files.iter().filter(|change| change.is_hidden_from_git() && !is_wanted(&change.at));
        let held_back = held_back.map(|change| change.at.clone()).collect();
        let review = Review::new(history);
        let databases = review.databases(Comparison::States(&states[0], &states[1]), &files);
        Ok(Changes { held_back, files, databases, style: self.scope.style, review })
    }
}

/// Says so if a patch of `changes` starts from versions that git's index lacks, since it may then not apply there.
fn mention_unstaged_starts(caller: &Caller, project: &Project, changes: &[Change], contents: &Contents) {
    let Some(git) = project.repository().map(Committed::open) else { return };
    let is_staged =
        |at: &Location, content: &Content| match (at.in_project().and_then(|path| git.staged(path)), content.file()) {
            (Some(staged), Some(version)) => {
                let is_converted =
                    || contents.read(version).and_then(|it| git.ids_of(&it)).is_ok_and(|ids| ids.contains(staged));
                Some(staged) == version.git_blob() || is_converted()
            }
            (staged, version) => staged.is_none() && version.is_none(),
        };
    let unstaged = changes.iter().filter(|it| {
        it.after.is_captured()
            && !is_staged(it.from.as_ref().unwrap_or(&it.at), &it.before)
            && !is_staged(&it.at, &it.after)
    });
    if let Some(names) = text::first_and_more(Vec::from_iter(unstaged.map(|it| &it.at)).into_iter()) {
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
        let mut history = caller.history(&project, self.timeline.as_deref())?;
        // A snapshot that has only incidental files to add has no row.
        let newest = history.newest().filter(|_| self.id == "latest").cloned();
        let (snapshot, at) =
            (newest.map_or_else(|| history.resolve(&self.id), Ok)?, caller.location(&project, &self.path)?);
        caller.reveal(std::slice::from_ref(&at), &mut history);
        let contents = history.contents;
        let version = contents.at(&snapshot.state, &at)?.file();
        if version.is_some_and(|it| !contents.has_copy(it)) {
            contents.saved.chunks.wait_for_copies_of_what_went(Instant::now() + daemon::COPY_PATIENCE);
        }
        match version {
            Some(version) if contents.why_hidden(&at, version).is_none() && contents.has_copy(version) => {
                Ok(FileContent { contents, version })
            }
            _ => Err(missing_file(&snapshot, &at, &contents)),
        }
    }
}

impl Changes {
    pub fn counted(&self) -> Result<Vec<CountedChange>> {
        let count = |change: &Change| {
            Ok(CountedChange {
                stat: self.review.history().contents.stat_where(self.style.whitespace, change)?,
                change: change.clone(),
            })
        };
        self.files.iter().map(count).collect()
    }

    /// The start of the patch, without the files that count as secrets by now, and without binary data.
    pub fn patch_without_secrets(&self, project: &Project, max_bytes: usize) -> Result<String> {
        let (is_secret, mut patch) =
            (secret_paths(&project.root, &project.dirs.data, project.settings()), String::new());
        let is_secret = |at: &Location| at.in_project().is_none_or(&is_secret);
        for change in self.in_patch().filter(|it| !is_secret(&it.at) && !it.from.as_ref().is_some_and(is_secret)) {
            if patch.len() <= max_bytes && !self.review.stat(change)?.binary {
                patch += &self.review.patch(change, self.style)?.to_str_lossy();
            }
        }
        Ok(patch)
    }

    /// One for each file.
    pub fn patches(&self) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.in_patch().map(|change| self.review.patch(change, self.style))
    }

    /// The files whose patches are empty since their content cannot be shown, each with why.
    pub fn withheld(&self) -> impl Iterator<Item = (&Change, &'static str)> {
        self.in_patch().filter_map(|change| Some((change, self.review.why_withheld(change)?)))
    }

    fn in_patch(&self) -> impl Iterator<Item = &Change> {
        self.files.iter().filter(|change| !self.held_back.contains(&change.at))
    }
}

impl Serialize for Changes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let counted = self.counted().map_err(|cause| S::Error::custom(error::describe(&cause)))?;
        let mut fields = serializer.serialize_map(Some(2))?;
        fields.serialize_entry("changes", &counted)?;
        fields.serialize_entry("databases", &self.databases)?;
        fields.end()
    }
}
