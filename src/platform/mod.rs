//! Tools that know nothing of snapshots.

pub mod base;
#[expect(unsafe_code, reason = "this is the one module that calls the platform")]
pub mod sys;
