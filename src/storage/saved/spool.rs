//! The files that `run --everywhere` has caught, on their way into the rescue store.
//!
//! A program waits while its file is kept, so this takes no lock and syncs nothing. Each run adds to one file of its
//! own. That begins with two offsets: up to where it has been taken in, and up to where it is whole. Each entry is
//! followed by its content, in sealed pieces that an empty one ends. A large file that only lost its name lies beside
//! the spool as a hard link.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{
    chunks::{ChunkStore, LAST_RESERVE_BYTES},
    sealing::Key,
    writer::Terms,
};
use crate::{
    model::{FileVersionKey, Location, NoCopyReason, SkipReason},
    platform::{
        base::{
            files,
            lock::{Access, Lock},
            random_hex, scratch,
        },
        sys::{
            file::{self, FileAt},
            stamp::Stamp,
        },
    },
    storage::timeline::Timeline,
};

const TAKEN_AT: u64 = 0;
const WHOLE_AT: u64 = 8;
const HEADER_BYTES: u64 = 16;
const PIECE_BYTES: usize = 256 << 10;
/// No entry or sealed piece is longer.
const MAX_FRAME_BYTES: u32 = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Caught {
    pub at: Location,
    pub deed: Deed,
    pub stamp: Stamp,
    pub born: i64,
    /// Why snapshots leave it out. `None` outside the project.
    pub reason: Option<SkipReason>,
    /// The key under which records already wait for a copy of it.
    pub key: Option<FileVersionKey>,
    pub keeping: Keeping,
}

/// What a program was about to do to a file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Deed {
    Removed,
    WrittenAnew,
    Edited,
    Moved(Location),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Keeping {
    Sealed,
    Linked,
    Nothing(NoCopyReason),
}

pub struct SpoolWriter {
    path: PathBuf,
    lock: Lock,
    key: Option<Key>,
    terms: Terms,
    whole_to: u64,
    /// What may be added before the disk is asked again.
    room: u64,
    piece: Vec<u8>,
}

pub struct Spool {
    path: PathBuf,
    file: File,
    read_to: u64,
    whole_to: u64,
    /// Its run had ended when it was opened.
    is_finished: bool,
}

/// The content that follows one entry.
struct Pieces<'a> {
    file: &'a File,
    key: &'a Key,
    next: u64,
    piece: io::Cursor<Vec<u8>>,
}

fn folder_of(timeline: &Timeline) -> PathBuf {
    timeline.state("caught")
}

fn link_of(spool: &Path, stamp: Stamp) -> PathBuf {
    spool.with_extension(FileVersionKey::of(stamp).to_string())
}

impl SpoolWriter {
    pub fn create(timeline: &Timeline, terms: Terms) -> Result<Self> {
        files::create_private_dir(&folder_of(timeline))?;
        let path = folder_of(timeline).join(random_hex(8)?);
        let lock = Lock::acquire(&path, Access::Exclusive, Duration::from_secs(1))?;
        lock.file().write_all_at(&[HEADER_BYTES.to_le_bytes(); 2].concat(), TAKEN_AT)?;
        let key = Key::for_sealing(&ChunkStore::beside(&timeline.store), terms.key_file.as_deref()).ok();
        Ok(Self { path, lock, key, terms, whole_to: HEADER_BYTES, room: 0, piece: Vec::new() })
    }

    pub fn key_file(&self) -> Option<&Path> {
        Some(&self.key.as_ref()?.file)
    }

    /// Adds an entry that has no content here.
    pub fn add(&mut self, caught: &Caught) -> io::Result<()> {
        let end = self.write(&[entry_frame(caught)?, frame(&[])].concat(), self.whole_to)?;
        self.commit(end)
    }

    pub fn add_linked(&mut self, caught: &Caught, on_disk: &Path) -> io::Result<()> {
        let link = link_of(&self.path, caught.stamp);
        fs::hard_link(on_disk, &link)?;
        self.add(&Caught { keeping: Keeping::Linked, ..caught.clone() }).inspect_err(|_| _ = scratch::discard(&link))
    }

    /// `is_intact` is asked after each piece that was read from `content`.
    pub fn add_sealed(
        &mut self,
        caught: &Caught,
        mut content: impl Read,
        is_intact: impl Fn() -> bool,
    ) -> Result<(), NoCopyReason> {
        self.reserve(caught.stamp.size)?;
        let key = self.key.as_ref().ok_or(NoCopyReason::NoKey)?;
        let (mut frames, mut end) =
            (entry_frame(&Caught { keeping: Keeping::Sealed, ..caught.clone() })?, self.whole_to);
        loop {
            self.piece.clear();
            let count = content.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut self.piece)?;
            if !is_intact() {
                return Err(NoCopyReason::Overtaken);
            }
            if count > 0 {
                frames.extend(frame(&key.seal(&self.piece)));
            }
            if count < PIECE_BYTES {
                break;
            }
            end = self.write(&std::mem::take(&mut frames), end)?;
        }
        frames.extend(frame(&[]));
        Ok(self.commit(self.write(&frames, end)?)?)
    }

    /// What has not been taken in yet stays within the store's budget, and leaves room for snapshots.
    fn reserve(&mut self, bytes: u64) -> Result<(), NoCopyReason> {
        /// Others use the disk too.
        const MAX_UNASKED_BYTES: u64 = 1 << 20;
        if bytes > self.room {
            let waiting = self.whole_to.saturating_sub(number_at(self.lock.file(), TAKEN_AT)?);
            let floor = self.terms.min_free_bytes.min(LAST_RESERVE_BYTES);
            let free = file::free_space(&self.path).unwrap_or(u64::MAX).saturating_sub(floor);
            self.room = free.min(self.terms.max_bytes.saturating_sub(waiting)).min(bytes.max(MAX_UNASKED_BYTES));
        }
        self.room = self.room.checked_sub(bytes).ok_or(NoCopyReason::NoRoom)?;
        Ok(())
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<u64> {
        self.lock.file().write_all_at(bytes, offset).map(|()| offset + bytes.len() as u64)
    }

    fn commit(&mut self, end: u64) -> io::Result<()> {
        self.write(&end.to_le_bytes(), WHOLE_AT)?;
        self.whole_to = end;
        Ok(())
    }
}

impl Spool {
    pub fn all_of(timeline: &Timeline) -> Vec<Self> {
        let open = |path: PathBuf| {
            let is_finished = !Lock::is_held(&path);
            let file = File::options().read(true).write(true).open(&path).ok()?;
            let (read_to, whole_to) = (number_at(&file, TAKEN_AT).ok()?, number_at(&file, WHOLE_AT).ok()?);
            Some(Self { path, file, read_to, whole_to, is_finished })
        };
        files::children(&folder_of(timeline))
            .into_iter()
            .filter(|it| it.extension().is_none())
            .filter_map(open)
            .collect()
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn has_news(&self) -> bool {
        self.read_to < self.whole_to
    }

    /// The entries that have not been taken in, each with where its content begins. A power cut may have torn the last.
    pub fn read_news(&mut self) -> Vec<(Caught, u64)> {
        let mut news = Vec::new();
        while let Some(Ok(entry)) = self.has_news().then(|| self.read_entry()) {
            news.push(entry);
        }
        self.read_to = self.whole_to;
        news
    }

    fn read_entry(&mut self) -> Result<(Caught, u64)> {
        let caught = postcard::from_bytes(&read_frame(&self.file, &mut self.read_to)?)?;
        let content = self.read_to;
        while let length @ 1.. = length_at(&self.file, self.read_to)? {
            self.read_to += 4 + u64::from(length);
        }
        self.read_to += 4;
        Ok((caught, content))
    }

    pub fn content<'a>(&'a self, start: u64, key: &'a Key) -> impl Read + 'a {
        Pieces { file: &self.file, key, next: start, piece: io::Cursor::default() }
    }

    pub fn link_of(&self, caught: &Caught) -> PathBuf {
        link_of(&self.path, caught.stamp)
    }

    /// Frees what has been read. A record names all of that by now.
    pub fn mark_taken(self) -> Result<()> {
        if self.is_finished {
            let is_its_own = |path: &PathBuf| path.file_stem() == self.path.file_name();
            let mut own = files::children(self.path.parent().unwrap_or(&self.path)).into_iter().filter(is_its_own);
            return Ok(own.try_for_each(|path| scratch::discard(&path))?);
        }
        self.file.write_all_at(&self.read_to.to_le_bytes(), TAKEN_AT).context("cannot note what was taken in")?;
        file::free_range(&self.file, HEADER_BYTES..self.read_to);
        Ok(())
    }
}

impl Read for Pieces<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 && length_at(self.file, self.next)? > 0 {
            let piece = self.key.unseal(&read_frame(self.file, &mut self.next)?);
            self.piece = io::Cursor::new(piece.ok_or(io::ErrorKind::InvalidData)?);
        }
        self.piece.read(buffer)
    }
}

fn frame(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn entry_frame(caught: &Caught) -> io::Result<Vec<u8>> {
    Ok(frame(&postcard::to_stdvec(caught).map_err(io::Error::other)?))
}

fn read_frame(file: &File, offset: &mut u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length_at(file, *offset)? as usize];
    file.read_exact_at(&mut bytes, *offset + 4)?;
    *offset += 4 + bytes.len() as u64;
    Ok(bytes)
}

fn length_at(file: &File, offset: u64) -> io::Result<u32> {
    let mut bytes = [0; 4];
    file.read_exact_at(&mut bytes, offset)?;
    Some(u32::from_le_bytes(bytes)).filter(|it| *it <= MAX_FRAME_BYTES).ok_or(io::ErrorKind::InvalidData.into())
}

fn number_at(file: &File, offset: u64) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset).map(|()| u64::from_le_bytes(bytes))
}
