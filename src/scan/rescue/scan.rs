//! One scan: bringing the record up to date, and then seeing to the files that are held open.

use anyhow::Result;

use super::{
    holding::HeldFiles,
    jobs::CopyJob,
    recorder::{RescueRecorder, Scanned, Visit},
};
use crate::{model::Location, storage::saved::Entry};

impl RescueRecorder {
    pub fn scan(&mut self, visit: Visit) -> Result<Scanned> {
        if !self.is_on() {
            return Ok(Scanned::default());
        }
        self.load(visit.end)?;
        let (regions, is_whole) = self.regions_for(visit.dirty);
        let scanned = self.update_record(visit, &regions, is_whole)?;
        self.hold_large_files(&regions);
        self.tend_files_held_for_calls();
        Ok(scanned)
    }

    pub fn start_holding_files(&mut self) {
        self.held = Some(HeldFiles::default());
    }

    pub fn held_count(&self) -> usize {
        self.held.as_ref().map_or(0, HeldFiles::count)
    }

    fn hold_large_files(&mut self, regions: &[Location]) {
        let Some(held) = self.held.as_mut().filter(|_| !regions.is_empty()) else { return };
        let everything = [Location::root()];
        let regions = if held.is_resting { &everything } else { regions };
        held.note_activity();
        for at in self.singled_out.large.iter().filter(|at| regions.iter().any(|region| at.is_within(region))) {
            if let Some(version) = self.entries.get(at).and_then(Entry::version) {
                held.hold(&self.search.root, at, version, &self.reader.chunks);
            }
        }
        if regions.iter().any(|region| held.may_have_lost_one_in(region)) {
            self.tend_held_files();
        }
    }

    /// Sees to the held files that have gone. This needs no lock, and works when the whole project has.
    pub fn tend_held_files(&mut self) {
        let is_on = self.is_on();
        let is_wanted =
            |at: &Location, key| is_on && self.entries.get(at).and_then(|it| it.version()?.key()) == Some(key);
        if let Some(held) = &mut self.held {
            let gone = held.tend(&self.search.root, &self.reader.chunks, is_wanted).into_iter();
            self.jobs.extend(gone.filter_map(|source| CopyJob::copying_out(source, &self.reader.chunks)));
        }
        self.tend_files_held_for_calls();
    }

    pub fn holds_files_for_calls(&self) -> bool {
        self.held_for_calls.count() > 0
    }

    pub(super) fn tend_files_held_for_calls(&mut self) {
        self.copy_out_what_calls_removed(true);
    }

    /// For a process that only stays until its call is over.
    pub fn let_go_of_files_held_for_calls(&mut self) {
        self.copy_out_what_calls_removed(false);
    }

    fn copy_out_what_calls_removed(&mut self, keeps_the_rest: bool) {
        let is_wanted =
            |at: &Location, key| keeps_the_rest && self.entries.get(at).and_then(|it| it.version()?.key()) == Some(key);
        let gone = self.held_for_calls.tend(&self.search.root, &self.reader.chunks, is_wanted).into_iter();
        self.jobs.extend(gone.filter_map(|source| CopyJob::copying_out(source, &self.reader.chunks)));
    }
}
