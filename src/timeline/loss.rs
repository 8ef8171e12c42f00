//! Noticing lost work: versions of files that a step threw away and that nothing else holds.
//!
//! What a step *dropped* is a fact about that moment. It is worked out once, after the request has
//! been answered, and remembered. Whether a dropped version is *lost* depends on the present, since a
//! stash can be dropped and a file can come back, so that is decided each time it is asked.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
    rc::Rc,
};

use anyhow::Result;
use bstr::BString;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{History, Kind, Row, Snapshot, committed::Committed, memo::Memo};
use crate::{
    base::{
        files::{self, Durability},
        oid::Oid,
        paths::{self, Selection},
    },
    project::Repository,
    store::{Difference, Slot, Version},
};

/// Losing steps that are closer together than this are one loss.
const SAME_LOSS: SignedDuration = SignedDuration::from_secs(30);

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
    pub path: BString,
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
    pub fn paths(&self) -> HashSet<&BString> {
        self.files.iter().filter(|file| !file.has_twin).map(|file| &file.path).collect()
    }
}

pub struct LossFinder<'a> {
    history: &'a History,
    root: PathBuf,
    memo: Memo,
    /// The project's repository and those nested in it, by the project path of their tops.
    repositories: BTreeMap<BString, Option<Rc<Committed>>>,
    /// For each version that a step brought in, the newest such position.
    arrivals: HashMap<(BString, Oid), usize>,
    /// The holder and path of each lost file that was merged back.
    recovered: HashSet<(Oid, BString)>,
    /// Steps from this position on have been searched for arrivals.
    searched_from: usize,
}

impl<'a> LossFinder<'a> {
    pub fn new(history: &'a History) -> Self {
        Self {
            root: history.newest().map(|newest| newest.origin.project.clone()).unwrap_or_default(),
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
        let mut losses: Vec<Loss> = Vec::new();
        // The start of the earliest call seen so far, and the same as of the last losing step.
        let (mut call_start, mut last) = (u64::MAX, None);
        for (position, step) in self.history.newest_first() {
            if step.kind == Kind::Tool {
                call_start = call_start.min(step.base.sequence.unwrap_or(0));
            }
            let files = self.lost_in(position)?;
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
                .repository_around(b"")
                .is_some_and(|(_, git)| git.has_unchanged(&heads, &file.path, file.version.blob))
                || self.is_kept_by_git(&file)?;
            if !is_kept {
                paths.insert(file.path);
            }
        }
        Ok(paths.len())
    }

    /// Works out and remembers what the step at `position` dropped, while the repository is as it was.
    pub fn dropped_by(&mut self, position: usize) -> Result<Vec<LostFile>> {
        let (Some(step), Some(before)) = (self.history.at(position), self.history.before(position)) else {
            return Ok(Vec::new());
        };
        let file =
            self.history.timeline.as_ref().map(|timeline| timeline.dir.join("dropped").join(step.id.to_string()));
        match self.memo.get(step) {
            Some([0, ..]) => return Ok(Vec::new()),
            Some(_) => {
                if let Some(dropped) = file.as_deref().and_then(files::read_json) {
                    return Ok(dropped);
                }
            }
            None => {}
        }
        let dropped = self.find_dropped(before, step)?;
        let save = |file: &PathBuf| {
            files::create_private_dir(file.parent().unwrap_or(file))
                .and_then(|()| files::write_json(file, &dropped, Durability::Cached))
        };
        if !step.is_pending() && (dropped.is_empty() || file.as_ref().is_some_and(|file| save(file).is_ok())) {
            self.memo.set(step, [u32::from(!dropped.is_empty()), 0, 0]);
        }
        Ok(dropped)
    }

    fn lost_in(&mut self, position: usize) -> Result<Vec<LostFile>> {
        let (Some(step), Some(before)) = (self.history.at(position), self.history.before(position)) else {
            return Ok(Vec::new());
        };
        // A restore is a decision, and `undo` takes it back.
        if step.kind == Kind::Restore {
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
            lost.retain(|file| {
                let came_back = self
                    .arrivals
                    .get(&(file.path.clone(), file.version.blob))
                    .is_some_and(|arrival| *arrival > position);
                !came_back && !self.recovered.contains(&(file.holder, file.path.clone()))
            });
        }
        Ok(lost)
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
            let is_unseen = step.kind == Kind::PreRestore && before.kind == Kind::Idle;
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

    fn find_dropped(&mut self, before: &Snapshot, step: &Snapshot) -> Result<Vec<LostFile>> {
        let objects = &self.history.objects;
        let differences = self.differences(before, step)?;
        let arrived: HashSet<_> =
            differences.iter().filter_map(|difference| Some(difference.after.file()?.blob)).collect();
        let mut step_commits = None;
        let mut dropped = Vec::new();
        for mut file in differences.into_iter().filter_map(|difference| LostFile::of(difference, before, step)) {
            file.has_twin = arrived.contains(&file.version.blob);
            // Bringing back the old name of a renamed file would help nobody.
            if file.has_twin && file.replacement.is_none() && !file.version.blob.0.is_empty_blob() {
                continue;
            }
            let Some((top, git)) =
                self.repository_around(&file.path).filter(|(top, _)| *top > 0 || step.checkout.is_some())
            else {
                dropped.extend(file.replacement.is_none().then_some(file));
                continue;
            };
            let nested;
            let commits = if top == 0 {
                &*step_commits.get_or_insert_with(|| StepCommits::between(&git, before, step))
            } else {
                nested = StepCommits::of_nested(&git);
                &nested
            };
            let holds = |commits: &[Oid], blob| {
                anyhow::Ok(git.holds(commits, &file.path[top..], &git.ids_of(&objects.blob(blob)?)?))
            };
            let is_thrown_away =
                file.replacement.map_or(Ok(true), |replacement| holds(&commits.reverted_to, replacement.blob))?;
            if is_thrown_away && !holds(&commits.all, file.version.blob)? {
                dropped.push(file);
            }
        }
        if dropped.iter().any(|file| !file.has_twin) {
            let present: HashSet<_> = objects
                .files(&step.state, &Selection::default())?
                .into_iter()
                .map(|(_, version)| version.blob)
                .collect();
            dropped.iter_mut().for_each(|file| file.has_twin = present.contains(&file.version.blob));
        }
        Ok(dropped)
    }

    fn is_kept_by_git(&mut self, file: &LostFile) -> Result<bool> {
        let Some((top, git)) = self.repository_around(&file.path) else { return Ok(false) };
        Ok(git.holds(git.keepers(), &file.path[top..], &git.ids_of(&self.history.objects.blob(file.version.blob)?)?))
    }

    /// The innermost repository around `path`, and where the path within it starts.
    fn repository_around(&mut self, path: &[u8]) -> Option<(usize, Rc<Committed>)> {
        let tops: Vec<_> = std::iter::once("".into()).chain(paths::parents(path)).collect();
        tops.into_iter().rev().find_map(|top| {
            let open = || {
                Repository::at(&paths::on_disk(&self.root, top))
                    .or_else(|| self.history.sibling_repository().filter(|_| top.is_empty()))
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
            for Difference { path, after, .. } in
                self.history.objects.differences(&before, &step.state, &Selection::default())?
            {
                let Slot::File(version) = after else { continue };
                self.recovered.extend(step.details.recovers.iter().map(|holder| (*holder, path.clone())));
                self.arrivals.entry((path, version.blob)).or_insert(later);
            }
        }
        self.searched_from = searched_from.min(position + 1);
        Ok(())
    }

    fn differences(&self, before: &Snapshot, step: &Snapshot) -> Result<Vec<Difference>> {
        self.history.objects.differences(&before.state, &step.state, &Selection::default())
    }
}

impl History {
    /// The repository of a worktree that has been removed, found through one that is left.
    fn sibling_repository(&self) -> Option<Repository> {
        let siblings = super::Timeline::all_in(&self.store).into_iter().filter_map(|timeline| timeline.about());
        let found = siblings.filter(super::About::exists).find_map(|about| Repository::at(&about.project));
        found.or_else(|| {
            Repository::in_git_dir(&self.store.git_dir).filter(|_| self.store.kind == crate::project::StoreKind::Repo)
        })
    }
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

/// The commits that were in play during one step.
struct StepCommits {
    /// Content from one of these is old content. That of a commit made in the step is new.
    reverted_to: Vec<Oid>,
    all: Vec<Oid>,
}

impl StepCommits {
    fn between(git: &Committed, before: &Snapshot, step: &Snapshot) -> Self {
        let jumped_to = step
            .head()
            .filter(|head| before.head() != Some(*head) && git.jumped(before.head(), *head, before.time.as_second()));
        let made = step.head().into_iter().chain(step.left_tip).flat_map(|tip| git.since(before.head(), tip));
        Self {
            reverted_to: before.head().into_iter().chain(jumped_to).collect(),
            all: before.head().into_iter().chain(made).collect(),
        }
    }

    /// Snapshots do not record what a nested repository had checked out, so its present stands in.
    fn of_nested(git: &Committed) -> Self {
        let head = git.repository.head().commit;
        Self { reverted_to: head.into_iter().collect(), all: head.into_iter().chain(git.earlier_heads()).collect() }
    }
}

fn is_soon_after(earlier: &Snapshot, later: &Snapshot) -> bool {
    later.time.duration_since(earlier.time).abs() < SAME_LOSS
}
