//! Retention in the rescue store.
//!
//! A version stays for `keep_days` after it ended. A store that is nearly full gives up the oldest sooner, so
//! that there is room for what is about to be destroyed. What is still lost goes only then, and only once
//! it is past `keep_days`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{notice::Notices, retention};
use crate::{
    engine::{loss::Loss, maintain::delete::Deleter},
    model::RepoPath,
    platform::base::{
        clock,
        files::{self, Durability},
        lock::PATIENCE,
    },
    scan::{
        capture::fingerprint,
        rescue::{Kept, LookFile, Rescue, Vault},
    },
    storage::{
        settings::Retention,
        store::{Grounds, Store},
        timeline::{About, Timeline},
    },
};

/// The shares of `rescue_max_mb`, in percent, at which versions begin to give way, and at which they stop.
const CROWDED: u64 = 90;
const ROOMY: u64 = 75;
/// Versions give way in so many portions, after each of which the space is counted.
const PORTIONS: usize = 8;

/// One timeline's records, and the policy for them.
pub struct Holdings {
    timeline: Timeline,
    rescue: Rescue,
    budget: u64,
    keep: SignedDuration,
    /// The steps of which something is lost.
    lost: BTreeSet<u64>,
    has_lost_objects: bool,
    /// Later steps may have lost anything.
    judged_to: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct GivenNotices {
    expired: Notices,
    departed: Notices,
}

/// A look, and how much it is still needed.
struct Ranked<'a> {
    holdings: &'a Holdings,
    file: LookFile,
    is_expired: bool,
    is_lost: bool,
}

pub fn is_crowded(vault: &Vault, budget: u64) -> bool {
    vault.usage() > budget / 100 * CROWDED
}

impl Holdings {
    pub fn new(timeline: &Timeline, judged_to: u64, losses: &[Loss], settings: &Retention) -> Self {
        let with_copies = losses.iter().filter(|loss| loss.has_copies());
        Self {
            timeline: timeline.clone(),
            judged_to,
            rescue: Rescue::of(timeline),
            budget: settings.rescue_max_bytes,
            keep: retention::days(settings.keep_days),
            lost: with_copies.flat_map(|loss| &loss.steps).map(|step| step.sequence).collect(),
            has_lost_objects: losses.iter().any(|loss| !loss.in_git.is_empty()),
        }
    }

    /// Gives up what has had its time, and returns the looks that are left.
    fn expire(&self, deleter: &Deleter, gives_notice: bool) -> Result<Vec<Ranked<'_>>> {
        let (now, file) = (clock::now(), self.rescue.dir.join("notices"));
        let mut notices: GivenNotices = files::read_json(&file).unwrap_or_default();
        let is_old = |time: Timestamp| now.duration_since(time) > self.keep;
        let (looks, catalogue) = (self.rescue.look_files()?, self.rescue.catalogue()?);

        // A look is as young as any before it, in case its clock was behind.
        let mut old = BTreeSet::new();
        for file in &looks {
            match file.read()? {
                Some(look) if is_old(look.time) => old.insert(file.number),
                _ => break,
            };
        }
        let is_idle = |path: &RepoPath, kept: &Kept| path.is_outside() && is_old(kept.seen);
        old.extend(catalogue.iter().filter(|(path, kept)| is_idle(path, kept)).map(|(path, _)| fingerprint(path)));
        let expired = if gives_notice { notices.expired.confirm(old, now) } else { old };

        let departed = self.departed_objects()?;
        let found = departed.iter().map(fingerprint).collect();
        let long_gone = notices.departed.confirm_after(self.keep, found, now);
        files::write_json(&file, &notices, Durability::Cached)?;
        let departed = departed.into_iter().filter(|it| !self.has_lost_objects && long_gone.contains(&fingerprint(it)));
        deleter.delete_rescued(&Vec::from_iter(departed), Grounds::Expired)?;

        if catalogue.keys().any(|path| expired.contains(&fingerprint(path))) {
            let _lock = self.timeline.lock_for_deleting(PATIENCE)?;
            self.rescue.forget_present(|path, kept| is_idle(path, kept) && expired.contains(&fingerprint(&path)))?;
        }

        let rank = |file: LookFile| {
            let is_lost = file.is_notable && (self.lost.contains(&file.step) || file.step > self.judged_to);
            Ranked { holdings: self, is_expired: expired.contains(&file.number), is_lost, file }
        };
        let (gone, left): (Vec<_>, Vec<_>) = looks.into_iter().map(rank).partition(|it| it.is_expired && !it.is_lost);
        delete_looks(&gone, deleter, Grounds::Expired)?;
        Ok(left)
    }

    /// The object folders that fill `mirror`. Each worktree has its own repository for a submodule.
    fn users_of(&self, mirror: &Path) -> Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for timeline in Timeline::all_in(&self.timeline.store)? {
            let root = timeline.about().context("a timeline does not say where its project is")?.project;
            let places = Rescue::of(&timeline).notes()?.repositories.into_iter().map(|state| state.place);
            folders.extend(
                places
                    .filter(|it| it.mirror(&self.rescue.vault) == mirror)
                    .map(|it| it.common_dir.on_disk(&root).join("objects")),
            );
        }
        Ok(folders)
    }

    /// The files in mirrors that git has deleted, where the mirror has all that git put in their place.
    fn departed_objects(&self) -> Result<Vec<PathBuf>> {
        let Some(about) = self.timeline.about().filter(About::exists) else { return Ok(Vec::new()) };
        let mut departed = Vec::new();
        for state in self.rescue.notes()?.repositories {
            let (mirror, objects) = (
                state.place.mirror(&self.rescue.vault),
                state.place.common_dir.on_disk(&about.project).join("objects"),
            );
            let is_mirrored = |pack: &PathBuf| {
                pack.extension().is_none_or(|it| it != "pack")
                    || pack.strip_prefix(&objects).is_ok_and(|it| mirror.join(it).exists())
            };
            if state.gap.is_none()
                && state.is_current(&about.project, false)
                && files::children(&objects.join("pack")).iter().all(is_mirrored)
            {
                let lacks =
                    |objects: &PathBuf, file: &Path| objects.join(file).try_exists().is_ok_and(|is_there| !is_there);
                let sharers = self.users_of(&mirror)?;
                let has_gone = |file: &PathBuf| {
                    file.strip_prefix(&mirror).is_ok_and(|it| sharers.iter().all(|objects| lacks(objects, it)))
                };
                departed.extend(files::descendants(&mirror).map(ignore::DirEntry::into_path).filter(has_gone));
            }
        }
        Ok(departed)
    }
}

/// Applies the policy to the rescue store of `store`, and returns how many bytes that freed.
pub fn retain(store: &Store, deleter: &Deleter, all: &mut [Holdings], gives_notice: bool) -> Result<u64> {
    let vault = Vault::beside(store);
    if !vault.dir.is_dir() {
        return Ok(0);
    }
    // Worktrees share a mirror.
    let has_lost_objects = all.iter().any(|it| it.has_lost_objects);
    all.iter_mut().for_each(|it| it.has_lost_objects = has_lost_objects);
    let (before, budget) = (vault.count_usage(), all.iter().map(|it| it.budget).max().unwrap_or(u64::MAX));
    let mut left = Vec::new();
    for holdings in all.iter().filter(|it| it.rescue.dir.is_dir()) {
        left.extend(holdings.expire(deleter, gives_notice)?);
    }
    deleter.collect_rescued()?;
    if is_crowded(&vault, budget) {
        for holdings in all.iter().filter(|it| !it.has_lost_objects) {
            deleter.delete_rescued(&holdings.departed_objects()?, Grounds::Budget)?;
        }
        left.retain(|it| !it.is_lost || it.is_expired);
        left.sort_by_key(|it| (it.is_lost, it.file.number));
        for portion in
            left.chunk_by(|a, b| a.is_lost == b.is_lost).flat_map(|it| it.chunks(it.len().div_ceil(PORTIONS)))
        {
            if !deleter.collect_rescued()? || vault.usage() <= budget / 100 * ROOMY {
                break;
            }
            delete_looks(portion, deleter, Grounds::Budget)?;
        }
        deleter.collect_rescued()?;
    }
    Ok(before.saturating_sub(vault.usage()))
}

fn delete_looks(looks: &[Ranked], deleter: &Deleter, reason: Grounds) -> Result<()> {
    for Ranked { holdings, file, .. } in
        looks.chunk_by(|a, b| std::ptr::eq(a.holdings, b.holdings)).filter_map(<[_]>::last)
    {
        let _lock = holdings.timeline.lock_for_deleting(PATIENCE)?;
        holdings.rescue.edit_notes(|notes| notes.known_since = notes.known_since.max(file.step))?;
    }
    deleter.delete_rescued(&Vec::from_iter(looks.iter().map(|it| it.file.path.clone())), reason)
}
