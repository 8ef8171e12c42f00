//! What a step is judged against, besides its own two states: git, the settings, and the steps before it.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    rc::Rc,
};

use anyhow::Result;
use jiff::SignedDuration;

use crate::{
    engine::history::History,
    model::{Difference, RepoPath, RepoPathBuf, Selection, SessionId, Slot, Snapshot, TurnId},
    platform::{
        base::{clock, error::IfPresent},
        sys::stamp::Stamp,
    },
    scan::{
        capture::Rebuildable,
        rescue::{Catalogue, Kept, Rescue},
    },
    storage::{
        git::{Committed, Repository},
        timeline::{About, OpenCall, Timeline},
    },
};

/// How many steps before the first to be judged can be looked back at.
const LOOK_BACK: u64 = 400;
/// A call that has been open for longer may be that of an agent which died.
const OPEN_CALL_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

pub struct Surroundings {
    timeline: Timeline,
    about: About,
    pub rescue: Rescue,
    catalogue: OnceCell<Catalogue>,
    /// Read before any history, so that a call which ends meanwhile is found in one of the two.
    open_calls: Vec<OpenCall>,
    /// The project's repository and those nested in it, by the project path of their tops.
    repositories: RefCell<BTreeMap<RepoPathBuf, Option<Rc<Committed>>>>,
    rebuildable: OnceCell<Rebuildable>,
}

/// A file, as the innermost repository around it knows it.
pub struct InGit<'a> {
    pub git: Rc<Committed>,
    pub path: &'a RepoPath,
    pub is_nested: bool,
}

/// The steps up to one that is being judged.
pub struct Earlier {
    pub history: History,
    differences: RefCell<HashMap<usize, Rc<Vec<Difference>>>>,
}

/// The agent's call that a change was made by.
#[derive(PartialEq, Eq)]
pub struct Doer {
    /// Its session and turn, or else the call alone.
    pub occasion: (SessionId, Result<TurnId, Option<u64>>),
    pub discards_with_git: bool,
}

impl Surroundings {
    pub fn of(timeline: &Timeline) -> Self {
        let mut open_calls = Vec::from(timeline.ledger().open);
        open_calls.retain(|open| !open.superseded && clock::now().duration_since(open.began) < OPEN_CALL_LIFETIME);
        Self {
            timeline: timeline.clone(),
            about: timeline.about().unwrap_or_default(),
            rescue: Rescue::of(timeline),
            catalogue: OnceCell::new(),
            open_calls,
            repositories: RefCell::default(),
            rebuildable: OnceCell::new(),
        }
    }

    pub fn on_disk(&self, path: &RepoPath) -> PathBuf {
        path.on_disk(&self.about.project)
    }

    /// Whether the file at `path` has the size and time of `kept`.
    pub fn has(&self, path: &RepoPath, kept: &Kept) -> bool {
        Stamp::of_entry(&self.on_disk(path)).is_some_and(|stamp| kept.is_like(stamp))
    }

    /// The precious files as they were last seen.
    pub fn catalogue(&self) -> &Catalogue {
        self.catalogue.get_or_init(|| self.rescue.catalogue().unwrap_or_default())
    }

    /// Whether `path` is known to be off the disk. Of another machine's disk, nothing is.
    pub fn is_missing(&self, path: &RepoPath) -> bool {
        let found = self.on_disk(path).symlink_metadata().if_present();
        self.about.fetched.is_none() && matches!(found, Ok(None))
    }

    pub fn is_on_disk(&self, path: &RepoPath) -> bool {
        self.about.fetched.is_none() && !self.is_missing(path)
    }

    /// Whether `path` was a worktree inside the project, which has a timeline of its own.
    pub fn has_own_timeline(&self, path: &RepoPath) -> bool {
        let root = path.on_disk(&self.about.project);
        self.siblings().any(|about| about.project == root)
    }

    pub fn rebuildable(&self) -> &Rebuildable {
        self.rebuildable.get_or_init(|| Rebuildable::new(&self.timeline.settings(&self.about)))
    }

    pub fn in_git<'a>(&self, path: &'a RepoPath) -> Option<InGit<'a>> {
        let mut repositories = self.repositories.borrow_mut();
        path.parents().rev().chain([RepoPath::root()]).find_map(|top| {
            let open = || self.repository_at(top).map(Committed::open).map(Rc::new);
            let git = repositories.entry(top.to_owned()).or_insert_with(open).clone()?;
            Some(InGit { git, path: path.below(top), is_nested: !top.is_root() })
        })
    }

    /// That of a worktree which has been removed is found through one that is left.
    fn repository_at(&self, top: &RepoPath) -> Option<Repository> {
        let found = Repository::at(&top.on_disk(&self.about.project));
        if found.is_some() || !top.is_root() {
            return found;
        }
        let of_sibling = self.siblings().filter(About::exists).find_map(|about| Repository::at(&about.project));
        let as_recorded = || Repository::in_git_dir(&self.about.shared_git_dir.as_ref()?.0);
        of_sibling.or_else(as_recorded).or_else(|| self.timeline.store.host_repository())
    }

    fn siblings(&self) -> impl Iterator<Item = About> {
        Timeline::all_in(&self.timeline.store).unwrap_or_default().into_iter().filter_map(|timeline| timeline.about())
    }

    pub fn earlier_than(&self, sequence: u64) -> Result<Earlier> {
        let history = History::since(&self.timeline, sequence.saturating_sub(LOOK_BACK))?;
        Ok(Earlier { history, differences: RefCell::default() })
    }

    /// The call that changed `path` in `step`, if it is certain that one did.
    pub fn doer(&self, earlier: &Earlier, step: &Snapshot, path: &RepoPath) -> Option<Doer> {
        let position = earlier.history.position_of(step.sequence).ok().filter(|_| !step.is_pending());
        if let Some(ended) = position.and_then(|position| earlier.history.call_during(position)) {
            let call = ended.call().filter(|call| !call.is_approximate && !call.concurrent.contains(path))?;
            let occasion = (call.author.session.clone(), call.author.turn.clone().ok_or(ended.base.sequence));
            return Some(Doer { occasion, discards_with_git: call.discards_with_git });
        }
        let was_running = |open: &&OpenCall| {
            let may_have_done_it = open.call.targets.is_none() || open.declares(path);
            (step.is_incidental() || step.is_pending()) && open.base.sequence < Some(step.sequence) && may_have_done_it
        };
        let open = self.open_calls.iter().rfind(was_running)?;
        let occasion = (open.actor.session.clone(), open.turn.clone().ok_or(open.base.sequence));
        Some(Doer { occasion, discards_with_git: open.call.discards_with_git })
    }
}

impl Earlier {
    /// The steps before `sequence` with what each changed, newest first, for as long as none is missing.
    pub fn steps_before(&self, sequence: u64) -> impl Iterator<Item = (&Snapshot, Rc<Vec<Difference>>)> {
        let end = self.history.position_of(sequence).unwrap_or_else(|place| place);
        (0..end).rev().take(LOOK_BACK as usize).map_while(|position| {
            let (step, before) = (self.history.at(position)?, self.history.before(position)?);
            if let Some(known) = self.differences.borrow().get(&position) {
                return Some((step, known.clone()));
            }
            let found =
                Rc::new(self.history.objects.differences(&before.state, &step.state, &Selection::default()).ok()?);
            self.differences.borrow_mut().insert(position, found.clone());
            Some((step, found))
        })
    }

    /// The steps before `sequence` that changed `path`, newest first, each with what was there before it.
    pub fn changes_of<'a>(&'a self, path: &'a RepoPath, sequence: u64) -> impl Iterator<Item = (&'a Snapshot, Slot)> {
        self.steps_before(sequence).filter_map(|(step, differences)| {
            let position = differences.binary_search_by(|difference| (*difference.path).cmp(path)).ok()?;
            Some((step, differences[position].before))
        })
    }
}
