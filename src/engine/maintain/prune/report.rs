//! What a prune did, and what it could not do.

use std::path::PathBuf;

use anyhow::Result;

use super::retention::Reason;
use crate::{
    model::{Checkpoint, Oid, RepoPathBuf},
    platform::base::text,
    storage::{
        settings::Dirs,
        store::{Deleted, Deletion, Store},
        timeline::{Timeline, Variables},
    },
};

#[derive(Default)]
pub struct Report {
    pub deleted: Vec<Oid>,
    pub deleted_checkpoints: Vec<Checkpoint>,
    pub kept: Vec<(Oid, Reason)>,
    pub bytes_freed: u64,
    /// The place of each copy of a dismissed loss that goes.
    pub dismissed_copies: Vec<PathBuf>,
    /// One message for each store that could not be pruned.
    pub problems: Vec<String>,
    /// The stores that are over their budget all the same.
    pub overruns: Vec<Overrun>,
}

/// A store that takes more space than it may.
pub struct Overrun {
    pub store: PathBuf,
    pub bytes: u64,
    pub budget: u64,
    /// The project paths that take most of it.
    pub paths: Vec<(RepoPathBuf, u64)>,
}

impl Overrun {
    /// `None` if the store is within its budget.
    pub fn of(dirs: &Dirs, store: &Store) -> Result<Option<Self>> {
        let own_budget = |timeline: &Timeline| {
            anyhow::Ok(timeline.retention(dirs, timeline.about().as_ref(), Variables::Recorded)?.max_store_bytes)
        };
        let budgets = Timeline::all_in(store)?.iter().map(own_budget).collect::<Result<Vec<_>>>()?;
        Self::over(store, budgets.into_iter().max().unwrap_or(u64::MAX))
    }

    pub(super) fn over(store: &Store, budget: u64) -> Result<Option<Self>> {
        let bytes = store.prunable_usage();
        if store.is_guest() || bytes <= budget {
            return Ok(None);
        }
        Ok(Some(Self { store: store.folder.clone(), bytes, budget, paths: store.heaviest_paths()? }))
    }

    pub fn describe(&self) -> String {
        let name = |(path, bytes): &(RepoPathBuf, u64)| format!("{} ({})", text::printable(path), text::size(*bytes));
        let paths: Vec<_> = self.paths.iter().map(name).collect();
        let (bytes, budget) = (text::size(self.bytes), text::size(self.budget));
        format!("it takes {bytes}, over its budget of {budget}, and most of that is {}", paths.join(", "))
    }
}

/// What retention last took from `timeline`.
pub fn last_removed(timeline: &Timeline) -> Option<Deletion> {
    let is_meant = |deletion: &Deletion| deletion.what == Deleted::Snapshots && deletion.timeline == Some(timeline.id);
    timeline.store.journal.entries().into_iter().rfind(is_meant)
}
