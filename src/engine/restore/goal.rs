//! What a restore, an undo or a recovery wants each path to be. Nothing here writes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::report::{Conclusion, Refusal, RefusalReason};
use crate::{
    engine::history::{Change, History, missing_file},
    model::{
        Difference, FileKind, ObjectKind, Oid, RepoPath, RepoPathBuf, Selection, Slot, Snapshot, State, Version,
        is_binary, merge_with_markers,
    },
    platform::base::paths,
    scan::rescue::{Dropped, GitPlace, Kept},
    storage::objects::Objects,
};

#[derive(Default)]
pub struct Goal {
    /// `None` asks for the path to be removed.
    pub edits: BTreeMap<RepoPathBuf, Option<Version>>,
    /// What is wanted of the paths that snapshots leave out.
    pub revivals: BTreeMap<RepoPathBuf, Revival>,
    /// What repositories are to get back, in order.
    pub in_git: Vec<(GitPlace, Dropped)>,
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
    /// It takes back only a part of those steps.
    pub is_partial: bool,
    /// Text whose changes overlap gets conflict markers, and is no conflict.
    pub marks_conflicts: bool,
    pub recovers: BTreeSet<Oid>,
    pub conclusion: Conclusion,
}

/// What one precious path is to be.
#[derive(Clone, Copy)]
pub struct Revival {
    /// `None` asks for the file to be removed.
    pub kept: Option<Kept>,
    pub replaces: Replaces,
}

/// What may give way to a revival.
#[derive(Clone, Copy)]
pub enum Replaces {
    /// Nothing, and that is not worth a word.
    Nothing,
    /// Only what the step that is being reversed left there.
    AsLeft(Option<Kept>),
    Anything,
}

/// How taking back one change to one file turned out.
#[derive(PartialEq, Eq)]
pub enum Merged {
    Edited,
    AlreadySo,
    Conflict,
}

impl Goal {
    pub fn restore(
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

    /// Has the files be as in `target`, but for the paths that `home` leaves out, which no snapshot could put back.
    pub fn visit(&mut self, objects: &Objects, target: &Snapshot, held: &State, home: &State) -> Result<()> {
        self.restore(objects, target, held, &Selection::default(), true)?;
        self.edits.retain(|path, _| objects.slot(home, path).is_ok_and(|slot| slot.skip_reason().is_none()));
        self.target = None;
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

    /// Turns to the rescue store for each path that the user named and that would get nothing, or else fails.
    pub fn cover_selection(&mut self, history: &History, target: &Snapshot, selection: &Selection) -> Result<()> {
        let objects = &history.objects;
        let rescue = history.rescue().filter(|_| history.pins().iter().any(|pin| pin.id == target.id));
        for path in selection.paths.iter().filter(|path| !path.is_empty()) {
            let only = Selection::only(path);
            let is_covered = self.edits.keys().chain(self.revivals.keys()).any(|wanted| only.contains(wanted))
                || (!path.is_outside() && !objects.files(&target.state, &only)?.is_empty())
                || rescue.as_ref().map_or(Ok(false), |rescue| self.revive_as_at(rescue, target, path))?;
            if !is_covered {
                return Err(missing_file(target, path, objects.slot(&target.state, path)?, objects));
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
            (None, Some(base), Some(ours), Some(theirs)) => {
                match self.merge_versions(objects, path, base, ours, theirs)? {
                    None => return Ok(Merged::Conflict),
                    merged => merged,
                }
            }
            _ => return Ok(Merged::Conflict),
        };
        if result == ours {
            return Ok(Merged::AlreadySo);
        }
        // A long session merges one file many times over, and only the last result is needed.
        if let Some(Some(former)) = self.edits.insert(path.to_owned(), result)
            && !self.edits.values().flatten().any(|version| version.blob == former.blob)
        {
            self.merged.remove(&former.blob);
        }
        Ok(Merged::Edited)
    }

    fn merge_versions(
        &mut self,
        objects: &Objects,
        path: &RepoPath,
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
        let (content, has_conflicts) = merge_with_markers(&base, &ours, &theirs);
        if has_conflicts && !self.marks_conflicts {
            return Ok(None);
        }
        self.conclusion.marked.extend(has_conflicts.then(|| path.to_owned()));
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
