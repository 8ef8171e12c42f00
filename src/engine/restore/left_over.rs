//! Naming what taking back a step does not bring back, though the step changed it.

use std::collections::HashSet;

use anyhow::Result;

use super::{goal::Goal, steps::is_reversible};
use crate::{
    engine::history::{Run, own_runs},
    model::{Content, Location, Selection, Snapshot, State, database},
};

impl Goal<'_> {
    /// A step counts as undone although its data file had changed, and stayed. `undone` come newest first.
    pub(super) fn refuse_data_left_by_undoing(&mut self, undone: &[&Snapshot]) -> Result<()> {
        let (history, oldest) = (self.history, undone.last().map_or(u64::MAX, |step| step.sequence));
        let later = history.newest_first().map(|(_, step)| step).take_while(|step| step.sequence > oldest);
        let mut put_back = HashSet::new();
        for restore in later.filter(|step| step.restoration().is_some()) {
            let changes = self.contents.changes_of(restore, &Selection::default())?;
            put_back.extend(changes.iter().map(|change| database::main_file_of(&change.at)));
        }
        for Run { change, first_step, .. } in own_runs(undone, history, &Selection::default())? {
            let at = database::main_file_of(&change.at);
            let is_data = change.is_of_file() && !change.before.is_captured() && !change.after.is_captured();
            let is_seen_to = put_back.contains(&at) || self.wish_for(&at).is_some() || !is_reversible(&change);
            if is_data && !is_seen_to && !self.contents.are_the_same(&self.held(&change.at)?, &change.before) {
                self.give_up(self.changed_since(&at, &first_step.base.state));
            }
        }
        Ok(())
    }

    /// Comes after the wishes for `step` have been made.
    pub(super) fn note_left_over(&mut self, step: &Snapshot, selection: &Selection) -> Result<()> {
        let is_missing = |at: &Location| at.on_disk(self.root).is_ok_and(|path| path.symlink_metadata().is_err());
        let mut gone = self.contents.unkept_between([&step.base.state, &step.state])?;
        gone.retain(|at| selection.reaches(at) && is_missing(at) && !database::is_log_index(at.name()));
        self.conclusion.not_kept.extend(gone);

        let changes = self.contents.own_changes_of(step, &Selection { has_incidental: true, ..selection.clone() })?;
        changes.into_iter().try_for_each(|change| self.note_output(change.at, &change.before))
    }

    /// Comes after the wishes for `target` have been made.
    pub(super) fn note_outputs_unlike(&mut self, target: &State, selection: &Selection) -> Result<()> {
        let changes =
            self.contents.changes(&self.disk, target, &Selection { has_incidental: true, ..selection.clone() })?;
        changes.into_iter().try_for_each(|change| self.note_output(change.at, &change.after))
    }

    fn note_output(&mut self, at: Location, former: &Content) -> Result<()> {
        let is_output = former.is_incidental() && former.file().is_some();
        if is_output && self.wish_for(&at).is_none() && !self.contents.are_the_same(former, &self.held(&at)?) {
            self.conclusion.outputs_left.insert(at);
        }
        Ok(())
    }
}
