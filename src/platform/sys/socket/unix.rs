pub use std::os::unix::net::UnixStream as Stream;
use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixListener},
    path::Path,
    time::Duration,
};

pub use tokio::net::UnixStream as Visitor;

use crate::platform::sys::{file, owner};

/// A socket's address has room for 104 bytes on macOS and 108 on Linux.
const MAX_ADDRESS_BYTES: usize = 100;

/// Sends `request`, and returns the line that comes back, of at most `limit` bytes.
pub fn exchange(path: &Path, request: Vec<u8>, limit: u64, timeout: Duration) -> io::Result<Vec<u8>> {
    let (mut stream, mut answer) = (with_short_address(path, |address| Stream::connect(address))?, Vec::new());
    stream.set_write_timeout(Some(timeout))?;
    // This comes before the request, since macOS refuses it once the other side has answered and closed.
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(&request)?;
    BufReader::new(stream.take(limit)).read_until(b'\n', &mut answer).map(|_| answer)
}

/// Only its owner can connect to it.
pub struct Listener(tokio::net::UnixListener);

impl Listener {
    /// It must be called within a runtime.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let socket = with_short_address(path, |address| UnixListener::bind(address))?;
        file::set_mode_at(path, 0o600)?;
        owner::inherit(path)?;
        socket.set_nonblocking(true)?;
        socket.try_into().map(Self)
    }

    pub async fn accept(&mut self) -> io::Result<Visitor> {
        Ok(self.0.accept().await?.0)
    }
}

/// What any thread can write a short answer to.
pub async fn turn_to(visitor: Visitor) -> io::Result<Stream> {
    visitor.into_std()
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
