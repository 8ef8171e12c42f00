//! Carrying out retention: when it runs, and in which order it deletes refs and frees space.

mod budget;
mod grace;
mod plan;
mod report;
mod rescued;
mod retention;
mod schedule;

use std::{collections::HashSet, time::Duration};

use anyhow::Result;

use self::{
    plan::{PrunePlan, Reach},
    report::Report,
};
pub use self::{
    report::{Overrun, last_removed},
    retention::Reason,
    schedule::{Chore, chore_due},
};
use super::{delete::Deleter, transfer, verify};
use crate::{
    engine::{
        loss::cache_folder,
        room::{self, Collector, GivenUp},
    },
    model::Selection,
    platform::base::{error, lock::LOCK_TIMEOUT, scratch, text},
    scan::project::{Project, failures},
    storage::{
        git::GitVersion,
        saved::{ChunkStore, Present},
        settings::Dirs,
        store::{Grounds, Space, Store},
        timeline::{Timeline, Variables},
        upgrade,
    },
};

/// What a deletion frees is known only afterwards, so the budget is closed in on in rounds.
const MAX_BUDGET_ROUNDS: usize = 12;
/// A command waits this long for a compaction that is already running.
const MAINTENANCE_TIMEOUT: Duration = Duration::from_secs(600);

/// What to prune from one timeline.
pub enum Choice {
    AllButNewest {
        count: u64,
    },
    /// The checkpoints of one unit, but for its newest.
    Unit {
        unit: String,
        count: u64,
    },
    /// Every snapshot that holds one of these paths.
    Holding {
        paths: Selection,
    },
}

/// How [`apply_retention`] was started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Run {
    /// By itself: it packs only when that is worth it, and a busy store is no failure.
    Background(Chore),
    Requested,
    Dry,
}

/// Applies retention in every store. This process's variables apply only to `own`, if the user is there.
pub fn apply_retention(dirs: &Dirs, run: Run, own: Option<&Timeline>) -> Report {
    let mut report = Report::default();
    for folder in Store::folders(dirs) {
        let retained = Store::open(&folder).and_then(|store| retain_store(dirs, &store, run, own, &mut report));
        if let Err(error) = retained {
            report.problems.push(format!("{}: {}", folder.display(), error::describe(&error)));
            if let (Run::Background(_), Ok(store)) = (run, Store::open(&folder)) {
                tell_projects(dirs, &store, &error::describe(&error));
            }
        }
    }
    if run != Run::Dry {
        for dir in [dirs.data.clone(), dirs.data.join("projects"), dirs.data.join("installed")] {
            scratch::sweep(&dir, scratch::ABANDONED_AFTER);
        }
        failures::forget_old(dirs);
    }
    report
}

fn tell_projects(dirs: &Dirs, store: &Store, message: &str) {
    for about in Timeline::all_in(store).unwrap_or_default().iter().filter_map(Timeline::about) {
        failures::report(&Project::at(dirs, &about.project), failures::Source::Retention, message);
    }
}

/// Has `store` copy what it needs from the packs that it has borrowed, and give them back.
pub fn stop_borrowing(dirs: &Dirs, store: &Store) -> Result<()> {
    let compact = || {
        let deleter = Deleter::new(store, store.maintenance(MAINTENANCE_TIMEOUT)?)?;
        // Another process may have done it during the wait.
        if store.is_borrowing() { deleter.compact() } else { Ok(()) }
    };
    match store.is_borrowing().then(compact) {
        // The files that git's pack was trusted for have to be stored now, while they are still on the disk.
        Some(Err(_)) if GitVersion::installed().is_ok() && store.has_damaged_pack() => {
            verify::repair(dirs, store)?;
            Deleter::new(store, store.maintenance(MAINTENANCE_TIMEOUT)?)?.compact()
        }
        compacted => compacted.unwrap_or(Ok(())),
    }
}

/// Prunes one timeline as the user chose.
pub fn prune_timeline(
    project: &Project,
    timeline: &Timeline,
    choice: &Choice,
    drop_lost_work: bool,
    dry_run: bool,
) -> Result<Report> {
    let store = &timeline.store;
    let deleter = if dry_run { None } else { Some(Deleter::new(store, store.maintenance(MAINTENANCE_TIMEOUT)?)?) };
    let size_before = store.prunable_usage();
    // Held throughout, so that no snapshot can slip in that holds what is to be erased.
    let lock = if dry_run { None } else { Some(timeline.lock_for_deleting(LOCK_TIMEOUT)?) };
    let mut plan = PrunePlan::new(timeline)?;
    if !drop_lost_work {
        plan.look_at_disk(project)?;
    }
    plan.verdicts = match choice {
        Choice::AllButNewest { count } => retention::by_count(&plan.facts()?, *count, drop_lost_work),
        Choice::Unit { unit, count } => plan.by_unit(unit, *count, drop_lost_work)?,
        Choice::Holding { paths } => plan.by_paths(paths)?,
    };
    if let Choice::Holding { paths } = choice
        && !drop_lost_work
    {
        plan.refuse_to_drop_lost_work(paths)?;
    }
    let mut report = Report::default();
    if let Some(deleter) = deleter {
        plan.delete(&deleter, Grounds::Requested, &[])?;
        let (chunks, rescued_before) = (ChunkStore::beside(store), ChunkStore::beside(store).usage());
        let given_up =
            if let Choice::Holding { paths } = choice { GivenUp::Places(timeline.id, paths) } else { GivenUp::Nothing };
        let collect =
            |collector: Option<Collector>| collector.map(|it| it.collect(given_up, Grounds::Requested)).transpose();
        let is_collected = deleter.collector().and_then(collect).map(|done| done.is_some() || !chunks.dir.is_dir());
        Present::request_check(timeline)?;
        if let Choice::Holding { paths } = choice {
            room::note_erased(timeline, paths)?;
        }
        drop(lock);
        deleter.compact_thoroughly()?;
        anyhow::ensure!(is_collected?, "the rescue store is busy, so its copies stay until this is run again");
        report.bytes_freed =
            size_before.saturating_sub(store.prunable_usage()) + rescued_before.saturating_sub(chunks.usage());
    }
    plan.add_to(&mut report);
    Ok(report)
}

fn retain_store(dirs: &Dirs, store: &Store, run: Run, own: Option<&Timeline>, report: &mut Report) -> Result<()> {
    if !store.is_within_reach() || upgrade::would_stop_a_watcher(store)? {
        return Ok(());
    }
    upgrade::ensure(store)?;
    if run != Run::Dry {
        stop_borrowing(dirs, store)?;
    }
    let maintenance = match run {
        Run::Dry => None,
        Run::Requested => Some(store.maintenance(MAINTENANCE_TIMEOUT)?),
        // The hourly run must not always lose to a packing that is under way.
        Run::Background(chore) => {
            match store.maintenance(if chore == Chore::Packing { Duration::ZERO } else { MAINTENANCE_TIMEOUT }) {
                Ok(maintenance) => Some(maintenance),
                Err(_) => return Ok(()),
            }
        }
    };
    let deleter = maintenance.map(|maintenance| Deleter::new(store, maintenance)).transpose()?;
    if let Some(count @ 1..) = deleter.as_ref().map(|deleter| deleter.reattached) {
        tell_projects(dirs, store, &format!("{} had no ref, and got it back", text::count(count, "snapshot")));
    }
    let size_before = store.prunable_usage();
    let mut timelines = Vec::new();
    for timeline in Timeline::all_in(store)? {
        let is_own = own.is_some_and(|own| own.dir == timeline.dir);
        let (about, variables) = (timeline.about(), if is_own { Variables::AlsoOurs } else { Variables::Recorded });
        timelines.push((timeline.retention(dirs, about.as_ref(), variables)?, about, timeline));
    }
    // A store is shared, and no timeline may be pruned for the sake of another's smaller budget.
    let budget = timelines.iter().map(|(settings, ..)| settings.max_store_bytes).max().unwrap_or(u64::MAX);
    let only_packs = run == Run::Background(Chore::Packing) && size_before <= budget;
    let (mut plans, mut holdings) = (Vec::new(), Vec::new());
    for (settings, about, timeline) in timelines.into_iter().filter(|_| !only_packs) {
        let mut plan = PrunePlan::new(&timeline)?;
        plan.judge_by_age(about, &settings, run != Run::Dry)?;
        if matches!(run, Run::Background(_)) {
            plan.give_notice()?;
        }
        holdings.push(plan.holdings(&settings)?);
        plans.push(plan);
    }
    if matches!(run, Run::Requested | Run::Dry) {
        // What cannot be listed is not freed either, and `rescued::retain` says why.
        report.dismissed_copies.extend(room::dismissed_copies(store).unwrap_or_default());
    }
    if let Some(deleter) = &deleter {
        sweep_scratch(store, &plans);
        plans.iter_mut().try_for_each(|plan| plan.delete_sparing_dependents(deleter, Grounds::Expired, &[]))?;
        if run == Run::Requested || size_before > budget {
            deleter.compact_thoroughly()?;
        } else if deleter.is_worth_compacting() {
            deleter.compact()?;
        }
        report.overruns.extend(meet_budget(store, budget, deleter, &mut plans)?);
        if !only_packs {
            match rescued::retain(store, deleter, &holdings, run == Run::Requested) {
                Ok(bytes) => report.bytes_freed += bytes,
                Err(error) => report.problems.push(format!("the rescue store: {}", error::describe(&error))),
            }
        }
        for plan in plans.iter().filter(|plan| plan.is_expired) {
            deleter.delete_if_empty(dirs, &plan.timeline)?;
        }
        report.bytes_freed += size_before.saturating_sub(store.prunable_usage());
    } else if !store.is_guest() && size_before > budget {
        give_way(store, size_before - budget, &mut plans)?;
    }
    plans.iter().for_each(|plan| plan.add_to(report));
    Ok(())
}

/// Deletes until the store is within `budget`, or says by how much it is not.
fn meet_budget(store: &Store, budget: u64, deleter: &Deleter, plans: &mut [PrunePlan]) -> Result<Option<Overrun>> {
    for _ in 0..MAX_BUDGET_ROUNDS {
        let Some(overrun) = Overrun::over(store, budget)? else { return Ok(None) };
        if !give_way(store, overrun.bytes - budget, plans)? {
            return Ok(Some(overrun));
        }
        let paths: Vec<_> = overrun.paths.iter().map(|(path, _)| text::printable(path)).collect();
        plans.iter_mut().try_for_each(|plan| plan.delete_sparing_dependents(deleter, Grounds::Budget, &paths))?;
        deleter.compact()?;
    }
    Overrun::over(store, budget)
}

/// Gives up the snapshots whose deletion frees `excess` bytes, and says whether there were any.
fn give_way(store: &Store, excess: u64, plans: &mut [PrunePlan]) -> Result<bool> {
    let doomed: Vec<_> = plans.iter().flat_map(PrunePlan::doomed).collect();
    for reach in [Reach::History, Reach::OldLostWork] {
        let candidates = plans.iter().map(|plan| plan.candidates(reach)).collect::<Result<Vec<_>>>()?;
        let movable: HashSet<_> = candidates.iter().flatten().map(|it| it.id).chain(doomed.iter().copied()).collect();
        let pinned = store.refs(&["refs/"])?.into_iter().filter(|found| !transfer::is_carrier_ref(&found.name));
        let fixed: Vec<_> = pinned.filter_map(|found| found.target).filter(|id| !movable.contains(id)).collect();
        let mut space = Space::measure(store, &fixed, &Vec::from_iter(movable))?;
        let still_over = excess.saturating_sub(doomed.iter().map(|id| space.release(*id)).sum());
        let chosen: HashSet<_> = budget::choose(&mut space, &candidates, still_over).into_iter().collect();
        if !chosen.is_empty() {
            plans.iter_mut().for_each(|plan| plan.give_up(&chosen));
            return Ok(true);
        }
    }
    Ok(false)
}

fn sweep_scratch(store: &Store, plans: &[PrunePlan]) {
    let of_timelines = plans.iter().flat_map(|plan| {
        plan.timeline.folders().into_iter().chain([plan.timeline.dir.clone(), cache_folder(&plan.timeline)])
    });
    for dir in of_timelines.chain([store.folder.clone(), store.own("")]) {
        scratch::sweep(&dir, scratch::ABANDONED_AFTER);
    }
}
