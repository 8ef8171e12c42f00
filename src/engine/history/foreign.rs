//! The snapshots that auto-snapshot and fspec left in a project's repository.

use bstr::ByteSlice;
use jiff::Timestamp;

use crate::{
    model::{Base, Cause, Checkpoint, Head, Oid, Selection, Snapshot, State},
    platform::base::text,
    storage::{
        objects::Objects,
        store::{SNAPSHOT_REFS, Store},
    },
};

const FSPEC_REFS: &str = "refs/fspec-checkpoints/";

/// Newest first. Only a store that is a guest in the repository has any.
pub fn all_in(store: &Store, objects: &Objects) -> Vec<Snapshot> {
    let Some(repository) = store.host_repository() else { return Vec::new() };
    let refs = [SNAPSHOT_REFS, FSPEC_REFS].into_iter().flat_map(|prefix| repository.refs(prefix));
    let mut foreign: Vec<_> = refs.filter_map(|(name, id)| read(objects, &name.to_str_lossy(), id)).collect();
    foreign.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.time));
    foreign
}

fn read(objects: &Objects, ref_name: &str, id: Oid) -> Option<Snapshot> {
    let checkpoint = |(unit, name): (&str, &str)| Checkpoint { unit: unit.into(), name: name.into(), auto: false };
    let (seconds, checkpoint) = match ref_name.strip_prefix(FSPEC_REFS) {
        Some(rest) => (None, rest.split_once('/').map(checkpoint)),
        None => (Some(ref_name.strip_prefix(SNAPSHOT_REFS)?.parse().ok()?), None),
    };
    let commit = objects.commit(id).ok()?;
    let tree_of = |parent: usize| Some(State::of_tree(objects.commit(*commit.parents.get(parent)?).ok()?.tree));
    let mut state = State::of_tree(commit.tree);
    // A stash keeps its untracked files in a third parent.
    if let Some(untracked) = tree_of(2) {
        let files = objects.files(&untracked, &Selection::default()).ok()?;
        state = objects.preview_with_files(state, &files).ok()?;
    }
    let base = Base { state: tree_of(0).unwrap_or(State::empty(objects.hash)), sequence: None };
    let time = Timestamp::from_second(seconds.unwrap_or(commit.seconds)).ok()?;
    Some(Snapshot {
        id,
        subject: text::one_line(&commit.message.lines().next().unwrap_or_default().to_str_lossy(), 200),
        checkout: Some(Head { branch: None, commit: commit.parents.first().copied() }),
        ..Snapshot::new(Cause::Foreign(checkpoint), time, state, base)
    })
}
