//! Carrying out retention: gathering the facts, deleting refs, and freeing the space.

use std::{collections::HashSet, fs, time::Duration};

use anyhow::Result;
use bstr::BString;
use jiff::{SignedDuration, Timestamp};

pub use super::retention::Reason;
use super::{
    About, History, Kind, LossFinder, Pin, Project, Snapshot, Timeline, failures,
    retention::{self, Facts, Presence},
    transfer,
};
use crate::{
    base::{
        clock,
        error::{self, IfPresent},
        files::{self, Durability, TEMPORARY_PREFIX},
        lock::PATIENCE,
        oid::Oid,
        paths::Selection,
    },
    project::{Dirs, LoadedSettings, Settings, StoreKind},
    store::{Maintenance, State, Store},
};

/// How often retention runs by itself.
const INTERVAL: SignedDuration = SignedDuration::from_hours(1);
/// It also runs whenever a timeline has grown by this many snapshots, to pack them.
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
    Holding(Vec<BString>),
}

#[derive(Default)]
pub struct Report {
    pub deleted: Vec<Oid>,
    pub kept: Vec<(Oid, Reason)>,
    pub bytes_freed: u64,
    /// One message for each store that could not be pruned.
    pub problems: Vec<String>,
}

/// Whether retention should run now that `recorded` have been added. Saying yes books the run.
pub fn is_due(dirs: &Dirs, recorded: &[Snapshot]) -> bool {
    let (marker, now) = (dirs.data.join("maintained"), clock::now());
    let last: Option<Timestamp> = files::read_json(&marker);
    let has_grown = recorded.iter().any(|snapshot| snapshot.sequence.is_multiple_of(SNAPSHOTS_PER_COMPACTION));
    let is_due = has_grown || last.map_or_else(|| marker.exists(), |last| now.duration_since(last).abs() >= INTERVAL);
    if is_due || last.is_none() {
        let _ = files::write_json(&marker, &now, Durability::Cached);
    }
    is_due
}

/// How [`apply_retention`] was started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Run {
    /// By itself: it leaves a busy store for next time, and packs only when that is worth it.
    Background,
    Requested,
    DryRun,
}

/// Applies retention in every store.
pub fn apply_retention(dirs: &Dirs, run: Run) -> Report {
    let mut report = Report::default();
    for folder in Store::folders(dirs) {
        if let Err(error) = Store::open(&folder).and_then(|store| retain_store(dirs, &store, run, &mut report)) {
            report.problems.push(format!("{}: {}", folder.display(), error::describe(&error)));
            let timelines = Store::open(&folder).map(|store| Timeline::all_in(&store)).unwrap_or_default();
            for about in timelines.iter().filter(|_| run == Run::Background).filter_map(Timeline::about) {
                failures::report(&Project::at(dirs, &about.project), "retention", &error::describe(&error));
            }
        }
    }
    if run != Run::DryRun {
        remove_old_debris(&dirs.data.join("stores"), TEMPORARY_PREFIX, Duration::from_secs(3600));
        remove_old_debris(&dirs.data.join("failures"), "", Duration::from_secs(7 * 86_400));
    }
    report
}

/// Prunes one timeline as the user chose.
pub fn prune_timeline(timeline: &Timeline, choice: &Choice, dry_run: bool) -> Result<Report> {
    let store = &timeline.store;
    let maintenance = if dry_run { None } else { Some(store.maintenance(MAINTENANCE_PATIENCE)?) };
    let size_before = store.disk_usage();
    // Held throughout, so that no snapshot can slip in that holds what is to be erased.
    let lock = if dry_run { None } else { Some(timeline.lock_for_deleting(PATIENCE)?) };
    let mut plan = Plan::new(timeline)?;
    plan.verdicts = match choice {
        Choice::AllButNewest { count, drop_lost_work } => retention::by_count(&plan.facts()?, *count, *drop_lost_work),
        Choice::Unit { unit, count } => plan.by_unit(unit, *count),
        Choice::Holding(paths) => plan.by_paths(&Selection(paths.clone()))?,
    };
    let mut report = Report::default();
    if let Some(maintenance) = maintenance {
        plan.delete(&maintenance)?;
        drop(lock);
        maintenance.compact()?;
        report.bytes_freed = size_before.saturating_sub(store.disk_usage());
    }
    plan.add_to(&mut report);
    Ok(report)
}

fn retain_store(dirs: &Dirs, store: &Store, run: Run, report: &mut Report) -> Result<()> {
    let maintenance = match run {
        Run::DryRun => None,
        Run::Requested => Some(store.maintenance(MAINTENANCE_PATIENCE)?),
        Run::Background => match store.maintenance(Duration::ZERO) {
            Ok(maintenance) => Some(maintenance),
            Err(_) => return Ok(()),
        },
    };
    let size_before = store.disk_usage();
    let (mut plans, mut expired, mut budget) = (Vec::new(), Vec::new(), 0);
    for timeline in Timeline::all_in(store) {
        let about = timeline.about();
        let loaded = LoadedSettings::load(dirs, about.as_ref().map(|about| about.project.as_path()));
        // A typo in `keep_days` must not bring back the default and delete what the user meant to keep.
        loaded.check_own()?;
        let mut plan = Plan::new(&timeline)?;
        if plan.judge_by_age(about, &loaded.settings, run != Run::DryRun)? {
            expired.push(timeline);
        }
        budget = budget.max(loaded.settings.max_store_bytes);
        plans.push(plan);
    }
    if let Some(maintenance) = &maintenance {
        let delete = |plans: &mut [Plan]| plans.iter_mut().try_for_each(|plan| plan.delete_if_unchanged(maintenance));
        delete(&mut plans)?;
        if run == Run::Requested || size_before > budget || maintenance.is_worth_compacting() {
            maintenance.compact()?;
        }
        // What a deletion frees is known only afterwards, so this closes in on the budget.
        for round in 0..12 {
            if !give_way_to_budget(&mut plans, store.disk_usage().saturating_sub(budget) << round) {
                break;
            }
            delete(&mut plans)?;
            maintenance.compact()?;
        }
        expired.iter().try_for_each(|timeline| timeline.remove_if_empty(dirs))?;
        report.bytes_freed += size_before.saturating_sub(store.disk_usage());
    } else {
        give_way_to_budget(&mut plans, size_before.saturating_sub(budget));
    }
    plans.iter().for_each(|plan| plan.add_to(report));
    Ok(())
}

/// Gives up the oldest snapshots that may go, until they seem to account for `excess` bytes.
/// Returns whether there were any.
fn give_way_to_budget(plans: &mut [Plan], excess: u64) -> bool {
    let mut candidates = Vec::new();
    for (number, plan) in
        plans.iter().enumerate().filter(|(_, plan)| excess > 0 && plan.history.store.kind == StoreKind::Shadow)
    {
        let yielding = plan
            .snapshots()
            .zip(&plan.verdicts)
            .enumerate()
            .filter(|(_, (_, verdict))| verdict.is_some_and(Reason::yields_to_budget));
        candidates.extend(yielding.map(|(rank, (snapshot, _))| (snapshot.time, std::cmp::Reverse(rank), number)));
    }
    candidates.sort();
    let mut freed = 0;
    for (_, std::cmp::Reverse(rank), number) in &candidates {
        if freed >= excess {
            break;
        }
        freed += plans[*number].weight(*rank);
        plans[*number].verdicts[*rank] = None;
    }
    !candidates.is_empty()
}

/// One timeline's snapshots, newest first, and what is to become of each.
struct Plan {
    timeline: Timeline,
    history: History,
    /// The positions of those that can be read. The others are left for `verify`.
    positions: Vec<usize>,
    verdicts: Vec<Option<Reason>>,
    deleted: HashSet<usize>,
}

impl Plan {
    fn new(timeline: &Timeline) -> Result<Self> {
        let history = History::of(timeline)?;
        let positions = history.newest_first().map(|(position, _)| position).collect();
        Ok(Self { timeline: timeline.clone(), history, positions, verdicts: Vec::new(), deleted: HashSet::new() })
    }

    fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.positions.iter().filter_map(|position| self.history.at(*position))
    }

    fn facts(&self) -> Result<Vec<Facts>> {
        let open_bases: HashSet<_> = self.timeline.ledger().open_bases().collect();
        let losses = LossFinder::new(&self.history).losses()?;
        let holders: HashSet<_> = losses.iter().flat_map(|loss| &loss.files).map(|file| file.holder).collect();
        // The losing step stays with the holder, since it is what shows the loss.
        let holder_sequences: HashSet<_> = self
            .snapshots()
            .filter(|snapshot| holders.contains(&snapshot.id))
            .map(|snapshot| snapshot.sequence)
            .collect();
        let facts = |snapshot: &Snapshot| Facts {
            time: snapshot.time,
            is_manual_checkpoint: snapshot.details.checkpoint.as_ref().is_some_and(|checkpoint| !checkpoint.auto),
            is_open_base: open_bases.contains(&snapshot.sequence),
            holds_lost_work: holders.contains(&snapshot.id)
                || snapshot.previous.is_some_and(|previous| holder_sequences.contains(&previous)),
        };
        Ok(self.snapshots().map(facts).collect())
    }

    /// Applies the ordinary policy, and says whether the whole timeline has expired.
    fn judge_by_age(&mut self, about: Option<About>, settings: &Settings, may_write: bool) -> Result<bool> {
        let now = clock::now();
        let fetched = about.as_ref().and_then(|about| about.fetched);
        let mut presence = Presence::InUse;
        if let Some(about) = about.filter(|_| self.history.unreadable() == 0) {
            let gone_since = about.is_gone().then(|| about.gone_since.unwrap_or(now));
            if gone_since != about.gone_since && may_write {
                self.timeline.set_about(&About { gone_since, ..about })?;
            }
            if gone_since.is_some() {
                self.history.add_pending(State::empty(self.history.store.hash), None);
            }
            if !self.timeline.is_watched() {
                presence = gone_since.map_or(Presence::Unwatched, Presence::GoneSince);
            }
        }
        let mut facts = self.facts()?;
        for facts in facts.iter_mut() {
            facts.time = fetched.unwrap_or(facts.time);
            facts.is_manual_checkpoint &= fetched.is_none();
        }
        let created =
            || Timestamp::try_from(fs::metadata(self.timeline.dir.join("about.json")).ok()?.modified().ok()?).ok();
        let last_activity = facts.iter().map(|facts| facts.time).max().or_else(created).unwrap_or(now);
        let is_expired = retention::has_expired(presence, last_activity, settings, now);
        self.verdicts = retention::by_age(&facts, is_expired, settings, now);
        Ok(is_expired)
    }

    fn by_unit(&self, unit: &str, count: u64) -> Vec<Option<Reason>> {
        let mut seen = 0;
        let judge = |snapshot: &Snapshot| {
            if snapshot.details.checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.unit != unit) {
                return Some(Reason::NotSelected);
            }
            seen += 1;
            (seen <= count).then_some(Reason::AmongNewest)
        };
        self.snapshots().map(judge).collect()
    }

    fn by_paths(&self, selection: &Selection) -> Result<Vec<Option<Reason>>> {
        // Only the trees count: a path that is skipped has no bytes in the store.
        let holds = |state: &State| {
            anyhow::Ok(!self.history.objects.files(&State::of_tree(state.files), selection)?.is_empty())
        };
        self.snapshots()
            .map(|snapshot| {
                Ok((!holds(&snapshot.state)? && !holds(&snapshot.base.state)?).then_some(Reason::NotSelected))
            })
            .collect()
    }

    /// About how many bytes go with the snapshot: those of the versions that it replaced.
    fn weight(&self, rank: usize) -> u64 {
        let objects = &self.history.objects;
        let differences = self
            .history
            .at(self.positions[rank])
            .and_then(|snapshot| snapshot.own_differences(objects, &Selection::default()).ok());
        1024 + differences
            .iter()
            .flatten()
            .filter_map(|difference| objects.size(difference.before.file()?.blob))
            .sum::<u64>()
    }

    fn doomed(&self) -> Vec<usize> {
        let unkept = self.positions.iter().zip(&self.verdicts).filter(|(_, verdict)| verdict.is_none());
        unkept.map(|(position, _)| *position).filter(|position| !self.deleted.contains(position)).collect()
    }

    /// Deletes what the plan gives up, sparing what a hook has come to depend on since it was made.
    fn delete_if_unchanged(&mut self, maintenance: &Maintenance) -> Result<()> {
        remove_old_debris(&self.timeline.dir, TEMPORARY_PREFIX, Duration::from_secs(3600));
        if self.doomed().is_empty() {
            return Ok(());
        }
        {
            let _lock = self.timeline.lock_for_deleting(PATIENCE)?;
            let open_bases: HashSet<_> = self.timeline.ledger().open_bases().collect();
            for (position, verdict) in self.positions.iter().zip(&mut self.verdicts) {
                if open_bases.contains(&self.history.pins()[*position].sequence) {
                    verdict.get_or_insert(Reason::OpenCall);
                }
            }
            // A recorder builds on the newest snapshot, so that goes only while none can run.
            if self.verdicts[0].is_none() {
                let has_woken =
                    self.timeline.pins()?.last().map(|pin| pin.id) != self.history.pins().last().map(|pin| pin.id);
                if has_woken {
                    self.verdicts.fill(Some(Reason::Young));
                }
                return self.delete(maintenance);
            }
        }
        // Git takes its time over thousands of refs, and no hook should wait for that.
        self.delete(maintenance)?;
        self.timeline.lock_for_deleting(PATIENCE).map(drop)
    }

    fn delete(&mut self, maintenance: &Maintenance) -> Result<()> {
        let doomed = self.doomed();
        let pins: Vec<&Pin> = doomed.iter().map(|position| &self.history.pins()[*position]).collect();
        let both_refs =
            |pin: &&Pin| [Kind::Manual, Kind::Checkpoint].map(|kind| self.timeline.ref_name(kind, pin.sequence));
        let mut names: Vec<_> = pins.iter().flat_map(both_refs).collect();
        if !names.is_empty() {
            names.push(transfer::fetched_ref(&self.timeline.id));
        }
        maintenance.delete_refs(&names)?;
        for pin in pins {
            fs::remove_file(self.timeline.dir.join("dropped").join(pin.id.to_string())).if_present()?;
        }
        self.deleted.extend(doomed);
        Ok(())
    }

    fn add_to(&self, report: &mut Report) {
        for (snapshot, verdict) in self.snapshots().zip(&self.verdicts) {
            match verdict {
                Some(reason) => report.kept.push((snapshot.id, *reason)),
                None => report.deleted.push(snapshot.id),
            }
        }
    }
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
