//! What a store that builds on `HEAD` takes from it.

use anyhow::Result;

use crate::{
    model::{Mode, Oid, State},
    scan::capture::Index,
    storage::{git::Repository, objects::Objects, store::ObjectWriter},
};

/// The tree that `repository` has checked out.
pub fn tree(repository: Option<&Repository>, objects: &Objects) -> Result<Oid> {
    match repository.and_then(|repository| repository.head().commit) {
        Some(commit) => Ok(objects.commit(commit)?.tree),
        None => Ok(Oid::empty_tree(objects.hash)),
    }
}

/// `state` with `HEAD`'s entry for each skipped file, so that git does not show that file as deleted.
pub fn with_stand_ins(
    state: State,
    index: &mut Index,
    repository: Option<&Repository>,
    objects: &Objects,
    writer: &ObjectWriter,
) -> Result<State> {
    if !writer.destination().builds_on_head() || state.marks.is_empty_tree() {
        return Ok(state);
    }
    let committed = tree(repository, objects)?;
    let mut stand_ins = Vec::new();
    for skipped in index.marked_skipped() {
        match objects.entry(committed, &skipped.path)? {
            None | Some((Mode::Commit, _)) => {}
            Some((mode, id)) => stand_ins.push((skipped.path, mode, id)),
        }
    }
    let state = objects.graft(state, &stand_ins, writer)?;
    writer.flush()?;
    Ok(state)
}
