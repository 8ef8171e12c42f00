//! Being a timeline's one watcher: its lock and its socket.

use std::{path::PathBuf, thread, time::Duration};

use anyhow::{Context, Result};

use super::{
    health::SharedHealth,
    protocol::{self, Request, Response, WatcherInfo},
};
use crate::{
    base::{
        error::problem,
        files,
        lock::{Access, Lock, PATIENCE},
        scratch,
    },
    sys::{
        file::FileAt,
        socket::{Leash, Listener, Stream},
    },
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
        let _ = protocol::ask(&timeline.dir, &Request::Yield, Duration::from_secs(1));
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
    socket: PathBuf,
    _leash: Leash,
}

impl Server {
    /// Pings are answered here, so that a busy watcher is not taken for a dead one. Every other
    /// request goes to `handle`.
    pub fn start(
        timeline: &Timeline,
        health: SharedHealth,
        handle: impl Fn(Request, Stream) + Send + 'static,
    ) -> Result<Self> {
        let socket = protocol::socket_in(&timeline.dir);
        // We hold the watcher's lock, so a socket that is there was left by a killed one.
        let bound = scratch::discard(&socket).and_then(|()| Listener::bind(&socket));
        let (listener, _leash) = bound.with_context(|| format!("cannot listen in {}", timeline.dir.display()))?;
        thread::Builder::new().name("socket".into()).spawn(move || {
            while let Some(accepted) = listener.accept() {
                let Ok(stream) = accepted else {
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
        Ok(Self { socket, _leash })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = scratch::discard(&self.socket);
    }
}
