//! Each thing that a user can do, as a typed request whose `run` gives a reply.
//!
//! A reply serialises to the JSON in `docs/scripting.md`, where fields may be added but never changed or
//! removed. Nothing here knows of terminals or HTTP: what must be said on the way goes to an [`Audience`].

pub mod bisect;
pub mod blame;
mod caller;
mod comments;
mod coverage;
pub mod dismiss;
pub mod doctor;
mod elsewhere;
mod guard;
pub mod hook;
mod hooks_state;
pub mod install;
mod json;
pub mod list;
pub mod lost;
mod offers;
pub mod pause;
pub mod projects;
pub mod prune;
pub mod put_back;
pub mod recover;
mod review;
pub mod rewind;
mod round_trip;
mod seen;
pub mod self_test;
pub mod sessions;
pub mod show;
pub mod snapshot;
pub mod status;
mod step;
mod telling;
pub mod transfer;
pub mod uninstall;
pub mod verify;

pub use self::{
    caller::{Audience, Caller, Remarks},
    comments::{Comments, Shown},
    coverage::Coverage,
    elsewhere::{LossElsewhere, RemovedWorktree},
    hooks_state::HooksState,
    offers::{Offered, OfferedStep},
    review::{Comparison, Counter, DatabaseSummary, Review},
    seen::Seen,
    step::{CountedChange, Step},
};
