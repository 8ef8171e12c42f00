//! What a scan would record, with nothing written anywhere.

use anyhow::Result;

use super::{
    calls::{CallContext, Threats},
    compare::{Update, edits_of},
    git_drops, git_state,
    recorder::{End, Recorded, RescueRecorder},
    secrecy::Sealing,
};
use crate::{
    model::{ContentLocation, GitItem, Location, NoCopyReason, RecordId, Secrecy},
    scan::capture::{Index, Scanner, Unobserved},
    storage::saved::{SavedReader, Urgency},
};

impl RescueRecorder {
    /// All that it names is readable through `reader`. Without a scanner, the project is gone.
    pub fn preview(mut self, mut scanner: Option<&mut Scanner>, end: End, reader: &SavedReader) -> Result<Recorded> {
        if !self.is_on() {
            return Ok(Recorded::default());
        }
        self.load(end)?;
        // The hook after a call finds no project to record in if the call has removed that.
        let open = if scanner.is_none() { self.timeline.ledger().open } else { Default::default() };
        let calls = Vec::from_iter(open.iter().map(|call| CallContext {
            dangers: &call.dangers,
            targets: &[],
            is_declared: false,
            turn_began: None,
        }));
        let (threats, mut no_index) = (Threats::of(&calls), Index::default());
        let index = scanner.as_deref_mut().map_or(&mut no_index, |scanner| &mut scanner.index);
        let mut updates = self.compare(&[Location::root()], &[], index, &Unobserved, &threats);
        if let Some(scanner) = scanner {
            let sealing = self.sealing(scanner, &updates);
            updates.iter_mut().for_each(|update| self.look_into(update, &sealing, reader));
        }

        let mut news = self.comparer().news(&updates, &threats);
        news.notes.dropped = self.dropped_from_git();
        if !news.notes.dropped.is_empty() {
            news.urgency = Urgency::Notable;
        }
        self.await_snapshot(news.urgency, news.notes, &mut |notes| reader.preview_value(notes))?;

        let before = self.present.record.unwrap_or(RecordId::EMPTY);
        self.present.record = Some(reader.edit(before, &edits_of(&updates), &mut |node| Ok(reader.preview(node)))?);
        Ok(self.recorded())
    }

    fn look_into(&self, update: &mut Update, sealing: &Sealing, reader: &SavedReader) {
        let (earlier, at) = (update.before.and_then(|entry| entry.version()), update.at.clone());
        let Some(version) = update.file_after().map(|after| &mut after.version) else { return };
        let ContentLocation::Keyed(key, NoCopyReason::Pending) = version.location else { return };
        let Ok(on_disk) = at.on_disk(&self.search.root) else { return };

        version.secrecy = sealing.of(&at, *version);
        *version = match earlier.filter(|earlier| earlier.stamp == version.stamp) {
            // Only a hash would tell of a write that has left the stamp alone.
            Some(earlier) if earlier.copy().is_none_or(|copy| copy.secrecy > Secrecy::None) => earlier,
            _ => reader.preview_file(&on_disk, *version, self.search.settings.rescue_file_bytes),
        };
        if version.is_secret() && !version.is_committed() && !self.search.settings.keep_secrets {
            version.location = ContentLocation::Keyed(key, NoCopyReason::Secret);
        }
    }

    fn dropped_from_git(&self) -> Vec<GitItem> {
        let root = &self.search.root;
        let mut dropped = Vec::new();
        for before in self.repositories.changed(root, true) {
            dropped.extend(
                match self.repositories.working_at(root, &before.place.top, Some(before), &self.reader.chunks) {
                    Ok(repository) => {
                        let now = git_state::of_refs(before.place.clone(), &repository);
                        git_drops::between(before, &now, &repository, &self.reader.chunks)
                    }
                    Err(items) => items,
                },
            );
        }
        dropped
    }
}
