//! Holding what the rescue store recorded against the present.

use std::collections::HashSet;

use super::{
    record::{GitLoss, RescuedFile, Standing, Unsaved},
    rule::How,
    surroundings::Surroundings,
};
use crate::{
    model::RepoPathBuf,
    scan::rescue::{Backing, Dropped, Gap, Kept},
    storage::objects::Objects,
};

/// The files of `rescued` that are still missing: those with a copy, and those without.
pub fn still_missing(mut rescued: Vec<RescuedFile>, around: &Surroundings) -> (Vec<RescuedFile>, Vec<Unsaved>) {
    rescued.retain(|file| !around.rescue.is_at(&file.kept, &around.on_disk(&file.path)));
    demote_twins(&mut rescued, around);
    let mut unsaved = Vec::new();
    rescued.retain(|file| {
        let Err(gap) = around.rescue.check(&file.kept) else { return true };
        // Without a copy, whatever has been put there since is taken to be the remedy.
        let is_as_left =
            file.replacement.map_or_else(|| around.is_missing(&file.path), |it| around.has(&file.path, &it));
        if file.standing == Standing::Lost && is_as_left {
            unsaved.push(Unsaved::of_version(&file.path, file.how, &file.kept, gap));
        }
        false
    });
    (rescued, unsaved)
}

/// Content that the project still has under another name is no loss.
fn demote_twins(rescued: &mut [RescuedFile], around: &Surroundings) {
    let digest = |kept: &Kept| if let Backing::Stored(digest) = kept.backing { Some(digest) } else { None };
    let lost: HashSet<_> =
        rescued.iter().filter(|it| !it.path.is_outside()).filter_map(|it| digest(&it.kept)).collect();
    if lost.is_empty() {
        return;
    }
    let is_twin = |(path, kept): &(&RepoPathBuf, &Kept)| {
        digest(kept).is_some_and(|it| lost.contains(&it)) && !path.is_outside() && around.has(path, kept)
    };
    let present: HashSet<_> = around.catalogue().iter().filter(is_twin).map(|(_, kept)| digest(kept)).collect();
    for file in rescued.iter_mut().filter(|it| !it.path.is_outside() && present.contains(&digest(&it.kept))) {
        file.standing = Standing::Along;
    }
}

/// Takes from `losses` those whose objects are nowhere any more, and names them.
pub fn without_objects(losses: &mut Vec<GitLoss>, around: &Surroundings) -> Vec<Unsaved> {
    let is_stored = |loss: &GitLoss| {
        let object = match &loss.dropped {
            Dropped::Repository(state) => state.head,
            Dropped::Ref { tip, .. } => Some(*tip),
            Dropped::Stash(stash) => Some(stash.id),
            Dropped::Staged { blob, .. } => Some(*blob),
        };
        let places = [around.on_disk(&loss.place.common_dir).join("objects"), loss.place.mirror(&around.rescue.vault)];
        let borrows = matches!(&loss.dropped, Dropped::Repository(state) if state.borrows_objects());
        borrows || object.is_none_or(|id| places.into_iter().any(|dir| Objects::at(dir, id.hash_kind()).contains(id)))
    };
    let gone = losses.extract_if(.., |loss| !is_stored(loss)).filter(|loss| loss.standing == Standing::Lost);
    gone.map(|loss| Unsaved { path: loss.path(), how: How::Deleted, reason: None, gap: Some(Gap::Collected) }).collect()
}
