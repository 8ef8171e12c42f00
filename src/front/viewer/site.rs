//! What all requests share.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use parking_lot::Mutex;

use super::standing::Looks;
use crate::{
    platform::sys::stamp::Stamp,
    service::types::{Project, Timeline, Transcript},
};

pub struct Site {
    /// It travels in every URL. A cookie would be sent to every other port on this machine too.
    pub token: String,
    pub project: Project,
    /// The one that was asked for, or the project's own if it had one at the start.
    pub timeline: Option<Timeline>,
    pub allows_undo: bool,
    /// Requests that write take turns.
    pub turn_to_write: Mutex<()>,
    /// The transcripts that have been read, for as long as their files stay unchanged.
    pub transcripts: Mutex<HashMap<PathBuf, (Stamp, Arc<Transcript>)>>,
    /// The steps that pages of what is new have opened on, so that marking some does not change those pages.
    pub reviews: Mutex<HashMap<u64, Vec<u64>>>,
    pub looks: Looks,
}

impl Site {
    pub fn new(token: String, project: Project, timeline: Option<Timeline>, allows_undo: bool) -> Self {
        Self {
            token,
            project,
            timeline,
            allows_undo,
            turn_to_write: Mutex::default(),
            transcripts: Mutex::default(),
            reviews: Mutex::default(),
            looks: Looks::default(),
        }
    }
}
