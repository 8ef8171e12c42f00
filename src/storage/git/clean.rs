//! What git's index proves about files that have not been touched since git last saw them.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{
    attributes::{self, ConvertedFolders},
    config::GitSettings,
    repository::Repository,
    tracked::read_index,
};
use crate::{
    model::{Oid, RepoPath},
    platform::{base::files::Sources, sys::stamp::Stamp},
    storage::objects::Objects,
};

/// An LFS pointer is no larger, so only such a file could have the size of its own pointer.
const MAX_POINTER_BYTES: u64 = 1024;

pub struct CleanFiles {
    top: PathBuf,
    /// A filter or an encoding may stand between any file and its blob.
    converts_anywhere: bool,
    index: gix::index::File,
    /// When the index was written. A file of that very moment may have changed since under the same stamp.
    written: i64,
    /// One for each core.
    cursors: Vec<Mutex<Cursor>>,
}

struct Cursor {
    objects: Objects,
    converted: ConvertedFolders,
    /// Files are asked for in nearly the index's order, so this entry is tried before any search.
    next: usize,
}

impl CleanFiles {
    /// `None` if the worktree at `top` has no index that can be read.
    pub fn of(top: &Path, repository: &Repository) -> Option<Self> {
        // Taken first, so that an index which is replaced meanwhile only seems older.
        let written = Stamp::at(&repository.git_dir.join("index"))?.mtime;
        let settings = GitSettings::read(top, Some(repository), &mut Sources::default());
        let converts_anywhere = settings.has_own_filters
            || settings.attributes_files.iter().any(|file| attributes::may_convert(file) == Some(true));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let cursors = (0..cores)
            .map(|_| {
                Mutex::new(Cursor { objects: repository.objects(), converted: ConvertedFolders::default(), next: 0 })
            })
            .collect();
        Some(Self { top: top.to_owned(), converts_anywhere, index: read_index(repository)?, written, cursors })
    }

    /// Every blob that is staged.
    pub fn staged(&self) -> impl Iterator<Item = Oid> {
        self.index.entries().iter().map(|entry| Oid(entry.id))
    }

    /// The id of the file with this stamp, if that is certain without hashing it.
    ///
    /// The stamp shows that git made the blob from this content, or the content from the blob. Line endings,
    /// `ident` and LFS change the size. Other filters and encodings need not, so where those apply nothing is certain.
    pub fn id_of(&self, path: &RepoPath, stamp: Stamp) -> Option<Oid> {
        use gix::index::entry::{Flags, stat::Time};

        let mut cursor = self.cursors[rayon::current_thread_index().unwrap_or(0) % self.cursors.len()].lock();
        let is_next =
            self.index.entries().get(cursor.next).is_some_and(|next| RepoPath::new(next.path(&self.index)) == path);
        let position = if is_next { cursor.next } else { self.index.entry_index_by_path(path).ok()? };
        cursor.next = position + 1;

        let entry = self.index.entry(position);
        let nanos = |time: Time| i64::from(time.secs) * 1_000_000_000 + i64::from(time.nsecs);
        let seen = &entry.stat;
        // The index has only the low half of a size and of an inode number.
        let is_untouched = (nanos(seen.mtime), nanos(seen.ctime), seen.size, seen.ino)
            == (stamp.mtime, stamp.ctime, stamp.size as u32, u128::from(stamp.inode) as u32);
        let is_unchecked = entry
            .flags
            .intersects(Flags::ASSUME_VALID | Flags::SKIP_WORKTREE | Flags::INTENT_TO_ADD | Flags::STAGE_MASK);
        let is_staged = |path: &RepoPath| self.index.entry_by_path(path).is_some();
        let is_certain = is_untouched
            && !is_unchecked
            && !stamp.is_racy(self.written)
            && stamp.size > MAX_POINTER_BYTES
            && !self.converts_anywhere
            && !cursor.converted.contains(&self.top, path.parent(), &is_staged)
            && cursor.objects.size(Oid(entry.id)) == Some(stamp.size);
        is_certain.then_some(Oid(entry.id))
    }
}
