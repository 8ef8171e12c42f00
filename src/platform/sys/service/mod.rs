//! Telling a service manager how this process is doing. Without one, nothing happens.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;
