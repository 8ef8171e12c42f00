//! A named pipe with a random name. The file at the path has that name, and is locked while somebody listens.

use std::{
    fs::{File, OpenOptions},
    io::{self, BufRead, BufReader, Read, Write},
    os::windows::fs::OpenOptionsExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use interprocess::os::windows::security_descriptor::AsSecurityDescriptor;
pub use tokio::net::windows::named_pipe::NamedPipeServer as Visitor;
use tokio::net::windows::named_pipe::ServerOptions;
use windows_sys::Win32::{
    Foundation::ERROR_PIPE_BUSY, Security::SECURITY_ATTRIBUTES, Storage::FileSystem::SECURITY_IDENTIFICATION,
};

use crate::platform::sys::{file, owner, win32::is_code};

pub fn exchange(path: &Path, request: Vec<u8>, limit: u64, timeout: Duration) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + timeout;
    let (mut pipe, (sender, answers)) = (connect(path, deadline)?, crossbeam_channel::bounded(1));
    // A pipe has no timeouts. The thread ends when the other side does.
    thread::Builder::new().spawn(move || {
        let mut answer = Vec::new();
        let read =
            pipe.write_all(&request).and_then(|()| BufReader::new(pipe.take(limit)).read_until(b'\n', &mut answer));
        sender.send(read.map(|_| answer))
    })?;
    answers.recv_deadline(deadline).map_err(|_| io::ErrorKind::TimedOut)?
}

fn connect(path: &Path, deadline: Instant) -> io::Result<File> {
    let notice = File::open(path)?;
    // The name that a killed listener has left behind may be anybody's by now.
    if file::try_lock(&notice, true).is_ok() {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let name = io::read_to_string(notice)?;
    loop {
        match OpenOptions::new().read(true).write(true).security_qos_flags(SECURITY_IDENTIFICATION).open(&name) {
            Err(error) if is_code(&error, &[ERROR_PIPE_BUSY]) && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(1));
            }
            opened => return opened,
        }
    }
}

pub struct Listener {
    // It is closed first, so that it never names a pipe that is not ours.
    _notice: File,
    name: String,
    next: Visitor,
}

impl Listener {
    pub fn bind(path: &Path) -> io::Result<Self> {
        let name = format!(r"\\.\pipe\wipsnap-{}", uuid::Uuid::new_v4());
        let next = instance(&name, true)?;
        let mut notice = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        notice.write_all(name.as_bytes())?;
        file::try_lock(notice.as_file(), false)?;
        Ok(Self { _notice: notice.persist(path)?, name, next })
    }

    pub async fn accept(&mut self) -> io::Result<Visitor> {
        let connected = self.next.connect().await;
        let visitor = std::mem::replace(&mut self.next, instance(&self.name, false)?);
        connected.map(|()| visitor)
    }
}

fn instance(name: &str, is_first: bool) -> io::Result<Visitor> {
    let access = owner::private_access()?;
    let mut attributes = SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: access.as_sd().cast_mut(),
        bInheritHandle: 0,
    };
    let mut options = ServerOptions::new();
    options.first_pipe_instance(is_first).reject_remote_clients(true);
    // SAFETY: `attributes`, and what it points to, are valid for the whole call.
    unsafe { options.create_with_security_attributes_raw(name, (&raw mut attributes).cast()) }
}

pub struct Stream(Visitor);

/// A write takes all of its bytes at once, and they reach the visitor even if the pipe is closed next.
impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub async fn turn_to(visitor: Visitor) -> io::Result<Stream> {
    visitor.writable().await?;
    Ok(Stream(visitor))
}
