//! Being a timeline's one watcher: its lock and its socket.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{
    health::SharedHealth,
    pools::ThreadPools,
    protocol::{self, Request, Response, WatcherInfo},
};
use crate::{
    platform::{
        base::{
            error::problem,
            files,
            lock::{Access, LOCK_TIMEOUT, Lock},
            scratch,
        },
        sys::{
            file::FileAt,
            socket::{self, Listener, Stream, Visitor},
        },
    },
    storage::timeline::Timeline,
};

/// A client that connects and says nothing holds up the others for no longer.
const CLIENT_TIMEOUT: Duration = Duration::from_millis(250);

/// Becomes the timeline's watcher. One that a hook started is asked to make way, unless we are one too.
pub fn claim(timeline: &Timeline, info: &WatcherInfo) -> Result<Lock> {
    timeline.mend_folders()?;

    let path = timeline.watcher_file();
    // Others hold this lock for an instant just to see whether it is free.
    let mut lock = Lock::try_for(&path, Access::Exclusive, Duration::from_millis(50))?;
    let holder: WatcherInfo = files::read_json(&path).unwrap_or_default();
    if lock.is_none() && holder.is_background && !info.is_background {
        let _ = protocol::ask(&timeline.dir, &Request::Yield, Duration::from_secs(1));
        lock = Lock::try_for(&path, Access::Exclusive, LOCK_TIMEOUT)?;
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
    accepting: JoinHandle<()>,
}

impl Server {
    /// Pings are answered here, so that a busy watcher is not taken for a dead one. Every other
    /// request goes to `handle`.
    pub fn start(
        timeline: &Timeline,
        pools: &ThreadPools,
        health: SharedHealth,
        handle: impl Fn(Request, Stream) + Send + 'static,
    ) -> Result<Self> {
        let socket = protocol::socket_in(&timeline.dir);
        // We hold the watcher's lock, so a socket that is there was left by a killed one.
        let bound = scratch::discard(&socket).and_then(|()| pools.within(|| Listener::bind(&socket)));
        let mut listener = bound.with_context(|| format!("cannot listen in {}", timeline.dir.display()))?;
        let accepting = pools.spawn(async move {
            loop {
                let Ok(visitor) = listener.accept().await else {
                    // Out of descriptors, most likely. Clients scan meanwhile.
                    sleep(CLIENT_TIMEOUT).await;
                    continue;
                };
                match timeout(CLIENT_TIMEOUT, hear(visitor)).await {
                    Ok(Ok((Request::Ping, stream))) => {
                        drop(protocol::send(&stream, &Response::Pong(health.lock().info.clone())))
                    }
                    Ok(Ok((request, stream))) => handle(request, stream),
                    Ok(Err(_)) | Err(_) => {}
                }
            }
        });
        Ok(Self { socket, accepting })
    }
}

/// A client's request, and the stream to answer on. An answer is short, so writing it never has to wait.
async fn hear(mut visitor: Visitor) -> Result<(Request, Stream)> {
    let mut line = Vec::new();
    BufReader::new(&mut visitor).take(protocol::MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).await?;
    // A client of another build would start its own watcher, if this one were not in the way.
    Ok((protocol::receive(line.as_slice())?.unwrap_or(Request::Yield), socket::turn_to(visitor).await?))
}

impl Drop for Server {
    fn drop(&mut self) {
        self.accepting.abort();
        let _ = scratch::discard(&self.socket);
    }
}
