//! Finding the other programs that have files open.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::{fmt, path::PathBuf};

pub use self::system::*;

/// One file that one process has open.
#[derive(Clone, Debug)]
pub struct Opener {
    /// 0 where the system does not say.
    pub pid: i32,
    pub program: String,
    pub path: PathBuf,
    /// The file has lost that name since it was opened.
    pub is_deleted: bool,
}

impl fmt::Display for Opener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            0 => f.write_str("a program"),
            pid => write!(f, "process {pid} ({})", self.program.escape_debug()),
        }
    }
}
