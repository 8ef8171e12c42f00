//! A quick look at a call, which clears most of them without judging.

use anyhow::Result;

use super::rule;
use crate::{
    model::{Difference, Selection, Snapshot},
    platform::sys::file_clock,
    storage::objects::Objects,
};

/// Content that the store first got longer before a snapshot may be an earlier version come back.
const FRESH_NANOS: i64 = 20_000_000;

/// Whether the rule could find that `step` discarded something of which snapshots know.
pub fn may_have_discarded(step: &Snapshot, objects: &Objects) -> Result<bool> {
    if step.state.ignored != step.base.state.ignored || step.state.marks != step.base.state.marks {
        return Ok(true);
    }
    let began = file_clock::real_nanos() - FRESH_NANOS;
    for Difference { before, after, .. } in objects.own_differences(step, &Selection::default())? {
        let Some(old) = before.file() else { continue };
        let Some(new) = after.file() else { return Ok(true) };
        let is_fresh = objects.written_at(new.blob).is_some_and(|written| written > began);
        if !is_fresh || rule::could_be_overwritten(&objects.blob(old.blob)?, &objects.blob(new.blob)?) {
            return Ok(true);
        }
    }
    Ok(false)
}
