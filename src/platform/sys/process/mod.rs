//! This process and others on the machine.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::{io::Write, path::PathBuf, process::Command};

pub use self::system::*;

/// Where this program is. After an upgrade, that is the new one.
pub fn own_program() -> PathBuf {
    let path = std::env::current_exe().unwrap_or_else(|_| "wipsnap".into());
    // Linux marks the path of a program that has been replaced.
    path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from)
}

/// Dropping this tells the waiting process that it may go on.
pub struct Waiter {
    pipe: Option<Box<dyn Write>>,
    /// One bit for the waiting process.
    pub answer: bool,
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // A killed process closes the pipe too, but says nothing.
        let _ = self.pipe.as_mut().map(|pipe| pipe.write_all(&[self.answer.into()]).and_then(|()| pipe.flush()));
    }
}

pub enum Detached {
    InTime { answer: bool },
    Late,
    Killed,
}

impl Waiter {
    /// For a process that was started by [`Relaunch`].
    pub fn on_stdout() -> Self {
        Self { pipe: Some(Box::new(std::io::stdout())), answer: false }
    }
}

/// How to have a new process do a piece of work, where this one cannot be forked.
#[cfg_attr(unix, expect(dead_code, reason = "only Windows cannot fork"))]
pub struct Relaunch {
    pub command: Command,
    pub input: Vec<u8>,
}
