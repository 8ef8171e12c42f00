//! A small entry that names a folder: a symlink, or on Windows, where those need a privilege, a file with the path.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;
