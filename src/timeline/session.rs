//! A timeline while its lock is held. Only through a [`Session`] is anything added to it.

use std::{collections::BTreeSet, os::unix::fs::FileExt, time::Duration};

use anyhow::{Context, Result};
use bstr::BString;

use super::{
    Kind, Outcome, Recorder, Snapshot, Timeline, heal,
    ledger::Ledger,
    snapshot::{Base, Details, Origin},
};
use crate::{
    base::{
        clock, error, files, host_name,
        lock::{Access, Lock},
        oid::{ObjectKind, Oid},
        paths::Selection,
        random_number, text,
    },
    capture::{Arrival, Dirty, Index, Leeway, Observer, Scanner, Skipped, Unobserved},
    project::{Repository, StoreKind},
    store::{Checker, Mode, ObjectWriter, Objects, Scrutiny, Sink, Slot, State, Version},
};

/// What a recorder remembers of its timeline. It is good for as long as nobody else has written.
#[derive(Default)]
pub(super) struct Known {
    /// Whoever changes the timeline first puts a new random number in the lock file.
    token: u64,
    pub newest: Option<Snapshot>,
    last_sequence: u64,
    pub ledger: Ledger,
}

/// What the reason for a snapshot decides about it.
pub struct Draft {
    pub kind: Kind,
    /// By default, the names of the changed files.
    pub subject: Option<String>,
    /// By default, the newest snapshot.
    pub base: Option<Base>,
    pub details: Details,
}

impl Draft {
    pub fn new(kind: Kind) -> Self {
        Self { kind, subject: None, base: None, details: Details::default() }
    }
}

pub struct Session<'a> {
    recorder: &'a mut Recorder,
    lock: Lock,
    writer: ObjectWriter,
    scanner: Scanner,
    pub(super) known: Known,
    repository: Option<Repository>,
    /// The disk at the last capture. Its tree of ignored entries is filled in only for a snapshot.
    pub(super) state: State,
    /// The index's own tree of files, from which `state` differs if entries were laid over it.
    captured_files: Option<Oid>,
    /// Files that have come into view since the last snapshot, and are older than the look before.
    moved_in: BTreeSet<BString>,
    has_own_token: bool,
    created: bool,
    files_read: usize,
}

impl Recorder {
    /// Runs `work` with the timeline locked, after mending whatever an unclean stop has left.
    pub fn in_session<T>(&mut self, patience: Duration, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let lock = self.timeline.lock(patience)?;
        let store = &self.timeline.store;
        let writer = ObjectWriter::open(
            store,
            self.project.settings().min_free_bytes,
            std::mem::take(&mut self.writer_cache),
            patience,
        )?;
        let token = read_token(&lock);
        // A project's own gc or a new clone can take objects away without a word to us.
        let is_there = |known: &Known| {
            store.kind == StoreKind::Shadow || known.newest.as_ref().is_some_and(|newest| writer.holds(newest.id))
        };
        let known = self.known.take().filter(|known| known.token == token && is_there(known));
        let needs_loading = known.is_none();
        let state = State::empty(store.hash);
        let mut session = Session {
            scanner: self
                .scanner
                .take()
                .unwrap_or_else(|| self.project.scanner(Index::load(&self.timeline.index_file()))),
            known: known.unwrap_or(Known { token, ..Known::default() }),
            repository: self.project.repository(),
            recorder: self,
            lock,
            writer,
            state,
            captured_files: None,
            moved_in: BTreeSet::new(),
            has_own_token: false,
            created: false,
            files_read: 0,
        };
        let result = if needs_loading { session.load() } else { Ok(()) }.and_then(|()| work(&mut session));
        let is_anchored = session.anchor_index();
        let Session { writer, scanner, known, .. } = session;
        self.unsynced.absorb(writer.take_unsynced());
        self.objects.forget_trees();
        let value = result.inspect_err(|error| {
            if error::is_damage(error) {
                heal::raise_doubt(&self.timeline);
            }
        })?;
        writer.flush()?;
        // Without what is known, the next session loads, and so looks up what an unanchored index names.
        (self.scanner, self.known, self.writer_cache) = (Some(scanner), is_anchored.then_some(known), writer.cache());
        Ok(value)
    }
}

impl Timeline {
    /// Takes the lock in order to delete from the timeline, and tells every recorder to read it afresh.
    pub(super) fn lock_for_deleting(&self, patience: Duration) -> Result<Lock> {
        files::create_private_dir(&self.dir)?;
        let lock = self.lock(patience)?;
        renew_token(&lock)?;
        Ok(lock)
    }
}

impl Session<'_> {
    pub fn timeline(&self) -> &Timeline {
        &self.recorder.timeline
    }

    pub(super) fn objects(&self) -> &Objects {
        &self.recorder.objects
    }

    /// Brings the index up to date and stores what is new. Nothing pins it until a commit does.
    pub fn capture(&mut self, dirty: Dirty, observer: &dyn Observer) -> Result<()> {
        // Worktrees that start together would each pack the same files.
        let first_turn =
            || Lock::try_for(&self.timeline().store.own("baseline.lock"), Access::Exclusive, Duration::from_secs(60));
        let _one_baseline_at_a_time = if self.needs_baseline() { first_turn()? } else { None };
        let captured = self.scanner.capture(dirty, &self.writer, observer)?;
        self.writer.flush()?;
        fail::fail_point!("after-objects");
        self.files_read += captured.files_read;
        self.recorder.index_is_saved &= !captured.changed_index;
        self.captured_files = Some(captured.state.files);
        self.state = self.with_committed_stand_ins(captured.state)?;
        self.note_arrivals(&captured.arrivals, captured.previous_look)
    }

    fn note_arrivals(&mut self, arrivals: &[Arrival], previous_look: i64) -> Result<()> {
        let older_than = |time| arrivals.iter().filter(move |it| it.existed_by < time).map(|it| it.path.clone());
        self.moved_in.extend(older_than(previous_look));
        let mut has_news = false;
        for open in &mut self.known.ledger.open {
            older_than(open.began_on_disk).for_each(|path| has_news |= open.moved_in.insert(path));
        }
        if has_news { self.save_ledger() } else { Ok(()) }
    }

    /// The files that have been moved into view since the last snapshot.
    pub fn moved_in(&self) -> &BTreeSet<BString> {
        &self.moved_in
    }

    /// Lets the captures of this session go past the runaway guard.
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

    /// Makes `files` part of the captured state, even those that the rules leave out. `spelling` says how a
    /// path is spelled on the disk.
    pub fn include_files(
        &mut self,
        files: impl Iterator<Item = (BString, Version)>,
        mut spelling: impl FnMut(&BString) -> Option<BString>,
    ) -> Result<()> {
        let mut left_out = Vec::new();
        for (path, version) in files {
            if self.objects().slot(&self.state, &path)? == Slot::Absent {
                left_out.push((spelling(&path).unwrap_or(path), version));
            }
        }
        self.state = self.objects().with_files(self.state, &left_out, &self.writer)?;
        Ok(())
    }

    /// Stores content that is on no disk yet.
    pub fn store_blob(&self, content: &[u8]) -> Result<Oid> {
        self.writer.put(ObjectKind::Blob, content)
    }

    /// Every entry that the last capture left out.
    pub fn all_skipped(&mut self) -> Vec<Skipped> {
        self.scanner.index.all_skipped()
    }

    pub fn commit_if_changed(&mut self, draft: Draft) -> Result<()> {
        if self.needs_baseline() || self.newest_base()?.state.differs_from(&self.state) {
            self.commit(draft)?;
        }
        Ok(())
    }

    /// Records the captured state as a snapshot. It survives a killed process from here on.
    pub fn commit(&mut self, draft: Draft) -> Result<Snapshot> {
        if self.known.newest.is_none() && !self.needs_baseline() {
            // Nothing has pinned the index's objects so far, so git's gc may have taken some.
            self.scanner.index.forget_missing(|id| self.writer.holds(id));
            self.capture(Dirty::default(), &Unobserved)?;
        }
        self.announce_change()?;
        let state = self.complete_state()?;
        let kind = if self.needs_baseline() { Kind::Baseline } else { draft.kind };
        let base = draft.base.map_or_else(|| self.newest_base(), Ok)?;
        let checkout = self.repository.as_ref().map(Repository::head);
        let mut snapshot = Snapshot {
            sequence: self.known.last_sequence + 1,
            subject: draft.subject.map_or_else(|| self.describe(kind, &base), Ok)?,
            previous: self.known.newest.as_ref().map(|newest| newest.sequence),
            left_tip: self
                .known
                .newest
                .as_ref()
                .and_then(|newest| newest.tip_if_left(self.repository.as_ref()?, checkout.as_ref()?)),
            checkout,
            origin: Origin {
                timeline: self.timeline().id.clone(),
                project: self.recorder.project.root.clone(),
                host: host_name(),
            },
            details: draft.details,
            ..Snapshot::new(kind, clock::now(), state, base)
        };
        // A call knows better what is older than itself.
        let moved_in = std::mem::take(&mut self.moved_in);
        snapshot.details.moved_in.extend(moved_in.into_iter().filter(|_| kind != Kind::Tool));
        if kind == Kind::Baseline {
            snapshot.details = Details {
                has_message: snapshot.details.has_message,
                totals: Some(self.scanner.index.totals()),
                ..Details::default()
            };
        }
        let first_parent = snapshot.head().filter(|_| self.timeline().store.kind == StoreKind::Repo);
        snapshot.write(&self.writer, first_parent, self.captured_files.filter(|files| *files != state.files))?;
        self.writer.pin(&self.timeline().ref_name(kind, snapshot.sequence), snapshot.id)?;

        self.scanner.index.anchor = Some(snapshot.id);
        (self.known.newest, self.known.last_sequence) = (Some(snapshot.clone()), snapshot.sequence);
        (self.created, self.recorder.index_is_saved) = (true, false);
        self.recorder.recorded.push(snapshot.clone());
        Ok(snapshot)
    }

    /// Gets every snapshot so far onto the disk before going on.
    pub fn sync(&mut self) -> Result<()> {
        self.recorder.unsynced.absorb(self.writer.take_unsynced());
        self.recorder.unsynced.sync()
    }

    pub(super) fn outcome(&self) -> Outcome {
        Outcome {
            created: self.created,
            newest: self.known.newest.as_ref().map(|newest| newest.id),
            files_read: self.files_read,
        }
    }

    pub(super) fn needs_baseline(&self) -> bool {
        self.known.newest.is_none() && self.timeline().store.kind == StoreKind::Shadow
    }

    /// The newest snapshot's state. Before the first one, the `repo` store starts from `HEAD`.
    pub(super) fn newest_base(&self) -> Result<Base> {
        let state = match &self.known.newest {
            Some(newest) => return Ok(newest.as_base()),
            None if self.needs_baseline() => State::empty(self.objects().hash),
            None => State { files: self.committed_tree()?, ..self.state },
        };
        Ok(Base { state, sequence: None })
    }

    /// Writes the ledger in place, which is quicker than a rename. A torn one only makes calls approximate.
    pub(super) fn save_ledger(&mut self) -> Result<()> {
        self.announce_change()?;
        let path = self.timeline().ledger_file();
        let written = files::open_private(&path)?.write_all_at(&serde_json::to_vec(&self.known.ledger)?, 0);
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Makes the index name a snapshot that pins its objects, or none, and says which it is.
    fn anchor_index(&mut self) -> bool {
        let (index, state) = (&mut self.scanner.index, &self.state);
        if self.captured_files.is_none() {
            return index.anchor.is_some();
        }
        let anchor = self.known.newest.as_ref().filter(|newest| !newest.state.differs_from(state));
        let has_own_ignored =
            anchor.is_some_and(|it| !state.ignored.is_empty_tree() && state.ignored != it.state.ignored);
        if index.anchor != anchor.map(|newest| newest.id) || has_own_ignored {
            index.anchor = anchor.map(|newest| newest.id);
            index.forget_ignored_trees();
            self.recorder.index_is_saved = false;
        }
        index.anchor.is_some()
    }

    fn announce_change(&mut self) -> Result<()> {
        if !self.has_own_token {
            self.known.token = renew_token(&self.lock)?;
            self.has_own_token = true;
        }
        Ok(())
    }

    /// Reads the timeline from the store, and makes sure of everything that will be built upon.
    fn load(&mut self) -> Result<()> {
        let timeline = self.timeline().clone();
        let mut is_in_doubt = heal::take_doubt(&timeline);
        is_in_doubt |= timeline.store.mend_packs(if is_in_doubt { Scrutiny::Thorough } else { Scrutiny::Glance })?;
        if is_in_doubt {
            timeline.store.remove_truncated_files()?;
            self.writer.forget_packs();
        }
        self.recorder.objects = timeline.store.objects();
        let mut audit = heal::audit(&timeline, &self.writer)?;
        if audit.found_damage || is_in_doubt {
            self.announce_change()?;
            // The files are often still on disk, and storing them again mends the snapshots too.
            self.scanner.index.forget_missing(|id| self.writer.holds(id));
            if self.recorder.project.root.is_dir() {
                self.capture(Dirty::everything(), &Unobserved)?;
                self.complete_state()?;
            }
            audit = heal::salvage_unsynced(&timeline, &self.writer)?;
            self.scanner.index.anchor = None;
        }
        if let Some(newest) = audit.newest.as_mut().filter(|_| is_in_doubt) {
            // What is still damaged is left for `verify`. The next snapshot starts from the rest.
            newest.state = Checker::new(self.objects(), &self.writer).sound_part(&newest.state)?;
            self.writer.flush()?;
        }
        self.known.last_sequence = audit.last_sequence;
        self.known.ledger = timeline.ledger();
        self.known.ledger.reconcile(if is_in_doubt { &[] } else { &audit.pins }, audit.newest.as_ref());
        self.known.newest = audit.newest;
        let is_anchored = audit.pins.iter().rev().any(|pin| Some(pin.id) == self.scanner.index.anchor);
        if !is_anchored && (self.known.newest.is_some() || self.needs_baseline()) {
            self.scanner.index.forget_missing(|id| self.writer.holds(id));
        }
        Ok(())
    }

    fn describe(&self, kind: Kind, base: &Base) -> Result<String> {
        if kind == Kind::Baseline {
            return Ok("Baseline".to_owned());
        }
        let differences = self.objects().differences(&base.state, &self.state, &Selection::default())?;
        Ok(text::first_and_more(differences.iter().map(|difference| &difference.path)).unwrap_or_default())
    }

    fn committed_tree(&self) -> Result<Oid> {
        match self.repository.as_ref().and_then(|repository| repository.head().commit) {
            Some(commit) => Ok(self.objects().commit(commit)?.tree),
            None => Ok(Oid::empty_tree(self.objects().hash)),
        }
    }

    /// In the `repo` store a skipped file keeps `HEAD`'s entry, so that git does not show it as deleted.
    fn with_committed_stand_ins(&mut self, state: State) -> Result<State> {
        if self.timeline().store.kind == StoreKind::Shadow || state.marks.is_empty_tree() {
            return Ok(state);
        }
        let committed = self.committed_tree()?;
        let mut stand_ins = Vec::new();
        for skipped in self.scanner.index.marked_skipped() {
            if let Some((mode, id)) =
                self.objects().entry(committed, &skipped.path)?.filter(|(mode, _)| *mode != Mode::Commit)
            {
                stand_ins.push((skipped.path, mode, id));
            }
        }
        let state = self.objects().graft(state, &stand_ins, &self.writer)?;
        self.writer.flush()?;
        Ok(state)
    }
}

fn read_token(lock: &Lock) -> u64 {
    let mut bytes = [0; 8];
    lock.file().read_exact_at(&mut bytes, 0).map_or(0, |()| u64::from_le_bytes(bytes))
}

fn renew_token(lock: &Lock) -> Result<u64> {
    let token = random_number()?;
    lock.file().write_all_at(&token.to_le_bytes(), 0).context("cannot write to the store")?;
    Ok(token)
}
