//! A project's state at one moment, and what it says about each path.

use serde::{Deserialize, Serialize};

use super::{
    digest::RecordId,
    oid::{HashKind, Mode, Oid},
};

/// Everything that is recorded about a project's files at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub files: Oid,
    pub marks: Oid,
    pub ignored: Oid,
    /// All else that was kept. `None` if the rescue store was off, or failed.
    pub record: Option<RecordId>,
}

/// One of a state's trees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    Files,
    /// Private files, and skips that the user is told about.
    Marks,
    /// Ignored and junk entries, which come and go without causing a snapshot.
    Ignored,
}

/// Why an entry is not in a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SkipReason {
    Ignored,
    Junk,
    Secret,
    TooLarge,
    Unreadable,
    Special,
    Unrepresentable,
    Runaway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Private,
    Skipped(SkipReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileKind {
    Regular,
    Executable,
    Symlink,
}

/// One version of a file that a snapshot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlobVersion {
    pub blob: Oid,
    pub kind: FileKind,
    pub private: bool,
}

impl State {
    pub fn empty(hash: HashKind) -> Self {
        Self { record: Some(RecordId::EMPTY), ..Self::of_tree(Oid::empty_tree(hash)) }
    }

    /// The state of a plain git tree.
    pub fn of_tree(files: Oid) -> Self {
        let empty = Oid::empty_tree(files.hash_kind());
        Self { files, marks: empty, ignored: empty, record: None }
    }

    pub fn tree(&self, layer: Layer) -> Oid {
        match layer {
            Layer::Files => self.files,
            Layer::Marks => self.marks,
            Layer::Ignored => self.ignored,
        }
    }

    /// Whether the two differ in the files that snapshots take, or in those that they are seen to leave out.
    pub fn differs_from(&self, other: &Self) -> bool {
        (self.files, self.marks) != (other.files, other.marks)
    }
}

impl SkipReason {
    pub const ALL: [Self; 8] = [
        Self::Ignored,
        Self::Junk,
        Self::Secret,
        Self::TooLarge,
        Self::Unreadable,
        Self::Special,
        Self::Unrepresentable,
        Self::Runaway,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ignored => "ignored",
            Self::Junk => "junk",
            Self::Secret => "secret",
            Self::TooLarge => "too-large",
            Self::Unreadable => "unreadable",
            Self::Special => "special",
            Self::Unrepresentable => "unrepresentable",
            Self::Runaway => "runaway",
        }
    }

    /// Whether nobody would expect the entry to be protected.
    pub fn is_quiet(self) -> bool {
        matches!(self, Self::Ignored | Self::Junk)
    }
}

impl Mark {
    /// The content of this mark's blob.
    pub fn name(self) -> &'static str {
        match self {
            Self::Private => "private",
            Self::Skipped(reason) => reason.name(),
        }
    }
}

impl FileKind {
    pub fn of_mode(mode: u32) -> Self {
        match mode {
            _ if mode & 0o170_000 == 0o120_000 => Self::Symlink,
            _ if mode & 0o100 != 0 => Self::Executable,
            _ => Self::Regular,
        }
    }

    /// Whether only its owner may read a file with this `st_mode`.
    pub fn is_private(mode: u32) -> bool {
        Self::of_mode(mode) != Self::Symlink && mode & 0o077 == 0
    }

    /// The `st_mode` that such a file most often has.
    pub fn usual_mode(self, is_private: bool) -> u32 {
        let mode = match self {
            Self::Regular => 0o100_644,
            Self::Executable => 0o100_755,
            Self::Symlink => 0o120_777,
        };
        if is_private { mode & !0o077 } else { mode }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Regular => "a plain file",
            Self::Executable => "executable",
            Self::Symlink => "a symlink",
        }
    }

    pub fn tree_mode(self) -> Mode {
        match self {
            Self::Regular => Mode::Blob,
            Self::Executable => Mode::BlobExecutable,
            Self::Symlink => Mode::Link,
        }
    }

    pub fn of_tree_mode(mode: Mode) -> Option<Self> {
        [Self::Regular, Self::Executable, Self::Symlink].into_iter().find(|kind| kind.tree_mode() == mode)
    }
}

impl BlobVersion {
    /// The version of a file with this content and `st_mode`.
    pub fn of_file(blob: Oid, mode: u32) -> Self {
        Self { blob, kind: FileKind::of_mode(mode), private: FileKind::is_private(mode) }
    }
}
