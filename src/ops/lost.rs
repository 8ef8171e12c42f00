//! Listing lost work.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{caller::Caller, json};
use crate::{
    loss::{Loss, LossFinder},
    model::{Oid, RepoPath},
    project::Project,
};

pub struct Request {
    pub timeline: Option<String>,
}

/// In JSON, the files of all losses in one list.
pub struct Reply {
    /// Newest first. Each path is in one of them only.
    pub losses: Vec<Loss>,
    pub project: Project,
}

#[derive(Serialize)]
struct FileFields<'a> {
    #[serde(flatten, serialize_with = "json::path")]
    path: &'a RepoPath,
    id: Oid,
    time: Timestamp,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let project = caller.project();
        let mut history = caller.history(&project, self.timeline.as_deref())?;
        if history.newest().is_some() && self.timeline.is_none() {
            history.add_pending(caller.state_on_disk(&project, &history)?, project.repository().as_ref());
        }
        caller.mention_predecessor(&project, history.timeline.as_ref());
        let mut losses = LossFinder::new(&history).losses()?;
        let mut seen = HashSet::new();
        for loss in &mut losses {
            loss.files.retain(|file| !file.has_twin && seen.insert(file.path.clone()));
            loss.files.sort_by(|a, b| a.path.cmp(&b.path));
        }
        losses.retain(|loss| !loss.files.is_empty());
        Ok(Reply { losses, project })
    }
}

impl Serialize for Reply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let files = self.losses.iter().flat_map(|loss| &loss.files);
        serializer.collect_seq(files.map(|file| FileFields { path: &file.path, id: file.holder, time: file.time }))
    }
}
