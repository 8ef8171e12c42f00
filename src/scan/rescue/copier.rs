//! Deciding how each version that was found is kept, and keeping it.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use tracing::debug;

use super::{
    compare::Update,
    databases::MAX_GUARDED_BYTES,
    holding::{Descriptor, HeldFiles},
    jobs::CopyJob,
    search::{Found, Search},
    secrecy::Sealing,
};
use crate::{
    model::{
        Class, ContentLocation, Danger, Digest, Extent, FileVersionKey, Harm, Location, NoCopyReason, ObjectKind, Oid,
        RepoPath, SavedVersion, Secrecy, database, database::Engine, lfs_path,
    },
    platform::{
        base::files,
        sys::{bytes, file, file_clock, stamp::Stamp},
    },
    storage::{
        databases::engine_at,
        git::{Committed, Repository, clean_id},
        saved::{ChunkWriter, Entry, OpenVersion, SavedFile},
    },
};

/// Before a call, so many files of up to `SMALL_BYTES` are copied though a link would do. A copy survives
/// whatever else the call does.
const COPIES_BEFORE_LINKS: usize = 256;
const SMALL_BYTES: u64 = 1 << 20;

/// A version that has its copy or needs none, or else why it has none.
type Copied = Result<SavedVersion, NoCopyReason>;

/// The worst that a call may do to a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Threat {
    /// It is not worth a copy unless it goes.
    MayRemove,
    Remove,
    Write,
}

impl Threat {
    pub fn of(danger: &Danger) -> Self {
        match danger.harm {
            _ if danger.is_a_guess() && danger.extent != Extent::Unknown => Self::MayRemove,
            Harm::Remove | Harm::Move(_) => Self::Remove,
            Harm::Write | Harm::Edit => Self::Write,
        }
    }
}

/// What may stand in for a copy before a call.
pub struct Means<'a> {
    /// No program of the call would notice a hard link.
    pub allows_links: bool,
    pub held: Option<&'a HeldFiles>,
}

pub struct Copier<'a> {
    search: &'a Search,
    sealing: Sealing<'a>,
    writer: &'a mut ChunkWriter,
    repositories: HashMap<PathBuf, Committed>,
    copies: usize,
    /// The versions that have got a hard link or a clone.
    pub linked: Vec<(FileVersionKey, Location)>,
    pub jobs: Vec<CopyJob>,
    /// The versions that are to be copied only if they go.
    pub held: Vec<(Location, Descriptor)>,
    /// What the copies of incidental files have added to the store.
    pub incidental_bytes: u64,
}

/// One file that is to be kept.
struct Source<'a> {
    at: &'a Location,
    on_disk: PathBuf,
    found: Found,
    version: SavedVersion,
    /// There was no file at its path before.
    is_first: bool,
}

impl<'a> Copier<'a> {
    pub fn new(search: &'a Search, sealing: Sealing<'a>, writer: &'a mut ChunkWriter) -> Self {
        Self {
            search,
            sealing,
            writer,
            repositories: HashMap::new(),
            copies: 0,
            linked: Vec::new(),
            jobs: Vec::new(),
            held: Vec::new(),
            incidental_bytes: 0,
        }
    }

    /// Keeps the versions of `updates`, which nothing is about to destroy. Large ones are not read.
    pub fn keep_all(&mut self, updates: &mut [Update]) {
        updates.iter_mut().for_each(|update| self.fill_in(update, Self::keep));
    }

    /// Saves the version of `update`, which is under this threat from a call.
    pub fn save(&mut self, update: &mut Update, threat: Threat, means: &Means) {
        self.fill_in(update, |this, source| match this.without_copy(source) {
            Some(kept) => kept,
            None if this.writer.is_late() => Err(NoCopyReason::Late),
            None if this.is_worth_a_copy(source) => this.copy(source),
            None => this.keep_unread(source, threat, means).map_or_else(|| this.copy(source), Err),
        });
    }

    /// Keeps a version without reading it, if there is a way. Returns what the record is to say of it.
    fn keep_unread(&mut self, source: &Source, threat: Threat, means: &Means) -> Option<NoCopyReason> {
        let opened = OpenVersion::open(&source.on_disk, source.version).ok()??;
        let or_large = |why| Some(if self.search.is_large(source.found.stamp) { NoCopyReason::Large } else { why });
        let only_loses_its_name = threat < Threat::Write;
        if (only_loses_its_name && means.allows_links && self.writer.link(&source.on_disk, &opened))
            || self.writer.clone_under_key(&opened)
        {
            self.linked.push((opened.key, source.at.clone()));
            return or_large(NoCopyReason::Released);
        }
        if only_loses_its_name && means.held.is_some_and(|held| held.has(opened.key)) {
            return Some(NoCopyReason::Large);
        }
        if threat == Threat::MayRemove {
            self.held.push((source.at.clone(), Descriptor::hold(opened)?));
            return or_large(NoCopyReason::Released);
        }
        if !only_loses_its_name || !self.writer.has_room_for(opened.key.size) {
            return None;
        }
        self.jobs.push(CopyJob::copying_out(Descriptor::hold(opened)?, &self.writer.chunks)?);
        or_large(NoCopyReason::Pending)
    }

    pub fn copy_now(&mut self, update: &mut Update) {
        self.fill_in(update, Self::copy);
    }

    /// Gives the file of `update` the copy that `make` makes, unless it has one.
    fn fill_in(&mut self, update: &mut Update, make: impl FnOnce(&mut Self, &Source) -> Copied) {
        let Update { at, before, after: Some(Entry::File(SavedFile { version, .. })), found: Some(found) } = update
        else {
            return;
        };
        version.secrecy = self.sealing.of(at, *version);
        let (ContentLocation::Keyed(key, NoCopyReason::Pending), Ok(on_disk)) =
            (version.location, at.on_disk(&self.search.root))
        else {
            return;
        };
        let (is_first, added) = (before.and_then(|entry| entry.version()).is_none(), self.writer.added());
        let copied = make(self, &Source { at, on_disk, found: *found, version: *version, is_first });
        debug!(copy = ?copied.map(|it| it.location), class = ?version.class, "{at} is precious");
        *version = copied.unwrap_or_else(|why| {
            let secrecy = if why == NoCopyReason::Secret { Secrecy::Secret } else { version.secrecy };
            SavedVersion { location: ContentLocation::Keyed(key, why), secrecy, ..*version }
        });
        if version.class == Class::Incidental {
            self.incidental_bytes += self.writer.added() - added;
        }
    }

    fn keep(&mut self, source: &Source) -> Copied {
        match self.without_copy(source) {
            Some(kept) => kept,
            None if self.search.is_large(source.found.stamp) && !is_countable(source) => Err(NoCopyReason::Large),
            None if self.writer.is_late() && !source.version.is_secret() => Err(NoCopyReason::Pending),
            None => {
                // One that has been begun is finished, or a slow one would never be.
                let deadline = self.writer.deadline.take();
                let copied = self.copy(source);
                self.writer.deadline = deadline;
                copied
            }
        }
    }

    fn is_worth_a_copy(&mut self, source: &Source) -> bool {
        let stamp = source.found.stamp;
        self.copies += 1;
        (self.copies <= COPIES_BEFORE_LINKS && stamp.size <= SMALL_BYTES)
            || stamp.is_symlink()
            || stamp.size == 0
            || (source.version.is_secret() && stamp.size <= SMALL_BYTES)
            || is_of_live_database(source)
    }

    /// How a version is kept that needs no copy, or may have none.
    fn without_copy(&mut self, Source { on_disk, found, version, .. }: &Source) -> Option<Copied> {
        let committed = found.is_tracked.then(|| self.in_git(on_disk, found.stamp)).flatten();
        let is_forbidden = version.is_secret() && !self.search.settings.keep_secrets;
        let committed = committed.map(|location| Ok(SavedVersion { location: location?, ..*version }));
        committed.or(is_forbidden.then_some(Err(NoCopyReason::Secret)))
    }

    fn in_git(&mut self, on_disk: &Path, stamp: Stamp) -> Option<Result<ContentLocation, NoCopyReason>> {
        let (top, repository) = on_disk.ancestors().skip(1).find_map(|dir| Some((dir, Repository::at(dir)?)))?;
        let (git, path) = (
            self.repositories.entry(top.to_owned()).or_insert_with(|| Committed::open(repository)),
            RepoPath::within(top, on_disk)?,
        );
        let blob = git.staged(&path)?;
        let size = git.size(blob)?;
        if size != stamp.size {
            let is_pointer = size < 1024 && stamp.size > SMALL_BYTES && git.staged_as(&path, stamp).is_some();
            let is_here = |(hash, size): &(Digest, u64)| {
                let file = Stamp::at(&lfs_path(*hash).as_listed_in(&git.repository.common_dir));
                *size == stamp.size && file.is_some_and(|file| file.size == *size)
            };
            let in_lfs = || git.lfs_target(blob).filter(is_here).map(|(hash, _)| ContentLocation::InLfs(hash));
            return is_pointer.then(|| in_lfs().ok_or(NoCopyReason::Filtered));
        }
        // Git stands in for a copy only where its bytes are certain to be the same.
        let is_certain = match self.search.is_large(stamp) {
            true => clean_id(git, top, &path, stamp) == Some(blob),
            false => {
                Oid::of(blob.hash_kind(), ObjectKind::Blob, &files::read_limited(on_disk, size).ok()?).ok()? == blob
            }
        };
        is_certain.then_some(Ok(ContentLocation::Committed(blob)))
    }

    fn copy(&mut self, Source { on_disk, version, is_first, .. }: &Source) -> Copied {
        let SavedVersion { stamp, secrecy, .. } = *version;
        if stamp.is_symlink() {
            return Ok(version.with_copy(self.writer.store_bytes(&bytes::of_path(&fs::read_link(on_disk)?), secrecy)?));
        }
        let (opened, metadata) = file::open_regular(on_disk)?;
        if metadata.len() < stamp.size || Stamp::of(&metadata).inode != stamp.inode {
            return Err(NoCopyReason::Pending);
        }
        Ok(version.with_copy(self.writer.store_file(&opened, stamp.size, secrecy, *is_first)?))
    }
}

/// Whether it is part of a database that has just been written to. A link to that would change with it.
fn is_of_live_database(Source { at, on_disk, found, .. }: &Source) -> bool {
    const LIVE_NANOS: i64 = 10_000_000_000;
    let main = || on_disk.with_file_name(bytes::as_path(database::main_file_of(at).name()));
    let is_live = file_clock::real_nanos().saturating_sub(found.stamp.mtime) < LIVE_NANOS;
    is_live && found.stamp.size <= MAX_GUARDED_BYTES && engine_at(&main()).is_some()
}

/// Whether it is an SQLite database that is copied at once however large, since only copies tell that it has lost a table.
fn is_countable(Source { on_disk, found, .. }: &Source) -> bool {
    found.stamp.size <= MAX_GUARDED_BYTES && engine_at(on_disk) == Some(Engine::Sqlite)
}
