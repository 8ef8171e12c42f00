//! Holding a goal against the disk: what has to be written, what is in the way, and whether a
//! snapshot holds it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::Result;
use bstr::BString;

use super::{
    disk::{Entry, Root},
    goal::Goal,
    report::{Refusal, RefusalReason, Report},
    repository::{Mender, Mending},
    revival::{self, Planned},
};
use crate::{
    engine::history::{Change, History, write_patch},
    model::{Difference, RepoPath, RepoPathBuf, Slot, State, Version},
    platform::{
        base::{files, text},
        sys::stamp::Stamp,
    },
    scan::capture::{fingerprint, is_safe_to_write},
    storage::objects::Objects,
};

const MAX_PATCH_BYTES: usize = 32 << 20;

/// In the order in which it is carried out.
#[derive(Default)]
pub struct Plan {
    /// Files and folders that get another spelling of their name, each with that name.
    pub respellings: BTreeMap<RepoPathBuf, BString>,
    /// The paths of the files that this moves: each as it is, and as it will be.
    pub renamed: Vec<(RepoPathBuf, RepoPathBuf)>,
    pub to_trash: Vec<RepoPathBuf>,
    /// Each with the version that has to be there still.
    pub removals: BTreeMap<RepoPathBuf, Version>,
    pub writes: Vec<Write>,
    pub in_git: Vec<Mending>,
    pub revivals: Vec<Planned>,
    pub refused: Vec<Refusal>,
    /// Where `to_trash` went, once it has.
    pub trash: Option<std::path::PathBuf>,
}

pub struct Write {
    pub path: RepoPathBuf,
    pub version: Version,
    /// The version that has to be there still. `None` if nothing may be.
    pub replaces: Option<Version>,
}

struct Planner<'a> {
    plan: Plan,
    goal: &'a Goal,
    objects: &'a Objects,
    held: &'a State,
    root: Root,
    root_path: &'a Path,
    force: bool,
}

impl Plan {
    /// `held` is the part of the directory at `root` that a snapshot holds.
    pub fn new(goal: &Goal, root: &Path, history: &History, held: &State, force: bool) -> Result<Self> {
        let (objects, mut plan) = (&history.objects, Self { refused: goal.refused.clone(), ..Self::default() });
        if let Some(rescue) = &history.rescue() {
            plan.revivals = revival::plan(goal, rescue, root, &mut plan.refused);
            let mending = |(place, dropped)| {
                Some(Mending { path: Mender { rescue, root }.plan(&place, &dropped)?, place, dropped })
            };
            plan.in_git = goal.in_git.iter().cloned().filter_map(mending).collect();
        }
        let mut planner =
            Planner { plan, goal, objects, held, root: Root::open(root, objects.hash)?, root_path: root, force };
        for path in goal.edits.iter().filter(|(_, edit)| edit.is_none()).map(|(path, _)| path) {
            if let Slot::File(version) = planner.held(path)? {
                planner.plan.removals.insert(path.to_owned(), version);
            }
        }
        for (path, version) in goal.edits.iter().filter_map(|(path, edit)| Some((path, (*edit)?))) {
            planner.plan_write(path, version)?;
        }
        let plan = planner.plan;
        if goal.is_all_or_nothing && plan.refused.iter().any(|refusal| refusal.reason == RefusalReason::Conflict) {
            return Ok(Self { refused: plan.refused, ..Self::default() });
        }
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.paths().next().is_none() && self.in_git.is_empty()
    }

    pub fn paths(&self) -> impl Iterator<Item = &RepoPathBuf> {
        let renamed = self.renamed.iter().flat_map(|(from, to)| [from, to]);
        let written = self.writes.iter().map(|write| &write.path).chain(self.revivals.iter().map(|it| &it.path));
        renamed.chain(&self.to_trash).chain(self.removals.keys()).chain(written)
    }

    /// Differs between two plans unless they do the same to the same files.
    pub fn fingerprint(&self) -> u64 {
        let writes = Vec::from_iter(self.writes.iter().map(|it| (&it.path, it.version, it.replaces)));
        let identity = |stamp: Stamp| stamp.identity();
        let revivals = Vec::from_iter(
            self.revivals.iter().map(|it| (&it.path, it.kept.map(|kept| identity(kept.stamp)), it.found.map(identity))),
        );
        let in_git = Vec::from_iter(self.in_git.iter().map(|it| &it.path));
        fingerprint(&(writes, &self.removals, &self.renamed, revivals, in_git))
    }

    /// What it does to the files that snapshots hold, as far as that fits in `MAX_PATCH_BYTES`.
    pub fn patch(&self, goal: &Goal, objects: &Objects) -> Result<Vec<u8>> {
        let slot = |version: Option<Version>| version.map_or(Slot::Absent, Slot::File);
        let writes = self.writes.iter().map(|it| (&it.path, it.replaces, Some(it.version)));
        let mut patch = Vec::new();
        for (path, before, after) in
            writes.chain(self.removals.iter().map(|(path, version)| (path, Some(*version), None)))
        {
            if patch.len() > MAX_PATCH_BYTES {
                break;
            }
            after.and_then(|it| goal.merged.get(&it.blob)).map(|content| objects.preview_blob(content)).transpose()?;
            write_patch(
                &mut patch,
                &Change::of(Difference { path: path.clone(), before: slot(before), after: slot(after) }),
                objects,
            )?;
        }
        Ok(patch)
    }

    pub fn report(self, goal: Goal) -> Report {
        let mut conclusion = goal.conclusion;
        let (old_names, new_names): (Vec<_>, Vec<_>) = self.renamed.into_iter().unzip();
        let files = self.revivals.into_iter().filter(|it| !it.kept.is_some_and(|kept| kept.stamp.is_dir()));
        let (revived, unmade): (Vec<_>, Vec<_>) = files.partition(|it| it.kept.is_some());
        let written = self
            .writes
            .into_iter()
            .map(|write| write.path)
            .chain(new_names)
            .chain(revived.into_iter().map(|it| it.path));
        let written = Vec::from_iter(BTreeSet::from_iter(written));
        conclusion.recovered.retain(|path| written.binary_search(path).is_ok());
        Report {
            recorded: None,
            written,
            removed: self.removals.into_keys().chain(old_names).chain(unmade.into_iter().map(|it| it.path)).collect(),
            in_git: self.in_git.into_iter().map(|it| it.path).collect(),
            staged: Vec::new(),
            patch: Vec::new(),
            fingerprint: None,
            refused: self.refused,
            trashed: self.to_trash,
            trash: self.trash,
            conclusion,
        }
    }

    pub fn refuse(&mut self, path: &RepoPath, reason: RefusalReason, detail: impl Into<String>) {
        self.refused.push(Refusal::new(path, reason, detail));
    }
}

impl Planner<'_> {
    fn plan_write(&mut self, path: &RepoPath, version: Version) -> Result<()> {
        if !is_safe_to_write(path) {
            self.plan.refuse(path, RefusalReason::Unsafe, "it would lead into a .git or out of the project");
            return Ok(());
        }
        let write = |replaces| Write { path: path.to_owned(), version, replaces };
        if let Slot::File(held) = self.held(path)? {
            self.plan.writes.extend((held != version).then(|| write(Some(held))));
            return Ok(());
        }
        // What is found under this name may be a file that the snapshots know by another.
        let spelled = self.root.spelling(path).unwrap_or_else(|_| path.to_owned());
        if *spelled != *path
            && let Slot::File(held) = self.held(&spelled)?
        {
            return self.plan_respelling(&spelled, held, write(Some(held)));
        }
        let obstacles = match self.root.entry(path) {
            Ok(Entry::Missing) => {
                self.respell_emptied_folders(&spelled, path);
                Vec::new()
            }
            Ok(Entry::File(found, _))
                if found.is_some_and(|found| (found.blob, found.kind) == (version.blob, version.kind)) =>
            {
                return Ok(());
            }
            Ok(Entry::File(..)) => vec![spelled],
            Ok(Entry::Blocked(above)) => vec![self.root.spelling(&above).unwrap_or(above)],
            Ok(Entry::Dir) => {
                let inside = files::descendants(&spelled.on_disk(self.root_path));
                inside.filter_map(|entry| Some(RepoPath::within(self.root_path, entry.path())?.to_owned())).collect()
            }
            Err(error) => {
                self.plan.refuse(path, RefusalReason::Failed, error.to_string());
                return Ok(());
            }
        };
        if self.clear(path, obstacles)? {
            self.plan.writes.push(write(None));
        }
        Ok(())
    }

    /// Plans to get all of `obstacles` out of the way of `path`, or none of them.
    fn clear(&mut self, path: &RepoPath, obstacles: Vec<RepoPathBuf>) -> Result<bool> {
        let (mut removals, mut to_trash) = (Vec::new(), Vec::new());
        for obstacle in obstacles.into_iter().filter(|obstacle| !self.plan.removals.contains_key(obstacle)) {
            let what = if *obstacle == *path {
                "what is there".to_owned()
            } else {
                format!("{}, which is in its way", text::printable(&obstacle))
            };
            let (reason, detail) = match self.held(&obstacle)? {
                _ if !is_safe_to_write(&obstacle) => {
                    (RefusalReason::Unsafe, "a git repository is in its way".to_owned())
                }
                Slot::File(version) if self.goal.displaces && !self.goal.conclusion.recovered.contains(path) => {
                    removals.push((obstacle, version));
                    continue;
                }
                Slot::File(_) => (RefusalReason::Conflict, format!("it would replace later work: {what}")),
                _ if self.force => {
                    to_trash.push(obstacle);
                    continue;
                }
                unheld => {
                    let refusal =
                        Refusal::new(path, RefusalReason::unheld(unheld), format!("no snapshot holds {what}"));
                    self.plan.refused.push(Refusal { can_be_forced: true, ..refusal });
                    return Ok(false);
                }
            };
            self.plan.refuse(path, reason, detail);
            return Ok(false);
        }
        self.plan.removals.extend(removals);
        to_trash.retain(|obstacle| self.plan.to_trash.last() != Some(obstacle));
        self.plan.to_trash.extend(to_trash);
        Ok(true)
    }

    fn held(&self, path: &RepoPath) -> Result<Slot> {
        self.goal
            .also_held
            .get(path)
            .map_or_else(|| self.objects.slot(self.held, path), |version| Ok(Slot::File(*version)))
    }

    /// Plans `write`, whose path the filesystem takes for that of the captured file at `spelled`.
    fn plan_respelling(&mut self, spelled: &RepoPath, held: Version, write: Write) -> Result<()> {
        let is_wanted_too = match (self.goal.edits.get(spelled), self.goal.target) {
            (Some(edit), _) => edit.is_some(),
            (None, Some(target)) => self.objects.slot(&target, spelled)?.file().is_some(),
            (None, None) => false,
        };
        let is_spoken_for = is_wanted_too || self.plan.renamed.iter().any(|(from, _)| **from == *spelled);
        let may_go = self.plan.removals.contains_key(spelled)
            || (self.goal.displaces && !self.goal.conclusion.recovered.contains(&write.path));
        if is_spoken_for || !may_go {
            if held != write.version {
                let detail = format!("this filesystem takes it for {}, which stays", text::printable(spelled));
                self.plan.refuse(
                    &write.path,
                    if is_spoken_for { RefusalReason::Exists } else { RefusalReason::Conflict },
                    detail,
                );
            }
            return Ok(());
        }
        self.plan.removals.remove(spelled);
        self.plan.respellings.extend(respellings(spelled, &write.path));
        self.plan.renamed.push((spelled.to_owned(), write.path.clone()));
        self.plan.writes.extend((held != write.version).then_some(write));
        Ok(())
    }

    /// Has a folder above `path` take its spelling, if the goal is taking files out of the other one.
    fn respell_emptied_folders(&mut self, spelled: &RepoPath, path: &RepoPath) {
        let is_emptied =
            |(folder, _): &(RepoPathBuf, BString)| self.plan.removals.keys().any(|it| it.is_within(folder));
        let emptied: Vec<_> = respellings(spelled, path).filter(is_emptied).collect();
        self.plan.respellings.extend(emptied);
    }
}

/// Each part of `from` whose last name `to` spells otherwise, with that spelling.
fn respellings<'a>(from: &'a RepoPath, to: &'a RepoPath) -> impl Iterator<Item = (RepoPathBuf, BString)> + 'a {
    let parts = from.parents().chain([from]).zip(to.components());
    parts.filter(|(part, name)| part.name() != *name).map(|(part, name)| (part.to_owned(), name.into()))
}
