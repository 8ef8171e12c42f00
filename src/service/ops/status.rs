//! What is protected, and what is not.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    caller::Caller,
    coverage::Coverage,
    elsewhere::{RemovedWorktree, removed_worktrees},
    hooks_state::{HooksState, hooks_of},
    json,
    round_trip::mention_unfinished,
};
use crate::{
    engine::{
        history::History,
        loss::{Risk, RiskKind, risks_of_deleting},
        maintain::{
            prune::{self, Overrun},
            verify::check_newest,
        },
    },
    model::{Oid, RepoPath, RepoPathBuf, SkipReason, TimelineId, Trigger},
    platform::{base::error, sys::stamp::Stamp},
    scan::{
        capture::{Leeway, Skipped},
        project::{
            Project, Survey,
            failures::{self, Failure},
        },
    },
    service::daemon::{self, WatcherInfo},
    storage::{
        objects::Preview,
        saved::ChunkStore,
        store::{Deletion, Grounds, Store, check_free_space},
        timeline::Timeline,
    },
};

pub struct Request {
    /// Take a snapshot, and find out what deleting the directory would lose.
    pub check: bool,
}

#[derive(Serialize)]
pub struct Reply {
    #[serde(flatten, serialize_with = "json::project")]
    pub project: PathBuf,
    #[serde(serialize_with = "json::lossy")]
    pub store: PathBuf,
    pub watching: bool,
    pub pid: Option<u32>,
    pub suspended: bool,
    pub paused: bool,
    pub skipped: Vec<Unprotected>,
    /// Why no snapshot could be taken right now.
    pub suspended_because: Option<String>,
    pub polling_because: Option<String>,
    pub exists: bool,
    pub timeline: Option<TimelineId>,
    pub snapshots: usize,
    pub last_snapshot: Option<Timestamp>,
    pub last_snapshot_id: Option<Oid>,
    /// The rescue store is included.
    pub bytes: u64,
    /// False while the store shares packs with the project's repository.
    pub self_contained: bool,
    pub rescue: Coverage,
    pub hooks: Vec<HooksState>,
    pub over_budget: Option<OverBudget>,
    pub last_removed: Option<LastRemoved>,
    pub failures: Vec<Failure>,
    pub settings_problems: Vec<String>,
    pub removed_worktrees: Vec<RemovedWorktree>,
    pub safe_to_delete: Option<bool>,
    pub at_risk: Option<Vec<AtRisk>>,
    #[serde(skip)]
    pub watcher: WatcherState,
    #[serde(skip)]
    pub last_subject: Option<String>,
    #[serde(skip)]
    pub has_unrecorded_changes: bool,
    #[serde(skip)]
    pub holds_the_stores: bool,
    #[serde(skip)]
    pub is_borrowing: bool,
}

pub enum WatcherState {
    None,
    /// One holds the timeline, and does not answer.
    Silent,
    Answering(WatcherInfo),
}

#[derive(Serialize)]
pub struct Unprotected {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: RepoPathBuf,
    pub reason: SkipReason,
    #[serde(skip)]
    pub is_dir: bool,
}

#[derive(Serialize)]
pub struct OverBudget {
    pub budget: u64,
    pub paths: Vec<HeavyPath>,
    #[serde(skip)]
    pub description: String,
}

#[derive(Serialize)]
pub struct HeavyPath {
    #[serde(flatten, serialize_with = "json::path")]
    pub path: RepoPathBuf,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct LastRemoved {
    pub time: Timestamp,
    pub snapshots: usize,
    pub reason: Grounds,
    pub paths: Vec<String>,
}

#[derive(Serialize)]
pub struct AtRisk {
    #[serde(flatten, serialize_with = "json::optional_path")]
    pub path: Option<RepoPathBuf>,
    pub reason: RiskKind,
    pub detail: String,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        if self.check {
            caller.check_dir_exists()?;
        }
        let project = caller.project();
        let risks = self.check.then(|| check(caller, &project)).transpose()?;
        let history = History::of_project(&project)?;
        let (store, timeline, newest) = (&history.store, history.timeline.as_ref(), history.newest());
        let (mut survey, obstacle) = look_at_disk(caller, &project, store);
        let suspended_because = obstacle.filter(|_| project.root.exists() || timeline.is_none());
        let info = daemon::ping(&project);
        caller.mention_other_store(&project, store.kind);
        caller.mention_predecessor(&project, timeline);
        mention_unfinished(caller, &history);

        let unprotected = |Skipped { path, reason, is_dir, .. }| Unprotected { path, reason, is_dir };
        let at_risk = |Risk { kind, path, detail }| AtRisk { path, reason: kind, detail };
        Ok(Reply {
            store: store.git_dir.clone(),
            watching: info.as_ref().is_some_and(|info| info.is_ready),
            pid: info.as_ref().map(|info| info.pid),
            suspended: suspended_because.is_some(),
            paused: timeline.is_some_and(Timeline::is_paused),
            skipped: survey.iter_mut().flat_map(Survey::skipped).map(unprotected).collect(),
            suspended_because,
            polling_because: info.as_ref().and_then(|info| info.polling_reason.clone()),
            exists: project.root.is_dir(),
            timeline: timeline.map(|timeline| timeline.id),
            snapshots: history.pins().len(),
            last_snapshot: newest.map(|newest| newest.time),
            last_snapshot_id: newest.map(|newest| newest.id),
            bytes: bytes_of(store),
            self_contained: !store.is_guest() && !store.is_borrowing(),
            is_borrowing: store.is_borrowing(),
            rescue: Coverage::of(&project, timeline, info.as_ref().map_or(0, |info| info.held_files)).unwrap_or_else(
                |cause| {
                    caller.audience.warn(&error::describe(&cause));
                    Coverage::default()
                },
            ),
            over_budget: Overrun::of(&project.dirs, store).unwrap_or_default().map(OverBudget::from),
            last_removed: timeline.and_then(prune::last_removed).map(LastRemoved::from),
            failures: failures::recent(&project),
            hooks: hooks_of(&project, timeline),
            removed_worktrees: removed_worktrees(&project, store),
            safe_to_delete: risks.as_ref().map(Vec::is_empty),
            at_risk: risks.map(|risks| risks.into_iter().map(at_risk).collect()),
            watcher: match info {
                Some(info) => WatcherState::Answering(info),
                None if timeline.is_some_and(Timeline::is_watched) => WatcherState::Silent,
                None => WatcherState::None,
            },
            last_subject: newest.map(|newest| newest.subject.clone()),
            has_unrecorded_changes: survey
                .zip(newest)
                .is_some_and(|(disk, newest)| newest.state.differs_from(&disk.state)),
            holds_the_stores: project.dirs.data.starts_with(&project.root),
            settings_problems: project.loaded.problems,
            project: project.root,
        })
    }
}

impl From<Overrun> for OverBudget {
    fn from(overrun: Overrun) -> Self {
        let description = overrun.describe();
        let paths = overrun.paths.into_iter().map(|(path, bytes)| HeavyPath { path, bytes }).collect();
        Self { budget: overrun.budget, paths, description }
    }
}

impl From<Deletion> for LastRemoved {
    fn from(Deletion { time, count, reason, paths, .. }: Deletion) -> Self {
        Self { time, snapshots: count, reason, paths }
    }
}

/// What a snapshot would find, and what would keep one from being taken.
fn look_at_disk(caller: &Caller, project: &Project, store: &Store) -> (Option<Survey>, Option<String>) {
    let take = |()| Survey::take(project, Leeway::default(), &Preview::of_names(store.hash), &*caller.audience);
    match project.check_capturable().and_then(take) {
        Ok(survey) => {
            let has_room = check_room(project, store);
            (Some(survey), has_room.and_then(|()| store.check_writable()).err().map(|it| error::describe(&it)))
        }
        Err(cause) => (None, Some(error::describe(&cause))),
    }
}

fn check(caller: &Caller, project: &Project) -> Result<Vec<Risk>> {
    project.check_capturable()?;
    // Through a scan of its own and synced, since the directory may be gone a moment later.
    if let Err(cause) = daemon::record_durably(project, &Trigger::Manual { message: None }, &*caller.audience) {
        let detail = format!("all uncommitted work: {}", error::describe(&cause));
        return Ok(vec![Risk { kind: RiskKind::Snapshot, path: None, detail }]);
    }
    let mut risks = Vec::new();
    if let Some(timeline) = project.find_timeline()?
        && let Some(damage) = check_newest(&timeline)?
    {
        let detail = format!("what the newest snapshot cannot give back ({damage}); run `wipsnap verify --repair`");
        risks.push(Risk { kind: RiskKind::Damage, path: None, detail });
    }
    let mut is_safe = |worktree: &Path| Ok(check(caller, &Project::at(&project.dirs, worktree))?.is_empty());
    risks.extend(risks_of_deleting(project, &mut is_safe)?);
    let history = History::of_project(project)?;
    risks.retain(|risk| {
        !matches!(risk.kind, RiskKind::Skipped)
            || !risk.path.as_deref().is_some_and(|path| has_sound_copy(&history, project, path))
    });
    Ok(risks)
}

/// Whether the newest snapshot gives the file at `path` as it is, from a copy that owes nothing to the project.
fn has_sound_copy(history: &History, project: &Project, path: &RepoPath) -> bool {
    let version = history.newest().and_then(|newest| history.contents.at(&newest.state, &path.into()).ok()?.file());
    version.is_some_and(|version| {
        let is_current = version.stamp() == Stamp::of_entry(&path.as_listed_in(&project.root));
        is_current && !version.is_committed() && history.contents.write_into(version, &mut io::sink()).is_ok()
    })
}

/// Fails if the disk is too full for a snapshot.
pub(super) fn check_room(project: &Project, store: &Store) -> Result<()> {
    check_free_space(
        &store.git_dir,
        ChunkStore::beside(store).floor_for_snapshots(project.settings().min_free_bytes),
        0,
    )
}

/// All that a project's stores take.
pub(super) fn bytes_of(store: &Store) -> u64 {
    store.disk_usage() + ChunkStore::beside(store).count_usage()
}
