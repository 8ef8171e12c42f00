//! How one project's watcher is doing, as its socket, its supervisor and the metrics see it.

use std::{path::PathBuf, sync::Arc, time::Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::protocol::WatcherInfo;

pub type SharedHealth = Arc<Mutex<Health>>;

#[derive(Clone)]
pub struct Health {
    pub info: WatcherInfo,
    pub store: PathBuf,
    /// When a request came or a file changed.
    pub last_used: Instant,
    /// When the loop last came round.
    pub heartbeat: Instant,
    pub last_snapshot: Option<Timestamp>,
    pub snapshots: u64,
    pub failures: u64,
    pub overflows: u64,
    pub skipped: usize,
    /// The last attempt at a snapshot failed, for whatever reason.
    pub is_suspended: bool,
}

impl Health {
    pub fn shared(info: WatcherInfo, store: PathBuf) -> SharedHealth {
        let now = Instant::now();
        let health = Self {
            info,
            store,
            last_used: now,
            heartbeat: now,
            last_snapshot: None,
            snapshots: 0,
            failures: 0,
            overflows: 0,
            skipped: 0,
            is_suspended: false,
        };
        Arc::new(Mutex::new(health))
    }
}
