//! Reading what a state has at each place. This is where the two stores become one: nothing above asks which of
//! them has a version's bytes.

use std::path::PathBuf;
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    path::Path,
};

use anyhow::{Result, ensure};

use crate::model::database::Engine;
use crate::model::{Class, Secrecy};
use crate::platform::base::scratch;
use crate::platform::sys::file;
use crate::scan::rescue::{MAX_BACKUP_BYTES, reserve_on_disk};
use crate::storage::saved::{KeyedCopy, Unkept};
use crate::{
    model::{
        BlobVersion, Change, Content, ContentId, ContentLocation, Digest, GitState, Layer, Listing, Location, Mode,
        NoCopyReason, ObjectKind, Oid, RecordId, RepoPathBuf, SavedFolder, SavedVersion, Selection, SkipReason,
        Snapshot, State, StepNotes, Version, database, is_binary,
    },
    platform::sys::{file_clock, stamp::Stamp},
    storage::{
        objects::Objects,
        saved::{ChunkStore, Entry, SavedReader, WrittenOff},
        store::Store,
    },
};

/// A larger version is never read into memory, to be compared, merged or shown.
pub const MAX_READ_BYTES: u64 = 64 << 20;

const SMALL_BYTES: u64 = 2 << 20;

pub struct Contents {
    pub objects: Objects,
    pub saved: SavedReader,
    pub(super) store: Store,
    /// The files that a person has named, and that are shown even if they are sealed as a precaution.
    pub revealed: Vec<Location>,
}

/// Keeps the start of what is written to it, and then fails, to stop the writer.
struct Start(Vec<u8>);

impl Contents {
    pub fn of(store: &Store) -> Self {
        Self {
            objects: store.objects(),
            saved: SavedReader::new(ChunkStore::beside(store)),
            store: store.clone(),
            revealed: Vec::new(),
        }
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

    fn record_of(&self, state: &State) -> Option<RecordId> {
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

    /// Fails if there is no copy of `content`. This reads none of it.
    pub fn check(&self, content: &Content) -> Result<(), NoCopyReason> {
        match content {
            Content::File(Version::Saved(SavedVersion { location: ContentLocation::Committed(blob), .. })) => {
                self.has_committed(*blob).then_some(()).ok_or(NoCopyReason::Expired)
            }
            Content::File(Version::Saved(SavedVersion { location: ContentLocation::InLfs(hash), .. })) => {
                self.lfs_file(*hash).map(drop).ok_or(NoCopyReason::Filtered)
            }
            Content::File(Version::Saved(version)) => self.saved.check(*version),
            Content::Folder(SavedFolder { listing: Listing::Missing(reason), .. }) => Err(*reason),
            Content::Unseen(reason) => Err(NoCopyReason::Unseen(*reason)),
            Content::Absent | Content::File(Version::Blob(_)) | Content::Folder(_) | Content::Git(_) => Ok(()),
        }
    }

    pub fn has_copy(&self, version: Version) -> bool {
        self.check(&Content::File(version)).is_ok()
    }

    pub fn size(&self, version: Version) -> u64 {
        match version {
            Version::Blob(version) => self.objects.size(version.blob).unwrap_or(0),
            Version::Saved(version) => version.stamp.size,
        }
    }

    /// When its bytes were first stored, on the clock of file times, if that is known.
    pub fn stored_at(&self, version: Version) -> Option<i64> {
        if let Version::Blob(version) = version { self.objects.written_at(version.blob) } else { None }
    }

    /// Writes its bytes to `out`. If they are not what was recorded, this fails, at the latest at their end.
    pub fn write_into(&self, version: Version, out: &mut dyn Write) -> Result<()> {
        match version {
            Version::Blob(version) => Ok(out.write_all(&self.objects.blob(version.blob)?)?),
            Version::Saved(SavedVersion { location: ContentLocation::Committed(blob), stamp, .. }) => {
                self.write_committed(blob, stamp.size, out)
            }
            Version::Saved(SavedVersion { location: ContentLocation::InLfs(hash), .. }) => {
                self.write_from_lfs(hash, out)
            }
            Version::Saved(version) => self.saved.write_into(version, out),
        }
    }

    /// Fails unless all of its copy can be read and is as it was recorded. A hard link is the file itself.
    pub fn read_back(&self, version: Version) -> Result<()> {
        match version {
            Version::Saved(saved)
                if self
                    .saved
                    .resolve(saved)
                    .key()
                    .is_some_and(|key| self.saved.chunks.hash_of_parked(key).is_none())
                    && self.has_copy(version) =>
            {
                Ok(())
            }
            _ => self.write_into(version, &mut io::sink()),
        }
    }

    /// The file that `version` was kept by moving, if the store would have no room for it beside a copy at `to`.
    pub fn to_move_back(&self, version: Version, to: &Path) -> Option<PathBuf> {
        let Version::Saved(saved) = version else { return None };
        let Some(KeyedCopy::File(parked)) = self.saved.chunks.copy_under(saved.key()?) else { return None };
        let (found, size) = (parked.file.metadata().ok()?, parked.key.size);
        let can_be_moved = found.len() == size
            && file::link_count(&found) == 1
            && file::device(&found) == file::device(&to.parent()?.metadata().ok()?);
        let has_room = file::free_space(to).is_none_or(|free| free >= size + reserve_on_disk(to));
        (can_be_moved && (size > MAX_BACKUP_BYTES || !has_room)).then(|| self.saved.chunks.keyed_file(parked.key))
    }

    /// Takes away the store's name for a file that is back in its place.
    pub fn note_moved_back(&self, version: Version) -> Result<()> {
        let ContentId::Key(key) = version.id() else { return Ok(()) };
        self.saved.chunks.files_of_key(key).try_for_each(|file| scratch::discard(&file))?;
        self.saved.chunks.note_failure(key, NoCopyReason::MovedBack)
    }

    /// The engine of the database that `version` is, if it is one.
    pub fn engine_of(&self, version: Version) -> Option<Engine> {
        Engine::may_have_size(self.size(version)).then(|| Engine::of(&self.start_of(version)))?
    }

    pub fn is_database(&self, version: Version) -> bool {
        self.engine_of(version).is_some()
    }

    pub fn read(&self, version: Version) -> Result<Vec<u8>> {
        if let Version::Blob(version) = version {
            return self.objects.blob(version.blob);
        }
        ensure!(self.size(version) <= MAX_READ_BYTES, "it is too large to be read at once");
        let mut bytes = Vec::new();
        self.write_into(version, &mut bytes).map(|()| bytes)
    }

    /// Its bytes if they may be shown, and else none. They may be unchecked, so they only tell where to look.
    pub(super) fn skim(&self, version: Version) -> Vec<u8> {
        match version {
            Version::Blob(version) => self.objects.read(version.blob).unwrap_or_default(),
            Version::Saved(_) => self.read_text(version).unwrap_or_default(),
        }
    }

    /// Whether [`Self::read`] can give its bytes, damage aside.
    pub fn is_readable(&self, version: Version) -> bool {
        version.is_captured() || (self.size(version) <= MAX_READ_BYTES && self.has_copy(version))
    }

    /// A copy that was made later may have shown a version to be more secret than it seemed.
    pub fn secrecy_of(&self, version: Version) -> Secrecy {
        match version {
            _ if version.is_secret() => Secrecy::Secret,
            Version::Saved(saved) => saved.secrecy.max(self.saved.resolve(saved).secrecy),
            Version::Blob(_) => Secrecy::None,
        }
    }

    /// Stands for the bytes of `version`, wherever they are by now.
    pub fn id_of(&self, version: Version) -> ContentId {
        if let Version::Saved(saved) = version { self.saved.id_of(saved) } else { version.id() }
    }

    /// Why whoever is asking may not see `version`, which is at `at`.
    pub fn why_hidden(&self, at: &Location, version: Version) -> Option<&'static str> {
        match self.secrecy_of(version) {
            Secrecy::Secret => Some("it is a secret"),
            Secrecy::Precaution if !self.revealed.contains(at) => {
                Some("it is sealed as a precaution, and shown only to a person who names it in a command")
            }
            _ => None,
        }
    }

    /// Whether its bytes may be compared and merged. Of a large file, only text is worth that.
    pub fn is_comparable(&self, version: Version) -> bool {
        let is_small = version.is_captured() || self.size(version) <= SMALL_BYTES;
        self.secrecy_of(version) != Secrecy::Secret
            && self.is_readable(version)
            && (is_small || !self.is_binary(version))
    }

    /// Its bytes, if they are worth comparing line by line and can be had.
    pub fn read_text(&self, version: Version) -> Option<Vec<u8>> {
        self.is_comparable(version).then(|| self.read(version).ok())?
    }

    /// The database that `at` is the log of in `state`. It is absent if there is none.
    pub fn database_beside(&self, state: &State, at: &Location) -> Content {
        database::owner_of(at).and_then(|database| self.at(state, &database).ok()).unwrap_or(Content::Absent)
    }

    pub fn is_binary(&self, version: Version) -> bool {
        is_binary(&self.start_of(version))
    }

    /// The first few thousand bytes, unchecked.
    pub(super) fn start_of(&self, version: Version) -> Vec<u8> {
        let mut start = Start(Vec::new());
        let _ = self.write_into(version, &mut start);
        start.0
    }

    /// Whether two versions have the same bytes. Of those that cannot be read, the sizes and times decide.
    pub fn have_same_bytes(&self, a: Version, b: Version) -> bool {
        let [a, b] =
            [a, b].map(|it| if let Version::Saved(it) = it { Version::Saved(self.saved.resolve(it)) } else { it });
        // Equal bytes have equal digests if they are sealed alike. With another key they are of the same file.
        let is_sealed = |it: Version| matches!(it, Version::Saved(it) if it.secrecy != Secrecy::None);
        let is_of_one_file = a.stamp().map(|it| it.mtime) == b.stamp().map(|it| it.mtime);
        let may_be_sealed_otherwise = (is_sealed(a) || is_sealed(b))
            && (is_sealed(a) != is_sealed(b) || is_of_one_file || self.size(a) <= SMALL_BYTES);
        match (a.id(), b.id()) {
            (ours, theirs) if ours == theirs => true,
            (ContentId::Blob(_), ContentId::Blob(_)) => false,
            (ContentId::Digest(_), ContentId::Digest(_)) if !may_be_sealed_otherwise => false,
            _ if self.size(a) != self.size(b) => false,
            _ => match [a, b].map(|it| self.is_readable(it).then(|| self.read(it).ok()).flatten()) {
                [Some(ours), Some(theirs)] => ours == theirs,
                _ => a.stamp().zip(b.stamp()).is_some_and(|(ours, theirs)| ours.mtime == theirs.mtime),
            },
        }
    }

    /// Whether nothing would have to be done to turn one into the other.
    pub fn are_the_same(&self, a: &Content, b: &Content) -> bool {
        match (a, b) {
            (Content::File(a), Content::File(b)) => a.has_mode_of(b) && self.have_same_bytes(*a, *b),
            (Content::Folder(_), Content::Folder(_)) => true,
            _ => a == b,
        }
    }

    /// A version with these bytes that is otherwise `like` another. It is readable through this reader alone.
    pub fn preview(&self, like: Version, bytes: &[u8]) -> Result<Version> {
        Ok(match like {
            Version::Blob(like) => Version::Blob(BlobVersion { blob: self.objects.preview_blob(bytes)?, ..like }),
            Version::Saved(like) => Version::Saved(SavedVersion {
                stamp: Stamp { size: bytes.len() as u64, mtime: file_clock::real_nanos(), ..like.stamp },
                location: ContentLocation::Stored(self.saved.preview(bytes)),
                ..like
            }),
        })
    }

    /// Whether a version with these bytes that is otherwise `like` another is readable without a preview of its own.
    pub fn knows(&self, like: Version, bytes: &[u8]) -> bool {
        match like {
            Version::Blob(_) => {
                Oid::of(self.objects.hash, ObjectKind::Blob, bytes).is_ok_and(|id| self.objects.is_previewed(id))
            }
            Version::Saved(_) => self.saved.has(Digest::of(bytes)),
        }
    }

    pub fn forget_preview(&self, version: Version) {
        match version.id() {
            ContentId::Blob(blob) => self.objects.forget_preview(blob),
            ContentId::Digest(digest) => self.saved.forget_preview(digest),
            ContentId::Key(_) | ContentId::Lfs(_) => {}
        }
    }

    /// What is at `path` now, in a place where no state has looked. It is readable for as long as it stays.
    pub fn glimpse(&self, path: &Path, reason: Option<SkipReason>) -> Content {
        match Stamp::of_entry(path) {
            None => Content::Absent,
            Some(stamp) if stamp.is_dir() => {
                Content::Folder(SavedFolder { stamp, reason, listing: Listing::Followed, class: Class::Work })
            }
            Some(stamp) => {
                let unread = SavedVersion::without_copy(stamp, reason, NoCopyReason::Pending);
                let found = self.saved.preview_file(path, unread, MAX_READ_BYTES);
                Content::File(Version::Saved(found))
            }
        }
    }

    /// Whether the file at `path` has the bytes of `version`.
    pub fn is_on_disk(&self, version: Version, path: &Path) -> bool {
        let may_be_it = Stamp::of_entry(path).is_some_and(|stamp| stamp.size == self.size(version));
        may_be_it && self.glimpse(path, None).file().is_some_and(|found| self.have_same_bytes(version, found))
    }
}

impl Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const BYTES: usize = 8000;
        let count = bytes.len().min(BYTES - self.0.len());
        self.0.extend(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `None` for what a record said that has been lost for good.
fn unless_written_off<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if error.is::<WrittenOff>() => Ok(None),
        read => read.map(Some),
    }
}
