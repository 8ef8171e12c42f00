//! What the other rooms talk about: paths, ids, states, snapshots and events. Nothing here does input or output.

mod content;
mod danger;
mod event;
mod ids;
mod oid;
mod path;
mod snapshot;
mod state;

pub use self::{
    content::{count_lines, diff_lines, is_binary, merge_lines, merge_with_markers, split_lines},
    danger::{Certainty, Danger, Extent, Harm},
    event::{Action, AgentEvent, Call, Trigger},
    ids::{CallId, SessionId, TimelineId, TurnId},
    oid::{HashKind, Mode, ObjectKind, Oid},
    path::{RepoPath, RepoPathBuf, Selection},
    snapshot::{
        Author, Base, Cause, Checkpoint, DEFAULT_UNIT, Head, Kind, Origin, Restoration, Snapshot, ToolCall, Totals,
    },
    state::{Difference, FileKind, Layer, Mark, SkipReason, Slot, State, Version},
};
