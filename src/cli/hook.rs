//! `wipsnap hook`. Whatever happens, it exits 0, prints nothing, and returns by its deadline.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::context::shell_dir;
use crate::{
    agent::{self, Hook, Meaning, Mention},
    base::{clock, paths, random_number, text},
    daemon,
    project::{Dirs, LoadedSettings},
    timeline::{Action, Project, Trigger, failures},
};

/// Take a snapshot for a coding agent's hook, with its payload on stdin
///
/// This always exits 0, prints nothing, and returns within hook_timeout_ms. Failures show in `status`.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wipsnap hook claude --start-watcher\n  wipsnap hook </dev/null    a plain snapshot \
                  that can never fail a script"
)]
pub struct Args {
    /// claude, codex, gemini, cursor, copilot, opencode or kimi; detected if left out
    agent: Option<String>,
    /// The event's name, for payloads that do not say
    event: Option<String>,
    /// Also start a background watcher if none runs; it exits after an idle hour
    #[arg(long)]
    start_watcher: bool,
}

/// A hook's command line, read so that nothing in it can be a mistake.
#[derive(Default)]
pub struct Invocation {
    directory: Option<PathBuf>,
    /// `hook`, the agent and the event.
    words: Vec<String>,
    start_watcher: bool,
}

/// Of a call that writes in more folders, only so many are looked up.
const MAX_FOLDERS: usize = 32;

/// Where to report a panic, once that is known.
static PROJECT: OnceLock<Project> = OnceLock::new();

impl Invocation {
    pub fn recognize(arguments: &[OsString]) -> Option<Self> {
        let mut invocation = Self::default();
        let mut arguments = arguments.iter().skip(1);
        while let Some(argument) = arguments.next() {
            match argument.as_encoded_bytes() {
                b"-h" | b"--help" => return None,
                b"-C" => invocation.directory = arguments.next().map(PathBuf::from),
                [b'-', b'C', dir @ ..] => invocation.directory = Some(paths::from_bytes(dir).to_owned()),
                b"--start-watcher" => invocation.start_watcher = true,
                [b'-', ..] => {}
                word if invocation.words.is_empty() && word != b"hook" => return None,
                _ => invocation.words.push(argument.to_string_lossy().into_owned()),
            }
        }
        (!invocation.words.is_empty()).then_some(invocation)
    }

    pub fn run(self) -> ExitCode {
        std::panic::set_hook(Box::new(|panic| {
            PROJECT.get().into_iter().for_each(|project| failures::report(project, "hook", &panic.to_string()))
        }));
        let _ = std::panic::catch_unwind(|| self.record());
        ExitCode::SUCCESS
    }

    fn record(&self) -> Result<()> {
        let (started, started_nanos) = (Instant::now(), clock::real_nanos());
        let dirs = Dirs::from_environment()?;
        let timeout = LoadedSettings::load(&dirs, None).settings.hook_timeout;
        signal_hook::flag::register_conditional_shutdown(libc::SIGALRM, 0, Arc::new(AtomicBool::new(true)))?;
        exit_after(timeout);
        let word = |position: usize| self.words.get(position).map(String::as_str);
        let hook = agent::interpret(&agent::read_payload(started + timeout / 2), word(1), word(2));
        if matches!(hook.meaning, Meaning::Nothing) {
            return Ok(());
        }
        let shell_dir = shell_dir().unwrap_or_default();
        let cwd = paths::canonical(
            &shell_dir.join(
                hook.cwd
                    .as_ref()
                    .or(self.directory.as_ref())
                    .or(hook.workspace.as_ref())
                    .map_or(Path::new(""), PathBuf::as_path),
            ),
        );
        for project in self.projects(&dirs, &hook, &cwd, &shell_dir) {
            let timeout = project.settings().hook_timeout;
            exit_after(timeout.saturating_sub(started.elapsed()));
            let project = &project;
            PROJECT.get_or_init(|| project.clone());
            fail::fail_point!("hook");
            let trigger = trigger(&hook, project, &cwd, started_nanos.saturating_add(timeout.as_nanos() as i64))?;
            daemon::record_for_hook(project, &trigger, started + timeout, self.start_watcher);
            for worktree in worktrees_in_danger(&hook, project) {
                daemon::record_for_hook(&Project::at(&dirs, &worktree), &Trigger::Idle, started + timeout, false);
            }
        }
        Ok(())
    }

    /// The project that the event is about. A turn's end also concerns the one that the agent started in.
    fn projects(&self, dirs: &Dirs, hook: &Hook, cwd: &Path, shell_dir: &Path) -> Vec<Project> {
        if let Some(directory) = &self.directory {
            return vec![Project::around(dirs, &shell_dir.join(directory))];
        }
        let workspace = || hook.workspace.as_ref().map(|workspace| Project::around(dirs, &shell_dir.join(workspace)));
        // An agent that does `cd /tmp` has not made that its project.
        let earlier = || {
            Project::claiming(dirs, shell_dir)
                .filter(|project| project.has_timeline() && hook.action() != Some(&Action::SessionStart))
        };
        let here =
            Project::claiming(dirs, cwd).or_else(workspace).or_else(earlier).unwrap_or_else(|| Project::at(dirs, cwd));
        match &hook.meaning {
            Meaning::Event { targets: Some(targets), .. } => {
                let folders: BTreeSet<_> =
                    targets.iter().filter_map(|it| Some(cwd.join(it).parent()?.to_owned())).collect();
                let owner = |folder: &PathBuf| other_project(&here, folder, true).unwrap_or_else(|| here.clone());
                distinct(folders.iter().take(MAX_FOLDERS).map(owner))
            }
            Meaning::Event { command: Some(command), .. } => {
                let others = agent::mentions(command, cwd).into_iter().filter_map(|mention| match mention {
                    Mention::Enters(dir) => other_project(&here, &dir, true),
                    Mention::Names(path) if !path.starts_with(&here.root) => other_project(&here, &path, false),
                    Mention::Names(_) => None,
                });
                distinct([here.clone()].into_iter().chain(others))
            }
            _ if matches!(hook.action(), Some(Action::TurnEnd | Action::SessionEnd)) => {
                let started_in = workspace().filter(|other| other.root != here.root && other.has_timeline());
                std::iter::once(here).chain(started_in).collect()
            }
            _ => vec![here],
        }
    }
}

/// The project other than `here` that holds `path`, if it is one to record. A repository that has no
/// timeline yet gets one only if the call `works_there`.
fn other_project(here: &Project, path: &Path, works_there: bool) -> Option<Project> {
    let path = paths::canonical(path);
    let other = (path != here.root).then(|| Project::claiming(&here.dirs, &path))??;
    let is_wanted = other.has_timeline() || other.repository().is_some_and(|it| works_there || it.is_linked_worktree());
    (other.root != here.root && other.root.is_dir() && !other.is_refused() && is_wanted).then_some(other)
}

fn distinct(projects: impl Iterator<Item = Project>) -> Vec<Project> {
    let mut roots = BTreeSet::new();
    projects.filter(|project| roots.insert(project.root.clone())).collect()
}

/// The repository's other worktrees that a command which is about to run may delete.
fn worktrees_in_danger(hook: &Hook, project: &Project) -> Vec<PathBuf> {
    let Some(Action::BeforeCall(call)) = hook.action() else { return Vec::new() };
    let deletes = ["worktree remove", "rm -"].iter().any(|words| call.subject.contains(words));
    let mut worktrees = deletes.then(|| project.repository()).flatten().map(|it| it.worktrees()).unwrap_or_default();
    let is_named = |top: &Path| top.file_name().is_some_and(|name| call.subject.contains(&*name.to_string_lossy()));
    worktrees.retain(|top| *top != project.root && is_named(top));
    worktrees
}

fn trigger(hook: &Hook, project: &Project, cwd: &Path, deadline: i64) -> Result<Trigger> {
    let Meaning::Event { event, targets, .. } = &hook.meaning else { return Ok(Trigger::Idle) };
    let mut event = event.clone();
    (event.nonce, event.deadline) = (random_number()?, deadline);
    match (&mut event.action, targets) {
        (Action::Prompt(prompt), _) if !project.settings().record_prompts => *prompt = None,
        (Action::BeforeCall(call) | Action::AfterCall(call), Some(targets)) => {
            let inside = |path: PathBuf| paths::relative_to(&project.root, &path).map(ToOwned::to_owned);
            let followed = |target: &PathBuf| inside(paths::canonical(&cwd.join(target)));
            // A write may replace a symlink or go through it.
            let itself =
                |target: &PathBuf| inside(paths::canonical(cwd.join(target).parent()?).join(target.file_name()?));
            let names =
                targets.iter().map(|target| itself(target).unwrap_or_else(|| paths::to_bytes(target).to_owned()));
            call.subject = format!("[{}] {}", call.tool, text::first_and_more(names).unwrap_or_default());
            let declared: BTreeSet<_> =
                targets.iter().flat_map(|target| [itself(target), followed(target)]).flatten().collect();
            call.targets = Some(declared.into_iter().collect());
        }
        _ => {}
    }
    Ok(Trigger::Agent(event))
}

/// The last resort against a hung filesystem: a second or two after `timeout`, the process exits 0.
fn exit_after(timeout: Duration) {
    // SAFETY: `alarm` has no preconditions.
    unsafe { libc::alarm(u32::try_from(timeout.as_secs() + 2).unwrap_or(u32::MAX)) };
}
