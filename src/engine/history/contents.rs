//! Reading what a state has at each place. This is where the two stores become one: nothing above asks which of
//! them has a version's bytes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::{
    model::{
        Change, Content, ContentId, GitState, Layer, Location, Mode, RecordId, RepoPathBuf, Selection, Snapshot, State,
        StepNotes, Version, database,
    },
    storage::{
        objects::Objects,
        saved::{ChunkStore, Entry, SavedReader, Unkept, WrittenOff},
        store::Store,
    },
};

pub struct Contents {
    pub objects: Objects,
    pub saved: SavedReader,
    pub(super) store: Store,
    /// The files that a person has named, and that are shown even if they are sealed as a precaution.
    pub revealed: Vec<Location>,
}

impl Contents {
    pub fn of(store: &Store) -> Self {
        Self {
            objects: store.objects(),
            saved: SavedReader::new(ChunkStore::beside(store)),
            store: store.clone(),
            revealed: Vec::new(),
        }
    }

    /// A reader that is quicker with the latest snapshots, and slower with the others.
    pub fn of_latest(store: &Store) -> Self {
        Self { objects: store.objects().expecting_loose(), ..Self::of(store) }
    }

    /// A reader for another thread, which shares what this one has previewed.
    pub fn fork(&self) -> Self {
        Self {
            objects: self.objects.fork(),
            saved: self.saved.fork(),
            store: self.store.clone(),
            revealed: self.revealed.clone(),
        }
    }

    /// A reader that has only what is really stored.
    pub fn without_previews(&self) -> Self {
        Self::of(&self.store)
    }

    pub fn at(&self, state: &State, at: &Location) -> Result<Content> {
        let in_trees =
            at.in_project().map_or(Ok(Content::Unseen(None)), |path| self.objects.content_at(state, path))?;
        let Some(record) = self.record_of(state).filter(|_| !in_trees.is_captured() && !at.is_root()) else {
            return Ok(in_trees);
        };
        Ok(unless_written_off(self.in_record(record, at))?.flatten().unwrap_or(in_trees))
    }

    fn in_record(&self, record: RecordId, at: &Location) -> Result<Option<Content>> {
        if let Some(entry) = self.saved.entry(record, at)? {
            return Ok(Some(entry.content()));
        }
        let mut is_followed = false;
        for folder in at.parents().filter(|_| !at.is_outside()) {
            match self.saved.entry(record, &folder)? {
                Some(Entry::Folder(folder)) if !folder.is_followed() => {
                    return Ok(Some(Content::Unseen(folder.reason)));
                }
                Some(unkept @ Entry::Unkept(_)) => return Ok(Some(unkept.content())),
                entry => is_followed |= entry.is_some_and(|it| it.content().skip_reason().is_some()),
            }
        }
        Ok(is_followed.then_some(Content::Absent))
    }

    /// Whether `at` is in a place that is looked at only while a call or a restore names it.
    pub fn is_seen_on_demand(&self, state: &State, at: &Location) -> bool {
        let is_unfollowed =
            |record, top| self.saved.entry(record, &top).is_ok_and(|it| it.is_some_and(|it| it.is_unfollowed()));
        self.record_of(state)
            .is_some_and(|record| at.is_outside() || at.parents().any(|top| is_unfollowed(record, top)))
    }

    /// `None` if the rescue store was off, or the snapshot was fetched.
    pub fn record_of(&self, state: &State) -> Option<RecordId> {
        state.record.filter(|record| self.saved.has_record(*record))
    }

    /// The selected files and folders in which two states differ, in order.
    pub fn changes(&self, before: &State, after: &State, selection: &Selection) -> Result<Vec<Change>> {
        let mut changes = self.saved_changes(before, after, selection)?;
        let saved_count = changes.len();
        for at in self.objects.changed_paths([before, after], &[Layer::Files, Layer::Marks], selection)? {
            let at = Location::from(at);
            if changes[..saved_count].binary_search_by(|change| change.at.cmp(&at)).is_err() {
                changes.push(self.change_at(at, before, after)?);
            }
        }
        changes.retain(|change| !self.are_the_same(&change.before, &change.after));
        changes.sort_by(|a, b| a.at.cmp(&b.at));
        Ok(changes)
    }

    fn saved_changes(&self, before: &State, after: &State, selection: &Selection) -> Result<Vec<Change>> {
        let records =
            (before.record != after.record).then(|| self.record_of(before).zip(self.record_of(after))).flatten();
        let Some(records) = records else { return Ok(Vec::new()) };

        let mut changes = Vec::new();
        for (at, [old, new]) in unless_written_off(self.saved.changes(records.into(), selection))?.unwrap_or_default() {
            let change = self.change_at(at, before, after)?;
            // Coming into view is no change, and nor is being let go of after a call.
            let was_for_call = old.is_none_or(|entry| entry.file().is_none_or(|file| file.is_for_call));
            let is_of_git = matches!(old.or(new), Some(Entry::Git(_)));
            let is_unasked = change.is_incidental_write() && !selection.takes_incidental(&change.at);
            if !(is_of_git || is_unasked || change.before.is_unseen() || (change.after.is_unseen() && was_for_call)) {
                changes.push(change);
            }
        }
        Ok(changes)
    }

    fn change_at(&self, at: Location, before: &State, after: &State) -> Result<Change> {
        let (old, new) = (self.at(before, &at)?, self.at(after, &at)?);
        Ok(Change::new(at, old, new))
    }

    /// The entries that came or went while nothing saw into them. [`Self::changes`] leaves out the ignored ones.
    pub fn unseen_changes(&self, before: &State, after: &State) -> Result<Vec<Change>> {
        let paths =
            self.objects.changed_paths([before, after], &[Layer::Marks, Layer::Ignored], &Selection::default())?;
        let mut changes =
            paths.into_iter().map(|path| self.change_at(path.into(), before, after)).collect::<Result<Vec<_>>>()?;
        changes.retain(|change| change.before.is_unseen() != change.after.is_unseen());
        Ok(changes)
    }

    /// The places at which `before` or `after`, but not both, has something that is ignored and of which nothing is kept.
    pub fn unkept_between(&self, [before, after]: [&State; 2]) -> Result<Vec<Location>> {
        let mut places = Vec::new();
        for at in self
            .objects
            .changed_paths([before, after], &[Layer::Ignored], &Selection::default())?
            .into_iter()
            .map(Location::from)
        {
            if self.at(before, &at)?.is_unseen() || self.at(after, &at)?.is_unseen() {
                places.push(at);
            }
        }
        let records = self.record_of(before).zip(self.record_of(after));
        let changes =
            records.map(|records| unless_written_off(self.saved.changes(records.into(), &Selection::default())));
        let is_unkept =
            |(_, sides): &(_, [Option<Entry>; 2])| sides.iter().any(|side| matches!(side, Some(Entry::Unkept(_))));
        places.extend(changes.transpose()?.flatten().into_iter().flatten().filter(is_unkept).map(|(at, _)| at));
        Ok(places)
    }

    /// The likely outputs in `state` that their budget has no room for, in order.
    pub fn over_budget(&self, state: &State) -> Result<Vec<Location>> {
        let Some(record) = self.record_of(state) else { return Ok(Vec::new()) };
        let entries = unless_written_off(self.saved.entries(record))?.unwrap_or_default();
        let is_one = |(_, entry): &(_, Entry)| matches!(entry, Entry::Unkept(why) if *why != Unkept::Rebuildable);
        Ok(entries.into_iter().filter(is_one).map(|(at, _)| at).collect())
    }

    /// How `step` differs from its base, each change with whose it is.
    pub fn changes_of(&self, step: &Snapshot, selection: &Selection) -> Result<Vec<Change>> {
        // Whatever a restore writes is meant, and is no tool's output.
        let all = step.restoration().map(|_| Selection { has_incidental: true, ..selection.clone() });
        let mut changes = self.changes(&step.base.state, &step.state, all.as_ref().unwrap_or(selection))?;
        for change in &mut changes {
            change.ownership = step.ownership_of(&change.at);
            if step.restoration().zip(change.at.in_project()).is_some_and(|(it, path)| it.created.contains(path)) {
                change.before = Content::Absent;
            }
        }
        Ok(changes)
    }

    /// As [`Self::changes_of`], leaving out what others did meanwhile.
    pub fn own_changes_of(&self, step: &Snapshot, selection: &Selection) -> Result<Vec<Change>> {
        let mut changes = self.changes_of(step, selection)?;
        changes.retain(|change| !change.is_concurrent());
        Ok(changes)
    }

    /// The selected files and folders of `state`, in order. Those outside the project are among them.
    pub fn all_in(&self, state: &State, selection: &Selection) -> Result<Vec<(Location, Content)>> {
        let captured = self.objects.files(state, selection)?.into_iter();
        let mut all = Vec::from_iter(
            captured.map(|(path, version)| (Location::from(path), Content::File(Version::Blob(version)))),
        );
        let saved = self
            .record_of(state)
            .map(|record| unless_written_off(self.saved.changes([RecordId::EMPTY, record], selection)));
        for (at, [_, entry]) in saved.transpose()?.flatten().unwrap_or_default() {
            all.extend(entry.filter(|entry| entry.stamp().is_some()).map(|entry| (at, entry.content())));
        }
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all.dedup_by(|a, b| a.0 == b.0);
        Ok(all)
    }

    /// The files that a snapshot took.
    pub fn captured_in(&self, state: &State) -> Result<BTreeMap<RepoPathBuf, Version>> {
        Ok(self
            .objects
            .files(state, &Selection::default())?
            .into_iter()
            .map(|(path, it)| (path, Version::Blob(it)))
            .collect())
    }

    /// The part of `selection` that names what snapshots leave out, as opposed to a folder of sources with some of that
    /// inside.
    pub fn named_in(&self, states: &[State], selection: &Selection) -> Option<Selection> {
        let mut named = Selection { paths: Vec::new(), ..selection.clone() };
        for at in selection.paths.iter().filter(|at| !at.is_root()) {
            let is_among_sources = |state: &State| {
                at.in_project().is_some_and(|path| {
                    self.objects.entry(state.files, path).is_ok_and(|it| matches!(it, Some((Mode::Tree, _))))
                })
            };
            if !states.iter().any(is_among_sources) {
                named.paths.push(at.clone());
            }
        }
        (!named.is_everything()).then_some(named)
    }

    /// Those of `ids` that some file in the project has in `state`.
    pub fn present_among(&self, state: &State, mut ids: BTreeSet<ContentId>) -> Result<BTreeSet<ContentId>> {
        let mut present = BTreeSet::new();
        let has_saved = ids.iter().any(|id| !matches!(id, ContentId::Blob(_)));
        if ids.iter().any(|id| matches!(id, ContentId::Blob(_))) {
            self.objects.for_each_blob(state.files, &mut |blob| present.extend(ids.take(&ContentId::Blob(blob))))?;
        }
        let entries =
            self.record_of(state).filter(|_| has_saved).map(|record| unless_written_off(self.saved.entries(record)));
        for (at, entry) in entries.transpose()?.flatten().unwrap_or_default() {
            present.extend(entry.content().file().filter(|_| !at.is_outside()).and_then(|it| ids.take(&it.id())));
        }
        Ok(present)
    }

    pub fn repositories(&self, state: &State) -> Result<Vec<GitState>> {
        self.record_of(state).map_or(Ok(Vec::new()), |record| self.saved.repositories(record))
    }

    pub fn notes_of(&self, step: &Snapshot) -> Result<StepNotes> {
        let notes = step.notes.filter(|digest| self.saved.has(*digest));
        notes.map_or_else(|| Ok(StepNotes::default()), |digest| self.saved.value(digest))
    }

    /// The database that `at` is the log of in `state`. It is absent if there is none.
    pub fn database_beside(&self, state: &State, at: &Location) -> Content {
        database::owner_of(at).and_then(|database| self.at(state, &database).ok()).unwrap_or(Content::Absent)
    }
}

/// `None` for what a record said that has been lost for good.
fn unless_written_off<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if error.is::<WrittenOff>() => Ok(None),
        read => read.map(Some),
    }
}
