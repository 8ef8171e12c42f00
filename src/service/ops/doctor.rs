//! Checking the set-up.

use std::{fs, path::Path};

use anyhow::Result;
use bstr::ByteSlice;
use serde::Serialize;

use super::{
    caller::Caller,
    hooks_state::{HooksState, hooks_of},
};
use crate::{
    agents::profiles::{
        Agent,
        install::{self, Scope},
    },
    engine::maintain::prune::Overrun,
    platform::{
        base::{error, text},
        sys::{file, mounts::eventless_filesystem, resources},
    },
    scan::project::{Project, failures},
    service::daemon,
    storage::git::GitVersion,
};

/// Linux's default before 5.11, which one large project can use up.
const FEW_WATCHES: u64 = 8192;

pub struct Request;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Work is protected, but less well than it could be.
    Warning,
    /// Work is not protected.
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Level,
    pub message: String,
    pub hint: Option<String>,
}

impl Finding {
    pub(super) fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self { check, status: Level::Ok, message: message.into(), hint: None }
    }

    pub(super) fn warning(check: &'static str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { check, status: Level::Warning, message: message.into(), hint: Some(hint.into()) }
    }

    pub(super) fn of(check: &'static str, result: Result<String>) -> Self {
        result.map_or_else(
            |error| Self {
                check,
                status: Level::Problem,
                message: format!("{error:#}"),
                hint: error::hint_for(&error),
            },
            |message| Self::ok(check, message),
        )
    }
}

impl Request {
    pub fn run(self, caller: &Caller) -> Vec<Finding> {
        let project = Project::around(&caller.dirs, &caller.dir);
        let mut findings = vec![
            Finding::of("project", project.check_capturable().map(|()| text::path(&project.root))),
            Finding::of("settings", project.loaded.check().map(|()| "all understood".to_owned())),
        ];
        findings.extend(
            project
                .loaded
                .passed_over
                .iter()
                .map(|message| Finding::warning("settings", message, "correct it, or move it to your own config.toml")),
        );
        findings.extend(store(&project));
        findings.extend(hooks(&project));
        if project.is_paused() {
            findings.push(Finding::warning("hooks", "this project is paused".to_owned(), "run `wipsnap resume`"));
        }
        findings.extend([watcher(&project), filesystem(&project.root), git()]);
        findings.extend(watch_limit());
        if let Some(failure) = failures::recent(&project).first() {
            findings.push(Finding::warning(
                "failures",
                format!("{}, {}: {}", failure.source, text::age(failure.time), failure.error),
                "`wipsnap status` lists them",
            ));
        }
        let log = text::path(&caller.dirs.log_file());
        findings.push(Finding::ok(
            "log",
            format!("hooks and background watchers write to {log}; WIPSNAP_LOG=debug adds more"),
        ));
        findings
    }
}

fn store(project: &Project) -> Vec<Finding> {
    let store = match project.store() {
        Ok(store) => store,
        Err(error) => return vec![Finding::of("store", Err(error))],
    };
    let free =
        || format!("{} free", file::free_space(&store.git_dir).map_or("an unknown amount".to_owned(), text::size));
    let mut findings = vec![
        Finding::of(
            "store",
            store.check_writable().map(|()| format!("{} ({})", text::path(&store.git_dir), store.kind.name())),
        ),
        Finding::of("disk", super::status::check_room(project, &store).map(|()| free())),
    ];
    if store.is_guest() {
        let message =
            "snapshots are refs in this repository: `git log --all` shows them, and `git push --mirror` publishes them";
        findings.push(Finding::warning("store", message, "avoid --mirror, or use store = \"shadow\""));
    } else if store.git_dir.starts_with(&project.root) {
        findings.push(Finding::warning(
            "store",
            "it lies inside the project, so `git clean -x` or deleting the project takes it too",
            "set WIPSNAP_HOME to a folder outside",
        ));
    }
    match Overrun::of(&project.dirs, &store) {
        Ok(None) => {}
        Ok(Some(overrun)) => {
            let hint = "run `wipsnap prune`; if that is not enough, ignore those paths or raise max_store_mb";
            findings.push(Finding::warning("budget", overrun.describe(), hint));
        }
        Err(error) => findings.push(Finding::warning("budget", format!("{error:#}"), "nothing is pruned until then")),
    }
    findings
}

fn hooks(project: &Project) -> Vec<Finding> {
    let (mut findings, states) = (Vec::new(), hooks_of(project, project.find_timeline().unwrap_or_default().as_ref()));
    for agent in Agent::ALL {
        let state = states.iter().find(|state| state.agent == agent.name());
        match state.filter(|state| state.installed).and_then(|state| state.path.clone()) {
            Some(path)
                if !install::is_on_path("wipsnap")
                    && fs::read(&path).is_ok_and(|text| text.contains_str("\"wipsnap hook")) =>
            {
                findings.push(Finding::warning(
                    "hooks",
                    format!("{}: they run `wipsnap`, which is not on this PATH", agent.name()),
                    "add it to PATH, or run `wipsnap install` again",
                ));
            }
            Some(path)
                if fs::read(&path).is_ok_and(|text| text.replace(" ", "").contains_str("\"disableAllHooks\":true")) =>
            {
                findings.push(Finding::warning(
                    "hooks",
                    format!("{}: all hooks are switched off", agent.name()),
                    format!("remove disableAllHooks from {}", text::path(&path)),
                ));
            }
            Some(path) => {
                let hint = install::next_step(agent, &Scope::User).map(str::to_owned);
                findings
                    .push(Finding { hint, ..Finding::ok("hooks", format!("{}: {}", agent.name(), text::path(&path))) });
            }
            None if let Some(HooksState { path: None, last_fired: Some(time), .. }) = state => {
                findings.push(Finding::ok(
                    "hooks",
                    format!("{}: last fired {}, as from a plugin", agent.name(), text::age(*time)),
                ));
            }
            None if state.is_some() || install::is_in_use(agent, &project.root) => {
                findings.push(Finding::warning(
                    "hooks",
                    format!("{} has none", agent.name()),
                    format!("run `wipsnap install {}`", agent.name()),
                ));
            }
            None => {}
        }
    }
    if findings.is_empty() {
        findings.push(Finding::warning(
            "hooks",
            "no coding agent was found",
            "name yours, as in `wipsnap install claude`, or use `wipsnap watch`",
        ));
    }
    findings
}

fn watcher(project: &Project) -> Finding {
    match daemon::ping(project) {
        Some(daemon::WatcherInfo { polling_reason: Some(reason), .. }) => Finding::warning(
            "watcher",
            format!("it is polling, because {reason}"),
            "snapshots are complete but slower; remove the cause and restart it",
        ),
        Some(watcher) => Finding::ok("watcher", format!("running (pid {})", watcher.pid)),
        None if project.find_timeline().ok().flatten().is_some_and(|timeline| timeline.is_watched()) => {
            Finding::warning(
                "watcher",
                "it does not answer, so it is paused, of another version, or denied its socket",
                "restart it",
            )
        }
        None => {
            Finding::warning("watcher", "none runs, so changes between hooks are not recorded", "run `wipsnap watch`")
        }
    }
}

fn filesystem(root: &Path) -> Finding {
    eventless_filesystem(root).map_or_else(
        || Finding::ok("filesystem", "it reports changes"),
        |name| {
            Finding::warning(
                "filesystem",
                format!("{name} mounts do not report every change, so a watcher polls"),
                "work on a local disk for faster snapshots",
            )
        },
    )
}

fn git() -> Finding {
    match GitVersion::installed() {
        Ok(version) if version < GitVersion::MINIMUM => Finding::warning(
            "git",
            format!("version {version} is too old: snapshots and restores work, but pruning, push and fetch may fail"),
            format!("install git {} or newer", GitVersion::MINIMUM),
        ),
        Ok(version) => Finding::ok("git", format!("git version {version}")),
        Err(_) => Finding::warning(
            "git",
            "not found: snapshots and restores work, but pruning, push and fetch do not",
            "install git",
        ),
    }
}

fn watch_limit() -> Option<Finding> {
    let limit = resources::max_watches()?;
    let message = format!("{limit} inotify watches, of which each captured directory takes one");
    Some(if limit > FEW_WATCHES {
        Finding::ok("watch limit", message)
    } else {
        Finding::warning("watch limit", message, "sudo sysctl fs.inotify.max_user_watches=524288")
    })
}
