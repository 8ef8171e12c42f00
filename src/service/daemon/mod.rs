//! Long-running processes and how to talk to them: the watcher, its socket, and the client that
//! asks it for a snapshot or does without. Nothing here knows about any one agent.

mod after_snapshot;
mod background;
mod client;
mod copy_jobs;
mod coverage;
mod health;
mod metrics;
mod note;
mod pools;
mod protocol;
mod pusher;
mod screening;
mod server;
mod shared;
mod supervisor;
mod worker;
mod worker_loop;

pub use self::{
    background::{LEASH_FLAG, spawn_leashed_watcher},
    client::{Via, end_background_watcher, record, record_durably, record_for_hook, secure_held_files},
    note::Note,
    protocol::{WatcherInfo, ping},
    supervisor::{Options, Role, watch},
};
