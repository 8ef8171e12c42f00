//! Memory, priority and descriptors: asking for what a long-running process needs, and no more.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;
