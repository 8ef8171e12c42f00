//! Taking a snapshot, with a name or without.

use anyhow::Result;
use serde::Serialize;

use super::caller::Caller;
use crate::{
    engine::history::{History, check_checkpoint_name},
    model::{Checkpoint, Oid, Trigger},
    platform::base::{error::problem, text},
    scan::{capture::runaway_warning, project::Project},
    service::daemon::{self, Via},
};

pub struct Request {
    pub message: Option<String>,
}

#[derive(Serialize)]
pub struct Reply {
    pub created: bool,
    /// The newest snapshot, if there is any.
    pub id: Option<Oid>,
    pub files_hashed: usize,
    pub via: Route,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    Watcher,
    Scan,
}

pub enum CheckpointRequest {
    Set {
        checkpoint: Checkpoint,
        replace: bool,
    },
    /// The name may be `UNIT/NAME`.
    Delete {
        unit: String,
        name: String,
    },
}

#[derive(Serialize)]
pub struct CheckpointReply {
    pub id: Option<Oid>,
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
    pub created: bool,
    pub deleted: bool,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        caller.check_dir_exists()?;
        record(caller, &caller.project_with_sound_settings()?, &Trigger::Manual { message: self.message })
    }
}

impl CheckpointRequest {
    pub fn run(self, caller: &Caller) -> Result<CheckpointReply> {
        let project = caller.project_with_sound_settings()?;
        match self {
            Self::Set { checkpoint, replace } => {
                check_checkpoint_name(&checkpoint.unit, &checkpoint.name)?;
                let id = record(caller, &project, &Trigger::Checkpoint { checkpoint: checkpoint.clone(), replace })?.id;
                Ok(CheckpointReply { id, checkpoint, created: true, deleted: false })
            }
            Self::Delete { unit, name } => delete_checkpoint(&project, Checkpoint { unit, name, auto: false }),
        }
    }
}

/// Records what `trigger` calls for, and warns of runaways.
pub fn record(caller: &Caller, project: &Project, trigger: &Trigger) -> Result<Reply> {
    let (outcome, via) = daemon::record(project, trigger, &*caller.audience)?;
    let via = match via {
        Via::Watcher => Route::Watcher,
        Via::Scan(runaways) => {
            runaways.iter().for_each(|folder| caller.audience.warn(&runaway_warning(&folder.path)));
            Route::Scan
        }
    };
    Ok(Reply { created: outcome.created, id: outcome.newest, files_hashed: outcome.files_read, via })
}

fn delete_checkpoint(project: &Project, asked: Checkpoint) -> Result<CheckpointReply> {
    let history = History::of_project(project)?;
    let by_label = || asked.name.split_once('/').and_then(|(unit, name)| history.checkpoint(unit, name));
    let found = history.checkpoint(&asked.unit, &asked.name).or_else(by_label);
    let (Some(found), Some(timeline)) = (found, &history.timeline) else {
        return Err(problem(
            format!("there is no checkpoint {}", text::printable(asked.label())),
            "`wipsnap list` shows them; give --unit if it has one",
        ));
    };
    timeline.release_checkpoint(&found)?;
    let checkpoint = found.checkpoint().cloned().unwrap_or(asked);
    Ok(CheckpointReply { id: Some(found.id), checkpoint, created: false, deleted: true })
}
