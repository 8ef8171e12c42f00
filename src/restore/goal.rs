//! What a restore, an undo or a recovery wants each path to be. Nothing here writes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use jiff::SignedDuration;

use super::report::{Conclusion, Refusal, RefusalReason};
use crate::{
    base::{clock, error::problem, paths, text},
    history::{Change, History, missing_file},
    loss::{Loss, LossFinder, LostFile},
    model::{
        Difference, FileKind, ObjectKind, Oid, RepoPath, RepoPathBuf, Selection, Slot, Snapshot, State, Version,
        is_binary, merge_lines,
    },
    objects::Objects,
    project::Project,
};

/// `restore latest` also recovers a loss that is this recent.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub struct Goal {
    /// `None` asks for the path to be removed.
    pub edits: BTreeMap<RepoPathBuf, Option<Version>>,
    /// Contents that a merge made, and that no snapshot has.
    pub merged: HashMap<Oid, Vec<u8>>,
    /// Files on disk that the rules leave out, but that the step being undone holds.
    pub also_held: HashMap<RepoPathBuf, Version>,
    /// Captured files that stand where a directory is wanted, or the reverse, may be removed.
    pub displaces: bool,
    /// The state that is being restored, of which no file may give way to another spelling of its name.
    pub target: Option<State>,
    /// Any refusal cancels every edit.
    pub is_all_or_nothing: bool,
    pub refused: Vec<Refusal>,
    pub subject: String,
    pub undoes: Vec<Oid>,
    pub recovers: BTreeSet<Oid>,
    pub conclusion: Conclusion,
}

/// How taking back one change to one file turned out.
#[derive(PartialEq, Eq)]
pub enum Merged {
    Edited,
    AlreadySo,
    Conflict,
}

impl Goal {
    /// `disk` is the project's present state, if it was looked at. `held` is the state of the
    /// directory that will be written to.
    pub fn new(
        request: &Resolved,
        history: &mut History,
        project: &Project,
        disk: Option<State>,
        held: State,
    ) -> Result<Self> {
        let mut goal = Self::default();
        let repository = project.repository();
        match request {
            Resolved::Restore { target, selection, exact, with_losses } => {
                goal.restore(&history.objects, target, &held, selection, *exact)?;
                if *with_losses {
                    // Other unrecorded changes are overwritten by the snapshot itself.
                    let has_vanished = !project.root.exists() || (target.checkout.is_some() && repository.is_none());
                    if let Some(disk) = disk.filter(|_| has_vanished) {
                        history.add_pending(disk, None);
                    }
                    goal.recover_recent(history, target, selection)?;
                }
                goal.check_selection(&history.objects, target, selection)?;
            }
            Resolved::Undo { steps, by_id } => goal.undo(&history.objects, steps, *by_id, &project.root, &held)?,
            Resolved::Recover(selection) => {
                history.add_pending(held, repository.as_ref());
                goal.recover(history, &held, selection)?;
            }
        }
        Ok(goal)
    }

    fn restore(
        &mut self,
        objects: &Objects,
        target: &Snapshot,
        held: &State,
        selection: &Selection,
        exact: bool,
    ) -> Result<()> {
        for Difference { path, before, after } in objects.differences(held, &target.state, selection)? {
            match (before, after) {
                (_, Slot::File(version)) => drop(self.edits.insert(path, Some(version))),
                (Slot::File(_), Slot::Absent) if exact => drop(self.edits.insert(path, None)),
                _ => {}
            }
        }
        (self.displaces, self.target) = (true, Some(target.state));
        self.subject = format!("Restore {}: {}", target.id.short(), target.subject);
        self.conclusion.source = Some(target.clone());
        Ok(())
    }

    /// Leaves each file that is to be removed if it was moved in from where no snapshot saw it, since the
    /// snapshot being restored says nothing of that place. `unrecorded` are those moved in just now.
    pub fn spare_moved_in(
        &mut self,
        history: &History,
        disk: &State,
        unrecorded: &BTreeSet<RepoPathBuf>,
    ) -> Result<()> {
        let Some(target) = self.conclusion.source.as_ref().filter(|_| self.target.is_some()) else { return Ok(()) };
        if self.edits.values().all(Option::is_some) {
            return Ok(());
        }
        for path in moved_in_since(history, target.sequence, disk)?.union(unrecorded) {
            let is_renamed =
                || self.edits.iter().any(|(new, edit)| edit.is_some() && paths::may_be_one_name(new, path));
            if self.edits.get(path) == Some(&None) && !is_renamed() {
                self.edits.remove(path);
                self.refuse_as_moved_in(path);
            }
        }
        Ok(())
    }

    pub fn refuse_as_moved_in(&mut self, path: &RepoPath) {
        self.refuse(
            path,
            RefusalReason::MovedIn,
            "it came from a place that no snapshot holds, and would then be in neither".to_owned(),
        );
    }

    /// Fails for a path that the user named and that would silently get nothing.
    fn check_selection(&self, objects: &Objects, target: &Snapshot, selection: &Selection) -> Result<()> {
        for path in selection.0.iter().filter(|path| !path.is_empty()) {
            let only = Selection::only(path);
            if !self.edits.keys().any(|edited| only.contains(edited)) && objects.files(&target.state, &only)?.is_empty()
            {
                return Err(missing_file(target, path, objects.slot(&target.state, path)?));
            }
        }
        Ok(())
    }

    fn recover_recent(&mut self, history: &History, target: &Snapshot, selection: &Selection) -> Result<()> {
        let last_turn = history.newest_first().find_map(|(_, step)| step.turn());
        let in_last_turn = history.newest_first().filter(|(_, step)| last_turn.is_some() && step.turn() == last_turn);
        let bounds = in_last_turn.map(|(_, step)| (step.base.sequence.unwrap_or(0), step.sequence));
        let turn = bounds.reduce(|(start, end), (other_start, _)| (start.min(other_start), end));
        let is_recent = |loss: &Loss| {
            let sequence = history.at(loss.position).map_or(0, |step| step.sequence);
            let is_in_newest_row = sequence > target.base.sequence.unwrap_or(0) || sequence == target.sequence;
            is_in_newest_row
                || turn.is_some_and(|(start, end)| start < sequence && sequence <= end)
                || clock::now().duration_since(loss.time) <= RECENT
        };
        for loss in LossFinder::new(history).losses()? {
            if is_recent(&loss) {
                self.bring_back(
                    &history.objects,
                    &target.state,
                    loss.files.iter().filter(|file| selection.contains(&file.path)),
                )?;
            } else {
                self.conclusion.other_losses.push((loss.time, loss.paths().len()));
            }
        }
        Ok(())
    }

    fn recover(&mut self, history: &History, disk: &State, selection: &Selection) -> Result<()> {
        let losses = LossFinder::new(history).losses()?;
        for path in &selection.0 {
            if !losses.iter().flat_map(|loss| &loss.files).any(|file| file.path.is_within(path)) {
                let hint =
                    "`wipsnap lost` lists what is missing, and `wipsnap restore ID PATH` takes any snapshot's file";
                return Err(problem(format!("{} is not among the lost files", text::printable(path)), hint));
            }
        }
        for loss in losses {
            // A loss whose changes have all been made again by hand is no reason to stop.
            if selection.is_everything() && !(self.edits.is_empty() && self.refused.is_empty()) {
                self.conclusion.other_losses.push((loss.time, loss.paths().len()));
            } else {
                self.bring_back(
                    &history.objects,
                    disk,
                    loss.files.iter().filter(|file| selection.contains(&file.path)),
                )?;
            }
        }
        self.subject = format!("Recover {}", text::first_and_more(self.edits.keys()).unwrap_or_default());
        Ok(())
    }

    /// Merges lost files, newest first, into `state`.
    fn bring_back<'a>(
        &mut self,
        objects: &Objects,
        state: &State,
        files: impl Iterator<Item = &'a LostFile>,
    ) -> Result<()> {
        for file in files {
            let ours = self.present(objects, state, &file.path)?;
            // Where a file is missing or left out, there is no later edit to keep.
            let replacement = ours.file().and(file.replacement);
            match self.merge(objects, &file.path, replacement, ours.file(), Some(file.version))? {
                Merged::Edited => {
                    self.recovers.insert(file.holder);
                    self.conclusion.recovered.insert(file.path.clone());
                }
                // An older version of a file that is already on its way back.
                Merged::Conflict if file.has_twin || self.conclusion.recovered.contains(&file.path) => {}
                Merged::Conflict => {
                    let command = format!("wipsnap cat {} {}", file.holder.short(), text::path_argument(&file.path));
                    self.refuse(
                        &file.path,
                        RefusalReason::Conflict,
                        format!("later work is in its place; the lost version is `{command}`"),
                    );
                }
                Merged::AlreadySo => {}
            }
        }
        Ok(())
    }

    /// What `path` is in `state` with the edits so far.
    pub fn present(&self, objects: &Objects, state: &State, path: &RepoPath) -> Result<Slot> {
        self.edits.get(path).map_or_else(|| objects.slot(state, path), |edit| Ok(edit.map_or(Slot::Absent, Slot::File)))
    }

    /// Carries the change from `base` to `theirs` over to `ours`. `None` is no file.
    pub fn merge(
        &mut self,
        objects: &Objects,
        path: &RepoPath,
        base: Option<Version>,
        ours: Option<Version>,
        theirs: Option<Version>,
    ) -> Result<Merged> {
        let result = match (pick(base, ours, theirs), base, ours, theirs) {
            (Some(result), ..) => result,
            (None, Some(base), Some(ours), Some(theirs)) => match self.merge_versions(objects, base, ours, theirs)? {
                None => return Ok(Merged::Conflict),
                merged => merged,
            },
            _ => return Ok(Merged::Conflict),
        };
        if result == ours {
            return Ok(Merged::AlreadySo);
        }
        self.edits.insert(path.to_owned(), result);
        Ok(Merged::Edited)
    }

    fn merge_versions(
        &mut self,
        objects: &Objects,
        base: Version,
        ours: Version,
        theirs: Version,
    ) -> Result<Option<Version>> {
        if [base, ours, theirs].iter().any(|version| version.kind == FileKind::Symlink) {
            return Ok(None);
        }
        let (Some(kind), Some(private)) =
            (pick(base.kind, ours.kind, theirs.kind), pick(base.private, ours.private, theirs.private))
        else {
            return Ok(None);
        };
        if let Some(blob) = pick(base.blob, ours.blob, theirs.blob) {
            return Ok(Some(Version { blob, kind, private }));
        }
        let read =
            |version: Version| self.merged.get(&version.blob).cloned().map_or_else(|| objects.blob(version.blob), Ok);
        let [base, ours, theirs] = [read(base)?, read(ours)?, read(theirs)?];
        if [&base, &ours, &theirs].iter().any(|content| is_binary(content)) {
            return Ok(None);
        }
        let Some(content) = merge_lines(&base, &ours, &theirs) else { return Ok(None) };
        let blob = Oid::of(objects.hash, ObjectKind::Blob, &content)?;
        self.merged.insert(blob, content);
        Ok(Some(Version { blob, kind, private }))
    }

    pub fn refuse(&mut self, path: &RepoPath, reason: RefusalReason, detail: String) {
        if !self.refused.iter().any(|refusal| *refusal.path == *path) {
            self.refused.push(Refusal::new(path, reason, detail));
        }
    }
}

/// The files that were moved in after the snapshot `sequence`, under every name that they have had since.
fn moved_in_since(history: &History, sequence: u64, disk: &State) -> Result<BTreeSet<RepoPathBuf>> {
    let later: Vec<_> =
        history.newest_first().map(|(_, step)| step).take_while(|step| step.sequence > sequence).collect();
    let (mut paths, mut next_states) = (BTreeSet::new(), later.iter().rev().skip(1).map(|step| &step.state));
    for step in later.iter().rev() {
        paths.extend(step.moved_in.iter().cloned());
        let next = next_states.next().unwrap_or(disk);
        if !paths.is_empty() {
            let differences = history.objects.differences(&step.state, next, &Selection::default())?;
            let mut renames = Change::all_in(differences, &history.objects)?;
            renames.retain(|change| change.old_path.as_ref().is_some_and(|old| paths.contains(old)));
            paths.extend(renames.into_iter().map(|change| change.path));
        }
    }
    Ok(paths)
}

/// The side that changed, unless both did and they disagree.
fn pick<T: PartialEq>(base: T, ours: T, theirs: T) -> Option<T> {
    if ours == base { Some(theirs) } else { (theirs == base || ours == theirs).then_some(ours) }
}

/// A request whose ids have been looked up, so that no later snapshot can shift what it means.
pub enum Resolved {
    Restore { target: Box<Snapshot>, selection: Selection, exact: bool, with_losses: bool },
    Undo { steps: Vec<Snapshot>, by_id: bool },
    Recover(Selection),
}
