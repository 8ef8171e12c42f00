//! What the rescue store saw during each step.

use std::collections::BTreeMap;

use anyhow::Result;

use super::History;
use crate::{
    model::{RepoPathBuf, Snapshot, State},
    scan::{
        project::Survey,
        rescue::{Keeper, Look, Rescue, Turnover},
    },
};

impl History {
    /// `None` before the first snapshot.
    pub fn rescue(&self) -> Option<Rescue> {
        self.timeline.as_ref().map(Rescue::of)
    }

    /// Has the pending step include what became of precious files. Without a survey, the project is gone.
    pub fn add_unrecorded(&mut self, survey: Option<&mut Survey>) -> Result<()> {
        let Some((timeline, about)) = self.timeline.as_ref().and_then(|it| Some((it, it.about()?))) else {
            return Ok(());
        };
        let keeper = Keeper::new(timeline, &about.project, &timeline.settings(&about));
        let step = self.pins.last().map_or(0, |pin| pin.sequence) + 1;
        self.unrecorded = Some(keeper.unrecorded(survey.map(|it| &mut it.scanner), step)?);
        Ok(())
    }

    /// Adds the step in which the project's directory went.
    pub fn add_removal(&mut self) -> Result<()> {
        self.add_pending(State::empty(self.store.hash), None);
        self.add_unrecorded(None)
    }

    /// The looks that led up to `step`, oldest first. Unless `all` are asked for, only those that called for it.
    pub fn looks_of(&self, step: &Snapshot, all: bool) -> Result<Vec<Look>> {
        let listed = match (self.look_files.get(), self.rescue()) {
            (Some(listed), _) => listed,
            (None, Some(rescue)) => {
                let listed = rescue.look_files()?;
                self.look_files.get_or_init(|| listed)
            }
            (None, None) => return Ok(Vec::new()),
        };
        let own = listed[listed.partition_point(|it| it.step < step.sequence)..]
            .iter()
            .take_while(|it| it.step == step.sequence);
        let recorded = own.filter(|it| all || it.is_notable).filter_map(|it| it.read().transpose());
        recorded.chain(self.unrecorded.clone().filter(|_| step.is_pending()).map(Ok)).collect()
    }

    /// The looks that called for `step` or for a snapshot during its call, oldest first.
    pub fn looks_of_row(&self, step: &Snapshot) -> Result<Vec<Look>> {
        let Some(end) = self.position_of(step.sequence).ok().filter(|at| self.pins[*at].id == step.id) else {
            return Ok(Vec::new());
        };
        let began = step.call().and(step.base.sequence).unwrap_or(step.sequence);
        let start = self.position_of(began + 1).unwrap_or_else(|place| place);
        let during = (start..end).filter_map(|at| self.at(at)).filter(|it| it.is_incidental());
        Ok(during.chain([step]).map(|it| self.looks_of(it, false)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// What `step` did to precious files that it named or destroyed: each path once, from first to last.
    pub fn turnovers_of(&self, step: &Snapshot) -> Result<Vec<Turnover>> {
        let mut net = BTreeMap::<RepoPathBuf, Turnover>::new();
        for later in self.looks_of_row(step)?.into_iter().flat_map(|look| look.files) {
            match net.get_mut(&later.path) {
                Some(first) => first.after = later.after,
                None if later.fate.is_notable() => _ = net.insert(later.path.clone(), later),
                None => {}
            }
        }
        Ok(net.into_values().filter(|it| it.before.or(it.after).is_some()).collect())
    }
}
