//! Saving what a call is about to destroy, and letting go of it if the call did not.

use std::{collections::BTreeMap, time::Instant};

use anyhow::Result;

use super::{
    copier::Copier,
    intake::Intake,
    keeper::{Changed, Keeper},
    kept::{Backing, Gap, Kept, Ticket},
    notice::Occasion,
    parking::Errand,
    records::entries_within,
    search::{Bounds, Findings, Found},
};
use crate::{
    model::{Danger, Extent, Harm, RepoPath, RepoPathBuf, SkipReason},
    platform::{
        base::scratch,
        sys::{file, stamp::Stamp},
    },
    scan::capture::{Index, Scanner},
};

/// A call that names more is guarded in part, and the rest is said to be missing.
const MAX_GUARDED_ENTRIES: usize = 300_000;

impl Keeper {
    /// Sees to it that everything in danger has a copy, or a reason why not. A look has just been taken.
    pub fn guard(
        &mut self,
        dangers: &[Danger],
        scanner: &mut Scanner,
        step: u64,
        deadline: Option<Instant>,
    ) -> Result<()> {
        if !self.is_on() {
            return Ok(());
        }
        // Finding takes a part of the time, so that what was found can still be saved.
        let halfway = deadline.map(|deadline| Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2);
        let mut bounds =
            Bounds { entries: MAX_GUARDED_ENTRIES, bytes: u64::MAX, deadline: halfway, entering: &|_, _| {} };
        let (mut exposed, mut changed) = (BTreeMap::new(), Changed::default());
        for danger in dangers.iter().filter(|danger| !matches!(danger.harm, Harm::Move(_))) {
            for (path, found) in self.find_endangered(danger, &mut scanner.index, &mut bounds, &mut changed) {
                let (_, harm) = exposed.entry(path).or_insert((found, &danger.harm));
                *harm = if danger.harm == Harm::Remove { harm } else { &danger.harm };
            }
        }
        exposed.retain(|path, (found, harm)| !self.is_safe(path, found, harm));
        if dangers.iter().any(|danger| danger.extent == Extent::All && danger.covers(&self.search.root.join(".git"))) {
            self.take_errands().into_iter().try_for_each(Errand::run)?;
        }
        if exposed.is_empty() && !changed.catalogue {
            return Ok(());
        }

        let mut intake = Intake::open(&self.rescue.vault, self.limits())?;
        intake.deadline = deadline;
        let mut copier = Copier::new(&self.search, scanner, &mut intake);
        let mut exposed = Vec::from_iter(exposed);
        exposed.sort_by_key(|(_, (found, harm))| if **harm == Harm::Remove { 0 } else { found.stamp.size });
        for (path, (found, harm)) in exposed {
            let before = self.catalogue.get(&path).copied();
            let kept = Kept { backing: copier.save(&path, &found, harm), ..found.to_kept(before.as_ref(), step) };
            if kept.backing == Backing::Parked {
                self.notes.linked.insert(Ticket::of(kept.stamp), path.clone());
                changed.notes = true;
            }
            // A watcher may still hold a large file that could not be saved now.
            let stays = |before: Kept| {
                before.backing == Backing::Parked
                    && matches!(kept.backing, Backing::Parked | Backing::Missing(Gap::Late | Gap::NoRoom))
            };
            if !before.is_some_and(|before| before.stamp.identity() == kept.stamp.identity() && stays(before)) {
                self.catalogue.insert(path, kept);
                changed.catalogue = true;
            }
        }
        self.save(&mut intake, None, changed)
    }

    /// The entries that `danger` may reach and that no snapshot holds. Those that are gone already are
    /// taken off the catalogue, so that the call is not blamed for them.
    fn find_endangered(
        &mut self,
        danger: &Danger,
        index: &mut Index,
        bounds: &mut Bounds,
        changed: &mut Changed,
    ) -> Findings {
        let root = &self.search.root;
        let place = RepoPath::locating(root, &danger.path);
        let inside = if root.starts_with(&danger.path) {
            Some(RepoPath::root())
        } else {
            Some(place).filter(|it| !it.is_outside())
        };
        let mut findings = Findings::new();
        let mut starts = Vec::from_iter(place.is_outside().then(|| (place.to_owned(), None)));
        starts.retain(|_| matches!(danger.extent, Extent::All | Extent::Named(_)));
        for top in
            inside.into_iter().flat_map(|inside| index.skipped_around(inside)).filter(|it| self.search.is_precious(it))
        {
            let start = if place.is_within(&top.path) { place } else { &top.path };
            let is_followed = self.catalogue.get(&top.path).is_some_and(|kept| !kept.is_unfollowed());
            match danger.extent {
                Extent::Unignored if top.reason == SkipReason::Ignored && !top.tracked => {}
                Extent::Unknown if !is_followed => {}
                _ if is_followed => {
                    let as_found = |(path, kept): (&RepoPathBuf, &Kept)| {
                        (
                            path.clone(),
                            Found {
                                stamp: kept.stamp,
                                born: kept.born,
                                reason: kept.reason,
                                is_tracked: false,
                                gap: None,
                            },
                        )
                    };
                    let needs_saving = |(_, kept): &(_, &Kept)| {
                        matches!(
                            kept.backing,
                            Backing::Parked | Backing::Missing(Gap::Pending | Gap::Late | Gap::NoRoom)
                        )
                    };
                    findings.extend(entries_within(&self.catalogue, start).filter(needs_saving).map(as_found));
                }
                _ => starts.push((start.to_owned(), Some(top.reason))),
            }
        }
        for (start, reason) in starts {
            let (mut inner, found) = (Findings::new(), Found::at(&start.on_disk(root), reason));
            let is_whole = found.is_none_or(|found| self.search.walk(&start, found, bounds, &mut inner));
            let is_unfollowed = self.catalogue.get(&start).is_some_and(Kept::is_unfollowed) && !start.is_outside();
            let gap = if is_whole { is_unfollowed.then_some(Gap::Unfollowed) } else { Some(Gap::Late) };
            inner.extend(found.filter(|_| gap.is_some()).map(|found| (start.clone(), Found { gap, ..found })));
            let known = entries_within(&self.catalogue, &start).map(|(path, _)| path.clone());
            for gone in Vec::from_iter(known.filter(|path| !inner.contains_key(path))) {
                changed.catalogue |= self.catalogue.remove(&gone).is_some();
            }
            findings.append(&mut inner);
        }
        findings.retain(|path, found| found.gap.is_some() || danger.covers(&path.on_disk(root)));
        findings
    }

    /// Whether the catalogue has this very version, with all that will survive `harm`.
    fn is_safe(&self, path: &RepoPath, found: &Found, harm: &Harm) -> bool {
        let Some(kept) = self.catalogue.get(path).filter(|kept| kept.stamp == found.stamp && !kept.is_racy) else {
            return false;
        };
        match kept.backing {
            Backing::Parked => *harm == Harm::Remove && self.notes.linked.contains_key(&Ticket::of(kept.stamp)),
            Backing::Missing(gap) => Some(gap) == found.gap,
            _ => found.gap.is_none(),
        }
    }

    /// Takes away the second names of files that no open call is a danger to any more.
    pub fn release(&mut self, occasions: &[Occasion]) -> Result<()> {
        let root = &self.search.root;
        let is_in_danger =
            |path: &RepoPath| occasions.iter().flat_map(|it| it.dangers).any(|it| it.covers(&path.on_disk(root)));
        let released: Vec<_> = self.notes.linked.extract_if(.., |_, path| !is_in_danger(path)).collect();
        if released.is_empty() {
            return Ok(());
        }
        let mut intake = Intake::open(&self.rescue.vault, self.limits())?;
        let mut changed = Changed { catalogue: false, notes: true };
        for (ticket, path) in released {
            let link = self.rescue.vault.parked_file(ticket);
            let has_other_name = link.symlink_metadata().is_ok_and(|it| it.is_file() && file::link_count(&it) > 1);
            // If it went just now, this is the only copy.
            if has_other_name || Stamp::of_entry(&path.on_disk(root)).map(Ticket::of) == Some(ticket) {
                scratch::discard(&link)?;
                let is_large = |kept: &Kept| kept.stamp.size > self.search.settings.rescue_file_bytes;
                let is_followed = self.catalogue.get(&path).is_some_and(is_large) && !path.is_outside();
                changed.catalogue |= !is_followed && self.catalogue.remove(&path).is_some();
            }
        }
        self.save(&mut intake, None, changed)?;
        self.start_over();
        Ok(())
    }

    /// The version of `path` that was last seen.
    pub fn current(&self, path: &RepoPath) -> Option<Kept> {
        self.catalogue.get(path).copied()
    }
}
