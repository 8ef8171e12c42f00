//! The user's repository, read whatever state it is in, and the `git` program.

mod attributes;
mod clean;
mod command;
mod committed;
mod config;
mod repository;
mod tracked;
mod version;

pub use self::{
    clean::clean_id,
    command::Git,
    committed::{BlobIds, Committed},
    config::{GitSettings, Spelling},
    repository::{Move, Repository, packed_lines, read_packed_refs},
    tracked::{Tracked, parse_index, read_index},
    version::GitVersion,
};
