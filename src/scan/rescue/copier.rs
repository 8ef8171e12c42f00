//! Deciding how each version that was found is kept, and keeping it.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use tracing::debug;

use super::{
    compare::Update,
    credentials::{may_hold_credentials, without_credentials},
    search::{Found, Search},
};
use crate::{
    model::{ContentLocation, Harm, Location, NoCopyReason, ObjectKind, Oid, RepoPath, SavedVersion, sqlite},
    platform::{
        base::files,
        sys::{bytes, file, stamp::Stamp},
    },
    scan::capture::Scanner,
    storage::{
        git::{CleanFiles, Committed, Repository},
        saved::{ChunkWriter, SavedReader, seal},
    },
};

/// Before a call, so many files of up to `SMALL_BYTES` are copied though a link would do. A copy survives
/// whatever else the call does.
const COPIES_BEFORE_LINKS: usize = 256;
const SMALL_BYTES: u64 = 1 << 20;

type Copied = Result<ContentLocation, NoCopyReason>;

pub struct Copier<'a> {
    search: &'a Search,
    scanner: &'a Scanner,
    reader: &'a SavedReader,
    writer: &'a mut ChunkWriter,
    repositories: HashMap<PathBuf, Committed>,
    copies: usize,
}

/// One file that is to be kept.
struct Source<'a> {
    at: &'a Location,
    on_disk: PathBuf,
    found: Found,
    /// What was at its path before.
    earlier: Option<SavedVersion>,
}

impl<'a> Copier<'a> {
    pub fn new(search: &'a Search, scanner: &'a Scanner, reader: &'a SavedReader, writer: &'a mut ChunkWriter) -> Self {
        Self { search, scanner, reader, writer, repositories: HashMap::new(), copies: 0 }
    }

    /// Keeps the versions of `updates`, which nothing is about to destroy. Large ones are not read.
    pub fn keep_all(&mut self, updates: &mut [Update]) {
        for update in updates.iter_mut() {
            self.fill_in(update, Self::keep);
        }

        // A database that was written while it was read has no one state.
        let torn =
            BTreeSet::from_iter(updates.iter().filter(|it| self.is_torn(it)).flat_map(|it| sqlite::set_of(&it.at)));
        for update in updates.iter_mut().filter(|update| torn.contains(&update.at)) {
            if let Some(after) = update.file_after().filter(|it| !self.search.is_large(it.version.stamp)) {
                after.version =
                    SavedVersion::without_copy(after.version.stamp, after.version.reason, NoCopyReason::Busy);
            }
        }
    }

    /// Saves the version of `update`, which a call is about to do `harm` to. Says whether that took a hard link.
    pub fn save(&mut self, update: &mut Update, harm: &Harm) -> bool {
        let key = update.file_after().and_then(|after| after.version.key());
        let mut is_linked = false;
        self.fill_in(update, |this, source| {
            this.without_copy(source).unwrap_or_else(|| {
                if this.writer.is_late() {
                    return Err(NoCopyReason::Late);
                }
                let is_worth_a_copy = this.is_worth_a_copy(source);
                let park = |key| this.writer.park(&source.on_disk, key, *harm != Harm::Remove).is_ok();
                is_linked = !is_worth_a_copy && key.is_some_and(park);
                match is_linked {
                    true if this.search.is_large(source.found.stamp) => Err(NoCopyReason::Large),
                    true => Err(NoCopyReason::Released),
                    false => this.copy(source),
                }
            })
        });
        is_linked
    }

    pub fn copy_now(&mut self, update: &mut Update) {
        self.fill_in(update, Self::copy);
    }

    /// Gives the file of `update` the copy that `make` makes, unless it has one.
    fn fill_in(&mut self, update: &mut Update, make: impl FnOnce(&mut Self, &Source) -> Copied) {
        let earlier = update.before.and_then(|entry| entry.version());
        let (Some(found), Ok(on_disk)) = (update.found, update.at.on_disk(&self.search.root)) else { return };
        let Some(ContentLocation::Keyed(key, NoCopyReason::Pending)) =
            update.file_after().map(|it| it.version.location)
        else {
            return;
        };
        let copied = make(self, &Source { at: &update.at, on_disk, found, earlier });
        debug!(?copied, "{} is precious", update.at);
        if let Some(after) = update.file_after() {
            after.version.location = copied.unwrap_or_else(|reason| ContentLocation::Keyed(key, reason));
        }
    }

    fn keep(&mut self, source: &Source) -> Copied {
        match self.without_copy(source) {
            Some(kept) => kept,
            None if self.search.is_large(source.found.stamp) => Err(NoCopyReason::Large),
            None if self.writer.is_late() && !self.is_secret(source.at) => Err(NoCopyReason::Pending),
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
            || self.is_secret(source.at)
            || needs_scrubbing(&source.on_disk)
    }

    fn is_torn(&self, update: &Update) -> bool {
        let has_moved_on = |found: Found| {
            self.search.look_at(&update.at, None).is_none_or(|now| now.stamp.identity() != found.stamp.identity())
        };
        let is_database = || sqlite::set_of(&update.at)[0].on_disk(&self.search.root).is_ok_and(|it| is_database(&it));
        update.found.filter(Found::is_file).is_some_and(has_moved_on) && is_database()
    }

    fn is_secret(&self, at: &Location) -> bool {
        super::credentials::is_secret(at, self.scanner)
    }

    /// How a version is kept that needs no copy, or may have none.
    fn without_copy(&mut self, source: &Source) -> Option<Copied> {
        let Source { at, found, .. } = source;
        let may_be_sealed = self.search.settings.keep_secrets && !self.search.is_large(found.stamp);
        if self.is_secret(at) && !may_be_sealed && !found.is_tracked {
            return Some(Err(NoCopyReason::Secret));
        }
        let committed = found.is_tracked.then(|| self.in_git(&source.on_disk, found.stamp)).flatten();
        committed.or((self.is_secret(at) && !may_be_sealed).then_some(Err(NoCopyReason::Secret)))
    }

    fn in_git(&mut self, on_disk: &Path, stamp: Stamp) -> Option<Copied> {
        let (top, repository) = on_disk.ancestors().skip(1).find_map(|dir| Some((dir, Repository::at(dir)?)))?;
        let (git, path) = (
            self.repositories.entry(top.to_owned()).or_insert_with(|| Committed::open(repository)),
            RepoPath::within(top, on_disk)?,
        );
        let blob = git.staged(path)?;
        let size = git.size(blob)?;
        if size != stamp.size {
            let is_pointer = size < 1024 && stamp.size > SMALL_BYTES && git.staged_as(path, stamp).is_some();
            return is_pointer.then_some(Err(NoCopyReason::Filtered));
        }
        // Git stands in for a copy only where its bytes are certain to be the same.
        let is_certain = match self.search.is_large(stamp) {
            true => CleanFiles::of(top, &git.repository)?.id_of(path, stamp) == Some(blob),
            false => {
                Oid::of(blob.hash_kind(), ObjectKind::Blob, &files::read_limited(on_disk, size).ok()?).ok()? == blob
            }
        };
        is_certain.then_some(Ok(ContentLocation::Committed(blob)))
    }

    fn copy(&mut self, source: &Source) -> Copied {
        let Source { at, on_disk, found: Found { stamp, .. }, earlier } = source;
        if stamp.is_symlink() {
            return self.writer.store_bytes(bytes::of_path(&fs::read_link(on_disk)?)).map(ContentLocation::Stored);
        }
        let (opened, metadata) = file::open_regular(on_disk)?;
        if metadata.len() < stamp.size || Stamp::of(&metadata).inode != stamp.inode {
            return Err(NoCopyReason::Pending);
        }

        let read = || files::read_limited(on_disk, self.search.settings.rescue_file_bytes);
        let stored = match at {
            _ if self.is_secret(at) => Err(NoCopyReason::Secret),
            _ if needs_scrubbing(on_disk) => self.writer.store_bytes(&without_credentials(&read()?)),
            _ => self.writer.store_file(&opened, stamp.size, earlier.is_none()),
        };
        match stored {
            Err(NoCopyReason::Secret) if self.search.settings.keep_secrets && !self.search.is_large(*stamp) => {
                self.seal(&read()?, *earlier)
            }
            stored => stored.map(ContentLocation::Stored),
        }
    }

    /// Sealing gives other bytes each time, so a secret that is as it was keeps its copy.
    fn seal(&mut self, content: &[u8], earlier: Option<SavedVersion>) -> Copied {
        let is_the_same = |earlier: &SavedVersion| {
            let mut unsealed = Vec::new();
            matches!(earlier.location, ContentLocation::Sealed(_))
                && earlier.stamp.size == content.len() as u64
                && self.reader.write_into(*earlier, &mut unsealed).is_ok()
                && unsealed == content
        };
        if let Some(earlier) = earlier.filter(is_the_same) {
            return Ok(earlier.location);
        }
        let sealed =
            seal(content).inspect_err(|error| tracing::warn!("{error:#}")).map_err(|_| NoCopyReason::Secret)?;
        self.writer.store_bytes(&sealed).map(ContentLocation::Sealed)
    }
}

/// Whether it is a repository's configuration or reflog, bare or not.
fn needs_scrubbing(file: &Path) -> bool {
    let is_git_dir = |dir: &&Path| ["HEAD", "objects", "refs"].iter().all(|name| dir.join(name).exists());
    let may_hold_some = |path: &Path| may_hold_credentials(RepoPath::new(bytes::of_path(path)));
    may_hold_some(file)
        && file.ancestors().skip(1).find(is_git_dir).is_some_and(|dir| file.strip_prefix(dir).is_ok_and(may_hold_some))
}

fn is_database(path: &Path) -> bool {
    let mut start = [0; sqlite::HEADER.len()];
    file::open_regular(path).and_then(|(mut opened, _)| opened.read_exact(&mut start)).is_ok()
        && start == *sqlite::HEADER
}
