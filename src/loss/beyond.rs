//! What a step discarded that no snapshot held.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    git_work, precious,
    record::{GitLoss, Held, Record, Standing},
    surroundings::Surroundings,
};
use crate::{
    base::files,
    history::History,
    model::{RepoPath, Slot, Snapshot},
    rescue::{Dropped, GitTurnover},
};

/// A working file that is larger is not searched for the lines of a branch or a stash.
pub const MAX_SEARCHED_BYTES: u64 = 64 << 20;

/// Adds what the rescue store saw go during `step` to its record. `holder` is the snapshot before it.
pub fn add_rescued(
    record: &mut Record,
    step: &Snapshot,
    holder: Held,
    history: &History,
    around: &Surroundings,
) -> Result<()> {
    let looks = history.looks_of(step, !record.unsaved.is_empty())?;
    let turnovers = || looks.iter().flat_map(|look| &look.files);
    let seen: HashSet<_> = turnovers().map(|it| &it.path).collect();
    record.unsaved.retain(|it| !seen.contains(&it.path));
    record.rescued.extend(turnovers().filter_map(|it| precious::discarded_by(it, holder, around)));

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
