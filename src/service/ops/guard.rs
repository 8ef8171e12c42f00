//! The calls that a hook stops: those that would destroy wipsnap's own data, and with `--guard` those that would destroy
//! something that has no copy.

use std::collections::BTreeMap;

use anyhow::Result;

use super::telling::names;
use crate::{
    agents::shell::Reading,
    engine::history::{Contents, last_scanned},
    model::{Certainty, Danger, Extent, Harm, Location, NoCopyReason, OutsidePath, Selection, SkipReason},
    platform::{base::paths, sys::bytes},
    scan::project::Project,
    storage::{git::Git, store::Store},
};

/// Why not, if a command reaches the stores or the key to secrets. This needs nothing to have been recorded.
/// A guard that `is_strict` also minds moving them, and pruning.
pub fn threat_to_own_data(project: &Project, reading: &Reading, is_strict: bool) -> Option<String> {
    if reading.disables_wipsnap {
        return Some(
            "wipsnap: this would end the protection of uncommitted work, which is for the user to do.".to_owned(),
        );
    }
    if reading.erases_snapshots && is_strict {
        return Some("wipsnap: this would delete snapshots that retention would keep.".to_owned());
    }
    let is_destructive = |danger: &&Danger| {
        matches!(danger.extent, Extent::All | Extent::Named(_))
            && matches!(danger.certainty, Certainty::Certain | Certainty::UnlessExcluded)
            && (is_strict || !matches!(danger.harm, Harm::Move(_)))
    };
    let mut destructive = reading.dangers.iter().filter(is_destructive).peekable();
    destructive.peek()?;
    let repo_store = project.store().ok().filter(Store::is_guest).map(|store| store.git_dir);
    let keys =
        project.settings().key_file.clone().into_iter().chain(project.dirs.key_files()).filter(|key| key.exists());
    let own = Vec::from_iter([project.dirs.data.clone()].into_iter().chain(keys).map(|it| paths::canonical(&it)));
    let trash = own[0].join("trash");
    let reaches = |danger: &&Danger| {
        if danger.extent != Extent::All {
            return own[1..].iter().any(|key| danger.covers(key));
        }
        let is_inside = own.iter().any(|it| danger.path.starts_with(it)) && !danger.path.starts_with(&trash);
        is_inside || own.iter().chain(&repo_store).any(|it| it.starts_with(&danger.path))
    };
    let path = Location::Outside(OutsidePath::new(&bytes::of_path(&destructive.find(reaches)?.path)));
    Some(format!(
        "wipsnap: this would destroy wipsnap's own copies of uncommitted work, by way of {}.",
        names([&path].into_iter())
    ))
}

/// Why not, if the rescue store has tried to save what `dangers` reach, and could not.
pub fn threat_to_unsaved(project: &Project, dangers: &[Danger]) -> Result<Option<String>> {
    let is_certain = |danger: &&Danger| danger.is_likely_to_destroy() && danger.extent != Extent::Unknown;
    let dangers: Vec<_> = dangers.iter().filter(is_certain).collect();
    let Some(timeline) =
        (!dangers.is_empty() && project.settings().rescue).then(|| project.find_timeline()).transpose()?.flatten()
    else {
        return Ok(None);
    };
    let contents = Contents::of(&timeline.store);
    let mut unsaved = BTreeMap::new();
    for (at, content) in contents.all_in(&last_scanned(&timeline)?, &Selection::default())? {
        let on_disk = at.on_disk(&project.root)?;
        // A secret is left out as that, whether or not it is ignored too.
        let is_ignored = || {
            content.skip_reason() == Some(SkipReason::Ignored)
                || Git::in_dir(&project.root).args(["check-ignore", "-q"]).args([&on_disk]).run().is_ok()
        };
        let is_tracked = || {
            let git = Git::in_dir(on_disk.parent().unwrap_or(&project.root));
            git.args(["--literal-pathspecs", "ls-files", "--error-unmatch"]).args([&on_disk]).run().is_ok()
        };
        let reaches = |danger: &&Danger| {
            danger.covers(&on_disk)
                && match danger.certainty {
                    Certainty::IfTracked => is_tracked(),
                    _ => danger.extent != Extent::Unignored || !is_ignored(),
                }
        };
        let is_empty = content.file().is_some_and(|version| version.is_empty());
        let why = contents
            .check(&content)
            .err()
            .filter(|why| !matches!(why, NoCopyReason::Unfollowed | NoCopyReason::Filtered) && !is_empty);
        if let Some(why) = why.filter(|_| dangers.iter().any(reaches) && on_disk.symlink_metadata().is_ok()) {
            unsaved.insert(at, why);
        }
    }
    Ok(unsaved.values().next().map(|why| {
        format!(
            "wipsnap: this would destroy what has no copy: {}. Of the first, {}.",
            names(unsaved.keys()),
            why.explanation()
        )
    }))
}
