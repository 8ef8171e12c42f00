//! Switching a project's recording off and on.

use anyhow::Result;
use serde::Serialize;

use super::{caller::Caller, snapshot};
use crate::{
    model::Trigger,
    platform::base::{
        clock,
        files::{self, Durability},
        scratch,
    },
};

pub struct Request {
    pub paused: bool,
}

#[derive(Serialize)]
pub struct Reply {
    pub paused: bool,
    pub changed: bool,
}

impl Request {
    pub fn run(self, caller: &Caller) -> Result<Reply> {
        let (project, Self { paused }) = (caller.project(), self);
        project.check_capturable()?;
        let timeline = project.open_timeline()?;
        let changed = timeline.is_paused() != paused;
        if changed && paused {
            // A project that is being kept out from the start gets no first snapshot.
            if !timeline.pins()?.is_empty() {
                snapshot::record(caller, &project, &Trigger::Idle)?;
            }
            timeline.create_folders()?;
            files::replace(&timeline.paused_file(), b"", Durability::Synced)?;
        } else if changed {
            files::write_json(&timeline.resumed_file(), &clock::now(), Durability::Synced)?;
            scratch::discard(&timeline.paused_file())?;
            snapshot::record(caller, &project, &Trigger::Idle)?;
        }
        Ok(Reply { paused, changed })
    }
}
