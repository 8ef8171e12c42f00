//! Keeping what snapshots leave out: ignored, large and secret files, files outside the project, and git's state.
//!
//! A [`RescueRecorder`] scans wherever a capture has looked, copies what has changed, and writes the record that the
//! next snapshot names. Nothing here decides what is a loss.

mod calls;
mod compare;
mod copier;
mod credentials;
mod git_drops;
mod git_state;
mod guard;
mod holding;
mod mirror;
mod news;
mod preview;
mod recorder;
mod repositories;
mod search;

pub use self::{
    calls::CallContext,
    git_state::{is_current, repository_of},
    holding::CopyJob,
    recorder::{End, Recorded, RescueRecorder, Visit},
};
