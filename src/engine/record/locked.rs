//! A timeline while its lock is held. Only through a [`LockedTimeline`] is anything added to it.
//!
//! The scratch index names objects without looking them up, and a prune may delete any that no ref pins.
//! Three things keep that safe:
//!
//! 1. The index's *anchor* is a commit that pins all that it names, or there is none.
//! 2. Whoever deletes a snapshot renews the lock's token, so the next holder loads the [`Tip`] afresh.
//! 3. Loading has the index look up its objects, unless its anchor is still there. An index that is left
//!    without an anchor is carried on without a tip, so that it comes to that too.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::{backlog::Backlog, head, head_start::head_start, tip::Tip};
use crate::{
    engine::history::Contents,
    model::{
        Base, Cause, Change, Danger, Location, ObjectKind, Oid, Origin, RepoPath, RepoPathBuf, Selection, Snapshot,
        State, StepNotes, Version,
    },
    platform::{
        base::{
            clock, fail,
            lock::{Access, Lock},
            text,
        },
        sys::process,
    },
    scan::{
        capture::{Dirty, Index, Leeway, Observer, Scanner, Skipped},
        project::Project,
        rescue::{Recorded, RescueRecorder},
    },
    storage::{
        databases::Image,
        git::Repository,
        objects::Sink,
        saved::Urgency,
        store::{ObjectWriter, WriterCache},
        timeline::{
            Timeline, TimelineLock,
            commit::{self, AlsoPinned},
        },
    },
};

/// Worktrees that start together would each pack the same files, so they take turns for this long.
const BASELINE_TIMEOUT: Duration = Duration::from_secs(60);

/// What the reason for a snapshot decides about it.
pub struct Draft {
    pub cause: Cause,
    /// By default, the names of the changed files.
    pub subject: Option<String>,
    /// By default, the newest snapshot.
    pub base: Option<Base>,
    /// By default, the files that have been moved into view since the newest snapshot.
    pub moved_in: Option<BTreeSet<RepoPathBuf>>,
    pub concurrent: BTreeSet<Location>,
}

impl Draft {
    pub fn new(cause: Cause) -> Self {
        Self { cause, subject: None, base: None, moved_in: None, concurrent: BTreeSet::new() }
    }
}

/// The answer to a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub created: bool,
    /// The newest snapshot. The `repo` store has none until the tree first differs from `HEAD`.
    pub newest: Option<Oid>,
    pub files_read: usize,
    /// The call that has ended is worth judging. That is worked out only for a hook that tells.
    pub may_have_discarded: bool,
}

/// What one holder of the lock hands to the next in the same process. After a failure there is nothing.
#[derive(Default)]
pub(super) struct Carried {
    pub scanner: Option<Scanner>,
    pub tip: Option<Tip>,
    pub contents: Option<Contents>,
    pub writer_cache: WriterCache,
}

pub struct LockedTimeline<'a> {
    pub(super) project: &'a Project,
    pub timeline: &'a Timeline,
    backlog: &'a mut Backlog,
    pub(super) rescue: &'a mut RescueRecorder,
    pub(super) own_call: OwnCall,
    pub(super) repository: Option<Repository>,
    pub(super) contents: Contents,
    writer: ObjectWriter,
    pub(super) scanner: Scanner,
    pub(super) tip: Tip,
    /// The disk at the last capture. Its tree of ignored entries is filled in only for a snapshot.
    pub(super) state: State,
    /// The index's own tree of files, from which `state` differs if entries were laid over it.
    captured_files: Option<Oid>,
    /// Files that have come into view since the last snapshot, and are older than the look before.
    moved_in: BTreeSet<RepoPathBuf>,
    has_renewed_token: bool,
    outcome: Outcome,
    lock: TimelineLock,
}

/// What a restore has said of itself.
#[derive(Default)]
pub(super) struct OwnCall {
    pub dangers: Vec<Danger>,
    pub written: HashMap<Location, Version>,
}

impl<'a> LockedTimeline<'a> {
    /// Mends whatever an unclean stop has left.
    pub(super) fn open(
        project: &'a Project,
        timeline: &'a Timeline,
        backlog: &'a mut Backlog,
        rescue: &'a mut RescueRecorder,
        (lock, mut writer): (TimelineLock, ObjectWriter),
        carried: Carried,
    ) -> Result<Self> {
        let mut scanner = match carried.scanner {
            Some(scanner) => scanner,
            None => project.scanner(Index::default()).with_index_at(&timeline.index_file())?,
        };
        scanner.secrets.refresh(timeline);
        let (tip, contents) = match carried.tip.filter(|tip| tip.is_current(&lock, &writer)) {
            Some(tip) => (tip, carried.contents),
            None => (Tip::load(project, timeline, &lock, &mut writer, &mut scanner.index)?, None),
        };
        Ok(Self {
            project,
            timeline,
            rescue,
            own_call: OwnCall::default(),
            backlog,
            repository: project.repository(),
            contents: contents.unwrap_or_else(|| Contents::of_latest(&timeline.store)),
            writer,
            scanner,
            tip,
            state: State::empty(timeline.store.hash),
            captured_files: None,
            moved_in: BTreeSet::new(),
            has_renewed_token: false,
            outcome: Outcome::default(),
            lock,
        })
    }

    /// Brings the index up to date and stores what is new. Nothing pins it until a commit does.
    pub fn capture(&mut self, dirty: Dirty, observer: &dyn Observer) -> Result<()> {
        let take_turn =
            || Lock::try_for(&self.timeline.store.own("baseline.lock"), Access::Exclusive, BASELINE_TIMEOUT);
        let _one_baseline_at_a_time = if self.needs_baseline() { take_turn()? } else { None };
        if let Some(repository) = self.repository.as_ref().filter(|_| self.scanner.index.is_blank()) {
            head_start(repository, &self.writer)?;
        }
        self.rescue.note_secrets_before_capture(&mut self.scanner);
        let captured = self.scanner.capture(dirty, &self.writer, observer)?;
        self.writer.flush()?;
        fail::point("after-objects");
        debug!(files_read = captured.files_read, "captured");
        self.outcome.files_read += captured.files_read;
        self.adopt(captured.state)?;
        let has_changed_files = self.newest_base()?.state.differs_from(&self.state);
        let scanned = self.scan_precious(&captured.dirty, observer, has_changed_files)?;
        self.scanner.secrets.save(self.timeline)?;
        let mut arrivals = scanned.arrivals;
        arrivals.extend(captured.arrivals.into_iter().map(|arrival| (arrival.path, arrival.existed_by)));
        self.note_arrivals(&arrivals, captured.previous_look)?;
        if scanned.found_new_hard_link && !captured.dirty.is_everything() {
            self.capture(Dirty::everything(), observer)?;
        }
        Ok(())
    }

    /// Takes `captured` for the state of the disk.
    fn adopt(&mut self, captured: State) -> Result<()> {
        self.captured_files = Some(captured.files);
        let (index, repository) = (&mut self.scanner.index, self.repository.as_ref());
        self.state = head::with_stand_ins(captured, index, repository, &self.contents.objects, &self.writer)?;
        Ok(())
    }

    /// Has the last capture take these for the contents of some of its files.
    pub(super) fn substitute(&mut self, files: &[(RepoPathBuf, Image)]) -> Result<()> {
        let captured = self.scanner.substitute(files, &self.writer)?;
        self.writer.flush()?;
        self.adopt(captured)
    }

    fn note_arrivals(&mut self, arrivals: &[(RepoPathBuf, i64)], previous_look: i64) -> Result<()> {
        let older_than =
            |time| arrivals.iter().filter(move |(_, existed_by)| *existed_by < time).map(|(path, _)| path.clone());
        self.moved_in.extend(older_than(previous_look));
        let mut has_news = false;
        for open in &mut self.tip.ledger.open {
            older_than(open.began_on_disk).for_each(|path| has_news |= open.moved_in.insert(path));
        }
        if has_news { self.save_ledger() } else { Ok(()) }
    }

    /// The files that have been moved into view since the last snapshot.
    pub fn moved_in(&self) -> &BTreeSet<RepoPathBuf> {
        &self.moved_in
    }

    /// Looks for the project's repository again, which a restore may have brought back.
    pub fn find_repository(&mut self) {
        self.repository = self.project.repository();
    }

    /// Lets captures go past the runaway guard, for as long as this recorder lives.
    pub fn allow(&mut self, leeway: Leeway) {
        self.scanner.leeway = leeway;
    }

    /// The whole of the last capture.
    pub fn complete_state(&mut self) -> Result<State> {
        self.state = self.scanner.write_ignored(self.state, &self.writer)?;
        self.writer.flush()?;
        Ok(self.state)
    }

    /// The last capture as a base. Unlike the newest snapshot, it knows of ignored files that came since.
    pub fn captured_base(&mut self) -> Result<Base> {
        Ok(Base { state: self.complete_state()?, ..self.newest_base()? })
    }

    /// Makes the `files` that a restore has written part of the captured state, where neither store has seen them.
    /// `spelling` says how a path is spelled on the disk.
    pub fn include_files<'f>(
        &mut self,
        files: impl Iterator<Item = (&'f RepoPath, Version)>,
        source: &Contents,
        mut spelling: impl FnMut(&RepoPath) -> Option<RepoPathBuf>,
    ) -> Result<()> {
        let mut left_out = Vec::new();
        for (path, version) in files {
            let Some(version) = version.captured() else { continue };
            if self.contents.at(&self.state, &path.into())?.is_absent() {
                if !self.writer.holds(version.blob) {
                    self.writer.put(ObjectKind::Blob, &source.objects.blob(version.blob)?)?;
                }
                left_out.push((spelling(path).unwrap_or_else(|| path.to_owned()), version));
            }
        }
        self.state = self.contents.objects.with_files(self.state, &left_out, &self.writer)?;
        Ok(())
    }

    /// Every entry that the last capture left out.
    pub fn all_skipped(&mut self) -> Vec<Skipped> {
        self.scanner.index.all_skipped()
    }

    pub fn commit_if_changed(&mut self, draft: Draft) -> Result<()> {
        if self.needs_baseline() || self.is_due() || self.newest_base()?.state.differs_from(&self.state) {
            self.commit(draft)?;
        }
        // An index that lags behind a watcher's shows arrivals that are recorded. They are not the next step's.
        self.moved_in.clear();
        Ok(())
    }

    /// Records the captured state as a snapshot. It survives a killed process from here on.
    pub fn commit(&mut self, draft: Draft) -> Result<Snapshot> {
        self.announce_change()?;
        let mut snapshot = self.compose(draft)?;
        let also_pinned = AlsoPinned {
            first_parent: snapshot.head().filter(|_| self.timeline.store.builds_on_head()),
            tree: self.captured_files.filter(|files| *files != snapshot.state.files),
        };
        commit::write(&mut snapshot, &self.writer, also_pinned)?;
        self.writer.pin(&self.timeline.ref_name(snapshot.kind(), snapshot.sequence), snapshot.id)?;
        debug!(id = %snapshot.id.short(), kind = %snapshot.kind(), "recorded");

        self.scanner.index.anchor = Some(snapshot.id);
        self.scanner.has_unsaved_changes = true;
        self.tip.newest = Some(snapshot.clone());
        self.tip.last_sequence = snapshot.sequence;
        self.rescue.advance_to(self.end());
        self.outcome.created = true;
        self.backlog.snapshots.push(snapshot.clone());
        Ok(snapshot)
    }

    /// The next snapshot, not yet written. Whatever its cause, the first of a shadow store is its baseline.
    fn compose(&mut self, mut draft: Draft) -> Result<Snapshot> {
        let state = self.complete_state()?;
        if self.needs_baseline() {
            let has_message = draft.cause == Cause::Manual { has_message: true };
            draft.cause = Cause::Baseline { has_message, totals: Some(self.scanner.index.totals()) };
            draft.subject.get_or_insert_with(|| "Baseline".to_owned());
        }
        let base = draft.base.map_or_else(|| self.newest_base(), Ok)?;
        let since_last_snapshot = std::mem::take(&mut self.moved_in);
        let moved_in =
            if self.needs_baseline() { BTreeSet::new() } else { draft.moved_in.unwrap_or(since_last_snapshot) };
        let Recorded { notes, urgency, .. } = self.recorded();
        let is_quiet = draft.cause == Cause::Idle && urgency != Urgency::Notable && !base.state.differs_from(&state);
        let checkout = self.repository.as_ref().map(Repository::head);
        let newest = self.tip.newest.as_ref();
        let left_tip = || self.repository.as_ref()?.tip_if_left(newest?.checkout.as_ref()?, checkout.as_ref()?);
        Ok(Snapshot {
            sequence: self.tip.last_sequence + 1,
            subject: draft.subject.map_or_else(|| self.name_changes_since(&base), Ok)?,
            moved_in,
            concurrent: draft.concurrent,
            notes,
            is_quiet,
            is_during_call: self.tip.ledger.open.iter().any(|open| open.is_alive()),
            previous: newest.map(|newest| newest.sequence),
            left_tip: left_tip(),
            checkout,
            origin: Origin {
                timeline: self.timeline.id,
                project: self.project.root.clone(),
                host: process::host_name(),
            },
            ..Snapshot::new(draft.cause, clock::now(), state, base)
        })
    }

    fn name_changes_since(&self, base: &Base) -> Result<String> {
        let mut changes = self.changes_in(base, &Selection::with_incidental())?;
        changes.retain(Change::is_of_file);
        if !changes.iter().all(Change::is_incidental_write) {
            changes.retain(|change| !change.is_incidental_write());
        }
        let mut names = Vec::from_iter(changes.into_iter().map(|change| change.at));
        if names.is_empty() {
            let notes = self.recorded().notes.and_then(|notes| self.contents.saved.value::<StepNotes>(notes).ok());
            names.extend(notes.into_iter().flat_map(|notes| notes.dropped).map(|item| item.location()));
        }
        let nothing = if base.state == self.state { "Saved for a call" } else { "" };
        Ok(text::first_and_more(names.iter()).unwrap_or_else(|| nothing.to_owned()))
    }

    /// How the last capture differs from `base`. A damaged record must not cost a snapshot.
    pub(super) fn changes_since(&self, base: &Base) -> Result<Vec<Change>> {
        self.changes_in(base, &Selection::default())
    }

    fn changes_in(&self, base: &Base, selection: &Selection) -> Result<Vec<Change>> {
        let from = |base: State| self.contents.changes(&base, &self.state, selection);
        from(base.state).or_else(|_| from(State { record: None, ..base.state }))
    }

    /// Gets every snapshot so far onto the disk before going on.
    pub fn sync(&mut self) -> Result<()> {
        self.hand_over_unsynced();
        self.backlog.unsynced.sync()
    }

    pub(super) fn hand_over_unsynced(&mut self) {
        self.backlog.unsynced.absorb(self.writer.take_unsynced());
    }

    pub(super) fn outcome(&self) -> Outcome {
        Outcome { newest: self.tip.newest.as_ref().map(|newest| newest.id), ..self.outcome }
    }

    pub(super) fn needs_baseline(&self) -> bool {
        self.tip.newest.is_none() && !self.timeline.store.builds_on_head()
    }

    /// The newest snapshot's state. Before the first one, the `repo` store starts from `HEAD`.
    pub(super) fn newest_base(&self) -> Result<Base> {
        let record = self.recorded().base;
        Ok(match &self.tip.newest {
            Some(newest) => Base { state: State { record, ..newest.state }, ..newest.as_base() },
            None if self.needs_baseline() => Base { state: State::empty(self.contents.objects.hash), sequence: None },
            None => {
                let files = head::tree(self.repository.as_ref(), &self.contents.objects)?;
                Base { state: State { files, record, ..self.state }, sequence: None }
            }
        })
    }

    pub(super) fn save_ledger(&mut self) -> Result<()> {
        self.announce_change()?;
        self.timeline.save_ledger(&self.tip.ledger)
    }

    fn announce_change(&mut self) -> Result<()> {
        if !self.has_renewed_token {
            self.tip.token = self.lock.renew_token()?;
            self.has_renewed_token = true;
        }
        Ok(())
    }

    /// Lets go of the lock.
    pub(super) fn close(mut self) -> Result<Carried> {
        if self.captured_files.is_some() {
            self.anchor_index();
        }
        self.writer.flush()?;
        self.contents.objects.forget_trees();
        Ok(Carried {
            tip: self.scanner.index.anchor.is_some().then_some(self.tip),
            scanner: Some(self.scanner),
            contents: Some(self.contents),
            writer_cache: self.writer.cache(),
        })
    }

    /// Makes the index name a commit that pins its objects, or none.
    fn anchor_index(&mut self) {
        let (index, state) = (&mut self.scanner.index, &self.state);
        let (anchor, pinned) = match &self.tip.newest {
            Some(newest) => ((!newest.state.differs_from(state)).then_some(newest.id), newest.state),
            None => {
                let head = self.repository.as_ref().and_then(|repository| repository.head().commit);
                let has_the_files =
                    |head: &Oid| self.contents.objects.commit(*head).is_ok_and(|it| it.tree == state.files);
                index.forget_marked_trees();
                index.forget_ignored_trees();
                (head.filter(has_the_files), *state)
            }
        };
        let has_own_ignored = !state.ignored.is_empty_tree() && state.ignored != pinned.ignored;
        if index.anchor != anchor || has_own_ignored {
            index.anchor = anchor;
            index.forget_ignored_trees();
            self.scanner.has_unsaved_changes = true;
        }
    }
}
