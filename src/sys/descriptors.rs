//! Letting go of descriptors that whoever started us left open.

use std::{
    fs,
    os::fd::{FromRawFd, OwnedFd, RawFd},
};

/// Which inherited descriptors a process that outlives its caller closes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inherited {
    /// For work that ends by itself: whatever someone may be reading until it closes.
    Streams,
    /// For a watcher: files too, since a lock on one would be held for hours.
    All,
}

/// Closes inherited descriptors other than the standard three. The process must have one thread.
pub fn close_inherited(which: Inherited) {
    let Ok(listing) = fs::read_dir("/dev/fd") else { return };
    let open: Vec<RawFd> = listing.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: `F_GETFD` only reads, and fails for a descriptor that is closed.
        let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFD) };
        let is_inherited = flags >= 0 && flags & libc::FD_CLOEXEC == 0;
        let is_file = || fs::metadata(format!("/dev/fd/{descriptor}")).is_ok_and(|metadata| metadata.is_file());
        if is_inherited && (which == Inherited::All || !is_file()) {
            // SAFETY: all that this program opens is close-on-exec, so nothing in it owns this one.
            drop(unsafe { OwnedFd::from_raw_fd(descriptor) });
        }
    }
}
