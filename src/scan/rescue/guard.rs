//! Saving what a call is about to destroy, and letting go of it once the call is over.

use std::{collections::BTreeMap, time::Instant};

use anyhow::Result;

use super::{
    calls::{CallContext, Threats},
    compare::{Update, edits_of},
    copier::{Copier, Means, Threat},
    databases::{self, MAX_GUARDED_BYTES},
    incidental::{incidental_budget, ration},
    jobs::CopyJob,
    recorder::RescueRecorder,
    search::{Bounds, Findings, Found, MAX_FOLLOWED_ENTRIES},
};
use crate::{
    model::{
        Class, Danger, Extent, Harm, Listing, Location, NoCopyReason, RepoPath, RepoPathBuf, SavedFolder, Secrecy,
        SkipReason,
    },
    platform::{
        base::scratch,
        sys::{metadata, resources::raise_descriptor_limit},
    },
    scan::capture::{Index, Scanner, Unobserved},
    storage::saved::{Awaited, ChunkWriter, Edits, Entries, Entry, KeyedCopy, OpenVersion, Urgency, entries_within},
};

/// A call that names more is guarded in part, and the rest is said to be missing.
const MAX_GUARDED_ENTRIES: usize = 300_000;
/// The same for what it only may remove, since many calls are given a folder that they merely read.
const MAX_GUESSED_ENTRIES: usize = 20_000;

/// What some dangers may reach, and no snapshot holds.
#[derive(Default)]
struct Exposed {
    found: BTreeMap<Location, (Found, Threat)>,
    /// The folders that are too big to follow, and that have been listed to their end.
    listed: Vec<Location>,
}

/// A place from which all has to be listed.
struct Start {
    at: Location,
    reason: Option<SkipReason>,
    /// The class of the folder that it is, or that it is in.
    around: Class,
}

/// A call that is about to begin.
pub struct Coming<'a> {
    pub dangers: &'a [Danger],
    /// The project paths that it writes, if it is an edit tool's. Any other call may write anywhere.
    pub targets: Option<&'a [RepoPathBuf]>,
    /// No program that it runs would notice a hard link.
    pub allows_links: bool,
    pub deadline: Option<Instant>,
}

impl RescueRecorder {
    /// Sees to it that everything in danger has a copy, or a reason why not. A scan has just been made and recorded.
    pub fn guard(&mut self, call: &Coming, scanner: &mut Scanner) -> Result<()> {
        if !self.is_loaded() {
            return Ok(());
        }
        if !call.allows_links {
            self.unlink()?;
        }
        let unseen = call.targets.into_iter().flatten().filter(|path| self.is_out_of_sight(path, &mut scanner.index));
        let empty = unseen.map(|path| Location::from(&**path)).filter(|at| self.search.look_at(at, None).is_none());
        let edits = empty.map(|at| (at, Some(Entry::Gone))).collect();
        self.guard_with(call, scanner, edits)?;
        self.backups().filter(|_| call.targets.is_none()).map_or(Ok(()), |backups| backups.run_briefly(call.deadline))
    }

    /// Whether `path` is left out, and lies where the record does not say what there is.
    fn is_out_of_sight(&self, path: &RepoPath, index: &mut Index) -> bool {
        let Some(top) = index.skipped_around(path).into_iter().find(|top| path.is_within(&top.path)) else {
            return false;
        };
        let is_unkept = |dir: Location| {
            self.entries.get(&dir).is_some_and(|it| it.is_unfollowed() || matches!(it, Entry::Unkept(_)))
        };
        !self.entries.contains_key(&top.path.into()) || Location::from(path).parents().any(is_unkept)
    }

    /// Holds the files open that have hard links for other calls, and takes the links away.
    fn unlink(&mut self) -> Result<()> {
        let chunks = &self.reader.chunks;
        for (key, at) in &self.present.linked {
            let Some(KeyedCopy::File(parked)) = chunks.copy_under(*key) else { continue };
            let secrecy = self.entries.get(at).and_then(Entry::version).map_or(Secrecy::Precaution, |it| it.secrecy);
            if metadata::link_count(&metadata::of(&parked.file)?) == 1 {
                continue;
            }
            if self.held.as_ref().is_some_and(|held| held.has(*key)) {
                scratch::discard(&chunks.keyed_file(*key))?;
            } else {
                self.jobs.extend(CopyJob::in_place_of_link(OpenVersion { secrecy, ..parked }, chunks)?);
            }
        }
        Ok(())
    }

    /// As [`Self::guard`]. The record also says which of the places are empty, so that filling them is a change.
    pub fn guard_for_restore(&mut self, dangers: &[Danger], scanner: &mut Scanner) -> Result<()> {
        let places = dangers.iter().map(|danger| Location::of(&self.search.root, &danger.path));
        let empty = places.filter(|at| !self.comparer().is_followed(at) && self.search.look_at(at, None).is_none());
        let edits = empty.map(|at| (at, Some(Entry::Gone))).collect();
        self.guard_with(&Coming { dangers, targets: None, allows_links: true, deadline: None }, scanner, edits)
    }

    /// Copies the files at `places` again, and mends the chunks that they share with their damaged copies.
    pub fn save_again(&mut self, places: &[Location], scanner: &Scanner) -> Result<()> {
        let mut updates = Vec::new();
        for (at, file) in
            places.iter().filter(|_| self.is_loaded()).filter_map(|at| Some((at, self.entries.get(at)?.file()?)))
        {
            let found = self
                .search
                .look_again(at, file.version)
                .filter(|it| it.stamp.identity() == file.version.stamp.identity());
            updates.extend(found.map(|found| self.comparer().update(at.clone(), found, file.is_for_call)));
        }
        if updates.is_empty() {
            return Ok(());
        }
        let mut writer = self.space.writer_for(std::iter::empty())?;
        writer.is_mending = true;
        let mut copier = Copier::new(&self.search, self.sealing(scanner, &updates), &mut writer);
        updates.iter_mut().for_each(|update| copier.copy_now(update));
        self.save(&edits_of(&updates), &mut writer)
    }

    fn guard_with(&mut self, call: &Coming, scanner: &mut Scanner, mut edits: Edits) -> Result<()> {
        let Coming { dangers, deadline, allows_links, .. } = *call;
        if !self.is_loaded() || dangers.is_empty() {
            return Ok(());
        }
        // Finding takes a part of the time, so that what was found can still be saved.
        let halfway = deadline.map(|deadline| Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2);
        let mut exposed = self.find_exposed(dangers, &mut scanner.index, halfway);
        for path in call.targets.into_iter().flatten() {
            let found = self.search.look_at_written(path, &mut scanner.index);
            exposed.found.extend(found.map(|found| (Location::from(&**path), (found, Threat::Write))));
        }
        exposed.found.retain(|at, (found, threat)| !self.is_safe(at, found, *threat));

        if dangers.iter().any(|danger| danger.extent == Extent::All && danger.covers(&self.search.root.join(".git"))) {
            self.take_jobs().run()?;
        }
        for at in exposed.listed {
            if let Some(Entry::Folder(folder)) = self.entries.get(&at) {
                edits.insert(at, Some(Entry::Folder(SavedFolder { listing: Listing::SavedForCall, ..*folder })));
            }
        }
        if exposed.found.is_empty() && edits.is_empty() {
            return Ok(());
        }

        let (mut writer, updates) = self.save_exposed(exposed.found, scanner, allows_links, deadline)?;
        edits.extend(edits_of(&updates));
        // What has come into view is no change, but the call must begin at a snapshot that has it.
        if edits
            .keys()
            .any(|at| !self.comparer().is_followed(at) || self.entries.get(at).is_none_or(|it| it.file().is_none()))
        {
            self.await_snapshot_of_guards();
        }
        self.save(&edits, &mut writer)
    }

    pub(super) fn await_snapshot_of_guards(&mut self) {
        self.may_have_guards = true;
        let awaited = Awaited { sequence: self.end.next_sequence, base: None, notes: None, urgency: Urgency::Quiet };
        self.present.awaited = Some(self.present.awaited.filter(|it| it.urgency > Urgency::None).unwrap_or(awaited));
    }

    fn save_exposed(
        &mut self,
        exposed: BTreeMap<Location, (Found, Threat)>,
        scanner: &Scanner,
        allows_links: bool,
        deadline: Option<Instant>,
    ) -> Result<(ChunkWriter, Vec<Update>)> {
        let mut exposed = Vec::from_iter(exposed);
        exposed.sort_by_key(|(_, (found, threat))| {
            (*threat == Threat::MayRemove, (*threat == Threat::Write).then_some(found.stamp.size))
        });
        // A hard link to a large file takes no room on the disk.
        let is_linked =
            |found: &Found, threat| allows_links && threat == Threat::Remove && self.search.is_large(found.stamp);
        let files =
            exposed.iter().map(|(_, exposed)| exposed).filter(|(found, _)| found.is_file() && found.unkept().is_none());
        // No old version gives way to a guess.
        self.space.make_room_for(
            files.filter(|(_, threat)| *threat != Threat::MayRemove).map(|(found, threat)| {
                [found.stamp.size, if is_linked(found, *threat) { 0 } else { found.stamp.size }]
            }),
        );
        let mut writer = self.space.writer_for_last_copies()?;
        writer.deadline = deadline;
        raise_descriptor_limit();

        let update = |(at, (found, threat)): (Location, (Found, _))| {
            let is_for_call = found.class != Class::Written && !self.comparer().is_followed(&at);
            (self.comparer().update(at, found, is_for_call), threat)
        };
        let (mut updates, threats): (Vec<_>, Vec<Threat>) = exposed.into_iter().map(update).unzip();
        let mut copier = Copier::new(&self.search, self.sealing(scanner, &updates), &mut writer);
        let means = Means { allows_links, held: self.held.as_ref() };
        updates.iter_mut().zip(threats).for_each(|(update, threat)| copier.save(update, threat, &means));
        let Copier { linked, jobs, held, .. } = copier;
        held.into_iter().for_each(|(at, descriptor)| self.held_for_calls.hold_for_call(at, descriptor));
        self.present.linked.extend(linked);
        self.jobs.extend(jobs);
        updates.sort_by(|a, b| a.at.cmp(&b.at));
        let databases = databases::touched_by(&updates, Vec::new());
        self.settler(&mut updates, &scanner.index, &mut writer, MAX_GUARDED_BYTES).settle(databases);

        // A watcher may still hold a large file that could not be saved now.
        updates.retain_mut(|update| {
            let was_large = update.before.and_then(|it| it.version()?.lacked_copy()) == Some(NoCopyReason::Large);
            !was_large
                || update.file_after().is_none_or(|it| {
                    it.is_for_call || it.version.lacked_copy().is_none_or(|why| why == NoCopyReason::Secret)
                })
        });
        Ok((writer, updates))
    }

    fn find_exposed(&self, dangers: &[Danger], index: &mut Index, deadline: Option<Instant>) -> Exposed {
        let known = &Entries::new();
        let mut bounds_by_certainty = [MAX_GUARDED_ENTRIES, MAX_GUESSED_ENTRIES].map(|entries| Bounds {
            entries,
            bytes: u64::MAX,
            deadline,
            incidental_entries: Some(MAX_FOLLOWED_ENTRIES),
            known,
            observer: &Unobserved,
        });
        let mut exposed = Exposed::default();
        // A file that is moved stays somewhere, unless it has to go back because of what it has replaced.
        let is_harmless = |danger: &&Danger| matches!(&danger.harm, Harm::Move(to) if !to.exists());
        for danger in dangers.iter().filter(|danger| !is_harmless(danger)) {
            let threat = Threat::of(danger);
            let bounds = &mut bounds_by_certainty[usize::from(threat == Threat::MayRemove)];
            let (mut findings, starts) = self.starts_for(danger, index);
            for Start { at: start, reason, around } in starts {
                let Some(found) = self.search.look_at(&start, reason) else { continue };
                let found = Found { class: self.search.class_of(&start, !found.is_file(), around), ..found };
                let is_whole = self.search.walk(&start, found, bounds, &mut findings);
                if !is_whole {
                    findings.insert(start, Found { gap: Some(NoCopyReason::Late), ..found });
                } else if self.entries.get(&start).is_some_and(Entry::is_unfollowed) && !start.is_outside() {
                    findings.remove(&start);
                    exposed.listed.extend((danger.extent == Extent::All).then_some(start));
                }
            }

            let is_reached = |at: &Location| at.on_disk(&self.search.root).is_ok_and(|path| danger.covers(&path));
            for (at, found) in findings.into_iter().filter(|(at, found)| found.gap.is_some() || is_reached(at)) {
                let (_, worst) = exposed.found.entry(at).or_insert((found, threat));
                *worst = threat.max(*worst);
            }
        }
        let unfollowed = exposed.found.iter_mut().filter(|(at, _)| !self.comparer().is_followed(at));
        ration(unfollowed.map(|(_, (found, _))| found), Vec::new, incidental_budget(self.space.terms.max_bytes));
        exposed
    }

    /// The followed files without a copy that `danger` may reach, and the places from which to list all else.
    fn starts_for(&self, danger: &Danger, index: &mut Index) -> (Findings, Vec<Start>) {
        let place = Location::of(&self.search.root, &danger.path);
        let inside =
            if self.search.root.starts_with(&danger.path) { Some(RepoPath::root()) } else { place.in_project() };
        let (mut findings, mut starts) = (Findings::new(), Vec::new());
        if place.is_outside() && matches!(danger.extent, Extent::All | Extent::Named(_)) {
            starts.push(Start { at: place.clone(), reason: None, around: Class::Work });
        }

        let tops = inside.into_iter().flat_map(|inside| index.skipped_around(inside));
        for top in tops {
            let (class, at) = (self.search.classes.of_skipped(&top), Location::from(top.path));
            let start = if place.is_within(&at) { place.clone() } else { at.clone() };
            if class == Class::Rebuildable
                || (danger.extent == Extent::Unignored && top.reason == SkipReason::Ignored && !top.tracked)
            {
                continue;
            }
            findings.extend(self.without_copies(&start));
            if danger.extent == Extent::Unknown {
                continue;
            }
            let unfollowed_around = start.parents().find(|dir| self.entries.get(dir).is_some_and(Entry::is_unfollowed));
            let mut begin =
                |at: &Location, around| starts.push(Start { at: at.clone(), reason: Some(top.reason), around });
            let class_of = |entry: &Entry| if matches!(entry, Entry::Unkept(_)) { Class::Incidental } else { class };
            match unfollowed_around {
                Some(dir) => begin(&start, class_of(&self.entries[&dir])),
                None if !self.entries.contains_key(&at) => begin(&start, class),
                None => entries_within(&self.entries, &start)
                    .filter(|(_, it)| it.is_unfollowed())
                    .for_each(|(dir, it)| begin(dir, class_of(it))),
            }
        }
        (findings, starts)
    }

    fn without_copies<'a>(&'a self, top: &'a Location) -> impl Iterator<Item = (Location, Found)> {
        use NoCopyReason::{Busy, Large, Late, NoKey, NoRoom, Pending};
        entries_within(&self.entries, top).filter_map(|(at, entry)| {
            let version = entry.version()?;
            let needs_saving = matches!(version.lacked_copy()?, Large | Pending | Late | NoRoom | NoKey | Busy);
            needs_saving.then(|| Some((at.clone(), self.search.look_again(at, version)?)))?
        })
    }

    /// Whether the record has this very version, with all that will survive `threat`.
    fn is_safe(&self, at: &Location, found: &Found, threat: Threat) -> bool {
        match self.entries.get(at) {
            Some(Entry::File(file)) if file.version.stamp.identity() == found.stamp.identity() => {
                match file.version.key() {
                    Some(key) => match self.reader.chunks.copy_under(key) {
                        Some(KeyedCopy::Stored(_)) => true,
                        Some(KeyedCopy::File(_)) if !self.present.linked.contains_key(&key) => true,
                        copy => copy.is_some() && threat < Threat::Write,
                    },
                    None => file.version.stamp == found.stamp && !file.is_racy,
                }
            }
            Some(Entry::Unkept(unkept)) => found.unkept() == Some(*unkept),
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
        let caught = self.caught_dangers();
        let all = [calls, &[CallContext::declaring(&caught)]].concat();
        let (threats, root) = (Threats::of(&all), &self.search.root);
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

        let mut writer = self.space.writer_for(std::iter::empty())?;
        for (key, at) in links {
            let link = self.reader.chunks.keyed_file(key);
            let Some(found) = metadata::of_entry(&link)
                .ok()
                .filter(|it| it.is_file() && it.len() > 0 && self.reader.chunks.filed_under(key).is_none())
            else {
                continue;
            };
            let is_in_place = |found: Found| found.stamp.identity() == (key.file, key.size, key.mtime);
            // If it went just now, this is the only copy.
            if metadata::link_count(&found) > 1 || self.search.look_at(&at, None).is_some_and(is_in_place) {
                scratch::discard(&link)?;
            }
        }
        self.save(&edits, &mut writer)?;
        self.tend_files_held_for_calls();
        Ok(())
    }

    /// The entries that are there for the sake of a call, each with what is to take its place afterwards.
    fn guards(&self) -> BTreeMap<&Location, Option<Entry>> {
        let mut guards = BTreeMap::new();
        for (at, entry) in self.entries.iter().filter(|_| self.may_have_guards) {
            match *entry {
                _ if at.is_outside() => _ = guards.insert(at, None),
                Entry::Gone | Entry::PassedOver(_) => _ = guards.insert(at, None),
                Entry::Folder(folder)
                    if matches!(folder.listing, Listing::SavedForCall | Listing::Missing(NoCopyReason::Late)) =>
                {
                    let listing = Listing::Missing(NoCopyReason::Unfollowed);
                    guards.entry(at).or_insert(Some(Entry::Folder(SavedFolder { listing, ..folder })));
                }
                Entry::File(_) | Entry::Folder(_) | Entry::Git(_) | Entry::Unkept(_) => {}
            }
            if entry.is_unfollowed() {
                let inner = entries_within(&self.entries, at).skip(1).filter(|(_, it)| it.class() != Class::Written);
                guards.extend(inner.map(|(inner, _)| (inner, None)));
            }
        }
        guards
    }
}
