use std::{
    fs,
    os::fd::{AsFd, FromRawFd, OwnedFd, RawFd},
    time::Instant,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};

use super::Inherited;

pub const NULL_DEVICE: &str = "/dev/null";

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

/// Waits until `source` can be read or has closed. Returns false if `deadline` comes first.
pub(in crate::platform::sys) fn wait_for_input(source: impl AsFd, deadline: Instant) -> bool {
    loop {
        let timeout = deadline.saturating_duration_since(Instant::now()).try_into().ok();
        match poll(&mut [PollFd::new(&source, PollFlags::IN)], timeout.as_ref()) {
            Err(Errno::INTR) => {}
            ready => return ready.is_ok_and(|count| count > 0),
        }
    }
}

/// Appends what one read of standard input gives, past any buffer. Returns `None` at its end, or at `deadline`.
pub fn read_stdin_into(bytes: &mut Vec<u8>, deadline: Instant) -> Option<usize> {
    if !wait_for_input(std::io::stdin(), deadline) {
        return None;
    }
    bytes.reserve(8192);
    match rustix::io::read(std::io::stdin(), rustix::buffer::spare_capacity(bytes)) {
        Ok(0) => None,
        Ok(count) => Some(count),
        Err(error) => matches!(error, Errno::INTR | Errno::AGAIN).then_some(0),
    }
}

/// Has standard output lead to `target` from now on.
pub fn send_stdout_to(target: impl std::os::fd::AsFd) -> std::io::Result<()> {
    Ok(rustix::stdio::dup2_stdout(target)?)
}
