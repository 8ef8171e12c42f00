//! Saving what a call is about to destroy, and letting go of it once the call is over.

use std::{collections::BTreeMap, time::Instant};

use anyhow::Result;

use super::{
    calls::{CallContext, Threats},
    compare::edits_of,
    copier::Copier,
    holding::CopyJob,
    recorder::RescueRecorder,
    search::{Bounds, Findings, Found},
};
use crate::{
    model::{Danger, Extent, Harm, Listing, Location, NoCopyReason, RepoPath, SavedFolder, SkipReason},
    platform::{base::scratch, sys::file},
    scan::capture::{Index, Scanner},
    storage::saved::{Awaited, Edits, Entry, Urgency, entries_within},
};

/// A call that names more is guarded in part, and the rest is said to be missing.
const MAX_GUARDED_ENTRIES: usize = 300_000;

/// What some dangers may reach, and no snapshot holds.
#[derive(Default)]
struct Exposed<'a> {
    found: BTreeMap<Location, (Found, &'a Harm)>,
    /// The folders that are too big to follow, and that have been listed to their end.
    listed: Vec<Location>,
}

impl RescueRecorder {
    /// Sees to it that everything in danger has a copy, or a reason why not. A scan has just been made and recorded.
    pub fn guard(&mut self, dangers: &[Danger], scanner: &mut Scanner, deadline: Option<Instant>) -> Result<()> {
        self.guard_with(dangers, scanner, deadline, Edits::new())
    }

    /// As [`Self::guard`]. The record also says which of the places are empty, so that filling them is a change.
    pub fn guard_for_restore(&mut self, dangers: &[Danger], scanner: &mut Scanner) -> Result<()> {
        let places = dangers.iter().map(|danger| Location::of(&self.search.root, &danger.path));
        let empty = places.filter(|at| !self.comparer().is_followed(at) && self.search.look_at(at, None).is_none());
        self.guard_with(dangers, scanner, None, empty.map(|at| (at, Some(Entry::Gone))).collect())
    }

    /// Copies the files at `places` again, and mends the chunks that they share with their damaged copies.
    pub fn save_again(&mut self, places: &[Location], scanner: &Scanner) -> Result<()> {
        let mut updates = Vec::new();
        for (at, file) in
            places.iter().filter(|_| self.is_loaded()).filter_map(|at| Some((at, self.entries.get(at)?.file()?)))
        {
            let found = self
                .search
                .look_at(at, file.version.reason)
                .filter(|it| it.stamp.identity() == file.version.stamp.identity());
            updates.extend(found.map(|found| self.comparer().update(at.clone(), found, file.is_for_call)));
        }
        if updates.is_empty() {
            return Ok(());
        }
        let mut writer = self.open_writer()?;
        writer.is_mending = true;
        let mut copier = Copier::new(&self.search, scanner, &self.reader, &mut writer);
        updates.iter_mut().for_each(|update| copier.copy_now(update));
        self.save(&edits_of(&updates), &mut writer)
    }

    fn guard_with(
        &mut self,
        dangers: &[Danger],
        scanner: &mut Scanner,
        deadline: Option<Instant>,
        mut edits: Edits,
    ) -> Result<()> {
        if !self.is_loaded() || dangers.is_empty() {
            return Ok(());
        }
        // Finding takes a part of the time, so that what was found can still be saved.
        let halfway = deadline.map(|deadline| Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2);
        let mut exposed = self.find_exposed(dangers, &mut scanner.index, halfway);
        exposed.found.retain(|at, (found, harm)| !self.is_safe(at, found, harm));

        if dangers.iter().any(|danger| danger.extent == Extent::All && danger.covers(&self.search.root.join(".git"))) {
            self.take_jobs().into_iter().try_for_each(CopyJob::run)?;
        }
        for at in exposed.listed {
            if let Some(Entry::Folder(folder)) = self.entries.get(&at) {
                edits.insert(at, Some(Entry::Folder(SavedFolder { listing: Listing::SavedForCall, ..*folder })));
            }
        }
        if exposed.found.is_empty() && edits.is_empty() {
            return Ok(());
        }

        let mut writer = self.open_writer()?;
        writer.deadline = deadline;
        let mut copier = Copier::new(&self.search, scanner, &self.reader, &mut writer);
        let mut exposed = Vec::from_iter(exposed.found);
        exposed.sort_by_key(|(_, (found, harm))| if **harm == Harm::Remove { 0 } else { found.stamp.size });
        let mut updates = Vec::new();
        for (at, (found, harm)) in exposed {
            let is_for_call = !self.comparer().is_followed(&at);
            let mut update = self.comparer().update(at, found, is_for_call);
            let is_linked = copier.save(&mut update, harm);
            let after = update.after.and_then(|entry| entry.version());
            if let Some(key) = after.and_then(|it| it.key()).filter(|_| is_linked) {
                self.present.linked.insert(key, update.at.clone());
            }
            // A watcher may still hold a large file that could not be saved now.
            let was_large = update.before.and_then(|it| it.version()?.lacked_copy()) == Some(NoCopyReason::Large);
            if !(was_large && !is_for_call && after.is_some_and(|it| it.lacked_copy().is_some() && !it.is_secret())) {
                updates.push(update);
            }
        }
        edits.extend(edits_of(&updates));

        // What has come into view is no change, but the call must begin at a snapshot that has it.
        if edits.keys().any(|at| !self.comparer().is_followed(at)) {
            self.may_have_guards = true;
            let sequence = self.end.next_sequence;
            let awaited = Awaited { sequence, base: None, notes: None, urgency: Urgency::Quiet };
            self.present.awaited =
                Some(self.present.awaited.filter(|it| it.urgency > Urgency::None).unwrap_or(awaited));
        }
        self.save(&edits, &mut writer)
    }

    fn find_exposed<'a>(&self, dangers: &'a [Danger], index: &mut Index, deadline: Option<Instant>) -> Exposed<'a> {
        let mut bounds = Bounds { entries: MAX_GUARDED_ENTRIES, bytes: u64::MAX, deadline, entering: &|_, _| {} };
        let mut exposed = Exposed::default();
        // A file that is moved stays somewhere, unless it has to go back because of what it has replaced.
        let is_harmless = |danger: &&Danger| matches!(&danger.harm, Harm::Move(to) if !to.is_file());
        for danger in dangers.iter().filter(|danger| !is_harmless(danger)) {
            let own_harm = if matches!(danger.harm, Harm::Move(_)) { &Harm::Remove } else { &danger.harm };
            let (mut findings, starts) = self.starts_for(danger, index);
            for (start, reason) in starts {
                let Some(found) = self.search.look_at(&start, reason) else { continue };
                let is_whole = self.search.walk(&start, found, &mut bounds, &mut findings);
                if !is_whole {
                    findings.insert(start, Found { gap: Some(NoCopyReason::Late), ..found });
                } else if self.entries.get(&start).is_some_and(Entry::is_unfollowed) && !start.is_outside() {
                    findings.remove(&start);
                    exposed.listed.extend((danger.extent == Extent::All).then_some(start));
                }
            }

            let is_reached = |at: &Location| at.on_disk(&self.search.root).is_ok_and(|path| danger.covers(&path));
            for (at, found) in findings.into_iter().filter(|(at, found)| found.gap.is_some() || is_reached(at)) {
                let (_, harm) = exposed.found.entry(at).or_insert((found, own_harm));
                if *own_harm != Harm::Remove {
                    *harm = own_harm;
                }
            }
        }
        exposed
    }

    /// The followed files without a copy that `danger` may reach, and the places from which to list all else.
    fn starts_for(&self, danger: &Danger, index: &mut Index) -> (Findings, Vec<(Location, Option<SkipReason>)>) {
        let place = Location::of(&self.search.root, &danger.path);
        let inside =
            if self.search.root.starts_with(&danger.path) { Some(RepoPath::root()) } else { place.in_project() };
        let (mut findings, mut starts) = (Findings::new(), Vec::new());
        if place.is_outside() && matches!(danger.extent, Extent::All | Extent::Named(_)) {
            starts.push((place.clone(), None));
        }

        let tops = inside.into_iter().flat_map(|inside| index.skipped_around(inside));
        for top in tops.filter(|top| self.search.is_precious(top)) {
            let at = Location::from(top.path);
            let is_followed = self.entries.get(&at).is_some_and(|entry| !entry.is_unfollowed());
            let start = if place.is_within(&at) { place.clone() } else { at };
            match danger.extent {
                Extent::Unignored if top.reason == SkipReason::Ignored && !top.tracked => {}
                Extent::Unknown if !is_followed => {}
                _ if is_followed => findings.extend(self.without_copies(&start)),
                _ => starts.push((start, Some(top.reason))),
            }
        }
        (findings, starts)
    }

    fn without_copies<'a>(&'a self, top: &'a Location) -> impl Iterator<Item = (Location, Found)> {
        use NoCopyReason::{Busy, Large, Late, NoRoom, Pending};
        entries_within(&self.entries, top).filter_map(|(at, entry)| {
            let version = entry.version()?;
            let needs_saving = matches!(version.lacked_copy()?, Large | Pending | Late | NoRoom | Busy);
            needs_saving.then(|| Some((at.clone(), self.search.look_at(at, version.reason)?)))?
        })
    }

    /// Whether the record has this very version, with all that will survive `harm`.
    fn is_safe(&self, at: &Location, found: &Found, harm: &Harm) -> bool {
        match self.entries.get(at) {
            Some(Entry::File(file)) if file.version.stamp.identity() == found.stamp.identity() => {
                match file.version.key() {
                    Some(key) if self.present.linked.contains_key(&key) => *harm == Harm::Remove,
                    Some(key) => self.reader.chunks.copy_under(key).is_some(),
                    None => file.version.stamp == found.stamp && !file.is_racy,
                }
            }
            Some(Entry::Folder(folder)) => folder.stamp == found.stamp && found.gap.is_none(),
            _ => false,
        }
    }

    /// Lets go of the entries and the hard links that no open call needs any more.
    pub fn release(&mut self, calls: &[CallContext]) -> Result<()> {
        let is_recorded = self.recorded().urgency == Urgency::None;
        if !self.is_loaded() || !is_recorded || (!self.may_have_guards && self.present.linked.is_empty()) {
            return Ok(());
        }
        let (threats, root) = (Threats::of(calls), &self.search.root);
        let is_in_danger = |at: &Location| at.on_disk(root).is_ok_and(|path| threats.to(&path).next().is_some());

        let (mut edits, mut has_more) = (Edits::new(), false);
        for (at, edit) in self.guards() {
            let is_needed = is_in_danger(at) || (matches!(self.entries[at], Entry::PassedOver(_)) && !calls.is_empty());
            has_more |= is_needed;
            edits.extend((!is_needed).then(|| (at.clone(), edit)));
        }
        let links = Vec::from_iter(self.present.linked.extract_if(.., |_, at| !is_in_danger(at)));
        self.may_have_guards = has_more;
        if edits.is_empty() && links.is_empty() {
            return Ok(());
        }

        let mut writer = self.open_writer()?;
        for (key, at) in links {
            let link = self.reader.chunks.keyed_file(key);
            let has_other_name = link.symlink_metadata().is_ok_and(|it| it.is_file() && file::link_count(&it) > 1);
            let is_in_place = |found: Found| found.stamp.identity() == (key.file, key.size, key.mtime);
            // If it went just now, this is the only copy.
            if has_other_name || self.search.look_at(&at, None).is_some_and(is_in_place) {
                scratch::discard(&link)?;
            }
        }
        self.save(&edits, &mut writer)
    }

    /// The entries that are there for the sake of a call, each with what is to take its place afterwards.
    fn guards(&self) -> BTreeMap<&Location, Option<Entry>> {
        let mut guards = BTreeMap::new();
        for (at, entry) in self.entries.iter().filter(|_| self.may_have_guards) {
            match *entry {
                _ if at.is_outside() => _ = guards.insert(at, None),
                Entry::Gone | Entry::PassedOver(_) => _ = guards.insert(at, None),
                Entry::Folder(folder) if !folder.is_followed() => {
                    guards.extend(entries_within(&self.entries, at).skip(1).map(|(inner, _)| (inner, None)));
                    if matches!(folder.listing, Listing::SavedForCall | Listing::Missing(NoCopyReason::Late)) {
                        let listing = Listing::Missing(NoCopyReason::Unfollowed);
                        guards.entry(at).or_insert(Some(Entry::Folder(SavedFolder { listing, ..folder })));
                    }
                }
                Entry::File(_) | Entry::Folder(_) | Entry::Git(_) => {}
            }
        }
        guards
    }
}
