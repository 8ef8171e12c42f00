//! Sockets between processes on this machine, at paths of any length.

pub use std::os::unix::net::UnixStream as Stream;
use std::{
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::net::UnixListener},
    path::Path,
    time::Duration,
};

pub use tokio::net::{UnixListener as Listener, UnixStream as Visitor};

use super::{file, owner};

/// A socket's address has room for 104 bytes on macOS and 108 on Linux.
const MAX_ADDRESS_BYTES: usize = 100;

/// Reads and writes on the stream fail after `timeout`.
pub fn connect(path: &Path, timeout: Duration) -> io::Result<Stream> {
    let stream = with_short_address(path, |address| Stream::connect(address))?;
    stream.set_write_timeout(Some(timeout))?;
    // This comes before the request, since macOS refuses it once the other side has answered and closed.
    stream.set_read_timeout(Some(timeout))?;
    Ok(stream)
}

/// Makes an owner-only socket at `path`, for a [`Listener`].
pub fn bind(path: &Path) -> io::Result<UnixListener> {
    let socket = with_short_address(path, |address| UnixListener::bind(address))?;
    fs::set_permissions(path, file::permissions(0o600))?;
    owner::inherit(path)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn with_short_address<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let too_long = path.parent().zip(path.file_name()).filter(|_| path.as_os_str().len() > MAX_ADDRESS_BYTES);
    let Some((dir, name)) = too_long else { return open(path) };
    let descriptors = Path::new("/proc/self/fd");
    if descriptors.is_dir() {
        let dir = File::open(dir)?;
        return open(&descriptors.join(dir.as_raw_fd().to_string()).join(name));
    }
    let shortcut = tempfile::Builder::new().prefix("wipsnap").tempdir_in("/tmp")?;
    file::symlink(dir, shortcut.path().join("to"))?;
    open(&shortcut.path().join("to").join(name))
}
