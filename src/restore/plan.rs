//! Holding a goal against the disk: what has to be written, what is in the way, and whether a
//! snapshot holds it.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use bstr::{BString, ByteSlice};

use super::{
    Refusal, Report,
    disk::{Entry, Root},
    goal::Goal,
};
use crate::{
    base::{files, paths, text},
    capture::is_safe_to_write,
    store::{Objects, Slot, State, Version},
};

/// In the order in which it is carried out.
#[derive(Default)]
pub struct Plan {
    pub to_trash: Vec<BString>,
    /// Each with the version that has to be there still.
    pub removals: BTreeMap<BString, Version>,
    pub writes: Vec<Write>,
    pub refused: Vec<Refusal>,
    /// Where `to_trash` went, once it has.
    pub trash: Option<std::path::PathBuf>,
}

pub struct Write {
    pub path: BString,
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
    pub fn new(goal: &Goal, root: &Path, objects: &Objects, held: &State, force: bool) -> Result<Self> {
        let plan = Self { refused: goal.refused.clone(), ..Self::default() };
        let mut planner =
            Planner { plan, goal, objects, held, root: Root::open(root, objects.hash)?, root_path: root, force };
        for path in goal.edits.iter().filter(|(_, edit)| edit.is_none()).map(|(path, _)| path) {
            if let Slot::File(version) = planner.held(path)? {
                planner.plan.removals.insert(path.clone(), version);
            }
        }
        for (path, version) in goal.edits.iter().filter_map(|(path, edit)| Some((path, (*edit)?))) {
            planner.plan_write(path, version)?;
        }
        let plan = planner.plan;
        if goal.is_all_or_nothing && plan.refused.iter().any(|refusal| refusal.reason == "conflict") {
            return Ok(Self { refused: plan.refused, ..Self::default() });
        }
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.paths().next().is_none()
    }

    pub fn paths(&self) -> impl Iterator<Item = &BString> {
        self.to_trash.iter().chain(self.removals.keys()).chain(self.writes.iter().map(|write| &write.path))
    }

    pub fn report(self, goal: Goal) -> Report {
        let mut conclusion = goal.conclusion;
        let written: Vec<_> = self.writes.into_iter().map(|write| write.path).collect();
        conclusion.recovered.retain(|path| written.binary_search(path).is_ok());
        Report {
            recorded: None,
            written,
            removed: self.removals.into_keys().collect(),
            refused: self.refused,
            trashed: self.to_trash,
            trash: self.trash,
            conclusion,
        }
    }

    pub fn refuse(&mut self, path: &BString, reason: &'static str, detail: impl Into<String>) {
        self.refused.push(Refusal { path: path.clone(), reason, detail: detail.into() });
    }
}

impl Planner<'_> {
    fn plan_write(&mut self, path: &BString, version: Version) -> Result<()> {
        if !is_safe_to_write(path) {
            self.plan.refuse(path, "unsafe", "it would lead into a .git or out of the project");
            return Ok(());
        }
        let write = |replaces| Write { path: path.clone(), version, replaces };
        if let Slot::File(held) = self.held(path)? {
            self.plan.writes.extend((held != version).then(|| write(Some(held))));
            return Ok(());
        }
        let obstacles = match self.root.entry(path) {
            Ok(Entry::Missing) => Vec::new(),
            Ok(Entry::File(_, stat)) if self.is_removed_under_another_case(path, &stat) => Vec::new(),
            Ok(Entry::File(found, _))
                if found.is_some_and(|found| (found.blob, found.kind) == (version.blob, version.kind)) =>
            {
                return Ok(());
            }
            Ok(Entry::File(..)) => vec![path.clone()],
            Ok(Entry::Blocked(above)) => vec![above],
            Ok(Entry::Dir) => {
                let inside = files::descendants(&paths::on_disk(self.root_path, path));
                inside.filter_map(|entry| Some(paths::relative_to(self.root_path, entry.path())?.to_owned())).collect()
            }
            Err(error) => {
                self.plan.refuse(path, "failed", error.to_string());
                return Ok(());
            }
        };
        if self.clear(path, obstacles)? {
            self.plan.writes.push(write(None));
        }
        Ok(())
    }

    /// Plans to get all of `obstacles` out of the way of `path`, or none of them.
    fn clear(&mut self, path: &BString, obstacles: Vec<BString>) -> Result<bool> {
        let (mut removals, mut to_trash) = (Vec::new(), Vec::new());
        for obstacle in obstacles.into_iter().filter(|obstacle| !self.plan.removals.contains_key(obstacle)) {
            let what = if obstacle == *path {
                "what is there".to_owned()
            } else {
                format!("{}, which is in its way", text::printable(&obstacle))
            };
            let (reason, detail) = match self.held(&obstacle)? {
                _ if !is_safe_to_write(&obstacle) => ("unsafe", "a git repository is in its way".to_owned()),
                Slot::File(version) if self.goal.displaces && !self.goal.conclusion.recovered.contains(path) => {
                    removals.push((obstacle, version));
                    continue;
                }
                Slot::File(_) => ("conflict", format!("it would replace later work: {what}")),
                _ if self.force => {
                    to_trash.push(obstacle);
                    continue;
                }
                unheld => {
                    (unheld.skip_reason().map_or("exists", |reason| reason.name()), format!("no snapshot holds {what}"))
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

    fn held(&self, path: &BString) -> Result<Slot> {
        self.goal
            .also_held
            .get(path)
            .map_or_else(|| self.objects.slot(self.held, path), |version| Ok(Slot::File(*version)))
    }

    /// On a filesystem that ignores case, the file that seems to be in the way may be one that goes.
    fn is_removed_under_another_case(&mut self, path: &BString, stat: &rustix::fs::Stat) -> bool {
        let lowercase = path.to_lowercase();
        let mut namesakes = self
            .plan
            .removals
            .keys()
            .filter(|removed| removed.len() == path.len() && removed.to_lowercase() == lowercase);
        namesakes.any(
            |removed| matches!(self.root.glance(removed), Ok(Entry::File(_, other)) if other.st_ino == stat.st_ino),
        )
    }
}
