//! wipsnap does not run as a Windows service.

use std::time::Duration;

pub fn announce_ready() {}

pub fn announce_alive() {}

pub fn announce_stopping() {}

pub fn watchdog_interval() -> Option<Duration> {
    None
}
