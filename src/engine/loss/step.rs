//! One step, and what git did during it.

use std::{cell::OnceCell, collections::HashMap};

use anyhow::Result;
use bstr::ByteSlice;

use super::{context::InGit, item::SnapshotRef};
use crate::{
    engine::history::{Contents, History},
    model::{
        Change, Content, ContentId, Handling, Location, Oid, SavedFolder, Selection, Snapshot, State, StepNotes,
        Version,
    },
    platform::{base::error::damage, sys::stamp::FileId},
    storage::git::Move,
};

/// One step, between two snapshots.
pub struct Step<'a> {
    pub contents: &'a Contents,
    /// The snapshot before it, or where there is none, its own.
    pub before: &'a Snapshot,
    pub after: &'a Snapshot,
    pub began_with: State,
    pub changes: Vec<Change>,
    pub notes: StepNotes,
    /// The project's directory was removed and made again.
    is_remade: bool,
    /// When `before` was taken, on the clock of file times.
    pub began: i64,
    /// The commits of the project's own repository that it began at, made and ended at.
    commits: OnceCell<Vec<Oid>>,
    arrivals: OnceCell<Arrivals>,
}

/// The positions of the changes that left a file or folder, by what may tell that it came from elsewhere.
#[derive(Default)]
struct Arrivals {
    by_id: HashMap<ContentId, Vec<usize>>,
    by_inode: HashMap<FileId, Vec<usize>>,
    /// Equal bytes have other ids in the other store. So these are by whether they are captured, and by size.
    by_size: HashMap<(bool, u64), Vec<usize>>,
}

/// Where the content came from that a step left in a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MadeBy {
    Writing,
    /// With its blob, if that is one which git had before the step.
    Git(Option<Oid>),
}

impl<'a> Step<'a> {
    pub fn at(position: usize, history: &'a History) -> Result<Self> {
        let (after, mut began_with) = history
            .at(position)
            .zip(history.state_before(position))
            .ok_or_else(|| damage("a snapshot cannot be read"))?;
        let before = history.before(position).unwrap_or_else(|| {
            // Only a record says what the disk had before a store's first snapshot, or one that follows a gap.
            began_with = State { record: began_with.record, ..after.state };
            after
        });
        let contents = &history.contents;
        Ok(Self {
            contents,
            before,
            after,
            began_with,
            changes: contents.changes(&began_with, &after.state, &Selection::with_incidental())?,
            notes: contents.notes_of(after)?,
            is_remade: history.was_remade_in(after),
            began: contents.objects.written_at(before.id).unwrap_or(before.time.as_nanosecond() as i64),
            commits: OnceCell::new(),
            arrivals: OnceCell::new(),
        })
    }

    /// The last snapshot at which what it discarded was there.
    pub fn holder(&self) -> SnapshotRef {
        SnapshotRef::of(self.before)
    }

    /// What it is known to have done with the file at `at`, whatever is there now.
    pub fn handling_of(&self, at: &Location) -> Option<Handling> {
        if self.is_remade && !at.is_outside() { Some(Handling::Removed) } else { self.notes.named.get(at).copied() }
    }

    /// The places at which it left the bytes of `version`.
    pub fn arrivals_of(&self, version: Version) -> impl Iterator<Item = &Location> {
        /// Of more files of one size, none is read to find out.
        const MAX_COMPARED: usize = 8;
        let arrivals = self.arrivals();
        let of_other_kind =
            (!arrivals.by_size.is_empty()).then(|| (!version.is_captured(), self.contents.size(version)));
        let candidates = [
            arrivals.by_id.get(&version.id()),
            version.stamp().and_then(|stamp| arrivals.by_inode.get(&stamp.inode)),
            of_other_kind.and_then(|key| arrivals.by_size.get(&key)).filter(|alike| alike.len() <= MAX_COMPARED),
        ];
        let changes = candidates.into_iter().flatten().flatten().map(|position| &self.changes[*position]);
        let has_it =
            move |change: &&Change| change.after.file().is_some_and(|new| self.contents.have_same_bytes(version, new));
        changes.filter(move |_| !version.is_empty()).filter(has_it).map(|change| &change.at)
    }

    pub fn has_moved_folder(&self, from: &Location, folder: &SavedFolder) -> bool {
        let is_it = |position: &usize| matches!(&self.changes[*position].after, Content::Folder(new) if new.stamp.identity() == folder.stamp.identity());
        let has_arrived = self.arrivals().by_inode.get(&folder.stamp.inode).is_some_and(|all| all.iter().any(is_it));
        has_arrived || self.notes.destination_of(from).is_some()
    }

    fn arrivals(&self) -> &Arrivals {
        self.arrivals.get_or_init(|| {
            let has_both_kinds = self.changes.iter().any(|change| change.is_of_file() && !change.is_captured());
            let mut arrivals = Arrivals::default();
            for (position, change) in self.changes.iter().enumerate() {
                let stamp = if let Content::Folder(folder) = change.after {
                    Some(folder.stamp)
                } else {
                    change.after.file().and_then(|it| it.stamp())
                };
                if let Some(stamp) = stamp {
                    arrivals.by_inode.entry(stamp.inode).or_default().push(position);
                }
                let Some(version) = change.after.file() else { continue };
                arrivals.by_id.entry(version.id()).or_default().push(position);
                if has_both_kinds {
                    arrivals
                        .by_size
                        .entry((version.is_captured(), self.contents.size(version)))
                        .or_default()
                        .push(position);
                }
            }
            arrivals
        })
    }

    /// Reading so many files to look for moved work would take longer than a false alarm does harm.
    pub fn is_large(&self) -> bool {
        self.changes.iter().filter(|it| it.after.is_captured()).count() > 5000
    }

    /// Snapshots do not record what a nested repository had checked out, so its last few moves stand in.
    pub fn commits_in(&self, in_git: &InGit) -> Vec<Oid> {
        let git = &in_git.git;
        if in_git.is_nested {
            let earlier = git.recent_moves().iter().take(4).filter_map(|step| step.from);
            return git.repository.head().commit.into_iter().chain(earlier).collect();
        }
        let find = || {
            let (start, tips) = (self.before.head(), self.after.head().into_iter().chain(self.after.left_tip));
            start.into_iter().chain(tips.flat_map(|tip| git.since(start, tip))).collect()
        };
        self.commits.get_or_init(find).clone()
    }

    pub fn made_by_git(
        &self,
        InGit { git, path, .. }: &InGit,
        commits: &[Oid],
        old: &[u8],
        new: &[u8],
    ) -> Result<MadeBy> {
        let ids = git.ids_of(new)?;
        let Some(blob) = git.stored(&ids).filter(|_| !new.is_empty()) else {
            let has_conflict = |content: &[u8]| content.lines().any(|line| line.starts_with(b">>>>>>> "));
            let is_merging = || git.repository.git_dir.join("MERGE_HEAD").exists();
            return Ok(if has_conflict(new) && !has_conflict(old) && is_merging() {
                MadeBy::Git(None)
            } else {
                MadeBy::Writing
            });
        };
        let was_checked_out = || self.before.head().is_some_and(|head| git.blob_at(head, path) == Some(blob));
        if !git.is_newer_than(blob, self.began) || was_checked_out() {
            return Ok(MadeBy::Git(Some(blob).filter(|blob| git.staged(path) == Some(*blob))));
        }
        // It is new to git. Somebody wrote it and then staged or committed it, or else it was fetched or merged.
        let is_written = |step: &Move| {
            let has_changed_it = step.from.and_then(|from| git.blob_at(from, path)) != git.blob_at(step.to, path);
            step.is_commit() && git.is_newer_than(step.to, self.began) && has_changed_it
        };
        let is_in_a_commit = || git.holds(commits, path, &ids) || git.holds(git.safe_commits(), path, &ids);
        let is_gits = !git.recent_moves().iter().any(is_written) && is_in_a_commit();
        Ok(if is_gits { MadeBy::Git(None) } else { MadeBy::Writing })
    }
}
