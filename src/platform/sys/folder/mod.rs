//! An open directory, whose entries are reached by name without ever following a symlink.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;

/// What [`Folder::rename_with`] does about an entry that has the new name.
#[derive(Clone, Copy)]
pub enum Rename {
    /// There must be none.
    NoReplace,
    /// It must be there, and gets the old name.
    Exchange,
}
