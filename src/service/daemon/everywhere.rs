//! `run --everywhere`: which of a command's system calls are refused, which are let go on, and which wait for a copy.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;

use super::background;
use crate::{
    agents::profiles::Agent,
    model::Location,
    platform::{
        base::{error::problem, paths, text},
        sys::{
            interception::{Act, Handler, Interception, Process, Touch, Verdict},
            process,
        },
    },
    scan::{
        project::{Project, failures},
        rescue::Catcher,
    },
};

/// A copy that is under way when the command ends is waited for this long.
const LAST_COPY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Everywhere {
    interception: Interception,
    keeper: Arc<Mutex<Keeper>>,
}

#[derive(Default)]
struct Keeper {
    /// `None` once the command has ended.
    catcher: Option<Catcher>,
    /// All that is wipsnap's own.
    stores: Vec<PathBuf>,
    own_program: PathBuf,
    agents: Vec<(&'static str, PathBuf)>,
    has_refused: bool,
    unseen_programs: BTreeSet<String>,
    unnoted: Vec<Location>,
}

impl Everywhere {
    pub fn start(project: &Project) -> Result<Self> {
        if !project.settings().rescue {
            return Err(problem("--everywhere keeps files in the rescue store, which is off", "set rescue = true"));
        }
        let catcher = Catcher::new(&project.open_timeline()?, &project.root, project.settings())?;
        let stores = project.dirs.own_entries().into_iter().filter(|entry| !entry.ends_with("trash"));
        let with_folder = |agent: &Agent| Some((agent.name(), paths::canonical(&agent.user_dir().ok()?)));
        let keeper = Arc::new(Mutex::new(Keeper {
            stores: stores.chain(catcher.key_file().map(Path::to_owned)).map(|it| paths::canonical(&it)).collect(),
            own_program: process::own_program(),
            agents: Agent::ALL.iter().filter_map(with_folder).collect(),
            catcher: Some(catcher),
            ..Keeper::default()
        }));
        let interception = Interception::start(background::stand_in(), keeper.clone()).map_err(|reason| {
            problem(
                format!("cannot watch everywhere: {reason}"),
                "without --everywhere, the project is still protected",
            )
        })?;
        Ok(Self { interception, keeper })
    }

    pub fn spawn(&self, command: Command) -> io::Result<Child> {
        self.interception.spawn(command)
    }

    /// Stops keeping files, and returns what the user has to know of the run.
    pub fn finish(&self, project: &Project) -> Vec<String> {
        let mut gaps = Vec::new();
        if let missed @ 1.. = self.interception.missed() {
            let changes = text::count(missed as usize, "change");
            gaps.push(format!("{changes} to files went on unseen while `run --everywhere` was stopped or stuck"));
        }
        let Some(mut keeper) = self.keeper.try_lock_for(LAST_COPY_TIMEOUT) else { return gaps };
        keeper.catcher = None;
        gaps.extend(
            text::some_and_more(5, keeper.unnoted.iter()).map(|names| format!("there was no room to keep {names}")),
        );
        gaps.iter().for_each(|gap| failures::report(project, failures::Source::Rescue, gap));

        let unseen = text::some_and_more(5, keeper.unseen_programs.iter());
        gaps.extend(unseen.map(|names| format!("{names} did not let wipsnap see what it changed")));
        gaps.extend(keeper.has_refused.then(|| "a program was kept from destroying wipsnap's own copies".to_owned()));
        gaps
    }
}

impl Handler for Arc<Mutex<Keeper>> {
    fn before(&mut self, touch: &Touch, process: Process, pulse: &dyn Fn()) -> Verdict {
        let mut keeper = self.lock();
        let Some(mut catcher) = keeper.catcher.take() else { return Verdict::Allow };
        let mut verdict = Verdict::Allow;
        if !keeper.reaches_stores(touch) {
            let caught = catcher.catch(touch, &|| keeper.is_upkeep(&touch.path, process), pulse);
            keeper.unnoted.extend(caught.err().map(|unnoted| unnoted.0));
        } else if !keeper.is_wipsnap(process) {
            (keeper.has_refused, verdict) = (true, Verdict::Refuse);
        }
        keeper.catcher = Some(catcher);
        verdict
    }

    fn unseen(&mut self, process: Process) {
        let mut keeper = self.lock();
        let program = process.started_as();
        // Its edits come with hooks.
        if !keeper.agents.iter().any(|(agent, _)| is_agent(&program, agent)) {
            keeper.unseen_programs.insert(text::path(&program));
        }
    }
}

impl Keeper {
    fn reaches_stores(&self, Touch { path, act, .. }: &Touch) -> bool {
        let is_moved = matches!(act, Act::Move { .. });
        self.stores.iter().any(|own| path.starts_with(own) || (is_moved && own.starts_with(path)))
    }

    /// Hooks and commands are under the filter too, and so is the `git` that they run.
    fn is_wipsnap(&self, process: Process) -> bool {
        let mut programs = std::iter::successors(Some(process), |it| it.parent()).map_while(Process::program);
        programs
            .find(|program| !is_git(program))
            .is_some_and(|program| program.file_name() == self.own_program.file_name())
    }

    /// What git does in a `.git`, an agent in its own folder and wipsnap anywhere is no harm to anybody's work.
    fn is_upkeep(&self, path: &Path, process: Process) -> bool {
        let has_part = |name: &str| path.iter().any(|part| part == name);
        // Some have a file beside their folder, or a folder of their name among the hidden or the temporary ones.
        let is_its_own = |(name, folder): &&(&str, PathBuf)| {
            path.as_os_str().as_encoded_bytes().starts_with(folder.as_os_str().as_encoded_bytes())
                || (has_part(name) && (has_part(".local") || has_part(".config")))
                || path.to_string_lossy().starts_with(&format!("/tmp/{name}-"))
        };
        let is_in_repository = || path.ancestors().any(|dir| dir.as_os_str().as_encoded_bytes().ends_with(b".git"));
        self.agents.iter().filter(is_its_own).any(|(agent, _)| is_agent(&process.started_as(), agent))
            || process.program().is_some_and(|program| match is_git(&program) {
                true => is_in_repository(),
                false => program.file_name() == self.own_program.file_name(),
            })
    }
}

/// Whether `program` has that name, or is in a package that has.
fn is_agent(program: &Path, agent: &str) -> bool {
    let mut package = program.iter().skip_while(|part| *part != "node_modules");
    program.file_stem().is_some_and(|name| name == agent || *name == *format!("{agent}-agent"))
        || package.any(|part| part.to_string_lossy().split(['@', '-']).any(|word| word == agent))
}

fn is_git(program: &Path) -> bool {
    program.file_name().and_then(OsStr::to_str).is_some_and(|name| name == "git" || name.starts_with("git-"))
}
