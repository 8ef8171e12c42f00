//! What every command starts from: where it runs, and which project and timeline that means.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::BString;

use super::output::{note, warn};
use crate::{
    base::{
        clock,
        error::{hint_for, problem},
        paths::{self, Selection},
        text,
    },
    project::{Dirs, StoreKind},
    store::State,
    timeline::{History, Project, Survey, Timeline},
};

pub struct Context {
    pub dirs: Dirs,
    /// Where the user's shell is.
    pub shell_dir: PathBuf,
    /// The same after `-C`. It is canonical, and may have been deleted.
    pub dir: PathBuf,
    pub json: bool,
    is_redirected: bool,
}

/// The option that picks a timeline other than the project's own.
#[derive(clap::Args)]
pub struct TimelineArg {
    /// Read this timeline, such as a fetched one (`wipsnap projects` has the ids)
    #[arg(long, value_name = "ID")]
    timeline: Option<String>,
}

impl Context {
    pub fn new(directory: Option<PathBuf>, json: bool) -> Result<Self> {
        clock::replacement()?;
        let shell_dir = shell_dir().or_else(|| directory.clone().filter(|dir| dir.is_absolute()));
        let shell_dir = shell_dir
            .ok_or_else(|| problem("the current directory is gone", "name the project with -C and its full path"))?;
        let dir = paths::canonical(&shell_dir.join(directory.as_deref().unwrap_or(Path::new(""))));
        Ok(Self { dirs: Dirs::from_environment()?, shell_dir, dir, json, is_redirected: directory.is_some() })
    }

    /// The project, for a command that must work on a bad day: mistakes in its settings are only warned of.
    pub fn project(&self) -> Project {
        let project = Project::around(&self.dirs, &self.dir);
        project.loaded.problems.iter().chain(&project.loaded.passed_over).for_each(|message| warn(message));
        project
    }

    /// The project, for a command that would do the wrong thing with settings that were misread.
    pub fn project_with_sound_settings(&self) -> Result<Project> {
        let project = Project::around(&self.dirs, &self.dir);
        project.loaded.check()?;
        project.loaded.passed_over.iter().for_each(|message| warn(message));
        Ok(project)
    }

    /// Fails if `-C` names nothing, for a command that would otherwise answer for the project around it.
    pub fn check_dir_exists(&self) -> Result<()> {
        if self.dir.is_dir() || Project::at(&self.dirs, &self.dir).has_timeline() {
            return Ok(());
        }
        Err(problem(format!("there is no directory at {}", text::path(&self.dir)), "check the path"))
    }

    /// The snapshots that a reading command is about.
    pub fn history(&self, project: &Project, chosen: &TimelineArg) -> Result<History> {
        if let Some(timeline) = chosen.find(&self.dirs)? {
            return History::of(&timeline);
        }
        let history = History::of_project(project)?;
        if history.timeline.is_none() && !self.dir.exists() && !project.root.exists() {
            let shown = text::path(&self.dir);
            return Err(problem(
                format!("there is no directory at {shown}, and no snapshot of one"),
                "`wipsnap projects` lists the projects that have some",
            ));
        }
        mention_other_store(project, history.store.kind);
        Ok(history)
    }

    /// Paths from the command line as project paths.
    pub fn selection(&self, project: &Project, arguments: &[PathBuf]) -> Result<Selection> {
        Ok(Selection(arguments.iter().map(|argument| self.project_path(project, argument)).collect::<Result<_>>()?))
    }

    pub fn project_path(&self, project: &Project, argument: &Path) -> Result<BString> {
        let spelled = paths::normalized(&self.dir.join(argument));
        // A symlink in the project is a file in its own right, so links are followed only to get there.
        let resolved = || {
            spelled.ancestors().collect::<Vec<_>>().into_iter().rev().find_map(|dir| {
                let inside = paths::canonical(dir).join(spelled.strip_prefix(dir).ok()?);
                Some(paths::relative_to(&project.root, &paths::normalized(&inside))?.to_owned())
            })
        };
        paths::relative_to(&project.root, &spelled).map(ToOwned::to_owned).or_else(resolved).ok_or_else(|| {
            let [argument, root] = [argument, &project.root].map(text::path);
            problem(
                format!("{argument} is outside the project at {root}"),
                "paths are relative to the current directory",
            )
        })
    }

    /// `text` with each command in it made to run from the user's shell. They are written for the project's top.
    pub fn pasteable(&self, text: &str) -> String {
        let root = Project::around(&self.dirs, &self.dir).root;
        if root == self.shell_dir && root.exists() {
            return text.to_owned();
        }
        let start = format!("`{} ", text::command_in(&root));
        let mut parts = text.split("`wipsnap ");
        let before = parts.next().unwrap_or_default().to_owned();
        let needs_no_project = |command: &str| command.starts_with("projects") || command.contains("-C");
        parts.fold(before, |text, part| {
            let command = part.split('`').next().unwrap_or_default();
            text + if needs_no_project(command) { "`wipsnap " } else { &start } + part
        })
    }

    pub fn with_pasteable_hint(&self, error: anyhow::Error) -> anyhow::Error {
        match hint_for(&error) {
            Some(hint) => problem(format!("{error:#}"), self.pasteable(&hint)),
            None => error,
        }
    }

    /// The start of a command that the user can paste to act on the same project.
    pub fn command(&self, project: &Project) -> String {
        if self.is_redirected || !project.root.exists() {
            text::command_in(&project.root)
        } else {
            "wipsnap".to_owned()
        }
    }
}

/// The current directory. If that has been deleted, the shell still knows what it was called.
pub fn shell_dir() -> Option<PathBuf> {
    std::env::current_dir()
        .ok()
        .or_else(|| Some(PathBuf::from(std::env::var_os("PWD")?)).filter(|dir| dir.is_absolute()))
}

impl TimelineArg {
    pub fn is_given(&self) -> bool {
        self.timeline.is_some()
    }

    pub fn find(&self, dirs: &Dirs) -> Result<Option<Timeline>> {
        let Some(wanted) = &self.timeline else { return Ok(None) };
        if wanted.is_empty() {
            return Err(problem("the timeline's id is empty", "`wipsnap projects` lists them"));
        }
        let mut found: Vec<_> =
            Timeline::all(dirs).into_iter().filter(|timeline| timeline.id.starts_with(wanted)).collect();
        // The same one may have been fetched into several stores.
        found.sort_by_cached_key(|timeline| {
            (timeline.id.clone(), std::cmp::Reverse(timeline.pins().ok().and_then(|pins| Some(pins.last()?.sequence))))
        });
        found.dedup_by(|a, b| a.id == b.id);
        if found.len() == 1 {
            return Ok(found.pop());
        }
        let how_many =
            if found.is_empty() { "no timeline has an id that starts" } else { "several timelines' ids start" };
        Err(problem(format!("{how_many} with `{}`", text::printable(wanted)), "`wipsnap projects` lists them"))
    }
}

/// The disk's state, readable through `history`. A directory that is gone holds nothing.
pub fn state_on_disk(project: &Project, history: &History) -> Result<State> {
    if !project.root.exists() {
        return Ok(State::empty(history.store.hash));
    }
    project.check_capturable()?;
    Ok(Survey::readable_through(project, &history.objects, &super::output::Progress::new())?.state)
}

/// Says so if another directory's snapshots were taken at this path, as in an earlier container.
pub fn mention_predecessor(project: &Project, own: Option<&Timeline>) {
    if let Some(other) = project.predecessor(own) {
        note(&format!("another directory was recorded at this path; see `wipsnap list --timeline {}`", &other.id[..8]));
    }
}

pub fn mention_other_store(project: &Project, kind: StoreKind) {
    if let Some(count) = project.snapshots_in(kind.other()).filter(|count| *count > 0) {
        let other = kind.other().name();
        note(&format!(
            "the {other} store also holds {} of this project; set WIPSNAP_STORE={other} to use it",
            text::count(count, "snapshot")
        ));
    }
}
