//! What one step discarded.

use bstr::ByteSlice;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::rule::How;
use crate::{
    model::{
        Content, GitPart, Left, Location, NoCopy, NoCopyReason, Oid, Selection, SettingsFile, Snapshot, TableChanges,
        Version,
    },
    platform::base::text,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Discarded {
    pub step: SnapshotRef,
    pub time: Timestamp,
    pub items: Vec<LostItem>,
    pub is_tidy: bool,
    /// The worktree or its `.git` went, so that even the files which git has are to come back.
    pub is_removal: bool,
}

/// Names a snapshot. Its id changes if it is salvaged, and is null for what is only on the disk so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotRef {
    pub sequence: u64,
    pub id: Oid,
}

/// A file, a folder or something of git's that a step took away.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LostItem {
    pub at: Location,
    pub content: Content,
    /// The file that took its place, if one did.
    pub replacement: Option<Version>,
    pub how: How,
    pub standing: Standing,
    /// The last snapshot at which it was there.
    pub holder: SnapshotRef,
    /// For something of git's, the blobs whose work went with it, as far as that could be told.
    pub work: Box<[Oid]>,
    /// For a database that is still there, the tables that it lost.
    pub tables: Option<Box<TableChanges>>,
    /// The step at which its versions ceased to be kept, if that was before it went.
    #[serde(skip)]
    pub hidden_at: Option<u64>,
    /// Why it cannot come back. That is asked each time, since copies expire.
    #[serde(skip)]
    pub no_copy: Option<NoCopyReason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Lost,
    /// It is no loss by itself, being empty, in git, or there under another name. It comes back with one.
    Along,
    /// Its later versions have no copies. It is lost once it is off the disk.
    OutOfSight,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ItemKind {
    File,
    /// A file that snapshots leave out.
    Rescued,
    Repository,
    Ref,
    Stash,
    Staged,
    /// A hook of git, or a file of its settings or patterns.
    Settings,
}

impl How {
    pub fn of_settings(file: &SettingsFile) -> Self {
        match file.left {
            Left::Nothing => Self::Deleted,
            _ if file.is_edit => Self::Edited,
            Left::File(_) | Left::Present => Self::Overwritten,
        }
    }
}

impl SnapshotRef {
    pub fn of(snapshot: &Snapshot) -> Self {
        Self { sequence: snapshot.sequence, id: snapshot.id }
    }

    /// `None` if it has not been recorded.
    pub fn recorded_id(self) -> Option<Oid> {
        (!self.id.0.is_null()).then_some(self.id)
    }
}

impl Discarded {
    pub fn nothing_by(step: &Snapshot) -> Self {
        Self { step: SnapshotRef::of(step), time: step.time, items: Vec::new(), is_tidy: false, is_removal: false }
    }

    /// Whether there is nothing in it to remember.
    pub fn is_empty(&self) -> bool {
        self.items.iter().all(|item| item.standing == Standing::Along && !self.is_removal)
    }
}

impl LostItem {
    pub fn deleted(at: Location, content: Content, standing: Standing, holder: SnapshotRef) -> Self {
        let how = How::Deleted;
        Self {
            at,
            content,
            replacement: None,
            how,
            standing,
            holder,
            work: Box::default(),
            tables: None,
            hidden_at: None,
            no_copy: None,
        }
    }

    pub fn is_lost(&self) -> bool {
        self.standing == Standing::Lost
    }

    pub fn has_copy(&self) -> bool {
        self.no_copy.is_none()
    }

    /// The snapshot that gives it back, if there is a copy.
    pub fn holder_id(&self) -> Option<Oid> {
        self.has_copy().then_some(self.holder.id)
    }

    pub fn as_no_copy(&self) -> Option<NoCopy> {
        Some(NoCopy::of(&self.at, &self.content, self.no_copy?))
    }

    pub fn kind(&self) -> ItemKind {
        match self.content.git_item().map(|item| &item.part) {
            _ if !self.has_copy() || self.content.is_captured() => ItemKind::File,
            Some(GitPart::Repository(_)) => ItemKind::Repository,
            Some(GitPart::Ref { .. }) => ItemKind::Ref,
            Some(GitPart::Stash(_)) => ItemKind::Stash,
            Some(GitPart::Staged { .. }) => ItemKind::Staged,
            Some(GitPart::Settings(_)) => ItemKind::Settings,
            None => ItemKind::Rescued,
        }
    }

    /// Whether its path stands for all that is beneath it.
    pub fn is_whole(&self) -> bool {
        self.content.is_folder() || self.content.is_unseen() || self.kind() == ItemKind::Repository
    }

    /// Whether it is selected, or is a folder around something that is.
    pub fn is_selected(&self, selection: &Selection) -> bool {
        selection.contains(&self.at) || (self.is_whole() && selection.reaches(&self.at))
    }

    /// The tables that it lost, unless it is a secret.
    pub fn shown_tables(&self) -> Option<&TableChanges> {
        self.tables.as_deref().filter(|_| !self.content.is_secret())
    }

    /// Why it cannot come back, or else what it is if its path does not say so.
    pub fn remark(&self) -> Option<String> {
        if let Some(reason) = self.no_copy {
            return Some(reason.explanation().to_owned());
        }
        if let Some(tables) = self.shown_tables() {
            return Some(tables.to_string());
        }
        Some(match &self.content.git_item()?.part {
            GitPart::Repository(_) => "the repository, or a part that it needs".to_owned(),
            GitPart::Ref { tip, .. } => format!("commits up to {}", tip.short()),
            GitPart::Stash(stash) => text::one_line(&stash.message.to_str_lossy(), 80),
            GitPart::Staged { .. } => "what was only staged".to_owned(),
            GitPart::Settings(_) => return None,
        })
    }
}
