//! What is mounted where, as this process sees it. Only Linux says; elsewhere nothing seems mounted.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;
