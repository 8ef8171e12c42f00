//! Taking the project itself through earlier snapshots, and back to where it began.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};

use super::{caller::Caller, snapshot};
use crate::{
    engine::{history::History, restore},
    model::{Checkpoint, Content, DEFAULT_UNIT, Kind, Location, Oid, RepoPathBuf, Selection, Snapshot, State, Trigger},
    platform::{
        base::{
            error::{problem, with_hint},
            text,
        },
        sys::{file, stamp::Stamp},
    },
    scan::{capture::Unobserved, project::Project},
};

/// The checkpoint that stands for the disk while it is away.
const HOME: &str = "before-bisect";
const WAY_BACK: &str = "`wipsnap restore before-bisect --exact`";
const MAX_NAMED: usize = 20;

pub struct RoundTrip<'a> {
    caller: &'a Caller,
    project: &'a Project,
    home: Snapshot,
    /// A snapshot does not have a file's finer permissions, and a visit may remove the file.
    modes: Vec<(RepoPathBuf, u32)>,
    /// The disk as the last visit left it.
    left: State,
    visits: Vec<Oid>,
    /// What others wrote on the way, each with the snapshot that has it.
    written_meanwhile: BTreeMap<Location, Oid>,
}

impl<'a> RoundTrip<'a> {
    /// Takes the checkpoint that is the way back from a kill.
    pub fn begin(caller: &'a Caller, project: &'a Project) -> Result<Self> {
        let checkpoint = Checkpoint { unit: DEFAULT_UNIT.to_owned(), name: HOME.to_owned(), auto: false };
        snapshot::CheckpointRequest::Set { checkpoint, replace: false }.run(caller)?;
        caller.audience.note(&format!("if this is killed, {WAY_BACK} puts the files back"));
        let history = History::of_project(project)?;
        let home = history.resolve(HOME)?;
        let with_mode = |(path, _): (RepoPathBuf, _)| {
            let stamp = Stamp::of_entry(&path.on_disk(&project.root).ok()?).filter(|it| !it.is_symlink())?;
            Some((path, stamp.mode))
        };
        let modes = history.contents.captured_in(&home.state)?.into_iter().filter_map(with_mode).collect();
        Ok(Self {
            caller,
            project,
            left: home.state,
            home,
            modes,
            visits: Vec::new(),
            written_meanwhile: BTreeMap::new(),
        })
    }

    pub fn visit(&mut self, step: &Snapshot) -> Result<()> {
        self.go_to(step, Vec::new(), &restore::Options::default())
    }

    /// Puts the files back, with those that were made meanwhile, and names the edits that could not stay.
    pub fn end(mut self) -> Result<()> {
        // A command may have written where the files of that time ignored it.
        let forced = restore::Options { force: true, ..Default::default() };
        let (home, visits) = (self.home.clone(), self.visits.clone());
        self.go_to(&home, visits, &forced).map_err(|error| with_hint(error, format!("run {WAY_BACK}")))?;
        for (path, mode) in &self.modes {
            let on_disk = path.on_disk(&self.project.root)?;
            if Stamp::of_entry(&on_disk).is_some_and(|now| now.mode != *mode && !now.is_symlink()) {
                file::set_mode_at(&on_disk, *mode)?;
            }
        }
        snapshot::CheckpointRequest::Delete { unit: DEFAULT_UNIT.to_owned(), name: HOME.to_owned() }
            .run(self.caller)?;
        self.give_back_what_was_written()
    }

    fn go_to(&mut self, step: &Snapshot, undoes: Vec<Oid>, options: &restore::Options) -> Result<()> {
        self.note_what_was_written()?;
        let request = restore::Request::Visit { target: Box::new(step.clone()), home: self.home.state, undoes };
        let report = restore::run(self.project, request, options, &Unobserved)?;
        if let Some(trash) = &report.trash {
            self.caller.audience.note(&format!("what the command left in the way is in {}", text::path(trash)));
        }
        if let Some(id) = report.recorded {
            self.visits.push(id);
            self.left = History::of_project(self.project)?.resolve(&id.to_string())?.state;
        }
        let refusal = report.refused.first();
        refusal.map_or(Ok(()), |it| Err(anyhow!("{} cannot be as it was at {}: {}", it.at, step.id.short(), it.detail)))
    }

    fn note_what_was_written(&mut self) -> Result<()> {
        snapshot::record(self.caller, self.project, &Trigger::Idle)?;
        let history = History::of_project(self.project)?;
        let now = history.newest().context("the newest snapshot cannot be read")?;
        for change in history.contents.changes(&self.left, &now.state, &Selection::default())? {
            let is_visited = history.contents.at(&self.home.state, &change.at)?.skip_reason().is_none();
            if change.after.is_captured() && is_visited {
                self.written_meanwhile.insert(change.at, now.id);
            }
        }
        self.left = now.state;
        Ok(())
    }

    fn give_back_what_was_written(self) -> Result<()> {
        let contents = History::of_project(self.project)?.contents;
        let (mut new_files, mut edits) = (BTreeMap::<Oid, Selection>::new(), Vec::new());
        for (path, id) in self.written_meanwhile {
            match contents.at(&self.left, &path)? {
                Content::Absent => new_files.entry(id).or_default().paths.push(path),
                _ => edits.push((path, id)),
            }
        }
        for (id, selection) in new_files {
            let request = restore::Request::Restore { id: id.to_string(), timeline: None, selection, exact: false };
            restore::run(self.project, request, &restore::Options::default(), &Unobserved)?;
        }
        for (path, id) in edits.iter().take(MAX_NAMED) {
            let command = format!("wipsnap show {} -- {}", id.short(), text::path_argument(path));
            let warning =
                format!("{path} was edited during the bisect, and is as it was before; `{command}` has that edit");
            self.caller.audience.warn(&warning);
        }
        if let more @ 1.. = edits.len().saturating_sub(MAX_NAMED) {
            self.caller.audience.warn(&format!("so were {more} more; see `wipsnap list --name-only`"));
        }
        Ok(())
    }
}

/// Fails if the checkpoint of an earlier trip is still there.
pub fn check_none_unfinished(history: &History) -> Result<()> {
    let hint =
        format!("{WAY_BACK} puts the files back as they were before it; then run `wipsnap checkpoint {HOME} --delete`");
    history.checkpoint(DEFAULT_UNIT, HOME).map_or(Ok(()), |_| Err(problem("an earlier bisect did not finish", hint)))
}

/// Warns if the files were taken on a trip, and have not been back since.
pub fn mention_unfinished(caller: &Caller, history: &History) {
    let Some(home) = history.checkpoint(DEFAULT_UNIT, HOME) else { return };
    let later = history.newest_first().map(|(_, step)| step).take_while(|step| step.sequence > home.sequence);
    let restores: Vec<_> = later.filter(|step| step.kind() == Kind::Restore).collect();
    if !restores.is_empty() && restores.iter().all(|step| step.state.files != home.state.files) {
        let warning = "`wipsnap bisect --in-place` is running or was killed, so the files are those of an earlier step";
        caller.audience.warn(&format!("{warning}; {WAY_BACK} puts them back"));
    }
}
