//! Calls into the operating system.

pub mod descriptors;
pub mod identity;
pub mod mounts;
pub mod owner;
