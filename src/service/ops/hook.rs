//! Answering an agent's hook: which projects its event concerns, and what to record in each.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::{Duration, Instant},
};

use anyhow::Result;
use bstr::BString;

use super::{
    guard::{threat_to_own_data, threat_to_unsaved},
    telling::{notice, of_removed_worktrees},
};
use crate::{
    agents::{
        profiles::{self, Hook, Meaning, ShellCommand},
        shell::{self, Reading, ThisMachine, Worktrees},
    },
    model::{Action, AgentEvent, Danger, Extent, Harm, RepoPath, Trigger, database},
    platform::{
        base::{clock, error, fail, log, paths, random_number, text},
        sys::{bytes, file_clock, signals::ExitTimer, stamp::Stamp},
    },
    scan::{
        capture::secret_paths,
        project::{Project, failures},
        rescue::is_private_place,
    },
    service::daemon,
    storage::{
        databases::engine_at,
        git::Repository,
        settings::{Dirs, LoadedSettings},
        timeline::Visit,
    },
};

/// Of a call that writes in more folders, only so many are looked up.
const MAX_FOLDERS: usize = 32;
/// So many of a command's outside paths are looked at for secrets.
const MAX_MENTIONED: usize = 256;
const MAX_NOTICES: usize = 3;
/// A larger database is not copied only because a program is given it.
const MAX_GIVEN_DATABASE_BYTES: u64 = 64 << 20;

/// Where to report a panic, once that is known.
static PROJECT: OnceLock<Project> = OnceLock::new();

pub struct Request {
    /// The project, if the hook's command line names it.
    pub directory: Option<PathBuf>,
    pub agent: Option<String>,
    pub event: Option<String>,
    pub start_watcher: bool,
    pub tells: bool,
    pub guards: bool,
    /// Where the hook was started.
    pub shell_dir: PathBuf,
}

impl Request {
    /// Reads the payload from standard input. Whatever happens, the process ends soon after its deadline.
    /// Returns what the agent is to be told, if anything.
    pub fn run(self) -> Result<Option<String>> {
        std::panic::set_hook(Box::new(|panic| {
            if let Some(project) = PROJECT.get() {
                failures::report(project, failures::Source::Hook, &panic.to_string());
            }
        }));
        let (started, started_nanos) = (Instant::now(), file_clock::real_nanos());
        let dirs = Dirs::from_environment()?;
        log::to_file(dirs.log_file());
        let timeout = LoadedSettings::load(&dirs, None).settings.hook_timeout;
        let exit_timer = ExitTimer::new()?;
        exit_timer.set(timeout);

        let payload = profiles::read_payload(started + timeout / 2);
        let hook = profiles::interpret(&payload, self.agent.as_deref(), self.event.as_deref());
        if matches!(hook.meaning, Meaning::Nothing) {
            return Ok(None);
        }
        let cwd = [&hook.cwd, &self.directory, &hook.workspace].into_iter().flatten().next();
        let cwd = paths::canonical(&self.shell_dir.join(cwd.map_or(Path::new(""), PathBuf::as_path)));

        let mut reading = read_call(&hook, &cwd);
        let here = self.own_project(&dirs, &hook, &cwd);
        let projects = self.projects(&here, &hook, &reading, &cwd);
        let is_before_call = matches!(hook.action(), Some(Action::BeforeCall(_)));
        if is_before_call {
            reading.dangers.extend(held_outside(&reading.given, &projects));
        }
        let guards = self.guards && is_before_call;
        // There is no time to save a whole home directory, and no need if it is not going to be removed.
        let mut veto = projects
            .iter()
            .filter(|_| is_before_call && (guards || self.tells))
            .find_map(|project| threat_to_own_data(project, &reading, guards));
        let reading = if veto.is_some() { Reading { dangers: Vec::new(), ..reading } } else { reading };
        let mut notices = Vec::new();
        let mut visited = Vec::from_iter(projects.iter().map(|project| (project.root.clone(), false)));
        for project in &projects {
            let timeout = project.settings().hook_timeout;
            exit_timer.set(timeout.saturating_sub(started.elapsed()));
            PROJECT.get_or_init(|| project.clone());
            fail::point("hook");
            let mut trigger = trigger(&hook, project, &cwd, started_nanos.saturating_add(timeout.as_nanos() as i64))?;
            if let Trigger::Agent(event) = &mut trigger
                && let Action::BeforeCall(call) | Action::AfterCall(call) = &mut event.action
            {
                call.discards_with_git = reading.discards_with_git;
                event.needs_judging = reading.may_run_git || reading.may_delete_rows;
                if let Some(secret) = secret_spelled_out_in(&reading, project) {
                    call.subject = format!("[{}] a command that names {}", call.tool, text::printable(&secret));
                }
                event.tells = self.tells;
                event.mentioned = mentioned_outside(project, &reading);
                event.allows_links = !reading.minds_links;
                if matches!(event.action, Action::BeforeCall(_)) {
                    event.dangers = dangers_for(project, &projects, &reading.dangers);
                }
            }
            let is_harmless = daemon::record_for_hook(project, &trigger, started + timeout, self.start_watcher);
            if let Trigger::Agent(event) = &trigger {
                wait_for_own_copies(project, &event.dangers, started + timeout);
                if guards && veto.is_none() && started.elapsed() < timeout {
                    veto = threat_to_unsaved(project, &event.dangers).unwrap_or_default();
                }
                let is_cleared = matches!(event.action, Action::AfterCall(_)) && is_harmless;
                if self.tells && !is_cleared {
                    if matches!(event.action, Action::AfterCall(_)) {
                        // The rest of the time is for the notice.
                        daemon::secure_held_files_by(project, started + timeout.mul_f32(0.8));
                    }
                    notices.extend(notice(project, event, !hook.hears_after_calls()).unwrap_or_default());
                }
            }
            for worktree in worktrees_in_danger(&hook, project, &reading) {
                daemon::record_for_hook(&Project::at(&dirs, &worktree), &Trigger::Idle, started + timeout, false);
                visited.push((worktree, true));
            }
        }
        if let Meaning::Event { event, .. } = &hook.meaning {
            visited.retain(|(root, _)| *root != here.root);
            note_visits(&here, event, visited);
            if self.tells
                && hook.hears_after_calls()
                && reading.dangers.iter().any(|danger| danger.harm == Harm::Remove)
            {
                notices.extend(of_removed_worktrees(&here, event));
            }
        }
        notices.truncate(MAX_NOTICES);
        let notice = (!notices.is_empty()).then(|| hook.notice(&notices.join("\n")));
        Ok(veto.map(|reason| hook.veto(&reason)).or(notice))
    }

    /// The project where the agent runs.
    fn own_project(&self, dirs: &Dirs, hook: &Hook, cwd: &Path) -> Project {
        let shell_dir = &self.shell_dir;
        if let Some(directory) = &self.directory {
            return Project::around(dirs, &shell_dir.join(directory));
        }
        // An agent that does `cd /tmp` has not made that its project.
        let earlier = || {
            Project::claiming(dirs, shell_dir)
                .filter(|project| project.has_timeline() && hook.action() != Some(&Action::SessionStart))
        };
        Project::claiming(dirs, cwd)
            .or_else(|| self.workspace(dirs, hook))
            .or_else(earlier)
            .unwrap_or_else(|| Project::at(dirs, cwd))
    }

    fn workspace(&self, dirs: &Dirs, hook: &Hook) -> Option<Project> {
        hook.workspace.as_ref().map(|workspace| Project::around(dirs, &self.shell_dir.join(workspace)))
    }

    /// The projects that the event is about. A turn's end also concerns the one that the agent started in.
    fn projects(&self, here: &Project, hook: &Hook, reading: &Reading, cwd: &Path) -> Vec<Project> {
        let here = here.clone();
        if self.directory.is_some() {
            return vec![here];
        }
        match &hook.meaning {
            Meaning::Event { targets: Some(targets), .. } => {
                let folders: BTreeSet<_> =
                    targets.iter().filter_map(|it| Some(cwd.join(it).parent()?.to_owned())).collect();
                let owner = |folder: &PathBuf| other_project(&here, folder, true).unwrap_or_else(|| here.clone());
                distinct(folders.iter().take(MAX_FOLDERS).map(owner))
            }
            Meaning::Event { command: Some(_), .. } => {
                let entered = reading.entered.iter().filter_map(|dir| other_project(&here, dir, true));
                let away = reading.mentioned.iter().filter(|path| !path.starts_with(&here.root));
                let mentioned = away.filter_map(|path| other_project(&here, path, false));
                distinct([here.clone()].into_iter().chain(entered).chain(mentioned))
            }
            _ if matches!(hook.action(), Some(Action::TurnEnd | Action::SomeTurnEnd | Action::SessionEnd)) => {
                let started_in =
                    self.workspace(&here.dirs, hook).filter(|other| other.root != here.root && other.has_timeline());
                std::iter::once(here).chain(started_in).collect()
            }
            _ => vec![here],
        }
    }
}

/// Has `here` remember the other projects that a call is about to reach, so that its losses there show here too.
/// Each comes with whether the call removes it.
fn note_visits(here: &Project, event: &AgentEvent, roots: Vec<(PathBuf, bool)>) {
    let (Action::BeforeCall(call), false) = (&event.action, roots.is_empty()) else { return };
    let visit = |(project, removes)| Visit {
        project,
        removes,
        session: event.session.clone(),
        call: call.id.clone(),
        time: clock::now(),
    };
    let noted = here
        .find_timeline()
        .and_then(|timeline| timeline.map_or(Ok(()), |it| it.note_visits(roots.into_iter().map(visit).collect())));
    noted.unwrap_or_else(|error| failures::report(here, failures::Source::Hook, &error::describe(&error)));
}

/// A store's borrowed packs survive their deletion from `.git`, but not a write into them.
fn wait_for_own_copies(project: &Project, dangers: &[Danger], deadline: Instant) {
    let mut writes =
        dangers.iter().filter(|it| matches!(it.harm, Harm::Write | Harm::Edit) && it.extent != Extent::Unknown);
    let may_be_a_pack =
        |it: &Danger| it.path.extension().is_some_and(|suffix| suffix == "pack" || suffix == "idx") || it.path.is_dir();
    if !writes.any(may_be_a_pack) {
        return;
    }
    while project.store().is_ok_and(|store| store.is_borrowing()) {
        if Instant::now() >= deadline {
            return failures::report_late_hook(project);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// What a call declares or its command names, with each path as it really is.
fn read_call(hook: &Hook, cwd: &Path) -> Reading {
    let mut reading = match &hook.meaning {
        Meaning::Event { targets: Some(targets), .. } => {
            let replaces =
                matches!(hook.action(), Some(Action::BeforeCall(call)) if profiles::replaces_whole_files(&call.tool));
            let harm = if replaces { Harm::Write } else { Harm::Edit };
            let dangers = targets.iter().map(|target| Danger::new(cwd.join(target), harm.clone())).collect();
            Reading { dangers, ..Reading::default() }
        }
        Meaning::Event { command: Some(ShellCommand { text, dir: None, dialects }), .. } => {
            shell::read(text, dialects, cwd, &ThisMachine)
        }
        Meaning::Event { command: Some(ShellCommand { text, dir: Some(dir), dialects }), .. } => {
            let dir = paths::canonical(&cwd.join(dir));
            let mut reading = shell::read(text, dialects, &dir, &ThisMachine);
            reading.entered.push(dir);
            reading
        }
        _ => Reading::default(),
    };
    // A write may replace a symlink or go through it, and the symlink's name may be that of a secret.
    let through_links =
        reading.dangers.iter().filter(|it| matches!(it.harm, Harm::Write | Harm::Edit) && it.path.is_symlink());

    let links = Vec::from_iter(through_links.map(|it| Danger::possible(it.path.clone(), Harm::Remove)));
    reading.dangers.extend(links);
    for Danger { path, harm, .. } in &mut reading.dangers {
        // Only removing a symlink by its own name leaves alone what it leads to.
        let is_itself = matches!(harm, Harm::Remove | Harm::Move(_)) && !bytes::of_path(path).ends_with(b"/");
        *path = match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if is_itself => paths::canonical(parent).join(name),
            _ => paths::canonical(path),
        };
        if let Harm::Move(to) = harm
            && let Some((parent, name)) = to.parent().zip(to.file_name())
        {
            *to = paths::canonical(parent).join(name);
        }
    }
    let logs =
        Vec::from_iter(reading.dangers.iter().filter(|it| engine_at(&it.path).is_some()).flat_map(logs_in_danger));
    reading.dangers.extend(logs);
    reading
}

/// What programs are `given` that no project's snapshots look after.
fn held_outside(given: &[PathBuf], projects: &[Project]) -> Vec<Danger> {
    let is_outside =
        |path: &PathBuf| !projects.iter().any(|it| path.starts_with(&it.root) || path.starts_with(&it.dirs.data));
    let outside = given.iter().map(|path| paths::canonical(path)).filter(is_outside);
    let mut dangers = Vec::from_iter(outside.map(|path| Danger::possible(path, Harm::Remove)));
    // A database is changed in place, which holding it would not keep it from.
    let is_small_database =
        |path| engine_at(path).is_some() && Stamp::at(path).is_some_and(|it| it.size <= MAX_GIVEN_DATABASE_BYTES);
    let given = dangers.clone();
    for danger in given.iter().filter(|it| is_small_database(&it.path)) {
        dangers.push(Danger::possible(danger.path.clone(), Harm::Edit));
        dangers.extend(logs_in_danger(danger));
    }
    dangers
}

fn mentioned_outside(project: &Project, reading: &Reading) -> Vec<BString> {
    let named = reading.mentioned.iter().chain(&reading.given).chain(&reading.spoken);
    let named = named.chain(reading.dangers.iter().map(|it| &it.path));
    let outside = named.map(|path| paths::normalized(path)).filter(|path| !path.starts_with(&project.root));
    outside.take(MAX_MENTIONED).map(|path| bytes::of_path(&path)).collect()
}

/// A database can come back only with its logs.
fn logs_in_danger(danger: &Danger) -> impl Iterator<Item = Danger> {
    database::SUFFIXES.into_iter().map(|suffix| Danger::possible(paths::with_suffix(&danger.path, suffix), Harm::Edit))
}

/// The dangers that are `project`'s to guard against. What lies in none of `all` falls to the first.
fn dangers_for(project: &Project, all: &[Project], dangers: &[Danger]) -> Vec<Danger> {
    let is_its_own = |danger: &&Danger| {
        // A whole project that is removed is missed in the one where that was done, too.
        let holds = |it: &&Project| {
            danger.path.starts_with(&it.root) && (danger.path != it.root || danger.extent != Extent::All)
        };
        let innermost = all.iter().filter(holds).max_by_key(|it| it.root.as_os_str().len());
        project.root.starts_with(&danger.path) || innermost.or(all.first()).is_some_and(|it| it.root == project.root)
    };
    dangers.iter().filter(is_its_own).cloned().collect()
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
fn worktrees_in_danger(hook: &Hook, project: &Project, reading: &Reading) -> Vec<PathBuf> {
    let Some(Action::BeforeCall(_)) = hook.action() else { return Vec::new() };
    let removals = || reading.dangers.iter().filter(|danger| danger.harm == Harm::Remove);
    let folders: Vec<_> = removals().filter(|danger| danger.path.is_dir()).collect();
    let repository =
        (reading.removes_worktrees.is_some() || !folders.is_empty()).then(|| project.repository()).flatten();
    let is_removed_by_git = |top: &Path| match reading.removes_worktrees {
        None => false,
        Some(Worktrees::Named) => removals().any(|danger| danger.path.file_name() == top.file_name()),
        Some(Worktrees::Any) => true,
    };
    let is_in_danger = |top: &PathBuf| folders.iter().any(|danger| danger.covers(top)) || is_removed_by_git(top);
    repository.iter().flat_map(Repository::worktrees).filter(|top| *top != project.root && is_in_danger(top)).collect()
}

fn trigger(hook: &Hook, project: &Project, cwd: &Path, deadline: i64) -> Result<Trigger> {
    let Meaning::Event { event, targets, .. } = &hook.meaning else { return Ok(Trigger::Idle) };
    let mut event = event.clone();
    (event.nonce, event.deadline) = (random_number()?, deadline);
    if matches!(event.action, Action::Prompt(_)) {
        let started_in = hook.workspace.as_deref().map_or_else(|| cwd.to_owned(), paths::canonical);
        event.home.dir = Some(started_in).filter(|dir| dir.to_str().is_some());
    }
    match (&mut event.action, targets) {
        (Action::Prompt(prompt), _) if !project.settings().record_prompts => *prompt = None,
        (Action::BeforeCall(call) | Action::AfterCall(call), Some(targets)) => {
            let inside = |path: PathBuf| RepoPath::within(&project.root, &path);
            let followed = |target: &PathBuf| inside(paths::canonical(&cwd.join(target)));
            // A write may replace a symlink or go through it.
            let itself =
                |target: &PathBuf| inside(paths::canonical(cwd.join(target).parent()?).join(target.file_name()?));
            let names = targets
                .iter()
                .map(|target| itself(target).unwrap_or_else(|| RepoPath::new(&bytes::of_path(target)).to_owned()));
            call.subject = format!("[{}] {}", call.tool, text::first_and_more(names).unwrap_or_default());
            let declared: BTreeSet<_> =
                targets.iter().flat_map(|target| [itself(target), followed(target)]).flatten().collect();
            call.targets = Some(declared.into_iter().collect());
        }
        _ => {}
    }
    Ok(Trigger::Agent(event))
}

/// The secret that a command names, or the private file that it writes, if it also has text that may be the content.
fn secret_spelled_out_in(reading: &Reading, project: &Project) -> Option<String> {
    let names = reading.names_beside_text.as_ref()?;
    let is_written = |danger: &&Danger| matches!(danger.harm, Harm::Write | Harm::Edit) && danger.extent == Extent::All;
    let mut written = reading.dangers.iter().filter(is_written).map(|danger| &danger.path).chain(&reading.stirred);
    if let Some(private) = written.find(|path| is_private_place(path, &project.root)) {
        return Some(text::path(private.strip_prefix(&project.root).unwrap_or(private)));
    }
    let is_secret = secret_paths(&project.root, &project.dirs.data, project.settings());
    names.iter().find(|name| is_secret(RepoPath::new(name.trim_start_matches("./").trim_start_matches('/')))).cloned()
}
