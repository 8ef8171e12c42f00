//! Naming what taking back a step does not bring back, though the step changed it.

use anyhow::Result;

use super::goal::Goal;
use crate::model::{Location, Selection, Snapshot, database};

impl Goal<'_> {
    /// Comes after the wishes for `step` have been made.
    pub(super) fn note_left_over(&mut self, step: &Snapshot, selection: &Selection) -> Result<()> {
        let is_missing = |at: &Location| at.on_disk(self.root).is_ok_and(|path| path.symlink_metadata().is_err());
        let mut gone = self.contents.unkept_between([&step.base.state, &step.state])?;
        gone.retain(|at| selection.reaches(at) && is_missing(at) && !database::is_log_index(at.name()));
        self.conclusion.not_kept.extend(gone);

        for change in self.contents.own_changes_of(step, &Selection { has_incidental: true, ..selection.clone() })? {
            let is_output = change.before.is_incidental() && change.before.file().is_some();
            if is_output
                && self.wish_for(&change.at).is_none()
                && !self.contents.are_the_same(&change.before, &self.held(&change.at)?)
            {
                self.conclusion.outputs_left.insert(change.at);
            }
        }
        Ok(())
    }
}
