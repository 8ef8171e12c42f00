//! The rescue store as it is on the disk: the records of what snapshots leave out, and the copies that they name.
//!
//! Content comes first, then the record that names it, then the snapshot that names the record. A record never
//! changes. It never leaves the machine either.

mod chunks;
mod garbage;
mod keyed;
mod open_version;
mod present;
mod reader;
mod record;
mod sealing;
mod spool;
mod tree;
mod writer;

pub use self::{
    chunks::{ChunkStore, LAST_RESERVE_BYTES},
    garbage::References,
    keyed::{KeyedCopy, write_link},
    open_version::OpenVersion,
    present::{Awaited, Present, Urgency},
    reader::{SavedReader, WrittenOff},
    record::{Entries, Entry, GitEntry, SavedFile, Unkept, entries_within},
    sealing::{Key, Keys},
    spool::{Caught, Deed, Keeping, Spool, SpoolWriter},
    tree::Edits,
    writer::{ChunkWriter, Terms},
};
