//! What is to come back from the rescue store, and whether it may. Nothing here writes.

use std::{collections::HashSet, path::Path};

use anyhow::Result;

use super::{
    goal::{Goal, Replaces, Revival},
    report::{Refusal, RefusalReason},
};
use crate::{
    engine::loss::{How, Loss, Standing, Unsaved},
    model::{RepoPath, RepoPathBuf, Selection, Snapshot},
    platform::{base::text, sys::stamp::Stamp},
    scan::rescue::{Fate, Gap, Kept, Rescue, Turnover, sqlite},
};

/// A revival that has been held against the disk.
pub struct Planned {
    pub path: RepoPathBuf,
    pub kept: Option<Kept>,
    /// What has to be there still.
    pub found: Option<Stamp>,
}

impl Goal {
    /// Adds the selected things of `loss` that no snapshot holds.
    pub fn revive_from(&mut self, loss: &Loss, selection: &Selection) {
        let is_selected = |path: &RepoPath, is_whole| selection.contains(path) || (is_whole && selection.reaches(path));
        for file in loss.rescued.iter().filter(|it| is_selected(&it.path, it.kept.stamp.is_dir())) {
            let replaces = match file.standing {
                Standing::Along => Replaces::Nothing,
                _ if selection.paths.contains(&file.path) || file.path.is_outside() => Replaces::Anything,
                _ => Replaces::AsLeft(file.replacement),
            };
            self.revivals.entry(file.path.clone()).or_insert(Revival { kept: Some(file.kept), replaces });
        }
        let in_git = loss.in_git.iter().filter(|it| is_selected(&it.path(), it.is_repository()));
        self.in_git.extend(in_git.map(|it| (it.place.clone(), it.dropped.clone())));
    }

    /// Has the precious file at `path` be as it was before its last change. Says whether it had one.
    pub fn revive_previous(&mut self, rescue: &Rescue, path: &RepoPath) -> Result<bool> {
        let set = Selection::of(sqlite::set_of(path).into());
        let is_change = |it: &Turnover| it.fate != Fate::Moved && (it.before.is_some() || *it.path != *path);
        let Some(versions) = rescue.versions_before(&set, is_change)? else { return Ok(false) };
        let is_file = |kept: &Option<Kept>| kept.is_some_and(|it| !it.stamp.is_dir());
        if !versions.get(&set.paths[0]).is_some_and(is_file) && !versions.get(path).is_some_and(is_file) {
            return Ok(false);
        }
        versions.into_iter().for_each(|(path, kept)| self.revive(rescue, path, kept, Replaces::Anything));
        Ok(true)
    }

    /// Has the precious files at or beneath `path` be as they were at `target`. Says whether there were any.
    pub fn revive_as_at(&mut self, rescue: &Rescue, target: &Snapshot, path: &RepoPath) -> Result<bool> {
        let mut versions = rescue.versions_at(target.sequence, &Selection::of(sqlite::set_of(path).into()))?;
        if !versions.values().any(|kept| rescue.check(kept).is_ok()) {
            versions.clear();
        }
        let has_any = !versions.is_empty();
        versions.into_iter().for_each(|(path, kept)| self.revive(rescue, path, Some(kept), Replaces::Anything));
        Ok(has_any)
    }

    /// Reverses what `step` did to precious files. Steps are taken newest first.
    pub fn revive_before(&mut self, rescue: &Rescue, turnovers: Vec<Turnover>) {
        for Turnover { path, before, after, .. } in turnovers {
            let replaces = self.revivals.get(&path).map_or(Replaces::AsLeft(after), |later| later.replaces);
            // Outside the project, a file is only ever written.
            if before.is_some() || !path.is_outside() {
                self.revive(rescue, path, before, replaces);
            }
        }
    }

    fn revive(&mut self, rescue: &Rescue, path: RepoPathBuf, kept: Option<Kept>, replaces: Replaces) {
        let is_refused = self.refused.iter().any(|refusal| refusal.path == path);
        match kept.and_then(|kept| Some((kept, rescue.check(&kept).err()?))) {
            Some(_) if is_refused => {}
            Some((kept, gap)) => {
                self.conclusion.unrecoverable.push(Unsaved::of_version(&path, How::Deleted, &kept, gap))
            }
            None => {
                self.refused
                    .retain(|refusal| refusal.path != path || !matches!(refusal.reason, RefusalReason::LeftOut(_)));
                self.revivals.insert(path, Revival { kept, replaces });
            }
        }
    }

    /// A log or journal that is on the disk would be applied to a database that it was not written for. So it
    /// becomes what it was at the moment of that database.
    pub fn complete_databases(&mut self, rescue: &Rescue, root: &Path) -> Result<()> {
        let versions = self
            .revivals
            .iter()
            .filter_map(|(path, it)| Some((path.clone(), it.kept.filter(|it| !it.stamp.is_dir())?)));
        for (database, kept) in Vec::from_iter(versions) {
            let set = sqlite::set_of(&database);
            let is_stray = |path: &&RepoPathBuf| {
                !self.revivals.contains_key(*path) && !self.edits.contains_key(*path) && path.on_disk(root).exists()
            };
            let strays: Vec<_> = set[1..].iter().filter(is_stray).cloned().collect();
            if set[0] != database || strays.is_empty() {
                continue;
            }
            let has_ended_it =
                |it: &Turnover| it.path == database && it.before.is_some_and(|it| it.stamp == kept.stamp);
            let Some(then) = rescue.versions_before(&Selection::of(set.into()), has_ended_it)? else { continue };
            for stray in strays {
                let kept = then.get(&stray).copied().flatten();
                self.revive(rescue, stray, kept, Replaces::Anything);
            }
        }
        Ok(())
    }

    /// Keeps only what may be written to another directory.
    pub fn confine_to_project_files(&mut self) {
        self.in_git.clear();
        let stays_home =
            |path: &RepoPathBuf, it: &mut Revival| path.is_outside() || it.kept.is_none_or(|kept| kept.is_secret());
        for (path, revival) in Vec::from_iter(self.revivals.extract_if(.., stays_home)) {
            let unsaved = |kept: Kept| Unsaved::of_version(&path, How::Deleted, &kept, Gap::Confined);
            self.conclusion.unrecoverable.extend(revival.kept.filter(|kept| !kept.stamp.is_dir()).map(unsaved));
        }
        self.revivals.values_mut().for_each(|revival| revival.replaces = Replaces::AsLeft(None));
    }
}

/// The revivals of `goal` that would change the directory at `root`. Those that may not go to `refused`.
pub fn plan(goal: &Goal, rescue: &Rescue, root: &Path, refused: &mut Vec<Refusal>) -> Vec<Planned> {
    let mut planned = Vec::new();
    for (path, &Revival { kept, replaces }) in goal.revivals.iter().filter(|(path, _)| !goal.edits.contains_key(*path))
    {
        let on_disk = path.on_disk(root);
        let found = Stamp::of_entry(&on_disk);
        if kept.map_or(found.is_none(), |kept| rescue.is_at(&kept, &on_disk)) {
            continue;
        }
        let is_as_left = |left: Option<Kept>| left.is_some_and(|left| rescue.is_at(&left, &on_disk));
        let objection = match (found, replaces) {
            (None, _) => None,
            (_, Replaces::Nothing) => continue,
            (Some(found), _) if found.is_dir() || kept.is_some_and(|kept| kept.stamp.is_dir()) => {
                Some((RefusalReason::Exists, "a file and a folder stand in each other's way".to_owned()))
            }
            (Some(_), Replaces::AsLeft(left)) if goal.is_all_or_nothing && !is_as_left(left) => Some((
                RefusalReason::Conflict,
                "it has changed since; name the other paths to undo just those".to_owned(),
            )),
            (Some(found), Replaces::AsLeft(left)) if found.size > 0 && !is_as_left(left) => {
                let command = format!("wipsnap recover {}", text::path_argument(path));
                Some((
                    RefusalReason::Exists,
                    format!("later work is in its place; `{command}` saves that and replaces it"),
                ))
            }
            _ => None,
        };
        match objection {
            Some((reason, detail)) => refused.push(Refusal::new(path, reason, detail)),
            None => planned.push(Planned { path: path.clone(), kept, found }),
        }
    }
    keep_databases_whole(&mut planned, refused, &goal.conclusion.unrecoverable);
    planned
}

/// Leaves alone the log and journal of a database that stays as it is, and a database whose log does.
pub fn keep_databases_whole(planned: &mut Vec<Planned>, refused: &mut Vec<Refusal>, unrecoverable: &[Unsaved]) {
    let database = |path: &RepoPath| sqlite::database_of(path).unwrap_or(path).to_owned();
    let staying: HashSet<_> =
        refused.iter().map(|it| database(&it.path)).chain(unrecoverable.iter().map(|it| it.path.clone())).collect();
    for Planned { path, .. } in planned
        .extract_if(.., |it| staying.contains(&database(&it.path)) && !it.kept.is_some_and(|it| it.stamp.is_dir()))
    {
        refused.push(Refusal::new(
            &path,
            RefusalReason::Exists,
            "it belongs to a database of which another file stays",
        ));
    }
}
