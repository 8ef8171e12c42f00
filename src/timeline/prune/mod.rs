//! Carrying out retention: when it runs, and in which order it deletes refs and frees space.

mod plan;
mod retention;

use std::{fs, time::Duration};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use self::plan::{Plan, give_way_to_budget};
pub use self::retention::Reason;
use super::{Checkpoint, Project, Snapshot, Timeline, failures};
use crate::{
    base::{
        clock, error,
        files::{self, Durability, TEMPORARY_PREFIX},
        lock::PATIENCE,
        oid::Oid,
        paths::Selection,
    },
    project::{Dirs, LoadedSettings},
    store::Store,
};

/// How often retention runs by itself.
const INTERVAL: SignedDuration = SignedDuration::from_hours(1);
/// A store is packed whenever a timeline has grown by this many snapshots.
const SNAPSHOTS_PER_COMPACTION: u64 = 256;
/// A command waits this long for a compaction that is already running.
const MAINTENANCE_PATIENCE: Duration = Duration::from_secs(600);

/// What to prune from one timeline.
pub enum Choice {
    AllButNewest {
        count: u64,
        drop_lost_work: bool,
    },
    /// The checkpoints of one unit, but for its newest.
    Unit {
        unit: String,
        count: u64,
    },
    /// Every snapshot that holds one of these paths.
    Holding {
        paths: Selection,
        drop_lost_work: bool,
    },
}

#[derive(Default)]
pub struct Report {
    pub deleted: Vec<Oid>,
    pub deleted_checkpoints: Vec<Checkpoint>,
    pub kept: Vec<(Oid, Reason)>,
    pub bytes_freed: u64,
    /// One message for each store that could not be pruned.
    pub problems: Vec<String>,
}

/// Work that starts by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chore {
    Retention,
    /// Judging every snapshot is slow, so this does it only in a store that is over its budget.
    Packing,
}

/// What should start now that `recorded` have been added. Asking books the run.
pub fn chore_due(dirs: &Dirs, recorded: &[Snapshot]) -> Option<Chore> {
    let (marker, now) = (dirs.data.join("maintained"), clock::now());
    let last: Option<Timestamp> = files::read_json(&marker);
    let is_due = last.map_or_else(|| marker.exists(), |last| now.duration_since(last).abs() >= INTERVAL);
    if is_due || last.is_none() {
        let _ = files::write_json(&marker, &now, Durability::Cached);
    }
    let has_grown = recorded.iter().any(|snapshot| snapshot.sequence.is_multiple_of(SNAPSHOTS_PER_COMPACTION));
    is_due.then_some(Chore::Retention).or(has_grown.then_some(Chore::Packing))
}

/// How [`apply_retention`] was started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Run {
    /// By itself: it packs only when that is worth it, and a busy store is no failure.
    Background(Chore),
    Requested,
    Dry,
}

/// Applies retention in every store.
pub fn apply_retention(dirs: &Dirs, run: Run) -> Report {
    let mut report = Report::default();
    for folder in Store::folders(dirs) {
        if let Err(error) = Store::open(&folder).and_then(|store| retain_store(dirs, &store, run, &mut report)) {
            report.problems.push(format!("{}: {}", folder.display(), error::describe(&error)));
            let timelines = Store::open(&folder).map(|store| Timeline::all_in(&store)).unwrap_or_default();
            for about in timelines.iter().filter(|_| matches!(run, Run::Background(_))).filter_map(Timeline::about) {
                failures::report(&Project::at(dirs, &about.project), "retention", &error::describe(&error));
            }
        }
    }
    if run != Run::Dry {
        remove_old_debris(&dirs.data.join("stores"), TEMPORARY_PREFIX, Duration::from_secs(3600));
        remove_old_debris(&dirs.data.join("failures"), "", Duration::from_secs(7 * 86_400));
    }
    report
}

/// Prunes one timeline as the user chose.
pub fn prune_timeline(timeline: &Timeline, choice: &Choice, dry_run: bool) -> Result<Report> {
    let store = &timeline.store;
    let maintenance = if dry_run { None } else { Some(store.maintenance(MAINTENANCE_PATIENCE)?) };
    let size_before = store.prunable_usage();
    // Held throughout, so that no snapshot can slip in that holds what is to be erased.
    let lock = if dry_run { None } else { Some(timeline.lock_for_deleting(PATIENCE)?) };
    let mut plan = Plan::new(timeline)?;
    plan.verdicts = match choice {
        Choice::AllButNewest { count, drop_lost_work } => retention::by_count(&plan.facts()?, *count, *drop_lost_work),
        Choice::Unit { unit, count } => plan.by_unit(unit, *count),
        Choice::Holding { paths, .. } => plan.by_paths(paths)?,
    };
    if let Choice::Holding { paths, drop_lost_work: false } = choice {
        plan.refuse_to_drop_lost_work(paths)?;
    }
    let mut report = Report::default();
    if let Some(maintenance) = maintenance {
        plan.delete(&maintenance)?;
        drop(lock);
        maintenance.compact()?;
        report.bytes_freed = size_before.saturating_sub(store.prunable_usage());
    }
    plan.add_to(&mut report);
    Ok(report)
}

fn retain_store(dirs: &Dirs, store: &Store, run: Run, report: &mut Report) -> Result<()> {
    let maintenance = match run {
        Run::Dry => None,
        Run::Requested => Some(store.maintenance(MAINTENANCE_PATIENCE)?),
        // The hourly run must not always lose to a packing that is under way.
        Run::Background(chore) => {
            match store.maintenance(if chore == Chore::Packing { Duration::ZERO } else { MAINTENANCE_PATIENCE }) {
                Ok(maintenance) => Some(maintenance),
                Err(_) => return Ok(()),
            }
        }
    };
    let size_before = store.prunable_usage();
    let with_settings = |timeline: Timeline| {
        let about = timeline.about();
        let loaded = LoadedSettings::load(dirs, about.as_ref().map(|about| about.project.as_path()));
        (timeline, about, loaded)
    };
    let timelines: Vec<_> = Timeline::all_in(store).into_iter().map(with_settings).collect();
    let budget = timelines.iter().map(|(.., loaded)| loaded.settings.max_store_bytes).max().unwrap_or(0);
    let only_packs = run == Run::Background(Chore::Packing) && size_before <= budget;
    let (mut plans, mut expired) = (Vec::new(), Vec::new());
    for (timeline, about, loaded) in timelines.into_iter().filter(|_| !only_packs) {
        // A typo in `keep_days` must not bring back the default and delete what the user meant to keep.
        loaded.check_own()?;
        if run != Run::Dry {
            remove_old_debris(&timeline.dir, TEMPORARY_PREFIX, Duration::from_secs(3600));
        }
        let mut plan = Plan::new(&timeline)?;
        if plan.judge_by_age(about, &loaded.settings, run != Run::Dry)? {
            expired.push(timeline);
        }

        plans.push(plan);
    }
    if let Some(maintenance) = &maintenance {
        let delete =
            |plans: &mut [Plan]| plans.iter_mut().try_for_each(|plan| plan.delete_sparing_dependents(maintenance));
        delete(&mut plans)?;
        if run == Run::Requested || size_before > budget || maintenance.is_worth_compacting() {
            maintenance.compact()?;
        }
        // What a deletion frees is known only afterwards, so this closes in on the budget.
        for round in 0..12 {
            if !give_way_to_budget(&mut plans, store.prunable_usage().saturating_sub(budget) << round) {
                break;
            }
            delete(&mut plans)?;
            maintenance.compact()?;
        }
        expired.iter().try_for_each(|timeline| timeline.remove_if_empty(dirs))?;
        report.bytes_freed += size_before.saturating_sub(store.prunable_usage());
    } else {
        give_way_to_budget(&mut plans, size_before.saturating_sub(budget));
    }
    plans.iter().for_each(|plan| plan.add_to(report));
    Ok(())
}

fn remove_old_debris(dir: &std::path::Path, prefix: &str, age: Duration) {
    for path in files::children(dir) {
        let is_old = path
            .symlink_metadata()
            .ok()
            .and_then(|metadata| metadata.modified().ok()?.elapsed().ok())
            .is_some_and(|elapsed| elapsed > age);
        if is_old && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }
    }
}
