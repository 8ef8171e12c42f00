//! What one step discarded.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::rule::How;
use crate::model::{Oid, RepoPathBuf, SkipReason, Snapshot, Version};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub step: Held,
    pub time: Timestamp,
    pub files: Vec<LostFile>,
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

/// A file or folder that was destroyed, and of which nothing has a copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unsaved {
    pub path: RepoPathBuf,
    pub reason: SkipReason,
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
    /// Whether there is nothing in it to remember.
    pub fn is_empty(&self) -> bool {
        let matters = |file: &LostFile| file.standing != Standing::Along || self.is_removal;
        self.unsaved.is_empty() && !self.files.iter().any(matters)
    }
}

impl Unsaved {
    /// Why there is no copy, and what would have made one.
    pub fn explanation(&self) -> &'static str {
        match self.reason {
            SkipReason::Secret => "it is a secret, which only `include` in your config.toml would have saved",
            SkipReason::TooLarge => "it was larger than max_file_kb",
            SkipReason::Ignored | SkipReason::Junk => "it was ignored, and `include` would have saved it",
            SkipReason::Runaway => "it was past max_changed_files or max_changed_mb",
            SkipReason::Unreadable => "wipsnap was not allowed to read it",
            SkipReason::Special | SkipReason::Unrepresentable => "git cannot store it",
        }
    }
}
