//! A request and its answer between two of a user's processes. They meet at a path of any length.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;
