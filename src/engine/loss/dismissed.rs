//! The losses that a person has said were meant. That is a decision, and so is kept in no cache.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context, Result};

use super::missing::Loss;
use crate::{
    engine::history::History,
    platform::base::{
        error::IfPresent,
        files::{self, Durability},
        lock::LOCK_TIMEOUT,
    },
    storage::timeline::Timeline,
};

/// The sequence numbers of their steps.
pub fn dismissed_steps(timeline: &Timeline, history: &History) -> Result<BTreeSet<u64>> {
    // A directory that comes back as it was gives the number to an ordinary step.
    let is_still_a_removal = |sequence: &u64| {
        let is_pending = history.pending().is_some_and(|(_, step)| step.sequence == *sequence);
        let is_gone = || history.about().is_some_and(|about| !about.project.exists());
        (is_pending && is_gone()) || history.numbered(*sequence).is_some_and(|step| history.was_remade_in(step))
    };
    let mut steps = read(&timeline.dismissed_file())?;
    steps.extend(read(&timeline.dismissed_removals_file())?.into_iter().filter(is_still_a_removal));
    Ok(steps)
}

/// Stops reporting `loss`, and keeping its snapshots. A step of it that is not recorded must be the project's removal.
pub fn dismiss(timeline: &Timeline, loss: &Loss) -> Result<()> {
    if let Some(removal) = loss.steps.iter().find(|step| step.recorded_id().is_none()) {
        add(timeline, &timeline.dismissed_removals_file(), [removal.sequence])?;
    }
    let recorded = loss.steps.iter().filter(|step| step.recorded_id().is_some()).map(|step| step.sequence);
    dismiss_steps(timeline, recorded.chain(loss.items.iter().filter_map(|item| item.hidden_at)))
}

pub fn dismiss_steps(timeline: &Timeline, sequences: impl IntoIterator<Item = u64>) -> Result<()> {
    add(timeline, &timeline.dismissed_file(), sequences)
}

fn add(timeline: &Timeline, file: &Path, sequences: impl IntoIterator<Item = u64>) -> Result<()> {
    let _lock = timeline.lock(LOCK_TIMEOUT)?;
    let mut steps = read(file)?;
    steps.extend(sequences);
    files::write_json(file, &steps, Durability::Synced)
}

/// If it is damaged, those losses are reported again.
fn read(file: &Path) -> Result<BTreeSet<u64>> {
    let bytes = fs::read(file).if_present().with_context(|| format!("cannot read {}", file.display()))?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
}
