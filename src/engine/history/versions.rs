//! Reading, checking and comparing a file's versions, whichever store has their bytes.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::contents::Contents;
use crate::{
    model::{
        BlobVersion, Class, Content, ContentId, ContentLocation, Digest, Listing, Location, NoCopyReason, ObjectKind,
        Oid, SavedFolder, SavedVersion, Secrecy, SkipReason, Version, database::Engine, is_binary,
    },
    platform::{
        base::scratch,
        sys::{file, file_clock, metadata, stamp::Stamp},
    },
    scan::rescue::{MAX_BACKUP_BYTES, reserve_on_disk},
    storage::saved::KeyedCopy,
};

/// A larger version is never read into memory, to be compared, merged or shown.
pub const MAX_READ_BYTES: u64 = 64 << 20;

const SMALL_BYTES: u64 = 2 << 20;

/// Keeps the start of what is written to it, and then fails, to stop the writer.
struct Start(Vec<u8>);

impl Contents {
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
        let (found, size) = (metadata::of(&parked.file).ok()?, parked.key.size);
        let can_be_moved = found.len() == size
            && metadata::link_count(&found) == 1
            && metadata::device(&found) == metadata::device(&metadata::at(to.parent()?).ok()?);
        let has_room = file::free_space(to).is_none_or(|free| free >= size + reserve_on_disk(to));
        (can_be_moved && (size > MAX_BACKUP_BYTES || !has_room)).then(|| self.saved.chunks.keyed_file(parked.key))
    }

    /// Takes away the store's name for a file that is back in its place.
    pub fn note_moved_back(&self, version: Version) -> Result<()> {
        let ContentId::Key(key) = version.id() else { return Ok(()) };
        let chunks = &self.saved.chunks;
        chunks.files_of_key(key).try_for_each(|file| scratch::discard(&file))?;
        // It may need that room again at once, when there is no time to count.
        chunks.set_usage(chunks.usage().saturating_sub(key.size));
        chunks.note_failure(key, NoCopyReason::MovedBack)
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
