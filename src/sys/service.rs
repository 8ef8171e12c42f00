//! Telling a service manager how this process is doing. Without one, nothing happens.

use std::time::Duration;

use sd_notify::NotifyState;

pub fn announce_ready() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
}

pub fn announce_alive() {
    let _ = sd_notify::notify(&[NotifyState::Watchdog]);
}

pub fn announce_stopping() {
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
}

/// How long the manager waits for [`announce_alive`], if it does.
pub fn watchdog_interval() -> Option<Duration> {
    sd_notify::watchdog_enabled()
}
