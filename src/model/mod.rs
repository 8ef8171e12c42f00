//! What the other modules talk about: places, contents, changes, snapshots and events. Nothing here does input or output.

mod change;
mod content;
mod conversation;
mod danger;
pub mod database;
mod digest;
mod event;
mod git_settings;
mod git_state;
mod ids;
mod lines;
mod location;
pub mod notebook;
mod notes;
mod oid;
mod path;
mod saved;
mod secrets;
mod selection;
mod snapshot;
mod state;
mod tables;

pub use self::{
    change::{Change, ChangeKind, Ownership},
    content::{Content, ContentId, NoCopy, Version},
    conversation::{Conversation, ConversationHome, Fork, Prompt},
    danger::{Certainty, Danger, Extent, Harm},
    digest::{Digest, RecordId},
    event::{Action, AgentEvent, Call, Trigger},
    git_settings::{SettingsForm, SettingsMerge, SettingsScope, SettingsVersions},
    git_state::{
        ALTERNATES, GitItem, GitPart, GitPlace, GitState, LFS_OBJECTS, Left, SettingsFile, Stash, in_git_dir,
        in_mirror, lfs_path,
    },
    ids::{CallId, SessionId, TimelineId, TurnId},
    lines::{Whitespace, count_lines, diff_lines, is_binary, merge_lines, merge_with_markers, split_lines},
    location::{Location, OutsidePath},
    notes::{Handling, StepNotes},
    oid::{HashKind, Mode, ObjectKind, Oid},
    path::{RepoPath, RepoPathBuf},
    saved::{
        Class, ContentLocation, FileVersionKey, Listing, NoCopyReason, SavedFolder, SavedVersion, Secrecy, StoredCopy,
    },
    secrets::{
        MAX_KEY_BYTES, PrivateKey, find_private_key, has_git_credentials, has_secret_name, is_template_name,
        looks_secret, looks_secret_inside,
    },
    selection::Selection,
    snapshot::{
        Author, Base, Cause, Checkpoint, DEFAULT_UNIT, FORMAT_VERSION, Head, Kind, Origin, Restoration, Snapshot,
        ToolCall, Totals,
    },
    state::{BlobVersion, FileKind, Layer, Mark, SkipReason, State},
    tables::{TableChanges, Tables},
};
