//! What every request starts from: where it is made, and which project and timeline that means.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use bstr::ByteSlice;
use parking_lot::Mutex;

use crate::{
    engine::history::History,
    model::{Location, RepoPath, RepoPathBuf, Selection},
    platform::{
        base::{error::problem, paths, text},
        sys::bytes,
    },
    scan::{capture::Observer, project::Project},
    storage::{
        settings::{Dirs, StoreKind},
        timeline::Timeline,
        upgrade,
    },
};

/// Whoever made a request, and hears of its progress and of what is worth knowing besides the reply.
pub trait Audience: Observer {
    fn note(&self, message: &str);
    fn warn(&self, message: &str);
    /// Whether the reply goes to someone who typed the request, and not to a model.
    fn is_a_person(&self) -> bool {
        false
    }
}

/// An audience that only collects what it is told, for a face that answers all at once.
#[derive(Clone, Default)]
pub struct Remarks(Arc<Mutex<Vec<String>>>);

impl Remarks {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Observer for Remarks {}

impl Audience for Remarks {
    fn note(&self, message: &str) {
        self.0.lock().push(message.to_owned());
    }

    fn warn(&self, message: &str) {
        self.note(message);
    }
}

pub struct Caller {
    pub dirs: Dirs,
    /// Paths in requests are relative to this. It is canonical, and may have been deleted.
    pub dir: PathBuf,
    pub audience: Box<dyn Audience + Send>,
}

impl Caller {
    /// The project, for a request that must work on a bad day: mistakes in its settings are only warned of.
    pub fn project(&self) -> Project {
        let project = Project::around(&self.dirs, &self.dir);
        project
            .loaded
            .problems
            .iter()
            .chain(&project.loaded.passed_over)
            .for_each(|message| self.audience.warn(message));
        project
    }

    /// The project, for a request that would do the wrong thing with settings that were misread.
    pub fn project_with_sound_settings(&self) -> Result<Project> {
        let project = Project::around(&self.dirs, &self.dir);
        project.loaded.check()?;
        project.loaded.passed_over.iter().for_each(|message| self.audience.warn(message));
        Ok(project)
    }

    /// Fails if `dir` names nothing, for a request that would otherwise answer for the project around it.
    pub fn check_dir_exists(&self) -> Result<()> {
        if self.dir.is_dir() || Project::at(&self.dirs, &self.dir).has_timeline() {
            return Ok(());
        }
        Err(problem(format!("there is no directory at {}", text::path(&self.dir)), "check the path"))
    }

    /// The snapshots that a request is about: those of `timeline` if it names one, else the project's.
    pub fn history(&self, project: &Project, timeline: Option<&str>) -> Result<History> {
        if let Some(id) = timeline {
            return History::of(&self.timeline(id)?);
        }
        let history = History::of_project(project)?;
        if history.timeline.is_none() && !self.dir.exists() && !project.root.exists() {
            let shown = text::path(&self.dir);
            return Err(problem(
                format!("there is no directory at {shown}, and no snapshot of one"),
                "`wipsnap projects` lists the projects that have some",
            ));
        }
        self.mention_other_store(project, history.store.kind);
        Ok(history)
    }

    /// Paths as the caller gave them.
    pub fn selection(&self, project: &Project, arguments: &[PathBuf]) -> Result<Selection> {
        let mut selection = Selection::default();
        for argument in arguments {
            let at = self.location(project, argument)?;
            // Brackets alone make no glob, since web projects are full of names like `[id].tsx`.
            let has_wildcard = bytes::of_path(argument).find_byteset(b"*?").is_some();
            let is_glob = has_wildcard && at.on_disk(&project.root).and_then(|path| path.symlink_metadata()).is_err();
            if is_glob { &mut selection.globs } else { &mut selection.paths }.push(at);
        }
        Ok(selection)
    }

    /// Lets a person see the files that they have named, if those are sealed only as a precaution.
    pub(super) fn reveal(&self, named: &[Location], history: &mut History) {
        if self.audience.is_a_person() {
            history.contents.revealed = named.to_vec();
        }
    }

    /// A path outside the project is taken for a slip, unless the project's history has it.
    pub fn location(&self, project: &Project, argument: &Path) -> Result<Location> {
        self.project_path(project, argument).map(Location::from).or_else(|is_outside| {
            let spelled = paths::normalized(&self.dir.join(argument));
            let resolved =
                spelled.parent().zip(spelled.file_name()).map(|(dir, name)| paths::canonical(dir).join(name));
            let at = Location::of(&project.root, &resolved.unwrap_or(spelled));
            if History::of_project(project)?.has_ever_had(&at)? { Ok(at) } else { Err(is_outside) }
        })
    }

    fn project_path(&self, project: &Project, argument: &Path) -> Result<RepoPathBuf> {
        let spelled = paths::normalized(&self.dir.join(argument));
        // A symlink in the project is a file in its own right, so links are followed only to get there.
        let resolved = || {
            spelled.ancestors().collect::<Vec<_>>().into_iter().rev().find_map(|dir| {
                let inside = paths::canonical(dir).join(spelled.strip_prefix(dir).ok()?);
                Some(RepoPath::within(&project.root, &paths::normalized(&inside))?.to_owned())
            })
        };
        RepoPath::within(&project.root, &spelled).or_else(resolved).ok_or_else(|| {
            let [argument, root] = [argument, &project.root].map(text::path);
            problem(
                format!("{argument} is outside the project at {root}"),
                "paths are relative to the current directory",
            )
        })
    }

    /// The timeline whose id starts with `wanted`.
    pub fn timeline(&self, wanted: &str) -> Result<Timeline> {
        const HINT: &str = "`wipsnap projects` lists them";
        if wanted.is_empty() {
            return Err(problem("the timeline's id is empty", HINT));
        }
        let mut found = Timeline::all(&self.dirs);
        found.retain(|timeline| timeline.id.to_string().starts_with(wanted));
        // The same one may have been fetched into several stores.
        let last_sequence = |timeline: &Timeline| Some(timeline.pins().ok()?.last()?.sequence);
        found.sort_by_cached_key(|timeline| (timeline.id, std::cmp::Reverse(last_sequence(timeline))));
        found.dedup_by_key(|timeline| timeline.id);
        let shown = text::printable(wanted);
        match found.pop() {
            Some(only) if found.is_empty() => upgrade::ensure(&only.store).map(|()| only),
            Some(_) => Err(problem(format!("several timelines' ids start with `{shown}`"), HINT)),
            None => Err(problem(format!("no timeline has an id that starts with `{shown}`"), HINT)),
        }
    }

    /// Says so if another directory's snapshots were taken at this path, as in an earlier container.
    pub(super) fn mention_predecessor(&self, project: &Project, own: Option<&Timeline>) {
        let has_snapshots = |other: &Timeline| other.pins().is_ok_and(|pins| !pins.is_empty());
        if let Some(other) = project.predecessor(own).filter(has_snapshots) {
            let command = format!("wipsnap list --timeline {}", other.id.short());
            self.audience.note(&format!("another directory was recorded at this path; see `{command}`"));
        }
    }

    pub(super) fn mention_other_store(&self, project: &Project, kind: StoreKind) {
        if let Some(count @ 1..) = History::count_in(project, kind.other()) {
            let (other, snapshots) = (kind.other().name(), text::count(count, "snapshot"));
            self.audience.note(&format!(
                "the {other} store also holds {snapshots} of this project; set WIPSNAP_STORE={other} to use it"
            ));
        }
    }
}
