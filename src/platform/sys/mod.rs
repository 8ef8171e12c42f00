//! Every call that depends on the platform, and all `unsafe`. Nothing here knows what a snapshot is.
//!
//! What differs between systems is a folder with one interface: `unix.rs` and `windows.rs` fill it in.

pub mod bytes;
pub mod child;
pub mod descriptors;
pub mod file;
pub mod file_clock;
pub mod folder;
pub mod identity;
pub mod interception;
#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
mod math;
pub mod metadata;
pub mod mounts;
pub mod names;
pub mod openers;
pub mod owner;
pub mod platform;
pub mod pointer;
pub mod process;
pub mod resources;
pub mod service;
pub mod signals;
pub mod socket;
pub mod stamp;
pub mod sync;
#[cfg(windows)]
mod win32;
