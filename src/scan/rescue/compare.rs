//! Finding where the disk is not as the record has it. No content is read.

use std::collections::{BTreeMap, HashMap, btree_map::Range};

use super::{
    calls::Threats,
    search::{Findings, Found, Search},
};
use crate::{
    model::{
        Class, ContentLocation, FileVersionKey, Listing, Location, NoCopyReason, SavedFolder, SavedVersion, Secrecy,
    },
    platform::sys::{file_clock, stamp::Stamp},
    storage::saved::{Edits, Entries, Entry, SavedFile, entries_within},
};

/// A place at which the record has to change.
pub struct Update {
    pub at: Location,
    pub before: Option<Entry>,
    /// A file in it has no copy yet.
    pub after: Option<Entry>,
    pub found: Option<Found>,
}

pub struct Comparer<'a> {
    pub search: &'a Search,
    pub entries: &'a Entries,
}

/// Looks places up in a map, with no search for one that follows the place before.
struct InOrder<'a, T> {
    map: &'a BTreeMap<Location, T>,
    rest: Range<'a, Location, T>,
}

impl<'a, T> InOrder<'a, T> {
    fn of(map: &'a BTreeMap<Location, T>) -> Self {
        Self { map, rest: Range::default() }
    }

    fn get(&mut self, at: &Location) -> Option<&'a T> {
        let value_if_there = |(place, value): (&Location, &'a T)| (place == at).then_some(value);
        self.rest.next().and_then(value_if_there).or_else(|| {
            self.rest = self.map.range(at..);
            self.rest.next().and_then(value_if_there)
        })
    }
}

impl Update {
    pub fn is_new_hard_link(&self) -> bool {
        let inode_before = self.before.and_then(|entry| entry.stamp()).map(|stamp| stamp.inode);
        self.found.is_some_and(|found| found.has_other_names && Some(found.stamp.inode) != inode_before)
    }

    pub fn file_after(&mut self) -> Option<&mut SavedFile> {
        if let Some(Entry::File(file)) = &mut self.after { Some(file) } else { None }
    }
}

pub fn edits_of(updates: &[Update]) -> Edits {
    updates.iter().filter(|it| it.before != it.after).map(|it| (it.at.clone(), it.after)).collect()
}

impl Comparer<'_> {
    /// The updates, in order, given all that is precious in `regions`. What `threats` name is looked at too.
    pub fn updates(&self, regions: &[Location], mut findings: Findings, threats: &Threats) -> Vec<Update> {
        let (mut missing, mut found) = (BTreeMap::new(), InOrder::of(&findings));
        for (at, entry) in regions.iter().flat_map(|region| entries_within(self.entries, region)) {
            if found.get(at).is_some() {
                continue;
            }
            let is_too_big = |top: Location| findings.get(&top).is_some_and(|found| found.gap.is_some());
            if entry.class() == Class::Written {
                // Nothing else says what is in a rebuildable folder.
                missing.insert(at, self.passed_over(at, entry).or(Some(Entry::Gone)));
            } else if !at.parents().any(is_too_big) {
                missing.insert(at, self.passed_over(at, entry));
            } else if self.is_followed(at) {
                missing.insert(at, None);
            }
        }

        for place in threats.all().map(|danger| Location::of(&self.search.root, &danger.path)) {
            for (at, entry) in entries_within(self.entries, &place).filter(|(at, _)| !self.is_followed(at)) {
                match self
                    .search
                    .look_at(at, entry.content().skip_reason())
                    .map(|found| Found { class: entry.class(), ..found })
                {
                    Some(found) if found.stamp.is_dir() && matches!(entry, Entry::Folder(_)) => {}
                    Some(_) if matches!(entry, Entry::Unkept(_)) => {}
                    Some(found) => _ = findings.entry(at.clone()).or_insert(found),
                    None => {
                        _ = self.entries.get_key_value(at).map(|(at, _)| missing.entry(at).or_insert(Some(Entry::Gone)))
                    }
                }
            }
        }

        let mut updates = Vec::new();
        for (at, after) in missing.into_iter().filter(|(at, _)| !findings.contains_key(at)) {
            updates.push(Update { at: at.clone(), before: self.entries.get(at).copied(), after, found: None });
        }
        updates.retain(|update| update.before != update.after);

        let (mut outdated, mut known) = (Vec::new(), InOrder::of(self.entries));
        for (at, found) in &findings {
            if !known.get(at).is_some_and(|entry| self.is_current(entry, found)) {
                let is_found_too_big = |top: Location| findings.get(&top).map(|found| found.gap.is_some());
                let is_for_call = at.is_outside()
                    || at
                        .parents()
                        .any(|top| is_found_too_big(top.clone()).unwrap_or_else(|| self.is_unfollowed(&top)));
                outdated.push(self.update(at.clone(), *found, is_for_call && found.class != Class::Written));
            }
        }
        updates.append(&mut outdated);
        updates.sort_by(|a, b| a.at.cmp(&b.at));
        updates
    }

    /// The update that takes in what was `found`.
    pub fn update(&self, at: Location, found: Found, is_for_call: bool) -> Update {
        let Found { stamp, reason, class, .. } = found;
        let before = self.entries.get(&at).copied();
        let earlier = before.as_ref().and_then(Entry::file);

        let after = if let Some(unkept) = found.unkept() {
            Entry::Unkept(unkept)
        } else if stamp.is_dir() {
            Entry::Folder(SavedFolder {
                stamp,
                reason,
                class,
                listing: found.gap.map_or(Listing::Followed, Listing::Missing),
            })
        } else {
            // The records that name this version under a key are to find its copy too.
            let key = match earlier.map(|it| it.version) {
                Some(SavedVersion { location: ContentLocation::Keyed(key, _), stamp: then, .. })
                    if self.is_same_version(then, stamp) =>
                {
                    key
                }
                _ => FileVersionKey::of(stamp),
            };
            let is_still_secret =
                earlier.is_some_and(|it| it.version.is_secret() && it.version.stamp.identity() == stamp.identity());
            let secrecy = if is_still_secret { Secrecy::Secret } else { Secrecy::None };
            Entry::File(SavedFile {
                version: SavedVersion {
                    stamp,
                    reason,
                    class,
                    secrecy,
                    location: ContentLocation::Keyed(key, NoCopyReason::Pending),
                },
                born: earlier.map_or(found.born, |it| it.born.min(found.born)),
                is_racy: stamp.is_racy(file_clock::file_time_floor()),
                is_for_call,
            })
        };
        Update { at, before, after: Some(after), found: Some(found) }
    }

    /// Whether every change to it is seen, as opposed to only those of a call that names it.
    pub fn is_followed(&self, at: &Location) -> bool {
        let is_written = || self.entries.get(at).is_some_and(|entry| entry.class() == Class::Written);
        !at.is_outside() && (!at.parents().any(|top| self.is_unfollowed(&top)) || is_written())
    }

    fn is_unfollowed(&self, top: &Location) -> bool {
        self.entries.get(top).is_some_and(Entry::is_unfollowed)
    }

    /// What stands for an entry that is no longer precious. Without it, a file that is still there would seem deleted.
    fn passed_over(&self, at: &Location, entry: &Entry) -> Option<Entry> {
        let is_no_link = |dir: Location| self.search.look_at(&dir, None).is_some_and(|found| !found.is_file());
        let is_still_a_file = !matches!(entry, Entry::Folder(_) | Entry::Unkept(_))
            && self.search.look_at(at, None)?.is_file()
            && at.parents().all(is_no_link);
        is_still_a_file.then(|| Entry::PassedOver(entry.content().skip_reason()))
    }

    /// A hard link to a large file changes the rest of its stamp.
    pub fn is_same_version(&self, then: Stamp, now: Stamp) -> bool {
        then == now || (self.search.is_large(now) && then.identity() == now.identity() && then.mode == now.mode)
    }

    fn is_current(&self, entry: &Entry, found: &Found) -> bool {
        use NoCopyReason::{Busy, NoKey, NoRoom, Pending, Released, Secret, Unfollowed};
        let now = found.stamp;
        match entry {
            _ if let Some(unkept) = found.unkept() => *entry == Entry::Unkept(unkept),
            _ if entry.class() != found.class => false,
            Entry::Folder(SavedFolder { stamp, listing: Listing::Followed, .. }) => {
                found.gap.is_none() && (stamp.inode, stamp.mode) == (now.inode, now.mode)
            }
            Entry::Folder(SavedFolder { stamp, .. }) => {
                found.gap == Some(Unfollowed) && stamp.identity() == now.identity()
            }
            Entry::File(SavedFile { version, is_racy, .. }) => match version.lacked_copy() {
                Some(Pending | NoRoom | NoKey | Busy) => false,
                Some(Secret) if self.search.settings.keep_secrets => false,
                Some(Released) => version.stamp.identity() == now.identity(),
                _ => self.is_same_version(version.stamp, now) && (!is_racy || self.search.is_large(now)),
            },
            Entry::Gone | Entry::PassedOver(_) | Entry::Git(_) | Entry::Unkept(_) => false,
        }
    }
}

/// Gives each version that has only a new name the copy that it had under its old one.
pub fn carry_over_renames(updates: &mut [Update]) {
    let is_departure = |it: &&Update| it.before.and_then(|it| it.stamp()) != it.after.and_then(|it| it.stamp());
    let departed = updates.iter().filter(is_departure).filter_map(|it| Some((it.at.clone(), *it.before?.file()?)));
    let departed = HashMap::<_, _>::from_iter(departed.map(|(at, file)| (file.version.stamp.identity(), (at, file))));

    for update in updates {
        let at = update.at.clone();
        let Some(after) = update.file_after() else { continue };
        let Some((_, before)) = departed.get(&after.version.stamp.identity()).filter(|(from, _)| *from != at) else {
            continue;
        };
        after.born = before.born;
        // Its new name may make it a secret, and nothing but reading tells of a write just before the move.
        let keeps_its_copy = before.version.lacked_copy() == Some(NoCopyReason::Large);
        if keeps_its_copy && before.version.reason == after.version.reason {
            after.version.location = before.version.location;
        }
        // A new name does not make a secret any less of one.
        if before.version.is_secret() {
            after.version.secrecy = Secrecy::Secret;
        }
    }
}
