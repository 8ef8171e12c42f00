//! The losses that a person has said were meant. That is a decision, and so is kept in no cache.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result};

use super::missing::Loss;
use crate::{
    platform::base::{
        error::IfPresent,
        files::{self, Durability},
        lock::LOCK_TIMEOUT,
    },
    storage::timeline::Timeline,
};

/// The sequence numbers of their steps. If they are damaged, those losses are reported again.
pub fn dismissed_steps(timeline: &Timeline) -> Result<BTreeSet<u64>> {
    let file = timeline.dismissed_file();
    let bytes = fs::read(&file).if_present().with_context(|| format!("cannot read {}", file.display()))?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
}

/// Stops reporting `loss`, and keeping its snapshots.
pub fn dismiss(timeline: &Timeline, loss: &Loss) -> Result<()> {
    let hiding = loss.items.iter().filter_map(|item| item.hidden_at);
    dismiss_steps(timeline, loss.steps.iter().map(|step| step.sequence).chain(hiding))
}

pub fn dismiss_steps(timeline: &Timeline, sequences: impl IntoIterator<Item = u64>) -> Result<()> {
    let _lock = timeline.lock(LOCK_TIMEOUT)?;
    let mut steps = dismissed_steps(timeline)?;
    steps.extend(sequences);
    files::write_json(&timeline.dismissed_file(), &steps, Durability::Synced)
}
