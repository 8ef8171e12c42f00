//! Giving a snapshot a name, and taking it away again.

use anyhow::Result;

use super::{Checkpoint, DEFAULT_UNIT, Details, Draft, History, Kind, Session, Snapshot, Timeline};
use crate::{
    base::{error::problem, lock::PATIENCE},
    store::{Deleted, Grounds, ObjectWriter, WriterCache},
};

impl Session<'_> {
    /// Records a checkpoint, and returns the one that had its name.
    pub(super) fn checkpoint(&mut self, checkpoint: &Checkpoint, replace: bool) -> Result<Option<Snapshot>> {
        let Checkpoint { unit, name, .. } = checkpoint;
        let old = History::of(self.timeline())?.checkpoint(unit, name);
        if old.is_some() && !replace {
            return Err(problem(
                format!("the checkpoint {unit}/{name} exists already"),
                "choose another name, or add --force to move it here",
            ));
        }
        if self.needs_baseline() {
            self.commit(Draft::new(Kind::Baseline))?;
        }
        let details = Details { checkpoint: Some(checkpoint.clone()), ..Details::default() };
        self.commit(Draft {
            subject: Some(format!("Checkpoint {}", checkpoint.label())),
            details,
            ..Draft::new(Kind::Checkpoint)
        })?;
        self.sync()?;
        Ok(old)
    }
}

impl Checkpoint {
    /// How it is named on the command line.
    pub fn label(&self) -> String {
        if self.unit == DEFAULT_UNIT { self.name.clone() } else { format!("{}/{}", self.unit, self.name) }
    }
}

impl Timeline {
    /// Takes a checkpoint's name and protection away. It may be the only copy of its state, so it
    /// stays as an ordinary snapshot until retention removes it.
    pub fn release_checkpoint(&self, checkpoint: &Snapshot) -> Result<()> {
        let maintenance = self.store.maintenance(PATIENCE)?;
        let writer = ObjectWriter::open(&self.store, 0, WriterCache::default(), PATIENCE)?;
        writer.pin(&self.ref_name(Kind::Manual, checkpoint.sequence), checkpoint.id)?;
        writer.take_unsynced().sync()?;
        let deletion = self.store.deletion(Deleted::Refs, 1, Grounds::Superseded).in_timeline(&self.id);
        let name = self.ref_name(Kind::Checkpoint, checkpoint.sequence);
        maintenance.delete_refs(&[name], &self.store.journal.warrant(&deletion)?)
    }
}
