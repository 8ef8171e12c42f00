//! What a step is judged against, besides its own two states: git, the settings, and the steps before it.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::Result;
use jiff::SignedDuration;

use super::{item::LostItem, rule::How};
use crate::{
    engine::history::{Contents, History, MAX_READ_BYTES},
    model::{
        Base, Change, Content, GitPlace, Location, Oid, RepoPath, Selection, SessionId, Snapshot, TurnId, Version,
    },
    platform::base::{clock, error::IfPresent, files},
    scan::{capture::Classes, rescue::repository_of},
    storage::{
        git::{Committed, Repository},
        timeline::{About, OpenCall, Timeline},
    },
};

/// How many steps before the first to be judged can be looked back at.
const LOOK_BACK: u64 = 400;
/// A call that has been open for longer may be that of an agent which died.
const OPEN_CALL_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

pub struct LossContext {
    timeline: Timeline,
    about: About,

    /// Read before any history, so that a call which ends meanwhile is found in one of the two.
    open_calls: Vec<OpenCall>,
    /// The project's repository and those nested in it, by the project path of their tops.
    repositories: RefCell<BTreeMap<Location, Option<Rc<Committed>>>>,
    /// Those that items of git belong in, by their recorded git directories.
    homes: RefCell<BTreeMap<Location, Option<Rc<Committed>>>>,
    classes: OnceCell<Classes>,
}

/// A file, as the innermost repository around it knows it.
pub struct InGit<'a> {
    pub git: Rc<Committed>,
    pub path: &'a RepoPath,
    pub is_nested: bool,
}

/// The steps up to one that is being judged. They are read only if they are needed.
pub struct Earlier<'a> {
    pub context: &'a LossContext,
    first: u64,
    history: OnceCell<History>,
    changes: RefCell<HashMap<usize, Rc<Vec<Change>>>>,
}

/// The agent's call that a change was made by.
pub struct Doer {
    pub turn: (SessionId, TurnOrCall),
    pub discards_with_git: bool,
}

/// Where an agent tells of no turns, each call stands alone, and is known by where it began.
#[derive(PartialEq, Eq)]
pub enum TurnOrCall {
    Turn(TurnId),
    Call(Option<u64>),
}

impl LossContext {
    pub fn of(timeline: &Timeline) -> Self {
        let mut open_calls = Vec::from(timeline.ledger().open);
        open_calls.retain(|open| !open.superseded && clock::now().duration_since(open.began) < OPEN_CALL_LIFETIME);
        Self {
            timeline: timeline.clone(),
            about: timeline.about().unwrap_or_default(),

            open_calls,
            repositories: RefCell::default(),
            homes: RefCell::default(),
            classes: OnceCell::new(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.about.project
    }

    /// `None` for another machine's timeline, of whose disk nothing is known.
    pub fn on_disk(&self, at: &Location) -> Option<PathBuf> {
        at.on_disk(self.root()).ok().filter(|_| self.about.fetched.is_none())
    }

    /// Whether nothing is at `at`, for certain.
    pub fn is_missing(&self, at: &Location) -> bool {
        self.on_disk(at).is_some_and(|path| matches!(path.symlink_metadata().if_present(), Ok(None)))
    }

    pub fn is_on_disk(&self, at: &Location) -> bool {
        self.on_disk(at).is_some() && !self.is_missing(at)
    }

    /// Whether `at` is one of git's own files, in a repository that is still there.
    pub fn is_in_live_repository(&self, at: &Location) -> bool {
        at.parents().find(|dir| dir.name() == ".git").is_some_and(|dir| !self.is_missing(&dir))
    }

    /// Whether `item` is there again in a place where no step would have seen that, such as outside the project.
    pub fn has_back_unseen(&self, item: &LostItem, history: &History) -> bool {
        let contents = &history.contents;
        let is_in_unfollowed_folder = || {
            let is_seen_on_demand = |step: &Snapshot| contents.is_seen_on_demand(&step.state, &item.at);
            let is_saved = !item.content.is_captured() && item.content.git_item().is_none();
            is_saved && history.newest_first().next().is_some_and(|(_, step)| is_seen_on_demand(step))
        };
        let is_there = |version| self.on_disk(&item.at).is_some_and(|path| contents.is_on_disk(version, &path));
        // A database may have changed in its log alone.
        let is_whole = item
            .replacement
            .zip(item.content.file())
            .is_none_or(|(new, old)| item.how == How::Mode || new.id() != old.id());
        (item.at.is_outside() || is_in_unfollowed_folder())
            && is_whole
            && item.content.file().map_or_else(|| self.is_on_disk(&item.at), is_there)
    }

    /// Whether `commit` has `version` at `at`.
    pub fn is_in_commit(&self, at: &Location, version: Version, commit: Oid, contents: &Contents) -> bool {
        let Some(InGit { git, path, .. }) = at.in_project().and_then(|path| self.in_git(path)) else { return false };
        let is_converted =
            |blob| contents.read(version).and_then(|bytes| git.ids_of(&bytes)).is_ok_and(|ids| ids.contains(blob));
        git.blob_at(commit, path).is_some_and(|blob| Some(blob) == version.git_blob() || is_converted(blob))
    }

    pub fn read_from_commit(&self, at: &Location, commit: Oid) -> Option<Vec<u8>> {
        let InGit { git, path, .. } = self.in_git(at.in_project()?)?;
        git.content(git.blob_at(commit, path)?)
    }

    pub fn read_from_disk(&self, at: &Location) -> Option<Vec<u8>> {
        files::read_limited(&self.on_disk(at)?, MAX_READ_BYTES).ok()
    }

    /// Whether `path` was a worktree inside the project, which has a timeline of its own.
    pub fn has_own_timeline(&self, path: &RepoPath) -> bool {
        path.on_disk(self.root()).is_ok_and(|root| self.siblings().any(|about| about.project == root))
    }

    pub fn classes(&self) -> &Classes {
        self.classes.get_or_init(|| Classes::new(self.root(), &self.timeline.settings(&self.about)))
    }

    pub fn in_git<'a>(&self, path: &'a RepoPath) -> Option<InGit<'a>> {
        let mut repositories = self.repositories.borrow_mut();
        path.parents().rev().chain([RepoPath::root()]).find_map(|top| {
            let open = || self.repository_at(top).map(Committed::open).map(Rc::new);
            let git = repositories.entry(top.into()).or_insert_with(open).clone()?;
            Some(InGit { git, path: path.below(top), is_nested: !top.is_root() })
        })
    }

    /// The repository that is at `place` now.
    pub fn git_at(&self, place: &GitPlace) -> Option<Rc<Committed>> {
        let open = || repository_of(place, self.root()).map(Committed::open).map(Rc::new);
        self.homes.borrow_mut().entry(place.git_dir.clone()).or_insert_with(open).clone()
    }

    /// As [`Self::in_git`], for a file outside the project.
    pub fn in_git_outside<'a>(&self, at: &'a Location) -> Option<InGit<'a>> {
        let mut repositories = self.repositories.borrow_mut();
        at.parents().rev().find_map(|top| {
            let open = || Repository::at(&self.on_disk(&top)?).map(Committed::open).map(Rc::new);
            let git = repositories.entry(top.clone()).or_insert_with(open).clone()?;
            Some(InGit { git, path: at.below(&top)?, is_nested: true })
        })
    }

    /// That of a worktree which has been removed is found through one that is left.
    fn repository_at(&self, top: &RepoPath) -> Option<Repository> {
        let folder = top.on_disk(self.root()).ok()?;
        if let Some(found) = Repository::at(&folder) {
            return Some(found);
        }
        if !top.is_root() {
            // Git keeps the repository of a submodule whose folder it has emptied.
            return Repository::at(self.root())?.submodule(top).filter(|_| files::children(&folder).is_empty());
        }
        let of_sibling = self.siblings().filter(About::exists).find_map(|about| Repository::at(&about.project));
        let as_recorded = || Repository::in_git_dir(&self.about.shared_git_dir.as_ref()?.0);
        of_sibling.or_else(as_recorded).or_else(|| self.timeline.store.host_repository())
    }

    fn siblings(&self) -> impl Iterator<Item = About> {
        Timeline::all_in(&self.timeline.store).unwrap_or_default().into_iter().filter_map(|timeline| timeline.about())
    }
}

impl<'a> Earlier<'a> {
    pub fn than(sequence: u64, context: &'a LossContext) -> Self {
        Self {
            context,
            first: sequence.saturating_sub(LOOK_BACK),
            history: OnceCell::new(),
            changes: RefCell::default(),
        }
    }

    pub fn history(&self) -> Result<&History> {
        if let Some(history) = self.history.get() {
            return Ok(history);
        }
        let history = History::since(&self.context.timeline, self.first)?;
        Ok(self.history.get_or_init(|| history))
    }

    /// The steps before `sequence` with what each changed, newest first, for as long as none is missing.
    pub fn steps_before(&self, sequence: u64) -> Result<impl Iterator<Item = (&Snapshot, Rc<Vec<Change>>)>> {
        let history = self.history()?;
        let end = history.position_from(sequence);
        Ok((0..end).rev().take(LOOK_BACK as usize).map_while(|position| {
            let step = history.before(position).and(history.at(position))?;
            if let Some(known) = self.changes.borrow().get(&position) {
                return Some((step, known.clone()));
            }
            let found = Rc::new(
                history.contents.changes(&history.state_before(position)?, &step.state, &Selection::default()).ok()?,
            );
            self.changes.borrow_mut().insert(position, found.clone());
            Some((step, found))
        }))
    }

    /// The steps before `sequence` that changed the file at `at`, newest first, each with what was there before it.
    pub fn changes_of(&self, at: &Location, sequence: u64) -> Result<impl Iterator<Item = (&Snapshot, Content)>> {
        Ok(self.steps_before(sequence)?.filter_map(move |(step, changes)| {
            let position = changes.binary_search_by(|change| change.at.cmp(at)).ok()?;
            Some((step, changes[position].before.clone()))
        }))
    }

    /// The call that changed the file at `at` in `step`, if it is certain that one did.
    pub fn doer(&self, step: &Snapshot, at: &Location) -> Result<Option<Doer>> {
        let history = self.history()?;
        let position = history.position_of(step.sequence).filter(|_| !step.is_pending());
        if let Some(ended) = position.and_then(|position| history.maker_of(position, at)) {
            return Ok(ended.call().filter(|call| !call.is_approximate).map(|call| Doer {
                turn: (call.author.session.clone(), TurnOrCall::of(&call.author.turn, ended.base)),
                discards_with_git: call.discards_with_git,
            }));
        }
        let was_running = |open: &&OpenCall| {
            let is_unclaimed = step.is_unclaimed() || step.is_pending();
            is_unclaimed && open.base.sequence < Some(step.sequence) && open.may_have_changed(at, self.context.root())
        };
        Ok(self.context.open_calls.iter().rfind(was_running).map(|open| Doer {
            turn: (open.actor.session.clone(), TurnOrCall::of(&open.turn, open.base)),
            discards_with_git: open.call.discards_with_git,
        }))
    }
}

impl TurnOrCall {
    fn of(turn: &Option<TurnId>, base: Base) -> Self {
        turn.clone().map_or(Self::Call(base.sequence), Self::Turn)
    }
}
