//! Taking wipsnap's hooks out of agents' settings, and ending what they started.

use std::path::PathBuf;

use anyhow::Result;

use super::{
    caller::Caller,
    hooks_state::hooks_of,
    install::{self, Target},
};
use crate::{
    agents::profiles::{
        Agent,
        install::{Edit, Effect, Scope, has_hooks, note_removal, server_file, settings_files},
    },
    engine::{history::History, loss::dismiss_steps, maintain::purge},
    model::{Location, Selection, Snapshot, Trigger},
    platform::base::{error, files, text},
    scan::{capture::Unobserved, project::Project},
    service::daemon,
    storage::{saved::ChunkStore, timeline::Timeline},
};

pub struct Request(pub Target);

pub struct Reply {
    pub settings: install::Reply,
    pub watchers_ended: usize,
    /// `None` if nothing stays.
    pub left: Option<Left>,
}

/// What wipsnap has on the disk.
pub struct Left {
    pub folder: PathBuf,
    pub bytes: u64,
    pub projects: usize,
}

impl Request {
    pub fn run(&self, caller: &Caller) -> Result<Reply> {
        let (project, Self(target)) = (caller.project(), self);
        let is_meant = |agent: &Agent| match target.agents.as_slice() {
            [] => target.user || *agent != Agent::Kimi,
            named => named.contains(agent),
        };
        let (agents, scope) = (Vec::from_iter(Agent::ALL.into_iter().filter(is_meant)), target.scope(&project));
        let mut edits = Vec::new();
        for agent in agents {
            let mut files = settings_files(agent, &scope)?;
            let server = server_file(agent, &scope)?;
            // Some agents have one list of servers for all projects, which the user's own install may still need.
            let user_files = settings_files(agent, &Scope::User)?;
            let keeps_user_hooks = user_files.iter().any(|it| !files.contains(it) && has_hooks(it));
            let is_still_needed = keeps_user_hooks && server == server_file(agent, &Scope::User)?;
            files.extend(Some(server).filter(|it| !is_still_needed && !files.contains(it)));
            edits.extend(files.iter().map(|path| Edit::uninstall(agent, path, &caller.dirs)));
        }
        let is_in_project = |edit: &Edit| edit.effect() != Effect::Unchanged && edit.path.starts_with(&project.root);
        let makes_a_step = !target.dry_run && project.has_timeline() && edits.iter().flatten().any(is_in_project);
        // What went before is no part of that step. Where nothing can be recorded, the hooks go all the same.
        let before = makes_a_step.then(|| record(&project).ok()?.newest().map(|it| it.sequence)).flatten();
        let mut settings = target.carry_out(caller, &project, edits.into_iter());
        settings.files.retain(|file| file.action != Effect::Unchanged);

        let mut watchers_ended = 0;
        if !target.dry_run {
            settings.files.iter().try_for_each(|file| note_removal(&caller.dirs, file.agent))?;
            if let Some(Err(error)) = before.map(|before| dismiss_what_went(&project, &settings, before)) {
                caller.audience.warn(&format!("the removed hooks may show as lost: {}", error::describe(&error)));
            }
            let is_hooked = |timeline: &Timeline| {
                let project = timeline.about().map(|about| Project::at(&caller.dirs, &about.project));
                project.is_some_and(|project| hooks_of(&project, None).iter().any(|hooks| hooks.installed))
            };
            let unhooked = self.timelines(caller)?.into_iter().filter(|it| it.is_watched() && !is_hooked(it));
            watchers_ended = unhooked.filter(daemon::end_background_watcher).count();
        }
        Ok(Reply { settings, watchers_ended, left: self.left(caller)? })
    }

    /// Deletes what [`Reply::left`] tells of.
    pub fn purge(&self, caller: &Caller) -> Result<()> {
        let timelines = self.timelines(caller)?;
        timelines.iter().for_each(|timeline| _ = daemon::end_background_watcher(timeline));
        purge::timelines(&caller.dirs, &timelines)?;
        for timeline in timelines.iter().filter(|timeline| timeline.store.is_guest()) {
            let repository = text::path(&timeline.store.git_dir);
            caller.audience.note(&format!("the snapshots' bytes stay in {repository} until `git gc --prune=now`"));
        }
        if self.0.user { purge::all_else(&caller.dirs) } else { Ok(()) }
    }

    fn timelines(&self, caller: &Caller) -> Result<Vec<Timeline>> {
        let own = || Project::around(&caller.dirs, &caller.dir).find_timeline().map(Vec::from_iter);
        if self.0.user { Ok(Timeline::all(&caller.dirs)) } else { own() }
    }

    fn left(&self, caller: &Caller) -> Result<Option<Left>> {
        let timelines = self.timelines(caller)?;
        let folders = match timelines.first() {
            _ if self.0.user => caller.dirs.own_entries(),
            Some(own) => vec![own.store.folder.clone(), ChunkStore::beside(&own.store).dir],
            None => Vec::new(),
        };
        let bytes = folders.iter().map(|folder| files::disk_usage(folder)).sum();
        Ok((!folders.is_empty()).then(|| Left { folder: caller.dirs.data.clone(), bytes, projects: timelines.len() }))
    }
}

fn record(project: &Project) -> Result<History> {
    daemon::record(project, &Trigger::Idle, Unobserved)?;
    History::of_project(project)
}

/// Dismisses the steps after the snapshot `before` that changed only `settings`. Otherwise the next `recover` would
/// install the hooks again.
fn dismiss_what_went(project: &Project, settings: &install::Reply, before: u64) -> Result<()> {
    let edited = Vec::from_iter(settings.files.iter().map(|file| Location::of(&project.root, &file.path)));
    let history = record(project)?;
    let is_own = |step: &&Snapshot| {
        let changes = history.contents.files_changed_by(step, &Selection::default()).unwrap_or_default();
        !changes.is_empty() && changes.iter().all(|change| edited.contains(&change.at))
    };
    let later = history.newest_first().map(|(_, step)| step).take_while(|step| step.sequence > before);
    dismiss_steps(&project.open_timeline()?, later.filter(is_own).map(|step| step.sequence))
}
