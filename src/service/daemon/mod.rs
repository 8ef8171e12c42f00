//! Long-running processes and how to talk to them: the watcher, its socket, and the client that
//! asks it for a snapshot or does without. Nothing here knows about any one agent.

mod after_snapshot;
mod background;
mod client;
mod copy_jobs;
mod coverage;
mod everywhere;
mod health;
mod holder;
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
    background::{LEASH_FLAG, STAND_IN_FLAG, TAKE_OVER_FLAG, spawn_leashed_watcher},
    client::{
        COPY_PATIENCE, Via, end_background_watcher, has_caught_files, have_large_files_held, record, record_durably,
        record_for_hook, secure_held_files, secure_held_files_by, take_over_from_hook,
    },
    everywhere::Everywhere,
    note::Note,
    protocol::{WatcherInfo, ping},
    supervisor::{Options, Role, watch},
};
