//! The other projects that calls have reached from this one.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Timeline;
use crate::{
    model::{CallId, SessionId},
    platform::base::{
        files::{self, Durability},
        lock::{Access, Lock},
        paths,
    },
};

const MAX_VISITS: usize = 32;
/// A hook holds the lock for one small write.
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1);

/// The last call of one session that named something in another project, or that removed it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Visit {
    #[serde(with = "paths::serde_path")]
    pub project: PathBuf,
    pub session: SessionId,
    pub call: Option<CallId>,
    pub time: Timestamp,
    /// The project is a worktree that the call was about to remove.
    #[serde(default)]
    pub removes: bool,
}

impl Timeline {
    /// Oldest first.
    pub fn visits(&self) -> Vec<Visit> {
        files::read_json(&self.state("visits")).unwrap_or_default()
    }

    pub fn note_visits(&self, new: Vec<Visit>) -> Result<()> {
        self.mend_folders()?;
        let _lock = Lock::acquire(&self.run("visits.lock"), Access::Exclusive, TIMEOUT)?;
        let mut visits = self.visits();
        let replaces = |new: &Visit, old: &Visit| {
            (&new.project, &new.session) == (&old.project, &old.session) && (new.removes || !old.removes)
        };
        visits.retain(|old| !new.iter().any(|it| replaces(it, old)));
        visits.extend(new);
        files::write_json(
            &self.state("visits"),
            &&visits[visits.len().saturating_sub(MAX_VISITS)..],
            Durability::Cached,
        )
    }
}
