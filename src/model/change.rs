//! What became of one place between two moments.

use serde::{Deserialize, Serialize};

use super::{
    content::Content,
    location::Location,
    state::{FileKind, SkipReason},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub at: Location,
    pub before: Content,
    pub after: Content,
    /// Where `before` was, once a rename has been recognized.
    pub from: Option<Location>,
    pub ownership: Ownership,
}

/// Whose a change is, as seen from the step or steps that it is shown for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ownership {
    Own,
    /// Some of it may be someone else's: that of an overlapping call, or an edit between a turn's own.
    Shared,
    /// It happened meanwhile, by someone else.
    Concurrent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
    Renamed,
    /// Nothing is known but that something is there, or was.
    Skipped,
}

impl ChangeKind {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Change {
    pub fn new(at: Location, before: Content, after: Content) -> Self {
        Self { at, before, after, from: None, ownership: Ownership::Own }
    }

    pub fn kind(&self) -> ChangeKind {
        match (&self.before, &self.after) {
            (_, Content::Unseen(_)) | (Content::Unseen(_), Content::Absent) => ChangeKind::Skipped,
            _ if self.from.is_some() => ChangeKind::Renamed,
            (Content::File(_), Content::File(_)) => ChangeKind::Modified,
            (_, Content::File(_)) | (Content::Absent, _) => ChangeKind::Added,
            _ => ChangeKind::Deleted,
        }
    }

    /// Whether it is about a file, as opposed to a folder or to git's own state.
    pub fn is_of_file(&self) -> bool {
        self.sides().iter().any(|side| side.file().is_some() || side.is_unseen())
    }

    pub fn is_concurrent(&self) -> bool {
        self.ownership == Ownership::Concurrent
    }

    /// Whether it is only a tool that has made or rewritten one of its likely outputs.
    pub fn is_incidental_write(&self) -> bool {
        match &self.before {
            Content::Absent => self.after.is_incidental(),
            before => before.is_incidental() && (self.after.is_incidental() || self.after.is_unseen()),
        }
    }

    /// Whether it is of nothing but a tool's likely output.
    pub fn is_incidental(&self) -> bool {
        self.is_incidental_write() || (self.before.is_incidental() && self.after.is_absent())
    }

    pub fn is_shared(&self) -> bool {
        self.ownership == Ownership::Shared
    }

    pub fn is_secret(&self) -> bool {
        self.sides().iter().any(|side| side.is_secret())
    }

    /// Whether snapshots take the file on each side on which there is one.
    pub fn is_captured(&self) -> bool {
        self.sides().iter().all(|side| side.is_captured() || side.is_absent() || side.is_folder())
    }

    /// Whether it is of a file that git would not see: one that is ignored, or outside the project.
    pub fn is_hidden_from_git(&self) -> bool {
        let is_ignored = |side: &&Content| side.skip_reason().is_some_and(SkipReason::is_quiet);
        self.at.is_outside()
            || (self.sides().iter().any(is_ignored) && !self.sides().iter().any(|side| side.is_captured()))
    }

    /// Why snapshots leave the file out afterwards, or left it out until it went.
    pub fn skip_reason(&self) -> Option<SkipReason> {
        if self.after.is_absent() { self.before.skip_reason() } else { self.after.skip_reason() }
    }

    /// What a patch cannot show about it.
    pub fn remark(&self) -> Option<String> {
        match (&self.before, &self.after) {
            (Content::File(before), Content::File(after)) if before.kind() != after.kind() => {
                Some(format!("now {}", after.kind().description()))
            }
            (Content::File(before), Content::File(after)) if before.is_private() != after.is_private() => {
                Some(if after.is_private() { "now private" } else { "no longer private" }.to_owned())
            }
            (Content::File(_), Content::File(_)) if self.is_secret() => Some("secret, changed".to_owned()),
            (Content::Unseen(Some(reason)), Content::Absent) => Some(format!("{}, now gone", reason.name())),
            _ if let Some(reason) = self.skip_reason() => Some(reason.name().to_owned()),
            (before, _) if let Some(reason) = before.skip_reason() => Some(format!("no longer {}", reason.name())),
            (Content::Absent, Content::File(after)) if after.kind() != FileKind::Regular => {
                Some(after.kind().description().to_owned())
            }
            _ => None,
        }
    }

    fn sides(&self) -> [&Content; 2] {
        [&self.before, &self.after]
    }
}
