//! Using what the project's git has done already, for the first capture of a large checkout.

use anyhow::Result;

use crate::{
    model::Oid,
    storage::{
        git::{Repository, read_index},
        objects::Sink,
        store::ObjectWriter,
    },
};

/// Fewer files than this are hashed and stored in a moment.
const WORTHWHILE_FILES: usize = 1000;
const SAMPLE_EVERY: usize = 16;

/// Has the store borrow the packs of `repository` if it lacks many of its files. Every file is hashed all the same,
/// since nothing tells which filters were set up when git last wrote it.
pub fn head_start(repository: &Repository, writer: &ObjectWriter) -> Result<()> {
    let is_usable = repository.hash_kind() == writer.hash() && !writer.destination().is_guest();
    let Some(index) = is_usable.then(|| read_index(repository)).flatten() else { return Ok(()) };
    let sample = index.entries().iter().step_by(SAMPLE_EVERY);
    let missing = sample.filter(|entry| !writer.is_packed(Oid(entry.id))).count() * SAMPLE_EVERY;
    if missing >= WORTHWHILE_FILES {
        writer.borrow_packs(repository)?;
    }
    Ok(())
}
