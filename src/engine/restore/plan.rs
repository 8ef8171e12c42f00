//! Holding a goal against the disk: what has to be written, what is in the way, and whether there is a copy of that.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
};

use anyhow::Result;
use bstr::BString;

use super::{
    disk::{Entry, Root},
    goal::Goal,
    report::{Refusal, RefusalReason, Report},
    repository::Mender,
};
use crate::{
    engine::history::{Contents, Database, PatchStyle},
    model::{
        Change, Content, Location, NoCopy, NoCopyReason, RepoPath, RepoPathBuf, Version,
        database::{self, FolderEngine},
    },
    platform::{
        base::{files, fingerprint},
        sys::openers::Opener,
    },
    scan::capture::is_safe_to_write,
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
    /// Each has what must be there still as its `before`.
    pub edits: Vec<Change>,
    /// The SQLite databases that are open, and so are written through SQLite.
    pub reloads: Vec<OpenDatabase>,
    pub refused: Vec<Refusal>,
    /// The databases among the edits, by their main files or their folders.
    pub databases: BTreeMap<Location, Option<FolderEngine>>,
    /// The processes that go on with a deleted database, and will not see the one that comes back.
    pub stranded: Vec<(Location, Opener)>,
    /// Where `to_trash` went, once it has.
    pub trash: Option<PathBuf>,
    /// The folders that were left empty and went, once they have.
    pub emptied: Vec<RepoPathBuf>,
}

pub struct OpenDatabase {
    /// Of its main file.
    pub edit: Change,
    pub wanted: Database,
    /// What it has now, once a copy of that has been read back.
    pub saved: Option<Database>,
    /// What has it open, for messages.
    pub user: String,
}

struct Planner<'a> {
    plan: Plan,
    /// The files that are to go, each with the version that has to be there still.
    removals: BTreeMap<Location, Version>,
    goal: &'a Goal<'a>,
    root: Root,
    force: bool,
}

impl Plan {
    /// With `force`, what is in the way and has no copy goes to the trash.
    pub fn new(goal: &Goal, force: bool) -> Result<Self> {
        let plan = Self {
            refused: goal.refused.values().cloned().collect(),
            databases: goal.databases.clone(),
            ..Self::default()
        };
        let root = Root::open(goal.root, goal.contents.objects.hash)?;
        let mut planner = Planner { plan, removals: BTreeMap::new(), goal, root, force };
        for (at, _) in goal.wishes().filter(|(_, wish)| wish.content.is_absent()) {
            planner.plan_removal(at)?;
        }
        for (at, wish) in goal.wishes() {
            planner.plan_wish(at, &wish.content)?;
        }

        let Planner { mut plan, removals, .. } = planner;
        plan.edits.extend(removals.into_iter().map(|(at, held)| Change::new(at, Content::File(held), Content::Absent)));
        plan.keep_databases_whole(&goal.conclusion.unrecoverable);
        plan.mind_open_databases(goal)?;
        if goal.is_all_or_nothing && plan.refused.iter().any(|refusal| refusal.cancels_all) {
            return Ok(Self { refused: plan.refused, ..Self::default() });
        }
        Ok(plan)
    }

    /// Removing the folders that are left empty is not worth a restore by itself.
    pub fn is_empty(&self) -> bool {
        self.renamed.is_empty()
            && self.to_trash.is_empty()
            && self.reloads.is_empty()
            && self.edits.iter().all(|edit| edit.before.is_folder())
    }

    /// Every path in the project at which it changes something.
    pub fn project_paths(&self) -> impl Iterator<Item = &RepoPath> {
        let moved = self.renamed.iter().flat_map(|(from, to)| [from, to]).chain(&self.to_trash);
        moved.chain(&self.emptied).map(|path| &**path).chain(self.edits.iter().filter_map(|edit| edit.at.in_project()))
    }

    /// The files that it writes.
    pub fn writes(&self) -> impl Iterator<Item = (&Change, Version)> {
        self.edits.iter().filter_map(|edit| Some((edit, edit.after.file()?)))
    }

    /// Differs between two plans unless they do the same to the same files.
    pub fn fingerprint(&self) -> u64 {
        let edits = self.edits.iter().chain(self.reloads.iter().map(|it| &it.edit));
        let edits = Vec::from_iter(edits.map(|edit| (&edit.at, edit.before.file(), edit.after.file())));
        fingerprint(&(edits, &self.renamed))
    }

    /// What it does to files, as far as that may be shown and fits in `MAX_PATCH_BYTES`.
    pub fn patch(&self, contents: &Contents) -> Result<Vec<u8>> {
        let mut patch = Vec::new();
        for edit in self.edits.iter().filter(|edit| edit.is_of_file()) {
            if patch.len() > MAX_PATCH_BYTES {
                break;
            }
            patch.extend(contents.patch(edit, PatchStyle::default())?);
        }
        Ok(patch)
    }

    pub fn report(self, goal: Goal) -> Report {
        let mut report =
            Report { refused: self.refused, trash: self.trash, conclusion: goal.conclusion, ..Report::default() };
        let mut written = BTreeSet::new();
        report.conclusion.stranded = self.stranded;
        for Change { at, before, after, .. } in self.edits.into_iter().chain(self.reloads.into_iter().map(|it| it.edit))
        {
            match (before, after) {
                (_, Content::File(_)) => _ = written.insert(at),
                (_, Content::Folder(_)) => report.folders.push(at),
                (_, Content::Git(item)) if item.is_settings() && report.in_git.contains(&at) => {}
                (_, Content::Git(_)) => report.in_git.push(at),
                (Content::File(_), _) => report.removed.push(at),
                _ => {}
            }
        }
        for (from, to) in self.renamed {
            report.removed.push(from.into());
            written.insert(to.into());
        }
        report.trashed = self.to_trash.into_iter().map(Location::from).collect();
        // A database may have come back in its log alone.
        report.conclusion.recovered.retain(|at| {
            written.contains(at) || (self.databases.contains_key(at) && !report.refused.iter().any(|it| it.at == *at))
        });
        let refused = HashSet::<_>::from_iter(report.refused.iter().map(|refusal| &refusal.at));
        report.conclusion.differing.retain(|at| !written.contains(at) && !refused.contains(at));
        let filled = HashSet::<_>::from_iter(written.iter().chain(&report.folders).flat_map(Location::parents));
        report.folders.retain(|folder| !filled.contains(folder));
        report.written = Vec::from_iter(written);
        report
    }

    pub fn refuse(&mut self, at: &Location, reason: RefusalReason, detail: impl Into<String>) {
        self.refused.push(Refusal::new(at, reason, detail));
    }

    /// The main file or the folder of the database that `at` is a part of. Any other file stands for itself.
    pub fn whole_of(&self, at: &Location) -> Location {
        let owns = |dir: &Location| {
            self.databases.get(dir).copied().flatten().zip(at.below(dir)).is_some_and(|(it, path)| it.owns(path))
        };
        let folder = (!self.databases.is_empty()).then(|| at.parents().find(owns)).flatten();
        folder.unwrap_or_else(|| database::main_file_of(at))
    }

    /// Leaves alone all the files of a database of which one stays as it is.
    pub fn keep_databases_whole(&mut self, unrecoverable: &[NoCopy]) {
        let mut staying = HashSet::<_>::from_iter(self.refused.iter().map(|refusal| self.whole_of(&refusal.at)));
        // An earlier version of a file may come back in place of one that has no copy, and a database without its log.
        let written = HashSet::<_>::from_iter(self.edits.iter().map(|edit| &edit.at));
        staying.extend(unrecoverable.iter().map(|it| it.at.clone()).filter(|at| !written.contains(at)));
        if staying.is_empty() {
            return;
        }
        let mut told_of = HashSet::<_>::from_iter(self.refused.iter().map(|refusal| self.whole_of(&refusal.at)));
        for edit in std::mem::take(&mut self.edits) {
            let whole = self.whole_of(&edit.at);
            if !edit.is_of_file() || !staying.contains(&whole) {
                self.edits.push(edit);
            } else if told_of.insert(whole) {
                self.refuse(&edit.at, RefusalReason::Exists, "it belongs to a database of which another file stays");
            }
        }
    }

    /// Has the file that `edit` replaces go to the trash if that may be forced, and else refuses the edit. Says
    /// whether it can go on.
    pub fn make_do_without_copy(&mut self, edit: &mut Change, why: NoCopyReason, force: bool) -> bool {
        if let Some(path) = edit.at.in_project().filter(|_| force) {
            self.to_trash.push(path.to_owned());
            edit.before = Content::Absent;
            return !edit.after.is_absent();
        }
        let detail = format!("what is there would be lost, since {}", why.explanation());
        let refusal = Refusal::new(&edit.at, RefusalReason::unheld(&edit.before), detail);
        self.refused.push(Refusal { can_be_forced: !edit.at.is_outside(), ..refusal });
        false
    }
}

impl Planner<'_> {
    fn plan_removal(&mut self, at: &Location) -> Result<()> {
        let mut removal = Change::new(at.clone(), self.goal.held(at)?, Content::Absent);
        match removal.before.clone() {
            Content::File(held) if self.may_replace(&mut removal) => _ = self.removals.insert(at.clone(), held),
            Content::Folder(_) => self.plan.edits.push(removal),
            Content::Unseen(_) if at.on_disk(self.goal.root)?.is_file() => {
                self.plan.make_do_without_copy(
                    &mut removal.clone(),
                    NoCopyReason::Unseen(removal.skip_reason()),
                    self.force,
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn plan_wish(&mut self, at: &Location, wanted: &Content) -> Result<()> {
        let make = |at: Location| Change::new(at, Content::Absent, wanted.clone());
        match (wanted, at.on_disk(self.goal.root)) {
            (Content::Absent | Content::Unseen(_), _) => {}
            (_, Err(error)) => self.plan.refuse(at, RefusalReason::Unsafe, error.to_string()),
            (Content::File(_) | Content::Folder(_), Ok(_)) if let Some(above) = self.obstacle_outside(at) => {
                let detail = format!("{above} is no longer a folder; move that away, and run the command again");
                self.plan.refuse(at, RefusalReason::Exists, detail);
            }
            (Content::File(version), Ok(_)) => self.plan_write(at, *version)?,
            (Content::Folder(_), Ok(path)) => {
                let is_free = path.symlink_metadata().is_err() || self.removals.contains_key(at);
                self.plan.edits.extend(is_free.then(|| make(at.clone())));
            }
            (Content::Git(item), Ok(_)) => {
                let mender = Mender { history: self.goal.history, root: self.goal.root };
                let is_mended_first = || self.plan.edits.iter().any(|edit| edit.at == item.place.dot_git());
                // Taking a later step back may take away again what this one needs.
                if item.is_settings() && self.plan.edits.iter().any(|edit| edit.at == *at) {
                    self.plan.edits.push(make(at.clone()));
                } else if let Some((detail, has_rest)) = mender.conflict_in(item).filter(|_| !is_mended_first()) {
                    self.plan.refuse(
                        at,
                        if has_rest { RefusalReason::Incomplete } else { RefusalReason::Exists },
                        detail,
                    );
                    self.plan.edits.extend(has_rest.then(|| make(at.clone())));
                } else {
                    self.plan.edits.extend(mender.plan(item).map(make));
                }
            }
        }
        Ok(())
    }

    /// The file or link that is where a folder above `at` was. Outside the project, nothing is removed to make way.
    fn obstacle_outside(&self, at: &Location) -> Option<Location> {
        let is_no_folder = |path: PathBuf| path.symlink_metadata().is_ok_and(|it| !it.is_dir());
        let mut above = at.is_outside().then(|| at.parents())?;
        above.find(|folder| folder.on_disk(self.goal.root).is_ok_and(is_no_folder))
    }

    /// Whether what `edit` replaces has a copy, or can get one first.
    fn may_replace(&mut self, edit: &mut Change) -> bool {
        use NoCopyReason::{Filtered, Secret, Unreadable};
        let Goal { contents, disk, .. } = self.goal;
        match contents.check(&edit.before) {
            Err(why @ (Secret | Filtered | Unreadable))
                if edit.before.file().is_some_and(|it| !it.is_empty())
                    && !contents.is_seen_on_demand(disk, &edit.at) =>
            {
                self.plan.make_do_without_copy(edit, why, self.force)
            }
            _ => true,
        }
    }

    fn plan_write(&mut self, at: &Location, version: Version) -> Result<()> {
        let write = |replaces| Change::new(at.clone(), Content::of_file(replaces), Content::File(version));
        // A snapshot may come from another machine, and a record never does.
        if version.is_captured() && !at.in_project().is_some_and(is_safe_to_write) {
            self.plan.refuse(at, RefusalReason::Unsafe, "it would lead into a .git or out of the project");
            return Ok(());
        }
        if let Some(held) = self.goal.held(at)?.file() {
            let mut edit = write(Some(held));
            if !self.goal.contents.are_the_same(&edit.before, &edit.after) && self.may_replace(&mut edit) {
                self.plan.edits.push(edit);
            }
            return Ok(());
        }
        let Some(path) = at.in_project() else {
            // The writer replaces nothing there but a folder that is empty.
            self.plan.edits.push(write(None));
            return Ok(());
        };

        // What is found under this name may be a file that is recorded by another.
        let spelled = self.root.spelling(path).unwrap_or_else(|_| path.to_owned());
        if *spelled != *path
            && let Some(held) = self.goal.held(&spelled.clone().into())?.file()
        {
            return self.plan_respelling(&spelled, path, write(Some(held)));
        }
        let obstacles = match self.root.entry(path) {
            Ok(Entry::Missing) => {
                self.respell_emptied_folders(&spelled, path);
                Vec::new()
            }
            Ok(Entry::File(found, _)) if self.is_there_already(path, version, found) => return Ok(()),
            Ok(Entry::File(..)) => vec![spelled],
            Ok(Entry::Blocked(above)) => vec![self.root.spelling(&above).unwrap_or(above)],
            Ok(Entry::Dir) => {
                let inside = files::descendants(&spelled.on_disk(self.goal.root)?);
                inside.filter_map(|entry| Some(RepoPath::within(self.goal.root, entry.path())?.to_owned())).collect()
            }
            Err(error) => {
                self.plan.refuse(at, RefusalReason::Failed, error.to_string());
                return Ok(());
            }
        };
        if self.clear(at, obstacles)? {
            self.plan.edits.push(write(None));
        }
        Ok(())
    }

    fn is_there_already(&self, path: &RepoPath, wanted: Version, found: Option<Version>) -> bool {
        let has_its_bytes =
            || path.on_disk(self.goal.root).is_ok_and(|file| self.goal.contents.is_on_disk(wanted, &file));
        found.is_some_and(|found| {
            found.kind() == wanted.kind() && (found.id() == wanted.id() || (!wanted.is_captured() && has_its_bytes()))
        })
    }

    /// Plans to get all of `obstacles` out of the way of `at`, or none of them.
    fn clear(&mut self, at: &Location, obstacles: Vec<RepoPathBuf>) -> Result<bool> {
        let (mut removals, mut to_trash) = (Vec::new(), Vec::new());
        for path in obstacles {
            let obstacle = Location::from(path.clone());
            if self.removals.contains_key(&obstacle) {
                continue;
            }
            let what =
                if obstacle == *at { "what is there".to_owned() } else { format!("{obstacle}, which is in its way") };
            let refusal = match self.goal.held(&obstacle)? {
                _ if !is_safe_to_write(&path) => {
                    Refusal::new(at, RefusalReason::Unsafe, "a git repository is in its way")
                }
                Content::File(version) if version.is_captured() && self.may_displace_for(at) => {
                    removals.push((obstacle, version));
                    continue;
                }
                held if held.is_captured() => Refusal::new(
                    at,
                    RefusalReason::Conflict,
                    format!("it would replace later work: {what}; move that away, and run the command again"),
                ),
                _ if self.force => {
                    to_trash.push(path);
                    continue;
                }
                held => {
                    let detail = if held.file().is_some() {
                        format!("it would replace {what}")
                    } else {
                        format!("no snapshot holds {what}")
                    };
                    Refusal { can_be_forced: true, ..Refusal::new(at, RefusalReason::unheld(&held), detail) }
                }
            };
            self.plan.refused.push(refusal);
            return Ok(false);
        }
        self.removals.extend(removals);
        to_trash.retain(|obstacle| self.plan.to_trash.last() != Some(obstacle));
        self.plan.to_trash.extend(to_trash);
        Ok(true)
    }

    fn may_displace_for(&self, at: &Location) -> bool {
        self.goal.displaces && !self.goal.conclusion.recovered.contains(at)
    }

    /// Plans `write` to `path`, which the filesystem takes for the recorded file at `spelled`.
    fn plan_respelling(&mut self, spelled: &RepoPath, path: &RepoPath, mut write: Change) -> Result<()> {
        let other = Location::from(spelled);
        let is_wanted_too = match (self.goal.wish_for(&other), self.goal.target) {
            (Some(wish), _) => wish.content.file().is_some(),
            (None, Some(target)) => self.goal.contents.at(&target, &other)?.file().is_some(),
            (None, None) => false,
        };
        let is_spoken_for = is_wanted_too || self.plan.renamed.iter().any(|(from, _)| **from == *spelled);
        let may_go = self.removals.contains_key(&other) || self.may_displace_for(&write.at);
        let differs = !self.goal.contents.are_the_same(&write.before, &write.after);
        if is_spoken_for || !may_go {
            if differs {
                let reason = if is_spoken_for { RefusalReason::Exists } else { RefusalReason::Conflict };
                self.plan.refuse(&write.at, reason, format!("this filesystem takes it for {spelled}, which stays"));
            }
            return Ok(());
        }
        self.removals.remove(&other);
        self.plan.respellings.extend(respellings(spelled, path));
        self.plan.renamed.push((spelled.to_owned(), path.to_owned()));
        if differs && self.may_replace(&mut write) {
            self.plan.edits.push(write);
        }
        Ok(())
    }

    /// Has a folder above `path` take its spelling, if the goal is taking files out of the other one.
    fn respell_emptied_folders(&mut self, spelled: &RepoPath, path: &RepoPath) {
        let is_emptied = |(folder, _): &(RepoPathBuf, BString)| {
            self.removals.keys().filter_map(Location::in_project).any(|it| it.is_within(folder))
        };
        let emptied = Vec::from_iter(respellings(spelled, path).filter(is_emptied));
        self.plan.respellings.extend(emptied);
    }
}

/// Each part of `from` whose last name `to` spells otherwise, with that spelling.
fn respellings<'a>(from: &'a RepoPath, to: &'a RepoPath) -> impl Iterator<Item = (RepoPathBuf, BString)> + 'a {
    let parts = from.parents().chain([from]).zip(to.components());
    parts.filter(|(part, name)| part.name() != *name).map(|(part, name)| (part.to_owned(), name.into()))
}
