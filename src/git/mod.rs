//! The user's repository, read whatever state it is in, and the `git` program.

mod command;
mod committed;
mod config;
mod repository;
mod tracked;

pub use self::{
    command::Git,
    committed::{BlobIds, Committed, Move},
    config::IgnoreSettings,
    repository::{Repository, read_packed_refs},
    tracked::{Tracked, parse_index, read_index},
};
