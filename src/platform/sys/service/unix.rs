use std::{
    ffi::OsStr,
    io,
    os::unix::net::{SocketAddr, UnixDatagram},
    time::Duration,
};

pub fn announce_ready() {
    announce("READY=1\n");
}

pub fn announce_alive() {
    announce("WATCHDOG=1\n");
}

pub fn announce_stopping() {
    announce("STOPPING=1\n");
}

/// How long the manager waits for [`announce_alive`], if it does.
pub fn watchdog_interval() -> Option<Duration> {
    sd_notify::watchdog_enabled()
}

/// `sd_notify::notify` cannot reach an abstract socket, as in some containers.
fn announce(notice: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let send = || UnixDatagram::unbound()?.send_to_addr(notice.as_bytes(), &address(&name)?);
    if let Err(error) = send() {
        tracing::debug!("the service manager cannot be reached: {error}");
    }
}

fn address(name: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = name.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}
