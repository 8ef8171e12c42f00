//! Looking after stores: retention, compaction, verifying, and copying to and from remotes.
//!
//! Only this module deletes a sound snapshot, and only through `delete`. It never writes to a working tree.

mod delete;

pub mod prune;
pub mod purge;
pub mod transfer;
pub mod verify;
mod verify_rescued;
