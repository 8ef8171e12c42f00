//! Writing a new present record, and what the next snapshot has to be told with it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{compare::Update, jobs::CopyJob, recorder::RescueRecorder};
use crate::{
    model::{Digest, Location, NoCopyReason, RecordId, StepNotes},
    platform::{
        base::{fail, scratch},
        sys::{bytes, metadata, stamp::Stamp},
    },
    storage::saved::{Awaited, ChunkWriter, Edits, Entry, KeyedCopy, OpenVersion, Present, Urgency},
};

impl RescueRecorder {
    /// Adds to what the next snapshot has to be told. The present record is still the one from before the news.
    pub(super) fn await_snapshot(
        &mut self,
        urgency: Urgency,
        notes: StepNotes,
        store: &mut dyn FnMut(&StepNotes) -> Result<Digest>,
    ) -> Result<()> {
        if urgency == Urgency::None && notes.is_empty() {
            return Ok(());
        }
        let nothing_yet = Awaited { sequence: self.end.next_sequence, base: None, notes: None, urgency: Urgency::None };
        let mut awaited = self.present.awaited.unwrap_or(nothing_yet);
        if urgency > Urgency::None {
            awaited.base = awaited.base.or(self.present.record);
            awaited.urgency = awaited.urgency.max(urgency);
        }
        if !notes.is_empty() {
            let mut all: StepNotes =
                awaited.notes.and_then(|earlier| self.reader.value(earlier).ok()).unwrap_or_default();
            all.absorb(notes);
            awaited.notes = Some(store(&all)?);
        }
        self.present.awaited = Some(awaited);
        Ok(())
    }

    /// Writes content, then the record that names it, then which record that is.
    pub(super) fn save(&mut self, edits: &Edits, writer: &mut ChunkWriter) -> Result<()> {
        let before = self.present.record.unwrap_or(RecordId::EMPTY);
        let record = self.reader.edit(before, edits, &mut |node| Ok(writer.store_record(node)?))?;
        writer.commit()?;
        self.file_late_copies(edits)?;
        fail::point("rescue-before-present");

        for (at, edit) in edits {
            self.may_have_guards |= matches!(edit, Some(Entry::Gone | Entry::PassedOver(_)));
            self.singled_out.note(at, edit.as_ref());
            match edit {
                Some(entry) => self.entries.insert(at.clone(), *entry),
                None => self.entries.remove(at),
            };
        }
        self.present.record = Some(record);
        self.present.since = self.end.record;
        self.present.needs_check = false;
        let key = writer.key_file().and_then(|file| Some((bytes::of_path(file), Stamp::at(file)?.identity())));
        self.present.key = key.or(self.present.key.take());
        self.repositories.save()?;
        self.present.save(&self.timeline)?;
        self.loaded = Some(Stamp::at(&Present::file_of(&self.timeline)));
        Ok(())
    }

    /// Lets the records that were written before a version had its copy find that.
    fn file_late_copies(&mut self, edits: &Edits) -> Result<()> {
        let late_copy = |(at, edit): (&Location, &Option<Entry>)| {
            let (before, after) = (self.entries.get(at)?.version()?, edit.as_ref()?.version()?);

            let is_same = self.comparer().is_same_version(before.stamp, after.stamp);
            before.key().filter(|key| is_same && self.reader.chunks.filed_under(*key).is_none()).zip(after.copy())
        };
        let copies = Vec::from_iter(edits.iter().filter_map(late_copy));
        copies.iter().for_each(|(key, _)| _ = self.present.linked.remove(key));
        self.reader.chunks.file_under_keys(&copies)
    }

    /// Has each hard link that was made for a call stay if its file has gone.
    pub(super) fn adopt_links_of_what_went(&mut self, updates: &[Update], writer: &mut ChunkWriter) -> Result<()> {
        let arrived = BTreeSet::from_iter(updates.iter().filter_map(|update| update.after?.version()?.key()));
        for version in updates.iter().filter_map(|update| update.before?.version()) {
            let Some(key) =
                version.key().filter(|key| !arrived.contains(key) && self.present.linked.remove(key).is_some())
            else {
                continue;
            };
            let chunks = &self.reader.chunks;
            match chunks.copy_under(key) {
                // Whoever has its other names could still write to it, and would notice this one.
                Some(KeyedCopy::File(parked)) if metadata::link_count(&metadata::of(&parked.file)?) > 1 => {
                    self.jobs
                        .extend(CopyJob::in_place_of_link(OpenVersion { secrecy: version.secrecy, ..parked }, chunks)?);
                }
                Some(KeyedCopy::File(parked)) => {
                    writer.adopt(metadata::bytes_on_disk(&metadata::of(&parked.file)?));
                    self.jobs.push(CopyJob::for_last_name(key, version.secrecy));
                }
                Some(KeyedCopy::Stored(_) | KeyedCopy::Coming) => {}
                None if chunks.keyed_file(key).exists() => {
                    scratch::discard(&chunks.keyed_file(key))?;
                    chunks.note_failure(key, NoCopyReason::Overtaken)?;
                }
                None => {}
            }
        }
        Ok(())
    }
}
