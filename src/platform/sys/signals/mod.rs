//! Receiving signals, and passing them on to a child.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;

/// What a signal asks of a long-running process.
#[derive(Clone, Copy)]
pub enum Demand {
    Stop,
    #[cfg_attr(windows, expect(dead_code, reason = "a console has no such signal"))]
    Reload,
}
