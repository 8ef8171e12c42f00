//! What a supervisor and its workers have in common.

use std::path::PathBuf;

use crossbeam_channel::Sender;
use prometheus_client::metrics::histogram::Histogram;

use super::{note::Log, pools::ThreadPools, pusher::Pusher};
use crate::scan::watch::Hubs;

pub enum Event {
    Stop,
    Reload,
    /// A worker has taken its first snapshot.
    Ready,
    /// A directory that was watched has turned up at this path.
    Moved(PathBuf),
}

/// What all workers of one process use.
pub struct Shared {
    pub is_background: bool,
    pub is_leashed: bool,
    pub log: Option<Log>,
    pub pools: ThreadPools,
    pub hubs: Hubs,
    pub pusher: Pusher,
    pub latency: Histogram,
    pub events: Sender<Event>,
}
