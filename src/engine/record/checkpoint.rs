//! Giving a snapshot a name.

use anyhow::Result;

use super::locked::{Draft, LockedTimeline};
use crate::{
    engine::history::History,
    model::{Cause, Checkpoint, Snapshot},
    platform::base::error::problem,
};

impl LockedTimeline<'_> {
    /// Records a checkpoint, and returns the one that had its name.
    pub(super) fn checkpoint(&mut self, checkpoint: &Checkpoint, replace: bool) -> Result<Option<Snapshot>> {
        let Checkpoint { unit, name, .. } = checkpoint;
        let old = History::of(self.timeline)?.checkpoint(unit, name);
        if old.is_some() && !replace {
            return Err(problem(
                format!("the checkpoint {unit}/{name} exists already"),
                "choose another name, or add --force to move it here",
            ));
        }
        if self.needs_baseline() {
            self.commit(Draft::new(Cause::Idle))?;
        }
        let subject = Some(format!("Checkpoint {}", checkpoint.label()));
        self.commit(Draft { subject, ..Draft::new(Cause::Checkpoint(checkpoint.clone())) })?;
        self.sync()?;
        Ok(old)
    }
}
