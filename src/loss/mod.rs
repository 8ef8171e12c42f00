//! Noticing lost work: versions of files that a step threw away and that nothing else holds.
//!
//! What a step *dropped* is a fact about that moment. It is worked out once, after the request has
//! been answered, and remembered. Whether a dropped version is *lost* depends on the present, since a
//! stash can be dropped and a file can come back, so that is decided each time it is asked.

mod dropped;
mod risks;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
    rc::Rc,
};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::risks::{Risk, RiskKind, risks_of_deleting};
use crate::{
    base::error::is_damage,
    git::{Committed, Repository},
    history::{History, Row},
    model::{Difference, Kind, Oid, RepoPath, RepoPathBuf, Selection, Slot, Snapshot, Version, merge_lines},
    store::Store,
    timeline::{About, Memo, Timeline},
};

/// Losing steps that are closer together than this are one loss.
const SAME_LOSS: SignedDuration = SignedDuration::from_secs(30);

/// A stash that is popped onto later work comes back merged, within the file's next few versions.
const MAX_MERGES_TRIED: usize = 8;

/// A run of losing steps.
pub struct Loss {
    /// Newest first. A path may appear more than once.
    pub files: Vec<LostFile>,
    /// The position and time of its last step.
    pub position: usize,
    pub time: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LostFile {
    pub path: RepoPathBuf,
    pub version: Version,
    /// The committed version that took its place. `None` if it was deleted.
    pub replacement: Option<Version>,
    /// Another file has the same content. That is no loss by itself, but it is recovered with one.
    pub has_twin: bool,
    /// The last snapshot that holds it.
    pub holder: Oid,
    pub time: Timestamp,
}

impl Loss {
    /// The files that are missing, each once.
    pub fn paths(&self) -> HashSet<&RepoPathBuf> {
        self.files.iter().filter(|file| !file.has_twin).map(|file| &file.path).collect()
    }
}

pub struct LossFinder<'a> {
    history: &'a History,
    root: PathBuf,
    memo: Memo,
    /// The project's repository and those nested in it, by the project path of their tops.
    repositories: BTreeMap<RepoPathBuf, Option<Rc<Committed>>>,
    /// The versions that steps brought to each path, with their positions, newest first.
    arrivals: HashMap<RepoPathBuf, Vec<(usize, Oid)>>,
    /// The holder and path of each lost file that was merged back.
    recovered: HashSet<(Oid, RepoPathBuf)>,
    /// Steps from this position on have been searched for arrivals.
    searched_from: usize,
}

impl<'a> LossFinder<'a> {
    pub fn new(history: &'a History) -> Self {
        Self {
            root: history.timeline.as_ref().and_then(Timeline::about).unwrap_or_default().project,
            memo: Memo::open(history.timeline.as_ref(), "drops"),
            history,
            repositories: BTreeMap::new(),
            arrivals: HashMap::new(),
            recovered: HashSet::new(),
            searched_from: usize::MAX,
        }
    }

    /// How many files the steps of `row` lost that are still missing.
    pub fn count_in(&mut self, row: &Row) -> Result<usize> {
        let mut paths = HashSet::new();
        for position in &row.steps {
            paths.extend(self.lost_in(*position)?.into_iter().filter(|file| !file.has_twin).map(|file| file.path));
        }
        Ok(paths.len())
    }

    /// Every loss of which something is still missing, newest first.
    pub fn losses(&mut self) -> Result<Vec<Loss>> {
        // One damaged step must not hide the losses around it.
        self.find_losses(is_damage)
    }

    /// As [`Self::losses`], for deciding what to delete: a step that cannot be judged is an error.
    pub fn losses_for_certain(&mut self) -> Result<Vec<Loss>> {
        self.find_losses(|_| false)
    }

    fn find_losses(&mut self, may_pass_over: fn(&anyhow::Error) -> bool) -> Result<Vec<Loss>> {
        let mut losses: Vec<Loss> = Vec::new();
        // The start of the earliest call seen so far, and the same as of the last losing step.
        let (mut call_start, mut last) = (u64::MAX, None);
        for (position, step) in self.history.newest_first() {
            if step.kind() == Kind::Tool {
                call_start = call_start.min(step.base.sequence.unwrap_or(0));
            }
            let files = match self.lost_in(position) {
                Err(error) if may_pass_over(&error) => continue,
                files => files?,
            };
            if files.is_empty() {
                continue;
            }
            let continues =
                last.is_some_and(|(later, call_start)| is_soon_after(step, later) || step.sequence > call_start);
            match losses.last_mut().filter(|_| continues) {
                Some(loss) => loss.files.extend(files),
                None => losses.push(Loss { files, position, time: step.time }),
            }
            last = Some((step, call_start));
        }
        losses.retain(|loss| !loss.paths().is_empty());
        Ok(losses)
    }

    /// How many lost files git has no copy of either, for a worktree whose every file is lost.
    pub fn count_uncommitted(&mut self) -> Result<usize> {
        let heads: Vec<_> = self.history.newest_first().find_map(|(_, step)| step.head()).into_iter().collect();
        let mut paths = HashSet::new();
        for file in self.losses()?.into_iter().flat_map(|loss| loss.files) {
            let is_kept = self
                .repository_around(RepoPath::root())
                .is_some_and(|(_, git)| git.has_unchanged(&heads, &file.path, file.version.blob))
                || self.is_kept_by_git(&file)?;
            if !is_kept {
                paths.insert(file.path);
            }
        }
        Ok(paths.len())
    }

    fn lost_in(&mut self, position: usize) -> Result<Vec<LostFile>> {
        let (Some(step), Some(before)) = (self.history.at(position), self.history.before(position)) else {
            return Ok(Vec::new());
        };
        // A restore is a decision, and `undo` takes it back.
        if step.kind() == Kind::Restore {
            return Ok(Vec::new());
        }
        let mut lost = Vec::new();
        let is_vanishing = self.is_vanishing(position)?;
        if is_vanishing {
            let deletions =
                self.differences(before, step)?.into_iter().filter(|difference| difference.after == Slot::Absent);
            lost.extend(deletions.filter_map(|difference| LostFile::of(difference, before, step)));
        }
        for file in self.dropped_by(position)?.into_iter().filter(|file| !is_vanishing || file.replacement.is_some()) {
            if step.checkout.is_none() || !self.is_kept_by_git(&file)? {
                lost.push(file);
            }
        }
        if !lost.is_empty() {
            self.search_arrivals_after(position)?;
            lost.retain(|file| !self.came_back(file, position));
        }
        Ok(lost)
    }

    /// Whether a step after `position` brought the version back, or merged its changes into another.
    fn came_back(&self, file: &LostFile, position: usize) -> bool {
        let arrivals = self.arrivals.get(&file.path).into_iter().flatten().rev();
        let mut later = arrivals.filter(|(arrival, _)| *arrival > position).map(|(_, blob)| *blob);
        let holds_its_changes = |blob: Oid| {
            let read = |blob| self.history.objects.blob(blob).ok();
            let (base, merged, lost) = (read(file.replacement?.blob)?, read(blob)?, read(file.version.blob)?);
            Some(merge_lines(&base, &merged, &lost)? == merged)
        };
        self.recovered.contains(&(file.holder, file.path.clone()))
            || later.clone().any(|blob| blob == file.version.blob)
            || later.by_ref().take(MAX_MERGES_TRIED).any(|blob| holds_its_changes(blob) == Some(true))
    }

    /// Whether the step is part of the deletion of the whole worktree, which takes its files and its
    /// `.git` in any order, over any number of steps.
    fn is_vanishing(&self, position: usize) -> Result<bool> {
        let mut run = Vec::new();
        for position in position.. {
            let (Some(step), Some(before)) = (self.history.at(position), self.history.before(position)) else {
                return Ok(false);
            };
            // Nobody saw when a directory went that was found missing later. A watcher's last step is the best guess.
            let is_unseen = step.kind() == Kind::PreRestore && before.kind() == Kind::Idle;
            if !run.is_empty() && !is_soon_after(before, step) && !is_unseen {
                return Ok(false);
            }
            if before.checkout.is_some() && step.checkout.is_none() {
                break;
            }
            if step.head().is_some_and(|head| before.head() != Some(head)) || step.checkout.is_none() || run.len() > 100
            {
                return Ok(false);
            }
            run.push((before, step));
        }
        for (before, step) in run {
            if !self.differences(before, step)?.iter().any(|difference| difference.after == Slot::Absent) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_kept_by_git(&mut self, file: &LostFile) -> Result<bool> {
        let Some((top, git)) = self.repository_around(&file.path) else { return Ok(false) };
        Ok(git.holds(
            git.safe_commits(),
            RepoPath::new(&file.path[top..]),
            &git.ids_of(&self.history.objects.blob(file.version.blob)?)?,
        ))
    }

    /// The innermost repository around `path`, and where the path within it starts.
    fn repository_around(&mut self, path: &RepoPath) -> Option<(usize, Rc<Committed>)> {
        let tops: Vec<_> = std::iter::once(RepoPath::root()).chain(path.parents()).collect();
        tops.into_iter().rev().find_map(|top| {
            let open = || match Repository::at(&top.on_disk(&self.root)) {
                None if top.is_empty() => sibling_repository(&self.history.store),
                found => found,
            };
            let git =
                self.repositories.entry(top.to_owned()).or_insert_with(|| open().map(Committed::open).map(Rc::new));
            Some((top.len() + usize::from(!top.is_empty()), git.clone()?))
        })
    }

    fn search_arrivals_after(&mut self, position: usize) -> Result<()> {
        let searched_from = self.searched_from;
        let unsearched = self
            .history
            .newest_first()
            .skip_while(|(later, _)| *later >= searched_from)
            .take_while(|(later, _)| *later > position);
        for (later, step) in unsearched {
            // Against its neighbour, whatever was pruned between the two.
            let before = self.history.at(later - 1).map_or(step.base.state, |before| before.state);
            let differences = self.history.objects.differences(&before, &step.state, &Selection::default());
            for Difference { path, after, .. } in differences.unwrap_or_default() {
                let Slot::File(version) = after else { continue };
                // With its neighbour pruned, a recovery seems to have written what others did before it.
                let recovers = step.restoration().map_or(&[][..], |restoration| &restoration.recovers);
                if !recovers.is_empty() && self.history.objects.slot(&step.base.state, &path)? != after {
                    self.recovered.extend(recovers.iter().map(|holder| (*holder, path.clone())));
                }
                self.arrivals.entry(path).or_default().push((later, version.blob));
            }
        }
        self.searched_from = searched_from.min(position + 1);
        Ok(())
    }

    fn differences(&self, before: &Snapshot, step: &Snapshot) -> Result<Vec<Difference>> {
        self.history.objects.differences(&before.state, &step.state, &Selection::default())
    }
}

/// The repository of a worktree that has been removed, found through one that is left.
fn sibling_repository(store: &Store) -> Option<Repository> {
    let siblings = Timeline::all_in(store).ok()?.into_iter().filter_map(|timeline| timeline.about());
    let found = siblings.filter(About::exists).find_map(|about| Repository::at(&about.project));
    found.or_else(|| store.host_repository())
}

impl LostFile {
    /// The version that `difference` takes away, if it takes one.
    fn of(difference: Difference, before: &Snapshot, step: &Snapshot) -> Option<Self> {
        let (version, replacement) = (difference.before.file()?, difference.after.file());
        let is_gone =
            difference.after == Slot::Absent || replacement.is_some_and(|replacement| replacement.blob != version.blob);
        is_gone.then_some(Self {
            path: difference.path,
            version,
            replacement,
            has_twin: false,
            holder: before.id,
            time: step.time,
        })
    }
}

fn is_soon_after(earlier: &Snapshot, later: &Snapshot) -> bool {
    later.time.duration_since(earlier.time).abs() < SAME_LOSS
}
