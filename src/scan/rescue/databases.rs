//! Seeing to it that all the files of an SQLite database are recorded as they were at one moment, in whichever
//! store each of them is.

use std::collections::BTreeSet;

use super::{compare::Update, search::Search};
use crate::{
    model::{
        ContentLocation, FileVersionKey, Location, NoCopyReason, RepoPathBuf, SavedVersion,
        database::{self, Engine, JOURNAL, LOG},
    },
    platform::sys::stamp::Stamp,
    scan::capture::Index,
    storage::{
        databases::{Image, Moment, Reading, engine_at},
        saved::{ChunkWriter, Entries, Entry, SavedFile},
    },
};

/// A database is read into memory up to this size, even if it counts as large.
pub const MAX_GUARDED_BYTES: u64 = 256 << 20;

/// Works on the updates of one scan, whose files have been copied one by one.
pub struct Settler<'a> {
    pub search: &'a Search,
    pub entries: &'a Entries,
    pub index: &'a Index,
    pub updates: &'a mut Vec<Update>,
    pub writer: &'a mut ChunkWriter,
    pub max_bytes: u64,
}

/// What is about to be recorded of a file.
#[derive(Clone, Copy)]
struct Seen {
    stamp: Stamp,
    /// An equal stamp means that its copy is right, or that a later copy will be.
    is_trusted: bool,
}

/// The databases that `updates` or the captured `files` may be parts of.
pub fn touched_by(updates: &[Update], files: Vec<RepoPathBuf>) -> BTreeSet<Location> {
    let may_be_one = |update: &&Update| {
        let version = update.after.and_then(|entry| entry.version());
        database::owner_of(&update.at).is_some() || version.is_some_and(|it| Engine::may_have_size(it.stamp.size))
    };
    let places = updates.iter().filter(may_be_one).map(|update| update.at.clone());
    places.chain(files.into_iter().map(Location::from)).map(|at| database::main_file_of(&at)).collect()
}

impl Settler<'_> {
    /// Reads each of `databases` again that was written to meanwhile. Returns what its captured files are to hold.
    pub fn settle(mut self, databases: BTreeSet<Location>) -> Vec<(RepoPathBuf, Image)> {
        let mut captured = Vec::new();
        for at in databases {
            let files = ["", LOG, JOURNAL].map(|suffix| database::beside(&at, suffix));
            let Some((path, seen)) = at.on_disk(&self.search.root).ok().zip(self.seen(&at)) else { continue };
            if files.iter().all(|file| self.is_as_seen(file)) || engine_at(&path) != Some(Engine::Sqlite) {
                continue;
            }
            let reading = Reading {
                path: &path,
                known: seen.is_trusted.then_some(seen.stamp),
                may_have_log: self.seen(&files[1]).is_some(),
                max_bytes: self.max_bytes,
            };
            let [main, log, journal] = files;
            let Ok(Some(Moment { database, log: logged })) = reading.moment() else {
                tracing::debug!("{at} did not hold still");
                [main, log, journal].iter().for_each(|file| self.give_up(file));
                continue;
            };
            // An empty log is as good as none.
            let emptied = |at| Some(Image { stamp: Stamp { size: 0, ..self.seen(at)?.stamp }, bytes: Vec::new() });
            let images = [(&main, database), (&log, logged.or_else(|| emptied(&log))), (&journal, emptied(&journal))];
            for (file, image) in images.into_iter().filter_map(|(file, image)| Some((file, image?))) {
                match file.in_project().filter(|path| self.index.captured_as(path).is_some()) {
                    Some(path) => captured.push((path.to_owned(), image)),
                    None => self.save(file, &image),
                }
            }
        }
        captured
    }

    /// Updates are in the order of their places.
    fn position(&self, at: &Location) -> Result<usize, usize> {
        self.updates.binary_search_by(|update| update.at.cmp(at))
    }

    fn saved(&self, at: &Location) -> Option<SavedFile> {
        let updated = self.position(at).ok().map(|position| self.updates[position].after);
        updated.unwrap_or_else(|| self.entries.get(at).copied())?.file().copied()
    }

    fn seen(&self, at: &Location) -> Option<Seen> {
        if let Some((stamp, is_trusted)) = at.in_project().and_then(|path| self.index.captured_as(path)) {
            return Some(Seen { stamp, is_trusted });
        }
        let SavedFile { version, is_racy, .. } = self.saved(at)?;
        let has_copy = version.lacked_copy().is_none_or(|why| why == NoCopyReason::Large);
        Some(Seen { stamp: version.stamp, is_trusted: has_copy && !is_racy })
    }

    fn is_as_seen(&self, at: &Location) -> bool {
        let now = self.search.look_at(at, None).map(|found| found.stamp.identity());
        now == self.seen(at).map(|seen| seen.stamp.identity())
    }

    fn save(&mut self, at: &Location, Image { stamp, bytes }: &Image) {
        let Some(SavedFile { version, born, is_for_call, .. }) = self.saved(at) else { return };
        let version = match self.writer.store_content(bytes, version.secrecy) {
            Ok(copy) => SavedVersion { stamp: *stamp, ..version }.with_copy(copy),
            Err(why) => without_copy(version, why),
        };
        self.record(at, SavedFile { version, born, is_for_call, is_racy: true });
    }

    /// What has been copied of a database in motion is of no one moment.
    fn give_up(&mut self, at: &Location) {
        let is_updated = self.position(at).is_ok();
        if let Some(file) =
            self.saved(at).filter(|file| is_updated && file.version.lacked_copy() != Some(NoCopyReason::Large))
        {
            self.record(at, SavedFile { version: without_copy(file.version, NoCopyReason::Busy), ..file });
        }
    }

    fn record(&mut self, at: &Location, file: SavedFile) {
        let after = Some(Entry::File(file));
        match self.position(at) {
            Ok(position) => self.updates[position].after = after,
            Err(position) => self
                .updates
                .insert(position, Update { at: at.clone(), before: self.entries.get(at).copied(), after, found: None }),
        }
    }
}

fn without_copy(version: SavedVersion, why: NoCopyReason) -> SavedVersion {
    SavedVersion { location: ContentLocation::Keyed(FileVersionKey::of(version.stamp), why), ..version }
}
