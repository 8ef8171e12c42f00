//! What a step discarded that no snapshot held.

use std::{collections::HashSet, path::PathBuf};

use anyhow::Result;

use super::{
    git_work, precious,
    record::{GitLoss, Held, LostFile, Record, RescuedFile, Standing},
    rule::How,
    surroundings::Surroundings,
};
use crate::{
    engine::history::History,
    model::{RepoPath, Slot, Snapshot},
    platform::{
        base::files,
        sys::{bytes, stamp::Stamp},
    },
    scan::rescue::{Dropped, Fate, GitTurnover, Turnover, entries_within},
};

/// A working file that is larger is not searched for the lines of a branch or a stash.
pub const MAX_SEARCHED_BYTES: u64 = 64 << 20;

const MAX_DESTINATIONS: usize = 1000;

/// Adds what the rescue store saw go during `step` to its record. `holder` is the snapshot before it.
pub fn add_rescued(
    record: &mut Record,
    step: &Snapshot,
    holder: Held,
    history: &History,
    around: &Surroundings,
) -> Result<()> {
    let looks = history.looks_of(step, !record.unsaved.is_empty() || !record.files.is_empty())?;
    let turnovers = || looks.iter().flat_map(|look| &look.files);
    let seen: HashSet<_> = turnovers().map(|it| &it.path).collect();
    record.unsaved.retain(|it| !seen.contains(&it.path));
    record.rescued.extend(turnovers().filter_map(|it| precious::discarded_by(it, holder, around)));

    // What was moved over a lost file has to go back to where it came from.
    let of_files = record
        .files
        .iter()
        .filter(|it| it.replacement.is_some())
        .filter_map(|it| Stamp::of_entry(&around.on_disk(&it.path)));
    let replacements = record.rescued.iter().filter_map(|it| Some(it.replacement?.stamp)).chain(of_files);
    let replacements: HashSet<_> = replacements.map(|stamp| stamp.identity()).collect();
    for Turnover { path, before, .. } in turnovers().filter(|it| it.fate == Fate::Moved && it.after.is_none()) {
        record.rescued.extend(before.filter(|kept| replacements.contains(&kept.stamp.identity())).map(|kept| {
            RescuedFile {
                path: path.clone(),
                kept,
                replacement: None,
                how: How::Deleted,
                standing: Standing::Along,
                is_scratch: false,
                holder,
            }
        }));
    }
    for file in record.files.iter_mut().filter(|it| it.standing == Standing::Lost && it.replacement.is_none()) {
        if was_moved_out(file, step, history, around) {
            file.standing = Standing::Along;
        }
    }

    let as_left = |path: &RepoPath| match history.objects.slot(&step.state, path).ok()? {
        Slot::File(version) => history.objects.blob(version.blob).ok(),
        Slot::Skipped(_) => files::read_limited(&around.on_disk(path), MAX_SEARCHED_BYTES).ok(),
        Slot::Absent => None,
    };
    for GitTurnover { place, dropped, .. } in looks.into_iter().flat_map(|look| look.git) {
        // A clone inside the project, with all its branches on a remote, can be cloned again.
        let is_only_a_copy =
            !place.top.is_root() && matches!(dropped.first(), Some(Dropped::Repository(it)) if !it.has_own_work);
        for dropped in dropped {
            let (standing, work) = match git_work::whereabouts(&place, &dropped, around, &as_left) {
                _ if is_only_a_copy => (Standing::Along, Vec::new()),
                git_work::Whereabouts::Nowhere(work) => (Standing::Lost, work),
                git_work::Whereabouts::Elsewhere if matches!(dropped, Dropped::Repository(_) | Dropped::Ref { .. }) => {
                    (Standing::Along, Vec::new())
                }
                _ => continue,
            };
            record.in_git.push(GitLoss { place: place.clone(), dropped, standing, work, holder });
        }
    }
    Ok(())
}

/// Whether the call put the file outside the project, by itself or in its folder.
fn was_moved_out(file: &LostFile, step: &Snapshot, history: &History, around: &Surroundings) -> bool {
    let outside = entries_within(around.catalogue(), RepoPath::new("/"));
    let mut arrivals =
        outside.filter(|(_, kept)| kept.step == step.sequence).map(|(path, _)| path).take(MAX_DESTINATIONS).peekable();
    let Some(content) = arrivals.peek().and_then(|_| history.objects.blob(file.version.blob).ok()) else {
        return false;
    };
    let tails: Vec<_> = file.path.parents().map(|dir| file.path.below(dir)).chain([RepoPath::root()]).collect();
    let is_it = |path: PathBuf| files::read_limited(&path, content.len() as u64).is_ok_and(|found| found == content);
    arrivals.any(|top| tails.iter().any(|tail| is_it(tail.on_disk(bytes::as_path(top)))))
}
