//! One request and one reply for each thing that a user can do, and the watcher that speeds them up.

pub mod daemon;
pub mod ops;
pub mod types;
