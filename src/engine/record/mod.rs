//! Adding to a timeline: under its lock, after mending it, and knowing whose change each one is.
//!
//! A request goes one way: [`Recorder`] locks, `tip` reads and heals, [`LockedTimeline`] captures, `calls`
//! decides, [`LockedTimeline`] commits, and a [`Backlog`] takes what can wait.

mod backlog;
mod calls;
mod checkpoint;
mod head;
mod head_start;
pub mod heal;
mod landmarks;
mod locked;

mod recorder;
mod rescuing;
mod tip;

pub use self::{
    backlog::Backlog,
    locked::{Draft, LockedTimeline, Outcome},
    recorder::Recorder,
};
