//! What one snapshot changed, how two differ, and one file as a snapshot has it.

use std::path::PathBuf;

use anyhow::Result;
use serde::{
    Serialize, Serializer,
    ser::{Error as _, SerializeMap},
};

use super::{
    caller::Caller,
    review::{Comparison, Review},
    step::{CountedChange, Step},
};
use crate::{
    base::error,
    history::{Change, StepSet, missing_file},
    model::Slot,
};

/// Which timeline, and which of its files.
pub struct Scope {
    pub timeline: Option<String>,
    pub paths: Vec<PathBuf>,
}

pub struct Show {
    pub id: String,
    pub scope: Scope,
}

pub struct Diff {
    pub between: Between,
    pub scope: Scope,
}

pub enum Between {
    /// Without `to`, the disk.
    Snapshots { from: String, to: Option<String> },
    /// The start and the end of a turn or session.
    Ends(StepSet),
}

pub struct Cat {
    pub id: String,
    pub path: PathBuf,
    pub timeline: Option<String>,
}

#[derive(Serialize)]
pub struct Shown {
    #[serde(flatten)]
    pub step: Step,
    #[serde(flatten)]
    pub changes: Changes,
}

/// Changed files, whose contents are read only when figures or patches are asked for.
pub struct Changes {
    pub files: Vec<Change>,
    review: Review,
}

impl Show {
    pub fn run(self, caller: &Caller) -> Result<Shown> {
        let project = caller.project();
        let review = Review::new(caller.history(&project, self.scope.timeline.as_deref())?);
        let history = review.history();
        let snapshot = history.resolve(&self.id)?;
        let files = review.changes(Comparison::Step(&snapshot), &caller.selection(&project, &self.scope.paths)?)?;
        let step = review.counter().step(&history.row_of(&snapshot));
        Ok(Shown { step, changes: Changes { files, review } })
    }
}

impl Diff {
    pub fn run(self, caller: &Caller) -> Result<Changes> {
        let project = caller.project();
        let review = Review::new(caller.history(&project, self.scope.timeline.as_deref())?);
        let (history, selection) = (review.history(), caller.selection(&project, &self.scope.paths)?);
        let files = match &self.between {
            Between::Ends(set) => review.changes(Comparison::Net(&history.steps_of(set)?), &selection)?,
            Between::Snapshots { from, to } => {
                let from = history.resolve(from)?.state;
                let to = match to {
                    Some(id) => history.resolve(id)?.state,
                    None => caller.state_on_disk(&project, history)?,
                };
                review.changes(Comparison::States(from, to), &selection)?
            }
        };
        Ok(Changes { files, review })
    }
}

impl Cat {
    pub fn run(self, caller: &Caller) -> Result<Vec<u8>> {
        let project = caller.project();
        let history = caller.history(&project, self.timeline.as_deref())?;
        let (snapshot, path) = (history.resolve(&self.id)?, caller.project_path(&project, &self.path)?);
        match history.objects.slot(&snapshot.state, &path)? {
            Slot::File(version) => history.objects.blob(version.blob),
            slot => Err(missing_file(&snapshot, &path, slot)),
        }
    }
}

impl Changes {
    pub fn counted(&self) -> Result<Vec<CountedChange>> {
        let count = |change: &Change| Ok(CountedChange { stat: self.review.stat(change)?, change: change.clone() });
        self.files.iter().map(count).collect()
    }

    /// One for each file.
    pub fn patches(&self) -> impl Iterator<Item = Result<Vec<u8>>> {
        self.files.iter().map(|change| self.review.patch(change))
    }
}

impl Serialize for Changes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let counted = self.counted().map_err(|cause| S::Error::custom(error::describe(&cause)))?;
        let mut fields = serializer.serialize_map(Some(1))?;
        fields.serialize_entry("changes", &counted)?;
        fields.end()
    }
}
