//! Using what the project's git has done already, for the first capture of a large checkout.

use std::path::Path;

use anyhow::Result;

use crate::storage::{
    git::{CleanFiles, Repository},
    objects::Sink,
    store::ObjectWriter,
};

/// Fewer files than this are hashed and stored in a moment.
const WORTHWHILE_FILES: usize = 1000;
const SAMPLE_EVERY: usize = 16;

/// Has the store borrow the packs of `repository` if it lacks many of its files, and returns what spares hashing those.
pub fn head_start(top: &Path, repository: &Repository, writer: &ObjectWriter) -> Result<Option<CleanFiles>> {
    let is_usable =
        |clean: &CleanFiles| clean.staged().count() >= WORTHWHILE_FILES && repository.hash_kind() == writer.hash();
    let Some(clean) = CleanFiles::of(top, repository).filter(is_usable) else { return Ok(None) };
    let missing = clean.staged().step_by(SAMPLE_EVERY).filter(|blob| !writer.is_packed(*blob)).count() * SAMPLE_EVERY;
    if missing >= WORTHWHILE_FILES && !writer.destination().is_guest() {
        writer.borrow_packs(repository)?;
    }
    Ok(Some(clean))
}
