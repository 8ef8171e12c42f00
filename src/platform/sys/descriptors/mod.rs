//! Waiting on descriptors, and letting go of those that whoever started us left open.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use self::system::*;

/// Which inherited descriptors a process that outlives its caller closes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inherited {
    /// For work that ends by itself: whatever someone may be reading until it closes.
    Streams,
    /// For a watcher: files too, since a lock on one would be held for hours.
    All,
}
