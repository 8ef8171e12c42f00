//! What the system knows of a file, with all that a stamp needs. On Windows the standard library has only a part.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;
