//! A quick look at a call, which clears most of them without judging.

use anyhow::Result;

use super::rule;
use crate::{
    engine::history::Contents,
    model::{Change, Handling, Location, Selection, Snapshot, database},
    platform::sys::file_clock,
};

/// Content that the store first got longer before a snapshot may be an earlier version come back.
const FRESH_NANOS: i64 = 20_000_000;

/// Whether the rule could find that `step` discarded something.
pub fn may_have_discarded(step: &Snapshot, contents: &Contents) -> Result<bool> {
    let (base, state) = (&step.base.state, &step.state);
    // What a repository dropped is in the notes of this snapshot, or of one that was taken while the call ran.
    let has_notes_before = step.base.sequence != step.previous && base.record != state.record;
    if has_notes_before
        || has_telling_notes(step, contents)?
        || (base.ignored, base.marks) != (state.ignored, state.marks)
    {
        return Ok(true);
    }

    let began = file_clock::real_nanos() - FRESH_NANOS;
    let changes = contents.own_changes_of(step, &Selection::default())?;
    if contents.database_changes(&changes, [base, state]).iter().any(|change| contents.may_have_lost_rows(change)) {
        return Ok(true);
    }
    for Change { before, after, .. } in changes {
        let is_harmless = match (before.file(), after.file()) {
            (None, _) => contents.check(&before).is_ok(),
            (Some(_), None) => false,
            (Some(old), Some(new)) if !old.is_captured() => {
                contents.size(new) > contents.size(old) / 2 && !new.is_committed()
            }
            (Some(old), Some(new)) => {
                let is_fresh = contents.stored_at(new).is_some_and(|stored| stored > began);
                let (old, new) = (contents.read(old)?, contents.read(new)?);
                is_fresh && !rule::could_be_overwritten(&old, &new) && !rule::is_replaced(&old, &new)
            }
        };
        if !is_harmless {
            return Ok(true);
        }
    }
    Ok(false)
}

/// That a call edited a database says no more than the quick guess below, and counting its rows would hold the hook up.
fn has_telling_notes(step: &Snapshot, contents: &Contents) -> Result<bool> {
    let notes = contents.notes_of(step)?;
    let is_edited_database = |(at, handling): (&Location, &Handling)| {
        *handling == Handling::Edited && contents.database_at(&step.state, &database::main_file_of(at)).is_some()
    };
    Ok(!notes.dropped.is_empty()
        || !notes.named.iter().all(is_edited_database)
        || (step.notes.is_some() && notes.named.is_empty()))
}
