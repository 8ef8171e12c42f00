//! Making sure of both ends of a plan before anything is changed: what it writes, and a copy of what it replaces.

use std::{collections::HashMap, io::Write};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{goal::Goal, plan::Plan, report::RefusalReason};
use crate::{
    engine::{
        history::{Contents, Database, MAX_READ_BYTES},
        record::LockedTimeline,
    },
    model::{Change, ContentId, Danger, Harm, Location, NoCopyReason, State, Version, database},
    platform::base::on_all_cores,
};

/// Each thread opens the stores once for so many files.
pub const BATCH: usize = 256;

/// Beyond these, contents are read from the store a second time.
const MAX_KEPT_BYTES: usize = 128 << 20;
const MAX_KEPT_FILES: usize = 8192;

/// The contents that a plan writes, as far as they have been read and checked already.
#[derive(Default)]
pub struct Checked(Mutex<(HashMap<ContentId, Vec<u8>>, usize)>);

impl Checked {
    /// Reads what `plan` writes. Damage to a snapshot is an error, since the next attempt may mend it. Any other
    /// file that cannot be read is refused, and a very large one is checked only as it is written.
    pub fn of(plan: &mut Plan, goal: &Goal) -> Result<Self> {
        let checked = Self::default();
        let is_quick =
            |(_, version): &(_, Version)| version.is_captured() || goal.contents.size(*version) <= MAX_READ_BYTES;
        let versions = Vec::from_iter(plan.writes().filter(is_quick).map(|(edit, version)| (&edit.at, version)));
        let failures = read_each(goal.contents, &versions, "cannot restore", |contents, version| {
            checked.keep(version, contents.read(version)?);
            Ok(())
        })?;
        plan.edits.retain(|edit| !failures.contains_key(&edit.at));
        for (at, error) in failures {
            plan.refuse(&at, RefusalReason::Failed, format!("{error:#}"));
        }
        plan.keep_databases_whole(&[]);
        Ok(checked)
    }

    fn keep(&self, version: Version, bytes: Vec<u8>) {
        let (kept, total) = &mut *self.0.lock();
        *total += bytes.len();
        if *total <= MAX_KEPT_BYTES && kept.len() < MAX_KEPT_FILES {
            kept.insert(version.id(), bytes);
        }
    }

    pub fn write_into(&self, version: Version, contents: &Contents, out: &mut dyn Write) -> Result<()> {
        let kept = self.0.lock().0.remove(&version.id());
        match kept {
            Some(bytes) => Ok(out.write_all(&bytes)?),
            None => contents.write_into(version, out),
        }
    }
}

impl Plan {
    /// Has whatever it replaces recorded, and reads each copy back. An edit that would leave none is refused.
    pub fn secure(&mut self, locked: &mut LockedTimeline, goal: &Goal, force: bool) -> Result<()> {
        let contents = goal.contents;
        let needs_declaring = |edit: &&Change| {
            edit.is_of_file() && (!edit.is_captured() || contents.is_seen_on_demand(&goal.disk, &edit.at))
        };
        let declared = self
            .edits
            .iter()
            .filter(needs_declaring)
            .map(|edit| Ok(Danger::new(edit.at.on_disk(goal.root)?, Harm::Remove)));
        let open = self.reloads.iter().flat_map(|open| database::set_of(&open.edit.at));
        let open = open.map(|at| Ok(Danger::new(at.on_disk(goal.root)?, Harm::Edit)));
        locked.declare(declared.chain(open).collect::<Result<_>>()?)?;
        let (state, stored) = (locked.complete_state()?, contents.without_previews());
        for open in &mut self.reloads {
            let is_sound = |it: &Database| {
                it.files().into_iter().filter_map(|(_, file)| file).all(|it| stored.read_back(it).is_ok())
            };
            open.saved = stored.database_at(&state, &open.edit.at).filter(is_sound);
        }

        let mut unsaved = self.without_sound_copies(contents, &locked.complete_state()?)?;
        if !unsaved.is_empty() {
            locked.save_again(&Vec::from_iter(unsaved.into_keys()))?;
            unsaved = self.without_sound_copies(contents, &locked.complete_state()?)?;
        }
        for mut edit in std::mem::take(&mut self.edits) {
            let why = unsaved.get(&edit.at).filter(|_| edit.is_of_file());
            if why.is_none_or(|why| self.make_do_without_copy(&mut edit, *why, force)) {
                self.edits.push(edit);
            }
        }
        self.keep_databases_whole(&[]);
        Ok(())
    }

    /// The places at which it replaces a file that `state` cannot give back, each with why.
    fn without_sound_copies(&self, contents: &Contents, state: &State) -> Result<HashMap<Location, NoCopyReason>> {
        // What the disk has been previewed as is no copy.
        let stored = contents.without_previews();
        let (mut unsaved, mut copies) = (HashMap::new(), Vec::new());
        for Change { at, before, .. } in &self.edits {
            let Some(found) = before.file().filter(|it| !it.is_empty()) else { continue };
            let copy = if found.is_captured() { before.clone() } else { stored.at(state, at)? };
            let is_of_it =
                |version: &Version| version.stamp().map(|it| it.identity()) == found.stamp().map(|it| it.identity());
            match (stored.check(&copy), copy.file().filter(is_of_it)) {
                (Ok(()), Some(version)) => copies.push((at, version)),
                (Ok(()), None) => _ = unsaved.insert(at.clone(), NoCopyReason::Pending),
                (Err(why), _) => _ = unsaved.insert(at.clone(), why),
            }
        }
        let damaged = read_each(&stored, &copies, "there is no sound copy of", Contents::read_back)?;
        unsaved.extend(damaged.into_keys().map(|at| (at, NoCopyReason::Unreadable)));
        Ok(unsaved)
    }
}

/// Runs `read` on all cores, and returns its failures. One in a snapshot's own file fails the whole.
fn read_each(
    contents: &Contents,
    versions: &[(&Location, Version)],
    failure: &str,
    read: impl Fn(&Contents, Version) -> Result<()> + Sync,
) -> Result<HashMap<Location, anyhow::Error>> {
    let batches = Vec::from_iter(versions.chunks(BATCH).map(|batch| (batch, contents.fork())));
    let read_batch = |(batch, contents): (&[(&Location, Version)], Contents)| {
        let mut failures = Vec::new();
        for &(at, version) in batch {
            match read(&contents, version) {
                Err(error) if !version.is_captured() => failures.push((at.clone(), error)),
                read => read.with_context(|| format!("{failure} {at}, so nothing was changed"))?,
            }
        }
        Ok(failures)
    };
    let failures = on_all_cores(|| batches.into_par_iter().map(read_batch).collect::<Result<Vec<_>>>())??;
    Ok(failures.into_iter().flatten().collect())
}
