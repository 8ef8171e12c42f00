//! Every call that depends on the platform, and all `unsafe`. Nothing here knows what a snapshot is.

pub mod bytes;
pub mod child;
pub mod descriptors;
pub mod file;
pub mod file_clock;
pub mod folder;
pub mod identity;
pub mod interception;
pub mod mounts;
pub mod openers;
pub mod owner;
pub mod platform;
pub mod process;
pub mod resources;
pub mod service;
pub mod signals;
pub mod socket;
pub mod stamp;
pub mod sync;
