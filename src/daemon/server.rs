//! Being a timeline's one watcher: its lock and its socket.

use std::{
    fs::{self, Permissions},
    io::PipeWriter,
    os::unix::{
        fs::{FileExt, PermissionsExt},
        net::{UnixListener, UnixStream},
    },
    path::PathBuf,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};

use super::{
    WatcherInfo, client,
    health::SharedHealth,
    protocol::{self, Request, Response},
};
use crate::{
    base::{
        error::problem,
        files,
        lock::{Access, Lock, PATIENCE},
        scratch,
    },
    sys::owner,
    timeline::Timeline,
};

/// A client that connects and says nothing holds up the others for no longer.
const CLIENT_PATIENCE: Duration = Duration::from_millis(250);

/// Becomes the timeline's watcher. One that a hook started is asked to make way, unless we are one too.
pub fn claim(timeline: &Timeline, info: &WatcherInfo) -> Result<Lock> {
    let path = timeline.watcher_file();
    // Others hold this lock for an instant just to see whether it is free.
    let mut lock = Lock::try_for(&path, Access::Exclusive, Duration::from_millis(50))?;
    let holder: WatcherInfo = files::read_json(&path).unwrap_or_default();
    if lock.is_none() && holder.is_background && !info.is_background {
        let _ = client::ask(&timeline.dir, &Request::Yield, Duration::from_secs(1));
        lock = Lock::try_for(&path, Access::Exclusive, PATIENCE)?;
    }
    let lock = lock.ok_or_else(|| {
        problem(
            format!("this project is already watched, by the process with pid {}", holder.pid),
            "leave it running, or stop it and try again",
        )
    })?;
    lock.file().write_all_at(&serde_json::to_vec(info)?, 0)?;
    Ok(lock)
}

/// Whether [`claim`] would be in vain.
pub fn is_taken(timeline: &Timeline, by_background: bool) -> bool {
    let holder_yields =
        || files::read_json::<WatcherInfo>(&timeline.watcher_file()).is_some_and(|holder| holder.is_background);
    timeline.is_watched() && (by_background || !holder_yields())
}

/// Listens on a timeline's socket until it is dropped.
pub struct Server {
    dir: PathBuf,
    /// Closing this ends the thread, even if the socket's file has been deleted.
    _leash: PipeWriter,
}

impl Server {
    /// Pings are answered here, so that a busy watcher is not taken for a dead one. Every other
    /// request goes to `handle`.
    pub fn start(
        timeline: &Timeline,
        health: SharedHealth,
        handle: impl Fn(Request, UnixStream) + Send + 'static,
    ) -> Result<Self> {
        let listener = protocol::with_socket_path(&timeline.dir, |path| {
            // We hold the watcher's lock, so a socket that is there was left by a killed one.
            scratch::discard(path)?;
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            owner::inherit(path)?;
            Ok(listener)
        });
        let listener = listener.with_context(|| format!("cannot listen in {}", timeline.dir.display()))?;
        let (leash, _leash) = std::io::pipe()?;
        thread::Builder::new().name("socket".into()).spawn(move || {
            loop {
                let mut awaited = [PollFd::new(&listener, PollFlags::IN), PollFd::new(&leash, PollFlags::IN)];
                match poll(&mut awaited, None) {
                    Ok(_) if !awaited[1].revents().is_empty() => break,
                    Err(rustix::io::Errno::INTR) => continue,
                    _ => {}
                }
                let Ok((stream, _)) = listener.accept() else {
                    // Out of descriptors, most likely. Clients scan meanwhile.
                    thread::sleep(CLIENT_PATIENCE);
                    continue;
                };
                let _ = stream.set_read_timeout(Some(CLIENT_PATIENCE));
                match protocol::receive(&stream) {
                    Ok(Request::Ping) => drop(protocol::send(&stream, &Response::Pong(health.lock().info.clone()))),
                    Ok(request) => handle(request, stream),
                    Err(_) => {}
                }
            }
        })?;
        Ok(Self { dir: timeline.dir.clone(), _leash })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = protocol::with_socket_path(&self.dir, scratch::discard);
    }
}
