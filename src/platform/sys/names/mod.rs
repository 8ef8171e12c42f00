//! What names and paths the system has, and where it keeps a user's files.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;

/// The folders that a program has for each user.
#[derive(Clone, Copy)]
pub enum UserFolder {
    Data,
    Settings,
    State,
}
