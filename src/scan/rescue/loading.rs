//! Reading the present record, and doubting what may no longer be true of it.

use anyhow::Result;
use bstr::BString;

use super::recorder::{End, RescueRecorder, SingledOut};
use crate::{
    model::{NoCopyReason, RecordId, SavedVersion, Secrecy},
    platform::{
        base::error::is_damage,
        sys::{
            bytes,
            stamp::{Identity, Stamp},
        },
    },
    storage::saved::{Entries, Entry, Present, SavedReader, WrittenOff},
};

impl RescueRecorder {
    /// Reads the present record if it has changed. What is damaged is made again from the disk.
    pub(super) fn load(&mut self, end: End) -> Result<()> {
        let stamp = Stamp::at(&Present::file_of(&self.timeline));
        if self.loaded != Some(stamp) || !self.present.follows(end.record) {
            let mut present = Present::of(&self.timeline)?;
            if !present.follows(end.record) {
                present =
                    Present { record: end.record, linked: present.linked, needs_check: true, ..Present::default() };
            }
            let is_known = self.loaded.is_some() && present.record == self.present.record && !present.needs_check;
            self.present = present;
            if !is_known {
                self.load_entries()?;
            }
            self.repositories.load(&self.reader, self.present.record, self.present.needs_check);
            self.loaded = Some(stamp);
        }
        self.advance_to(end);
        self.check_key();
        Ok(())
    }

    /// What was sealed with a key that has gone is worth nothing, so it is copied again.
    fn check_key(&mut self) {
        let has_gone = |(file, then): &mut (BString, Identity)| {
            Stamp::at(bytes::as_path(file)).map(|it| it.identity()) != Some(*then)
        };
        if self.present.key.take_if(has_gone).is_some() {
            self.doubt_copies(|_, version| version.secrecy > Secrecy::None);
            self.repositories.doubt_copies();
            self.pending = None;
        }
    }

    /// A stamp that no file has makes the scan read a version again.
    fn doubt_copies(&mut self, is_doubtful: impl Fn(&SavedReader, SavedVersion) -> bool) {
        for entry in self.entries.values_mut() {
            if let Entry::File(file) = entry
                && is_doubtful(&self.reader, file.version)
            {
                file.version.stamp.inode = Default::default();
            }
        }
    }

    fn load_entries(&mut self) -> Result<()> {
        self.reader = SavedReader::new(self.reader.chunks.clone());
        self.entries = match self.reader.entries(self.present.record.unwrap_or(RecordId::EMPTY)) {
            Err(error) if is_damage(&error) || error.is::<WrittenOff>() => {
                self.present = Present { linked: std::mem::take(&mut self.present.linked), ..Present::default() };
                Entries::new()
            }
            read => read?,
        };
        self.pending = None;
        self.may_have_guards = true;

        self.singled_out = SingledOut::default();
        self.entries.iter().for_each(|(at, entry)| self.singled_out.note(at, Some(entry)));
        if self.present.needs_check {
            self.doubt_copies(|reader, version| reader.check(version) == Err(NoCopyReason::Expired));
        }
        Ok(())
    }
}
