//! Taking the files that `run --everywhere` has caught into the record, as if a call had named them beforehand.

use std::{collections::HashSet, fs};

use anyhow::Result;

use super::{jobs::CopyJob, recorder::RescueRecorder, secrecy::Sealing};
use crate::{
    model::{
        Class, ContentLocation, FileVersionKey, Listing, Location, NoCopyReason, RecordId, SavedFolder, SavedVersion,
        Secrecy,
    },
    platform::{
        base::{files, scratch},
        sys::{file, metadata, stamp::Stamp},
    },
    scan::capture::Scanner,
    storage::saved::{Caught, ChunkWriter, Deed, Edits, Entry, Keeping, Key, SavedFile, Spool},
};

/// One entry of a spool, with where its content begins.
type Spooled<'a> = (&'a Spool, Caught, u64);

struct Intake<'a> {
    writer: ChunkWriter,
    sealing: Sealing<'a>,
    key: Option<Key>,
    jobs: Vec<CopyJob>,
}

impl RescueRecorder {
    pub fn has_caught(&self, at: &Location) -> bool {
        self.present.caught.contains_key(at)
    }

    pub fn is_catching(&self) -> bool {
        Spool::all_of(&self.timeline).iter().any(|spool| !spool.is_finished())
    }

    /// Says whether there were any. Each of `bases` becomes a record that has them too.
    pub fn take_in_caught<'a>(
        &mut self,
        scanner: &Scanner,
        bases: impl Iterator<Item = &'a mut RecordId>,
    ) -> Result<bool> {
        let mut spools = if self.is_loaded() { Spool::all_of(&self.timeline) } else { Vec::new() };
        let news = Vec::from_iter(spools.iter_mut().map(Spool::read_news));
        let all = spools
            .iter()
            .zip(news)
            .flat_map(|(spool, news)| news.into_iter().map(move |(it, start)| (spool, it, start)));
        let (wanted, others): (Vec<_>, Vec<_>) = all.partition(self.first_sightings());
        let has_any = !wanted.is_empty();
        if has_any {
            self.take_in(wanted, scanner, bases)?;
        }
        for (spool, caught, _) in others.iter().filter(|(_, caught, _)| caught.keeping == Keeping::Linked) {
            scratch::discard(&spool.link_of(caught))?;
        }
        spools.into_iter().try_for_each(Spool::mark_taken)?;
        Ok(has_any)
    }

    /// Of each file, the first version that was caught is the one from before the step.
    fn first_sightings(&self) -> impl FnMut(&Spooled) -> bool {
        let mut seen = HashSet::new();
        move |(_, caught, _)| {
            let is_new = !self.comparer().is_followed(&caught.at) && !self.entries.contains_key(&caught.at);
            (is_new || caught.key.is_some()) && seen.insert(caught.at.clone())
        }
    }

    fn take_in<'a>(
        &mut self,
        all: Vec<Spooled>,
        scanner: &Scanner,
        bases: impl Iterator<Item = &'a mut RecordId>,
    ) -> Result<()> {
        let sizes = |Caught { stamp, keeping, .. }: &Caught| {
            [stamp.size, if *keeping == Keeping::Sealed { stamp.size } else { 0 }]
        };
        self.space.make_room_for(all.iter().map(|(_, caught, _)| sizes(caught)));
        let mut intake = Intake {
            writer: self.space.writer_for_last_copies()?,
            sealing: self.sealing(scanner, &[]),
            key: Key::for_sealing(&self.space.chunks, self.space.terms.key_file.as_deref()).ok(),
            jobs: Vec::new(),
        };
        let (mut edits, mut late_copies, mut watched) = (Edits::new(), Vec::new(), Vec::new());
        for (spool, caught, start) in all {
            let Caught { stamp, reason, born, .. } = caught;
            let entry = match stamp.is_dir() {
                true => Entry::Folder(SavedFolder { stamp, reason, class: Class::Work, listing: Listing::Followed }),
                false => {
                    let version = intake.version_of(spool, &caught, start);
                    Entry::File(SavedFile { version, born, is_racy: false, is_for_call: true })
                }
            };
            match caught.key {
                Some(key) => late_copies.extend(entry.version().and_then(|it| it.copy()).map(|copy| (key, copy))),
                None => {
                    edits.insert(caught.at.clone(), Some(entry));
                    watched.push((caught.at, (caught.deed, stamp.identity())));
                }
            }
        }

        let Intake { mut writer, jobs, .. } = intake;
        let mut amended = Vec::new();
        for base in bases {
            let mut lacking = edits.clone();
            lacking.retain(|at, _| self.reader.entry(*base, at).is_ok_and(|entry| entry.is_none()));
            amended.push((self.reader.edit(*base, &lacking, &mut |node| Ok(writer.store_record(node)?))?, base));
        }
        self.jobs.extend(jobs);
        self.present.caught.extend(watched);
        if !edits.is_empty() {
            self.await_snapshot_of_guards();
        }
        self.save(&edits, &mut writer)?;
        amended.into_iter().for_each(|(record, base)| *base = record);
        self.reader.chunks.file_under_keys(&late_copies)
    }

    /// Between calls, only a file that is open for writing and still unchanged has to be looked at further.
    pub fn forget_caught(&mut self, is_between_calls: bool) {
        if self.present.caught.is_empty() {
            return;
        }
        let is_running = self.is_catching();
        self.present.caught.retain(|at, (deed, then)| {
            let is_unchanged =
                || self.entries.get(at).and_then(Entry::stamp).is_some_and(|now| now.identity() == *then);
            is_running && (!is_between_calls || (matches!(deed, Deed::Edited | Deed::WrittenAnew) && is_unchanged()))
        });
    }
}

impl Intake<'_> {
    fn version_of(&mut self, spool: &Spool, caught: &Caught, start: u64) -> SavedVersion {
        let key = caught.key.unwrap_or(FileVersionKey::of(caught.stamp));
        let mut version = SavedVersion::without_copy(caught.stamp, caught.reason, NoCopyReason::Pending);
        version.secrecy = self.sealing.of(&caught.at, version);
        let kept = match (caught.keeping, &self.key) {
            (Keeping::Nothing(why), _) => Err(why),
            (Keeping::Linked, _) => self.adopt(spool, caught, key, version),
            (Keeping::Sealed, None) => Err(NoCopyReason::NoKey),
            (Keeping::Sealed, Some(sealed_with)) => {
                let stored =
                    self.writer.store_from(|| spool.content(start, sealed_with), caught.stamp.size, version.secrecy);
                stored.map(|copy| version.with_copy(copy))
            }
        };
        kept.unwrap_or_else(|why| {
            let secrecy = if why == NoCopyReason::Secret { Secrecy::Secret } else { version.secrecy };
            SavedVersion { location: ContentLocation::Keyed(key, why), secrecy, ..version }
        })
    }

    /// Makes a spool's hard link the store's.
    fn adopt(
        &mut self,
        spool: &Spool,
        caught: &Caught,
        key: FileVersionKey,
        version: SavedVersion,
    ) -> Result<SavedVersion, NoCopyReason> {
        let (link, chunks) = (spool.link_of(caught), self.writer.chunks.clone());
        let kept = SavedVersion { location: ContentLocation::Keyed(key, NoCopyReason::Overtaken), ..version };
        // An earlier attempt may have got this far.
        if chunks.copy_under(key).is_some() {
            return Ok(scratch::discard(&link).map(|()| kept)?);
        }
        let (opened, metadata) = file::open_regular(&link)?;
        if Stamp::of(&metadata).identity() != caught.stamp.identity() {
            scratch::discard(&link)?;
            return Err(NoCopyReason::Overtaken);
        }
        // The removal has failed, or is still to come.
        if metadata::link_count(&metadata) > 1 {
            scratch::discard(&link)?;
            return Ok(version.with_copy(self.writer.store_file(&opened, caught.stamp.size, version.secrecy, true)?));
        }
        files::create_private_dir(&chunks.keyed_folder()).map_err(|_| NoCopyReason::NoRoom)?;
        fs::rename(&link, chunks.keyed_file(key))?;
        self.writer.adopt(metadata::bytes_on_disk(&metadata));
        self.jobs.push(CopyJob::for_last_name(key, version.secrecy));
        Ok(kept)
    }
}
