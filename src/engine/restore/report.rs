//! What a restore did, and what it refused to do.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use crate::{
    engine::loss::{Loss, Offers},
    model::{Author, Content, Location, NoCopy, Oid, SkipReason, Snapshot, TableChanges},
    platform::sys::openers::Opener,
};

#[derive(Default)]
pub struct Report {
    /// The snapshot that records this restore. Undoing it takes the restore back.
    pub recorded: Option<Oid>,
    pub written: Vec<Location>,
    pub removed: Vec<Location>,
    /// The folders that came back with nothing in them.
    pub folders: Vec<Location>,
    /// The repositories, refs and stashes that came back.
    pub in_git: Vec<Location>,
    /// The paths whose entries in git's index were changed.
    pub staged: Vec<Location>,
    pub refused: Vec<Refusal>,
    pub trashed: Vec<Location>,
    pub trash: Option<PathBuf>,
    /// What a dry run of `undo` or `recover` would do, as a patch.
    pub patch: Vec<u8>,
    /// In a dry run, what would become of each database's tables.
    pub tables: Vec<(Location, TableChanges)>,
    /// Stands for all that a dry run would do.
    pub fingerprint: Option<u64>,
    pub conclusion: Conclusion,
}

/// What the user should be told beyond the list of files.
#[derive(Default)]
pub struct Conclusion {
    /// The snapshot that was restored, or the newest step that was undone.
    pub source: Option<Snapshot>,
    pub steps_undone: usize,
    /// The turns that those steps were of, oldest first, each with the number of its prompt.
    pub turns: Vec<(Option<usize>, Author)>,
    pub is_partial: bool,
    /// Only some paths were asked for, so nothing is known of the others.
    pub is_selective: bool,
    /// The files that got conflict markers.
    pub marked: BTreeSet<Location>,
    /// The snapshot that stands for git's index before it was restored.
    pub former_index: Option<Oid>,
    pub recovered: BTreeSet<Location>,
    /// What the loss that was taken destroyed, and nothing has a copy of.
    pub unrecoverable: Vec<NoCopy>,
    /// What a snapshot that was written to another directory never held.
    pub left_out: Vec<NoCopy>,
    /// The files that snapshots leave out, and that a restore has left although the snapshot has other versions.
    pub differing: BTreeSet<Location>,
    /// What the steps that were taken back had removed, and of which nothing is ever kept.
    pub not_kept: BTreeSet<Location>,
    /// The likely outputs that those steps changed, and that stay as they are.
    pub outputs_left: BTreeSet<Location>,
    /// The files that were asked for and of which an undo or a restore took a version, each with that step.
    pub last_restores: Vec<(Location, Oid)>,
    /// The losses that were left alone, newest first.
    pub other_losses: Vec<Loss>,
    /// What else may be missed. `None` if particular paths were asked for.
    pub offers: Option<Offers>,
    /// How many steps were too damaged to say what they lost.
    pub unjudged_steps: usize,
    /// The databases that came back while a process goes on with the deleted one.
    pub stranded: Vec<(Location, Opener)>,
}

/// A path that was left as it is.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub at: Location,
    pub reason: RefusalReason,
    pub detail: String,
    /// `--force` would move what is in the way to the trash.
    pub can_be_forced: bool,
    /// An undo changes nothing else either.
    pub cancels_all: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalReason {
    /// No snapshot holds what is there, for this reason.
    LeftOut(SkipReason),
    /// What is there has to stay, and no rule of capturing says why.
    Exists,
    Conflict,
    /// It changed during the restore.
    Changed,
    Approximate,
    MovedIn,
    /// It is a database that a process has open.
    Open,
    /// It is a repository that is back without some of its files.
    Incomplete,
    Unsafe,
    Failed,
}

impl Refusal {
    pub fn new(at: &Location, reason: RefusalReason, detail: impl Into<String>) -> Self {
        Self {
            at: at.clone(),
            reason,
            detail: detail.into(),
            can_be_forced: false,
            cancels_all: reason == RefusalReason::Conflict,
        }
    }
}

impl RefusalReason {
    /// Why nothing holds a file of which a state has only `content`.
    pub fn unheld(content: &Content) -> Self {
        content.skip_reason().map_or(Self::Exists, Self::LeftOut)
    }
}

impl fmt::Display for RefusalReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LeftOut(reason) => reason.name(),
            Self::Exists => "exists",
            Self::Conflict => "conflict",
            Self::Changed => "changed",
            Self::Approximate => "approximate",
            Self::MovedIn => "moved-in",
            Self::Open => "open",
            Self::Incomplete => "incomplete",
            Self::Unsafe => "unsafe",
            Self::Failed => "failed",
        })
    }
}
