//! What one step discarded.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::rule::How;
use crate::{
    model::{Oid, RepoPath, RepoPathBuf, SkipReason, Snapshot, Version},
    scan::rescue::{Dropped, Gap, GitPlace, Kept},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub step: Held,
    pub time: Timestamp,
    pub files: Vec<LostFile>,
    pub rescued: Vec<RescuedFile>,
    pub in_git: Vec<GitLoss>,
    pub unsaved: Vec<Unsaved>,
    pub is_tidy: bool,
    /// The worktree or its `.git` went, so that even the files which git has are to come back.
    pub is_removal: bool,
}

/// Names a snapshot. Its id changes if it is salvaged, and is null for what is only on the disk so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub sequence: u64,
    pub id: Oid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LostFile {
    pub path: RepoPathBuf,
    pub version: Version,
    /// What took its place. `None` if it was deleted.
    pub replacement: Option<Version>,
    pub how: How,
    pub standing: Standing,
    /// The last snapshot that holds it.
    pub holder: Held,
    /// The step at which snapshots lost sight of it, if that was before it went.
    #[serde(skip)]
    pub hidden_at: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Lost,
    /// It is no loss by itself, being empty or there under another name. It comes back with one.
    Along,
    /// The rules have come to leave it out. It is lost once it is off the disk.
    OutOfSight,
}

/// A version that snapshots had left out. Whether the rescue store has a copy is asked when it is needed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RescuedFile {
    pub path: RepoPathBuf,
    pub kept: Kept,
    /// What took its place. `None` if it was deleted.
    pub replacement: Option<Kept>,
    pub how: How,
    pub standing: Standing,
    pub is_scratch: bool,
    /// The last snapshot at which it was there.
    pub holder: Held,
}

/// Something that a repository had.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitLoss {
    pub place: GitPlace,
    pub dropped: Dropped,
    pub standing: Standing,
    /// The blobs whose work went with it, as far as that could be told.
    pub work: Vec<Oid>,
    pub holder: Held,
}

/// A file or folder that was destroyed, and of which nothing has a copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unsaved {
    pub path: RepoPathBuf,
    pub how: How,
    /// Why snapshots left it out. `None` if it is none of their business.
    pub reason: Option<SkipReason>,
    /// Why the rescue store has no copy. `None` if that never saw it.
    pub gap: Option<Gap>,
}

impl Held {
    pub fn of(snapshot: &Snapshot) -> Self {
        Self { sequence: snapshot.sequence, id: snapshot.id }
    }

    /// `None` if it has not been recorded.
    pub fn recorded_id(self) -> Option<Oid> {
        (!self.id.0.is_null()).then_some(self.id)
    }
}

impl Record {
    /// A record of `step` with nothing in it.
    pub fn of(step: &Snapshot) -> Self {
        Self {
            step: Held::of(step),
            time: step.time,
            files: Vec::new(),
            rescued: Vec::new(),
            in_git: Vec::new(),
            unsaved: Vec::new(),
            is_tidy: false,
            is_removal: false,
        }
    }

    /// Whether there is nothing in it to remember.
    pub fn is_empty(&self) -> bool {
        self.unsaved.is_empty() && self.standings().all(|standing| standing == Standing::Along && !self.is_removal)
    }

    pub fn standings(&self) -> impl Iterator<Item = Standing> {
        let files = self.files.iter().map(|it| it.standing).chain(self.rescued.iter().map(|it| it.standing));
        files.chain(self.in_git.iter().map(|it| it.standing))
    }
}

impl GitLoss {
    pub fn path(&self) -> RepoPathBuf {
        self.dropped.path(&self.place)
    }

    pub fn is_repository(&self) -> bool {
        matches!(self.dropped, Dropped::Repository(_))
    }
}

impl Unsaved {
    /// An entry that snapshots left out, and that the rescue store did not see.
    pub fn skipped(path: RepoPathBuf, reason: SkipReason) -> Self {
        Self { path, how: How::Deleted, reason: Some(reason), gap: None }
    }

    pub fn of_version(path: &RepoPath, how: How, kept: &Kept, gap: Gap) -> Self {
        let reason = if gap == Gap::Secret { Some(SkipReason::Secret) } else { kept.reason };
        Self { path: path.to_owned(), how, reason, gap: Some(gap) }
    }

    pub fn reason_name(&self) -> &'static str {
        self.reason.map_or(if self.path.is_outside() { "outside" } else { "git" }, SkipReason::name)
    }

    /// Why there is no copy, and what would have made one.
    pub fn explanation(&self) -> &'static str {
        match (self.gap, self.reason) {
            (Some(gap), _) => gap.explanation(),
            (_, Some(SkipReason::Secret)) => Gap::Secret.explanation(),
            (_, Some(SkipReason::TooLarge)) => "it was larger than max_file_kb",
            (_, Some(SkipReason::Ignored | SkipReason::Junk)) => "it was ignored, and `include` would have saved it",
            (_, Some(SkipReason::Runaway)) => "it was past max_changed_files or max_changed_mb",
            (_, Some(SkipReason::Unreadable)) => "wipsnap was not allowed to read it",
            (_, Some(SkipReason::Special | SkipReason::Unrepresentable)) => "git cannot store it",
            (_, None) => "no snapshot holds such a thing",
        }
    }
}
