//! Long-running processes and how to talk to them: the watcher, its socket, and the client that
//! asks it for a snapshot or does without. Nothing here knows about any one agent.

mod aftercare;
mod background;
mod client;
mod coverage;
mod health;
mod metrics;
mod protocol;
mod pusher;
mod server;
mod supervisor;
mod worker;

use std::path::Path;

pub use self::{
    background::{LEASH_FLAG, spawn_leashed_watcher},
    client::{Via, ping, record, record_durably, record_for_hook},
    protocol::WatcherInfo,
    supervisor::{Options, Role, watch},
};
use crate::timeline::{History, Snapshot};

/// Something that a watcher has to say about one project.
pub enum Note<'a> {
    Watching,
    Progress { done: usize, total: usize },
    Snapshot { snapshot: &'a Snapshot, history: &'a History, lost_files: usize },
    Warning(&'a str),
    Info(&'a str),
}

/// Gets each note with its project's root. It is called from several threads.
pub type Log = std::sync::Arc<dyn Fn(&Path, Note) + Send + Sync>;
