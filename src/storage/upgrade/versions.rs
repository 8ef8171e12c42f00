//! Which version each file had at each snapshot, which format 1 only implied.

use std::collections::{BTreeMap, BTreeSet};

use super::format_1::{Backing, Kept, Records, Turnover};
use crate::{
    model::{
        Class, ContentLocation, FileVersionKey, Listing, Location, NoCopyReason, SavedFolder, SavedVersion, Secrecy,
    },
    storage::saved::{Entry, SavedFile},
};

#[derive(Default)]
pub struct Versions<'a> {
    places: BTreeMap<Location, OfPlace<'a>>,
    /// The places that may differ from the snapshot before, by sequence number.
    moments: BTreeMap<u64, BTreeSet<Location>>,
}

#[derive(Default)]
struct OfPlace<'a> {
    /// Each with the number of the first snapshot after it, oldest first.
    turnovers: Vec<(u64, &'a Turnover)>,
    last: Option<Kept>,
}

impl<'a> Versions<'a> {
    pub fn of(records: &'a Records) -> Self {
        let mut versions = Self::default();
        for (path, kept) in &records.catalogue {
            versions.place(path.location(), [kept.step]).last = Some(*kept);
        }
        for look in &records.looks {
            for turnover in &look.files {
                let seen = turnover.before.map_or(look.step, |kept| kept.step);
                let moments = [seen, look.step.saturating_sub(1), look.step];
                versions.place(turnover.path.location(), moments).turnovers.push((look.step, turnover));
            }
        }
        versions
    }

    fn place(&mut self, at: Location, moments: impl IntoIterator<Item = u64>) -> &mut OfPlace<'a> {
        moments.into_iter().for_each(|sequence| _ = self.moments.entry(sequence).or_default().insert(at.clone()));
        self.places.entry(at).or_default()
    }

    /// The places that may differ between two snapshots. `None` is before the first.
    pub fn changed_between(&self, earlier: Option<u64>, later: u64) -> impl Iterator<Item = &Location> {
        self.moments.range(earlier.map_or(0, |sequence| sequence + 1)..=later).flat_map(|(_, places)| places)
    }

    /// What was at `at` when the snapshot `sequence` was taken. With `looks_ahead`, it is the version that the next
    /// step destroyed, since format 1 gave that snapshot as its holder.
    pub fn entry(&self, at: &Location, sequence: u64, looks_ahead: bool) -> Option<Entry> {
        let place = self.places.get(at)?;
        let later = &place.turnovers[place.turnovers.partition_point(|(step, _)| *step <= sequence)..];
        let next_step = later.iter().take_while(|(step, _)| looks_ahead && step - 1 == sequence);
        let destroyed = next_step.filter(|(_, it)| it.fate.is_notable()).find_map(|(_, it)| it.before);
        let kept = later.first().map_or(place.last, |(_, next)| next.before).filter(|kept| kept.step <= sequence);
        match destroyed.or(kept) {
            None if later.len() == place.turnovers.len() => None,
            kept => self.entry_for(at, kept, sequence),
        }
    }

    pub fn entry_for(&self, at: &Location, kept: Option<Kept>, sequence: u64) -> Option<Entry> {
        let is_unfollowed = |top| self.entry(&top, sequence, false).is_some_and(|entry| entry.is_unfollowed());
        let is_for_call = at.is_outside() || at.parents().any(is_unfollowed);
        kept.map(|kept| converted(kept, is_for_call)).or(is_for_call.then_some(Entry::Gone))
    }

    /// Each place's last change.
    pub fn last_turnovers(&self) -> impl Iterator<Item = &Turnover> {
        self.places.values().filter_map(|place| Some(place.turnovers.last()?.1))
    }
}

fn converted(Kept { stamp, reason, backing, born, is_racy, .. }: Kept, is_for_call: bool) -> Entry {
    let key = FileVersionKey { ctime: None, ..FileVersionKey::of(stamp) };
    let location = match backing {
        Backing::Folder => {
            return Entry::Folder(SavedFolder { stamp, reason, listing: Listing::Followed, class: Class::Work });
        }
        Backing::Missing(why) if stamp.is_dir() => {
            return Entry::Folder(SavedFolder { stamp, reason, listing: Listing::Missing(why), class: Class::Work });
        }
        Backing::Stored(digest) | Backing::Encrypted(digest) => ContentLocation::Stored(digest),
        Backing::InGit(blob) => ContentLocation::Committed(blob),
        Backing::Parked => ContentLocation::Keyed(key, NoCopyReason::Large),
        Backing::Missing(why) => ContentLocation::Keyed(key, why),
    };
    let is_secret = matches!(backing, Backing::Encrypted(_) | Backing::Missing(NoCopyReason::Secret));
    let secrecy = if is_secret { Secrecy::Secret } else { Secrecy::None };
    Entry::File(SavedFile {
        version: SavedVersion { stamp, reason, location, class: Class::Work, secrecy },
        born,
        is_racy,
        is_for_call,
    })
}
