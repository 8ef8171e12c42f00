//! The end of a timeline, which the next snapshot builds on.

use anyhow::Result;

use super::heal;
use crate::{
    model::Snapshot,
    scan::{capture::Index, project::Project},
    storage::{
        objects::Checker,
        store::{ObjectWriter, Scrutiny},
        timeline::{Ledger, Timeline, TimelineLock, Token},
    },
};

/// What a recorder remembers of its timeline. It is true for as long as the lock still has `token`.
pub struct Tip {
    pub token: Token,
    pub newest: Option<Snapshot>,
    pub last_sequence: u64,
    pub ledger: Ledger,
}

impl Tip {
    /// Reads the timeline, and mends whatever will be built upon. Afterwards `index` names only objects
    /// that the store has.
    pub fn load(
        project: &Project,
        timeline: &Timeline,
        lock: &TimelineLock,
        writer: &mut ObjectWriter,
        index: &mut Index,
    ) -> Result<Self> {
        let store = &timeline.store;
        let mut needs_check = timeline.take_full_check_request();
        needs_check |= store.mend_packs(if needs_check { Scrutiny::Thorough } else { Scrutiny::Glance })?;
        if needs_check {
            store.remove_truncated_files()?;
            writer.forget_packs();
        }

        let mut ledger = timeline.ledger();
        let mut audit = heal::audit_end(timeline, &ledger, writer)?;
        if audit.found_damage || needs_check {
            tracing::warn!(timeline = %timeline.id, "mending the timeline");
            lock.renew_token()?;
            heal::store_again(project, timeline, writer)?;
            audit = heal::salvage_unsynced(timeline, writer)?;
            index.anchor = None;
        }
        if let Some(newest) = audit.newest.as_mut().filter(|_| needs_check) {
            // What is still damaged is left for `verify`. The next snapshot starts from the rest.
            newest.state = Checker::new(&store.objects(), writer).sound_part(&newest.state)?;
            writer.flush()?;
        }

        let head = || project.repository().filter(|_| store.builds_on_head())?.head().commit;
        let still_pins = |anchor| audit.pins.iter().rev().any(|pin| pin.id == anchor) || head() == Some(anchor);
        if !index.anchor.is_some_and(still_pins) {
            index.forget_missing(|id| writer.holds(id));
        }
        ledger.reconcile(if needs_check { &[] } else { &audit.pins }, audit.newest.as_ref());
        Ok(Self { token: lock.token(), newest: audit.newest, last_sequence: audit.last_sequence, ledger })
    }

    /// Whether nobody has changed the timeline since this was read.
    pub fn is_current(&self, lock: &TimelineLock, writer: &ObjectWriter) -> bool {
        // A project's own gc or a new clone can take objects away without a word to us.
        let has_its_objects = || self.newest.as_ref().is_some_and(|newest| writer.holds(newest.id));
        self.token == lock.token() && (!writer.destination().is_guest() || has_its_objects())
    }
}
